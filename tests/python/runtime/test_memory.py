"""What a call asks of the operating system's memory."""

import re
from pathlib import Path

import numpy as np
import torch

import tenon

SQUARE = "graph(%x):\n  %y = aten::mul(%x, %x)\n  return (%y)\n"


def mappings():
    """Each mapping's start, end, permissions and flags."""
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) (\S+) .*?^VmFlags:(.*?)$"
    found = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S)
    return [
        (int(start, 16), int(end, 16), mode, flags.split()) for start, end, mode, flags in found
    ]


def asks_for_huge_pages(address):
    return any(start <= address < end and "hg" in flags for start, end, _, flags in mappings())


def test_a_large_result_asks_for_huge_pages_whoever_allocates_it():
    x = torch.ones(16 << 20)
    result = tenon.jit(lambda x: x * x)(x)
    array = tenon.parse(SQUARE)(np.ones(16 << 20, np.float32))
    # A Linux built without huge pages refuses the request.
    available = Path("/sys/kernel/mm/transparent_hugepage").exists()
    assert asks_for_huge_pages(result[8 << 20 :].data_ptr()) == available
    assert asks_for_huge_pages(array[8 << 20 :].ctypes.data) == available


def test_generated_code_is_never_writable():
    def writable_code():
        return {start for start, _, mode, _ in mappings() if mode.startswith("rwx")}

    before, compiled = writable_code(), tenon.stats()["kernels_compiled"]
    tenon.parse(SQUARE)(torch.ones(1033))
    assert tenon.stats()["kernels_compiled"] == compiled + 1
    assert writable_code() == before
