"""Scripted code whose meaning is not in its operators alone: `with` blocks, types and metadata."""

import io
import math
from typing import Any, Optional, Union

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import tenon
from script_files import Both, assert_same, saved, script


def from_file(scripted, **options):
    return tenon.load(saved(scripted), **options)


each_way = pytest.mark.parametrize("compile", [from_file, tenon.jit])


@torch.no_grad()
def check(compile, code, *calls):
    scripted = torch.jit.script(code)
    ours = compile(scripted, strict=True)
    for args in calls:
        assert_same(ours(*args), scripted(*args))


# ---- Autocast ----


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(2, 2, 1, bias=False), nn.Linear(4, 4)

    def forward(self, x, rows: list[int]):
        with torch.autocast("cpu"):
            y = self.linear(self.conv(x).relu())
            with torch.autocast("cpu", enabled=False):
                exact = x @ x
            with torch.autocast("cpu", dtype=torch.float16):
                half = x @ x
            with torch.autocast("cuda", enabled=False):
                still = x @ x
            for _ in range(len(rows + rows)):
                y = y @ x
            narrow = y, half, still, y.softmax(-1), torch.cat([y, y]), x.double() @ x.double()
            wide = exact, y + 1, y.sum(), y.exp(), F.layer_norm(y, [4]), y.log_softmax(-1)
            is_on = torch.is_autocast_enabled()
        return narrow, wide, is_on, x @ x


@each_way
def test_autocast(compile):
    module = Mixed()
    for parameter in module.parameters():
        parameter.data = torch.randint(-1, 2, parameter.shape) / 2
    check(compile, module, (torch.randint(-1, 2, (1, 2, 4, 4)) / 2, [1]))


def with_another_device(x):
    with torch.cpu.amp.autocast():
        inner = x @ x
    with torch.autocast("cuda"):
        return inner, x @ x, torch.is_grad_enabled()


@each_way
def test_autocast_goes_by_device(compile):
    check(compile, with_another_device, (torch.eye(2),))


def divides_in_autocast(x):
    with torch.autocast("cpu"):
        return x * (1.0 / math.sqrt(x.size(1))), (x @ x) / 2


def square(x):
    return x @ x


def forks_in_autocast(x):
    with torch.autocast("cpu"):
        later = torch.jit._awaitable(square, x)
        return torch.jit.wait(torch.jit.fork(square, x)), torch.jit._awaitable_wait(later), x @ x


@pytest.mark.parametrize("code", [divides_in_autocast, forks_in_autocast])
def test_autocast_around_branches_and_forks(code):
    Both(script(code), strict=True)(torch.eye(2))


def asks_for_autocast(x):
    with torch.autocast("cpu"):
        return torch.is_autocast_cpu_enabled(), x @ x


def test_asking_for_autocast_within_it():
    """PyTorch crashes if it runs this as a script."""
    scripted, x = torch.jit.script(asks_for_autocast), torch.eye(2)
    assert_same(from_file(scripted)(x), (True, x.bfloat16()))
    with pytest.raises(NotImplementedError, match="is_autocast_cpu_enabled"):
        tenon.jit(scripted)(x)


def test_autocast_around_the_first_call_is_not_kept():
    fast, x = tenon.jit(torch.jit.script(with_another_device)), torch.eye(2)
    with torch.autocast("cpu"), pytest.raises(NotImplementedError):
        fast(x)
    for grad_mode in (True, False):
        with torch.set_grad_enabled(grad_mode):
            assert_same(fast(x), (x.bfloat16(), x, grad_mode))


# ---- Other blocks ----


def without_grad(x, y):
    with torch.no_grad(), torch.autograd.profiler.record_function("sum"):
        inside = torch.is_grad_enabled()
        z = x + y
    return z, inside, torch.is_grad_enabled()


@each_way
def test_no_grad_never_reaches_the_caller(compile):
    ours = compile(torch.jit.script(without_grad))
    with torch.enable_grad():
        assert ours(randn(2), randn(2))[1:] == (False, True)
        with pytest.raises(RuntimeError, match="broadcast"):
            ours(randn(2), randn(3))
        assert torch.is_grad_enabled()


