"""The gate that a version must pass to become active without a person's say.

`identify`, `adapt`, `train` and the keeper each measure their candidate in their own way, and all
bring the result to `judge_version`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# Held-out errors scatter, so a candidate counts as worse only beyond these ratios.
WORSE_OVERALL = 1.1
WORSE_ON_ONE_JOINT = 1.5
# A tool, a load and a careless URDF keep the arm's weight within these multiples of the URDF's.
MIN_WEIGHT_RATIO = 0.4
MAX_WEIGHT_RATIO = 4.0
MAX_GRAVITY_OVER_LIMIT = 1.5  # An arm need not be able to hold its load in every pose.
MAX_ACTUATOR_OVER_LIMIT = 0.7  # for friction and rotor inertia, at moderate speeds
_PROBE_STATES = 64


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """Each joint's RMS error, (n,), on data that fitted and chose nothing in the candidate.

    Attributes:
        quantity: What was predicted or measured, such as "torque", "position" or "tracking".
        unit: The unit of the errors.
        candidate: The candidate's error.
        active: The active version's error on the same data, if there is such a version.
        urdf: The error with the URDF alone, if it was measured.
        allowed: The most that the candidate may leave and still be said to explain the data.
    """

    quantity: str
    unit: str
    candidate: Array
    active: Array | None = None
    urdf: Array | None = None
    allowed: Array | None = None


@dataclass(frozen=True)
class GateResult:
    """Why a version may not become active, and the scores to store with it.

    Attributes:
        objections: Clauses for people to read, such as "its held-out torque error is ...".
        evidence: The mean held-out errors, by name.
    """

    objections: tuple[str, ...] = ()
    evidence: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the version may become active."""
        return not self.objections

    @property
    def reason(self) -> str:
        """The objections as one clause. It is empty if the version passed."""
        return "; ".join(self.objections)


def judge_version(
    robot: Robot,
    candidate: Physics,
    active: Physics | None,
    held_out: Sequence[HeldOutErrors] = (),
    doubts: Sequence[str] = (),
) -> GateResult:
    """Decide whether a version may replace the active one.

    It must be physically plausible, explain its held-out data in absolute terms, and be no worse
    there than the URDF and the active version.

    Args:
        robot: The arm.
        candidate: The new version's physical parameters.
        active: Those of the version that it would replace, if there is one.
        held_out: The errors of each quantity that the caller could measure.
        doubts: The caller's own objections, such as a fault that the data cannot rule out.
    """
    objections = [*doubts, *implausibilities(robot, candidate, active)]
    evidence = {}
    for errors in held_out:
        objections += _shortcomings(robot, errors)
        scores = {"candidate": errors.candidate, "active": errors.active, "urdf": errors.urdf}
        for name, score in scores.items():
            if score is not None:
                evidence[f"{name} {errors.quantity} error, {errors.unit}"] = float(score.mean())
    return GateResult(tuple(objections), evidence)


def implausibilities(robot: Robot, candidate: Physics, active: Physics | None) -> list[str]:
    """Return what no arm with this URDF and these limits could be like.

    What a person has accepted in the active version is not held against its successors.
    """
    accepted = {} if active is None else dict(_implausible_parts(robot, active))
    return [text for part, text in _implausible_parts(robot, candidate) if part not in accepted]


def credible_torque_limits(robot: Robot) -> Array:
    """Return the torque limits, (n,), or infinities if the arm could not lift itself with them.

    CAD exporters write placeholders, which say nothing about the arm.
    """
    gravity = RigidBody(robot).gravity(probe_states(robot).position)
    limits = robot.limits.torque
    if (np.median(np.abs(gravity), axis=0) >= limits).any():
        return np.full(len(limits), np.inf)
    return limits


def probe_states(robot: Robot) -> Motion:
    """Return the seeded random states, over the whole workspace, at which versions are compared."""
    limits = robot.limits
    low = np.maximum(limits.lower, -np.pi)
    high = np.minimum(limits.upper, np.pi)
    uniform = np.random.default_rng(0).random((3, _PROBE_STATES, len(robot.joints)))
    position = low + uniform[0] * (high - low)
    velocity = np.minimum(limits.velocity, 1.0) * (2 * uniform[1] - 1)
    acceleration = 2 * uniform[2] - 1
    return Motion(np.arange(float(_PROBE_STATES)), position, velocity, acceleration)


def _implausible_parts(robot: Robot, physics: Physics) -> Iterator[tuple[str, str]]:
    """Yield a name and a description for each part of the model that cannot be right."""
    probe = probe_states(robot)
    inertias = physics.loaded(robot)
    model = TorqueModel(robot, inertias)
    gravity = RigidBody(robot, inertias).gravity(probe.position)
    urdf_gravity = RigidBody(robot).gravity(probe.position)
    ideal = Physics.nominal(robot).actuators
    actuator = model.torque(probe, physics.actuators) - model.torque(probe, ideal)
    if not np.isfinite(actuator).all():
        yield "values", "it gives torques that are not finite"
        return

    has_every_mass = all(body.inertia[0] > 0 for body in robot.bodies)
    if has_every_mass and rms(urdf_gravity) > 1e-6:
        ratio = rms(gravity) / rms(urdf_gravity)
        if not MIN_WEIGHT_RATIO < ratio < MAX_WEIGHT_RATIO:
            yield "weight", f"it makes the arm {ratio:.2g} times as heavy as the URDF does"
    limits = credible_torque_limits(robot)
    for index, joint in enumerate(robot.joints):
        limit = f"and its limit is {limits[index]:.3g} N m"
        holding_nm = rms(gravity[:, index])
        if holding_nm > MAX_GRAVITY_OVER_LIMIT * limits[index]:
            yield f"{joint} load", f"it holds {joint} with {holding_nm:.3g} N m, {limit}"
        friction_nm = rms(actuator[:, index])
        if friction_nm > MAX_ACTUATOR_OVER_LIMIT * limits[index]:
            found = f"it gives {joint} {friction_nm:.3g} N m of friction and rotor inertia"
            yield f"{joint} friction", f"{found}, {limit}"


def _shortcomings(robot: Robot, errors: HeldOutErrors) -> list[str]:
    """Return how the candidate fails on one quantity's held-out data."""
    candidate = errors.candidate
    if not np.isfinite(candidate).all():
        return [f"its held-out {errors.quantity} error is not finite"]
    found = []
    if errors.allowed is not None and (candidate > errors.allowed).any():
        joint = int(np.argmax(candidate / errors.allowed))
        left = f"{candidate[joint]:.3g} {errors.unit}"
        found.append(
            f"it does not explain the {errors.quantity} of {robot.joints[joint]}, where it leaves "
            f"{left} and may leave {errors.allowed[joint]:.3g}"
        )
    for name, rival in (("the active version", errors.active), ("the URDF", errors.urdf)):
        if rival is None:
            continue
        # A joint whose error is small beside the others' cannot make the whole arm worse.
        excess = candidate - WORSE_ON_ONE_JOINT * rival - 0.5 * rival.mean()
        if candidate.mean() > WORSE_OVERALL * rival.mean():
            sizes = f"{candidate.mean():.3g} {errors.unit}, against {rival.mean():.3g}"
            found.append(f"its held-out {errors.quantity} error is {sizes} with {name}")
        elif excess.max() > 0:
            joint = int(excess.argmax())
            sizes = f"{candidate[joint]:.3g} {errors.unit}, against {rival[joint]:.3g}"
            whose = f"its held-out {errors.quantity} error on {robot.joints[joint]}"
            found.append(f"{whose} is {sizes} with {name}")
    return found
