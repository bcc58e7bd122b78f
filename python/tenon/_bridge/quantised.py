"""Weights that torchao has quantised.

Each is an instance of a subclass of Tensor, which holds plain *inner* tensors: codes, scales and
zero points. The class's own code runs while a graph is captured, so the graph has only the inner
tensors, and they are frozen like any weight. torchao itself is never imported here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tenon._bridge import private
from tenon._bridge.tensors import DTYPE_NUMBERS

# The namespaces of the operators that quantise and dequantise.
NAMESPACES = ("torchao", "quantized_decomposed")
_CLASSES = ("Int8Tensor", "IntxUnpackedToInt8Tensor")

# For each weight, the version up to which its writes have been passed on.
_passed_on: Any = WeakIdKeyDictionary()


def is_quantised(value: object) -> bool:
    """Whether it is of one of the classes that Tenon knows."""
    return is_quantised_class(type(value))


def is_quantised_class(value: Any) -> bool:
    is_class = issubclass(type(value), type)
    return is_class and value.__name__ in _CLASSES and value.__module__.startswith("torchao.")


def is_of_torchao(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, torch.Tensor) and kind.__module__.startswith("torchao.")


def inner_tensors(weight: torch.Tensor) -> dict[str, torch.Tensor]:
    return {name: x for name, x in vars(weight).items() if issubclass(type(x), torch.Tensor)}


def taken_apart(weight: Any) -> tuple[Callable[..., Any], tuple[torch.Tensor, ...]]:
    """A function that makes such a weight from inner tensors, and those of this one."""
    names, details = weight.__tensor_flatten__()
    unflatten, layout = type(weight).__tensor_unflatten__, (weight.shape, weight.stride())

    def make(*inner: torch.Tensor) -> Any:
        return unflatten(dict(zip(names, inner, strict=True)), details, *layout)

    return make, tuple(getattr(weight, name) for name in names)


# ---- Checks ----


def check_weight(name: str, weight: Any) -> None:
    """Raises unless the parts of a weight fit each other. Eager would give an error that names no
    weight, or a result that means nothing."""
    if fault := _fault_of_blocks(weight) or _fault_of_scheme(weight):
        raise RuntimeError(f"the quantised weight '{name}' {fault}")


def _fault_of_blocks(weight: Any) -> str | None:
    sizes, block = list(weight.qdata.shape), list(weight.block_size)
    pairs = list(zip(sizes, block, strict=False))
    if len(sizes) != len(block) or any(size % side if side > 0 else size for size, side in pairs):
        return f"of sizes {sizes} cannot be cut into blocks of sizes {block}"
    grid = [size // side if side else 1 for size, side in pairs]
    for part in ("scale", "zero_point"):
        numbers = vars(weight).get(part)
        # torchao takes the scales of rows as a column or as a vector.
        if numbers is not None and _without_ones(numbers.shape) != _without_ones(grid):
            return f"has a {part} of sizes {list(numbers.shape)}, but its blocks need {grid}"
    return None


def _without_ones(sizes: Sequence[int]) -> list[int]:
    return [size for size in sizes if size != 1]


def _fault_of_scheme(weight: Any) -> str | None:
    scheme = vars(weight).get("activation_quantization")
    if scheme not in (None, "int8_asym_per_token"):
        return f"quantises its input by the unknown scheme {scheme!r}"
    dtype = vars(weight).get("target_dtype", torch.int8)
    bits = next((bits for bits in range(1, 9) if dtype is getattr(torch, f"int{bits}")), None)
    if bits is None:
        return f"has codes of the unknown dtype {dtype}"
    zero = vars(weight).get("zero_point")
    if zero is None or zero.is_floating_point() or not zero.numel() or not zero.is_cpu:
        return None
    lowest, highest = -(1 << (bits - 1)), (1 << (bits - 1)) - 1
    for found in map(int, zero.aminmax()):
        if not lowest <= found <= highest:
            allowed = f"the range of its codes, {lowest} to {highest}"
            return f"has the zero point {found}, outside {allowed}"
    return None


def check_strictly_runs(name: str, weight: torch.Tensor) -> None:
    """For any of torchao's classes. Without this the error would be that of some operator, which
    need not even have the weight as an operand."""
    for part, inner in inner_tensors(weight).items():
        if inner.dtype not in DTYPE_NUMBERS:
            raise NotImplementedError(
                f"the weight '{name}' is a {type(weight).__name__}, whose {part} is {inner.dtype}, "
                "which Tenon lacks (and strict mode does not let PyTorch run it)"
            )


# ---- Writes ----


def watch_writes(weights: Sequence[torch.Tensor]) -> Callable[[], bool]:
    """PyTorch counts a write to such a weight, as by `load_state_dict`, only in the version of the
    outer tensor, which no stamp sees. This passes those writes on to the inner tensors' versions,
    and gives a function that says whether there has been none since."""
    with private.without_function_modes():
        counted = [weight for weight in weights if not weight.is_inference()]
    versions = versions_of(counted)
    for weight, version in zip(counted, versions, strict=True):
        if _passed_on.get(weight, 0) != version:
            _passed_on[weight] = version
            private.increment_version(list(inner_tensors(weight).values()))
    return lambda: versions_of(counted) == versions


def versions_of(weights: Sequence[torch.Tensor]) -> list[int]:
    # Otherwise each reading would run the class's `__torch_function__`.
    with private.without_function_modes():
        return list(map(private.version_of, weights))
