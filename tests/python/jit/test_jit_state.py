"""tenon.jit: objects among the arguments, and code that a recording would get wrong."""

import collections
import dataclasses
import types

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tenon
from jit_support import Counted, decorated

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
        lambda x: kept.append(x * i for i in range(2)),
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


def test_data_may_decide_a_shape_that_python_never_sees():
    function = Counted(lambda x: (x[x > 0] * 2).sum() + torch.arange(3).tolist()[2])
    for _ in range(4):
        function.check(torch.randn(20))
    assert function.runs == 1


def test_errors_name_the_users_line():
    compiled = tenon.jit(lambda table, rows: table[rows] * 2)
    compiled(torch.ones(3), torch.tensor([1]))
    with pytest.raises(IndexError, match=r"test_jit_state\.py:\d+"):
        compiled(torch.ones(3), torch.tensor([3]))


def test_bad_arguments_to_jit():
    with pytest.raises(TypeError, match="function or a module"):
        tenon.jit(3)
    with pytest.raises(TypeError, match="strict must be True or False"):
        tenon.jit(strict="yes")
    with pytest.raises(TypeError, match="missing 1 required"):
        decorated()
