"""Sees each call of a PyTorch function before it becomes ATen operators.

That is early enough to do what the recorder cannot: keep composite operators such as `linear` and
`layer_norm` whole, notice the reads of data that use no operator, follow float arguments into the
operators that take a plain `double`, and tell a tensor that is an index from one that Python reads.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tenon._errors import cannot_capture
from tenon._floats import FloatProxy
from tenon._recorder import Recorder, tensors_in
from tenon._trees import leaves, map_leaves

# Functions that hand their floats to an operator unchanged, and take no decision on them. Names are
# without underscores at either end, so `mul` stands for `mul_` and `__mul__` too.
_PASS_FLOATS_THROUGH = frozenset(
    {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract", "mul", "rmul", "imul", "multiply"}
    | {"div", "rdiv", "idiv", "truediv", "rtruediv", "itruediv", "divide", "true_divide"}
    | {"floordiv", "floor_divide", "mod", "remainder", "fmod", "pow", "rpow", "ipow"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "fill", "full", "full_like"}
    | {"new_full", "clamp", "clamp_min", "clamp_max", "clip", "nan_to_num", "lerp", "addcmul"}
    | {"addcdiv", "leaky_relu", "elu", "softplus", "threshold", "hardshrink", "softshrink"}
    | {"layer_norm", "rms_norm", "addmm", "baddbmm", "scaled_dot_product_attention"}
)
_READ_ELEMENTS = frozenset({"tolist"})
_EXPOSE_MEMORY = frozenset(
    {"numpy", "array", "dlpack", "data_ptr", "storage", "untyped_storage", "storage_offset"}
    | {"apply", "map", "reduce_ex", "deepcopy"}
)
_READ_SHAPE = frozenset(
    {"shape", "size", "len", "numel", "nelement", "stride", "nbytes", "is_contiguous"}
)
_BUILD_FROM_LISTS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
_INDEXING = frozenset({"getitem", "setitem"})
# As an index, PyTorch takes a shorter list for a tuple if it holds a tensor or a slice.
_LONG_LIST = 32

_ABOVE_COMPOSITES = (
    torch._C.DispatchKeySet(torch._C.DispatchKey.AutogradFunctionality)
    | torch._C.DispatchKeySet(torch._C.DispatchKey.AutogradOther)
    | torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
)


def _name(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    if name == "__get__":  # a property, such as `shape`
        name = getattr(function.__self__, "__name__", "")
    return name.strip("_")


class Interceptor(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name(func)
        if name == "item" and args[0].is_floating_point() and not self._is_constant(args):
            return self._record_item(args[0])
        if reason := self._objection(func, name, args):
            raise self._recorder.refuse(cannot_capture(reason))
        operands = [leaf for _, leaf in leaves((args, kwargs))]
        self._recorder.generators |= {id(x): x for x in operands if type(x) is torch.Generator}
        self._recorder.is_under_autocast = torch._C._is_any_autocast_enabled()
        self._recorder.is_indexing = name in _INDEXING and self._only_selects(args[1])
        # Autograd's layer is what takes composite operators apart. Autocast needs the parts.
        with (
            contextlib.nullcontext()
            if self._recorder.is_under_autocast
            else torch._C._ExcludeDispatchKeyGuard(_ABOVE_COMPOSITES)
        ):
            try:
                if any(isinstance(operand, FloatProxy) for operand in operands):
                    return self._call_with_floats(func, name, (args, kwargs), operands)
                return func(*args, **kwargs)
            finally:
                self._recorder.is_indexing, self._recorder.position = False, None

    def _only_selects(self, index: Any) -> bool:
        """Whether any tensor that the index reads as a number is one of its parts, as in `x[:, i]`.
        One in a slice would decide a shape."""
        slices = [part for part in _parts(index) if isinstance(part, slice)]
        return self._is_constant([[part.start, part.stop, part.step] for part in slices])

    def _is_constant(self, values: Any) -> bool:
        return all(map(self._recorder.is_constant, tensors_in(values)))

    def _objection(self, function: Any, name: str, args: Any) -> str | None:
        """Why the call would make a recording wrong for other inputs, if it would."""
        if name in _EXPOSE_MEMORY or (name in _READ_ELEMENTS and not self._is_constant(args)):
            return f"reads a tensor's data into Python ({function.__name__})"
        if name == "grad" and function.__name__ == "__get__":
            return "reads a tensor's .grad, which each backward pass may replace"
        if name in _BUILD_FROM_LISTS:
            lists = [argument for argument in args if isinstance(argument, list | tuple)]
            return None if self._is_constant(lists) else "makes a tensor from a list of tensors"
        if name in _INDEXING:
            lists = [part for part in _parts(args[1]) if isinstance(part, list | tuple)]
            if not self._is_constant(lists):
                return "indexes with a list of tensors; torch.stack makes one tensor of them"
        if getattr(function, "__name__", "") == "__set__":
            return f"assigns to a tensor's .{function.__self__.__name__}"
        if name in _READ_SHAPE or (name in _INDEXING and _has_stop(args[1])):
            shaped = any(map(self._recorder.is_shaped_by_data, tensors_in(args[:1])))
            return "uses in Python a shape that depends on a tensor's data" if shaped else None
        return None

    def _record_item(self, tensor: torch.Tensor) -> FloatProxy:
        recorder = self._recorder
        with recorder.paused():
            proxy = FloatProxy(recorder.floats, tensor.item(), frozenset())
        proxy.from_data = True
        recorder.set_place()
        recorder.written_floats[proxy.key] = recorder.writer.call(
            torch.ops.aten.item.default, [recorder.value_of(tensor)], proxy.example
        )
        return proxy

    def _call_with_floats(
        self, function: Callable[..., Any], name: str, call: Any, operands: list[Any]
    ) -> Any:
        """Passes plain floats, which the recorder then knows by their values."""
        recorder = self._recorder
        proxies = [operand for operand in operands if isinstance(operand, FloatProxy)]
        offered = [x for x in proxies if name in _PASS_FLOATS_THROUGH and _is_unique(x, operands)]
        args, kwargs = map_leaves(lambda x: x.example if isinstance(x, FloatProxy) else x, call)
        recorder.offered_floats, recorder.used_floats = offered, []
        try:
            return function(*args, **kwargs)
        finally:
            for proxy in proxies:
                if _count(proxy, recorder.used_floats) != _count(proxy, proxies):
                    proxy.pin()
            recorder.offered_floats = []


def _count(proxy: FloatProxy, proxies: list[FloatProxy]) -> int:
    return sum(other is proxy for other in proxies)


def _is_unique(proxy: FloatProxy, operands: list[Any]) -> bool:
    """Whether no other number in the call could be mistaken for this one."""
    others = [x for x in operands if x is not proxy and isinstance(x, int | float)]
    numbers = [x.example if isinstance(x, FloatProxy) else x for x in others]
    return all(n != proxy.example and (n == n or proxy.example == proxy.example) for n in numbers)


def _parts(index: Any) -> Sequence[Any]:
    """What an index has for each dimension."""
    is_short_list = isinstance(index, list) and len(index) < _LONG_LIST
    return index if isinstance(index, tuple) or is_short_list else (index,)


def _has_stop(index: Any) -> bool:
    """PyTorch skips a slice that keeps the whole dimension, which depends on the shape."""
    return any(isinstance(part, slice) and part.stop is not None for part in _parts(index))
