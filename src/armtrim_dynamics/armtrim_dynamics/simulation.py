"""Differentiable rollouts, and their integrators.

A floating base's quaternion is integrated like any other four numbers, which keeps each method's
order, and is brought back to unit length after the step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from armtrim.errors import ArmtrimError, InputError, suggestion
from armtrim_dynamics.checks import require_count, require_like, require_positive
from armtrim_dynamics.constraints import Ground, HardLimits, SoftLimits
from armtrim_dynamics.diagnostics import first_non_finite, watch_gradient
from armtrim_dynamics.dynamics import Dynamics, Forces
from armtrim_dynamics.parameters import Parameters
from armtrim_dynamics.spatial import apply, quaternion_to_matrix
from armtrim_dynamics.tree import Tree

State = tuple[Tensor, Tensor]  # (q, v)
Derivative = Callable[[Tensor, Tensor], Tensor]  # From (q, v) to dq/dt or dv/dt.
Integrator = Callable[[Derivative, Derivative, Tensor, Tensor, float], State]
Controller = Callable[[int, Tensor, Tensor, Any], tuple[Tensor, Any]]


def euler(rate: Derivative, acceleration: Derivative, q: Tensor, v: Tensor, h: float) -> State:
    """Take one explicit Euler step of q' = rate(q, v), v' = acceleration(q, v)."""
    return q + h * rate(q, v), v + h * acceleration(q, v)


def semi_implicit(
    rate: Derivative, acceleration: Derivative, q: Tensor, v: Tensor, h: float
) -> State:
    """Take one semi-implicit Euler step, which moves q with the new velocity."""
    v = v + h * acceleration(q, v)
    return q + h * rate(q, v), v


def rk4(rate: Derivative, acceleration: Derivative, q: Tensor, v: Tensor, h: float) -> State:
    """Take one step of the classical fourth-order Runge-Kutta method."""
    dq = [rate(q, v)]
    dv = [acceleration(q, v)]
    for offset in (h / 2, h / 2, h):
        stage_q = q + offset * dq[-1]
        stage_v = v + offset * dv[-1]
        dq.append(rate(stage_q, stage_v))
        dv.append(acceleration(stage_q, stage_v))
    total_dq = dq[0] + 2 * (dq[1] + dq[2]) + dq[3]
    total_dv = dv[0] + 2 * (dv[1] + dv[2]) + dv[3]
    return q + h / 6 * total_dq, v + h / 6 * total_dv


INTEGRATORS: dict[str, Integrator] = {"euler": euler, "semi_implicit": semi_implicit, "rk4": rk4}


def rollout(
    dynamics: Dynamics,
    q: Tensor,
    v: Tensor,
    torque: Tensor | Callable[..., Any],
    step_s: float,
    *,
    steps: int | None = None,
    memory: Any = None,
    integrator: Literal["euler", "semi_implicit", "rk4"] = "semi_implicit",
    parameters: Parameters | None = None,
    forces: Forces | None = None,
    ground: Ground | None = None,
    limits: SoftLimits | HardLimits | None = None,
    checkpoint_every: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Simulate from (q, v), holding each torque for one step.

    Args:
        dynamics: The robot's dynamics.
        q: The first positions, (batch, nq).
        v: The first velocities, (batch, nv).
        torque: A tensor, (batch, steps, nv), or a controller `torque(step, q, v) -> (batch, nv)`.
        step_s: The length of a step.
        steps: The number of steps, which a controller needs.
        memory: A controller's first state, if it has one. It is then called as
            `torque(step, q, v, memory) -> (torque, memory)`, and must change nothing in place.
        integrator: The two Euler methods are of order 1, and "rk4" is of order 4.
        parameters: As for `Dynamics.forward`, and the same at every step.
        forces: As for `Dynamics.forward`, and the same at every step.
        ground: Contact with a level plane.
        limits: How the joint limits act. Without this, they do not.
        checkpoint_every: Keep only the states, and repeat this many steps at a time during the
            backward pass. The gradients are the same.

    Returns:
        Positions, (batch, steps + 1, nq), and velocities, (batch, steps + 1, nv), from the start.

    Raises:
        ArmtrimError: If a state, or later its gradient, is not finite. The message names the step.
    """
    if not isinstance(dynamics, Dynamics):
        raise InputError(f"dynamics should be Dynamics, not {type(dynamics).__name__}")
    dynamics.require_state(q, v=v)
    _require_options(len(q), step_s, integrator, ground, limits)
    controller, count = _as_controller(torque, steps, memory, q, dynamics.nv)
    simulator = _Simulator(
        dynamics, controller, INTEGRATORS[integrator], step_s, parameters, forces, ground, limits
    )

    advance: Callable[..., tuple[Tensor, Tensor, Any]] = simulator.advance
    chunk_length = count
    if checkpoint_every is not None:
        advance = partial(checkpoint, simulator.advance, use_reentrant=False)
        chunk_length = require_count("checkpoint_every", checkpoint_every)
    position_chunks = [q[:, None]]
    velocity_chunks = [v[:, None]]
    for first in range(0, count, chunk_length):
        chunk = range(first, min(first + chunk_length, count))
        q = position_chunks[-1][:, -1]
        v = velocity_chunks[-1][:, -1]
        positions, velocities, memory = advance(chunk, q, v, memory)
        position_chunks.append(positions)
        velocity_chunks.append(velocities)
    positions = torch.cat(position_chunks, 1)
    velocities = torch.cat(velocity_chunks, 1)
    _require_finite(dynamics.tree, positions, velocities)
    return positions, velocities


