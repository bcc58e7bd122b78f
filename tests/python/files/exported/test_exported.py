"""What a .pt2 file may hold: signatures, sizes that vary, nested graphs, weights and state."""

import collections
import copy
import dataclasses
import inspect
import math
import random
import re

import pytest
import torch
from torch import nn, randn, tensor, zeros
from torch._higher_order_ops import while_loop
from torch.export import Dim
from torch.utils import _pytree as pytree

import tenon
from exported_files import Both, module_of, saved
from oracle import counting
from pytorch_versions import needs, raises

Pair = collections.namedtuple("Pair", "left right")
pytree._register_namedtuple(Pair, serialized_type_name="test_exported.Pair")


@dataclasses.dataclass
class Record:
    total: torch.Tensor
    absent: torch.Tensor | None = None


torch.export.register_dataclass(Record, serialized_type_name="test_exported.Record")
torch.serialization.add_safe_globals([Pair, Record])


@pytest.fixture(params=[False, True], ids=["default", "decomposed"])
def decomposed(request):
    return request.param


# ---- Signatures ----


def test_nested_arguments_and_results(decomposed):
    def forward(self, x, batch, pair, *rest, scale, mask=None, **more):
        first = x * scale + batch["ids"][1] - batch[3]
        ordered = collections.OrderedDict(z=rest[0] + more["extra"], a=[pair.left])
        return {"first": first, 7: Pair(pair.right * 2, None), "ordered": ordered, "n": 3}

    def arguments():
        batch = {"ids": [randn(2), randn(3)], 3: randn(1)}
        return (randn(3), batch, Pair(randn(2), randn(4)), randn(2))

    file = saved(forward, *arguments(), extra=randn(2), mask=None, scale=1.5, decomposed=decomposed)
    both = Both(file)
    result = both(*arguments(), scale=1.5, mask=None, extra=randn(2))
    assert both.ours.input_names == ["x", "batch", "pair", "rest_0", "extra", "mask", "scale"]
    assert list(result) == ["first", 7, "ordered", "n"]
    assert list(result["ordered"]) == ["z", "a"]
    assert (type(result[7]), type(result["ordered"]["a"])) == (tuple, list)


def test_a_dataclass_is_a_dict():
    model = tenon.load(saved(lambda self, r: Record(r.total + 1), Record(randn(2))), strict=True)
    for record in ({"total": zeros(2)}, {"total": zeros(2), "absent": None}):
        torch.testing.assert_close(model(record), {"total": torch.ones(2), "absent": None})


def test_baked_values_are_defaults():
    def forward(self, x, count, mode, shape, flag, nothing, gap):
        return x.reshape(shape) * count + (mode == "up") + flag, x + gap

    baked = 3, "up", (2, 2), True, None, math.nan
    both = Both(saved(forward, randn(4), *baked))
    x = randn(4)
    torch.testing.assert_close(both.ours(x), forward(None, x, *baked), equal_nan=True)
    needs("a module that can check a baked NaN", not raises(NameError, both.theirs, x, *baked))
    torch.testing.assert_close(both.ours(x), both(x, *baked), equal_nan=True)


def test_names_in_any_script():
    def forward(self, größe, **named):
        return größe - named["高"] * named["宽"] + named["padding-mask"]

    named = {name: randn(2) for name in ("高", "宽", "padding-mask")}
    file = saved(forward, randn(2), **named)
    model, x = tenon.load(file, strict=True), randn(2)
    assert list(model.input_names) == ["größe", *named]
    torch.testing.assert_close(model(**named, größe=x), forward(None, x, **named))
    tenon.parse(str(model))


def test_types_give_the_example():
    args = randn(5, 3), [zeros(2, dtype=torch.int32), tensor(True)], {"a": randn(1).half()}
    shapes = {0: Dim("n")}, [None, None], {"a": None}
    file = saved(lambda self, x, items, named: x + 1, *args, dynamic_shapes=shapes)
    header = re.sub(r"\s+", " ", str(tenon.load(file)))
    assert "%x : Float(5, 3), %items : (Int(2), Bool()), %named : Dict(str, Half(1))" in header


