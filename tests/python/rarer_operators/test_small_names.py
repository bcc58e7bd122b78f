"""Operators that files hold under their own names, and the errors of all the rarer operators."""

import io
import math

import pytest
import torch

import tenon
from operands import LAYOUTS, check_all, defined, evaluate, function_of, sample, script
from oracle import duplicate, saving_compile_time
from pytorch_versions import errors_like


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


ARRANGEMENTS = lines("""
    x.ravel()
    torch.atleast_3d(x[0, 0, 0], x[0, 0, 0, 0], x)
    torch.atleast_2d(x[0, 0, 0])
    x.hsplit(3)
    x.vsplit([1])
    x.dsplit(2)
    torch.column_stack([x[0, 0, :, 0], x[0, 0]])
    x.fliplr()
    x.flipud()
    x.rot90()
    x.rot90(2, (1, -1))
    x.rot90(-1, (3, 0))
    x[0, 0].diag(1)
    x[0, 0, 0].diag(-2)
    x[0].diagflat()
    x.diag_embed(1, 0, 2)
    x.diagonal_scatter(x.diagonal(1, 2, 3).flip(0), 1, 2, 3)
    torch.linalg.diagonal(x, offset=-1)
    x.put(i, x[0, 0, 0, :3])
    x.clone().put_(-i, x[0, 0, 0, :3], accumulate=True)
    x.index_reduce(3, i, x[..., :3], 'mean')
    x.index_reduce(2, i, x[:, :, :3], 'amax', include_self=False)
    x.scatter_reduce(3, i.expand(2, 3, 4, 3), x, 'mean', include_self=False)
    x.isclose(x.flip(0), 0.5, 1)
""")
PRODUCTS = lines("""
    torch.kron(x[0, 0].clone(), x[1, 1].clone())
    torch.tensordot(x, x[0], ([3, 1], [2, 0]))
    torch.tensordot(x, x[0, :1], ([1], [0]))
    torch.inner(x, x[0, 0])
    torch.linalg.vecdot(x, x[0], dim=1)
    torch.linalg.matmul(x, x.mT)
    torch.linalg.cross(x, x.flip(0, 2), dim=1)
    x[0, 0].trace()
    x[0, 0, :, :1].addbmm(x[0], x[1].mT, beta=2, alpha=3)
    torch.dist(x, x[0], 3)
    x.abs().float_power(x[0])
    torch.float_power(2, x)
""")
LAYERS = lines("""
    F.bilinear(x[0, ..., :4], x[1], x[0], x[0, :, 0, 0])
    F.l1_loss(x, x.flip(0))
    F.smooth_l1_loss(x, x.flip(0), reduction='none', beta=0.5)
    F.smooth_l1_loss(x, x.flip(0), beta=0)
    F.huber_loss(x, x.flip(0), reduction='sum', delta=2)
    F.kl_div(x, x.flip(0).relu(), reduction='none')
    F.kl_div(x, -x.abs(), reduction='sum', log_target=True)
    F.binary_cross_entropy_with_logits(x, x.flip(0).sigmoid(), x[0], pos_weight=x[0, 0, 0])
    F.cross_entropy(x, x.flip(0).softmax(1), x[0, :, 0, 0], reduction='none', label_smoothing=0.2)
    F.cross_entropy(x[0, :, 0], i, x[0, 0, 0].abs(), ignore_index=3, label_smoothing=0.1)
    F.multi_margin_loss(x[0, :, 0], i, 2, 0.5, x[0, 0, 0], reduction='none')
    F.multilabel_margin_loss(x[0, :, 0], (i[:, None] - torch.arange(6)).clamp(min=-1))
    F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
    F.embedding(i, x[0, 0].clone(), max_norm=2.0)
    F.affine_grid(x[:, :2, 0, :3], (2, 1, 5, 1), align_corners=False)
    F.affine_grid(x[:, :, :, 0], (2, 1, 2, 3, 4), align_corners=True)
    F.interpolate(x, (3, 2), mode='bilinear', antialias=True)
    F.interpolate(x, scale_factor=(1.7, 0.4), mode='bicubic', antialias=True)
    F.pixel_shuffle(x[:, :0], 2)
    torch.linspace(x[0, 0, 0, 0], 3, 7)
    torch.logspace(i[0], x[0, 0, 0, 1], 4, 2)
""")


CAST = "graph(%x : Tensor):\n  %y : Tensor = aten::_cast_{}(%x)\n  return (%y)"


def operands(dtype=torch.float32, layout="contiguous"):
    return {"x": LAYOUTS[layout](sample(2, 3, 4, 6, dtype=dtype)), "i": torch.tensor([1, 3, 1])}


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "transposed"])
def test_layouts(layout):
    with saving_compile_time():
        check_all(ARRANGEMENTS + PRODUCTS + LAYERS, **operands(torch.float64, layout))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.bfloat16], ids=str)
def test_dtypes(dtype):
    values = operands(dtype)
    with saving_compile_time():
        check_all(defined(ARRANGEMENTS + PRODUCTS, **values), **values)


def test_a_file_with_all_of_them_needs_no_host():
    values = operands()
    function = function_of(ARRANGEMENTS + PRODUCTS + LAYERS, values)

    class Model(torch.nn.Module):
        def forward(self, x, i):
            return list(function(x, i).values())

    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), tuple(values.values())), file)
    with saving_compile_time():
        model = tenon.load(file.getvalue(), strict=True)
    torch.testing.assert_close(model(**values), Model()(**values))


