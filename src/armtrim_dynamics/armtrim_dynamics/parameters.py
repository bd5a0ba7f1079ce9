"""What an arm is made of, as tensors, and a way to learn that which stays physical."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from armtrim.errors import InputError
from armtrim_dynamics.checks import require_positive, require_tensor, shared_or_batched
from armtrim_dynamics.diagnostics import watch_gradient
from armtrim_dynamics.tree import TENSOR_ENTRIES, Tree

_LOWER = ([0, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 2])  # the order of Ixx, Ixy, Iyy, Ixz, Iyz, Izz
_LEAST_MASS_KG, _LEAST_SPREAD_M2 = 1e-9, 1e-10
_PER_JOINT = ("rotor_inertia", "coulomb", "viscous")


@dataclass(frozen=True, eq=False)
class Parameters:
    """Each may have a batch axis in front. What is None is as in the description: the links'
    inertias, with no rotors and no friction.

    Attributes:
        inertias: (bodies, 10), in the order of `Dynamics.bodies`: m, m c, then Ixx, Ixy, Iyy, Ixz,
            Iyz, Izz about the body's origin.
        rotor_inertia: (n,), as the joint feels it.
        coulomb: (n,). Friction is coulomb tanh(v / smoothing_rad_s) + viscous v.
        viscous: (n,).
        smoothing_rad_s: (n,), or one number for all.
    """

    inertias: Tensor | None = None
    _: KW_ONLY
    rotor_inertia: Tensor | None = None
    coulomb: Tensor | None = None
    viscous: Tensor | None = None
    smoothing_rad_s: Tensor | float = 0.05


def given(parameters: Parameters | None) -> Parameters:
    if not isinstance(parameters, Parameters | None):
        raise InputError(f"parameters should be Parameters, not {type(parameters).__name__}")
    return parameters or Parameters()


def friction(tree: Tree, v: Tensor, parameters: Parameters) -> list[Tensor]:
    speed, count, terms = v[:, tree.base_nv :] if tree.floating else v, len(tree.joints), []
    if parameters.viscous is not None:
        terms.append(shared_or_batched("viscous", parameters.viscous, v, count) * speed)
    if parameters.coulomb is not None:
        require_positive("smoothing_rad_s", smoothing := parameters.smoothing_rad_s)
        if isinstance(smoothing, Tensor) and smoothing.ndim:
            smoothing = shared_or_batched("smoothing_rad_s", smoothing, v, count)
        coulomb = shared_or_batched("coulomb", parameters.coulomb, v, count)
        terms.append(coulomb * torch.tanh(speed / smoothing))
    return [torch.nn.functional.pad(x, (6, 0)) for x in terms] if tree.floating else terms


def inertia_row(mass: Tensor, centre: Tensor, inertia: Tensor) -> Tensor:
    """(...), (..., 3) and (..., 3, 3) about the centre -> (..., 10)."""
    moment = mass[..., None] * centre
    tensor = inertia + _complement(moment[..., None] * centre[..., None, :])
    shape = tensor.shape[:-2]
    parts = (mass[..., None], moment, tensor[..., _LOWER[0], _LOWER[1]])
    return torch.cat([part.expand(*shape, -1) for part in parts], -1)


class LearnableParameters(torch.nn.Module):
    """Calling it gives `Parameters` that a real arm could have, whatever an optimiser does to it.

    A body is its mass, its centre and the covariance L L^T of that mass, L being triangular with a
    positive diagonal. Every such body obeys the triangle inequalities, and every real body is one.

    Args:
        start: From `Dynamics.parameters`. An impossible inertia starts as the nearest possible
            one. Joint terms are learned as logarithms, so one that starts at zero stays there.
        bodies: `Dynamics.bodies`, for messages.

    Attributes:
        log_mass: (bodies,).
        centre: (bodies, 3), in the body's frame.
        log_size: (bodies, 3), L's diagonal.
        shear: (bodies, 3), what is below L's diagonal, relative to the diagonal of its row.
        log_scale: By name, (n,) each: of `rotor_inertia`, `coulomb` and `viscous` over their start.
    """

    def __init__(self, start: Parameters, bodies: tuple[str, ...]) -> None:
        super().__init__()
        rows = require_tensor("start.inertias", given(start).inertias).detach()
        if rows.shape[-2:] != (len(bodies), 10):
            raise InputError(
                f"start.inertias has shape {tuple(rows.shape)}, not ({len(bodies)}, 10)"
            )
        if not (rows.is_floating_point() and rows.isfinite().all()):
            raise InputError("start.inertias should be finite floating-point numbers")
        mass = rows[..., 0].clamp(min=_LEAST_MASS_KG)
        centre, tensor = rows[..., 1:4] / mass[..., None], rows[..., torch.tensor(TENSOR_ENTRIES)]
        second = (_complement(tensor) - tensor) / 2 / mass[..., None, None]
        values, vectors = torch.linalg.eigh(
            (second - centre[..., None] * centre[..., None, :]).double()
        )
        values = torch.maximum(values, 1e-12 * values[..., -1:]).clamp(min=_LEAST_SPREAD_M2)
        factor = torch.linalg.cholesky(vectors * values[..., None, :] @ vectors.mT).to(rows)
        size = factor.diagonal(dim1=-2, dim2=-1)
        self.log_mass, self.centre = torch.nn.Parameter(mass.log()), torch.nn.Parameter(centre)
        self.log_size = torch.nn.Parameter(size.log())
        self.shear = torch.nn.Parameter((factor / size[..., None])[..., [1, 2, 2], [0, 0, 1]])
        self.log_scale = torch.nn.ParameterDict()
        for name in _PER_JOINT:
            if (value := getattr(start, name)) is not None:
                first = require_tensor(name, value).detach().clamp(min=0)
                self.register_buffer(f"_start_{name}", first)
                self.log_scale[name] = torch.zeros_like(value)
        self._bodies, self._smoothing_rad_s = bodies, start.smoothing_rad_s

    def forward(self) -> Parameters:
        mass, (yx, zx, zy) = self.log_mass.exp(), self.shear.unbind(-1)
        zero, one = torch.zeros_like(mass), torch.ones_like(mass)
        unit = torch.stack([one, zero, zero, yx, one, zero, zx, zy, one], -1).unflatten(-1, (3, 3))
        factor = self.log_size.exp()[..., None] * unit
        inertia = _complement(mass[..., None, None] * (factor @ factor.mT))
        inertias = inertia_row(mass, self.centre, inertia)
        watch_gradient(inertias, lambda index: f"for link '{self._bodies[index[-2]]}'")
        joints = {k: getattr(self, f"_start_{k}") * x.exp() for k, x in self.log_scale.items()}
        return Parameters(inertias, smoothing_rad_s=self._smoothing_rad_s, **joints)


def _complement(matrix: Tensor) -> Tensor:
    """trace(S) 1 - S: the rotational inertia of a mass whose second moment is S."""
    trace = matrix.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
    return trace * torch.eye(3, dtype=matrix.dtype, device=matrix.device) - matrix
