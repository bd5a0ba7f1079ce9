"""Whether a candidate beats the active version, on recent motion that it was not fitted to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.blocks import Block, Explanation, ResidualModel
from armtrim.estimation.kalman import MAX_MISFIT, UNCHANGED, Measurement, Prior, fit
from armtrim.estimation.parameters import torque_evidence
from armtrim.estimation.priors import expected_residual, identified, knows_friction, torque_prior
from armtrim.estimation.wear import condition
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.policy import Policy
from armtrim.model.version import Version
from armtrim.robot.robot import Robot

REQUIRED_RATIO = 0.9  # of the held-out error, over all joints
JOINT_RATIO = 0.8  # one joint's error over a few seconds is noisier
WORSE_RATIO, WORSE_RESIDUALS = 1.1, 0.5  # what one joint may lose for the others' gain
MAX_CHATTER_RATIO = 1.1
MAX_SUSPECT_SHARE = 0.25
LEAD_NOISE_RAD = (0.002, 0.02)  # about a cheap servo's encoder step, and its play
UNEXPLAINED = "no model explains the latest motion: a contact, or a sensor's fault or unit"
FRICTION_RANGE, FRICTION_FLOOR = (0.5, 3.0), 0.01  # of the active version's; of the torque limit


class HeldOut:
    """Blocks, and one set of physical parameters to explain them with."""

    def __init__(self, explainer: ResidualModel, blocks: list[Block], physics: Physics) -> None:
        found = (explainer.explain(block, physics) for block in blocks)
        self._parts: list[Explanation] = [part for part in found if part]
        self._weight_s = np.concatenate([part.block.weight_s for part in self._parts])
        self.motion_s = self._weight_s.sum(axis=0)

    def error(self, policy: Policy) -> Array:
        """RMS torque while each joint moves, (n,)."""
        left = np.concatenate([part.block.smooth(part.left_by(policy)) for part in self._parts])
        return np.sqrt((self._weight_s * left**2).sum(axis=0) / np.maximum(self.motion_s, 1e-9))

    def chatter(self, policy: Policy) -> Array:
        """RMS change of the feedforward from one sample to the next, (n,)."""
        torques = (p.modelled + policy.torque(p.observation) for p in self._parts)
        return rms(np.concatenate([np.diff(torque, axis=0) for torque in torques]), 0)


@dataclass(frozen=True)
class AcceptanceResult:
    passed: bool
    reason: str
    evidence: dict[str, float]


def spared(
    estimates: list[Physics], active: Version, held_out: Callable[[Physics], HeldOut]
) -> list[Physics]:
    """With the active version's terms on each joint that the new ones do not improve.

    Otherwise friction that fits only one short motion is saved on the merit of a new payload.
    """
    old = active.physics.actuators

    def mixed(physics: Physics, gains: Mask) -> Physics:
        new = physics.actuators
        terms = np.where(gains[:, None], new.coefficients, old.coefficients)
        delay_s = np.where(gains, new.delay_s, old.delay_s)
        return replace(physics, actuators=replace(new, coefficients=terms, delay_s=delay_s))

    def error(physics: Physics) -> Array:
        return held_out(physics).error(active.policy)

    unseen = estimates[0]
    gains = error(unseen) < JOINT_RATIO * error(replace(unseen, actuators=old))
    return [mixed(physics, gains) for physics in estimates]


def judge(
    robot: Robot, active: Version, candidate: Version, before: Array, after: Array, required: float
) -> AcceptanceResult:
    """`before` and `after` are the two versions' held-out errors, and `required` their ratio."""
    residual = expected_residual(robot, candidate.physics)
    # In N m the big joints decide, and in residuals the small ones have an equal say.
    ratio = min(_ratio(after / unit, before / unit) for unit in (residual, np.ones_like(residual)))
    evidence = {
        "held_out_ratio": ratio,
        "active_rms_nm": float(before.mean()),
        "candidate_rms_nm": float(after.mean()),
    }
    if doubt := _implausible(robot, active.physics, candidate.physics):
        return AcceptanceResult(False, doubt, evidence)
    worse = after > WORSE_RATIO * before + WORSE_RESIDUALS * residual
    if cause := _no_gain(robot, "torque", ratio, required, worse):
        return AcceptanceResult(False, cause, evidence)
    errors = f"from {before.mean():.3g} to {after.mean():.3g} N m"
    way = "falls" if ratio < REQUIRED_RATIO else "goes"
    return AcceptanceResult(True, f"the held-out torque error {way} {errors}", evidence)


def judge_servos(robot: Robot, before: Array, after: Array, usual: Array) -> AcceptanceResult:
    """By how well each version foresees the command's lead: both are (blocks, 2, n), as from
    `lead_errors`. `usual`, (n,), is what the estimates leave in most blocks."""
    allowed = MAX_MISFIT * np.clip(usual, *LEAD_NOISE_RAD)
    suspect = (after[:, 0] > allowed) | (after[:, 1] > MAX_MISFIT * LEAD_NOISE_RAD[1])
    if suspect.any(axis=1).mean() > MAX_SUSPECT_SHARE:
        return AcceptanceResult(False, UNEXPLAINED, {})
    before, after = rms(before[:, 0], 0), rms(after[:, 0], 0)
    ratio = _ratio(after, before)
    evidence = {
        "held_out_lead_ratio": ratio,
        "active_rms_rad": float(before.mean()),
        "candidate_rms_rad": float(after.mean()),
    }
    worse = after > WORSE_RATIO * before + WORSE_RESIDUALS * LEAD_NOISE_RAD[0]
    if cause := _no_gain(robot, "position", ratio, REQUIRED_RATIO, worse):
        return AcceptanceResult(False, cause, evidence)
    errors = f"from {1e3 * before.mean():.3g} to {1e3 * after.mean():.3g} mrad"
    return AcceptanceResult(True, f"the held-out position error falls {errors}", evidence)


