"""Tells a wrong scale on the effort from a changed arm. Estimates can hide one: a payload mimics
more gravity, and wear more friction."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array, rms
from armtrim._model.physics import Physics
from armtrim._model.version import Version
from armtrim._online.explain import Explainer
from armtrim._online.kalman import Evidence, fit
from armtrim._online.lessons import Lesson, lessons_from, pooled
from armtrim._online.priors import expected_residual, identified, torque_prior
from armtrim._online.tracker import UNCHANGED, Prior
from armtrim._robot.robot import Robot

# By whether the model was identified. A URDF and a torque constant are rightly 10 to 20 % apart.
ON_ONE_JOINT, ON_ALL = {True: 0.12, False: 0.25}, {True: 0.05, False: 0.22}
_ENOUGH_BLOCKS = 20
_ADVICE = "check the effort's unit and scale, or identify again"


def wrong_scale(
    robot: Robot, explainer: Explainer, active: Version, physics: Physics, lessons: list[Lesson]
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
    robot: Robot, active: Physics, physics: Physics, evidence: Evidence, load: Array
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


def _on_all_joints(robot: Robot, active: Physics, evidence: Evidence, learned: Array) -> str:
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
