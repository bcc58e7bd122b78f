"""Classifies a photograph with a pretrained ResNet-50, on Tenon alone, through tenon.jit.

    .venv/bin/python examples/resnet.py [PHOTOGRAPH] [--model MODEL_OR_FOLDER]

The default photograph is the portrait of Grace Hopper that comes with Matplotlib. The first run
downloads the model (100 MB) from Hugging Face. The exit status is 1 if Tenon's logits differ from
eager PyTorch's by more than 1e-3.
"""

import argparse
import sys
from pathlib import Path

import torch
from comparison import compare
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForImageClassification

import tenon

TOLERANCE = 1e-3


def sample_photograph() -> Path:
    try:
        import matplotlib
    except ImportError:
        sys.exit("resnet.py: name a photograph, or install Matplotlib, which comes with one")
    return Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


def read_photograph(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            # A camera stores a portrait on its side, and notes that in the file.
            return ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        sys.exit(f"resnet.py: cannot read {path}: {error.strerror or error}")


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photograph", nargs="?", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-50")
    options = parser.parse_args()
    photograph = read_photograph(options.photograph or sample_photograph())
    processor = AutoImageProcessor.from_pretrained(options.model)
    pixels = processor(photograph, return_tensors="pt").pixel_values
    eager = AutoModelForImageClassification.from_pretrained(options.model, return_dict=False).eval()
    compiled = tenon.jit(eager, strict=True, freeze=True)

    (logits,), difference = compare(eager, compiled, pixels)
    print(f"largest difference from eager: {difference:.1e} (allowed: {TOLERANCE:.0e})\n")
    for probability, label in zip(*logits[0].softmax(0).topk(3), strict=True):
        print(f"{probability:6.1%}  {eager.config.id2label[int(label)]}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
