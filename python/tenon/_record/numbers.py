"""Stand-ins for the numbers that change between calls, so that one capture serves every value.

They are float arguments, counters in Python's state, sizes, and the `item()` of a tensor.
Arithmetic on a stand-in builds an expression, which becomes part of the graph if an operator uses
it. Any other use *pins* the expression: a call for which it has another value is captured again. So
`p > 0` pins only a bool, and `self.step % 100` only a remainder.
"""

import gc
import math
import operator
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch

from tenon._bridge.writer import GraphWriter, Value, type_of
from tenon._core.arithmetic import NUMBER_OPERATORS
from tenon._core.errors import cannot_capture
from tenon._core.guards import Place, Slot
from tenon._follow.frames import Follower
from tenon._follow.unrepeatable import ARITHMETIC, Unrepeatable
from tenon._follow.unwrapped import Consequences
from tenon._native import own_dict

# What a graph computes from floats exactly as Python does, and sooner than a step would.
_OF_FLOATS = operator.add, operator.sub, operator.mul, operator.truediv, operator.neg
# These raise for some operands, even if nothing uses their result.
_MAY_RAISE = (
    *(operator.floordiv, operator.mod, operator.truediv, operator.pow),
    *(operator.lshift, operator.rshift),
)


class Numbers:
    """The expressions of one capture."""

    def __init__(self, follower: Follower, writer: GraphWriter) -> None:
        self.follower = follower
        self.writer = writer
        self.written: dict[object, Value] = {}
        self.stand_ins: weakref.WeakValueDictionary[int, Number] = weakref.WeakValueDictionary()
        self.has_lifted = self.has_sizes = False
        self.thread: int | None = threading.get_ident()

    def argument(self, value: float, leaf: int, name: str) -> "Number":
        number = _stand_in(Expression(self, float(value), slot=Slot(leaf)))
        self.written[number.expression] = self.writer.add_input(name, "float", leaf)
        return number

    def lifted(self, value: float, place: Place) -> "Number":
        """For a number that each call reads from a place in Python's state."""
        self.has_lifted = True
        return _stand_in(Expression(self, value, slot=self.follower.state.steps.fetch(place)))

    def of_graph(self, example: float, value: Value) -> "Number":
        number = _stand_in(Expression(self, example, from_data=True))
        self.written[number.expression] = value
        return number

    def of_size(self, example: int, value: Value) -> "Number":
        self.has_sizes = True
        number = _stand_in(Expression(self, example, from_sizes=True))
        self.written[number.expression] = value
        return number

    def replace_survivors(self) -> None:
        """Code whose changes were not all followed may have left stand-ins in its objects."""
        for holder in gc.get_referrers(*self.stand_ins.values()):
            if type(holder) in (dict, list, deque):
                keys = list(holder) if type(holder) is dict else range(len(holder))
                for key in keys:
                    if id(holder[key]) in self.stand_ins:
                        holder[key] = holder[key].example
            elif attributes := own_dict(holder):
                attributes.update(
                    {x: y.example for x, y in attributes.items() if id(y) in self.stand_ins}
                )

    def compute(self, function: Callable[..., Any], *operands: Any) -> "Expression":
        """`function` is a built-in one. Operands are stand-ins, expressions or constants."""
        parts = tuple(self._operand(operand) for operand in operands)
        from_data = any(type(x) is Expression and x.from_data for x in parts)
        if not from_data and any(type(x) is Expression and x.from_sizes for x in parts):
            function, parts = _as_in_a_graph(function, parts)
        varying = [x for x in parts if type(x) is Expression]
        try:
            example = function(*(x.example if type(x) is Expression else x for x in parts))
        except (ArithmeticError, ValueError) as error:  # the code may catch it and go on
            if from_data:
                self.follower.note_error(function.__name__, error)
            else:
                for part in varying:
                    part.pin()
            raise
        from_sizes = any(x.from_sizes for x in varying)
        result = Expression(self, example, function, parts, None, from_data, from_sizes)
        if from_sizes and not from_data and function in _MAY_RAISE and parts[1] in varying:
            self.expect(self.compute(operator.eq, result, result))
        return result

    def expect(self, expression: "Expression") -> None:
        """Pins one that only the graph can compute."""
        if type(expression.example) is not bool:
            expression = self.compute(operator.eq, expression, expression.example)
        self.writer.expect(self._write_all(expression), expression.example)

    def _operand(self, value: Any) -> Any:
        if not is_number(value):
            return value
        return value.expression if value.expression.numbers is self else value.example

    def write(self, number: "Number") -> Any:
        """The operand for the writer."""
        if number.expression.numbers is not self:
            return number.example
        return self._write_all(number.expression)

    def _write_all(self, last: "Expression") -> Value:
        for expression in last.in_order(self._needs_operands):
            if expression not in self.written:
                self.written[expression] = self._write(expression)
        return self.written[last]

    def _needs_operands(self, expression: "Expression") -> bool:
        """Whether the graph will compute it, from operands that must be written first. Otherwise a
        step computes it before each run, and it is an input."""
        if expression in self.written or expression.from_data or expression.from_sizes:
            return expression not in self.written
        examples = (x.example if type(x) is Expression else x for x in expression.operands)
        is_exact = all(type(x) is float or abs(x) <= 2**53 for x in examples)
        has_ints = any(
            type(x) is Expression and type(x.example) is int for x in expression.operands
        )
        return expression.function in _OF_FLOATS and is_exact and not has_ints

    def _fits_64_bits(self, expression: "Expression") -> bool:
        return bool(self.compute(operator.lt, self.compute(int.bit_length, expression), 64).pin())

    def _write(self, expression: "Expression") -> Value:
        writer, example = self.writer, expression.example
        if not self._needs_operands(expression):
            if type(example) is int and not self._fits_64_bits(expression):
                return writer.operand(expression.pin())
            return writer.add_input("", type_of(example), expression.slot())
        operands = [self.written[x] if type(x) is Expression else x for x in expression.operands]
        return writer.node(NUMBER_OPERATORS[expression.function], operands, type_of(example))


