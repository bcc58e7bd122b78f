"""The calls of a `jit` function that need gradients.

A recording knows no autograd: not a custom Function's backward, a hook or a `no_grad` block. So
these calls go through the torch.compile backend, where AOTAutograd makes a graph each way.

The two ways draw different random numbers from one seed. Reentrant checkpointing makes a call
without gradients and repeats it with them, so that first call comes here too if it draws.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import torch

from tenon._bridge import private
from tenon._bridge.tensors import may_be_recomputed
from tenon._core.guards import Source, fetch
from tenon._core.program import Options
from tenon._core.trees import leaves

# A hook that is added later must count, as it does in a capture. And a float that Dynamo compiles
# in may take many values.
_DYNAMO_SETTINGS = {"skip_nnmodule_hook_guards": False, "recompile_limit": 64}


def _in_own_frame(callee: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps and counts graphs by code object, which PyTorch's own modules all share."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return callee(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=f"tenon_jit_{next(_frame_numbers)}")
    return call


_frame_numbers = itertools.count()


class Trainer:
    def __init__(self, callee: Callable[..., Any], options: Options) -> None:
        self._callee = callee
        self._options = options
        # Where captures have met a tensor that required grad. None is one that the code computed.
        self._places: list[Source | None] = []
        self._compiled: dict[bool, Callable[..., Any]] = {}
        self._draws = False

    def note(self, place: Source | None) -> None:
        if not isinstance(place, int):
            self._places.append(place)

    def is_needed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call is known to need gradients. Otherwise only a capture can find out, and
        each step of training would start one in vain."""
        if not torch.is_grad_enabled():
            return self._draws and may_be_recomputed()
        if any(place is None or _requires_grad(fetch(place)) for place in self._places):
            return True
        return any(_requires_grad(leaf) for _, leaf in leaves((args, kwargs)))

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._draws |= may_be_recomputed()
        # Unless it is told that they vary, Dynamo makes a constant of each float's first value.
        has_floats = any(type(leaf) is float for _, leaf in leaves((args, kwargs)))
        if has_floats not in self._compiled:
            from tenon._dynamo.backend import backend  # which loads Dynamo

            self._compiled[has_floats] = torch.compile(
                _in_own_frame(self._callee),
                backend=backend,
                fullgraph=self._options.strict,
                dynamic=has_floats or None,
                options=dataclasses.asdict(self._options),
            )
        with private.dynamo_settings(_DYNAMO_SETTINGS):
            return self._compiled[has_floats](*args, **kwargs)


def _requires_grad(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad
