"""What TorchScript's source can say, saved to a file and compared with torch.jit.load."""

import copy
import enum
from typing import Any, NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import tenon
from oracle import counting
from script_files import Both, edited, saved, script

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


class Colour(enum.Enum):
    RED = 1
    GREEN = 5


class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


def enums(x: Tensor, n: int):
    colour = Colour.RED if n > 2 else Colour.GREEN
    mode = Mode.FAST if colour == Colour.RED else Mode.SLOW
    return x * colour.value, colour.name, mode.name, mode.value


class Total:
    def __init__(self, start: Tensor):
        self.sum = start
        self.log: list[int] = []

    def __enter__(self):
        self.log.append(1)
        return self.sum

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.log.append(2)

    def apply(self, x: Tensor) -> Tensor:
        self.sum = self.sum + x
        return self.sum

    @property
    def twice(self):
        return self.sum * 2


def instances(x: Tensor, n: int):
    totals = [Total(x * i) for i in range(3)]
    alias = totals[1]
    for i in range(n):
        totals[i % 3].apply(x)
    with alias as start:
        alias.log.append(n)
    return [total.twice for total in totals], totals[1].log, start


class Shift:
    def __init__(self, by: int):
        self.by = by

    def apply(self, x: Tensor) -> Tensor:
        return x + self.by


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


# ---- State ----


class Weights(nn.Module):
    """Each subclass changes `a` in its own way, and never `b`."""

    def __init__(self):
        super().__init__()
        self.register_buffer("a", randn(2, 4))
        self.register_buffer("b", randn(2, 4))

    def forward(self, x: Tensor, n: int):
        self.change(x, n)
        return self.a * x + self.b


class Assigned(Weights):
    def change(self, x: Tensor, n: int):
        self.a = self.a + self.b


class ThroughViews(Weights):
    def change(self, x: Tensor, n: int):
        view = F.dropout(self.a.float().detach().contiguous(), 0.5, False).t().type_as(x)
        x += view[3:].add_(self.b[0, 0]).sum()


class ThroughChunks(Weights):
    def change(self, x: Tensor, n: int):
        for row in self.a.unbind():
            row.add_(self.b[0])


class ThroughBranch(Weights):
    def change(self, x: Tensor, n: int):
        target = self.a if n > 0 else self.b.clone()
        target.mul_(2)


class ThroughLoop(Weights):
    def change(self, x: Tensor, n: int):
        first, second, third = x.clone(), self.b + 1, self.a
        for _ in range(n + 2):
            first += 1
            first, second, third = second, third, first


class ThroughContainers(Weights):
    def change(self, x: Tensor, n: int):
        inner = [x.clone()]
        outer = {"k": (inner, n)}
        for i in range(2):
            inner[i].add_(torch.cat([self.b, x])[0])
            outer["k"][0].append(self.a)


class ThroughPairs(Weights):
    def change(self, x: Tensor, n: int):
        dict([("k", self.a)])["k"].add_(self.b)  # noqa: C406


class ThroughInstance(Weights):
    def change(self, x: Tensor, n: int):
        Total(self.a).sum.sub_(self.b)


class ThroughAttribute(Weights):
    def __init__(self):
        super().__init__()
        self.target = randn(2, 4)

    def change(self, x: Tensor, n: int):
        self.target.add_(1)
        self.target = self.a


class ThroughSharedMemory(Weights):
    def __init__(self):
        super().__init__()
        self.rows = [self.a[1]]

    def change(self, x: Tensor, n: int):
        self.rows[0].add_(1)


class ThroughEinsum(Weights):
    def change(self, x: Tensor, n: int):
        product = torch.einsum("ij,ij->ji", self.b, x).mul_(2)
        x += torch.einsum("ij->ji", self.a).add_(product).sum()


@pytest.mark.parametrize("module", Weights.__subclasses__())
def test_only_what_may_change_is_state(module):
    both = Both(script(module()))
    x = randn(2, 4)
    results = [both(x, n) for n in (1, 0, 3)]
    assert not torch.equal(results[0], results[2])
    assert both.constant_names() == {"b"}


class WithOut(Weights):
    def change(self, x: Tensor, n: int):
        torch.add(self.a, self.b, out=self.a)


def test_an_out_argument_is_state():
    both = Both(script(WithOut()), strict=False)
    for _ in range(2):
        both(randn(2, 4), 0)
    assert both.constant_names() == {"b"}


