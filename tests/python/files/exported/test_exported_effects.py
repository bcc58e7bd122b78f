"""A .pt2 graph's effects, wrapped operators, assertions and unusual constants."""

import dataclasses

import pytest
import torch
from torch import randn
from torch._export.serde.serialize import SerializeError
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

import tenon
from exported_files import PROGRAM, Both, edited, module_of, saved, saved_if_possible
from pytorch_versions import needs, raises

# ---- Tokens ----


def linear_algebra(self, a, x):
    normal = torch.distributions.MultivariateNormal(x, a, validate_args=False)
    solved = torch.linalg.solve(a, x)
    return torch.linalg.inv(a) * 2, torch.linalg.cholesky(a), solved, normal.log_prob(x + 1)


def test_operators_that_check_their_results():
    a, x = torch.eye(3) * 2 + 0.5, randn(3)
    file = saved(linear_algebra, a, x, decomposed=True)
    both = Both(file, strict=False)
    both(a, x)
    needs("the checks of linear algebra in a decomposed file", b"with_effects" in file)
    with pytest.raises(torch.linalg.LinAlgError):
        both.ours(torch.zeros(3, 3), x)


@pytest.mark.parametrize("decomposed", [False, True])
def test_printing(capsys, decomposed):
    needs(
        "printing of unnamed values", not raises(TypeError, torch._higher_order_ops.print, "{}", 3)
    )

    def forward(self, x):
        torch.ops.aten._print("first")
        torch._higher_order_ops.print("{} then {x} at {rate:.2f}", 3, x=x * 2, rate=0.5)
        return x + 1

    file, x = saved(forward, torch.ones(2), decomposed=decomposed), torch.ones(2)
    capsys.readouterr()
    model = tenon.load(file)
    assert model(x).tolist() == model(x).tolist() == [2, 2]
    assert capsys.readouterr().out == "first\n3 then tensor([2., 2.]) at 0.50\n" * 2
    assert tenon.load(file, strict=True)(x).tolist() == [2, 2]


SEEN = []


@torch.library.custom_op("effects::note", mutates_args=())
def note(x: torch.Tensor) -> list[torch.Tensor]:
    SEEN.append(x.item())
    return [x + 1, x + 2]


note.register_fake(lambda x: [torch.empty_like(x), torch.empty_like(x)])
_register_effectful_op(torch.ops.effects.note.default, _EffectType.ORDERED)


def test_effects_keep_their_order_and_results():
    def forward(self, x):
        note(x * 10)
        return note(x)[1]

    feature = "files with an effect whose results are unused"
    model = tenon.load(
        saved_if_possible(feature, SerializeError, forward, torch.ones(1), decomposed=True)
    )
    SEEN.clear()
    assert model(torch.ones(1)).item() == 3
    assert SEEN == [10, 1]


# ---- Writes ----


@torch.library.custom_op("effects::bump", mutates_args=("w", "spare"))
def bump(w: torch.Tensor, x: torch.Tensor, spare: torch.Tensor | None, by: int = 2) -> torch.Tensor:
    return x * w.add_(by).sum()


@torch.library.custom_op("effects::bump_all", mutates_args=("ws",))
def bump_all(x: torch.Tensor, ws: list[torch.Tensor]) -> None:
    for w in ws:
        w.add_(x.sum())


bump.register_fake(lambda w, x, spare, by=2: torch.empty_like(x))


def test_custom_operators_that_write_in_a_decomposed_graph():
    def forward(self, x):
        before = self.v * 1
        bump_all(x, [self.w[1:], self.v, self.grid[:, 1]])
        y = bump(self.w, x, None) + bump(x, before, None, by=5)
        return y, before, self.w * 1, self.grid * 1

    module = module_of(forward, w=randn(3), v=randn(2), grid=randn(3, 4))
    file = saved(module, randn(2), decomposed=True)
    assert b"auto_functionalized_v2" in file
    both = Both(file, strict=False)
    for _ in range(3):
        both(randn(2))


def write_through_the_view(self, x):
    x.view(-1).add_(1)
    return x * 2


