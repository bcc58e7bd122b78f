"""After a few shapes, kernels take their sizes as arguments and nothing more is compiled."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn

import tenon
from agreement import assert_agrees, in_float64
from oracle import compare, counting, environment, threads
from serving import bert_arguments, dynamic_bert

FIRST = (17, 40, 19, 64, 33, 90)
LATER = (18, 31, 32, 47, 65, 128, 131, 257)


@pytest.fixture(autouse=True)
def without_earlier_kernels():
    torch.compiler.reset()
    tenon.trim()
    # These calls are small, and on a busy machine would spend their time waiting for threads.
    with torch.no_grad(), threads(1):
        yield


def compiled_at(sizes, compiled, eager, make_arguments):
    """The kernels that each call compiled. Every result must agree with eager's."""
    counts = [compare(compiled, eager, make_arguments(size)) for size in sizes]
    assert not any(count["interpreted_launches"] or count["host_ops"] for count in counts)
    return [count["kernels_compiled"] for count in counts]


def check_settles(compiled, eager, make_arguments, first=FIRST, later=LATER):
    assert compiled_at(first, compiled, eager, make_arguments)[0] > 0
    assert compiled_at(later, compiled, eager, make_arguments) == [0] * len(later)


# ---- Each kind of kernel ----


def rotary(x, cos, sin):
    left, right = x.chunk(2, -1)
    return x * cos + torch.cat([-right, left], -1) * sin


def heads(n):
    return tuple(randn(2, n, 3, 16).transpose(1, 2) for _ in range(3))


