"""The modules that a capture touches: where their tensors are kept, and what to watch in them."""

import contextlib
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from tenon._contents import Snapshot, can_change, items_of
from tenon._errors import CaptureError
from tenon._floats import FloatProxy
from tenon._trees import leaves

Place = tuple[dict[Any, Any], Any]

ABSENT = object()

# Deep enough for `cache.layers[0].keys`. With no limit, one reference could lead to the whole heap.
_ARGUMENT_DEPTH = 4
_NOT_DATA = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.MethodType)
_ATOMS = (type(None), bool, int, float, str)


class Owners:
    def __init__(self) -> None:
        self.lengths: list[tuple[dict[Any, Any], int]] = []
        # The ids of the tensors that arguments other than modules hold.
        self.argument_tensors: set[int] = set()
        self._watches: dict[tuple[int, Any], tuple[Any, ...]] = {}
        self._contents: list[Snapshot] = []
        self._argument_tables: set[int] = set()
        self._adopted: dict[int, object] = {}
        self._snapshots: list[tuple[dict[str, Any], dict[str, Any]]] = []
        # By the id of a tensor: its dotted name and each place that holds it.
        self._places: dict[int, tuple[str, list[Place]]] = {}

    @property
    def watches(self) -> tuple[tuple[Any, ...], ...]:
        return tuple(self._watches.values())

    @property
    def adopted(self) -> list[object]:
        return list(self._adopted.values())

    def watch(self, place: Place, expected: object) -> None:
        """Requires that the place still holds this very object, or is still ABSENT."""
        self._watches[id(place[0]), place[1]] = place if expected is ABSENT else (*place, expected)

    def adopt_module(self, module: torch.nn.Module, prefix: str = "self.") -> None:
        # A scripted module keeps its state in C++, so its tensors are captured by reference.
        if id(module) in self._adopted or isinstance(module, torch.jit.ScriptModule):
            return
        self._adopted[id(module)] = module
        attributes = vars(module)
        self.watch((attributes, "training"), attributes.get("training", ABSENT))
        hooks = module._forward_hooks, module._forward_pre_hooks
        for growing in (module._modules, module._parameters, module._buffers, *hooks):
            self.lengths.append((growing, len(growing)))
        for registered in hooks:
            for number, hook in registered.items():
                self.watch((registered, number), hook)
        self._add_table(attributes, prefix)
        for table in (module._parameters, module._buffers):
            self._add_table(table, prefix)
            for key in [key for key, item in table.items() if item is None]:
                self.watch((table, key), None)
        for key, child in module._modules.items():
            self.watch((module._modules, key), child)
            if child is not None:
                self.adopt_module(child, f"{prefix}{key}.")

    def adopt_argument(self, argument: object, name: str, depth: int = _ARGUMENT_DEPTH) -> None:
        """The signature knows an object only by its address, so what it holds is watched."""
        if isinstance(argument, torch.nn.Module):
            self.adopt_module(argument, f"{name}.")
        if isinstance(argument, torch.Tensor):
            self.argument_tensors.add(id(argument))
        is_data = type(argument) not in _ATOMS and not isinstance(argument, _NOT_DATA)
        is_new = id(argument) not in self._adopted and not isinstance(argument, torch.nn.Module)
        if depth == 0 or not is_data or not is_new:
            return
        self._adopted[id(argument)] = argument
        if can_change(argument):
            self._contents.append(Snapshot(argument))
        for index, item in enumerate(items_of(argument)):
            self.adopt_argument(item, f"{name}.{index}", depth - 1)
        if type(getattr(argument, "__dict__", None)) is dict:
            self._adopt_attributes(vars(argument), name, depth)

    def _adopt_attributes(self, attributes: dict[str, Any], name: str, depth: int) -> None:
        self._argument_tables.add(id(attributes))
        self._add_table(attributes, f"{name}.")
        self.lengths.append((attributes, len(attributes)))
        for key, item in list(attributes.items()):
            if not isinstance(item, torch.Tensor):
                self.watch((attributes, key), item)
            self.adopt_argument(item, f"{name}.{key}", depth - 1)

    def contents_check(self) -> Callable[[], bool] | None:
        """After the run: a guard for what the watches do not cover."""
        contents = self._contents

        def hold() -> bool:
            return all(snapshot.holds() for snapshot in contents)

        # A recording would not repeat what the code did to them, so it serves only this call.
        if not hold():
            return lambda: False
        return hold if contents else None

    def adopt_callee(self, callee: object) -> None:
        """Adopts the modules that the callee is, belongs to, or names."""
        named = [callee, getattr(callee, "__self__", None)]
        function = getattr(callee, "__func__", callee)
        if isinstance(function, types.FunctionType):
            named += [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # the variable has no value yet
                    named.append(cell.cell_contents)
        for candidate in named:
            if isinstance(candidate, torch.nn.Module):
                self.adopt_module(candidate)

    @contextlib.contextmanager
    def adopting_called_modules(self) -> Iterator[None]:
        thread = threading.get_ident()

        def adopt(module: torch.nn.Module, arguments: object) -> None:
            if threading.get_ident() == thread:
                self.adopt_module(module)

        with register_module_forward_pre_hook(adopt):
            yield

    def _add_table(self, table: dict[str, Any], prefix: str) -> None:
        self._snapshots.append((table, dict(table)))
        for key, item in table.items():
            if torch.nn.parameter.is_lazy(item):
                raise CaptureError(
                    f"'{prefix}{key}' is not initialised: call the lazy module first"
                )
            if isinstance(item, torch.Tensor):
                self._places.setdefault(id(item), (prefix + key, []))[1].append((table, key))

    def find(self, tensor: torch.Tensor) -> tuple[str, Place] | None:
        """The tensor's name, and the place to read it from on each call."""
        if id(tensor) not in self._places:
            return None
        name, places = self._places[id(tensor)]
        # A recording cannot tell which place a tied tensor was read from, so they must stay tied.
        if len(places) > 1:
            for place in places:
                self.watch(place, tensor)
        return name, places[0]

    def undo_assignments(self) -> list[tuple[Place, Any]]:
        """Puts back what the captured code replaced, and returns what replaced it.

        That is any attribute of an argument, and a module's tensors and computed floats.
        """
        assignments = []
        for table, before in self._snapshots:
            for key in [*before, *(key for key in table if key not in before)]:
                old, new = before.get(key, ABSENT), table.get(key, ABSENT)
                if new is old or not self._is_repeated(table, old, new):
                    continue
                assignments.append(((table, key), new))
                store((table, key), old)
                if not isinstance(old, torch.Tensor):
                    self.watch((table, key), old)
        return assignments

    def _is_repeated(self, table: dict[str, Any], old: object, new: object) -> bool:
        return id(table) in self._argument_tables or isinstance(old, torch.Tensor) or _varies(new)


def store(place: Place, value: object) -> None:
    table, key = place
    if value is ABSENT:
        table.pop(key, None)
    else:
        table[key] = value


def _varies(tree: object) -> bool:
    return any(isinstance(leaf, torch.Tensor | FloatProxy) for _, leaf in leaves(tree))
