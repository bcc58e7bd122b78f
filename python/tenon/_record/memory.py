"""What a capture knows about each block of tensor memory, which a tensor shares with its views."""

import hashlib
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tenon._bridge import private
from tenon._bridge.tensors import has_plain_storage
from tenon._native import stamp_of

_copies: weakref.WeakValueDictionary[object, torch.Tensor] = weakref.WeakValueDictionary()


@dataclass
class Memory:
    # It outlives the capture, so writes to it have to be undone.
    is_input: bool = False
    # It was computed from literals alone, so Python may read it.
    is_constant: bool = False
    # A view of it starts at a position that differs from call to call.
    has_positions: bool = False
    # Where only the capture has this storage: the recorded tensors in it, by layout. This is how a
    # tensor is recognised after `as_subclass` or `nn.Parameter`, which no mode can see.
    tensors: dict[object, Any] | None = field(default_factory=dict)


class Memories:
    def __init__(self) -> None:
        self._known: Any = WeakIdKeyDictionary()

    def find(self, tensor: torch.Tensor) -> Memory | None:
        memory: Memory | None = self._known.get(_storage(tensor))
        return memory

    def has_computed(self) -> bool:
        """Whether any memory is still in use that the code filled from its inputs."""
        return any(not (x.is_input or x.is_constant) for x in list(self._known.values()))

    def find_or_add(self, tensor: torch.Tensor, new: Memory) -> Memory:
        memory: Memory = self._known.setdefault(_storage(tensor), new)
        return memory


def _storage(tensor: torch.Tensor) -> object:
    with private.without_function_modes():
        return tensor.untyped_storage() if has_plain_storage(tensor) else tensor


def layout_of(tensor: torch.Tensor) -> object:
    """Tells apart the views of one storage."""
    with private.without_function_modes():
        if not has_plain_storage(tensor):
            return None
        flags = tensor.is_neg(), tensor.is_conj()
        return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), flags


def shared_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that must never be written. Equal literals get the same one, so that captures which
    freeze them still share a program."""
    copy = tensor.clone()
    if not stamp_of(copy) or copy.numel() == 0:
        return copy
    elements = copy.as_strided([copy.numel()], [1]).view(torch.uint8).cpu().numpy()
    digest = hashlib.sha256(elements.data).digest()
    key = copy.device, copy.dtype, copy.shape, copy.stride(), digest
    return _copies.setdefault(key, copy)


def private_alias(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements, as another tensor in another storage object.

    The captured code may also reach an argument as a global or a parameter. Those uses must not
    follow the argument when a later call passes a different one.
    """
    with private.without_function_modes():
        alias = tensor.detach()
        # Only a storage that owns its memory can grow, as an empty `out=` argument must.
        if has_plain_storage(tensor) and tensor.numel() > 0 and tensor.data_ptr() != 0:
            with torch.inference_mode(tensor.is_inference()):
                storage: Any = tensor.untyped_storage()[:]
                alias = tensor.data
                alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if type(alias) is not type(tensor):
            alias = private.make_subclass(type(tensor), alias)
        vars(alias).update(vars(tensor))
        return (
            alias.requires_grad_() if tensor.requires_grad and not alias.is_inference() else alias
        )
