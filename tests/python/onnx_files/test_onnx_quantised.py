"""ONNX's quantised operators, and ONNX Runtime's own."""

import numpy as np
import pytest
from onnx import TensorProto, helper, load_from_string, shape_inference
from onnxruntime import quantization

import tenon
from onnx_models import (
    assert_same,
    check,
    load,
    model_of,
    node,
    normal,
    results_of,
    second_opinion,
)

BYTES = ["uint8", "int8"]


def codes(dtype, *sizes):
    limits = np.iinfo(dtype)
    return np.asarray(
        np.random.default_rng(sizes).integers(limits.min, limits.max, sizes, dtype, endpoint=True)
    )


def scales(*sizes):
    return np.asarray(np.random.default_rng(sizes).uniform(0.01, 0.02, sizes), "float32")


def microsoft(kind, inputs, outputs=("y",), **attributes):
    return node(kind, inputs, outputs, domain="com.microsoft", **attributes)


def run(nodes, inputs, weights=None):
    return load(model_of(nodes, inputs, weights=weights))(*inputs.values())


def assert_near(nodes, inputs, weights):
    """A value that is half way between two codes may round either way."""
    model = model_of(nodes, inputs, weights=weights)
    (got,), (expected,) = results_of(load(model), inputs), second_opinion(model, inputs)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert np.abs(got.astype(int) - expected).max() <= 1
    assert np.mean(got != expected) < 0.02


def with_nibbles(model, **weights):
    """Adds weights of int4 or uint4, from arrays of int8 or uint8."""
    model = load_from_string(model)
    for name, w in weights.items():
        kind = TensorProto.INT4 if w.dtype == "int8" else TensorProto.UINT4
        model.graph.initializer.append(helper.make_tensor(name, kind, w.shape, w.ravel()))
    return model.SerializeToString()


# ---- Codes ----


@pytest.mark.parametrize(
    ("sizes", "attributes"),
    [((), {}), ((1,), {}), ((10,), {"axis": -2}), ((3, 3, 4), {"block_size": 4})],
)
@pytest.mark.parametrize("dtype", [*BYTES, "int16"])
def test_there_and_back(dtype, sizes, attributes):
    nodes = [
        node("QuantizeLinear", ["x", "s", "z"], ["q"], **attributes),
        node("DequantizeLinear", ["q", "s", "z"], ["y"], **attributes),
    ]
    weights = {"s": scales(*sizes), "z": codes(dtype, *sizes)}
    check(nodes, {"x": normal(3, 10, 4)}, ["q", "y"], weights)


def test_halves_round_to_even_before_the_zero_point_is_added():
    x = np.array([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf, 1e30], "float32")
    nodes = [node("QuantizeLinear", ["x", "s", "z"], ["y"])]
    y = run(nodes, {"x": x}, {"s": np.float32(1), "z": np.uint8(3)})
    assert y.tolist() == [3, 5, 5, 3, 255, 0, 255]


