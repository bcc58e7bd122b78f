"""Stand-ins for float arguments, so that one capture serves every value.

Arithmetic on a stand-in builds an expression, which is written into the graph if an operator uses
it. A comparison becomes a condition that later calls must also meet. Any other use pins the
arguments that the value came from: a call with other values is then captured again.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tenon._errors import cannot_capture
from tenon._native import Binding
from tenon._program import ProgramCache
from tenon._writer import GraphWriter, Value

# Beyond this, comparing an int with a float is not the same as comparing two floats.
_EXACT_INTEGERS = 2**53


class FloatGuards:
    """What one capture has assumed about its float arguments."""

    def __init__(self) -> None:
        self.arguments: dict[int, FloatProxy] = {}  # by the index of the leaf
        self.pinned: set[int] = set()
        self.conditions: list[tuple[str, FloatProxy, FloatProxy | float, bool]] = []

    def add_argument(self, leaf: int, value: float) -> "FloatProxy":
        self.arguments[leaf] = FloatProxy(self, float(value), frozenset([leaf]))
        return self.arguments[leaf]

    def pins(self) -> tuple[tuple[int, float], ...]:
        return tuple((leaf, self.arguments[leaf].example) for leaf in sorted(self.pinned))

    def condition(self, programs: ProgramCache, leaf_count: int) -> Binding | None:
        """A graph that says whether every comparison comes out as it did."""
        if not self.conditions:
            return None
        writer = GraphWriter()
        written = {
            proxy.key: writer.add_input("", "float", leaf) for leaf, proxy in self.arguments.items()
        }
        holds = writer.operand(True)
        for name, left, right, outcome in self.conditions:
            test = writer.node(name, [write(x, writer, written) for x in (left, right)], "bool")
            agrees = test if outcome else writer.node("aten::__not__", [test], "bool")
            holds = writer.node("aten::__and__", [holds, agrees], "bool")
        return Binding(programs.get(writer.finish([holds])), leaf_count, tuple(writer.sources))


def write(number: "FloatProxy | float", writer: GraphWriter, written: dict[object, Value]) -> Any:
    """Writes the nodes that compute a number. `written` starts with the arguments, by key."""
    if not isinstance(number, FloatProxy):
        return number
    waiting = [number]  # a loop in the captured code can make the expression too deep to recurse
    while waiting:
        proxy = waiting.pop()
        if proxy.key in written:
            continue
        missing = [x for x in proxy.operands if isinstance(x, FloatProxy) and x.key not in written]
        if missing:
            waiting += [proxy, *missing]
            continue
        operands = [written[x.key] if isinstance(x, FloatProxy) else x for x in proxy.operands]
        written[proxy.key] = (
            writer.divide(*operands)
            if proxy.operator == "aten::div"
            else writer.node(proxy.operator, operands, "float")
        )
    return written[number.key]


def _arithmetic(name: str, compute: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: "FloatProxy", other: Any) -> Any:
        operand = self.as_operand(other)
        if operand is None:
            return _with_pinned_value(compute, reflected)(self, other)
        operands = (operand, self) if reflected else (self, operand)
        examples = [x.example if isinstance(x, FloatProxy) else x for x in operands]
        return _derive(name, operands, compute(*examples))

    return method


def _comparison(name: str, compute: Callable[..., Any]) -> Any:
    def method(self: "FloatProxy", other: Any) -> Any:
        operand = self.as_operand(other)
        if operand is None:
            return _with_pinned_value(compute)(self, other)
        self.require_known()
        if isinstance(operand, FloatProxy):
            operand.require_known()
        outcome = compute(self.example, operand.example if type(operand) is FloatProxy else operand)
        self.guards.conditions.append((name, self, operand, outcome))
        return outcome

    return method


def _with_pinned_value(compute: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: "FloatProxy", *others: Any) -> Any:
        if others and isinstance(others[0], torch.Tensor):
            return NotImplemented  # the tensor's own method will be recorded
        return compute(*others, self.pin()) if reflected else compute(self.pin(), *others)

    return method


def _derive(name: str, operands: tuple[Any, ...], example: Any) -> Any:
    proxies = [operand for operand in operands if isinstance(operand, FloatProxy)]
    leaves = frozenset().union(*(proxy.leaves for proxy in proxies))
    result = FloatProxy(proxies[0].guards, example, leaves, name, operands)
    result.from_data = any(proxy.from_data for proxy in proxies)
    # Where C's pow gives NaN or infinity, Python's raises or gives a complex number.
    if name == "aten::pow" and not (isinstance(example, float) and abs(result) < math.inf):
        return result.pin()
    return result


class _Node:
    """What PyTorch's C++ asks of a SymFloat that reaches it without passing the recorder."""

    def __init__(self, proxy: "FloatProxy") -> None:
        self._proxy = proxy

    def is_float(self) -> bool:
        return True

    def is_int(self) -> bool:
        return False

    def guard_float(self, file: str, line: int) -> float:
        return self._proxy.pin()


