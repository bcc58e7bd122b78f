"""Operators and tensors that Tenon hands back to PyTorch."""

import importlib.util
import warnings

import pytest
import torch
from torch.testing import assert_close

import tenon
from tenon._bridge.host import find_operator

# Operators of the test's own, which Tenon will never have.
library = torch.library.Library("tenon_test", "DEF")
operators = torch.ops.tenon_test
received = []


def define(schema, function):
    library.define(schema)
    library.impl(schema.partition("(")[0], function, "CPU")


class Refusal(Exception):
    pass


def checked(x):
    if x.sum() < 0:
        raise Refusal("negative")
    return x.clone()


def remember(x, text, *, dtype=None, sizes=(), flag=False):
    received.append((x, text, dtype, list(sizes), flag))
    return x.clone()


def clear(x):
    x.zero_()


def count_down(x):
    return x.clone() if x.sum() <= 0 else RECURSIVE(x - 1)


define("checked(Tensor x) -> Tensor", checked)
define(
    "remember(Tensor x, str text, *, ScalarType? dtype=None, int[] sizes=[], bool flag=False)"
    " -> Tensor",
    remember,
)
define("increment_(Tensor(a!) x) -> Tensor(a!)", lambda x: x.add_(1))
define("clear(Tensor(a!) x) -> ()", clear)
define("pieces(Tensor x) -> (Tensor, Tensor[])", lambda x: (x + 1, [x + 2, x + 3]))
define("count_down(Tensor x) -> Tensor", count_down)
define("pick.number(Tensor x, float y) -> Tensor", lambda x, y: x + y)
define(
    "pick.tensor(Tensor x, Tensor y, *, int scale=10) -> Tensor", lambda x, y, scale=10: y * scale
)

RECURSIVE = tenon.parse("""
graph(%x : Tensor):
  %two : int = prim::Constant[value=2]()
  %inner : Tensor = tenon_test::count_down(%x)
  %result : Tensor = aten::add(%inner, %x, %two)
  return (%result)
""")


def check_twice(function, make_arguments):
    """The second call checks the compiled graph on data that the capture did not see."""
    compiled = tenon.jit(function)
    for seed in (0, 1):
        torch.manual_seed(seed)
        arguments = make_arguments()
        torch.manual_seed(seed)
        eager_arguments = make_arguments()
        assert_close(compiled(*arguments), function(*eager_arguments))
        assert_close(arguments, eager_arguments)


def test_kernels_run_on_both_sides_of_a_host_operator():
    compiled = tenon.jit(lambda x: operators.checked(x * x + 1).sqrt() - 1)
    x = torch.randn(9)
    before = tenon.stats()
    assert_close(compiled(x), (x * x + 1).sqrt() - 1)
    counts = {name: count - before[name] for name, count in tenon.stats().items()}
    assert (counts["host_ops"], counts["kernel_launches"]) == (1, 2)


def test_strict_refuses_the_host():
    with pytest.raises(NotImplementedError, match="tenon_test::checked"):
        tenon.jit(lambda x: operators.checked(x), strict=True)(torch.ones(1))


def test_an_operator_that_nobody_has():
    graph = tenon.parse("graph(%x : Tensor):\n  %y : Tensor = nowhere::nothing(%x)\n  return (%y)")
    with pytest.raises(NotImplementedError, match="nowhere::nothing"):
        graph(torch.ones(1))


def test_the_host_declines_to_change_a_copy_of_a_list():
    assert find_operator("aten::sort", "int", [], False) is None
    assert find_operator("aten::_foreach_neg_", "", [], False) is not None


