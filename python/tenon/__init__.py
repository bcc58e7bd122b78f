"""Tenon joins tensor operations into a few native kernels and runs them with little overhead.

    torch.compile(model, backend="tenon")    through Dynamo, for any PyTorch program
    tenon.jit(function_or_module)            without Dynamo: a faster start and cheaper calls
    tenon.load(path), tenon.parse(text)      a model file or Graph text, with or without PyTorch
    tenon.onnx.InferenceSession(path)        an ONNX file, called as ONNX Runtime is
    tenon.Decoder(path).stream(prompt)       text from a file that tenon.export_decoder wrote

Importing this package does not import PyTorch.
"""

# Python captures code and writes Graph text. The extension, _native, runs it. Each folder imports
# only those above it here, which scripts/check_imports.py enforces.
#
#     _core      options, programs and guards, without PyTorch
#     _text      sampling and tokenisers, for Decoder
#     _bridge    PyTorch's tensors, operators and private names; Graph text; freezing
#     _script    `jit` of TorchScript
#     _follow    the Python state that recorded code reads and changes
#     _record    `jit` of plain Python
#     _dynamo    the torch.compile backend
#
# The files beside this one are the public API. They import PyTorch only when a call needs it.

import importlib
import os
import sys
from typing import TYPE_CHECKING

from tenon import _native
from tenon._core import locks
from tenon._core.cancellation import Cancellation
from tenon._core.errors import CaptureError
from tenon._core.ports import Dimension, Port
from tenon._explain import explain
from tenon._graph import Graph, load, parse
from tenon._native import CancelledError, GraphSyntaxError
from tenon._profile import Profile, ProfileRow, profile
from tenon._rewrite import MatchedValue, rewrite
from tenon._wrap import jit

__all__ = [
    "Cancellation",
    "CancelledError",
    "CaptureError",
    "ContextFullError",
    "Conversation",
    "Decoder",
    "Dimension",
    "Graph",
    "GraphSyntaxError",
    "MatchedValue",
    "Port",
    "Profile",
    "ProfileRow",
    "explain",
    "export_decoder",
    "jit",
    "load",
    "parse",
    "profile",
    "rewrite",
    "stats",
    "synchronize",
    "trim",
]
__version__ = _native.version

# These need NumPy, which is slow to import, so their names are bound when first asked for.
if TYPE_CHECKING:
    from tenon import onnx as onnx
    from tenon._decoder import ContextFullError, Conversation, Decoder, export_decoder
else:

    def __getattr__(name: str) -> object:
        if name == "onnx":
            with locks.importing:
                return importlib.import_module("tenon.onnx")
        if name not in __all__:
            raise AttributeError(f"module 'tenon' has no attribute {name!r}")
        with locks.importing:
            from tenon import _decoder
        return globals().setdefault(name, getattr(_decoder, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _library_directories() -> list[str]:
    """Where conda installs libLLVM, and NVIDIA's wheels for CUDA 13 and 12 NVRTC and cuBLASLt."""
    directories = [os.path.join(sys.prefix, "lib")]
    roots = [os.path.join(entry, "nvidia") for entry in sys.path if os.path.isabs(entry)]
    roots = [root for root in roots if os.path.isdir(root)]
    for package in ("cu13", "cuda_nvrtc", "cublas"):
        found = [os.path.join(root, package, "lib") for root in roots]
        directories += [folder for folder in found if os.path.isdir(folder)][:1]
    return directories


for _directory in _library_directories():
    _native.add_library_directory(os.fsencode(_directory))


def stats() -> dict[str, int]:
    """Counts since the process started.

    traces                     plans made, one for each region and set of shapes
    kernels_compiled           kernels turned into machine code
    kernels_loaded             kernels read from the disk cache or a bundle
    kernel_launches            kernels run, in any way
    interpreted_launches       those of them that the interpreter ran
    host_ops                   operators handed back to PyTorch
    interpreted_gpu_launches   interpreted launches whose tensors were copied from a GPU and back
    """
    return _native.stats()


def synchronize() -> None:
    """Waits for all the work on the GPUs that Tenon has used.

    A call returns before its kernels have run, so it cannot raise what they find, such as an index
    out of range. This raises it, unless a later call on a GPU already has.
    """
    _native.synchronize()


def trim() -> None:
    """Gives memory back to the system: every model's plans, packed weights and working memory, and
    the machine code. Later calls make them again.

    Results, state and captures stay, and so does what a call on another thread is using.
    """
    _native.trim()
