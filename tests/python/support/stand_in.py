"""Runs a function's graph on the stand-in GPU of tests/cuda, through the C library.

Every tensor's storage is copied to the device and back, so strides, overlap and writes are as they
would be with real CUDA tensors. TENON_STAND_IN names the stand-in, and the library is found beside
TENON_COMMAND.
"""

import ctypes
import functools
import os
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from tenon._bridge.freeze import Freezer
from tenon._bridge.tensors import DTYPE_NUMBERS
from tenon._core.guards import fetch
from tenon._core.program import Options
from tenon._follow.history import History
from tenon._record import capture as _capture

CPU, FIRST_CUDA = 0, 256
BOOL, INT, FLOAT, TENSOR, LIST, TUPLE = 1, 2, 3, 5, 6, 7
STRICT, FUSE, INTERPRET, EXACT_SHAPES = 0, 1, 2, 4
ERRORS = {4: IndexError, 6: NotImplementedError}
DTYPES = {number: dtype for dtype, number in DTYPE_NUMBERS.items()}

Numbers = POINTER(c_int64)
Allocator = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int, c_int, Numbers, Numbers)
RESULT_TYPES = {
    "last_error": c_char_p,
    "stat": c_int64,
    "instance_argument": c_void_p,
    "instance_result": c_void_p,
    "value_item": c_void_p,
    "value_data": c_void_p,
    "value_sizes": Numbers,
    "value_strides": Numbers,
    "value_bool": ctypes.c_bool,
    "value_int": c_int64,
    "value_float": c_double,
}


class Launch(ctypes.Structure):
    """The start of a StandInLaunch."""

    _fields_ = (("names", c_void_p * 3), ("device", c_int), ("grid", ctypes.c_uint))


@functools.cache
def libraries():
    path = os.environ["TENON_STAND_IN"]
    os.environ.update(TENON_CUDA_DRIVER=path, TENON_NVRTC=path, TENON_CUBLASLT=path)
    library = ctypes.CDLL(str(Path(os.environ["TENON_COMMAND"]).with_name("libtenon.so")))
    for name, result_type in RESULT_TYPES.items():
        getattr(library, "tenon_" + name).restype = result_type
    driver = ctypes.CDLL(path)
    driver.stand_in_allocate.restype = c_void_p
    driver.stand_in_last_complaint.restype = c_char_p
    driver.stand_in_launch.restype = POINTER(Launch)
    return library, driver


def call(name, *args):
    result = getattr(libraries()[0], "tenon_" + name)(*args)
    return c_void_p(result) if RESULT_TYPES.get(name) is c_void_p else result


def must(name, *args):
    if status := call(name, *args):
        raise ERRORS.get(status, RuntimeError)(call("last_error").decode())


def made(name, *args):
    handle = c_void_p()
    must(name, *args, byref(handle))
    return handle


def stat(name):
    return call("stat", name.encode())


def launched_grids():
    """The number of blocks in each launch of the latest run."""
    driver = libraries()[1]
    return [driver.stand_in_launch(age)[0].grid for age in range(driver.stand_in_launches())][::-1]


def numbers(values):
    return (c_int64 * len(values))(*values)


