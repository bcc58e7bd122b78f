"""Lets PyTorch's transformer layers do in a capture what they do in eager.

They look up two functions by name on each call. A capture replaces those, and other threads get
the originals' answers.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules import transformer
from torch.overrides import _get_current_function_mode, _pop_mode_temporarily

from tenon._interceptor import Interceptor


def _has_torch_function(original: Callable[..., bool], arguments: Any) -> bool:
    """On seeing a function mode the layers leave their fast paths. They then give other strides,
    and read a float mask differently."""
    with _pop_mode_temporarily():
        return original(arguments)


def _is_causal(original: Any, mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """The original reads the mask to see if it could be left out. Applying it is always right."""
    return is_causal is True


@contextlib.contextmanager
def _replacing(owner: object, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    original = getattr(owner, name)

    def choose(*args: Any, **kwargs: Any) -> Any:
        if isinstance(_get_current_function_mode(), Interceptor):
            return replacement(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, choose)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def layers_as_in_eager() -> Iterator[None]:
    with (
        _replacing(torch.overrides, "has_torch_function", _has_torch_function),
        _replacing(transformer, "_detect_is_causal_mask", _is_causal),
    ):
        yield
