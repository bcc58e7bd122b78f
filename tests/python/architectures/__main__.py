"""Saves each architecture, runs the file strictly, and compares the results with eager's."""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

import tenon
from agreement import assert_agrees, in_float64

from . import detectors, images, sound, text  # noqa: F401
from .catalogue import ARCHITECTURES, build, save

AGREES = "agrees"
# The comparison's absolute tolerance is 1e-5, so results must vary by far more than that.
LEAST_SPREAD = 1e-2


@torch.no_grad()
def check(name, folder):
    module, args = build(name)
    expected = tree_leaves(module(*args))
    floats = [x for x in expected if x.is_floating_point() and x.numel() > 1]
    spreads = [float(x.std()) for x in floats]
    assert spreads and min(spreads) > LEAST_SPREAD, f"eager's results vary by only {spreads}"
    model = tenon.load(save(name, module, args, folder), strict=True)
    assert_agrees(tree_leaves(model(*args)), expected, lambda: in_float64(module, args))


def outcome(name, folder):
    try:
        check(name, folder)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return AGREES


def main():
    parser = argparse.ArgumentParser(prog="make architectures", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--files", type=Path, help="a folder to keep the files in, and reuse them")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ARCHITECTURES):
        parser.error(f"no {', '.join(sorted(unknown))}; there are {', '.join(ARCHITECTURES)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    names = options.names or list(ARCHITECTURES)
    agreeing = 0
    print(f"{'architecture':18}{'from':14}{'file':13}against eager")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.files or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            result = outcome(name, folder)
        agreeing += result == AGREES
        library, _, format = ARCHITECTURES[name]
        print(f"{name:18}{library:14}{format:13}{result}", flush=True)
    print(f"{agreeing} of {len(names)} agree")
    return agreeing != len(names)


if __name__ == "__main__":
    sys.exit(main())
