"""Transcribes speech with a pretrained whisper-tiny, whose encoder and decoder run on Tenon alone.

    .venv/bin/python examples/transcribe.py [SOUND] [--model MODEL_OR_FOLDER]

With no file, espeak-ng speaks a sentence. The first run downloads the model (150 MB) from Hugging
Face. The exit status is 1 if the tokens are not those that eager PyTorch generates.
"""

import argparse
import io
import subprocess
import sys
import time
from typing import Any

import numpy as np
import soundfile
import torch
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

import tenon

SENTENCE = "The weather was fine this morning, so we walked down to the river."


def samples_of(sound: Any, rate: int) -> Any:
    """One channel, at this rate. Cutting the spectrum short lowers the rate without aliasing."""
    channels, own_rate = soundfile.read(sound, always_2d=True)
    count = len(channels) * rate // own_rate
    return np.fft.irfft(np.fft.rfft(channels.mean(1)), count) * rate / own_rate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sound", nargs="?", help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument("--model", default="openai/whisper-tiny")
    options = parser.parse_args()
    processor = AutoProcessor.from_pretrained(options.model)
    rate, window = processor.feature_extractor.sampling_rate, processor.feature_extractor.n_samples
    sound = options.sound or io.BytesIO(
        subprocess.check_output(["espeak-ng", "--stdout", SENTENCE])
    )
    try:
        samples = samples_of(sound, rate)
    except (soundfile.SoundFileError, ValueError) as error:
        parser.error(f"cannot read any sound from {options.sound}: {error}")
    # Beyond its window of 30 seconds, Whisper goes from one timestamp to the next.
    long = {"truncation": False, "padding": "longest"} if len(samples) > window else {}
    heard = processor(
        samples, sampling_rate=rate, return_tensors="pt", return_attention_mask=True, **long
    )

    model = AutoModelForSpeechSeq2Seq.from_pretrained(options.model)
    fast = tenon.jit(model, strict=True, freeze=True)
    titles = "eager", "Tenon, first time", "second time", "third time"
    results = []
    for title, each in zip(titles, (model, fast, fast, fast), strict=True):
        start = time.perf_counter()
        results.append(each.generate(**heard, return_timestamps=bool(long))[0])
        print(f"{title}: {time.perf_counter() - start:.2f} s")

    same = all(torch.equal(tokens, results[0]) for tokens in results)
    print(f"the same tokens as eager: {'yes' if same else 'NO'}\n")
    print(processor.decode(results[-1], skip_special_tokens=True).strip())
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
