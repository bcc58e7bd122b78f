"""What the four systems that Tenon succeeds each did, by value and by kernel count.

F1 to F3 are the TensorExpr fuser's, F4 and F5 the first fuser's, F6 and F7 the CUDA fuser's, and F8
to F10 Static Runtime's. Kernels are shared by the whole process, so a test that counts
compilations uses sizes that no other test does.
"""

import itertools
import math
import os
import re
import resource
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tenon
from agreement import assert_agrees, in_float64
from oracle import check, compare, counting, explained, threads

INF, NAN = math.inf, math.nan


def launches(compiled, fn, *args):
    return compare(compiled, fn, args)["kernel_launches"]


def test_f1_a_tensor_constant_does_not_stop_fusion(target):
    def fn(a, b):
        return a + b + torch.tensor([2])

    a, b = torch.randn(2, 37)
    check(fn, a, b, kernels=1)
    assert launches(tenon.jit(torch.jit.trace(fn, (a, b)), strict=True), fn, a, b) == 1
    assert launches(tenon.jit(torch.jit.script(fn), strict=True), fn, a, b) == 1


def test_f1_graphs_that_differ_in_a_tensor_constant_share_code():
    text = """
    graph(%a : Tensor, %b : Tensor):
      %one : int = prim::Constant[value=1]()
      %c : Long(1, strides=[1], requires_grad=0, device=cpu) = prim::Constant[value={VALUE}]()
      %sum : Tensor = aten::add(%a, %b, %one)
      %result : Tensor = aten::add(%sum, %c, %one)
      return (%result)
    """
    args = tuple(torch.randn(2, 1009))
    with counting() as counts:
        for value in (2, 5, -7):
            graph = tenon.parse(text.replace("VALUE", str(value)), strict=True)
            compare(
                graph, lambda a, b, value=value: a + b + torch.tensor([value]), args, exact=True
            )
    assert (counts["kernels_compiled"], counts["kernel_launches"]) == (1, 3)


def test_f2_independent_work_merges(target):
    graph = tenon.parse(
        """
        graph(%a : Float(128:1, device=cpu), %b : Float(128:1, device=cpu)):
          %x : Float(128:1, device=cpu) = aten::mul(%a, %a)
          %y : Float(128:1, device=cpu) = aten::mul(%b, %b)
          return (%x, %y)
        """,
        strict=True,
    )
    a, b = torch.randn(128), torch.randn(128)
    assert launches(graph, lambda a, b: (a * a, b * b), a, b) == 1
    assert tenon.explain(graph, a, b).count("which is a result") == 2


def test_f3_calls_are_specialised_behind_guards(target):
    def fn(a, b):
        return (a * b + a).relu()

    compiled = tenon.jit(torch.jit.script(fn), strict=True)
    x = torch.randn(6, 10)
    calls = [(x, x), (x.double(), x), (x.int(), x.int()), (x[:3], x[0]), (x.t(), x.t())]
    calls += [(x[:, ::2], x[:, 1::2]), (x[:1].expand(6, 10), x), (x[:0], x[0]), (x[0, 0], x[1, 1])]
    for is_new in (1, 0):
        for args in calls:
            counts = compare(compiled, fn, args, exact=True)
            assert counts["traces"] == is_new
            assert counts["kernel_launches"] == (args[0].numel() > 0)
    assert compare(compiled, fn, (x[3:], x[5]))["traces"] == 0, "offsets are not guarded"


def test_f3_fusion_can_be_turned_off(target):
    def fn(a, b):
        return ((a * b + a).relu() - 1).softmax(-1)

    args = torch.randn(2, 5, 19)
    check(fn, *args, kernels=1)
    check(fn, *args, kernels=5, fuse=False)


def test_f3_a_write_between_two_operators_is_respected(target):
    def fn(a, b):
        before = a * b
        a.add_(b)
        after = a * b
        before[0].zero_()
        return before + after

    check(fn, *torch.randn(2, 4, 9), exact=True)
    x = torch.randn(4, 9)
    check(fn, x, x, exact=True)


