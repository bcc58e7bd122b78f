"""Speed-ups as SVG: a bar for each group's geomean, and a dot for each workload.

`python -m bench.chart` prints the README's chart, whose figures are those of docs/performance.md.
"""

import html
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# ---- Drawing ----

WIDTH, LABEL_WIDTH, LINE_HEIGHT, TOP = 860, 400, 26, 52
PIXELS_FOR_DOUBLE = 68
TICKS = (0.5, 1, 2, 4, 8, 16, 32)
STYLE = (
    "text{font:14px sans-serif;fill:#24292f}line{stroke:#d0d7de}"
    ".gain{fill:#9cc7f0}.loss{fill:#f2b28c}circle{fill:#0b4a86;fill-opacity:.65}"
)


def _x(ratio: float) -> int:
    """The scale is logarithmic."""
    return LABEL_WIDTH + 30 + round(PIXELS_FOR_DOUBLE * math.log2(ratio / TICKS[0]))


def _text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


def _line(y: int, label: str, ratios: Sequence[float]) -> Iterator[str]:
    mean = statistics.geometric_mean(ratios)
    left, right = sorted((_x(1), _x(mean)))
    kind = "gain" if mean >= 1 else "loss"
    yield _text(12, y + 5, "start", label)
    yield _text(LABEL_WIDTH + 12, y + 5, "end", f"{mean:.2f}x")
    yield f'<rect class="{kind}" x="{left}" y="{y - 9}" width="{right - left}" height="18"/>'
    for ratio in ratios:
        yield f'<circle cx="{_x(ratio)}" cy="{y}" r="3.5"/>'


def draw(groups: Mapping[str, Sequence[float]], machine: str) -> str:
    bottom = TOP + LINE_HEIGHT * len(groups) - LINE_HEIGHT // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 54}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>',
        _text(12, 22, "start", "Speed-up over the fastest peer: geomean, and each workload"),
        _text(12, bottom + 42, "start", machine),
    ]
    for tick in TICKS:
        parts.append(f'<line x1="{_x(tick)}" x2="{_x(tick)}" y1="{TOP - 14}" y2="{bottom}"/>')
        parts.append(_text(_x(tick), bottom + 18, "middle", f"{tick}x"))
    for index, (label, ratios) in enumerate(groups.items()):
        parts += _line(TOP + index * LINE_HEIGHT, label, ratios)
    return "\n".join([*parts, "</svg>\n"])


# ---- The manual's figures ----

MANUAL = Path(__file__).parents[1] / "docs" / "performance.md"


class Group(NamedTuple):
    label: str
    section: str
    columns: str  # with | between them, where each is for one peer
    rows: slice = slice(None)  # among the rows of workloads that have a ratio there


GROUPS = [
    Group("fused kernels, tiny", "Kernels", "Tiny"),
    Group("fused kernels, in the cache", "Kernels", "Cache"),
    Group("fused kernels, in memory, all with huge pages", "Kernels", "Huge pages for all"),
    Group("small models *", "Models", "Over it", slice(4)),
    Group("large models *", "Models", "Over it", slice(4, None)),
    Group("batches, long inputs, large images *", "Serving", "Over it"),
    Group("int8 models *", "Quantised and 16-bit models", "Over it", slice(4)),
    Group("bfloat16 models *", "Quantised and 16-bit models", "Over it", slice(4, None)),
    Group("decoding in bfloat16, int8, int4 *", "Quantised and 16-bit models", "Over llama.cpp"),
    Group("a long prompt, and later tokens, in int4", "Generation", "Over it", slice(2)),
    Group("from opening that file to the first token", "Generation", "Over it", slice(2, None)),
    Group("Hugging Face generate and encode, over eager", "Generation", "Speed-up"),
    Group("over ONNX Runtime: a warm call", "ONNX files", "A warm call"),
    Group("over ONNX Runtime: loading, and a first result", "ONNX files", "Load and first result"),
    Group(
        "over ONNX Runtime: a sentence of a new length", "ONNX files", "A sentence of a new length"
    ),
    Group("a step of training *", "Training", "Over eager|Over Inductor"),
]


def _ratios(manual: str, group: Group) -> list[float]:
    """A cell with two ratios has that for one thread first."""
    section = manual.partition(f"\n## {group.section}\n")[2].partition("\n## ")[0]
    ratios = []
    for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        names, _, *rows = ([x.strip() for x in line.split("|")] for line in table.splitlines())
        places = [names.index(name) for name in group.columns.split("|") if name in names]
        for row in rows:
            cells = [row[place] for place in places if row[place] and "geomean" not in row[1]]
            if cells:
                ratios.append(min(float(cell.partition("x")[0]) for cell in cells))
    return ratios[group.rows]


def draw_manual() -> str:
    manual = MANUAL.read_text()
    groups = {group.label: _ratios(manual, group) for group in GROUPS}
    return draw(groups, "One thread of an AMD EPYC: Zen 5 where marked *, and otherwise Zen 3")


if __name__ == "__main__":
    print(draw_manual(), end="")
