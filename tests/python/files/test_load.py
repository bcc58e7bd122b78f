"""tenon.load on model files: methods, state, both frameworks, threads and the life of memory."""

import copy
import gc
import io
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import tenon
from saved_models import Nested, ShortCache, Tally, exported, nested_arguments, scripted

WEIGHT = torch.arange(1.0, 4.0)


@pytest.fixture(scope="module")
def tally_path(tmp_path_factory):
    return scripted(Tally(), tmp_path_factory.mktemp("load") / "tally.pt")


@pytest.fixture
def tally(tally_path):
    return tenon.load(tally_path, strict=True)


@pytest.fixture(scope="module")
def nested_path(tmp_path_factory):
    return exported(Nested(), tmp_path_factory.mktemp("load") / "nested.pt2", *nested_arguments())


# ---- Loading and calling ----


def test_a_path_an_open_file_and_bytes(tally_path):
    content = tally_path.read_bytes()
    with tally_path.open("rb") as file:
        sources = [tally_path, str(tally_path), bytes(tally_path), file, io.BytesIO(content)]
        models = [tenon.load(source) for source in [*sources, content, memoryview(content)]]
    changing = bytearray(content)
    models.append(tenon.load(changing))
    changing[:] = bytes(len(changing))
    for model in models:
        assert_close(model(torch.ones(3)), 2 * WEIGHT)


@pytest.mark.parametrize("source", [3, None, io.StringIO("graph():\n  return ()\n")])
def test_other_sources_are_refused(source):
    with pytest.raises(TypeError, match="a path, bytes or a file opened in binary mode"):
        tenon.load(source)


def test_methods_defaults_and_keywords(tally):
    assert {"forward", "keep", "read", "reset"} <= set(tally.method_names) <= set(dir(tally))
    assert tally.input_names == ["x", "scale"]
    x = torch.ones(3)
    assert_close(tally(x), 2 * WEIGHT)
    assert_close(tally.forward(scale=0.5, x=x), 2.5 * WEIGHT)
    assert tally.read()[2] == 2
    assert tally.reset() is None
    assert_close(tally.reset.forward(x, 1), WEIGHT)
    with pytest.raises(AttributeError, match=r"has no method 'rest'; it has .*'reset'"):
        tally.rest()
    with pytest.raises(TypeError, match=r"keep takes 1 arguments, but was not given x"):
        tally.keep()


def test_nested_arguments_and_results_in_either_framework(nested_path):
    model = tenon.load(nested_path, strict=True)
    args, kwargs = nested_arguments()
    expected = Nested()(*args, **kwargs)
    array_args, array_kwargs = tree_map(Tensor.numpy, (args, kwargs))
    for _ in range(2):
        assert_close(model(*args, **kwargs), expected)
        assert_close(tree_map(torch.from_numpy, model(*array_args, **array_kwargs)), expected)


def test_the_framework_is_told_by_an_array_anywhere_in_a_container():
    def second(named: dict[str, tuple[int, Tensor]]):
        return {key: value[0] * value[1] for key, value in named.items()}

    script = torch.jit.script(second)
    graph = tenon.parse(str(script.graph), strict=True)
    for x in torch.ones(2), np.ones(2), torch.ones(2):
        result = graph({"b": (2, x), "a": (3, x)})
        assert list(result) == ["b", "a"] and type(result["a"]) is type(x)
        assert result["a"].tolist() == [3, 3]
    named = {"a": (3, torch.ones(2))}
    assert_close(tenon.jit(script, strict=True)(named), script(named))


def test_jit_tests_types_and_changes_dicts_itself():
    def sort_out(items: dict[str, Any]):
        found = {"other": 0}
        for key, item in items.items():
            if isinstance(item, Tensor):
                found[key] = item.numel()
            elif torch.jit.isinstance(item, list[int]):
                found[key] = item[0]
            else:
                found["other"] += 1
        return found

    compiled = tenon.jit(torch.jit.script(sort_out), strict=True)
    assert compiled({"a": WEIGHT, "b": [7], "c": "text"}) == {"other": 1, "a": 3, "b": 7}


