"""A third party's TorchScript file, unmodified: the voice detector in PyPI's silero-vad."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import speech
import tenon

PATH = speech.model_file("jit")
RATES = list(speech.CHUNK_SAMPLES)


@pytest.fixture(scope="module")
def loaded():
    return tenon.load(PATH, strict=True), torch.jit.load(PATH)


@pytest.fixture
def models(loaded):
    for model in loaded:
        model.reset_states()
    with torch.no_grad():
        yield loaded


def hear(model, rate, part=slice(None)):
    return torch.cat([model(torch.from_numpy(chunk), rate) for chunk in speech.chunks(rate)[part]])


def assert_within_tolerance(actual, expected):
    assert_close(actual, expected, rtol=0, atol=speech.TOLERANCE)


@pytest.mark.parametrize("rate", RATES)
def test_speech_is_heard_chunk_by_chunk(rate):
    with torch.no_grad():
        heard = hear(tenon.load(PATH, strict=True), rate)
        assert_within_tolerance(heard, hear(torch.jit.load(PATH), rate))
    silent = speech.SILENT_SECONDS * rate // speech.CHUNK_SAMPLES[rate]
    is_speech = heard > 0.5  # the package's own threshold
    assert is_speech[silent:-silent].float().mean() > 0.8
    assert not is_speech[:silent].any() and not is_speech[-silent // 2 :].any()


@pytest.mark.parametrize("rate", RATES)
def test_reset_states_forgets_what_was_heard(models, rate):
    ours, _ = models
    part = slice(40, 50)
    first, second = hear(ours, rate, part), hear(ours, rate, part)
    assert (first - second).abs().max() > 100 * speech.TOLERANCE
    assert ours.reset_states() is None
    assert torch.equal(hear(ours, rate, part), first)


@pytest.mark.parametrize("rate", RATES)
def test_audio_forward_and_the_state_that_it_leaves(models, rate):
    samples = torch.from_numpy(speech.recording(rate)[:, : 3 * rate + 1])
    assert_within_tolerance(*(model.audio_forward(samples, rate) for model in models))
    assert_within_tolerance(*(hear(model, rate, slice(40, 45)) for model in models))


def test_the_rate_and_the_batch_may_change_between_chunks(models):
    sound = torch.from_numpy(speech.recording(16000)[0, 20000:])
    for shape, rate in [((512,), 16000), ((1, 256), 8000), ((3, 512), 16000), ((1, 1024), 32000)]:
        for chunk in sound[: 3 * np.prod(shape)].view(3, *shape):
            assert_within_tolerance(*(model(chunk, sr=rate) for model in models))


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (600, 16000, "Provided number of samples is 600"),
        (100, 16000, "Input audio chunk is too short"),
        (512, 11025, r"Supported sampling rates: \[8000, 16000\]"),
    ],
)
def test_the_models_own_errors_leave_it_usable(models, samples, rate, message):
    for model in models:
        hear(model, 16000, slice(40, 42))
        with pytest.raises((RuntimeError, torch.jit.Error), match=message):
            model(torch.zeros(1, samples), rate)
    assert_within_tolerance(*(hear(model, 16000, slice(42, 44)) for model in models))


def test_a_warm_chunk_traces_nothing(models):
    ours, _ = models
    hear(ours, 16000, slice(2))
    before = tenon.stats()
    hear(ours, 16000)
    after = tenon.stats()
    assert [key for key in after if after[key] != before[key]] == ["kernel_launches"]


def test_numpy_alone_is_enough(models, tmp_path):
    samples = speech.recording(16000)[:, 16000 : 16000 + 20 * 512]
    np.save(tmp_path / "in.npy", samples)
    code = """
import sys, numpy as np, tenon
model, samples = tenon.load(sys.argv[1]), np.load("in.npy")
whole = model.audio_forward(samples, 16000)
model.reset_states()
np.save("out.npy", [whole, np.hstack([model(x, 16000) for x in np.hsplit(samples, 20)])])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, PATH], cwd=tmp_path, check=True)
    expected = models[1].audio_forward(torch.from_numpy(samples), 16000)
    for heard in np.load(tmp_path / "out.npy"):
        assert_within_tolerance(torch.from_numpy(heard), expected)
