"""tenon.profile, and kernels in torch.profiler. No test depends on a duration."""

import tracemalloc

import numpy as np
import pytest
import torch

import tenon

SQUASH = """graph(%x : Tensor):
  %negated : Tensor = aten::neg(%x)
  %result : Tensor = aten::tanh(%negated)
  return (%result)"""


def squash(x):
    return torch.tanh(-x)


inner = tenon.jit(squash)


@torch.library.custom_op("profile_test::nested", mutates_args=())
def nested(x: torch.Tensor) -> torch.Tensor:
    return inner(x)


WAYS = {
    "jit": lambda: tenon.jit(squash),
    "compile": lambda: torch.compile(squash, backend="tenon"),
    "parse": lambda: tenon.parse(SQUASH),
}
every_way = pytest.mark.parametrize("make", WAYS.values(), ids=WAYS)


@every_way
def test_a_profile_has_a_row_for_each_kernel(make):
    profile = tenon.profile(make(), torch.randn(100), repeats=3)
    (kernel,), (operator,) = profile.kernels, profile.operators
    assert (kernel.name, kernel.operator, kernel.launches) == ("fused_neg_tanh", "aten::tanh", 1)
    assert 0 < kernel.seconds == operator.seconds <= profile.seconds
    assert f" 1  fused_neg_tanh  {kernel.place}\n" in str(profile)


def test_host_operators_are_timed_with_whatever_they_call():
    def function(x):
        return torch.tanh(nested(torch.tanh(x.add_(1))))

    x = torch.zeros(100)
    profile = tenon.profile(function, x)
    rows = {row.name: (row.launches, row.is_host) for row in profile.operators}
    assert rows == {"aten::tanh": (2, False), "profile_test::nested": (1, True)}
    line = function.__code__.co_firstlineno + 1
    assert f"test_profile.py:{line}:0" in {row.place for row in profile.kernels}
    seconds = [row.seconds for row in profile.kernels]
    assert seconds == sorted(seconds, reverse=True)
    assert not x.any()


def test_the_graphs_of_one_call_make_one_profile():
    def broken(x):
        x = torch.tanh(x)
        torch._dynamo.graph_break()
        return torch.tanh(x)

    profile = tenon.profile(torch.compile(broken, backend="tenon"), torch.randn(9))
    assert [row.launches for row in (*profile.kernels, *profile.operators)] == [1, 1, 2]


def test_a_profile_takes_arrays_and_passes_errors_on():
    graph = tenon.parse(SQUASH)
    assert len(tenon.profile(graph, x=np.ones(3)).kernels) == 1
    with pytest.raises(ValueError, match="repeats"):
        tenon.profile(graph, np.ones(3), repeats=0)
    counts_down = tenon.jit(lambda x: 6 // x.sub_(1))
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        tenon.profile(counts_down, torch.tensor([3, 3]))
    assert counts_down(torch.tensor([3, 3])).tolist() == [3, 3]


@every_way
def test_kernels_show_in_torch_profiler(make):
    compiled = make()
    # The larger call runs without the GIL.
    inputs = torch.randn(100), torch.randn(1 << 16)
    for x in inputs:
        compiled(x)
    with torch.profiler.profile() as profiler, torch.profiler.record_function("outer"):
        results = [compiled(x) for x in inputs]
    compiled(inputs[0])
    events = [event for event in profiler.events() if event.name.startswith("fused")]
    assert [event.name for event in events] == ["fused_neg_tanh"] * 2
    assert all(event.cpu_parent for event in events)
    torch.testing.assert_close(results, [squash(x) for x in inputs])


def test_a_warm_call_with_many_weights_takes_no_buffers_from_python():
    weights = [torch.randn(3) for _ in range(100)]
    compiled, x = tenon.jit(lambda x: sum(weights, x)), torch.randn(3)
    with torch.no_grad():
        compiled(x)
        compiled(x)
        tracemalloc.start()
        compiled(x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 1024  # the result's Python object, where reading 100 tensors needs 22 KB
