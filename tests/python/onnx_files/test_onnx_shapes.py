"""Shapes that are computed as tensors, and what each opset means by the same operator."""

import numpy as np
import pytest

import tenon
from onnx_models import assert_same, check, load, model_of, node, normal, second_opinion

X = normal(2, 6, 8)


def launches_of(loaded, *inputs):
    before = tenon.stats()
    loaded(*inputs)
    after = tenon.stats()
    assert after["traces"] == before["traces"]
    return sum(after[kind] - before[kind] for kind in ("kernel_launches", "interpreted_launches"))


def test_arithmetic_on_shapes_launches_nothing():
    nodes = [
        node("Exp", ["x"], ["e"]),
        node("Shape", ["e"], ["shape"]),
        node("Gather", ["shape", "last"], ["width"]),
        node("Cast", ["width"], ["real"], to=1),
        node("Sqrt", ["real"], ["root"]),
        node("Div", ["width", "two"], ["half"]),
        node("Unsqueeze", ["half", "zeros"], ["halves"]),
        node("Slice", ["shape", "zeros", "rest"], ["front"]),
        node("Concat", ["front", "rest", "halves"], ["sizes"], axis=0),
        node("Reshape", ["e", "sizes"], ["heads"]),
        node("Div", ["heads", "root"], ["y"]),
    ]
    weights = {"last": -1, "two": 2, "zeros": [0], "rest": [-1]}
    assert launches_of(check(nodes, {"x": X}, weights=weights), X) == 1


def test_a_norm_and_a_gelu_in_pieces_are_one_kernel():
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("Pow", ["centred", "two"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        node("Sqrt", ["variance"], ["deviation"]),
        node("Div", ["centred", "deviation"], ["normed"]),
        node("Erf", ["normed"], ["erf"]),
        node("Mul", ["normed", "erf"], ["y"]),
    ]
    loaded = check(nodes, {"x": X}, weights={"two": np.float32(2)}, opset=11)
    assert launches_of(loaded, X) == 1


def test_sizes_from_an_input_follow_its_values():
    inputs = {"x": X, "sizes": np.array([12, 8])}
    model = model_of([node("Reshape", ["x", "sizes"], ["y"])], inputs)
    loaded = load(model)
    for sizes in ([12, 8], [8, 12], [0, -1], [12, 8]):
        inputs["sizes"][:] = sizes
        assert_same(loaded(*inputs.values()), second_opinion(model, inputs)[0])


def test_sizes_that_depend_on_data():
    nodes = [
        node("ReduceSum", ["counts"], ["total"], keepdims=0),
        node("Range", ["zero", "total", "one"], ["y"]),
    ]
    counts = np.ones(500, "int64")
    loaded = load(model_of(nodes, {"counts": counts}, weights={"zero": 0, "one": 1}))
    for factor in (1, 3, 0, 1):
        assert_same(loaded(counts * factor), np.arange(500 * factor))


# fmt: off
OLDER = [
    (7, node("Slice", ["x"], ["y"], starts=[1, -3], ends=[2**62, -1], axes=[1, 2])),
    (7, node("Clip", ["x"], ["y"], min=-0.5)),
    (11, node("Softmax", ["x"], ["y"])),
    (11, node("LogSoftmax", ["x"], ["y"], axis=-2)),
    (11, node("Hardmax", ["x"], ["y"], axis=1)),
    (13, node("Softmax", ["x"], ["y"], axis=1)),
    (11, node("Unsqueeze", ["x"], ["y"], axes=[-1, 0])),
    (11, node("Split", ["x"], ["z", "y"], axis=2, split=[3, 5])),
    (13, node("Split", ["x"], ["z", "t", "y"], axis=1)),
    (18, node("Split", ["x"], ["z", "t", "y"], axis=2, num_outputs=3)),
    (11, node("ReduceSum", ["x"], ["y"], axes=[0, -1], keepdims=0)),
    (13, node("ReduceSum", ["x"], ["y"], noop_with_empty_axes=1)),
    (13, node("ReduceLogSumExp", ["x"], ["y"], axes=[1])),
    (9, node("Flatten", ["x"], ["y"], axis=0)),
]
# fmt: on


@pytest.mark.parametrize(("opset", "only"), OLDER, ids=[f"{n.op_type}-{v}" for v, n in OLDER])
def test_each_opset_keeps_its_meaning(opset, only):
    check([only], {"x": X}, opset=opset)


def test_the_logarithm_of_a_total_keeps_small_terms():
    x = np.array([[0, -20, -20], [0, 0, -20], [-np.inf] * 3, [np.inf, 0, 1]], "float32")
    small = np.exp(-20.0)
    expected = np.array([2 * small, np.log(2), -np.inf, np.inf], "float32")
    pieces = [
        node("Exp", ["x"], ["e"]),
        node("ReduceSum", ["e"], ["total"], axes=[1], keepdims=0),
        node("Log", ["total"], ["y"]),
    ]
    for nodes in (pieces, [node("ReduceLogSumExp", ["x"], ["y"], axes=[1], keepdims=0)]):
        got = load(model_of(nodes, {"x": x}, opset=11))(x)
        np.testing.assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("only", "weight", "message"),
    [
        ("Reshape", [5, -1], "node 'y'.*Reshape"),
        ("Gather", [2], "out of (range|bounds)"),
        ("Expand", [3, 6, 8], "node 'y'.*Expand"),
        ("Add", [1], "the same dtype"),
    ],
)
def test_operands_that_do_not_fit_are_named(only, weight, message):
    loaded = load(model_of([node(only, ["x", "w"], ["y"])], {"x": X}, weights={"w": weight}))
    with pytest.raises((RuntimeError, IndexError, ValueError), match=message):
        loaded(X)


@pytest.mark.parametrize("opset", [7, 10])
def test_an_old_clip_has_finite_bounds_by_default(opset):
    x = np.array([np.inf, -np.inf, 1], "float32")
    check([node("Clip", ["x"], ["y"])], {"x": x}, opset=opset)
