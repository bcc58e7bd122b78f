"""Packed sequences, and recurrent layers on them."""

import io

import pytest
import torch
from torch import Tensor, nn, randn, tensor
from torch.nn.utils import rnn

import tenon
from oracle import check, compare, saving_compile_time

aten = torch.ops.aten


def loaded(function_or_module):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(function_or_module), file)
    return tenon.load(file.getvalue(), strict=True)


def pack(x: Tensor, lengths: Tensor, batch_first: bool):
    return torch._pack_padded_sequence(x, lengths, batch_first)


def unpack(data: Tensor, sizes: Tensor, batch_first: bool, total: int):
    return torch._pad_packed_sequence(data, sizes, batch_first, -2.5, total)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [[5, 5, 5, 5, 5], [4, 3, 3, 1, 1], [1, 1, 1, 1, 1]])
@pytest.mark.parametrize(
    "x", [randn(5, 5, 3), randn(5, 5).double(), torch.randint(9, (2, 5, 3, 5)).permute(1, 3, 0, 2)]
)
def test_packing_and_padding(x, lengths, batch_first):
    args = x, tensor(lengths), batch_first
    compare(loaded(pack), pack, args, exact=True)
    for total in (0, 7):
        compare(loaded(unpack), unpack, (*pack(*args), batch_first, total), exact=True)


def test_a_length_beyond_the_input_packs_what_there_is():
    compare(loaded(pack), pack, (randn(3, 2, 4), tensor([5, 2]), False), exact=True)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (pack, (randn(3, 2), tensor([2, 0]), False), "greater than 0"),
        (pack, (randn(3, 2), tensor([2, 3]), False), "decreasing order"),
        (pack, (randn(3, 2), tensor([-2, 3]), False), "decreasing order"),
        (pack, (randn(3, 2), tensor([2, 1]), True), "2 lengths for 3 sequences"),
        (pack, (randn(3, 2), tensor([2.0, 1.0]), False), "a vector of int64"),
        (pack, (randn(3, 2), tensor([[2, 1]]), False), "a vector of int64"),
        (pack, (randn(0, 2), tensor([2, 1]), False), "empty tensor"),
        (unpack, (randn(3, 2), tensor([2, 1]), False, 1), "total_length is 1"),
        (unpack, (randn(3, 2), tensor([2, 2]), False, 0), "more rows than the data has"),
        (unpack, (randn(3, 2), tensor([2, 1])[:0], False, 0), "must not be empty"),
    ],
)
def test_bad_lengths_are_refused_as_in_eager(function, args, message):
    with pytest.raises(RuntimeError):
        function(*args)
    with pytest.raises(RuntimeError, match=message):
        loaded(function)(*args)


def gru(data: Tensor, sizes: Tensor, first: Tensor, weights: list[Tensor]):
    return torch.gru(data, sizes, first, weights, True, 1, 0.0, False, False)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([1, 2], "must not rise"), ([2, -1], "must be positive"), ([2, 2, 2], "more rows")],
)
def test_bad_batch_sizes(sizes, message):
    weights = [weight.detach() for weight in nn.GRU(3, 4).parameters()]
    with pytest.raises(RuntimeError, match=message):
        loaded(gru)(randn(5, 3), tensor(sizes), randn(1, 2, 4), weights)
    with pytest.raises(RuntimeError, match=message):
        loaded(unpack)(randn(5, 3), tensor(sizes), False, 0)


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, lengths: Tensor):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, state = self.layer(packed)
        return rnn.pad_packed_sequence(output, batch_first=True), state


LAYERS = {
    "lstm": lambda: nn.LSTM(5, 7, num_layers=2, bidirectional=True),
    "projected": lambda: nn.LSTM(5, 7, proj_size=3, bias=False, bidirectional=True),
    "gru": lambda: nn.GRU(5, 7, bidirectional=True),
}


@torch.no_grad()
@pytest.mark.parametrize("name", LAYERS)
def test_layers_from_a_file(name):
    module = Tagger(LAYERS[name]()).eval()
    with saving_compile_time(unless=name == "gru"):
        model = loaded(module)
    # The first two have the same sizes throughout, and differ only in their batch sizes.
    for lengths in ([2, 6, 1, 4], [3, 6, 1, 3], [6, 6, 6, 6]):
        compare(model, module, (randn(4, 6, 5), tensor(lengths)))


@torch.no_grad()
@pytest.mark.parametrize("nonlinearity", ["tanh", "relu"])
def test_plain_layers_with_a_first_state(nonlinearity):
    weights = list(nn.RNN(5, 7, bidirectional=True).parameters())
    layer = getattr(torch, f"rnn_{nonlinearity}")

    def function(data, sizes, first):
        return layer(data, sizes, first, weights, True, 1, 0.0, False, True)

    with saving_compile_time():
        check(function, randn(8, 5), tensor([3, 3, 1, 1]), randn(2, 3, 7))


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_quantised_layers(name):
    module = torch.ao.quantization.quantize_dynamic(Tagger(LAYERS[name]()).eval())
    args = randn(4, 6, 5), tensor([2, 6, 1, 4])
    with saving_compile_time():
        torch.testing.assert_close(loaded(module)(*args), module(*args))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pad_sequence(side, batch_first):
    sequences = [randn(2, 3), randn(5, 3).double(), randn(0, 3), randn(4, 1)]
    with saving_compile_time():
        check(lambda given: rnn.pad_sequence(given, batch_first, 1.5, side), sequences)


def test_conditions_on_tensors():
    def function(x):
        return aten._is_all_true(x), aten._is_any_true(x)

    with saving_compile_time():
        for x in ([True, True], [[True], [False]], [False], [], True):
            check(function, tensor(x, dtype=torch.bool))
