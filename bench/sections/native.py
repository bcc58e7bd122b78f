"""C from the benchmark: the loops of floors.c, and Tenon's own C interface."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import c_float, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

from ..peers import Function
from ..settings import COMMAND

PEAK = "FMA peak of one core"

# As in tenon.h.
_DTYPES = {torch.uint8: 0, torch.int64: 4, torch.float32: 6, torch.bool: 11, torch.bfloat16: 15}


@functools.cache
def _loops() -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/floors.so"
        source = Path(__file__).with_name("floors.c")
        subprocess.run([*compiler, *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def _address(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def peak_loop(operations: int, times: int = 1) -> Function:
    # With a half, every chain settles at one: no infinities, and no slow subnormals.
    loop, count, half = _loops().multiply_and_add, c_int64(operations * times), c_float(0.5)
    return lambda *inputs: loop(count, half)


def read_loop(source: torch.Tensor, times: int) -> Function:
    loop, size = _loops().read_often, c_int64(source.nbytes)
    return lambda *inputs: loop(_address(source), size, c_int64(times))


def copy_loop(target: torch.Tensor, source: torch.Tensor, times: int) -> Function:
    loop, size = _loops().copy_often, c_int64(source.nbytes)
    return lambda *inputs: loop(_address(target), _address(source), size, c_int64(times))


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(COMMAND.with_name("libtenon.so")))
    library.tenon_last_error.restype = ctypes.c_char_p
    library.tenon_instance_argument.restype = c_void_p
    library.tenon_set_thread_count(1)
    return library


def _check(status: int) -> None:
    if status:
        raise RuntimeError(_library().tenon_last_error().decode())


def _describe(value: c_void_p, tensor: torch.Tensor) -> None:
    numbers = c_int64 * tensor.dim()
    layout = _DTYPES[tensor.dtype], tensor.dim(), numbers(*tensor.shape), numbers(*tensor.stride())
    _check(_library().tenon_value_set_tensor(value, *layout, _address(tensor), None, None))


class Instance:
    """Graph text, run on one thread as a C program would run it. The tensors must outlive it."""

    def __init__(
        self, text: str, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> None:
        c, source = _library(), text.encode()
        self._model, self._instance, value = c_void_p(), c_void_p(), c_void_p()
        model = ctypes.byref(self._model)
        _check(c.tenon_model_parse(source, c_size_t(len(source)), b"kernel", None, model))
        _check(c.tenon_instance_create(self._model, ctypes.byref(self._instance)))
        for index, tensor in enumerate(inputs):
            _describe(c_void_p(c.tenon_instance_argument(self._instance, c_size_t(index))), tensor)
        _check(c.tenon_value_create(ctypes.byref(value)))
        for index, tensor in enumerate(outputs):
            _describe(value, tensor)
            _check(c.tenon_instance_set_output(self._instance, c_size_t(index), value))
        c.tenon_value_destroy(value)

    def run(self, times: int) -> None:
        _check(_loops().call_often(_library().tenon_instance_run, self._instance, c_int64(times)))

    def close(self) -> None:
        _library().tenon_instance_destroy(self._instance)
        _library().tenon_model_destroy(self._model)
