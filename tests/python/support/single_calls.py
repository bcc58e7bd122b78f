"""Gives Tenon one call of one operator, and compares the result with that of eager on CUDA.

Over the stand-in, PyTorch's kernels are dropped. Its code around them still decides dtypes, sizes,
strides, aliasing and errors, so those come from CUDA, and only the values from eager on the CPU.
"""

import collections
import dataclasses
import functools
import os
import re

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import tenon
from agreement import assert_agrees, in_float64
from oracle import _aliasing, _strides
from tenon._bridge import private
from tenon._core.program import Options
from tenon._dynamo.backend import _compile
from tenon._native import has_operator

# A call is *unchecked* if it agrees with CUDA's layouts, and nothing here can give its values. It
# is *uncompared* if eager on CUDA cannot be asked at all.
AGREES, UNCHECKED, REFUSED, UNCOMPARED = "agree", "unchecked", "refused", "uncompared"
WRONG = "wrong"
DRIVER = os.environ.get("TENON_CUDA_DRIVER")
IS_STAND_IN = bool(DRIVER) and os.environ.get("TENON_STAND_IN") == DRIVER
# What PyTorch says when it needs more of CUDA than tests/cuda/runtime has.
BEYOND_THE_STAND_IN = re.compile("CUDA error|CUDA driver error|CUDNN_STATUS|CUBLAS_STATUS|NVRTC")
aten = torch.ops.aten
BAGS = aten.embedding_bag, aten._embedding_bag, aten._embedding_bag_forward_only
# Composite operators, which lack the tag that says so.
SIZED_BY_ELEMENTS = (
    aten.nonzero_numpy.default,
    aten.where.default,
    aten.repeat_interleave.self_Tensor,
)
# Operators that may give equal elements in any order, and where `dim` is among their arguments.
DIM_PLACES = {"sort": 1, "argsort": 1, "topk": 2, "kthvalue": 2, "mode": 1}
# Operators whose vectors may have either sign, and any rotation where their values are equal.
EIGEN = re.compile(r"_?linalg[._]eigh")
SINGULAR = re.compile(r"(_?linalg[._])?svd|(svd|pca)_lowrank")


def invariants_of_decomposition(left, values, right):
    """Vectors are right if they are orthonormal, and give back the matrix. So these take their
    place, with zeros that keep their sizes and strides."""
    count = values.shape[-1]
    matrix = (left[..., :count] * values.unsqueeze(-2)) @ right[..., :count].mH
    layouts = torch.zeros_like(left), torch.zeros_like(right)
    return matrix, values, left.mH @ left, right.mH @ right, *layouts


def without_order_of_ties(name, result, args, kwargs):
    """For such an operator, the elements that its indices pick take the place of those. For a
    decomposition, whatever does not depend on its choice of vectors does."""
    if EIGEN.fullmatch(name) and result[1].dim() > 1:
        return invariants_of_decomposition(result[1], *result)
    if SINGULAR.fullmatch(name) and result[0].dim() > 1:
        left, values, right = result
        return invariants_of_decomposition(left, values, right.mH if "linalg" in name else right)
    if name not in DIM_PLACES or kwargs.get("stable"):
        return result
    *values, indices = tree_leaves(result)
    dim = args[DIM_PLACES[name]] if len(args) > DIM_PLACES[name] else kwargs.get("dim", -1)
    kept = indices if indices.dim() == args[0].dim() else indices.unsqueeze(dim)
    return *values, args[0].gather(dim, kept).view_as(indices)


