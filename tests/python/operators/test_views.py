"""Views, copies and concatenation: eager's sizes, strides and aliasing."""

import pytest
import torch

import tenon
from fences import fenced
from operands import DTYPES, LAYOUTS, check_all, defined, sample
from oracle import check, compare

VIEWS = [
    "x.view(-1, 5)",
    "x.view(*x.shape, 1)",
    "x.reshape(-1)",
    "x.reshape(-1, 3, 5)",
    "x.flatten(1, 2)",
    "x.flatten(2, 2)",
    "x.unflatten(1, (1, -1))",
    "x.squeeze()",
    "x.squeeze((0, 2))",
    "x.unsqueeze(-2)",
    "x.permute(2, 0, -1, 1)",
    "x.transpose(1, -1)",
    "x.mT",
    "x.sum((0, 1)).t()",
    "x[..., :1].expand(2, -1, -1, -1, 7)",
    "x[..., :1].expand_as(x)",
    "x[..., 1::3]",
    "x[:, -1]",
    "x.narrow(3, -4, 2)",
    "x.chunk(2, 1)",
    "x.chunk(4, 3)",
    "x.chunk(3, 0)",
    "x.split(2, 3)",
    "x.split([1, 0, 4], 3)",
    "x.unbind(1)",
]
COPIES = [
    "x.contiguous()",
    "x.contiguous(memory_format=torch.channels_last)",
    "x.clone()",
    "x.to(x.dtype)",
    "x.to(torch.float64, memory_format=torch.channels_last)",
    "x.type_as(x > 0)",
    "x.flip(1, 3)",
    "x.repeat(2, 1, 2, 1, 3)",
    "torch.ones_like(x)",
    "aten.copy(x, x[..., :1])",
    "torch.slice_scatter(x, x[..., :2], 3, 1, 4, 2)",
    "torch.select_scatter(x, x[:, 0], 1, -1)",
]
JOINS = [
    *(f"torch.cat([x, x.flip(1), x], {dim})" for dim in (0, 1, -1)),
    *(f"torch.stack([x, x.flip(1)], {dim})" for dim in (0, 1, 2, -1)),
    "torch.cat([x, x.new_zeros(0), x[:, :0], x.contiguous()], 1)",
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("expressions", [VIEWS, COPIES, JOINS], ids=["views", "copies", "joins"])
def test_every_layout(expressions, layout, target):
    x = LAYOUTS[layout](sample(2, 3, 4, 5, dtype=torch.int32).float())
    check_all(defined(expressions, x=x), x=x, exact=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    expressions = ["x.mT.contiguous()", "x.chunk(2, 1)[1].clone()", "torch.stack([x, x], -1)"]
    expressions += [f"torch.cat([x, x.gt(0).to({other})], 1)" for other in DTYPES]
    check_all(expressions, x=sample(9, 11, dtype=dtype), exact=True)


def test_no_dimensions(target):
    expressions = ["x.view(1, 1)", "x.flatten()", "x.squeeze(0)", "x.t()", "x.transpose(0, -1)"]
    expressions += ["x.expand(2, 3)", "x.permute(())", "torch.stack([x, -x])", "x.repeat(3)"]
    check_all(expressions, x=sample(), exact=True)


def test_writes_reach_every_view(target):
    def update(x):
        left, right = x.t().chunk(2)
        left.mul_(2)
        right[0] = left[1]
        x.view(-1)[::5].zero_()
        return left + 1, right

    check(update, sample(6, 5), exact=True)


def reshaped_in_place(x):
    y = x + 1
    same = y
    y.unsqueeze_(1).transpose_(0, 2).squeeze_(1).t_().unsqueeze_(0)
    return same * 2, y


def test_in_place_views_of_an_intermediate():
    for function in (reshaped_in_place, torch.jit.script(reshaped_in_place)):
        compare(tenon.jit(function, strict=True), reshaped_in_place, (sample(3, 4),))


def resized(x):
    y = x + 1
    row, tail = y[1], y[2]
    row.resize_(2, 3).neg_()
    tail.resize_(3, 3)[1:].fill_(7)  # the storage grows, and y follows it
    tail[0].mul_(2)
    image = torch.empty(0).resize_((1, 2, 3, 2), memory_format=torch.channels_last).fill_(1)
    return y, row, tail, image, (-x).t().resize_(4, 3), torch.ops.aten.resize(x, [5])


def test_resizing_an_intermediate(target):
    check(resized, sample(3, 4), exact=True)


def test_an_in_place_view_of_an_input_goes_to_the_host():
    def grow(x):
        return x.unsqueeze_(0) + 1

    counts = compare(tenon.jit(torch.jit.script(grow)), grow, (sample(3),))
    assert counts["host_ops"] == 1


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_constant_chunk(dim, target):
    compiled = tenon.parse(
        f"""
        graph(%x : Tensor):
          %a : Tensor, %b : Tensor, %c : Tensor = prim::ConstantChunk[chunks=3, dim={dim}](%x)
          %d : Tensor = aten::neg(%c)
          return (%a, %b, %d)
        """,
        strict=True,
    )

    def eager(x):
        a, b, c = x.chunk(3, dim)
        return a, b, -c

    compare(compiled, eager, (sample(5, 6, 7),), exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("at_end", [False, True])
def test_a_reversed_row_reads_nothing_beyond_its_ends(dtype, at_end):
    x = sample(3, 101, dtype=dtype)
    assert torch.equal(tenon.jit(lambda x: x.flip(1), strict=True)(fenced(x, at_end)), x.flip(1))
