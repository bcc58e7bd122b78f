"""tenon.jit: what is captured, when it is captured again, and what is refused."""

import collections
import copy
import dataclasses
import gc
import math
import pickle
import subprocess
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import tenon

Pair = collections.namedtuple("Pair", "first second")


class Counted:
    """A function that counts how often its Python code runs, which is once for each capture."""

    def __init__(self, function):
        self.runs = 0
        self.eager = function

        def counted(*args, **kwargs):
            self.runs += 1
            return function(*args, **kwargs)

        self.compiled = tenon.jit(counted)

    def check(self, *args, **kwargs):
        assert_close(self.compiled(*args, **kwargs), self.eager(*args, **kwargs), equal_nan=True)


def new_kernels():
    counts = tenon.stats()
    return counts["kernels_compiled"] + counts["kernels_loaded"]


def small_network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2))


@tenon.jit
def decorated(x):
    return x * 2 + 1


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
        (torch.randn(4, 3).t(),),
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
        return x + torch.poisson(torch.full_like(x, 50))

    compiled, x = tenon.jit(noisy), torch.zeros(9)
    torch.manual_seed(0)
    expected = [noisy(x), noisy(x)]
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
    compiled = tenon.jit(lambda x, p: (x @ x).tanh() * p)
    errors = []

    def work(size):
        for step in range(30):
            x = torch.randn(size, size)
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
    from tenon import _native, _torch

    function = Counted(lambda x: (x.t() * 2, x.sum()))
    _native.connect_torch(_torch, None)
    try:
        function.check(torch.randn(3, 5))
        assert function.compiled(torch.randn(3, 5))[0].stride() == (1, 5)
        with pytest.raises(RuntimeError, match="no_grad"):
            function.compiled(torch.randn(3, 5, requires_grad=True))
    finally:
        _native.connect_torch(_torch, "libtorch_cpu.so")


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
    with pytest.raises(RuntimeError, match=r"'x' requires grad.*torch\.no_grad\(\)"):
        compiled(torch.ones(3, requires_grad=True))
    weight.requires_grad_()
    with pytest.raises(RuntimeError, match=r"torch\.no_grad\(\)"):
        compiled(torch.ones(3))
    with pytest.raises(RuntimeError, match=r"'self\.weight' requires grad"):
        tenon.jit(nn.Linear(3, 3))(torch.ones(3))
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


# ---- Objects as arguments ----


@dataclasses.dataclass(slots=True)
class Slotted:
    item: object


@pytest.mark.parametrize(
    ("holder", "read", "change"),
    [
        (np.ones(3), torch.from_numpy, lambda a: a.fill(2)),
        ({1}, len, lambda s: s.add(2)),
        (collections.deque([1]), sum, lambda d: d.append(2)),
        (
            collections.UserDict(a=torch.ones(3)),
            lambda d: d["a"],
            lambda d: d.update(a=torch.zeros(3)),
        ),
        (Slotted(torch.ones(3)), lambda s: s.item, lambda s: setattr(s, "item", torch.zeros(3))),
        (types.SimpleNamespace(), lambda n: getattr(n, "a", 1), lambda n: setattr(n, "a", 2)),
        (
            Slotted([types.SimpleNamespace(a=1)]),
            lambda s: s.item[0].a,
            lambda s: setattr(s.item[0], "a", 2),
        ),
    ],
)
def test_a_change_inside_an_argument_is_seen(holder, read, change):
    function, x = Counted(lambda x, holder: x * read(holder)), torch.randn(3)
    function.check(x, holder)
    function.check(x, holder)
    assert function.runs == 1
    change(holder)
    function.check(x, holder)


