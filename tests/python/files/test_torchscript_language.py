"""What TorchScript's source can say, saved to a file and compared with torch.jit.load."""

import enum
from typing import Any, NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import tenon
from oracle import counting
from script_classes import Colour, Shift, Total
from script_files import Both, saved, script

CPU = torch.device("cpu")

# ---- Functions ----


def branches(x: Tensor, n: int):
    if n > 2:
        y, z = x + 1, "big"
    elif n == 2 and x.dim() == 1:
        return x * 3, "two"
    else:
        y, z = x - n, "small"
    return y, z


def loops(x: Tensor, n: int):
    a, b = x, x * 2
    for i in range(n):
        if i == 1:
            continue
        for j in range(i, 0, -2):
            a, b = b, a + j
        if i > 3:
            break
    while n > 0:
        n -= 2
        a = a * 0.5
    return a, b, n


def until_small(x: Tensor, n: int):
    while bool(x.abs().sum() > 0.1):
        x = x / 2
        n += 1
    return x, n


def containers(x: Tensor, n: int):
    table = {"a": x, "b": x + 1}
    table["c"] = x * n
    del table["a"]
    rows = [value.sum() for _, value in table.items()]
    sizes = [[1, 2], [n]]
    sizes[1].append(len(rows))
    first, second = x.chunk(2)
    return table, rows, sizes, (first, second, (n,))[1:], table.get("z", x)


def several_results(x: Tensor, n: int):
    values, indices = x.max(0)
    both = torch.var_mean(x)
    (only,) = x.split(100)
    return values, indices, both, only, divmod(n, 2)


def literals(x: Tensor, n: int):
    text = 'a "quoted"\n\\ # é' + str(n)
    return x.clamp(-float("inf"), 1e-300), text, -9223372036854775807, 1e22, -0.5, None, True


def implicit_numbers(x: Tensor, n: int):
    one = torch.ones([], dtype=torch.long)
    numbers: list[float] = x.tolist()
    return x.select(0, one), torch.full([2], one * n), numbers, float(x[0]), int(one)


def scaled(x: Tensor, by: float = 2.0, plus: Tensor | None = None):
    return x * by if plus is None else x * by + plus


def calls(x: Tensor, n: int):
    return scaled(x), scaled(x, plus=x), scaled(x, float(n), x if n > 2 else None)


def forks(x: Tensor, n: int):
    futures = [torch.jit.fork(scaled, x, float(i)) for i in range(n)]
    later = torch.jit._awaitable(scaled, x)
    return [torch.jit.wait(future) for future in futures], torch.jit._awaitable_wait(later)


def keywords(x: Tensor, n: int):
    return torch.add(x, x, alpha=n), x.sum(0, dtype=torch.float64), F.gelu(x, approximate="tanh")


def writes(x: Tensor, n: int):
    x[1:] += n
    with torch.no_grad(), torch.autograd.profiler.record_function("part"):
        x.mul_(2)
    return x[0]


def describe(value: Any):
    if isinstance(value, int):
        return value + 1
    if torch.jit.isinstance(value, list[Tensor]):
        return len(value)
    return -1 if isinstance(value, (str, float)) else -2


def is_sequence(value: Any):
    return isinstance(value, (list, tuple))


def kinds(x: Tensor, n: int):
    sequences = is_sequence(x), is_sequence([n]), is_sequence((x, n))
    return describe(n), describe([x, x]), describe("s"), describe(x), sequences


class Pair(NamedTuple):
    left: Tensor
    count: int = 3


def named_tuples(x: Tensor, n: int):
    pairs = [Pair(x, n), Pair(x + 1)]
    return pairs[n % 2].left * pairs[1].count, pairs[0]


class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


def enums(x: Tensor, n: int):
    colour = Colour.RED if n > 2 else Colour.GREEN
    mode = Mode.FAST if colour == Colour.RED else Mode.SLOW
    return x * colour.value, colour.name, mode.name, mode.value


def instances(x: Tensor, n: int):
    totals = [Total(x * i) for i in range(3)]
    alias = totals[1]
    for i in range(n):
        totals[i % 3].apply(x)
    with alias as start:
        alias.log.append(n)
    return [total.twice for total in totals], totals[1].log, start


@torch.jit.interface
class Step:
    def apply(self, x: Tensor) -> Tensor:
        pass


def interfaces(x: Tensor, n: int):
    steps: list[Step] = [Shift(2), Total(x), Shift(n)]
    for i in range(n):
        x = steps[i % 3].apply(x)
    return x


@pytest.mark.parametrize(
    "function",
    [
        *(branches, loops, until_small, containers, several_results, literals, implicit_numbers),
        *(calls, forks, keywords, writes, kinds, named_tuples, enums, instances, interfaces),
    ],
)
def test_function(function):
    both = Both(script(function))
    for n in (0, 2, 7):
        both(randn(4), n)


class Defaults(nn.Module):
    def forward(
        self,
        x: Tensor,
        sizes: tuple[int, float] = (2, 0.5),
        name: str = "é",
        limit: float = float("inf"),
        other: Tensor | None = None,
        device: torch.device = CPU,
    ):
        return scaled(x.to(device), sizes[1], other), sizes[0], name, limit


