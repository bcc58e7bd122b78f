"""Embeds sentences with a pretrained MiniLM through torch.compile(backend="tenon").

    .venv/bin/python examples/minilm.py [MODEL_OR_FOLDER]

The first run downloads the model (90 MB) from Hugging Face. The exit status is 1 if Tenon's result
differs from eager PyTorch's by more than 1e-4.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

import tenon

TOLERANCE = 1e-4
ROUNDS = 20
SENTENCES = [
    "A mortise and tenon joint holds two pieces of wood together.",
    "Carpenters connect beams by fitting a tongue into a matching hole.",
    "The compiler fuses many small loops into one.",
    "Merging tensor operations saves trips to memory.",
    "It rained all afternoon, so we stayed in and baked bread.",
    "We spent a wet day at home making a loaf.",
]

Tokens = Mapping[str, torch.Tensor]


class Embedder(torch.nn.Module):
    """The encoder, then the mean over each sentence's own tokens, scaled to unit length."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name)

    def forward(self, tokens: Tokens) -> tuple[torch.Tensor, torch.Tensor]:
        states = self.encoder(**tokens).last_hidden_state
        mask = tokens["attention_mask"].unsqueeze(-1)
        return states, F.normalize((states * mask).sum(1) / mask.sum(1), dim=1)


def median_milliseconds(models: list[Callable[[Tokens], object]], tokens: Tokens) -> list[float]:
    """The models take turns, so that a busy machine slows all of them alike."""
    times: list[list[float]] = [[] for _ in models]
    for _ in range(ROUNDS):
        for model, samples in zip(models, times, strict=True):
            start = time.perf_counter()
            model(tokens)
            samples.append(1000 * (time.perf_counter() - start))
    return [statistics.median(samples) for samples in times]


def show_nearest(embeddings: torch.Tensor) -> None:
    similarity = (embeddings @ embeddings.T).fill_diagonal_(-1)
    for sentence, row in zip(SENTENCES, similarity, strict=True):
        print(f"{sentence}\n    nearest ({row.max():.2f}): {SENTENCES[int(row.argmax())]}")


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    name = parser.parse_args().model
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokens = dict(tokenizer(SENTENCES, padding=True, return_tensors="pt"))
    eager = Embedder(name).eval()
    compiled = torch.compile(eager, backend="tenon", fullgraph=True)

    start = time.perf_counter()
    compiled(tokens)
    first_call = time.perf_counter() - start
    before = tenon.stats()
    states, embeddings = compiled(tokens)
    counts = {name: count - before[name] for name, count in tenon.stats().items()}
    expected_states, expected_embeddings = eager(tokens)
    difference = torch.maximum(
        (states - expected_states).abs().max(), (embeddings - expected_embeddings).abs().max()
    ).item()
    eager_time, tenon_time = median_milliseconds([eager, compiled], tokens)

    show_nearest(embeddings)
    print(f"\nlargest difference from eager: {difference:.1e} (allowed: {TOLERANCE:.0e})")
    print(
        f"each call: {counts['kernel_launches']} fused kernels "
        f"({counts['interpreted_launches']} interpreted), "
        f"{counts['host_ops']} operators handed back to PyTorch"
    )
    print(f"first call: {first_call:.1f} s, with {before['kernels_compiled']} kernels compiled")
    print(f"later calls: eager {eager_time:.1f} ms, Tenon {tenon_time:.1f} ms")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
