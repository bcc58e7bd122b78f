"""tenon.jit: calls, numbers and PyTorch's modes."""

import copy
import dataclasses
import gc
import math
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import tenon
from jit_support import Counted, Pair, decorated, new_kernels, small_network
from on_device import call_whole

# ---- Calls ----


def test_a_warm_call_is_one_kernel_and_no_python():
    compiled = tenon.jit(lambda x, y, p, n: (x * y + p, x - n, y[1:]), strict=True)
    arguments = torch.randn(4, 64), torch.randn(4, 64), 0.5, 3
    compiled(*arguments)
    frames, launches = [], tenon.stats()["kernel_launches"]
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        compiled(*arguments)
    finally:
        sys.setprofile(None)
    assert frames == []
    assert tenon.stats()["kernel_launches"] == launches + 1


def test_results_are_ordinary_tensors():
    result = decorated(torch.ones(3))
    assert type(result) is torch.Tensor
    assert not result.is_inference() and not result._is_view()
    assert result.resize_(100)[:3].tolist() == [3, 3, 3]


def test_each_signature_is_captured_once():
    function = Counted(lambda x, dim=0: x.sum(dim) / x.shape[dim])
    calls = [
        (torch.randn(3, 4),),
        (torch.randn(5, 4),),
        (torch.randn(3, 4).double(),),
        (torch.randn(3, 4), 1),
    ]
    for arguments in calls * 2:
        function.check(*arguments)
    assert function.runs == len(calls)


def test_equal_values_share_a_capture():
    function = Counted(lambda x, mode, device, part: F.gelu(x, approximate=mode).to(device)[part])
    for _ in range(2):
        function.check(torch.randn(5), "".join(["ta", "nh"]), torch.device("cpu"), slice(1, 4))
    assert function.runs == 1


def test_keywords_and_nested_arguments():
    function = Counted(lambda pair, *, table: pair.first * table["scale"] + table["items"][1])
    for scale in (2.0, 3.0):
        table = {"scale": scale, "items": [None, torch.randn(3)]}
        function.check(Pair(torch.randn(3), None), table=table)
    assert function.runs == 1


@dataclasses.dataclass
class Report:
    total: torch.Tensor
    label: str


@pytest.mark.parametrize(
    "build",
    [
        lambda x: (x + 1,),
        lambda x: (x + 1, (x * 2, None), ()),
        lambda x: [x + 1, {"twice": x * 2, "count": 3}],
        lambda x: Pair(x + 1, x.shape),
        lambda x: x.max(0),
        lambda x: None,
        lambda x: (),
    ],
)
def test_results_keep_their_structure(build):
    x = torch.randn(3)
    result = tenon.jit(build)(x)
    assert type(result) is type(build(x))
    assert_close(result, build(x))


def test_objects_in_results_are_rebuilt_for_each_call():
    compiled = tenon.jit(lambda x: Report(x.sum(), "sum"))
    first, second = compiled(torch.ones(2)), compiled(torch.full((2,), 4.0))
    assert (first.total.item(), second.total.item(), second.label) == (2, 8, "sum")


def test_arguments_that_were_one_object_are_told_apart_later():
    weight = torch.randn(3)
    function = Counted(lambda a, b: a * weight - b + (a is b))
    function.check(weight, weight)
    other = torch.randn(3)
    function.check(other, other)
    function.check(torch.randn(3), torch.randn(3))


class Tagged(torch.Tensor):
    pass


def test_a_tensor_is_followed_into_a_new_wrapper():
    function = Counted(lambda x: nn.Parameter(x, requires_grad=False) * (x + 1).as_subclass(Tagged))
    for _ in range(2):
        function.check(torch.randn(3))
    assert type(function.compiled(torch.randn(3))) is Tagged


def test_a_captured_view_of_an_argument_stays_itself():
    table = torch.randn(2, 3)
    whole = table[:]
    function = Counted(lambda x: x.detach() * 2 + whole)
    function.check(table)
    function.check(torch.randn(2, 3))


def test_results_alias_as_in_eager():
    x = torch.randn(4, 6)[1:]
    same, view, fresh = tenon.jit(lambda x: (x.contiguous(), x.t()[2:], x * 1))(x)
    assert same is x
    assert (view.data_ptr(), view.stride()) == (x.t()[2:].data_ptr(), x.t().stride())
    assert fresh.data_ptr() != x.data_ptr()


def test_the_first_call_writes_once_and_autograd_can_tell():
    compiled = tenon.jit(lambda x, y: x[1:].add_(y).sum())
    x, y = torch.zeros(3), torch.ones(2)
    for count in (1, 2):
        versions = x._version, y._version
        assert compiled(x, y).item() == 2 * count
        assert x.tolist() == [0, count, count]
        assert x._version > versions[0] and y._version == versions[1]


