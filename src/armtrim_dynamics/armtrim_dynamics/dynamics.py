"""The `Dynamics` class, which checks its arguments and passes them to one of the two back ends."""

import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from armtrim.errors import ArmtrimError, InputError, suggestion
from armtrim.robot.robot import Robot, require_robot
from armtrim_dynamics import sources
from armtrim_dynamics.checks import require_batch, require_like, shared_or_batched
from armtrim_dynamics.compiled.backend import CompiledBackend, can_run
from armtrim_dynamics.diagnostics import conditioning_problem, first_non_finite, has_values
from armtrim_dynamics.parameters import Parameters, friction_torques, parameters_or_default
from armtrim_dynamics.torch_backend import TorchBackend
from armtrim_dynamics.tree import Tree

MAX_BODIES = 256
MAX_COMPILED_BODIES = 64  # Compiling more would take minutes.
Forces = Mapping[str, Tensor]


class Dynamics:
    """Rigid-body dynamics and kinematics for a batch of states, with gradients.

        tau + J^T forces = M(q) a + C(q, v) v + g(q)

    States are float32 or float64 tensors: q is (batch, nq), and v, a and tau are (batch, nv), with
    the joints in the order of `robot.joints`. A continuous joint is a plain angle, and a mimic
    joint moves with the one that it names. `parameters` replace the URDF's inertias, and add
    rotors and friction. `forces` maps a link's name to the force and then the torque that act at
    its origin, (6,) or (batch, 6), in the world's axes.

    Args:
        robot: A robot from `load_robot`.
        floating: Whether the root link is free. q then starts with its position and its quaternion
            (x, y, z, w), and v with its linear and angular velocity in its own axes.
        backend: "auto" uses compiled kernels where they apply, and plain PyTorch elsewhere: off the
            CPU, under `torch.compile` and `torch.func`, and for higher derivatives. "torch" always
            uses plain PyTorch.

    Attributes:
        nq: The width of q.
        nv: The width of v.
        links: Every link's name.
        bodies: The link that names each row of `Parameters.inertias`. A row includes whatever is
            fixed to that link. A floating base comes last.
    """

    def __init__(
        self, robot: Robot, *, floating: bool = False, backend: Literal["auto", "torch"] = "auto"
    ) -> None:
        require_robot(robot)
        if backend not in ("auto", "torch"):
            hint = suggestion(str(backend), ("auto", "torch"))
            raise InputError(f"unknown backend {backend!r}; {hint}")
        count = len(robot.bodies)
        if count > MAX_BODIES:
            raise InputError(f"{robot.name} has {count} moving joints; the limit is {MAX_BODIES}")
        self.robot = robot
        self.tree = Tree.of(robot, floating)
        self.nq = self.tree.nq
        self.nv = self.tree.nv
        self.links = tuple(self.tree.links)
        self.bodies = self.tree.inertia_links
        # Constants that were made in inference mode could never be saved for a backward pass.
        with torch.inference_mode(False):
            self._torch = TorchBackend(self.tree)
        self._compiled: CompiledBackend | None = None
        if backend == "auto" and count <= MAX_COMPILED_BODIES:
            self._compiled = CompiledBackend(self.tree, self._torch)
        self._checked_dtypes: set[torch.dtype] = set()

    def pose(self, q: Tensor, link: str | Sequence[str]) -> Tensor:
        """Return a link's pose in the world, (batch, 4, 4).

        For a list of names, the shape is (batch, links, 4, 4).
        """
        return self._per_link("poses", q, link)

    def jacobian(self, q: Tensor, link: str | Sequence[str]) -> Tensor:
        """Return a link's Jacobian in the world's axes, (batch, 6, nv).

        It maps v to the velocity of the link's origin and then its angular velocity. For a list of
        names, the shape is (batch, links, 6, nv).
        """
        return self._per_link("jacobians", q, link)

    def inverse(
        self,
        q: Tensor,
        v: Tensor,
        a: Tensor,
        parameters: Parameters | None = None,
        *,
        forces: Forces | None = None,
    ) -> Tensor:
        """Return the torque that gives the acceleration `a`."""
        self.require_state(q, v=v, a=a)
        inertias, rotor = self._inertial_terms(q, parameters)
        torque = self._run("inverse", q, v, a, inertias, rotor)
        for load in self._loads(q, v, parameters, forces):
            torque = torque + load
        return torque

    def forward(
        self,
        q: Tensor,
        v: Tensor,
        tau: Tensor,
        parameters: Parameters | None = None,
        *,
        forces: Forces | None = None,
    ) -> Tensor:
        """Return the acceleration that the torque `tau` gives.

        The first call warns if its first sample's mass matrix is badly conditioned.

        Raises:
            ArmtrimError: If a mass matrix has no inverse. The message names the link.
        """
        self.require_state(q, v=v, tau=tau)
        inertias, rotor = self._inertial_terms(q, parameters)
        for load in self._loads(q, v, parameters, forces):
            tau = tau - load
        a = self._run("forward", q, v, tau, inertias, rotor)
        if has_values(a):
            self._check_mass_matrix(q, inertias, rotor, _failed_sample(v, tau, a))
        return a

    def mass_matrix(self, q: Tensor, parameters: Parameters | None = None) -> Tensor:
        """Return the mass matrix M(q) with the rotors included, (batch, nv, nv)."""
        self.require_state(q)
        inertias, rotor = self._inertial_terms(q, parameters)
        return self._run("mass_matrix", q, inertias, rotor)

    def gravity(self, q: Tensor, parameters: Parameters | None = None) -> Tensor:
        """Return the gravity torque g(q)."""
        self.require_state(q)
        inertias, _ = self._inertial_terms(q, parameters)
        return self._run("inverse", q, None, None, inertias, None)

    def coriolis(self, q: Tensor, v: Tensor, parameters: Parameters | None = None) -> Tensor:
        """Return the Coriolis and centrifugal torque C(q, v) v."""
        self.require_state(q, v=v)
        inertias, _ = self._inertial_terms(q, parameters)
        return self._run("inverse", q, v, None, inertias, None) - self.gravity(q, parameters)

    def regressor(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        """Return Y, (batch, nv, 10 bodies): the rigid-body torque is Y @ inertias.flatten()."""
        self.require_state(q, v=v, a=a)
        return self._run("regressor", q, v, a)

    def parameters(self, model: str | os.PathLike[str] | None = None) -> Parameters:
        """Return the URDF's parameters, or those of a model folder's active version, in float64."""
        return sources.load_parameters(self.robot, self.tree, model)

    def with_payload(
        self,
        link: str,
        mass: Tensor | float,
        parameters: Parameters | None = None,
        *,
        centre: Tensor | Sequence[float] = (0.0, 0.0, 0.0),
        inertia: Tensor | None = None,
    ) -> Parameters:
        """Return `parameters`, or the URDF's, with a payload fixed to a link.

        `centre` and `inertia`, (3, 3) about the centre, are in the link's frame. They and `mass`
        may have a batch axis.
        """
        parameters = parameters_or_default(parameters)
        return sources.with_payload(self.tree, parameters, link, mass, centre, inertia)

    def require_state(self, q: Tensor, **others: Tensor) -> None:
        """Check that q is a batch of positions, and that the named tensors are (batch, nv)."""
        require_batch("q", q, self.nq)
        for name, value in others.items():
            require_like(name, value, q, self.nv)

    def _run(self, algorithm: str, q: Tensor, *others: Tensor | None, **options: Any) -> Tensor:
        """Run an algorithm on the compiled back end if that can take it, and else in PyTorch."""
        tensors = (q, *others)
        if self._compiled is not None and can_run(tensors):
            return self._compiled.run(algorithm, tensors, options)
        with _without_autocast(q):
            return getattr(self._torch, algorithm)(*tensors, **options)

    def _per_link(self, algorithm: str, q: Tensor, link: Any) -> Tensor:
        self.require_state(q)
        several = isinstance(link, list | tuple)
        names = link if several else [link]
        if not names:
            raise InputError("name at least one link")
        links = tuple(self.tree.link(name).name for name in names)
        result = self._run(algorithm, q, links=links)
        return result if several else result[:, 0]

    def _inertial_terms(
        self, q: Tensor, parameters: Parameters | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the links' and the rotors' inertias with a batch axis, where they are given."""
        if parameters is None:
            return None, None
        inertias = parameters_or_default(parameters).inertias
        if inertias is not None:
            inertias = shared_or_batched("inertias", inertias, q, len(self.bodies), 10)
        rotor = parameters.rotor_inertia
        if rotor is not None:
            rotor = shared_or_batched("rotor_inertia", rotor, q, len(self.tree.joints))
        return inertias, rotor

    def _loads(
        self, q: Tensor, v: Tensor, parameters: Parameters | None, forces: Forces | None
    ) -> list[Tensor]:
        """Return the torques that the joints need against friction and external forces."""
        loads = [] if parameters is None else friction_torques(self.tree, v, parameters)
        if not isinstance(forces, Mapping | None):
            raise InputError("forces should map the names of links to wrenches")
        if forces:
            wrenches = [
                shared_or_batched(f"forces['{link}']", wrench, q, 6)
                for link, wrench in forces.items()
            ]
            stacked = torch.stack(torch.broadcast_tensors(*wrenches), 1)
            loads.append(-(self.jacobian(q, list(forces)) * stacked[..., None]).sum((1, 2)))
        return loads

    def _check_mass_matrix(
        self, q: Tensor, inertias: Tensor | None, rotor: Tensor | None, failed: int | None
    ) -> None:
        """Explain the sample that failed or, once for each type, warn about the first sample."""
        if failed is None and q.dtype in self._checked_dtypes:
            return
        self._checked_dtypes.add(q.dtype)
        sample = 0 if failed is None else failed

        def select(tensor: Any) -> Any:
            if tensor is None or len(tensor) == 1:
                return tensor
            return tensor[sample, None]

        with _without_autocast(q):
            mass = self._torch.mass_matrix(select(q), select(inertias), select(rotor))
        problem = conditioning_problem(self.tree, mass)
        if not problem:
            return
        if failed is not None:
            raise ArmtrimError(f"in sample {sample}, {problem}")
        warnings.warn(problem, RuntimeWarning, stacklevel=3)


def _failed_sample(v: Tensor, tau: Tensor, a: Tensor) -> int | None:
    """Return the first sample whose acceleration is not finite, unless its input was not either."""
    index = first_non_finite(a)
    if index is None:
        return None
    sample = index[0]
    if v[sample].isfinite().all() and tau[sample].isfinite().all():
        return sample
    return None


def _without_autocast(q: Tensor) -> contextlib.AbstractContextManager:
    """Switch off autocast, which would round the angles to three digits, unlike the kernels."""
    if q.is_meta:
        return contextlib.nullcontext()
    return torch.autocast(q.device.type, enabled=False)
