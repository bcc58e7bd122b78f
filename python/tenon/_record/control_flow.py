"""Records PyTorch's higher-order operators.

`cond` becomes a branch of the graph and `while_loop` a loop. Any other, such as `scan`, runs in the
plain form that PyTorch has for eager, and the operators of that are recorded.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tenon._bridge import private
from tenon._bridge.writer import Value, type_of
from tenon._core.errors import cannot_capture
from tenon._core.trees import leaves, map_leaves
from tenon._record.numbers import example_of
from tenon._record.recorder import Recorder

_ENDLESS = 2**63 - 1


def record_higher_order(
    recorder: Recorder, operator: Any, args: Any, kwargs: Any, was_paused: bool
) -> Any:
    """The operator's functions are the user's code, so they run with the follower as it was when
    the code called the operator. `was_paused` says how that was."""

    def followed(function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(recorder.follower.call, was_paused, function)

    name = operator.name()
    if name == "cond":
        return _record_cond(recorder, args[0], followed(args[1]), followed(args[2]), args[3])
    if name == "while_loop":
        return _record_loop(recorder, followed(args[0]), followed(args[1]), args[2], args[3])
    plain = private.eager_kernel(operator)
    if plain is None:
        raise recorder.refuse(cannot_capture(f"calls {name}, which has no plain form"))
    result = followed(plain)(*args, **kwargs)
    if name == "associative_scan":  # which leaves it to Dynamo to put its results together
        return private.tree_unflatten(result, args[0].keywords["spec"])
    return result


def _record_cond(
    recorder: Recorder, test: Any, if_true: Any, if_false: Any, operands: Sequence[Any]
) -> Any:
    with recorder.paused():
        is_true = bool(example_of(test))
    if recorder.is_paused or (
        isinstance(test, torch.Tensor) and recorder.tensors.is_constant(test)
    ):
        return (if_true if is_true else if_false)(*operands)
    writer, branches = recorder.writer, []
    with writer.node_with_blocks("prim::If", [_truth(recorder, test)]) as outputs:
        for index, function in enumerate((if_true, if_false)):
            with _block(recorder, index, [], is_taken=is_true == (index == 0)) as results:
                branches.append(function(*operands))
                results += [recorder.tensors.value_of(leaf) for _, leaf in leaves(branches[-1])]
        if _form(branches[0]) != _form(branches[1]):
            raise RuntimeError("the branches of torch.cond must return values of the same kinds")
        outputs += [writer.new_value(type_of(leaf)) for _, leaf in leaves(branches[0])]
    taken, other = branches if is_true else reversed(branches)
    values, others = iter(outputs), (leaf for _, leaf in leaves(other))
    return map_leaves(lambda leaf: _adopt(recorder, next(values), leaf, next(others)), taken)


def _record_loop(
    recorder: Recorder, test: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]
) -> Any:
    if recorder.is_paused:
        return _run_loop(test, body, carried, others)
    writer = recorder.writer
    # A loop that never runs must not return the tensors that it was given.
    carried = [x.clone() if isinstance(x, torch.Tensor) else x for x in carried]
    first = _truth(recorder, test(*carried, *others))
    operands = [_ENDLESS, first, *map(recorder.tensors.value_of, carried)]
    with writer.node_with_blocks("prim::Loop", operands) as outputs:
        inputs = [writer.new_value(type_of(value)) for value in carried]
        with _block(recorder, 0, [writer.new_value("int"), *inputs], is_taken=False) as results:
            current = [
                _adopt(recorder, x, start, start) for x, start in zip(inputs, carried, strict=True)
            ]
            following = tuple(body(*current, *others))
            if list(map(_layout, following)) != list(map(_layout, current)):
                raise RuntimeError("the body of torch.while_loop must keep its values' layouts")
            results += [
                _truth(recorder, test(*following, *others)),
                *map(recorder.tensors.value_of, following),
            ]
        outputs += [writer.new_value(value.type) for value in inputs]
    # The code after the loop may raise errors on any values but the true ones.
    with recorder.paused():
        last = carried if recorder.is_guessing else _run_loop(test, body, carried, others)
    return tuple(_adopt(recorder, *each) for each in zip(outputs, last, carried, strict=True))


def _run_loop(test: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    carried = [example_of(value) for value in carried]
    while example_of(test(*carried, *others)):
        carried = body(*carried, *others)
    return tuple(carried)


@contextlib.contextmanager
def _block(recorder: Recorder, index: int, inputs: list[Value], is_taken: bool) -> Iterator[Any]:
    state = recorder.follower.state
    before = state.progress()
    with recorder.writer.block(index, inputs) as results, recorder.in_block(is_taken):
        yield results
    if state.progress() != before:
        raise recorder.refuse(cannot_capture("changes Python's state in a branch or a loop's body"))


def _truth(recorder: Recorder, test: Any) -> Any:
    if not isinstance(test, torch.Tensor):
        return recorder.tensors.value_of(test)
    return recorder.writer.node("aten::Bool", [recorder.tensors.value_of(test)], "bool")


def _adopt(recorder: Recorder, value: Value, example: Any, other: Any) -> Any:
    """What the code gets for a value that is like `example` now, and may be like `other`."""
    if isinstance(example, torch.Tensor):
        return recorder.adopt(value, example, other, _layout(example) != _layout(other))
    if isinstance(example, int | float) and not isinstance(example, bool):
        return recorder.numbers.of_graph(example_of(example), value)
    if example is not other:
        raise recorder.refuse(cannot_capture("returns a Python object from a branch"))
    return example


def _form(tree: Any) -> list[Any]:
    return [(name, _kind(leaf)) for name, leaf in leaves(tree)]


def _kind(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return type_of(value)
    with private.without_function_modes():
        return value.dtype, value.device, value.dim()


def _layout(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return type_of(value)
    # The interceptor would take this for the code's own look at a shape.
    with private.without_function_modes():
        steps = [step for size, step in zip(value.shape, value.stride(), strict=True) if size > 1]
        return _kind(value), value.shape, steps
