"""Runs a module's own methods, such as `generate`, so that they reach compiled code.

Such a method is ordinary Python, with loops that depend on data, and now and then calls `self` or a
submodule. The original must stay as it was, so the method is given a *twin* for its `self`. A twin
has the very same `__dict__`, and a class that extends the original's. Only two things differ:
calling it, or its `forward`, is compiled, and its submodules are twins too.
"""

import collections
import contextlib
import functools
import inspect
import operator
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, MutableMapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from tenon._bridge import private
from tenon._core.errors import CaptureError
from tenon._core.origins import callers_stack_level
from tenon._core.trees import leaves, map_leaves
from tenon._jit import JitFunction
from tenon._native import own_dict

Module = torch.nn.Module

# These visit every submodule and call none. The original does that sooner.
_BOOKKEEPING = (
    *("to", "train", "eval", "state_dict", "load_state_dict", "__repr__", "__reduce_ex__"),
    *("apply", "__hash__"),
    *("parameters", "named_parameters", "buffers", "named_buffers"),
)
# The starts of the names of the functions in which layers use their weights.
_LAYERS = ("linear", "conv", "embedding", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru")


class Twins:
    """The twins of one module and its submodules, which are made as they are asked for."""

    def __init__(self, root: JitFunction, call_root: Callable[..., Any]) -> None:
        self.root = root
        self.call_root = call_root
        self._twins: dict[int, Any] = {}

    def of(self, module: Any) -> Any:
        """Anything but a plain module is its own twin."""
        if not issubclass(type(module), Module) or issubclass(
            type(module), _Twin | private.WrappingModule
        ):
            return module
        twin = self._twins.get(id(module))
        is_current = (
            twin is not None
            and twin.__class__ is type(module)
            and own_dict(twin) is own_dict(module)
        )
        if not is_current:
            twin = self._twins[id(module)] = object.__new__(_twin_class(type(module)))
            object.__setattr__(twin, "__dict__", vars(module))
            object.__setattr__(twin, "_tenon", _Entries(self, module, twin))
        return twin

    def method(self, name: str, found: Any) -> Any:
        """What users get for an attribute of the root."""
        root = self.root.callee
        if type(found) is torch.ScriptMethod:
            return getattr(self.of(root), name)
        if (
            type(found) is not types.MethodType
            or found.__self__ is not root
            or name in _BOOKKEEPING
        ):
            return found

        @functools.wraps(found)
        def call(*args: Any, **kwargs: Any) -> Any:
            run = functools.partial(self._run, name)
            result = run(lambda: found.__func__(self.of(root), *args, **kwargs))
            return _each_step(result, run) if inspect.isgenerator(result) else result

        return call

    def _run(self, method: str, work: Callable[[], Any]) -> Any:
        root, references = self.root.callee, self._count_references()
        try:
            with (
                _NoEagerLayers(root, method)
                if self.root.options.strict
                else contextlib.nullcontext()
            ):
                return _with_originals(work())
        finally:
            if self._count_references() != references:
                self._tidy(root)

    def _count_references(self) -> int:
        return sum(map(sys.getrefcount, list(self._twins.values())))

    def _tidy(self, root: Any) -> None:
        """The method may have stored a twin in the module, or have removed a submodule."""
        present: set[int] = set()
        waiting = [root]
        for module in waiting:
            if id(module) not in present:
                present.add(id(module))
                for table in (vars(module), *vars(module).values()):
                    _put_originals_in(table)
                waiting += [
                    x for x in private.children_of(module).values() if isinstance(x, Module)
                ]
        self._twins = {key: twin for key, twin in list(self._twins.items()) if key in present}


def _each_step(
    generator: Generator[Any, Any, Any], run: Callable[[Any], Any]
) -> Generator[Any, Any, Any]:
    """A generator's code runs only when it is asked for an item."""
    advance = functools.partial(generator.send, None)
    while True:
        try:
            item = run(advance)
        except StopIteration as end:
            return end.value
        try:
            advance = functools.partial(generator.send, (yield item))
        except BaseException as thrown:
            advance = functools.partial(generator.throw, thrown)


def _put_originals_in(table: Any) -> None:
    if type(table) in (dict, collections.OrderedDict, list):
        for key, item in list(enumerate(table) if type(table) is list else table.items()):
            if issubclass(type(item), _Twin):
                table[key] = _original_of(item)


class _Entries:
    """The compiled ways into one module."""

    def __init__(self, twins: Twins, original: Any, twin: Any) -> None:
        self.twins = twins
        self.original = original
        self._twin = twin
        self._has_warned = False
        self._compiled: dict[str, tuple[Any, Callable[..., Any]]] = {}

    def get(self, name: str, callee: Any, in_python: Callable[..., Any] | None = None) -> Any:
        """`in_python` does the same with the twin, whose submodules are then compiled apart."""
        old, entry = self._compiled.get(name, (None, None))
        if old is not callee and not (type(old) is types.MethodType and old == callee):
            root = self.twins.root
            compiled = self.twins.call_root if callee is root.callee else root.sibling(callee)
            entry = _InPlaceOf(callee, self._entry(compiled, in_python))
            self._compiled[name] = callee, entry
        return entry

    def _entry(self, compiled: Callable[..., Any], in_python: Callable[..., Any] | None) -> Any:
        is_refused = False

        def enter(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_refused
            if is_refused and in_python:
                return in_python(self._twin, *args, **kwargs)
            try:
                with _NoEagerLayers.lifted():
                    return compiled(*args, **kwargs)
            except CaptureError as error:
                if self.twins.root.options.strict or not in_python or error.has_run:
                    raise
                message = (
                    f"{error}. For now {type(self.original).__name__} runs in Python, "
                    "and only its submodules are compiled"
                )
                if not self._has_warned:
                    warnings.warn(message, RuntimeWarning, stacklevel=callers_stack_level())
                is_refused = self._has_warned = True
            return in_python(self._twin, *args, **kwargs)

        return enter


class _InPlaceOf:
    """It has the signature and the attributes of a callable, and does its work in another way."""

    def __init__(self, callee: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = callee, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.__wrapped__,), 0)


class _Children(MutableMapping[str, Any]):
    """A twin's view of the dict of submodules."""

    def __init__(self, entries: _Entries) -> None:
        self._of = entries.twins.of
        self._originals: dict[str, Any] = private.children_of(entries.original)

    def __getitem__(self, name: str) -> Any:
        return self._of(self._originals[name])

    def __setitem__(self, name: str, module: Any) -> None:
        self._originals[name] = _original_of(module)

    def __delitem__(self, name: str) -> None:
        del self._originals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._originals)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._originals)

    def __len__(self) -> int:
        return len(self._originals)

    def copy(self) -> dict[str, Any]:
        return dict(self)


