"""PyTorch's OpInfo database against strict `tenon.jit`. `make conformance` runs all of it.

An entry *agrees* if every sample does, and is *refused* if the others are unsupported, or cannot be
captured. They must then work without `strict`, or under torch.compile. Anything else is *wrong*.
"""

import argparse
import collections
import functools
import gc
import random
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import tenon
from agreement import assert_agrees, in_float64
from oracle import compare, duplicate
from pytorch_versions import errors_like
from single_calls import call_without_eager, without_order_of_ties
from tenon._native import has_operator

AGREES, REFUSED, WRONG = "agree", "refused", "wrong"
ENTRIES = {info.full_name: info for info in database.op_db}
WAYS = [
    "float32",
    "float64",
    "bfloat16",
    "float16",
    "int64",
    "uint8",
    "bool",
    "complex64",
    "strided",
    "resized",
    "gradients",
    "errors",
]
FEWEST_AGREEING = 600  # of all the float32 entries
# Two samples of one distribution are this far apart less than once in ten million times.
DRAWS, RANKS_APART = 300, 72


def as_function(info, sample):
    """A function of the sample's tensors alone, and those."""
    parts, structure = tree_flatten((sample.input, sample.args, sample.kwargs), _is_size)
    places = [i for i, part in enumerate(parts) if isinstance(part, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten(
            [given.get(*item) for item in enumerate(parts)], structure
        )
        result = tree_map(_dense, info.op(first, *args, **kwargs))
        return without_order_of_ties(info.name, result, (first, *args), kwargs)

    return function, [parts[place] for place in places]


def with_gaps(tensors):
    return [noncontiguous_like(x) if x.layout == torch.strided else x for x in tensors]


def _dense(value):
    is_sparse = isinstance(value, torch.Tensor) and value.layout != torch.strided
    return value.to_dense() if is_sparse else value


def _is_size(value):
    return isinstance(value, torch.Size)


def without_seeding(function, *args, **kwargs):
    """OpInfo wraps an operator that draws in a function that seeds, which `jit` refuses."""
    return function(*args, **kwargs)


def is_random(function, tensors):
    before = torch.get_rng_state()
    function(*duplicate(tensors))
    return not torch.equal(before, torch.get_rng_state())


def compare_layouts(compiled, function, tensors):
    ours, theirs = (tree_leaves(call(*duplicate(tensors))) for call in (compiled, function))
    assert [(x.dtype, x.shape) for x in ours] == [(x.dtype, x.shape) for x in theirs]


def statistics_of_draws(function, tensors):
    """The first element, the mean and the greatest of the first result, in sorted rows."""
    results = [tree_leaves(function(*map(torch.clone, tensors)))[0] for _ in range(DRAWS)]
    rows = torch.stack(results)
    rows = torch.view_as_real(rows) if rows.is_complex() else rows
    rows = rows.reshape(DRAWS, -1).double().nan_to_num()
    return torch.stack([rows[:, 0], rows.mean(1), rows.amax(1)]).sort().values


def compare_distributions(compiled, function, tensors):
    """Kolmogorov and Smirnov's test, but for rounding. test_random.py has sharper ones."""
    compare_layouts(compiled, function, tensors)
    first = tree_leaves(function(*duplicate(tensors)))[0]
    if not first.numel():
        return
    ours, theirs = (statistics_of_draws(call, tensors) for call in (compiled, function))
    rounding = 16 * torch.finfo(first.dtype).eps if first.real.is_floating_point() else 0
    slack = rounding * theirs.abs().median(1).values.max()  # a typical result's magnitude
    for low, high in (ours, theirs), (theirs, ours):
        assert (low[:, :-RANKS_APART] <= high[:, RANKS_APART:] + slack).all(), (
            "distributions differ"
        )


def choose_comparison(info, function, tensors, twins):
    if is_random(function, tensors):
        return compare_distributions
    is_unset = "empty" in info.name or info.name.startswith("resize")
    if is_unset or info.has_nondeterministic_output:
        return compare_layouts
    return functools.partial(compare, twins=twins)


def try_sample(info, function, given, is_strided):
    tensors = with_gaps(given) if is_strided else given
    try:
        check = choose_comparison(info, function, tensors, given if is_strided else None)
    except Exception:
        return AGREES  # eager refuses its own sample, so there is nothing to compare with
    try:
        check(tenon.jit(function, strict=True), function, tensors)
        return AGREES
    except tenon.CaptureError:
        pass
    except (NotImplementedError, TypeError) as error:
        if "strict mode" not in str(error):
            raise
    try:
        check(tenon.jit(function), function, tensors)
    except tenon.CaptureError:
        torch.compiler.reset()
        check(torch.compile(function, backend="tenon"), function, tensors)
    return REFUSED


def resized(tensor, old, new):
    for dim, size in enumerate(tensor.shape):
        tensor = tensor.index_select(dim, torch.arange(new) % old) if size == old else tensor
    return tensor


def with_full_rank(x):
    """Repeated rows make a matrix singular, and eager's answers for it are rounding noise."""
    is_matrix = x.dim() > 1 and x.is_floating_point() and x.numel()
    return x + x.abs().max() * torch.eye(*x.shape[-2:]) if is_matrix else x


def try_resized(info, function, tensors):
    """One callable meets several values of one size, so that a capture for any sizes serves the
    last ones. None if there is no size to vary, or eager does not check that the indices and
    statistics still fit."""
    sizes = [size for x in tensors for size in x.shape if size > 1]
    if not sizes or any(x.layout != torch.strided for x in tensors):
        return None
    if re.search("^_|unpool|batch_norm|embedding_bag", info.name):
        return None
    compiled, old = tenon.jit(function), sizes[-1]
    for new in old + 1, old + 2, old, 2 * old + 1, old - 1, 1, old + 3:
        given = [resized(x, old, new) for x in tensors]
        if re.search("^linalg|^lu|det$|cholesky|solve|inverse", info.name):
            given = list(map(with_full_rank, given))
        try:
            check = choose_comparison(info, function, given, None)
        except Exception:
            continue
        try:
            check(compiled, function, given)
        except tenon.CaptureError:
            return REFUSED
    return AGREES


def with_gradients(function, wanted):
    """A function that gives the results, and the gradients of a weighted sum of them."""

    def differentiate(*tensors):
        inputs = [x.detach().requires_grad_(flag) for x, flag in zip(tensors, wanted, strict=True)]
        results = [y for y in tree_leaves(function(*inputs)) if isinstance(y, torch.Tensor)]
        parts = [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]
        terms = [y.flatten() * torch.arange(y.numel()).cos() for y in parts if y.requires_grad]
        if terms:
            sum(term.sum() for term in terms).backward()
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]
        return [y.detach() for y in (*results, *gradients)]

    return differentiate


def compiled_afresh(function, backend, strict=False):
    torch.compiler.reset()
    options = {"strict": True} if strict and backend == "tenon" else None
    return torch.compile(function, backend=backend, fullgraph=strict, options=options)


def passes(check, *arguments):
    try:
        check(*arguments)
    except Exception:
        return False
    return True


@torch.enable_grad()
def try_gradients(info, function, given):
    """Under torch.compile, which `jit` also uses for gradients. None if PyTorch itself fails, or
    gives other values after AOTAutograd has taken the operator apart."""
    wanted, tensors = [x.requires_grad for x in given], [x.detach() for x in given]
    eager = with_gradients(function, wanted)

    def check(compiled):
        ours = with_gradients(compiled, wanted)
        if is_unpredictable:
            compare_layouts(ours, eager, tensors)
        else:
            assert_agrees(ours(*duplicate(tensors)), expected, lambda: in_float64(eager, tensors))

    try:
        expected = eager(*duplicate(tensors))
        is_unpredictable = choose_comparison(info, function, tensors, None) in (
            compare_distributions,
            compare_layouts,
        )
    except Exception:
        return None
    try:
        try:
            check(compiled_afresh(function, "tenon", strict=True))
            return AGREES
        except Exception as error:
            # As one graph, PyTorch cannot capture some operators, and fails to run others.
            if "strict" not in str(error) and passes(
                check, compiled_afresh(function, "aot_eager", strict=True)
            ):
                raise
        check(compiled_afresh(function, "tenon"))
        return REFUSED
    except Exception:
        if passes(check, compiled_afresh(function, "aot_eager")):
            raise
    return None


class FailingCall(TorchDispatchMode):
    call = None

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.call = operator, args, kwargs or {}
        result = operator(*args, **(kwargs or {}))
        self.call = None
        return result


def try_error(function, tensors):
    """None unless an operator of Tenon's is what fails. It is refused if it is left to the host."""
    try:
        with torch.inference_mode(), FailingCall() as failing:
            function(*duplicate(tensors))
        return None
    except Exception as error:
        kind = type(error)
    if not failing.call or not has_operator(failing.call[0]._schema.name):
        return None
    try:
        call_without_eager(*failing.call)
    except Exception as error:
        if "strict mode" in str(error):
            return REFUSED
        assert isinstance(error, errors_like(kind)), f"{error!r} is not a {kind.__name__}"
        return AGREES
    raise AssertionError("it did not raise")


def samples_of(info, way):
    if way == "errors":
        errors = info.error_inputs("cpu") if info.error_inputs_func else []
        return [error.sample_input for error in errors]
    if way == "gradients":
        has_some = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
        return (
            list(info.sample_inputs("cpu", torch.float32, requires_grad=True)) if has_some else []
        )
    dtype = torch.float32 if way in ("strided", "resized") else getattr(torch, way)
    return list(info.sample_inputs("cpu", dtype)) if info.supports_dtype(dtype, "cpu") else []


def spread_over(samples, most):
    """At most that many, with their indices."""
    step = -(-len(samples) // most) if most and samples else 1
    return list(enumerate(samples))[::step]


@mock.patch.object(database, "wrapper_set_seed", without_seeding)
def try_entry(name, way, most_samples=None):
    """The outcome, or None if the entry has no such samples; and why it is wrong."""
    info, outcome = ENTRIES[name], None
    torch.manual_seed(0)
    for index, sample in spread_over(samples_of(info, way), most_samples):
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                function, tensors = as_function(info, sample)
                if way == "errors":
                    found = try_error(function, tensors)
                elif way == "gradients":
                    found = try_gradients(info, function, tensors)
                elif way == "resized":
                    found = try_resized(info, function, tensors)
                else:
                    found = try_sample(info, function, tensors, way == "strided")
        except Exception as error:
            return (
                WRONG,
                f"sample {index}: {type(error).__name__}: {' '.join(str(error).split())[:300]}",
            )
        outcome = REFUSED if REFUSED in (outcome, found) else outcome or found
    return outcome, ""


def argument_parser(description, ways):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--entries", nargs="+", choices=ENTRIES, default=ENTRIES, metavar="NAME")
    parser.add_argument("--samples", type=int, help="the most to take of each entry")
    parser.add_argument("--share", type=float, default=1, help="of the entries, chosen by a seed")
    parser.add_argument("--jobs", type=int)
    return parser


def main():
    parser = argument_parser(__doc__, WAYS)
    parser.add_argument("--without", nargs="+", choices=WAYS, default=[], metavar="WAY")
    options = parser.parse_args()
    ways = [way for way in options.ways if way not in options.without]
    is_wrong = False
    # The database is slow to import and for the collector to walk, so workers inherit it frozen.
    torch.set_num_threads(1)
    gc.freeze()
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        for way in ways:
            names = collections.defaultdict(list)
            chance = random.Random(way)
            entries = [name for name in options.entries if chance.random() < options.share]
            results = pool.map(try_entry, entries, repeat(way), repeat(options.samples))
            for name, (outcome, why) in zip(entries, results, strict=True):
                names[outcome].append(name)
                if why:
                    print(f"{way}: {name}, {why}", flush=True)
            counts = ", ".join(f"{len(names[kind])} {kind}" for kind in (AGREES, REFUSED, WRONG))
            print(f"{way}: {counts}\n  refused: {' '.join(names[REFUSED])}", flush=True)
            is_wrong |= bool(names[WRONG])
            if way == "float32" and len(entries) == len(ENTRIES):
                is_wrong |= len(names[AGREES]) < FEWEST_AGREEING
    return is_wrong


if __name__ == "__main__":
    sys.exit(main())
