"""The log barrier b(d) = -(d - reach)^2 ln(d / reach), which is zero from `reach` on."""

import torch
from torch import Tensor


def value(distance: Tensor, reach: float) -> Tensor:
    d = _within(distance, reach)
    return -(d - reach).square() * (d / reach).log()


def slope(distance: Tensor, reach: float) -> Tensor:
    d = _within(distance, reach)
    return (reach - d) * (2 * (d / reach).log() + 1 - reach / d)


def curvature(distance: Tensor, reach: float) -> Tensor:
    share = reach / _within(distance, reach)
    return 2 * share.log() + (share - 1) * (share + 3)


def _within(distance: Tensor, reach: float) -> Tensor:
    return torch.where(distance > reach, reach, distance)