def write_after_the_view(self, x):
    row, flat = x[0], x.view(-1)
    row.add_(1)
    return flat * 2


@pytest.mark.parametrize("forward", [write_through_the_view, write_after_the_view])
def test_a_view_never_copies_where_a_write_could_tell(forward):
    both = Both(saved(forward, randn(2, 3)))
    both(randn(2, 3))
    for model in (both.ours, both.theirs):
        with pytest.raises(RuntimeError, match="view size"):
            model(randn(3, 2).T)


# ---- Constants ----

WIDE = 0x9E3779B97F4A7C15


@pytest.mark.parametrize("decomposed", [False, True])
def test_integers_of_64_bits(decomposed):
    def forward(self, x, label):
        hashed = (x * WIDE + (2**64 - 1)) ^ 2**63
        floats = x.float() * WIDE, x / WIDE, torch.full((2,), WIDE, dtype=torch.float64)
        return hashed, x.int() * WIDE, x & WIDE, x < WIDE, floats, x + -(2**63)

    args = torch.arange(-2, 4), f"{WIDE}"
    actual = Both(saved(forward, *args, decomposed=decomposed))(*args)
    torch.testing.assert_close(actual, forward(None, *args))


def test_a_wide_integer_is_no_input():
    with pytest.raises(NotImplementedError, match=f"{WIDE} is beyond int64"):
        tenon.load(saved(lambda self, x, seed: x * seed, torch.arange(2), WIDE))


def test_moving_to_a_numbered_cpu_copies():
    def forward(self, x):
        return x.to("cpu:0").add_(torch.ones(2, device="cpu:0"))

    x = torch.zeros(2)
    assert tenon.load(saved(forward, x.clone()), strict=True)(x).tolist() == [1, 1]
    assert x.tolist() == [0, 0]


# ---- Conditions ----


def test_asserted_strides():
    def forward(self, x):
        torch.ops.aten._assert_tensor_metadata(x, stride=[3, 3, 1])
        return x + 1

    both = Both(saved_if_possible("asserted strides", AssertionError, forward, randn(2, 1, 3)))
    both(randn(2, 1, 3))
    with pytest.raises(RuntimeError, match=r"stride of the tensor is 1, .* asserts 3"):
        both.ours(randn(3, 1, 2).permute(2, 1, 0))


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    mask: torch.Tensor | None = None


torch.export.register_dataclass(Batch, serialized_type_name="effects.Batch")


def test_a_field_that_was_none_is_not_ignored():
    model, x = tenon.load(saved(lambda self, batch: batch.x * 2, Batch(randn(2)))), torch.ones(2)
    assert model({"x": x}).tolist() == model({"x": x, "mask": None}).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="field mask is not None"):
        model({"x": x, "mask": x})
    with pytest.raises(RuntimeError, match="it has 2 items, but the export has 1"):
        model({"x": x, "other": x})


def test_a_guard_on_strides_and_offsets():
    x = "L['x']"
    sizes = f"{x}.size()[0], {x}.size()[1], {x}.stride()[0], {x}.stride()[1]"
    guards = [f"IsNonOverlappingAndDenseIndicator({sizes}) == 1", f"{x}.storage_offset() == 0"]
    file = saved(lambda self, x: x * 2, randn(2, 3))
    model = tenon.load(edited(file, PROGRAM, lambda program: program.update(guards_code=guards)))
    for good in (randn(2, 3), randn(3, 2).T):
        assert torch.equal(model(good), good * 2)
    for bad in (randn(2, 4)[:, :3], randn(3).expand(2, 3), randn(3, 3)[1:]):
        with pytest.raises(RuntimeError, match="the export holds only where"):
            model(bad)


def test_autocast_for_a_gpu_does_nothing_on_the_cpu():
    def forward(self, x):
        with torch.autocast("cpu"):
            return x @ x

    def on_gpu(program):
        node = program["graph_module"]["graph"]["nodes"][0]
        node["inputs"][0]["arg"] = {"as_string": "cuda"}

    x = randn(2, 2)
    model = tenon.load(edited(saved(forward, x), PROGRAM, on_gpu), strict=True)
    torch.testing.assert_close(model(x), x @ x)
