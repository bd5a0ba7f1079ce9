"""Second derivatives of eigenvalues and singular values that repeat, as in a body at rest.

Their vectors have no derivative there, yet a loss that treats equal values alike has a Hessian.
Each perturbation splits them along axes of its own, which diagonalise it within their eigenspace.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import _get_current_dispatch_mode

from armtrim_dynamics.complex_step.parts import storage_of, unperturbed, unsupported

_UNLIKE = "two of its values are equal, or nearly, and the loss does not treat them alike"
_VECTORS = "two of its values are equal, or nearly, so their vectors have no derivative"


def equal_neighbours(values: Tensor) -> Tensor:
    """Mark the neighbours among sorted values that count as equal.

    The threshold is wide, because rounding errors grow with one over the gap.
    """
    min_gap = torch.finfo(values.dtype).eps ** 0.5 * values.abs().amax(-1, keepdim=True)
    return values.diff().abs() <= min_gap


def is_symmetric(matrix: Tensor) -> bool:
    """Return whether a matrix, or a batch of them, is symmetric up to rounding."""
    return bool((matrix - matrix.mT).norm() <= torch.finfo(matrix.dtype).eps ** 0.6 * matrix.norm())


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """Stand in for `torch.linalg.svdvals`."""
    return svd(A, full_matrices=False, driver=driver).S


def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """Stand in for `torch.linalg.eigvalsh`."""
    return eigh(input, UPLO).eigenvalues


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    """Stand in for `torch.linalg.svd`, allowing singular values that repeat or are zero."""
    if not _is_tracked(A):
        return torch.linalg.svd(A, full_matrices, driver=driver)
    with unperturbed():
        plain = torch.linalg.svd(A, full_matrices, driver=driver)
        repeats = equal_neighbours(functional.pad(plain.S, (0, 1))).any()
    if not repeats:
        return torch.linalg.svd(A, full_matrices, driver=driver)
    # The eigenvalues of [0 A; A' 0] are the singular values, with both signs.
    rows, columns = A.shape[-2:]
    upper = functional.pad(A, (rows, 0, 0, columns))
    signed = _RepeatedEigenvalues.apply(upper + upper.mT, "'linalg.svd'")
    values = (signed.flip(-1) - signed)[..., : min(rows, columns)] / 2
    left = _NonDifferentiableVectors.apply(A, plain.U, "'linalg.svd'")
    right = _NonDifferentiableVectors.apply(A, plain.Vh, "'linalg.svd'")
    return type(plain)((left, values, right))


def eigh(input: Tensor, UPLO: str = "L") -> Any:
    """Stand in for `torch.linalg.eigh`, allowing eigenvalues that repeat."""
    if not _is_tracked(input):
        return torch.linalg.eigh(input, UPLO)
    parts = _dispatch_mode().parts
    with unperturbed():
        plain = torch.linalg.eigh(input, UPLO)
        symmetric = is_symmetric(input) and is_symmetric(parts.of(input))
        repeats = symmetric and equal_neighbours(plain.eigenvalues).any()
    if not repeats:
        return torch.linalg.eigh(input, UPLO)
    vectors = _NonDifferentiableVectors.apply(input, plain.eigenvectors, "'linalg.eigh'")
    values = _RepeatedEigenvalues.apply(input, "'linalg.eigh'")
    return type(plain)((values, vectors))


def _is_tracked(matrix: Tensor) -> bool:
    """Return whether autograd follows it. Only then can we tell how the loss uses the results."""
    ordinary = matrix.numel() > 0 and storage_of(matrix) is not None
    return ordinary and matrix.requires_grad and torch.is_grad_enabled()


def _dispatch_mode() -> Any:
    """Return the running `modes.DispatchMode`."""
    return _get_current_dispatch_mode()


class _NonDifferentiableVectors(torch.autograd.Function):
    """Passes on the vectors of repeated values, and raises an error if the loss depends on them."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, vectors: Tensor, name: str) -> Tensor:
        context.operation = name
        return vectors.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> None:
        raise unsupported(context.operation, _VECTORS)


