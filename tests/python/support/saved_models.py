"""Small models that are saved to files, for the tests of `tenon.load` and of the command."""

import torch
from torch import Tensor, nn


class Tally(nn.Module):
    """Has state of each kind: a buffer that is written, a tensor that is replaced, and a number."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(1.0, 4.0))
        self.register_buffer("total", torch.zeros(3))
        self.last = torch.zeros(3)
        self.calls = 0

    def forward(self, x: Tensor, scale: float = 2.0) -> Tensor:
        self.total += x * self.weight * scale
        self.calls += 1
        return self.total + self.last

    @torch.jit.export
    def keep(self, x: Tensor) -> None:
        self.last = x

    @torch.jit.export
    def keep_tail(self, x: Tensor) -> None:
        self.last = x[1:]

    @torch.jit.export
    def read(self) -> tuple[Tensor, Tensor, int]:
        return self.total, self.last, self.calls

    @torch.jit.export
    def reset(self) -> None:
        self.total = torch.zeros(3)
        self.calls = 0

    @torch.jit.export
    def weights(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.weight, self.weight[1:]


class ShortCache(nn.Module):
    """Has room for three calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(3, 4))
        self.used = 0

    def forward(self, x: Tensor) -> Tensor:
        self.rows[self.used] = x
        self.used += 1
        return self.rows.sum(0)


class Nested(nn.Module):
    def forward(self, pair, named, *, shift):
        a, b = pair
        return {"sum": a + b + shift, "rest": [named["x"] * 2, (named["y"].sum(), a)]}


def nested_arguments():
    named = {"x": torch.randn(4), "y": torch.arange(6).view(2, 3)}
    return ((torch.randn(2, 3), torch.randn(3)), named), {"shift": torch.randn(1)}


def scripted(module, path):
    torch.jit.script(module).save(path)
    return path


def exported(module, path, args, kwargs=None):
    torch.export.save(torch.export.export(module, args, kwargs), path)
    return path
