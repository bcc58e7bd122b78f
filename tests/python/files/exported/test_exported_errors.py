"""Inputs that break an export's constraints, and .pt2 files that Tenon cannot read."""

import math
import re

import pytest
import torch
from torch import nn, randn
from torch._export.serde.serialize import SerializeError
from torch.export import Dim
from torch.testing._internal.two_tensor import TwoTensor

import tenon
from exported_files import (
    PROGRAM,
    WEIGHTS,
    Both,
    edited,
    entries_of,
    module_of,
    outcomes_of_damage,
    saved,
    saved_if_possible,
    zipped,
)

# ---- Inputs ----


@pytest.fixture(scope="module")
def constrained():
    def forward(self, x, batch, doubled, count=2, mode="sum", mask=None, rate=0.5):
        return x + batch["same"] + batch["longer"][0][1:] + doubled[::2] * count * rate

    n = Dim("n", min=4, max=9)
    args = randn(5, 3), {"same": randn(5, 1), "longer": [randn(6, 1)]}, randn(10, 1)
    shapes = {0: n}, {"same": {0: n}, "longer": [{0: n + 1}]}, {0: 2 * n}, None, None, None, None
    return Both(saved(forward, *args, 2, "sum", None, 0.5, dynamic_shapes=shapes))


def arguments(n=5, same=0, longer=1, **changes):
    batch = {"same": randn(n + same, 1), "longer": [randn(n + longer, 1)]}
    rest = {"count": 2, "mode": "sum", "mask": None, "rate": 0.5}
    return {"x": randn(n, 3), "batch": batch, "doubled": randn(2 * n, 1)} | rest | changes


@pytest.mark.parametrize("n", [4, 7, 9])
def test_sizes_within_the_constraints(constrained, n):
    constrained(*arguments(n).values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": 3}, "input x: .*dimension 0 is 3, but the export allows at least 4; .*dynamic_sh"),
        ({"n": 10}, "input x: dimension 0 is 10, but the export allows at most 9; .*dynamic_sh"),
        ({"x": randn(5, 1)}, "input x: .*dimension 1 is 1, .* allows only 3; .*dynamic_shapes"),
        ({"same": -4}, r"input batch\['same'\]: .*0 is 1, .* dimension 0 of x, so it must be 5"),
        ({"longer": 2}, r"input batch\['longer'\]\[0\]: .*dimension 0 is 7, .* must be 6"),
        ({"doubled": randn(9, 1)}, "input doubled: .*dimension 0 is 9, .* must be 10"),
        ({"x": randn(5)}, "input x: .*it has 1 dimensions, but the export has 2"),
        ({"x": randn(5, 3).double()}, "input x: .*dtype is float64, .* allows only float32"),
        ({"count": 3}, "input count: .*it is 3, but the export has 2 baked in; .*dynamic_shapes"),
        ({"mode": "max"}, "input mode: .*it is max, but the export has sum baked in"),
        ({"rate": 0.25}, r"input rate: .*it is 0\.25, but the export has 0\.5 baked in"),
        ({"mask": randn(1)}, "input mask: .*the export has None baked in"),
        ({"batch": {"same": randn(5, 1)}}, "input batch: .*it has 1 items, but the export has 2"),
        ({"batch": {"same": randn(5, 1), "other": 1}}, "input batch: .*longer"),
        ({"batch": {"same": 1, "longer": [randn(6, 1)]}}, r"input batch\['same'\]"),
    ],
)
def test_an_input_that_breaks_a_constraint(constrained, changes, message):
    constrained.ours(**arguments())
    with pytest.raises((RuntimeError, LookupError, TypeError), match=message):
        constrained.ours(**arguments(**changes))


def test_sizes_below_two_pass_as_in_pytorch():
    both = Both(saved(lambda self, x: x * 2, randn(4), dynamic_shapes=({0: Dim.DYNAMIC},)))
    both(randn(1))
    both(randn(0))


def test_a_lower_bound_of_one_is_checked():
    shapes = ({0: Dim("n", min=1)},)
    both = Both(saved(lambda self, x: x * 2, randn(4), dynamic_shapes=shapes))
    both(randn(1))
    with pytest.raises(RuntimeError, match="is 0, but the export allows at least 1"):
        both.ours(randn(0))


def test_a_guard_that_is_more_than_arithmetic():
    def forward(self, x):
        return x * 2 if torch._sym_sin(x.shape[0] * 1.0) > 0 else x

    both = Both(saved(forward, randn(3), dynamic_shapes=({0: Dim.AUTO},)))
    both(randn(7))
    with pytest.raises(RuntimeError, match=r"the export holds only where math\.sin"):
        both.ours(randn(4))


