"""Damaged and hostile files get a message that names the place and the cause."""

import contextlib
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tenon
from commands import in_scratch_directory  # noqa: F401
from onnx_models import graph_of, load, model_of, node, normal
from serving import in_new_process

X = {"x": normal(2, 3)}
Malformed, Unsupported = tenon.GraphSyntaxError, NotImplementedError


def field(number, content):
    """In the wire format, since the protobuf package will not nest messages very deep."""
    length, rest = b"", len(content)
    while rest > 127:
        length, rest = length + bytes([rest & 127 | 128]), rest >> 7
    return bytes([number << 3 | 2]) + length + bytes([rest]) + content


def file_of(graph):
    return b"\x08\x0a" + field(7, graph) + field(8, b"\x10\x15")


def with_weights(*tensors):
    model = onnx.load_from_string(model_of([node("Neg", ["x"], ["y"])], X))
    model.graph.initializer.extend(tensors)
    return model.SerializeToString()


def calling(functions):
    """`functions` are lists of nodes from a to b. The model calls the first, which is f0."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    made = [
        helper.make_function("own", f"f{i}", ["a"], ["b"], body, opsets)
        for i, body in enumerate(functions)
    ]
    return model_of([call(0, "x", "y")], X, functions=made)


def call(number, source, result):
    return node(f"f{number}", [source], [result], domain="own")


def doubling(depth, last):
    return calling([*([call(i, "a", "t"), call(i, "t", "b")] for i in range(1, depth + 1)), last])


def varied():
    branch = graph_of([node("Mul", ["x", "w"], ["z"])], {}, ["z"])
    nodes = [
        node("If", ["flag"], ["chosen"], then_branch=branch, else_branch=branch),
        node("Transpose", ["chosen"], ["y"], perm=[1, 0]),
    ]
    return model_of(nodes, X, weights={"w": normal(3), "flag": np.array(True)})


def test_truncation_at_every_byte():
    whole = varied()
    last_opset = field(8, helper.make_opsetid("com.microsoft", 1).SerializeToString())
    assert whole.endswith(last_opset)
    for length in set(range(3, len(whole))) - {len(whole) - len(last_opset)}:
        with pytest.raises(Malformed, match=r"^model: .*(truncated|does not say which opset)"):
            load(whole[:length])


def test_damage_anywhere_is_refused_or_harmless():
    whole, chance = varied(), random.Random(0)
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        with contextlib.suppress(Malformed, Unsupported):
            str(load(bytes(damaged)))


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ([node("Odd", ["x"], ["y"], "n")], Unsupported, "node 'n'.*onnx::Odd"),
        ([node("Neg", ["x"], ["y"], "n", domain="a.b")], Unsupported, "node 'n'.*onnx_a_b::Neg"),
        ([node("mm", ["x", "x"], ["y"], "n", domain="aten")], Unsupported, "onnx_aten::mm"),
        ([node("_output", ["x"], ["y"], "n")], Malformed, "node 'n'.*start with a letter"),
        ([node("Neg", ["z"], ["y"], "n")], Malformed, "node 'n'.*nothing defines 'z'"),
        ([node("Neg", ["x"], ["z"], "n")], Malformed, "nothing defines 'y'"),
        ([node("Neg", ["x"], ["y"], n) for n in "mn"], Malformed, "node 'n'.*'y' is defined twice"),
        ([node("Neg", ["y"], ["y"], "n")], Malformed, "node 'n'.*cycle"),
        ([node("Neg", ["z"], ["y"]), node("Neg", ["y"], ["z"], "n")], Malformed, "'n'.*cycle"),
        ([node("If", ["x"], ["y"], "n")], Malformed, "node 'n'.*branch"),
        ([node("Add", ["x"], ["y"], "n")], Exception, "node 'n'.*onnx::Add"),
        ([node("Neg", ["x"], ["y"], "n", odd=1)], Exception, "node 'n'.*onnx::Neg"),
        ([node("MatMul", ["x", "x"], ["y"], "n")], RuntimeError, r"node 'n'.*2.*3"),
    ],
)
def test_bad_nodes(nodes, error, message):
    with pytest.raises(error, match=message):
        load(model_of(nodes, X))(**X)


@pytest.mark.parametrize("opset", [0, 30, 1 << 40])
def test_unknown_opsets(opset):
    with pytest.raises(Unsupported, match=f"opset {opset}, but Tenon knows those up to 29"):
        load(model_of([node("Neg", ["x"], ["y"])], X, opset=opset))


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, Malformed, "'w' call for 12 bytes, but it has 8"),
        ({"dims": [1], "float_data": [1, 2]}, Malformed, "'w' call for 4 bytes, but it has 8"),
        ({"dims": [1 << 40]}, Malformed, "'w' call for 4398046511104 bytes, but it has 0"),
        ({"dims": [1 << 40] * 2}, Malformed, "'w' has .*more than 2\\^48 elements"),
        ({"dims": [-1]}, Malformed, "'w' has a negative size"),
        ({"dims": [1] * 13}, Unsupported, "'w' has more than 12 dimensions"),
        ({"data_type": TensorProto.STRING}, Unsupported, "'w' has the type string"),
        ({"data_type": 999}, Unsupported, "'w' has the type"),
    ],
)
def test_bad_weights(fields, error, message):
    with pytest.raises(error, match=message):
        load(with_weights(TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields})))


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        branch = field(5, field(1, b"then_branch") + field(6, graph))
        other = field(5, field(1, b"else_branch") + field(6, b""))
        graph = field(1, field(1, b"flag") + field(4, b"If") + branch + other)
    flag = helper.make_tensor("flag", TensorProto.BOOL, [], [True])
    return file_of(graph + field(5, flag.SerializeToString()))


def nested_types(depth):
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, []).SerializeToString()
    for _ in range(depth):
        kind = field(4, field(1, kind))
    return file_of(field(11, field(1, b"x") + field(2, kind)))


def chain(count):
    names = ["x", *map(str, range(count - 1)), "y"]
    return [node("Neg", [names[i]], [names[i + 1]]) for i in range(count)]


def repeated_constant():
    value = onnx.numpy_helper.from_array(np.ones(1 << 20, bool))
    return doubling(12, [node("Constant", [], ["b"], value=value)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nested_graphs(2000), "nest more than 64 deep"),
        (lambda: nested_types(2000), "type of 'x' nests more than 64 deep"),
        (lambda: calling([[call(0, "a", "b")]]), "nest more than 64 deep"),
        (lambda: model_of(chain(1100)[::-1], X), "more than 1000 nodes in a row"),
        (lambda: file_of(field(1, b"") * ((1 << 20) + 1)), "more than 1048576 nodes"),
        (repeated_constant, "repeats weights"),
        (lambda: doubling(12, [node("Neg", ["a"], ["b"], long="x" * (1 << 20))]), "or nodes"),
    ],
)
def test_limits(make, message):
    with pytest.raises(Unsupported, match=message):
        load(make())


def test_nesting_below_the_limit():
    assert load(nested_graphs(64)).outputs == {}


def test_memory_is_linear_in_the_file():
    code = """
def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10

before = peak()
tenon.load("model.onnx")
report(bytes=peak() - before)
"""
    shares = []
    for count in 5000, 40000:
        size = Path("model.onnx").write_bytes(model_of(chain(count), X))
        shares.append(in_new_process(code)["bytes"] / size)
    assert shares[1] < min(1.5 * shares[0], 150)
