"""The `tenon` command, run as a user runs it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from commands import (
    COMMAND,
    EXAMPLES,
    GELU,
    IDENTITY,
    MULTIPLY,
    SCALE,
    gelu_tanh,
    in_scratch_directory,  # noqa: F401
    inputs,
    kernel_counts,
    model,
    refusal,
    results,
    saved,
    tenon,
)

RULE = (
    *("--pattern", EXAMPLES / "rules" / "clamp_nan_to_num.pattern.ir"),
    *("--replacement", EXAMPLES / "rules" / "clamp_nan_to_num.replacement.ir"),
)

UNKNOWN_OPERATOR = """graph(%x : Float(4)):
  %y : Tensor = aten::relu(%x)
  %z : Tensor = mine::frobnicate(%y)
  return (%z)
"""


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


# ---- run ----


def lstm_gates(from_input, from_hidden, cell):
    i, f, g, o = (from_input + from_hidden).chunk(4, 1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return [o.sigmoid() * cell.tanh(), cell]


def residual_layer_norm(x, residual, weight, bias):
    return [torch.layer_norm(x + residual, [1024], weight, bias)]


def masked_softmax(scores, mask):
    return [(scores * 0.125).masked_fill(mask, -1e9).softmax(-1)]


def clamp_nan_to_num(x):
    return [x.clamp(-1.0, 2.0).nan_to_num(42.0)]


# The sizes differ from those that the graphs recorded, which are only examples.
EXAMPLE_INPUTS = {
    gelu_tanh: lambda: [torch.randn(5, 37)],
    lstm_gates: lambda: [torch.randn(3, 44), torch.randn(3, 44), torch.randn(3, 11)],
    residual_layer_norm: lambda: [*torch.randn(2, 3, 1024), *torch.randn(2, 1024)],
    masked_softmax: lambda: [torch.randn(7, 19), torch.rand(7, 19) < 0.3],
    clamp_nan_to_num: lambda: [torch.tensor([torch.nan, torch.inf, -torch.inf, 0.5, 3.0])],
}


@pytest.mark.parametrize("flags", [(), ("--no-fuse",), ("--threads", "1")], ids=" ".join)
@pytest.mark.parametrize("function", EXAMPLE_INPUTS)
def test_examples_agree_with_pytorch(function, flags):
    torch.manual_seed(0)
    args = EXAMPLE_INPUTS[function]()
    arrays = results(EXAMPLES / f"{function.__name__}.ir", *args, flags=flags)
    torch.testing.assert_close([torch.from_numpy(array) for array in arrays], function(*args))


@pytest.mark.parametrize("code", ["?", "u1", "i1", "<i2", ">i4", "<i8", ">f2", "<f4", ">f4", ">f8"])
def test_dtypes_and_byte_orders(code):
    a = np.arange(12).reshape(3, 4).astype(code)
    b = np.array([3, 0, 1, 2]).astype(code)
    assert_same(results(model(MULTIPLY), a, b)[0], a * b)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_files_as_numpy_writes_them(version, shape, order):
    array = np.array(np.random.default_rng(0).random(shape), order=order)
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    assert_same(results(model(MULTIPLY), "x.npy", "x.npy")[0], np.asarray(array * array))


@pytest.mark.parametrize(
    ("kind", "text", "printed"),
    [
        ("int", "16000", "16000"),
        ("int", "-9007199254740993", "-9007199254740993"),
        ("float", "-1e-3", "-0.001"),
        ("float", "-inf", "-inf"),
        ("bool", "True", "true"),
        ("bool", "false", "false"),
        ("Tensor?", "None", "None"),
        ("int[]", "[1, -2,3]", "[1, -2, 3]"),
        ("str", "[16, x.npy", '"[16, x.npy"'),
        ("str", "None", '"None"'),
        ("str?", "None", "None"),
        ("str[]", "[mean]", '"mean"'),
        ("(int, float[])", "(1, [2.0,])", "1\n1: [2.0]"),
    ],
)
def test_inputs_that_are_not_tensors(kind, text, printed):
    graph = model(f"graph(%x : {kind}):\n  return (%x)\n")
    assert tenon("run", graph, "--input", text).stdout == f"0: {printed}\n"


def test_a_list_of_tensors():
    graph = model("""graph(%parts : Tensor[], %dim : int):
      %y : Tensor = aten::cat(%parts, %dim)
      return (%y)""")
    np.save("a.npy", np.arange(3))
    assert_same(results(graph, "[a.npy, a.npy]", 0)[0], np.array([0, 1, 2, 0, 1, 2]))


@pytest.mark.parametrize(
    ("name", "dtype", "low", "high"),
    [
        ("f16", "float16", -2, 2),
        ("bf16", "float32", -2, 2),
        ("f32", "float32", -2, 2),
        ("f64", "float64", -2, 2),
        ("u8", "uint8", 1, 3),
        ("i16", "int16", 1, 3),
        ("i64", "int64", 1, 3),
        ("bool", "bool", 0, 1),
    ],
)
def test_made_up_tensors(name, dtype, low, high):
    (array,) = results(model(IDENTITY), f"{name}:2x30x40")
    assert (array.dtype, array.shape) == (dtype, (2, 30, 40))
    numbers = array.astype(float)
    spread = [numbers.min(), numbers.mean(), numbers.max()]
    assert spread == pytest.approx([low, (low + high) / 2, high], abs=0.1)
    assert_same(results(model(IDENTITY), f"{name}:2x30x40")[0], array)


def test_nested_results_are_numbered_in_order():
    graph = model("""graph(%x : Tensor, %p : float):
      %none : NoneType = prim::Constant()
      %sizes : int[] = aten::size(%x)
      %t : Tensor = aten::t(%x)
      %list : Tensor[] = prim::ListConstruct(%t, %x)
      %tuple : (NoneType, Tensor[], int[]) = prim::TupleConstruct(%none, %list, %sizes)
      return (%p, %tuple)""")
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert (
        "1: None is result[1][0]\n"
        in tenon("run", graph, *inputs(x, 0.1), "--output", "out").stdout
    )
    expected = {"0.npy": np.array(0.1), "2.npy": x.T, "3.npy": x, "4.npy": np.array([2, 3])}
    assert saved().keys() == expected.keys()
    for name, array in saved().items():
        assert_same(array, expected[name])


def test_the_output_directory_is_created():
    tenon("run", model(IDENTITY), *inputs(np.arange(3)), "--output", "a/b/c/")
    assert_same(np.load("a/b/c/0.npy"), np.arange(3))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_summary(dtype):
    x = np.array([[np.nan, -1.5, 2**-15, 3, 4], [5, 6, 7, 8, 9]], dtype, order="F")
    assert tenon("run", model(IDENTITY), *inputs(x)).stdout.splitlines() == [
        f"0: {dtype}[2, 5]  min -1.5  max 9  mean 4.500003  1 NaN",
        "   nan -1.5 3.051758e-05 3 4 5 6 7 ...",
    ]


# ---- explain, bench and info ----


def test_explain_names_the_operators_and_can_add_kernels():
    groups = tenon("explain", GELU).stdout
    assert groups.startswith("inputs: x = float32[64, 1024]\n")
    assert "tanh" in groups
    assert set(groups.splitlines()) < set(tenon("explain", GELU, "--kernels").stdout.splitlines())
    assert len(tenon("explain", GELU, "--no-fuse").stdout) > len(groups)


def test_inputs_are_made_up_only_from_examples():
    assert tenon("explain", model(SCALE)).stdout.startswith("inputs: x = float32[4, 8], p = 0.5\n")
    assert "cannot make up input 'a'" in refusal("explain", model(MULTIPLY))


@pytest.mark.parametrize("graph", sorted(EXAMPLES.glob("*.ir")), ids=lambda path: path.stem)
def test_bench_finds_one_kernel_for_each_example(graph):
    report = tenon("bench", graph, "--rounds", "1", "--strict").stdout
    fused, unfused = kernel_counts(report)
    assert fused == 1 < unfused
    assert re.search(r"checked: [1-9]\d* values", report)


def test_bench_times_each_kernel_and_kind_of_operator():
    graph = model("""graph(%x : Float(64, 32), %y : Float(7)):
      %a : Tensor = aten::tanh(%x)
      %b : Tensor = aten::tanh(%y)
      return (%a, %b)""")
    kernels, operators = tenon("bench", graph, "--rounds", "1").stdout.split("  operator\n")
    places = re.findall(r"[um]s +[\d.]+% +1  fused_tanh  .*:(\d):\d+\n", kernels)
    assert sorted(places) == ["2", "3"]
    assert re.match(r" *[\d.]+ [um]s +[\d.]+% +2  aten::tanh\n", operators)


def test_bench_restores_inputs_that_the_model_writes():
    # With what one call leaves in the input, the next would divide by zero.
    graph = model("""graph(%x : Long(64)):
      %y : Tensor = aten::remainder(%x, %x)
      %z : Tensor = aten::mul_(%x, %y)
      return (%y)""")
    assert "inputs restored" in tenon("bench", graph, "--rounds", "2").stdout
    assert "inputs restored" not in tenon("bench", model(SCALE), "--rounds", "1").stdout


def test_info_describes_the_system():
    lines = tenon("info").stdout.splitlines()
    assert all(": " in line for line in lines)
    assert any("LLVM" in line for line in lines)


def test_info_describes_a_model():
    has, lacks = tenon("info", model(UNKNOWN_OPERATOR)).stdout.split("operators that Tenon lacks")
    assert has.startswith("inputs: 1\n  x : Tensor, such as float32[4]\n")
    assert "outputs: 1\n" in has
    assert "aten::relu" in has
    assert lacks == (
        ": 1\n  mine::frobnicate\nwhat Tenon cannot run:\n"
        "  model.ir:3:17: mine::frobnicate: Tenon does not have this operator\nruns: no\n"
    )


def test_help_and_version():
    assert "tenon run MODEL" in tenon("--help").stdout
    assert tenon("bench", "--help").stdout == tenon("--help").stdout
    assert re.fullmatch(r"tenon \d+\.\d+\.\d+\n", tenon("--version").stdout)


# ---- rewrite ----


@pytest.mark.parametrize(
    ("bounds", "is_replaced"),
    [
        ("%zero, %one", True),
        ("%zero, %given", False),
        ("%none, %one", False),
        ("%zero, %none", False),
        ("%none, %none", False),
    ],
)
def test_rewrite_with_a_filter_on_constants(bounds, is_replaced):
    graph = model(f"""graph(%x : Tensor, %given : float):
      %none : NoneType = prim::Constant()
      %zero : float = prim::Constant[value=0.]()
      %one : float = prim::Constant[value=1.]()
      %y : Tensor = aten::clamp(%x, {bounds})
      %z : Tensor = aten::nan_to_num(%y, %none, %none, %none)
      return (%z)""")
    done = tenon("rewrite", graph, *RULE, "--constant", "low", "--constant", "%high")
    assert ("static_runtime::clamp_nan_to_num(" in done.stdout) == is_replaced
    assert ("aten::clamp(" in done.stdout) != is_replaced
    assert ("refused every match" in done.stderr) != is_replaced
    assert "static_runtime::clamp_nan_to_num(" in tenon("rewrite", graph, *RULE).stdout


def test_a_rewritten_graph_runs():
    Path("multiply.ir").write_text(MULTIPLY)
    Path("maximum.ir").write_text(MULTIPLY.replace("aten::mul", "aten::maximum"))
    done = tenon(
        "rewrite", "multiply.ir", "--pattern", "multiply.ir", "--replacement", "maximum.ir"
    )
    assert_same(
        results(model(done.stdout), np.array([2, 7]), np.array([5, 3]))[0], np.array([5, 7])
    )


# ---- Failures ----


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no command"),
        (["walk"], "unknown command 'walk'"),
        (["run"], "needs a MODEL"),
        (["run", GELU, "--fast"], "unknown option '--fast'"),
        (["run", GELU, "-x"], "unknown option '-x'"),
        (["run", GELU, "--input"], "--input needs a value"),
        (["run", GELU, "--strict=yes"], "--strict takes no value"),
        (["run", GELU, "x.npy"], "put --input before each input"),
        (["run", GELU, "--threads", "0"], "--threads takes a whole number"),
        (["run", GELU, "--output", ""], "--output needs"),
        (["bench", GELU, "--no-fuse"], "--no-fuse does not apply to 'bench'"),
        (["rewrite", GELU, "--pattern", GELU], "needs --replacement"),
    ],
)
def test_a_wrong_command_line(words, cause):
    assert cause in refusal(*words, status=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "absent.ir"], "absent.ir: No such file"),
        (["info", "."], "is a directory"),
        (["run", GELU, "--input", "absent.npy"], "absent.npy: No such file"),
        (["run", GELU, "--input", GELU], "not a .npy file"),
        (["run", GELU, "--input", "1,5"], "'1,5' is not a file, a number"),
        (["run", GELU, "--input", "f32:4,8"], "cannot read the sizes in 'f32:4,8'"),
        (["run", GELU, "--input", "f32:99999999999x99999999999"], "2^48"),
        (["run", GELU, "--input", "9" * 20], "does not fit"),
        (["run", GELU, "--input", "[1,2"], "should end with the ']'"),
        (["run", GELU, "--input", "[" * 100 + "]" * 100], "nest more than"),
        (["run", GELU, "--input", "f32:4", "--output", GELU], "Not a directory"),
        (["rewrite", "absent.ir", *RULE], "absent.ir: No such file"),
        (["rewrite", EXAMPLES / "clamp_nan_to_num.ir", *RULE, "--constant", "lo"], "named %lo"),
    ],
)
def test_a_bad_file_or_value(words, cause):
    assert cause in refusal(*words)


def test_arrays_that_tenon_cannot_take():
    assert "unsigned" in refusal("run", GELU, *inputs(np.ones(3, np.uint32)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MULTIPLY.replace("mul(%a, %b)", "mul(%a %b)"), r"model\.ir:2:\d+: .*expected"),
        (MULTIPLY.replace("mul(%a, %b)", "mul(%a, %q)"), r"model\.ir:2:\d+: .*%q"),
        (MULTIPLY.replace("  return (%c)\n", ""), r"model\.ir:\d+:\d+: .*return"),
        ("def f(x):\n    return x\n", r"model\.ir:1:1: .*graph"),
        ("", r"model\.ir.*(graph|empty)"),
    ],
)
def test_malformed_text(text, message):
    assert re.search(message, refusal("run", model(text), *inputs("f32:4", "f32:4")))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_wrong_number_of_inputs(count):
    message = refusal("run", model(SCALE), *inputs(*["f32:4"] * count))
    assert f"takes 2 inputs, but --input was given {count} time" in message
    assert "\n  p : float" in message


@pytest.mark.parametrize(
    ("values", "words"),
    [(("f32:4", "[1,2]"), ["p", "float", "list"]), (("None", "0.5"), ["x", "None"])],
)
def test_the_wrong_type_of_input(values, words):
    message = refusal("run", model(SCALE), *inputs(*values))
    assert set(words) <= set(re.findall(r"\w+", message))


def test_sizes_that_do_not_broadcast():
    message = refusal("run", model(MULTIPLY), *inputs("f32:4x3", "f32:4x5"), "--output", "out")
    assert re.search(r"model\.ir:2:\d+: aten::mul: .*\[4, 3\].*\[4, 5\].*broadcast", message)
    assert not Path("out").exists()


def test_an_operator_that_tenon_lacks():
    message = refusal("run", model(UNKNOWN_OPERATOR), "--input", "f32:4")
    assert re.search(r"model\.ir:3:\d+: .*mine::frobnicate", message)


def test_a_full_disk_under_standard_output():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([COMMAND, "--help"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 1
    assert b"No space left" in done.stderr


def test_without_llvm_the_result_is_right_after_one_warning():
    x = torch.linspace(-4, 4, 99)
    # Unfused, so that each of eight kernels has the chance to warn.
    words = ["run", GELU, *inputs(x), "--no-fuse", "--output", "out"]
    (warning,) = tenon(*words, TENON_LLVM="/nonexistent").stderr.splitlines()
    assert "libllvm" in warning
    torch.testing.assert_close([torch.from_numpy(saved()["0.npy"])], gelu_tanh(x))


def test_without_llvm_strict_is_an_error():
    assert "libllvm" in refusal("explain", GELU, "--strict", TENON_LLVM="/nonexistent")


def test_without_llvm_bench_says_what_it_timed():
    done = tenon("bench", model(SCALE), "--rounds", "1", TENON_LLVM="/nonexistent")
    assert len(done.stderr.splitlines()) == 1
    assert done.stdout.count("(interpreted)") == 2


def test_asking_for_the_interpreter_gives_no_warning():
    done = tenon("run", GELU, "--input", "f32:4", TENON_TARGET="interpreter", TENON_LLVM="/absent")
    assert done.stdout.startswith("0: float32[4]")
    assert done.stderr == ""
