"""No name in a model reaches generated code, a path, Graph text or a terminal as it stands."""

import json
import os
import re
import subprocess
import unicodedata
from pathlib import Path

import pytest
import torch

import tenon
from commands import COMMAND, ROOT, in_scratch_directory  # noqa: F401
from exported_files import PROGRAM, edited, entries_of, zipped

MARK = b"EVIL"
TEXT = MARK + b"\"'\\ */ ../../%s%n{0}\x1b[2J\x7f\xc2\x9b\r\n  %z : Tensor = x::y() # f.py:1:0"
# The second and third look like letters to a careless decoder: an overlong one, and a surrogate.
NOT_UTF8 = b"\xff\xe0\x83\xa9\xed\xa0\x80"
NAME = TEXT + NOT_UTF8
# What a pickle's GLOBAL, or a file's name, can hold of that.
FOLDER = NAME.replace(b"\n", b"").replace(b".", b"").replace(b"/", b"")
FILE = NAME.replace(b"/", b"")


def fixture(name):
    return (ROOT / "tests" / "models" / name).read_bytes()


def quoted(name):
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in name)


def graph_text(is_hostile):
    word, text, raw = (MARK, quoted(NAME), b"\x1b[2J\xc2\x9b") if is_hostile else (b"x", b'""', b"")
    return b"""graph(%%%s : Tensor):
  %%text : str = prim::Constant[value=%s]()
  %%y : Tensor = aten::relu[%s=Tag("%s")](%%%s) # */ ../%s%s.py:1:0
  return (%%y, %%text)
""" % (word, text, word, raw, word, word, raw)