# ---- Operators ----


def test_kinds_of_argument_and_result(decomposed):
    def forward(self, x, index):
        first, second = x.split([1, 3], dim=1)
        values, places = x.max(dim=0, keepdim=True)
        image = x[None, None].contiguous(memory_format=torch.channels_last)
        return (
            torch.cat([second, first], dim=-1).to(torch.float64),
            x.clamp(min=-math.inf, max=0.5).masked_fill(x > 1, math.nan),
            torch.div(values, 0.3, rounding_mode="floor") + places,
            x[:, index] + torch.ones(2, dtype=torch.int16, device="cpu"),
            nn.functional.interpolate(image, scale_factor=(2.0, 1.5)),
            x.unbind(0)[2],
        )

    args = randn(3, 4), tensor([3, 0])
    Both(saved(forward, *args, decomposed=decomposed))(*args)


def test_a_view_may_copy():
    """Export drops the `contiguous`, which did nothing to the example."""
    model = tenon.load(saved(lambda self, x: x.contiguous().view(-1), randn(3, 4)), strict=True)
    x = randn(4, 3).t()
    torch.testing.assert_close(model(x), x.reshape(-1))


def test_an_operator_that_tenon_lacks_goes_to_the_host():
    def forward(self, x):
        spectrum = torch.fft.rfft(x, norm="ortho") * (1 + 2j)
        counts, _ = torch.histogram(x, 4, weight=x + 1, density=True)
        return spectrum.abs(), counts

    x = randn(4, 4) + 4 * torch.eye(4)
    file = saved(forward, x)
    Both(file, strict=False)(x)
    text = str(tenon.load(file))
    assert 'aten::histogram[overload="bin_ct", keywords="weight density"]' in text
    with pytest.raises(NotImplementedError, match="aten::histogram"):
        tenon.load(file, strict=True)(x)


def test_an_error_names_the_users_line():
    def forward(self, x, index):
        return nn.functional.embedding(index, x)

    model = tenon.load(saved(forward, randn(3, 2), tensor([1])))
    line = inspect.getsourcelines(forward)[1] + 1
    with pytest.raises(IndexError, match=rf"test_exported\.py:{line}:"):
        model(randn(3, 2), tensor([3]))


def test_the_printed_graph_parses():
    file = saved(lambda self, batch: batch['a"\n{}'].sum(0), {'a"\n{}': randn(2, 3)})
    text = str(tenon.load(file))
    assert tenon.parse(text).input_names == ["batch", "dtype_names"]


# ---- Sizes that vary ----


def test_arithmetic_on_sizes(decomposed):
    def forward(self, x, k):
        n = x.shape[0]
        ints = n + k, n - k, n * k, -n // 2, -n % k, n**2, torch.sym_max(n, k), torch.sym_min(n, k)
        floats = n / k, n**0.5, torch.sym_sqrt(n), torch.sym_float(n) * 0.5
        bools = n > k, torch.sym_not(n == k), (n >= 5) & (k != 3), (n < 5) | (k <= 3)
        rest = math.trunc(n / 3), x.reshape(n * 2) / n + k
        return ints, floats, [torch.sym_ite(truth, n, k) for truth in bools], rest

    shapes = {0: Dim.DYNAMIC}, Dim.DYNAMIC
    both = Both(saved(forward, randn(6, 2), 4, dynamic_shapes=shapes, decomposed=decomposed))
    for n, k in [(6, 4), (3, 7), (5, 5), (9, 3)]:
        both(randn(n, 2), k)


