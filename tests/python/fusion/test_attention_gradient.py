"""Attention's gradient makes its weights again, one band and one chunk at a time."""

import math

import pytest
import torch

import tenon
from oracle import check, compare, counting, explained

aten = torch.ops.aten


def gradient(causal):
    def function(g, q, k, v, out, total, mask=None):
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            g, q, k, v, out, total, 0.0, causal, attn_mask=mask
        )

    return function


def operands(causal, queries=301, keys=530, shared=1, dtype=torch.float32, mask=None):
    g, q = (torch.randn(2, queries, 2, 24).to(dtype).transpose(1, 2) for _ in range(2))
    k, v = (torch.randn(2, 2 // shared, keys, 24).to(dtype) for _ in range(2))
    forward = aten._scaled_dot_product_flash_attention_for_cpu
    return g, q, k, v, *forward(q, k, v, is_causal=causal, attn_mask=mask), mask


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("options", [{}, {"shared": 2}, {"dtype": torch.bfloat16}], ids=str)
def test_the_weights_are_never_stored(causal, options):
    args = operands(causal, **options)
    check(gradient(causal), *args)
    assert explained(gradient(causal), *args).slab < 2 * 2 * 301 * 530


def test_nor_are_they_if_only_the_values_need_a_gradient():
    def of_values(*args):
        return gradient(True)(*args)[2]

    check(of_values, *operands(True))
    assert explained(of_values, *operands(True)).slab == 0


def test_a_mask_that_hides_some_keys_from_all_and_all_from_some_queries():
    query, key = torch.arange(301)[:, None], torch.arange(530)
    seen = (key > query) & (key < query + 150) & (query % 200 > 130)
    check(gradient(False), *operands(False, mask=torch.where(seen, 0, -math.inf)))


def test_lengths_that_vary_share_their_code():
    function = gradient(True)
    fast = tenon.jit(function, strict=True, exact_shapes=0)
    fast(*operands(True, 200, 200))
    for length in 97, 700:
        with counting() as counts:
            compare(fast, function, operands(True, length, length))
        assert not counts["kernels_compiled"]
