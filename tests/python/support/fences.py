"""Tensors that touch an unreadable page, so that a stray load or store is a crash."""

import ctypes
import mmap

import torch

PAGE = mmap.PAGESIZE
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(x, at_end=True, change=torch.clone):
    """`change` of each element of x, with x's strides, just before such a page or just after."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    used = span * x.element_size()
    usable = -(-used // PAGE) * PAGE
    mapping = mmap.mmap(-1, usable + 2 * PAGE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    assert _protect(start, PAGE, 0) == _protect(start + PAGE + usable, PAGE, 0) == 0
    offset = PAGE + (usable - used if at_end else 0)
    memory = torch.frombuffer(mapping, dtype=x.dtype, count=span, offset=offset)
    return memory.copy_(change(x.as_strided([span], [1]))).as_strided(x.shape, x.stride())


def all_fenced(tensors, at_end=True, change=torch.clone):
    """One that shares the storage of an earlier one lies within it, and goes on doing so."""
    owners, copies = {}, []
    for x in tensors:
        key = x.untyped_storage()._cdata
        if key not in owners:
            owners[key] = x.storage_offset(), fenced(x, at_end, change)
        offset, owner = owners[key]
        copies.append(owner.as_strided(x.shape, x.stride(), x.storage_offset() - offset))
    return copies
