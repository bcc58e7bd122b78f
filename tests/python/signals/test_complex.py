"""Complex numbers: arithmetic, views of their parts, conjugates, and the ways in and out."""

import numpy as np
import pytest
import torch

import tenon
from fences import all_fenced
from operands import LAYOUTS, check_all, sample, script
from oracle import check, compare, saving_compile_time


def waves(*sizes, dtype=torch.complex64):
    return torch.randn(sizes, dtype=dtype)


ARITHMETIC = [
    *["z + w", "z - x", "x - z", "z.add(w, alpha=2j)", "2j - z", "z * w", "x * 1j", "z / w"],
    *["x / z", "z / 3", "-z", "z.reciprocal()", "z.sgn()", "z.abs()", "z.angle()", "x.angle()"],
    *["z ** 2", "z ** -0.5", "z ** 2.5", "z ** w", "2 ** z", "z.addcmul(w, w, value=1j)"],
    *[
        f"z.{name}()"
        for name in ["exp", "log", "log2", "log10", "sqrt", "rsqrt", "sigmoid", "conj_physical"]
    ],
    *[
        f"z.{name}()"
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "isnan", "isinf", "isfinite"]
    ],
    *["z == w", "z != z", "torch.where(x > 0, z, x)", "torch.polar(x.abs(), x)"],
    *["torch.complex(x, x * 2)", "z.to(torch.complex128) * x", "z * x.double()", "z.bool()"],
]


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_arithmetic(dtype):
    z, w = waves(2, 5, 7, dtype=dtype)
    with saving_compile_time(unless=dtype == torch.complex64):
        check_all(ARITHMETIC, z=z, w=w, x=sample(5, 7, dtype=dtype.to_real()))


def test_nothing_overflows_before_its_result_does():
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, -4 + 0j, complex(-4, -0.0), 0j, 200 + 1j])
    with saving_compile_time():
        check_all(["z.abs()", "z.sqrt()", "z.sgn()", "z[:4] / z[:4]", "z[:4].log()"], z=z)
        check_all(["z[2:].tanh()", "(z.real.clamp(max=0) + 0j).exp()", "z[4] ** 1.5"], z=z)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_gathers_and_sums_in_every_layout(layout):
    expressions = ["z.clone()", "z.contiguous()", "z.reshape(-1)", "torch.cat([z, z.real], 1)"]
    expressions += ["z.sum(1)", "z.mean()", "z.cumsum(2)", "z.flip(1)", "z[:, i]", "z.tril()"]
    expressions += ["F.pad(z, (1, 2), value=2.0)", "z.masked_fill(z.real > 0, 1j)", "z.std(1)"]
    expressions += [
        "z.index_put((i[None, : len(z)] // 2,), z[:1], True)",
        "z.scatter(1, i.view(1, 2, 1, 1)[: len(z)], 2.0)",
    ]
    expressions += ["torch.linalg.vector_norm(z, dim=1)", "torch.full_like(z, 1 - 2j)"]
    expressions += ["torch.linalg.norm(z)", "torch.linalg.norm(z, 1, 2)"]
    with saving_compile_time():
        check_all(expressions, z=LAYOUTS[layout](waves(2, 3, 4, 5)), i=torch.tensor([2, 0]))


@pytest.mark.parametrize("sizes", [(16, 24), (19, 37)], ids=str)
def test_a_transposed_copy_reads_nothing_past_its_source(sizes):
    def transposed(z):
        return z.T.contiguous()

    compare(tenon.jit(transposed), transposed, [waves(*sizes)], exact=True, place=all_fenced)


def test_products():
    expressions = ["z @ w", "z.mH @ w", "F.linear(z, w, w[0])", "torch.vdot(z[0], w[0])"]
    expressions += [
        "torch.addmm(z, z, w, beta=1j, alpha=2 + 1j)",
        "F.conv1d(z, w[..., None], w[0])",
    ]
    expressions += ["torch.einsum('ij,jk,kl', z, w, z)"]
    with saving_compile_time():
        check_all(expressions, z=waves(6, 6), w=waves(6, 6))


@pytest.mark.parametrize(
    "expression",
    [
        "z.real, z.imag[1:], torch.view_as_real(z)[:, 1]",
        "torch.view_as_complex(x.view(4, 2, 2))[1:]",
        "(y := z * z), y.imag, torch.view_as_real(y)",
        "(y := x + 1), torch.view_as_complex(y.view(-1, 2))[1:]",
        "z.imag.mul_(2), z + 0",
        "z[1:].mul_(x[0])",
        "z[:, 1].fill_(2j), z[0].copy_(x[0])",
        "z.index_put_([x > 0], z[0, 0].clone(), True)",
    ],
)
def test_parts_share_memory_as_in_eager(expression):
    with saving_compile_time():
        check_all([f"({expression})"], z=waves(5, 4)[1:], x=sample(4, 4))


def test_a_rotary_embedding_is_one_kernel_that_stores_only_its_result():
    def rotate(x, turns):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns * turns.conj()).flatten(-2).bfloat16()

    check(rotate, sample(8, 16, 64, dtype=torch.bfloat16), waves(16, 32), kernels=1)


