"""What `explain` says, and gives on request: code, and pictures, which Graphviz itself reads."""

import html
import json
import subprocess

import pytest
import torch

import tenon
from commands import GELU
from commands import tenon as command


def read(picture):
    """Each box's label, and the arrows between labels."""
    drawn = subprocess.run(
        ["dot", "-Tjson0"], input=picture, capture_output=True, text=True, check=True
    )
    assert not drawn.stderr
    graph = json.loads(drawn.stdout)
    labels = [" ".join(box["label"].replace("\\l", " ").split()) for box in graph["objects"]]
    names = [label.partition(",")[0] for label in labels]
    return labels, {(names[edge["tail"]], names[edge["head"]]) for edge in graph.get("edges", [])}


def arrows(function, *args, **options):
    return read(tenon.explain(tenon.jit(function, **options), *args, picture=True))[1]


def test_a_value_that_several_kernels_compute_is_saved_once():
    def function(x):
        y = x * 2
        return y.sum(0), y.amax(1), y.amin()

    text = tenon.explain(function, torch.randn(512, 512))
    assert text.endswith(", 2048 KiB of memory traffic saved\n") and "kernel 2" in text


def test_moving_a_bias_to_the_next_kernel_saves_nothing():
    def function(x, w, bias):
        return torch.nn.functional.linear(x, w, bias).softmax(0)

    x = torch.randn(256, 1024)
    text = tenon.explain(function, x, x.clone(), torch.randn(256))
    assert text.endswith("2 kernels, 0 host operators, 0 bytes of memory traffic saved\n")


def test_what_the_host_needs_is_not_called_a_result():
    text = tenon.explain(lambda x: torch.special.airy_ai(x * 2), torch.randn(64))
    assert "from aten::mul, which is needed after fusion stops" in text


@torch.no_grad()
def test_stock_modules_under_torch_compile_have_source_lines():
    model = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.GELU())
    text = tenon.explain(torch.compile(model, backend="tenon"), torch.randn(2, 64))
    assert "    linear.py:" in text and "    activation.py:" in text


def test_a_picture_follows_values_through_the_host():
    def function(x, w):
        y = (x @ w).softmax(1)
        return torch.special.airy_ai(y) + x, y

    host = "host aten::special_airy_ai"
    assert arrows(function, torch.randn(64, 64), torch.randn(64, 64)) == {
        *[("x", "kernel 1"), ("w", "kernel 1"), ("kernel 1", "kernel 2"), ("kernel 2", host)],
        *[(host, "kernel 3"), ("x", "kernel 3")],
        *[("kernel 3", "result 0"), ("kernel 2", "result 1")],
    }


def test_a_picture_follows_writes_and_plain_c():
    def function(cache, x):
        cache[1] = x.exp()
        return cache.sort().values

    sort = "plain C aten::sort"
    assert arrows(function, torch.zeros(4, 64), torch.randn(64), strict=True) == {
        *[("cache", "kernel 1"), ("x", "kernel 1")],
        *[("cache", sort), ("kernel 1", sort), (sort, "result")],
    }


def test_the_pieces_of_a_cat_do_not_depend_on_each_other():
    def function(x, w, v):
        return torch.cat([x @ w, w @ v])

    found = arrows(function, torch.randn(40, 64), torch.randn(64, 64), torch.randn(64, 64))
    assert {tail for tail, head in found if head == "result"} == {"kernel 1", "kernel 2"}
    assert all(head == "result" for tail, head in found if tail.startswith("kernel"))


def test_a_notebook_draws_each_graph():
    def function(x):
        x = x.exp()
        torch._dynamo.graph_break()
        return x.tanh()

    picture = tenon.explain(torch.compile(function, backend="tenon"), torch.ones(9), picture=True)
    first, second = picture._repr_html_().split("</svg>\n<svg")
    assert first.startswith("<svg") and "aten::exp" in first and "aten::tanh" in second


def test_a_notebook_without_graphviz_says_so(monkeypatch):
    picture = tenon.explain(torch.exp, torch.ones(9), picture=True)
    monkeypatch.setenv("PATH", "")
    assert "Install Graphviz" in picture._repr_html_()


def test_a_users_text_stays_text_in_a_picture():
    place = '<script>&lt;\\N"]; x [label="y.py:1:0'
    graph = tenon.parse(
        f"graph(%x : Tensor):\n %y : Tensor = aten::exp(%x) # {place}\n return (%y)"
    )
    picture = tenon.explain(graph, torch.ones(9), picture=True)
    assert read(picture)[0] == ["kernel 1, 9 elements aten::exp", "x", "result"]
    assert "<script>" not in picture._repr_html_()
    assert place.replace("\\", "/") in html.unescape(picture._repr_html_())


def test_code_is_listed_once_for_each_routine():
    def function(x, w):
        return (x @ w).relu() @ w

    args = torch.randn(48, 64), torch.randn(64, 64)
    brief, full = (tenon.explain(function, *args, code=code) for code in (False, True))
    assert set(brief.splitlines()) < set(full.splitlines())
    assert ", a microkernel\n" in full and ", as above\n" in full and "\t" not in full
    routines = [part for part in full.split("    routine ")[1:] if ", as above\n" not in part]
    assert len(routines) > 1 and all("|         ret" in routine for routine in routines)


def test_an_explanation_shows_its_lines_at_a_prompt():
    text = tenon.explain(torch.exp, torch.ones(9))
    assert repr(text) == text


def test_the_command_prints_code_and_pictures():
    assert "|         ret" in command("explain", GELU, "--code").stdout
    picture = command("explain", GELU, "--picture", "--code").stdout
    assert read(picture)[1] == {("x", "kernel 1"), ("kernel 1", "result")}


def test_code_from_a_bundle_cannot_be_listed_without_llvm(tmp_path):
    bundle = tmp_path / "gelu.tenon"
    command("compile", GELU, "-o", bundle)
    done = command("explain", GELU, "--code", "--strict", "--bundle", bundle, TENON_LLVM="/none")
    assert "routine 1\n" in done.stdout and "libllvm" in done.stdout


@pytest.mark.parametrize("freeze", [True, False])
def test_it_describes_the_widened_kernels_that_run(freeze):
    square = tenon.parse(
        "graph(%x : Tensor):\n  %y : Tensor = aten::mul(%x, %x)\n  return (%y)", freeze=freeze
    )
    for count in range(5, 9):
        square(torch.ones(count))
    assert ", widened" in tenon.explain(square, torch.ones(9))
