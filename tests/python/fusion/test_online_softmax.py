"""Attention takes its keys chunk by chunk, and leaves out those that a mask rules out."""

import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import tenon
from oracle import check, compare, explained

MASKS = {
    "causal": lambda query, key: key <= query,
    "sliding": lambda query, key: (key <= query + 3) & (key > query - 70),
    "padded_after": lambda query, key: key[None] < key.numel() * 3 // 5,
    "padded_before": lambda query, key: key[None] > key.numel() * 3 // 5,
    "first_and_nearest": lambda query, key: (key < 2) | (key > key.numel() - 4 - query),
    "scattered": lambda query, key: (query + key) % 3 == 1,
}


def additive(seen, dtype):
    return torch.where(seen, 0, -math.inf).to(dtype)


def scores_of(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1])


SPELLINGS = {
    "bools": attend,
    "floats": lambda q, k, v, seen: attend(q, k, v, additive(seen, q.dtype)),
    "added": lambda q, k, v, seen: (scores_of(q, k) + additive(seen, q.dtype)).softmax(-1) @ v,
    "filled": lambda q, k, v, seen: scores_of(q, k).masked_fill(~seen, -math.inf).softmax(-1) @ v,
    "scaled_after": lambda q, k, v, seen: (
        ((q @ k.mT).masked_fill(~seen, -math.inf) / math.sqrt(q.shape[-1])).softmax(-1) @ v
    ),
}


def operands(mask, queries=210, keys=701, dtype=torch.float32):
    seen = MASKS[mask](torch.arange(queries)[:, None], torch.arange(keys))
    return *(torch.randn(1, 2, n, 18).to(dtype) for n in (queries, keys, keys)), seen


def spoil(q, k, v, seen):
    """Returns what attention then gives: only the rows that see a spoilt key change."""
    expected = attend(q, k, v, seen)
    keys = seen.shape[-1]
    for tensor, key, value in (k, keys // 4, math.nan), (v, keys - 2, math.nan), (v, 4, math.inf):
        tensor[..., key, :] = value
        expected += torch.where(seen[:, key, None], value, 0)
    return expected


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("spelling", ["bools", "added"])
def test_masks(spelling, mask):
    check(SPELLINGS[spelling], *operands(mask))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("spelling", ["floats", "filled"])
def test_other_dtypes(spelling, dtype):
    check(SPELLINGS[spelling], *operands("first_and_nearest", 20, dtype=dtype))


@pytest.mark.parametrize("sizes", [(210, 701), (1, 300), (7, 9)], ids=str)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_what_is_ruled_out_need_not_be_finite(spelling, sizes):
    compiled = tenon.jit(SPELLINGS[spelling], strict=True)
    for mask in "sliding", "scattered", "first_and_nearest":
        args = operands(mask, *sizes)
        expected = spoil(*args)
        compiled(*args)
        torch.testing.assert_close(compiled(*args), expected, equal_nan=True)


def test_nor_need_what_the_causal_flag_rules_out(target):
    *args, seen = operands("causal", 130, 140)
    expected = spoil(*args, seen)
    compiled = tenon.jit(lambda *args: attend(*args, is_causal=True), strict=True)
    torch.testing.assert_close(compiled(*args), expected, equal_nan=True)


def test_frozen_keys_and_values_are_ruled_out_too():
    q, k, v, seen = operands("sliding")
    expected = spoil(q, k, v, seen)
    compiled = tenon.jit(lambda q: attend(q, k, v, seen), strict=True, freeze=True)
    torch.testing.assert_close(compiled(q), expected, equal_nan=True)


@pytest.mark.parametrize("spelling", ["bools", "added"])
def test_a_row_that_sees_nothing_is_as_in_eager(spelling):
    q, k, v, seen = operands("sliding")
    seen[:110] = seen[150] = False
    check(SPELLINGS[spelling], q, k, v, seen)


def test_a_finite_mask_rules_nothing_out():
    q, k, v, seen = operands("sliding")
    seen[:110] = False
    check(attend, q, k, v, torch.where(seen, 0, torch.finfo().min))


def test_a_nan_score_is_kept_though_the_rest_of_its_chunk_is_ruled_out():
    q, k, v, seen = operands("padded_before")
    seen[:, 3] = True
    k[0, 0, 3] = math.nan
    assert tenon.jit(attend, strict=True)(q, k, v, seen)[0, 0].isnan().all()


def test_peaks_far_apart_and_huge_values_do_not_overflow():
    q, k, v, _ = operands("causal")
    check(attend, q.round() * 8, k.round() * torch.linspace(-9, 9, 701).round()[:, None], v)
    huge = torch.full_like(v, 3e38)
    check(lambda q, k, v: scores_of(q, k).softmax(-1) @ v, q, k, huge)


def test_weights_that_are_changed_after_the_softmax_take_whole_rows():
    def function(q, k, v, seen):
        weights = scores_of(q, k).masked_fill(~seen, -math.inf).softmax(-1)
        return weights.masked_fill(~seen, 0) @ v

    q, k, v, seen = operands("sliding")
    seen[5] = False
    check(function, q, k, v, seen, kernels=1)


def test_the_logarithm_of_each_total_is_that_of_all_chunks():
    tiled = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    q, k, v, seen = operands("first_and_nearest")
    seen[2] = False
    check(lambda q, k, v, mask: tiled(q, k, v, attn_mask=mask), q, k, v, additive(seen, q.dtype))


def test_lengths_that_vary_share_their_code():
    compiled = tenon.jit(attend, strict=True)
    sizes = [(40, 300), (57, 41), (130, 610), (25, 77), (33, 90), (200, 530), (61, 1111), (50, 20)]
    counts = [compare(compiled, attend, operands("sliding", *size)) for size in sizes]
    assert counts[-1]["kernels_compiled"] == counts[-2]["kernels_compiled"] == 0


def test_memory_does_not_grow_with_the_keys():
    q, k, v, _ = operands("causal", 100, 20_000)
    assert explained(lambda *args: attend(*args, is_causal=True), q, k, v).slab == 0


def test_a_mask_that_many_layers_share_is_not_stored_for_each_head():
    def layers(query, keys, used):
        seen = torch.arange(keys.shape[2])[None] < used
        for _ in range(20):
            query = attend(query, keys, keys, seen)
        return query

    arguments = torch.randn(1, 8, 1, 16), torch.randn(1, 8, 1024, 16), torch.tensor(100)
    check(layers, *arguments)
    assert max(explained(layers, *arguments).stores) <= 1024 * 4
