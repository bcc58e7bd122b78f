"""The operator table says what each operator writes and aliases. Where it claims to know, it must
say at least what PyTorch's schema does, and what PyTorch is seen to do beyond its schema."""

import subprocess

import pytest
import torch

from commands import COMMAND

TOOL = COMMAND.with_name("operator_list")

# As in src/ops/table/effects.h.
(
    ALIASED,
    ITEMS_ALIASED,
    COLLECTED,
    ITEMS_COLLECTED,
    INSERTED,
    ITEMS_INSERTED,
    WRITTEN,
    WRITTEN_IN_TRAINING,
    EDITED,
) = (1 << bit for bit in range(9))
CHANGES = WRITTEN | WRITTEN_IN_TRAINING | EDITED
SHARES = ALIASED | ITEMS_ALIASED | COLLECTED | ITEMS_COLLECTED | INSERTED | ITEMS_INSERTED

VARIABLES = {
    "TensorType": "Tensor",
    "ListType": "list",
    "IntType": "int",
    "FloatType": "float",
    "NumberType": "float",
    "BoolType": "bool",
    "StringType": "str",
}


def effects_of(nodes):
    """For each node, a set of bits for each input; or None where the table does not know."""
    text = "".join(f"{node}\n" for node in nodes)
    output = subprocess.run(
        [TOOL, "--effects"], input=text, capture_output=True, text=True, check=True
    ).stdout
    return [None if x == "unknown" else [*map(int, x.split())] for x in output.splitlines()]


def node_for(schema, arguments, is_from_file):
    """Graph text has types and no keywords. A TorchScript file has keywords and no types."""
    kinds = ["Any" if is_from_file else VARIABLES.get(x.type.kind(), "Any") for x in arguments]
    keywords = " ".join(x.name for x in arguments if x.kwarg_only and is_from_file)
    inputs = ", ".join(f"%{kind}" for kind in kinds)
    return f'%y = {schema.name}[keywords="{keywords}"]({inputs})'


def is_overstated(schema, argument):
    """PyTorch marks some operands that nothing can change, or that are only read."""
    is_source_of_update = (schema.name, argument.name) == ("aten::update", "to_add")
    return is_source_of_update or argument.type.kind() not in (
        *("TensorType", "ListType", "DictType", "OptionalType", "VarType", "AnyType"),
    )


@pytest.mark.parametrize("is_from_file", [False, True])
def test_the_table_says_at_least_what_pytorchs_schemas_do(is_from_file):
    calls = []
    for schema in torch._C._jit_get_all_schemas():
        needed = [x for x in schema.arguments if not x.has_default_value()]
        # Only the name of the overload tells `max(x, out=y)` from `max(x, y)` in Graph text.
        if is_from_file or schema.overload_name != "unary_out":
            calls += [(schema, x) for x in [schema.arguments, needed][: 1 + is_from_file]]
    answers = effects_of(node_for(*call, is_from_file) for call in calls)
    assert sum(answer is not None for answer in answers) > 1000
    faults = {
        f"{schema}: {argument.name}"
        for (schema, arguments), answer in zip(calls, answers, strict=True)
        if answer is not None
        for argument, effects in zip(arguments, answer, strict=True)
        if argument.alias_info and not is_overstated(schema, argument)
        if not effects & (CHANGES if argument.is_write else SHARES)
    }
    assert not faults, "\n".join(sorted(faults))


NORM = "%Tensor, %Any, %Any, %Tensor, %Tensor, {}, %float, %float, %bool"
ANSWERS = {
    "%y = aten::add(%Tensor, %Tensor, %int)": [0, 0, 0],
    "%y = aten::add(%list, %list)": [ITEMS_COLLECTED] * 2,
    "%y = aten::add_(%Tensor, %Tensor)": [WRITTEN | ALIASED, 0],
    "%y = aten::add_(%list, %list)": [EDITED | ALIASED, ITEMS_INSERTED],
    "%y = aten::__iand__(%Tensor, %Tensor)": [WRITTEN | ALIASED, 0],
    "%y = aten::index_put(%Tensor, %list, %Tensor)": [0, 0, 0],
    "%y = aten::permute_copy(%Tensor, %list)": [0, 0],
    "%y = aten::split(%Tensor, %int)": [COLLECTED, 0],
    "%y = prim::ListConstruct(%Tensor, %Any)": [COLLECTED] * 2,
    "%y, %z = aten::sort(%Tensor)": [0],
    "aten::sort(%Tensor)": [EDITED],
    # PyTorch's schemas have no marks for these.
    "%y = aten::type_as(%Tensor, %Tensor)": [ALIASED, 0],
    "%y = aten::dropout(%Tensor, %float, %bool)": [ALIASED, 0, 0],
    "%y = aten::einsum(%str, %list)": [0, ITEMS_ALIASED],
    "%y = aten::atleast_2d(%Tensor)": [ALIASED],
    f"%y = aten::batch_norm({NORM.format('%bool')})": [0] * 3 + [WRITTEN_IN_TRAINING] * 2 + [0] * 4,
    f"%y = aten::instance_norm({NORM.format('%False')})": [0] * 9,
    # out=
    "%y = aten::sin(%Tensor, %Tensor)": None,
    '%y = aten::mul[keywords="out"](%Any, %Any, %Any)': None,
    '%y = aten::max[overload="unary_out"](%Tensor, %Tensor)': None,
    '%y = aten::sin[keywords="a b"](%Tensor)': None,
    "%y = mine::operator(%Tensor)": None,
}


def test_some_answers_in_full():
    assert dict(zip(ANSWERS, effects_of(ANSWERS), strict=True)) == ANSWERS