class _Twin:
    """It comes before the original's class among a twin's bases."""

    __slots__ = ()
    _tenon: _Entries

    def __init_subclass__(cls) -> None:
        """The original's class may keep a registry of its subclasses."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.__bases__[1](*args, **kwargs)  # for `type(self)(...)`

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self).__bases__[1]

    def __eq__(self, other: object) -> bool:
        return bool(self._tenon.original == _original_of(other))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        entries = self._tenon
        return entries.get("__call__", entries.original, self.__class__.__call__)(*args, **kwargs)

    @property
    def forward(self) -> Any:
        entries = self._tenon
        callee = entries.original.forward
        is_own = type(callee) is types.MethodType and callee.__self__ is entries.original
        if type(callee) is torch.ScriptMethod:
            return entries.get("forward", callee)
        return entries.get("forward", callee, callee.__func__ if is_own else _ignoring_self(callee))

    def __getattr__(self, name: str) -> Any:
        entries = self._tenon
        found = getattr(entries.original, name)
        return entries.twins.of(found) if name in private.children_of(entries.original) else found

    def __setattr__(self, name: str, value: Any) -> None:
        is_view = type(value) is _Children
        setattr(self._tenon.original, name, _with_originals(dict(value) if is_view else value))

    def __delattr__(self, name: str) -> None:
        delattr(self._tenon.original, name)


def _scripted_attribute(twin: Any, name: str) -> Any:
    """A scripted module keeps its methods in its `__dict__`, where `__getattr__` is not asked."""
    try:
        found = object.__getattribute__(twin, name)
    except AttributeError:
        found = _Twin.__getattr__(twin, name)
    return twin._tenon.get(name, found) if type(found) is torch.ScriptMethod else found


def _ignoring_self(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(*args, **kwargs)


def _of_original(name: str) -> Callable[..., Any]:
    def method(twin: Any, *args: Any, **kwargs: Any) -> Any:
        original = _original_of(twin)
        result = getattr(original, name)(*args, **kwargs)
        return twin if result is original else result

    return method


for _name in _BOOKKEEPING:
    setattr(_Twin, _name, _of_original(_name))
setattr(_Twin, private.CHILDREN_TABLE, property(lambda twin: _Children(twin._tenon)))

# A twin's class refers to the original's, so this holds it weakly too.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


@functools.cache
def _twin_metaclass(metaclass: Any) -> Any:
    """Makes `type(twin) == nn.Linear` true, and finds a twin's class as a key."""

    def original(kind: Any) -> Any:
        return kind.__bases__[1] if isinstance(kind, type) and issubclass(kind, _Twin) else kind

    return type(
        metaclass.__name__,
        (metaclass,),
        {
            "__eq__": lambda kind, other: original(kind) is original(other),
            "__hash__": lambda kind: hash(original(kind)),
        },
    )