def key_mask(n):
    return (torch.arange(n) < torch.tensor([n, n // 2])[:, None])[:, None, None]


def attention_by_hand(q, k, v):
    return (q @ k.transpose(-1, -2) / 4).softmax(-1) @ v


FUNCTIONS = {
    "pointwise": (lambda x: (x * 2).tanh() + x, lambda n: (randn(n),)),
    "broadcasts": (
        lambda x, row, column: x * row + column,
        lambda n: (randn(3, n, n + 5), randn(n + 5), randn(n, 1)),
    ),
    "transposed": (lambda x, y: x + y.t(), lambda n: (randn(n, n + 3), randn(n + 3, n))),
    "row sums": (lambda x: x.sum(1), lambda n: (randn(n + 2, n),)),
    "column maxima": (lambda x: x.amax(0), lambda n: (randn(n + 2, n),)),
    "full mean": (lambda x: (x * x).mean(), lambda n: (randn(n, 20),)),
    "argmax": (lambda x: x.argmax(1), lambda n: (randn(5, n),)),
    "softmax": (lambda x: x.softmax(-1), lambda n: (randn(3, n, n),)),
    "layer norm": (
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        lambda n: (randn(n + 1, n), randn(n), randn(n)),
    ),
    "cat": (lambda x, y: torch.cat([x, y * 2], 1).relu(), lambda n: (randn(4, n), randn(4, n + 7))),
    "rotary": (rotary, lambda n: (randn(2, 3, n, 64), randn(n, 64), randn(n, 64))),
    "embedding": (
        lambda table, ids: F.embedding(ids, table) + 1,
        lambda n: (randn(n + 9, 24), randint(n + 9, (2, n))),
    ),
    "gather": (lambda x, i: x.gather(1, i), lambda n: (randn(5, n), randint(n, (5, n + 4)))),
    "product": (lambda x, y: (x @ y).relu(), lambda n: (randn(n, n + 3), randn(n + 3, n + 8))),
    "batched product": (torch.bmm, lambda n: (randn(3, n, 24), randn(3, 24, n))),
    "attention": (F.scaled_dot_product_attention, heads),
    "masked attention": (F.scaled_dot_product_attention, lambda n: (*heads(n), key_mask(n))),
    "causal attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), heads),
    "attention by hand": (attention_by_hand, heads),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_settles(name):
    function, make_arguments = FUNCTIONS[name]
    check_settles(tenon.jit(function, strict=True), function, make_arguments)


def test_a_kernel_that_only_folds_weights_settles():
    table = randn(300, 24)

    def function(x):
        return table[: len(x)].sum(0) + x[0]

    compiled = tenon.jit(function, strict=True, freeze=True)
    check_settles(compiled, function, lambda n: (randn(n, 24),))


@pytest.mark.parametrize(
    "function",
    [lambda x: x / x.shape[-1], lambda x: F.interpolate(x, size=(20, 20), mode="bilinear")],
)
def test_with_no_exact_shapes_numbers_that_come_from_sizes_are_passed_too(function):
    compiled = tenon.jit(function, strict=True, exact_shapes=0)
    check_settles(compiled, function, lambda n: (randn(1, 4, n, n + 2),), (41,), (43, 47, 59))


def test_explain_describes_the_plan_that_runs():
    compiled, x = tenon.jit(lambda x: x.sum(), strict=True), randn(500_000)
    for argument in (x, randn(100_000), randn(150_000), randn(200_000)):
        compiled(argument)
    with counting() as counts:
        text = tenon.explain(compiled, x)
    assert f"{counts['kernel_launches']} kernels" in text
    assert "widened" not in text


def tokens(n):
    return (randn(2, n, 40),)


def image(n):
    return (randn(1, 8, n // 2 + 12, n),)


def feed_forward():
    return nn.Sequential(nn.Linear(40, 72), nn.GELU(), nn.Linear(72, 40), nn.LayerNorm(40))


MODULES = {
    "linear": (feed_forward, tokens),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU()), image),
    "strided convolution": (lambda: nn.Conv2d(8, 16, 3, stride=2), image),
    "depthwise": (lambda: nn.Conv2d(8, 8, 3, padding=1, groups=8), image),
    "pooling": (lambda: nn.Sequential(nn.Conv2d(8, 16, 1), nn.MaxPool2d(2)), image),
}


@pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])
@pytest.mark.parametrize("name", MODULES)
def test_a_module_settles(name, freeze):
    make_module, make_arguments = MODULES[name]
    module = make_module().eval()
    check_settles(tenon.jit(module, strict=True, freeze=freeze), module, make_arguments)


@pytest.mark.parametrize("name", ["full mean", "row sums", "softmax", "product", "attention"])
def test_widened_results_do_not_depend_on_the_thread_count(name):
    function, make_arguments = FUNCTIONS[name]
    compiled = tenon.jit(function, strict=True, exact_shapes=0)
    args = make_arguments(50_001 if name == "full mean" else 601)
    with threads(1):
        alone = compiled(*args)
    for count in (2, 5):
        with threads(count):
            assert torch.equal(compiled(*args), alone)


# ---- The strategy ----


def bend(x: Tensor) -> Tensor:
    return (x * 3).tanh() - x


def vector(n):
    return (randn(n),)


def scripted_text(function):
    return str(torch.jit.script(function).graph)


FRONT_ENDS = {
    "jit": lambda **options: tenon.jit(bend, **options),
    "decorator": lambda **options: tenon.jit(**options)(bend),
    "parse": lambda **options: tenon.parse(scripted_text(bend), **options),
    "load": lambda **options: tenon.load(scripted_text(bend).encode(), **options),
    "pickled": lambda **options: pickle.loads(pickle.dumps(FRONT_ENDS["parse"](**options))),
    "compile": lambda **options: torch.compile(
        bend, backend="tenon", dynamic=True, options=options
    ),
}


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize(
    ("exact_shapes", "count"), [(0, 1), (1, 2), (2, 3), (None, 3), (10**30, 6)]
)
def test_so_many_shapes_are_exact_and_the_next_is_widened(front_end, exact_shapes, count):
    compiled = FRONT_ENDS[front_end](exact_shapes=exact_shapes)
    assert compiled_at(FIRST, compiled, bend, vector) == [1] * count + [0] * (len(FIRST) - count)


def test_the_variable_is_the_default_and_the_option_overrides_it():
    with environment(TENON_EXACT_SHAPES="1"):
        assert sum(compiled_at(FIRST, tenon.jit(bend), bend, vector)) == 2
        tenon.trim()
        assert sum(compiled_at(FIRST, tenon.jit(bend, exact_shapes=3), bend, vector)) == 4


@pytest.mark.parametrize(
    ("value", "error"), [(-1, ValueError), (True, TypeError), (2.0, TypeError), ("2", TypeError)]
)
def test_a_strategy_that_is_no_count_is_refused(value, error):
    with pytest.raises(error, match="exact_shapes must be"):
        tenon.jit(bend, exact_shapes=value)


def test_explain_says_which_kernels_are_widened():
    compiled = tenon.jit(bend)
    said = ["widened" in tenon.explain(compiled, randn(n)) for n in FIRST[:4]]
    assert said == [False, False, True, True]


def test_layers_of_different_static_sizes_do_not_widen_each_other():
    widths = (24, 40, 56, 72, 88)
    layers = [(nn.Linear(n, n + 16), nn.LayerNorm(n + 16)) for n in widths]
    model = tenon.jit(nn.Sequential(*(layer for pair in layers for layer in pair)))
    assert "widened" not in tenon.explain(model, randn(20, 24))


def test_unrelated_functions_do_not_widen_each_other():
    functions = [lambda x: x.sin(), lambda x: x.sin(), lambda x: x.sin(), lambda x: x.sin()]
    for size, function in zip(FIRST, functions, strict=False):
        frozen = torch.compile(function, backend="tenon", options={"freeze": True})
        assert "widened" not in tenon.explain(frozen, randn(size))
        assert "widened" not in tenon.explain(function, randn(size))


# ---- Each way in ----


class Scaled(nn.Module):
    """Has numbers that change with the shape."""

    def __init__(self):
        super().__init__()
        self.layers = feed_forward()

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        positions = torch.arange(length).unsqueeze(1) / length
        y = self.layers(x / length + positions)
        return y.reshape(2 * length, 40) * length**-0.5 + (length - 1)


def with_dynamo(dynamic):
    return lambda module, **options: torch.compile(
        module, backend="tenon", dynamic=dynamic, options=options
    )


WAYS = {
    "jit": tenon.jit,
    "scripted": lambda module, **options: tenon.jit(torch.jit.script(module), **options),
    "dynamic": with_dynamo(True),
    "automatic": with_dynamo(None),
}


@pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])
@pytest.mark.parametrize("way", WAYS)
def test_numbers_that_change_with_the_shape_do_not_compile_anew(way, freeze):
    module = Scaled().eval()
    check_settles(WAYS[way](module, strict=True, freeze=freeze), module, tokens)


