"""Scripted code whose meaning depends on declared types, identity or how its tensors were saved."""

import io
from typing import Optional, Union

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tenon
from script_files import Both, assert_same, check, each_way, from_file, saved, script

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
