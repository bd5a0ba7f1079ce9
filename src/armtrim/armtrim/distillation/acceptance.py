"""Decides whether a candidate beats the active version, on motion that it was not fitted to."""

from dataclasses import dataclass, field, replace

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.blocks import Block
from armtrim.estimation.kalman import MAX_MISFIT
from armtrim.estimation.model_error import ErrorModel
from armtrim.estimation.priors import expected_error, knows_friction
from armtrim.estimation.wear import reference_friction
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import Actuators
from armtrim.model.policy import Policy
from armtrim.model.version import Version
from armtrim.robot.robot import Robot

# The candidate's held-out error over the active version's must be under these.
REQUIRED_RATIO = 0.9  # over all joints
JOINT_RATIO = 0.8  # for one joint, whose error over a few seconds is noisier
# For the others' gain, one joint's error may grow by this ratio plus this much of its usual error.
WORSE_RATIO = 1.1
WORSE_MARGIN = 0.5
MAX_SUSPECT_FRACTION = 0.25  # of the held-out blocks
# The usual error of a servo's lead is taken to lie between a cheap encoder's step and its backlash.
MIN_LEAD_NOISE_RAD = 0.002
MAX_LEAD_NOISE_RAD = 0.02
# Friction must stay between these multiples of the active version's, give or take the floor.
MIN_FRICTION_RATIO = 0.5
MAX_FRICTION_RATIO = 3.0
FRICTION_FLOOR = 0.01  # as a fraction of the torque limit

UNEXPLAINED = "no model explains the latest motion: a contact, or a sensor's fault or unit"


@dataclass(frozen=True)
class AcceptanceResult:
    """Whether a candidate passed, the reason in words, and the scores behind it.

    A result is `suspect` if the data, and not just the candidate, may be wrong.
    """

    passed: bool
    reason: str
    evidence: dict[str, float] = field(default_factory=dict)
    suspect: bool = False


class HeldOut:
    """Scores policies on held-out blocks, on top of one set of physical parameters.

    Attributes:
        motion_s: (n,), how long each joint moves in the blocks.
    """

    def __init__(self, model: ErrorModel, blocks: list[Block], physics: Physics) -> None:
        predictions = [model.predict(block, physics) for block in blocks]
        self._predictions = [prediction for prediction in predictions if prediction is not None]
        self._weight_s = np.concatenate([part.block.weight_s for part in self._predictions])
        self.motion_s = self._weight_s.sum(axis=0)

    def error(self, policy: Policy) -> Array:
        """Return the RMS model error while each joint moves, (n,)."""
        errors = [part.block.smooth(part.error_with(policy)) for part in self._predictions]
        squares = (self._weight_s * np.concatenate(errors) ** 2).sum(axis=0)
        return np.sqrt(squares / np.maximum(self.motion_s, 1e-9))

    def chatter(self, policy: Policy) -> Array:
        """Return the RMS change of the feedforward from one sample to the next, (n,)."""
        torques = [part.torque + policy.torque(part.observation) for part in self._predictions]
        return rms(np.concatenate([np.diff(torque, axis=0) for torque in torques]), 0)


def improved_joints(
    model: ErrorModel, blocks: list[Block], active: Version, estimates: Physics
) -> Mask:
    """Return which joints the estimated actuator terms clearly improve, (n,).

    Both sides get the estimated payload. Otherwise friction that fits only one short motion would
    be saved on the merit of a new payload.
    """
    unchanged = replace(estimates, actuators=active.physics.actuators)
    before = HeldOut(model, blocks, unchanged).error(active.policy)
    after = HeldOut(model, blocks, estimates).error(active.policy)
    return after < JOINT_RATIO * before


def with_old_terms(physics: Physics, old: Actuators, joints: Mask) -> Physics:
    """Return the physics with the `old` actuator terms and delay on the given joints."""
    new = physics.actuators
    coefficients = np.where(joints[:, None], old.coefficients, new.coefficients)
    delay_s = np.where(joints, old.delay_s, new.delay_s)
    return replace(physics, actuators=replace(new, coefficients=coefficients, delay_s=delay_s))


