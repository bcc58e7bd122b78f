"""Hugging Face's `generate`, on a model that `jit` has wrapped."""

import itertools

import pytest
import torch
import transformers
from torch.testing import assert_close
from torchao import quantization

import language_models
import pretrained
import tenon
from oracle import counting
from tenon._record import function


@pytest.fixture
def captured(monkeypatch):
    """A list that gains an item with each capture."""
    found, capture = [], function.capture
    monkeypatch.setattr(function, "capture", lambda *args: found.append(1) or capture(*args))
    return found


def generate(model, length, rows=1, tokens=6, **settings):
    torch.manual_seed(length)
    ids = torch.randint(3, language_models.VOCABULARY, (rows, length))
    mask = torch.ones_like(ids)
    mask[1:, :2] = 0
    counts = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    return model.generate(
        input_ids=ids,
        attention_mask=mask,
        return_dict_in_generate=True,
        output_logits=True,
        **counts,
        **settings,
    )


def check(compiled, model, *args, **settings):
    with counting() as counts:
        ours = generate(compiled, *args, **settings)
    theirs = generate(model, *args, **settings)
    assert torch.equal(ours.sequences, theirs.sequences)
    assert_close(ours.logits, theirs.logits, rtol=1e-4, atol=1e-4)
    assert counts["kernel_launches"] > 0
    return ours, theirs, counts


def cache_of(result):
    (cache,) = [x for x in result.values() if isinstance(x, transformers.Cache)]
    return cache


@pytest.mark.parametrize(("name", "plans"), [("llama", 1), ("gpt2", 1), ("t5", 3)])
def test_a_new_length_costs_no_capture_and_a_token_no_plan(name, plans, captured):
    model = language_models.model(name)
    compiled = tenon.jit(model, strict=True, freeze=True)
    for length in 4, 5, 6, 7:
        check(compiled, model, length)
    captured.clear()
    ours, theirs, counts = check(compiled, model, 9, tokens=20)
    assert (len(captured), counts["traces"]) == (0, plans)
    assert type(cache_of(ours)) is type(cache_of(theirs))
    assert_close(list(cache_of(ours)), list(cache_of(theirs)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_replaced_forward(cache, captured):
    model, replaced = language_models.model(), language_models.model()
    replaced.forward = tenon.jit(replaced.forward, strict=True, freeze=True)
    for length in 4, 5, 6, 7:
        check(replaced, model, length, cache_implementation=cache)
    captured.clear()
    counts = check(replaced, model, 9, tokens=20, cache_implementation=cache)[2]
    assert not captured
    assert counts["traces"] <= 2


def test_other_ways_to_generate():
    model = language_models.model()
    compiled = tenon.jit(model, freeze=True)
    check(compiled, model, 6, rows=2)
    check(compiled, model, 6, num_beams=2)
    check(compiled, model, 6, do_sample=True, top_k=5)
    check(compiled, model, 6, use_cache=False)
    check(compiled, model, 250, tokens=10)  # it outgrows its first room


def test_attention_weights_have_no_empty_places():
    model = language_models.model()
    model.set_attn_implementation("eager")
    ours, theirs, _ = check(tenon.jit(model), model, 5, tokens=3, output_attentions=True)
    assert_close(ours.attentions, theirs.attentions, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["mistral", "opt"])
def test_models_that_go_back_to_the_growing_cache(name):
    """One has a window, which it passes here. The other slices by the filled length."""
    model = language_models.model(name)
    ours, theirs, _ = check(tenon.jit(model, freeze=True), model, 8, tokens=10)
    assert_close(list(cache_of(ours)), list(cache_of(theirs)), rtol=1e-4, atol=1e-4)


def test_a_cache_that_is_kept_is_never_written_again():
    model = language_models.model()
    compiled = tenon.jit(model, freeze=True)
    first = generate(compiled, 5)
    cache = cache_of(first)
    keys, saved = cache.layers[0].keys, cache.layers[0].keys.clone()
    cache.crop(-3)
    ids = torch.cat([first.sequences[:, :-4], torch.tensor([[9]])], 1)
    name = next(key for key, value in first.items() if value is cache)
    more = compiled.generate(ids, max_new_tokens=5, **{name: cache})
    assert torch.equal(more, model.generate(ids, max_new_tokens=5))
    assert torch.equal(keys, saved)


def test_quantised_weights_take_any_length_too(captured):
    model = language_models.model()
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig(set_inductor_config=False))
    compiled = tenon.jit(model, strict=True, freeze=True)
    for length in 4, 5, 6, 7:
        check(compiled, model, length)
    captured.clear()
    check(compiled, model, 9)
    assert not captured


def test_a_tokenisers_result_may_be_an_argument(captured):
    tokenizer = language_models.tokenizer()
    compiled = tenon.jit(lambda batch: batch["input_ids"] * 2)
    for text in itertools.accumulate("a tenon"):
        batch = tokenizer(text, return_tensors="pt")
        assert torch.equal(compiled(batch), batch.input_ids * 2)
    assert len(captured) <= 4
    words = tenon.jit(lambda batch: batch["input_ids"] + len(set(batch.word_ids())))
    for text in "a b c", "a bcd", "abcde", "a b c":
        batch = tokenizer(text, return_tensors="pt")
        assert torch.equal(words(batch), batch.input_ids + len(text.split()))


@pytest.mark.long
def test_a_pretrained_model():
    model = pretrained.smollm2()
    compiled = tenon.jit(model, strict=True, freeze=True)
    for length in 20, 30, 25, 300:
        assert torch.equal(generate(compiled, length).sequences, generate(model, length).sequences)
