"""All that Tenon knows of Hugging Face's `transformers`: how to give a decoder a cache of fixed
size, inside `generate` and in a file.

The default cache grows by a token in each step. That copies it whole, and gives every step sizes of
its own, which need a plan. A cache with empty places is written in place instead, and one plan
serves it however full it is. The mask rules the empty places out, so attention never reads them.

This is imported only for a model of that package.
"""

import copy
import functools
import inspect
import operator
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from transformers import cache_utils

from tenon._text.description import Description

# For each layer, its keys and then its values: [batch, heads, places, features].
Buffers = Sequence[torch.Tensor]

# Each capacity has plans of its own, so there are few: this one, and its doubles.
_FIRST_CAPACITY = 256
# `generate` calls the model through a few wrappers and hooks.
_MOST_FRAMES = 12
_USUAL_CONTEXT = 4096


class _FixedLayer(cache_utils.StaticLayer):  # type: ignore[no-untyped-call]
    """It lasts for one call, and counts without writing any tensor."""

    def __init__(
        self, keys: torch.Tensor, values: torch.Tensor, used: torch.Tensor, is_sliding: bool
    ) -> None:
        self.keys, self.values, self.cumulative_length = keys, values, used
        self.is_sliding, self.is_initialized = is_sliding, True
        self.max_cache_len, self.device, self.dtype = keys.shape[2], keys.device, keys.dtype

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        keys, values = key_states, value_states
        places = torch.arange(keys.shape[2], device=keys.device) + self.cumulative_length
        self.cumulative_length = self.cumulative_length + keys.shape[2]
        all_keys, all_values = cast(Any, (self.keys, self.values))
        all_keys.index_copy_(2, places, keys.to(all_keys.dtype))
        all_values.index_copy_(2, places, values.to(all_values.dtype))
        return all_keys.to(keys.dtype), all_values.to(values.dtype)


def fixed_cache(buffers: Buffers, used: torch.Tensor, sliding: Sequence[bool]) -> Any:
    """`used` counts the places that are filled. A sliding layer's window is left to its mask."""
    pairs = zip(buffers[::2], buffers[1::2], sliding, strict=True)
    return cache_utils.Cache(layers=[_FixedLayer(*pair[:2], used, pair[2]) for pair in pairs])


def takes_fixed_cache(model: Any) -> bool:
    return bool(getattr(model, "_can_compile_fullgraph", False))


def buffers_in(cache: Any) -> list[torch.Tensor] | None:
    """The keys and values of a default cache. None for any other kind, and for one with a sliding
    window that has dropped a token, or would with the next."""
    if type(cache) is not cache_utils.DynamicCache or cache.offloading:
        return None
    found = []
    for layer in cast(Any, cache.layers):
        is_sliding = type(layer) is cache_utils.DynamicSlidingWindowLayer
        is_whole = is_sliding and layer.cumulative_length + 1 < layer.sliding_window
        if not (is_whole or type(layer) is cache_utils.DynamicLayer) or not layer.is_initialized:
            return None
        found += [layer.keys, layer.values]
    return found or None


# ---- Inside `generate` ----


class _Room:
    """Buffers with empty places, of which a default cache holds the filled parts as views."""

    def __init__(self, filled: Buffers, capacity: int) -> None:
        self.capacity = capacity
        self.buffers = [
            torch.nn.functional.pad(x, (0, 0, 0, capacity - x.shape[2])).contiguous()
            for x in filled
        ]
        self.views = list(filled)

    def serves(self, filled: Buffers) -> bool:
        """Not once the cache is full, or has been cropped or reordered."""
        return filled[0].shape[2] < self.capacity and all(map(operator.is_, filled, self.views))

    def show(self, cache: Any, used: int) -> None:
        self.views = [buffer.narrow(2, 0, used) for buffer in self.buffers]
        for layer, keys, values in zip(
            cache.layers, self.views[::2], self.views[1::2], strict=True
        ):
            layer.keys, layer.values = keys, values
            if layer.is_sliding:
                layer.cumulative_length = used


