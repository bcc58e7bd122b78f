"""`generate` and `encode` of pretrained models, as `tenon.jit(model, freeze=True)` has them.

After a few requests to warm up, every timed one has a length that Tenon has not seen. The time
includes all the Python of `transformers`, which is the same for both.
"""

import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import tenon

from .. import pretrained, printing, speech
from ..measure import TENON, Row, noting_error
from ..timing import without_collection

EAGER = "eager"
AGAIN = "tenon, the same length again"
WARM_UP = 6

_STORY = (
    "The carpenter marked the rail, sawed the cheeks of the tenon, and pared them with a wide "
    "chisel until the joint closed by hand. Then she drilled for two pegs of oak and drove them "
    "home, so that the frame would hold for a hundred years with no glue."
)

# Makes one request of a model, and gives the tokens or the embedding.
Request = Callable[[Any], torch.Tensor]
# A model, and what makes a request for it from a text.
Setting = tuple[Any, Callable[[str], Request]]


class Case(NamedTuple):
    name: str
    build: Callable[[], Setting]


def _smollm2() -> Setting:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained.SMOLLM2)

    def request(text: str) -> Request:
        chat = [{"role": "user", "content": f"Go on with this story: {text}"}]
        inputs: Any = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        return lambda model: model.generate(**inputs)

    return pretrained.smollm2(), request


def _t5() -> Setting:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")

    def request(text: str) -> Request:
        inputs = tokenizer(f"translate English to German: {text}", return_tensors="pt")
        return lambda model: model.generate(**inputs)

    return transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small"), request


def _whisper() -> Setting:
    import transformers

    listen = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")

    def request(text: str) -> Request:
        inputs = listen(speech.recording(16000, text)[0], sampling_rate=16000, return_tensors="pt")
        return lambda model: model.generate(**inputs)

    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny"), request


def _minilm() -> Setting:
    from sentence_transformers import SentenceTransformer

    def request(text: str) -> Request:
        return lambda model: torch.from_numpy(model.encode(text))

    return SentenceTransformer(pretrained.MINILM, device="cpu"), request


CASES = [
    Case("generate_smollm2", _smollm2),
    Case("generate_t5_small", _t5),
    Case("generate_whisper_tiny", _whisper),
    Case("encode_minilm", _minilm),
]


def _text(words: int) -> str:
    return " ".join(itertools.islice(itertools.cycle(_STORY.split()), words))


def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Using the model-agnostic default")
    model, make_request = case.build()
    compiled, row = tenon.jit(model, freeze=True), Row(case.name)
    samples: dict[str, list[float]] = {EAGER: [], TENON: [], AGAIN: []}
    # The warm-up has both the shortest and the longest, and the timed lengths lie between.
    lengths = [8 + step for step in range(WARM_UP + rounds)]
    lengths = [
        *lengths[: WARM_UP // 2],
        *lengths[-WARM_UP // 2 :],
        *lengths[WARM_UP // 2 : -WARM_UP // 2],
    ]
    with noting_error(row, TENON), without_collection():
        for number, length in enumerate(lengths):
            request, results = make_request(_text(length)), {}
            for name in (EAGER, TENON, AGAIN) if number % 2 else (TENON, AGAIN, EAGER):
                start = time.perf_counter()
                results[name] = request(model if name == EAGER else compiled)
                samples[name].append(time.perf_counter() - start)
            for name in TENON, AGAIN:
                torch.testing.assert_close(results[name], results[EAGER])
        row.seconds = {name: statistics.median(x[WARM_UP:]) for name, x in samples.items()}
    return row


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    lines = [["", EAGER, TENON, "speed-up", AGAIN, "speed-up"]]
    for row in rows:
        lines.append([row.name, printing.time_cell(row, EAGER)])
        for name in TENON, AGAIN:
            speedup = printing.ratio_cell(row.speedup(ours=name))
            lines[-1] += [printing.time_cell(row, name), speedup]
    return printing.section(title, lines, printing.notes(rows))
