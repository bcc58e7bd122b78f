"""What it means for a result to agree with eager PyTorch, for the benchmark and the tests alike.

A result agrees if it passes `torch.testing.assert_close` with the default tolerances, or if its
error against eager in float64 is at most twice eager's own. The second rule is for long sums and
16-bit floats, where two honest roundings can be further apart than the first allows.

In a quantised or 16-bit model one rounding can flip, so such a model has two rules of its own:
`assert_codes_agree` for one layer, and `assert_as_accurate` for several.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

ALLOWED_ERROR_RATIO = 2

# A float32 result is within about a ten-thousandth of a code of its exact value, so about one code
# in ten thousand may fall on the other side of a rounding.
CODES_FOR_EACH_FLIP = 1000
# Noise in the last bit of eager's own sums gives ratios from 0.9 to 1.1: see docs/numerics.md.
ALLOWED_NARROW_RATIO = 1.25


def assert_agrees(actual: Any, eager: Any, exact: Callable[[], Any]) -> None:
    """Raises AssertionError unless `actual` agrees with `eager`; both may be nested.

    `exact` computes the same result in float64, and is called only if the first rule fails:

        assert_agrees(compiled(*args), fn(*args), lambda: in_float64(fn, args))
    """
    actual_leaves, actual_structure = tree_flatten(actual)
    eager_leaves, eager_structure = tree_flatten(eager)
    if actual_structure != eager_structure:
        raise AssertionError(f"the result is {actual_structure}, but eager's is {eager_structure}")
    exact_leaves = functools.cache(lambda: tree_leaves(exact()))
    for index, (ours, theirs) in enumerate(zip(actual_leaves, eager_leaves, strict=True)):
        try:
            _assert_close(ours, theirs)
        except AssertionError as difference:
            if not _are_like_floats(ours, theirs):
                raise AssertionError(f"result {index}: {difference}") from None
            error, eager_error = _errors(ours, theirs, exact_leaves()[index])
            if not error <= ALLOWED_ERROR_RATIO * eager_error:
                raise AssertionError(
                    f"result {index}: {difference}\n"
                    f"Its error against float64 is {error:.3g}; eager's is {eager_error:.3g}."
                ) from None


def assert_codes_agree(actual: torch.Tensor, eager: torch.Tensor, step: Any = 1) -> None:
    """For the codes that one layer makes from the same inputs: they differ by at most one, and
    rarely. For dequantised codes, `step` is their scale, a number or a tensor."""
    _assert_alike(actual, eager)
    steps = (actual.double() - eager.double()) / step
    if not ((steps - steps.round()).abs() < 0.01).all():
        raise AssertionError("the results differ by something other than whole codes")
    flips = steps.round().abs()
    if (flips > 1).any():
        raise AssertionError(f"a code differs from eager's by {flips.max():.0f}")
    if flips.sum() > 1 + flips.numel() // CODES_FOR_EACH_FLIP:
        raise AssertionError(f"{flips.sum():.0f} of {flips.numel()} codes differ from eager's")


def assert_as_accurate(actual: Any, eager: Any, original: Any) -> None:
    """For the results of a quantised or 16-bit model, which may be nested: each is about as near
    as eager's to that of the float32 model that it was made from. Chance alone can break this rule
    for a result of only a few elements, so give it some hundreds."""
    leaves = map(tree_leaves, (actual, eager, original))
    for index, (ours, theirs, wanted) in enumerate(zip(*leaves, strict=True)):
        _assert_alike(ours, theirs)
        error, eager_error = relative_error(ours, wanted), relative_error(theirs, wanted)
        if not error <= ALLOWED_NARROW_RATIO * eager_error:
            raise AssertionError(
                f"result {index}: its error against the float32 model is {error:.3g}; "
                f"eager's is {eager_error:.3g}"
            )


def relative_error(actual: torch.Tensor, wanted: torch.Tensor) -> float:
    """The root mean square of the difference, over that of `wanted`."""
    return float((actual.double() - wanted.double()).norm() / wanted.double().norm())


def _assert_alike(actual: torch.Tensor, eager: torch.Tensor) -> None:
    if (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
        raise AssertionError(
            f"the result is {actual.dtype} {list(actual.shape)}, "
            f"but eager's is {eager.dtype} {list(eager.shape)}"
        )


def in_float64(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Calls the function or module eagerly, with all floats float64, the default too."""
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).double()
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        return function(*tree_map(functools.partial(_widen, {}), tuple(args)))
    finally:
        torch.set_default_dtype(default)


def _widest(dtype: torch.dtype) -> torch.dtype:
    is_inexact = dtype.is_floating_point or dtype.is_complex
    return (torch.complex128 if dtype.is_complex else torch.float64) if is_inexact else dtype


def _widen(copies: dict[tuple[int, torch.dtype], torch.Tensor], value: Any) -> Any:
    """Copies whole storages, in case the function writes to arguments that overlap. Otherwise the
    result could be far from eager's, whose supposed error would then excuse anything."""
    if not isinstance(value, torch.Tensor):
        return value
    dtype = _widest(value.dtype)
    if value.layout != torch.strided:
        return value.to(dtype, copy=True)
    key = value.untyped_storage()._cdata, value.dtype
    if key not in copies:
        copies[key] = value.new_empty(0).set_(value.untyped_storage()).to(dtype, copy=True)
    return copies[key].as_strided(value.shape, value.stride(), value.storage_offset())


def _assert_close(actual: Any, eager: Any) -> None:
    if isinstance(eager, torch.Tensor | int | float | complex):
        torch.testing.assert_close(actual, eager, equal_nan=True)
    elif actual != eager:
        raise AssertionError(f"{actual!r} is not {eager!r}")


def _are_like_floats(actual: Any, eager: Any) -> bool:
    """Whether rounding is all that could set the two apart."""
    return (
        isinstance(actual, torch.Tensor)
        and isinstance(eager, torch.Tensor)
        and (eager.is_floating_point() or eager.is_complex())
        and (actual.dtype, actual.shape, actual.device) == (eager.dtype, eager.shape, eager.device)
    )


def _errors(actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> tuple[float, float]:
    """The largest error of each. A NaN or an infinity must be eager's, and excuses nothing."""
    same = (actual == eager) | (actual.isnan() & eager.isnan())
    error = (actual.to(_widest(actual.dtype)) - exact).abs().masked_fill(same, 0)
    error = error.masked_fill(~same & ~eager.isfinite(), torch.inf)
    eager_error = (eager.to(_widest(eager.dtype)) - exact).abs().nan_to_num(nan=0, posinf=0)
    return error.max().item(), eager_error.max().item()
