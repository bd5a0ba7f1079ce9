"""Differentiable simulation."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from armtrim.errors import ArmtrimError, InputError, suggestion
from armtrim_dynamics.checks import require_count, require_like, require_positive
from armtrim_dynamics.constraints import Ground, HardLimits, SoftLimits
from armtrim_dynamics.diagnostics import first_bad, watch_gradient
from armtrim_dynamics.dynamics import Dynamics, Forces
from armtrim_dynamics.integrators import INTEGRATORS, normalised, position_rate
from armtrim_dynamics.parameters import Parameters
from armtrim_dynamics.tree import Tree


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
        torque: (batch, steps, nv), or a controller `torque(step, q, v) -> (batch, nv)`.
        steps: How many, for a controller.
        memory: A controller's first state, if it has one. It is then called as
            `torque(step, q, v, memory) -> (torque, memory)`, and must change nothing in place.
        checkpoint_every: Keep only the states, and repeat this many steps at a time during the
            backward pass. The gradients are the same.

    Returns:
        Positions, (batch, steps + 1, nq), and velocities, (batch, steps + 1, nv), from the start.

    Raises:
        ArmtrimError: If a state, or later its gradient, is not finite. It names the step.
    """
    if not isinstance(dynamics, Dynamics):
        raise InputError(f"dynamics should be Dynamics, not {type(dynamics).__name__}")
    dynamics._require_state(q, v=v)
    require_positive("step_s", step_s)
    if isinstance(step_s, Tensor) and step_s.shape not in ((), (1,), (len(q), 1)):
        raise InputError(f"step_s has shape {tuple(step_s.shape)}, not () or ({len(q)}, 1)")
    if integrator not in list(INTEGRATORS):
        hint = suggestion(str(integrator), INTEGRATORS)
        raise InputError(f"unknown integrator {integrator!r}; {hint}")
    if not isinstance(ground, Ground | None):
        raise InputError(f"ground should be Ground, not {type(ground).__name__}")
    if not isinstance(limits, SoftLimits | HardLimits | None):
        raise InputError(f"limits should be SoftLimits or HardLimits, not {limits!r:.60}")
    control, count = _controller(torque, steps, memory, q, dynamics.nv)
    tree, rate = dynamics.tree, partial(position_rate, dynamics.tree)
    springs = [x for x in (ground, limits) if isinstance(x, Ground | SoftLimits)]

    def acceleration(tau: Tensor, q: Tensor, v: Tensor) -> Tensor:
        for spring in springs:
            tau = tau + spring._torque(dynamics, q, v)
        return dynamics.forward(q, v, tau, parameters, forces=forces)

    def advance(span: range, q: Tensor, v: Tensor, memory: Any) -> tuple[Tensor, Tensor, Any]:
        states = []
        for step in span:
            for state in (q, v):
                # The backward pass meets the last step first, so it names the origin of a NaN.
                watch_gradient(state, partial(_place, tree, step, state.shape[1]))
            if step == 0 and isinstance(limits, HardLimits):
                # A start beyond a stop is no impact, so it must not turn into speed.
                q = normalised(tree, q + rate(q, limits._correction(dynamics, q, parameters)))
            tau, memory = control(step, q, v, memory)
            require_like(f"the torque at step {step}", tau, q, dynamics.nv)
            q, v = INTEGRATORS[integrator](rate, partial(acceleration, tau), q, v, step_s)
            if isinstance(limits, HardLimits):
                moved = limits._correction(dynamics, q, parameters)
                q, v = q + rate(q, moved), v + moved / step_s
            q = normalised(tree, q)
            states.append((q, v))
        positions, velocities = (torch.stack(x, 1) for x in zip(*states, strict=True))
        return positions, velocities, memory

    run, length = advance, count
    if checkpoint_every is not None:
        length = require_count("checkpoint_every", checkpoint_every)
        run = partial(checkpoint, advance, use_reentrant=False)
    parts = [(q[:, None], v[:, None])]
    for first in range(0, count, length):
        span = range(first, min(first + length, count))
        positions, velocities, memory = run(span, parts[-1][0][:, -1], parts[-1][1][:, -1], memory)
        parts.append((positions, velocities))
    positions, velocities = (torch.cat(x, 1) for x in zip(*parts, strict=True))
    _require_finite(tree, positions, velocities)
    return positions, velocities


def _controller(
    torque: Any, steps: int | None, memory: Any, q: Tensor, nv: int
) -> tuple[Callable[..., tuple[Tensor, Any]], int]:
    """Every kind of `torque` as a controller with memory, and the number of steps."""

    def with_memory(*state: Any) -> Any:
        if not (isinstance(result := torque(*state), tuple | list) and len(result) == 2):
            raise InputError("a controller with memory should return (torque, memory)")
        return result

    if callable(torque):
        count = require_count("steps", steps)
        return (lambda *state: (torque(*state[:3]), None)) if memory is None else with_memory, count
    if not (isinstance(torque, Tensor) and torque.ndim == 3 and torque.shape[1]):
        raise InputError(f"torque should be a function or a tensor of shape (batch, steps, {nv})")
    count = torque.shape[1] if steps is None else require_count("steps", steps)
    rows = require_like("torque", torque, q, count, nv).unbind(1)
    return lambda step, *_: (rows[step], None), count


def _require_finite(tree: Tree, *histories: Tensor) -> None:
    found = [(bad, x.shape[2]) for x in histories if (bad := first_bad(x.transpose(0, 1)))]
    if found:
        (step, *index), width = min(found)
        advice = "try a shorter step or softer contact" if step else "it was given so"
        place = _place(tree, step, width, index)
        raise ArmtrimError(f"the state is not finite {place}: {advice}")


def _place(tree: Tree, step: int, width: int, index: list[int]) -> str:
    sample, column = index
    if width > tree.nv and column > 5:  # a quaternion is one entry longer than its rate
        column -= 1
    return f"at step {step}, in sample {sample}, for {tree.describe(column)}"