def test_a_literal_tensor_is_new_on_every_call():
    compiled = tenon.jit(lambda x: torch.tensor([1.0, 2.0]).add_(x))
    assert [compiled(torch.ones(2)).tolist() for _ in range(2)] == [[2, 3], [2, 3]]


def test_random_numbers_follow_eager():
    def noisy(x):
        return x + torch.binomial(torch.full_like(x, 50), torch.full_like(x, 0.5))

    compiled, x = tenon.jit(noisy), torch.zeros(9)
    torch.manual_seed(0)
    expected = [call_whole(noisy, x), call_whole(noisy, x)]
    torch.manual_seed(0)
    assert_close([compiled(x), compiled(x)], expected)


def test_calls_keep_no_tensor_alive():
    compiled = tenon.jit(lambda items: (items[0] + items[1]).t())
    for _ in range(2):
        x = torch.randn(2, 2)
        references = weakref.ref(x), weakref.ref(compiled([x, x * 2]))
        del x
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_threads_share_one_function():
    compiled = tenon.jit(lambda x, p: torch.linalg.matrix_power(x, 2).tanh() * p)
    errors = []

    def work(size):
        for step in range(30):
            x = torch.randint(-4, 5, (size, size)) / 8  # their product is exact in any order
            if not torch.allclose(compiled(x, step / 2), (x @ x).tanh() * (step / 2), atol=1e-4):
                errors.append((size, step))

    threads = [threading.Thread(target=work, args=(size,)) for size in (8, 8, 200, 200)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert errors == []


def test_jit_does_not_import_dynamo():
    code = (
        "import sys, torch, tenon\n"
        "assert tenon.jit(lambda x, p: x.relu() * p)(torch.ones(1), 2.0).item() == 2\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_calls_work_without_the_c_functions_of_newer_pytorch():
    from tenon._bridge import tensors

    function = Counted(lambda x: (x.t() * 2, x.sum()))
    tensors.connect(None)
    try:
        function.check(torch.randn(3, 5))
        assert function.compiled(torch.randn(3, 5))[0].stride() == (1, 5)
        assert function.compiled(torch.randn(3, 5, requires_grad=True))[0].requires_grad
    finally:
        tensors.connect("libtorch_cpu.so")


# ---- Numbers ----


@pytest.mark.parametrize(
    "function",
    [
        lambda x, p: p * (x * x + x),
        lambda x, p: (1 - p) * x + x / (p * p) - p**2,
        lambda x, p: p / x - abs(-p),
        lambda x, p: x.log().clamp(min=p).nan_to_num(nan=p),
        lambda x, p: torch.add(x, x, alpha=p).masked_fill(x > p, p),
        lambda x, p: F.leaky_relu(x, p) if isinstance(p, float) else x,
        lambda x, p: (x + p, p + 1),
    ],
)
def test_floats_are_not_captured_again(function):
    function = Counted(function)
    for p in (0.25, 0.75, 1e-3, 7.0):
        function.check(torch.randn(19, dtype=torch.float64), p)
    assert function.runs == 1


def test_a_comparison_guards_its_outcome_and_not_the_value():
    function = Counted(lambda x, p: x * p if p > 1 else x - p)
    for p in (2.0, 0.5, 3.0, -1.0, math.nan, 1.5):
        function.check(torch.randn(5), p)
    assert function.runs == 2


def test_other_uses_of_a_float_guard_its_value():
    function = Counted(lambda x, p: x * math.copysign(1, p) + int(p) + torch.tensor(p))
    for p in (2.5, 0.0, -0.0, 2.5):
        function.check(torch.randn(5), p)
    assert function.runs == 3


def test_a_float_is_not_confused_with_an_equal_constant():
    function = Counted(lambda x, p: x.clamp(0.5, p))
    for p in (0.5, 0.9, 0.1):
        function.check(torch.randn(50), p)


def test_float_arithmetic_fails_as_in_python():
    compiled = tenon.jit(lambda x, p: x * (1 / p))
    compiled(torch.ones(2), 2.0)
    with pytest.raises(ZeroDivisionError):
        compiled(torch.ones(2), 0.0)
    root = Counted(lambda x, p: x * p**0.5)
    root.check(torch.ones(2), 4.0)
    root.check(torch.ones(2), -4.0)


def test_int_operands_share_a_kernel():
    function = Counted(lambda x, p: (p + 1) * (x * x + x))
    x = torch.arange(7)
    function.check(x, 2)
    before = new_kernels()
    for p in (3, 0, -7, 2**40):
        function.check(x, p)
    assert new_kernels() == before


def test_item_of_a_float_tensor_stays_a_run_time_number():
    function = Counted(lambda x: x / (x.max().item() + 1))
    for _ in range(2):
        function.check(torch.rand(5))
    assert function.runs == 1


# ---- PyTorch's modes ----


def test_autocast_is_part_of_the_signature():
    def product(x, w):
        with torch.autocast("cpu", enabled=False):
            exact = x @ w
        return torch.einsum("ij,jk->ik", x, w).relu(), exact

    function = Counted(product)
    x, w = torch.randn(4, 4), torch.randn(4, 4)
    for _ in range(2):
        function.check(x, w)
        for dtype in (torch.bfloat16, torch.float16):
            with torch.autocast("cpu", dtype):
                function.check(x, w)
    assert function.runs == 3


def test_the_default_dtype_is_part_of_the_signature():
    function = Counted(lambda n: n / 3 + torch.ones(4))
    function.check(torch.arange(4))
    torch.set_default_dtype(torch.float64)
    try:
        function.check(torch.arange(4))
    finally:
        torch.set_default_dtype(torch.float32)


def test_inference_mode():
    compiled = tenon.jit(lambda x: x.mul_(2) + 1)
    with torch.inference_mode():
        x = torch.ones(3)
        results = [compiled(x) for _ in range(2)]
    assert [result[0].item() for result in results] == [3, 5]
    assert results[0].is_inference()


def test_other_tracers_see_the_original_code():
    x = torch.randn(3, 4)
    decorated(x[0])
    assert_close(torch.vmap(decorated)(x), x * 2 + 1)
    outer = tenon.jit(lambda x: decorated(x).sin(), strict=True)
    outer(x)
    assert_close(outer(-x), (1 - x * 2).sin())


def test_a_gradient_is_never_silently_dropped():
    weight = torch.ones(3)
    compiled = tenon.jit(lambda x: x * weight)
    compiled(torch.ones(3))
    assert compiled(torch.ones(3, requires_grad=True)).requires_grad
    weight.requires_grad_()
    compiled(torch.full((3,), 2.0)).sum().backward()
    assert weight.grad.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match=r"'self\.weight' requires grad.*torch\.no_grad\(\)"):
        tenon.jit(torch.jit.script(nn.Linear(3, 3)))(torch.ones(3))
    with torch.no_grad():
        assert not compiled(torch.ones(3, requires_grad=True)).requires_grad


def test_a_tangent_is_never_silently_dropped():
    x = torch.ones(3)
    traced = torch.jit.trace(torch.sin, x)
    for compiled in (tenon.jit(torch.sin), tenon.jit(traced), tenon.parse(str(traced.graph))):
        assert_close(compiled(x), x.sin())
        with forward_ad.dual_level(), pytest.raises(tenon.CaptureError, match="forward-mode"):
            compiled(forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:],
        lambda x: x.detach(),
        lambda x: x.data[1:],
        lambda x: (x + 1).requires_grad_(),
    ],
)
@torch.no_grad()
def test_results_require_grad_as_in_eager(function):
    compiled = tenon.jit(function, strict=True)
    for x in (torch.randn(3), torch.randn(3, requires_grad=True)):
        assert_close(compiled(x), function(x))
        assert compiled(x).requires_grad == function(x).requires_grad


