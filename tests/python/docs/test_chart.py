"""The README's chart, which `make format` draws."""

import chart
from commands import ROOT


def test_the_chart_shows_the_manuals_figures():
    assert (ROOT / "docs" / "speed.svg").read_text() == chart.draw_manual()
