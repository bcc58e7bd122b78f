"""tenon.parse, tenon.load and tenon.rewrite, on PyTorch tensors and on NumPy arrays."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tenon

SCALED_SUM = """
graph(%x.1 : Tensor, %y.1 : Tensor, %p : float):
  %one : int = prim::Constant[value=1]()
  %sum : Tensor = aten::add(%x.1, %y.1, %one)
  %result : Tensor = aten::mul(%sum, %p)
  return (%result)
"""
WRITE_AND_VIEW = """
graph(%x : Tensor):
  %zero : int = prim::Constant[value=0]()
  %one : int = prim::Constant[value=1]()
  %row : Tensor = aten::select(%x, %zero, %one)
  %negated : Tensor = aten::neg_(%row)
  return (%x, %negated)
"""
JOIN = """
graph(%pieces : Tensor[], %dim : int):
  %joined : Tensor = aten::cat(%pieces, %dim)
  %size : int[] = aten::size(%joined)
  %both : (Tensor, int[]) = prim::TupleConstruct(%joined, %size)
  return (%both)
"""
AIRY = """
graph(%x : Tensor):
  %y : Tensor = aten::special_airy_ai(%x)
  %z : Tensor = aten::neg(%y)
  return (%z)
"""


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_arguments_by_position_and_by_name():
    graph = tenon.parse(SCALED_SUM, strict=True)
    x, y = torch.randn(3, 4), torch.randn(4)
    assert graph.input_names == ["x", "y", "p"]
    for result in (graph(x, y, 2.0), graph(x, p=2.0, y=y), graph(p=2, y=y, x=x)):
        assert_close(result, (x + y) * 2)


def test_one_graph_serves_every_dtype_shape_and_framework():
    graph = tenon.parse(SCALED_SUM, strict=True)
    for x in (torch.randn(5), torch.randn(2, 3).double().t(), torch.tensor(1.5), torch.ones(0, 2)):
        assert_close(graph(x, x, 0.5), x)
        result = graph(x.numpy(), x.numpy(), np.float32(0.5))
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, x.numpy(), strict=True)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((1,), {}, "not given y, p"),
        ((1, 2, 3, 4), {}, "takes 3 arguments .* given 4"),
        ((1, 2), {"q": 1.0}, "no argument 'q'"),
        ((1, 2, 3.0), {"x": 1}, "'x' twice"),
        ((torch.ones(1), torch.ones(1), "two"), {}, "p"),
        ((torch.ones(1), np.ones(1), 1.0), {}, "mix PyTorch tensors and NumPy arrays"),
        ((np.ones(1, np.uint16), np.ones(1), 1.0), {}, "uint16"),
    ],
)
def test_wrong_arguments_are_named(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        tenon.parse(SCALED_SUM)(*args, **kwargs)


def test_a_failed_call_names_the_cause_and_the_next_one_works():
    graph = tenon.parse(SCALED_SUM)
    with pytest.raises(RuntimeError, match=r"aten::add.*broadcast"):
        graph(torch.ones(4, 3), torch.ones(4, 5), 1.0)
    with pytest.raises(RuntimeError, match=r"torch\.no_grad"):
        graph(torch.ones(1, requires_grad=True), torch.ones(1), 1.0)
    assert graph(torch.ones(1), torch.ones(1), 1.0).item() == 2
    with pytest.raises(IndexError):
        tenon.parse(WRITE_AND_VIEW)(torch.ones(1, 2))


def test_malformed_text_gives_the_line():
    with pytest.raises(tenon.GraphSyntaxError, match=r"graph:4:\d+.*missing"):
        tenon.parse(SCALED_SUM.replace("%y.1, %one", "%missing, %one"))
    with pytest.raises(TypeError, match="str, not bytes"):
        tenon.parse(SCALED_SUM.encode())


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_lists_tuples_and_numbers(make):
    joined, size = tenon.parse(JOIN)([make([[1, 2]]), make([[3, 4]])], 0)
    assert (type(joined), joined.tolist(), size) == (type(make(1)), [[1, 2], [3, 4]], [2, 2])


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_writes_reach_the_argument_and_views_share_it(make):
    x = make([[1.0, 2.0], [3.0, 4.0]])
    same, row = tenon.parse(WRITE_AND_VIEW)(x)
    row[0] = 9
    assert same is x
    assert x.tolist() == [[1, 2], [9, -4]]


def test_arrays_that_tenon_cannot_use_in_place():
    x = np.arange(6.0).reshape(3, 2)
    tenon.parse(WRITE_AND_VIEW)(x[:, ::-1])
    assert x.tolist() == [[0, 1], [-2, -3], [4, 5]]
    x.flags.writeable = False
    np.testing.assert_array_equal(tenon.parse(SCALED_SUM)(x, x.astype(">f8"), 0.5), x)
    with pytest.raises(ValueError, match="read-only"):
        tenon.parse(WRITE_AND_VIEW)(x)


def test_a_write_that_a_copied_array_would_miss_is_an_error():
    graph = tenon.parse("""
        graph(%x : Tensor, %w : Tensor):
          %written : Tensor = aten::neg_(%x)
          %y : Tensor = aten::abs(%w)
          return (%y)
    """)
    array = np.arange(4.0)
    assert graph(array[::2], array[::-2]).tolist() == [3, 1]
    assert array.tolist() == [0, 1, -2, 3]
    for arguments in ((array, array[::-1]), (array[::-1], array)):
        with pytest.raises(ValueError, match="overlaps another argument"):
            graph(*arguments)


def test_what_pytorch_prints_is_valid_input():
    def function(x, steps: int):
        for i in range(steps):
            x = x * 2 if i % 2 == 0 else torch.tanh(torch.special.airy_ai(x.t()))
        return x

    graph, x = tenon.parse(str(torch.jit.script(function).graph)), torch.randn(3, 3)
    for steps in (0, 3):
        assert_close(graph(x, steps=steps), function(x, steps))


def test_load(tmp_path):
    path = tmp_path / "scaled sum.ir"
    path.write_text(SCALED_SUM)
    graph = tenon.load(path)
    for same in (graph, tenon.parse(str(graph)), pickle.loads(pickle.dumps(graph))):
        assert same(np.ones(1), np.ones(1), 3.0).tolist() == [6]
    assert "mul" in tenon.explain(graph, np.ones(8), np.ones(8), p=3.0)
    with pytest.raises(FileNotFoundError):
        tenon.load(tmp_path / "absent.ir")
    path.write_text("graph(")
    with pytest.raises(tenon.GraphSyntaxError, match=r"scaled sum\.ir:1"):
        tenon.load(path)


def test_a_graph_refuses_to_be_traced_unseen():
    graph = tenon.parse(SCALED_SUM)
    with pytest.raises(RuntimeError, match=r"cannot run inside tenon\.jit"):
        tenon.jit(lambda x: graph(x, x, 1.0))(torch.ones(1))


def test_arrays_reach_pytorch_for_an_operator_that_tenon_lacks():
    x = torch.randn(5)
    assert_close(tenon.parse(AIRY)(x.numpy()), -torch.special.airy_ai(x).numpy())


def test_without_pytorch():
    result = run_python(f"""