def test_a_generator_from_outside_advances_as_in_eager():
    ours, theirs = (torch.Generator().manual_seed(1) for _ in range(2))
    compiled = tenon.jit(lambda x: x + torch.rand(3, generator=ours))
    for _ in range(3):
        assert_close(compiled(torch.zeros(3)), torch.rand(3, generator=theirs))


def test_numpy_functions_take_a_float_argument():
    function = Counted(lambda x, p: x * np.exp(p) * (np.float32(0.1) * p))
    for p in (0.5, 2.0):
        function.check(torch.randn(3, dtype=torch.float64), p)


# ---- explain ----


def test_explain_changes_nothing():
    module = small_network()
    before = copy.deepcopy(module.state_dict())
    assert "aten::linear" in tenon.explain(module, torch.randn(5, 4))
    assert_close(module.state_dict(), before)

    x = torch.ones(8)
    brief = tenon.explain(lambda x: x.mul_(2).tanh(), x)
    assert "tanh" in brief
    assert len(tenon.explain(lambda x: x.mul_(2).tanh(), x, kernels=True)) > len(brief)
    assert x.tolist() == [1] * 8


def test_fuse_false_runs_a_kernel_for_each_operator():
    x = torch.randn(16)
    compiled = tenon.jit(fuse=False)(lambda x: (x * x + x).tanh())
    before = tenon.stats()["kernel_launches"]
    assert_close(compiled(x), (x * x + x).tanh())
    assert tenon.stats()["kernel_launches"] == before + 3


def test_is_compiling_is_true_during_a_capture_only():
    def fn(x):
        return x + int(torch.compiler.is_compiling())

    assert tenon.jit(fn)(torch.zeros(1)).item() == 1
    assert not torch.compiler.is_compiling()
