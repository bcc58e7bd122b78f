"""Calls under torch.compile in which a written input shares memory with another.

AOTAutograd moves each write to the end of its graph, which is right only while the inputs overlap
as they did when it was compiled, and Dynamo has no guard for that. A `jit` capture keeps writes in
their order, so such calls take that way.
"""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tenon._bridge import private
from tenon._bridge.tensors import may_be_recomputed
from tenon._core.errors import CaptureError
from tenon._core.program import Options
from tenon._native import Binding, GradientNeeded, writes_overlap
from tenon._record.function import RecordedFunction

_ASSIGNMENTS = {
    *(operator.setitem, operator.iadd, operator.isub, operator.imul, operator.itruediv),
    *(operator.ifloordiv, operator.imod, operator.ipow, operator.iand, operator.ior),
    *(operator.ixor, operator.ilshift, operator.irshift),
}
# The indices that give a view.
_POSITIONS = int, torch.SymInt, slice, type(None), type(...)


def _own_tensors(module: GraphModule) -> tuple[torch.Tensor, ...]:
    named = module.named_parameters, module.named_buffers
    return tuple(tensor for each in named for _, tensor in each(remove_duplicate=False))


def any_overlap(inputs: Sequence[Any]) -> bool:
    plain = [part for value in inputs for part in _plain_parts(value)]
    return writes_overlap(tuple(plain), b"\1" * len(plain))


def _plain_parts(value: Any) -> list[Any]:
    """The tensors inside a subclass that wraps some, or else the value itself."""
    if not private.is_wrapper_subclass(value):
        return [value]
    names, _ = value.__tensor_flatten__()
    return [part for name in names for part in _plain_parts(getattr(value, name))]


def reads_part_of_what_it_writes(node: Node) -> bool:
    """Whether a node of Dynamo's graph is like `x[1:] += x[:-1]`, for the sizes that it saw.

    Eager refuses that, and AOTAutograd would turn it into work on a copy.
    """
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    if not node.args or not (node.target in _ASSIGNMENTS or re.fullmatch(r"\w*[^_]_", str(name))):
        return False
    examples: Any = torch.fx.map_arg(
        (*node.args, *node.kwargs.values()), lambda x: x.meta.get("example_value")
    )
    target, *operands = examples
    shared = [x for x in operands if _share_storage(x, target)]
    if shared and node.target is operator.setitem:
        if not all(isinstance(x, _POSITIONS) for x in private.tree_leaves(operands[0])):
            return False
        target = target[operands[0]]
    return any(_partly_overlap(_dense_place(target), _dense_place(x)) for x in shared)


def _share_storage(a: Any, b: Any) -> bool:
    are_plain = all(type(x) is private.FakeTensor and x.layout == torch.strided for x in (a, b))
    return are_plain and a.untyped_storage() is b.untyped_storage()


def _dense_place(tensor: torch.Tensor) -> tuple[int, int, list[int]] | None:
    """Its start, end and strides. Like eager, this judges only tensors without gaps."""
    layout = tensor.storage_offset(), list(tensor.shape), list(tensor.stride())
    start, sizes, strides = private.tree_map_only(torch.SymInt, lambda n: n.node.hint, layout)
    if None in (start, *sizes, *strides):
        return None
    count = 1
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride != count:
            return None
        count *= size
    return start, start + count, strides


def _partly_overlap(a: Any, b: Any) -> bool:
    return bool(a and b and a != b and max(a[0], b[0]) < min(a[1], b[1]))


class _InOrder(RecordedFunction):
    """A call that needs gradients is left to PyTorch. The backend would only send it back here."""

    def __init__(self, module: GraphModule, options: Options) -> None:
        super().__init__(module.forward, options)
        # Only a capture finds that the graph itself turns gradients on, or that it draws random
        # numbers in a call that may be recomputed. Dynamo's guards fix all else that decides this,
        # so the finding is kept, by `may_be_recomputed()`, and no capture is made in vain again.
        self._needs_gradients: set[bool] = set()

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        if may_be_recomputed() in self._needs_gradients:
            raise GradientNeeded
        return super()._bind(args, kwargs, any_sizes)

    def _call_with_gradients(self, args: tuple[Any, ...], kwargs: Any, reason: object) -> Any:
        if self.options.strict:
            raise NotImplementedError(
                "an input that is written shares memory with another, and gradients are needed "
                "(and strict mode forbids running the graph in PyTorch)"
            )
        self._needs_gradients.add(may_be_recomputed())
        return self.callee(*args)


def in_order(module: GraphModule, options: Options) -> Callable[..., Any]:
    """Runs Dynamo's graph without AOTAutograd."""
    own = _own_tensors(module)
    captured = functools.cache(lambda: _InOrder(module, options))

    def call(*inputs: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", 0) for x in own + inputs):
            return captured()._call_with_gradients(inputs, {}, None)
        try:
            return captured()(*inputs)
        except CaptureError:
            if options.strict:
                raise
        return module(*inputs)

    return call


def guard_overlap(
    compiled: Callable[..., Any],
    module: GraphModule,
    examples: Sequence[Any],
    is_written: Sequence[bool],
    options: Options,
) -> Callable[..., Any]:
    """Runs `compiled`, or `in_order` for a call in which a written input overlaps another.
    `is_written` is for AOTAutograd's inputs: the module's own tensors, and then the call's."""
    own, flags, other = _own_tensors(module), bytes(is_written), in_order(module, options)
    # AOTAutograd takes a subclass apart, so its inputs no longer line up with the call's.
    if any(map(private.is_wrapper_subclass, (*own, *examples))):
        if any_overlap(examples):
            return other
        return lambda *inputs: (other if any_overlap(own + inputs) else compiled)(*inputs)
    # If it has fewer, it has merged inputs that overlapped, and expects that of every call.
    if len(flags) < len(own) + len(module.graph.find_nodes(op="placeholder")):
        return other
    return lambda *inputs: (other if writes_overlap(own + inputs, flags) else compiled)(*inputs)
