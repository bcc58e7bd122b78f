"""PyTorch's decompositions, for the operators that Tenon lacks.

One is used only if a dry run on fake tensors shows that it ends in operators that Tenon has. Part
of one would be worse than none: the host would run several operators in place of a single one.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tenon._bridge import private
from tenon._bridge.private import OpOverload
from tenon._native import has_operator

aten = torch.ops.aten


@functools.cache
def is_lacking(operator: OpOverload) -> bool:
    name = private.schema_of(operator).name
    return operator.namespace in ("aten", "prims") and not has_operator(name)


def decomposition_of(operator: OpOverload) -> Callable[..., Any] | None:
    """PyTorch's decompositions in Python do not keep eager's aliasing, so none of them is used for
    a view or a write."""
    if private.is_composite(operator):
        return private.composite_kernel(operator)
    if operator.namespace == "prims":
        return getattr(operator, "impl_aten", None)
    is_pure = not operator.is_view and not private.schema_of(operator).is_mutable
    return private.decomposition_table.get(operator) if is_pure else None


class _DryRun(private.TorchDispatchMode):
    """Runs a decomposition, and raises at any operator that Tenon could not take from it."""

    def __init__(self, allows_writes: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._allows_writes = allows_writes
        self._open: set[OpOverload] = set()

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # No signature covers where a tensor starts in its storage.
        if func is aten.as_strided.default and (args[3:] or kwargs):
            raise NotImplementedError
        if private.schema_of(func).is_mutable and not self._allows_writes:
            raise NotImplementedError
        if not is_lacking(func):
            return func(*args, **kwargs)
        decomposition = None if func in self._open else decomposition_of(func)
        if decomposition is None or _needs_eagers_kernel(func, args):
            raise NotImplementedError
        self._open.add(func)
        with self:
            result = decomposition(*args, **kwargs)
        self._open.remove(func)
        if result is NotImplemented:
            raise NotImplementedError
        return result


def _example(value: Any) -> Any:
    """The value for the sizes that Dynamo saw. Reading a symbol's hint adds no guard on it."""
    if isinstance(value, torch.Tensor):
        sizes, strides = private.tree_map(_example, (tuple(value.shape), value.stride()))
        return torch.empty_strided(sizes, strides, dtype=value.dtype, device=value.device)
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value


def _needs_eagers_kernel(operator: OpOverload, args: Any) -> bool:
    """Decompositions check no index or class, and draw integers as if they were floats."""
    integers = {
        parameter.name
        for parameter, value in zip(private.schema_of(operator).arguments, args, strict=False)
        if isinstance(value, torch.Tensor) and not value.is_floating_point()
    }
    draws = torch.Tag.nondeterministic_seeded in operator.tags
    is_unsafe = private.name_of(operator).startswith("_unsafe")
    checks = not is_unsafe and integers & {"indices", "target"}
    return not private.is_composite(operator) and bool(checks or (draws and integers))


def decomposes(operator: OpOverload, args: Any, kwargs: Any, allows_writes: bool) -> bool:
    if not is_lacking(operator) or decomposition_of(operator) is None:
        return False
    if not all(map(_is_plain, private.tree_leaves((args, kwargs)))):
        return False
    with private.without_dispatch_modes(), private.FakeTensorMode(allow_non_fake_inputs=True):
        try:
            args, kwargs = private.tree_map(_example, (args, kwargs))
            result = _DryRun(allows_writes).__torch_dispatch__(operator, (), args, kwargs)
        except Exception:  # then the operator itself runs, and raises what it must
            return False
    return all(map(_is_plain, private.tree_leaves(result)))


def _is_plain(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return not isinstance(value, torch.Generator | complex)
    return value.layout == torch.strided and not value.is_nested and not value.is_complex()


def laid_out_like(result: Any, expected: Any) -> Any:
    """New tensors with the values of a decomposition's result, and the layouts of eager's."""
    if isinstance(expected, list | tuple):
        return type(expected)(map(laid_out_like, result, expected))
    if not isinstance(expected, torch.Tensor):
        return expected
    layout = expected.shape, expected.stride()
    blank = aten.empty_strided(*layout, dtype=expected.dtype, device=expected.device)
    return aten.copy(blank, result) if expected.numel() else blank


def _decompose_while_tracing(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    decomposition = decomposition_of(operator)
    if not decomposition or not decomposes(operator, args, kwargs, allows_writes=False):
        return NotImplemented
    with disable_proxy_modes_tracing():
        expected = operator(*args, **kwargs)
    return laid_out_like(decomposition(*args, **kwargs), expected)


@functools.cache
def table_for_tracing() -> dict[OpOverload, Callable[..., Any]]:
    """For AOTAutograd, which has taken the composite operators apart already."""
    prims = (getattr(torch.ops.prims, name).default for name in torch.ops.prims if name != "name")
    return {
        operator: functools.partial(_decompose_while_tracing, operator)
        for operator in (*private.decomposition_table, *prims)
        if isinstance(operator, OpOverload) and is_lacking(operator)
    }
