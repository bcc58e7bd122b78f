"""`pytest --device cuda`: the same tests, with Tenon's side of each on a GPU.

For the length of each call of a result of `jit`, `parse` or `torch.compile`, every tensor within
its reach moves to the device, with its strides and shared storage. The call is waited for, so it
raises its kernels' errors. The tests and eager stay on the CPU, whose behaviour Tenon follows.
"""

import contextlib
import functools
import os
import threading
import types

import pytest
import torch
from torch.utils.weak import WeakIdKeyDictionary

import tenon
from tenon import _native
from tenon._bridge.tensors import has_plain_storage, modes
from tenon._jit import JitFunction

# The other files are about LLVM, threads, model files, NumPy or the command.
FILES = {
    *("attention", "bag", "composites", "control_flow", "convolution", "cuda", "cumulative"),
    *("hard_cases", "images", "indexing", "jit", "jit_modules", "jit_positions", "jit_state"),
    *("long_loops", "models", "normalisation", "on_device", "operator_errors", "pointwise"),
    *("products", "random_programs", "recurrent", "reductions", "scatter", "small_operators"),
    *("transformer", "views", "workloads"),
}

# By the reason, how the names of the tests begin that cannot hold on a GPU.
LEFT_OUT = {
    "is about the CPU, its generator or its autocast": [
        "a_generator_from_outside_advances_as_in_eager",
        "autocast_casts",
        "autocast_is_part_of_the_signature",
        "questions_about_lists_strings_and_modes",
        "the_item_of_an_input_is_a_run_time_scalar",
    ],
    "makes a CPU tensor from an array, in TorchScript or in Graph text": [
        "a_change_inside_an_argument_is_seen[holder0-",
        "a_change_inside_an_argument_is_seen[holder4-",
        "against_eager[comparisons]",
        "an_operator_that_gives_up_half_way_has_written_nothing",
        "graphs_that_differ_in_a_constant_of_one_element_share_a_kernel",
    ],
    "counts what the CPU's schedule does": [
        "an_epilogue_takes_no_launch_of_its_own[depthwise_strided]",
        "the_slab_is_little_more_than_the_peak",
        "wide_frozen_3_by_3_takes_16_products_for_4_outputs",
    ],
    "needs a fast path of PyTorch's, which a default device turns off": [
        "an_encoder_needs_no_hint_about_its_mask",
        "modules_through_jit[output-",
        "modules_through_jit[weights-",
    ],
    "becomes operators that PyTorch has only for CUDA, and Tenon lacks": [
        "cells_through_torch_compile[GRUCell]",
        "cells_through_torch_compile[LSTMCell]",
        *(f"torch_compile[{name}]" for name in ("minilm", "distilgpt2", "masked_bert", "llama")),
        *(f"torch_compile[{name}]" for name in ("t5", "vit", "whisper_encoder")),
    ],
    "would see the Python code that moves the tensors": ["a_warm_call_is_one_kernel_and_no_python"],
    "needs the run to stop at a failed check": ["a_bad_index_writes_nothing"],
    "needs a tensor's value for a size, which strict mode refuses": ["against_eager[pieces]"],
}

_thread = threading.local()
# Each storage's copy stays where it is from call to call, as a frozen weight must.
_copies = WeakIdKeyDictionary()


def _names_in(code):
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for constant in inner for name in _names_in(constant))]


def _held_by(holder):
    if isinstance(holder, list | tuple):
        return holder
    if isinstance(holder, dict):
        return holder.values()
    if isinstance(holder, torch.jit.ScriptModule):
        return [*holder.parameters(), *holder.buffers()]
    if isinstance(holder, types.MethodType):
        return holder.__self__, holder.__func__
    if isinstance(holder, functools.partial):
        return holder.func, holder.args, holder.keywords
    if isinstance(holder, types.FunctionType):
        named = [holder.__globals__.get(name) for name in _names_in(holder.__code__)]
        return [holder.__defaults__, *(holder.__closure__ or ()), *named]
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # it is empty
            return [holder.cell_contents]
    if isinstance(holder, JitFunction):
        return [holder.callee]
    if isinstance(holder, types.ModuleType | type):
        return []
    return getattr(holder, "__dict__", {}).values()


