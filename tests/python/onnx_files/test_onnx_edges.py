"""Empty operands, special values, and later calls with other values of small inputs."""

import numpy as np
import onnx.parser
import pytest

import tenon
from onnx_models import assert_same, check, load, node, normal, results_of, second_opinion


def ints(*items):
    return np.array(items, "int64")


def parsed(text):
    header = '<ir_version: 10, opset_import: ["": 21]> graph '
    return onnx.parser.parse_model(header + text).SerializeToString()


def test_the_sign_of_nan():
    check([node("Sign", ["x"], ["y"])], {"x": np.array([np.nan, -np.inf, 0, 2], "float32")})
    check([node("Sign", ["x"], ["y"])], {"x": ints(-3, 0, 2)})


def test_a_range_that_ends_far_before_its_start():
    bounds = {"a": np.array(0), "b": np.array(-(2**63)), "c": np.array(1)}
    check([node("Range", [*bounds], ["y"])], bounds)


def test_an_empty_dimension_splits_into_no_pieces():
    nodes = [node("SplitToSequence", ["x"], ["s"]), node("SequenceLength", ["s"], ["y"])]
    check(nodes, {"x": normal(0, 2)})


@pytest.mark.parametrize("sizes", [(0, 0), (0, 3), (0, 5)])
def test_a_piece_that_adds_nothing_need_not_fit(sizes):
    check([node("Concat", ["a", "b"], ["y"], axis=0)], {"a": normal(*sizes), "b": normal(2, 3)})


def test_hardmax_of_nothing():
    check([node("Hardmax", ["x"], ["y"])], {"x": normal(2, 0)})


@pytest.mark.parametrize("turns", [3, 40])
def test_a_body_may_declare_its_counter_and_condition_vectors(turns):
    model = parsed("""
        (int64 n, bool go) => (int64[?, 1] y, bool[?, 1] z) {
            y, z = Loop(n, go) <body = turn (int64[1] i, bool[1] c)
                => (bool[1] d, int64[1] counter, bool[1] condition) {
                d = Identity(c)
                counter = Identity(i)
                condition = Not(c)
            }>
        }""")
    got = load(model)(np.array(turns), np.array(True))
    assert_same(list(got), [np.arange(turns).reshape(-1, 1), np.zeros((turns, 1), bool)])


def collecting_loop(looked_at):
    """The body appends to a sequence, and gives the length of one of the sequences in its reach."""
    return parsed(f"""
        (int64 n, float[2] x) => (float[?] y, int64[?] lengths, seq(float[2]) first) {{
            yes = Constant<value = bool {{1}}>()
            first = SequenceConstruct(x)
            all, last, lengths = Loop(n, yes, first, x) <body = turn
                (int64 i, bool c, seq(float[2]) before, float[2] p)
                => (bool d, seq(float[2]) after, float[2] q, int64 length) {{
                d = Identity(c)
                q = Add(p, x)
                after = SequenceInsert(before, q)
                length = SequenceLength({looked_at})
            }}>
            y = ConcatFromSequence<axis = 0>(all)
        }}""")


@pytest.mark.parametrize("looked_at", ["first", "before", "after"])
def test_a_sequence_that_a_loop_adds_to_changes_no_other(looked_at):
    model = collecting_loop(looked_at)
    loaded = load(model)
    for turns in 1, 3, 40, 3:
        inputs = {"n": np.array(turns), "x": normal(2)}
        assert_same(results_of(loaded, inputs), second_opinion(model, inputs))


def test_a_long_loop_that_collects_a_sequence_has_few_traces():
    loaded = load(collecting_loop("first"))
    before = tenon.stats()["traces"]
    loaded(np.array(500), normal(2))
    assert tenon.stats()["traces"] - before < 20


def test_small_inputs_may_change_in_place_between_calls():
    inputs = {"x": normal(9), "start": ints(0), "end": ints(4), "step": ints(1)}
    nodes = [node("Slice", ["x", "start", "end", "", "step"], ["y"])]
    loaded = check(nodes, inputs)
    for start, end, step in (2, 6, 1), (8, -(2**63), -2), (-3, 2**63 - 1, 1), (5, 2, 1):
        inputs["start"][0], inputs["end"][0], inputs["step"][0] = start, end, step
        assert_same(results_of(loaded, inputs), [inputs["x"][start:end:step]])


def test_a_window_that_moves_is_traced_once():
    x, bounds = normal(50), {"start": ints(0), "end": ints(4)}
    loaded = check([node("Slice", ["x", *bounds], ["y"])], bounds, weights={"x": x})
    before = tenon.stats()["traces"]
    for start in 1, 7, 46, -50, -9:
        assert_same(loaded(ints(start), ints(start + 4)), x[start : start + 4])
    assert tenon.stats()["traces"] == before
