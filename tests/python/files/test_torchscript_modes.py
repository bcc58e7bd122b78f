"""Scripted code whose meaning is not in its operators alone: `with` blocks, awaits and seeds."""

import math
from typing import Any, Union

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import tenon
from script_files import Both, assert_same, check, each_way, from_file, script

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