@torch.jit.script
class Depth:
    def __init__(self, levels: Tensor, step: int):
        self.levels = levels
        self.step = step

    def __enter__(self):
        self.levels.add_(self.step)

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.levels.mul_(2).sub_(self.step)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("levels", torch.zeros(2))

    def forward(self, x, raises: bool):
        with Depth(self.levels, 1), Depth(self.levels, 10):
            if raises:
                raise ValueError("as asked")
            y = x + self.levels
        return y

    @torch.jit.export
    def read(self):
        return self.levels.clone()


@pytest.mark.parametrize("failing", [(randn(2), True), (randn(3), False)], ids=["raise", "add"])
def test_an_error_exits_the_open_blocks(failing):
    both = Both(script(Nested()))
    for _ in range(2):
        both(randn(2), False)
        for model in (both.ours, both.theirs):
            with pytest.raises((RuntimeError, torch.jit.Error)):
                model(*failing)
        both(method="read")


def on_its_own_tensor(x):
    levels = x.clone()
    with Depth(levels, 1):
        y = levels * 2
    return y, levels


def on_an_argument(x):
    with Depth(x, 1):
        return x * 2


def test_a_block_alone_makes_no_state():
    both = Both(script(on_its_own_tensor))
    both(randn(2))
    assert not both.has_state()


def test_an_exit_that_writes_an_argument_is_refused():
    with pytest.raises(NotImplementedError, match="__exit__ may write to an argument"):
        tenon.load(script(on_an_argument))(randn(2))


def double(x):
    return x * 2


def changes_before_waiting(x):
    later = torch.jit._awaitable(double, x)
    x.add_(1)
    return torch.jit._awaitable_wait(later)


def test_a_change_before_an_await_is_refused():
    with pytest.raises(NotImplementedError, match="still to be waited for"):
        tenon.load(script(changes_before_waiting))(randn(2))


def changes_a_new_tensor(x):
    later = torch.jit._awaitable(double, x)
    y = x + 1
    y[0].add_(1)
    return torch.jit._awaitable_wait(later) + y


def changes_a_view(x):
    y = x.sin()
    later = torch.jit._awaitable(double, y)
    y[0].add_(1)
    return torch.jit._awaitable_wait(later)


def changes_a_piece(x):
    y = x.sin()
    later = torch.jit._awaitable(double, y)
    ([x + 1] + y.unbind())[1].add_(1)  # noqa: RUF005
    return torch.jit._awaitable_wait(later)


def test_only_what_is_newer_than_an_await_may_change():
    check(from_file, changes_a_new_tensor, (randn(2),))
    for code in changes_a_view, changes_a_piece:
        with pytest.raises(NotImplementedError, match="still to be waited for"):
            tenon.load(script(code))(randn(2))


def seeds(x):
    before = torch.rand(3)
    torch.manual_seed(3)
    return before, x + torch.rand(3)


@pytest.mark.parametrize("x", [torch.zeros(3), torch.zeros(3).numpy()])
def test_seeding_repeats_the_draws_after_it(x):
    ours = tenon.load(script(seeds))
    (before, first), (between, second) = ours(x), ours(x)
    assert first.tolist() == second.tolist()
    assert before.tolist() != first.tolist() != between.tolist()
    with pytest.raises(NotImplementedError, match="manual_seed"):
        tenon.load(script(seeds), strict=True)(x)


class Box:
    def __init__(self, item: Tensor):
        self.item = item


def number_or_box(x):
    value: Union[int, Box] = 3  # noqa: UP007
    if bool(x.sum() > 0):
        value = Box(x)
    if isinstance(value, int):
        return x
    return value.item * 2


def test_an_instance_is_no_number():
    check(from_file, number_or_box, (torch.ones(2),), (-torch.ones(2),))


# ---- Numbers and empty containers ----


def divisions(a: float, b: float, n: int):
    return a // b, a % b, n // b, n % b, a // n, a % n, n // 2, n % -3, divmod(a, b + 0.5)


@each_way
def test_floats_divide_as_in_torchscript(compile):
    scripted = torch.jit.script(divisions)
    ours = compile(scripted, strict=True)
    for args in [(1.0, 0.1, 3), (0.1, 3.0, -7), (-1e-20, 1.0, 1), (1.0, 0.0, 2), (7.5, -2.0, 5)]:
        assert repr(ours(*args)) == repr(scripted(*args))


