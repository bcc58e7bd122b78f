"""Indexing by a stand-in for an int, as in `cache[:, self.used] = key`: one capture serves every
position. PyTorch's own indexing would turn the position into a plain int before any operator saw
it, so each is applied here first, and PyTorch then gets an index with none in it.

PyTorch also takes short cuts for some sizes. Where those vary, it is kept from them in the same
way.
"""

import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch

from tenon._record.numbers import IntNumber, is_number, pinned
from tenon._record.recorder import Recorder

aten = torch.ops.aten

# As an index, PyTorch takes a shorter list for a tuple if it holds a tensor or a slice.
_LONG_LIST = 32


def parts_of(index: Any) -> Sequence[Any]:
    """What an index has for each dimension."""
    is_short_list = isinstance(index, list) and len(index) < _LONG_LIST
    return index if isinstance(index, tuple) or is_short_list else (index,)


def bounds_of(part: Any) -> tuple[Any, ...]:
    return (part.start, part.stop, part.step) if type(part) is slice else (part,)


def has_stop(index: Any) -> bool:
    """PyTorch skips a slice that keeps the whole dimension, which depends on the shape."""
    return any(isinstance(part, slice) and part.stop is not None for part in parts_of(index))


def apply_positions(recorder: Recorder, tensor: torch.Tensor, index: Any) -> tuple[Any, Any]:
    """A view of the tensor, and the index that takes from it what `index` takes from the tensor."""
    parts = list(index) if type(index) is tuple else [index]
    has_short_cut = recorder.shapes.vary and has_stop(index)
    if not has_short_cut and not any(is_number(x) for part in parts for x in bounds_of(part)):
        return tensor, index
    widths = [_width(part) for part in parts]
    if any(part is Ellipsis for part in parts) and -1 not in widths:
        widths[next(i for i, x in enumerate(parts) if x is Ellipsis)] = tensor.dim() - sum(widths)
    if min(widths) < 0 or sum(widths) > tensor.dim():
        recorder.shapes.expect_layout(tensor)
        return tensor, tuple(map(_pinned, parts)) if type(index) is tuple else _pinned(index)
    for number, part in enumerate(parts):
        dim = sum(widths[:number])
        if type(part) is IntNumber:
            row = recorder.record(aten.select.int, tensor, dim, part)
            tensor, parts[number] = recorder.record(aten.unsqueeze.default, row, dim), 0
        elif type(part) is slice and (
            IntNumber in map(type, bounds_of(part)) or (has_short_cut and has_stop(part))
        ):
            tensor, parts[number] = _slice(recorder, tensor, dim, part), slice(None)
    return tensor, tuple(map(_pinned, parts))


def assign(recorder: Recorder, tensor: torch.Tensor, index: Any, value: Any) -> None:
    """`tensor[index] = value`. PyTorch would write the present sizes of both into its operators, as
    it drops the value's leading dimensions of size 1 and broadcasts the rest."""
    shapes, parts = recorder.shapes, parts_of(index)
    is_shaped = isinstance(value, torch.Tensor) and value.dim() > 0
    if not shapes.vary or not (is_shaped or isinstance(value, list | tuple)):
        tensor[index] = value
        return
    if not is_shaped or type(index) is list or any(map(_is_flag, parts)):
        recorder.tensors.fix_shapes([tensor, value])
        tensor[index] = value
        return
    view = tensor[index] if all(map(_gives_view, parts)) else None
    while value.dim() > (0 if view is None else view.dim()) and len(value) == 1:
        shapes.expect_sizes(value, [0])
        value = value.select(0, 0)
    if view is None:
        tensor[index] = value
    else:
        view.copy_(value)


def _is_flag(part: Any) -> bool:
    is_scalar = isinstance(part, torch.Tensor) and part.dim() == 0
    return part.dtype in (torch.bool, torch.uint8) if is_scalar else type(part) is bool


def _gives_view(part: Any) -> bool:
    if isinstance(part, torch.Tensor):
        return part.dim() == 0
    return part is None or part is Ellipsis or type(part) is slice or isinstance(part, Integral)


def _slice(recorder: Recorder, tensor: torch.Tensor, dim: int, part: slice) -> Any:
    step = 1 if part.step is None else operator.index(_pinned(part.step))
    start, stop = (
        x if x is None or is_number(x) else operator.index(x) for x in bounds_of(part)[:2]
    )
    view = recorder.record(aten.slice.Tensor, tensor, dim, start, stop, step)
    numbers: list[Any] = [x for x in (start, stop) if is_number(x)]
    if recorder.shapes.vary and not any(x.expression.from_data for x in numbers):
        return view
    compute = recorder.numbers.compute
    taken = compute(operator.getitem, range(tensor.shape[dim]), compute(slice, start, stop, step))
    recorder.tensors.note_shape_depends_on(view, compute(len, taken))
    return view


def _width(part: Any) -> int:
    """How many dimensions the part takes, or -1 if that is for PyTorch to find out."""
    if part is None or part is Ellipsis or type(part) is bool:
        return 0
    if isinstance(part, torch.Tensor):
        return part.dim() if part.dtype in (torch.bool, torch.uint8) else 1
    if type(part) is list:
        return 1 if all(type(item) is int for item in part) else -1
    return 1 if isinstance(part, int | slice) else -1


def _pinned(part: Any) -> Any:
    if type(part) is slice:
        return slice(*map(_pinned, bounds_of(part)))
    return pinned(part)
