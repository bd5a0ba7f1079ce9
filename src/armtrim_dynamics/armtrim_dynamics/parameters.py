"""An arm's inertias and friction as tensors, and a learnable form that stays physically valid."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from armtrim.errors import InputError
from armtrim_dynamics.checks import require_positive, require_tensor, shared_or_batched
from armtrim_dynamics.diagnostics import watch_gradient
from armtrim_dynamics.tree import TENSOR_ENTRIES, Tree

# Where Ixx, Ixy, Iyy, Ixz, Iyz and Izz are in the inertia tensor.
_TENSOR_ROWS = [0, 1, 1, 2, 2, 2]
_TENSOR_COLUMNS = [0, 0, 1, 0, 1, 2]
_MIN_MASS_KG = 1e-9
_MIN_VARIANCE_M2 = 1e-10
_JOINT_TERMS = ("rotor_inertia", "coulomb", "viscous")


@dataclass(frozen=True, eq=False)
class Parameters:
    """The inertias and the friction of an arm.

    Each field may have a batch axis in front. A field that is None is as in the URDF, which has the
    links' inertias, no rotors and no friction.

    Attributes:
        inertias: (bodies, 10), in the order of `Dynamics.bodies`. A row is m, m c, and then Ixx,
            Ixy, Iyy, Ixz, Iyz, Izz about the body's origin.
        rotor_inertia: (joints,), reflected to the joint.
        coulomb: (joints,). Friction is coulomb tanh(v / smoothing_rad_s) + viscous v.
        viscous: (joints,).
        smoothing_rad_s: (joints,), or one number for all.
    """

    inertias: Tensor | None = None
    _: KW_ONLY
    rotor_inertia: Tensor | None = None
    coulomb: Tensor | None = None
    viscous: Tensor | None = None
    smoothing_rad_s: Tensor | float = 0.05


def parameters_or_default(parameters: Parameters | None) -> Parameters:
    """Check the type of a `parameters` argument, and replace None with the defaults."""
    if parameters is None:
        return Parameters()
    if not isinstance(parameters, Parameters):
        raise InputError(f"parameters should be Parameters, not {type(parameters).__name__}")
    return parameters


def friction_torques(tree: Tree, v: Tensor, parameters: Parameters) -> list[Tensor]:
    """Return the viscous and the Coulomb friction torque, (batch, nv), where they are given."""
    velocity = v[:, tree.base_nv :] if tree.floating else v
    count = len(tree.joints)
    torques = []
    if parameters.viscous is not None:
        torques.append(shared_or_batched("viscous", parameters.viscous, v, count) * velocity)
    if parameters.coulomb is not None:
        smoothing = parameters.smoothing_rad_s
        require_positive("smoothing_rad_s", smoothing)
        if isinstance(smoothing, Tensor) and smoothing.ndim:
            smoothing = shared_or_batched("smoothing_rad_s", smoothing, v, count)
        coulomb = shared_or_batched("coulomb", parameters.coulomb, v, count)
        torques.append(coulomb * torch.tanh(velocity / smoothing))
    if tree.floating:
        return [pad(torque, (tree.base_nv, 0)) for torque in torques]
    return torques


def inertia_row(mass: Tensor, centre: Tensor, inertia: Tensor) -> Tensor:
    """Return a body's ten inertial parameters, (..., 10).

    They are made from its mass, (...), its centre of mass, (..., 3), and its inertia tensor about
    that centre, (..., 3, 3).
    """
    first_moment = mass[..., None] * centre
    tensor = inertia + _inertia_tensor(first_moment[..., None] * centre[..., None, :])
    batch_shape = tensor.shape[:-2]
    parts = (mass[..., None], first_moment, tensor[..., _TENSOR_ROWS, _TENSOR_COLUMNS])
    return torch.cat([part.expand(*batch_shape, -1) for part in parts], -1)


class LearnableParameters(torch.nn.Module):
    """A module whose `Parameters` a real arm could have, whatever an optimiser does to it.

    A body is its mass, its centre and the covariance L L^T of that mass, L being triangular with a
    positive diagonal. Every such body obeys the triangle inequalities, and every real body is one.

    Args:
        start: The first values, from `Dynamics.parameters`. An impossible inertia starts as the
            nearest possible one. Joint terms are learned as logarithms, so one that starts at zero
            stays there.
        bodies: `Dynamics.bodies`, for messages.

    Attributes:
        log_mass: (bodies,).
        centre: (bodies, 3), in the body's frame.
        log_size: (bodies, 3), the logarithm of L's diagonal.
        shear: (bodies, 3), the entries below L's diagonal, relative to the diagonal of their row.
        log_scale: For `rotor_inertia`, `coulomb` and `viscous`, the logarithm of the term over its
            first value, (joints,).
    """

    def __init__(self, start: Parameters, bodies: tuple[str, ...]) -> None:
        super().__init__()
        rows = require_tensor("start.inertias", parameters_or_default(start).inertias).detach()
        if rows.shape[-2:] != (len(bodies), 10):
            raise InputError(
                f"start.inertias has shape {tuple(rows.shape)}, not ({len(bodies)}, 10)"
            )
        if not (rows.is_floating_point() and rows.isfinite().all()):
            raise InputError("start.inertias should be finite floating-point numbers")

        mass, centre, factor = _nearest_physical_bodies(rows)
        size = factor.diagonal(dim1=-2, dim2=-1)
        self.log_mass = torch.nn.Parameter(mass.log())
        self.centre = torch.nn.Parameter(centre)
        self.log_size = torch.nn.Parameter(size.log())
        self.shear = torch.nn.Parameter((factor / size[..., None])[..., [1, 2, 2], [0, 0, 1]])
        self.log_scale = torch.nn.ParameterDict()
        for name in _JOINT_TERMS:
            value = getattr(start, name)
            if value is not None:
                first = require_tensor(name, value).detach().clamp(min=0)
                self.register_buffer(f"_start_{name}", first)
                self.log_scale[name] = torch.zeros_like(value)
        self._bodies = bodies
        self._smoothing_rad_s = start.smoothing_rad_s

    def forward(self) -> Parameters:
        """Return the present values as `Parameters`."""
        mass = self.log_mass.exp()
        yx, zx, zy = self.shear.unbind(-1)
        zero = torch.zeros_like(mass)
        one = torch.ones_like(mass)
        unit = torch.stack([one, zero, zero, yx, one, zero, zx, zy, one], -1).unflatten(-1, (3, 3))
        factor = self.log_size.exp()[..., None] * unit
        inertia = _inertia_tensor(mass[..., None, None] * (factor @ factor.mT))
        inertias = inertia_row(mass, self.centre, inertia)
        watch_gradient(inertias, lambda index: f"for link '{self._bodies[index[-2]]}'")
        joint_terms = {
            name: getattr(self, f"_start_{name}") * log_scale.exp()
            for name, log_scale in self.log_scale.items()
        }
        return Parameters(inertias, smoothing_rad_s=self._smoothing_rad_s, **joint_terms)


def _nearest_physical_bodies(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each body's mass, its centre, and the Cholesky factor of its mass's covariance."""
    mass = rows[..., 0].clamp(min=_MIN_MASS_KG)
    centre = rows[..., 1:4] / mass[..., None]
    tensor = rows[..., torch.tensor(TENSOR_ENTRIES)]
    second_moment = (_inertia_tensor(tensor) - tensor) / 2 / mass[..., None, None]
    covariance = second_moment - centre[..., None] * centre[..., None, :]
    values, vectors = torch.linalg.eigh(covariance.double())
    values = torch.maximum(values, 1e-12 * values[..., -1:]).clamp(min=_MIN_VARIANCE_M2)
    factor = torch.linalg.cholesky(vectors * values[..., None, :] @ vectors.mT)
    return mass, centre, factor.to(rows)


def _inertia_tensor(second_moment: Tensor) -> Tensor:
    """Return trace(S) 1 - S, the rotational inertia of a mass whose second moment is S."""
    trace = second_moment.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
    identity = torch.eye(3, dtype=second_moment.dtype, device=second_moment.device)
    return trace * identity - second_moment
