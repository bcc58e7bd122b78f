"""Recurrent layers and their cells."""

import pytest
import torch
from torch import nn

import tenon
from layers import check_compiled_module, check_module, live_and_frozen
from operands import FLOATS, check_all, sample, script
from oracle import check

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

LAYERS = {
    "lstm": nn.LSTM,
    "projected": lambda *args, **options: nn.LSTM(*args, proj_size=3, **options),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *args, **options: nn.RNN(*args, nonlinearity="relu", **options),
}
CELLS = [
    "torch.lstm_cell(x, (h, c), wi, wh, bi, bh)",
    "torch.lstm_cell(x, (h, c), wi, wh)",
    "torch.gru_cell(x, h, wi[:21], wh[:21], bi[:21], bh[:21])",
    "torch.gru_cell(x, h, wi[:21], wh[:21], None, bh[:21])",
    "torch.rnn_tanh_cell(x, h, wi[:7], wh[:7], bi[:7], bh[:7])",
    "torch.rnn_relu_cell(x, h, wi[:7], wh[:7], bi[:7])",
]


def first_state(layer, *samples):
    cells = layer.num_layers * (1 + layer.bidirectional)
    hidden = torch.randn(cells, *samples, layer.proj_size or layer.hidden_size)
    if isinstance(layer, nn.LSTM):
        return hidden, torch.randn(cells, *samples, layer.hidden_size)
    return hidden


def cell_operands(dtype=torch.float32, samples=3):
    sizes = {"x": (samples, 5), "h": (samples, 7), "c": (samples, 7), "wi": (28, 5), "wh": (28, 7)}
    sizes |= {"bi": (28,), "bh": (28,)}
    return {name: sample(*size, dtype=dtype) / 4 for name, size in sizes.items()}


@live_and_frozen
@pytest.mark.parametrize("kind", LAYERS)
def test_stacked_and_bidirectional(kind, freeze):
    layer = LAYERS[kind](5, 19, num_layers=2, bidirectional=True, batch_first=True)
    check_module(layer, torch.randn(3, 6, 5), first_state(layer, 3), freeze=freeze)


@pytest.mark.parametrize("kind", LAYERS)
def test_no_biases_and_no_first_state(kind, target):
    check_module(LAYERS[kind](5, 7, bias=False), torch.randn(4, 2, 5))


