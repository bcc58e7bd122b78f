"""Convolutions, pools, resizing, norms and recurrent layers, in forms that the node tests lack."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tenon
from onnx_models import assert_same, check, load, model_of, node, normal, results_of

IMAGE = normal(2, 4, 6, 9)


def floats(*numbers):
    return np.array(numbers, "float32")


def one_node(operator, x, weights=(), outputs=1, opset=21, **attributes):
    """The arguments of `check` and `model_of`. The weights are the node's other inputs."""
    named = {f"w{i}": weight for i, weight in enumerate(weights)}
    names = ["y", "y1", "y2"][:outputs]
    return [node(operator, ["x", *named], names, **attributes)], {"x": x}, names, named, opset


def check_by_reference(nodes, inputs, *rest):
    model = model_of(nodes, inputs, *rest)
    assert_same(results_of(load(model), inputs), ReferenceEvaluator(model).run(None, inputs))


def kernel_count(loaded, x):
    return int(re.search(r"(\d+) kernels?, 0 host", str(tenon.explain(loaded, x)))[1])


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
        ("Conv", {"pads": [4, 0, 1, 2], "dilations": [2, 1]}),
        ("ConvTranspose", {"pads": [5, 0, 1, 2], "strides": [2, 3], "output_padding": [1, 2]}),
        ("ConvTranspose", {"auto_pad": "SAME_LOWER", "strides": [2, 1]}),
        ("ConvTranspose", {"output_shape": [12, 19], "strides": [2, 2]}),
    ],
)
def test_convolutions_pad_each_end_apart(operator, attributes):
    check(*one_node(operator, IMAGE, [normal(4, 2, 3, 2), normal(4)], group=2, **attributes))


def test_a_batch_norm_and_constants_after_a_convolution_add_no_kernel():
    weights = {"w": normal(8, 4, 3, 3), "s": normal(8), "v": abs(normal(8)), "k": normal(8, 1, 1)}
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("BatchNormalization", ["c", "s", "s", "s", "v"], ["n"]),
        node("Mul", ["n", "k"], ["m"]),
        node("Add", ["m", "k"], ["y"]),
    ]
    alone = check(nodes[:1], {"x": IMAGE}, ["c"], {"w": weights["w"]})
    whole = check(nodes, {"x": IMAGE}, weights=weights, tolerance=1e-4)
    assert kernel_count(whole, IMAGE) == kernel_count(alone, IMAGE)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("MaxPool", {"outputs": 2, "storage_order": 1, "dilations": [1, 2], "strides": [2, 1]}),
        ("MaxPool", {"outputs": 2}),
        ("AveragePool", {"strides": [2, 3], "ceil_mode": 1, "count_include_pad": 1}),
        ("AveragePool", {"dilations": [2, 1]}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pools_pad_each_end_apart(operator, attributes):
    check(*one_node(operator, IMAGE, kernel_shape=[3, 4], pads=[2, 0, 0, 3], **attributes))


@pytest.mark.parametrize(
    ("operator", "opset", "mode", "scales"),
    [
        ("Upsample", 9, "nearest", (2, 4 / 3)),
        ("Upsample", 9, "linear", (2, 1.5)),
        ("Resize", 10, "nearest", (0.6, 2.5)),
    ],
)
def test_early_forms_of_resizing(operator, opset, mode, scales):
    check(*one_node(operator, IMAGE, [floats(1, 1, *scales)], opset=opset, mode=mode))


def test_upsample_takes_its_scales_as_an_attribute_in_opset_7():
    check(*one_node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0]))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "tf_half_pixel_for_nn"])
def test_whole_scales_repeat_elements_only_for_some_roundings(coordinates, rounding):
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    check(*one_node("Resize", IMAGE, [floats(), floats(1, 1, 2, 4)], opset=11, **attributes))


def test_a_scale_is_meant_as_it_was_before_rounding():
    check(*one_node("Resize", normal(1, 1, 10, 10), [floats(), floats(1, 1, 0.7, 0.9)]))


def test_a_symmetric_resize_keeps_its_ties():
    attributes = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "ceil"}
    check(*one_node("Resize", normal(1, 1, 3, 5), [floats(), floats(1, 1, 1.5, 2)], **attributes))


def test_interpolated_integers_are_rounded_and_saturate():
    x = (normal(1, 1, 4, 4) > 0).astype("uint8") * 255
    check_by_reference(*one_node("Resize", x, [floats(), floats(1, 1, 2, 2)], mode="cubic"))