def test_f3_a_value_read_only_for_its_size_is_never_computed(target):
    def fn(a, b):
        unused = (a + b).lgamma()
        return a * unused.size(1)

    compiled = tenon.jit(torch.jit.script(fn), strict=True)
    a, b = torch.randn(3, 1), torch.randn(50)
    assert launches(compiled, fn, a, b) == 1
    assert "lgamma" not in tenon.explain(compiled, a, b, kernels=True)


def scaled(x, p: float):
    return p * (x * x + x)


@pytest.mark.parametrize(("script", "size"), [(False, 1013), (True, 1019)])
def test_f4_a_float_argument_is_a_kernel_parameter(script, size):
    compiled = tenon.jit(torch.jit.script(scaled) if script else scaled, strict=True)
    x = torch.randn(size)
    with counting() as counts:
        for p in (3.0, -0.5, 1.0, 0.0, 1e-30, INF):
            compare(compiled, scaled, (x, p), exact=True)
    assert (counts["traces"], counts["kernels_compiled"], counts["kernel_launches"]) == (1, 1, 6)
    with counting() as counts:
        for p in (3, 4, -9):
            compare(compiled, scaled, (x, p), exact=True)
    assert (counts["kernels_compiled"], counts["kernel_launches"]) == (0, 3)


@pytest.mark.parametrize("script", [False, True])
def test_f4_the_kind_of_a_scalar_is_guarded_and_a_double_keeps_its_precision(script, target):
    compiled = tenon.jit(torch.jit.script(scaled) if script else scaled, strict=True)
    whole = torch.arange(-9, 9)
    assert [compiled(whole, p).dtype for p in (2, 2.0, 3)] == [
        torch.int64,
        torch.float32,
        torch.int64,
    ]
    compare(compiled, scaled, (whole, 2**40 + 1), exact=True)
    compare(compiled, scaled, (torch.randn(37, dtype=torch.float64), 1 + 2**-40), exact=True)


