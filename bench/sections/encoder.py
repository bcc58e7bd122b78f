"""The MiniLM workload as a .pt2 file that takes any length."""

import functools
from typing import Any

import torch

from ..agreement import assert_agrees, in_float64
from ..measure import model_case, quietly
from ..peers import cached_file, fingerprint

NAME = "minilm"
LONGEST = 512
VOCABULARY = 30_000


def tokens(length: int) -> torch.Tensor:
    """The same in every process."""
    return torch.randint(VOCABULARY, (1, length), generator=torch.Generator().manual_seed(length))


@functools.cache
def module() -> Any:
    torch.manual_seed(0)
    return model_case(NAME).build()[0]


@functools.cache
def model_file() -> str:
    example = (tokens(32),)

    def write(path: str) -> None:
        length = torch.export.Dim("length", min=1, max=LONGEST)
        with torch.no_grad(), quietly():
            program = torch.export.export(module(), example, dynamic_shapes=[{1: length}])
            torch.export.save(program, path)

    return cached_file(f"{fingerprint(module(), example)}-up-to-{LONGEST}.pt2", write)


@torch.no_grad()
def check(result: Any, length: int) -> None:
    """The result, a tensor or an array, is for `tokens(length)`."""
    args = (tokens(length),)
    assert_agrees(torch.as_tensor(result), module()(*args), lambda: in_float64(module(), args))
