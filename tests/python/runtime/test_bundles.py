"""With a bundle, a model runs machine code on a machine that has no LLVM."""

import copy
import pickle
import platform

import numpy as np
import pytest
import torch

import tenon
from agreement import assert_agrees, in_float64
from child import LAYER, check_layer, layer_arguments
from oracle import counting, environment
from saved_models import Tally, scripted
from serving import NO_LLVM, bert_arguments, dynamic_bert, in_new_process

OTHER_CPU = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
SQUARE = "graph(%x):\n  %y = aten::mul(%x, %x)\n  return (%y)\n"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "layer.kernels"
    tenon.parse(LAYER).save_bundle(path, [layer_arguments(17)])
    return path


def only_loads(model, *lengths):
    tenon.trim()
    with counting() as counts:
        check_layer(model, *lengths)
    is_native = counts["kernels_loaded"] > 0 and not counts["interpreted_launches"]
    return is_native and not counts["kernels_compiled"]


# ---- Using one ----


def test_one_example_serves_every_size_without_llvm(bundle):
    code = """
check_layer(tenon.parse(LAYER, strict=True, bundle=sys.argv[1]), *range(2, 70), 1000)
report()
"""
    found = in_new_process(code, bundle, **NO_LLVM)
    assert found["kernels_loaded"] > 0 and not found["interpreted_launches"]
    assert not (found["warnings"] or found["has_llvm"] or found["has_torch"])


def test_load_and_parse_take_a_str_or_a_path(bundle, tmp_path):
    (tmp_path / "layer.ir").write_text(LAYER)
    assert only_loads(tenon.parse(LAYER, bundle=str(bundle)), 17, 40)
    assert only_loads(tenon.load(tmp_path / "layer.ir", bundle=bundle), 17, 40)
    assert only_loads(tenon.load(LAYER.encode(), bundle=bundle), 17, 40)