def test_a_symbol_that_is_no_inputs_size():
    n = Dim("n", min=2, max=8)
    shapes = {0: 2 * n - 1}, {0: 4 * n}
    both = Both(
        saved(lambda self, x, y: (x * 2, y * 2), randn(7), randn(16), dynamic_shapes=shapes)
    )
    both(randn(15), randn(32))
    for x, y, message in [
        (8, 16, r"is 8, .* only 2\*s\d+ - 1"),
        (7, 20, "is 20, .* must be 16"),
        (17, 36, "is 17, .* at most 15"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            both.ours(randn(x), randn(y))


def test_guards_refuse_what_pytorch_refuses():
    def forward(self, x, batch, *rest, k):
        n, m = x.shape[0], batch["y"][0].shape[0]
        assert n % 3 != 1
        assert torch.sym_max(n, 5) * 1.5 < 13
        assert (m + 1) // 2 <= n
        assert rest[0].shape[0] ** 2 != k.shape[0] + n
        return x.sum() + batch["y"][0].sum() + rest[0].sum() + k.sum()

    def call(model, n, m, k):
        return model(randn(n), {"y": [randn(m)]}, randn(4), k=randn(k))

    def is_refused(model, sizes):
        try:
            call(model, *sizes)
        except (AssertionError, RuntimeError):
            return True
        return False

    shapes = torch.export.ShapesCollection()
    x, y, rest, k = examples = randn(6), randn(7), randn(4), randn(5)
    for example in examples:
        shapes[example] = {0: Dim.AUTO}
    both = Both(saved(forward, x, {"y": [y]}, rest, k=k, dynamic_shapes=shapes))
    cases = [(n, m, k) for n in range(4, 11) for m in (7, 11) for k in (5, 10)]
    refused = [is_refused(both.theirs, sizes) for sizes in cases]
    assert [is_refused(both.ours, sizes) for sizes in cases] == refused
    assert 0 < sum(refused) < len(cases)
    with pytest.raises(RuntimeError, match=r"% 3\) != 1, and x has sizes \[7\]; .*dynamic_shapes"):
        call(both.ours, 7, 7, 5)


def test_a_guard_on_one_of_the_keyword_arguments():
    """PyTorch's own module raises a NameError here."""

    def forward(self, **named):
        return named["k"].reshape(-1, 2)

    feature, shapes = "open sizes in **kwargs", {"named": {"k": {0: Dim.AUTO}}}
    model = tenon.load(
        saved_if_possible(feature, AssertionError, forward, k=randn(8), dynamic_shapes=shapes)
    )
    assert model(k=randn(6)).shape == (3, 2)
    with pytest.raises(RuntimeError, match=r"% 2\) == 0, and k has sizes \[7\]"):
        model(k=randn(7))


@pytest.fixture(scope="module")
def vector():
    return saved(lambda self, x: x * 2, randn(4), dynamic_shapes=({0: Dim.DYNAMIC},))


def guarded(file, guard):
    code = [guard.replace("N", "L['x'].size()[0]")]
    return edited(file, PROGRAM, lambda program: program.update(guards_code=code))


@pytest.mark.parametrize(
    "guard",
    [
        "-N ** 2 // 7 % 3 == 1",
        "2 ** N & 8 or N - 2 - 1 == 2 and not N > 5",
        "(1 if N < 3 else 2 if N < 5 else 3) << 1 == 4",
        "math.floor(N / 2) != math.ceil(N * 5e-1)",
        "round(N / 4) | 1 == min(N, 9, 1) ^ 2",
        "math.sin(N) * math.cosh(N / 8) > math.atan(N / 9) or math.isnan(math.nan + N) and N == 5",
        "cast_symbool_to_symint_guardless(N > 4) + N == 6",
    ],
)
def test_guards_mean_what_they_do_in_python(vector, guard):
    model = tenon.load(guarded(vector, guard), strict=True)
    for n in range(2, 9):
        if eval(guard, {"N": n, "math": math, "cast_symbool_to_symint_guardless": int}):
            model(randn(n))
        else:
            with pytest.raises(RuntimeError, match="the export holds only where"):
                model(randn(n))


@pytest.mark.parametrize(
    "guard", ["strange(N)", "1 < N < 3", "(" * 9999, "L['y'] == 1", f"N * {2**64} > 9"], ids=len
)
def test_a_guard_that_is_not_understood_is_refused(vector, guard):
    with pytest.raises(NotImplementedError, match="a condition that Tenon cannot check"):
        tenon.load(guarded(vector, guard))


# ---- Files ----


@pytest.fixture(scope="module")
def linear():
    return saved(nn.Linear(3, 2), randn(1, 3))


def refusal(file):
    with pytest.raises((NotImplementedError, ValueError, SyntaxError)) as caught:
        tenon.load(file)
    return str(caught.value)


def test_other_layouts(linear):
    entries = entries_of(linear)
    bare = {name: entries[name] for name in ("archive_format", "archive_version")}
    for file, message in [
        (zipped(bare | {"data/aotinductor/model/a.so": ""}), "AOTInductor.*torch.export.save"),
        (zipped(entries | {"archive_version": "1"}), "too new.*newer Tenon"),
        (edited(linear, PROGRAM, lambda p: p["schema_version"].update(major=6)), "too old.* 6"),
        (edited(linear, PROGRAM, lambda p: p.update(schema_version=2)), "too old.*2.5 or later"),
        (edited(linear, PROGRAM, lambda p: p["schema_version"].update(major=9)), "too new.* 9"),
        (zipped(bare), "holds no program.*save it again"),
        (zipped(entries | {PROGRAM: entries[PROGRAM][:99]}), "model.json is not JSON.*at byte"),
        (zipped(entries | {PROGRAM: "[" * 100_000}), "model.json is not JSON.*depth"),
        (zipped(entries | {PROGRAM: "[" + "0," * 20_000_001}), "limits of .* 20000000 values"),
        (edited(linear, PROGRAM, lambda p: p.pop("graph_module")), '"graph_module" is missing'),
        (guarded(linear, "1" * 5_000_000), "conditions .* limit of 4 MiB"),
        (zipped(entries | {"data/weights/weight_0": ""}), "without its data.*real weights"),
    ]:
        assert re.search(message, refusal(file))


def test_a_later_minor_version_and_another_name(linear):
    file = edited(linear, PROGRAM, lambda p: p["schema_version"].update(minor=99, novelty=1))
    renamed = {
        re.sub(r"/model\b|/model(?=_)", "/encoder", k): v for k, v in entries_of(file).items()
    }
    x = randn(1, 3)
    assert torch.equal(tenon.load(zipped(renamed))(x), tenon.load(linear)(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"device": {"type": "meta", "index": None}}, "'meta' device.*real weights"),
        ({"layout": 2}, "'weight' has the layout sparse_csr.*to_dense"),
        ({"dtype": 9}, "'weight' has the dtype complex32.*complex64"),
        ({"dtype": 99}, "dtype numbered 99.*newer Tenon"),
        ({"storage_offset": {"as_int": 1}}, "weight.*outside"),
        ({"strides": []}, "2 sizes and 0 strides"),
    ],
)
def test_a_weight_that_tenon_cannot_use(linear, change, message):
    file = edited(linear, WEIGHTS, lambda w: w["config"]["weight"]["tensor_meta"].update(change))
    assert re.search(message, refusal(file))


