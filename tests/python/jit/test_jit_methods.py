"""A wrapped module's own methods reach the compiled code, and leave the original as it was."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tenon
from oracle import counting


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


class Pipeline(nn.Module):
    subclasses = ()

    def __init_subclass__(cls):
        Pipeline.subclasses += (cls.__name__,)

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.heads = nn.ModuleList([nn.Linear(4, 4)])
        self.named = nn.ModuleDict({"head": nn.Linear(4, 4)})

    def forward(self, x, scale=2):
        return self.encoder(x) * scale

    def do(self, action, *args):
        return action(self, *args)


WAYS = {
    "self": lambda self, x: self(x),
    "forward": lambda self, x: self.forward(x, scale=3),
    "a submodule": lambda self, x: self.encoder(x),
    "its forward": lambda self, x: self.encoder.forward(x),
    "an item": lambda self, x: self.heads[0](x) + self.named["head"](x),
    "a loop": lambda self, x: [layer(x) for layer in self.encoder],
    "children": lambda self, x: next(self.children())(x),
    "by name": lambda self, x: self.get_submodule("named.head")(x),
    "another method": lambda self, x: self.eval().do(lambda self: self(x)),
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_method_reaches_compiled_code(way, strict):
    model, x = Pipeline(), torch.randn(3, 4)
    with counting() as ours:
        result = tenon.jit(model, strict=strict, freeze=True).do(WAYS[way], x)
    with counting() as theirs:
        assert_close(result, model.do(WAYS[way], x))
    assert ours["kernel_launches"] > 0
    assert theirs["kernel_launches"] == 0


def test_the_method_finds_the_module_that_it_knows():
    def look(self):
        assert self.__class__ is Pipeline
        assert isinstance(self.encoder, nn.Sequential)
        assert list(inspect.signature(self.forward).parameters) == ["x", "scale"]
        assert type(self.heads[0]) == nn.Linear  # noqa: E721
        assert {model.encoder: 1}[self.encoder] == {nn.Sequential: 1}[type(self.encoder)]
        assert self.forward.__self__ is model
        assert any(module is self.encoder for module in self.modules())
        assert type(type(self)()) is type(copy.deepcopy(self)) is Pipeline
        assert type(pickle.loads(pickle.dumps(self.encoder))) is nn.Sequential
        return repr(self), list(self.state_dict()), self, [self.encoder]

    model, subclasses = Pipeline(), Pipeline.subclasses
    assert tenon.jit(model).do(look) == look(model)
    assert Pipeline.subclasses == subclasses


def test_what_it_changes_is_changed_in_the_original():
    def change(self):
        self.count, self.other = 1, self.encoder
        self.heads.append(self.named["head"])
        del self.heads[0]
        self.kept.append(self.encoder)
        self.wrapped = nn.Sequential(self.encoder)
        self.encoder[0] = nn.Linear(4, 4)

    model, x = Pipeline(), torch.randn(3, 4)
    compiled, replaced = tenon.jit(model, freeze=True), weakref.ref(model.heads[0])
    compiled.do(WAYS["an item"], x)
    model.kept = []
    compiled.do(change)
    assert model.kept[0] is model.wrapped[0] is model.encoder
    assert model.count == 1
    assert model.other is model.encoder
    assert list(model.heads) == [model.named["head"]]
    for way in WAYS.values():
        assert_close(compiled.do(way, x), model.do(way, x))
    gc.collect()
    assert replaced() is None


def test_hooks_and_new_weights_count():
    model, x = Pipeline(), torch.randn(3, 4)
    compiled = tenon.jit(model, freeze=True)
    compiled.do(WAYS["a submodule"], x)
    compiled.load_state_dict(Pipeline().state_dict())
    model.encoder.register_forward_hook(lambda module, args, result: -result)
    assert_close(compiled.do(WAYS["a submodule"], x), model.encoder(x))
    compiled.register_forward_hook(lambda module, args, result: result + 1)
    assert_close(compiled.do(WAYS["self"], x), model(x) + 1)


class Branching(Pipeline):
    def forward(self, x):
        return self.encoder(x) if x.sum() > 0 else self.heads[0](x)


def test_a_forward_that_is_refused_runs_around_its_compiled_submodules():
    model, x = Branching(), torch.rand(3, 4)
    compiled = tenon.jit(model)
    with pytest.warns(RuntimeWarning, match="only its submodules") as warned, counting() as counts:
        results = [compiled.do(WAYS["self"], each) for each in (x, -x, x)]
    assert_close(results, [model(each) for each in (x, -x, x)])
    assert counts["kernel_launches"] >= 3
    assert len(warned) == 1
    with pytest.raises(tenon.CaptureError):
        tenon.jit(model, strict=True).do(WAYS["self"], x)


def test_a_refused_forward_that_cannot_be_taken_back_does_not_run_again():
    class Counting(Pipeline):
        def forward(self, x):
            return x * next(self.counts) if x.mul(next(self.counts)).sum() > 0 else x

    model = Counting()
    model.counts = iter(range(9))
    with pytest.raises(tenon.CaptureError):
        tenon.jit(model).do(WAYS["self"], torch.ones(2))
    assert next(model.counts) == 1


def test_a_generator_is_compiled_and_strict_as_it_goes():
    def steps(self, x):
        x = yield self(x)
        yield self.encoder
        yield x @ self.encoder[0].weight

    model, x = Pipeline(), torch.randn(3, 4)
    generator = tenon.jit(model, strict=True).do(steps, x)
    assert_close(next(generator), model(x))
    assert generator.send(x) is model.encoder
    with pytest.raises(NotImplementedError, match="strict"):
        next(generator)


def test_strict_lets_no_layer_run_in_eager():
    model, x = Pipeline(), torch.randn(3, 4)
    model.aside = [model.encoder]
    for way in (
        lambda self, x: self.aside[0](x),
        lambda self, x: x @ self.encoder[0].weight,
        lambda self, x: x @ self.encoder[0].weight.t(),
    ):
        assert_close(tenon.jit(model).do(way, x), way(model, x))
        with pytest.raises(NotImplementedError, match=r"Pipeline\.do uses 'encoder\.0\.weight'"):
            tenon.jit(model, strict=True).do(way, x)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x)

    @torch.jit.export
    def encode(self, x):
        return self.layer(x).relu()


def test_the_methods_of_scripted_modules():
    scripted, model, x = torch.jit.script(Scripted()), Pipeline(), torch.randn(3, 4)
    model.encoder = scripted
    for call in (
        lambda: tenon.jit(scripted).encode(x),
        lambda: tenon.jit(model).do(lambda self: self.encoder.encode(x)),
        lambda: tenon.jit(model).do(lambda self: self.encoder(x).relu()),
    ):
        with counting() as counts:
            assert_close(call(), scripted.encode(x))
        assert counts["kernel_launches"] > 0