def test_defaults_and_keywords_of_inputs():
    both = Both(script(Defaults()))
    both(randn(3))
    both(randn(3), (1, 3.0), other=randn(3), name="b")


def test_numbers_get_their_declared_types():
    def function(x, a: float, n: int, maybe: float | None, pair: tuple[float, int]):
        return x * a, str(a), (x > 0) * n, maybe, pair

    def nested(rows: list[list[float]], table: dict[str, float], either: int | float):
        return rows, table, either

    both = Both(script(function))
    both(torch.arange(3), 2, True, 4, (5, 6))
    both(torch.arange(3), 2.0, 1, None, (0.5, 6))
    Both(script(nested))([[0.5], [1.5, 2]], {"a": 2}, 3)


def test_inputs_of_every_type():
    def function(pair: Pair, table: dict[str, list[int]], colour: Colour, either: int | str):
        return pair.left * table["k"][pair.count], colour.name, describe(either)

    model = tenon.load(script(function), strict=True)
    x = randn(2)
    product, name, kind = model((x, 1), {"k": [2, 3]}, 5, "text")
    assert torch.equal(product, x * 3)
    assert (name, kind) == ("GREEN", -1)
    assert "%pair : NamedTuple(left : Tensor, count : int)" in str(model)
    assert "%table : Dict(str, int[])" in str(model)


def test_an_instance_is_a_list_of_its_fields():
    def function(shift: Shift, x: Tensor):
        return shift.apply(x), Shift(shift.by + 1)

    result, shift = tenon.load(script(function), strict=True)([4], torch.zeros(1))
    assert (result.item(), shift) == (4, [5])


def test_an_exception_names_its_place():
    def checked(x: Tensor, n: int):
        if n < 0:
            raise ValueError(f"{n} is negative")
        return x * n

    both = Both(script(checked))
    both(randn(2), 1)
    with pytest.raises(
        RuntimeError,
        match=r"code/__torch__.*py:\d+ \(\w+\.forward\): [\w.]*ValueError: -3 is negative",
    ):
        both.ours(randn(2), -3)


def test_a_long_loop_is_compiled_once():
    def collect(x: Tensor, steps: int):
        rows = []
        for _ in range(steps):
            x = torch.tanh(x + 1)
            rows.append(x)
        return torch.stack(rows)

    both = Both(script(collect))
    both(randn(4), 100)
    with counting() as counts:
        both(randn(4), 10_000)
    assert counts["traces"] <= 1


# ---- Modules chosen at run time ----


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Router(nn.Module):
    current: Layer

    def __init__(self):
        super().__init__()
        self.listed = nn.ModuleList([nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.ReLU()])
        self.keyed = nn.ModuleDict({"a b": nn.Linear(4, 4), "c": nn.Sigmoid()})
        self.current = nn.Linear(4, 4)

    def forward(self, x: Tensor, index: int, key: str):
        by_index: Layer = self.listed[index]
        by_key: Layer = self.keyed[key]
        for layer in self.listed:
            x = layer(x)
        return by_index.forward(x), by_key.forward(x), self.current.forward(x)

    @torch.jit.export
    def choose(self, index: int):
        chosen: Layer = self.listed[index]
        self.current = chosen


def test_modules_are_chosen_at_run_time():
    both = Both(script(Router()))
    for index, key in [(0, "c"), (1, "a b"), (2, "c"), (3, "c")]:
        both(randn(4), index, key)
        both(index, method="choose")
    assert {"listed.0.weight", "listed.2.bias", "current.weight"} <= both.constant_names()
    with pytest.raises(IndexError):
        both.ours(randn(4), 4, "c")


# ---- Hooks ----


def double_input(module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] * 2


def shift_input(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] + 1,)


def add_input(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0]


def only_look(module, inputs: tuple[Tensor], output: Tensor) -> None:
    assert output.dim() == 1


def test_hooks_run():
    inner = nn.Linear(3, 3)
    module = nn.Sequential(inner)
    for hooked in (inner, module):
        hooked.register_forward_pre_hook(double_input)
        hooked.register_forward_pre_hook(shift_input)
        hooked.register_forward_hook(add_input)
        hooked.register_forward_hook(only_look)
    both = Both(script(module))
    both(randn(3))
    assert "add_input" not in both.ours.method_names


# ---- Traces ----


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("shape", [(), (3,)], ids=str)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_traced_numbers_promote_as_in_pytorch(dtype, shape):
    wide = torch.tensor(2.5, dtype=torch.float64)

    def function(x):
        return (
            *(x * 2.5, x + 1, x - 0.5, x / 3, 2 - x, 2 / x, x // 2, x % 2, x**2, x > 1.5),
            *(x * wide, wide * x, torch.div(x, 2, rounding_mode="floor"), x.clone().mul_(2)),
            *(torch.add(x, 3, alpha=2), x.unsqueeze(0) / x.unsqueeze(0).size(0)),
        )

    x = torch.randint(1, 9, shape).to(dtype)
    Both(saved(torch.jit.trace(function, x)))(x)
