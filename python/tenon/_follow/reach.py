"""Finds all the state that a function can reach, as it starts and as others return to it."""

import inspect
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from tenon._core.guards import ABSENT
from tenon._follow.holders import Holder
from tenon._follow.kinds import ATOMS
from tenon._follow.reading import ESCAPE, Reading
from tenon._follow.scopes import READS_NOTHING, UNUSED, Scope
from tenon._follow.state import Known, State, is_tensor
from tenon._follow.walk import StandIns, Walk
from tenon._native import own_dict


class Reach:
    def __init__(self, state: State, stand_ins: StandIns) -> None:
        self._state = state
        self.walk = Walk(state, stand_ins)
        # What the user's modules find in place of some of Python's built-in functions.
        self.built_ins: dict[str, Any] = {}
        # For each key that the code may assign, the objects that were there when it was last asked.
        self._last_seen: dict[tuple[Holder, Any], list[int]] = {}

    def meet_callee(self, callee: Any) -> None:
        self.walk.meet(callee, "self")
        self._state.identify([callee])
        self.receive([callee], self.walk.scopes.of(READS_NOTHING))

    def enter(self, frame: FrameType, reading: Reading, variables: dict[str, Any]) -> Scope:
        """A function is starting. Walks from its cells, its globals and its arguments."""
        walk = self.walk
        strings = [x for x in variables.values() if type(x) is str] if reading.reflects else ()
        scope = walk.scopes.of(reading, strings, reading.computes_names)
        for function in walk.functions.get(id(frame.f_code), ()):
            self._enter_function(function, scope, variables)
        if not self._has_old_globals(frame):  # `eval` may have been given a dict of the code's own
            self.receive([frame.f_globals], scope)
        elif (id(frame.f_globals), None, scope) not in walk.settled:
            walk.settled.add((id(frame.f_globals), None, scope))
            self._enter_globals(frame, scope)
        # A class body, or code under `exec`, loads its variables by name, as it does globals.
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if not is_function and frame.f_locals is not frame.f_globals:
            self.receive([variables], scope)
        for name, use in reading.variables.items():
            walk.add(variables.get(name), use, scope)
        walk.finish()
        return scope

    def receive(self, values: Iterable[Any], scope: Scope) -> None:
        """A function has given these to the one with this scope."""
        for value in values:
            self.walk.add(value, ESCAPE, scope)
        self.walk.finish()

    def look_up(self, owner: Any, name: Any, assigns: bool = False) -> Scope | None:
        """The code is reading, or assigning, one attribute whose name it has computed."""
        if type(name) is not str or id(owner) not in self._state.known:
            return None
        scope = self.walk.scopes.of_lookup(name, assigns)
        self.receive([owner], scope)
        return scope

    def publish(self, writer: Scope, running: Iterable[Scope]) -> None:
        """The writer may have put objects into known ones. The functions that are waiting for it
        can then find them there, and so can any that starts later."""
        found = []
        for holder, key in writer.writes:
            if holder.in_library:
                continue
            values = self._objects_at(holder, key)
            if (ids := list(map(id, values))) != self._last_seen.get((holder, key)):
                self._last_seen[holder, key] = ids
                old = {*map(id, holder.before.values())} if values else ()
                is_moved = key is not None and values and values[0] is not holder.shown(key)
                found += values if is_moved else [x for x in values if id(x) not in old]
        if found:
            self.walk.settled.clear()
            for scope in list(running):
                self.receive(found, scope)

    def _objects_at(self, holder: Holder, key: Any) -> list[Any]:
        if key is None:
            values = self.walk.kind_of(type(holder.owner)).items_of(holder.owner)
        else:
            values = [holder.get(key)]
        return [x for x in values if type(x) not in ATOMS and not is_tensor(x)]

    def _enter_function(self, function: Any, scope: Scope, variables: dict[str, Any]) -> None:
        state, walk, reading = self._state, self.walk, scope.reading
        if (id(function), None, scope) in walk.settled:
            return
        cells = list(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        contents = ((name, Holder(cell).get("cell_contents")) for name, cell in cells)
        if any(content is not variables.get(name, ABSENT) for name, content in contents):
            return  # it is another closure of the same code
        walk.settled.add((id(function), None, scope))
        known = state.known[id(function)]
        for name, cell in cells:
            walk.meet(cell, name, known.origin)
            holder = state.holder(Holder, cell, Known(cell, name, known.origin))
            if name in reading.assigned_cells:
                walk.assign(holder, "cell_contents", scope)
            walk.load(holder, "cell_contents", reading.variables.get(name, UNUSED), scope, name)
        if not reading.in_library:  # no one replaces the code of a library's function
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, name) is not None:
                    holder = state.holder(Holder, function, known)
                    walk.load(holder, name, ESCAPE, walk.scopes.of(READS_NOTHING))
        walk.finish()  # which makes the defaults known

    def _has_old_globals(self, frame: FrameType) -> bool:
        names = frame.f_globals
        if id(names) not in self._state.known:
            module = sys.modules.get(str(names.get("__name__")))
            functions = self.walk.functions.get(id(frame.f_code), ())
            if own_dict(module) is names or any(x.__globals__ is names for x in functions):
                self.walk.meet_namespace(names)
        return id(names) in self._state.known

    def _enter_globals(self, frame: FrameType, scope: Scope) -> None:
        walk, reading = self.walk, scope.reading
        table = walk.namespace(frame.f_globals)
        for name in reading.assigned_globals:
            walk.assign(table, name, scope)
        for name, use in reading.globals.items():
            walk.load(table, name, use, scope, name)
            if table.before[name] is ABSENT:
                walk.load(walk.namespace(frame.f_builtins), name, use, scope, name)
                if name in self.built_ins and name not in table.stand_ins and not table.in_library:
                    table.stand_in(name, self.built_ins[name])
        if "globals" in reading.globals:
            if reading.mutates:
                walk.open(table, scope)
            walk.load_all(table, scope)
        if "modules" in reading.attributes:  # as in `sys.modules[__name__]`
            for name in (*reading.strings, frame.f_globals.get("__name__", "")):
                walk.add(sys.modules.get(name), ESCAPE, scope)
        package = str(frame.f_globals.get("__package__") or "")
        for name in reading.imports:
            for candidate in _imported_names(name, package):
                walk.add(sys.modules.get(candidate), ESCAPE, scope)


def _imported_names(name: str, package: str) -> list[str]:
    """The modules that an import of the name may give, absolute or relative."""
    parts = package.split(".")
    parents = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    return [name, name.partition(".")[0], *(f"{parent}.{name}".strip(".") for parent in parents)]