def of_empty_lists(ints: list[int], floats: list[float], x):
    flags: list[bool] = []
    rows: list[float] = x[:0].tolist()
    sums = sum(ints), sum(floats), sum(list(floats)[:0]), sum(rows), sum(x.size()[1:])
    return sums, torch.tensor(ints), torch.as_tensor(flags), torch.tensor(floats)


@each_way
def test_an_empty_list_has_its_declared_type(compile):
    check(compile, of_empty_lists, ([], [], randn(2)), ([1], [0.5], randn(2)))
    assert compile(torch.jit.script(of_empty_lists))([], [], randn(2))[1].dtype == torch.int64


def of_emptied_literals(a: float, table: dict[str, float]):
    floats, ints = [a, 2.0], [1]
    floats.clear()
    ints.clear()
    return sum(floats), sum(floats.copy()), sum(ints), sum(table.values()), sum([a, a])


def of_emptied_variables(a: float):
    return sum([a, a][:0])


def test_an_emptied_literal_keeps_its_type():
    assert repr(tenon.load(script(of_emptied_literals))(1.5, {})) == "(0.0, 0.0, 0, 0.0, 3.0)"
    with pytest.raises(NotImplementedError, match="type of an empty list"):
        tenon.load(script(of_emptied_variables))(1.5)


def is_list_of_ints(x: Union[int, list[int]], y: Optional[dict[str, list[int]]]):  # noqa: UP007, UP045
    return torch.jit.isinstance(x, list[int]), torch.jit.isinstance(y, dict[str, list[int]])


def is_either(x: Union[list[str], list[int]]):  # noqa: UP007
    return torch.jit.isinstance(x, list[int])


@each_way
def test_isinstance_of_an_empty_container(compile):
    ours = compile(torch.jit.script(is_list_of_ints))
    assert [ours([], {}), ours(1, {"a": []}), ours([1], None)] == [(1, 1), (0, 1), (1, 0)]
    check(compile, is_either, ([1],), (["a"],))
    with pytest.raises(NotImplementedError, match="type of an empty list"):
        compile(torch.jit.script(is_either))([])


def describes(x, fails: bool):
    if fails:
        raise ValueError("bad: " + f"{x}")
    return str(x)


@each_way
def test_only_a_message_may_leave_out_a_tensors_elements(compile):
    ours = compile(torch.jit.script(describes), strict=True)
    with pytest.raises(RuntimeError, match=r"bad: <float32 tensor of sizes \[2\]>"):
        ours(randn(2), True)
    with pytest.raises(NotImplementedError, match="only the host can print a tensor"):
        ours(randn(2), False)


def on_a_numbered_cpu(x, device: torch.device):
    y = x.to("cpu:0").add_(torch.ones(2, device="cpu:0"))
    return x, y, x.to(device, torch.float32).add_(1), torch.zeros_like(x, device=device)


@each_way
def test_the_device_cpu_0(compile):
    ours = compile(torch.jit.script(on_a_numbered_cpu), strict=True)
    assert_same(ours(torch.zeros(2), "cpu:0"), on_a_numbered_cpu(torch.zeros(2), "cpu:0"))


# ---- Saved tensors and hooks ----


