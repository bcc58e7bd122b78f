"""Inputs and outputs by name: in tenon.load, tenon.onnx, the command and C."""

import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import tenon
import tenon.onnx
from commands import CC, COMMAND, ROOT, in_scratch_directory, refusal, run  # noqa: F401
from commands import tenon as command
from onnx_models import assert_same, model_of, node, normal
from serving import in_new_process

X, COUNT = normal(2, 3, 4), np.array(5)
FEED = {"in/x:0": X, "count.1": COUNT}


@pytest.fixture
def path():
    port = helper.make_tensor_value_info
    graph = helper.make_graph(
        [node("Neg", ["in/x:0"], ["minus"]), node("Add", ["count.1", "count.1"], ["twice"])],
        "signs",
        [port("in/x:0", TensorProto.FLOAT, ["rows", 3, None]), port("count.1", 7, [])],
        [port("minus", TensorProto.FLOAT, ["rows", 3, None]), port("twice", 7, [])],
        doc_string="of the graph",
    )
    about = {"producer_name": "hand", "domain": "org.own", "model_version": 3, "doc_string": "all"}
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10, **about)
    helper.set_model_props(model, {"character": "a\n\u00e9\n", "empty": ""})
    Path("model.onnx").write_bytes(model.SerializeToString())
    return Path("model.onnx")


def test_load_takes_the_names_as_the_file_spells_them(path):
    model = tenon.load(path.read_bytes())
    assert (model.input_names, list(model.outputs)) == (list(FEED), ["minus", "twice"])
    for results in model(X, COUNT), model(**FEED), model(X, **{"count.1": COUNT}):
        assert_same(list(results), [-X, np.array(10)])


@pytest.mark.parametrize("source", [Path, str, Path.read_bytes])
def test_a_session_says_and_gives_what_onnx_runtime_does(path, source):
    ours, theirs = (x.InferenceSession(source(path)) for x in (tenon.onnx, onnxruntime))
    for ports in "get_inputs", "get_outputs":
        assert getattr(ours, ports)() == [
            (port.name, port.type, port.shape) for port in getattr(theirs, ports)()
        ]
    for name in ours.get_modelmeta()._fields:
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)
    lists = {"count.1": COUNT, "in/x:0": X.tolist()}
    for names, feed in (None, FEED), (["twice", "minus"], lists), (["twice"], FEED), ([], FEED):
        assert_same(ours.run(names, feed), theirs.run(names, feed))
    assert_same(pickle.loads(pickle.dumps(ours)).run(None, FEED), theirs.run(None, FEED))


def test_sequences_and_optionals_in_a_session():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, [None])
    types = {"items": helper.make_sequence_type_proto(tensor)}
    types["maybe"] = helper.make_optional_type_proto(tensor)
    graph = helper.make_graph(
        [node("Identity", ["items"], ["same"]), node("OptionalHasElement", ["maybe"], ["has"])],
        "graph",
        [helper.make_value_info(*pair) for pair in types.items()],
        [helper.make_empty_tensor_value_info(name) for name in ("same", "has")],
    )
    session = tenon.onnx.InferenceSession(helper.make_model(graph).SerializeToString())
    items = [normal(2), normal(3)]
    assert_same(session.run(None, {"items": items}), [items, np.array(False)])
    assert session.run(["has"], {"items": items, "maybe": normal(1)})[0]


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["other"], FEED, "no output 'other'"),
        (None, {**FEED, "other": X}, "no input 'other'"),
        (None, {"in/x:0": X}, "lacks the input 'count.1'"),
        (None, {**FEED, "in/x:0": X.astype(float)}, "'in/x:0'.*expected float32, but got float64"),
        (None, {**FEED, "in/x:0": X[0]}, r"'in/x:0'.*\[any, 3, any\], but got \[3, 4\]"),
    ],
)
def test_a_bad_call(path, names, feed, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        tenon.onnx.InferenceSession(path).run(names, feed)


def test_other_providers_and_formats(path):
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider"):
        session = tenon.onnx.InferenceSession(path, providers=[("CUDAExecutionProvider", {})])
    assert session.get_providers() == tenon.onnx.get_available_providers()
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider") as caught:
        session.set_providers(["CUDAExecutionProvider"])
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="Graph text, not ONNX"):
        tenon.onnx.InferenceSession(b"graph(%x : Tensor):\n  return (%x)\n")
    with pytest.raises(FileNotFoundError):
        tenon.onnx.InferenceSession("missing.onnx")


