"""Line-search Newton methods."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from armtrim.errors import ArmtrimError, InputError
from armtrim_dynamics.checks import require_count, require_positive
from armtrim_dynamics.complex_step.sweep import Loss, scalar_of
from armtrim_dynamics.hessians import hessian, hessian_product, require_point

SUFFICIENT = 1e-4  # of the decrease that the slope promises
MAX_BACKTRACKS = 40
# From a point and its gradient: a step, and whether the loss curves downward there.
Direction = Callable[[Tensor, Tensor], tuple[Tensor, bool]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Minimum:
    """What `newton` or `newton_cg` found.

    Attributes:
        x: The best point, (m,).
        loss: The loss there.
        converged: Whether a further step promised less than the tolerance.
        losses: After the warm start, and then after each Newton iteration.
    """

    x: Tensor
    loss: float
    converged: bool
    losses: tuple[float, ...]

    @property
    def iterations(self) -> int:
        return len(self.losses) - 1


def newton(
    loss: Loss, x: Tensor, *, warm_start: int = 3, iterations: int = 100,
    tolerance: float = 1e-12, max_step: float | None = None,
) -> Minimum:  # fmt: skip
    """Minimise from `x`, with the whole Hessian. The loss never rises, and a saddle is left.

    Args:
        loss: As for `hessian`. It may give infinity or NaN where it is undefined.
        warm_start: Steps of gradient descent to take first.
        iterations: The most Newton iterations.
        tolerance: Stop when a step promises less than this share of the loss.
        max_step: The most that any entry of x may change in one step.
    """

    def direction(x: Tensor, gradient: Tensor) -> tuple[Tensor, bool]:
        return _mirrored_step(hessian(loss, x), gradient)

    return _minimise(loss, x, direction, warm_start, iterations, tolerance, max_step)


def newton_cg(
    loss: Loss, x: Tensor, *, warm_start: int = 3, iterations: int = 100,
    tolerance: float = 1e-12, max_step: float | None = None,
) -> Minimum:  # fmt: skip
    """As `newton`, by conjugate gradients on Hessian-vector products: memory is linear in m.
    It sees only curvature that the gradient leads to, so it stays on an exact saddle."""
    sizes: list[float] = []

    def direction(x: Tensor, gradient: Tensor) -> tuple[Tensor, bool]:
        sizes.append(float(gradient.norm()))
        accuracy = min(0.5, math.sqrt(sizes[-1] / (sizes[0] or 1.0))) * sizes[-1]
        return _truncated_step(lambda v: hessian_product(loss, x, v), gradient, accuracy)

    return _minimise(loss, x, direction, warm_start, iterations, tolerance, max_step)


def value_and_gradient(loss: Loss, x: Tensor) -> tuple[float, Tensor]:
    with torch.enable_grad():
        point = x.detach().clone().requires_grad_()
        value = scalar_of(loss(point.clone()))
        if not value.requires_grad:
            return value.item(), torch.zeros_like(x)
        return value.item(), torch.autograd.grad(value, point, materialize_grads=True)[0]


def descend(
    loss: Loss, x: Tensor, steps: int, max_step: float, enough: float = -math.inf
) -> tuple[Tensor, list[float]]:
    """Gradient descent, whose line search starts from twice the last length that worked."""
    values, rate = [], math.inf
    for _ in range(steps):
        value, gradient = value_and_gradient(loss, x)
        if value <= enough or not (largest := float(gradient.abs().max())) > 0:
            break
        rate = min(2 * rate, min(max_step, 1 + float(x.abs().max())) / largest)
        if (found := _search(loss, x, value, gradient, -rate * gradient)) is None:
            break
        x, rate = x - found[0] * rate * gradient, found[0] * rate
        values.append(found[1])
    return x, values


def _minimise(
    loss: Loss, x: Tensor, direction: Direction, warm_start: int, iterations: int,
    tolerance: float, max_step: float | None,
) -> Minimum:  # fmt: skip
    require_point(loss, x)
    require_count("warm_start", warm_start, least=0)
    require_count("iterations", iterations, least=0)
    require_positive("tolerance", tolerance, or_zero=True)
    require_positive("max_step", 1.0 if max_step is None else max_step)
    value, gradient = value_and_gradient(loss, x)
    if not (len(x) and math.isfinite(value) and gradient.isfinite().all()):
        raise InputError("x should have entries, and a finite loss and gradient to start from")
    limit, rounding = max_step or math.inf, torch.finfo(x.dtype).eps
    x = descend(loss, x.detach(), warm_start, limit)[0]
    value, gradient = value_and_gradient(loss, x)
    losses, converged = [value], False
    for _ in range(iterations):
        try:
            step, concave = direction(x, gradient)
        except ArmtrimError:
            if gradient.any():
                raise
            converged = True  # such as at the tip of a squared norm
            break
        promised, longest = -float(gradient @ step) / 2, float(step.abs().max())
        negligible = longest <= 4 * rounding * float(x.abs().max())
        # The second bound is for a loss whose minimum is zero.
        enough = max(max(tolerance, 4 * rounding) * abs(value), rounding**3 * (losses[0] - value))
        converged = negligible or (promised <= enough and not concave)
        if longest > limit:
            step = step * (limit / longest)
        found = _search(loss, x, value, gradient, step, 1 if converged else MAX_BACKTRACKS)
        if found is None:
            # Rounding in the loss hides a decrease this small.
            converged = converged or promised <= math.sqrt(rounding) * abs(value)
            break
        x = x + found[0] * step
        value, gradient = value_and_gradient(loss, x)
        losses.append(value)
        if converged:
            break
    return Minimum(x=x, loss=value, converged=converged, losses=tuple(losses))


def _search(
    loss: Loss, x: Tensor, value: float, gradient: Tensor, step: Tensor,
    tries: int = MAX_BACKTRACKS,
) -> tuple[float, float] | None:  # fmt: skip
    """Armijo's backtracking, along parabolas: the share of `step` to take, and its loss."""
    slope, share = float(gradient @ step), 1.0
    for _ in range(tries):
        with torch.no_grad():
            trial = scalar_of(loss(x + share * step)).item()
        if -math.inf < trial < value and trial <= value + SUFFICIENT * share * slope:
            return share, trial
        excess = trial - value - share * slope
        lowest = -slope * share / (2 * excess) if 0 < excess < math.inf else 0.25
        share *= min(max(lowest, 0.1), 0.5)
    return None


