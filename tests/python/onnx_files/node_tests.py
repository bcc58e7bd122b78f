"""Runs the node tests of the onnx package, each to its own tolerance. A test must pass, or be
refused with a message that names the operator, the type or the opset that Tenon lacks.

Two kinds cannot pass and are not wrong, so they have tallies of their own: tests that expect the
draws of NumPy's generator, and tests whose expected values are rounded worse than they allow.
"""

import argparse
import collections
import re
import sys
import warnings

import numpy as np
import onnx
import torch
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import tenon

# As many as ONNX Runtime 1.32 passes.
FEWEST_PASSED = 1650
PASSED, REFUSED, WRONG, FAILED = "passed", "refused by name", "wrong", "failed otherwise"
RANDOM, NEARER = "random", "nearer to float64 than expected"
DRAWING = {"Bernoulli", "Dropout", "RandomUniformLike"}
NARROW = {onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT}


def mapped(function, value):
    """Applies it to each array of a sequence or an optional."""
    if isinstance(value, list | tuple):
        return [mapped(function, item) for item in value]
    return None if value is None else function(value)


def as_array(value):
    is_message = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_message else np.asarray(value)


def as_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16").copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def from_tensor(tensor):
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    return tensor.view(torch.int16).numpy().view(dtype)


def results_of(model, inputs, uses_tensors):
    results = model(*(mapped(as_tensor, inputs) if uses_tensors else inputs))
    results = list(results) if isinstance(results, tuple) else [results]
    return mapped(lambda x: from_tensor(x) if isinstance(x, torch.Tensor) else x, results)


def assert_same(got, expected, test):
    if isinstance(expected, list):
        assert isinstance(got, list) and len(got) == len(expected), "the sequences differ"
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, test)
    elif expected is None or got is None:
        assert got is expected, "only one optional has an element"
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), (got.dtype, got.shape)
        if expected.dtype.name == "bfloat16":
            # ONNX's own runner allows this type two units in the last place.
            got, expected = got.astype("float32"), expected.astype("float32")
            np.testing.assert_allclose(got, expected, max(test.rtol, 2**-6), test.atol)
        else:
            np.testing.assert_allclose(got, expected, test.rtol, test.atol)


def in_float64(test, inputs):
    """The results of ONNX's reference, with every float of the graph widened."""

    def widened(array):
        return array.astype("float64") if array.dtype.kind == "f" else array

    model = onnx.load_from_string(test.model.SerializeToString())
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if attribute.name == "to" and attribute.i in NARROW:
            attribute.i = onnx.TensorProto.DOUBLE
        elif attribute.t.data_type in NARROW:
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(widened(as_array(attribute.t))))
    feed = {port.name: widened(x) for port, x in zip(model.graph.input, inputs, strict=True)}
    return ReferenceEvaluator(model).run(None, feed)


def kind_of_difference(test, inputs, got, expected):
    forms = [[(x.dtype, x.shape) for x in results] for results in (got, expected)]
    if forms[0] != forms[1]:
        return WRONG
    if any(node.op_type in DRAWING for node in test.model.graph.node):
        return RANDOM
    for ours, theirs, exact in zip(got, expected, in_float64(test, inputs), strict=True):
        if not np.abs(ours - exact).max() < np.abs(theirs - exact).max():
            return WRONG
    return NEARER


def outcome_of(test):
    """And the reason, unless it passed. NumPy lacks bfloat16, so those tests pass tensors."""
    ports = [*test.model.graph.input, *test.model.graph.output]
    types = [port.type.tensor_type.elem_type for port in ports]
    try:
        model = tenon.load(test.model.SerializeToString())
        for inputs, outputs in test.data_sets:
            inputs, expected = mapped(as_array, inputs), mapped(as_array, outputs)
            got = results_of(model, inputs, onnx.TensorProto.BFLOAT16 in types)
            try:
                assert_same(got, expected, test)
            except AssertionError as error:
                return kind_of_difference(test, inputs, got, expected), error
    except NotImplementedError as error:
        return REFUSED, error
    except Exception as error:
        return FAILED, error
    return PASSED, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only tests whose names match")
    parser.add_argument(
        "--verbose", action="store_true", help="also list the refused and the random"
    )
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    tally = collections.Counter()
    for test in tests:
        if re.search(options.pattern, test.name):
            outcome, reason = outcome_of(test)
            tally[outcome] += 1
            if outcome in (WRONG, FAILED, NEARER) or (outcome != PASSED and options.verbose):
                print(f"{test.name}: {outcome}: {' '.join(str(reason).split())[:300]}", flush=True)
    counts = ", ".join(
        f"{tally[kind]} {kind}" for kind in (PASSED, REFUSED, RANDOM, NEARER, WRONG, FAILED)
    )
    print(f"{tally.total()} node tests of onnx {onnx.__version__}: {counts}")
    fewest = 1 if options.pattern else FEWEST_PASSED
    if tally[PASSED] < fewest:
        sys.exit(f"At least {fewest} must pass.")
    sys.exit(1 if tally[WRONG] or tally[FAILED] else 0)


if __name__ == "__main__":
    main()
