"""Ground contact and joint limits, for rollouts."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from armtrim.errors import InputError
from armtrim_dynamics.checks import require_count, require_positive, shared_or_batched
from armtrim_dynamics.diagnostics import has_values
from armtrim_dynamics.dynamics import Dynamics
from armtrim_dynamics.parameters import Parameters

_NO_LIMIT = 1e30  # It is finite so that the gradients stay finite.


@dataclass(frozen=True, eq=False)
class Ground:
    """Smooth contact between spheres on the links and the plane z = `height_m`.

    The normal force is Hunt and Crossley's, stiffness depth (1 + dissipation_s_m depth'). The
    friction force is `friction` times that. The first four numbers may be tensors, of shape () or
    (batch, 1).

    Attributes:
        spheres: For each link's name, any number of (x, y, z, radius) in that link's frame.
        stiffness: The stiffness of each sphere, in N/m.
        softness_m: The depth over which contact sets in.
        slip_m_s: The sliding speed over which friction builds up.
    """

    spheres: Mapping[str, Sequence[Sequence[float]]]
    _: KW_ONLY
    height_m: Tensor | float = 0.0
    stiffness: Tensor | float = 1e4
    dissipation_s_m: Tensor | float = 1.0
    friction: Tensor | float = 0.7
    softness_m: float = 1e-4
    slip_m_s: float = 1e-2

    def __post_init__(self) -> None:
        require_positive("stiffness", self.stiffness)
        require_positive("softness_m", self.softness_m)
        require_positive("slip_m_s", self.slip_m_s)
        require_positive("dissipation_s_m", self.dissipation_s_m, or_zero=True)
        require_positive("friction", self.friction, or_zero=True)
        if not isinstance(self.height_m, Tensor | Real):
            raise InputError(f"height_m should be a number, not {self.height_m!r:.60}")
        try:
            shapes = {np.array(rows, float).shape[1:] for rows in self.spheres.values()}
        except (AttributeError, TypeError, ValueError):
            shapes = set()
        if shapes != {(4,)}:
            raise InputError("spheres should map the names of links to lists of (x, y, z, radius)")

    def torque(self, dynamics: Dynamics, q: Tensor, v: Tensor) -> Tensor:
        """Return the generalised force that the ground exerts on the robot, (batch, nv)."""
        links = list(self.spheres)
        link_indices = []
        rows = []
        for index, name in enumerate(links):
            for sphere in self.spheres[name]:
                link_indices.append(index)
                rows.append(list(sphere))
        spheres = q.new_tensor(rows)
        poses = dynamics.pose(q, links)[:, link_indices]
        jacobians = dynamics.jacobian(q, links)[:, link_indices]

        # The lever runs from the link's origin to the sphere's lowest point.
        centres = (poses[..., :3, :3] @ spheres[:, :3, None])[..., 0]
        lever = centres - pad(spheres[:, 3:], (2, 0))
        linear, angular = (jacobians @ v[:, None, :, None])[..., 0].split(3, -1)
        velocity = linear + torch.linalg.cross(angular, lever)

        height = _coefficient("height_m", self.height_m, q, 1)
        stiffness = _coefficient("stiffness", self.stiffness, q, 1)
        dissipation = _coefficient("dissipation_s_m", self.dissipation_s_m, q, 1)
        friction = _coefficient("friction", self.friction, q, 1)
        depth = height - poses[..., 2, 3] - lever[..., 2]
        normal = stiffness * _hunt_crossley(depth, -dissipation * velocity[..., 2], self.softness_m)
        speed = (velocity[..., :2].square().sum(-1) + self.slip_m_s**2).sqrt()
        tangential = -(friction * normal / speed)[..., None] * velocity[..., :2]

        force = torch.cat([tangential, normal[..., None]], -1)
        wrench = torch.cat([force, torch.linalg.cross(lever, force)], -1)
        return (jacobians * wrench[..., None]).sum((1, 2))


@dataclass(frozen=True, eq=False, kw_only=True)
class SoftLimits:
    """The URDF's joint limits as smooth springs, with the same force law as `Ground`.

    `stiffness` and `dissipation_s_rad` may be tensors, of shape (joints,) or (batch, joints).
    """

    stiffness: Tensor | float = 1e3
    dissipation_s_rad: Tensor | float = 1.0
    softness_rad: float = 1e-3

    def __post_init__(self) -> None:
        require_positive("stiffness", self.stiffness)
        require_positive("dissipation_s_rad", self.dissipation_s_rad, or_zero=True)
        require_positive("softness_rad", self.softness_rad)

    def torque(self, dynamics: Dynamics, q: Tensor, v: Tensor) -> Tensor:
        """Return the torque that the limits exert on the joints, (batch, nv)."""
        tree = dynamics.tree
        lower, upper = _position_limits(dynamics, q)
        stiffness = _coefficient("stiffness", self.stiffness, q, len(lower))
        dissipation = _coefficient("dissipation_s_rad", self.dissipation_s_rad, q, len(lower))
        position = q[:, tree.base_nq :]
        damping = dissipation * v[:, tree.base_nv :]
        from_lower = _hunt_crossley(lower - position, -damping, self.softness_rad)
        from_upper = _hunt_crossley(position - upper, damping, self.softness_rad)
        return pad(stiffness * (from_lower - from_upper), (tree.base_nv, 0))


@dataclass(frozen=True, kw_only=True)
class HardLimits:
    """The URDF's joint limits as rigid stops, by projected Gauss-Seidel after each step."""

    sweeps: int = 20

    def __post_init__(self) -> None:
        require_count("sweeps", self.sweeps)

    def correction(self, dynamics: Dynamics, q: Tensor, parameters: Parameters | None) -> Tensor:
        """Return the displacement M^-1 p, (batch, nv), that brings q within its limits.

        Each impulse in p pushes away from a stop, and only if its joint ends on that stop.
        """
        tree = dynamics.tree
        lower, upper = _position_limits(dynamics, q)
        position = q[:, tree.base_nq :]
        displacement = q.new_zeros(len(q), tree.nv)
        impulses: dict[int, Tensor] = {}
        inverse_mass = None
        for _ in range(self.sweeps):
            joints = list(range(len(tree.joints)))
            if has_values(q):  # Joints that no sample has at a stop need no work.
                corrected = position + displacement[:, tree.base_nv :]
                violated = ((corrected < lower) | (corrected > upper)).any(0).tolist()
                joints = [joint for joint in joints if violated[joint] or joint in impulses]
            if not joints:
                break
            if inverse_mass is None:
                inverse_mass = torch.linalg.inv(dynamics.mass_matrix(q, parameters))
            for joint in joints:
                column = tree.base_nv + joint
                previous = impulses.get(joint, 0.0)
                diagonal = inverse_mass[:, column, column]
                free = position[:, joint] + displacement[:, column] - diagonal * previous
                impulses[joint] = (free.clamp(lower[joint], upper[joint]) - free) / diagonal
                response = inverse_mass[:, column]
                displacement = displacement + response * (impulses[joint] - previous)[:, None]
        return displacement


def _coefficient(name: str, value: Tensor | float, q: Tensor, width: int) -> Tensor:
    """Convert a coefficient to q's type and device, as a scalar or with `width` columns."""
    if isinstance(value, Tensor) and value.ndim:
        return shared_or_batched(name, value, q, width)
    return torch.as_tensor(value, dtype=q.dtype, device=q.device)


def _hunt_crossley(depth: Tensor, damping: Tensor, softness: float) -> Tensor:
    """Return depth (1 + damping), with both factors rounded off at zero so that it never pulls."""
    smooth_depth = softplus(depth, beta=1 / softness, threshold=40)
    return smooth_depth * softplus(1 + damping, beta=20, threshold=40)


def _position_limits(dynamics: Dynamics, like: Tensor) -> tuple[Tensor, Tensor]:
    limits = dynamics.robot.limits
    unset = limits.lower >= limits.upper  # Exporters write equal limits for a joint that has none.
    lower = np.where(unset, -_NO_LIMIT, limits.lower).clip(-_NO_LIMIT, _NO_LIMIT)
    upper = np.where(unset, _NO_LIMIT, limits.upper).clip(-_NO_LIMIT, _NO_LIMIT)
    return like.new_tensor(lower), like.new_tensor(upper)
