"""The parts of PyTorch's CUDA state that change what code means: the current device, and the
random generators. Nothing here starts CUDA unless the code has asked for a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tenon._bridge import private

# A generator's offset is a multiple of this.
_OFFSET_STEP = 4


def is_cuda(value: object) -> bool:
    """Whether it is a device that Tenon has. PyTorch for ROCm gives its own the same name."""
    return isinstance(value, torch.device) and value.type == "cuda" and not torch.version.hip


def means_current_device(value: object) -> bool:
    """Where there is no GPU, "cuda" is left for PyTorch to refuse."""
    is_unindexed = isinstance(value, torch.device) and value.index is None
    return is_unindexed and is_cuda(value) and torch.cuda.device_count() > 0


def name_with_index(given: Any) -> str:
    """For a device that a model is to be loaded on. An int is a GPU's index, as in PyTorch."""
    if not isinstance(given, str | torch.device) and type(given) is not int:
        raise TypeError(f"Tenon's option device must be a str or a torch.device, not {given!r}")
    try:
        device = torch.device(f"cuda:{given}" if type(given) is int else given)
    except RuntimeError:
        device = None
    if device and device.type == "cpu":
        return "cpu"
    if not device or not is_cuda(device):
        raise ValueError(f"Tenon's option device must be 'cpu', 'cuda' or 'cuda:N', not {given!r}")
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise RuntimeError(f"there is no device {device}: PyTorch finds {count} CUDA devices")
    torch.cuda.init()
    return f"cuda:{torch.cuda.current_device() if device.index is None else device.index}"


class CurrentDevice:
    """The owner of a graph's input that is read on each call."""

    @property
    def name(self) -> str:
        return f"cuda:{torch.cuda.current_device()}"


def current_device_check() -> Callable[[], bool] | None:
    """Whether the current device is still this one. None where there is no other."""
    if torch.cuda.device_count() < 2:
        return None
    return functools.partial(private.is_current_gpu, torch.cuda.current_device())


def is_capturing_graph() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Generators:
    """The default generators of the GPUs, which exist only once CUDA has started."""

    def __init__(self) -> None:
        self._saved: list[tuple[torch.Generator, torch.Tensor]] = []

    def save(self) -> None:
        """Also moves each offset away from 0, for `were_seeded`. Only the first call after CUDA's
        start does anything."""
        if self._saved or not torch.cuda.is_initialized():
            return
        for generator in torch.cuda.default_generators:
            self._saved.append((generator, generator.get_state()))
            generator.set_offset(generator.get_offset() + _OFFSET_STEP)

    def were_seeded(self) -> bool:
        """Since `save`, only seeding can have left an offset of 0."""
        return any(generator.get_offset() == 0 for generator, _ in self._saved)

    def restore(self) -> None:
        while self._saved:
            generator, state = self._saved.pop()
            generator.set_state(state)