def test_f5_equal_groups_share_one_kernel():
    def step(x, y):
        return (x * y + x).tanh()

    def fn(x, y):
        return step(step(x, y).sort().values, y)

    x, y = torch.randn(2, 1021)
    counts = check(fn, x, y, strict=False)
    assert (counts["kernel_launches"], counts["kernels_compiled"]) == (2, 1)
    assert check(step, y, x)["kernels_compiled"] == 0


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("size", [6, 7, 48])
def test_f5_chunk_and_cat_fuse(dim, size, target):
    def chunked(x, y):
        a, b, _ = (x + y).chunk(3, dim)
        return a * b.sigmoid()

    def joined(x, y):
        return torch.cat([x + y, (x * y).narrow(dim, 1, 2), -y], dim)

    def both(x, y):
        return torch.cat((x - y).chunk(3, dim)[::-1], dim).tanh() * x

    for fn in (chunked, joined, both):
        check(fn, *torch.randn(2, size, size, size)[:, :12, :12], kernels=1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_f5_half_inputs_compute_in_float(dtype, target):
    def fn(x, y):
        return torch.addcmul(x, x, y) * y + x

    x, y = (torch.randn(2, 300) * 20).to(dtype)
    check(fn, x, y, kernels=1, exact=True)
    # The sum is far past what the dtype could count to, one element at a time.
    check(lambda x: x.mean(), torch.ones(5000, dtype=dtype), kernels=1, exact=True)


def test_f6_only_operators_that_can_be_lowered_join_a_group(target):
    def fn(x, y):
        return torch.special.airy_ai((x + y).sigmoid()).abs() * y

    counts = check(fn, *torch.randn(2, 4, 4), strict=False)
    assert (counts["kernel_launches"], counts["host_ops"]) == (2, 1)
    with pytest.raises(NotImplementedError, match="strict"):
        tenon.jit(fn, strict=True)(*torch.randn(2, 4, 4))


def test_f6_a_tensor_of_another_device_never_joins_a_group(target):
    def fn(x, elsewhere):
        return x * 2 + 1, elsewhere * 2 + 1

    x = torch.randn(9)
    with counting() as counts:
        here, there = tenon.jit(torch.jit.script(fn))(x, torch.empty(9, device="meta"))
    torch.testing.assert_close(here, x * 2 + 1)
    assert (there.device.type, counts["host_ops"], counts["kernel_launches"]) == ("meta", 2, 1)


def test_f6_types_and_shapes_are_propagated_from_the_inputs(target):
    graph = tenon.parse(
        """
        graph(%a, %b):
          %product = aten::mul(%a, %b)
          %result = aten::sqrt(%product)
          return (%result)
        """,
        strict=True,
    )
    for first, second in itertools.product([torch.uint8, torch.int64, torch.float64], repeat=2):
        a, b = torch.randint(9, (5, 1)).to(first), torch.randint(9, (2, 1, 7)).to(second)
        assert launches(graph, lambda a, b: (a * b).sqrt(), a, b) == 1


def test_f6_outputs_of_one_group_may_have_different_shapes(target):
    def broadcast(row, matrix):
        scale = row.exp() + 1
        return scale, scale * matrix

    def reduced(x):
        grown = x * 2
        return grown, grown.sum(1), grown.amax(1, keepdim=True)

    check(broadcast, torch.randn(19), torch.randn(5, 19), kernels=1)
    check(broadcast, torch.randn(5, 1), torch.randn(5, 19), kernels=1)
    check(reduced, torch.randn(5, 19), kernels=1)


def test_f7_without_code_generation_the_interpreter_gives_the_same_result(tmp_path):
    script = """
        import sys, torch, tenon
        torch.manual_seed(0)
        x = torch.randn(5, 37)
        functions = lambda x: (x * x).tanh(), lambda x: x.exp() - x.erf()
        results = [tenon.jit(fn)(x) for fn in functions]
        torch.save((results, tenon.stats()), sys.argv[1])
    """

    def run(**variables):
        command = [sys.executable, "-W", "always", "-c", textwrap.dedent(script), tmp_path / "out"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return *torch.load(tmp_path / "out"), re.findall(r"Warning: .*LLVM.*", done.stderr)

    compiled, stats, warnings = run()
    assert (stats["kernel_launches"], stats["interpreted_launches"], warnings) == (2, 0, [])
    for library in (str(tmp_path / "absent.so"), "libm.so.6"):
        interpreted, stats, warnings = run(TENON_LLVM=library)
        assert (stats["kernel_launches"], stats["interpreted_launches"]) == (2, 2)
        assert len(warnings) == 1 and library in warnings[0] and "libllvm19" in warnings[0]
        torch.testing.assert_close(interpreted, compiled, rtol=0, atol=0)


PATTERN = """
graph(%x, %min, %max, %nan, %posinf, %neginf):
  %clamped = aten::clamp(%x, %min, %max)
  %result = aten::nan_to_num(%clamped, %nan, %posinf, %neginf)
  return (%result)
"""
# Finite bounds leave no infinity to replace.
REPLACEMENT = """
graph(%x, %min, %max, %nan, %posinf, %neginf):
  %clamped = aten::clamp(%x, %min, %max)
  %is_nan = aten::isnan(%x)
  %result = aten::masked_fill(%clamped, %is_nan, %nan)
  return (%result)
"""


def bounds_are_constant(match):
    return all(match[name].is_constant and match[name].value is not None for name in ("min", "max"))


def clamp_graph(low, high, between=""):
    return f"""
    graph(%x : Tensor, %low : float, %high : float):
      %none : NoneType = prim::Constant()
      %zero : float = prim::Constant[value=0.]()
      %one : float = prim::Constant[value=1.]()
      %fill : float = prim::Constant[value=42.]()
      %clamped : Tensor = aten::clamp(%x, %{low}, %{high})
      {between}
      %result : Tensor = aten::nan_to_num(%clamped, %fill, %none, %none)
      return (%result)
    """


def special_values(dtype=torch.float32, size=67):
    values = [NAN, INF, -INF, 0.0, -0.0, 0.5, -3.0, 7.0, torch.finfo(dtype).max]
    return torch.tensor(values * size, dtype=dtype)[:size]


def test_f8_a_rule_rewrites_clamp_and_nan_to_num_with_constant_bounds(target):
    rewritten = tenon.rewrite(clamp_graph("zero", "one"), PATTERN, REPLACEMENT, bounds_are_constant)
    assert "aten::masked_fill" in rewritten and "aten::nan_to_num" not in rewritten

    def eager(x, low, high):
        return x.clamp(0.0, 1.0).nan_to_num(42.0)

    assert launches(tenon.parse(rewritten, strict=True), eager, special_values(), 0.0, 0.0) == 1


@pytest.mark.parametrize(
    "graph",
    [
        clamp_graph("low", "high"),
        clamp_graph("zero", "high"),
        clamp_graph("zero", "none"),
        clamp_graph("none", "one"),
        clamp_graph("none", "none"),
        clamp_graph("zero", "one", between="%written : Tensor = aten::mul_(%x, %zero)"),
    ],
    ids=["run-time", "one run-time", "no max", "no min", "neither", "across a write"],
)
def test_f8_the_rule_refuses(graph):
    rewritten = tenon.rewrite(graph, PATTERN, REPLACEMENT, bounds_are_constant)
    assert "aten::nan_to_num" in rewritten and "aten::masked_fill" not in rewritten


def looked_for(fn, *args):
    """Which of NaN, inf and -inf the kernel looks for."""
    ir = tenon.explain(fn, *args, kernels=True)
    infinities = set(re.findall(r"= eq %\d+, (-?inf)$", ir, re.M))
    return infinities | ({"nan"} if re.search(r"= ne (%\d+), \1$", ir, re.M) else set())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("low", "high", "tests"),
    [
        (-1.0, 2.0, {"nan"}),
        (3.0, -3.0, {"nan"}),
        (-1.0, None, {"nan", "inf"}),
        (None, 2.0, {"nan", "-inf"}),
        (-INF, 2.0, {"nan", "-inf"}),
        (-1.0, INF, {"nan", "inf"}),
        (NAN, 2.0, {"nan", "-inf"}),
        (-1.0, NAN, {"nan", "inf", "-inf"}),
    ],
)
def test_f9_clamp_then_nan_to_num_keeps_only_the_tests_it_needs(low, high, tests, dtype, target):
    def fn(x):
        return torch.clamp(x, low, high).nan_to_num(nan=42.0)

    compiled = tenon.jit(fn, strict=True)
    for x in (special_values(dtype), special_values(dtype, 40).view(5, 8)):
        assert compare(compiled, fn, (x,), exact=True)["kernel_launches"] == 1
    assert looked_for(compiled, special_values(dtype)) == tests


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("script", [False, True])
def test_f9_bounds_and_the_replacement_may_be_known_only_at_run_time(script, dtype, target):
    def bounded(x, low: float, high: float):
        return torch.clamp(x, low, high).nan_to_num(nan=42.0)

    def replaced(x, nan: float):
        return torch.clamp(x, -1.0, 2.0).nan_to_num(nan=nan)

    x = special_values(dtype)
    bounds = [(-1.0, 2.0), (3.0, -3.0), (-INF, INF), (NAN, 1.0), (0.0, NAN)]
    for fn, calls, tests in [
        (bounded, bounds, {"nan", "inf", "-inf"}),
        (replaced, [(0.0,), (42.0,), (INF,), (NAN,)], {"nan"}),
    ]:
        compiled = tenon.jit(torch.jit.script(fn) if script else fn, strict=True)
        with counting() as counts:
            for scalars in calls:
                compare(compiled, fn, (x, *scalars), exact=True)
        assert (counts["traces"], counts["kernel_launches"]) == (1, len(calls))
        assert looked_for(compiled, x, *calls[0]) == tests


def signed_log1p(x):
    return torch.sign(x) * torch.log1p(torch.abs(x))


@pytest.mark.parametrize("script", [False, True])
def test_f10_signed_log1p_is_one_kernel(script, target):
    compiled = tenon.jit(torch.jit.script(signed_log1p) if script else signed_log1p, strict=True)
    for x in (torch.randn(5, 37) * 10, special_values(), special_values(torch.float64)):
        assert launches(compiled, signed_log1p, x) == 1


def layers(x, wide, narrow):
    return (x @ wide).relu() @ narrow


def test_f10_operators_write_into_planned_memory_that_is_reused_between_calls():
    """malloc maps a block of this size anew each time, so a call that allocated one would take at
    least a page fault for each huge page."""
    slab, huge_page = 40 << 20, 2 << 20
    shapes = (640, 2), (2, 16384), (16384, 2)
    x, wide, narrow = (torch.randint(-3, 4, shape).float() for shape in shapes)
    # For exact sizes, a rolling chain would leave nothing in the slab.
    compiled = tenon.jit(layers, strict=True, exact_shapes=0)

    def faults_in_call():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        compiled(x, wide, narrow)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with threads(1):
        plan = explained(layers, x, wide, narrow, exact_shapes=0)
        assert slab in plan.stores and plan.slab >= slab
        first = compiled(x, wide, narrow)
        assert min(faults_in_call() for _ in range(4)) < slab / huge_page / 2
        second = compiled(-x, wide, narrow)
    for result, rows in (first, x), (second, -x):
        assert torch.equal(result[::71], layers(rows[::71], wide, narrow))


def test_f10_one_model_serves_many_threads_each_with_its_own_instance(target):
    """Each call stops halfway until all the others are there too, with its work so far."""
    count = 8
    halfway = threading.Barrier(count, timeout=120)

    @torch.library.custom_op(f"founding::meet_on_{target}", mutates_args=())
    def meet(x: torch.Tensor) -> torch.Tensor:
        halfway.wait()
        return x.clone()

    model = tenon.parse(
        f"""
        graph(%x : Tensor, %wide : Tensor, %narrow : Tensor):
          %hidden : Tensor = aten::matmul(%x, %wide)
          %before : Tensor = aten::matmul(%hidden, %narrow)
          %met : Tensor = founding::meet_on_{target}(%x)
          %result : Tensor = aten::add(%before, %met)
          return (%result)
        """
    )

    def eager(x, wide, narrow):
        return x @ wide @ narrow + x

    def serve(args):
        assert_agrees(model(*args), eager(*args), lambda: in_float64(eager, args))

    weights = torch.randn(6, 40), torch.randn(40, 6)
    with ThreadPoolExecutor(count) as pool:
        for rows, regions in (3, 2), (50, 2), (3, 0):
            with counting() as counts:
                list(pool.map(serve, [(torch.randn(rows, 6), *weights) for _ in range(count)]))
            assert (counts["traces"], counts["host_ops"]) == (regions, count)


def test_f10_time_is_reported_for_each_node_and_each_kind(target):
    graph = tenon.parse(
        """graph(%x : Tensor, %w : Tensor):
          %first : Tensor = aten::mm(%x, %w)
          %second : Tensor = aten::mm(%first, %w)
          %airy : Tensor = aten::special_airy_ai(%second)
          %result : Tensor = aten::tanh(%airy)
          return (%result)"""
    )
    profile = tenon.profile(graph, *torch.randn(2, 16, 16))
    nodes = {int(row.place.split(":")[-2]): row.operator for row in profile.kernels}
    assert nodes == {2: "aten::mm", 3: "aten::mm", 4: "aten::special_airy_ai", 5: "aten::tanh"}
    kinds = {row.name: row.launches for row in profile.operators}
    assert kinds == {"aten::mm": 2, "aten::special_airy_ai": 1, "aten::tanh": 1}
    for kind in profile.operators:
        seconds = [row.seconds for row in profile.kernels if row.operator == kind.name]
        assert min(seconds) > 0 and kind.seconds == pytest.approx(sum(seconds))
