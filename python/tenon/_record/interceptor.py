"""Sees each call of a PyTorch function before it becomes ATen operators.

That is early enough to do what the recorder cannot: keep composite operators such as `linear` and
`layer_norm` whole, notice the reads of data that use no operator, follow stand-ins for numbers into
the operators that take plain ones, and tell a tensor that is an index from one that Python reads.
"""

import contextlib
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from tenon._bridge import private, quantised
from tenon._core.errors import cannot_capture
from tenon._core.trees import leaves, map_leaves
from tenon._follow.unrepeatable import Unrepeatable
from tenon._follow.unwrapped import Consequences
from tenon._record import layers, shapes
from tenon._record.control_flow import record_higher_order
from tenon._record.numbers import IntNumber, Number, as_symbol, example_of, is_number, pinned
from tenon._record.positions import apply_positions, assign, bounds_of, has_stop, parts_of
from tenon._record.recorder import Recorder
from tenon._record.stand_ins import StandIns
from tenon._record.tracking import tensors_in

# Functions that hand their numbers to an operator unchanged, and take no decision on them. Names
# are without underscores at either end, so `mul` stands for `mul_` and `__mul__` too.
_PASS_NUMBERS_THROUGH = frozenset(
    {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract", "mul", "rmul", "imul", "multiply"}
    | {"div", "rdiv", "idiv", "truediv", "rtruediv", "itruediv", "divide", "true_divide"}
    | {"floordiv", "floor_divide", "mod", "remainder", "fmod", "pow", "rpow", "ipow"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "fill", "full", "full_like"}
    | {"new_full", "clamp", "clamp_min", "clamp_max", "clip", "nan_to_num", "lerp", "addcmul"}
    | {"addcdiv", "leaky_relu", "elu", "softplus", "threshold", "hardshrink", "softshrink"}
    | {"layer_norm", "rms_norm", "addmm", "baddbmm", "scaled_dot_product_attention", "arange"}
)
_READ_ELEMENTS = frozenset({"tolist", "item", "float", "int", "index", "complex", "repr", "format"})
_EXPOSE_MEMORY = frozenset(
    {"numpy", "array", "dlpack", "data_ptr", "storage", "untyped_storage"}
    | {"apply", "map", "map2", "reduce_ex", "deepcopy", "const_data_ptr", "cuda_array_interface"}
)
_INDEXING = frozenset({"getitem", "setitem"})
# Their third argument is a position.
_TAKE_POSITION = {"select": torch.ops.aten.select.int, "narrow": torch.ops.aten.narrow.default}
# Functions that are written in Python, and yet look at no size.
_IGNORE_SIZES = frozenset(
    {
        "softmax",
        "log_softmax",
        "relu",
        "silu",
        "dropout",
        "einsum",
        "rsub",
        "rdiv",
        "pow",
        "rpow",
        "unflatten",
    }
)
# These would take a symbol for a tensor, or for its elements.
_TAKE_DATA = frozenset(
    {"to", "copy", "ifloordiv", "tensor", "as_tensor", "asarray", "new_tensor", "new"}
)


def _name(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    if name == "__get__":  # a property, such as `shape`
        name = getattr(function.__self__, "__name__", "")
    elif name in ("float", "int", "complex", "index"):  # unlike `__float__`, these make tensors
        return f"to_{name}"
    return name.strip("_")


class Interceptor(TorchFunctionMode):
    def __init__(self, recorder: Recorder, stand_ins: StandIns) -> None:
        super().__init__()
        self._recorder = recorder
        self._follower = recorder.follower
        self._stand_ins = stand_ins
        self._shapes = recorder.shapes
        # The functions of PyTorch's that are running with this mode on.
        self._entered: list[Any] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        was_paused = self._follower.pause(True)
        try:
            # What is typed at a debugger's prompt is not recorded. Probing for one is slow.
            is_seen = self._follower.saw_start(Interceptor.__torch_function__)
            is_debugged = not is_seen and self._follower.is_in_debugger()
            return self._intercept(func, args, kwargs or {}, was_paused, is_debugged)
        except Exception:
            # The code may catch it, and so learn something of the sizes.
            for _, operand in leaves((args, kwargs)) if self._shapes.vary else ():
                self._fix_size_of(operand)
            raise
        finally:
            self._follower.pause(was_paused)

    def _intercept(
        self, function: Any, args: Any, kwargs: Any, was_paused: bool, is_debugged: bool
    ) -> Any:
        recorder, name = self._recorder, _name(function)
        operands = [bound for _, leaf in leaves((args, kwargs)) for bound in bounds_of(leaf)]
        for operand in operands:
            if type(operand) is Unrepeatable:
                operand.consequences.on_use()
            if isinstance(operand, torch.Tensor):
                self._follower.state.note_use(operand)
        self._stand_ins.hides_mode_once = False
        if isinstance(function, private.HigherOrderOperator):
            self._shapes.give_up("has a higher-order operator")
            with self:
                return record_higher_order(recorder, function, args, kwargs, was_paused)
        if recorder.is_paused or is_debugged:
            args, kwargs = map_leaves(example_of, (args, kwargs))
            with recorder.paused():
                return function(*args, **kwargs)
        if name.startswith("nested_tensor_from_mask") and (frame := _encoder_frame()):
            return name.endswith("left_aligned") or self._pad(args, frame)
        if name in _READ_ELEMENTS and tensors_in(args[:1]):
            return self._read(function, name, args, kwargs)
        if self._shapes.vary and not was_paused and self._can_enter(function, name, operands):
            return self._enter(function, args, kwargs, operands)
        self._check(function, name, args, operands)
        if (
            name in shapes.QUESTIONS
            and tensors_in(args[:1])
            and not any(map(_has_own_code, operands))
        ):
            with recorder.paused():
                return self._shapes.answer(name, function, args, kwargs)
        if name == "contiguous" and self._shapes.vary:
            self._shapes.expect_contiguity(*args, **kwargs)
        if name == "contiguous" and recorder.tensors.shape_causes(args[:1]):
            # PyTorch would return the tensor itself if this call's shape happened to allow it.
            return recorder.record(torch.ops.aten.contiguous.default, *args, **kwargs)
        recorder.generators |= {id(x): x for x in operands if type(x) is torch.Generator}
        is_python = type(function) is types.FunctionType
        is_under_autocast = private.is_any_autocast_enabled()
        recorder.hides_sizes = is_under_autocast or is_python
        recorder.is_indexing = name in _INDEXING and self._only_selects(args[1])
        recorder.call = None if name in _INDEXING else (args, kwargs)
        # Autograd's layer is what takes composite operators apart. Autocast needs the parts.
        with contextlib.nullcontext() if is_under_autocast else private.below_autograd():
            try:
                if any(map(is_number, operands)) or (self._shapes.vary and name in _INDEXING):
                    return self._call_with_numbers(function, name, args, kwargs)
                # A subclass of Tensor may run code of its own.
                has_code = is_python or any(map(_is_subclass, operands))
                return self._follower.call(was_paused or not has_code, function, *args, **kwargs)
            finally:
                recorder.is_indexing, recorder.position, recorder.call = False, None, None

    def _fix_size_of(self, operand: Any) -> None:
        if isinstance(operand, torch.Tensor):
            self._shapes.expect_layout(operand)
        for number in filter(is_number, bounds_of(operand)):
            if not number.expression.from_data:
                number.pin()

    def _can_enter(self, function: Any, name: str, operands: list[Any]) -> bool:
        """Whether Python code is about to run that may look at sizes. A function that comes back
        here has not let itself be entered."""
        is_python = type(function) is types.FunctionType and name not in _IGNORE_SIZES
        is_checked = name in shapes.QUESTIONS or name in _EXPOSE_MEMORY
        has_code = any(map(quantised.is_quantised, operands)) and name in ("linear", "embedding")
        return (is_python or has_code) and not is_checked and function not in self._entered

    def _enter(self, function: Any, args: Any, kwargs: Any, operands: list[Any]) -> Any:
        """A mode is off while it handles a function. This runs one with the mode on."""
        weights = list(filter(quantised.is_quantised, operands))
        for weight in weights:
            self._recorder.tensors.check_quantised(weight)
        self._entered.append(function)
        try:
            with self:
                if weights:
                    own = weights[0].__torch_function__
                    return self._follower.call(
                        False, own, function, (type(weights[0]),), args, kwargs
                    )
                self._stand_ins.hides_mode_once = True
                return self._follower.call(False, function, *args, **kwargs)
        finally:
            self._stand_ins.hides_mode_once = False
            self._entered.pop()

    def _pad(self, args: Any, frame: types.FrameType) -> layers.Padded:
        for layer in {type(layer) for layer in frame.f_locals["self"].layers}:
            self._stand_ins.replace_method(layer, "__call__", layers.call_layer)
        with self:
            return layers.padded(args[0], args[1], frame)

    def _only_selects(self, index: Any) -> bool:
        """Whether any tensor that the index reads as a number is one of its parts, as in `x[:, i]`.
        One in a slice would decide a shape."""
        return self._is_constant([bounds_of(x) for x in parts_of(index) if isinstance(x, slice)])

    def _is_constant(self, values: Any) -> bool:
        return all(map(self._recorder.tensors.is_constant, tensors_in(values)))

    def _refuse(self, reason: str) -> NoReturn:
        raise self._recorder.refuse(cannot_capture(reason))

    def _check(self, function: Any, name: str, args: Any, operands: list[Any]) -> None:
        """Refuses a call that would make a recording wrong for other inputs."""
        recorder = self._recorder
        for weight in filter(quantised.is_quantised, operands):
            recorder.tensors.check_quantised(weight)
        if name in _EXPOSE_MEMORY:
            self._refuse(f"reads a tensor's data into Python ({function.__name__})")
        if name == "storage_offset" and not recorder.tensors.fix_offset(args[0]):
            self._refuse("reads where a tensor starts that was selected by a changing position")
        if name == "grad" and function.__name__ == "__get__":
            self._refuse("reads a tensor's .grad, which each backward pass may replace")
        if name == "requires_grad" and function.__name__ == "__get__":
            recorder.tensors.watch_requires_grad(args[0])
        if function is torch.Tensor.requires_grad_ and recorder.tensors.is_input(args[0]):
            self._follower.serve_once("sets requires_grad of a tensor that outlives the call")
        if getattr(function, "__name__", "") == "__set__":
            self._refuse(f"assigns to a tensor's .{function.__self__.__name__}")
        if name in _INDEXING:
            lists = [part for part in parts_of(args[1]) if isinstance(part, list | tuple | deque)]
            if not self._is_constant(lists):
                self._refuse("indexes with a list of tensors; torch.stack makes one tensor of them")
        self._check_sizes(function, name, args, operands)

    def _check_sizes(self, function: Any, name: str, args: Any, operands: list[Any]) -> None:
        """Fixes the sizes that PyTorch's own code may be about to read."""
        tensors = self._recorder.tensors
        if private.is_any_autocast_enabled() or private.is_transformed():
            self._shapes.give_up("runs under autocast or a transform of torch.func")
        if any(map(_has_own_code, operands)):
            self._shapes.give_up("uses a subclass of Tensor")
        if name in shapes.QUESTIONS or (name in _INDEXING and has_stop(args[1])):
            reason = "uses in Python a shape that depends on a tensor's data"
            tensors.pin_causes(tensors_in(args[:1]), reason)
        elif type(function) is types.FunctionType and name not in _IGNORE_SIZES:
            tensors.fix_shapes(tensors_in(operands))
        elif any(map(quantised.is_quantised, operands)):
            for tensor in tensors_in(operands):
                self._shapes.expect_layout(tensor)
        if name in ("setitem", "squeeze"):
            tensors.pin_causes(tensors_in(operands), None)

    def _read(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Python is about to get a tensor's elements, which it may print and nothing else."""
        recorder, tensor = self._recorder, args[0]
        with recorder.paused():
            result = function(*args, **kwargs)
        if recorder.tensors.is_constant(tensor):
            return result
        if name == "item" and type(result) in (int, float):
            return recorder.record_item(tensor, result)
        reason = f"reads a tensor's data into Python ({function.__name__})"
        refuse = functools.partial(self._refuse, reason)
        self._follower.note_unwrapped(Consequences(refuse, refuse))
        return result

    # ---- Stand-ins for numbers ----

    def _call_with_numbers(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        if name in _INDEXING:
            args = (*apply_positions(recorder, args[0], args[1]), *args[2:])
            if name == "setitem":
                recorder.tensors.pin_causes([args[0]], None)
                return assign(recorder, args[0], args[1], self._as_tensor(args[2], args[0]))
        elif name in _TAKE_POSITION and len(args) > 2 and type(args[2]) is IntNumber and not kwargs:
            operands = [x if i == 2 else pinned(x) for i, x in enumerate(args)]
            if len(operands) == len(private.schema_of(_TAKE_POSITION[name]).arguments):
                return recorder.record(_TAKE_POSITION[name], *operands)
        elif name == "arange" and not self._shapes.vary:
            self._pin_length(args)
        elif name in ("tensor", "as_tensor") and kwargs.keys() <= {"dtype", "device"}:
            items = args[0] if type(args[0]) in (list, tuple) else args
            if len(args) == len(items) == 1 and is_number(items[0]):
                return self._full([] if items is args else [1], items[0], **kwargs)
        return self._offer_numbers(function, name, (args, kwargs))

    def _as_tensor(self, value: Any, like: torch.Tensor) -> Any:
        if not is_number(value):
            return map_leaves(pinned, value)
        return self._full([], value, like.dtype, like.device)

    def _full(self, size: list[int], value: Number, dtype: Any = None, device: Any = None) -> Any:
        device = torch.get_default_device() if device is None else torch.device(device)
        full = torch.ops.aten.full.default
        return self._recorder.record(full, size, value, dtype=dtype, device=device)

    def _pin_length(self, bounds: Any) -> None:
        """`arange(self.used, self.used + 4)` has four elements wherever it starts."""
        if len(bounds) == 2 and all(isinstance(bound, int) for bound in bounds):
            self._recorder.numbers.compute(operator.sub, bounds[1], bounds[0]).pin()
        else:
            map_leaves(pinned, bounds)

    def _offer_numbers(self, function: Callable[..., Any], name: str, call: Any) -> Any:
        """PyTorch's functions take only plain numbers. The recorder recognises each by its value
        when it reaches an operator, and writes the stand-in's expression there. One that is not
        seen again may have decided something on the way, so it is pinned."""
        if self._shapes.vary:
            call = _with_symbols(function, name, *call)
        recorder, operands = self._recorder, [leaf for _, leaf in leaves(call)]
        numbers = [operand for operand in operands if is_number(operand)]
        offered = [x for x in numbers if name in _PASS_NUMBERS_THROUGH and _is_unique(x, operands)]
        args, kwargs = map_leaves(example_of, call)
        recorder.offered_numbers, recorder.used_numbers = offered, []
        try:
            return function(*args, **kwargs)
        finally:
            for number in numbers:
                if _count(number, recorder.used_numbers) != _count(number, numbers):
                    number.pin()
            recorder.offered_numbers = []


def _with_symbols(function: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Ints that may be sizes go as symbols, by which the recorder knows them for certain."""
    is_python = type(function) is types.FunctionType and name != "unflatten"
    if is_python or name in _TAKE_DATA or name in _INDEXING:
        return args, kwargs

    def convert(value: Any) -> Any:
        is_operand = is_number(value) and name in _PASS_NUMBERS_THROUGH
        return value if is_operand else map_leaves(as_symbol, value)

    return tuple(map(convert, args)), {key: convert(value) for key, value in kwargs.items()}


def _has_own_code(value: object) -> bool:
    return _is_subclass(value) and not quantised.is_quantised(value)


def _is_subclass(value: object) -> bool:
    return isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)


def _encoder_frame() -> types.FrameType | None:
    frame: Any = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    return frame if layers.is_encoder(frame) else None


def _count(number: Number, numbers: list[Number]) -> int:
    return sum(other is number for other in numbers)


def _is_unique(number: Number, operands: list[Any]) -> bool:
    """Whether no other number in the call could be mistaken for this one."""
    others = [example_of(x) for x in operands if x is not number and isinstance(x, int | float)]
    value = number.example
    return all(other != value and (other == other or value == value) for other in others)