def test_other_ranges_take_the_same_plan():
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["q", "s", "z"]),
        node("MatMulInteger", ["q", "w", "z"], ["y"]),
    ]
    x = normal(9, 40)
    model = model_of(nodes, {"x": x}, ["q", "s", "z", "y"], {"w": codes("int8", 40, 24) // 2})
    loaded = load(model)
    loaded(x)
    traces = tenon.stats()["traces"]
    for inputs in ({"x": x}, {"x": x * 7 + 2}, {"x": -abs(x)}, {"x": x * 0}):
        assert_same(results_of(loaded, inputs), second_opinion(model, inputs))
    assert tenon.stats()["traces"] == traces


# ---- Matrix products ----


@pytest.mark.parametrize("are_frozen", [True, False])
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize("left", BYTES)
def test_integer_products_are_exact(left, right, are_frozen):
    a, b = codes(left, 2, 13, 70), codes(right, 70, 19)
    a[0, 0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).max
    inputs = {"a": a, "az": codes(left, 2, 13, 1)}
    weights = {"b": b, "bz": codes(right, 19)}
    nodes = [node("MatMulInteger", ["a", "b", "az", "bz"], ["y"])]
    got = run(nodes, inputs, weights) if are_frozen else run(nodes, inputs | weights)
    assert_same(got, (a.astype("int32") - inputs["az"]) @ (b.astype("int32") - weights["bz"]))


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize("length", [7, 256])
@pytest.mark.parametrize("largest", [64, 65])
def test_reduced_weights_do_not_saturate(largest, length, rows):
    a, b = codes("uint8", rows, length), codes("int8", length, 70) // 2
    a[0], b[:, 0], b[:, 1] = 255, largest, -largest
    got = run([node("MatMulInteger", ["a", "b"], ["y"])], {"a": a}, {"b": b})
    assert_same(got, a.astype("int32") @ b)


def test_a_vector_of_zero_points_goes_with_the_rows():
    a, b, zero = codes("uint8", 5, 5), codes("int8", 5), codes("uint8", 5)
    got = run([node("MatMulInteger", ["a", "b", "z"], ["y"])], {"a": a, "b": b, "z": zero})
    assert_same(got, (a.astype("int32") - zero[:, None]) @ b)


def factors(b_sizes, columns):
    """ONNX Runtime's sums can saturate with weights of more than 7 bits."""
    return {
        "as": scales(),
        "az": np.uint8(120),
        "b": codes("int8", *b_sizes) // 2,
        "bs": scales(columns),
        "bz": codes("int8", columns) // 16,
    }


RESULT = {"ys": np.float32(0.05), "yz": np.uint8(101)}


def test_linear_product_with_a_scale_for_each_column():
    weights = factors((32, 20), 20) | RESULT
    nodes = [node("QLinearMatMul", ["a", *weights], ["y"])]
    assert_near(nodes, {"a": codes("uint8", 2, 9, 32)}, weights)


def test_gemm():
    inputs = {"a": codes("uint8", 32, 9)}
    weights = factors((20, 32), 20) | {"c": codes("int16", 20).astype("int32")}
    attributes = {"transA": 1, "transB": 1, "alpha": 0.5}
    check([microsoft("QGemm", ["a", *weights], **attributes)], inputs, weights=weights)
    weights |= RESULT
    assert_near([microsoft("QGemm", ["a", *weights], **attributes)], inputs, weights)


@pytest.mark.parametrize("sizes", [(2, 9, 32), (32,)])
def test_products_that_give_floats(sizes):
    weights = factors((32, 20), 20) | {"c": normal(20)}
    nodes = [
        microsoft("MatMulIntegerToFloat", ["a", "b", "as", "bs", "az", "bz", "c"]),
        microsoft("DynamicQuantizeMatMul", ["x", "b", "bs", "bz", "c"], ["dynamic"]),
    ]
    check(nodes, {"a": codes("uint8", *sizes), "x": normal(*sizes)}, ["y", "dynamic"], weights)


# ---- Layers ----

GEOMETRIES = [
    ((2, 6, 9, 8), (10, 6, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((1, 16, 7, 7), (16, 1, 3, 3), {"auto_pad": "SAME_LOWER", "group": 16}),
    ((1, 12, 30), (20, 6, 5), {"pads": [4, 4], "dilations": [2], "group": 2}),
]


@pytest.mark.parametrize(("image", "kernel", "attributes"), GEOMETRIES)
@pytest.mark.parametrize("dtype", BYTES)
def test_integer_convolutions_are_exact(dtype, image, kernel, attributes):
    inputs = {"x": codes("uint8", *image), "xz": np.array(77, "uint8")}
    weights = {"w": codes(dtype, *kernel), "wz": codes(dtype, kernel[0])}
    nodes = [node("ConvInteger", ["x", "w", "xz", "wz"], ["y"], **attributes)]
    got = run(nodes, inputs, weights)
    steps = {
        "x": inputs["x"] - np.float32(77),
        "w": (weights["w"].T - weights["wz"].astype("float32")).T,
    }
    (sums,) = second_opinion(model_of([node("Conv", [*"xw"], ["y"], **attributes)], steps), steps)
    assert_same(got, sums.astype("int32"))


@pytest.mark.parametrize(("image", "kernel", "attributes"), GEOMETRIES)
def test_linear_convolution(image, kernel, attributes):
    weights = factors(kernel, kernel[0]) | RESULT | {"c": codes("int8", kernel[0]).astype("int32")}
    weights["bz"] *= 0
    nodes = [node("QLinearConv", ["a", *weights], ["y"], **attributes)]
    assert_near(nodes, {"a": codes("uint8", *image)}, weights)


@pytest.mark.parametrize("columns", [(), (32,)])
def test_lstm(columns):
    weights = {"w": codes("int8", 2, 12, 32) // 2, "r": codes("int8", 2, 8, 32) // 2}
    weights |= {"b": normal(2, 64), "ws": scales(2, *columns), "rs": scales(2, *columns) / 2}
    weights["z"] = np.zeros((2, *columns), "int8")
    names = ["x", "w", "r", "b", "", "", "", "", "ws", "z", "rs", "z"]
    outputs = ["y", "h", "c"]
    lstm = microsoft(
        "DynamicQuantizeLSTM", names, outputs, direction="bidirectional", hidden_size=8
    )
    check([lstm], {"x": normal(4, 2, 12)}, outputs, weights)


# ---- Blocks ----


@pytest.mark.parametrize(
    ("bits", "length", "zeros"),
    [(4, 96, None), (4, 96, "packed"), (4, 70, "packed"), (4, 96, "floats"), (8, 96, "packed")],
)
def test_product_with_blocks(bits, length, zeros):
    weights = {"b": codes("uint8", 20, 3, 4 * bits), "s": scales(20 * 3)}
    if zeros:
        weights["z"] = normal(20, 3) if zeros == "floats" else codes("uint8", 20, -(-3 * bits // 8))
    names = ["x", "b", "s", "z" if zeros else "", "", "c"]
    nodes = [microsoft("MatMulNBits", names, K=length, N=20, bits=bits, block_size=32)]
    check(nodes, {"x": normal(2, 3, length)}, weights=weights | {"c": normal(20)}, tolerance=1e-4)


INDICES = {"i": np.array([[3, -1], [0, 3]])}


@pytest.mark.parametrize("has_zeros", [True, False])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_from_packed_bytes(bits, has_zeros):
    weights = {"w": codes("uint8", 7, 6 * bits), "s": scales(7, 3)}
    weights |= {"z": codes("uint8", 7, -(-3 * bits // 8))} if has_zeros else {}
    names = ["w", "i", "s", "z" if has_zeros else ""]
    nodes = [microsoft("GatherBlockQuantized", names, bits=bits, block_size=16)]
    check(nodes, INDICES, weights=weights)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", BYTES)
def test_gather_from_nibbles(dtype, axis):
    nodes = [microsoft("GatherBlockQuantized", [*"wisz"], block_size=16, gather_axis=axis)]
    model = model_of(nodes, INDICES, weights={"s": scales(7, 3)})
    model = with_nibbles(model, w=codes(dtype, 7, 40) >> 4, z=codes(dtype, 7, 3) >> 4)
    assert_same(results_of(load(model), INDICES), second_opinion(model, INDICES))


def test_product_with_dequantised_nibbles():
    nodes = [
        node("DequantizeLinear", ["w", "s"], ["d"], axis=0, block_size=32),
        node("MatMul", ["x", "d"], ["y"]),
    ]
    inputs = {"x": normal(3, 64)}
    model = model_of(nodes, inputs, weights={"s": scales(2, 20)})
    model = with_nibbles(model, w=codes("int8", 64, 20) >> 4)
    assert_same(results_of(load(model), inputs), second_opinion(model, inputs))


# ---- Operators that work in floats ----

X, OTHER, Y = ["x", "xs", "xz"], ["b", "bs", "bz"], ["ys", "yz"]


@pytest.mark.parametrize(
    ("kind", "names", "attributes"),
    [
        ("Add", X + OTHER + Y, {}),
        ("Mul", X + OTHER + Y, {}),
        ("Sigmoid", X + Y, {}),
        ("LeakyRelu", X + Y, {"alpha": 0.2}),
        ("LeakyRelu", X + Y, {}),
        ("Concat", Y + X + OTHER, {"axis": 1}),
        ("GlobalAveragePool", X + Y, {}),
        ("GlobalAveragePool", X + Y, {"channels_last": 1}),
        ("AveragePool", X + Y, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("AveragePool", X + Y, {"kernel_shape": [2, 2], "channels_last": 1, "ceil_mode": 1}),
    ],
)
@pytest.mark.parametrize("dtype", BYTES)
def test_linear_operator(dtype, kind, names, attributes):
    middle = np.array(np.iinfo(dtype).max - 125, dtype)
    weights = {"xs": np.float32(0.0213), "bs": np.float32(0.0171), "ys": np.float32(0.0307)}
    weights |= {"xz": middle, "bz": middle + 9, "yz": middle + 4}
    weights |= {"b": codes(dtype, 2, 1, 5, 7)}
    weights = {name: w for name, w in weights.items() if name in names}
    nodes = [microsoft("QLinear" + kind, names, **attributes)]
    assert_near(nodes, {"x": codes(dtype, 2, 6, 5, 7)}, weights)


def test_where():
    x, mask = codes("uint8", 4, 6), normal(6) > 0
    weights = {"xs": np.float32(0.5), "bs": np.float32(1), "ys": np.float32(0.5), "b": np.uint8(7)}
    weights |= {"xz": np.uint8(3), "bz": np.uint8(2), "yz": np.uint8(3)}
    got = run(
        [microsoft("QLinearWhere", ["mask", *X, *OTHER, *Y])], {"x": x, "mask": mask}, weights
    )
    assert_same(got, np.where(mask, x, np.uint8(13)))


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(opset):
    weights = {"xs": scales(), "xz": np.uint8(9), "ys": np.float32(1 / 256), "yz": np.uint8(0)}
    nodes = [microsoft("QLinearSoftmax", X + Y, axis=1, opset=opset)]
    assert_near(nodes, {"x": codes("uint8", 20, 3, 4)}, weights)


# ---- Whole models ----


class Samples(quantization.CalibrationDataReader):
    def __init__(self, *inputs):
        self.left = iter(inputs)

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("style", ["QDQ", "QOperator", "dynamic"])
def test_what_the_quantiser_makes_runs_on_integers(style, tmp_path):
    nodes = [
        node("Conv", ["x", "k", "kb"], ["image"], pads=[1, 1, 1, 1]),
        node("Relu", ["image"], ["positive"]),
        node("MatMul", ["positive", "w"], ["rows"]),
        node("Flatten", ["rows"], ["flat"], axis=3),
        node("Gemm", ["flat", "g", "gb"], ["y"], transB=1),
    ]
    inputs = {"x": normal(1, 8, 6, 32)}
    weights = {"k": normal(16, 8, 3, 3), "kb": normal(16), "w": normal(32, 24)}
    weights |= {"g": normal(20, 24), "gb": normal(20)}
    plain = model_of(nodes, inputs, weights=weights)
    source, path = shape_inference.infer_shapes(load_from_string(plain)), tmp_path / "model.onnx"
    if style == "dynamic":
        quantization.quantize_dynamic(source, path, per_channel=True, reduce_range=True)
    else:
        form = quantization.QuantFormat[style]
        quantization.quantize_static(
            source, path, Samples(inputs), form, per_channel=True, reduce_range=True
        )
    loaded = tenon.load(path)
    (exact,), (theirs,) = second_opinion(plain, inputs), second_opinion(path.read_bytes(), inputs)
    error = np.linalg.norm(loaded(inputs["x"]) - exact)
    assert error <= 1.05 * np.linalg.norm(theirs - exact)
    assert tenon.explain(loaded, inputs["x"], kernels=True).count("int32 = reduce fma") == 3


def test_packed_weights_stay_packed():
    weights = {"b": codes("uint8", 256, 16, 16), "s": scales(256, 16)}
    nodes = [microsoft("MatMulNBits", [*"xbs"], K=512, N=256, block_size=32)]
    x = normal(1, 512)
    loaded = check(nodes, {"x": x}, weights=weights, tolerance=1e-4)
    assert "frozen 4-bit" in tenon.explain(loaded, x, kernels=True)


# ---- Bad input ----


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("DequantizeLinear", ["q", "s3"], ["y"]), "do not fit dimension 1"),
        (node("DequantizeLinear", ["q", "s3"], ["y"], axis=2), "out of range"),
        (node("DequantizeLinear", ["q", "x"], ["y"], block_size=2), r"of sizes \[4, 4\]"),
        (node("DequantizeLinear", ["q", "x"], ["y"], block_size=-1), "must be positive"),
        (node("DequantizeLinear", ["q", "s", "signed"], ["y"]), "same dtype"),
        (node("DequantizeLinear", ["x", "s"], ["y"]), "cannot be dequantised"),
        (node("QuantizeLinear", ["x", "s", "signed"], ["y"], output_dtype=2), "the zero point is"),
        (node("QuantizeLinear", ["x", "s"], ["y"], output_dtype=TensorProto.INT4), "int4"),
        (node("DynamicQuantizeLinear", ["q"], ["y", "a", "b"]), "must be float32"),
        (node("MatMulInteger", ["x", "q"], ["y"]), "int8 or uint8"),
        (node("MatMulInteger", ["q", "q"], ["y"]), "cannot be multiplied"),
        (node("MatMulInteger", ["q", "q", "q"], ["y"]), "do not fit the rows"),
        (microsoft("MatMulNBits", [*"xqs"], K=8, N=3, block_size=16), "attributes call for"),
        (microsoft("MatMulNBits", [*"xqs"], K=8, N=4, block_size=0), "block_size"),
        (microsoft("MatMulNBits", [*"xqs"], K=8, N=4, block_size=16, bits=3), "not of 3"),
        (microsoft("QLinearConcat", ["s", "signed", "q"], axis=0), "three for each piece"),
    ],
)
def test_bad_input_is_named(bad, message):
    weights = {"q": codes("uint8", 4, 8), "s": scales(), "s3": scales(3), "signed": np.int8(0)}
    with pytest.raises((RuntimeError, IndexError), match=message):
        run([bad], {"x": normal(4, 8)}, weights)
