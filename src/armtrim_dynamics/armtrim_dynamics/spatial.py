"""Spatial algebra on tensors whose components come first: (3, ...), (3, 3, ...) and (6, ...).

With the batch last, every operation runs along memory, which tiny matrix products cannot.
"""

import torch
from torch import Tensor


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix[:, 0] * vector[0] + matrix[:, 1] * vector[1] + matrix[:, 2] * vector[2]


def product(left: Tensor, right: Tensor) -> Tensor:
    return apply(left[:, :, None], right)


def cross(left: Tensor, right: Tensor) -> Tensor:
    (x, y, z), (u, v, w) = left.unbind(), right.unbind()
    return torch.stack([y * w - z * v, z * u - x * w, x * v - y * u])


def rotation(quaternion: Tensor) -> Tensor:
    """From (x, y, z, w), which need not have unit length."""
    x, y, z, w = (quaternion * (2 / quaternion.square().sum(0)).sqrt()).unbind()
    rows = (
        (1 - y * y - z * z, x * y - z * w, x * z + y * w),
        (x * y + z * w, 1 - x * x - z * z, y * z - x * w),
        (x * z - y * w, y * z + x * w, 1 - x * x - y * y),
    )
    return torch.stack([torch.stack(row) for row in rows])


def twist_into(turn: Tensor, origin: Tensor, twist: Tensor) -> Tensor:
    """As seen in the frame that has this pose."""
    back, linear = turn.transpose(0, 1), twist[:3] - cross(origin, twist[3:])
    return torch.cat([apply(back, linear), apply(back, twist[3:])])


def wrench_out_of(turn: Tensor, origin: Tensor, wrench: Tensor) -> Tensor:
    """Given in the frame that has this pose."""
    force = apply(turn, wrench[:3])
    return torch.cat([force, apply(turn, wrench[3:]) + cross(origin, force)])


def cross_motion(twist: Tensor, other: Tensor) -> Tensor:
    linear = cross(twist[3:], other[:3]) + cross(twist[:3], other[3:])
    return torch.cat([linear, cross(twist[3:], other[3:])])


def momentum(inertia: Tensor, twist: Tensor) -> Tensor:
    """`inertia` is (10, ...), as in `Parameters`."""
    mass, moment, (xx, xy, yy, xz, yz, zz) = inertia[0], inertia[1:4], inertia[4:].unbind()
    tensor = torch.stack([xx, xy, xz, xy, yy, yz, xz, yz, zz]).unflatten(0, (3, 3))
    linear, angular = twist[:3], twist[3:]
    spin = apply(tensor, angular) + cross(moment, linear)
    return torch.cat([mass * linear - cross(moment, angular), spin])


def wrench(inertia: Tensor, twist: Tensor, rate: Tensor) -> Tensor:
    """Newton and Euler: I rate + twist x* (I twist)."""
    linear, angular = momentum(inertia, twist).split(3)
    turning = [cross(twist[3:], linear), cross(twist[3:], angular) + cross(twist[:3], linear)]
    return momentum(inertia, rate) + torch.cat(turning)
