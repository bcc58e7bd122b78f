"""`scan`, `map` and `associative_scan` in .pt2 files."""

import functools

import pytest
import torch
from torch import nn, randn
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import tenon
from exported_files import PROGRAM, Both, module_of, outcomes_of_damage, saved
from oracle import counting, environment

LENGTH = Dim("length", max=5000)
both_forms = pytest.mark.parametrize(
    "decomposed", [False, pytest.param(True, marks=pytest.mark.long)], ids=["default", "decomposed"]
)


def check(both, *args):
    """Also compares strides, where there are elements."""
    results = tree_leaves(both(*args))
    with torch.no_grad():
        for ours, theirs in zip(results, tree_leaves(both.theirs(*args)), strict=True):
            if theirs is not None and theirs.numel():
                assert ours.squeeze().stride() == theirs.squeeze().stride()


@functools.cache
def recurrence(decomposed):
    """Several carries, sequences and results, and a weight and an input that are lifted."""

    def forward(self, start, x, gates, rate):
        def step(carried, row):
            state = torch.tanh(self.layer(carried[0]) + row["x"] * row["gate"] * rate)
            return (state, carried[1] + 1), (state * 2, state.sum())

        count = torch.zeros((), dtype=torch.int64)
        return scan(step, (start, count), {"x": x, "gate": gates})

    module = module_of(forward, layer=nn.Linear(3, 3).requires_grad_(False))
    shapes = None, {0: LENGTH}, {0: LENGTH}, None
    return saved(module, *recurrence_inputs(4), dynamic_shapes=shapes, decomposed=decomposed)


def recurrence_inputs(length):
    return randn(3), randn(length, 3), randn(length, 1), randn(())


@pytest.mark.parametrize("decomposed", [False, True], ids=["default", "decomposed"])
def test_scan(decomposed):
    both = Both(recurrence(decomposed))
    for length in (0, 1, 3, 40):
        check(both, *recurrence_inputs(length))


def test_a_long_scan_is_not_traced_for_each_row():
    model = tenon.load(recurrence(False), strict=True)
    model(*recurrence_inputs(40))
    with counting() as counts:
        model(*recurrence_inputs(400))
    assert counts["traces"] <= 4


@both_forms
def test_scan_backwards_along_another_dimension(decomposed):
    def forward(self, start, x):
        return scan(lambda c, column: (c / 2 + column, c - column), start, x, dim=1, reverse=True)

    shapes = None, {1: LENGTH}
    both = Both(saved(forward, randn(3), randn(3, 4), dynamic_shapes=shapes, decomposed=decomposed))
    for length in (0, 1, 5):
        check(both, randn(3), randn(3, length))


def test_a_scan_that_only_carries():
    def forward(self, start, x):
        return scan(lambda c, row: (c * row, []), start, x)

    check(Both(saved(forward, randn(2), randn(3, 2))), randn(2), randn(3, 2))


@both_forms
def test_map(decomposed):
    def forward(self, x, y, rate):
        def each(rows, rate):
            inner = map_rows(lambda item: item * rate, rows[0])
            signed = torch.cond(rows[1].sum() > 0, torch.sin, torch.cos, (inner,))
            return signed + self.bias, rows[1].argmax()

        return map_rows(each, (x, y), rate)

    def inputs(length):
        return randn(length, 2, 3), randn(length, 5), randn(3)

    shapes = {0: LENGTH}, {0: LENGTH}, None
    module = module_of(forward, bias=randn(3))
    both = Both(saved(module, *inputs(4), dynamic_shapes=shapes, decomposed=decomposed))
    for length in (1, 3, 35):
        check(both, *inputs(length))
    with pytest.raises(RuntimeError, match="cannot be 0"):
        module(*inputs(0))
    with pytest.raises(RuntimeError, match="map needs at least one row"):
        both.ours(*inputs(0))


@both_forms
def test_associative_scan(decomposed):
    def forward(self, decay, x):
        def combine(a, b):
            return a[0] * b[0], b[0] * a[1] + b[1]

        return associative_scan(combine, (decay, x), dim=1, reverse=True)

    def inputs(length):
        return torch.rand(2, length), randn(2, length)

    shapes = {1: LENGTH}, {1: LENGTH}
    both = Both(saved(forward, *inputs(4), dynamic_shapes=shapes, decomposed=decomposed))
    # Until it is decomposed, the graph also selects the first row, which PyTorch fails on too.
    for length in (0, 1, 7) if decomposed else (1, 2, 7):
        check(both, *inputs(length))


def test_associative_scan_combines_the_same_pairs_as_eager():
    """The function is not associative, so any other order would show."""

    def forward(self, x):
        return associative_scan(lambda a, b: a * self.factor - b, x, dim=0)

    module = module_of(forward, factor=torch.tensor(3))
    file = saved(module, torch.arange(4), dynamic_shapes=[{0: LENGTH}], decomposed=True)
    with environment(TENON_TARGET="interpreter"):
        both = Both(file)
    for length in [*range(20), 31, 32, 33, 1000]:
        both(torch.randint(9, (length,)))


@pytest.mark.long
def test_no_damaged_loop_crashes():
    def forward(self, x):
        _, rows = scan(lambda c, row: (c + row, c * row), x[0].clone(), x)
        return map_rows(lambda row: row + 1, associative_scan(torch.add, rows, dim=0))

    file, nodes = saved(forward, randn(3, 2)), ("graph_module", "graph", "nodes")
    damages = None, [], {"as_int": 2}, {"as_tensors": []}, {"as_none": True}
    assert outcomes_of_damage(file, PROGRAM, damages, under=nodes) == {"loaded", "refused"}
