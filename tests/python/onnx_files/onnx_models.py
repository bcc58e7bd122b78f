"""Small ONNX models for tests, and their comparison with ONNX Runtime."""

import io

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tenon

node = helper.make_node


def normal(*sizes, dtype="float32"):
    return np.random.default_rng(sizes).normal(size=sizes).astype(dtype)


def port(name, array):
    """An input of the array's dtype and rank, with open sizes."""
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, dtype, [None] * array.ndim)


def graph_of(nodes, inputs, outputs, weights=None):
    return helper.make_graph(
        nodes,
        "graph",
        [port(name, array) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()],
    )


def model_of(nodes, inputs, outputs=("y",), weights=None, opset=21, functions=()):
    """The bytes of a file. `inputs` and `weights` map names to arrays."""
    domains = {"": opset, "com.microsoft": 1, **{f.domain: 1 for f in functions}}
    return helper.make_model(
        graph_of(nodes, inputs, outputs, weights),
        opset_imports=[helper.make_opsetid(*domain) for domain in domains.items()],
        functions=functions,
        ir_version=10,
    ).SerializeToString()


def load(model, **options):
    return tenon.load(io.BytesIO(model), **options)


def results_of(loaded, inputs):
    results = loaded(*inputs.values())
    return list(results) if isinstance(results, tuple) else [results]


def second_opinion(model, inputs):
    """ONNX Runtime's results, with its optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options).run(None, inputs)


def assert_same(got, expected, tolerance=1e-5):
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, tolerance)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def check(nodes, inputs, outputs=("y",), weights=None, opset=21, tolerance=1e-5):
    """Asserts that a first and a warm call agree with ONNX Runtime, and gives the loaded model."""
    model = model_of(nodes, inputs, outputs, weights, opset)
    expected = second_opinion(model, inputs)
    loaded = load(model)
    for _ in range(2):
        assert_same(results_of(loaded, inputs), expected, tolerance)
    return loaded
