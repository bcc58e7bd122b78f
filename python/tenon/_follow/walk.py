"""Walks from the objects that a function has to all that it can read from them.

An object is *known* if it existed before the capture: it is an argument, or was in a known object
before the code could have put it there. What known objects hold is touched, which guards it. Other
objects are the code's own, and are only searched for known ones.
"""

import collections
import contextvars
import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tenon._bridge import private, quantised
from tenon._core.guards import ABSENT
from tenon._core.origins import is_library_module
from tenon._follow.decoys import Decoy
from tenon._follow.holders import Bytes, ClassTable, Holder, Items, Origin, Scripted, Table
from tenon._follow.kinds import ATOMS, Form, Kind, is_mutable, is_steady, parts_of
from tenon._follow.reading import ESCAPE, Reading, Use, reading_of
from tenon._follow.scopes import UNUSED, Scope, Scopes
from tenon._follow.state import Known, State, is_tensor
from tenon._follow.unrepeatable import Source
from tenon._native import own_dict

# Gives what the code should find at a holder's key instead of the value, or else the value itself.
# The function says whether the code counts with the key.
StandIns = Callable[[Holder, Any, Any, Callable[[], bool]], Any]

_LRU_CACHE = type(functools.lru_cache(len))


class Walk:
    def __init__(self, state: State, stand_ins: StandIns) -> None:
        self.scopes = Scopes()
        # The known functions, by the id of their code.
        self.functions: dict[int, list[types.FunctionType]] = collections.defaultdict(list)
        # The ids of the aliases that stand for arguments.
        self.argument_tensors: set[int] = set()
        # What has been walked, and would give nothing new until the code changes some state.
        self.settled: set[tuple[int, Use | None, Scope]] = set()
        self._state = state
        self._stand_ins = stand_ins
        self._waiting: list[tuple[Any, Use, Scope]] = []
        self._kinds: dict[int, Kind] = {}
        # By the id of an object's `__dict__`: its kind, and the tables that have its attributes.
        self._tables: dict[int, tuple[Kind, list[Table]]] = {}
        self._counts: dict[tuple[int, Any], bool] = {}
        # By id, the modules that the code has made.
        self._constructed: dict[int, Callable[[], Any]] = {}

    def add(self, value: Any, use: Use, scope: Scope) -> None:
        """Queues an object for `finish` to visit."""
        kind = type(value)
        if kind in ATOMS or issubclass(kind, Decoy) or (id(value), use, scope) in self.settled:
            return
        is_computed = kind is torch.Tensor and not self._is_input(value) and not vars(value)
        self._waiting.append((kind if is_computed else value, use, scope))

    def _is_input(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._state.known or id(tensor) in self.argument_tensors

    def finish(self) -> None:
        known, own = self._state.known, {}
        while self._waiting:
            value, use, scope = self._waiting.pop()
            key = id(value), use, scope
            if key not in self.settled and key not in own:
                own[key] = value  # which keeps its id from being used again
                self._visit(value, use, scope)
                if key[0] in known:
                    self.settled.add(key)

    def meet(self, value: Any, name: str, origin: Origin = Origin.PROGRAM) -> None:
        if type(value) in ATOMS or id(value) in self._state.known:
            return
        if type(value) is types.FunctionType:
            self.functions[id(value.__code__)].append(value)
        self._state.meet(value, name, origin)

    def kind_of(self, kind: type) -> Kind:
        if id(kind) not in self._kinds:
            self._kinds[id(kind)] = Kind(kind)
        return self._kinds[id(kind)]

    def meet_namespace(self, names: dict[str, Any]) -> None:
        title = str(names.get("__name__"))
        self.meet(names, title, Origin.LIBRARY if is_library_module(title) else Origin.PROGRAM)
        self._state.identified.add(id(names))

    def namespace(self, names: dict[str, Any]) -> Table:
        self.meet_namespace(names)
        return self._state.holder(Table, names, self._state.known[id(names)])

    def class_table(self, kind: type) -> ClassTable:
        self.meet(kind, kind.__name__)
        return self._state.holder(ClassTable, own_dict(kind), self._state.known[id(kind)], kind)

    # ---- Keys ----

    def load(self, holder: Holder, key: Any, use: Use, scope: Scope, name: str = "") -> None:
        if key not in holder.loaded:
            holder.touch(key)
            holder.loaded.add(key)
            if holder.before[key] is not ABSENT:
                self._load_first(holder, key, scope, name)
        if holder.is_open or key in holder.assigned:
            self.add(holder.get(key), use, scope)
        if not holder.stand_ins or not issubclass(type(holder.shown(key)), Source):
            self.add(holder.before[key], use, scope)

    def _load_first(self, holder: Holder, key: Any, scope: Scope, name: str) -> None:
        value = holder.before[key]
        if type(value) in ATOMS and type(value) not in (int, float):
            return
        path = f"{holder.name}.{key}" if type(key) in (str, int) else holder.name
        self.meet(value, name or path, holder.origin)
        if holder.get(key) is value:
            is_counted = functools.partial(self._is_counted, holder, name or key, scope)
            stand_in = self._stand_ins(holder, key, value, is_counted)
            if stand_in is not value:
                holder.stand_in(key, stand_in)

    def assign(self, holder: Holder, key: Any, scope: Scope) -> None:
        holder.touch(key)
        holder.assigned.add(key)
        scope.writes[holder, key] = None

    def open(self, holder: Holder, scope: Scope) -> None:
        holder.is_open = True
        scope.writes[holder, None] = None

    def load_all(self, holder: Table | Items, scope: Scope, use: Use = ESCAPE) -> None:
        holder.touch_all()
        for key in list(holder.before):
            self.load(holder, key, use, scope)
            if type(key) not in ATOMS and holder.before[key] is not ABSENT:
                self.meet(key, holder.name, holder.origin)
                self._state.fixed_in[id(key)].add(id(holder.owner))
                self.add(key, use, scope)
        if holder.is_open:  # the code may have added items
            for item in self.kind_of(type(holder.owner)).items_of(holder.owner):
                self.add(item, use, scope)

    def _is_counted(self, holder: Holder, key: Any, scope: Scope) -> bool:
        """Whether this function counts with the key, or another of the same class or file does."""
        if key in scope.reading.counters:
            return True
        if id(holder.owner) in self._tables and not self._tables[id(holder.owner)][0].is_namespace:
            functions = self._tables[id(holder.owner)][0].inherited
        elif isinstance(holder.owner, dict) and "__name__" in holder.owner:
            functions = holder.owner
        else:
            return False
        if (id(functions), key) not in self._counts:
            self._counts[id(functions), key] = any(
                key in reading_of(x.__code__).counters
                for x in list(functions.values())
                if type(x) is types.FunctionType and key in x.__code__.co_names
                if x.__name__ != "__init__"
            )
        return self._counts[id(functions), key]

    def _use_attribute(self, holder: Holder, name: str, scope: Scope) -> None:
        if name in scope.assigned:
            self.assign(holder, name, scope)
        if (use := scope.use_of(name)) is not None:
            self.load(holder, name, use, scope)

    def _use_every_attribute(self, table: Table, scope: Scope) -> None:
        """Code that computes a name may ask for any attribute. The objects that it finds there are
        asked only for the names that it spells out, or the walk would reach everything."""
        if scope.reading.sets_by_name or scope.reading.mutates:
            self.open(table, scope)
        self.load_all(table, self.scopes.of(scope.reading, scope.asked))

    # ---- Objects ----

    def _visit(self, value: Any, use: Use, scope: Scope) -> None:
        kind = self.kind_of(type(value))
        if kind.form is Form.INERT or (kind.is_logger and use.escapes) or value is sys.modules:
            return
        if kind.is_always_known and not (kind.is_module and self._is_constructed(value)):
            self.meet(value, value.__name__ if kind.form is Form.CLASS else "self")
        known = self._state.known.get(id(value))
        if kind.form is Form.TENSOR and known and quantised.is_quantised(value):
            self._visit_quantised(known, kind, use, scope)
        elif kind.form is Form.TENSOR:
            self._visit_tensor(value, kind, known, use, scope)
        elif kind.form is Form.CLASS:
            self._visit_class(value, use, scope)
        elif known is None:
            self._search(value, kind, use, scope)
        else:
            if use.escapes and id(value) in self._state.decoyed and _may_tell_decoy(scope.reading):
                self._state.identified.add(id(value))
            if kind.form is not Form.PLAIN:
                self._visit_contents(known, kind, use, scope)
            if kind.has_attributes:
                self._visit_attributes(known, kind, use, scope)
        if kind.is_mutable:
            self.add(type(value), use, scope)

    def _is_constructed(self, module: torch.nn.Module) -> bool:
        """Whether the code has made it, which shows if it is met before `Module.__init__` runs."""
        if private.ATTRIBUTE_TABLES[0] not in (own_dict(module) or {}):
            self._constructed[id(module)] = weakref.ref(module)
        return id(module) in self._constructed and self._constructed[id(module)]() is module

    def _visit_attributes(self, known: Known, kind: Kind, use: Use, scope: Scope) -> None:
        value, state = known.value, self._state
        names, asked = scope.names_for(use)
        if kind.is_mutable and known.origin is not Origin.LIBRARY:
            state.watch_class(value)
        if "__class__" in names:
            self.add(type(value), scope.use_of("__class__") or ESCAPE, scope)
        fields = {name for name in kind.fields & names if is_steady(value, name)}
        if kind.is_thread_local:  # it has another dict for each thread
            fields |= {*asked, *(vars(value).keys() & names)} - kind.inherited.keys()
        elif (attributes := own_dict(value)) is not None:
            self._visit_tables(self._tables_of(known, kind, attributes, scope), kind, use, scope)
        for name in fields:
            self._use_attribute(state.holder(Holder, value, known), name, scope)

    def _tables_of(self, known: Known, kind: Kind, attributes: Any, scope: Scope) -> list[Table]:
        """Its `__dict__`, and for a module those in which Module.__getattr__ looks next."""
        if id(attributes) in self._tables:
            return self._tables[id(attributes)][1]
        if kind.is_namespace:
            own = self.namespace(attributes)
        else:
            self.meet(attributes, known.name, known.origin)
            own = self._state.holder(Table, attributes, known)
        tables = [own]
        if kind.is_module:
            for title in private.ATTRIBUTE_TABLES:
                if isinstance(attributes.get(title), dict):
                    self.load(own, title, UNUSED, scope, known.name)
                    tables.append(self._state.holder(Table, own.before[title], known))
        self._tables[id(attributes)] = kind, tables
        return tables

    def _visit_tables(self, tables: list[Table], kind: Kind, use: Use, scope: Scope) -> None:
        own, (names, asked) = tables[0], scope.names_for(use)
        wanted = {*asked, *(kind.inherited.keys() & names)}
        for table in tables:
            wanted |= table.owner.keys() & names
        for name in wanted:
            self._use_attribute(own, name, scope)
            is_elsewhere = own.before.get(name, ABSENT) is ABSENT and name not in kind.inherited
            if is_elsewhere or name in scope.assigned:
                for table in tables[1:]:
                    self._use_attribute(table, name, scope)
        # Reading all of each Python module would lead on to all the others.
        if "__dict__" in (use.attributes if kind.is_namespace else names):
            self.add(own.owner, scope.use_of("__dict__") or ESCAPE, scope)
        if use.escapes and (scope.reads_all or kind.shows_attributes) and not own.in_library:
            for table in tables:
                self._use_every_attribute(table, scope)

    def _visit_class(self, kind: type, use: Use, scope: Scope) -> None:
        """Every base is asked, because `super` can reach past the first that has a name."""
        (names, asked), inherited = scope.names_for(use), self.kind_of(kind).inherited
        wanted = {*asked, *(inherited.keys() & names)}
        for table in map(self.class_table, filter(is_mutable, kind.__mro__)):
            if not table.loaded:  # Python calls these with no name in the code
                special = [x for x, item in inherited.items() if x[:2] == "__" and callable(item)]
                for name in ("__call__", "__getattr__", "__getattribute__", *special):
                    self.load(table, name, UNUSED, scope)
            for name in wanted:
                self._use_attribute(table, name, scope)
            if use.escapes and scope.reads_all and not table.in_library:
                self._use_every_attribute(table, scope)

    def _visit_tensor(self, tensor: Any, kind: Kind, known: Any, use: Use, scope: Scope) -> None:
        (names, asked), attributes = scope.names_for(use), own_dict(tensor) or {}
        is_input = self._is_input(tensor)
        if is_input:
            self._state.tensor_dicts.setdefault(id(tensor), (tensor, tuple(attributes.items())))
            if use.escapes and scope.reading.compares_identity and not scope.reading.in_library:
                self._state.compared[scope][id(tensor)] = None
        # PyTorch's own code asks every tensor for marks that only its compilers set.
        missing = () if scope.reading.in_library else asked - scope.assigned
        for name in {*missing, *(attributes.keys() & names)}:
            value = attributes.get(name, ABSENT)
            if is_input and name not in kind.inherited:
                self._state.watch_tensor_attribute(tensor, name, value)
                self.meet(value, name, known.origin if known else Origin.ARGUMENT)
            self.add(value, scope.use_of(name) or ESCAPE, scope)

    def _visit_quantised(self, known: Known, kind: Kind, use: Use, scope: Scope) -> None:
        """Such a weight is followed as a module is: it must stay the same object, and its inner
        tensors are in places of their own, where they can be frozen."""
        weight, (names, asked) = known.value, scope.names_for(use)
        attributes = vars(weight)
        if id(weight) not in self._state.quantised:
            self._state.quantised[id(weight)] = known
            self._state.fixed_in[id(weight)].add(id(attributes))
            self._state.watch_class(weight)
            self.meet(attributes, known.name, known.origin)
        table = self._state.holder(Table, attributes, known)
        for name in attributes:  # the class's own code may read these while following is paused
            if not name.startswith("_"):
                self.load(table, name, UNUSED, scope)
        missing = () if scope.reading.in_library else asked
        for name in {*missing, *(attributes.keys() & names)} - kind.inherited.keys():
            self._use_attribute(table, name, scope)

    def _visit_contents(self, known: Known, kind: Kind, use: Use, scope: Scope) -> None:
        value, state, form = known.value, self._state, kind.form
        if form is Form.PARTS:
            self._visit_parts(known, use, scope)
        elif form is Form.SCRIPTED:
            module = private.cpp_module_of(value) if kind.is_module else value.owner
            self._visit_scripted(module, known.name)
        elif use is UNUSED:
            return
        elif form in (Form.DICT, Form.ITEMS):
            self._visit_container(known, kind, use, scope)
        elif form is Form.BUFFER and not (isinstance(value, np.ndarray) and value.dtype.hasobject):
            state.holder(Bytes, value, known)
        elif known.origin is Origin.LIBRARY or (form is Form.STREAM and not _is_input(value)):
            return  # a compiler's setting, the counter of a registry, or output
        elif form is Form.CONTEXT_VARIABLE:
            state.watch_answer(contextvars.ContextVar.get, value, ABSENT)
            self.meet(value.get(None), known.name)
            self.add(value.get(None), ESCAPE, scope)
        else:
            state.is_irreversible = True
            state.serve_once(f"uses '{known.name}', whose state cannot be followed")

    def _visit_container(self, known: Known, kind: Kind, use: Use, scope: Scope) -> None:
        reading = scope.reading
        # `__getattr__ = dict.__getitem__` makes a key of any attribute, and starts no function.
        has_key_attributes = "__getattr__" in kind.inherited and bool(use.attributes or use.escapes)
        methods = use.attributes & {*self.kind_of(kind.container).inherited, "move_to_end"}
        is_indexed = bool(use.keys) or use.is_subscripted
        if not (use.escapes or is_indexed or methods or has_key_attributes):
            return
        make: Any = Table if kind.form is Form.DICT else Items
        holder: Table | Items = self._state.holder(make, known.value, known)
        only_appends = kind.container is not set and methods <= {"append", "extend"}
        if isinstance(holder, Items) and only_appends and not (use.escapes or is_indexed):
            if holder.is_whole:
                self.open(holder, scope)
            return
        may_change = reading.mutates or (has_key_attributes and bool(scope.assigned))
        if may_change or (kind.form is Form.ITEMS and (reading.updates or reading.assigned_keys)):
            self.open(holder, scope)
        if kind.form is Form.DICT:
            for key in reading.assigned_keys:
                if use.escapes or key in use.keys:
                    self.assign(holder, key, scope)
        gives_items = use.escapes or bool(methods - {"get"}) or has_key_attributes
        if gives_items or use.is_subscripted or kind.form is Form.ITEMS:
            self.load_all(holder, scope, ESCAPE if gives_items else reading.items)
        if kind.form is Form.DICT:
            for key in use.keys:
                self.load(holder, key, reading.items, scope)

    def _visit_parts(self, known: Known, use: Use, scope: Scope) -> None:
        value = known.value
        for index, part in enumerate(parts_of(value)):
            if type(part) in ATOMS:
                continue
            is_self = type(value) is types.MethodType and part is value.__self__
            self.meet(part, "self" if is_self else f"{known.name}.{index}", known.origin)
            self._state.fixed_in[id(part)].add(id(value))
            if type(part) is dict and type(value) is _LRU_CACHE:
                self._state.note_cache(known)
                # The cache adds to it unseen, and only the entries that are there have been used.
                table = self._state.holder(Table, part, known)
                keys = list(table.loaded) or table.keys()
                for key in keys:
                    self.load(table, key, ESCAPE, scope)
            else:
                self.add(part, UNUSED if use is UNUSED else ESCAPE, scope)

    def _visit_scripted(self, module: Any, name: str) -> None:
        holder = self._state.holder(Scripted, module, Known(module, name, Origin.PROGRAM))
        if holder.before:
            return
        for key, value in private.scripted_attributes(module):
            if isinstance(value, torch.ScriptModule):
                self._visit_scripted(value, f"{name}.{key}")
            elif not isinstance(value, torch.ScriptObject):
                holder.touch(key)
                holder.loaded.add(key)
                if is_tensor(value):
                    self.meet(value, f"{name}.{key}")

    def _search(self, value: Any, kind: Kind, use: Use, scope: Scope) -> None:
        """The object is the code's own, but may hold known ones."""
        if kind.form in (Form.DICT, Form.ITEMS):
            for item in kind.items_of(value):
                self.add(item, ESCAPE, scope)
        elif kind.form in (Form.PARTS, Form.UNSEEN):
            for part in parts_of(value):
                self.add(part, ESCAPE, scope)
        names, attributes = scope.names_for(use)[0], kind.has_attributes and own_dict(value)
        if attributes:
            takes_all = use.escapes and (scope.reads_all or kind.is_module)
            wanted = list(attributes) if takes_all else attributes.keys() & names
            for name in wanted:
                self.add(attributes[name], scope.use_of(name) or ESCAPE, scope)
        for name in kind.fields & names:
            self.add(Holder(value).get(name), scope.use_of(name) or ESCAPE, scope)


def _may_tell_decoy(reading: Reading) -> bool:
    return not reading.in_library and (reading.compares_identity or reading.tests_types)


def _is_input(stream: Any) -> bool:
    return stream not in (sys.stdout, sys.stderr) and not stream.closed and stream.readable()
