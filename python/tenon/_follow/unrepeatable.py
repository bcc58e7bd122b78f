"""Random numbers from Python or NumPy, and readings of the clock: they differ on every call.

The code is given a stand-in for each, which remembers how it was computed. If one reaches a tensor
or a branch, the capture is refused. One that is only kept or returned is computed afresh by every
call. The draws are repeated too, so that later ones come out as they would in eager.
"""

import datetime
import math
import operator
import os
import random
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import torch

from tenon._core.errors import cannot_capture
from tenon._core.origins import users_line
from tenon._follow.unwrapped import Consequences

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
_CALENDARS = ("localtime", "gmtime", "strftime", "ctime", "asctime")
_DATES = (datetime.date, datetime.datetime)
_FUNCTIONS = {
    id(getattr(module, name))
    for module, names in (
        (time, (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS), *_CALENDARS)),
        (os, ("urandom", "getrandom", "times")),
    )
    for name in names
}


class Context(Protocol):
    """What a stand-in needs of the capture."""

    def refuse(self, error: RuntimeError) -> RuntimeError: ...
    def note_unwrapped(self, consequences: Consequences) -> None: ...
    def serve_once(self, reason: str) -> None: ...
    def draw(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...


def is_generator_class(kind: type) -> bool:
    numpy = sys.modules.get("numpy.random")
    of_numpy = (numpy.Generator, numpy.RandomState) if numpy else ()
    return issubclass(kind, (random.Random, *of_numpy))


def is_source(value: Any) -> bool:
    """Whether it is a function that gives another result each time."""
    if type(value) is types.BuiltinFunctionType and any(value.__self__ is x for x in _DATES):
        return value.__name__ in ("now", "utcnow", "today")
    is_method = type(value) in (types.MethodType, types.BuiltinFunctionType)
    return id(value) in _FUNCTIONS or (is_method and is_generator_class(type(value.__self__)))


class Source:
    """Stands in for such a function. Other threads, and code that only prints, get its results."""

    def __init__(self, original: Any, context: Context) -> None:
        vars(self).update(_original=original, _context=context)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._context.draw(self._original, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self._original,), 0)


class Generator(Source):
    """Stands in for a generator of Python's or NumPy's."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return Source(found, self._context) if is_source(found) else found


def original_of(value: Any) -> Any:
    return value._original if issubclass(type(value), Source) else value


def consequences_of(what: str, context: Context) -> Consequences:
    def refuse() -> NoReturn:
        raise context.refuse(cannot_capture(f"lets {what} reach a tensor or a branch"))

    return Consequences(refuse, lambda: context.serve_once(f"keeps {what}"))


def describe(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    is_clock = owner is time or isinstance(owner, type)
    return f"{'a reading of the clock' if is_clock else 'a random number'} (from {users_line()})"


def _derived(function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: "Unrepeatable", *others: Any) -> Any:
        return self.derive(function, (*others, self) if reflected else (self, *others))

    return method


def _unwrapping(function: Callable[..., Any]) -> Any:
    def method(self: "Unrepeatable", *others: Any, **options: Any) -> Any:
        self.context.note_unwrapped(self.consequences)
        return function(self.example, *others, **options)

    return method


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _example_of(value: Any) -> Any:
    """The value with each stand-in, of either kind, replaced by what it is in this call."""
    kind = type(value)
    if kind in (tuple, list):
        return kind(map(_example_of, value))
    if kind is dict:
        return {key: _example_of(item) for key, item in value.items()}
    if issubclass(kind, torch.Tensor):
        raise _MetTensor
    return (
        value.example if issubclass(kind, Unrepeatable | torch.SymFloat | torch.SymInt) else value
    )


class _MetTensor(Exception):
    """An operand is a tensor, so the unrepeatable value would reach an operator."""


class Unrepeatable:
    """The result of `function(*operands)`."""

    def __init__(
        self,
        context: Context,
        consequences: Consequences,
        function: Callable[..., Any],
        operands: tuple[Any, ...],
    ) -> None:
        self.context = context
        self.consequences = consequences
        self.function = function
        self.operands = operands
        try:
            self.example = function(*_example_of(operands))
        except _MetTensor:
            consequences.on_use()

    @classmethod
    def draw(cls, context: Context, function: Any, args: Any, kwargs: Any) -> "Unrepeatable":
        consequences = consequences_of(describe(function), context)
        if function.__name__ == "shuffle" or "out" in kwargs:  # these leave their results elsewhere
            consequences.on_use()
        return cls(context, consequences, _call, (function, args, kwargs))

    def can_stand_in(self) -> bool:
        """Code may test a chosen item with `is`, or need a real string, and a result that depends
        on another draw may vary in length. A stand-in can do none of that."""
        function, args, kwargs = self.operands
        if any(type(x) is Unrepeatable for x in (*args, *kwargs.values())):
            return type(self.example) in (int, float)
        is_chosen = function.__name__ in ("choice", "choices", "sample")
        return not is_chosen and not isinstance(self.example, str | bytes | None)

    def derive(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        return Unrepeatable(self.context, self.consequences, function, operands)

    # Makes `isinstance` answer as it would for the value.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.derive(getattr, (self, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.derive(_call, (self, args, kwargs))

    def __iter__(self) -> Iterator[Any]:
        return iter([self[index] for index in range(len(self.example))])

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Having this lets a stand-in through PyTorch's argument parser, to be refused."""
        return NotImplemented

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), operands, options)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if "out" in kwargs:
            self.consequences.on_use()
        return self.derive(_call, (function, args, kwargs))

    def __deepcopy__(self, memo: object) -> "Unrepeatable":
        return self

    __getitem__ = _derived(operator.getitem)
    __divmod__ = _derived(divmod)
    __abs__ = _derived(abs)
    __neg__ = _derived(operator.neg)
    __pos__ = _derived(operator.pos)
    __invert__ = _derived(operator.invert)
    __round__ = _derived(round)
    __floor__ = _derived(math.floor)
    __ceil__ = _derived(math.ceil)
    __trunc__ = _derived(math.trunc)

    __array__ = _unwrapping(lambda example, *args, **kwargs: sys.modules["numpy"].asarray(example))
    __float__ = _unwrapping(float)
    __int__ = _unwrapping(int)
    __index__ = _unwrapping(operator.index)
    __hash__ = _unwrapping(hash)
    __len__ = _unwrapping(len)
    __bool__ = _unwrapping(bool)
    __contains__ = _unwrapping(operator.contains)
    __format__ = _unwrapping(format)
    __repr__ = _unwrapping(repr)
    __str__ = _unwrapping(str)


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
for _name in (*ARITHMETIC, "matmul"):
    setattr(Unrepeatable, f"__{_name}__", _derived(getattr(operator, f"__{_name}__")))
    setattr(Unrepeatable, f"__r{_name}__", _derived(getattr(operator, f"__{_name}__"), True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Unrepeatable, f"__{_name}__", _derived(getattr(operator, _name)))
