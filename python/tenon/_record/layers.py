"""Lets PyTorch's transformer layers do in a capture what they do in eager."""

from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch


def is_causal(original: Any, mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """The original reads the mask to see if it could be left out. Applying it is always right."""
    return is_causal is True


def is_encoder(frame: FrameType) -> bool:
    """An encoder that is told that it is being compiled gives other results than in eager."""
    module, name = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    return (module, name) == ("torch.nn.modules.transformer", "TransformerEncoder.forward")


@dataclass
class Padded:
    """Stands for the nested tensor in which eager's TransformerEncoder leaves out the padding.

    Nested shapes would depend on the mask's data. So the layers get all positions, with a mask, and
    the padding is zero afterwards, as it is in eager.
    """

    values: torch.Tensor
    mask: torch.Tensor
    # The positions that eager leaves out.
    dropped: torch.Tensor

    def to_padded_tensor(self, padding: float, size: torch.Size) -> torch.Tensor:
        return self.values.masked_fill(self.dropped, padding)


def padded(source: torch.Tensor, is_real: torch.Tensor, encoder_frame: FrameType) -> Padded:
    """Eager keeps as many positions of each row as the mask calls real, from the start of the row.
    If it checks the mask and some row has a gap, it leaves out nothing."""
    if is_real.shape != source.shape[:2]:
        raise RuntimeError("Mask size should match input size")
    positions = torch.arange(source.shape[1], device=source.device)
    dropped = positions >= is_real.sum(1, keepdim=True)
    variables = encoder_frame.f_locals
    mask = torch.zeros_like(dropped, dtype=source.dtype).masked_fill(dropped, -torch.inf)
    if getattr(variables["self"], "mask_check", True):
        has_no_gaps = (dropped != is_real).all()
        mask = torch.where(has_no_gaps, mask, variables["src_key_padding_mask"])
        dropped = dropped & has_no_gaps
    # A NaN in the padding would get past the mask.
    return Padded(source.masked_fill(dropped[..., None], 0), mask, dropped[..., None])


def call_layer(original: Any, layer: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    if not args or type(source := args[0]) is not Padded:
        return original(layer, *args, **kwargs)
    values = original(layer, source.values, **{**kwargs, "src_key_padding_mask": source.mask})
    return Padded(values, source.mask, source.dropped)
