"""Where a value goes once `float`, `int` or formatting has taken it out of a stand-in.

Code that only shows such a value, as in `print(f"{seconds:.2f}")`, can still be captured. So the
value is followed through the function's bytecode, by its depth on the stack and through variables.
"""

import bisect
import dis
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from tenon._core.origins import is_library_file
from tenon._follow.reading import instructions_of, is_jump, loaded_variables, stack_effect

_ONLY_POP = ("STORE", "DELETE", "POP", "RETURN", "RAISE", "JUMP")
_REACH_DEEPER = ("SWAP", "COPY", "UNPACK")
_SHOWING = frozenset(
    {"print", "pprint", "write", "log", "debug", "info", "warning", "warn", "error", "critical"}
    | {"set_description", "set_postfix", "set_postfix_str"}
)
# Native functions that keep nothing of what they are given.
_HARMLESS = frozenset(
    {"print", "write", "format", "repr", "round", "len", "abs", "min", "max", "sum", "divmod"}
    | {"total_seconds", "strftime", "isoformat", "timestamp", "now", "warn", "item", "tolist"}
)


@dataclass(frozen=True)
class Consequences:
    # Called if the value reaches an operator or a branch.
    on_use: Callable[[], object]
    # Called if it goes where it cannot be followed.
    on_escape: Callable[[], object]


class _Flow:
    """The instructions of one function that use the value."""

    def __init__(self, code: CodeType, offset: int) -> None:
        self._instructions = instructions_of(code)
        self._offsets = [instruction.offset for instruction in self._instructions]
        self._variables: set[str] = set()
        self.branches = self.escapes = self.returns = False
        first = self._index(offset)
        self._users = {first}
        if not self._ends_at(first):
            self._follow(first + 1)

    def _index(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def is_used_at(self, offset: int) -> bool:
        return self._index(offset) in self._users

    def _follow(self, start: int) -> None:
        """The value is on top of the stack before the instruction `start`."""
        above = 0
        for index in range(start, len(self._instructions)):
            instruction = self._instructions[index]
            above += stack_effect(instruction)
            name = instruction.opname
            # An instruction that leaves a result on the stack has used what was in that place.
            leaves_nothing = name.startswith(_ONLY_POP) and "LOAD" not in name
            is_user = above < 0 if leaves_nothing else above <= 0
            if is_user or name.startswith(_REACH_DEEPER):
                self._users.add(index)
                above = 0
                if self._ends_at(index):
                    return
            elif is_jump(instruction) or name.startswith(("RETURN", "YIELD", "RAISE")):
                self.escapes = True
                return

    def _ends_at(self, index: int) -> bool:
        instruction = self._instructions[index]
        name = instruction.opname
        if is_jump(instruction) or name == "TO_BOOL":
            self.branches = True
        elif name.startswith("STORE_FAST"):
            self._follow_variable(instruction.argval)
            self.escapes |= name != "STORE_FAST"
        elif name.startswith(("RETURN", "YIELD")):
            self.returns = True
        elif name.startswith(("STORE", "DELETE", *_REACH_DEEPER)):
            self.escapes = True
        elif name == "POP_TOP":
            self.escapes |= not self._is_output(index)
        else:
            self.escapes |= name == "BINARY_OP" and instruction.argrepr.endswith("=")
            return name.startswith("RAISE")
        return True

    def _is_output(self, end: int) -> bool:
        """Whether the statement that ends there calls a function that shows its arguments."""
        depth = 0
        for instruction in reversed(self._instructions[: end + 1]):
            depth -= stack_effect(instruction)
            if instruction.opname.startswith("LOAD") and str(instruction.argval) in _SHOWING:
                return True
            if depth <= 0:
                break
        return False

    def _follow_variable(self, variable: Any) -> None:
        """The variable now holds the value, so each load of it is followed too."""
        if variable not in self._variables:
            self._variables.add(variable)
            for index, instruction in enumerate(self._instructions):
                names = loaded_variables(instruction)
                self.escapes |= variable in names[:-1]
                if variable in names[-1:]:
                    self._follow(index + 1)


def running_instruction(frame: FrameType, back: int = 0) -> dis.Instruction:
    """Or the one that is `back` before it, not counting those that only prepare a call."""
    earlier = [x for x in instructions_of(frame.f_code) if x.offset <= frame.f_lasti]
    return [x for x in earlier if x.opname != "PRECALL"][-1 - back]


class UnwrappedValues:
    def __init__(self, is_followed: Callable[[FrameType], bool]) -> None:
        self._is_followed = is_followed
        self._flows: dict[int, list[tuple[_Flow, Consequences]]] = {}
        # By frame, the native function that it called last, and where.
        self._last_calls: dict[int, tuple[int, Any]] = {}

    def add(self, frame: FrameType | None, consequences: Consequences) -> None:
        """The instruction that the frame is running has just been given the value."""
        if frame is None or not self._is_followed(frame):
            consequences.on_escape()
            return
        flow = _Flow(frame.f_code, frame.f_lasti)
        self._flows.setdefault(id(frame), []).append((flow, consequences))
        offset, function = self._last_calls.get(id(frame), (-1, None))
        # A library's branch on the value only affects its result, so that is followed instead.
        is_decided = flow.branches and is_library_file(frame.f_code.co_filename)
        if flow.branches and not is_decided:
            consequences.on_use()
        if is_decided or flow.escapes or (offset == frame.f_lasti and not _is_harmless(function)):
            consequences.on_escape()
        if is_decided or flow.returns:
            self.add(frame.f_back, consequences)

    def _in_use(self, frame: Any) -> list[Consequences]:
        flows = self._flows.get(id(frame), ())
        return [consequences for flow, consequences in flows if flow.is_used_at(frame.f_lasti)]

    def note_native_call(self, frame: FrameType, function: Any) -> None:
        self._last_calls[id(frame)] = frame.f_lasti, function
        if self._flows and not _is_harmless(function):
            self.note_call(frame)

    def note_call(self, caller: FrameType | None) -> None:
        for consequences in self._in_use(caller):
            consequences.on_escape()

    def note_operator(self, frame: FrameType | None) -> None:
        while frame and self._flows:
            for consequences in self._in_use(frame):
                consequences.on_use()
            frame = frame.f_back

    def note_return(self, frame: FrameType) -> None:
        self._flows.pop(id(frame), None)
        self._last_calls.pop(id(frame), None)


def _is_harmless(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    return function.__name__ in _HARMLESS or owner is math or type(owner) is str