def test_changes_to_an_argument_happen_on_every_call():
    def step(x, state):
        state.position += 1
        return x * state.position

    def log(x, state):
        state.sizes.append(len(x))
        return x * len(state.sizes)

    x, state = torch.ones(3), types.SimpleNamespace(position=0, sizes=[])
    compiled_step, compiled_log = tenon.jit(step), tenon.jit(log)
    for _ in range(2):
        state.position = 0
        assert [compiled_step(x, state)[0].item() for _ in range(2)] == [1, 2]
    for _ in range(2):
        state.sizes.clear()
        assert [compiled_log(x, state)[0].item() for _ in range(2)] == [1, 2]


@torch.no_grad()
def test_a_decoder_extends_the_cache_that_it_is_given():
    import transformers

    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    compiled, ours, theirs = tenon.jit(model), None, None
    for tokens in torch.randint(50, (1, 5)).split([3, 1, 1], dim=1):
        actual, expected = (
            compiled(tokens, past_key_values=ours),
            model(tokens, past_key_values=theirs),
        )
        assert_close(actual.logits, expected.logits)
        ours, theirs = actual.past_key_values, expected.past_key_values


def test_capturing_on_every_call_gives_one_warning():
    compiled = tenon.jit(lambda x, tag: x)
    with pytest.warns(RuntimeWarning, match="captured <lambda> 512 times") as caught:
        for tag in range(520):
            compiled(torch.ones(1), tag)
    assert len(caught) == 1


# ---- What cannot be recorded ----

kept = []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if x.sum().item() > 0 else -x,
        lambda x: x[: x.argmax()],
        lambda x: x * x.tolist()[0],
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: torch.tensor([x[0], x[1]]),
        lambda x: x + torch.equal(x, x.abs()),
        lambda x: x.sum() / len(x[x > 0]),
        lambda x: x.unsqueeze_(0),
        lambda x: kept.append(x * 2),
        lambda x: kept.append(x),
        lambda x: (x * i for i in range(2)),
        lambda x: x if x.grad is None else x - x.grad,
        lambda x: (torch.manual_seed(0), torch.rand_like(x))[1],
        lambda x: x + torch.rand(4, generator=torch.Generator().manual_seed(1)),
        torch.autocast("cpu")(lambda x: x.view(2, 2)[x[:2] < 9].flatten().sum()),
    ],
)
def test_code_that_a_recording_would_get_wrong_is_refused(function):
    x = torch.randn(4)
    with pytest.raises(tenon.CaptureError, match=r"torch\.compile"):
        tenon.jit(function)(x)
    assert x.shape == (4,)


def test_a_refusal_cannot_be_swallowed_and_leaves_inputs_alone():
    def stubborn(x):
        x.add_(1)
        try:
            return x * int(x[0])
        except RuntimeError:
            return x

    x = torch.zeros(2)
    with pytest.raises(tenon.CaptureError):
        tenon.jit(stubborn)(x)
    assert x.tolist() == [0, 0]


def test_changing_an_argument_list_is_refused():
    with pytest.raises(tenon.CaptureError, match="list or dict"):
        tenon.jit(lambda items: items.pop())([torch.ones(1)])


def test_data_may_decide_a_shape_that_python_never_sees():
    function = Counted(lambda x: (x[x > 0] * 2).sum() + torch.arange(3).tolist()[2])
    for _ in range(4):
        function.check(torch.randn(20))
    assert function.runs == 1


def test_errors_name_the_users_line():
    compiled = tenon.jit(lambda table, rows: table[rows] * 2)
    compiled(torch.ones(3), torch.tensor([1]))
    with pytest.raises(IndexError, match=r"test_jit\.py:\d+"):
        compiled(torch.ones(3), torch.tensor([3]))


def test_bad_arguments_to_jit():
    with pytest.raises(TypeError, match="function or a module"):
        tenon.jit(3)
    with pytest.raises(TypeError, match="strict must be True or False"):
        tenon.jit(strict="yes")
    with pytest.raises(TypeError, match="missing 1 required"):
        decorated()


# ---- Modules ----


