"""Newton's method with a line search, from the whole Hessian or from Hessian-vector products."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from armtrim.errors import ArmtrimError, InputError
from armtrim_dynamics.checks import require_count, require_positive
from armtrim_dynamics.hessians import Loss, hessian, hessian_product, require_point, scalar_loss

ARMIJO_FRACTION = 1e-4  # A step must gain this fraction of the decrease that the slope predicts.
MAX_BACKTRACKS = 40
# From a point and its gradient, it gives a step and whether the loss has negative curvature there.
StepRule = Callable[[Tensor, Tensor], tuple[Tensor, bool]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Minimum:
    """The result of `newton` or `newton_cg`.

    Attributes:
        x: The best point, (m,).
        loss: The loss there.
        converged: Whether the predicted decrease of a further step was below the tolerance.
        losses: The loss after the warm start, and then after each Newton iteration.
    """

    x: Tensor
    loss: float
    converged: bool
    losses: tuple[float, ...]

    @property
    def iterations(self) -> int:
        """The number of Newton iterations that were taken."""
        return len(self.losses) - 1


def newton(
    loss: Loss,
    x: Tensor,
    *,
    warm_start: int = 3,
    iterations: int = 100,
    tolerance: float = 1e-12,
    max_step: float | None = None,
) -> Minimum:
    """Minimise `loss` from `x`, with the whole Hessian.

    The loss never rises, and the search moves off a saddle point.

    Args:
        loss: A function as for `hessian`. It may give infinity or NaN where it is undefined.
        x: The starting point, (m,).
        warm_start: The number of steps of gradient descent to take first.
        iterations: The most Newton iterations.
        tolerance: Stop when a step's predicted decrease is less than this fraction of the loss.
        max_step: The most that any entry of x may change in one step.
    """

    def step_rule(x: Tensor, gradient: Tensor) -> tuple[Tensor, bool]:
        return _saddle_free_step(hessian(loss, x), gradient)

    return _minimise(loss, x, step_rule, warm_start, iterations, tolerance, max_step)


def newton_cg(
    loss: Loss,
    x: Tensor,
    *,
    warm_start: int = 3,
    iterations: int = 100,
    tolerance: float = 1e-12,
    max_step: float | None = None,
) -> Minimum:
    """Minimise as `newton` does, but by conjugate gradients on Hessian-vector products.

    Its memory is linear in m. It sees only the curvature that the gradient leads to, so it stays on
    an exact saddle point.
    """
    first_norm: float | None = None

    def step_rule(x: Tensor, gradient: Tensor) -> tuple[Tensor, bool]:
        nonlocal first_norm
        norm = float(gradient.norm())
        if first_norm is None:
            first_norm = norm or 1.0
        accuracy = min(0.5, math.sqrt(norm / first_norm)) * norm
        return _truncated_cg_step(lambda v: hessian_product(loss, x, v), gradient, accuracy)

    return _minimise(loss, x, step_rule, warm_start, iterations, tolerance, max_step)


def value_and_gradient(loss: Loss, x: Tensor) -> tuple[float, Tensor]:
    """Return the loss at `x` and its gradient, which is zero if the loss is constant."""
    with torch.enable_grad():
        point = x.detach().clone().requires_grad_()
        value = scalar_loss(loss(point.clone()))
        if not value.requires_grad:
            return value.item(), torch.zeros_like(x)
        (gradient,) = torch.autograd.grad(value, point, materialize_grads=True)
        return value.item(), gradient


def descend(
    loss: Loss, x: Tensor, steps: int, max_step: float, enough: float = -math.inf
) -> tuple[Tensor, list[float]]:
    """Take up to `steps` steps of gradient descent, or fewer if the loss falls to `enough`.

    Each line search starts from twice the last step size that worked.

    Returns:
        The last point, and the loss after each step.
    """
    losses = []
    last_rate: float | None = None
    for _ in range(steps):
        value, gradient = value_and_gradient(loss, x)
        steepest = float(gradient.abs().max())
        if value <= enough or steepest == 0 or math.isnan(steepest):
            break
        rate = min(max_step, 1 + float(x.abs().max())) / steepest
        if last_rate is not None:
            rate = min(2 * last_rate, rate)
        found = _line_search(loss, x, value, gradient, -rate * gradient)
        if found is None:
            break
        fraction, value = found
        last_rate = fraction * rate
        x = x - last_rate * gradient
        losses.append(value)
    return x, losses


def _minimise(
    loss: Loss,
    x: Tensor,
    step_rule: StepRule,
    warm_start: int,
    iterations: int,
    tolerance: float,
    max_step: float | None,
) -> Minimum:
    require_point(loss, x)
    require_count("warm_start", warm_start, least=0)
    require_count("iterations", iterations, least=0)
    require_positive("tolerance", tolerance, or_zero=True)
    if max_step is not None:
        require_positive("max_step", max_step)
    value, gradient = value_and_gradient(loss, x)
    if not (len(x) and math.isfinite(value) and gradient.isfinite().all()):
        raise InputError("x should have entries, and a finite loss and gradient to start from")

    step_limit = max_step or math.inf
    eps = torch.finfo(x.dtype).eps
    x, _ = descend(loss, x.detach(), warm_start, step_limit)
    value, gradient = value_and_gradient(loss, x)
    losses = [value]
    converged = False
    for _ in range(iterations):
        try:
            step, concave = step_rule(x, gradient)
        except ArmtrimError:
            if gradient.any():
                raise
            converged = True  # The Hessian is refused, such as for a squared norm at zero.
            break
        predicted = -float(gradient @ step) / 2
        longest = float(step.abs().max())
        negligible = longest <= 4 * eps * float(x.abs().max())
        # The second bound is for a loss whose minimum is zero.
        threshold = max(max(tolerance, 4 * eps) * abs(value), eps**3 * (losses[0] - value))
        converged = negligible or (predicted <= threshold and not concave)
        if longest > step_limit:
            step = step * (step_limit / longest)
        tries = 1 if converged else MAX_BACKTRACKS
        found = _line_search(loss, x, value, gradient, step, tries)
        if found is None:
            # Rounding in the loss hides a decrease this small.
            converged = converged or predicted <= math.sqrt(eps) * abs(value)
            break
        fraction, _ = found
        x = x + fraction * step
        value, gradient = value_and_gradient(loss, x)
        losses.append(value)
        if converged:
            break
    return Minimum(x=x, loss=value, converged=converged, losses=tuple(losses))


def _line_search(
    loss: Loss, x: Tensor, value: float, gradient: Tensor, step: Tensor, tries: int = MAX_BACKTRACKS
) -> tuple[float, float] | None:
    """Backtrack by quadratic interpolation until Armijo's condition holds.

    Returns:
        The fraction of `step` to take and the loss there, or None if no fraction lowers the loss.
    """
    slope = float(gradient @ step)
    fraction = 1.0
    for _ in range(tries):
        with torch.no_grad():
            trial = scalar_loss(loss(x + fraction * step)).item()
        if -math.inf < trial < value and trial <= value + ARMIJO_FRACTION * fraction * slope:
            return fraction, trial
        excess = trial - value - fraction * slope
        vertex = -slope * fraction / (2 * excess) if 0 < excess < math.inf else 0.25
        fraction *= min(max(vertex, 0.1), 0.5)
    return None


def _saddle_free_step(matrix: Tensor, gradient: Tensor) -> tuple[Tensor, bool]:
    """Return Newton's step with each curvature made positive, so that it always leads downhill."""
    eps = torch.finfo(matrix.dtype).eps
    diagonal = matrix.diagonal().abs()
    largest_entry = float(matrix.abs().max()) or 1.0
    scale = torch.where(diagonal > 1e-14 * largest_entry, diagonal, largest_entry).rsqrt()
    curvatures, axes = torch.linalg.eigh(scale[:, None] * (matrix + matrix.T) / 2 * scale)
    largest_curvature = float(curvatures.abs().max()) or 0.1 / eps
    floor = 10 * eps * largest_curvature
    slopes = axes.T @ (scale * gradient)
    lengths = -slopes / curvatures.abs().clamp(min=floor)
    concave = bool(curvatures[0] < -floor / math.sqrt(eps))
    if concave and abs(lengths[0]) < math.sqrt(eps):  # On a ridge, the gradient shows no way off.
        lengths[0] = 1.0 if slopes[0] <= 0 else -1.0
    return scale * (axes @ lengths), concave


def _truncated_cg_step(
    hessian_times: Callable[[Tensor], Tensor], gradient: Tensor, accuracy: float
) -> tuple[Tensor, bool]:
    """Run conjugate gradients until the residual is `accuracy`, or the curvature is negative."""
    step = torch.zeros_like(gradient)
    residual = -gradient
    direction = -gradient
    for _ in range(2 * len(gradient) + 10):
        squared_norm = residual @ residual
        if squared_norm.sqrt() <= accuracy:
            break
        product = hessian_times(direction)
        curvature = direction @ product
        if curvature <= 0:
            length = squared_norm / -curvature if curvature else 1.0
            return step + direction * length, True
        length = squared_norm / curvature
        step = step + length * direction
        residual = residual - length * product
        direction = residual + (residual @ residual) / squared_norm * direction
    return step, False
