"""The Silero voice detector's files, and speech for it to hear, for the benchmark and the tests."""

import functools
import importlib.metadata
import io
import subprocess
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# For each sampling rate, the only length of a chunk that the model takes.
CHUNK_SAMPLES = {16000: 512, 8000: 256}
TOLERANCE = 1e-4
SILENT_SECONDS = 1

_SENTENCE = "A tenon is cut to fit its mortise, and the joint holds without a nail."


def model_file(suffix: str) -> Path:
    """The package is only looked up: importing it would set PyTorch's number of threads."""
    package = importlib.metadata.distribution("silero-vad")
    return Path(str(package.locate_file(f"silero_vad/data/silero_vad.{suffix}")))


@functools.cache
def recording(rate: int, sentence: str = _SENTENCE) -> NDArray[np.float32]:
    """One row of samples: silence, a sentence, and silence again."""
    sound = subprocess.run(["espeak-ng", "--stdout", sentence], capture_output=True, check=True)
    with wave.open(io.BytesIO(sound.stdout)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        count = len(samples) * rate // file.getframerate()
    # Cutting the spectrum short changes the rate without aliasing.
    spoken = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return np.pad(spoken, SILENT_SECONDS * rate).astype(np.float32)[None]


def chunks(rate: int) -> list[NDArray[np.float32]]:
    """The whole chunks of the recording, each in memory of its own."""
    samples, length = recording(rate), CHUNK_SAMPLES[rate]
    ends = range(length, samples.shape[1] + 1, length)
    return [samples[:, end - length : end].copy() for end in ends]
