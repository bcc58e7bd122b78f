"""Operators that pick elements by the values of another tensor."""

import pytest
import torch

import tenon
from operands import DTYPES, FLOATS, LAYOUTS, check_all, sample
from oracle import compare


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, target):
    x = LAYOUTS[layout](sample(2, 3, 4, 5))
    expressions = ["x.index_select(1, i)", "x.index_select(-1, i[::2])", "x.index_select(1, i[0])"]
    expressions += ["x.index_select(3, i[:0])", "x.gather(1, j)", "x.gather(3, j[:, :2].mT.mT)"]
    j = torch.randint(3, x.shape).transpose(0, 1).contiguous().transpose(0, 1)
    check_all(expressions, x=x, i=torch.randint(3, (7,)), j=j, exact=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    expressions = ["x.index_select(0, i[0].int())", "x.gather(1, i)", "F.embedding(i, x)"]
    expressions += ["x[i - 5]", "x[:, i]", "x[i[1, :4, None], i[0]]"]
    check_all(expressions, x=sample(5, 19, dtype=dtype), i=torch.randint(5, (4, 11)), exact=True)


def test_no_dimensions(target):
    expressions = ["x.index_select(0, i)", "x.gather(0, i)", "x.gather(0, i.expand(3))"]
    check_all(expressions, x=sample(), i=torch.tensor(0), exact=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_losses(dtype):
    expressions = [
        "F.cross_entropy(x, classes)",
        "F.cross_entropy(x, classes, w, ignore_index=2, reduction='none')",
        "F.nll_loss(x, classes, w, reduction='sum')",
    ]
    x, w = sample(9, 5, dtype=dtype), torch.rand(5).to(dtype)
    check_all(expressions, x=x, classes=torch.arange(9) % 5, w=w)


@pytest.mark.parametrize("bad", [-1, 4, 2**62])
@pytest.mark.parametrize("function", [torch.index_select, torch.gather])
def test_a_bad_index_fails_only_its_own_call(function, bad, target):
    def pick(x, index):
        return function(x, 0, index) * 2

    compiled = tenon.jit(pick, strict=True)
    x, good = sample(4), torch.tensor([3, 0, 1])
    compare(compiled, pick, (x, good))
    with pytest.raises((IndexError, RuntimeError)) as eager:
        pick(x, torch.tensor([3, bad, 1]))
    with pytest.raises(eager.type, match="out of range"):
        compiled(x, torch.tensor([3, bad, 1]))
    compare(compiled, pick, (x, good))