class Memory(nn.Module):
    seen: list[Tensor]
    last: Tensor | None

    def __init__(self):
        super().__init__()
        self.seen = []
        self.counts = {"calls": 0}
        self.same_counts = self.counts
        self.fixed = [1, 2]
        self.last = None
        self.shift = Shift(1)
        self.colour = Colour.RED

    def forward(self, x: Tensor):
        last = self.last
        self.last = x + 1
        self.seen.append(x * self.fixed[x.dim()])
        self.counts["calls"] += 1
        self.shift.by *= 2
        total = self.shift.apply(torch.stack(self.seen).sum(0))
        return total, last, self.counts["calls"], self.colour.name

    @torch.jit.export
    def reset(self):
        self.seen.clear()
        self.last = None
        self.colour = Colour.GREEN


def test_containers_and_objects_are_state():
    both = Both(script(Memory()))
    for step in range(5):
        both(randn(3))
        if step == 2:
            both(method="reset")
    assert both.constant_names() == {"fixed"}


def test_each_copy_has_its_own_state():
    content = script(Memory())
    model, x = tenon.load(content, strict=True), randn(3)
    model(x)
    other = copy.deepcopy(model)
    assert [model(x)[2], model(x)[2], other(x)[2], tenon.load(content)(x)[2]] == [2, 3, 2, 1]


def normalised():
    return nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.ReLU(inplace=True))


def test_statistics_are_constant_unless_training():
    both = Both(script(normalised().eval()))
    both(randn(4, 2, 5))
    assert not both.has_state()


class Switched(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3).eval()

    def forward(self, x: Tensor):
        return self.norm(x)

    @torch.jit.export
    def learn(self, on: bool):
        self.norm.training = on


def test_statistics_are_state_if_training_may_be_true():
    both = Both(script(Switched()), strict=False)
    for on in (True, True, False):
        both(on, method="learn")
        both(randn(4, 3) + 2)
    assert both.constant_names() == {"norm.weight", "norm.bias"}


class Repacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = randn(3)
        self.scale = 2

    def forward(self, x: Tensor):
        return x * self.weight + self.scale

    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.weight, self.training = state
        self.scale = 7


class Recomputed(Repacked):
    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.training = state[1]
        self.weight = state[0].exp()
        self.scale = state[0].size(0)

    @torch.jit.export
    def grow(self):
        self.scale += 1


def test_setstate_that_only_unpacks_leaves_constants():
    both = Both(script(nn.Sequential(Repacked())))
    both(randn(3))
    assert both.constant_names() == {"0.weight"}
    assert not both.has_state()


def test_setstate_that_computes_runs_once():
    both = Both(script(Recomputed()))
    for _ in range(2):
        both(method="grow")
        both(randn(3))
    assert sorted(both.ours.method_names) == ["forward", "grow"]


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


# ---- Old versions ----


def divisions(a: Tensor, b: Tensor, n: int):
    return a / b, a / 2, a / 2.0, n / 2, torch.div(a, b, rounding_mode="floor")


@pytest.mark.parametrize("version", [3, 4])
def test_old_division(version):
    both = Both(edited(script(divisions), version=version))
    a, b = torch.tensor([7, -7]), torch.tensor([2, 4])
    assert both(a, b, 3)[0].is_floating_point() == (version >= 4)
    both(a.float(), b, 3)
    both(a, b.float(), 3)


def test_old_division_in_place():
    def function(a: Tensor):
        return a.div_(2)

    both = Both(edited(script(function), version=3))
    assert both(torch.tensor([7, -7])).tolist() == [3, -3]
    both(randn(2))


@pytest.mark.parametrize("version", [4, 5])
def test_old_full(version):
    def function(n: int, dtype: int | None):
        return torch.full([2], n), torch.full([2], n, dtype=dtype), torch.full([2], 1, dtype=3)

    both = Both(edited(script(function), version=version))
    assert both(3, None)[0].is_floating_point() == (version < 5)
    both(3, 4)


@pytest.mark.parametrize(("name", "version"), [("linspace", 7), ("logspace", 8)])
@pytest.mark.parametrize("rest", ["", ", None", ", dtype=7", ", steps"])
def test_old_steps(name, version, rest):
    def function(end: float, steps: int | None):
        return torch.linspace(0, end, 17)

    def edit(code):
        return code.replace("linspace(0, end, 17", f"{name}(0, end{rest}")

    both = Both(edited(script(function), edit, version), strict=False)
    assert len(both(1.5, None)) == 100
    both(1.5, 4)


@pytest.mark.parametrize("version", range(3, 11))
def test_every_version_opens(version):
    content = script(nn.Sequential(nn.Linear(3, 3), nn.GELU()))
    Both(edited(content, lambda code: "op_version_set = 1\n" + code, version))(randn(3))