def export(is_hostile):
    """Names its input, weights, values and source file so."""
    name = TEXT.decode() if is_hostile else "plain"

    def renamed(value):
        if isinstance(value, dict):
            return {renamed(key): renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return name + value if value in ("x", "weight", "peak", "sum_1") else value

    def edit(program):
        path = name.replace('"', "").partition("\r")[0]
        for node in program["graph_module"]["graph"]["nodes"]:
            node["metadata"]["stack_trace"] = f'File "{path}", line 3'

    entries = entries_of(edited(fixture("running.pt2"), PROGRAM, edit))
    for entry, content in entries.items():
        if entry.endswith(".json"):
            entries[entry] = json.dumps(renamed(json.loads(content)))
    return zipped(entries, root=name.replace("/", "") + "/")


def torchscript(is_hostile):
    """Names a weight, a key of its result and the entry with its code so."""
    name, folder = (NAME, FOLDER) if is_hostile else (b"plain", b"plain")
    entries = entries_of(fixture("running.pt"))
    code = entries.pop("code/__torch__.py")
    code = code.replace(b"  weight : Tensor", b'  __annotations__["weight"] = Tensor')
    code = code.replace(b"self.weight", b'getattr(self, "weight")')
    code = re.sub(b'"weight"|"sums"', lambda _: quoted(name), code)
    pickled = entries["data.pkl"].replace(b"__torch__\n", b"__torch__." + folder + b"\n")
    entries["data.pkl"] = pickled.replace(b"\6\0\0\0weight", len(name).to_bytes(4, "little") + name)
    # Python's zipfile writes only names that are text.
    blank = "@" * len(folder)
    file = zipped(entries | {f"code/__torch__/{blank}.py": code})
    return file.replace(blank.encode(), folder)


each_format = pytest.mark.parametrize("make", [graph_text, export, torchscript])


def command(*words, status=0, **environment):
    """All that it prints, which must be text with no control characters, and its perf map."""
    variables = os.environ | {"TENON_PERF_MAP": "1"} | environment
    pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([COMMAND, *words], env=variables, **pipe) as process:
        try:
            output = process.communicate(timeout=60)[0].decode()
        finally:
            process.kill()
    perf_map = Path(f"/tmp/perf-{process.pid}.map")
    lines = perf_map.read_bytes().splitlines() if perf_map.exists() else []
    perf_map.unlink(missing_ok=True)
    assert process.returncode == status, output
    assert {c for c in output if unicodedata.category(c) == "Cc"} <= {"\n"}, output
    return output, sorted(line.split(b" ", 2)[2] for line in lines)


@each_format
def test_names_change_no_code_and_no_path(make, tmp_path, monkeypatch):
    def traces(is_hostile):
        folder = tmp_path / str(is_hostile) / "a" / "b"
        folder.mkdir(parents=True)
        monkeypatch.chdir(folder)
        path = Path(os.fsdecode(FILE if is_hostile else b"plain"))
        path.write_bytes(make(is_hostile))
        words = ["run", path, "--input", "f32:3x24", "--strict", "--output", "out"]
        cache = {"TENON_CACHE_DIR": "cache", "TENON_CACHE_MIB": "16"}
        output, symbols = command(*words, TENON_DUMP="llvm", **cache)
        path.unlink()
        code = sorted(re.findall(r"^; ---- llvm\n.*?\n\n(?=; ---- |out/)", output, re.M | re.S))
        root = folder.parents[1]
        return code, symbols, sorted(str(file.relative_to(root)) for file in root.rglob("*"))

    code, symbols, paths = traces(True)
    assert code and symbols and "a/b/out/0.npy" in paths and len(paths) > 6
    assert (code, symbols, paths) == traces(False)


@each_format
def test_names_are_escaped_in_reports(make):
    path = Path(os.fsdecode(FILE))
    path.write_bytes(make(True))
    good = ["--input", "f32:3x24"]
    for words, status in [
        (["info", path], 0),
        (["explain", path, *good], 0),
        (["explain", path, *good, "--code", "--picture"], 0),
        (["bench", path, *good, "--rounds", "1"], 0),
        (["run", path, "--input", "true"], 1),
    ]:
        assert MARK.decode() in command(*words, status=status, TENON_DUMP="graph")[0]


@each_format
def test_names_add_nothing_to_printed_graphs(make):
    path = Path(os.fsdecode(FILE))
    path.write_bytes(make(True))

    def operators(model):
        return re.findall(r"^ *(?:%[^=\n]*= )?(\w+::\w+)", str(tenon.parse(str(model))), re.M)

    hostile, plain = tenon.load(path), tenon.load(make(False))
    assert operators(hostile) == operators(plain) != []
    x = torch.ones(3, 24)
    torch.testing.assert_close(hostile(x)[0], plain(x)[0])


def test_a_refused_guard_is_escaped():
    def edit(program):
        program["guards_code"] = [TEXT.decode()]

    Path("guarded.pt2").write_bytes(edited(fixture("running.pt2"), PROGRAM, edit))
    assert MARK.decode() in command("info", "guarded.pt2", status=1)[0]


@pytest.mark.parametrize("name", ["aten.relu */ x", "aten.relu\n", "9.relu", "aten.9", ".relu"])
def test_an_exports_operator_must_be_words(name):
    def edit(program):
        program["graph_module"]["graph"]["nodes"][0]["target"] = f"torch.ops.{name}.default"

    with pytest.raises(tenon.GraphSyntaxError, match="is not the name of an operator"):
        tenon.load(edited(fixture("running.pt2"), PROGRAM, edit))


@pytest.mark.parametrize("name", [b"torch.", b"torch.9", b"ops..sum", b"ops.9.sum"])
def test_a_scripts_operator_must_be_words(name):
    entries = entries_of(fixture("running.pt"))
    entries["code/__torch__.py"] = entries["code/__torch__.py"].replace(b"torch.sum", name)
    model = tenon.load(zipped(entries))
    assert "prim::RaiseException" in str(tenon.parse(str(model)))
    with pytest.raises(Exception, match="is not the name of an operator"):
        model(torch.ones(3, 24))


@pytest.mark.parametrize("word", ["return", "block0", "with", "graph"])
def test_an_operator_may_start_with_a_keyword(word):
    printed = str(tenon.parse(f"graph():\n  a::b()\n  = {word}::c()\n  return ()"))
    assert f"  {word}::c()\n" in printed
    assert str(tenon.parse(printed)) == printed
