"""What a call asks of the operating system's memory."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest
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


LARGE = 8 << 20  # floats, of which malloc maps each block afresh
FILL = f"""graph(%x):
  %count : int[] = prim::Constant[value=[{LARGE}]]()
  %y = aten::repeat(%x, %count)
  return (%y)
"""


def address_of(result):
    return result.ctypes.data if isinstance(result, np.ndarray) else result.data_ptr()


def page_faults():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


@pytest.mark.parametrize("make", [torch.tensor, np.float32], ids=["torch", "numpy"])
def test_a_large_result_takes_the_memory_of_one_that_was_released(make):
    tenon.trim()
    fill = tenon.parse(FILL)
    first = fill(make([1.0]))
    view, address = first[5:], address_of(first)
    del first
    second = fill(make([2.0]))
    assert address_of(second) != address
    assert view[0] == view[-1] == 1
    del view
    before = page_faults()
    third = fill(make([3.0]))
    assert page_faults() - before < 16  # it has as many huge pages
    assert address_of(third) == address
    assert (second[0], second[-1], third[0], third[-1]) == (2, 2, 3, 3)


@pytest.mark.parametrize(
    "use",
    [
        lambda result: result.untyped_storage(),
        lambda result: result.numpy(),
        lambda result: torch.from_dlpack(result),
        lambda result: result.share_memory_() is None,
        lambda result: result.numpy() is None,
        lambda result: result.untyped_storage().resize_(0) is None,
    ],
)
def test_memory_that_is_held_or_was_changed_is_not_taken_again(use):
    tenon.trim()
    fill = tenon.parse(FILL)
    held = use(fill(torch.tensor([1.0])))
    result = fill(torch.tensor([2.0]))
    assert (result._version, result.is_shared(), result[-1]) == (0, False, 2)
    assert result.resize_(LARGE + 1)[0] == 2
    if isinstance(held, torch.UntypedStorage):
        held = torch.empty(0).set_(held)
    assert held is False or held[-1] == 1
