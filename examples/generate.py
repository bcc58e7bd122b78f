"""Continues a text with a pretrained DistilGPT2, whose `forward` runs on Tenon alone.

    .venv/bin/python examples/generate.py [PROMPT] [--tokens N] [--model MODEL_OR_FOLDER]

The first run downloads the model (350 MB) from Hugging Face. The exit status is 1 if the tokens are
not those that eager PyTorch generates.
"""

import argparse
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tenon


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="The carpenter picked up his chisel and")
    parser.add_argument("--tokens", type=int, default=32, metavar="N", help="default: 32")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("give a prompt that is not empty, and ask for at least one token")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer(options.prompt, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(options.model).eval()

    def generate(title: str, cache: str) -> torch.Tensor:
        plans = tenon.stats()["traces"]
        start = time.perf_counter()
        tokens = model.generate(
            **prompt,
            max_new_tokens=options.tokens,
            do_sample=False,
            cache_implementation=cache,
            pad_token_id=tokenizer.eos_token_id,
        )
        seconds = time.perf_counter() - start
        print(f"{title}: {seconds:.2f} s, {tenon.stats()['traces'] - plans} plans made")
        return tokens[0]

    expected = generate("eager", "dynamic")
    # A static cache keeps its shape, so one plan serves every token after the prompt. The default
    # cache grows, and would need a capture and a plan for each token.
    model.forward = tenon.jit(model.forward, strict=True, freeze=True)
    runs = [generate(title, "static") for title in ("Tenon, first time", "Tenon, again")]

    same = all(torch.equal(tokens, expected) for tokens in runs)
    print(f"the same tokens as eager: {'yes' if same else 'NO'}\n")
    print(tokenizer.decode(runs[-1]))
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