@pytest.mark.parametrize("aligns", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_sampling(padding, aligns):
    volume, grid = sample(2, 3, 4, 1, 6).double(), sample(2, 3, 4, 5, 3).double()
    options = f"'{padding}', {aligns}"
    images = ["v[:, :, :, 0], g[:, 0, ..., :2]", "v[:, :, 0], g[:, 0, ..., 1:]"]
    expressions = [
        *(f"F.grid_sample({pair}, 'bicubic', {options})" for pair in images),
        *(
            f"F.grid_sample({pair}, '{mode}', {options})"
            for pair in [*images, "v, g"]
            for mode in ("bilinear", "nearest")
        ),
    ]
    with saving_compile_time():
        check_all(expressions, v=volume, g=grid)


def test_fake_quantisation():
    x = sample(4, 3, 50).transpose(0, 2)
    x[0, 0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    expressions = [
        "torch.fake_quantize_per_tensor_affine(x, 0.03, 100, 0, 255)",
        "torch.fake_quantize_per_tensor_affine(x, s[:1], z[:1], -8, 7)",
        "torch.fake_quantize_per_channel_affine(x, s, z, 1, -128, 127)",
    ]
    scales, zeros = torch.tensor([0.5, 0.01, 0.2]), torch.tensor([0, -3, 9], dtype=torch.int32)
    check_all(expressions, x=x, s=scales, z=zeros, exact=True)


@pytest.mark.parametrize("name", ["Byte", "Int", "Half", "Float"])
def test_casts_as_old_files_spell_them(name):
    graph, x = tenon.parse(CAST.format(name), strict=True), sample(3, 4).abs().t()
    expected = x.type(f"torch.{name}Tensor")
    torch.testing.assert_close(graph(x), expected, rtol=0, atol=0, check_stride=True)


def test_closeness_of_what_is_not_finite():
    x = torch.tensor([math.nan, math.inf, -math.inf, 0, 1e-9, 1, 1 + 1e-6])
    check_all(["x.isclose(x[:, None])", "x.isclose(x[:, None], equal_nan=True)"], x=x)
    close = torch.jit.CompilationUnit("def f(x, y):\n  return 2 if x.allclose(y) else 3\n").f
    compiled = tenon.jit(close, strict=True)
    assert [compiled(x[1:], x[1:] + shift) for shift in (0, 1)] == [2, 3]


# `x` is [3, 4], with elements of both signs.
REFUSED = lines("""
    cauchy(x, 0, 0)
    cauchy(x.long())
    geometric(x, 1.0)
    log_normal(x, 0, 0)
    rrelu(x, 0.5, 0.25)
    poisson(x)
    poisson(i)
    _standard_gamma(x.half())
    multinomial(x, 1)
    multinomial(x * 0, 2, True)
    multinomial(x.abs() / 0, 2)
    multinomial(x.abs(), 5)
    multinomial(x.abs(), 0, True)
    multinomial(i, 1)
    polygamma(-1, x)
    special_ndtri(x.half())
    igamma(i, i)
    gcd(x, x)
    kthvalue(x, 5)
    kthvalue(x, 0)
    median(x[:0], 0)
    median(x > 0)
    mode(x, 2)
    quantile(x, 1.5)
    quantile(x.long(), 0.5)
    quantile(x, 0.5, interpolation='cubic')
    searchsorted(x, x[:2])
    searchsorted(x[0], x, side='middle')
    searchsorted(x[0, :3], x, sorter=i)
    logcumsumexp(i, 0)
    nonzero_static(x, size=-1)
    hsplit(x, 3)
    dsplit(x, 1)
    fliplr(i)
    rot90(x, 1, [0, -2])
    diag(x[None])
    diag_embed(x, 0, 1, 1)
    diagonal_scatter(x, x[0])
    tensordot(x, x, [0], [1])
    tensordot(x, x, [0, 0], [0, 0])
    inner(x, x.t())
    linalg_cross(x, x)
    trace(i)
    addbmm(x, x[None], x[None])
    bilinear(x, x, x[None])
    isclose(x, x.double())
    isclose(x, x, -1.0)
    put(x, i * 4, x[:, 0])
    put(x, i, x[0])
    index_reduce(x, 0, i, x, 'amax')
    index_reduce(x, 0, i // 2, x, 'sum')
    embedding_renorm_(x, i, 1.0, 2.0)
    max_unpool2d(x[None, :, :1], i[None, :, None], [1, 3])
    smooth_l1_loss(x, x, 1, -1.0)
    huber_loss(x, x, 1, 0.0)
    cross_entropy_loss(x, i, None, 1, -100, 1.5)
    cross_entropy_loss(x, x, None, 1, 0)
    multi_margin_loss(x, i + 1)
    multi_margin_loss(x, i, 3)
    multilabel_margin_loss(x[0, :3], i)
    grid_sampler_3d(x[None, None, None], x[None, None, None], 0, 0, False)
    affine_grid_generator(x[None], [1, 1, 2, 2], False)
    linspace(x, 1, 3)
""")


@pytest.mark.parametrize("call", REFUSED)
def test_errors(call):
    values = {"x": torch.linspace(-2, 2, 12).view(3, 4), "i": torch.tensor([1, 3, 1])}
    with pytest.raises((RuntimeError, IndexError)) as eager:
        evaluate(f"aten.{call}", **duplicate(values))
    with saving_compile_time(), pytest.raises(errors_like(eager.type), match="aten::") as ours:
        script([f"return torch.ops.aten.{call}"], **values)(*values.values())
    assert ours.type in errors_like(eager.type)
