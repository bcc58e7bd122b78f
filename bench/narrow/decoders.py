"""SmolLM2-135M in each precision, exported for one token at a time, with its cache as state."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import pretrained
from .files import Reference, kept, save

# llama.cpp rounds its cache up to this length.
CONTEXT = 256
# All these tokens are checked. The first are a prompt, and the rest are timed.
TOKENS = pretrained.tokens(1, 32)
PROMPT = 16
GROUP = 32

_FLOATS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
PRECISIONS = [*_FLOATS, "int8", "int4"]


class Bytes(NamedTuple):
    """With 4-bit codes two to a byte. A table that two layers share counts once."""

    weights: int
    read_for_a_token: int  # the weights of the linear layers
    cache: int


def quantise(model: nn.Module, precision: str) -> None:
    """All linear layers and the embedding. int8 has a scale for each row, and int4 for each group.
    Both quantise activations to int8 in each call, as llama.cpp does."""
    from torchao import quantization as q

    if precision == "int8":
        dtype, granularity = torch.int8, q.PerAxis(0)
        config = q.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False)
    else:
        dtype, granularity = torch.int4, q.PerGroup(GROUP)  # type: ignore[attr-defined]
        config = q.Int8DynamicActivationIntxWeightConfig(dtype, granularity)
    q.quantize_(model, config)
    of_tables = q.IntxWeightOnlyConfig(dtype, granularity)
    q.quantize_(model, of_tables, lambda layer, _: isinstance(layer, nn.Embedding))


def _bytes_of(weight: Any, precision: str) -> int:
    if not hasattr(weight, "qdata"):
        return int(weight.nbytes)
    # The zero points are all zero.
    return int(weight.qdata.numel() // (2 if precision == "int4" else 1) + weight.scale.nbytes)


def _count_bytes(decoder: nn.Module, precision: str) -> Bytes:
    matrices = [layer.weight for layer in decoder.modules() if isinstance(layer, nn.Linear)]
    return Bytes(
        sum(_bytes_of(weight, precision) for weight in decoder.parameters()),
        sum(_bytes_of(weight, precision) for weight in matrices),
        sum(buffer.nbytes for buffer in decoder.buffers()),
    )


def model_file(precision: str) -> Path:
    def write(path: Path) -> None:
        model = pretrained.smollm2(_FLOATS.get(precision, torch.float32))
        if precision not in _FLOATS:
            quantise(model, precision)
        # Each token is quantised by itself, so eager may take them all in one call.
        logits = [each(TOKENS).logits.float() for each in (model, pretrained.smollm2())]
        decoder = pretrained.Decoder(model, CONTEXT)
        path.with_suffix(".json").write_text(json.dumps(_count_bytes(decoder, precision)))
        save(path, decoder, [TOKENS[:, :1].clone(), torch.tensor([0])], Reference(*logits))

    return kept(f"smollm2_{precision}.pt2", write)


def bytes_in(path: Path) -> Bytes:
    return Bytes(*json.loads(path.with_suffix(".json").read_text()))
