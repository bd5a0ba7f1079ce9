"""Checks before any fit: the URDF's masses, the effort's unit and sign, and the logs' motion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import error_at
from armtrim.logs.log import Log
from armtrim.model.friction import Actuators
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot, effort_scale, with_effort_in_nm
from armtrim.robot.tree import WORLD
from armtrim_learn.identification.segments import most_active, segments_of, split_logs

MIN_DURATION_S = 2.0
# A payload or a careless URDF keeps the effort within these multiples of the URDF's torque.
MIN_PLAUSIBLE_GAIN = 0.4
MAX_PLAUSIBLE_GAIN = 2.5
MIN_EXPLAINED_FRACTION = 0.8
_MIN_DISTINCT_SCALE = 4.0  # Nearer to 1, a heavy payload could pass for the other unit.
_SAMPLED_S = 60.0
_MAX_GRAVITY_OVER_LIMIT = 10.0
_OVERRIDE = "or pass --trust-effort"


class _EffortGains(NamedTuple):
    """How each joint's effort follows the URDF's torque. Arrays are (n,)."""

    gain: Array  # the effort over that torque
    clear: Mask  # whether the torque is large enough, and explains enough, to trust the gain
    load_nm: Array  # the torque's RMS


def massless_links(robot: Robot) -> list[str]:
    """Return the moving links that have no <inertial>, and nothing fixed to them that has one."""
    return [body.link for body in robot.bodies if body.inertia[0] == 0]


def require_motion(logs: Sequence[Log], usable_s: float, moves: bool) -> None:
    """Refuse logs that gave a fit too few seconds of rows, or rows in which no joint moves."""
    names = ", ".join(str(log.source) for log in logs)
    if usable_s < MIN_DURATION_S:
        raise error_at(names, None, f"identification needs {MIN_DURATION_S:g} s without gaps")
    if not moves:
        raise error_at(names, None, "no joint moves, so there is nothing to identify")


def require_kilograms(robot: Robot) -> None:
    """Refuse a URDF with a link so heavy that its mass is probably in grams."""
    links = [link for link in robot.links if link.body != WORLD and link.inertia[0] != 0]
    if not links:
        return
    mass, name = max((link.inertia[0], link.name) for link in links)
    other_mass = sum(link.inertia[0] for link in links) - mass
    stands_out = mass > 100 or (other_mass > 0 and mass > 20 * other_mass)

    limits = robot.limits
    poses = robot.home + np.random.default_rng(0).uniform(-1, 1, (20, len(robot.joints)))
    gravity = RigidBody(robot).gravity(np.clip(poses, limits.lower, limits.upper))
    over_limit = np.abs(gravity).max(axis=0) / limits.torque
    if stands_out and over_limit.max() > _MAX_GRAVITY_OVER_LIMIT:
        cause = (
            f"link '{name}' weighs {mass:g} kg, and gravity needs {over_limit.max():.0f} times the "
            f"torque limit of {robot.joints[np.argmax(over_limit)]}; is the mass in grams? "
            f"Correct it, {_OVERRIDE}"
        )
        raise error_at(robot.source, None, cause)


def confirmed_signs(robot: Robot, logs: Sequence[Log]) -> Mask:
    """Return the joints whose effort clearly rises and falls with the URDF's gravity torque."""
    confirmed = np.zeros(len(robot.joints), bool)
    for log in logs:
        gains = _effort_gains(robot, log)
        confirmed |= gains.clear & (gains.gain > 0)
    return confirmed


def effort_is_in_nm(robot: Robot, logs: Sequence[Log]) -> bool:
    """Return whether effort that the profile would scale is plainly in N m already."""
    if np.any(np.abs(np.log(np.abs(effort_scale(robot)))) < np.log(_MIN_DISTINCT_SCALE)):
        return False
    return _is_torque(with_effort_in_nm(robot), logs) and not _is_torque(robot, logs)


def _is_torque(robot: Robot, logs: Sequence[Log]) -> bool:
    """Only the most heavily loaded joint can show a scale: a payload may outweigh a light one."""
    for log in logs:
        if log.effort is None:
            continue
        gain, clear, load_nm = _effort_gains(robot, log)
        heaviest = int(np.argmax(np.where(clear, load_nm, 0.0)))
        if clear[heaviest] and not MIN_PLAUSIBLE_GAIN <= gain[heaviest] <= MAX_PLAUSIBLE_GAIN:
            return False
    return True


def _effort_gains(robot: Robot, log: Log) -> _EffortGains:
    """Regress each joint's effort on the URDF's torque."""
    count = len(robot.joints)
    rigid_body = RigidBody(robot)
    sampled = most_active(split_logs([log]), _SAMPLED_S)
    parts = []
    for segment in segments_of(robot, sampled, Actuators.ideal(count)):
        motion = segment.motion
        load = rigid_body.torque(motion.position, motion.velocity, motion.acceleration)
        direction = np.tanh(motion.velocity / 0.01)
        columns = (load, direction, motion.velocity, motion.acceleration, segment.torque)
        parts.append(segment.smooth(np.stack(columns, axis=-1)))

    gain = np.ones(count)
    clear = np.zeros(count, bool)
    load_nm = np.zeros(count)
    if not parts:
        return _EffortGains(gain, clear, load_nm)
    for joint, table in enumerate(np.concatenate(parts).swapaxes(0, 1)):
        # Compare only the part of each that friction and rotor inertia could not imitate.
        actuator_terms = table[:, 1:-1]
        load_and_effort = table[:, [0, -1]]
        imitated = actuator_terms @ np.linalg.lstsq(actuator_terms, load_and_effort, rcond=None)[0]
        load, effort = (load_and_effort - imitated).T
        load_nm[joint] = rms(load)
        if load_nm[joint] > 1e-6:
            gain[joint] = load @ effort / (load @ load)
            explained = gain[joint] * (load @ effort)
            clear[joint] = explained > MIN_EXPLAINED_FRACTION * (effort @ effort)
    return _EffortGains(gain, clear & (load_nm > 0.05 * load_nm.max()), load_nm)