def _step(forward: Callable[..., Any], name: str, outer: Any, parts: Any, /, **kwargs: Any) -> Any:
    """This is compiled. The result has True in place of the cache."""
    cache = fixed_cache(*parts)
    if outer is not None:
        cache, inner = copy.copy(outer), cache
        cache.self_attention_cache = inner
    result = forward(**kwargs, **{name: cache})
    return type(result), {key: True if x is cache else x for key, x in result.items()}


class Stepper:
    """Runs the calls in which `generate` adds one token to a default cache."""

    def __init__(self, model: Any, forward: Any, compile: Callable[[Any], Any]) -> None:
        self._model = model
        self._step = compile(functools.partial(_step, forward))
        self._rooms: weakref.WeakKeyDictionary[Any, _Room] = weakref.WeakKeyDictionary()

    def __call__(self, kwargs: Mapping[str, Any]) -> Any:
        """NotImplemented for any other call."""
        name = next((key for key, x in kwargs.items() if isinstance(x, cache_utils.Cache)), None)
        if name is None or not kwargs.get("return_dict") or not _is_generating():
            return NotImplemented
        whole, config = kwargs[name], self._model.config
        has_encoder = type(whole) is cache_utils.EncoderDecoderCache
        cache = whole.self_attention_cache if has_encoder else whole
        prefix = "decoder_" if config.is_encoder_decoder else ""
        tokens, mask = kwargs.get(f"{prefix}input_ids"), kwargs.get(f"{prefix}attention_mask")
        filled = buffers_in(cache)
        shows_weights = kwargs.get("output_attentions", config.output_attentions)
        if not filled or tokens is None or tokens.shape[1] != 1 or shows_weights:
            return NotImplemented
        if mask is not None and getattr(mask, "shape", None) != (
            len(tokens),
            filled[0].shape[-2] + 1,
        ):
            return NotImplemented
        if (room := self._room_for(cache, filled)) is None:
            return NotImplemented

        used, rest = filled[0].shape[2], {key: x for key, x in kwargs.items() if key != name}
        if mask is not None:
            rest[f"{prefix}attention_mask"] = torch.nn.functional.pad(
                mask, (0, room.capacity - used - 1)
            )
        outer = None
        if has_encoder:
            outer = copy.copy(whole)
            outer.self_attention_cache = None
        parts = room.buffers, torch.tensor(used, device=tokens.device), cache.is_sliding
        kind, fields = self._step(name, outer, parts, **rest)
        room.show(cache, used + 1)
        return kind(**{key: whole if x is True else x for key, x in fields.items()})

    def _room_for(self, cache: Any, filled: Buffers) -> _Room | None:
        room = self._rooms.get(cache)
        if room is None or not room.serves(filled):
            if any(x.dim() != 4 or x.shape[2] != filled[0].shape[2] for x in filled):
                return None
            capacity = max(_FIRST_CAPACITY, 1 << filled[0].shape[2].bit_length())
            room = self._rooms[cache] = _Room(filled, capacity)
        return room


def _is_generating() -> bool:
    frame: Any = sys._getframe()
    for _ in range(_MOST_FRAMES):
        if (frame := frame.f_back) is None:
            return False
        if frame.f_globals.get("__name__", "").startswith("transformers.generation"):
            return True
    return False


# ---- In a file ----


class _Exported(torch.nn.Module):
    """Gives the logits that follow some tokens, and the end tokens. The cache is an argument, so
    that the file need not hold its zeros."""

    def __init__(self, model: Any, end_tokens: list[int]) -> None:
        super().__init__()
        self.model = model
        self.ends = torch.tensor(end_tokens, dtype=torch.int64)
        self.names = set(inspect.signature(type(model).forward).parameters)
        self.cache_name = "cache" if "cache" in self.names else "past_key_values"
        sample = cache_utils.DynamicCache(config=model.config)
        model(
            torch.zeros(1, 1, dtype=torch.int64, device=model.device),
            **{self.cache_name: sample},
            use_cache=True,
        )
        self.sliding, self.filled = sample.is_sliding, buffers_in(sample)

    def forward(self, tokens: torch.Tensor, used: torch.Tensor, cache: Buffers) -> Any:
        torch.ops.aten._assert_async.msg(
            used + tokens.shape[1] <= cache[0].shape[2], "the cache is full"
        )
        wanted = {
            "position_ids": (torch.arange(tokens.shape[1], device=used.device) + used)[None],
            "logits_to_keep": 1,
        }
        given: dict[str, Any] = {name: x for name, x in wanted.items() if name in self.names}
        given[self.cache_name] = fixed_cache(cache, used, self.sliding)
        return self.model(tokens, **given, use_cache=True).logits[0, -1].float(), self.ends


