"""One call of each operator that computes a tensor, at a realistic size, as a line of Python.

Other names for an operator, and its forms in place, have no line of their own.
"""

import torch


def _indices(limit, *sizes):
    return lambda: torch.randint(limit, sizes)


def _floats(*sizes, scale=1.0):
    return lambda: torch.randn(sizes) * scale


# The tensors that a line may name.
OPERANDS = {
    **dict.fromkeys("xyz", _floats(512, 1024)),
    "p": lambda: torch.rand(512, 1024) * 0.98 + 0.01,
    "m": lambda: torch.rand(512, 1024) > 0.5,
    **dict.fromkeys("ij", _indices(30, 512, 1024)),
    **dict.fromkeys("vw", _floats(1024)),
    "rows": _indices(512, 512),
    "order": lambda: torch.randperm(512),
    "logits": _floats(32, 32_000),
    "ids": _indices(32_000, 1024, 40),
    "table": _floats(32_000, 128),
    "matrix": _floats(1024, 1024, scale=0.03),
    **dict.fromkeys("qk", _floats(2, 8, 512, 64)),
    "signal": _floats(4, 128, 2000),
    **dict.fromkeys(["image", "dy"], _floats(4, 64, 56, 56)),
    "grid": lambda: torch.rand(4, 56, 56, 2) * 2 - 1,
    "volume": _floats(2, 16, 16, 48, 48),
    "d": lambda: torch.rand(512, 1024, dtype=torch.float64) * 0.98 + 0.01,
    "h": lambda: torch.randn(512, 1024).bfloat16(),
    "pixels": lambda: torch.randint(256, (4, 3, 224, 224), dtype=torch.uint8),
    "c": lambda: torch.rand(64) + 0.5,
    "taps1": _floats(128, 128, 5, scale=0.04),
    "taps2": _floats(64, 64, 3, 3, scale=0.04),
    "taps3": _floats(16, 16, 3, 3, 3, scale=0.04),
    "taps7": _floats(64, 1, 7, 7, scale=0.1),
}


def _each(template, names):
    return [template.format(name) for name in names.split()]


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