class Asks(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(randn(2))
        self.register_buffer("b", randn(2))

    def forward(self, x, first: bool):
        chosen = self.w if first else self.b
        return self.w.requires_grad, self.b.requires_grad, x.requires_grad, chosen is self.w

    @torch.jit.export
    def of_a_view(self):
        return self.w[0].requires_grad

    @torch.jit.export
    def in_a_loop(self):
        return [tensor.requires_grad for tensor in [self.w, self.b, self.w]]

    @torch.jit.export
    def of_a_detached(self):
        return self.w.detach().requires_grad

    @torch.jit.export
    def of_a_product(self, x):
        return (x * self.w).requires_grad

    @torch.jit.export
    def is_leaf(self, x):
        return (x * self.w).is_leaf

    @torch.jit.export
    def shares(self):
        return self.b.is_set_to(self.b[:])


@pytest.mark.parametrize("strict", [False, True])
def test_a_weight_keeps_its_identity_and_requires_grad(strict):
    both = Both(script(Asks()), strict=strict)
    assert both(randn(2), True) == (True, False, False, True)
    both(randn(2), False)
    assert both.ours.in_a_loop() == [True, False, True]
    for method in both.ours.of_a_view, both.ours.of_a_detached:
        with pytest.raises(NotImplementedError, match="whether this tensor requires grad"):
            method()
    with pytest.raises(
        NotImplementedError, match="is_set_to: .*strict" if strict else "is_set_to cannot compare"
    ):
        both.ours.shares()


def test_what_autograd_would_answer_is_refused_in_grad_mode():
    ours, x = tenon.load(script(Asks())), randn(2)
    for method, answer in (ours.of_a_product, False), (ours.is_leaf, True):
        with torch.no_grad():
            assert method(x) is answer
        with torch.enable_grad():
            assert method(x.numpy()) is answer
            with pytest.raises(NotImplementedError, match=r"under torch\.no_grad"):
                method(x)


class OwnLayer(nn.TransformerEncoderLayer):
    pass


class Detaches(nn.Module):
    def forward(self, x):
        return (x + 1).detach_()


@torch.enable_grad()
def test_attention_layers_run_in_grad_mode():
    model = nn.Sequential(Detaches(), nn.Linear(4, 4), OwnLayer(4, 2, 4, batch_first=True)).eval()
    x = randn(1, 2, 4)
    torch.testing.assert_close(tenon.load(script(model))(x), model(x).detach())


def identities(x, n: int):
    first = [n]
    second = first if n > 0 else [n]
    before = first is second
    if bool(x.sum() > 0):
        first.append(n)
    return before, first is second, first is not [n]  # noqa: F632


@each_way
@pytest.mark.parametrize("strict", [False, True])
def test_lists_keep_their_identity(compile, strict):
    ours = compile(torch.jit.script(identities), strict=strict)
    assert ours(torch.ones(2), 1) == (True, True, True)
    assert ours(torch.ones(2), 0) == (False, False, True)


class Logs(nn.Module):
    def __init__(self):
        super().__init__()
        self.log, self.table, self.rows = [1], {"a": [1]}, [torch.zeros(1)]

    @torch.jit.export
    def nested(self, n: int):
        self.table["a"].append(n)

    @torch.jit.export
    def chosen(self, n: int):
        log = self.log if n > 0 else [n]
        log.append(n)

    @torch.jit.export
    def carried(self, n: int):
        log = [n]
        for _ in range(n):
            log.append(n)
            log = self.log

    @torch.jit.export
    def assigned(self, n: int):
        self.log = [n]
        self.log.append(n)

    @torch.jit.export
    def kept(self, n: int):
        log = [n]
        self.log = log
        log.append(n)

    def forward(self, n: int):
        self.log += [n]
        longer, shorter = self.log + [n], self.table["a"][1:]  # noqa: RUF005
        longer.append(n)
        shorter.append(n)
        self.rows[0].add_(n)
        return self.log, longer, shorter, self.rows[0] * 1


@pytest.mark.parametrize("method", ["nested", "chosen", "carried", "assigned", "kept"])
def test_jit_loses_no_change_to_a_modules_container(method):
    with pytest.raises(NotImplementedError, match=r"cannot change the container self\.(log|table)"):
        tenon.jit(getattr(torch.jit.script(Logs()), method))(2)


def test_jit_changes_copies_of_a_modules_container():
    ours, theirs = tenon.jit(torch.jit.script(Logs())), Logs()
    for n in (2, 3):
        assert_same(ours(n), theirs(n))


class Sizes(nn.Module):
    def __init__(self):
        super().__init__()
        self.sizes = [2]

    def forward(self, sizes: list[int]):
        return torch.ones(sizes)


def gives_a_saved_list(self, args: tuple[list[int]]) -> list[int]:
    return self.sizes


def gives_a_tuple_from_a_loop(self, args: tuple[list[int]]) -> tuple[list[int]]:
    for size in args[0]:
        args = ([size + 1],)
    return args


@pytest.mark.parametrize("hook", [gives_a_saved_list, gives_a_tuple_from_a_loop])
def test_a_hook_replaces_the_only_input(hook):
    module = Sizes()
    module.register_forward_pre_hook(hook)
    Both(script(module))([3])


# ---- optimize_for_inference ----


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.grouped = nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4, bias=False)
        self.gate = nn.Conv2d(8, 8, 1)
        self.volume = nn.Conv3d(1, 2, 2, stride=2)
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        y = self.first(x)
        y = F.hardswish(self.grouped(y)) + y
        y = F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(y, 1))) * y
        y = F.hardtanh(F.max_pool2d(y, 2) * 2.0, -0.5, 0.75).clamp(0.125, 0.5)
        return y, self.volume(self.norm(y).unsqueeze(1)).tanh()