def call_without_eager(operator, args, kwargs):
    """A capture would run eager first, and so raise whatever Tenon does."""
    graph, tensors = torch.fx.Graph(), []

    def add_input(tensor):
        tensors.append(tensor)
        node = graph.placeholder(f"x{len(tensors)}")
        node.meta["val"] = tensor
        return node

    args, kwargs = tree_map_only(torch.Tensor, add_input, (args, kwargs))
    graph.output((graph.call_function(operator, tuple(args), kwargs),))
    module = torch.fx.GraphModule({}, graph)
    return _compile(module, Options(strict=True), trains=False)(*tensors)[0]


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def moved(tree, device, origin=None):
    """A deep copy that keeps strides, offsets and shared storage, and needs no kernel of PyTorch's.
    Tensors and device arguments go to `device`: all of them, or those of the type `origin`."""
    storages = {}

    def place_of(value):
        return torch.device(device) if origin in (None, value.type) else value

    def move(value):
        if isinstance(value, torch.device):
            return place_of(value)
        if not isinstance(value, torch.Tensor):
            return value
        storage, place = value.untyped_storage(), place_of(value.device)
        if storage._cdata not in storages:
            copy = torch.UntypedStorage(storage.nbytes(), device=place)
            storages[storage._cdata] = copy.copy_(storage)
        blank = torch.empty(0, dtype=value.dtype, device=place)
        layout = value.storage_offset(), value.shape, value.stride()
        return blank.set_(storages[storage._cdata], *layout)

    return tree_map(move, tree, is_leaf=lambda value: isinstance(value, torch.Size))


@dataclasses.dataclass
class Run:
    """A call on copies of the arguments."""

    arguments: tuple
    result: object = None
    error: Exception | None = None

    def if_done(self):
        return None if self.error else self


def run(function, arguments, device):
    outcome = Run(moved(arguments, device, "cuda"))
    try:
        outcome.result = function(*outcome.arguments[0], **outcome.arguments[1])
    except Exception as error:
        outcome.error = error
    return outcome


def _run_tenon(operator, arguments):
    return run(lambda *a, **k: call_without_eager(operator, a, k), arguments, "cuda")


def _drop_unwanted(operator, call):
    """A gradient that `output_mask` does not ask for means nothing, but some kernels give one."""
    if private.schema_of(operator).arguments[-1].name == "output_mask" and not call.error:
        pairs = zip(call.result, call.arguments[0][-1], strict=True)
        call.result = tuple(x if is_wanted else None for x, is_wanted in pairs)
    return call


def layouts(call):
    """Of the results, and then of the arguments as the call left them."""
    leaves = tree_leaves((call.result, tensors_in(call.arguments)))
    return [
        (x.device.type, x.dtype, list(x.shape), _strides(x)) if torch.is_tensor(x) else type(x)
        for x in leaves
    ]


def _assert_layouts_agree(ours, theirs):
    pairs = list(zip(layouts(ours), layouts(theirs), strict=True))
    for index, (found, wanted) in enumerate(pairs):
        assert found == wanted, f"result {index} is {found}, but CUDA's is {wanted}"
    found, wanted = (_aliasing((call.arguments, call.result)) for call in (ours, theirs))
    assert found == wanted, f"the aliasing is {found}, but CUDA's is {wanted}"


def _values(operator, result, arguments):
    """On the CPU: the results, and then the arguments as the call left them."""
    result, arguments = moved((result, arguments), "cpu")
    result = without_order_of_ties(operator.overloadpacket.__name__, result, *arguments)
    return tree_leaves((result, tensors_in(arguments)))


def _widened(dtype):
    return torch.float64 if dtype.is_floating_point else dtype