FAMILIES = {
    "activations": [
        *_each("F.{}(x)", "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu"),
        *_each("F.{}(x)", "logsigmoid mish relu relu6 selu sigmoid silu softplus softshrink"),
        *["torch.logit(p)", "F.prelu(x, v)", "F.threshold(x, 0.5, 2.0)"],
    ],
    "dtypes": [
        *_each("d.{}()", "atanh cos erf erfinv exp exp2 lgamma log sqrt sum tan tanh"),
        *_each("h.{}()", "erf exp half sigmoid sum tanh"),
        *_each("i.{}()", "abs float max sum"),
        *["d**d", "d.cumsum(1)", "h + h", "h.softmax(1)", "i * j", "i**3", "i**j", "i.cumsum(1)"],
        *["pixels + pixels", "pixels // 3", "pixels.float()", "pixels.amax(1)", "pixels.flip(3)"],
        *["m.sum()", "m & m.flip(0)", "x.long()", "x.bfloat16()", "x.to(torch.uint8)"],
    ],
    "creation": _lines("""
        torch.arange(500_000) + rows[0]
        torch.eye(1024) * v
        torch.linspace(0, 1, 500_000) * v[0]
        torch.logspace(0, 1, 500_000) * v[0]
        torch.tril_indices(512, 512) + rows[0]
        torch.zeros_like(x)
    """),
    "arithmetic": [
        *_each("x.{}()", "abs asinh atan ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac"),
        *_each("x.{}()", "frexp lgamma neg reciprocal round sign sin sinc sinh square tan tanh"),
        *_each("p.{}()", "acos asin atanh erfinv log log10 log1p log2 rsqrt sqrt trunc"),
        *_each("x.{}(p)", "add atan2 copysign div floor_divide fmod heaviside hypot logaddexp"),
        *_each("x.{}(p)", "logaddexp2 mul nextafter remainder sub xlogy"),
        *_each("x.{}(y, p)", "addcdiv addcmul lerp"),
        *["(p + 1).acosh()", "p**x", "x**3", "x.ldexp(i)", "(p * 5e5).sin()", "i // 7", "i % 7"],
        *["2**x", "p**0.3", "x.round(decimals=2)", "(p * 1e9).cos()", "(p * 50).lgamma()"],
        "i // (j + 1)",
    ],
    "special": [
        *_each("torch.special.{}(x)", "digamma erfcx i0 i0e i1 i1e log_ndtr spherical_bessel_j0"),
        *_each("torch.special.bessel_{}(p * 9)", "j0 j1 y0 y1"),
        *_each("torch.special.{}(p)", "modified_bessel_k0 ndtri scaled_modified_bessel_k1"),
        *_each("torch.special.{}(x, 5)", "chebyshev_polynomial_t legendre_polynomial_p"),
        *_each("torch.special.{}(x, i)", "chebyshev_polynomial_t hermite_polynomial_he"),
        *_each("torch.special.{}(p, i)", "laguerre_polynomial_l shifted_chebyshev_polynomial_u"),
        *["x.polygamma(1)", "p.polygamma(3)", "torch.special.zeta(p + 1, p)", "d.digamma()"],
        *["torch.special.zeta(d + 1, d)", "p.igamma(x.abs())", "(p * 200).igammac(y * 9 + 100)"],
        *_each("torch.special.{}(p, i + 20)", "hermite_polynomial_he legendre_polynomial_p"),
        "torch.special.chebyshev_polynomial_u(p + 0.5, i + 20)",
        *["i.gcd(j)", "i.lcm(j)"],
    ],
    "logic": [
        *_each("x.{}(y)", "eq fmax fmin le lt maximum minimum ne"),
        *_each("x.{}()", "isfinite isinf isnan nan_to_num signbit tril triu"),
        *_each("i {} j", "& | ^ << >>"),
        *["~i", "m.logical_xor(x)", "x.clamp(-1, 1)", "x.masked_fill(m, 0)", "x.where(m, y)"],
        "x.isclose(y)",
    ],
    "reductions": [
        *_each("x.{}()", "argmax max mean norm std sum"),
        *_each("x.{}(1)", "amax argmax count_nonzero logsumexp max mean prod sum var"),
        *_each("x.{}(0)", "amax argmax logsumexp max mean prod sum var"),
        *["x.aminmax(dim=1)", "x.nansum(1)", "x.nanmean(1)", "x.dist(y)", "matrix.trace()"],
        *_each("x.{}", "cummax(1) cummin(0) logcumsumexp(1) logcumsumexp(0)"),
        *["m.all(1)", "m.any(0)", "image.sum((0, 2, 3))"],
        *["logits.cumsum(1)", "x.cumsum(0)", "(p + 0.5).cumprod(1)"],
        *["(x / 64 + 1).cumprod(1)", "(p + 0.5).cumprod(0)", "x.flatten().cumsum(0)"],
        *["x.norm(1, 1)", "x.norm(3, 1)", "x.norm(torch.inf, 1)", "torch.var_mean(x, 1)"],
        *[
            "m.all()",
            "m.any()",
            "grid.sum(3)",
            "grid.argmax(3)",
            "image.amax(1)",
            "image.argmax(1)",
        ],
    ],
    "copies": _lines("""
        x.clone()
        x.half()
        x.T.contiguous()
        image.contiguous(memory_format=torch.channels_last)
        torch.cat([x, y], 1)
        torch.stack([x, y], 2)
        x.diff()
        x.rot90()
        v.diag()
        x.diagonal_scatter(v[:512])
        x.flip(1)
        x.roll(5, 1)
        x.repeat(2, 2)
        x.repeat_interleave(2, 1)
        x.select_scatter(v, 0, 3)
        x[:, ::2].contiguous()
        image.permute(0, 2, 3, 1)[..., :3].contiguous()
        x.slice_scatter(y[:, :100], 1, 0, 100)
        torch.full_like(x, 2)
        F.pad(image, (1, 1, 1, 1))
        F.pad(image, (1, 1, 1, 1), "reflect")
        F.pad(image, (1, 1, 1, 1), "replicate")
        F.pad(image, (1, 1, 1, 1), "circular")
        F.channel_shuffle(image, 4)
        F.pixel_shuffle(image, 2)
        F.pixel_unshuffle(image, 2)
        F.unfold(image, 3)
        F.fold(signal[:, :, :1600], 80, 2, stride=2)
    """),
    "indexing": _lines("""
        F.embedding(ids[:128], table)
        F.embedding_bag(ids, table, mode="sum")
        F.embedding_bag(ids, table, mode="max")
        F.embedding_bag(ids, table, mode="mean")
        F.embedding_bag(ids.flatten(), table, torch.arange(0, 40_960, 40), mode="sum")
        F.embedding_bag(ids, table, mode="sum", per_sample_weights=matrix[:, :40])
        x.gather(1, i)
        x.gather(0, i)
        x.take_along_dim(i, 1)
        x[rows, order]
        x[rows]
        x[:, rows]
        x.index_select(1, rows)
        x.take(ids)
        F.one_hot(rows, 1024)
        x.index_add(0, rows, y)
        x.index_copy(0, order, y)
        x.index_fill(0, rows, 1)
        x.index_put((rows,), y, accumulate=True)
        x.scatter(1, i, 1.0)
        x.scatter_add(1, i, y)
        x.scatter_reduce(1, i, y, "amax")
        x.index_reduce(0, rows, y, "amax")
        x.index_reduce(0, rows, y, "mean")
        x.put(ids, matrix[:, :40], accumulate=True)
        x.masked_scatter(m, y)
        torch.searchsorted(p.cumsum(1), y.abs() * 200)
        torch.bucketize(x, torch.linspace(-2, 2, 100))
        torch.isin(ids, ids[:500] * 2)
    """),
    "searching": _lines("""
        x.sort(stable=True)
        logits.sort(stable=True, descending=True)
        logits.topk(50).values
        m.nonzero()
        x.masked_select(m)
        x[m[:, 0]]
        x[m]
        (x > 3).nonzero()
        x.argsort(dim=0, stable=True)
        x.topk(5).values
        v.repeat_interleave(i[0])
        m.nonzero_static(size=200_000)
        x.median()
        x.median(1)
        x.unfold(1, 7, 4).median(2)
        x.kthvalue(100).values
        i.mode().values
        x.quantile(0.9, 1)
    """),
    "norms": _lines("""
        x.softmax(1)
        x.softmax(0)
        logits.log_softmax(1)
        F.layer_norm(x, [1024], v, w)
        F.rms_norm(x, [1024], v)
        F.batch_norm(image, c, c, c, c)
        F.batch_norm(image, None, None, c, c, training=True)
        F.group_norm(image, 8, c, c)
        F.instance_norm(image)
        F.cosine_similarity(x, y)
        F.pairwise_distance(x, y)
        torch.cdist(x[:, :64], y[:, :64], p=1)
        torch.cdist(x[:, :64], y[:, :64])
        torch._weight_norm(matrix, v[:, None])
        F.normalize(x)
        image.softmax(1)
        grid.softmax(3)
        F.nll_loss(x, rows)
        F.cross_entropy(image, i.view(-1)[:12_544].view(4, 56, 56))
        F.pdist(x[:, :64].contiguous())
        F.binary_cross_entropy(p, p.flip(0))
        F.cross_entropy(x, rows)
        F.mse_loss(x, y)
        F.soft_margin_loss(x, y)
        F.smooth_l1_loss(x, y)
        F.kl_div(x, p, reduction="sum")
        F.binary_cross_entropy_with_logits(x, p)
        F.cross_entropy(x, p)
        F.cross_entropy(x, rows, label_smoothing=0.1)
        F.multi_margin_loss(x, rows)
        F.multilabel_margin_loss(x, i - 1)
    """),
    "products": _lines("""
        x @ matrix
        F.linear(x, matrix, v)
        F.linear(x[:4], matrix, v)
        x[:4] @ matrix
        matrix @ v
        v @ matrix
        x.flatten() @ y.flatten()
        torch.outer(v, w)
        torch.kron(x[:32, :32].clone(), y[:32, :32].clone())
        torch.tensordot(q, k, ([0, 2], [0, 2]))
        torch.addbmm(v[:64], q[0].mT, k[0])
        torch.linalg.cross(x[:, :1023].unflatten(1, (-1, 3)), y[:, 1:].unflatten(1, (-1, 3)))
        F.bilinear(x[:, :64], y[:, :64], q[0, :, :64])
        q @ k.mT
        torch.einsum("bhid,bhie->bhde", q, k)
        F.scaled_dot_product_attention(q, k, k)
        F.scaled_dot_product_attention(q, k, k, is_causal=True)
        F.scaled_dot_product_attention(q, k, k, m[:, :512])
    """),
    "convolutions": _lines("""
        F.conv1d(signal, taps1)
        F.conv1d(signal, taps1, dilation=4)
        F.conv2d(image, taps2, c, padding=1)
        F.conv2d(image, taps2, stride=2)
        F.conv2d(image, taps2[:3])
        F.conv2d(image.contiguous(memory_format=torch.channels_last), taps2[:3])
        F.conv2d(image[:, :3], taps2[:, :3])
        F.conv2d(image, taps2[:, :4], groups=16)
        F.conv2d(image, taps7, padding=3, groups=64)
        F.conv2d(image, taps7, groups=64)
        F.conv3d(volume, taps3)
        F.conv_transpose1d(signal, taps1[:, :1], stride=4)
        F.conv_transpose2d(image, taps2, stride=2)
        F.conv_transpose2d(image, taps2[:, :3], stride=2)
    """),
    "images": _lines("""
        F.max_pool1d(signal, 2)
        F.max_pool2d(image, 3, 2, 1)
        F.max_pool2d(image, 2, return_indices=True)
        F.max_pool3d(volume, 2)
        F.avg_pool1d(signal, 5, 1)
        F.avg_pool2d(image, 3, 1, 1)
        F.avg_pool3d(volume, 2)
        F.adaptive_avg_pool2d(image, 1)
        F.adaptive_avg_pool2d(image, 6)
        F.adaptive_avg_pool2d(image, 7)
        F.adaptive_avg_pool1d(signal, 300)
        F.adaptive_avg_pool3d(volume, 5)
        F.adaptive_max_pool2d(image, 6)
        F.adaptive_max_pool2d(image, 1)
        F.interpolate(signal, scale_factor=2)
        F.interpolate(volume, scale_factor=2)
        F.interpolate(image, 75, mode="nearest-exact")
        F.grid_sample(image, grid, "nearest", align_corners=False)
        F.interpolate(image, scale_factor=2)
        F.interpolate(image, 75)
        F.interpolate(signal, scale_factor=2, mode="linear")
        F.interpolate(image, scale_factor=2, mode="bilinear")
        F.interpolate(image, 75, mode="bicubic")
        F.interpolate(volume, scale_factor=2, mode="trilinear")
        F.grid_sample(image, grid, align_corners=False)
        F.grid_sample(image, grid * 2, padding_mode="reflection", align_corners=False)
        F.grid_sample(image, grid, "bicubic", align_corners=False)
        F.grid_sample(volume, volume[:, :3].movedim(1, 4).tanh(), align_corners=False)
        F.affine_grid(grid[:, 0, :3].mT, [4, 3, 224, 224], align_corners=False)
        F.interpolate(image, 20, mode="bilinear", antialias=True)
        F.interpolate(pixels.float(), 160, mode="bicubic", antialias=True)
        F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2)
    """),
    "gradients": [
        *_each("aten.{}_backward(x, y)", "gelu hardsigmoid hardswish mish sigmoid silu tanh"),
        *_lines("""
            aten.threshold_backward(x, y, 0)
            aten.elu_backward(x, 1, 1, 1, False, y)
            aten.glu_backward(x[:, :512], y, 1)
            aten.softplus_backward(x, y, 1, 20)
            aten.mse_loss_backward(v[0], x, y, 1)
            aten.select_backward(x, [4, 512, 1024], 0, 1)
            aten._adaptive_avg_pool2d_backward(dy[..., :6, :6], image)
            aten.upsample_bicubic2d_backward(dy, [56, 56], [4, 64, 28, 28], False)
            aten._softmax_backward_data(x, p, 1, torch.float32)
            aten._log_softmax_backward_data(x, -p, 1, torch.float32)
            aten.embedding_dense_backward(x, rows, 2000, -1, False)
            aten.slice_backward(x, [512, 2048], 1, 0, 1024, 1)
            aten.avg_pool2d_backward(dy, image, [3], [1], [1], False, True, None)
            aten.upsample_nearest2d_backward(dy, [56, 56], [4, 64, 28, 28])
            aten.upsample_bilinear2d_backward(dy, [56, 56], [4, 64, 28, 28], False)
            aten.native_batch_norm_backward(dy, image, c, None, None, c, c, True, 1e-5, [True] * 3)
            aten.convolution_backward(dy, image, taps2, [64], *[[1]] * 3, False, [0], 1, [True] * 3)
        """),
    ],
}
