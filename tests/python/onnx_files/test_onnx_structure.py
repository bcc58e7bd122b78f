"""Branches, loops, sequences, functions and the order of nodes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import tenon
from onnx_models import (
    assert_same,
    check,
    graph_of,
    load,
    model_of,
    node,
    normal,
    results_of,
    second_opinion,
)


def body(nodes, inputs, outputs, weights=None):
    """A graph within another. Its inputs and outputs map names to arrays of their kind."""
    graph = graph_of(nodes, inputs, (), weights)
    for name, like in outputs.items():
        dtype = helper.np_dtype_to_tensor_dtype(like.dtype)
        graph.output.append(helper.make_tensor_value_info(name, dtype, None))
    return graph


X = normal(3, 4)
COUNTERS = {"i": np.array(0), "going": np.array(True)}


def test_each_branch_sees_the_names_around_it():
    yes = body([node("Add", ["x", "w"], ["a"])], {}, {"a": X})
    no = body([node("Gather", ["x", "row"], ["b"])], {}, {"b": X}, {"row": np.array([2, 0])})
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Greater", ["total", "zero"], ["positive"]),
        node("If", ["positive"], ["y"], then_branch=yes, else_branch=no),
    ]
    model = model_of(nodes, {"x": X}, weights={"w": normal(4), "zero": np.float32(0)})
    loaded = load(model)
    for x in (X, -X, X, -X):
        assert_same(results_of(loaded, {"x": x}), second_opinion(model, {"x": x}))


def doubling(bound, condition):
    """Doubles x until its greatest element passes 100, and keeps each step."""
    inner = body(
        [
            node("Add", ["state", "state"], ["next"]),
            node("ReduceMax", ["next"], ["peak"], keepdims=0),
            node("Less", ["peak", "limit"], ["goes_on"]),
            node("Identity", ["next"], ["kept"]),
        ],
        {**COUNTERS, "state": X},
        {"goes_on": np.array(True), "next": X, "kept": X},
        {"limit": np.float32(100)},
    )
    return [node("Loop", [bound, condition, "x"], ["y", "steps"], body=inner)]


@pytest.mark.parametrize("count", [1, 3, 50])
def test_a_loop_ends_at_its_count_or_its_condition(count):
    inputs = {"x": X, "n": np.array(count), "c": np.array(True)}
    check(doubling("n", "c"), inputs, ["y", "steps"])


def test_a_loop_that_never_runs_gives_its_inputs():
    inputs = {"x": X, "c": np.array(False)}
    y, steps = results_of(load(model_of(doubling("", "c"), inputs, ["y", "steps"])), inputs)
    assert_same(y, X)
    assert len(steps) == 0
    assert not np.shares_memory(y, X)


def test_a_loop_may_grow_what_it_carries():
    inner = body(
        [node("Concat", ["state", "x"], ["next"], axis=0), node("Identity", ["going"], ["on"])],
        {**COUNTERS, "state": X},
        {"on": np.array(True), "next": X},
    )
    check([node("Loop", ["n", "", "x"], ["y"], body=inner)], {"x": X, "n": np.array(4)})


@pytest.mark.parametrize(("axis", "backwards"), [(0, 0), (1, 0), (-1, 1)])
def test_a_scan_along_any_axis_and_direction(axis, backwards):
    row = X[0]
    inner = body(
        [node("Add", ["total", "item"], ["next"]), node("Neg", ["next"], ["kept"])],
        {"total": row, "item": row},
        {"next": row, "kept": row},
    )
    scan = node(
        "Scan",
        ["start", "x"],
        ["y", "all"],
        body=inner,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[backwards],
        scan_output_axes=[axis],
        scan_output_directions=[1 - backwards],
    )
    check([scan], {"start": normal(4), "x": normal(4, 4)}, ["y", "all"])


def test_a_sequence_is_never_changed_in_place():
    nodes = [
        node("SplitToSequence", ["x"], ["rows"]),
        node("SequenceErase", ["rows", "one"], ["fewer"]),
        node("SequenceInsert", ["rows", "x", "one"], ["more"]),
        *(node("ConcatFromSequence", [s], [s + "_y"], axis=0) for s in ("rows", "fewer", "more")),
    ]
    check(nodes, {"x": X}, ["rows_y", "fewer_y", "more_y"], {"one": np.array(1)})


def test_a_function_takes_its_caller_s_attributes():
    inner = node("Softmax", ["a"], ["b"])
    inner.attribute.append(
        onnx.AttributeProto(name="axis", ref_attr_name="along", type=onnx.AttributeProto.INT)
    )
    opsets = [helper.make_opsetid("", 21)]
    function = helper.make_function("own", "Share", ["a"], ["b"], [inner], opsets, ["along"])
    nodes = [
        node("Share", ["x"], ["y"], domain="own", along=0),
        node("Share", ["x"], ["z"], domain="own"),
    ]
    model = model_of(nodes, {"x": X}, ["y", "z"], functions=[function])
    assert_same(results_of(load(model), {"x": X}), second_opinion(model, {"x": X}))


def test_nodes_may_come_in_any_order():
    check([node("Neg", ["t"], ["y"]), node("Exp", ["x"], ["t"])], {"x": X})


def test_no_output_shares_memory():
    nodes = [node("Identity", [name], [out]) for name, out in ("xa", "xb", "wc")]
    loaded = load(model_of(nodes, {"x": X}, "abc", {"w": X}))
    x = X.copy()
    for result in loaded(x):
        assert_same(result, X)
        result[...] = 0
    assert_same(list(loaded(x)), [X, X, X])


def test_one_plan_serves_every_count_of_a_loop():
    inner = body(
        [node("Add", ["state", "state"], ["next"]), node("Identity", ["going"], ["on"])],
        {**COUNTERS, "state": X},
        {"on": np.array(True), "next": X},
    )
    loop = node("Loop", ["n", "", "x"], ["y"], body=inner)
    loaded = check([loop], {"x": X, "n": np.array(20)})
    loaded(X, np.array(21))
    traces = tenon.stats()["traces"]
    assert_same(loaded(X, np.array(27)), X * 2**27)
    assert tenon.stats()["traces"] == traces
