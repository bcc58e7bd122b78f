"""Whole models with random weights: the benchmark's eight, and small ones of other families.

Each builder gives a module and its arguments. Nothing is downloaded.
"""

import torch
import torchvision
import transformers
from torch import nn, randint, randn
from torch.utils._pytree import tree_map

import workloads
from weights import enliven

BUILDERS = dict(workloads.MODELS)
RECURRENT = ("lstm", "gru")
VOCABULARY = 500

# At the default of 0.02, layers this narrow attend evenly, and a wrong score would not show.
ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 112,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.1,
}


def build(name):
    module, args = BUILDERS[name]()
    enliven(module.eval(), args)
    return module, args


def other_inputs(args):
    """Arguments of the same shapes with new values. Indices stay in range, and masks stay masks."""

    def other(tensor):
        if tensor.is_floating_point():
            return torch.randn_like(tensor)
        if tensor.max() <= 1:
            return tensor.roll(1, 0)
        return torch.randint_like(tensor, int(tensor.max()) + 1)

    return tree_map(other, args)


def model(builder):
    BUILDERS[builder.__name__] = builder
    return builder


class ByKeyword(nn.Module):
    """Calls a Hugging Face model as its users do, and gives all the tensors of its result."""

    def __init__(self, inner, *names):
        super().__init__()
        self.inner = inner
        self.names = names

    def forward(self, *args):
        return self.inner(**dict(zip(self.names, args, strict=True))).to_tuple()


def padding_mask(*lengths):
    return (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()


@model
def masked_bert():
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **ENCODER))
    args = randint(VOCABULARY, (3, 19)), padding_mask(19, 4, 11)
    return ByKeyword(bert, "input_ids", "attention_mask"), args


@model
def llama():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_key_value_heads=2, use_cache=False, **ENCODER
    )
    return ByKeyword(transformers.LlamaForCausalLM(config), "input_ids"), (
        randint(VOCABULARY, (2, 13)),
    )


@model
def t5():
    config = transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=64,
        d_kv=16,
        d_ff=112,
        num_layers=2,
        num_heads=4,
        use_cache=False,
    )
    inner = transformers.T5ForConditionalGeneration(config)
    args = randint(VOCABULARY, (2, 21)), padding_mask(21, 14), randint(VOCABULARY, (2, 7))
    return ByKeyword(inner, "input_ids", "attention_mask", "decoder_input_ids"), args


@model
def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, **ENCODER)
    return ByKeyword(transformers.ViTModel(config), "pixel_values"), (randn(2, 3, 32, 32),)


@model
def whisper_encoder():
    config = transformers.WhisperConfig(
        num_mel_bins=20,
        max_source_positions=50,
        d_model=64,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=112,
        init_std=0.1,
    )
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return ByKeyword(encoder, "input_features"), (randn(2, 20, 100),)


@model
def convnext():
    config = transformers.ConvNextConfig(
        num_stages=3, hidden_sizes=[12, 24, 48], depths=[1, 2, 1], initializer_range=0.1
    )
    return ByKeyword(transformers.ConvNextModel(config), "pixel_values"), (randn(2, 3, 48, 48),)


@model
def mobilenet_v3():
    module = torchvision.models.mobilenet_v3_small(num_classes=10)
    for layer in module.classifier[::3]:
        layer.reset_parameters()  # torchvision's are so small that the biases would be the result
    return module, (randn(2, 3, 96, 96),)


@model
def lstm():
    module = nn.LSTM(24, 40, num_layers=2, batch_first=True, bidirectional=True)
    return module, (randn(3, 9, 24), (randn(4, 3, 40), randn(4, 3, 40)))


@model
def gru():
    return nn.GRU(24, 40, num_layers=2), (randn(9, 3, 24),)


@model
def transformer_encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 112, batch_first=True)
    return nn.TransformerEncoder(layer, 2), (randn(2, 11, 64),)
