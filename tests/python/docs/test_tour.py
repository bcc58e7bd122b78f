"""The listings in docs/tour.md are real dumps. TENON_UPDATE_EXPECTED=1 writes them anew."""

import os
import re
import sys

from commands import ROOT, run

TOUR = ROOT / "docs" / "tour.md"
LISTING = re.compile(r"^```\n; ---- (\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# A bundle has code for the level that it names, whatever this CPU is, and widened code as well.
BUNDLE_THE_GRAPH = """
import sys, numpy, tenon
arguments = tuple(numpy.ones(sizes, "float32") for sizes in {sizes})
tenon.parse(sys.argv[1]).save_bundle("tour.tenon", [arguments], cpus=["x86-64-v3"])
"""


def dumps_of(script, *arguments, stages):
    """Each stage's dumps, in the order in which they were printed."""
    command = ["bash", "-c", '"$@" 2>&1', "-", sys.executable, script, *arguments]
    _, *pieces = re.split(r"^; ---- (\w+)\n", run(*command, TENON_DUMP=stages), flags=re.MULTILINE)
    dumps = {}
    for stage, text in zip(pieces[::2], pieces[1::2], strict=True):
        dumps.setdefault(stage, []).append(text)
    return dumps


def first_of_each_kind(llvm):
    found = {}
    for line in llvm.splitlines():
        if kind := re.match(r" +(?:%\w+ = )?(load|f\w+|select|call|store)\b.* x float>", line):
            found.setdefault(kind[1], line.strip() + "\n")
    return "".join(found.values())


def test_the_tour_shows_the_real_dumps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = TOUR.read_text()
    example = re.search(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[1]
    sizes = [tuple(map(int, x.split(","))) for x in re.findall(r"randn\((.*?)\)", example)]
    (tmp_path / "tour.py").write_text(example)
    (tmp_path / "bundle.py").write_text(BUNDLE_THE_GRAPH.format(sizes=sizes))

    [graph] = dumps_of("tour.py", stages="graph")["graph"]
    dumps = dumps_of("bundle.py", graph, stages="all")
    shown = {stage: texts[0] for stage, texts in dumps.items()} | {
        "graph": graph,
        "schedule": "".join(dumps["schedule"][:2]),
        # The softmax is the last of the exact routines, and the last kernel.
        "llvm": first_of_each_kind(dumps["llvm"][2]),
        "widened": dumps["widened"][-1],
    }

    assert len(LISTING.findall(page)) == 8
    fresh = LISTING.sub(lambda old: f"```\n; ---- {old[1]}\n{shown[old[1]]}```", page)
    if os.environ.get("TENON_UPDATE_EXPECTED"):
        TOUR.write_text(page := fresh)
    assert page == fresh
