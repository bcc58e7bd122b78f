"""A lowering reads its arguments by name, and a name that its row lacks is a broken invariant. Many
rows share a lowering, and a run takes only some branches, so this reads the source instead: it
follows each row's lowering through the functions that take the call, and checks every name."""

import re
import subprocess
from collections import defaultdict

import pytest

from commands import ROOT

SOURCES = sorted((ROOT / "src" / "ops").rglob("*.c"))
TAKES_CALL = re.compile(
    r"^(static )?\w[\w *]*?(\w+)\([^;{]*Call \*c\b[^;{]*\{(.*?)^\}", re.M | re.S
)
PASSES_CALL = re.compile(r"(\w+)\(\s*(?:b,\s+)?c[,)]")
NAME = re.compile(r'(?<!name_has\()(?<!is_operator\()\bc,\s+"([\w|?]+)"')
NAME_PART = re.compile(r'name_has\(c, "(\w+)"')
ROW = re.compile(r'\{\s*((?:"[^"]*"\s*)+),([^{}]*)\}')
ARITIES = {"unary": 1, "binary": 2, "ternary": 3}


def rows_in(source):
    """Each row's schema, the names of each of its parameters, and its fields."""
    if not re.search(r"^const Operator \w+\[\]", source.read_text(), re.M):
        return
    command = ["cc", "-E", "-P", f"-I{ROOT / 'src'}", f"-I{ROOT / 'include'}", source]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for literals, fields in ROW.findall(text[text.rindex("const Operator ") :]):
        schema = "".join(re.findall(r'"([^"]*)"', literals))
        parameters = re.findall(r" ([\w|]+)(?:=[^,]*)?[,)]", schema)
        yield schema, [x.split("|") for x in parameters], dict(re.findall(r"(\w+) = (\w+)", fields))


@pytest.fixture(scope="module")
def rows():
    found = [(source, *row) for source in SOURCES for row in rows_in(source)]
    assert sum(len(schema.split("(")[0].split("|")) for _, schema, _, _ in found) > 750
    return found


@pytest.fixture(scope="module")
def functions():
    return {
        (source if is_static else None, name): (source, body)
        for source in SOURCES
        for is_static, name, body in TAKES_CALL.findall(source.read_text())
    }


def names_reached(functions, source, lowering, pattern=NAME):
    """Each name that the lowering may read, with the function that does."""
    seen, due = set(), [(source, lowering)]
    while due:
        source, name = due.pop()
        key = (source, name) if (source, name) in functions else (None, name)
        if key in functions and key not in seen:
            seen.add(key)
            home, body = functions[key]
            due += [(home, callee) for callee in PASSES_CALL.findall(body)]
            body = re.sub(r'has_parameter\(c, "(\w+)"', r'(c, "\1?"', body)
            yield from ((f"{home.name}: {name}", read) for read in pattern.findall(body))


def test_each_name_that_a_lowering_reads_is_in_its_row(rows, functions):
    faults, is_used = set(), defaultdict(bool)
    for source, schema, parameters, fields in rows:
        lowering = fields.get("lower") or fields.get("lower_value")
        assert not lowering or {(source, lowering), (None, lowering)} & functions.keys(), schema
        own = {name for names in parameters for name in names}
        for function, read in names_reached(functions, source, lowering):
            choices = read.rstrip("?").split("|")
            if not read.endswith("?") and not own.intersection(choices):
                faults.add(f'{function} reads "{read}", which {schema} lacks')
            for choice in choices:
                is_used[function, choice] |= choice in own
    assert len(is_used) > 700
    # A misspelt name would pass unnoticed if it is optional, or one of several.
    spelt = {choice for (_, choice), found in is_used.items() if found}
    faults |= {f'{at} reads "{x}", which no row has' for at, x in is_used if x not in spelt}
    assert not faults, "\n".join(sorted(faults))


def test_each_part_of_a_name_that_a_lowering_asks_for_tells_its_operators_apart(rows, functions):
    answers = defaultdict(set)
    for source, schema, _, fields in rows:
        lowering = fields.get("lower") or fields.get("lower_value")
        for function, part in names_reached(functions, source, lowering, NAME_PART):
            answers[function, part] |= {part in name for name in schema.split("(")[0].split("|")}
    assert len(answers) > 20
    assert [question for question, found in answers.items() if len(found) < 2] == []


def test_each_onnx_operator_that_a_lowering_asks_for_has_a_row(rows):
    known = {name.split(":")[-1] for row in rows for name in row[1].split("(")[0].split("|")}
    text = "".join(source.read_text() for source in SOURCES)
    asked = set(re.findall(r'is_operator\(c, "(\w+)"', text))
    assert len(asked) > 20
    assert asked <= known


def test_a_row_has_the_operands_that_its_lowering_takes(rows):
    for _, schema, parameters, fields in rows:
        assert len(parameters) >= max((ARITIES.get(field, 0) for field in fields), default=0), (
            schema
        )


def test_no_lowering_reads_an_argument_by_number():
    for source in SOURCES:
        if source.parent.name != "table":
            assert not re.search(r"c->(operands|args\.items\[\d)", source.read_text()), source
