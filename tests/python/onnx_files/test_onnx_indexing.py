"""ONNX's operators that pick, place and pad elements, in forms that its own tests leave out."""

import numpy as np
import pytest

import tenon
from one_node import compare, run
from onnx_models import assert_same, check, node, normal


def ints(*items):
    return np.array(items, "int64")


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_before_it_adds(mode):
    compare("Pad", normal(3, 5, 6), ints(1, -1, 2, 0, 2, -2), mode=mode)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pad_may_be_longer_than_the_input(mode):
    x = normal(1, 3)
    assert_same(run("Pad", x, ints(2, 7, 0, 8), mode=mode), [np.pad(x, [(2, 0), (7, 8)], mode)])


def test_old_opsets_have_attributes_for_inputs():
    compare("Pad", normal(2, 3), pads=[0, 1, 2, 0], value=1.5, opset=7)
    compare("TopK", normal(3, 5), k=2, axis=0, outputs=2, opset=9)
    compare("OneHot", ints(0, -1, 2), ints(3), ints(4, 7), opset=11)
    assert_same(run("OneHot", ints(-1), ints(2), ints(0, 1), opset=9), [ints([0, 0])])
    assert run("Dropout", normal(2), ratio=0.3, outputs=2, opset=7)[1].dtype == "float32"


def test_sizes_stay_known_through_pads_and_gathers():
    nodes = [
        node("Shape", ["x"], ["sizes"]),
        node("GatherElements", ["sizes", "order"], ["swapped"]),
        node("Pad", ["swapped", "pads", "one"], ["longer"]),
        node("Reshape", ["x", "longer"], ["shaped"]),
        node("Neg", ["shaped"], ["y"]),
    ]
    weights = {"order": ints(-1, 0), "pads": ints(1, 0), "one": np.int64(1)}
    x = normal(2, 3)
    assert "\n1 kernel, " in tenon.explain(check(nodes, {"x": x}, weights=weights), x)


def test_tuples_of_indices():
    compare("GatherND", normal(2, 3, 4, 5), ints([[2, -1]], [[0, 1]]), batch_dims=1)
    compare("GatherND", normal(2, 3), ints(1, -1))
    compare("GatherND", normal(2, 3), np.zeros((0, 1), "int64"))
    compare("ScatterND", normal(3, 4), ints([1], [-2], [0]), normal(3, 4), reduction="add")
    compare("ScatterND", normal(3, 4), ints(1, 2), np.array(5, "float32"))


def test_choices_by_value():
    x = ints([3, 1, 3, 0], [3, 1, 3, 0], [0, 2, 2, 9])
    compare("TopK", x, ints(3), outputs=2)
    compare("TopK", x, ints(3), largest=0, outputs=2)
    compare("Unique", x, sorted=0, outputs=4)
    compare("Unique", x, sorted=0, axis=0, outputs=4)
    compare("Unique", ints(), sorted=0, outputs=4)
    compare("NonZero", x * 0)
    compare("Compress", x, np.array([False, True]), axis=-1)


@pytest.mark.parametrize(("centred", "least"), [(0, 0.3), (1, -1), (0, 9)])
def test_suppression_by_sample_and_class(centred, least):
    boxes = abs(normal(2, 60, 4))
    limits = ints(7), np.float32([0.2]), np.float32([least])
    compare("NonMaxSuppression", boxes, normal(2, 3, 60), *limits, center_point_box=centred)


def test_packing_is_undone():
    codes = (np.arange(42) % 3).astype("uint8").reshape(7, 6)
    form = {"radix": 3, "group_size": 39, "axis": 0, "opset": 29}
    assert_same(run("Unpack", *run("Pack", codes, **form), np.array(7), **form), [codes])


@pytest.mark.parametrize(
    ("kind", "operands"),
    [
        ("GatherElements", [normal(3), ints(3)]),
        ("GatherND", [normal(3, 2), ints([0, -3])]),
        ("ScatterElements", [normal(3), ints(1 << 40), normal(1)]),
        ("ScatterND", [normal(3), ints([-4]), normal(1)]),
        ("TensorScatter", [normal(1, 4, 2), normal(1, 2, 2), ints(3)]),
        ("ReverseSequence", [normal(3, 2), ints(1, 4)]),
        ("Compress", [normal(2), np.array([True, False, True])]),
        ("NegativeLogLikelihoodLoss", [normal(2, 3), ints(0, -100)]),
    ],
)
def test_an_index_out_of_range_is_an_error(kind, operands):
    with pytest.raises(IndexError):
        run(kind, *operands, opset=24)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "message"),
    [
        ("Pad", [normal(3), ints(1)], {}, "2 pads"),
        ("Pad", [normal(3), ints(-2, -2)], {}, "do not fit"),
        ("Pad", [normal(0), ints(1, 1)], {"mode": "edge"}, "is empty"),
        ("Pad", [normal(3), ints(1, 1, 1, 1), None, ints(0, -1)], {}, "different dimensions"),
        ("GatherND", [normal(3), ints([0, 0])], {}, "do not fit"),
        ("GatherElements", [normal(2, 2), ints([0, 0, 0])], {}, "does not fit"),
        ("ScatterND", [normal(3, 2), ints([0]), normal(1, 3)], {}, "the updates must have"),
        ("TopK", [normal(3), ints(4)], {}, "k must be"),
        ("DepthToSpace", [normal(1, 3, 2, 2)], {"blocksize": 2}, "no blocks"),
        ("NonMaxSuppression", [normal(1, 3, 4), normal(1, 1, 4)], {}, "the boxes must have"),
        ("STFT", [normal(1, 8, 1), np.array(2), normal(9)], {}, "no frames"),
    ],
)
def test_bad_sizes_are_refused(kind, operands, attributes, message):
    with pytest.raises(RuntimeError, match=message):
        run(kind, *operands, **attributes)
