"""Replacements for functions whose adjoints in PyTorch are not smooth where the functions are.

Their arguments keep PyTorch's names, because a program may pass them by keyword.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from armtrim_dynamics.complex_step import spectra
from armtrim_dynamics.complex_step.parts import storage_of, unperturbed, unsupported

MAX_DIVISION_FREE_SIZE = 3


def is_well_conditioned(matrix: Tensor, digits: float = 0.75) -> bool:
    """Return whether inverting the matrix loses less than this fraction of the digits."""
    with unperturbed():
        for axis in (-1, -2):  # The rows' and the columns' units do not make a matrix singular.
            matrix = matrix / matrix.abs().amax(axis, keepdim=True).clamp(min=1e-30)
        max_condition = torch.finfo(matrix.dtype).eps ** -digits
        return bool((torch.linalg.cond(matrix) < max_condition).all())


def _absolute(input: Tensor) -> Tensor:
    """Put zero on the positive branch. PyTorch gives it a slope of zero, which hides abs(x)^2."""
    return torch.where(input < 0, -input, input)


def _determinant(input: Tensor | None = None, A: Tensor | None = None) -> Tensor:
    """Avoid PyTorch's adjoint, which uses an SVD and so has no derivative at the identity."""
    matrix: Any = A if input is None else input
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.shape[-1] == 0:
        return torch.linalg.det(matrix)
    if matrix.shape[-1] <= MAX_DIVISION_FREE_SIZE:
        return _division_free_determinant(matrix)
    if storage_of(matrix) is None or is_well_conditioned(matrix, digits=0.25):
        return _regular_determinant(matrix)
    return _near_singular_determinant(matrix)


def _regular_determinant(matrix: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(matrix)
    return sign.detach() * logarithm.exp()


def _near_singular_determinant(matrix: Tensor) -> Tensor:
    """Split the matrix, in its singular axes, into a regular block and a small Schur complement."""
    with unperturbed():
        left, values, right = torch.linalg.svd(matrix)
        sign = torch.linalg.det(left @ right).sign()
        least_rank = int((values > 1e-12 * values[..., :1]).sum(-1).min())
        rank = min(least_rank, matrix.shape[-1] - 2)
    upper, lower = (left.mT @ matrix @ right.mT).tensor_split([rank], -2)
    if rank == 0:
        return sign * _division_free_determinant(lower)
    block, upper_right = upper.tensor_split([rank], -1)
    complement = lower[..., rank:] - lower[..., :rank] @ torch.linalg.solve(block, upper_right)
    return sign * _regular_determinant(block) * _division_free_determinant(complement)


def _division_free_determinant(matrix: Tensor) -> Tensor:
    """Use Bird's algorithm. Its terms cancel, so it suits only small matrices."""
    size = matrix.shape[-1]
    product = matrix
    for _ in range(size - 1):
        trailing_sums = product.diagonal(0, -2, -1) @ matrix.new_ones(size, size).tril(-1)
        product = (trailing_sums.diag_embed() - product.triu(1)) @ matrix
    return product[..., 0, 0]


def _log_sigmoid(input: Tensor) -> Tensor:
    return -functional.softplus(-input, threshold=50.0)


def _sinc(input: Tensor) -> Tensor:
    """Use the Taylor series near zero."""
    angle = math.pi * input
    near_zero = angle.abs() < 0.3
    small = torch.where(near_zero, angle, 0.0)
    large = torch.where(near_zero, 1.0, angle)
    series = sum((-small * small) ** k / math.factorial(2 * k + 1) for k in range(9))
    return torch.where(near_zero, series, large.sin() / large)


def _distance(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return torch.linalg.vector_norm(input - other, p)


def _least_squares(input: Tensor, b: Tensor, rcond: Any = None, *, driver: Any = None) -> Any:
    """Solve with the pseudoinverse. The singular values stay constants, as they do in autograd."""
    with unperturbed():
        plain = torch.linalg.lstsq(input, b, rcond, driver=driver)
    if (plain.rank < min(input.shape[-2:])).any():
        raise unsupported("'linalg.lstsq'", "the matrix does not have full rank")
    columns = b if plain.solution.ndim >= input.ndim else b[..., None]
    solution = torch.linalg.pinv(input, rtol=0.0) @ columns
    residuals = plain.residuals
    if residuals.numel():
        residuals = (input @ solution - columns).square().sum(-2).reshape(residuals.shape)
    solution = solution.reshape(plain.solution.shape)
    return type(plain)((solution, residuals, plain.rank, plain.singular_values))


REWRITES: dict[Any, Callable[..., Any]] = {
    torch.abs: _absolute,
    torch.absolute: _absolute,
    Tensor.abs: _absolute,
    Tensor.absolute: _absolute,
    Tensor.__abs__: _absolute,
    torch.det: _determinant,
    torch.linalg.det: _determinant,
    Tensor.det: _determinant,
    torch.sinc: _sinc,
    torch.special.sinc: _sinc,
    Tensor.sinc: _sinc,
    torch.dist: _distance,
    Tensor.dist: _distance,
    functional.logsigmoid: _log_sigmoid,
    torch.linalg.lstsq: _least_squares,
    torch.linalg.svd: spectra.svd,
    torch.linalg.svdvals: spectra.svdvals,
    torch.linalg.eigh: spectra.eigh,
    torch.linalg.eigvalsh: spectra.eigvalsh,
}
