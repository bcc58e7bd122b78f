"""Tenon's environment variables, and new processes for what only a first use can show."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

from .timing import settle_allocator

Result = TypeVar("Result")

# The C library is beside it.
COMMAND = Path(os.environ.get("TENON_COMMAND") or Path(__file__).parents[1] / "build" / "tenon")

# Tenon takes an empty variable as unset. It reads TENON_EXACT_SHAPES as it makes a model, and
# `tenon.jit` makes its model in a call, so the variable must still be set then.
NO_DISK_CACHE = {"TENON_CACHE_MIB": "0"}
NEVER_WIDEN = {"TENON_EXACT_SHAPES": "1000000"}
DEFAULT_WIDENING = {"TENON_EXACT_SHAPES": ""}
# PyTorch reads this once, as it starts.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}


def defaults_with_cache(folder: str) -> dict[str, str]:
    """As a user has it, except for where the disk cache is."""
    return {**DEFAULT_WIDENING, "TENON_CACHE_MIB": "", "TENON_CACHE_DIR": folder}


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    saved = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def in_new_process(
    variables: Mapping[str, str], function: Callable[..., Result], *args: Any
) -> Result:
    """Calls the function in a Python that has compiled nothing, with this one's thread count."""
    spawning = multiprocessing.get_context("spawn")
    with environment(variables), ProcessPoolExecutor(1, spawning) as pool:
        return pool.submit(_call, torch.get_num_threads(), function, args).result()


def _call(threads: int, function: Callable[..., Result], args: tuple[Any, ...]) -> Result:
    torch.set_num_threads(threads)
    settle_allocator()
    with torch.no_grad():
        return function(*args)