def reachable_tensors(*roots):
    """The plain ones in containers, attributes, closures and the globals that functions name."""
    seen, waiting = {}, list(roots)
    while waiting:
        holder = waiting.pop()
        if id(holder) not in seen:
            seen[id(holder)] = holder
            waiting += _held_by(holder)
    tensors = [x for x in seen.values() if issubclass(type(x), torch.Tensor)]
    return [x for x in tensors if has_plain_storage(x) and not x.is_quantized]


def _bytes_of(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _rehouse(tensor, storage):
    """The tensor stays the same object, so whatever holds it sees the move."""
    with torch.inference_mode(tensor.is_inference()):
        moved = torch.empty(0, dtype=tensor.dtype, device=storage.device)
        moved.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_neg(moved, tensor.is_neg())
        torch._C._set_conj(moved, tensor.is_conj())
        tensor.data = moved


class _Visit:
    """The storages of one call, and their copies on the device."""

    def __init__(self, device):
        self._device = device
        self._homes = {}

    def send(self, tensor):
        home = tensor.untyped_storage()
        copy = _copies.get(home)
        if copy is None or copy.nbytes() != home.nbytes():
            copy = _copies[home] = torch.UntypedStorage(home.nbytes(), device=self._device)
        if copy not in self._homes:
            self._homes[copy] = home
            _bytes_of(copy).copy_(_bytes_of(home))
        _rehouse(tensor, copy)

    def end(self, tensors):
        for copy, home in self._homes.items():
            if home.nbytes() != copy.nbytes():
                home.resize_(copy.nbytes())
            _bytes_of(home).copy_(_bytes_of(copy))
        for tensor in tensors:
            storage = tensor.untyped_storage()
            if storage not in self._homes and tensor.is_cuda:
                self._homes[storage] = _bytes_of(storage).cpu().untyped_storage()
            if storage in self._homes:
                _rehouse(tensor, self._homes[storage])


def call_on(device, call, callee, /, *args, **kwargs):
    if getattr(_thread, "is_visiting", False) or modes() < 0:
        return call(*args, **kwargs)
    roots = callee, args, kwargs
    visit, sent, result = _Visit(device), [], None
    try:
        _thread.is_visiting = True
        with torch._C.DisableTorchFunction():
            sent = [tensor for tensor in reachable_tensors(*roots) if tensor.is_cpu]
            for tensor in sent:
                visit.send(tensor)
        with torch.device(device):
            result = call(*args, **kwargs)
        tenon.synchronize()
    finally:
        _thread.is_visiting = False
        with torch._C.DisableTorchFunction():
            visit.end(reachable_tensors(sent, roots, result))
    return result


@contextlib.contextmanager
def calling_on(device):
    compile_ = torch.compile

    def dispatch(compiled, /, *args, **kwargs):
        call = functools.partial(_native.Dispatcher.__call__, compiled)
        return call_on(device, call, getattr(compiled, "callee", None), *args, **kwargs)

    def compile_for_device(callee, **options):
        compiled = functools.partial(call_on, device, compile_(callee, **options), callee)
        compiled._orig_mod = callee  # how tenon.explain knows a result of torch.compile
        return compiled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JitFunction, "__call__", dispatch)
        patch.setattr(tenon.Graph, "__call__", dispatch)
        patch.setattr(torch, "compile", compile_for_device)
        yield


# ---- pytest's hooks, which conftest.py registers if there is a --device ----


def pytest_ignore_collect(collection_path):
    name = collection_path.stem
    return True if name.startswith("test_") and name[len("test_") :] not in FILES else None


def _is_wanted(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    left_out = tuple(f"test_{name}" for names in LEFT_OUT.values() for name in names)
    return parameters.get("target") != "interpreter" and not item.name.startswith(left_out)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(item)])
    items[:] = filter(_is_wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.get_closest_marker("own_devices"):
        return (yield)
    with calling_on(item.config.option.device):
        return (yield)


def pytest_runtest_logfinish():
    """A failed kernel ruins its process's context. xdist then starts another worker."""
    if torch.cuda.is_initialized() and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)
