"""All that Tenon knows of Hugging Face's `transformers`: how to give a decoder a cache of fixed
size.

The default cache grows by a token in each step. That copies it whole, and gives every step sizes of
its own, which need a plan. A cache with empty places is written in place instead, and one plan
serves it however full it is. The mask rules the empty places out, so attention never reads them.

This is imported only for a model of that package.
"""

import copy
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from transformers import cache_utils

# For each layer, its keys and then its values: [batch, heads, places, features].
Buffers = Sequence[torch.Tensor]

# Each capacity has plans of its own, so there are few: this one, and its doubles.
_FIRST_CAPACITY = 256
# `generate` calls the model through a few wrappers and hooks.
_MOST_FRAMES = 12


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
    """Those of a default cache that has all the tokens so far, and would have the next too."""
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
