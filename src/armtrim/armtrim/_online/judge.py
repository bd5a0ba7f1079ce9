"""Whether a candidate beats the active version, on recent motion that it was not fitted to."""

from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array, rms
from armtrim._model.physics import Physics, torque_scale
from armtrim._model.policy import Policy
from armtrim._model.version import Version
from armtrim._online.blocks import Block
from armtrim._online.explain import Explainer, Explanation
from armtrim._online.kalman import Evidence, fit
from armtrim._online.priors import expected_residual, identified, torque_prior
from armtrim._online.wear import condition
from armtrim._robot.robot import Robot

REQUIRED_RATIO = 0.9  # of the held-out error, over all joints
WORSE_RATIO, WORSE_RESIDUALS = 1.1, 0.5  # what one joint may lose for the others' gain
MAX_CHATTER_RATIO = 1.1
SCALE_ERROR = {True: 0.12, False: 0.25}  # by whether the model was identified
FRICTION_RANGE, FRICTION_FLOOR = (0.5, 3.0), 0.01  # of the active version's; of the torque limit


class HeldOut:
    """Blocks, and one set of physical parameters to explain them with."""

    def __init__(self, explainer: Explainer, blocks: list[Block], physics: Physics) -> None:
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
class Verdict:
    passed: bool
    reason: str
    evidence: dict[str, float]


def judge(
    robot: Robot, active: Version, candidate: Version, before: Array, after: Array
) -> Verdict:
    """`before` and `after` are the two versions' held-out errors."""
    residual = expected_residual(robot, candidate.physics)
    # In N m the big joints decide, and in residuals the small ones have an equal say.
    ratio = min(float(rms(after / unit) / max(rms(before / unit), 1e-12)) for unit in (residual, 1))
    evidence = {
        "held_out_ratio": ratio,
        "active_rms_nm": float(before.mean()),
        "candidate_rms_nm": float(after.mean()),
    }
    if doubt := _implausible(robot, active.physics, candidate.physics):
        return Verdict(False, doubt, evidence)
    if not ratio < REQUIRED_RATIO:
        reason = f"its held-out torque error is {ratio:.2f} times the active version's"
        return Verdict(False, f"{reason}, and must be under {REQUIRED_RATIO:g}", evidence)
    if (worse := after > WORSE_RATIO * before + WORSE_RESIDUALS * residual).any():
        return Verdict(False, f"it is worse on {robot.joints[int(worse.argmax())]}", evidence)
    errors = f"from {before.mean():.3g} to {after.mean():.3g} N m"
    return Verdict(True, f"the held-out torque error falls {errors}", evidence)


def wrong_scale(
    robot: Robot, physics: Physics, evidence: Evidence, load: Array, known: bool
) -> str:
    """Fits a scale on each motor's rigid-body `load` beside the estimates, which could hide one."""
    whole = np.ones_like(physics.actuators.coefficients)
    prior, columns = torque_prior(robot, physics, whole), load[..., None] * np.eye(len(whole))
    excess, deviation = fit(evidence, prior.start, prior.noise, columns).others
    if (odd := np.abs(excess) - 4 * deviation - SCALE_ERROR[known]).max() <= 0:
        return ""
    found = f"the torque of {robot.joints[odd.argmax()]} is {1 + excess[odd.argmax()]:.2f} times"
    return f"{found} the model's; check the effort's unit and scale, or identify again"


def _implausible(robot: Robot, active: Physics, candidate: Physics) -> str | None:
    """On a joint that mostly fights friction, a sensor's wrong scale looks like new friction."""
    if not identified(active):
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