def _twin_class(kind: type) -> Any:
    found = _classes.get(id(kind))
    if found is None:
        names: dict[str, Any] = {
            "__slots__": ("_tenon",),
            "__module__": kind.__module__,
            "__qualname__": kind.__qualname__,
        }
        if issubclass(kind, torch.jit.ScriptModule):
            names["__getattribute__"] = _scripted_attribute
        found = _classes[id(kind)] = type.__new__(
            _twin_metaclass(type(kind)), kind.__name__, (_Twin, kind), names
        )
    return found


def _original_of(value: Any) -> Any:
    return value._tenon.original if issubclass(type(value), _Twin) else value


def _with_originals(tree: Any) -> Any:
    has_twins = any(issubclass(type(leaf), _Twin) for _, leaf in leaves(tree))
    return map_leaves(_original_of, tree) if has_twins else tree


class _NoEagerLayers(TorchFunctionMode):
    """For `strict`: a method might use the weights itself, or come by a submodule that is no
    twin."""

    def __init__(self, root: Any, method: str) -> None:
        super().__init__()
        # The weights, and what is made of them alone, such as a transpose.
        self._names: Any = WeakIdKeyDictionary({x: name for name, x in root.named_parameters()})
        self._title = f"{type(root).__name__}.{method}"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [x for _, x in leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        names = [self._names[x] for x in tensors if x in self._names]
        if names and getattr(func, "__name__", "").strip("_").startswith(_LAYERS):
            raise NotImplementedError(
                f"{self._title} uses '{names[0]}' in {func.__name__} outside any call of a "
                "module, and strict mode does not let PyTorch run that; pass the method itself "
                "to tenon.jit"
            )
        result = func(*args, **(kwargs or {}))
        if names and len(names) == len(tensors) and isinstance(result, torch.Tensor):
            self._names[result] = names[0]
        return result

    @staticmethod
    def lifted() -> contextlib.AbstractContextManager[Any]:
        """Compiled code does not run under a mode."""
        modes = private.function_modes()
        is_on = bool(modes) and type(modes[-1]) is _NoEagerLayers
        return private.without_top_function_mode() if is_on else contextlib.nullcontext()