def _as_in_a_graph(function: Any, operands: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The same result, by arithmetic that a graph has. Sizes are pinned where it has none, and in
    an exponent, whose sign decides the result's type."""
    if function is operator.truth:
        return operator.ne, (*operands, 0)
    first = 0 if function not in NUMBER_OPERATORS else len(operands) - (function is operator.pow)
    fixed = (x.pin() if type(x) is Expression else x for x in operands[first:])
    return function, (*operands[:first], *fixed)


class Expression:
    """`function(*operands)`, or something that a call is given. In this call it is `example`."""

    def __init__(
        self,
        numbers: Numbers,
        example: Any,
        function: Callable[..., Any] | None = None,
        operands: tuple[Any, ...] = (),
        slot: Slot | None = None,
        from_data: bool = False,
        from_sizes: bool = False,
    ) -> None:
        self.numbers = numbers
        self.example = example
        self.function = function
        self.operands = operands
        self.from_data = from_data  # whether it depends on a tensor's elements, as no guard can
        self.from_sizes = from_sizes  # whether it depends on its sizes, as no step can
        self.is_pinned = False
        self._slot = slot

    def in_order(self, is_open: Callable[["Expression"], bool]) -> Iterator["Expression"]:
        """Itself, after the operands of each open expression. A loop in the captured code can make
        an expression too deep to recurse."""
        waiting, opened = [self], set()
        while waiting:
            expression = waiting.pop()
            if expression in opened or not is_open(expression):
                yield expression
            else:
                opened.add(expression)
                waiting += [expression, *(x for x in expression.operands if type(x) is Expression)]

    def slot(self) -> Slot:
        """Where each call has its value, after the steps that compute it."""
        for each in self.in_order(lambda x: x._slot is None):
            if each._slot is None and each.function:
                arguments = (x._slot if type(x) is Expression else x for x in each.operands)
                each._slot = self.numbers.follower.state.steps.add(each.function, *arguments)
        return cast(Slot, self._slot)

    def pin(
        self, reason: str = "needs, in Python, a number that comes from a tensor's data"
    ) -> Any:
        """Returns its value, which a guard then requires of every later call."""
        follower = self.numbers.follower
        if self.is_pinned or self.numbers.thread != threading.get_ident():
            return self.example
        if self.from_data:
            raise follower.refuse(cannot_capture(reason))
        if self.from_sizes:
            self.numbers.expect(self)
        else:
            follower.state.steps.require(self.slot(), self.example)
        self.is_pinned = True
        return self.example


def is_number(value: object) -> bool:
    return type(value) in (FloatNumber, IntNumber, BoolNumber)


def example_of(value: Any) -> Any:
    return value.example if is_number(value) else value


def pinned(value: Any) -> Any:
    return value.pin() if is_number(value) else value


def _stand_in(expression: Expression) -> "Number":
    kinds = {float: FloatNumber, int: IntNumber, bool: BoolNumber}
    return kinds[type(expression.example)](expression)


def _is_operand(value: object) -> bool:
    return is_number(value) or type(value) in (int, float, bool)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: "Number", *others: Any) -> Any:
        if others and issubclass(type(others[0]), torch.Tensor | Unrepeatable):
            return NotImplemented  # its own method will be recorded
        operands = (*others, self) if reflected else (self, *others)
        numbers = self.expression.numbers
        if not all(map(_is_operand, others)) or numbers.thread != threading.get_ident():
            return function(*map(pinned, operands))
        result = numbers.compute(function, *operands)
        if numbers.follower.may_catch and not (result.from_data or result.from_sizes):
            result.slot()  # a step that raises makes a new capture, in which the code can catch it
        # A bool is pinned, since Python is about to branch on it. But a tensor's item is known only
        # inside the graph, so its comparisons stay stand-ins, for `torch.cond`. All arithmetic on
        # an item must be of a kind that the graph has.
        kinds = (int, float, bool) if result.from_data else (int, float)
        is_computed = function in NUMBER_OPERATORS or not result.from_data
        return _stand_in(result) if is_computed and type(result.example) in kinds else result.pin()

    return method


