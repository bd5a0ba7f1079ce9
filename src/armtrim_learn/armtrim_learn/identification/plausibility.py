"""Checks the URDF's masses, and the effort's scale and sign against them, before any fit."""

from collections.abc import Sequence

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import InputError, error_at
from armtrim.logs.log import Log
from armtrim.model.friction import Actuators
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot, effort_scale, with_effort_in_nm
from armtrim.robot.tree import WORLD
from armtrim_learn.identification.segments import cut, liveliest, pieces

PLAUSIBLE_GAINS = (0.4, 2.5)  # a payload or a careless URDF stays within these
MIN_EXPLAINED_SHARE = 0.8
_PLAIN_SCALE = 4.0  # nearer to 1, a heavy payload could pass for the other unit
_SAMPLE_S = 60.0
_GRAMS_OVER_LIMIT = 10.0
_OVERRIDE = "or pass --trust-effort"


def massless_links(robot: Robot) -> list[str]:
    """Moving links with no <inertial>, and nothing fixed to them that has one."""
    return [body.link for body in robot.bodies if body.inertia[0] == 0]


def require_kilograms(robot: Robot) -> None:
    limits = robot.limits
    poses = robot.home + np.random.default_rng(0).uniform(-1, 1, (20, len(robot.joints)))
    gravity = RigidBody(robot).gravity(np.clip(poses, limits.lower, limits.upper))
    excess = np.abs(gravity).max(axis=0) / limits.torque
    links = [(k.inertia[0], k.name) for k in robot.links if k.body != WORLD and k.inertia[0]]
    if not links:
        return
    mass, name = max(links)
    others = sum(other for other, _ in links) - mass
    if excess.max() > _GRAMS_OVER_LIMIT and (mass > 100 or mass > 20 * others > 0):
        joint = robot.joints[np.argmax(excess)]
        cause = f"link '{name}' weighs {mass:g} kg, and gravity needs {excess.max():.0f} times the"
        hint = f"is the mass in grams? Correct it, {_OVERRIDE}"
        raise error_at(robot.source, None, f"{cause} torque limit of {joint}; {hint}")


def require_torque(robot: Robot, logs: Sequence[Log]) -> None:
    """Refuses effort that follows the URDF's torque, but at another size or sign."""
    for log in logs:
        if log.effort is None:
            continue
        gains, clear, size = _gains(robot, log)
        wrong = clear & ((gains < PLAUSIBLE_GAINS[0]) | (gains > PLAUSIBLE_GAINS[1]))
        heaviest = int(np.argmax(size * clear))
        # On a light joint, a payload may well outweigh what the URDF knows of.
        if wrong[heaviest] or (clear & (gains < 0) & (size > 0.2 * size.max())).any():
            worst = heaviest if wrong[heaviest] else int(np.argmin(gains * size * clear))
            scales = effort_scale(robot) / np.where(clear, gains, 1.0)
            named = ", ".join(f"{robot.joints[j]} {scales[j]:.3g}" for j in np.flatnonzero(clear))
            cause = f"the effort of {robot.joints[worst]} is {gains[worst]:.3g} times the URDF's"
            advice = f"The likely scale to N m is: {named}. State it as 'effort.scale', {_OVERRIDE}"
            raise error_at(log.source, None, f"{cause} torque: {_why(gains[worst])}. {advice}")


def confirmed_signs(robot: Robot, logs: Sequence[Log]) -> Mask:
    """Return the joints whose effort clearly rises and falls with the URDF's gravity torque."""
    confirmed = np.zeros(len(robot.joints), bool)
    for log in logs:
        gains, clear, _ = _gains(robot, log)
        confirmed |= clear & (gains > 0)
    return confirmed


def scaled_already(robot: Robot, logs: Sequence[Log]) -> bool:
    """Whether effort that the profile would scale is plainly in N m."""
    if np.any(np.abs(np.log(np.abs(effort_scale(robot)))) < np.log(_PLAIN_SCALE)):
        return False
    return _is_torque(with_effort_in_nm(robot), logs) and not _is_torque(robot, logs)


def _is_torque(robot: Robot, logs: Sequence[Log]) -> bool:
    try:
        require_torque(robot, logs)
    except InputError:
        return False
    return True


def _why(gain: float) -> str:
    if PLAUSIBLE_GAINS[0] < -gain < PLAUSIBLE_GAINS[1]:
        return "it has the wrong sign"
    if 5e-4 < gain < 2e-3:
        return "the URDF's masses may be in grams"
    unit = "amperes" if abs(gain) < 1 else "counts or milliamperes"
    return f"it may be in {unit}{', with the wrong sign' * bool(gain < 0)}"


def _gains(robot: Robot, log: Log) -> tuple[Array, Mask, Array]:
    """For each joint: effort over URDF torque, whether that is clear, and the torque's size."""
    count, rigid, rows = len(robot.joints), RigidBody(robot), []
    for piece in pieces(robot, liveliest(cut([log]), _SAMPLE_S), Actuators.ideal(count)):
        m = piece.motion
        load = rigid.torque(m.position, m.velocity, m.acceleration)
        columns = (load, np.tanh(m.velocity / 0.01), m.velocity, m.acceleration, piece.torque)
        rows.append(piece.smooth(np.stack(columns, axis=-1)))
    gains, clear, size = np.ones(count), np.zeros(count, bool), np.zeros(count)
    for joint, table in enumerate(np.concatenate(rows).swapaxes(0, 1) if rows else ()):
        # Only the part of each that friction and rotor inertia could not imitate.
        others, pair = table[:, 1:-1], table[:, [0, -1]]
        load, effort = (pair - others @ np.linalg.lstsq(others, pair, rcond=None)[0]).T
        size[joint] = rms(load)
        if size[joint] > 1e-6:
            gains[joint] = load @ effort / (load @ load)
            clear[joint] = gains[joint] * (load @ effort) > MIN_EXPLAINED_SHARE * (effort @ effort)
    return gains, clear & (size > 0.05 * size.max()), size
