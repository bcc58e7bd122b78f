"""The ways in which objects hold other objects. Nothing here runs any of an object's own code."""

import array
import collections
import contextvars
import ctypes
import enum
import functools
import gc
import io
import logging
import operator
import threading
import types
import weakref
from typing import Any

import numpy as np
import torch

from tenon._bridge import private
from tenon._follow.holders import Holder
from tenon._follow.unrepeatable import Source, Unrepeatable, is_generator_class
from tenon._native import Dispatcher, own_dict, same_value

# These hold nothing that can change.
ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, slice, object, types.CodeType}
    | {torch.dtype, torch.device, torch.Size, torch.layout, torch.memory_format}
    | {types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType}
    | {types.MemberDescriptorType, types.ClassMethodDescriptorType, types.EllipsisType}
)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
# The built-in classes of whose objects a capture sees all.
_TRANSPARENT = (
    *(object, dict, list, tuple, set, collections.OrderedDict, collections.deque),
    types.SimpleNamespace,
)
_NATIVE_METHODS = types.WrapperDescriptorType, types.MethodDescriptorType


class Form(enum.Enum):
    # Nothing in it reaches a result, or else the recorder follows it.
    INERT = enum.auto()
    TENSOR = enum.auto()
    CLASS = enum.auto()
    DICT = enum.auto()
    # A list, a deque or a set.
    ITEMS = enum.auto()
    BUFFER = enum.auto()
    STREAM = enum.auto()
    SCRIPTED = enum.auto()
    CONTEXT_VARIABLE = enum.auto()
    # Using it changes it, or reads state, in a way that cannot be seen: an iterator, say.
    UNSEEN = enum.auto()
    # It holds its parts for good: a tuple, a method, a partial or another native object.
    PARTS = enum.auto()
    # It has only attributes.
    PLAIN = enum.auto()


_FORMS: list[tuple[tuple[type, ...], Form]] = [
    ((types.FrameType, types.TracebackType), Form.INERT),
    (io.IOBase.__bases__, Form.STREAM),
    ((np.generic, np.dtype, np.ufunc), Form.INERT),
    ((*private.OPERATOR_CLASSES, torch.Generator), Form.INERT),
    ((torch.SymInt, torch.SymFloat, torch.SymBool, Source, Unrepeatable), Form.INERT),
    ((torch.Tensor,), Form.TENSOR),
    ((type,), Form.CLASS),
    ((dict,), Form.DICT),
    ((list, set, collections.deque), Form.ITEMS),
    (
        (np.ndarray, bytearray, memoryview, array.array, ctypes.Array, ctypes._SimpleCData),
        Form.BUFFER,
    ),
    ((torch.jit.ScriptModule, torch.ScriptMethod), Form.SCRIPTED),
    ((contextvars.ContextVar,), Form.CONTEXT_VARIABLE),
    ((operator.attrgetter, operator.methodcaller), Form.UNSEEN),
    ((tuple, weakref.ref), Form.PARTS),
    # A function shows what it holds when it runs.
    ((types.FunctionType, types.ModuleType, BaseException), Form.PLAIN),
]


class Kind:
    """What a capture needs to know of a class."""

    def __init__(self, kind: type) -> None:
        self.is_mutable = is_mutable(kind)
        self.form = _form_of(kind)
        self.is_module = issubclass(kind, torch.nn.Module)
        self.is_namespace = issubclass(kind, types.ModuleType)
        self.is_logger = issubclass(kind, logging.Filterer)
        # Its `==` and its `repr` are native, and read them all.
        self.shows_attributes = issubclass(kind, types.SimpleNamespace)
        self.is_thread_local = issubclass(kind, threading.local)
        # The code hardly makes these itself, and native code may hand them to it unseen.
        self.is_always_known = self.is_module or issubclass(
            kind, (type, types.ModuleType, Dispatcher)
        )
        self.has_attributes = self.is_mutable or self.form not in (Form.DICT, Form.ITEMS)
        self._kind = kind

    @functools.cached_property
    def inherited(self) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for base in reversed(self._kind.__mro__[:-1]):
            merged.update(vars(base))
        merged.pop("__dict__", None)
        return merged

    @functools.cached_property
    def container(self) -> Any:
        """The built-in class that it is or extends, if its form is DICT or ITEMS."""
        return next(x for x in (dict, list, set, collections.deque) if issubclass(self._kind, x))

    @functools.cached_property
    def fields(self) -> set[str]:
        """The slots, and the attributes that an extension keeps. No function runs to read them."""
        is_buffer = self.form is Form.BUFFER
        return {name for name, x in self.inherited.items() if _is_field(name, x) and not is_buffer}

    def items_of(self, container: Any) -> list[Any]:
        if self.container is dict:
            return [*dict.keys(container), *dict.values(container)]
        return list(self.container.__iter__(container))


def is_mutable(kind: type) -> bool:
    return not kind.__flags__ & _IMMUTABLE_TYPE


def can_open(kind: type) -> bool:
    """Whether all that tells two such objects apart is in their attributes and items. A module is
    known by identity, as its weights are."""
    if kind is np.ndarray:
        return True
    return kind is not object and all(
        x in _TRANSPARENT or _is_plain_python(x) for x in kind.__mro__
    )


def _is_plain_python(kind: type) -> bool:
    is_singular = kind.__module__ in ("enum", "torch.nn.modules.module")
    is_native = any(isinstance(item, _NATIVE_METHODS) for item in vars(kind).values())
    return is_mutable(kind) and not is_native and not is_singular


def _form_of(kind: type) -> Form:
    for bases, form in _FORMS:
        if issubclass(kind, bases):
            return form
    if is_generator_class(kind) or (hasattr(kind, "__next__") and not is_mutable(kind)):
        return Form.UNSEEN
    return Form.PLAIN if is_mutable(kind) else Form.PARTS


def _is_field(name: str, descriptor: Any) -> bool:
    kind = type(descriptor)
    if kind is types.MemberDescriptorType:
        return is_mutable(descriptor.__objclass__)
    if kind is types.GetSetDescriptorType:
        return descriptor.__objclass__.__module__ != "builtins" and name != "__weakref__"
    return kind is property and type(descriptor.fget) is not types.FunctionType


def is_steady(owner: Any, name: str) -> bool:
    """Whether reading a field twice gives the same, as a watch needs."""
    holder = Holder(owner)
    return same_value(holder.get(name), holder.get(name))


def parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, tuple):
        return list(tuple.__iter__(value))
    if issubclass(kind, weakref.ref):
        return [weakref.ref.__call__(value)]
    if kind is types.BuiltinFunctionType:
        is_of_data = issubclass(
            type(value.__self__), dict | list | set | collections.deque | np.ndarray
        )
        return [value.__self__] if is_of_data or hasattr(type(value.__self__), "__next__") else []
    if kind is types.GeneratorType or is_mutable(kind):
        return []
    attributes = own_dict(value)
    return [x for x in gc.get_referents(value) if x is not attributes and x is not kind]
