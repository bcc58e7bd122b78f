"""Very deep graphs give eager's results, on a small stack and in memory that is linear in them."""

import pytest

from deep_graphs import SHAPES, checked_run


@pytest.mark.parametrize("nodes", [10_000, pytest.param(100_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", SHAPES)
def test_deep_graph(name, nodes):
    checked_run(name, nodes)
