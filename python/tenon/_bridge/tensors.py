"""Connects the extension to PyTorch's tensors and modes. torch.c finds its hooks here by name."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from tenon import _native
from tenon._bridge import private
from tenon._core.errors import CaptureError
from tenon._core.guards import Kind, Rule, Watch

# The dtypes that Tenon has, as tenon.h and TorchScript number them.
DTYPE_NUMBERS = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
}
_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu", "mps")
_FIRST_CUDA = 256  # TENON_CUDA(0)
# The bits of `tenon_modes`.
_DETERMINISTIC, _TF32_PRODUCTS, _TF32_CONVOLUTIONS = 1, 2, 4
_BFLOAT16_MODES = {"matmul": 8, "conv": 16, "rnn": 32}


@functools.cache
def allocator(place: int, dtype_number: int) -> Callable[..., torch.Tensor]:
    """For a device and a dtype, in the numbers of tenon.h, a function of sizes and strides."""
    dtype = next(dtype for dtype, number in DTYPE_NUMBERS.items() if number == dtype_number)
    device = torch.device("cuda", place - _FIRST_CUDA) if place else torch.device("cpu")
    return functools.partial(torch.empty_strided, dtype=dtype, device=device)


tensor_type = torch.Tensor
parameter_type = torch.nn.Parameter
device_type = torch.device
requires_grad_name = sys.intern("requires_grad")
version_name = sys.intern(private.VERSION_ATTRIBUTE)
is_grad_enabled = torch.is_grad_enabled
set_grad_enabled = private.set_grad_enabled
is_function_mode_enabled = private.is_function_mode_enabled
get_default_dtype = torch.get_default_dtype
increment_version = private.increment_version
as_strided = torch.Tensor.as_strided
adopt = torch.from_numpy
storage_offset = torch.Tensor.storage_offset
profiler_globals = private.IS_PROFILING[0]
profiling_name = sys.intern(private.IS_PROFILING[1])
open_range = private.open_range
toggle_dispatch_keys = private.toggle_dispatch_keys

# torch.c relies on the first two numbers meaning that there is no autocast and no default device.
_mode_numbers: dict[tuple[Any, ...], int] = {(False, (), ()): 0, (True, (), ()): 1}


def modes() -> int:
    """Numbers this thread's inference mode, autocast and default device; -1 if it is traced."""
    function_modes = private.function_modes()
    if private.is_traced() or not all(isinstance(x, private.DeviceContext) for x in function_modes):
        return -1
    autocasts = tuple(
        (device, torch.get_autocast_dtype(device))
        for device in _AUTOCAST_DEVICES
        if torch.is_autocast_enabled(device)
    )
    devices = tuple(mode.device for mode in function_modes)
    key = torch.is_inference_mode_enabled(), autocasts, devices
    return _mode_numbers.setdefault(key, len(_mode_numbers))


def find_modes(wanted: int) -> int:
    """Those of the wanted `tenon_modes` that PyTorch's settings turn on."""
    found = _DETERMINISTIC if private.is_deterministic() else 0
    if wanted & _TF32_PRODUCTS and private.allows_tf32("matmul"):
        found |= _TF32_PRODUCTS
    if wanted & _TF32_CONVOLUTIONS and _convolutions_allow_tf32():
        found |= _TF32_CONVOLUTIONS
    for kind, mode in _BFLOAT16_MODES.items():
        if wanted & mode and private.allows_bfloat16(kind):
            found |= mode
    return found


def _convolutions_allow_tf32() -> bool:
    """Without cuDNN, PyTorch makes convolutions and recurrent layers of matrix products."""
    if not private.uses_cudnn():
        return private.allows_tf32("matmul")
    return private.allows_tf32("conv") and private.allows_tf32("rnn")


def current_stream(index: int) -> int:
    return int(torch.cuda.current_stream(index).cuda_stream)


def copy_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `clone`, this keeps gaps and repeats."""
    if not tensor.numel():
        return tensor.clone()
    return flat_memory(tensor).clone().as_strided(tensor.shape, tensor.stride())


def view_of_other_kind(
    base: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> torch.Tensor:
    """A real view of a complex tensor, or the reverse. The offset counts real numbers."""
    real = torch.view_as_real(base) if base.is_complex() else base
    start = real.storage_offset() + offset
    if base.is_complex():
        return real.as_strided(sizes, strides, start)
    return torch.view_as_complex(
        real.as_strided((*sizes, 2), (*(2 * s for s in strides), 1), start)
    )


def new_memory(size: int) -> torch.UntypedStorage:
    return torch.UntypedStorage(size, device="cpu")


def is_vacant(storage: torch.UntypedStorage, size: int) -> bool:
    """Whether no tensor uses it, and the last one left it as `new_memory` made it."""
    if not private.is_only_holder(storage) or storage.nbytes() != size:
        return False
    return storage.resizable() and not storage.is_shared() and not vars(storage)


def place_in(
    storage: torch.UntypedStorage, dtype_name: str, sizes: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    tensor = torch.empty(0, dtype=getattr(torch, dtype_name), device="cpu")
    return tensor.set_(storage, 0, sizes, strides).data  # whose version is 0 again


def draw_seed() -> int:
    """From the default generator, so that `torch.manual_seed` decides it."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def describe_opaque(tensor: torch.Tensor) -> str:
    """For a tensor that kernels cannot read. It differs whenever the kind or the layout does."""
    if tensor.is_nested:
        shape: object = [piece.shape for piece in tensor.unbind()]
    else:
        shape = tensor.shape, tensor.stride() if tensor.layout == torch.strided else None
    flags = tensor.is_neg(), tensor.is_conj()
    return repr((tensor.dtype, tensor.device, tensor.layout, shape, flags))


def connect(library: str | None) -> None:
    """The extension takes what C functions it can from the library, and tries one on a sample."""
    with private.without_dispatch_modes():
        sample = torch.empty(0, device="cpu")
    capsule, address = torch.Tensor.__dlpack_c_exchange_api__, private.cpp_address_of(sample)
    _native.connect_torch(sys.modules[__name__], library, capsule, sample, address)


connect("libtorch_cpu.so")

# ---- For the rest of the package ----


def default_dtype() -> int:
    return DTYPE_NUMBERS[torch.get_default_dtype()]


def device_number(gpu: str) -> int:
    """For "cuda:N", as tenon.h numbers it."""
    return _FIRST_CUDA + torch.device(gpu).index


def flat_memory(tensor: torch.Tensor) -> torch.Tensor:
    """A view of all from the first element to the last, of which there is at least one."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.as_strided([1 + sum((size - 1) * stride for size, stride in pairs)], [1])


def has_plain_storage(tensor: torch.Tensor) -> bool:
    return private.has_storage(tensor) and not (
        private.has_own_dispatch(tensor) or tensor.is_nested
    )


def address_of(tensor: torch.Tensor) -> int:
    """The same for all the tensors that share its memory."""
    return tensor.untyped_storage().data_ptr() if has_plain_storage(tensor) else id(tensor)


def forward_mode_watch() -> Watch:
    """Kernels carry no tangents, so no call may be made while forward-mode autograd is on."""
    table, key = private.FORWARD_MODE_LEVEL
    if table[key] >= 0:
        raise CaptureError("Tenon does not support forward-mode automatic differentiation")
    return Kind.KEYS, table, ((key, Rule.SAME, table[key]),)


def may_be_recomputed() -> bool:
    """Whether this is an autograd Function's forward, where both kinds of gradient are off."""
    return not (
        private.is_forward_grad_enabled()
        or torch.is_grad_enabled()
        or torch.is_inference_mode_enabled()
    )
