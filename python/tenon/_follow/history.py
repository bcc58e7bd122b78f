"""What one callable's captures pass on to the next."""

from typing import Any

from tenon._core.locks import locks_for
from tenon._follow.holders import Holder, Origin
from tenon._native import same_value

# Beyond this many items, a container is data rather than settings, and none is taken for a counter.
_MOST_SETTINGS = 256
_MOST_REMEMBERED = 1 << 16


class History:
    """What the captures of one callable have found in each place, to tell which places vary.

    It knows owners only by their ids. Mistaking a place for one that varies does no harm.
    """

    def __init__(self) -> None:
        self._found: dict[tuple[object, Any], object] = {}
        # By the place in the code where it is read, each size. None if it has differed.
        self.sizes: dict[object, int | None] = {}
        # Why the latest capture could not have served any sizes, and how often trying has raised.
        self.needs_sizes: str | None = None
        self.failures_with_sizes = 0
        # Turned off for code that can tell a stand-in from a number, or an alias from a tensor.
        self.allows_stand_ins = True
        self.allows_decoys = True
        # A capture holds this, so that it takes no other thread's changes for its own.
        (self.lock,) = locks_for([self])
        # Why the latest capture served only one call, if it did.
        self.single_use: str | None = None

    def varies(self, holder: Holder, key: Any, mark: object) -> bool:
        """Notes what is there now: a number, or an object's id."""
        if len(holder.before) > _MOST_SETTINGS or type(key) not in (int, str):
            return False
        if len(self._found) > _MOST_REMEMBERED:
            self._found.clear()
        # The next call's argument will be another object, with the same name.
        place = holder.name if holder.origin is Origin.ARGUMENT else id(holder.owner), key
        if not same_value(self._found.setdefault(place, mark), mark):
            self._found[place] = None  # which differs from every later mark
        return self._found[place] is None

    def note_size(self, site: object, size: int) -> None:
        if self.sizes.setdefault(site, size) != size:
            self.sizes[site] = None
