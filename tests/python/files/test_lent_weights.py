"""A host operator gets a file's large weights without a copy, and can do the model no harm."""

import contextlib
import gc

import numpy as np
import pytest
import torch
from torch import nn

import script_files
import tenon
from tenon._bridge import loans

ROWS = 600  # of 128 floats, which is enough for a loan
kept = []

LIBRARY = torch.library.Library("lent", "DEF")
for name, kernel in {
    "rows": lambda w, i: w[i],
    "same": lambda w, i: w,
    "keep": lambda w, i: kept.append(w) or w[i],
    "lie": lambda w, i: w.add_(1)[i] if i[0] else w[i],
    "lie_by_pointer": lambda w, i: w.numpy().fill(1) or w[i] if i[0] else w[i],
}.items():
    LIBRARY.define(f"{name}(Tensor w, Tensor i) -> Tensor")
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")


class Holder(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("table", torch.randn(ROWS, 128))

    def forward(self, i):
        return self.function(self.table, i)


def loaded(function):
    module = Holder(function)
    traced = torch.jit.trace(module, torch.tensor([0, 1]), check_trace=False)
    return tenon.load(script_files.saved(traced)), module


@pytest.fixture
def copies(monkeypatch):
    made = []
    copy = loans.tensors.copy_with_strides
    monkeypatch.setattr(loans.tensors, "copy_with_strides", lambda x: made.append(1) or copy(x))
    return made


def count_in_bins(w, i):
    return torch.histogram(i.float(), w[1:].view(-1))[0]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray], ids=["torch", "numpy"])
@pytest.mark.parametrize(
    ("function", "count"),
    [
        (count_in_bins, 0),
        (lambda w, i: torch.block_diag(w.T, i.float()), 0),
        (torch.ops.lent.rows, 1),
    ],
)
def test_no_call_after_the_first_copies(function, count, convert, mode, copies, monkeypatch):
    model, module = loaded(function)
    lent, in_place = [], loans.Loan.in_place
    monkeypatch.setattr(loans.Loan, "in_place", lambda x: lent.append(1) or in_place(x))
    for step in range(3):
        i = torch.tensor([step, 2])
        with mode():
            result = model(convert(i))
        assert torch.equal(torch.as_tensor(result), module(i))
    assert (len(lent), len(copies)) == (3, count)


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray], ids=["torch", "numpy"])
@pytest.mark.parametrize("function", [torch.ops.lent.same, lambda w, i: w.to_dense()])
def test_a_result_that_is_the_weight_is_a_copy(function, convert):
    model, module = loaded(function)
    i = torch.tensor([0, 1])
    model(convert(i))[:] = 7
    result = torch.as_tensor(model(convert(i)))
    del model
    gc.collect()
    assert torch.equal(result, module(i))


class Sparse(Holder):
    def forward(self, i):
        return torch.sparse_coo_tensor(torch.arange(600)[None] + i[0], self.table, [601, 128])


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_a_result_that_is_built_around_the_weight_is_a_copy():
    module = Sparse(None)
    model = tenon.load(script_files.saved(torch.jit.script(module)))
    i = torch.tensor([1, 1])
    model(i)._values().fill_(7)
    assert torch.equal(model(i).to_dense(), module(i).to_dense())


@pytest.mark.parametrize("name", ["lie", "lie_by_pointer"])
def test_a_write_that_the_schema_hides_is_an_error_and_changes_nothing(name):
    model, module = loaded(getattr(torch.ops.lent, name))
    with pytest.raises(RuntimeError, match=rf"lent::{name} wrote to its operand 0.*schema"):
        model(torch.tensor([1, 1]))
    assert torch.equal(model(torch.tensor([0, 5])), module.table[[0, 5]])


def test_an_operator_may_keep_a_weight_and_write_to_it_later():
    model, module = loaded(torch.ops.lent.keep)
    i = torch.tensor([0, 1])
    model(i)
    kept.pop().zero_()
    assert torch.equal(model(i), module.table[i])
    del model
    gc.collect()
    assert torch.equal(kept.pop(), module.table)


def test_a_subclass_cannot_write_to_a_weight():
    class Zeroing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if "histogram" in str(function):
                kept.append(args[1].zero_())
            return super().__torch_function__(function, types, args, kwargs)

    model, module = loaded(lambda w, i: torch.histogram(i.float(), w.view(-1))[0])
    i = torch.tensor([0, 1])
    model(i.as_subclass(Zeroing))
    assert not kept.pop().any()
    assert torch.equal(model(i), module(i))


def test_a_traceback_keeps_the_model_alive():
    module = Holder(lambda w, i: torch.binomial(w, i))
    module.table = torch.ones(3, 30_000).cumsum(1)
    model = tenon.load(script_files.saved(torch.jit.trace(module, torch.ones(3, 30_000))))
    with pytest.raises(RuntimeError) as raised:
        model(torch.ones(3, 2))
    del model
    gc.collect()
    (given,) = [entry.locals["given"] for entry in raised.traceback if "given" in entry.locals]
    assert torch.equal(given[0], module.table)
