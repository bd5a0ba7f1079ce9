"""The one interface to both back ends."""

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
from armtrim_dynamics.compiled.kernel import Compiled, can_run
from armtrim_dynamics.diagnostics import conditioning_problem, first_bad, has_values
from armtrim_dynamics.parameters import Parameters, friction, given
from armtrim_dynamics.plain import Plain
from armtrim_dynamics.tree import Tree

MAX_BODIES = 256
MAX_COMPILED_BODIES = 64  # compiling more would take minutes
Forces = Mapping[str, Tensor]


class Dynamics:
    """tau + J^T forces = M(q) a + C(q, v) v + g(q), for a batch of states.

    States are float32 or float64 tensors: q is (batch, nq), and v, a and tau are (batch, nv), with
    the joints in the order of `robot.joints`. A continuous joint is a plain angle, and a mimic
    joint moves with the one that it names. `parameters` replace the description's inertias, and add
    rotors and friction. `forces` maps a link's name to the force and then the torque that act at
    its origin, (6,) or (batch, 6), in the world's axes.

    Args:
        robot: From `load_robot`.
        floating: Frees the root link. q then starts with its position and its quaternion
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
        if (count := len(robot.bodies)) > MAX_BODIES:
            raise InputError(f"{robot.name} has {count} moving joints; the limit is {MAX_BODIES}")
        self._robot, self.tree = robot, Tree.of(robot, floating)
        self.nq, self.nv = self.tree.nq, self.tree.nv
        self.links, self.bodies = tuple(self.tree.links), self.tree.rows
        with torch.inference_mode(False):  # or its constants could never be saved for backward
            self._plain = Plain(self.tree)
        compiles = backend == "auto" and count <= MAX_COMPILED_BODIES
        self._compiled = Compiled(self.tree, self._plain) if compiles else None
        self._examined: set[torch.dtype] = set()

    def pose(self, q: Tensor, link: str | Sequence[str]) -> Tensor:
        """In the world: (batch, 4, 4), or (batch, links, 4, 4) for several names."""
        return self._per_link("poses", q, link)

    def jacobian(self, q: Tensor, link: str | Sequence[str]) -> Tensor:
        """From v to the velocity of the link's origin and then its angular velocity, in the world's
        axes: (batch, 6, nv), or (batch, links, 6, nv) for several names."""
        return self._per_link("jacobians", q, link)

    def inverse(
        self, q: Tensor, v: Tensor, a: Tensor, parameters: Parameters | None = None, *,
        forces: Forces | None = None,
    ) -> Tensor:  # fmt: skip
        """The torque that gives acceleration `a`."""
        self._require_state(q, v=v, a=a)
        torque = self._run("inverse", q, v, a, *self._masses(q, parameters))
        for load in self._loads(q, v, parameters, forces):
            torque = torque + load
        return torque

    def forward(
        self, q: Tensor, v: Tensor, tau: Tensor, parameters: Parameters | None = None, *,
        forces: Forces | None = None,
    ) -> Tensor:  # fmt: skip
        """The acceleration that torque `tau` gives.

        The first call warns if its first sample's mass matrix is badly conditioned.

        Raises:
            ArmtrimError: If a mass matrix has no inverse. It names the link.
        """
        self._require_state(q, v=v, tau=tau)
        masses = self._masses(q, parameters)
        for load in self._loads(q, v, parameters, forces):
            tau = tau - load
        a = self._run("forward", q, v, tau, *masses)
        if has_values(a):
            self._examine(q, (v, tau), a, masses)
        return a

    def mass_matrix(self, q: Tensor, parameters: Parameters | None = None) -> Tensor:
        """M(q), rotors included: (batch, nv, nv)."""
        self._require_state(q)
        return self._run("mass_matrix", q, *self._masses(q, parameters))

    def gravity(self, q: Tensor, parameters: Parameters | None = None) -> Tensor:
        """g(q)."""
        self._require_state(q)
        return self._run("inverse", q, None, None, self._masses(q, parameters)[0], None)

    def coriolis(self, q: Tensor, v: Tensor, parameters: Parameters | None = None) -> Tensor:
        """C(q, v) v: the Coriolis and centrifugal torque."""
        self._require_state(q, v=v)
        inertias = self._masses(q, parameters)[0]
        return self._run("inverse", q, v, None, inertias, None) - self.gravity(q, parameters)

    def regressor(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        """Y, (batch, nv, 10 bodies), such that the rigid-body torque is Y @ inertias.flatten()."""
        self._require_state(q, v=v, a=a)
        return self._run("regressor", q, v, a)

    def parameters(self, model: str | os.PathLike[str] | None = None) -> Parameters:
        """The description's, or the active version's in a model folder, in float64."""
        return sources.stored(self._robot, self.tree, model)

    def with_payload(
        self, link: str, mass: Tensor | float, parameters: Parameters | None = None, *,
        centre: Tensor | Sequence[float] = (0.0, 0.0, 0.0), inertia: Tensor | None = None,
    ) -> Parameters:  # fmt: skip
        """`parameters`, or the description's, with a load fixed to a link. `centre` and `inertia`,
        (3, 3) about the centre, are in the link's frame. They and `mass` may have a batch axis."""
        return sources.with_payload(self.tree, given(parameters), link, mass, centre, inertia)

    def _run(self, name: str, *tensors: Tensor | None, **options: Any) -> Tensor:
        if self._compiled is not None and can_run(tensors):
            return self._compiled.run(name, tensors, options)
        with _own_precision(tensors[0]):
            return getattr(self._plain, name)(*tensors, **options)

    def _require_state(self, q: Tensor, **rates: Tensor) -> None:
        require_batch("q", q, self.nq)
        for name, value in rates.items():
            require_like(name, value, q, self.nv)

    def _per_link(self, name: str, q: Tensor, link: str | Sequence[str]) -> Tensor:
        self._require_state(q)
        several = isinstance(link, list | tuple)
        names: Any = link if several else [link]
        if not names:
            raise InputError("name at least one link")
        result = self._run(name, q, links=tuple(self.tree.link(x).name for x in names))
        return result if several else result[:, 0]

    def _masses(self, q: Tensor, parameters: Parameters | None) -> list[Tensor | None]:
        if parameters is None:
            return [None, None]
        shapes = {"inertias": (len(self.bodies), 10), "rotor_inertia": (len(self.tree.joints),)}
        values = ((name, getattr(given(parameters), name)) for name in shapes)
        return [None if x is None else shared_or_batched(k, x, q, *shapes[k]) for k, x in values]

    def _loads(
        self, q: Tensor, v: Tensor, parameters: Parameters | None, forces: Forces | None
    ) -> list[Tensor]:
        """What the joints must overcome besides inertia and weight."""
        loads = [] if parameters is None else friction(self.tree, v, parameters)
        if not isinstance(forces, Mapping | None):
            raise InputError("forces should map the names of links to wrenches")
        if forces:
            wrenches = [shared_or_batched(f"forces['{k}']", x, q, 6) for k, x in forces.items()]
            stacked = torch.stack(torch.broadcast_tensors(*wrenches), 1)
            loads.append(-(self.jacobian(q, list(forces)) * stacked[..., None]).sum((1, 2)))
        return loads

    def _examine(
        self, q: Tensor, rates: Sequence[Tensor], a: Tensor, masses: list[Tensor | None]
    ) -> None:
        bad = first_bad(a)
        if bad and not all(x[bad[0]].isfinite().all() for x in rates):
            bad = None  # it came in that way, which is no fault of the mass matrix
        if bad is None and q.dtype in self._examined:
            return
        self._examined.add(q.dtype)
        row = bad[0] if bad else 0
        sample: Any = [x if x is None or len(x) == 1 else x[row, None] for x in (q, *masses)]
        with _own_precision(q):
            mass = self._plain.mass_matrix(*sample)
        if problem := conditioning_problem(self.tree, mass):
            if bad:
                raise ArmtrimError(f"in sample {row}, {problem}")
            warnings.warn(problem, RuntimeWarning, stacklevel=3)


def _own_precision(q: Any) -> contextlib.AbstractContextManager:
    """Autocast would round the angles to three digits, where the kernels round nothing."""
    return contextlib.nullcontext() if q.is_meta else torch.autocast(q.device.type, enabled=False)