import sys
import numpy as np
import tenon
print(tenon.parse({SCALED_SUM!r})(np.ones(2), np.ones(2), 2.0), "torch" in sys.modules)
sys.modules["torch"] = None  # as if it were not installed
try:
    tenon.parse({AIRY!r})(np.ones(2))
except NotImplementedError as error:
    print(error)
""")
    assert result.stdout.startswith("[4. 4.] False")
    assert "aten::special_airy_ai" in result.stdout


def test_a_missing_llvm_is_one_python_warning(tmp_path):
    code = f"""
import warnings
import numpy as np
import tenon
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print([tenon.parse({SCALED_SUM!r})(np.ones(n), np.ones(n), 2.0).sum().item() for n in (1, 2)])
print([warning.category.__name__ for warning in caught], caught[0].message)
"""
    absent = str(tmp_path / "absent.so")
    result = run_python(code, TENON_LLVM=absent, TENON_CACHE_DIR=str(tmp_path), TENON_TARGET="")
    assert result.stdout.startswith("[4.0, 8.0]\n['RuntimeWarning']")
    assert "LLVM" in result.stdout


# ---- rewrite ----

CLAMPS = """
graph(%x : Tensor, %limit : float):
  %none : NoneType = prim::Constant()
  %half : float = prim::Constant[value=0.5]()
  %a : Tensor = aten::clamp(%x, %half, %none)
  %b : Tensor = aten::clamp(%x, %half, %limit)
  return (%a, %b)
"""
PATTERN = """
graph(%input, %low, %high):
  %result = aten::clamp(%input, %low, %high)
  return (%result)
"""
REPLACEMENT = """
graph(%input, %low, %high):
  %result = aten::clamp_min(%input, %low)
  return (%result)
"""


def test_a_filter_tells_a_constant_none_from_a_run_time_value():
    matches = []

    def has_no_upper_bound(match):
        matches.append(match)
        return match["high"].is_constant and match["high"].value is None

    text = tenon.rewrite(CLAMPS, PATTERN, REPLACEMENT, has_no_upper_bound)
    assert (text.count("aten::clamp_min("), text.count("aten::clamp(")) == (1, 1)
    assert {match["low"].value for match in matches} == {0.5}
    assert tenon.MatchedValue("limit", "float", False, None) in [m["high"] for m in matches]
    x = torch.randn(9)
    assert_close(tenon.parse(text)(x, 0.7), (x.clamp(0.5), x.clamp(0.5, 0.7)))


def test_rewrite_without_a_filter_replaces_every_match():
    assert tenon.rewrite(CLAMPS, PATTERN, REPLACEMENT).count("aten::clamp_min(") == 2


def test_rewrite_errors():
    with pytest.raises(KeyError, match="absent"):
        tenon.rewrite(CLAMPS, PATTERN, REPLACEMENT, lambda match: match["absent"])
    with pytest.raises(tenon.GraphSyntaxError, match="pattern"):
        tenon.rewrite(CLAMPS, "graph(%x", REPLACEMENT)


def test_misplaced_blocks_are_blamed_on_the_text_and_not_on_its_source():
    text = "graph():\n  = my::op() # f.py:9:0\n    block0():\n      -> ()\n  return ()"
    with pytest.raises(RuntimeError, match=r":2:\d+: my::op: only prim::If and prim::Loop"):
        tenon.parse(text)