def _assert_values_agree(operator, arguments, ours, theirs):
    """Whether all could be compared. `theirs` is CUDA's eager, or else the CPU's. Where that lacks
    a result in CUDA's dtype, the float64 one is rounded to it."""

    def with_arguments(args, kwargs):
        args, kwargs = tree_map_only(torch.dtype, _widened, (args, kwargs))
        return _values(operator, operator(*args, **kwargs), (args, kwargs))

    @functools.cache
    def exact():
        return in_float64(with_arguments, moved(arguments, "cpu"))

    actual, is_complete = _values(operator, ours.result, ours.arguments), True
    try:
        expected = exact() if theirs.error else _values(operator, theirs.result, theirs.arguments)
    except Exception:
        return False
    for index, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if torch.is_tensor(found):
            # The sizes of bags, and the winners of empty ones, are unset or differ by device.
            is_loose = operator.overloadpacket in BAGS and index in (2, 3)
            if is_loose or wanted is None or found.shape != wanted.shape:
                is_complete &= not found.numel()
                continue
            if found.dtype != wanted.dtype:
                wanted = exact()[index].to(found.dtype)
        try:
            assert_agrees(found, wanted, lambda index=index: exact()[index])
        except AssertionError as error:
            raise AssertionError(f"the values of result {index} differ: {error}") from None
    return is_complete


def _judge_error(ours, theirs, arguments):
    """The outcome of a call in which either raised."""
    if ours.error and "strict mode" in str(ours.error):
        denies_dtype = "not implemented for" in str(ours.error)
        # Eager may return from an empty input before it looks at the dtype.
        is_empty = not all(x.numel() for x in tensors_in(arguments))
        assert theirs.error or not denies_dtype or is_empty, f"only Tenon raises {ours.error!r}"
        return AGREES if denies_dtype and theirs.error else REFUSED
    assert theirs.error, f"only Tenon raises {ours.error!r}"
    assert ours.error, f"only CUDA raises {theirs.error!r}"
    assert isinstance(ours.error, type(theirs.error)), f"{ours.error!r} is not {theirs.error!r}"
    return AGREES


def _needs_own_kernels(operator, arguments):
    """Whether eager's answer depends on something that the stand-in drops. Most often it reads back
    what a kernel computed, to size a result."""
    if operator.name().startswith(("aten::index", "aten::_unsafe_index", "aten::_index_put")):
        lists = [x for x in arguments[0] if isinstance(x, list | tuple)]
        return any(x.dtype in (torch.bool, torch.uint8) for x in tensors_in(lists))
    # Only the real cuDNN knows which of the integers that PyTorch passes on it can convolve.
    if operator.name().startswith(("aten::conv", "aten::_conv")):
        return arguments[0][0].dtype in (torch.uint8, torch.int8, torch.int32)
    # A long list of elements to test against is made unique first.
    if operator is torch.ops.aten.isin.Tensor_Tensor:
        elements, tests = arguments[0]
        return tests.numel() >= int(10 * elements.numel() ** 0.145)
    return torch.Tag.dynamic_output_shape in operator.tags or operator in SIZED_BY_ELEMENTS


def compare_call(operator, args, kwargs):
    """The outcome, and Tenon's run. Raises AssertionError if Tenon is wrong. The tensors stay as
    they are, and must be on the current device or the CPU."""
    arguments = args, kwargs
    ours = _run_tenon(operator, arguments)
    generator = torch.get_rng_state()
    on_cpu = run(operator, arguments, "cpu")
    draws = not torch.equal(generator, torch.get_rng_state())
    try:
        tenon.synchronize()
    except Exception as error:
        # Eager's kernel would fail an assertion here, and take the context with it.
        assert on_cpu.error, f"only Tenon raises {error!r}"
        ours.error = error
        return UNCOMPARED, ours
    if IS_STAND_IN and _needs_own_kernels(operator, arguments):
        return UNCOMPARED, ours
    theirs = _drop_unwanted(operator, run(operator, arguments, "cuda"))
    if IS_STAND_IN and theirs.error and BEYOND_THE_STAND_IN.search(str(theirs.error)):
        ours.error = ours.error or theirs.error
        return UNCOMPARED, ours
    # Tenon also runs operators that only the CPU has, so that a file exported there runs here.
    if "from the 'CUDA' backend" in str(theirs.error):
        return UNCOMPARED, ours
    if ours.error or theirs.error:
        return _judge_error(ours, theirs, arguments), ours
    _assert_layouts_agree(ours, theirs)
    if draws or "empty" in operator.name():
        return UNCHECKED, ours
    is_checked = _assert_values_agree(operator, arguments, ours, on_cpu if IS_STAND_IN else theirs)
    return AGREES if is_checked else UNCHECKED, ours


