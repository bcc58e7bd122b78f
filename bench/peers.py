"""The systems that Tenon is timed against. A new one is a function and a row of PEERS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Function = Callable[..., Any]


@dataclass(frozen=True)
class Peer:
    # Makes the callable to time. It is called for each case, after the thread count has been set.
    prepare: Callable[[Function], Function]
    # Why this installation would make the peer look slower than it is, or None.
    handicap: Callable[[], str | None] = lambda: None


def _prepare_inductor(function: Function) -> Function:
    # Dynamo keeps every variant of a function, tries their guards in turn, and gives up after a
    # few. Forgetting them also has Inductor write its loops for the present thread count.
    torch.compiler.reset()
    # A pool of compiling processes would compete with whatever is timed next.
    return torch.compile(function, dynamic=False, fullgraph=True, options={"compile_threads": 1})


def _inductor_handicap() -> str | None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if pick_vec_isa():
        return None
    return (
        "Inductor finds no vector instructions here, and its scalar code is several times slower "
        "than what its users get. Install g++, and PyTorch from PyPI (or preload libsleef.so for "
        "conda-forge's)."
    )


PEERS = {
    "eager": Peer(lambda function: function),
    "inductor": Peer(_prepare_inductor, _inductor_handicap),
}