@dataclass(frozen=True, eq=False)
class _Simulator:
    """The checked arguments of a rollout that stay the same from step to step."""

    dynamics: Dynamics
    controller: Controller
    integrator: Integrator
    step_s: float
    parameters: Parameters | None
    forces: Forces | None
    ground: Ground | None
    limits: SoftLimits | HardLimits | None

    def advance(
        self, steps: range, q: Tensor, v: Tensor, memory: Any
    ) -> tuple[Tensor, Tensor, Any]:
        """Return the positions and the velocities after each step, and the controller's memory."""
        tree = self.dynamics.tree
        rate = partial(_position_rate, tree)
        positions = []
        velocities = []
        for step in steps:
            for state in (q, v):
                # The backward pass meets the last step first, so it names the origin of a NaN.
                watch_gradient(state, partial(_describe_entry, tree, step, state.shape[1]))
            if step == 0 and isinstance(self.limits, HardLimits):
                # A start beyond a stop is no impact, so it must not turn into speed.
                correction = self.limits.correction(self.dynamics, q, self.parameters)
                q = _normalised(tree, q + rate(q, correction))
            tau, memory = self.controller(step, q, v, memory)
            require_like(f"the torque at step {step}", tau, q, tree.nv)
            q, v = self.integrator(rate, partial(self._acceleration, tau), q, v, self.step_s)
            if isinstance(self.limits, HardLimits):
                correction = self.limits.correction(self.dynamics, q, self.parameters)
                q = q + rate(q, correction)
                v = v + correction / self.step_s
            q = _normalised(tree, q)
            positions.append(q)
            velocities.append(v)
        return torch.stack(positions, 1), torch.stack(velocities, 1), memory

    def _acceleration(self, tau: Tensor, q: Tensor, v: Tensor) -> Tensor:
        if self.ground is not None:
            tau = tau + self.ground.torque(self.dynamics, q, v)
        if isinstance(self.limits, SoftLimits):
            tau = tau + self.limits.torque(self.dynamics, q, v)
        return self.dynamics.forward(q, v, tau, self.parameters, forces=self.forces)


