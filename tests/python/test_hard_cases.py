"""Kinds of fault that were reported against other fusers."""

import pytest

from hard_cases import CASES
from oracle import check


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, target):
    fn, args = CASES[name][1]()
    check(fn, *args, strict=False)
