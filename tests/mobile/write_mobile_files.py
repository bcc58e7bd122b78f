"""Writes layers.ptl, and defines the eager model that it stands for.

PyTorch 2.14 can neither write nor open such files, so this needs an older one with XNNPACK. The
file is from 2.4: `python write_mobile_files.py`.
"""

import io
import math
import zipfile
from pathlib import Path

import torch
from torch import nn

FOLDER = Path(__file__).parent


def wave(*sizes: int, phase: float = 0.0) -> torch.Tensor:
    """Stands in for random numbers, which differ between versions of PyTorch."""
    return (
        (torch.arange(math.prod(sizes), dtype=torch.float64) * 1.7 + phase)
        .sin()
        .float()
        .view(sizes)
    )


class Layers(nn.Module):
    """Each kind of layer that the optimiser packs, with each kind of clamp that it folds in."""

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 3, stride=(2, 1), padding=(1, 2), dilation=(1, 2), bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU6(),
            nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=(1, 0), groups=2),
            nn.Conv2d(6, 6, 3, padding=1, groups=6),
            nn.Hardtanh(-0.5, 2.0),
        )
        self.row = nn.Conv1d(6, 6, 3, padding=1, bias=False)
        self.head = nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Dropout(), nn.Linear(5, 3, False))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.image(x).flatten(2)
        y = torch.relu(torch.add(self.row(y), y, alpha=2))
        z = y * -2
        z += y.flip(2)
        return self.head(z.relu_().transpose(1, 2))

    @torch.jit.export
    def project(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """This weight is packed in every call."""
        return torch.relu(nn.functional.linear(x, weight))


def layers() -> nn.Module:
    model = Layers().eval()
    with torch.no_grad():
        for phase, weight in enumerate(model.parameters()):
            weight.copy_(wave(*weight.shape, phase=phase))
    return model


def write(content: bytes, name: str) -> None:
    """Leaves out the debugging records, which quote PyTorch's source and name local paths."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(FOLDER / name, "w") as new:
        for entry in old.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                new.writestr(entry, old.read(entry))


def main() -> None:
    from torch.utils import bundled_inputs, mobile_optimizer

    scripted = torch.jit.script(layers())
    examples = [(wave(1, 2, 4, 2),), (torch.ones(1, 2, 5, 5),)]
    bundled_inputs.augment_model_with_bundled_inputs(scripted, examples)
    mobile = mobile_optimizer.optimize_for_mobile(scripted, preserved_methods=["project"])
    write(mobile._save_to_buffer_for_lite_interpreter(), "layers.ptl")


if __name__ == "__main__":
    main()
