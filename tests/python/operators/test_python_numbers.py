"""Arithmetic on numbers that came from Python code has Python's results, and never wraps."""

import itertools
import math

import pytest
import torch

import tenon
from exported_files import saved
from oracle import counting
from tenon._core.arithmetic import NUMBER_FUNCTIONS

INTS = [True, 0, -1, 3, -7, 63, 2**53 + 1, 3037000500, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -2.5, 3.0, 1e300, math.inf, math.nan]
UNARY = {"neg", "abs", "sqrt", "trunc", "floor", "ceil", "float"}
BITWISE = {"lshift", "rshift", "and", "or", "xor"}


def graph_of(name, arity, **options):
    inputs = ["%a", "%b"][:arity]
    declared = ", ".join(f"{x} : Scalar" for x in inputs)
    text = f"graph({declared}):\n  %y : Scalar = {name}({', '.join(inputs)})\n  return (%y)"
    return tenon.parse(text, **options)


def cases_of(name):
    name = name.removeprefix("python::")
    numbers = INTS if name in BITWISE else INTS + FLOATS
    cases = itertools.product(numbers, repeat=1 if name in UNARY else 2)
    # Python would take all memory to find these.
    is_vast = name in ("pow", "lshift")
    return [x for x in cases if not (is_vast and type(x[1]) is int and x[1] > 63)]


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (ArithmeticError, ValueError, NotImplementedError) as error:
        return type(error)


@pytest.mark.parametrize("name", NUMBER_FUNCTIONS)
def test_without_a_host_a_result_is_pythons_or_is_refused(name):
    cases = cases_of(name)
    graph = graph_of(name, len(cases[0]), strict=True)
    for args in cases:
        expected = outcome(NUMBER_FUNCTIONS[name], *args)
        is_ordinary = isinstance(expected, str) and "j" not in expected
        is_small = is_ordinary and all(abs(x) < 60 for x in args)
        allowed = [expected] if is_small else [expected, NotImplementedError]
        assert outcome(graph, *args) in allowed, args


@pytest.mark.parametrize("name", NUMBER_FUNCTIONS)
def test_with_a_host_every_result_is_pythons(name):
    cases = cases_of(name)
    graph = graph_of(name, len(cases[0]))
    for args in cases:
        assert outcome(graph, *args) == outcome(NUMBER_FUNCTIONS[name], *args), args


def mix(x, seed):
    return x + (seed * 6364136223846793005 + 1) % 1000003


def test_ints_grow_under_torch_compile():
    def function(x, seed):
        return mix(x, seed), seed**9, (seed << 60) & 0xFFFF0000, x * (seed**6 / 7)

    torch.compiler.reset()
    compiled, x = torch.compile(function, backend="tenon", dynamic=True), torch.arange(3)
    for seed in 2, 12345, 5:
        ours, theirs = compiled(x, seed), function(x, seed)
        assert ours[1:3] == theirs[1:3]
        torch.testing.assert_close(ours[::3], theirs[::3])


def test_ints_grow_under_jit():
    def function(x, seed):
        n = seed.item()
        return mix(x, n), torch.cond(n**9 > 10**6, torch.neg, torch.clone, (x,)), n**9, n << 60

    compiled, x = tenon.jit(function), torch.arange(3)
    for seed in map(torch.tensor, (2, 12345, 5)):
        ours, theirs = compiled(x, seed), function(x, seed)
        assert ours[2:] == theirs[2:]
        torch.testing.assert_close(ours[:2], theirs[:2])


def test_ints_that_fit_share_one_plan():
    model = tenon.load(saved(lambda _, n: n.item() ** 2 * 2 % 1000, torch.tensor(3)), strict=True)
    assert model(torch.tensor(3)) == 18
    with counting() as counts:
        assert model(torch.tensor(2**31 - 1)) == (2**31 - 1) ** 2 * 2 % 1000
    assert counts["traces"] == 0


def test_ints_grow_in_an_exported_program(tmp_path):
    class Mix(torch.nn.Module):
        def forward(self, x, seed):
            return mix(x, seed.item())

    args = torch.arange(3), torch.tensor(12345)
    torch.export.save(torch.export.export(Mix(), args), tmp_path / "mix.pt2")
    assert torch.equal(tenon.load(tmp_path / "mix.pt2")(*args), Mix()(*args))
    with pytest.raises(NotImplementedError, match="more than 64 bits"):
        tenon.load(tmp_path / "mix.pt2", strict=True)(*args)


def test_strict_refuses_an_int_that_outgrows_64_bits():
    torch.compiler.reset()
    compiled = torch.compile(mix, backend="tenon", dynamic=True, options={"strict": True})
    x = torch.arange(3)
    with pytest.raises(NotImplementedError, match="more than 64 bits"):
        compiled(x, 12345)


def test_torchscripts_ints_still_wrap():
    def square(n: int):
        return n * n + 1

    scripted = torch.jit.script(square)
    assert tenon.jit(scripted, strict=True)(2**40) == scripted(2**40) == 1


def test_pytorch_runs_a_graph_that_aot_autograd_cannot_trace():
    def function(x, phase):
        return x * (phase % 0.75)

    torch.compiler.reset()
    compiled, x = torch.compile(function, backend="tenon", dynamic=True), torch.ones(3)
    for phase in 2.0, -1.0:
        torch.testing.assert_close(compiled(x, phase), function(x, phase))