def written_afterwards(z):
    mirror = z.conj()
    z.mul_(2j)
    return mirror + 0


def written_through(z):
    y = z + 1
    y.conj().add_(1j)
    return y


def returned_beside(z):
    y = z + 1
    return y, y.mH


def written_as_out(z):
    y = z + 1
    mirror = y.conj()
    torch.mul(z, 3, out=y)
    return mirror + 0


def returned_beside_an_earlier_view(z):
    y = z + 1
    return y.real, y[1:].conj()


def returned_twice(z):
    y = z + 1
    return y.conj(), y.mH


@pytest.mark.parametrize(
    "fn",
    [
        *[written_afterwards, written_through, written_as_out, torch.conj],
        *[returned_beside, returned_beside_an_earlier_view, returned_twice],
    ],
)
def test_a_conjugate_that_must_be_a_view_is_the_hosts(fn):
    def function(z):
        return fn(z)

    check(function, waves(3, 3), strict=False)
    with pytest.raises(NotImplementedError, match="conj_physical"):
        tenon.jit(function, strict=True)(waves(3, 3))


def test_a_conjugate_is_a_copy_where_nobody_could_tell():
    def fn(z):
        y = z.clone().mul_(2)
        mirror = (y + y).conj()
        return y.conj().imag + 1, (y * y).conj(), mirror[0], mirror[1]

    check(fn, waves(3, 3))


class KeepsMirror(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.mirror = waves(3), waves(3)

    def forward(self, z):
        self.total.add_(z)
        seen = self.mirror * 1
        self.mirror = self.total.conj()
        return seen


def test_a_conjugate_in_the_state_sees_the_next_calls_write(tmp_path):
    module = KeepsMirror()
    torch.jit.save(torch.jit.script(module), tmp_path / "model.pt")
    model = tenon.load(tmp_path / "model.pt")
    for z in waves(3, 3):
        torch.testing.assert_close(model(z), module(z))


def test_a_write_in_the_next_turn_of_a_loop_counts_as_later():
    lines = ["mirror = z", "for _ in range(2):", "    z.mul_(2)", "    out = mirror + 0"]
    lines = ["out = z", *lines, "    mirror = z.conj()", "return out"]
    with pytest.raises(NotImplementedError, match="conj_physical"):
        script(lines, z=waves(2))(waves(2))


def test_an_input_with_the_conjugate_bit_is_read_through_it():
    compiled, z = tenon.jit(lambda z: z * 2), waves(4)
    for given in z, z.conj(), z:
        assert torch.equal(compiled(given), given * 2)


def test_normal_numbers_have_half_of_their_variance_in_each_part():
    z = tenon.jit(lambda z: torch.randn_like(z), strict=True)(waves(40_000))
    covariance = torch.view_as_real(z).T.cov()
    torch.testing.assert_close(covariance, torch.eye(2) / 2, rtol=0, atol=0.02)


def test_numbers_are_run_time_values_and_results():
    lines = ["return z * k, k * k, z.sum().item()"]
    compiled = script(lines, z=waves(3), k=1j)

    def eager(z, k):
        return z * k, k * k, z.sum().item()

    compare(compiled, eager, (waves(3), 2 + 1j))
    assert compare(compiled, eager, (waves(3), -0.5j))["kernels_compiled"] == 0


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128, ">c8"])
def test_arrays(dtype):
    model = tenon.parse(
        """graph(%z : Tensor):
          %pairs : Tensor = aten::view_as_real(%z)
          %square : Tensor = aten::mul(%z, %z)
          %height : Tensor = aten::imag(%square)
          %again : Tensor = aten::view_as_complex(%pairs)
          return (%pairs, %square, %height, %again)""",
        strict=True,
    )
    z = waves(4, 3).numpy().astype(dtype)[1:, :2]
    pairs, square, height, again = model(z)
    np.testing.assert_array_equal(pairs, np.stack([z.real, z.imag], -1))
    np.testing.assert_allclose(square, z * z, rtol=1e-6)
    np.testing.assert_array_equal(height, square.imag)
    np.testing.assert_array_equal(again, z)
    assert np.shares_memory(height, square)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("torch.view_as_complex(x)", "a size of 2"),
        ("torch.view_as_complex(x[:, :2])", "must be even"),
        ("torch.view_as_real(x)", "takes a complex tensor"),
        ("x.imag", "no imaginary part"),
        ("torch.complex(x, x.double())", "one dtype"),
        ("x.mul_(z)", "can't be cast"),
        ("x.fill_(1j)", "without overflow"),
        ("z - (x > 0)", "not implemented for these complex"),
        ("z > 0", "not implemented for these complex"),
        ("z.relu()", "not implemented for these complex"),
    ],
)
def test_errors(expression, message):
    operands = {"x": sample(3, 3), "z": waves(3, 3)}
    with pytest.raises(RuntimeError):
        eval(expression, {"torch": torch, **operands})
    with pytest.raises(RuntimeError, match=message):
        script([f"return {expression}"], **operands)(*operands.values())
