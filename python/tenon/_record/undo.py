"""Takes back what a capture's operators write to tensors and generators that outlive it."""

from collections.abc import Iterable

import torch

from tenon._bridge import private
from tenon._bridge.tensors import address_of


class Undo:
    def __init__(self) -> None:
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._generators: list[tuple[torch.Generator, torch.Tensor]] = []
        # The tensors that the graph reads, each with its version when the code first used it.
        self._inputs: list[tuple[torch.Tensor, int]] = []

    def note_input(self, tensor: torch.Tensor) -> None:
        if not tensor.is_inference():
            self._inputs.append((tensor, private.version_of(tensor)))

    def save_tensor(self, tensor: torch.Tensor) -> None:
        self._tensors.append((tensor.detach(), tensor.clone()))

    def save_generator(self, generator: torch.Generator) -> None:
        self._generators.append((generator, generator.get_state()))

    def misses_writes(self) -> bool:
        """Whether an input has been written by something other than the recorded operators."""
        written = {address_of(tensor) for tensor, _ in self._tensors}
        return any(
            private.version_of(x) != old and address_of(x) not in written for x, old in self._inputs
        )

    def apply(self) -> list[torch.Tensor]:
        """Returns the tensors that were written."""
        written = [tensor for tensor, _ in self._tensors]
        while self._generators:
            generator, state = self._generators.pop()
            generator.set_state(state)
        # Inference mode may write to any tensor, and leaves version counters alone.
        with torch.inference_mode():
            while self._tensors:
                tensor, saved = self._tensors.pop()
                _without_repeats(tensor, tensor).copy_(_without_repeats(saved, tensor))
        return written

    def abandon(self, arguments: Iterable[torch.Tensor]) -> None:
        """The writes stay. They were made below autograd, which has yet to count them."""
        written = {address_of(tensor) for tensor, _ in self._tensors}
        inputs = (*arguments, *(tensor for tensor, _ in self._inputs))
        torch.autograd.graph.increment_version([x for x in inputs if address_of(x) in written])


def _without_repeats(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Drops the dimensions in which `like` is expanded: `fill_` can write them, `copy_` cannot."""
    if like.layout != torch.strided:
        return tensor
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in like.stride())]
