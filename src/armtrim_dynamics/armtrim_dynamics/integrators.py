"""One step of q' = rate(q, v), v' = acceleration(q, v).

A floating base's quaternion is integrated like any other four numbers, which keeps each method's
order, and is brought back to unit length after the step.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from armtrim_dynamics.spatial import apply, rotation
from armtrim_dynamics.tree import Tree

Field = Callable[[Tensor, Tensor], Tensor]
State = tuple[Tensor, Tensor]


def position_rate(tree: Tree, q: Tensor, v: Tensor) -> Tensor:
    if not tree.floating:
        return v
    vector, scalar, spin = q[:, 3:6], q[:, 6:7], v[:, 3:6]
    travel = apply(rotation(q.T[3:7]), v.T[:3]).T
    turning = [scalar * spin + torch.linalg.cross(vector, spin), -(vector * spin).sum(1, True)]
    return torch.cat([travel, torch.cat(turning, 1) / 2, v[:, 6:]], 1)


def normalised(tree: Tree, q: Tensor) -> Tensor:
    if not tree.floating:
        return q
    return torch.cat([q[:, :3], q[:, 3:7] / q[:, 3:7].norm(dim=1, keepdim=True), q[:, 7:]], 1)


def euler(rate: Field, acceleration: Field, q: Tensor, v: Tensor, h: float) -> State:
    return q + h * rate(q, v), v + h * acceleration(q, v)


def semi_implicit(rate: Field, acceleration: Field, q: Tensor, v: Tensor, h: float) -> State:
    v = v + h * acceleration(q, v)
    return q + h * rate(q, v), v


def rk4(rate: Field, acceleration: Field, q: Tensor, v: Tensor, h: float) -> State:
    slopes = [(rate(q, v), acceleration(q, v))]
    for reach in (h / 2, h / 2, h):
        trial = (q + reach * slopes[-1][0], v + reach * slopes[-1][1])
        slopes.append((rate(*trial), acceleration(*trial)))
    dq, dv = (k1 + 2 * (k2 + k3) + k4 for k1, k2, k3, k4 in zip(*slopes, strict=True))
    return q + h / 6 * dq, v + h / 6 * dv


INTEGRATORS = {"euler": euler, "semi_implicit": semi_implicit, "rk4": rk4}
