"""Connects the extension to NumPy. The extension looks up these names."""

import random
import sys
import weakref
from typing import Any, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tenon import _native

Array = NDArray[Any]

# By the numbers in tenon.h, which end with bfloat16's.
_DTYPE_NAMES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"),
    *(None, "complex64", "complex128", "bool", None, None, None, None),
)
_MAX_RANK = 12

# An argument of this dtype is taken for bfloat16, which NumPy lacks. numpy.c knows it by its field.
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])

array_type = np.ndarray
dtypes = tuple(name and np.dtype(name) for name in _DTYPE_NAMES)

# For each living result of `usable_copy`, by its id, the array that it stands for.
_originals: dict[int, Array] = {}


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPE_NAMES:
        raise TypeError(f"Tenon and NumPy have no {name} in common; use PyTorch tensors")
    return np.dtype(name)


def usable_copy(array: Array) -> Array:
    """Stands in for an array that is read-only, reversed, unaligned or byte-swapped."""
    if array.ndim > _MAX_RANK:
        raise TypeError(f"Tenon takes arrays of up to {_MAX_RANK} dimensions, not {array.ndim}")
    copy = np.array(array, dtype=_dtype(array.dtype.name))
    _originals[id(copy)] = array
    weakref.finalize(copy, _originals.pop, id(copy))
    return copy


def refuse_device(device: str) -> NoReturn:
    raise TypeError(
        f"the graph puts a tensor on {device}, and NumPy arrays are only on the CPU; "
        "call it with PyTorch tensors"
    )


def draw_seed() -> int:
    """From Python's generator, which `random.seed` sets, and each forked child renews."""
    return random.getrandbits(64)


def adopt(tensor: Any) -> Array:
    """An array in the memory of one of PyTorch's tensors."""
    if not tensor.is_cpu:
        refuse_device(str(tensor.device))
    _dtype(str(tensor.dtype).removeprefix("torch."))
    array: Array = tensor.detach().numpy()
    return array


def check_apart(written: Array, other: Array) -> None:
    """Tenon worked on a copy of one of the two, so memory that they share would miss a write."""
    if np.shares_memory(written, other):
        raise ValueError(
            "the graph writes to an array that overlaps another argument, and one of the two is "
            "read-only, reversed, unaligned or byte-swapped; pass a copy"
        )


def write_back(array: Array) -> None:
    if id(array) in _originals:
        np.copyto(_originals[id(array)], array)


def empty(dtype_name: str, sizes: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    memory = np.empty(0 if 0 in sizes else last + 1, _dtype(dtype_name))
    return place_in(memory, dtype_name, sizes, strides)


def new_memory(size: int) -> Array:
    return np.empty(size, np.uint8)


def is_vacant(memory: Array, size: int) -> bool:
    """Every array in it would refer to it, and recycle.c has seen that nothing does."""
    return memory.flags.writeable and memory.nbytes == size


def place_in(
    memory: Array, dtype_name: str, sizes: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    dtype = _dtype(dtype_name)
    return np.ndarray(sizes, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def view(
    base: Array, dtype_name: str, sizes: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> Array:
    """One of the two may be complex and the other real. Then the offset counts real numbers."""
    dtype = base.dtype if dtype_name == "bfloat16" else np.dtype(dtype_name)
    # as_strided cannot move the start, so the second of two rows leads to it.
    width = max(dtype.itemsize // base.itemsize, 1)
    distance = offset * min(dtype.itemsize, base.itemsize)
    start = as_strided(base, (2, width), (distance, base.itemsize))[1].view(dtype)
    return as_strided(start, sizes, [stride * dtype.itemsize for stride in strides])


_native.connect_numpy(sys.modules[__name__])
