"""Which attributes of a TorchScript module become state, and which stay constants."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import tenon
from script_classes import Colour, Shift, Total
from script_files import Both, script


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
