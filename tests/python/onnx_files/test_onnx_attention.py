"""Attention in ONNX's own form, and the fused layers that ONNX Runtime writes into files."""

import numpy as np
import pytest

import tenon
from one_node import compare, run
from onnx_models import assert_same, check, node, normal

GROUPED = "com.microsoft::GroupQueryAttention"


def ints(*items):
    return np.array(items, "int32")


def several(count, *sizes):
    return list(normal(count, *sizes))


def test_attention_never_stores_its_scores():
    operands = [normal(1, 4, 384, 16), *several(2, 1, 2, 384, 16)]
    loaded = compare("Attention", *operands, is_causal=1, opset=23)
    assert "on in bands" in tenon.explain(loaded, *operands)


def test_attention_without_keys_gives_zeros():
    query = normal(1, 2, 3, 4)
    assert_same(run("Attention", query, *several(2, 1, 2, 0, 4), opset=23), [0 * query])


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("Gelu", [normal(3, 8)], {}),
        ("BiasGelu", [normal(3, 8), normal(8)], {}),
        ("FastGelu", [normal(3, 8), normal(8)], {}),
        ("QuickGelu", [normal(3, 8)], {}),
        (
            "FusedMatMul",
            [normal(2, 3, 4), normal(2, 5, 3)],
            {"transA": 1, "transB": 1, "alpha": 0.5},
        ),
        ("FusedMatMul", several(2, 3, 2, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ("FusedGemm", [normal(3, 4), normal(3, 5), normal(5)], {"transA": 1, "activation": "Relu"}),
        (
            "FusedGemm",
            several(3, 3, 3),
            {"activation": "LeakyRelu", "activation_alpha": 0.2, "beta": 2.0},
        ),
        ("SkipLayerNormalization", [normal(2, 3, 8), normal(3, 8), *several(3, 8)], {}),
        ("SkipSimplifiedLayerNormalization", [*several(2, 2, 3, 8), *several(2, 8)], {}),
    ],
)
def test_fused_layers(kind, operands, attributes):
    compare(f"com.microsoft::{kind}", *operands, **attributes)


def test_norms_with_several_outputs():
    compare("SimplifiedLayerNormalization", normal(2, 3, 8), normal(3, 8), axis=1, outputs=2)
    x, skip = several(2, 2, 3, 8)
    assert_same(
        run("com.microsoft::SkipLayerNormalization", x, skip, normal(8), outputs=4)[3], x + skip
    )


def test_embeddings_with_their_norm():
    ids = ints([4, 0, 2], [1, 1, 3])
    inputs = {"ids": ids, "segments": ids % 2, "mask": ints([1, 1, 0], [1, 1, 1])}
    weights = {"word": normal(5, 8), "place": normal(4, 8), "segment": normal(2, 8)}
    weights["gamma"], weights["beta"] = normal(2, 8)
    outputs = ["y", "counts", "sum"]
    names = ["ids", "segments", *weights, "mask"]
    layer = node("EmbedLayerNormalization", names, outputs, domain="com.microsoft")
    check([layer], inputs, outputs, weights)


@pytest.mark.parametrize(
    "mask", [None, ints(5, 3), ints(5, 4, 0, 1), ints([1, 1, 0, 1, 1], [1, 0, 0, 1, 0])]
)
def test_attention_with_its_projection(mask):
    operands = normal(2, 3, 6), normal(6, 24) / 3, normal(24), mask, normal(2, 2, 2, 2, 4)
    compare("com.microsoft::Attention", *operands, num_heads=2, unidirectional=1, outputs=2)


def test_multi_head_attention():
    kind = "com.microsoft::MultiHeadAttention"
    query = normal(2, 3, 8)
    masks = ints([1, 1, 0, 1, 1], [1, 0, 0, 1, 0]), normal(1, 2, 3, 5)
    compare(kind, query, normal(2, 5, 8), normal(2, 5, 6), normal(22), *masks, num_heads=2)
    compare(kind, query, *several(2, 2, 2, 5, 4), normal(24), num_heads=2, scale=0.3)
    past = several(2, 2, 2, 2, 4)
    compare(
        kind,
        *several(3, 2, 3, 8),
        None,
        None,
        None,
        *past,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    )


@pytest.mark.parametrize("positions", [np.array([2]), np.array([[0, 5, 1], [2, 2, 4]])])
@pytest.mark.parametrize(
    "attributes", [{}, {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 4}]
)
def test_rotary_embedding(positions, attributes):
    compare(
        "com.microsoft::RotaryEmbedding",
        normal(2, 3, 16),
        positions,
        *several(2, 6, 2),
        **attributes,
    )


def grouped_operands(tokens, past, last, total):
    samples = len(last)
    new = [normal(samples, tokens, 64), *several(2, samples, tokens, 32)]
    return [*new, *several(2, samples, 2, past, 16), ints(*last), np.array(total, "int32")]


@pytest.mark.parametrize(
    "step",
    [(4, 0, [3, 3], 4), (1, 5, [5, 2], 6), (3, 4, [6], 7), (1, 8, [3], 4), (4, 8, [3], 4)],
    ids=["prompt", "token", "more tokens", "token in a long cache", "prompt in a long cache"],
)
@pytest.mark.parametrize(
    "attributes",
    [{}, {"do_rotary": 1, "local_window_size": 2, "softcap": 1.5}],
    ids=["plain", "rotary"],
)
def test_group_query_attention(step, attributes):
    operands = grouped_operands(*step) + (several(2, 9, 8) if attributes else [])
    compare(GROUPED, *operands, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


@pytest.mark.parametrize("step", [(3, 0, [2, 2], 3), (3, 4, [6], 7)])
def test_group_query_attention_with_everything(step):
    *new, past_key, past_value, last, total = grouped_operands(*step)
    operands = [np.concatenate(new, 2), None, None, past_key, past_value, last, total]
    operands += [
        *several(2, 9, 8),
        np.array([[4, 0, 7], [1, 3, 2]])[: len(last)],
        normal(1, 4, 3, int(total)),
        normal(4),
    ]
    compare(
        GROUPED,
        *operands,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        rotary_interleaved=1,
        outputs=3,
    )


@pytest.mark.parametrize("last", [-3, 6, 1 << 30])
def test_lengths_beyond_the_cache_are_an_error(last):
    with pytest.raises(IndexError):
        run(GROUPED, *grouped_operands(1, 5, [last], 6), num_heads=4, kv_num_heads=2)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        (several(3, 1, 3, 8), "does not split"),
        ([normal(1, 3, 2, 4), *several(2, 1, 2, 2, 4)], "do not divide"),
        ([normal(1, 2, 2, 5), *several(2, 1, 2, 2, 4)], "the keys' heads must have"),
        ([*several(3, 1, 2, 2, 4), normal(3, 2)], "broadcast"),
    ],
)
def test_bad_sizes_are_refused(operands, message):
    with pytest.raises(RuntimeError, match=message):
        run("Attention", *operands, opset=23)
