"""Keeps AOTAutograd from replacing some operators by Python rewrites that differ from eager.

While PyTorch traces, its Python dispatcher swaps these operators for indexing and arithmetic. The
resampling rewrites use a scale factor where eager ignores it, and the losses accept classes that
eager refuses, or have another gradient at a tie. No option turns a rewrite off, so each is taken
out of its operator's table for the length of a trace, as `torch.export` does too.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from tenon._bridge import private
from tenon._bridge.private import OpOverload

_aten = torch.ops.aten

_RESAMPLINGS = [
    *(getattr(_aten, f"upsample_nearest{rank}d") for rank in (1, 2, 3)),
    *(getattr(_aten, f"_upsample_nearest_exact{rank}d") for rank in (1, 2, 3)),
    _aten.upsample_linear1d,
    _aten.upsample_bilinear2d,
    _aten.upsample_trilinear3d,
    _aten.upsample_bicubic2d,
]
_LOSSES = [_aten.multi_margin_loss, _aten.multilabel_margin_loss_forward]
# Those whose gradient has the channels last if their result's has.
_KEEP_FORMAT = {
    _aten.upsample_nearest2d_backward,
    _aten._upsample_nearest_exact2d_backward,
    _aten.upsample_bilinear2d_backward,
    _aten.upsample_trilinear3d_backward,
}


def _resample(sized: OpOverload, image: torch.Tensor, size: Any, *options: Any) -> Any:
    """The overload that takes a list of factors. Eager's does the same, but not on symbols."""
    *corners, factors = options
    size = private.upsample_compute_output_size(image.shape, size, factors)
    return sized(image, size, *corners, *(factors or ()))


def _backward_of(packet: Any) -> Any:
    return getattr(_aten, packet.__name__.removesuffix("_forward") + "_backward").default


def _fake_gradient(mode: Any, operator: OpOverload, gradient: Any, *args: Any, **_: Any) -> Any:
    """With the rewrites no graph has these backward operators, so they take no symbolic sizes."""
    sizes = args[0].shape if isinstance(args[0], torch.Tensor) else args[1]
    keeps = operator.overloadpacket in _KEEP_FORMAT
    format = private.suggest_memory_format(gradient) if keeps else torch.contiguous_format
    with mode:
        return torch.empty(
            sizes, dtype=gradient.dtype, device=gradient.device, memory_format=format
        )


@contextlib.contextmanager
def without_rewrites() -> Iterator[None]:
    """Dynamo compiles on one thread at a time, and eager code never reads these tables."""
    with contextlib.ExitStack() as stack:
        for packet in _RESAMPLINGS + _LOSSES:
            stack.enter_context(private.replacing_rewrite(packet.default, None))
            if (backward := _backward_of(packet)) not in private.op_implementations_dict:
                private.op_implementations_dict[backward] = _fake_gradient
                stack.callback(private.op_implementations_dict.pop, backward)
        for packet in _RESAMPLINGS:
            stack.enter_context(
                private.replacing_rewrite(packet.vec, functools.partial(_resample, packet.default))
            )
        yield
