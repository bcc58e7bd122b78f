"""Grouped products, as a mixture of experts uses them."""

import ctypes
import mmap

import pytest
import torch

import tenon
from exported_files import Both, module_of, saved
from operands import sample
from oracle import check, compare


def ends_of(*counts):
    return torch.tensor(counts).cumsum(0).int()


def grouped(x, weights, ends):
    return torch._grouped_mm(x, weights.mT, ends) + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_one_callable_serves_any_groups(dtype):
    compiled = tenon.jit(grouped, strict=True)
    x, weights = sample(9, 16, dtype=dtype), sample(4, 5, 16, dtype=dtype)
    for counts in (2, 2, 0, 5), (0, 0, 0, 9), (2, 5, 2, 0):
        compare(compiled, grouped, (x, weights, ends_of(*counts)))
    assert compare(compiled, grouped, (x, weights, ends_of(5, 0, 2, 2)))["traces"] == 0


def test_the_result_has_eagers_padding():
    check(lambda x, w: torch._grouped_mm(x, w.mT), sample(2, 3, 8), sample(2, 5, 8))
    check(
        lambda x, w, e: torch._grouped_mm(x, w.mT, e), sample(3, 8), sample(2, 5, 8), ends_of(1, 2)
    )


def test_only_the_chosen_experts_are_read():
    """The others' pages are protected, so reading one would end the process."""
    memory = mmap.mmap(-1, 4 << 16)
    weights = torch.frombuffer(memory, dtype=torch.float32).view(4, 128, 128).normal_()
    x, ends = sample(7, 128), ends_of(0, 6, 0, 1)
    expected = grouped(x, weights, ends)
    for expert in 0, 2:
        address = ctypes.c_void_p(weights[expert].data_ptr())
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(1 << 16), 0) == 0
    model = tenon.jit(torch.jit.trace(grouped, (x, sample(4, 128, 128), ends)), strict=True)
    torch.testing.assert_close(model(x, weights, ends), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("decomposed", [False, True])
def test_the_operator_that_transformers_exports(decomposed):
    import transformers.integrations.moe  # noqa: F401

    def forward(self, x, ends):
        return torch.ops.transformers.grouped_mm_fallback(x, self.weights, ends)

    x = sample(6, 5)
    module = module_of(forward, weights=sample(3, 5, 7))
    both = Both(saved(module, x, ends_of(1, 2, 3), decomposed=decomposed))
    for counts in (1, 2, 3), (0, 4, 0), (0, 0, 0), (5, 4, 1):
        both(x, ends_of(*counts))


@pytest.mark.parametrize(
    ("ends", "message"),
    [([2, 1], "must not fall"), ([-1, 3], "must not fall"), ([3], "one for each matrix")],
)
def test_bad_offsets(ends, message):
    compiled = tenon.jit(
        torch.jit.trace(grouped, (sample(3, 8), sample(2, 4, 8), ends_of(1, 2))), strict=True
    )
    with pytest.raises(RuntimeError, match=message):
        compiled(sample(3, 8), sample(2, 4, 8), torch.tensor(ends).int())
