"""Compares Tenon with eager PyTorch: values, dtypes, strides, aliasing and writes to inputs."""

import collections
import contextlib
import os
import re
import types

import torch
from torch.utils._pytree import tree_leaves, tree_map

import tenon
from agreement import assert_agrees, in_float64

# The counts given to `check` are the CPU's. A GPU has more stages in its reductions and products.
counts_kernels = True


@contextlib.contextmanager
def counting():
    """Yields a Counter that, after the block, holds how much each of tenon.stats() grew."""
    before = tenon.stats()
    grown = collections.Counter()
    yield grown
    grown.update({name: count - before[name] for name, count in tenon.stats().items()})


@contextlib.contextmanager
def environment(**variables):
    """Tenon reads TENON_TARGET as it makes a model, and TENON_CPU as it compiles a kernel."""
    saved = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextlib.contextmanager
def threads(count):
    """Tenon runs on PyTorch's threads."""
    saved = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(saved)


def duplicate(args):
    """A deep copy that keeps strides, offsets and shared storage."""
    storages = {}

    def copy(value):
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.clone()
        return value.new_empty(0).set_(
            storages[storage._cdata], value.storage_offset(), value.shape, value.stride()
        )

    return tree_map(copy, args)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _strides(tensor):
    """Those that place an element: not of a dimension of size 1, nor of an empty tensor."""
    return [
        s for n, s in zip(tensor.shape, tensor.stride(), strict=True) if n > 1 and tensor.numel()
    ]


def _aliasing(tree):
    """For each tensor, the first that shares its storage and how far apart they start."""
    first = {}
    found = []
    for position, tensor in enumerate(t for t in _tensors(tree) if t.numel()):
        key = tensor.untyped_storage()._cdata
        owner, address = first.setdefault(key, (position, tensor.data_ptr()))
        found.append((owner, tensor.data_ptr() - address))
    return found


class _WithArguments(torch.nn.Module):
    """Also returns the arguments. It is a module so that `in_float64` finds the weights of one."""

    def __init__(self, fn):
        super().__init__()
        # A submodule is copied and widened; anything else is hidden from the copy.
        self.fn = fn if isinstance(fn, torch.nn.Module) else lambda *args: fn(*args)

    def forward(self, *args):
        return self.fn(*args), args


def _assert_values_agree(actual, expected, fn, args, twins):
    def exact(args):
        return in_float64(_WithArguments(fn), args)

    try:
        assert_agrees(actual, expected, lambda: exact(args))
    except AssertionError:
        if twins is None:
            raise
        # Only rounding may set eager's two answers apart: `as_strided` gives other values.
        torch.testing.assert_close(exact(twins), exact(args), equal_nan=True)
        copies = duplicate(twins)
        assert_agrees(actual, (fn(*copies), copies), lambda: exact(args))


def compare(compiled, fn, args, *, exact=False, place=duplicate, twins=None):
    """Calls both on copies of the arguments. Returns what the compiled call added to the stats.

    `twins` have the arguments' values in other layouts. Eager picks its kernels by layout, so it
    has two answers for those values, which round differently. Agreeing with either is enough.
    """
    ours, theirs = place(args), duplicate(args)
    expected = fn(*theirs)
    with counting() as counts:
        actual = compiled(*ours)

    _assert_values_agree((actual, ours), (expected, theirs), fn, args, twins)
    if exact:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert list(map(_strides, _tensors(actual))) == list(map(_strides, _tensors(expected)))
    assert _aliasing((ours, actual)) == _aliasing((theirs, expected))
    return counts


def check(fn, *args, kernels=None, exact=False, **options):
    """Compares a strict tenon.jit of `fn` with eager, and its launches with `kernels`."""
    counts = compare(tenon.jit(fn, **{"strict": True, **options}), fn, args, exact=exact)
    if kernels is not None and counts_kernels:
        assert counts["kernel_launches"] == kernels, tenon.explain(fn, *args)
    return counts


def explained(fn, *args, **options):
    """In bytes: the slab, the most of it in use at once, each store, and the constants."""
    text = tenon.explain(tenon.jit(fn, strict=True, **options), *args)
    slab = re.search(r"^slab: (\d+) bytes, of which at most (\d+)", text, re.MULTILINE)
    size, peak = map(int, slab.groups()) if slab else (0, 0)

    def sizes_after(words):
        units = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20}
        return [int(n) * units[unit] for n, unit in re.findall(words + r" (\d+) (\w+)", text)]

    stores, constants = sizes_after("stores"), sum(sizes_after("packed once:"))
    return types.SimpleNamespace(slab=size, peak=peak, stores=stores, constants=constants)
