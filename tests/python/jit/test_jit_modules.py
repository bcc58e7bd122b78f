"""tenon.jit: modules, plain, scripted and traced."""

import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tenon
from jit_support import Pair, decorated, small_network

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
