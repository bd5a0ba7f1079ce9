"""What stops a simulated robot: the ground, and its joints' limits."""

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


@dataclass(frozen=True, eq=False)
class Ground:
    """Smooth contact between spheres on the links and the plane z = `height_m`.

    A sphere is pushed out by stiffness depth (1 + dissipation_s_m depth'), after Hunt and Crossley,
    and held back by `friction` times that. The first four numbers may be tensors: () or (batch, 1).

    Attributes:
        spheres: By link, any number of (x, y, z, radius) in that link's frame.
        stiffness: In N/m, for each sphere.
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
        for name in ("stiffness", "softness_m", "slip_m_s"):
            require_positive(name, getattr(self, name))
        for name in ("dissipation_s_m", "friction"):
            require_positive(name, getattr(self, name), or_zero=True)
        if not isinstance(self.height_m, Tensor | Real):
            raise InputError(f"height_m should be a number, not {self.height_m!r:.60}")
        try:
            shapes = {np.array(rows, float).shape[1:] for rows in self.spheres.values()}
        except (AttributeError, TypeError, ValueError):
            shapes = set()
        if shapes != {(4,)}:
            raise InputError("spheres should map the names of links to lists of (x, y, z, radius)")

    def _torque(self, dynamics: Dynamics, q: Tensor, v: Tensor) -> Tensor:
        links = list(self.spheres)
        owners = [index for index, name in enumerate(links) for _ in self.spheres[name]]
        spheres = q.new_tensor([list(row) for name in links for row in self.spheres[name]])
        poses, jacobians = (f(q, links)[:, owners] for f in (dynamics.pose, dynamics.jacobian))
        lever = (poses[..., :3, :3] @ spheres[:, :3, None])[..., 0] - pad(spheres[:, 3:], (2, 0))
        linear, angular = (jacobians @ v[:, None, :, None])[..., 0].split(3, -1)
        velocity = linear + torch.linalg.cross(angular, lever)  # of each sphere's lowest point
        names = ("height_m", "stiffness", "dissipation_s_m", "friction")
        height, stiffness, dissipation, friction = (_setting(self, name, q, 1) for name in names)
        depth = height - poses[..., 2, 3] - lever[..., 2]
        normal = stiffness * _push(depth, -dissipation * velocity[..., 2], self.softness_m)
        speed = (velocity[..., :2].square().sum(-1) + self.slip_m_s**2).sqrt()
        drag = -(friction * normal / speed)[..., None] * velocity[..., :2]
        force = torch.cat([drag, normal[..., None]], -1)
        wrench = torch.cat([force, torch.linalg.cross(lever, force)], -1)
        return (jacobians * wrench[..., None]).sum((1, 2))


@dataclass(frozen=True, eq=False, kw_only=True)
class SoftLimits:
    """The description's joint limits as smooth springs, by `Ground`'s law. The first two may be
    tensors, (n,) or (batch, n)."""

    stiffness: Tensor | float = 1e3
    dissipation_s_rad: Tensor | float = 1.0
    softness_rad: float = 1e-3

    def __post_init__(self) -> None:
        require_positive("stiffness", self.stiffness)
        require_positive("dissipation_s_rad", self.dissipation_s_rad, or_zero=True)
        require_positive("softness_rad", self.softness_rad)

    def _torque(self, dynamics: Dynamics, q: Tensor, v: Tensor) -> Tensor:
        tree, (lower, upper) = dynamics.tree, _bounds(dynamics, q)
        names = ("stiffness", "dissipation_s_rad")
        stiffness, dissipation = (_setting(self, name, q, len(lower)) for name in names)
        position, rate = q[:, tree.base_nq :], dissipation * v[:, tree.base_nv :]
        up = _push(lower - position, -rate, self.softness_rad)
        down = _push(position - upper, rate, self.softness_rad)
        return pad(stiffness * (up - down), (tree.base_nv, 0))


@dataclass(frozen=True, kw_only=True)
class HardLimits:
    """The description's joint limits as rigid stops, by projected Gauss-Seidel after each step."""

    sweeps: int = 20

    def __post_init__(self) -> None:
        require_count("sweeps", self.sweeps)

    def _correction(self, dynamics: Dynamics, q: Tensor, parameters: Parameters | None) -> Tensor:
        """The displacement M^-1 p, (batch, nv), that brings q within its limits. Each p pushes
        away from a stop, and only where its joint ends on that stop."""
        tree, (lower, upper) = dynamics.tree, _bounds(dynamics, q)
        position, moved = q[:, tree.base_nq :], q.new_zeros(len(q), tree.nv)
        pushes: dict[int, Tensor] = {}
        response = None
        for _ in range(self.sweeps):
            joints = list(range(len(tree.joints)))
            if has_values(q):  # joints that no sample has at a stop need no work
                now = position + moved[:, tree.base_nv :]
                beyond = ((now < lower) | (now > upper)).any(0).tolist()
                joints = [joint for joint in joints if beyond[joint] or joint in pushes]
            if not joints:
                break
            if response is None:
                response = torch.linalg.inv(dynamics.mass_matrix(q, parameters))
            for joint in joints:
                column, before = tree.base_nv + joint, pushes.get(joint, 0.0)
                own = response[:, column, column]
                free = position[:, joint] + moved[:, column] - own * before
                pushes[joint] = (free.clamp(lower[joint], upper[joint]) - free) / own
                moved = moved + response[:, column] * (pushes[joint] - before)[:, None]
        return moved


def _setting(owner: object, name: str, q: Tensor, width: int) -> Tensor:
    value = getattr(owner, name)
    if isinstance(value, Tensor) and value.ndim:
        return shared_or_batched(name, value, q, width)
    return torch.as_tensor(value, dtype=q.dtype, device=q.device)


def _push(depth: Tensor, rate: Tensor, softness: float) -> Tensor:
    """depth (1 + rate), with both factors rounded off at zero: contact never pulls."""
    return softplus(depth, 1 / softness, 40) * softplus(1 + rate, 20, 40)


def _bounds(dynamics: Dynamics, like: Tensor) -> tuple[Tensor, Tensor]:
    """Exporters write equal limits for a joint that has none. Finite, to keep gradients so."""
    limits, far = dynamics._robot.limits, 1e30
    unset = limits.lower >= limits.upper
    lower, upper = np.where(unset, -far, limits.lower), np.where(unset, far, limits.upper)
    return like.new_tensor(lower.clip(-far, far)), like.new_tensor(upper.clip(-far, far))
