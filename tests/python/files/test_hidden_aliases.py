"""A weight that is written through an operator's result must be state, in every front end. Several
operators return their operand though their schemas do not say so, and eager shows which."""

import pytest
import torch
from torch import nn

import exported_files
import script_files
import tenon
from tenon._bridge.effects import table_effects

# The result of the write is used, or TorchScript would drop it.
SOURCE = """
def forward(self, x):
    w = self.w
    written = ({}).add_(x)
    return w * 1, written * 1
"""

ALIASES = [
    "torch.as_tensor(w)",
    "torch.atleast_2d([w, x])[0]",
    "torch.broadcast_tensors([w, x])[0]",
    "torch.cartesian_prod([w])",
    "torch._cast_Float(w)",
    "torch.conj_physical(w)",
    "torch.diff(w, 0)",
    "torch.dropout(w, 0.5, False)",
    "torch.einsum('i->i', [w])",
    "torch.meshgrid([w], indexing='ij')[0]",
    "torch.unsafe_chunk(w, 1)[0]",
    "w.dequantize()",
    "w.sum_to_size([2])",
    "w.to_dense()",
    "w.type_as(x)",
    "w.to()",
]


def weight():
    return nn.Parameter(torch.zeros(2), requires_grad=False)


def scripted(expression):
    """Each gets a class of its own, since scripted modules of one class share their methods."""
    holder = type("Holder", (nn.Module,), {})()
    holder.w = weight()
    module = torch.jit.script(holder)
    module.define(SOURCE.format(expression))
    return module


def eager(expression):
    scope = {"torch": torch}
    exec(
        SOURCE.format(
            expression.replace("prod([w])", "prod(w)").replace("tensors([w, x])", "tensors(w, x)")
        ),
        scope,
    )
    return exported_files.module_of(scope["forward"], w=weight())


FRONT_ENDS = {
    "pt2": lambda code: tenon.load(exported_files.saved(eager(code), torch.ones(2))),
    "torchscript": lambda code: tenon.load(script_files.saved(scripted(code))),
    "jit": lambda code: tenon.jit(scripted(code), freeze=True),
}


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("expression", ALIASES)
@torch.no_grad()
def test_a_write_through_a_result_reaches_the_weight_if_eagers_does(expression, front_end):
    ours, theirs = FRONT_ENDS[front_end](expression), eager(expression)
    for _ in range(3):
        torch.testing.assert_close(ours(torch.ones(2)), theirs(torch.ones(2)))


def test_every_view_in_pytorchs_schemas_is_known():
    """A file has no schemas, so an ATen operator that has no row is taken to give no view."""
    missed = {
        str(schema)
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::") and not schema.name.startswith("aten::_test")
        for argument, effects in zip(schema.arguments[:1], table_effects(schema), strict=False)
        if argument.alias_info and not argument.kwarg_only and not effects
        if argument.type.kind() != "GeneratorType"
    }
    assert not missed
