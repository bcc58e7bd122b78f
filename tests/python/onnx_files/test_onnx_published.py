"""Published files, and two packages that were written for ONNX Runtime. `make test-long` downloads
them first."""

import onnx
import onnxruntime
import pytest

import published
import speech
import tenon.onnx
from commands import in_scratch_directory  # noqa: F401
from serving import in_new_process

pytestmark = pytest.mark.long

# The packages import it by this name.
SWITCH = """
import importlib
sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
"""


@pytest.mark.parametrize("file", [*published.FILES, published.KOKORO_INT8], ids=lambda x: x.name)
def test_a_file_agrees_with_onnx_runtime(file):
    check = published.checker(file, onnxruntime.InferenceSession)
    check(tenon.onnx.InferenceSession(file.path()), file.inputs())


def test_kokoro_in_float32_agrees_sample_by_sample():
    """Its vocoder reads the phases of an STFT even in bins that hold only rounding errors, which
    differ between any two runtimes. So Tenon is given ONNX Runtime's result of that one node."""
    file = published.KOKORO_INT8
    model = onnx.load(published.locate(file.source, file.original))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.add(name=(name := stft.output[0]))
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    feed = published.feed_of(peer, file.inputs())
    expected, feed[name] = peer.run(None, feed)
    model.graph.node.remove(stft)
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    sound, _ = tenon.onnx.InferenceSession(model.SerializeToString()).run(None, feed)
    assert published.relative_error(sound, expected) <= published.TOLERANCE


def on_both(code, *arguments):
    ours, theirs = (
        in_new_process(SWITCH + code, runtime, *arguments)
        for runtime in ("tenon.onnx", "onnxruntime")
    )
    assert ours["kernel_launches"] and not theirs["kernel_launches"]
    return ours, theirs


def test_the_package_of_silero_vad():
    speech.recording(16000).tofile("speech")
    code = """
import silero_vad, torch

sound = torch.from_numpy(np.fromfile("speech", np.float32))
models = [silero_vad.load_silero_vad(onnx=True, opset_version=opset) for opset in (15, 16)]
spans = [silero_vad.get_speech_timestamps(sound, model) for model in models]
chances = [model.audio_forward(sound, 16000) for model in models]
chances += [models[1].audio_forward(sound[::2], 8000)]
chances += [silero_vad.load_silero_vad(sequence=True).audio_forward(sound.numpy())]
report(spans=spans, chances=np.concatenate(chances, None).tolist())
"""
    ours, theirs = on_both(code)
    assert all(ours["spans"]) and ours["spans"] == theirs["spans"]
    assert ours["chances"] == pytest.approx(theirs["chances"], abs=speech.TOLERANCE)


def test_the_package_of_rapidocr():
    lines = ["A tenon fits its mortise", "Invoice 20481"]
    published.page(*lines).tofile("page")
    code = """
sys.path += sys.argv[2:]
from rapidocr_onnxruntime import RapidOCR

found, _ = RapidOCR()(np.fromfile("page", np.uint8).reshape(480, 640, 3))
boxes, lines, scores = zip(*found)
report(boxes=boxes, lines=lines, scores=list(map(float, scores)))
"""
    ours, theirs = on_both(code, *published.rapidocr_folders())
    assert "".join(ours["lines"]).replace(" ", "") == "".join(lines).replace(" ", "")
    assert (ours["lines"], ours["boxes"]) == (theirs["lines"], theirs["boxes"])
    assert ours["scores"] == pytest.approx(theirs["scores"], abs=1e-4)
    assert not ours["has_torch"]