# ---- Every call of some code ----


def is_plain(tensor):
    return tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg())


def _as_result(operator, arguments, done):
    """Makes a run on copies look like a run on the arguments themselves."""
    pairs = list(zip(tensors_in(done.arguments), tensors_in(arguments), strict=True))
    for copy, given in pairs:
        if given.shape != copy.shape:
            given.resize_(copy.shape)
        if private.schema_of(operator).is_mutable:
            given.untyped_storage().copy_(copy.untyped_storage())

    def place(x):
        given = [given for copy, given in pairs if copy is x]
        return given[0] if given else moved(x, "cuda", "cpu")

    return tree_map_only(torch.Tensor, place, done.result)


class Comparing(TorchDispatchMode):
    """The code goes on with Tenon's results, so that a backward operator gets what a forward one
    gave. Where Tenon has none, it goes on with the CPU's."""

    def __init__(self, seen=None):
        super().__init__()
        self.seen = set() if seen is None else seen
        self.is_comparing = True
        self.counts = collections.Counter()
        self.faults = {}

    def compare(self, operator, args, kwargs):
        """Tenon's run, if it has a result that agrees."""
        if not self.is_comparing or not has_operator(private.schema_of(operator).name):
            return None
        call = operator, describe((args, kwargs))
        if call in self.seen:
            is_needed = len(private.schema_of(operator).returns) > 1 or "softmax" in str(operator)
            return _run_tenon(operator, (args, kwargs)).if_done() if is_needed else None
        self.seen.add(call)
        try:
            outcome, ours = compare_call(operator, args, kwargs)
        except AssertionError as error:
            outcome, ours = WRONG, None
            why = " ".join(str(error).split())[:260]
            self.faults.setdefault(str(operator), f"{call[1][:300]}: {why}")
        self.counts[outcome, str(operator)] += 1
        return ours and ours.if_done()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        arguments = args, kwargs = args, kwargs or {}
        tensors = tensors_in(arguments)
        if not all(map(is_plain, tensors)):
            raise NotImplementedError("Tenon has no such tensors")
        device = kwargs.get("device")
        if not any(x.is_cuda for x in tensors) and (not device or device.type != "cuda"):
            return operator(*args, **kwargs)
        ours = self.compare(operator, args, kwargs)
        if private.is_composite(operator):
            with self:
                return private.composite_kernel(operator)(*args, **kwargs)
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if device and device.type == "cpu":
            return operator(*moved(args, "cpu"), **kwargs)
        done = ours or run(ON_CPU.get(operator, operator), arguments, "cpu")
        if done.error:
            raise done.error
        return _as_result(operator, arguments, done)


def _cudnn_batch_norm(x, weight, bias, mean, variance, trains, momentum, eps):
    results = torch.native_batch_norm(x, weight, bias, mean, variance, trains, momentum, eps)
    return *results, torch.empty(0, dtype=torch.uint8)


# What the CPU runs in place of operators that only CUDA has.
ON_CPU = {torch.ops.aten.cudnn_batch_norm.default: _cudnn_batch_norm}


def describe(arguments):
    def text(x):
        return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}@{list(x.stride())}"

    return str(tree_map_only(torch.Tensor, text, arguments)).replace("'", "")


def run_backward(results, inputs):
    """Returns random gradients that are laid out like the results, and what follows from them."""
    results = [x for x in tensors_in(results) if x.requires_grad]
    with private.without_dispatch_modes():
        gradients = [torch.empty_like(x, device="cpu").normal_() for x in results]
        given = moved(gradients, "cuda")
    with torch.autograd.set_multithreading_enabled(False):
        return gradients, torch.autograd.grad(results, inputs, given, allow_unused=True)