@pytest.mark.parametrize("sizes", [(1, 3, 5), (4, 0, 5), (4, 5)], ids=str)
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_one_step_no_samples_and_no_batch(kind, sizes):
    layer = LAYERS[kind](5, 7)
    check_module(layer, torch.randn(sizes), first_state(layer, *sizes[1:-1]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_other_dtypes(kind, dtype):
    check_module(LAYERS[kind](5, 17, num_layers=2).to(dtype), sample(6, 4, 5, dtype=dtype))


@pytest.mark.parametrize("kind", ["lstm", "gru", "tanh"])
def test_steps_share_kernels_and_take_two_launches(kind):
    layer = LAYERS[kind](5, 23)
    # Both have steps enough that the weights are widened once, by a launch of their own.
    short = check_module(layer, torch.randn(20, 2, 5))
    long = check_module(layer, torch.randn(220, 2, 5))
    assert long["kernel_launches"] - short["kernel_launches"] <= 2 * 200
    # Only those that cover every step are new: the inputs' product, and clearing the output.
    assert long["kernels_compiled"] <= 2


def test_results_can_be_written_apart():
    layer = nn.GRU(5, 7).requires_grad_(False)

    def function(x):
        output, last = layer(x)
        output[-1] += 1
        return output, last.mul_(2)

    check(function, torch.randn(1, 2, 5))
    check(function, torch.randn(3, 2, 5))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_cells(dtype):
    check_all(CELLS, **cell_operands(dtype))


def test_cells_of_transposed_and_empty_operands():
    check_all(CELLS, **{name: x.t().contiguous().t() for name, x in cell_operands().items()})
    check_all(CELLS, **cell_operands(samples=0))


def fused_cell(kind, *operands):
    """Only CUDA's eager has these. Their last results are what its backward kernels read."""
    results = "%h, %c, %saved" if kind == "lstm" else "%h, %saved"
    return tenon.parse(
        f"""graph(%i : Tensor, %g : Tensor, %old : Tensor, %bi : Tensor, %bg : Tensor):
          {results} = aten::_thnn_fused_{kind}_cell(%i, %g, %old, %bi, %bg)
          return ({results})""",
        strict=True,
    )(*operands)


def test_cudas_lstm_cell_saves_its_gates():
    i, g, old, bi, bg = map(torch.randn, [(3, 28), (3, 28), (3, 7), (28,), (28,)])
    admit, keep, candidate, show = (i + bi + g + bg).chunk(4, 1)
    gates = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), show.sigmoid()
    cell = gates[1] * old + gates[0] * gates[2]
    expected = gates[3] * cell.tanh(), cell, torch.cat(gates, 1)
    torch.testing.assert_close(fused_cell("lstm", i, g, old, bi, bg), expected)


def test_cudas_gru_cell_saves_its_gates_and_what_they_act_on():
    i, g, old, bi, bg = map(torch.randn, [(3, 21), (3, 21), (3, 7), (21,), (21,)])
    from_input, from_hidden = (i + bi).chunk(3, 1), (g + bg).chunk(3, 1)
    reset, keep = ((from_input[n] + from_hidden[n]).sigmoid() for n in range(2))
    candidate = (from_input[2] + reset * from_hidden[2]).tanh()
    saved = torch.cat([reset, keep, candidate, old, from_hidden[2]], 1)
    torch.testing.assert_close(
        fused_cell("gru", i, g, old, bi, bg), (candidate.lerp(old, keep), saved)
    )


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells_through_torch_compile(cell):
    check_compiled_module(cell(5, 7), torch.randn(3, 5))


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_layers_through_torch_compile_where_it_allows_them(kind):
    with torch._dynamo.config.patch(allow_rnn=True):
        check_compiled_module(LAYERS[kind](5, 7, bidirectional=True), torch.randn(3, 2, 5))


@pytest.mark.parametrize("reverse", [False, True])
def test_the_layer_that_onednn_runs(reverse):
    options = f"{reverse}, [], 2, 7, 1, True, False, False, False"
    call = f"aten.mkldnn_rnn_layer(x, wi, wh, bi, bh, h, c, {options})"
    with torch.no_grad():
        check_all([call], **cell_operands() | {"x": sample(4, 3, 5)})


@torch.no_grad()
def test_dropout_applies_only_in_training():
    layer, x = nn.LSTM(5, 7, num_layers=2, dropout=0.5), torch.randn(4, 2, 5)
    training = tenon.jit(layer, strict=True)
    assert not torch.equal(training(x)[0], training(x)[0])
    check_module(layer.eval(), x)


LSTM = "torch.lstm({}, [h[None], c[None]], [wi, wh, bi, bh], {}, 0.0, False, False, False)"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("torch.lstm_cell(x, [h], wi, wh)", "two states"),
        ("torch.lstm_cell(x[:, :4], [h, c], wi, wh)", r"weight_ih should have sizes \[28, 4\]"),
        ("torch.lstm_cell(x[:2], [h, c], wi, wh)", r"hidden state should have sizes \[2, 7\]"),
        ("torch.lstm_cell(x.double(), [h, c], wi, wh)", "like the input"),
        ("torch.gru_cell(x, h, wi, wh)", r"weight_ih should have sizes \[21, 5\]"),
        ("torch.gru_cell(x, h[0], wi, wh)", "should have 2 dimensions"),
        (LSTM.format("x[None][:0]", "True, 1"), "at least one step"),
        (LSTM.format("x[None]", "True, 2"), "4 parameters do not make 2 layers"),
        (LSTM.format("x[None]", "False, 2"), "one for each layer"),
        (LSTM.format("x", "True, 1"), "should have 3 dimensions"),
    ],
)
def test_errors(expression, message):
    operands = cell_operands()
    with pytest.raises(RuntimeError, match=message):
        script([f"return {expression}"], **operands)(*operands.values())
