"""Whose code is running: the user's, or a library's, whose lines would mean little to them."""

import functools
import importlib.util
import os
import sys
from types import FrameType

_PACKAGES = ("torch", "numpy")
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


@functools.cache
def _folder_of(package: str) -> str:
    found = importlib.util.find_spec(package)
    return os.path.dirname(found.origin) + os.sep if found and found.origin else _OWN_FOLDER


def is_own_file(path: str) -> bool:
    return path.startswith(_OWN_FOLDER)


@functools.lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Whether the file is Tenon's, PyTorch's, NumPy's or part of Python."""
    is_standard = path.startswith(_STANDARD_FOLDER) and "site-packages" not in path
    return is_standard or path.startswith((_OWN_FOLDER, "<frozen ", *map(_folder_of, _PACKAGES)))


@functools.lru_cache(maxsize=4096)
def is_library_module(name: object) -> bool:
    # Under `python -m cProfile` the user's script has that name, and the module is the profiler's.
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    path = vars(module).get("__file__") if module else None
    if isinstance(path, str) and is_library_file(path):
        return True
    return str(name).partition(".")[0] in (*_PACKAGES, *sys.builtin_module_names)


def users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def users_line() -> str:
    frame = users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def callers_stack_level() -> int:
    """The `stacklevel` with which a warning names the line that called into Tenon."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_own_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return level