class FloatProxy(torch.SymFloat):
    """A float that knows how it was computed.

    It is a SymFloat only so that PyTorch's argument parser lets it through to the recorder. A
    subclass of float would not do: C functions would read its value unseen.
    """

    def __init__(
        self,
        guards: FloatGuards,
        example: float,
        leaves: frozenset[int],
        operator: str = "",
        operands: tuple[Any, ...] = (),
    ) -> None:
        self.guards = guards
        self.example = example
        self.leaves = leaves
        self.operator = operator
        self.operands = operands
        self.from_data = False  # whether it depends on `Tensor.item`, which no guard can check
        self.key = object()  # hashing the proxy itself would pin it

    @property
    def node(self) -> Any:  # type: ignore[override]
        return _Node(self)

    # Makes `isinstance(p, float)` true, as it is for the argument.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def require_known(self) -> None:
        if self.from_data:
            raise cannot_capture("needs, in Python, a number that comes from a tensor's data")

    def pin(self) -> float:
        self.require_known()
        self.guards.pinned |= self.leaves
        return self.example

    def as_operand(self, other: object) -> "FloatProxy | float | None":
        if isinstance(other, FloatProxy):
            return other if other.guards is self.guards else other.example
        if isinstance(other, int):
            return float(other) if abs(other) <= _EXACT_INTEGERS else None
        return float(other) if isinstance(other, float) and not math.isnan(other) else None

    def __neg__(self) -> Any:
        return _derive("aten::neg", (self,), -self.example)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self + 0.0  # adding zero turns -0.0 into 0.0

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __getattr__(self, name: str) -> Any:
        getattr(0.0, name)  # asking for what no float has must not pin the value
        return getattr(self.pin(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        numbers = [x.pin() if isinstance(x, FloatProxy) else x for x in operands]
        return getattr(ufunc, method)(*numbers, **options)

    def __deepcopy__(self, memo: object) -> "FloatProxy":
        return self

    def __copy__(self) -> "FloatProxy":
        return self

    __add__ = _arithmetic("aten::add", operator.add)
    __radd__ = _arithmetic("aten::add", operator.add, reflected=True)
    __sub__ = _arithmetic("aten::sub", operator.sub)
    __rsub__ = _arithmetic("aten::sub", operator.sub, reflected=True)
    __mul__ = _arithmetic("aten::mul", operator.mul)
    __rmul__ = _arithmetic("aten::mul", operator.mul, reflected=True)
    __truediv__ = _arithmetic("aten::div", operator.truediv)
    __rtruediv__ = _arithmetic("aten::div", operator.truediv, reflected=True)
    __pow__ = _arithmetic("aten::pow", operator.pow)
    __rpow__ = _arithmetic("aten::pow", operator.pow, reflected=True)

    __lt__ = _comparison("aten::lt", operator.lt)
    __le__ = _comparison("aten::le", operator.le)
    __gt__ = _comparison("aten::gt", operator.gt)
    __ge__ = _comparison("aten::ge", operator.ge)
    __eq__ = _comparison("aten::eq", operator.eq)
    __ne__ = _comparison("aten::ne", operator.ne)

    __floordiv__ = _with_pinned_value(operator.floordiv)
    __rfloordiv__ = _with_pinned_value(operator.floordiv, reflected=True)
    __mod__ = _with_pinned_value(operator.mod)
    __rmod__ = _with_pinned_value(operator.mod, reflected=True)
    __divmod__ = _with_pinned_value(divmod)
    __rdivmod__ = _with_pinned_value(divmod, reflected=True)
    __float__ = _with_pinned_value(float)
    __int__ = _with_pinned_value(int)
    __round__ = _with_pinned_value(round)
    __trunc__ = _with_pinned_value(math.trunc)
    __floor__ = _with_pinned_value(math.floor)
    __ceil__ = _with_pinned_value(math.ceil)
    __hash__ = _with_pinned_value(hash)
    __repr__ = _with_pinned_value(repr)
    __format__ = _with_pinned_value(format)
    is_integer = _with_pinned_value(float.is_integer)
    hex = _with_pinned_value(float.hex)