class Mirror:
    """The storages of one call, each with its copy on the device."""

    def __init__(self, index):
        self.index = index
        self.driver = libraries()[1]
        self.copies = {}

    def address_of(self, tensor):
        storage = tensor.untyped_storage()
        if not storage.nbytes():
            return 0
        if storage._cdata not in self.copies:
            address = self.driver.stand_in_allocate(self.index, c_size_t(storage.nbytes()))
            self.copies[storage._cdata] = storage, address
            own = c_void_p(storage.data_ptr())
            assert not self.driver.stand_in_write(
                c_void_p(address), own, c_size_t(storage.nbytes())
            )
        return self.copies[storage._cdata][1] + tensor.storage_offset() * tensor.element_size()

    def set(self, place, value):
        if isinstance(value, float):
            return call("value_set_float", place, c_double(value))
        layout = value.dim(), numbers(value.shape), numbers(value.stride())
        dtype, address = DTYPE_NUMBERS[value.dtype], c_void_p(self.address_of(value))
        must("value_set_tensor", place, dtype, *layout, address, None, None)
        return must("value_set_device", place, FIRST_CUDA + self.index)

    def allocate(self, _, place, device, dtype, rank, sizes, strides):
        if device == CPU:
            return call("value_set_empty", c_void_p(place), dtype, rank, sizes, strides)
        tensor = torch.empty_strided(sizes[:rank], strides[:rank], dtype=DTYPES[dtype])
        tensor.untyped_storage().fill_(0xFB)
        self.set(c_void_p(place), tensor)
        return 0

    def get(self, place):
        kind = call("value_kind", place)
        if kind in (LIST, TUPLE):
            items = (
                call("value_item", place, c_size_t(i)) for i in range(call("value_count", place))
            )
            return (list if kind == LIST else tuple)(map(self.get, items))
        if kind != TENSOR:
            getter = {BOOL: "value_bool", INT: "value_int", FLOAT: "value_float"}.get(kind)
            return call(getter, place) if getter else None
        assert call("value_device", place) == FIRST_CUDA + self.index
        rank, dtype = call("value_rank", place), DTYPES[call("value_dtype", place)]
        layout = call("value_sizes", place)[:rank], call("value_strides", place)[:rank]
        if 0 in layout[0]:
            return torch.empty_strided(*layout, dtype=dtype)
        data = call("value_data", place).value
        ((storage, start),) = [(s, a) for s, a in self.copies.values() if 0 <= data - a < len(s)]
        return torch.empty(0, dtype=dtype).set_(storage, (data - start) // dtype.itemsize, *layout)

    def copy_back(self):
        for storage, address in self.copies.values():
            own, size = c_void_p(storage.data_ptr()), c_size_t(storage.nbytes())
            assert not self.driver.stand_in_read(own, c_void_p(address), size)
            assert not self.driver.stand_in_free(c_void_p(address))


def capture(fn, args):
    """The Graph text, the values of its inputs, and what makes the result of its outputs."""
    freezer = Freezer("emulated", Options())
    describe = mock.patch.object(_capture, "Binding", lambda *parts, **named: (*parts, named))
    with describe, torch.no_grad():
        program, _, sources, named = _capture.capture(fn, args, {}, freezer, History())
    leaves = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor | float)]
    for function, operands, *_ in named["steps"]:
        leaves.append(function(*(leaves[x] if isinstance(x, int) else x[0] for x in operands)))
    inputs = [leaves[source] if isinstance(source, int) else fetch(source) for source in sources]
    return program.text(), inputs, named["finish"]


def run(text, inputs, index, settings):
    options = made("options_create")
    for option, value in settings.items():
        must("options_set", options, option, c_int64(value))
    text = text.replace('"cpu"', f'"cuda:{index}"').encode()
    model = made("model_parse", text, c_size_t(len(text)), None, options)
    instance = made("instance_create", model)
    mirror = Mirror(index)
    allocator = Allocator(mirror.allocate)
    call("instance_set_allocator", instance, allocator, None)
    mirror.driver.stand_in_reset()
    try:
        for position, value in enumerate(inputs):
            mirror.set(call("instance_argument", instance, c_size_t(position)), value)
        must("instance_run", instance)
        must("synchronize")
        positions = map(c_size_t, range(call("model_output_count", model)))
        return tuple(mirror.get(call("instance_result", instance, i)) for i in positions)
    finally:
        mirror.driver.stand_in_synchronize()
        call("instance_destroy", instance)
        call("model_destroy", model)
        call("options_destroy", options)
        assert not mirror.driver.stand_in_complaints(), mirror.driver.stand_in_last_complaint()
        mirror.copy_back()


def emulated(fn, *, device=0, fuse=True, widened=False, interpret=False):
    """As a strict `tenon.jit(fn)` on tensors of cuda:`device`, but that they stay on the CPU."""
    settings = {STRICT: 1, FUSE: fuse, INTERPRET: interpret, EXACT_SHAPES: 0 if widened else 2}

    def compiled(*args):
        text, inputs, finish = capture(fn, args)
        outputs = run(text, inputs, device, settings)
        if finish:
            return finish(outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    return compiled