def _mirrored_step(matrix: Tensor, gradient: Tensor) -> tuple[Tensor, bool]:
    """Negative curvatures count as positive ones, so the step always leads downhill."""
    diagonal = matrix.diagonal().abs()
    largest = float(matrix.abs().max()) or 1.0
    scale = torch.where(diagonal > 1e-14 * largest, diagonal, largest).rsqrt()
    curvatures, axes = torch.linalg.eigh(scale[:, None] * (matrix + matrix.T) / 2 * scale)
    rounding = torch.finfo(matrix.dtype).eps
    floor = 10 * rounding * (float(curvatures.abs().max()) or 0.1 / rounding)
    slopes = axes.T @ (scale * gradient)
    along = -slopes / curvatures.abs().clamp(min=floor)
    concave = bool(curvatures[0] < -floor / math.sqrt(rounding))
    if concave and abs(along[0]) < math.sqrt(rounding):  # on a ridge, the gradient shows no way off
        along[0] = 1.0 if slopes[0] <= 0 else -1.0
    return scale * (axes @ along), concave


def _truncated_step(
    product: Callable[[Tensor], Tensor], gradient: Tensor, accuracy: float
) -> tuple[Tensor, bool]:
    """Conjugate gradients, until the residual is `accuracy` or the curvature turns negative."""
    step, residual, search = torch.zeros_like(gradient), -gradient, -gradient
    for _ in range(2 * len(gradient) + 10):
        if (size := residual @ residual).sqrt() <= accuracy:
            break
        turned = product(search)
        if (curvature := search @ turned) <= 0:
            return step + search * (size / -curvature if curvature else 1.0), True
        step, residual = step + size / curvature * search, residual - size / curvature * turned
        search = residual + residual @ residual / size * search
    return step, False
