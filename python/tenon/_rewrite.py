"""`rewrite`: replaces the matches of a pattern in Graph text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tenon import _native


@dataclass(frozen=True)
class MatchedValue:
    """The value of the graph that one value of the pattern matched."""

    __module__ = "tenon"

    name: str
    """Its name in the graph, without the %."""
    type: str
    """Its type, as Graph text spells it."""
    is_constant: bool
    """False if it is known only at run time."""
    value: Any
    """The constant, with a tensor as a NumPy array. None for a run-time value too."""


def rewrite(
    graph: str,
    pattern: str,
    replacement: str,
    filter: Callable[[Mapping[str, MatchedValue]], object] | None = None,
) -> str:
    """Returns `graph` with each match of `pattern` replaced. All three are Graph text.

    The replacement has the pattern's inputs and outputs. `filter` is given, for each name in the
    pattern, what it matched, and returns whether to replace that match.
    """
    if filter is None:
        return _native.rewrite(graph, pattern, replacement, None)
    from tenon._core import arrays  # noqa: F401, since importing it connects the extension to NumPy

    def accepts(values: list[tuple[str, str, str, bool, Any]]) -> bool:
        return bool(filter({value[0]: MatchedValue(*value[1:]) for value in values}))

    return _native.rewrite(graph, pattern, replacement, accepts)