def export(model: Any, tokenizer: Any, path: Any, context: int | None, cache_dtype: Any) -> None:
    model = getattr(model, "original", model)  # that of `jit`
    if (
        not hasattr(model, "generate")
        or model.config.is_encoder_decoder
        or not takes_fixed_cache(model)
    ):
        raise TypeError(
            f"{type(model).__name__} is not a causal language model of transformers "
            "that takes a static cache"
        )
    if cache_dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"cache_dtype must be float32, float16 or bfloat16, not {cache_dtype!r}")
    if tokenizer is not None and not hasattr(tokenizer, "backend_tokenizer"):
        raise TypeError(
            f"tokenizer must come from AutoTokenizer, not be a {type(tokenizer).__name__}"
        )
    most = _most_positions(model.config.get_text_config())
    context = min(most, _USUAL_CONTEXT) if context is None else operator.index(context)
    if not 2 <= context <= most:
        raise ValueError(f"context must be from 2 to the model's {most} positions, not {context}")
    modes = {module: module.training for module in model.modules()}
    with (
        tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder,
        torch.no_grad(),
    ):
        try:
            program, description = _export(model.eval(), tokenizer, context, cache_dtype)
        finally:
            for module, mode in modes.items():
                module.training = mode
        vocabulary = None if tokenizer is None else tokenizer.backend_tokenizer.to_str()
        draft = os.path.join(folder, "decoder.pt2")
        torch.export.save(program, draft, extra_files=description.extra_files(vocabulary))
        os.replace(draft, path)


def _most_positions(config: Any) -> int:
    """Past its first length, a model with "longrope" turns all its keys by other angles, so that
    `generate` has to compute its cache again."""
    rope = getattr(config, "rope_parameters", None) or {}
    if "dynamic" in str(rope.get("rope_type")):
        raise TypeError("a model with dynamic rotary positions cannot be exported")
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return int(getattr(config, "max_position_embeddings", sys.maxsize))


def _export(model: Any, tokenizer: Any, context: int, cache_dtype: Any) -> tuple[Any, Description]:
    owners = model.generation_config, model.config.get_text_config(), tokenizer
    ends = [getattr(owner, "eos_token_id", None) for owner in owners]
    end_tokens = sorted(
        {x for end in ends if end is not None for x in torch.tensor(end).view(-1).tolist()}
    )
    module = _Exported(model, end_tokens)
    if not (filled := module.filled):
        raise TypeError(f"{type(model).__name__} has a cache of more than keys and values")
    dtype = cache_dtype or filled[0].dtype
    cache = [x.new_empty((*x.shape[:2], context, x.shape[3]), dtype=dtype) for x in filled]
    tokens = torch.zeros(1, 2, dtype=torch.int64, device=model.device)
    shapes = {1: torch.export.Dim.DYNAMIC}, None, [None] * len(cache)
    program = torch.export.export(
        module, (tokens, tokens.new_zeros(()), cache), dynamic_shapes=shapes
    )
    program.example_inputs = None
    for node in program.graph.nodes:  # these are half of the text, and have this machine's paths
        for key in ("stack_trace", "nn_module_stack", "torch_fn"):
            node.meta.pop(key, None)
    description = Description(
        context,
        len(model.get_input_embeddings().weight),
        str(dtype).removeprefix("torch."),
        [list(x.shape) for x in cache],
        end_tokens,
        _chat_template(tokenizer),
        {name: str(x) for name, x in getattr(tokenizer, "special_tokens_map", {}).items()},
    )
    return program, description


def _chat_template(tokenizer: Any) -> str | None:
    """Without the tags that mark the assistant's words, which only `transformers` knows."""
    if getattr(tokenizer, "chat_template", None) is None:
        return None
    tag = re.compile(r"(?<={%)([-+]?\s*)(end)?generation(?=\s*[-+]?%})")
    return tag.sub(lambda x: x[1] + ("endif" if x[2] else "if true"), tokenizer.get_chat_template())