class _Spectrum(NamedTuple):
    """A symmetric matrix's eigensystem, and how each perturbation splits its repeated values.

    Attributes:
        values: The eigenvalues, (..., n).
        vectors: The eigenvectors, as columns.
        same: Which pairs of values count as equal, (..., n, n).
        perturbations: The matrix's imaginary parts in the eigenvectors' axes, (count, ..., n, n).
        axes: For each of those, the axes that diagonalise it within each eigenspace.
        value_parts: The eigenvalues' imaginary parts, (count, ..., n).
    """

    values: Tensor
    vectors: Tensor
    same: Tensor
    perturbations: Tensor
    axes: Tensor
    value_parts: Tensor


def _split_spectrum(matrix: Tensor, matrix_parts: Tensor) -> _Spectrum:
    values, vectors = torch.linalg.eigh(matrix)
    groups = functional.pad((~equal_neighbours(values)).cumsum(-1), (1, 0))
    same = groups[..., None] == groups[..., None, :]
    perturbations = vectors.mT @ matrix_parts @ vectors
    within_groups = perturbations * same
    norms = within_groups.norm(dim=(-2, -1), keepdim=True)
    # Shifting each group clear of the others keeps its axes within it, and in its order.
    shifted = within_groups / torch.where(norms == 0, 1.0, norms) + 3 * groups.diag_embed()
    axes = torch.linalg.eigh(shifted).eigenvectors
    value_parts = (axes.mT @ within_groups @ axes).diagonal(0, -2, -1)
    return _Spectrum(values, vectors, same, perturbations, axes, value_parts)


class _RepeatedEigenvalues(torch.autograd.Function):
    """The eigenvalues of a symmetric matrix. Both passes write their own imaginary parts."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, name: str) -> Tensor:
        parts = _dispatch_mode().parts
        with unperturbed():
            spectrum = _split_spectrum(matrix, parts.of(matrix))
            values = spectrum.values.clone()
            parts.write(values, spectrum.value_parts.clone())
        context.operation = name
        context.spectrum = spectrum
        return values

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        mode = _dispatch_mode()
        if not mode.in_backward:  # The loss holds a gradient, so this needs a third derivative.
            raise unsupported(context.operation, _VECTORS)
        spectrum = context.spectrum
        vectors = spectrum.vectors
        with unperturbed():
            slope_parts = mode.parts.of(slopes)
            perturbed = spectrum.perturbations.ne(0).any(0).any(-1)
            if (perturbed & ~_treated_alike(spectrum, slopes, slope_parts)).any():
                raise unsupported(context.operation, _UNLIKE)
            divided_differences = _differences(slopes) / _differences(spectrum.values)
            between = torch.where(spectrum.same, 0.0, divided_differences) * spectrum.perturbations
            within = spectrum.axes * slope_parts[..., None, :] @ spectrum.axes.mT
            gradient = vectors * slopes[..., None, :] @ vectors.mT
            mode.parts.write(gradient, vectors @ (between + within) @ vectors.mT)
        return gradient, None


def _differences(values: Tensor) -> Tensor:
    return values[..., None] - values[..., None, :]


def _treated_alike(spectrum: _Spectrum, slopes: Tensor, slope_parts: Tensor) -> Tensor:
    """Mark the values whose group has equal slopes, which part at one rate however it splits."""

    def group_mean(x: Tensor) -> Tensor:
        return (spectrum.same * x[..., None, :]).sum(-1) / spectrum.same.sum(-1)

    values = spectrum.values
    value_split = spectrum.value_parts - group_mean(spectrum.value_parts)
    slope_split = slope_parts - group_mean(slope_parts)
    # This is the least-squares fit of slope_split = rate * value_split in each group.
    covariance = group_mean((value_split * slope_split).sum(0))
    variance = group_mean((value_split * value_split).sum(0))
    rate = (covariance / variance).nan_to_num(0, 0, 0)

    eps = torch.finfo(values.dtype).eps
    tolerance = 10 * eps**0.5
    slope_error = slopes - group_mean(slopes) - rate * (values - group_mean(values))
    noise = 100 * eps * rate.abs() * values.abs().amax(-1, keepdim=True)
    equal_slopes = slope_error.abs() <= noise + tolerance * slopes.abs().amax(-1, keepdim=True)
    split_error = slope_split - rate * value_split
    one_rate = split_error.abs() <= tolerance * slope_parts.abs().amax((0, -1))[..., None]
    return equal_slopes & one_rate.all(0)
