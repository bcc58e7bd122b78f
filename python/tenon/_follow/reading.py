"""What a function's bytecode may do with the objects that it meets.

The instruction after a load says how the loaded value is used. In

    y = self.config.scale * table["bias"] + helper(self.head)

`self` is asked for `config` and `head`, `config` for `scale`, and `table` for one key. `helper` and
`head` *escape*: the code may do anything with them, so they are asked for every name that it has.
Whatever is not recognised here counts as an escape, so a new instruction costs only precision.
"""

import dis
import functools
import re
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from tenon._core.origins import is_library_file

_PADDING = ("EXTENDED_ARG", "NOP")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("PRECALL", "CALL", "CALL_KW")

# Built-in functions that take an attribute's name as their second argument.
_BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
_BY_NAME_METHODS = frozenset({"__getattribute__", "__getattr__", "__setattr__", "__delattr__"})
_SETTERS = frozenset({"setattr", "delattr", "__setattr__", "__delattr__"})
# Code with one of these names may read attributes that it does not spell out.
_READ_ALL = frozenset(
    {"vars", "dir", "attrgetter", "methodcaller", "__reduce_ex__", "__getstate__", "getmembers"}
    | {"to_python", "to_json"}  # pydantic's
)
_FIELD_WITH_ATTRIBUTE = re.compile(r"\{\w*\.\w")
_SEE_VARIABLES = frozenset({"locals", "eval", "exec", "super"})
MUTATORS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "remove", "pop", "popleft"}
    | {"popitem", "clear", "sort", "reverse", "rotate", "add", "discard", "update", "setdefault"}
    | {"move_to_end", "__setitem__", "__delitem__"}
)


@dataclass(eq=False)
class Use:
    """What the code does with the values that it loads under one name."""

    attributes: set[str] = field(default_factory=set)
    # Constant subscripts.
    keys: set[Any] = field(default_factory=set)
    # Whether it has another subscript, which is a variable or an attribute.
    is_subscripted: bool = False
    escapes: bool = False


@dataclass(eq=False)
class Reading:
    """All that one function's bytecode says of the names that it uses."""

    in_library: bool = False
    # By name, for what is loaded. A parameter or a cell is a variable.
    variables: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    globals: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    attributes: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    # For whatever a subscript gives.
    items: Use = field(default_factory=Use)
    # What it assigns or deletes.
    assigned_keys: set[Any] = field(default_factory=set)
    assigned_attributes: set[str] = field(default_factory=set)
    assigned_globals: set[str] = field(default_factory=set)
    assigned_cells: set[str] = field(default_factory=set)  # also by the closures that it makes
    # The names and constant keys that it reads and then gives a result of arithmetic, as in
    # `self.used += 1`.
    counters: set[Any] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    # Whether it names attributes with strings, and whether it may compute those.
    reflects: bool = False
    computes_names: bool = False
    # Whether it may ask if two objects, neither a constant, are one.
    compares_identity: bool = False
    # Whether it may ask that of two sizes, which works for small ones.
    compares_numbers: bool = False
    # Whether it may do more with an object's exact type than show it.
    tests_types: bool = False
    # Whether it may assign attributes that it names with strings.
    sets_by_name: bool = False
    # Whether it may change a container other than at a constant key, and whether it has an operator
    # such as `+=`, which changes a list or a set.
    mutates: bool = False
    updates: bool = False


ESCAPE = Use(escapes=True)

# By id, because code objects from different files can be equal.
_readings: dict[int, Reading] = {}


def reading_of(code: CodeType) -> Reading:
    if id(code) not in _readings:
        _readings[id(code)] = _read(code)
        weakref.finalize(code, _readings.pop, id(code)).atexit = False
    return _readings[id(code)]


@functools.lru_cache(maxsize=16)
def instructions_of(code: CodeType) -> list[dis.Instruction]:
    return [x for x in dis.get_instructions(code) if x.opname not in _PADDING]


def stack_effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=False)


def reads_attributes(template: str) -> bool:
    """Whether `str.format` would, with this template."""
    return bool(_FIELD_WITH_ATTRIBUTE.search(template))


def is_jump(instruction: dis.Instruction) -> bool:
    return instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs


