"""Random programs give exactly eager's results. RANDOM_PROGRAMS=first:last runs other seeds."""

import os

import pytest
import torch

import tenon
from fences import fenced
from oracle import check, compare, duplicate, environment, threads
from random_programs import LayeredProgram, Program


def seeds(default):
    return range(*map(int, os.environ.get("RANDOM_PROGRAMS", default).split(":")))


WAYS = [{}, {}, {}, {"TENON_TARGET": "interpreter"}, {"TENON_CPU": "x86-64-v2"}]


@pytest.mark.parametrize("seed", seeds("0:300"))
def test_random_program(seed):
    program = Program(seed)
    fn = program.function()
    print(program.source, *((x.dtype, x.shape, x.stride()) for x in program.args), sep="\n")
    with environment(**WAYS[seed % len(WAYS)]):
        check(fn, *program.args, exact=True, fuse=seed % 11 != 0)


@pytest.mark.parametrize("seed", seeds("0:60"))
def test_random_layers(seed):
    program = LayeredProgram(seed)
    fn = program.function()
    tensors = {**dict(zip(program.parameters, program.args, strict=True)), **program.weights}
    print(
        program.source, *((n, x.dtype, x.shape, x.stride()) for n, x in tensors.items()), sep="\n"
    )
    with environment(**WAYS[seed % len(WAYS)]), threads(1 + seed % 3):
        compiled = tenon.jit(fn, strict=True, fuse=seed % 11 != 0, freeze=seed % 4 != 0)
        compare(compiled, fn, program.args, exact=True)
        # Again, with other values in a used slab, and with nothing readable beside the inputs.
        ours = [fenced(x, at_end=seed % 7 > 1, change=torch.neg) for x in program.args]
        theirs = duplicate(ours)
        torch.testing.assert_close(compiled(*ours), fn(*theirs), rtol=0, atol=0)
