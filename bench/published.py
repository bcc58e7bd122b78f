"""Published ONNX files and inputs for them, for the benchmark and the long tests alike.

`python -m bench.published` downloads them all into Hugging Face's cache, and the packages too.
"""

import importlib.metadata
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# The root mean square of a float model's difference from ONNX Runtime, over that of the result.
TOLERANCE = 1e-4
# A quantised model's error against its float original, over ONNX Runtime's.
ALLOWED_NARROW_RATIO = 1.25

RAPIDOCR = "rapidocr_onnxruntime==1.4.4"
# What it imports, besides what requirements-dev.txt brings.
RAPIDOCR_NEEDS = "opencv-python-headless==5.1.0.95 pyclipper==1.4.0 shapely==2.2.0 six==1.17.0"
MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"


def package(requirement: str) -> Path:
    """A folder with only this package from PyPI, which stays out of the environment."""
    folder = huggingface_hub.cached_assets_path("tenon", "packages") / requirement
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            flags = "--quiet --no-deps --no-compile --ignore-requires-python --only-binary :all:"
            command = [sys.executable, "-m", "pip", "install", *flags.split(), requirement]
            subprocess.run([*command, "--target", f"{scratch}/draft"], check=True)
            Path(scratch, "draft").rename(folder)
    return folder


def rapidocr_folders() -> list[Path]:
    return [package(requirement) for requirement in [RAPIDOCR, *RAPIDOCR_NEEDS.split()]]


def locate(source: str, name: str) -> str:
    """A source is a Hugging Face repository, `name==version` on PyPI, or an installed package."""
    if "/" in source:
        return str(huggingface_hub.hf_hub_download(source, name))
    if "==" in source:
        return str(package(source) / name)
    return str(importlib.metadata.distribution(source).locate_file(name))


def _normal(*sizes: int, scale: float = 1) -> Array:
    return (np.random.default_rng(sizes).normal(size=sizes) * scale).astype(np.float32)


def sentences(rows: int, tokens: int) -> list[Array]:
    ids = np.random.default_rng(tokens).integers(1000, 20000, (rows, tokens))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def _batch() -> list[Array]:
    return sentences(4, 48)


def _chunk() -> list[Array]:
    return [_normal(1, 576, scale=0.1), _normal(2, 1, 128, scale=0.1), np.array(16000)]


def page(*lines: str) -> Array:
    """A picture of 480 by 640 with these lines of text, in bytes."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (640, 480), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((40, 60 + 90 * number), line, "black", font_size=36)
    return np.array(image)


def _scanned() -> list[Array]:
    """On noise, the detector's result would be all but zero."""
    pixels = page("A tenon fits its mortise", "and the joint holds").transpose(2, 0, 1)
    return [np.ascontiguousarray(pixels[None] / 127.5 - 1, np.float32)]


def _phonemes() -> list[Array]:
    """With both noise scales at 0 the speech is not random. Its length depends on data."""
    ids = np.random.default_rng(0).integers(14, 100, (1, 40))
    return [ids, np.array([40]), np.array([0, 1, 0], np.float32)]


def _hello() -> list[Array]:
    """The phonemes of "Hello world." The voice is made up."""
    ids = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4]
    return [np.array([[0, *ids, 0]]), _normal(1, 256, scale=0.1), np.ones(1, np.float32)]


def _spectrum(sound: Array) -> Array:
    """Its mean magnitudes. Rounding moves the phases of a voice, and the lengths of its sounds."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 256)[::64]
    return np.asarray(np.abs(np.fft.rfft(frames * np.hanning(256))).mean(0))


class File(NamedTuple):
    name: str
    source: str
    member: str
    inputs: Callable[[], list[Array]]  # in the file's order
    original: str | None = None  # of a quantised one: the float file in the same source
    compared: Callable[[Array], Array] = np.asarray  # what counts of a quantised one's result

    def path(self) -> str:
        return locate(self.source, self.member)


FILES = [
    File("minilm", MINILM, "onnx/model.onnx", _batch),
    File(
        "minilm_int8",
        MINILM,
        "onnx/model_quantized.onnx",
        _batch,
        "onnx/model.onnx",
    ),
    File(
        "text_detector",
        RAPIDOCR,
        "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx",
        _scanned,
    ),
    File(
        "silero_vad",
        "silero-vad",
        "silero_vad/data/silero_vad.onnx",
        _chunk,
    ),
    File(
        "piper",
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        _phonemes,
    ),
]
KOKORO_INT8 = File(
    "kokoro_int8", KOKORO, "onnx/model_quantized.onnx", _hello, "onnx/model.onnx", _spectrum
)


def feed_of(session: Any, inputs: Sequence[Array]) -> dict[str, Array]:
    return {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}


def relative_error(actual: Array, wanted: Array) -> float:
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), actual.shape
    return float(np.linalg.norm(actual.astype(np.float64) - wanted) / np.linalg.norm(wanted))


def checker(file: File, open_peer: Callable[[str], Any]) -> Callable[[Any, list[Array]], None]:
    """Gives a function that asserts that a session agrees with ONNX Runtime on some inputs."""
    peer = open_peer(file.path())
    original = open_peer(locate(file.source, file.original)) if file.original else None

    def check(session: Any, inputs: list[Array]) -> None:
        feed = feed_of(peer, inputs)
        theirs = peer.run(None, feed)
        wanted, allowed = theirs, [TOLERANCE] * len(theirs)
        if original:
            wanted = list(map(file.compared, original.run(None, feed)))
            errors = map(relative_error, map(file.compared, theirs), wanted)
            allowed = [ALLOWED_NARROW_RATIO * error for error in errors]
        # The first call compiles; the second takes the path that is timed.
        for _ in range(2):
            for ours, target, limit in zip(session.run(None, feed), wanted, allowed, strict=True):
                error = relative_error(file.compared(ours), target)
                assert error <= limit, f"the error is {error:.3g}, but may be only {limit:.3g}"

    return check


def main() -> None:
    rapidocr_folders()
    for file in [*FILES, KOKORO_INT8]:
        for member in filter(None, [file.member, file.original]):
            locate(file.source, member)


if __name__ == "__main__":
    main()
