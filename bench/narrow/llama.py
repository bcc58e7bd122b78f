"""SmolLM2 for llama.cpp, which is called through the C functions that llama-cpp-python exposes.

The weights are written as a GGUF file with no vocabulary, and llama.cpp converts that itself.
"""

import ctypes
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import pretrained
from .decoders import CONTEXT
from .files import kept

TYPES = {"bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


@functools.cache
def library() -> Any:
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def require_vectors() -> None:
    """A build without them is several times slower than what its users get."""
    features = library().llama_print_system_info().decode()
    wanted = {"AVX2": "AVX2", "AVX512": "AVX512"}.get(torch.backends.cpu.get_cpu_capability())
    if wanted and not re.search(rf"\b{wanted} = 1", features):
        raise SystemExit(
            f"bench: llama.cpp was built without {wanted}, which this CPU has. Build it here: "
            "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python"
        )


def _with_pairs_adjacent(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """Rotary positions turn pairs of a head's features. transformers pairs its first half with its
    second, and llama.cpp pairs neighbours."""
    return torch.unflatten(weight, 0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def _write_float32(path: Path) -> None:
    import gguf

    model = pretrained.smollm2()
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        count = heads.get(name.split(".")[-2])
        weight = _with_pairs_adjacent(parameter, count) if count else parameter
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file(precision: str) -> Path:
    def write(path: Path) -> None:
        c = library()
        settings = c.llama_model_quantize_default_params()
        settings.ftype = getattr(c, f"LLAMA_FTYPE_MOSTLY_{TYPES[precision]}")
        settings.pure = True  # or Q4_0 would keep 8 bits for the last layer, which Tenon's lacks
        source = kept("smollm2_float32.gguf", _write_float32)
        if c.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not convert {source}")

    return kept(f"smollm2_{precision}.gguf", write)


class Decoder:
    """Gives the logits that follow some tokens at a position, and forgets any tokens from there
    on."""

    def __init__(self, precision: str, context: int = CONTEXT) -> None:
        c = self._c = library()
        path = bytes(model_file(precision))
        self._model = c.llama_model_load_from_file(path, c.llama_model_default_params())
        if not self._model:
            raise RuntimeError(f"llama.cpp could not load {path!r}")
        settings = c.llama_context_default_params()
        settings.n_ctx = context
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        self._context = c.llama_init_from_model(self._model, settings)
        self._width = c.llama_vocab_n_tokens(c.llama_model_get_vocab(self._model))
        self._next_position = 0
        # The last layer is also the embedding, so each token reads all of them.
        self.bytes: int = c.llama_model_size(self._model)

    def __call__(self, tokens: Sequence[int], position: int) -> Any:
        c = self._c
        if position != self._next_position:
            c.llama_memory_seq_rm(c.llama_get_memory(self._context), 0, position, -1)
        self._next_position = position + len(tokens)
        given = (c.llama_token * len(tokens))(*tokens)
        if c.llama_decode(self._context, c.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(c.llama_get_logits(self._context), (self._width,))

    def close(self) -> None:
        self._c.llama_free(self._context)
        self._c.llama_model_free(self._model)