def test_each_session_has_its_own_threads_and_needs_no_other_package():
    Path("tanh.onnx").write_bytes(model_of([node("Tanh", ["x"], ["y"])], {"x": normal(1)}))
    code = """
def workers_after(threads):
    options = tenon.onnx.SessionOptions()
    options.intra_op_num_threads = threads
    tenon.onnx.InferenceSession("tanh.onnx", options).run(None, {"x": np.ones(1 << 22, "f4")})
    return len(os.listdir("/proc/self/task")) - 1

report(workers=[workers_after(n) for n in (1, 3, 0)], has_onnx="onnx" in sys.modules)
"""
    found = in_new_process(code, TENON_NUM_THREADS=5)
    assert (found["workers"], found["has_torch"], found["has_onnx"]) == ([0, 2, 4], False, False)


def test_the_command(path):
    given = "--input", "count.1=5", "--input", "in/x:0=[[[1],[2],[3.5]]]"
    assert command("run", path, *given).stdout == (
        "0: float32[1, 3, 1] is minus\n   -1 -2 -3.5\n1: int64[] is twice\n   10\n"
    )
    info = command("info", path, *given).stdout
    assert "inputs: 2\n  in/x:0 : float32[rows, 3, ?]\n  count.1 : int64[]\n" in info
    assert "outputs: 2\n  minus : float32[rows, 3, ?]\n  twice : int64[]\n" in info
    assert "has: 2\n  onnx::Neg\n  onnx::Add\noperators that Tenon lacks: 0\n" in info
    assert "  character: a ...\n" in info and "runs: yes" in info
    assert "kernel" in command("explain", path, "--input", "in/x:0=f32:2x3x4").stdout
    assert "fused" in command("bench", path, *given, "--rounds", "1").stdout
    assert "in/x:0 = float32[1, 3, 1], count.1 = int64[]" in command("explain", path).stdout
    assert "is no int64" in refusal("run", path, "--input", "f32:1x3x1", "--input", "0.5")
    assert "differ in length" in refusal("run", path, "--input", "[[1],[]]", "--input", "1")


@pytest.mark.parametrize(("window", "verdict"), [(1, "yes"), (3, "unknown")])
def test_info_tries_the_smallest_open_sizes(window, verdict):
    port = helper.make_tensor_value_info
    x, y = port("x", TensorProto.FLOAT, ["batch", 1, "length"]), port("y", TensorProto.FLOAT, None)
    weight = helper.make_tensor("w", TensorProto.FLOAT, [1, 1, window], [1] * window)
    graph = helper.make_graph([node("Conv", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    Path("open.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    assert f"x = float32[1, 1, 1]\nruns: {verdict}" in command("info", "open.onnx").stdout


def test_info_names_an_operator_that_tenon_lacks():
    Path("odd.onnx").write_bytes(model_of([node("Odd", ["x"], ["y"], name="first")], {"x": X}))
    info = command("info", "odd.onnx").stdout
    assert "lacks: 1\n  onnx::Odd\n" in info and "node 'first'" in info and "runs: no" in info


def test_c(path):
    Path("main.c").write_text(r"""
#include <stdio.h>
#include <tenon.h>

int main(void) {
    tenon_model *model;
    tenon_dtype dtype;
    const char *key;
    if (tenon_model_load("model.onnx", NULL, &model))
        return 1;
    const tenon_port *port = tenon_model_find_output(model, "minus");
    size_t count = tenon_port_position(tenon_model_find_input(model, "count.1"));
    const char *value = tenon_model_metadata(model, TENON_METADATA_STANDARD, 0, &key);
    printf("%s %d %s %d %d %zu %s=%s", tenon_port_type(port), tenon_port_rank(port),
           tenon_port_size_name(port, 0), (int)tenon_port_size(port, 1),
           (int)tenon_port_size(port, 2), count, key, value);
    return !tenon_port_dtype(port, &dtype) || dtype != TENON_FLOAT32 ||
           tenon_model_find_input(model, "minus") ||
           tenon_port_size_name(port, 3) || tenon_model_data_file(model, 0);
}
""")
    folder = COMMAND.parent
    run(CC, "main.c", f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltenon")
    assert run("./a.out") == "tensor(float) 3 rows 3 -1 1 producer_name=hand"