@pytest.fixture(scope="module", params=["scripted", "traced"])
def optimised(request):
    module = Convolutions().eval()
    is_traced = request.param == "traced"
    code = torch.jit.trace(module, randn(2, 3, 8, 8)) if is_traced else torch.jit.script(module)
    return torch.jit.optimize_for_inference(code)


@pytest.mark.parametrize("freeze", [False, True])
def test_optimised_convolutions_run_in_tenon(optimised, freeze):
    assert "prim::mkldnn_convolution" in str(optimised.graph)
    fast, x = tenon.jit(optimised, strict=True, freeze=freeze), randn(2, 3, 8, 8)
    for given in (x, x.contiguous(memory_format=torch.channels_last)):
        before = given.clone()
        torch.testing.assert_close(fast(given), optimised(given), rtol=1e-4, atol=1e-4)
        assert torch.equal(given, before)


def test_a_file_of_optimised_convolutions_has_no_weights(optimised):
    with pytest.raises(RuntimeError, match="attribute 'value' is undefined"):
        torch.jit.load(io.BytesIO(saved(optimised)))
    with pytest.raises(NotImplementedError, match=r"lacks the weights.*optimize_for_inference"):
        from_file(optimised)(randn(2, 3, 8, 8))


def test_optimised_convolutions_in_graph_text():
    graph = tenon.parse(
        """graph(%x, %w, %ones : int[]):
          %none : NoneType = prim::Constant()
          %groups : int = prim::Constant[value=1]()
          %m = aten::to_mkldnn(%x, %none)
          %y = prim::mkldnn_convolution(%m, %w, %none, %ones, %ones, %ones, %groups)
          %z = prim::MKLDNNHardTanh_[min_val=0., max_val=2.](%y)
          %dense = aten::to_dense(%z, %none, %none)
          return (%dense)""",
        strict=True,
    )
    x, w = randn(1, 2, 4, 4), randn(3, 2, 3, 3)
    torch.testing.assert_close(graph(x, w, [1, 1]), F.conv2d(x, w, padding=1).clamp(0, 2))


NEED_THEIR_NODES = """
    prim::ConstantMKLDNNTensor prim::MKLDNNHardTanh prim::MKLDNNClamp_ prim::PythonOp
    prim::ChunkSizes prim::RequiresGradCheck prim::FusionGroup prim::MMTreeReduce prim::MMBatchSide
    prim::StaticSubgraph prim::StaticRuntimeCopyOuts prim::TensorExprGroup prim::oneDNNFusionGroup
    prim::TensorExprDynamicGuard prim::TensorExprDynamicGroup prim::oneDNNFusionGuard
    prim::DifferentiableGraph prim::awaitable_wait aten::wait
"""


@pytest.mark.parametrize("name", NEED_THEIR_NODES.split())
def test_an_operator_that_needs_its_node_is_refused(name):
    graph = tenon.parse(f'graph(%x):\n %y = {name}[overload=""](%x)\n return (%y)')
    with pytest.raises(NotImplementedError, match=name):
        graph(randn(2))


def test_tolist_of_a_dtype_that_tenon_lacks():
    graph = tenon.parse(
        "graph(%x, %n : int):\n %y : int[] = prim::tolist(%x, %n, %n)\n return (%y)"
    )
    assert graph(torch.tensor([7], dtype=torch.uint16), 1) == [7]