def _position_rate(tree: Tree, q: Tensor, v: Tensor) -> Tensor:
    """Return dq/dt, which differs from v only for a floating base."""
    if not tree.floating:
        return v
    vector = q[:, 3:6]
    scalar = q[:, 6:7]
    omega = v[:, 3:6]
    linear = apply(quaternion_to_matrix(q.T[3:7]), v.T[:3]).T
    vector_rate = scalar * omega + torch.linalg.cross(vector, omega)
    scalar_rate = -(vector * omega).sum(1, keepdim=True)
    quaternion_rate = torch.cat([vector_rate, scalar_rate], 1) / 2
    return torch.cat([linear, quaternion_rate, v[:, 6:]], 1)


def _normalised(tree: Tree, q: Tensor) -> Tensor:
    """Return q with a floating base's quaternion at unit length."""
    if not tree.floating:
        return q
    return torch.cat([q[:, :3], q[:, 3:7] / q[:, 3:7].norm(dim=1, keepdim=True), q[:, 7:]], 1)


def _require_options(
    batch: int, step_s: object, integrator: object, ground: object, limits: object
) -> None:
    require_positive("step_s", step_s)
    if isinstance(step_s, Tensor) and step_s.shape not in ((), (1,), (batch, 1)):
        raise InputError(f"step_s has shape {tuple(step_s.shape)}, not () or ({batch}, 1)")
    if not isinstance(integrator, str) or integrator not in INTEGRATORS:
        hint = suggestion(str(integrator), INTEGRATORS)
        raise InputError(f"unknown integrator {integrator!r}; {hint}")
    if not isinstance(ground, Ground | None):
        raise InputError(f"ground should be Ground, not {type(ground).__name__}")
    if not isinstance(limits, SoftLimits | HardLimits | None):
        raise InputError(f"limits should be SoftLimits or HardLimits, not {limits!r:.60}")


def _as_controller(
    torque: Any, steps: int | None, memory: Any, q: Tensor, nv: int
) -> tuple[Controller, int]:
    """Return any kind of `torque` argument as a controller with memory, and the number of steps."""

    def without_memory(step: int, q: Tensor, v: Tensor, memory: None) -> tuple[Tensor, None]:
        return torque(step, q, v), None

    def with_memory(step: int, q: Tensor, v: Tensor, memory: Any) -> tuple[Tensor, Any]:
        result = torque(step, q, v, memory)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError("a controller with memory should return (torque, memory)")
        return result[0], result[1]

    if callable(torque):
        controller = without_memory if memory is None else with_memory
        return controller, require_count("steps", steps)

    if not (isinstance(torque, Tensor) and torque.ndim == 3 and torque.shape[1]):
        raise InputError(f"torque should be a function or a tensor of shape (batch, steps, {nv})")
    count = torque.shape[1] if steps is None else require_count("steps", steps)
    torques = require_like("torque", torque, q, count, nv).unbind(1)

    def open_loop(step: int, q: Tensor, v: Tensor, memory: Any) -> tuple[Tensor, None]:
        return torques[step], None

    return open_loop, count


def _require_finite(tree: Tree, positions: Tensor, velocities: Tensor) -> None:
    """Raise an error that names the earliest entry that is not finite, if there is one."""
    failures = []
    for history in (positions, velocities):
        index = first_non_finite(history.transpose(0, 1))
        if index is not None:
            failures.append((index, history.shape[2]))
    if not failures:
        return
    index, width = min(failures)
    step, sample, column = index
    advice = "try a shorter step or softer contact" if step else "it was given so"
    entry = _describe_entry(tree, step, width, [sample, column])
    raise ArmtrimError(f"the state is not finite {entry}: {advice}")


def _describe_entry(tree: Tree, step: int, width: int, index: list[int]) -> str:
    """Name an entry of q or of v for a message. `width` tells which of the two it is."""
    sample, column = index
    if width > tree.nv and column > 5:  # A quaternion is one entry longer than its rate.
        column -= 1
    return f"at step {step}, in sample {sample}, for {tree.describe(column)}"