def test_jit_goes_on_widened_past_the_captures_that_it_keeps():
    compiled = tenon.jit(lambda x: x / int(x.shape[0]))
    with counting() as counts, pytest.warns(RuntimeWarning, match="captured <lambda> 512 times"):
        for n in range(17, 560):
            x = randn(n)
            assert torch.allclose(compiled(x), x / n)
    assert counts["kernels_compiled"] == 3


# ---- A whole model ----

OPENINGS = {
    "short": range(17, 23),
    "long": range(500, 506),
    "spread": (128, 17, 512, 64, 300, 33),
}
SOME_LENGTHS = (
    17,
    23,
    31,
    32,
    48,
    63,
    64,
    65,
    96,
    127,
    128,
    129,
    192,
    255,
    256,
    257,
    384,
    511,
    512,
)


def check_bert(size, masked, opening, lengths):
    module, file = dynamic_bert(size, masked)
    model = tenon.load(file, strict=True)
    for length in OPENINGS[opening]:
        model(*bert_arguments(length, masked))
    compiling = {}
    for length in lengths:
        args = bert_arguments(length, masked)
        with counting() as counts:
            actual = model(*args)
        if counts["kernels_compiled"]:
            compiling[length] = counts["kernels_compiled"]
        if length in SOME_LENGTHS:
            assert_agrees(actual, module(*args), lambda args=args: in_float64(module, args))
    assert not compiling


@pytest.mark.parametrize(
    ("masked", "opening"), [(True, "short"), (False, "long"), (True, "spread")]
)
def test_after_six_lengths_a_bert_compiles_nothing(masked, opening):
    check_bert("small", masked, opening, sorted({*SOME_LENGTHS, *range(17, 513, 7)}))


@pytest.mark.long
@pytest.mark.parametrize("opening", OPENINGS)
@pytest.mark.parametrize("masked", [False, True], ids=["unmasked", "masked"])
@pytest.mark.parametrize("size", ["small", "minilm"])
def test_nor_for_any_length_up_to_512(size, masked, opening):
    check_bert(size, masked, opening, range(17, 513))