def loaded_variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction may load two variables, or assign one and load another."""
    if "LOAD" not in instruction.opname or instruction.opcode not in (*dis.haslocal, *dis.hasfree):
        return ()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return names[1:] if instruction.opname.startswith("STORE") else names


def _read(code: CodeType) -> Reading:
    reading, instructions = Reading(is_library_file(code.co_filename)), instructions_of(code)
    for index, instruction in enumerate(instructions):
        following = instructions[index + 1 : index + 7]
        if instruction.opname.startswith(("STORE", "DELETE")):
            _note_assignment(reading, instruction, instructions[max(index - 4, 0) : index])
        for use in _uses_loaded_by(reading, instruction):
            _note_use(reading, use, following)
        if instruction.opname in _CONSTANTS and type(instruction.argval) is str:
            reading.strings.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            reading.imports.add(instruction.argval)
        elif instruction.opname == "IS_OP":
            reading.compares_identity |= instructions[index - 1].opname not in _CONSTANTS
            reading.compares_numbers |= _may_be_size(instructions[index - 1])
        elif instruction.opname == "MATCH_CLASS":
            reading.computes_names = True
        elif instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("="):
            reading.updates = True
            reading.mutates |= instruction.argrepr == "|="
        elif instruction.opname == "LOAD_GLOBAL" and instruction.argval in _BY_NAME:
            reading.computes_names |= not _has_plain_name(code, instructions[index + 1 :])
        elif instruction.opname == "LOAD_GLOBAL" and instruction.argval == "type":
            reading.tests_types |= not _is_only_named(instructions[index + 1 : index + 7])
    reading.mutates |= _has_varying_assignment(instructions)
    _note_reflection(reading, code)
    if code.co_freevars:  # a closure that it makes may assign to the same cells
        for inner in code.co_consts:
            if type(inner) is CodeType and inner.co_freevars:
                reading.assigned_cells |= reading_of(inner).assigned_cells
    for uses in ("variables", "globals", "attributes"):
        setattr(reading, uses, dict(getattr(reading, uses)))
    return reading


def _uses_loaded_by(reading: Reading, instruction: dis.Instruction) -> list[Use]:
    """The use of the value that the instruction leaves on top of the stack, if it loads one."""
    if names := loaded_variables(instruction):
        for name in names[:-1]:
            reading.variables[name].escapes = True
        return [reading.variables[names[-1]]]
    if _is_subscript(instruction) and not instruction.opname.startswith(("STORE", "DELETE")):
        return [reading.items]
    is_load = instruction.opname.startswith(("LOAD", "IMPORT_FROM"))
    if not is_load or instruction.opcode not in dis.hasname:
        return []
    is_global = "GLOBAL" in instruction.opname or instruction.opname == "LOAD_NAME"
    return [(reading.globals if is_global else reading.attributes)[instruction.argval]]


def _note_use(reading: Reading, use: Use, following: list[dis.Instruction]) -> None:
    # `x.a += 1` copies `x`, and `x[0] += 1` copies both `x` and the key.
    steps = [x for x in following if x.opname != "COPY"] if _is_update(following) else following
    names = [x.opname for x in steps] + [""] * 3
    if names[0] in _ATTRIBUTE_LOADS and steps[0].argval == "get" and _is_one_constant(names[1:]):
        use.keys.add(steps[1].argval)
        reading.items.escapes = True
        use.attributes.add("get")
    elif names[0] in (*_ATTRIBUTE_LOADS, "STORE_ATTR", "DELETE_ATTR"):
        use.attributes.add(steps[0].argval)
        use.escapes |= steps[0].argval == "get"
    elif names[0] in _CONSTANTS and names[1] and _is_subscript(steps[1]):
        use.keys.add(steps[0].argval)
        if _is_update(following):
            reading.counters.add(steps[0].argval)
        if _is_update(following) or steps[1].opname.startswith(("STORE", "DELETE")):
            reading.assigned_keys.add(steps[0].argval)
    elif _is_plain_subscript(following):
        use.is_subscripted = True
    else:
        use.escapes = True


def _is_plain_subscript(following: list[dis.Instruction]) -> bool:
    if not following or len(loaded_variables(following[0])) != 1 or "STORE" in following[0].opname:
        return False
    rest = [x for x in following[1:] if x.opname != "LOAD_ATTR" or stack_effect(x)]
    return bool(rest) and _is_subscript(rest[0])


def _has_varying_assignment(instructions: list[dis.Instruction]) -> bool:
    """Whether an item is assigned or deleted at a key that is no constant."""
    total = constants = 0
    for index, instruction in enumerate(instructions):
        following = instructions[index + 1 : index + 6]
        total += _is_item_assignment(instruction)
        # Only a load is known to have put the container under the key.
        if (
            instruction.opname.startswith("LOAD")
            and following[1:]
            and following[0].opname in _CONSTANTS
        ):
            constants += _is_update(following) or _is_item_assignment(following[1])
    return total > constants


def _is_item_assignment(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")


def _is_update(following: list[dis.Instruction]) -> bool:
    copies = [x.arg for x in following[:3] if x.opname == "COPY"]
    names = [x.opname for x in following]
    return names[:2] == ["COPY", "LOAD_ATTR"] or (names[1:3] == ["COPY"] * 2 and copies == [2, 2])


def _is_one_constant(names: list[str]) -> bool:
    """Whether a call's first argument is a constant, and no expression that starts with one."""
    rest = names[2] if names[1] in _CONSTANTS else names[1]
    return names[0] in _CONSTANTS and rest in _CALLS


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname.endswith("_SUBSCR") or instruction.argrepr == "[]"


