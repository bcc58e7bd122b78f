"""Files name some arguments and leave out others, so each row of the operator table must have the
parameter names, order and defaults of PyTorch's own schema."""

import ast
import re
from collections import defaultdict, namedtuple

import pytest
import torch

import tenon

Parameter = namedtuple("Parameter", "kinds names default is_keyword_only")
REQUIRED = object()
NUMBERS = {"bool", "int", "float"}
KINDS = {
    **dict.fromkeys(["Tensor", "Mask"], frozenset({"Tensor"})),
    **dict.fromkeys(["Scalar", "float", "Number"], NUMBERS),
    "Operand": {"Tensor", *NUMBERS},
    "Device": {"str"},
    "Generator": set(),
    "list": {"int[]", "float[]", "Tensor[]"},
    "Any": {"Tensor", "int[]", "Tensor[]", "str", "None", *NUMBERS},
}
THEIR_KINDS = {"number": "float", "Device": "str", "Layout": "int", "MemoryFormat": "int"}


def rows_of(name):
    """Tenon lists an operator's rows when none of them takes the arguments."""
    try:
        tenon.parse(
            f'graph(%x : int):\n {name}[keywords="no_such_name"](%x)\n return (%x)', strict=True
        )(1)
    except TypeError as error:
        return [
            parse_row(row)
            for row in re.findall(
                r"\((.*?)\)", str(error).split("Tenon has")[1].split("(and strict")[0]
            )
        ]
    except NotImplementedError:
        return []
    raise AssertionError(name)


def parse_row(text):
    row, is_keyword_only = [], False
    for item in filter(None, text.split(", ")):
        is_keyword_only |= item == "*"
        if item not in ("*", "..."):
            type, names, default = re.fullmatch(r"(\S+) ([\w|]+)(?:=(.*))?", item).groups()
            kinds = set(KINDS.get(type.rstrip("?"), {type.rstrip("?")}))
            kinds |= {"None"} if type.endswith("?") else set()
            default = ast.literal_eval(default.replace(" ", ",")) if default else REQUIRED
            row.append(Parameter(kinds, names.split("|"), default, is_keyword_only))
    return row


def kind_of(argument):
    text = re.sub(r"Optional\[(.*?)\]", r"\1", argument.type.annotation_str)
    return THEIR_KINDS.get(text) or re.sub(r"List\[(.*)\]", r"\1[]", text)


def takes(row, positional, named=None):
    """Graph text names no arguments; a file has a list of them, which may be empty."""
    given = dict(enumerate(positional))
    for argument in named or []:
        places = [i for i, parameter in enumerate(row) if argument.name in parameter.names]
        if not places or places[0] in given:
            return False
        given[places[0]] = argument
    is_complete = named is None and len(positional) == len(row)
    return len(positional) <= len(row) and all(
        kind_of(given[i]) in parameter.kinds
        and (is_complete or i >= len(positional) or not parameter.is_keyword_only)
        if i in given
        else parameter.default is not REQUIRED
        for i, parameter in enumerate(row)
    )


def same_default(ours, theirs, name):
    """A list of equal ints may be written as one. Pooling reads [] as no padding or dilation."""
    if isinstance(theirs, list) and len(set(theirs)) == 1:
        return ours == theirs[0] or (ours == [] and name in ("padding", "dilation"))
    return ours == theirs


def faults_of(schema, rows):
    arguments = schema.arguments
    row = next((row for row in rows if takes(row, arguments)), None)
    if row is None:
        return
    for argument, parameter in zip(arguments, row, strict=False):
        if argument.name not in parameter.names:
            yield f"{argument.name} is called {parameter.names}"
        default = argument.default_value if argument.has_default_value() else parameter.default
        if not same_default(parameter.default, default, argument.name):
            yield f"{argument.name} has another default"
    # Each shorter call that a file may have must find a row that reads it in the same way.
    named = [argument for argument in arguments if argument.kwarg_only]
    needed = [argument for argument in named if not argument.has_default_value()]
    for count in range(len(arguments) - len(named) + 1):
        if all(x.has_default_value() or x.kwarg_only for x in arguments[count:]):
            for keywords in (needed, named):
                found = next((r for r in rows if takes(r, arguments[:count], keywords)), [])
                if len(found) < count or any(
                    x.name not in p.names for x, p in zip(arguments[:count], found, strict=False)
                ):
                    yield f"a call with {count} arguments and {len(keywords)} keywords is misread"


def test_rows_have_the_names_and_defaults_of_pytorchs_schemas():
    schemas = defaultdict(list)
    for schema in torch._C._jit_get_all_schemas():
        overload = f"{schema.name}.{schema.overload_name}".rstrip(".")
        is_plain = not any(x.is_out or x.name == "names" for x in schema.arguments)
        if (
            schema.name.startswith("aten::")
            and is_plain
            and torch._C._dispatch_has_kernel(overload)
        ):
            schemas[schema.name].append(schema)
    rows = {name: rows_of(name) for name in schemas}
    assert sum(map(bool, rows.values())) > 500
    faults = {
        f"{schema}: {fault}"
        for name in schemas
        for schema in schemas[name]
        for fault in faults_of(schema, rows[name])
    }
    assert not faults, "\n".join(sorted(faults))


def call(operator, keywords, *args):
    names = ", ".join(f"%a{i} : Any" for i in range(len(args)))
    inputs = names.replace(" : Any", "")
    text = f'graph({names}):\n %y = aten::{operator}[keywords="{keywords}"]({inputs})\n return (%y)'
    return tenon.parse(text, strict=True)(*args)


def test_arguments_by_name():
    x, y = torch.randn(2, 3), torch.randn(2, 3)
    for actual, expected in [
        (call("add", "alpha", x, y, 2), x + 2 * y),
        (call("sub", "other self", x, y), y - x),
        (call("sum", "dtype", x, [1], 7), x.sum(1, dtype=torch.float64)),
        (call("prod", "", x, 1), x.prod(1)),
        (call("prod", "dtype", x, 7), x.prod(dtype=torch.float64)),
        (call("clamp", "max", x, 0.25), x.clamp(max=0.25)),
        (call("var", "unbiased", x, [1], False), x.var(1, unbiased=False)),
        (call("arange", "", 2, 7), torch.arange(2, 7)),
        (call("arange", "device dtype", 4, "cpu", 6), torch.arange(4.0)),
        (call("cat", "dim tensors", 1, [x] * 40), torch.cat([x] * 40, 1)),
    ]:
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("keywords", ["beta", "self", "alpha alpha", "a b c d", "alpha|other"])
def test_a_wrong_name_is_refused(keywords):
    with pytest.raises(TypeError, match="no overload takes"):
        call("add", keywords, torch.ones(1), torch.ones(1), 2)