def test_copies_keep_the_bundle_whatever_the_working_directory(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(bundle.parent)
    model = tenon.parse(LAYER, bundle=bundle.name)
    monkeypatch.chdir(tmp_path)
    for twin in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert only_loads(twin, 17)


def test_what_the_bundle_lacks_is_compiled_or_else_interpreted_with_a_warning(bundle):
    code = """
x, weight = (array.astype(np.float64) for array in layer_arguments(17))
assert np.array_equal(tenon.parse(LAYER, bundle=sys.argv[1])(x, weight)[1], x * x)
report()
"""
    found = in_new_process(code, bundle)
    assert found["kernels_compiled"] > 0 and not found["warnings"]
    found = in_new_process(code, bundle, **NO_LLVM)
    (warning,) = found["warnings"]
    assert found["interpreted_launches"] > 0 and "lacks kernels" in warning


def check_refused(bundle, reason):
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        model = tenon.parse(LAYER, bundle=bundle)
    assert len(caught) == 1 and not only_loads(model, 17)
    with pytest.raises(NotImplementedError, match=reason):
        tenon.parse(LAYER, bundle=bundle, strict=True)


def test_a_bundle_for_another_model_is_reported_and_not_used(tmp_path):
    tenon.parse(SQUARE).save_bundle(tmp_path / "b", [(np.ones(3),)])
    check_refused(tmp_path / "b", "another model")


def test_a_bundle_for_another_cpu_is_reported_and_not_used(tmp_path):
    tenon.parse(LAYER).save_bundle(tmp_path / "b", [layer_arguments(17)], cpus=[OTHER_CPU])
    check_refused(tmp_path / "b", "this CPU does not run")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several levels")
def test_a_cpu_runs_the_best_level_that_it_can(tmp_path):
    cpus = ("aarch64", "x86-64-v2")
    tenon.parse(LAYER).save_bundle(tmp_path / "b", [layer_arguments(17)], cpus=cpus)
    assert only_loads(tenon.parse(LAYER, strict=True, bundle=tmp_path / "b"), 17, 40)
    with environment(TENON_CPU="x86-64-v2"):
        assert only_loads(tenon.parse(LAYER, strict=True, bundle=tmp_path / "b"), 17, 40)


def test_a_file_that_is_no_bundle_is_an_error(bundle, tmp_path):
    with pytest.raises(FileNotFoundError):
        tenon.parse(LAYER, bundle=tmp_path / "b")
    with pytest.raises(OSError, match="Is a directory"):
        tenon.parse(LAYER, bundle=tmp_path)
    with pytest.raises(TypeError):
        tenon.parse(LAYER, bundle=3)
    for content, reason in (
        (b"text", "not a kernel bundle"),
        (bundle.read_bytes()[:-1], "damaged"),
    ):
        (tmp_path / "b").write_bytes(content)
        with pytest.raises(tenon.GraphSyntaxError, match=reason):
            tenon.parse(LAYER, bundle=tmp_path / "b")


# ---- Writing one ----


@pytest.mark.parametrize(
    ("calls", "cpus", "error", "message"),
    [
        ([], (), RuntimeError, "no call"),
        ([np.ones(3)], (), TypeError, "tuple of arguments, not ndarray"),
        ([(np.ones(3),)], (), TypeError, "was not given weight"),
        ([layer_arguments(17), (np.ones((2, 3)), np.ones((4, 5)))], (), RuntimeError, "matmul"),
        ({"encode": []}, (), AttributeError, "no method 'encode'"),
        ([layer_arguments(17)], "pentium", ValueError, '"pentium" is not a CPU level'),
        ([layer_arguments(17)], [3], TypeError, "must be str"),
    ],
)
def test_a_failure_leaves_the_old_file_and_a_working_model(tmp_path, calls, cpus, error, message):
    model = tenon.parse(LAYER)
    (tmp_path / "b").write_text("old")
    with pytest.raises(error, match=message):
        model.save_bundle(tmp_path / "b", calls, cpus=cpus)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    check_layer(model, 17)


def test_a_path_that_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(OSError, match="No such file"):
        tenon.parse(SQUARE).save_bundle(tmp_path / "missing" / "b", [(np.ones(3),)])


def test_a_bundle_covers_several_methods_and_leaves_the_state_alone(tmp_path):
    path = scripted(Tally(), tmp_path / "tally.pt")
    model, x = tenon.load(path), torch.ones(3)
    model.save_bundle(tmp_path / "b", {"forward": [(x,), (x, 3.0)], "reset": [()]})
    assert model.read()[2] == 0 and not model.read()[0].any()
    tenon.trim()
    bundled, eager = tenon.load(path, bundle=tmp_path / "b", strict=True), Tally()
    with counting() as counts, torch.no_grad():
        for _ in range(2):
            assert torch.equal(bundled(x), eager(x))
            bundled.reset()
            eager.reset()
    assert counts["kernels_loaded"] > 0 and not counts["kernels_compiled"]


# ---- A whole model ----

EVERY_LENGTH = """
folder = Path(sys.argv[1])
model = tenon.load(folder / "bert.pt2", strict=True, bundle=folder / "bert.kernels")
longest = np.load(folder / "arguments.npy")
for length in range(1, 513):
    hidden = model(*np.ascontiguousarray(longest[:, :, :length]))[0]
    if str(length) in sys.argv[2:]:
        np.save(folder / f"{length}.npy", hidden)
report()
"""
CHECKED = (1, 2, 3, 8, 15, 16, 17, 100, 257, 512)


@pytest.mark.parametrize(
    ("size", "masked"),
    [
        pytest.param("small", False, marks=pytest.mark.long),
        ("small", True),
        pytest.param("minilm", False, marks=pytest.mark.long),
        pytest.param("minilm", True, marks=pytest.mark.long),
    ],
)
def test_no_length_of_a_bert_reaches_the_interpreter(size, masked, tmp_path):
    module, file = dynamic_bert(size, masked)
    longest = torch.stack(bert_arguments(512, masked))

    def arguments(length):
        return tuple(longest[:, :, :length].clone(memory_format=torch.contiguous_format))

    (tmp_path / "bert.pt2").write_bytes(file)
    np.save(tmp_path / "arguments.npy", longest)
    tenon.load(file).save_bundle(tmp_path / "bert.kernels", map(arguments, range(1, 513)))
    found = in_new_process(EVERY_LENGTH, tmp_path, *CHECKED, **NO_LLVM)
    assert found["kernel_launches"] > 512 and not found["interpreted_launches"]
    assert not (found["warnings"] or found["has_llvm"] or found["has_torch"])
    with torch.no_grad():
        for length in CHECKED:
            actual, args = torch.from_numpy(np.load(tmp_path / f"{length}.npy")), arguments(length)
            assert_agrees(actual, module(*args)[0], lambda args=args: in_float64(module, args)[0])
