"""A step of training a small transformer or a ResNet: forward, backward and the optimiser."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from .. import printing
from ..agreement import assert_agrees
from ..measure import TENON, Row, count_launches, noting_error, quietly
from ..timing import race

PEERS = ("eager", "inductor")


class Case(NamedTuple):
    name: str
    width: int
    tokens: int
    batch: int = 8
    words: int = 256
    heads: int = 4
    layers: int = 2
    checked_steps: int = 100

    def build(self) -> tuple[nn.Module, torch.Tensor]:
        return Predictor(self), torch.randint(self.words, (self.batch, self.tokens + 1))


class ImageCase(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    # Rounding moves some inputs of a ReLU across zero, and that soon shows in the loss.
    checked_steps: int = 2

    def build(self) -> tuple[nn.Module, torch.Tensor]:
        return Classifier(self.sizes[0]), torch.randn(self.sizes)


CASES = [
    Case("width 64, 8 x 32 tokens", 64, 32),
    Case("width 256, 8 x 128 tokens", 256, 128),
    Case("width 256, 4 x 512 tokens", 256, 512, batch=4, checked_steps=20),
    ImageCase("ResNet-18, 16 x 3 x 64 x 64", (16, 3, 64, 64)),
]


class Block(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        width, self.heads = case.width, case.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        return torch.add(x, self.feed(x))


class Predictor(nn.Module):
    """Gives its loss at predicting each next word."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        blocks = (Block(case) for _ in range(case.layers))
        self.layers = nn.Sequential(
            nn.Embedding(case.words, case.width), *blocks, nn.Linear(case.width, case.words)
        )

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.layers(words[:, :-1]).flatten(0, 1), words[:, 1:].flatten())


class Classifier(nn.Module):
    """Gives its loss at telling each image's class."""

    def __init__(self, images: int, classes: int = 10) -> None:
        import torchvision

        super().__init__()
        self.layers = torchvision.models.resnet18(num_classes=classes)
        self.labels = nn.Buffer(torch.randint(classes, (images,)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.layers(images), self.labels)


def _stepper(contender: str, model: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    """The optimiser is eager's for all. Its rate is low, so that rounding does not grow."""
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02)
    options: dict[str, Any] | None = {"strict": True} if contender == TENON else None
    forward = (
        model
        if contender == "eager"
        else torch.compile(model, backend=contender, fullgraph=True, dynamic=False, options=options)
    )

    def step(batch: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            optimiser.zero_grad()
            loss: torch.Tensor = forward(batch)
            torch.autograd.backward(loss)
        optimiser.step()
        return loss.detach()

    return step


def measure(case: Case | ImageCase, peers: Sequence[str], rounds: int) -> Row:
    torch.manual_seed(0)
    torch.compiler.reset()
    model, batch = case.build()

    def curve(step: Callable[[torch.Tensor], torch.Tensor], given: torch.Tensor) -> torch.Tensor:
        return torch.stack([step(given) for _ in range(case.checked_steps)])

    @functools.cache
    def exact() -> torch.Tensor:
        step = _stepper("eager", copy.deepcopy(model).double())
        return curve(step, batch.double() if batch.is_floating_point() else batch)

    expected = curve(_stepper("eager", copy.deepcopy(model)), batch)
    row, contenders = Row(case.name), {}
    for name in (TENON, *peers):
        with noting_error(row, name), quietly():
            step = _stepper(name, copy.deepcopy(model))
            assert_agrees(curve(step, batch), expected, exact)
            contenders[name] = step
    if TENON in contenders:
        row.launches = count_launches(contenders[TENON], (batch,))
    row.seconds = race(contenders, (batch,), rounds, isolate=True) if contenders else {}
    return row


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    return printing.times_table(
        title, rows, [*peers, TENON], {f"over {peer}": [peer] for peer in peers}
    )
