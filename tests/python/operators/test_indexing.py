"""Operators that pick elements by the values of another tensor."""

import pytest
import torch

import tenon
from operands import DTYPES, FLOATS, LAYOUTS, check_all, sample, script
from oracle import compare, saving_compile_time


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


@pytest.mark.parametrize("layout", LAYOUTS)
def test_index_lays_its_result_out_as_eager_does(layout):
    expressions = ["x[:, i]", "x[:, i.T]", "x[:, i.int(), :, i[0]]", "x[:, i[:0]]"]
    expressions += ["x[:, i[:, :1], :, i[0] - 3]", "aten._unsafe_index(x, [None, i[::2]])"]
    x = LAYOUTS[layout](sample(2, 3, 4, 5))
    with saving_compile_time():
        check_all(expressions, x=x, i=torch.randint(3, (4, 6)), exact=True)


def test_more_indices_than_a_view_has_shifts(target):
    expressions = ["x[i, i - 1, :, 1 - i, i, i.flip(0), -i]"]
    expressions += ["x.index_put((i, 1 - i, i, i, -i, i), x[0, 0, 0, 0, 0, 0], True)"]
    check_all(expressions, x=sample(2, 3, 4, 2, 3, 2, 5), i=torch.randint(2, (9,)))


def test_take_and_one_hot(target):
    expressions = ["x.T.take(i - 7)", "x.take_along_dim(i)", "x.take_along_dim(i[:1] - 9, 1)"]
    expressions += ["x[:, :1].take_along_dim(i, 0)", "F.one_hot(i.T, 11)"]
    check_all(expressions, x=sample(3, 5), i=torch.randint(11, (3, 4)), exact=True)


@pytest.mark.parametrize(
    "lines",
    [
        ["return x[i[:1], x[0] > 0]"],
        ["return x[x[:, 0, 0] > -9, :, x[0, 0] > -9]"],
        ["return x[:, x[0] > 9]"],
        ["return F.one_hot(i * 2)"],
        ["m = x > 0", "x[m] = x[m] * 2", "return x"],
        ["x[:, x[0, :, 0] > 0] = x[0, 0] + 1", "return x"],
        ["return x.index_put([x[:, :, 0] > 0], x[0, 0], True)"],
        ["x[i[:1], x[1] > 0] = x[1][x[1] > 0]", "return x"],
    ],
    ids=" ".join,
)
def test_sizes_that_depend_on_values(lines):
    operands = {"x": sample(4, 3, 4), "i": torch.arange(3)}
    compiled = script(lines, **operands)
    scope = {"F": torch.nn.functional}
    exec("def eager(x, i):\n " + "\n ".join(lines), scope)
    for scale in 1, -1, 1:
        compare(compiled, scope["eager"], (operands["x"] * scale, operands["i"]), exact=True)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("x[i + 3]", IndexError),
        ("x[i, i[:2]]", IndexError),
        ("x[i.float()]", IndexError),
        ("x.take(i - 17)", IndexError),
        ("F.one_hot(i, 2)", RuntimeError),
        ("x[i[:1], i > 0]", IndexError),
        ("F.one_hot(i - 1)", RuntimeError),
        ("F.one_hot(i[:0])", RuntimeError),
    ],
)
def test_errors(expression, error):
    operands = {"x": sample(4, 4), "i": torch.arange(3)}
    with pytest.raises(error) as raised:
        script([f"return {expression}"], **operands)(*operands.values())
    assert raised.type is error
