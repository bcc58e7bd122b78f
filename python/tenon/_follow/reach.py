"""Finds all the state that a function can reach, as it starts.

An object is *known* if it existed before the capture: it is an argument, or was in a known object
before the code could have put it there. What known objects hold is touched, which guards it. Other
objects are the code's own, and are only searched for known ones.
"""

import array
import collections
import contextvars
import functools
import gc
import io
import logging
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tenon._follow.holders import Bytes, ClassTable, Holder, Items, Scripted, Table
from tenon._follow.reading import ESCAPE, Reading, Use, reading_of
from tenon._follow.state import Known, Origin, State, is_tensor
from tenon._follow.unrepeatable import Source, Unrepeatable, is_generator
from tenon._guards import ABSENT
from tenon._native import Dispatcher, own_dict, same_value
from tenon._origins import is_library_file, is_library_module

# Gives what the code should find at a holder's key instead of the value, or else the value itself.
# The function says whether the code counts with the key.
StandIns = Callable[[Holder, Any, Any, Callable[[], bool]], Any]

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, slice, object, types.CodeType}
    | {torch.dtype, torch.device, torch.Size, torch.layout, torch.memory_format}
    | {types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType}
    | {types.MemberDescriptorType, types.ClassMethodDescriptorType, types.EllipsisType}
)
# Nothing in these reaches a result, or changes.
_INERT = (*io.IOBase.__bases__, logging.Filterer, np.generic, np.dtype, np.ufunc, types.FrameType)
_STAND_INS = (torch.SymInt, torch.SymFloat, Source, Unrepeatable)
_INERT_OF_TORCH = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket, torch.Generator)
# The code hardly makes these itself, and native code may hand them to it unseen.
_ALWAYS_KNOWN = (type, types.ModuleType, torch.nn.Module, Dispatcher)
_BUFFERS = (np.ndarray, bytearray, memoryview, array.array)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_IMMUTABLE_TYPE = 1 << 8
_NOTHING = Use()


@dataclass(eq=False)
class Scope:
    """A function's reading, with what only the frame that runs it can tell."""

    reading: Reading
    # The attributes that it may ask an escaping object for.
    names: frozenset[str]
    # Those that it may ask for although they are missing, and those that it may assign.
    asked: frozenset[str]
    stored: frozenset[Any]
    reads_all: bool