def _note_assignment(
    reading: Reading, instruction: dis.Instruction, earlier: list[dis.Instruction]
) -> None:
    if instruction.opcode in dis.hasname or instruction.opname.endswith("_DEREF"):
        if instruction.opname.endswith("_ATTR"):
            reading.assigned_attributes.add(instruction.argval)
        elif instruction.opname.endswith("_DEREF"):
            reading.assigned_cells.add(instruction.argval)
        else:
            reading.assigned_globals.add(instruction.argval)
        # An attribute's owner is loaded, or swapped back, after the arithmetic.
        loaded = reading.attributes, reading.globals, reading.variables
        was_read = any(instruction.argval in names for names in loaded)
        if was_read and any(x.opname == "BINARY_OP" for x in earlier[-3:]):
            reading.counters.add(instruction.argval)


def _has_plain_name(code: CodeType, arguments: list[dis.Instruction]) -> bool:
    """Whether the second argument of the call whose arguments start here is a constant or a
    parameter. That argument's instructions are those that take the stack from one value to two."""
    depth, second = 0, list[dis.Instruction]()
    for instruction in arguments:
        after = depth + stack_effect(instruction)
        if is_jump(instruction):
            return False
        if after <= 0:
            is_constant = len(second) == 1 and second[0].opname in _CONSTANTS
            return is_constant or (len(second) == 1 and _loads_parameter(code, second[0]))
        if after == 1:
            second = []
        elif after == 2 or not second:
            second.append(instruction)
        depth = after
    return False


def _may_be_size(last: dis.Instruction) -> bool:
    return type(last.argval) is int if last.opname in _CONSTANTS else _is_subscript(last)


def _is_only_named(following: list[dis.Instruction]) -> bool:
    """Whether `type` is called on something simple, for a message."""
    call = next((i for i, x in enumerate(following) if x.opname == "CALL"), len(following))
    after = [x for x in following[call + 1 :] if x.argval != "__name__"][:1]
    return any(x.opname.startswith("FORMAT") for x in after)


def _loads_parameter(code: CodeType, instruction: dis.Instruction) -> bool:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return any(name in parameters for name in loaded_variables(instruction)[-1:])


def _note_reflection(reading: Reading, code: CodeType) -> None:
    names = reading.globals.keys() | reading.attributes.keys()
    reading.computes_names |= not _READ_ALL.isdisjoint(names | reading.strings)
    reading.reflects = reading.computes_names or not (_BY_NAME | _BY_NAME_METHODS).isdisjoint(names)
    reading.reflects |= any(map(reads_attributes, reading.strings))
    reading.compares_identity |= "id" in reading.globals
    reading.sets_by_name = not _SETTERS.isdisjoint(names)
    reading.mutates |= not MUTATORS.isdisjoint(reading.attributes)
    if not _SEE_VARIABLES.isdisjoint(reading.globals):
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            reading.variables[name].escapes = True