def _ratio(after: Array, before: Array) -> float:
    return float(rms(after)) / max(float(rms(before)), 1e-12)


def _no_gain(robot: Robot, kind: str, ratio: float, required: float, worse: Mask) -> str:
    if not ratio < required:
        reason = f"its held-out {kind} error is {ratio:.2f} times the active version's"
        return f"{reason}, and must be under {required:g}"
    return f"it is worse on {robot.joints[int(worse.argmax())]}" * bool(worse.any())


def _implausible(robot: Robot, active: Physics, candidate: Physics) -> str | None:
    """On a joint that mostly fights friction, a sensor's wrong scale looks like new friction."""
    if not knows_friction(robot, active):
        return None
    floor = FRICTION_FLOOR * torque_scale(robot)
    before, after = (condition(robot, physics)[:, 0] for physics in (active, candidate))
    low, high = FRICTION_RANGE
    if (odd := (after + floor < low * before) | (after - floor > high * before)).any():
        joint = int(odd.argmax())
        change = f"would go from {before[joint]:.3g} to {after[joint]:.3g} N m"
        advice = "check the effort's unit, or identify again"
        return f"the friction of {robot.joints[joint]} {change}; {advice}"
    return None


# MERGED: Remembered blocks, as the trainer uses them: explained by a model, and without the suspect.


class TrainingBatch(NamedTuple):
    explanation: Explanation
    evidence: Measurement

    @property
    def block(self) -> Block:
        return self.explanation.block

    def is_clean(self, residual: Array) -> bool:
        """Not if a sensor is stuck, or the model misses by much more than it usually does."""
        explained = self.evidence.size <= MAX_MISFIT * residual
        return bool((explained & ~self.block.dead).all())


def lessons_from(
    explainer: ResidualModel, blocks: Iterable[Block], physics: Physics, policy: Policy
) -> list[TrainingBatch]:
    """One for each block that has a torque."""
    lessons = []
    for block in blocks:
        if explanation := explainer.explain(block, physics):
            left = physics.actuators.to_motors(explanation.left_by(policy))
            lessons.append(
                TrainingBatch(explanation, torque_evidence(explainer, explanation, left))
            )
    return lessons


def pooled(lessons: list[TrainingBatch]) -> Measurement:
    return Measurement.joined([lesson.evidence for lesson in lessons])


# MERGED: Tells a wrong scale on the effort from a changed arm. Estimates can hide one: a payload mimics
# more gravity, and wear more friction.

# By whether the model was identified. A URDF and a torque constant are rightly 10 to 20 % apart.
ON_ONE_JOINT, ON_ALL = {True: 0.12, False: 0.25}, {True: 0.05, False: 0.22}
_ENOUGH_BLOCKS = 20
_ADVICE = "check the effort's unit and scale, or identify again"


def wrong_scale(
    robot: Robot,
    explainer: ResidualModel,
    active: Version,
    physics: Physics,
    lessons: list[TrainingBatch],
) -> str:
    """Why the `lessons`, which the estimates in `physics` explain, must not teach; or nothing."""
    load = np.concatenate([x.block.smooth(x.explanation.load) for x in lessons])
    if cause := _on_one_joint(robot, active.physics, physics, pooled(lessons), load):
        return cause
    base = replace(active.physics, payload=physics.payload)
    some = lessons[:: len(lessons) // _ENOUGH_BLOCKS + 1]
    unlearned = lessons_from(explainer, (lesson.block for lesson in some), base, active.policy)
    return _on_all_joints(robot, base, pooled(unlearned), pooled(some).size)


def _on_one_joint(
    robot: Robot, active: Physics, physics: Physics, evidence: Measurement, load: Array
) -> str:
    """Fits a scale on each motor's rigid-body `load`, beside the estimates in `physics`."""
    prior, columns = _prior(robot, physics), load[..., None] * np.eye(len(robot.joints))
    excess, deviation = fit(evidence, prior.start, prior.noise, columns).others
    # Where there is hardly any load, its scale shows only how rough the links' masses are.
    matters = np.abs(excess) * rms(load, 0) > expected_residual(robot, active)
    odd = matters * (np.abs(excess) - 4 * deviation - ON_ONE_JOINT[identified(active)])
    if odd.max() <= 0:
        return ""
    found = f"the torque of {robot.joints[odd.argmax()]} is {1 + excess[odd.argmax()]:.2f} times"
    return f"{found} the model's; {_ADVICE}"


def _on_all_joints(robot: Robot, active: Physics, evidence: Measurement, learned: Array) -> str:
    """`evidence` is what `active` leaves, and `learned` the RMS that the estimates leave.

    An identified model may change only its payload beside the scale, and must then explain the
    torque better than the estimates do.
    """
    prior, known = _prior(robot, active), identified(active)
    freedom = prior.jumps["payload"] + UNCHANGED * prior.start if known else prior.start
    noise = np.maximum(learned, 0.1 * prior.noise)
    scaled = fit(evidence, freedom, noise, evidence.modelled[..., None])
    (excess,), (deviation,) = scaled.others
    unit = expected_residual(robot, active)
    explains = not known or rms(scaled.misfit / unit) < rms(learned / unit)
    if not explains or abs(excess) - 2 * deviation <= ON_ALL[known]:
        return ""
    return f"the torque of every joint is {1 + excess:.2f} times the model's; {_ADVICE}"


def _prior(robot: Robot, physics: Physics) -> Prior:
    return torque_prior(robot, physics, np.ones_like(physics.actuators.coefficients))