def judge_torque(
    robot: Robot,
    active: Physics,
    candidate: Physics,
    before: Array,
    after: Array,
    required_ratio: float,
) -> AcceptanceResult:
    """Judge a candidate by the held-out torque errors `before` and `after` it, each (n,)."""
    usual = expected_error(robot, candidate)
    # In N m the big joints decide. Relative to their usual error, the small ones count equally.
    ratio = min(_rms_ratio(after / usual, before / usual), _rms_ratio(after, before))
    evidence = {
        "held_out_ratio": ratio,
        "active_rms_nm": float(before.mean()),
        "candidate_rms_nm": float(after.mean()),
    }
    worse = after > WORSE_RATIO * before + WORSE_MARGIN * usual
    cause = _implausible_friction(robot, active, candidate)
    if cause:
        return AcceptanceResult(False, cause, evidence, suspect=True)
    cause = _too_little_gain(robot, "torque", ratio, required_ratio, worse)
    if cause:
        return AcceptanceResult(False, cause, evidence)
    verb = "falls" if ratio < REQUIRED_RATIO else "goes"
    errors = f"from {before.mean():.3g} to {after.mean():.3g} N m"
    return AcceptanceResult(True, f"the held-out torque error {verb} {errors}", evidence)


def judge_servos(robot: Robot, before: Array, after: Array, usual: Array) -> AcceptanceResult:
    """Judge a candidate by how well it predicts the lead of a position command.

    Args:
        robot: The arm.
        before: (blocks, 2, n), the active version's `LeadModel.rms_errors`.
        after: The same for the candidate.
        usual: (n,), the error that the estimates leave in most blocks.
    """
    while_moving = after[:, 0]
    throughout = after[:, 1]
    allowed = MAX_MISFIT * np.clip(usual, MIN_LEAD_NOISE_RAD, MAX_LEAD_NOISE_RAD)
    # A servo that sticks is anywhere within its deadband whenever it sets off again.
    if robot.profile.safety is not None:
        allowed = np.maximum(allowed, robot.profile.safety.deadband_rad)
    suspect = (while_moving > allowed) | (throughout > MAX_MISFIT * MAX_LEAD_NOISE_RAD)
    if suspect.any(axis=1).mean() > MAX_SUSPECT_FRACTION:
        return AcceptanceResult(False, UNEXPLAINED, suspect=True)
    before_rad = rms(before[:, 0], 0)
    after_rad = rms(while_moving, 0)
    ratio = _rms_ratio(after_rad, before_rad)
    evidence = {
        "held_out_lead_ratio": ratio,
        "active_rms_rad": float(before_rad.mean()),
        "candidate_rms_rad": float(after_rad.mean()),
    }
    worse = after_rad > WORSE_RATIO * before_rad + WORSE_MARGIN * MIN_LEAD_NOISE_RAD
    cause = _too_little_gain(robot, "position", ratio, REQUIRED_RATIO, worse)
    if cause:
        return AcceptanceResult(False, cause, evidence)
    errors = f"from {1e3 * before_rad.mean():.3g} to {1e3 * after_rad.mean():.3g} mrad"
    return AcceptanceResult(True, f"the held-out position error falls {errors}", evidence)


def _rms_ratio(after: Array, before: Array) -> float:
    return float(rms(after)) / max(float(rms(before)), 1e-12)


def _too_little_gain(
    robot: Robot, quantity: str, ratio: float, required_ratio: float, worse: Mask
) -> str | None:
    if not ratio < required_ratio:  # This also refuses NaN.
        reason = f"its held-out {quantity} error is {ratio:.2f} times the active version's"
        return f"{reason}, and must be under {required_ratio:g}"
    if worse.any():
        return f"it is worse on {robot.joints[int(worse.argmax())]}"
    return None


def _implausible_friction(robot: Robot, active: Physics, candidate: Physics) -> str | None:
    """On a joint that mostly fights friction, a sensor's wrong scale looks like new friction."""
    if not knows_friction(robot, active):
        return None
    floor = FRICTION_FLOOR * torque_scale(robot)
    before = reference_friction(robot, active)
    after = reference_friction(robot, candidate)
    too_low = after + floor < MIN_FRICTION_RATIO * before
    too_high = after - floor > MAX_FRICTION_RATIO * before
    implausible = too_low | too_high
    if not implausible.any():
        return None
    joint = int(implausible.argmax())
    change = f"would go from {before[joint]:.3g} to {after[joint]:.3g} N m"
    advice = "check the effort's unit, or identify again"
    return f"the friction of {robot.joints[joint]} {change}; {advice}"
