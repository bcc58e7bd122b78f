"""The manual's fenced examples. A page's blocks run in order, in a folder that has examples/,
build/ and the files of `model_files`.

    python    runs, in a namespace that the page's blocks share
    sh        runs, up to any `sudo` or `pip`; `make` only checks that it has the targets
    console   each command after `$ ` runs, and prints what follows it
    c         statements, which may use the names in C_PROGRAM; no call may fail
    text      what the block before it prints
    no tag    is parsed if it is Graph text, and is otherwise a figure

A comment `prints X` gives part of a block's output. A block that opens with a comment naming a file
is quoted from that file. In output and in quotations, `...` stands for anything.
"""

import contextlib
import doctest
import io
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import language_models
import speech
import tenon
from commands import CC, COMMAND, ROOT, run

# ---- The files that the examples name ----


class Activation(nn.Module):
    """Takes a float32 matrix of any sizes, and returns one of the same."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.gelu(x) * self.scale

    @torch.jit.export
    def reset_states(self) -> None:
        pass


class Embedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 8)

    def forward(self, ids: Tensor) -> Tensor:
        return self.table(ids)

    @torch.jit.export
    def prefill(self, ids: Tensor) -> Tensor:
        return self.table(ids).sum(1)

    @torch.jit.export
    def step(self, ids: Tensor) -> Tensor:
        return self.table(ids)


class Encoder(Embedding):
    def forward(self, batch):
        return self.table(batch["ids"]) * batch["mask"][..., None]


@pytest.fixture(scope="module")
def model_files(tmp_path_factory):
    x, ids = torch.randn(4, 64), torch.ones(1, 5, dtype=torch.int64)
    rows, columns = torch.export.dims("rows", "columns")
    exports = {
        "model.pt2": (Activation(), x, [{0: rows, 1: columns}]),
        "minilm.pt2": (Embedding(), ids, [{1: columns}]),
        "encoder.pt2": (Encoder(), {"ids": ids, "mask": ids > 0}, None),
    }
    folder = tmp_path_factory.mktemp("model_files")
    for name, (module, argument, shapes) in exports.items():
        program = torch.export.export(module, (argument,), dynamic_shapes=shapes)
        torch.export.save(program, folder / name)
    torch.jit.script(Activation()).save(folder / "model.pt")
    torch.jit.script(Embedding()).save(folder / "decoder.pt")
    for suffix in "jit", "onnx":
        shutil.copy(speech.model_file(suffix), folder)
    # `from_pretrained` takes a folder of a model's name before it asks the hub.
    for part in language_models.model(), language_models.tokenizer():
        part.save_pretrained(folder / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    for name, array in {"x": x, "ids": ids, "mask": ids > 0, "chunk": torch.zeros(1, 512)}.items():
        np.save(folder / name, array)
    return folder


# ---- Comparing output ----

# What depends on the machine or the moment.
VARYING = re.compile(
    r"""
      \d[\d.]* (\ [num]?s\b | % | x(?=\ \())   # times, shares and speed-ups
    | (?<=\.\d{4}) \d*                         # digits that a fused multiply-add can change
    | (?<=largest\ difference\ ) \S+
    | (?<=compiled,\ ) \d+ (?=\ bytes)         # the size of machine code
    | (?:x86-64-v\d | aarch64) (?:-\w+)?
    | ^ (cpu | threads | code\ generator | build | disk\ cache): .*
    """,
    re.VERBOSE | re.MULTILINE,
)


def matches(pattern, text):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(pattern, text, flags)


def assert_shown(shown, printed):
    agree = matches(VARYING.sub("#", shown), VARYING.sub("#", printed))
    assert agree, f"shown:\n{shown}\nprinted:\n{printed}"


# ---- Running each language ----

SHELL_PRELUDE = """set -e -o pipefail
make() { command make --dry-run --directory "$ROOT" "$@" >/dev/null; }
"""

C_PROGRAM = """#include <tenon.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tenon_status checked(tenon_status status, const char *name) {{
    if (status != TENON_OK) {{
        fprintf(stderr, "%s: %s\\n", name, tenon_last_error());
        exit(1);
    }}
    return status;
}}
{checks}

tenon_model *model;
tenon_instance *instance;
tenon_value *buffer;
tenon_bundle *bundle;
tenon_profile *profile;
char *text;
void *stream;
int64_t sizes[] = {{4, 64}}, ids[4 * 64];
float x[4 * 64], y[4 * 64];

{definitions}

