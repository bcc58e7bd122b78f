"""Linear algebra against eager, at sizes and in layouts that OpInfo's samples do not reach."""

import pytest
import torch
from torch import linalg
from torch.utils._pytree import tree_leaves

import exported_files
import script_files
import tenon
from oracle import check, compare, saving_compile_time, threads
from single_calls import invariants_of_decomposition

DTYPES = [torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def interpreted():
    with saving_compile_time():
        yield


def general(*sizes, dtype=torch.float32):
    """Its singular values are from 1 to 2, so that no rounding is magnified."""
    left, values, right = linalg.svd(torch.randn(sizes, dtype=torch.float64), full_matrices=False)
    return ((left * (1 + torch.rand_like(values)).unsqueeze(-2)) @ right).to(dtype)


def positive(*sizes, dtype=torch.float32):
    a = general(*sizes, dtype=dtype)
    return a @ a.mT


def eigh(a, **options):
    values, vectors = linalg.eigh(a, **options)
    return invariants_of_decomposition(vectors, values, vectors)


def svd(a, **options):
    left, values, right = linalg.svd(a, **options)
    return invariants_of_decomposition(left, values, right.mT)


def of_squares(a, s, b):
    factors, pivots = linalg.lu_factor(a)
    return [
        *(linalg.solve(a, b), linalg.solve(a, b[..., 0]), linalg.solve(a, b.mT, left=False)),
        *(linalg.inv_ex(a), linalg.det(a), linalg.slogdet(a), linalg.matrix_exp(a)),
        *(linalg.cholesky(s), linalg.cholesky_ex(s, upper=True), eigh(a), eigh(a, UPLO="U")),
        *(linalg.lu_solve(factors, pivots, x, adjoint=True) for x in (b, b[..., :1])),
        *(torch.cholesky_solve(x, s, upper) for x in (b, b[..., :1]) for upper in (False, True)),
        *(linalg.solve_triangular(s, b[..., :1], upper=upper) for upper in (False, True)),
        *(torch.triangular_solve(b, s, False, True, True), torch.cholesky_inverse(s)),
    ]


def of_any_shape(a, b):
    vectors, taus = torch.geqrf(a)
    return [
        *(linalg.lu(a), linalg.qr(a), linalg.qr(a, "complete"), torch.ormqr(vectors, taus, b)),
        *(svd(a), svd(a, full_matrices=False), linalg.svdvals(a), linalg.pinv(a)),
        *(linalg.lstsq(a, b, driver=driver) for driver in ("gels", "gelsd")),
    ]


def with_gaps(x):
    return torch.stack([x, x], -1)[..., 0]


# The sides end at each place of a vector and of a strip, and B has more than one panel.
@pytest.mark.parametrize(
    ("side", "dtype", "lay_out"),
    [
        (1, torch.float32, torch.clone),
        (3, torch.float64, with_gaps),
        (4, torch.float32, torch.clone),
        (10, torch.float64, lambda x: x.mT.contiguous().mT),
        (23, torch.float32, with_gaps),
        (29, torch.float32, lambda x: x.mT.contiguous().mT),
        (64, torch.float64, torch.clone),
    ],
)
def test_squares(side, dtype, lay_out):
    a, s = general(2, side, side, dtype=dtype), positive(2, side, side, dtype=dtype)
    check(of_squares, *map(lay_out, (a, s, torch.randn(2, side, 19, dtype=dtype))))


@pytest.mark.parametrize("sizes", [(1, 6), (6, 1), (37, 18), (18, 37), (0, 3), (3, 0)])
def test_rectangles(sizes):
    a = general(2, *sizes, dtype=torch.float64)
    check(of_any_shape, a, torch.randn(2, sizes[0], 5, dtype=torch.float64))


@pytest.mark.parametrize(
    ("of_a", "of_b"), [((), (3, 2)), ((3, 1), (2,)), ((1, 2, 1), (3, 1, 4)), ((1,), (0,))]
)
def test_batches_broadcast(of_a, of_b):
    def solvers(a, b):
        return [
            torch.ops.aten._linalg_solve_ex(a, b)[0],
            linalg.solve_ex(a, b.mT, left=False),
            linalg.solve_triangular(a, b.mT, upper=True, left=False),
            torch.triangular_solve(b, a),
        ]

    check(solvers, positive(*of_a, 5, 5), torch.randn(*of_b, 5, 6))


def hard_matrices(side):
    """With equal values, zeros on the diagonal, low ranks, and elements of very different sizes."""
    ones, steps = torch.ones(side, side), torch.arange(side)
    thin, graded = torch.randn(side, 2), 10.0 ** -steps.float()
    shift = torch.diag(ones[0, 1:], 1)
    wilkinson = torch.diag((steps - side // 2).abs()) + shift + shift.T
    noise = torch.randn(side, side) * graded * graded[:, None]
    plain = 0 * ones, ones, torch.eye(side), torch.eye(side).flip(0), thin @ thin.T
    banded = shift, shift.T, shift + shift.T, wilkinson
    return torch.stack([*plain, *banded, noise, noise.flip(0, 1)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", [2, 7, 21])
def test_hard_spectra(side, dtype):
    check(lambda a: (eigh(a), svd(a), svd(a[:, 1:])), hard_matrices(side).to(dtype))


@pytest.mark.parametrize("sizes", [(9, 6), (6, 9)])
def test_low_ranks_give_the_shortest_solution(sizes):
    a = general(sizes[0], 3, dtype=torch.float64) @ general(3, sizes[1], dtype=torch.float64)
    b = torch.randn(sizes[0], 2, dtype=torch.float64)
    check(lambda a, b: (linalg.lstsq(a, b, 1e-9, driver="gelss"), linalg.matrix_rank(a)), a, b)
    found = tenon.jit(lambda a, b: linalg.lstsq(a, b, 1e-9), strict=True)(a, b)
    torch.testing.assert_close(found.solution, linalg.pinv(a, rtol=1e-9) @ b)
    assert found.rank == 3


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 1e-30),
        (torch.float32, 1e30),
        (torch.float64, 1e-300),
        (torch.float64, 1e300),
    ],
)
def test_no_square_overflows(dtype, scale):
    def scaled_back(a, b):
        q, r = linalg.qr(a)
        sized = r, linalg.svdvals(a), linalg.eigvalsh(a)
        solved = linalg.inv(a), linalg.lstsq(a, b, driver="gels").solution
        return q, [x / scale for x in sized], [x * scale for x in solved]

    check(scaled_back, general(6, 6, dtype=dtype) * scale, torch.randn(6, 2, dtype=dtype))


def test_threads_change_no_bits():
    a, b = general(300, 9, 9), torch.randn(300, 9, 2)
    compiled = tenon.jit(lambda a, b: (linalg.solve_ex(a, b), linalg.svd(a)), strict=True)
    with threads(1):
        alone = compiled(a, b)
    with threads(3):
        torch.testing.assert_close(compiled(a, b), alone, rtol=0, atol=0)


def test_large_matrices_are_the_hosts_if_there_is_one():
    a = general(130, 130)
    check(lambda a: (linalg.inv(a), linalg.svdvals(a)), a)
    for x, is_hosts in (a, True), (a[:64, :64], False):
        assert ("the host's" in tenon.explain(tenon.jit(lambda a: linalg.qr(a)), x)) == is_hosts


# ---- Failures ----


def test_info_counts_from_one():
    a = positive(4, 5, 5)
    a[1, 2], a[1, :, 2], a[3] = 0, 0, 1
    check(lambda a: (linalg.lu_factor_ex(a), linalg.inv_ex(a).info, linalg.slogdet(a)), a)
    check(lambda a: (linalg.cholesky_ex(a), linalg.cond(a, 1), linalg.det(a)), a)


ZERO, NAN = torch.zeros(3, 3), torch.full((3, 3), torch.nan)
TWO_ROWS = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("call", "bad", "message"),
    [
        (linalg.inv, TWO_ROWS, "matrix 1 of the batch is singular: diagonal element 3"),
        (lambda a: linalg.inv_ex(a, check_errors=True), ZERO, "singular"),
        (linalg.inv, torch.arange(1.0, 10).view(3, 3), "singular"),
        (lambda a: linalg.solve(a, a), ZERO, "singular"),
        (lambda a: linalg.matrix_power(a, -2), ZERO, "singular"),
        (torch.cholesky_inverse, TWO_ROWS, "singular: diagonal element 3"),
        (linalg.lu_factor, TWO_ROWS, r"U\[3,3\] is zero"),
        (linalg.cholesky, TWO_ROWS, "not positive-definite: its leading minor of order 3"),
        (linalg.cholesky, NAN, "not positive-definite"),
        (linalg.eigvalsh, NAN, "non-finite"),
        (linalg.svdvals, NAN, "non-finite"),
        (linalg.pinv, NAN, "non-finite"),
        (lambda a: torch.lu_unpack(a, a[..., 0].int() + 1), ZERO + 3, "pivot 1 of matrix 1"),
        (lambda a: linalg.lu_solve(a, a[..., 0].int() + 1, a), ZERO - 1, "pivot 1 of matrix 1"),
    ],
)
def test_the_first_bad_matrix_raises(call, bad, message):
    good = torch.eye(3).repeat(3, 1, 1)
    compiled = tenon.jit(lambda a: call(a), strict=True)
    compiled(good)
    batch = torch.stack([good[0], bad, bad])
    with pytest.raises(RuntimeError) as eagers:
        call(batch)
    with pytest.raises(RuntimeError, match=message) as ours:
        compiled(batch)
    assert ours.type is eagers.type
    compare(compiled, call, (good,))


def test_an_infinity_gives_no_eigenvalues():
    """Eager gives NaN too, or raises, depending on where the infinity is."""
    a = positive(2, 5, 5)
    compiled = tenon.jit(lambda a: linalg.eigvalsh(a), strict=True)
    expected = compiled(a)
    a[1, 3, 0], expected[1] = torch.inf, torch.nan
    torch.testing.assert_close(compiled(a), expected, equal_nan=True)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_matrix_that_is_not_finite_spoils_only_itself(value):
    def unchecked(a):
        solved = linalg.inv_ex(a).inverse, linalg.det(a), linalg.qr(a).R, linalg.matrix_exp(a)
        return (*solved, linalg.svdvals(a)) if value == torch.inf else solved

    a = general(3, 6, 6)
    a[1, 2:4, 2:4] = value
    found = tenon.jit(unchecked, strict=True)(a)
    for ours, theirs in zip(found, unchecked(a[::2]), strict=True):
        torch.testing.assert_close(ours[::2], theirs)
        assert not ours[1].isfinite().all()


@pytest.mark.parametrize(
    ("operator", "sizes", "message"),
    [
        ("linalg_inv", [(3,)], "at least 2 dimensions"),
        ("linalg_det", [(2, 3)], "must be square"),
        ("linalg_solve", [(3, 3), (2, 2)], "incompatible shapes"),
        ("linalg_solve", [(2, 3, 3), (4, 3, 1)], "broadcast"),
        ("linalg_solve", [(3, 3), ()], "at least 2 dimensions"),
        ("lu_solve", [(3, 3), (3, 3), (3,)], "must be int32"),
        ("orgqr", [(3, 2), (3,)], "tau must have"),
        ("orgqr", [(2, 3), (2,)], "as many rows as columns"),
        ("ormqr", [(3, 2), (2,), (2, 2)], "cannot multiply"),
        ("linalg_tensorinv", [(2, 3, 5)], "same product"),
    ],
)
def test_bad_shapes(operator, sizes, message):
    operands = list(map(torch.ones, sizes))
    with pytest.raises(RuntimeError):
        getattr(torch.ops.aten, operator)(*operands)
    names = ", ".join(f"%x{i}" for i in range(len(sizes)))
    inputs = ", ".join(f"%x{i} : Tensor" for i in range(len(sizes)))
    text = f"graph({inputs}):\n %y = aten::{operator}({names})\n return (%y)"
    with pytest.raises(RuntimeError, match=message):
        tenon.parse(text, strict=True)(*operands)


# ---- Files and gradients ----


class EveryName(torch.nn.Module):
    def forward(self, a, s, b):
        factors, pivots = linalg.lu_factor(a)
        vectors, taus = torch.geqrf(b)
        return (
            (linalg.solve(a, b), linalg.solve_ex(a, b)[0], linalg.inv(a), torch.inverse(a)),
            (linalg.det(a), torch.det(a), torch.logdet(s), torch.slogdet(a)[1]),
            (linalg.slogdet(a)[0], linalg.cholesky(s), linalg.cholesky_ex(s, upper=True)[0]),
            (linalg.solve_triangular(s, b, upper=True), torch.triangular_solve(b, s)[0]),
            (torch.cholesky_solve(b, s), torch.cholesky_inverse(s), linalg.lu(a)[1]),
            (linalg.lu_solve(factors, pivots, b), torch.lu_solve(b, factors, pivots)),
            (torch.lu_unpack(factors, pivots)[0], linalg.qr(b)[0], torch.orgqr(vectors, taus)),
            (linalg.householder_product(vectors, taus), torch.ormqr(vectors, taus, a)),
            (linalg.eigh(s)[0], linalg.eigvalsh(s, "U"), linalg.svd(b)[1], linalg.svdvals(b)),
            (torch.svd(b)[1], linalg.pinv(b), linalg.pinv(b, 1e-3), torch.pinverse(b)),
            (linalg.matrix_rank(a), linalg.matrix_rank(s, atol=1.5, hermitian=True)),
            (linalg.cond(a), linalg.cond(a, "fro"), linalg.matrix_norm(a), linalg.norm(a[0], 1)),
            (linalg.matrix_norm(a, 2), linalg.norm(a[0], "nuc"), torch.norm(a[0], "nuc")),
            (linalg.matrix_power(a, -3), torch.matrix_power(a, 2), torch.matrix_exp(a)),
            (linalg.tensorinv(a[0], 1), linalg.tensorsolve(a[0], b[0, :, 0])),
        )


def operands_of_every_name():
    return general(2, 4, 4), positive(2, 4, 4), general(2, 4, 3)


def test_torchscript_file():
    script_files.check(script_files.from_file, EveryName(), operands_of_every_name())


def test_names_that_only_older_files_have():
    text = """graph(%s : Tensor, %b : Tensor, %yes : bool, %no : bool):
        %u = aten::cholesky(%s, %yes)
        %q, %r = aten::qr(%b, %no)
        return (%u, %q, %r)"""
    _, s, b = operands_of_every_name()
    expected = linalg.cholesky(s, upper=True), *linalg.qr(b, "complete")
    torch.testing.assert_close(tenon.parse(text, strict=True)(s, b, True, False), expected)


@pytest.mark.parametrize("decomposed", [False, pytest.param(True, marks=pytest.mark.long)])
def test_exported_file(decomposed):
    file = exported_files.saved(EveryName(), *operands_of_every_name(), decomposed=decomposed)
    both = exported_files.Both(file)
    a, s, b = operands_of_every_name()
    both(a, s, b)
    with pytest.raises(RuntimeError, match="not positive-definite"):
        both.ours(a, -s, b)


@pytest.mark.long
@pytest.mark.parametrize("lay_out", [torch.clone, lambda x: x.mT.contiguous().mT])
def test_gradients(lay_out):
    """They read the factors that `solve` and `det` keep, which must therefore be eager's."""

    def loss(a, b):
        s = a @ a.mT
        parts = linalg.solve(a, b), linalg.det(a), linalg.slogdet(a)[1], linalg.inv(a), linalg.qr(a)
        parts += linalg.cholesky(s), linalg.eigvalsh(s), linalg.svdvals(a)
        return sum(x.sin().sum() for x in tree_leaves(parts))

    a = lay_out(general(2, 4, 4, dtype=torch.float64)).requires_grad_()
    b = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    compiled = torch.compile(loss, backend="tenon", fullgraph=True)
    ours = torch.autograd.grad(compiled(a, b), (a, b))
    torch.testing.assert_close(ours, torch.autograd.grad(loss(a, b), (a, b)))
