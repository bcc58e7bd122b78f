"""One call of each operator of linear algebra, on small matrices, in batches and alone."""

import torch

# For each side, how many matrices make a batch.
BATCHES = {3: 2048, 4: 2048, 8: 512, 16: 128, 32: 32, 64: 16}


def _general(count, side):
    return lambda: torch.randn(count, side, side) / side**0.5 + 2 * torch.eye(side)


def _positive(count, side):
    def make():
        a = torch.randn(count, side, side)
        return a @ a.mT / side + torch.eye(side)

    return make


def _vectors(count, side):
    return lambda: torch.randn(count, side, 1)


# The tensors that a line may name: `a8` is a batch of 8 x 8 matrices, and `a8_1` one of them. `s`
# is symmetric and positive-definite, and `b` has one column.
OPERANDS = {
    f"{letter}{side}{suffix}": make(count, side)
    for letter, make in {"a": _general, "s": _positive, "b": _vectors}.items()
    for side, batch in BATCHES.items()
    for suffix, count in (("", batch), ("_1", 1))
}


def _at_each_size(*templates):
    sizes = [f"{side}{suffix}" for side in BATCHES for suffix in ("", "_1")]
    return [template.replace("#", size) for template in templates for size in sizes]


def _at_two_sizes(*templates):
    return [template.replace("#", size) for template in templates for size in ("4", "32")]


# Vectors are compared by their squares, since their signs are arbitrary.
FAMILIES = {
    "linear systems": [
        *_at_each_size(
            "torch.linalg.solve(a#, b#)",
            "torch.linalg.inv(a#)",
            "torch.linalg.solve_triangular(s#, a#, upper=True)",
            "torch.linalg.solve_triangular(s#, b#, upper=False)",
        ),
        *_at_two_sizes(
            "torch.cholesky_solve(b#, s#)",
            "torch.cholesky_inverse(s#)",
            "torch.linalg.lstsq(a#, b#).solution",
        ),
    ],
    "factorisations": [
        *_at_each_size("torch.linalg.cholesky(s#)", "torch.linalg.det(a#)", "torch.linalg.qr(a#)"),
        *_at_two_sizes("torch.linalg.slogdet(a#)", "torch.linalg.lu(a#)", "torch.geqrf(a#)"),
    ],
    "spectra": [
        *_at_each_size(
            "torch.linalg.eigvalsh(s#)",
            "torch.linalg.eigh(s#).eigenvectors ** 2",
            "torch.linalg.svdvals(a#)",
            "torch.linalg.svd(a#).U ** 2",
        ),
        *_at_two_sizes("torch.linalg.pinv(a#)", "torch.linalg.matrix_exp(a#)"),
    ],
}