int main(void) {{
    {setup}
    {{
{statements}
    }}
}}
"""
C_DEFINITIONS = re.compile(r"^#include .*?$|^static [^;=]*\{$.*?^\}$", re.MULTILINE | re.DOTALL)
C_MODEL = 'tenon_model_load("model.pt", NULL, &model);'
C_INSTANCE = """tenon_instance_create(model, &instance);
    tenon_value_load_npy(tenon_instance_argument(instance, 0), "x.npy");"""


def run_python(code, namespace):
    # Tracebacks and TorchScript both need the source in a file.
    file = Path(f"example_{len(list(Path().glob('example_*.py')))}.py").resolve()
    file.write_text(code)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, file, "exec"), namespace)
    return printed.getvalue()


def run_shell(code):
    """What installs Tenon is left to test_embedding.py and `make test-install`."""
    code = re.split(r"^.*\b(?:sudo|pip) ", code, flags=re.MULTILINE)[0]
    path = os.pathsep.join(
        [str(COMMAND.parent), os.path.dirname(sys.executable), *os.get_exec_path()]
    )
    return run("bash", "-c", SHELL_PRELUDE + code, PATH=path, ROOT=str(ROOT))


def run_console(code):
    before, *pieces = re.split(r"^\$ ((?:.*\\\n)*.*)\n", code, flags=re.MULTILINE)
    assert not before, "a console block starts with `$ `"
    for command, shown in zip(pieces[::2], pieces[1::2], strict=True):
        printed = run_shell(command)
        if shown:
            assert_shown(shown, printed)


def run_c(code):
    header = (ROOT / "include" / "tenon.h").read_text()
    fallible = re.findall(r"^TENON_API tenon_status (\w+)", header, re.MULTILINE)
    checks = [f'#define {name}(...) checked({name}(__VA_ARGS__), "{name}")' for name in fallible]
    Path("example.c").write_text(
        C_PROGRAM.format(
            checks="\n".join(checks),
            definitions="\n".join(C_DEFINITIONS.findall(code)),
            # Operators are registered, and bundles chosen, before a model's first instance.
            setup=C_MODEL + C_INSTANCE * (bool(re.search(r"\binstance\b", code))),
            statements=C_DEFINITIONS.sub("", code),
        )
    )
    flags = ["-Wall", "-Werror", "-Wno-unused-variable", f"-I{ROOT}/include", "-Lbuild"]
    run(CC, *flags, "example.c", "-ltenon", "-o", "example")
    needs_a_gpu = "TENON_CUDA(" in code
    return "" if needs_a_gpu else run("./example", LD_LIBRARY_PATH="build")


# ---- Pages ----


class Block(NamedTuple):
    line: int
    language: str
    code: str


def blocks_of(text):
    for fence in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```$", text, re.MULTILINE | re.DOTALL):
        code = textwrap.dedent(fence[3])
        if language := fence[2] or ("graph" if code.startswith("graph(") else ""):
            yield Block(text.count("\n", 0, fence.start()) + 1, language, code)


def check_block(block, namespace, printed_before):
    """Returns what the block printed."""
    if quotation := re.fullmatch(r"(?:#|//) (\S+/\S+)\n(.*)", block.code, re.DOTALL):
        pattern = re.sub(r"(#|//) \.\.\.", "...", quotation[2])
        assert matches(f"...{pattern}...", (ROOT / quotation[1]).read_text()), "misquoted"
        return ""
    printed = ""
    match block.language:
        case "python":
            printed = run_python(block.code, namespace)
        case "sh":
            printed = run_shell(block.code)
        case "c":
            printed = run_c(block.code)
        case "console":
            run_console(block.code)
        case "graph":
            tenon.parse(block.code)
        case "text":
            assert_shown(block.code, printed_before)
        case _:
            raise AssertionError(f"nothing runs a block of {block.language}")
    for shown in re.findall(r"(?:#|//) prints (.*)", block.code):
        assert_shown(f"...{shown}...", printed)
    return printed


def check_page(text):
    namespace, printed = {"__name__": "example"}, ""
    for block in blocks_of(text):
        try:
            printed = check_block(block, namespace, printed)
        except Exception as error:
            error.add_note(f"in the example at line {block.line}")
            raise


@pytest.fixture(autouse=True)
def in_readers_folder(model_files, tmp_path, monkeypatch):
    shutil.copytree(model_files, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "build").symlink_to(COMMAND.parent)
    monkeypatch.chdir(tmp_path)


PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks_of(page.read_text()))], ids=lambda page: page.name
)
def test_the_examples_of_a_page(page):
    check_page(page.read_text())


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```python\nprint(1)  # prints 2\n```", "shown"),
        ("```python\nprint(1)\n```\n```text\n2\n```", "shown"),
        ("```python\n# tests/python/support/oracle.py\nimport nothing\n```", "misquoted"),
        ("```sh\ntenon run missing.pt2\ntrue\n```", "missing.pt2"),
        ("```sh\nmake nothing\n```", "nothing"),
        ("```console\n$ tenon info model.pt2\ninputs: 7\n```", "shown"),
        ('```c\ntenon_model_load("missing.pt2", NULL, &model);\n```', "missing.pt2"),
        ("```\ngraph(%x):\n  return (%y)\n```", "%y"),
        ("```py\n1\n```", "nothing runs"),
    ],
    ids=["comment", "text", "quotation", "sh", "make", "console", "c", "graph", "language"],
)
def test_a_wrong_example_fails(page, complaint):
    with pytest.raises((AssertionError, tenon.GraphSyntaxError), match=complaint):
        check_page(page)