class Reach:
    def __init__(self, state: State, stand_ins: StandIns) -> None:
        self._state = state
        self._stand_ins = stand_ins
        self._scopes: dict[tuple[Any, ...], Scope] = {}
        self._functions: dict[int, list[types.FunctionType]] = collections.defaultdict(list)
        self._class_attributes: dict[type, dict[str, Any]] = {}
        # By the id of an object's `__dict__`, its class.
        self._instance_classes: dict[int, type] = {}
        self._counts: dict[tuple[int, Any], bool] = {}
        # By id, the modules that the code has made.
        self._constructed: dict[int, Callable[[], Any]] = {}
        # The ids of the aliases that stand for arguments.
        self.argument_tensors: set[int] = set()
        # Visits that would find nothing new if they were made again.
        self._settled: set[tuple[int, int, int]] = set()
        self._is_volatile = False
        self._waiting: list[tuple[Any, Use, Scope]] = []

    # ---- Frames ----

    def enter(self, frame: types.FrameType, reading: Reading, variables: dict[str, Any]) -> Scope:
        code = frame.f_code
        strings = [x for x in variables.values() if type(x) is str] if reading.reflects else []
        scope = self._scope(reading, frozenset(strings), reading.computes_names)
        if (
            code.co_argcount
            and id(first := variables.get(code.co_varnames[0])) in self._state.known
        ):
            # Python itself, or a computed name, may be what found this method.
            self.look_up(first, code.co_name)
            if code.co_name == "__getattr__" and code.co_argcount == 2:
                self.look_up(first, variables.get(code.co_varnames[1]))
        for function in self._functions.get(id(code), ()):
            self._enter_function(function, scope, variables)
        self._enter_globals(frame, scope)
        self._waiting += [
            (value, reading.variables[name], scope)
            for name, value in variables.items()
            if name in reading.variables
        ]
        self._drain()
        return scope

    def meet_callee(self, callee: Any) -> None:
        self.meet(callee, "self")
        self.receive([callee], self._scope(_READS_NOTHING, frozenset(), False))

    def receive(self, values: Iterable[Any], scope: Scope) -> None:
        """A function has given these to the one with this scope."""
        self._waiting += [(value, ESCAPE, scope) for value in values if type(value) not in ATOMS]
        self._drain()

    def look_up(self, owner: Any, name: Any, stores: bool = False) -> None:
        if type(name) is str:
            key = "look up", name, stores
            if key not in self._scopes:
                names = frozenset([name])
                reading = Reading(attributes={} if stores else {name: _NOTHING})
                stored = names if stores else frozenset()
                self._scopes[key] = Scope(reading, names, names, stored, False)
            self.receive([owner], self._scopes[key])

    def _scope(self, reading: Reading, strings: frozenset[str], reads_all: bool) -> Scope:
        key = id(reading), strings, reads_all
        if key not in self._scopes:
            spelled = {*strings, *reading.strings} if reading.reflects else set()
            spelled |= {part for path in spelled for part in path.split(".")}
            stored = reading.stored_attributes | (spelled if reading.sets_by_name else set())
            names = frozenset({*reading.attributes, *stored, *spelled})
            asked = names if "AttributeError" in reading.globals else frozenset(spelled | stored)
            self._scopes[key] = Scope(reading, names, asked, frozenset(stored), reads_all)
        return self._scopes[key]

    def _enter_function(self, function: Any, scope: Scope, variables: dict[str, Any]) -> None:
        code, state = function.__code__, self._state
        cells = list(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, cell in cells:
            if Holder(cell, name).get("cell_contents") is not variables.get(name, ABSENT):
                return  # it is another closure of the same code
        known = state.known[id(function)]
        for name, cell in cells:
            holder = state.holder(Holder, cell, Known(cell, name, known.origin))
            holder.is_open = True  # a closure that this one makes may assign it
            use = scope.reading.variables.get(name, _NOTHING)
            self._load(holder, "cell_contents", use, scope, name, name in scope.reading.counters)
        holder = state.holder(Holder, function, known)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            value = getattr(function, name)
            if value is not None and not scope.reading.is_librarys:  # which no one replaces
                self._load(holder, name, ESCAPE, self._scope(_READS_NOTHING, frozenset(), False))
        self._drain()

    def _enter_globals(self, frame: types.FrameType, scope: Scope) -> None:
        reading, table = scope.reading, self._namespace(frame.f_globals)
        for name, use in reading.globals.items():
            self._load(table, name, use, scope, name)
            if table.before[name] is ABSENT:
                self._load(self._namespace(frame.f_builtins), name, use, scope, name)
        for name in reading.stored_globals:
            self._store(table, name)
        if "globals" in reading.globals:
            self._load_all(table, scope, reading.mutates)
        for name in reading.imports:
            package = str(frame.f_globals.get("__package__") or "").split(".")
            parents = [".".join(package[:count]) for count in range(1, len(package) + 1)]
            candidates = [
                name,
                name.partition(".")[0],
                *(f"{x}.{name}".strip(".") for x in parents),
            ]
            self._waiting += [(sys.modules.get(x), ESCAPE, scope) for x in candidates]

    def _namespace(self, names: dict[str, Any]) -> Table:
        title = str(names.get("__name__"))
        origin = Origin.LIBRARY if is_library_module(title) else Origin.PROGRAM
        return self._state.holder(Table, names, Known(names, title, origin))

    # ---- Keys ----

    def _load(
        self,
        holder: Holder,
        key: Any,
        use: Use,
        scope: Scope,
        name: str | None = None,
        counts: bool = False,
    ) -> None:
        if key not in holder.loaded:
            holder.touch(key)
            holder.loaded.add(key)
            value = holder.before[key]
            if type(value) not in ATOMS:
                self.meet(value, name or f"{holder.name}.{key}", self._state.origins[id(holder)])
            if value is not ABSENT and holder.get(key) is value:
                is_counted = functools.partial(self._is_counted, holder, key, scope, counts)
                stand_in = self._stand_ins(holder, key, value, is_counted)
                if stand_in is not value:
                    holder.stand_in(key, stand_in)
        if holder.is_open or key in holder.stored:
            self._is_volatile = True
            if (value := holder.get(key)) is not holder.shown(key):
                self._waiting.append((value, use, scope))
        if type(holder.before[key]) not in ATOMS and not isinstance(holder.shown(key), Source):
            self._waiting.append((holder.before[key], use, scope))

    def meet(self, value: Any, name: str, origin: Origin = Origin.PROGRAM) -> None:
        if type(value) in ATOMS or id(value) in self._state.known:
            return
        if type(value) is types.FunctionType:
            self._functions[id(value.__code__)].append(value)
        self._state.meet(value, name, origin)

    def _store(self, holder: Holder, key: Any) -> None:
        holder.touch(key)
        if key not in holder.stored:
            holder.stored.add(key)
            if key in holder.loaded:
                self._settled.clear()

    def _open(self, holder: Holder) -> None:
        if not holder.is_open:
            holder.is_open = True
            if holder.loaded:
                self._settled.clear()

    def _load_all(self, holder: Table | Items, scope: Scope, may_change: bool) -> None:
        if may_change:
            self._open(holder)
        holder.touch_all()
        for key in list(holder.before):
            self._load(holder, key, ESCAPE, scope)
        if holder.is_open:
            self._is_volatile = True
            self._search_container(holder.owner, scope)

    def _is_counted(self, holder: Holder, key: Any, scope: Scope, counts: bool) -> bool:
        """Whether this function counts with the key, or another of the same class or file does."""
        if counts or key in scope.reading.counters:
            return True
        kind = self._instance_classes.get(id(holder.owner))
        functions = self._attributes_of(kind) if kind else holder.owner
        if not isinstance(functions, dict) or not (kind or "__name__" in functions):
            return False
        if (id(functions), key) not in self._counts:
            self._counts[id(functions), key] = any(
                key in reading_of(x.__code__).counters
                for x in list(functions.values())
                if type(x) is types.FunctionType and key in x.__code__.co_names
                if x.__name__ != "__init__"
            )
        return self._counts[id(functions), key]

    # ---- Objects ----

    def _drain(self) -> None:
        known, waiting, settled = self._state.known, self._waiting, self._settled
        self._is_volatile, visited = False, {}
        while waiting:
            value, use, scope = waiting.pop()
            key = id(value), id(use), id(scope)
            if type(value) not in ATOMS and key not in visited and key not in settled:
                visited[key] = value
                self._visit(value, use, scope)
        if not self._is_volatile:
            settled.update(key for key in visited if key[0] in known)

    def _visit(self, value: Any, use: Use, scope: Scope) -> None:
        kind, state = type(value), self._state
        if issubclass(kind, (*_INERT, *_INERT_OF_TORCH, *_STAND_INS)) or value is sys.modules:
            return
        if issubclass(kind, torch.nn.Module) and "_parameters" not in vars(value):
            self._constructed[id(value)] = weakref.ref(value)
        if issubclass(kind, _ALWAYS_KNOWN) and not self._is_constructed(value):
            self.meet(value, value.__name__ if issubclass(kind, type) else "self")
        known = state.known.get(id(value))
        if issubclass(kind, torch.Tensor):
            self._visit_tensor(value, known, use, scope)
        elif issubclass(kind, type):
            self._visit_class(value, use, scope)
        elif known is None:
            self._search(value, use, scope)
        else:
            self._visit_contents(known, use, scope)
            self._visit_attributes(known, use, scope)
        if not kind.__flags__ & _IMMUTABLE_TYPE:
            self._waiting.append((kind, use, scope))

    def _is_constructed(self, module: object) -> bool:
        return id(module) in self._constructed and self._constructed[id(module)]() is module

    def _names(self, use: Use, scope: Scope) -> tuple[frozenset[str] | set[str], Iterable[str]]:
        """The attributes to look for, and those of them that matter even if they are missing."""
        return (scope.names, scope.asked) if use.escapes else (use.attributes, use.attributes)

    def _read_attribute(self, holder: Holder, name: str, scope: Scope) -> None:
        if name in scope.stored:
            self._store(holder, name)
        use = scope.reading.attributes.get(name)
        if scope.reading.reflects and name in scope.asked:
            use = ESCAPE
        if use is not None:
            self._load(holder, name, use, scope)

    def _read_everything(self, table: Table, scope: Scope) -> None:
        """For names that the code computes. It is not taken to do so again with what it finds."""
        inner = self._scope(scope.reading, frozenset(scope.asked), False)
        self._load_all(table, inner, scope.reading.sets_by_name or scope.reading.mutates)

    def _visit_attributes(self, known: Known, use: Use, scope: Scope) -> None:
        value, state = known.value, self._state
        kind, attributes = type(value), own_dict(value)
        names, asked = self._names(use, scope)
        if not kind.__flags__ & _IMMUTABLE_TYPE:
            state.watch_class(value)
        if "__class__" in names:
            self._waiting.append((kind, scope.reading.attributes.get("__class__", ESCAPE), scope))
        inherited = self._attributes_of(kind)
        for name in inherited.keys() & names:
            if _is_native_attribute(inherited[name], value, name):
                self._read_attribute(state.holder(Holder, value, known), name, scope)
        if issubclass(kind, threading.local):  # it has another dict for each thread
            for name in {*asked, *(vars(value).keys() & names)} - inherited.keys():
                self._read_attribute(state.holder(Holder, value, known), name, scope)
        elif attributes is not None and kind is not collections.OrderedDict:
            self._visit_tables(known, attributes, inherited, use, scope)

    def _visit_tables(
        self, known: Known, attributes: dict[str, Any], inherited: Any, use: Use, scope: Scope
    ) -> None:
        state, (names, asked) = self._state, self._names(use, scope)
        self.meet(attributes, known.name, known.origin)
        if issubclass(type(known.value), types.ModuleType):
            own = self._namespace(attributes)
        else:
            own = state.holder(Table, attributes, known)
            self._instance_classes[id(attributes)] = type(known.value)
        # Module.__getattr__ finds parameters, buffers and children in tables of their own.
        others = []
        for title in _MODULE_TABLES if issubclass(type(known.value), torch.nn.Module) else ():
            if isinstance(attributes.get(title), dict):
                self._load(own, title, _NOTHING, scope, known.name)
                others.append(state.holder(Table, own.before[title], known))
        wanted = {*asked, *(inherited.keys() & names)}
        for table in (own, *others):
            wanted |= table.owner.keys() & names
        for name in wanted:
            self._read_attribute(own, name, scope)
            for table in others if name in scope.stored or _lacks(own, inherited, name) else ():
                self._read_attribute(table, name, scope)
        # Every module would lead on to all the others.
        is_module = issubclass(type(known.value), types.ModuleType)
        if "__dict__" in (use.attributes if is_module else names):
            self._waiting.append(
                (attributes, scope.reading.attributes.get("__dict__", ESCAPE), scope)
            )
        if use.escapes and scope.reads_all and not own.is_librarys:
            for table in (own, *others):
                self._read_everything(table, scope)

    def _attributes_of(self, kind: type) -> dict[str, Any]:
        """What an instance inherits."""
        if kind not in self._class_attributes:
            merged = self._class_attributes[kind] = {}
            for base in reversed(kind.__mro__[:-1]):
                merged.update(vars(base))
            merged.pop("__dict__", None)
        return self._class_attributes[kind]

    def _visit_class(self, kind: type, use: Use, scope: Scope) -> None:
        """Every base is asked, because `super` can reach past the first that has a name."""
        names, asked = self._names(use, scope)
        inherited = self._attributes_of(kind)
        wanted = {*asked, *(inherited.keys() & names)}
        for base in kind.__mro__:
            if base.__flags__ & _IMMUTABLE_TYPE:
                continue
            table = self.class_table(base)
            if not table.loaded:  # Python calls these with no name in the code
                special = [
                    x for x in table.owner if str(x).startswith("__") and callable(table.get(x))
                ]
                for name in ("__call__", "__getattr__", "__getattribute__", *special):
                    self._load(table, name, _NOTHING, scope)
            for name in wanted:
                self._read_attribute(table, name, scope)
            if use.escapes and scope.reads_all and not table.is_librarys:
                self._read_everything(table, scope)

    def class_table(self, kind: type) -> ClassTable:
        self.meet(kind, kind.__name__)
        return self._state.holder(ClassTable, own_dict(kind), self._state.known[id(kind)], kind)

    def _visit_tensor(self, tensor: Any, known: Known | None, use: Use, scope: Scope) -> None:
        names, asked = self._names(use, scope)
        attributes = own_dict(tensor) or {}
        is_input = known is not None or id(tensor) in self.argument_tensors
        if is_input:
            self._state.note_tensor_attributes(tensor)
        # PyTorch's own code asks every tensor for marks that only its compilers set.
        missing = [x for x in asked if x not in scope.stored and not scope.reading.is_librarys]
        for name in {*missing, *(attributes.keys() & names)} - self._attributes_of(type(tensor)).keys():
            value = attributes.get(name, ABSENT)
            if is_input:
                self._state.watch_tensor_attribute(tensor, name, value)
                self.meet(value, name, known.origin if known else Origin.ARGUMENT)
            self._waiting.append((value, scope.reading.attributes.get(name, ESCAPE), scope))

    def _visit_contents(self, known: Known, use: Use, scope: Scope) -> None:
        value, state, kind = known.value, self._state, type(known.value)
        methods = use.attributes & self._attributes_of(_container_base(kind)).keys()
        is_read = use.escapes or bool(use.keys) or bool(methods)
        if issubclass(kind, dict):
            table = state.holder(Table, value, known)
            if use.escapes or methods - {"get"}:
                self._load_all(table, scope, scope.reading.mutates)
            elif use.keys and scope.reading.mutates:
                self._open(table)
            for key in use.keys:
                self._load(table, key, ESCAPE, scope)
        elif issubclass(kind, list | set | collections.deque):
            items = state.holder(Items, value, known) if is_read else None
            only_appends = methods == {"append"} and not use.escapes and not use.keys
            if items and (items.is_whole or not (only_appends and issubclass(kind, list))):
                self._load_all(items, scope, scope.reading.mutates)
        elif issubclass(kind, _BUFFERS):
            if use is not _NOTHING and _holds_objects(value):
                state.serve_once(f"reads '{known.name}', an array of objects")
            elif use is not _NOTHING:
                state.holder(Bytes, value, known)
        elif issubclass(kind, torch.jit.ScriptModule | torch.ScriptMethod):
            self._visit_scripted(
                value.owner if kind is torch.ScriptMethod else value._c, known.name
            )
        elif kind is contextvars.ContextVar:
            if known.origin is not Origin.LIBRARY:  # whose own are the settings of compilers
                state.watch_answer(contextvars.ContextVar.get, value, ABSENT)
            self.meet(value.get(None), known.name)
            self._waiting.append((value.get(None), ESCAPE, scope))
        elif known.origin is Origin.LIBRARY and hasattr(kind, "__next__"):
            pass  # it numbers the entries of some registry
        elif is_generator(value):
            state.serve_once(f"draws from '{known.name}'")  # where no stand-in could be put
        elif hasattr(kind, "__next__") and use is not _NOTHING:
            state.serve_once(f"advances the iterator '{known.name}'")
        else:
            self._visit_parts(known, use, scope)

    def _visit_parts(self, known: Known, use: Use, scope: Scope) -> None:
        value = known.value
        if type(value) in (operator.attrgetter, operator.methodcaller) and use is not _NOTHING:
            self._state.serve_once(f"reads attributes through '{known.name}'")
        for index, part in enumerate(_parts_of(value)):
            if type(part) in ATOMS:
                continue
            is_self = type(value) is types.MethodType and part is value.__self__
            self.meet(part, "self" if is_self else f"{known.name}.{index}", known.origin)
            self._state.note_fixed(part, value)
            if type(part) is dict and type(value) is _LRU_CACHE:
                # The cache adds to it unseen, and only the entries that are there have been used.
                table = self._state.holder(Table, part, known)
                for key in table.keys() if not table.loaded else list(table.loaded):
                    self._load(table, key, ESCAPE, scope)
            else:
                self._waiting.append((part, _NOTHING if use is _NOTHING else ESCAPE, scope))

    def _visit_scripted(self, module: Any, name: str) -> None:
        holder = self._state.holder(Scripted, module, Known(module, name, Origin.PROGRAM))
        if holder.before:
            return
        for key, value in torch._C._jit_debug_module_iterators(module)["named_attributes"]:
            if isinstance(value, torch.ScriptModule):
                self._visit_scripted(value, f"{name}.{key}")
            elif not isinstance(value, torch.ScriptObject):
                holder.touch(key)
                holder.loaded.add(key)
                if is_tensor(value):
                    self.meet(value, f"{name}.{key}")

    def _search(self, value: Any, use: Use, scope: Scope) -> None:
        """The object is the code's own, but may hold known ones."""
        self._search_container(value, scope)
        self._waiting += [(part, ESCAPE, scope) for part in _parts_of(value)]
        attributes, (names, _) = own_dict(value) or {}, self._names(use, scope)
        uses, inherited = scope.reading.attributes, self._attributes_of(type(value))
        if use.escapes and (scope.reads_all or issubclass(type(value), torch.nn.Module)):
            names = {*names, *attributes}
        self._waiting += [
            (attributes[x], uses.get(x, ESCAPE), scope) for x in attributes.keys() & names
        ]
        for name in inherited.keys() & names:
            if type(inherited[name]) is types.MemberDescriptorType:
                self._waiting.append((Holder(value, name).get(name), uses.get(name, ESCAPE), scope))

    def _search_container(self, value: Any, scope: Scope) -> None:
        base = _container_base(type(value))
        if base is not object:
            items = (
                [*dict.values(value), *dict.keys(value)] if base is dict else base.__iter__(value)
            )
            self._waiting += [(x, ESCAPE, scope) for x in list(items) if type(x) not in ATOMS]


_READS_NOTHING = Reading()
_LRU_CACHE = type(functools.lru_cache(len))


def _lacks(own: Table, inherited: dict[str, Any], name: str) -> bool:
    return own.before.get(name, ABSENT) is ABSENT and name not in inherited


def _container_base(kind: type) -> Any:
    return next((x for x in (dict, list, set, collections.deque) if issubclass(kind, x)), object)


def _holds_objects(buffer: Any) -> bool:
    return isinstance(buffer, np.ndarray) and buffer.dtype.hasobject


def _parts_of(value: Any) -> list[Any]:
    """What a tuple, a method, a partial, an iterator or another native object holds."""
    kind = type(value)
    if issubclass(kind, tuple):
        return list(tuple.__iter__(value))
    if issubclass(kind, weakref.ref):
        return [weakref.ref.__call__(value)]
    if kind is types.BuiltinFunctionType:
        return [value.__self__] if _container_base(type(value.__self__)) is not object else []
    # Functions and generators show what they hold when they run.
    has_frames = issubclass(kind, types.FunctionType | types.GeneratorType | types.ModuleType)
    is_native = kind.__flags__ & _IMMUTABLE_TYPE and _container_base(kind) is object
    if has_frames or not is_native or issubclass(kind, types.TracebackType | BaseException):
        return []
    attributes = own_dict(value)
    return [x for x in gc.get_referents(value) if x is not attributes and x is not kind]


def _is_native_attribute(descriptor: Any, owner: Any, name: str) -> bool:
    """Whether it is a slot, or a field that an extension keeps, which no function's start reveals."""
    kind = type(descriptor)
    if kind is types.MemberDescriptorType:
        return not descriptor.__objclass__.__flags__ & _IMMUTABLE_TYPE
    is_native = kind is property and type(descriptor.fget) is not types.FunctionType
    if kind is types.GetSetDescriptorType and not issubclass(type(owner), _BUFFERS):
        is_native = descriptor.__objclass__.__module__ != "builtins" and name != "__weakref__"
    holder = Holder(owner, name)
    return is_native and same_value(holder.get(name), holder.get(name))
