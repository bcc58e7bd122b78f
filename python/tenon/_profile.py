"""`profile`: where the time of a call goes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenon import _native
from tenon._explain import calling_on_copies


class ProfileRow(NamedTuple):
    """A kernel, an operator that PyTorch ran, or the sum for one kind of operator."""

    name: str
    # For a kernel, the operator with most of its arithmetic, and where that is in the source.
    operator: str
    place: str
    is_host: bool
    # Both are means for one call.
    launches: float
    seconds: float


@dataclass(frozen=True)
class Profile:
    """Rows are listed slowest first. `str` gives them as a table."""

    kernels: list[ProfileRow]
    operators: list[ProfileRow]
    # The mean time that a call spent in Tenon's runtime, the rows included.
    seconds: float
    _table: str = field(compare=False)

    def __repr__(self) -> str:
        return self._table


def profile(callee: Callable[..., Any], /, *args: Any, repeats: int = 10, **kwargs: Any) -> Profile:
    """Times each kernel, and each operator that PyTorch runs, and sums them by kind of operator.

    `callee` is what `explain` takes. It is called on copies of the tensors given: once to compile
    it, and then `repeats` times on the clock.
    """
    if type(repeats) is not int or repeats < 1:
        raise ValueError(f"repeats must be a positive int, not {repeats!r}")
    with calling_on_copies(callee, args, kwargs) as call:
        call()
        table, kernels, operators, seconds = _native.profile(call, repeats)

    def means(rows: list[tuple[str, str, str, bool, int, float]]) -> list[ProfileRow]:
        return [ProfileRow(*row[:4], row[4] / repeats, row[5] / repeats) for row in rows]

    return Profile(means(kernels), means(operators), seconds / repeats, table)