def test_exceptions_pass_through_unchanged():
    compiled = tenon.jit(lambda x: operators.checked(x * 2) + 1)
    compiled(torch.ones(2))
    with pytest.raises(Refusal, match=r"^negative$"):
        compiled(-torch.ones(2))
    assert compiled(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("text", ["", 'a "quoted" \\ # %x)', "two\nlines\0", "größe"])
def test_arguments_arrive_intact(text):
    def function(x):
        return operators.remember(x, text, sizes=[2, -1], dtype=torch.complex64, flag=True)

    compiled, x = tenon.jit(function), torch.ones(1)
    compiled(x)
    assert received[-1][0] is x
    assert received[-1][1:] == (text, torch.complex64, [2, -1], True)


def test_names_from_the_users_code_stay_text(tmp_path):
    path = tmp_path / "odd\n  return (%x) #.py"
    path.write_text("def function(größe, **named):\n    return größe * named['a b)']\n")
    specification = importlib.util.spec_from_file_location("odd", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    assert tenon.jit(module.function)(torch.tensor(2), **{"a b)": torch.tensor(3)}).item() == 6


def test_an_argument_outlives_the_call():
    compiled = tenon.parse("""
graph(%x : Tensor):
  %text : str = prim::Constant[value=""]()
  %negated : Tensor = aten::neg(%x)
  %copy : Tensor = tenon_test::remember(%negated, %text)
  return (%copy)
""")
    for value in (1.0, 5.0):
        compiled(torch.full((3,), value))
    assert [entry[0][0].item() for entry in received[-2:]] == [-1, -5]


def test_writes_by_the_host_are_seen_through_views():
    def function(x):
        y = x * 2
        before = y.sum()
        operators.increment_(y[1:])
        operators.clear(x[0])
        return before, y + x, operators.increment_(x)

    check_twice(function, lambda: (torch.randn(4, 3),))


def test_reading_a_tensor_leaves_its_version_alone():
    compiled, x = tenon.jit(lambda x: operators.checked(x) + x), torch.ones(2)
    compiled(x)
    assert x._version == 0


def test_several_results_and_lists():
    def function(x):
        first, (second, third) = operators.pieces(x)
        return first * second - third

    check_twice(function, lambda: (torch.randn(5),))


def test_the_host_may_resize_a_tensor():
    def function(x):
        out = x.new_empty(0)
        torch.special.airy_ai(x, out=out)
        return out * 2

    check_twice(function, lambda: (torch.randn(3, 50),))


def test_a_host_operator_may_call_the_graph_that_called_it():
    assert RECURSIVE(torch.tensor(3.0)).item() == 2 * (3 + 2 + 1)


def test_operands_choose_the_overload_when_the_text_does_not():
    graph = tenon.parse("""
graph(%x : Tensor, %y : Any):
  %result : Tensor = tenon_test::pick(%x, %y)
  return (%result)
""")
    x = torch.tensor(1.0)
    assert [graph(x, y).item() for y in (0.5, torch.tensor(3.0), 2)] == [1.5, 30, 3]
    with pytest.raises(TypeError, match=r"no overload that takes \(Tensor, str\)"):
        graph(x, "two")


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(3, dtype=torch.complex64),
        lambda: torch.randn(3, dtype=torch.complex64).conj(),
        lambda: torch.randn(3, dtype=torch.complex64).conj().imag,
        lambda: torch.randn(3, 3).to_sparse(),
        lambda: torch.randn([1] * 12 + [3]),
        lambda: torch.randn(3).as_subclass(Tagged),
        lambda: torch.randn(3, device="meta"),
    ],
    ids=["complex", "conjugate", "negated", "sparse", "rank 13", "subclass", "meta"],
)
def test_tensors_that_tenon_lacks(make):
    compiled = tenon.jit(lambda x: x * 2 + x)
    compiled(torch.randn(3))
    with warnings.catch_warnings(action="ignore"):  # sparse tensors are a beta feature
        for x in (make(), make()):
            result = compiled(x)
            assert type(result) is type(x)
            assert_close(result, x * 2 + x)


def test_a_tensor_that_tenon_lacks_in_the_middle():
    check_twice(lambda x: (x * 2).to_sparse().abs().to_dense().log1p(), lambda: (torch.randn(16),))
