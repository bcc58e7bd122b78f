"""Autocast in a .pt2 file that has not been decomposed, whose graph lacks the casts."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tenon
from agreement import assert_as_accurate
from commands import ROOT
from exported_files import Both, module_of, oracle, saved
from oracle import saving_compile_time

pytestmark = pytest.mark.own_devices


@pytest.fixture(autouse=True)
def interpreted():
    with saving_compile_time():
        yield


def test_every_operator_that_eager_casts_for_is_listed():
    source = (ROOT / "src" / "format" / "pt2" / "autocast.c").read_text()
    listed = set(re.findall(r"\w+", re.search(r"LISTED\[\] =(.*?);", source, re.DOTALL)[1]))
    eagers = {
        re.match(r"aten::(\w+)", name)[1]
        for name in torch._C._dispatch_get_all_op_names()
        if re.match("aten::(?!fft_|linalg_)", name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCPU")
    }
    assert eagers and eagers <= listed


def each_kind_of_operator(self, x, image):
    narrow = F.linear(x, self.weight, self.bias)
    index = torch.tensor([0])
    return (
        (narrow, x @ x, torch.addmm(x, narrow, x), F.conv2d(image, image), F.prelu(x, self.bias)),
        (narrow.prod(0), F.mse_loss(narrow, x), F.pad(narrow, (1, 1), "reflect")),
        (torch.cat([narrow, x]), torch.stack([narrow, narrow]), x.index_copy(0, index, narrow[:1])),
        (narrow + x, narrow.softmax(0), F.pad(narrow, (1, 1)), x.mv(x[0]), narrow.sum()),
        (torch.einsum("ij,jk->ik", narrow, x), torch.einsum("ij,ij->ij", narrow, x)),
        (x.double() @ x.double(), x.long() @ x.long()),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_casts_are_eagers(dtype):
    forward = torch.autocast("cpu", dtype)(each_kind_of_operator)
    args = randn(4, 4), randn(1, 2, 3, 3)
    file = saved(module_of(forward, weight=randn(4, 4), bias=randn(4)), *args)
    assert b"wrap_with_autocast" in file
    Both(file)(*args)


def test_nested_blocks():
    def forward(self, x):
        with torch.autocast("cpu"):
            narrow = x @ x
            with torch.autocast("cpu", enabled=False):
                wide = narrow.float() @ x
            with torch.autocast("cuda", enabled=False):
                still_narrow = wide @ x
            with torch.autocast("cpu", torch.float16):
                half = narrow @ x
            with torch.no_grad():
                last = wide @ narrow
        return narrow, wide, still_narrow, half, last, x @ x

    # PyTorch saves nested blocks, but cannot load them, so the oracle is the function itself.
    x = randn(4, 4)
    torch.testing.assert_close(tenon.load(saved(forward, x), strict=True)(x), forward(None, x))


def test_a_write_reaches_the_tensor_and_not_its_cast():
    @torch.autocast("cpu")
    def forward(self, x, y):
        before = x @ x
        x.add_(before)
        torch.mm(x, x, out=y)
        return x @ x

    args = randn(4, 4), randn(4, 4)
    Both(saved(forward, *args), strict=False)(*args)  # PyTorch runs the `out=` form


def attends(layer, x):
    return F.scaled_dot_product_attention(layer(x), x, x, x[0, :, :6])


@pytest.mark.parametrize(
    "make, call",
    [
        (lambda: nn.Linear(32, 32), attends),
        (lambda: nn.GRU(32, 32), lambda layer, x: layer(layer(x)[0].bfloat16())[0]),
        (lambda: nn.RNN(32, 32), lambda layer, x: layer(x)[0]),
        (lambda: nn.LSTMCell(32, 32), lambda layer, x: layer(x.flatten(0, 1))),
        (lambda: nn.TransformerEncoderLayer(32, 2, 32), lambda layer, x: layer(x)),
    ],
    ids=["attention", "gru", "rnn", "cell", "encoder"],
)
@torch.no_grad()
def test_layers(make, call):
    layer, x = make().eval(), randn(3, 6, 32)
    forward = torch.autocast("cpu")(lambda self, x: call(self.layer, x))
    file = saved(module_of(forward, layer=layer), x)
    widened = layer.register_forward_pre_hook(lambda _, args: args[0].float())
    original = call(layer, x)
    widened.remove()
    assert_as_accurate(tenon.load(file, strict=True)(x), oracle(file)(x), original)


def widens_in_a_block(self, x):
    narrow = F.linear(x, self.weight).relu()
    with torch.autocast("cpu", enabled=False):
        wide = narrow.float() @ x
    return narrow, wide, narrow.float()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "forward",
    [
        widens_in_a_block,
        lambda self, x: F.linear(x, self.weight),
        lambda self, x: F.linear(x.bfloat16(), self.weight),
        lambda self, x: F.mse_loss(x.bfloat16(), x.bfloat16().T),
        lambda self, x: torch.einsum("ij,jk->ik", x, x),
        torch.no_grad()(lambda self, x: x @ x),
    ],
    ids=["block", "linear", "narrow input", "loss", "list", "nested"],
)
def test_an_export_that_was_made_under_autocast_keeps_its_casts(forward, dtype):
    module, x = module_of(forward, weight=randn(4, 4)), randn(4, 4)
    with torch.autocast("cpu", dtype):
        file, expected = saved(module, x), module(x)
        torch.testing.assert_close(tenon.load(file, strict=True)(x), expected)
    torch.testing.assert_close(tenon.load(file, strict=True)(x), expected)


def test_mixed_dtypes_alone_do_not_turn_autocast_on():
    def forward(self, x, mask):
        narrow = x.bfloat16()
        with torch.autocast("cpu"):
            product = x @ x
        return (
            (product, torch.cat([narrow, x]), narrow.prod(dtype=torch.float32)),
            F.binary_cross_entropy_with_logits(x, narrow.sigmoid()),
            F.scaled_dot_product_attention(narrow, narrow, narrow, mask),
        )

    # Autocast would round this mask to one value.
    args = randn(1, 2, 4, 4), 4096 + torch.arange(4.0).expand(4, 4).contiguous()
    actual = tenon.load(saved(forward, *args), strict=True)(*args)
    torch.testing.assert_close(actual[-1], forward(None, *args)[-1], rtol=0, atol=0.05)