def recurrent_weights(gates, directions):
    width = 3
    return [
        normal(directions, gates * width, 5),
        normal(directions, gates * width, width),
        normal(directions, 2 * gates * width),
        np.array([4, 0, 2], "int32"),
        normal(directions, 3, width),
    ]


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"clip": 0.5}),
        ("GRU", 3, {"linear_before_reset": 1}),
    ],
)
def test_recurrent_layers_stop_at_each_length(operator, gates, attributes):
    attributes = {"direction": "bidirectional", "hidden_size": 3, **attributes}
    check(*one_node(operator, normal(4, 3, 5), recurrent_weights(gates, 2), 2, **attributes))


@pytest.mark.parametrize(
    "attributes",
    [
        {"clip": 0.5, "input_forget": 1},
        {
            "activations": ["HardSigmoid", "Softplus", "ScaledTanh"],
            "activation_alpha": [0.3, 0.8],
            "activation_beta": [0.4, 1.5],
        },
    ],
)
def test_an_lstm_with_peepholes_in_reverse(attributes):
    weights = [*recurrent_weights(4, 1), 2 * normal(1, 3, 3), normal(1, 9)]
    attributes = {"direction": "reverse", "hidden_size": 3, **attributes}
    check(*one_node("LSTM", normal(4, 3, 5), weights, 3, **attributes))


def test_norms_of_earlier_opsets():
    each = abs(normal(4, 6, 9))
    check(*one_node("BatchNormalization", IMAGE, [each] * 4, opset=7, spatial=0))
    check(*one_node("GroupNormalization", IMAGE, [normal(2)] * 2, opset=18, num_groups=2))


def test_an_even_response_window_reaches_further_up():
    x = floats(1, 2, 3).reshape(1, 3, 1, 1)
    model = model_of(*one_node("LRN", x, size=2, alpha=2.0, beta=1.0, bias=0.0))
    assert_same(load(model)(x), x / floats(5, 13, 9).reshape(x.shape))


@pytest.mark.parametrize(("opset", "mode"), [(10, "avg"), (16, "max")])
def test_regions_may_leave_the_image(opset, mode):
    boxes = [floats([-3, -2, 5, 4], [2, 1, 12, 9]), np.array([1, 0])]
    attributes = {"mode": mode, "output_height": 2, "output_width": 3, "sampling_ratio": 2}
    check(*one_node("RoiAlign", IMAGE, boxes, opset=opset, **attributes))


def test_the_greatest_pixel_of_each_bin():
    check(*one_node("MaxRoiPool", IMAGE, [floats([1, 1, 0, 7, 4])], pooled_shape=[2, 3]))


def test_a_signal_is_sampled():
    check_by_reference(*one_node("GridSample", normal(2, 3, 5), [normal(2, 7, 1)]))


def test_a_deformable_convolution_pads_each_end_apart():
    weights = [normal(2, 4, 2, 2), normal(2, 8, 3, 10)]
    check_by_reference(*one_node("DeformConv", IMAGE, weights, pads=[1, 0, 0, 2], strides=[2, 1]))


TAPS = [normal(4, 4, 2, 2)]
POOL = {"kernel_shape": [2, 2]}
GROUPED = [normal(2, 3, 4), np.array([[0], [2]])]
TOO_LONG = [normal(1, 3, 5), normal(1, 3, 3), normal(1, 6), np.array([5], "int32")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (one_node("Conv", IMAGE, TAPS, group=3), "in 3 groups"),
        (one_node("Conv", IMAGE, TAPS, strides=[0, 1]), "strides must be at least 1"),
        (one_node("Conv", IMAGE, TAPS, pads=[1, 1]), "pads must have 4 numbers"),
        (one_node("Conv", IMAGE, TAPS, kernel_shape=[3, 3]), "kernel_shape does not suit"),
        (one_node("ConvTranspose", IMAGE, TAPS, pads=[9, 0, 0, 0]), "leaves no output"),
        (one_node("MaxPool", IMAGE, dilations=[9, 1], **POOL), "too small for a window"),
        (one_node("MaxPool", IMAGE, pads=[2, 0, 0, 0], **POOL), "as long as the window"),
        (one_node("Resize", IMAGE, [floats(), floats(1, 1, 0, 1)]), "must be positive"),
        (one_node("Resize", IMAGE, [floats(), floats(2, 2)]), "each of the 4 axes"),
        (one_node("InstanceNormalization", IMAGE, [normal(3)] * 2), r"must have sizes \[4\]"),
        (one_node("RNN", normal(4, 1, 5), TOO_LONG), "sequence_lens must be from 0"),
        (one_node("RNN", normal(4, 1, 5), TOO_LONG[:2], activations=["Sine"]), "no activation"),
        (one_node("GroupedMatMul", normal(2, 3), GROUPED, opset=29), "out of"),
    ],
)
def test_what_cannot_be_run_is_named(arguments, message):
    with pytest.raises((RuntimeError, ValueError, IndexError), match=message):
        results_of(load(model_of(*arguments)), arguments[1])