def test_numpy_alone(tally_path, nested_path, tmp_path):
    class Quiet(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                print("sum", int(x.sum()))
                return x + 1

    code = """
import sys, numpy as np, tenon
tally, nested, quiet = map(tenon.load, sys.argv[1:])
x = np.ones(3, np.float32)
tally.reset()
assert tally(x).tolist() == tally.read()[0].tolist() == [2, 4, 6]
named = {"x": np.ones(4, np.float32), "y": np.ones((2, 3), np.int64)}
assert nested((np.stack([x, x]), x), named, shift=x[:1])["rest"][1][0] == 6
assert quiet(x).tolist() == [2, 2, 2]
assert "torch" not in sys.modules
"""
    paths = tally_path, nested_path, scripted(Quiet(), tmp_path / "quiet.pt")
    done = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "sum 3\n"), done.stderr


def test_scripted_code_that_fails_leaves_the_grad_mode_alone(tmp_path):
    class Failing(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                return x + x[1:]

    with torch.enable_grad():
        with pytest.raises(RuntimeError, match="broadcast"):
            tenon.load(scripted(Failing(), tmp_path / "failing.pt"))(torch.ones(3))
        assert torch.is_grad_enabled()


# ---- Operators that PyTorch runs ----


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("edges", torch.linspace(-9, 9, 7))

    def forward(self, x):
        return torch.histogram(x + 1, self.edges, weight=x.abs(), density=True)[0]


@pytest.mark.parametrize("form", ["exported", "scripted"])
def test_pytorch_runs_a_missing_operator_with_its_keywords(form, tmp_path):
    module, x, path = Counting(), torch.randn(3, 2), tmp_path / "model.pt2"
    exported(module, path, (x,)) if form == "exported" else scripted(module, path)
    model = tenon.load(path)
    assert_close(model(x), module(x))
    assert_close(torch.from_numpy(model(x.numpy())), module(x))
    with pytest.raises(NotImplementedError, match="histogram"):
        tenon.load(path, strict=True)(x)


def test_pytorch_can_write_to_the_state(tmp_path):
    class Writing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("values", torch.tensor([[3.0, 4.0]]))

        def forward(self, x):
            self.values.add_(x).renorm_(2, 0, 1.0)
            return self.values + 0

    module = Writing()
    model = tenon.load(scripted(module, tmp_path / "model.pt"))
    before = tenon.stats()["host_ops"]
    for x in torch.randn(2), torch.randn(2).numpy(), torch.randn(2):
        assert_close(torch.as_tensor(model(x)), module(torch.as_tensor(x)))
    assert tenon.stats()["host_ops"] == before + 3


# ---- State and memory ----


@pytest.mark.parametrize("first", [torch.as_tensor, np.asarray])
@pytest.mark.parametrize("second", [torch.as_tensor, np.asarray])
def test_state_passes_between_frameworks(tally, first, second):
    ones = np.ones(3, np.float32)
    tally.keep_tail(first(np.arange(4, dtype=np.float32)))
    tally(first(ones))
    result = tally(second(ones))
    assert type(result) is type(second(ones)) and result.tolist() == [5, 10, 15]
    assert_close(tally.read(), (4 * WEIGHT, WEIGHT, 2))


def test_the_state_shares_tensors_with_the_caller_as_in_pytorch(tally, tally_path):
    def use(model):
        x = torch.ones(3)
        model.keep(x)
        x.mul_(5)
        model.read()[0].add_(100)
        before = model(torch.ones(3))
        x.resize_(100_000).fill_(7).resize_(1)
        return before, model(torch.ones(3))

    with torch.no_grad():
        assert_close(use(tally), use(torch.jit.load(tally_path)))


def test_a_kept_view_whose_memory_is_gone_is_an_error(tally):
    x = torch.ones(4)
    tally.keep_tail(x)
    x.set_()
    with pytest.raises(RuntimeError, match="out of bounds"):
        tally(WEIGHT)
    tally.keep(WEIGHT)
    assert_close(tally(torch.ones(3)), 3 * WEIGHT)


@pytest.mark.parametrize("make", [torch.ones, np.ones])
def test_an_argument_lives_as_long_as_the_state_holds_it(tally, make):
    x = make(4)
    reference = weakref.ref(x)
    tally.keep_tail(x)
    del x
    assert reference() is not None and tally.read()[1].tolist() == [1, 1, 1]
    tally.keep(make(3))
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("x", [torch.ones(1), np.ones(1)])
def test_weights_are_returned_as_copies_that_outlive_the_file(x, tmp_path):
    path = scripted(Tally(), tmp_path / "model.pt")
    model = tenon.load(path)
    whole, tail = model.weights(x)
    whole *= 2
    assert model.weights(x)[0].tolist() == [1, 2, 3]
    del model
    assert (whole.tolist(), tail.tolist()) == ([2, 4, 6], [2, 3])


def test_a_named_pipe(tally_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cp", tally_path, pipe]):
        assert_close(tenon.load(pipe)(torch.ones(3)), 2 * WEIGHT)


def test_a_method_outlives_its_model(tally_path):
    read = tenon.load(tally_path.read_bytes()).read
    gc.collect()
    assert_close(read(), (torch.zeros(3), torch.zeros(3), 0))


def test_a_deep_copy_has_its_own_state(tally):
    x = torch.ones(3)
    tally(x)
    twin, read = copy.deepcopy((tally, tally.read))
    traces = tenon.stats()["traces"]
    assert_close(twin(x), 4 * WEIGHT)
    assert tenon.stats()["traces"] == traces
    assert (read()[2], tally.read()[2]) == (2, 1)
    copy.copy(tally)(x)
    assert tally.read()[2] == 2


def test_only_a_model_without_state_can_be_pickled(tally, nested_path):
    with pytest.raises(TypeError, match="has state"):
        pickle.dumps(tally)
    args, kwargs = nested_arguments()
    model = pickle.loads(pickle.dumps(tenon.load(nested_path.read_bytes())))
    assert_close(model(*args, **kwargs), Nested()(*args, **kwargs))


def test_explain_and_profile_leave_the_state_alone(tmp_path):
    model, x = tenon.load(scripted(ShortCache(), tmp_path / "cache.pt")), torch.ones(4)
    model(x)
    assert "aten::sum" in tenon.explain(model, x)
    assert tenon.profile(model.forward, x.numpy(), repeats=5).kernels
    assert_close(model(x), 2 * x)


# ---- Threads ----


def test_threads_take_turns_on_one_state(tmp_path):
    module = Tally()
    module.total, module.last = torch.zeros(20_000, 3), torch.zeros(1)
    model = tenon.load(scripted(module, tmp_path / "model.pt"))
    inputs = [torch.ones(20_000, 3), np.ones((20_000, 3), np.float32)] * 100
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda x: float(model(x, 1.0)[-1, 0]), inputs))
    assert sorted(seen) == list(range(1, 201))
    assert model.read()[2] == 200


MEETING = threading.Barrier(2, timeout=30)
DURING_A_CALL = []


@torch.library.custom_op("load_test::call_back", mutates_args=())
def call_back(x: Tensor) -> Tensor:
    DURING_A_CALL[-1]()
    return x.clone()


class CallingBack(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        return torch.ops.load_test.call_back(x) + 1

    @torch.jit.export
    def count(self, x):
        self.calls += 1
        return torch.ops.load_test.call_back(x) + self.calls


def test_threads_run_a_method_without_state_at_once(tmp_path):
    model = tenon.load(scripted(CallingBack(), tmp_path / "model.pt"))
    DURING_A_CALL.append(MEETING.wait)
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(model, [WEIGHT, -WEIGHT])), [WEIGHT + 1, 1 - WEIGHT])


def test_a_call_within_a_call_is_refused_rather_than_waited_for(tmp_path):
    model = tenon.load(scripted(CallingBack(), tmp_path / "model.pt"))
    DURING_A_CALL.append(lambda: model.count(WEIGHT))
    with pytest.raises(RuntimeError, match="during one of its own calls"):
        model.count(WEIGHT)
    DURING_A_CALL.append(lambda: None)
    assert_close(model.count(WEIGHT), WEIGHT + 2)
