"""Answers a question with a pretrained SmolLM2: through `generate`, and then from a file.

    .venv/bin/python examples/generate.py [QUESTION] [--tokens N] [--model MODEL_OR_FOLDER]

The first run downloads the model (270 MB) from Hugging Face. The exit status is 1 if an answer is
not the one that eager PyTorch gives.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tenon


def timed(title: str, answer: Callable[[], str]) -> str:
    start = time.perf_counter()
    text = answer()
    print(f"{title}: {time.perf_counter() - start:.2f} s")
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("question", nargs="?", default="What is a mortise and tenon joint?")
    parser.add_argument("--tokens", type=int, default=48, metavar="N", help="default: 48")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("ask for at least one token")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    chat = [{"role": "user", "content": options.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    def generate(model: Any) -> str:
        tokens = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)
        return tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)

    answers = [timed("eager", lambda: generate(model))]
    fast = tenon.jit(model, strict=True, freeze=True)
    for title in ("tenon.jit, first time", "second time", "third time"):
        answers.append(timed(title, lambda: generate(fast)))

    with tempfile.TemporaryDirectory() as folder:
        tenon.export_decoder(model, tokenizer, f"{folder}/model.pt2")
        decoder = tenon.Decoder(f"{folder}/model.pt2")  # this needs no PyTorch
    for title in ("from a file, first time", "second time"):
        answers.append(
            timed(title, lambda: "".join(decoder.stream(chat, max_tokens=options.tokens)))
        )

    same = len(set(answers)) == 1
    print(f"the same answer as eager: {'yes' if same else 'NO'}\n\n{answers[-1]}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
