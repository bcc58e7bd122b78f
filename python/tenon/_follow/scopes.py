"""A scope is a function's reading, with what only the frame that runs it can tell."""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import Any

from tenon._follow.holders import Holder
from tenon._follow.reading import ESCAPE, Reading, Use

# The use of a value that is only held, such as a special method that may never be called.
UNUSED = Use()
READS_NOTHING = Reading()


@dataclass(eq=False)
class Scope:
    reading: Reading
    # The attributes that it may ask an escaping object for.
    names: frozenset[str]
    # Those of them that it may ask for although they are missing, and those that it may assign.
    asked: frozenset[str]
    assigned: frozenset[str]
    # Whether it may ask for any attribute at all.
    reads_all: bool = False
    # The keys that it may assign, and the holders that it may change anywhere, under None.
    writes: dict[tuple[Holder, Any], None] = field(default_factory=dict)

    def names_for(self, use: Use) -> tuple[Set[str], Set[str]]:
        """The attributes to look for, and those of them that matter even if they are missing."""
        return (self.names, self.asked) if use.escapes else (use.attributes, use.attributes)

    def use_of(self, attribute: str) -> Use | None:
        """None if the attribute is only assigned."""
        if self.reading.reflects and attribute in self.asked:
            return ESCAPE
        return self.reading.attributes.get(attribute)


class Scopes:
    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Scope] = {}

    def of(self, reading: Reading, strings: Iterable[str] = (), reads_all: bool = False) -> Scope:
        """`strings` are those among its variables, which may be names of attributes."""
        key = reading, frozenset(strings), reads_all
        if key not in self._made:
            spelled = {*key[1], *reading.strings} if reading.reflects else set()
            spelled |= {part for path in spelled for part in re.split(r"\W+", path)[:64]}
            assigned = frozenset(
                reading.assigned_attributes | (spelled if reading.sets_by_name else set())
            )
            names = frozenset({*reading.attributes, *assigned, *spelled})
            asked = names if "AttributeError" in reading.globals else assigned | spelled
            self._made[key] = Scope(reading, names, asked, assigned, reads_all)
        return self._made[key]

    def of_lookup(self, name: str, assigns: bool) -> Scope:
        """For code that only reads, or only assigns, this one attribute."""
        if (name, assigns) not in self._made:
            names = frozenset([name])
            reading = Reading(attributes={} if assigns else {name: UNUSED})
            self._made[name, assigns] = Scope(
                reading, names, names, names if assigns else frozenset()
            )
        return self._made[name, assigns]