@torch.no_grad()
def test_parameters_are_read_from_their_owners_on_each_call():
    module, x = small_network().eval(), torch.randn(5, 4)
    for compiled in (tenon.jit(module), tenon.jit(lambda x: module(x))):
        for change in (
            lambda: None,
            lambda: module[0].weight.mul_(2),
            lambda: setattr(module[3], "weight", nn.Parameter(torch.randn(2, 8))),
            lambda: setattr(module[1], "running_mean", torch.randn(8)),
            lambda: setattr(module[0], "bias", None),
            lambda: setattr(module[0], "bias", nn.Parameter(torch.randn(8))),
            lambda: module.__setitem__(2, nn.Tanh()),
            lambda: module.append(nn.Sigmoid()),
            lambda: module[2].register_forward_hook(lambda module, inputs, output: -output),
        ):
            change()
            assert_close(compiled(x), module(x))


@torch.no_grad()
def test_tied_parameters_may_be_untied():
    module, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(3)
    module[1].weight = module[0].weight
    compiled = tenon.jit(module)
    compiled(x)
    module[1].weight = nn.Parameter(torch.randn(3, 3))
    assert_close(compiled(x), module(x))


@torch.no_grad()
def test_training_mode_updates_buffers_once_for_each_call():
    eager = small_network()
    compiled = tenon.jit(copy.deepcopy(eager))
    for training in (True, True, False, True):
        x = torch.randn(5, 4)
        assert_close(compiled.train(training)(x), eager.train(training)(x))
        assert_close(compiled.state_dict(), eager.state_dict())
        assert compiled.training is training


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = None

    def forward(self, x):
        self.total = x * 1 if self.total is None else self.total + x
        return self.total * 2


def test_a_module_may_assign_tensors_to_itself():
    compiled = tenon.jit(Accumulator())
    assert [compiled(torch.ones(1)).item() for _ in range(4)] == [2, 4, 6, 8]
    compiled.total = None
    assert compiled(torch.ones(1)).item() == 2


@torch.no_grad()
def test_a_compiled_module_is_still_a_module():
    module, x = small_network().eval(), torch.randn(5, 4)
    compiled = tenon.jit(module)
    assert isinstance(compiled, nn.Module)
    assert list(compiled.state_dict()) == list(module.state_dict())
    assert list(nn.Sequential(compiled).state_dict()) == list(nn.Sequential(module).state_dict())
    compiled.load_state_dict(small_network().state_dict())
    assert_close(compiled(x), module(x))
    assert_close(compiled.double()(x.double()), module(x.double()))

    seen = []
    compiled.register_forward_hook(lambda module, inputs, output: seen.append(output))
    results = [compiled(x.double()) for _ in range(2)]
    assert [id(result) for result in results] == [id(output) for output in seen]


@torch.no_grad()
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copying_and_pickling(duplicate):
    compiled, x = tenon.jit(small_network().eval()), torch.randn(5, 4)
    expected = compiled(x)
    other = duplicate(compiled)
    for parameter in compiled.parameters():
        parameter.zero_()
    assert_close(other(x), expected)
    assert duplicate(decorated) is decorated


@torch.no_grad()
def test_a_new_parameter_and_a_replaced_hook_are_seen():
    class Summing(nn.Module):
        def forward(self, x):
            return x + sum(self.parameters())

    module, x = Summing(), torch.zeros(2)
    compiled = tenon.jit(module)
    with module.register_forward_hook(lambda module, args, result: result + 1):
        assert compiled(x).tolist() == [1, 1]
    module.register_forward_hook(lambda module, args, result: result + 2)
    assert compiled(x).tolist() == [2, 2]
    module.extra = nn.Parameter(torch.ones(2))
    assert compiled(x).tolist() == [3, 3]


def test_a_module_keeps_a_float_argument_as_a_float():
    class Remembering(nn.Module):
        def forward(self, x, scale):
            self.scale = scale
            return x * scale

    compiled = tenon.jit(Remembering())
    for scale in (0.5, 0.25):
        assert compiled(torch.ones(()), scale) == scale
        assert type(compiled.scale) is float and compiled.scale == scale


