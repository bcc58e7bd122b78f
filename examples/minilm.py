"""Embeds sentences with a pretrained MiniLM, on Tenon alone, through torch.compile.

    .venv/bin/python examples/minilm.py [MODEL_OR_FOLDER]

The first run downloads the model (90 MB) from Hugging Face. The exit status is 1 if Tenon's result
differs from eager PyTorch's by more than 1e-4.
"""

import argparse
import sys
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from comparison import compare
from transformers import AutoModel, AutoTokenizer

TOLERANCE = 1e-4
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
    compiled = torch.compile(eager, backend="tenon", fullgraph=True, options={"strict": True})

    (_, embeddings), difference = compare(eager, compiled, tokens)
    print(f"largest difference from eager: {difference:.1e} (allowed: {TOLERANCE:.0e})\n")
    show_nearest(embeddings)
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
