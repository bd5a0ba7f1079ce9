"""The log barrier b(d) = -(d - reach)^2 ln(d / reach), which is zero from `reach` on."""

import torch
from torch import Tensor


def value(distance: Tensor, reach: float) -> Tensor:
    """Return b(d)."""
    d = _capped(distance, reach)
    return -(d - reach).square() * (d / reach).log()


def slope(distance: Tensor, reach: float) -> Tensor:
    """Return the first derivative b'(d)."""
    d = _capped(distance, reach)
    return (reach - d) * (2 * (d / reach).log() + 1 - reach / d)


def curvature(distance: Tensor, reach: float) -> Tensor:
    """Return the second derivative b''(d)."""
    ratio = reach / _capped(distance, reach)
    return 2 * ratio.log() + (ratio - 1) * (ratio + 3)


def _capped(distance: Tensor, reach: float) -> Tensor:
    return torch.where(distance > reach, reach, distance)