def test_a_copy_keeps_its_hooks_and_a_container_its_items():
    compiled = tenon.jit(nn.Sequential(nn.ReLU(), nn.Identity()))
    compiled.register_forward_hook(lambda module, args, result: result + 1)
    assert copy.deepcopy(compiled)(torch.ones(2)).tolist() == [2, 2]
    assert len(compiled) == 2 and compiled[1] is compiled.original[1]
    assert tenon.jit(nn.ReLU())


@torch.no_grad()
def test_jit_decorates_methods():
    class Scaled(nn.Linear):
        @tenon.jit
        def forward(self, x):
            return x * self.bias

    for module in (Scaled(1, 3), Scaled(1, 3)):
        assert_close(module(torch.ones(3)), module.bias)


@torch.no_grad()
def test_a_transformer_returns_its_own_output_class():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    model = transformers.BertModel(config).eval()
    compiled = tenon.jit(model)
    for length in (6, 3):
        mask = (torch.arange(6) < length).long().expand(2, 6)
        inputs = {"input_ids": torch.randint(50, (2, 6)), "attention_mask": mask}
        result, expected = compiled(**inputs), model(**inputs)
        assert type(result) is type(expected)
        assert_close(result.last_hidden_state, expected.last_hidden_state)
        assert_close(result[1], expected.pooler_output)


# ---- TorchScript ----


class Halving(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.full((4,), 0.5), requires_grad=False)
        self.limit = 1.0

    def forward(self, x, offset: float = 0.25):
        while x.abs().max() > self.limit:
            x = x * self.scale
        return x + offset if self.training else x


def test_scripted_control_flow_follows_the_data_and_the_attributes():
    scripted = torch.jit.script(Halving())
    compiled = tenon.jit(scripted, strict=True)
    for size in (0.1, 30.0):
        assert_close(compiled(torch.full((4,), size)), scripted(torch.full((4,), size)))
    x = torch.full((2, 4), 9.0)
    scripted.limit = 3.0
    scripted.scale = torch.full((4,), 0.25)
    assert_close(compiled(offset=2.0, x=x), scripted(x, 2.0))
    assert_close(compiled.eval()(x), scripted(x))
    with pytest.raises(TypeError, match="no argument 'shift'"):
        compiled(x, shift=1.0)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return {"scaled": x * self.calls}


def test_a_scripted_module_may_assign_attributes_and_return_a_dict():
    compiled = tenon.jit(torch.jit.script(Counter()))
    assert [compiled(torch.ones(1))["scaled"].item() for _ in range(3)] == [1, 2, 3]


@torch.no_grad()
def test_a_traced_module():
    module, x = small_network().eval(), torch.randn(5, 4)
    compiled = tenon.jit(torch.jit.trace(module, torch.randn(2, 4)))
    assert_close(compiled(x), module(x))
    assert list(compiled.state_dict()) == list(module.state_dict())


def test_scripted_named_tuples_list_slices_and_errors():
    def function(x, count: int):
        if count < 0:
            raise ValueError(f"{count} is negative")
        return Pair(x.new_ones(x.shape[count:]), x + count)

    compiled = tenon.jit(torch.jit.script(function))
    assert compiled(torch.ones(2, 3), 1).first.shape == (3,)
    with pytest.raises(RuntimeError, match="-2 is negative"):
        compiled(torch.ones(2, 3), -2)


def test_traced_constants_are_exact():
    table = torch.randn(40, dtype=torch.float64)
    traced = torch.jit.trace(lambda x: (x * table + math.pi) / x.size(0), -table)
    x = torch.randn(40, dtype=torch.float64)
    assert_close(tenon.jit(traced)(x), traced(x), rtol=0, atol=0)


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
