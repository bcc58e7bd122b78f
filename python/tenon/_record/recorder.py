"""Records the ATen operators that Python code runs on real tensors, as nodes of a graph."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tenon._bridge import cuda, private, quantised
from tenon._bridge.decompose import decomposes, decomposition_of, is_lacking, laid_out_like
from tenon._bridge.effects import written_operands
from tenon._bridge.private import OpOverload
from tenon._bridge.writer import Value, all_arguments
from tenon._core.errors import cannot_capture
from tenon._core.guards import constant_source
from tenon._core.origins import users_frame
from tenon._core.trees import leaves, map_leaves
from tenon._native import same_value
from tenon._record.indices import run_with_safe_indices
from tenon._record.memory import shared_copy
from tenon._record.numbers import Number, Numbers, example_of, from_symbol, is_number, pinned
from tenon._record.tracking import Tensors, tensors_in
from tenon._record.undo import Undo

aten = torch.ops.aten

# Operators that give Python a number which the signature decides, and no element does.
_METADATA_QUERIES = frozenset(
    {"dim", "is_complex", "is_contiguous", "is_floating_point", "is_same_size", "is_signed"}
    | {"is_strides_like_format", "is_non_overlapping_and_dense", "is_pinned", "numel", "size"}
    | {"stride", "sym_numel", "sym_size", "sym_stride", "sym_is_contiguous", "result_type"}
    | {"dense_dim", "sparse_dim", "device", "layout", "is_conj", "is_neg", "_fused_sdp_choice"}
)
# If one of these returns its operand, the reason is not the operand's sizes.
_KEEP_FOR_ANY_SIZES = re.compile(
    "to$|type_as|.*dropout|flatten|resolve_|conj|real|atleast_|positive"
)
_ITEMS = (aten.item.default, aten._local_scalar_dense.default)
# Operators whose results' shapes depend on data, although they lack the tag that says so.
_SHAPED_BY_DATA = (
    aten.where.default,
    aten.nonzero_numpy.default,
    aten.repeat_interleave.self_Tensor,
    aten.tensor_split.tensor_indices_or_sections,
    aten._pack_padded_sequence.default,
    aten._pad_packed_sequence.default,
)
# Beside their tensors, these return only lengths that the signature decides. Attention on a GPU
# arrives as one of them under autocast.
_RETURN_LENGTHS = (
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)


class Recorder(private.DispatchModeWithoutDynamo):
    def __init__(self, numbers: Numbers, lifts_integers: bool, any_sizes: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.numbers = numbers
        self.writer = numbers.writer
        self.follower = numbers.follower
        self.refuse = self.follower.refuse
        # The stand-ins whose values the current PyTorch function was given, and those found again.
        self.offered_numbers: list[Number] = []
        self.used_numbers: list[Number] = []
        # That function's arguments and keywords.
        self.call: tuple[Any, Any] | None = None
        # Whether that function may write this call's sizes into its operators, where the
        # interceptor cannot see it read them. A composite operator does, under autocast.
        self.hides_sizes = False
        # Whether it is indexing, which follows each `item` with a `select` of its value.
        self.is_indexing = False
        self.position: Value | None = None
        # The generators that the code passed, by id. Operators receive other wrappers of them.
        self.generators: dict[int, torch.Generator] = {}
        self.cuda_generators = cuda.Generators()
        self.is_paused = False
        # Whether this is a branch that the call does not take, so that its data may mean nothing.
        self.is_guessing = False
        # Whether the code is being run again after its graph failed. The graph has made the writes
        # before the error, so each is taken back at once.
        self.has_written = False
        self._is_in_block = False
        self._lifts_integers = lifts_integers
        self.undo = Undo()
        self.tensors = Tensors(numbers, self.undo, any_sizes)
        self.shapes = self.tensors.shapes

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    @contextlib.contextmanager
    def in_block(self, is_taken: bool) -> Iterator[None]:
        """The values that a block of the graph defines are gone after it."""
        written = dict(self.numbers.written)
        flags = self._is_in_block, self.is_guessing
        self._is_in_block, self.is_guessing = True, self.is_guessing or not is_taken
        try:
            with self.tensors.keeping_values():
                yield
        finally:
            self._is_in_block, self.is_guessing = flags
            self.numbers.written = written

    def adopt(self, value: Value, example: torch.Tensor, other: Any, shapes_differ: bool) -> Any:
        """A new tensor for a value that a block makes, which is like `example` or like `other`."""
        with self.paused(), private.without_function_modes():
            tensor = example.clone()
        shaped_by = self.tensors.shape_causes([example, other])
        if shapes_differ:
            shaped_by |= self.tensors.by_data
        self.tensors.track(tensor, value, False, shaped_by)
        return tensor

    def set_place(self) -> None:
        frame = users_frame()
        self.writer.set_place(frame.f_code.co_filename, frame.f_lineno)

    # ---- Operators ----

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        was_paused, kwargs = self.follower.pause(True), kwargs or {}
        try:
            if self.is_paused or func.namespace == "profiler":
                return func(*args, **kwargs)
            # A subclass that is wrapped around tensors runs the operator on those, and that call is
            # the one to record.
            operands = tensors_in([args, list(kwargs.values())]) if types else []
            if any(map(self.tensors.runs_on_inner_tensors, operands)):
                return NotImplemented
            with private.without_function_modes():
                return self._dispatch(func, args, kwargs)
        finally:
            self.follower.pause(was_paused)

    def _dispatch(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        self.set_place()
        self.follower.note_operator()
        if self.shapes.vary:
            args, kwargs = map_leaves(from_symbol, (args, kwargs))
        if operator is aten.lift_fresh.default:
            return self._record_literal(args[0])
        if operator is aten.detach_.default:  # `torch.tensor` ends with it, and it changes no data
            return args[0]
        if self.is_indexing and operator in _ITEMS and _is_position(args[0]):
            return self._record_position(args[0])
        if is_lacking(operator) and self._decomposes(operator, args, kwargs):
            return self._record_parts(operator, args, kwargs)
        return self._record(operator, args, kwargs)

    def _decomposes(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> bool:
        args, kwargs = map_leaves(example_of, (args, kwargs))
        can_be_done = decomposes(operator, args, kwargs, allows_writes=True)
        return can_be_done and self.tensors.fix_shapes([args, list(kwargs.values())])

    def record(self, operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
        """For the interceptor, whose arguments may be stand-ins."""
        self.set_place()
        with private.without_dispatch_modes(), private.without_function_modes():
            return self._record(operator, args, kwargs)

    def record_item(self, tensor: torch.Tensor, example: float) -> Number:
        self.set_place()
        kind = "int" if type(example) is int else "float"
        value = self.writer.node(f"aten::{kind.title()}", [self.tensors.value_of(tensor)], kind)
        return self.numbers.of_graph(example, value)

    def _record_parts(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        decomposition = decomposition_of(operator)
        assert decomposition
        args, kwargs = map_leaves(pinned, (args, kwargs))
        is_eagers_own = private.is_composite(operator) or operator.namespace == "prims"
        expected = None if is_eagers_own else self._run(operator, args, kwargs, False)
        # A decomposition computes with its numbers, so they must be pinned.
        self.offered_numbers, self.call = [], None
        with self:
            result = decomposition(*args, **kwargs)
            return result if is_eagers_own else laid_out_like(result, expected)

    def _record_literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """`torch.tensor([2])` gives a new tensor on every call, which the code may write to."""
        args, kwargs = self.call or ((), {})
        lists = [x for x in (*args, *kwargs.values()) if not isinstance(x, torch.Tensor)]
        if not all(map(self.tensors.is_constant, tensors_in(lists))):
            raise self.refuse(cannot_capture("makes a tensor from a list of tensors"))
        if not self.tensors.find(tensor):
            value = self.writer.operand(shared_copy(tensor))
            # Nothing can write the 7 of `x[i] = 7`. Beside a GPU, copying it would take a kernel.
            if not (self.is_indexing and self.tensors.uses_cuda and tensor.is_cpu):
                value = self.writer.call(aten.clone.default, [value, None], tensor)
            self.tensors.track(tensor, value, is_constant=True, shaped_by=frozenset())
        return tensor

    def _record_position(self, tensor: torch.Tensor) -> Any:
        position = tensor.item()
        is_known = self.tensors.is_constant(tensor)
        operands = [self.tensors.value_of(tensor)]
        self.position = None if is_known else self.writer.node("aten::Int", operands, "int")
        return position

    def _record(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments = all_arguments(operator, args, kwargs)
        inputs = tensors_in(arguments)
        for tensor in inputs:
            self.tensors.check_gradient(tensor)
            if operator.namespace != "aten":  # a custom operator may keep it, and will each time
                self.tensors.allow_keeping(tensor)
        schema, used_count = private.schema_of(operator), len(self.used_numbers)
        operands = [
            self._operand(operator, formal, argument, index < len(args) or formal.name in kwargs)
            for index, (formal, argument) in enumerate(
                zip(schema.arguments, arguments, strict=True)
            )
        ]
        if self.position and operator is aten.select.int:
            operands[2], self.position = self.position, None
        if operator.is_view and any(
            type(x) is Value and x.type == "int" for _, x in leaves(operands)
        ):
            # The view shares what is known of its base, and differs from call to call.
            memory = self.tensors.memory_of(inputs[0])
            memory.is_constant, memory.has_positions = False, True
        has_numbers = any(is_number(x) for _, x in leaves(arguments))
        is_constant = (
            all(map(self.tensors.is_constant, inputs))
            and len(self.used_numbers) == used_count
            and not has_numbers
            and torch.Tag.nondeterministic_seeded not in operator.tags
            and operator.namespace == "aten"
        )
        self._check_repeatable(operator, arguments)
        written = self._prepare_writes(operator, arguments)
        # An operator that gives and writes nothing has an effect, which is left to the graph.
        is_effect = not schema.returns and not written and operator.namespace != "aten"
        plain, named = map_leaves(example_of, (args, kwargs)) if has_numbers else (args, kwargs)
        result: Any = None if is_effect else self._run(operator, plain, named, is_constant)
        if self.has_written:
            self.undo.apply()
        if result is not None and not tensors_in(result) and result != []:
            self._check_query(operator, inputs, is_constant)
            return result
        is_shaped_by_data = not is_constant and _shapes_by_data(operator, arguments)
        if isinstance(result, list):
            reason = "splits a tensor whose shape depends on data"
            self.tensors.pin_causes(inputs, reason)
            if is_shaped_by_data:
                raise self.refuse(cannot_capture(reason))
        shaped_by = self.tensors.shape_causes(inputs)
        if is_shaped_by_data:
            shaped_by |= self.tensors.by_data
        # `contiguous`, `to` and `dropout` often return their operand, as they will for every call
        # with this signature. `quantized::relu6` does so after a write that its schema leaves out.
        may_write = written or operator.namespace == "quantized"
        if not (may_write or shaped_by) and any(result is tensor for tensor in inputs):
            self._expect_same_result(operator, arguments)
        else:
            if self.shapes.vary and self._has_effect(operator, arguments, written):
                self.shapes.commit()
            values = self.writer.call(operator, operands, result)
            if _is_relaid_attention(operator, args, result):
                contiguous = [values, torch.contiguous_format]
                values = self.writer.call(aten.contiguous.default, contiguous, result)
            if operator in _RETURN_LENGTHS:
                tensors = [x if isinstance(x, torch.Tensor) else None for x in result]
                self.tensors.track(tensors, values, is_constant, shaped_by)
            else:
                self.tensors.track(result, values, is_constant, shaped_by)
            self.tensors.follow_detach(operator, inputs, result)
            if isinstance(result, list):  # unpacking it fails if it has another length
                self.shapes.expect_success()
            elif private.name_of(operator).startswith("squeeze"):
                self.shapes.expect_sizes(result, ())
        if not is_constant or self._is_in_block:
            for tensor in written:
                self.tensors.memory_of(tensor).is_constant = False
        return result

    def _has_effect(
        self, operator: OpOverload, arguments: list[Any], written: list[torch.Tensor]
    ) -> bool:
        is_foreign = operator.namespace not in ("aten", "prims", *quantised.NAMESPACES)
        draws = torch.Tag.nondeterministic_seeded in operator.tags and _draws(operator, arguments)
        return is_foreign or draws or any(self.tensors.memory_of(x).is_input for x in written)

    def _expect_same_result(self, operator: OpOverload, arguments: list[Any]) -> None:
        """The operator has returned its operand, which it might not do for other sizes."""
        formats = [x for x in arguments if type(x) is torch.memory_format]
        if operator is aten.contiguous.default:
            self.shapes.expect_contiguity(arguments[0], *formats)
        elif {*formats} - {torch.preserve_format} or not _KEEP_FOR_ANY_SIZES.match(
            private.name_of(operator)
        ):
            self.tensors.fix_shapes(map_leaves(pinned, arguments))

    def _run(self, operator: OpOverload, args: Any, kwargs: Any, is_constant: bool) -> Any:
        try:
            if torch.cuda.is_initialized() and any(x.is_cuda for x in tensors_in(args)):
                return run_with_safe_indices(operator, args, kwargs)
            return operator(*args, **kwargs)
        except Exception as error:
            if self.is_guessing:
                return _blank_result(operator, args, kwargs)
            if not is_constant:
                self.follower.note_error(operator, error)
            if operator.namespace in quantised.NAMESPACES:
                for codes in filter(self.tensors.is_input, tensors_in(args[:1])):
                    error.args = (f"'{self.tensors.name_of(codes)}' in {operator}: {error}",)
            self.has_written = False  # the graph stopped here, before any `finally`
            raise

    def _operand(self, operator: OpOverload, schema: Any, argument: Any, is_given: bool) -> Any:
        is_operand = str(schema.type) in ("Tensor", "number", "Optional[number]")
        if is_given and (type(argument) is float or (type(argument) is int and is_operand)):
            for number in self.offered_numbers:
                if same_value(number.example, argument) and not number.expression.is_pinned:
                    self.used_numbers.append(number)
                    return self.tensors.value_of(number)
        # The code may have chosen the device itself, with `torch.cuda.device`.
        if operator.namespace == "aten" and cuda.means_current_device(argument):
            return torch.device("cuda", torch.cuda.current_device())
        # Each int argument is captured for its value. Passing the ints that are mere operands as
        # inputs makes those captures one graph. A constant exponent is worth a kernel of its own.
        lifts = self._lifts_integers and is_given and is_operand and schema.name != "exponent"
        if lifts and type(argument) is int and abs(argument) < 2**63:
            return self.writer.add_input("integer", "int", constant_source(argument))
        return self.tensors.value_of(argument)

    def _check_repeatable(self, operator: OpOverload, arguments: list[Any]) -> None:
        if torch.Tag.nondeterministic_seeded in operator.tags:
            self.cuda_generators.save()  # the code may be what started CUDA
            self.check_seed()
        pairs = zip(private.schema_of(operator).arguments, arguments, strict=True)
        if self.hides_sizes and any(x.name in ("size", "shape") and y != [-1] for x, y in pairs):
            reason = (
                "reshapes, under autocast or inside PyTorch, a tensor whose shape depends on data"
            )
            self.tensors.pin_causes(arguments, reason)

    def check_seed(self) -> None:
        """Seeding is no operator, but leaves a state that the capture did not start with."""
        seeded = torch.Generator().manual_seed(torch.initial_seed())
        is_fresh = torch.equal(seeded.get_state(), torch.get_rng_state())
        if is_fresh or self.cuda_generators.were_seeded():
            raise self.refuse(cannot_capture("seeds the random number generator"))

    def _check_query(self, operator: OpOverload, inputs: list[Any], is_constant: bool) -> None:
        """Python is about to receive a number, which the recording would keep for ever."""
        is_metadata = private.name_of(operator) in _METADATA_QUERIES
        if not is_constant and not (is_metadata and self.tensors.fix_shapes(inputs)):
            raise self.refuse(cannot_capture(f"reads a tensor's data into Python ({operator})"))

    def _prepare_writes(self, operator: OpOverload, arguments: list[Any]) -> list[torch.Tensor]:
        """Saves what the operator is about to change outside the capture. Returns all it writes."""
        for argument in arguments:
            if isinstance(argument, torch.Generator):
                self.undo.save_generator(argument)
        written = tensors_in(written_operands(private.schema_of(operator), arguments, bool))
        for tensor in written:
            tracked = self.tensors.find(tensor)
            if torch.Tag.inplace_view in operator.tags:
                if tracked and tracked.is_input:
                    raise self.refuse(cannot_capture(f"reshapes an input in place ({operator})"))
            elif self.tensors.memory_of(tensor).is_input:
                self.undo.save_tensor(tensor)
        return written


def _blank_result(operator: OpOverload, args: Any, kwargs: Any) -> Any:
    """What the operator would give for data that suited it, with zeros for the elements."""
    with private.FakeTensorMode() as mode:
        args, kwargs = private.tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
        result = operator(*args, **kwargs)

    def blank(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).zero_()

    return private.tree_map_only(torch.Tensor, blank, result)


def _draws(operator: OpOverload, arguments: list[Any]) -> bool:
    """Attention and recurrent layers are marked as random, for the sake of their dropout."""
    pairs = zip(private.schema_of(operator).arguments, arguments, strict=True)
    return not any(
        x.name in ("dropout_p", "dropout", "train") and not example_of(y) for x, y in pairs
    )


def _is_position(tensor: torch.Tensor) -> bool:
    """Indexing takes a bool or a byte as a mask."""
    return tensor.dim() == 0 and tensor.dtype in (torch.int64, torch.int32, torch.int16, torch.int8)


def _shapes_by_data(operator: OpOverload, arguments: list[Any]) -> bool:
    if operator is aten.index.Tensor:
        return any(x.dtype in (torch.bool, torch.uint8) for x in tensors_in(arguments[1]))
    if operator is aten.one_hot.default:
        return bool(arguments[1] < 0)
    return torch.Tag.dynamic_output_shape in operator.tags or operator in _SHAPED_BY_DATA


def _is_relaid_attention(operator: OpOverload, args: Sequence[Any], result: Any) -> bool:
    """Attention's result is laid out like its query, or is contiguous, by the kernel that eager
    chooses. PyTorch 2.11 chooses the second kind for more operands than Tenon's lowering does, and
    a `view` that is recorded later may rely on that."""
    is_attention = operator is aten.scaled_dot_product_attention.default
    return is_attention and result.is_contiguous() and not args[0].is_contiguous()