@pytest.mark.parametrize(
    ("forward", "weight", "example", "message"),
    [
        (lambda s, x: x.float(), None, randn(2).to(torch.float8_e5m2), "'x' .* float8_e5m2"),
        (
            lambda s, x: x + 1,
            None,
            randn(2, device="meta"),
            "'meta' device.*real weights and inputs",
        ),
        (lambda s, x: x * s.w, TwoTensor(randn(2), randn(2)), randn(2), "'w' is pickled.*TwoTens"),
    ],
    ids=["float8", "meta", "subclass"],
)
def test_a_model_that_tenon_cannot_read(forward, weight, example, message):
    module = module_of(forward)
    module.register_buffer("w", weight)
    assert re.search(message, refusal(saved(module, example)))


def test_an_unknown_higher_order_operator(linear):
    def rename(program):
        program["graph_module"]["graph"]["nodes"][0]["target"] = "torch.ops.higher_order.novel"

    message = refusal(edited(linear, PROGRAM, rename))
    assert re.search("higher-order operator novel.*export it again", message)


def test_decomposing_is_the_remedy():
    def forward(self, x):
        return torch.vmap(torch.sin)(x)

    x = randn(2, 2)
    Both(saved(forward, x, decomposed=True))(x)
    file = saved_if_possible("files with vmap", SerializeError, forward, x)
    assert "run_decompositions()" in refusal(file)


@pytest.mark.parametrize("entry", [PROGRAM, WEIGHTS])
def test_no_damaged_field_crashes(entry):
    def forward(self, batch, count):
        self.cache[1] = batch["x"][0] * count
        return {"y": torch.cond(batch["x"].sum() > 0, torch.sin, torch.cos, (self.cache,))}

    shapes = {"x": {0: 2 * Dim("n")}}, None
    module = module_of(forward, cache=randn(3, 2))
    file = saved(module, {"x": randn(4, 2)}, 2, dynamic_shapes=shapes, decomposed=True)
    damages = None, -(2**63), "", {"as_int": 2**62}
    assert outcomes_of_damage(file, entry, damages) == {"loaded", "refused"}
