"""Writes the model files beside it.

`running.*` and `inputs.*` are for the C tests, which have no PyTorch. Run with PyTorch 2.5 to 2.8,
it writes only the files of that release, which the Python tests' own PyTorch cannot.

Entries are deflated, so that reading them uses zlib too.
"""

import io
import json
import math
import re
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

OLDER_RELEASES = ["2.5", "2.6", "2.7", "2.8"]


class Running(nn.Module):
    """Keeps the largest of its sums so far, so a call that is repeated gives the same result."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4, 24))
        self.register_buffer("peak", torch.zeros(4))

    def forward(self, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        sums = nn.functional.linear(x, self.weight).sum(0)
        self.peak.copy_(torch.maximum(self.peak, sums))
        return self.peak + 1, {"sums": sums}


def numbers(*sizes):
    """The same with every release, as random numbers need not be."""
    return (torch.arange(math.prod(sizes)) * 5 % 11 / 4 - 1).view(sizes).clone()


class Varied(nn.Module):
    """Has one of each thing that older releases save in their own way."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Parameter(numbers(5, 3))
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed
        self.register_buffer("seen", torch.zeros(4, 3))
        self.register_buffer("calls", torch.tensor(0), persistent=False)
        self.register_buffer("columns", numbers(3, 4).bfloat16().t()[1:])
        self.shift = numbers(3)

    def forward(self, ids, batch, *, scale):
        x = torch.add(self.embed[ids] + self.shift, batch["rows"][0][1::2], alpha=scale)
        self.calls.add_(1)
        self.seen[1] += x.detach().sum(0)
        x = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
        logits = self.head(x) + batch["rows"][1].sum()
        masked = logits.masked_fill(logits > 1, -math.inf).clamp(max=math.inf)
        spread = (self.seen[1:] * self.columns).std(1, correction=0).sum(dtype=torch.float64)
        return {"logits": masked, "more": [spread.float() * self.calls, ids.shape[0] // 2]}


def varied_inputs(n, level=0):
    rows = [numbers(2 * n + 1, 3) + level, numbers(n - 1)]
    return torch.arange(n) % 5, {"rows": rows}


class Backwards(nn.Module):
    """PyTorch 2.6 gives `dim` and `reverse` to the operator itself."""

    def forward(self, start, x):
        from torch._higher_order_ops.scan import scan  # PyTorch 2.5 lacks it

        return scan(lambda c, column: (c / 2 + column, c - column), start, x, dim=1, reverse=True)


def without_paths(fields):
    return {name: value for name, value in fields.items() if name != "stack_trace"}


def write(name, save, model):
    file = io.BytesIO()
    save(model, file)
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(Path(__file__).with_name(name), "w") as new:
        for entry in old.namelist():
            content = old.read(entry)
            if entry.endswith(".json"):
                content = json.dumps(json.loads(content, object_hook=without_paths))
            if not re.search("debug_pkl|sample_inputs|example_inputs", entry):
                new.writestr(zipfile.ZipInfo(entry), content, zipfile.ZIP_DEFLATED)


def write_older(release):
    n = torch.export.Dim("n", min=3, max=9)
    shapes = {0: n}, {"rows": [{0: 2 * n + 1}, {0: n - 1}]}, None
    program = torch.export.export(Varied(), varied_inputs(4), {"scale": 2}, dynamic_shapes=shapes)
    write(f"varied-{release}.pt2", torch.export.save, program)
    write(f"varied-{release}-decomposed.pt2", torch.export.save, program.run_decompositions())
    if release == "2.6":
        program = torch.export.export(Backwards(), (numbers(3), numbers(3, 4)))
        write("backwards-2.6.pt2", torch.export.save, program)


def write_running():
    rows = torch.export.Dim("rows", max=64)
    program = torch.export.export(Running(), (torch.ones(3, 24),), dynamic_shapes=[{0: rows}])
    write("running.pt2", torch.export.save, program.run_decompositions())
    write("running.pt", torch.jit.save, torch.jit.script(Running()))


def write_inputs():
    import numpy as np
    import safetensors.numpy

    arrays = {"x": np.ones((3, 24), "float32"), "n": np.array(2)}
    np.savez_compressed(Path(__file__).with_name("inputs.npz"), **arrays)
    safetensors.numpy.save_file(arrays, Path(__file__).with_name("inputs.safetensors"))


if __name__ == "__main__":
    release = ".".join(torch.__version__.split(".")[:2])
    if release in OLDER_RELEASES:
        write_older(release)
    else:
        write_running()
        write_inputs()
