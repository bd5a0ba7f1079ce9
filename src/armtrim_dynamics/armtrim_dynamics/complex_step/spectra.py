"""Eigenvalues and singular values that repeat, as they do in a body at rest.

Their vectors have no derivative there, yet a loss that treats equal values alike has a Hessian.
Each perturbation splits them along axes of its own, which diagonalise it within their eigenspace.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import _get_current_dispatch_mode

from armtrim_dynamics.complex_step.parts import refusal, storage_of, unperturbed

_UNLIKE = "two of its values are equal, or nearly, and the loss does not treat them alike"
_VECTORS = "two of its values are equal, or nearly, so their vectors have no derivative"


def joined(values: Tensor) -> Tensor:
    """Which neighbours count as equal. Rounding errors grow with one over their gap."""
    least = torch.finfo(values.dtype).eps ** 0.5 * values.abs().amax(-1, keepdim=True)
    return values.diff().abs() <= least


def is_symmetric(matrix: Tensor) -> bool:
    return bool((matrix - matrix.mT).norm() <= torch.finfo(matrix.dtype).eps ** 0.6 * matrix.norm())


def singular_values(A: Tensor, *, driver: str | None = None) -> Tensor:
    return svd(A, full_matrices=False, driver=driver).S


def eigenvalues(input: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(input, UPLO).eigenvalues


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    if _is_followed(A):
        with unperturbed():
            plain = torch.linalg.svd(A, full_matrices, driver=driver)
            repeats = joined(functional.pad(plain.S, (0, 1))).any()
        if repeats:  # the eigenvalues of [0 A; A' 0] are the singular values, with both signs
            rows, columns = A.shape[-2:]
            half = functional.pad(A, (rows, 0, 0, columns))
            both = _Eigenvalues.apply(half + half.mT, "'linalg.svd'")
            values = (both.flip(-1) - both)[..., : min(rows, columns)] / 2
            left, right = (_Vectors.apply(A, x, "'linalg.svd'") for x in (plain.U, plain.Vh))
            return type(plain)((left, values, right))
    return torch.linalg.svd(A, full_matrices, driver=driver)


def eigh(input: Tensor, UPLO: str = "L") -> Any:
    if _is_followed(input):
        parts = _kernels().parts
        with unperturbed():
            plain = torch.linalg.eigh(input, UPLO)
            symmetric = is_symmetric(input) and is_symmetric(parts.of(input))
            repeats = symmetric and joined(plain.eigenvalues).any()
        if repeats:
            vectors = _Vectors.apply(input, plain.eigenvectors, "'linalg.eigh'")
            return type(plain)((_Eigenvalues.apply(input, "'linalg.eigh'"), vectors))
    return torch.linalg.eigh(input, UPLO)


def _is_followed(matrix: Tensor) -> bool:
    """By autograd, which alone can tell what the loss makes of the results."""
    plain = matrix.numel() > 0 and storage_of(matrix) is not None
    return plain and matrix.requires_grad and torch.is_grad_enabled()


def _kernels() -> Any:
    return _get_current_dispatch_mode()


class _Vectors(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: Tensor, vectors: Tensor, name: str) -> Tensor:
        context.operation = name
        return vectors.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> None:
        raise refusal(context.operation, _VECTORS)


class _Eigenvalues(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: Tensor, name: str) -> Tensor:
        parts = _kernels().parts
        with unperturbed():
            values, vectors = torch.linalg.eigh(matrix)
            groups = functional.pad((~joined(values)).cumsum(-1), (1, 0))
            same = groups[..., None] == groups[..., None, :]
            moves = vectors.mT @ parts.of(matrix) @ vectors
            sizes = (moves * same).norm(dim=(-2, -1), keepdim=True)
            # Shifting each group clear of the others keeps its axes within it, and in its order.
            apart = moves * same / (sizes + (sizes == 0)) + 3 * groups.diag_embed()
            axes = torch.linalg.eigh(apart).eigenvectors
            splits = (axes.mT @ (moves * same) @ axes).diagonal(0, -2, -1)
            parts.write(result := values.clone(), splits.clone())
        context.operation, context.found = name, (values, vectors, same, moves, axes, splits)
        return result

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        values, vectors, same, moves, axes, splits = context.found
        if not (kernels := _kernels()).backward:  # the loss holds a gradient: a third derivative
            raise refusal(context.operation, _VECTORS)
        with unperturbed():
            changes = kernels.parts.of(slopes)
            moving = moves.ne(0).any(0).any(-1)
            if not (_alike(same, values, slopes, splits, changes) | ~moving).all():
                raise refusal(context.operation, _UNLIKE)
            rises, gaps = (x[..., None] - x[..., None, :] for x in (slopes, values))
            inner = torch.where(same, 0.0, rises / gaps) * moves
            inner = inner + axes * changes[..., None, :] @ axes.mT
            gradient = vectors * slopes[..., None, :] @ vectors.mT
            kernels.parts.write(gradient, vectors @ inner @ vectors.mT)
        return gradient, None


def _alike(same: Tensor, values: Tensor, slopes: Tensor, splits: Tensor, changes: Tensor) -> Tensor:
    """Whether equal values have equal slopes, which part at one rate however the values split."""

    def mean(x: Tensor) -> Tensor:
        return (same * x[..., None, :]).sum(-1) / same.sum(-1)

    split, parted = splits - mean(splits), changes - mean(changes)
    rate = (mean((split * parted).sum(0)) / mean((split * split).sum(0))).nan_to_num(0, 0, 0)
    rounding = torch.finfo(values.dtype).eps
    tolerance = 10 * rounding**0.5
    uneven = slopes - mean(slopes) - rate * (values - mean(values))
    noise = 100 * rounding * rate.abs() * values.abs().amax(-1, keepdim=True)
    first = uneven.abs() <= noise + tolerance * slopes.abs().amax(-1, keepdim=True)
    second = (parted - rate * split).abs() <= tolerance * changes.abs().amax((0, -1))[..., None]
    return first & second.all(0)