def test_sizes_that_depend_on_data(decomposed):
    def forward(self, x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        return x[:n] * x.max().item(), torch.ones(n), x[x > 0] + 1, x.nonzero()

    both = Both(saved(forward, randn(4), tensor(2), decomposed=decomposed))
    for n in (0, 3, 4):
        both(randn(4), tensor(n))
    with pytest.raises(RuntimeError, match="<= 4"):
        both.ours(randn(4), tensor(5))


def test_checks_cost_a_warm_call_nothing():
    n = Dim("n", max=64)
    file = saved(lambda self, x, y: x + y, randn(4), randn(4), dynamic_shapes=({0: n}, {0: n}))
    model = tenon.load(file, strict=True)
    model(randn(9), randn(9))
    with counting() as counts:
        model(randn(9), randn(9))
    assert +counts == {"kernel_launches": 1}


# ---- Nested graphs ----


def test_cond(decomposed):
    def forward(self, x):
        def inner(a):
            return torch.cond(a.max() > 2, lambda b: (b * 2, b + 1), lambda b: (-b, b - x), (a,))

        y, z = torch.cond(x.sum() > 0, inner, lambda a: (self.layer(a), a.cos()), (x,))
        return torch.cond(x.shape[0] > 3, lambda: y + z, lambda: y * z)

    module = module_of(forward, layer=nn.Linear(2, 2))
    shapes = ({0: Dim("n")},)
    both = Both(saved(module, randn(4, 2), dynamic_shapes=shapes, decomposed=decomposed))
    for rows, level in [(4, -1), (4, 1), (2, 3), (3, -2)]:
        both(torch.rand(rows, 2) + level)


def test_while_loop(decomposed):
    def forward(self, x, limit):
        def step(i, y):
            return i + 1, torch.cond(i % 2 == 0, lambda: y * self.rate, lambda: y + x)

        return while_loop(lambda i, y: i < limit, step, (tensor(0), x.clone()))

    module = module_of(forward, rate=tensor([0.5, 0.9]))
    both = Both(saved(module, randn(2), tensor(3), decomposed=decomposed))
    for limit in (0, 1, 5):
        both(randn(2), tensor(limit))
    with counting() as counts:
        both(randn(2), tensor(60))
    assert counts["traces"] == 0


def test_modes_that_change_nothing():
    def forward(self, x):
        y = x + 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            y, z = y @ x, y.sin()
        with torch.no_grad():
            self.calls.add_(1)
        return y * z + self.calls

    file = saved(module_of(forward, calls=zeros(())), randn(2, 2))
    assert b"wrap_with_set_grad_enabled" in file
    assert b"wrap_with_autocast" in file
    both = Both(file)
    both(randn(2, 2))
    both(randn(2, 2))


# ---- Weights and state ----


def bound_inputs(model):
    return re.findall(r"%([\w.]+) :", str(model).partition("):\n")[0])


def test_kinds_of_weight():
    def forward(self, x):
        y = self.second(self.first(x)) + self.part.sum(0) + self.passing + self.plain
        return y + tensor([1.0, 2.0, 3.0]) + self.empty.sum() + self.narrow + self.whole[0, :3]

    whole = randn(4, 6)
    module = module_of(forward, whole=whole, part=whole[1:, ::2].t(), empty=zeros(0, 2))
    module.first, module.second = nn.Linear(3, 3), nn.Linear(3, 3)
    module.second.weight = module.first.weight
    module.plain = randn(3)
    module.narrow = nn.Parameter(randn(3).bfloat16())
    module.register_buffer("passing", randn(3), persistent=False)
    both = Both(saved(module, randn(2, 3)))
    both(randn(2, 3))
    names = bound_inputs(both.ours)
    assert "state" not in names
    assert sum(name.endswith(".weight") for name in names) == 1


def test_only_what_is_written_is_state(decomposed):
    def forward(self, x):
        self.rows.t()[1].add_(x[0])
        self.parts.chunk(2)[1].mul_(2)
        self.total = self.total + x.sum()
        y = nn.functional.embedding(tensor([0]), self.table).add_(self.fixed)
        return self.norm(x) + self.rows[:, 1] + self.parts[3] + self.total + y

    buffers = {"rows": zeros(3, 2), "parts": randn(4), "total": zeros(()), "fixed": randn(3)}
    module = module_of(forward, norm=nn.BatchNorm1d(3), table=randn(1, 3), **buffers)
    file = saved(module, randn(4, 3), decomposed=decomposed)
    both = Both(file)
    x = randn(4, 3)
    first, second = both(x), both(x)
    assert not torch.equal(first, second)
    assert torch.equal(tenon.load(file)(x), first)
    assert torch.equal(copy.deepcopy(both.ours)(x), both(x))
    constants = {name for name in bound_inputs(both.ours) if "lifted" not in name}
    assert constants == {"x", "state", "dtype_names", "fixed", "table", "norm.weight", "norm.bias"}


def test_buffers_that_share_memory_change_together():
    def forward(self, x):
        self.whole.add_(x)
        return self.part * 1

    whole = zeros(4)
    both = Both(saved(module_of(forward, whole=whole, part=whole[2:]), randn(4)))
    both(torch.ones(4))
    assert both(torch.ones(4)).tolist() == [2, 2]


@torch.library.custom_op("test_exported::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor) -> None:
    total += x


@pytest.mark.parametrize("total", [zeros(2), nn.Parameter(zeros(2), requires_grad=False)])
def test_an_operator_of_the_hosts_may_write_to_a_weight(total):
    def forward(self, x):
        accumulate(x, self.total)
        return self.total * 2

    module = module_of(forward, total=total)
    for decomposed in (False, True):
        both = Both(saved(module, randn(2), decomposed=decomposed), strict=False)
        both(randn(2))
        both(randn(2))


def by_index(cache, row, at):
    cache[:, at] = row[:, None]


def by_layer(cache, row, at):
    cache[1].index_copy_(0, at, row[:1])
    cache[0, 5:6] = row[1]


def by_position(cache, row, at):
    position = at.item()
    torch._check(position >= 0)
    torch._check(position < 512)
    cache.select(1, position).copy_(row)


def by_adding(cache, row, at):
    cache[1, 7] += row[0]


@pytest.mark.parametrize("write", [by_index, by_layer, by_position, by_adding])
@pytest.mark.parametrize("owner", ["buffer", "input"])
def test_writing_a_row_stores_a_row(write, owner, decomposed):
    def forward(self, cache, row, at):
        cache = self.held if owner == "buffer" else cache
        write(cache, row, at)
        return cache[:, :16].sum(1)

    args = randn(2, 512, 8), randn(2, 8), tensor([3])
    both = Both(saved(module_of(forward, held=randn(2, 512, 8)), *args, decomposed=decomposed))
    for at in (3, 9):
        both(args[0], randn(2, 8), tensor([at]))
    stores = re.findall(r"stores \d+ (\w+)", tenon.explain(both.ours, *args))
    assert set(stores) == {"bytes"}


def random_writes(seed):
    """Writes to views of two tensors, between reads of what they held before."""
    choose = random.Random(seed).choice
    views = [
        lambda t: t[1],
        lambda t: t[2],
        lambda t: t[:, -1],
        lambda t: t[1:3][0],
        lambda t: t.t()[0],
        lambda t: t.view(-1)[2:6],
    ]
    actions = [
        lambda to, source, at: to.copy_(source.clone()).sum(),
        lambda to, source, at: to.add_(source * 2).clone(),
        lambda to, source, at: to.index_put_((at,), source[:1].clone()).sum(),
        lambda to, source, at: to[1:].copy_(to[:-1].clone()).sum(),
        lambda to, source, at: to.index_put((at,), source[:1]),
        lambda to, source, at: to.clone(),
    ]
    steps = [[choose(x) for x in (actions, views, views, (0, 1), (0, 1))] for _ in range(4)]

    def forward(self, x, at):
        tensors = self.held, x
        results = [act(to(tensors[i]), source(tensors[j]), at) for act, to, source, i, j in steps]
        return results, self.held * 1

    return forward


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.long) for n in range(6, 80))]
)
def test_updates_in_place_change_no_result(seed):
    module = module_of(random_writes(seed), held=randn(4, 4))
    both = Both(saved(module, randn(4, 4), tensor([1]), decomposed=True))
    both(randn(4, 4), tensor([1]))
    both(randn(4, 4), tensor([3]))