def _pinning(function: Callable[..., Any]) -> Any:
    return lambda self, *others, **options: function(self.pin(), *others, **options)


def _showing(function: Callable[..., Any]) -> Any:
    """Code that only prints a number need not be captured for each value. What is written to a
    stream may be read back, though, so a size is free only for a logger."""

    def method(self: "Number", *others: Any) -> Any:
        expression, follower = self.expression, self.expression.numbers.follower
        if expression.from_sizes and not expression.from_data and not follower.is_quiet:
            self.pin()
        if not expression.is_pinned:
            follower.note_unwrapped(Consequences(self.pin, self.pin))
        return function(self.example, *others)

    return method


def _converting(function: Callable[..., Any]) -> Any:
    """`"%d" % number` converts it only to show it."""

    def method(self: "Number") -> Any:
        is_free = self.expression.is_pinned or self.expression.numbers.follower.is_formatting()
        return _showing(function)(self) if is_free else function(self.pin())

    return method


class _Node:
    """What PyTorch's C++ asks of a stand-in that reaches it without passing the interceptor."""

    def __init__(self, number: "Number") -> None:
        self.number = number

    def is_float(self) -> bool:
        return type(self.number.example) is float

    def is_int(self) -> bool:
        return not self.is_float()

    def guard_float(self, *place: object) -> Any:
        return self.number.pin()

    def __getattr__(self, name: str) -> Any:
        """Python code of PyTorch's has taken a size for one of its own symbols."""
        expression = self.number.expression
        if expression.from_sizes and type(self) is _Node and not name.startswith("__"):
            raise expression.numbers.follower.refuse(cannot_capture("needs a symbolic size"))
        raise AttributeError(name)

    guard_int = maybe_as_int = constant_int = int_ = guard_float


class _OpenNode(_Node):
    """With no value to offer, it passes through PyTorch's C++ as a symbol would."""

    def maybe_as_int(self, *place: object) -> Any:
        return None

    constant_int = maybe_as_int

    def is_nested_int(self) -> bool:
        return False

    is_constant = is_nested_int


def as_symbol(value: Any) -> Any:
    """What a function of PyTorch's hands on to its operator, and pins if it needs the value."""
    return torch.SymInt(cast(Any, _OpenNode(value))) if type(value) is IntNumber else value


def from_symbol(value: Any) -> Any:
    node: object = value.node if type(value) is torch.SymInt else None
    return node.number if type(node) is _OpenNode else value


class Number:
    """It is a SymFloat or a SymInt only so that PyTorch's argument parser lets it through to the
    interceptor. A subclass of float or int would not do: C functions would read it unseen."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.example = expression.example
        expression.numbers.stand_ins[id(self)] = self

    def pin(self) -> Any:
        return self.expression.pin()

    @property
    def node(self) -> Any:
        return _Node(self)

    # Makes `isinstance` answer as it would for the value.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def __pos__(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        getattr(self.example, name)  # asking for what no number has must not pin the value
        return getattr(self.pin(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(pinned, operands), **options)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.asarray(self.pin())

    def __deepcopy__(self, memo: object) -> "Number":
        return self

    def __copy__(self) -> "Number":
        return self

    __bool__ = _arithmetic(operator.truth)
    __neg__ = _arithmetic(operator.neg)
    __abs__ = _arithmetic(operator.abs)
    __invert__ = _arithmetic(operator.invert)
    __round__ = _arithmetic(round)
    __trunc__ = _arithmetic(math.trunc)
    __floor__ = _arithmetic(math.floor)
    __ceil__ = _arithmetic(math.ceil)

    __float__ = _converting(float)
    __int__ = _converting(int)
    __repr__ = _showing(repr)
    __str__ = _showing(str)
    __format__ = _showing(format)

    __hash__ = _pinning(hash)
    __divmod__ = _pinning(divmod)
    __rdivmod__ = _pinning(lambda value, other: divmod(other, value))
    __reduce_ex__ = _pinning(lambda value, protocol: (type(value), (value,)))


for _name in (*ARITHMETIC, "lshift", "rshift"):
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, _name)))


class FloatNumber(Number, torch.SymFloat):  # type: ignore[override]
    is_integer = _pinning(float.is_integer)
    hex = _pinning(float.hex)
    as_integer_ratio = _pinning(float.as_integer_ratio)
    conjugate = Number.__pos__


class IntNumber(Number, torch.SymInt):  # type: ignore[override]
    __index__ = _converting(operator.index)
    bit_length = _pinning(int.bit_length)
    as_integer_ratio = _pinning(int.as_integer_ratio)
    conjugate = Number.__pos__


class BoolNumber(Number, torch.SymBool):  # type: ignore[override]
    """A comparison of a tensor's item, for `torch.cond` or `while_loop`."""

    __class__ = torch.SymBool  # type: ignore[assignment]
