"""ONNX's transforms, filters and random operators."""

import numpy as np
import pytest

from one_node import compare, run
from onnx_models import assert_same, normal


@pytest.mark.parametrize("length", [5, 12])
def test_a_transform_cuts_or_pads_its_signal(length):
    x = normal(2, 7, 3, 2)
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], length, axis=1)
    assert_same(
        run("DFT", x, np.array(length), inverse=1, opset=17), [np.stack([y.real, y.imag], -1)]
    )


def test_frames_of_a_long_signal():
    compare("STFT", normal(2, 900), np.array(20), normal(64), np.array(64), tolerance=1e-4)
    compare("STFT", normal(1, 40, 2), np.array(3), None, np.array(8), onesided=0, tolerance=1e-4)


def test_mel_filters():
    edges = np.array(20, "float32"), np.array(7600, "float32")
    compare("MelWeightMatrix", np.array(80), np.array(400), np.array(16000), *edges)


def test_hamming_window_changed_with_opset_29():
    for opset, edge in (17, 4 / 46), (29, 0.08):
        assert run("HammingWindow", np.array(4), opset=opset)[0][0] == pytest.approx(edge)


def test_distributions():
    (x,) = run("RandomNormal", shape=[40000], mean=3.0, scale=2.0)
    assert (x.mean(), x.std()) == pytest.approx((3, 2), abs=0.1)
    (x,) = run("RandomUniformLike", np.zeros(40000, "int32"), low=-1.0, high=3.0, dtype=11)
    assert x.dtype == "float64"
    assert (x.min(), x.mean(), x.max()) == pytest.approx((-1, 1, 3), abs=0.1)
    (x,) = run("Bernoulli", np.full(40000, 0.2, "float32"), dtype=9)
    assert x.mean() == pytest.approx(0.2, abs=0.02)
    (x,) = run("Multinomial", np.log(np.float32([[1, 3]])), sample_size=40000)
    assert x.dtype == "int32"
    assert x.mean() == pytest.approx(0.75, abs=0.02)


def test_dropout_in_training():
    x = normal(40000)
    y, kept = run("Dropout", x, np.array(0.75, "float32"), np.array(True), outputs=2)
    assert kept.mean() == pytest.approx(0.25, abs=0.02)
    assert_same(y, 4 * x * kept)
