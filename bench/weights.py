"""Makes a freshly initialised model one whose result is worth checking.

Default initialisation hides mistakes. Scales are one and most biases zero, so leaving them out
changes nothing, and a MobileNet's activations fade to 1e-9, far below any absolute tolerance.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

# Keeps a batch norm from magnifying the rounding errors of a channel that is nearly constant.
VARIANCE_FLOOR = 0.1


@torch.no_grad()
def enliven(module: nn.Module, args: Sequence[Any]) -> None:
    """Varies each constant parameter, and fits each batch norm to what `args` bring to it."""
    for parameter in module.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(_fit_statistics) for norm in norms]
    if hooks:
        module(*args)
    for hook in hooks:
        hook.remove()


def _fit_statistics(norm: Any, args: tuple[torch.Tensor, ...]) -> None:
    variance, mean = torch.var_mean(args[0], dim=(0, 2, 3))
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance + VARIANCE_FLOOR * args[0].square().mean())
