"""Random programs give exactly eager's results. RANDOM_PROGRAMS=first:last runs other seeds."""

import os

import pytest

from oracle import check, environment
from random_programs import Program

SEEDS = range(*map(int, os.environ.get("RANDOM_PROGRAMS", "0:300").split(":")))
WAYS = [{}, {}, {}, {"TENON_TARGET": "interpreter"}, {"TENON_CPU": "x86-64-v2"}]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    program = Program(seed)
    fn = program.function()
    print(program.source, *((x.dtype, x.shape, x.stride()) for x in program.args), sep="\n")
    with environment(**WAYS[seed % len(WAYS)]):
        check(fn, *program.args, exact=True, fuse=seed % 11 != 0)
