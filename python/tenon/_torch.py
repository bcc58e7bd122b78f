"""Connects the extension to PyTorch. The extension (torch.c) looks up these names."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

from tenon import _native

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"Tenon needs PyTorch 2.10 or later, and this is {torch.__version__}")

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
    torch.bool: 11,
    torch.bfloat16: 15,
}
_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu", "mps")
_FIRST_CUDA = 256  # TENON_CUDA(0)


class _Allocators(dict[int, Callable[..., torch.Tensor]]):
    """By `device << 8 | dtype`, in the numbers of tenon.h, a function of sizes and strides."""

    def __missing__(self, key: int) -> Callable[..., torch.Tensor]:
        place, number = divmod(key, 1 << 8)
        dtype = next(dtype for dtype in DTYPE_NUMBERS if DTYPE_NUMBERS[dtype] == number)
        device = torch.device("cuda", place - _FIRST_CUDA) if place else torch.device("cpu")
        self[key] = functools.partial(torch.empty_strided, dtype=dtype, device=device)
        return self[key]


tensor_type = torch.Tensor
parameter_type = torch.nn.Parameter
device_type = torch.device
exchange_capsule = torch.Tensor.__dlpack_c_exchange_api__
requires_grad_name = sys.intern("requires_grad")
version_name = sys.intern("_version")
is_grad_enabled = torch.is_grad_enabled
set_grad_enabled = torch._C._set_grad_enabled
is_function_mode_enabled = torch._C._is_torch_function_mode_enabled
get_default_dtype = torch.get_default_dtype
increment_version = torch._C._increment_version
as_strided = torch.Tensor.as_strided
from_numpy = torch.from_numpy
storage_offset = torch.Tensor.storage_offset
profiler_globals = vars(torch.autograd.profiler)
profiling_name = sys.intern("_is_profiler_enabled")
allocators = _Allocators()
with _disable_current_modes():
    sample_tensor = torch.empty(0, device="cpu")
sample_address = sample_tensor._cdata

# torch.c relies on the first two numbers meaning that there is no autocast and no default device.
_mode_numbers: dict[tuple[Any, ...], int] = {(False, (), ()): 0, (True, (), ()): 1}


def modes() -> int:
    """Numbers this thread's inference mode, autocast and default device; -1 if it is traced."""
    function_modes = _get_current_function_mode_stack()
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or not all(isinstance(mode, DeviceContext) for mode in function_modes)
    ):
        return -1
    autocasts = tuple(
        (device, torch.get_autocast_dtype(device))
        for device in _AUTOCAST_DEVICES
        if torch.is_autocast_enabled(device)
    )
    devices = tuple(mode.device for mode in function_modes)
    key = torch.is_inference_mode_enabled(), autocasts, devices
    return _mode_numbers.setdefault(key, len(_mode_numbers))


def current_stream(index: int) -> int:
    return int(torch.cuda.current_stream(index).cuda_stream)


def toggle_dispatch_keys() -> None:
    """Changes one included and one excluded key of this thread. A second call undoes it."""
    key = torch._C.DispatchKey.Python
    is_included = torch._C._dispatch_tls_is_dispatch_key_included(key)
    is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded(key)
    torch._C._dispatch_tls_set_dispatch_key_included(key, not is_included)
    torch._C._dispatch_tls_set_dispatch_key_excluded(key, not is_excluded)


def open_range(name: str) -> object:
    """Unlike `record_function`, this runs no operator of its own."""
    recording = torch._C._profiler._RecordFunctionFast(name)
    recording.__enter__()
    return recording


def draw_seed() -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def describe_opaque(tensor: torch.Tensor) -> str:
    if tensor.is_nested:
        shape: object = [piece.shape for piece in tensor.unbind()]
    else:
        shape = tensor.shape, tensor.stride() if tensor.layout == torch.strided else None
    flags = tensor.is_neg(), tensor.is_conj()
    return repr((tensor.dtype, tensor.device, tensor.layout, shape, flags))


_native.connect_torch(sys.modules[__name__], "libtorch_cpu.so")
