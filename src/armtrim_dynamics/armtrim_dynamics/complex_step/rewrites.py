"""Functions whose adjoints in PyTorch are not smooth where the functions are, spelled anew.
Their arguments keep PyTorch's names."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from armtrim_dynamics.complex_step import spectra
from armtrim_dynamics.complex_step.parts import refusal, storage_of, unperturbed

SMALL_MATRIX = 3


def _absolute(input: Tensor) -> Tensor:
    """Zero belongs to the positive branch. PyTorch gives it a flat one, which hides abs(x)^2."""
    return torch.where(input < 0, -input, input)


def _determinant(input: Tensor | None = None, A: Tensor | None = None) -> Tensor:
    """PyTorch's adjoint goes through an SVD, which has no derivative at the identity."""
    matrix: Any = A if input is None else input
    if matrix.ndim < 2 or not 0 < (size := matrix.shape[-1]) == matrix.shape[-2]:
        return torch.linalg.det(matrix)
    if size <= SMALL_MATRIX:
        return _without_division(matrix)
    if storage_of(matrix) is None or is_regular(matrix, digits=0.25):
        return _by_logarithm(matrix)
    # In its singular axes, the matrix has a regular block, and a Schur complement near zero.
    with unperturbed():
        left, values, right = torch.linalg.svd(matrix)
        sign = torch.linalg.det(left @ right).sign()
        rank = min(int((values > 1e-12 * values[..., :1]).sum(-1).min()), size - 2)
    upper, lower = (left.mT @ matrix @ right.mT).tensor_split([rank], -2)
    if not rank:
        return sign * _without_division(lower)
    block, beside = upper.tensor_split([rank], -1)
    rest = lower[..., rank:] - lower[..., :rank] @ torch.linalg.solve(block, beside)
    return sign * _by_logarithm(block) * _without_division(rest)


def _by_logarithm(matrix: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(matrix)
    return sign.detach() * logarithm.exp()


def _without_division(matrix: Tensor) -> Tensor:
    """Bird's algorithm. Its terms cancel, so it suits only small matrices."""
    product, size = matrix, matrix.shape[-1]
    for _ in range(size - 1):
        later = product.diagonal(0, -2, -1) @ matrix.new_ones(size, size).tril(-1)
        product = (later.diag_embed() - product.triu(1)) @ matrix
    return product[..., 0, 0]


def is_regular(matrix: Tensor, digits: float = 0.75) -> bool:
    """Whether inverting it loses less than this share of the digits."""
    with unperturbed():
        for axis in (-1, -2):  # units do not make a matrix singular
            matrix = matrix / matrix.abs().amax(axis, keepdim=True).clamp(min=1e-30)
        return bool((torch.linalg.cond(matrix) < torch.finfo(matrix.dtype).eps ** -digits).all())


def _log_sigmoid(input: Tensor) -> Tensor:
    return -functional.softplus(-input, threshold=50.0)


def _sinc(input: Tensor) -> Tensor:
    angle = math.pi * input
    near = angle.abs() < 0.3
    small, large = torch.where(near, angle, 0.0), torch.where(near, 1.0, angle)
    series = sum((-small * small) ** k / math.factorial(2 * k + 1) for k in range(9))
    return torch.where(near, series, large.sin() / large)


def _distance(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return torch.linalg.vector_norm(input - other, p)


def _least_squares(input: Tensor, b: Tensor, rcond: Any = None, *, driver: Any = None) -> Any:
    """Autograd takes its singular values for constants."""
    with unperturbed():
        plain = torch.linalg.lstsq(input, b, rcond, driver=driver)
    if (plain.rank < min(input.shape[-2:])).any():
        raise refusal("'linalg.lstsq'", "the matrix does not have full rank")
    columns = b if plain.solution.ndim >= input.ndim else b[..., None]
    solution = torch.linalg.pinv(input, rtol=0.0) @ columns
    _, residuals, rank, values = plain
    if residuals.numel():
        residuals = (input @ solution - columns).square().sum(-2).reshape(residuals.shape)
    return type(plain)((solution.reshape(plain.solution.shape), residuals, rank, values))


REWRITES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.abs, torch.absolute, Tensor.abs, Tensor.absolute), _absolute),
    **dict.fromkeys((torch.det, torch.linalg.det, Tensor.det), _determinant),
    **dict.fromkeys((torch.sinc, torch.special.sinc, Tensor.sinc), _sinc),
    **dict.fromkeys((torch.dist, Tensor.dist), _distance),
    Tensor.__abs__: _absolute,
    functional.logsigmoid: _log_sigmoid,
    torch.linalg.lstsq: _least_squares,
    torch.linalg.svd: spectra.svd,
    torch.linalg.svdvals: spectra.singular_values,
    torch.linalg.eigh: spectra.eigh,
    torch.linalg.eigvalsh: spectra.eigenvalues,
}
