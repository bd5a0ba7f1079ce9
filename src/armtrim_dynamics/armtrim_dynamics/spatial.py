"""Spatial algebra on tensors whose components come first: (3, ...), (3, 3, ...) and (6, ...).

With the batch last, every operation runs along memory, which tiny matrix products cannot do.
"""

import torch
from torch import Tensor

Pose = tuple[Tensor, Tensor]  # A rotation, (3, 3, ...), and an origin, (3, ...).


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """Return the product of a matrix and a vector."""
    return matrix[:, 0] * vector[0] + matrix[:, 1] * vector[1] + matrix[:, 2] * vector[2]


def product(left: Tensor, right: Tensor) -> Tensor:
    """Return the product of two matrices."""
    return apply(left[:, :, None], right)


def cross(left: Tensor, right: Tensor) -> Tensor:
    """Return the cross product of two vectors."""
    x, y, z = left.unbind()
    u, v, w = right.unbind()
    return torch.stack([y * w - z * v, z * u - x * w, x * v - y * u])


def quaternion_to_matrix(quaternion: Tensor) -> Tensor:
    """Return the rotation matrix of (x, y, z, w), which need not have unit length."""
    x, y, z, w = (quaternion * (2 / quaternion.square().sum(0)).sqrt()).unbind()
    rows = (
        (1 - y * y - z * z, x * y - z * w, x * z + y * w),
        (x * y + z * w, 1 - x * x - z * z, y * z - x * w),
        (x * z - y * w, y * z + x * w, 1 - x * x - y * y),
    )
    return torch.stack([torch.stack(row) for row in rows])


def compose(outer: Pose, inner: Pose) -> Pose:
    """Return the pose that is `inner` relative to the frame `outer`."""
    rotation, origin = outer
    inner_rotation, inner_origin = inner
    return product(rotation, inner_rotation), origin + apply(rotation, inner_origin)


def twist_into(frame: Pose, twist: Tensor) -> Tensor:
    """Express a twist in `frame`, from the frame in which that pose is given."""
    rotation, origin = frame
    inverse = rotation.transpose(0, 1)
    linear = twist[:3] - cross(origin, twist[3:])
    return torch.cat([apply(inverse, linear), apply(inverse, twist[3:])])


def wrench_out_of(frame: Pose, wrench: Tensor) -> Tensor:
    """Express a wrench from `frame` in the frame in which that pose is given."""
    rotation, origin = frame
    force = apply(rotation, wrench[:3])
    return torch.cat([force, apply(rotation, wrench[3:]) + cross(origin, force)])


def cross_motion(twist: Tensor, other: Tensor) -> Tensor:
    """Return the spatial cross product of two twists."""
    linear = cross(twist[3:], other[:3]) + cross(twist[:3], other[3:])
    return torch.cat([linear, cross(twist[3:], other[3:])])


def momentum(inertia: Tensor, twist: Tensor) -> Tensor:
    """Return the spatial momentum I twist. `inertia` is (10, ...), ordered as in `Parameters`."""
    mass = inertia[0]
    first_moment = inertia[1:4]
    xx, xy, yy, xz, yz, zz = inertia[4:].unbind()
    tensor = torch.stack([xx, xy, xz, xy, yy, yz, xz, yz, zz]).unflatten(0, (3, 3))
    linear = twist[:3]
    angular = twist[3:]
    angular_momentum = apply(tensor, angular) + cross(first_moment, linear)
    linear_momentum = mass * linear - cross(first_moment, angular)
    return torch.cat([linear_momentum, angular_momentum])


def newton_euler(inertia: Tensor, twist: Tensor, acceleration: Tensor) -> Tensor:
    """Return the wrench that a body's motion needs: I acceleration + twist x* (I twist)."""
    linear, angular = momentum(inertia, twist).split(3)
    bias_force = cross(twist[3:], linear)
    bias_torque = cross(twist[3:], angular) + cross(twist[:3], linear)
    return momentum(inertia, acceleration) + torch.cat([bias_force, bias_torque])
