"""Fits how position servos give way and recover, from the effort that they really made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.optimize import minimize_scalar

from armtrim._arrays import Array, Mask
from armtrim._logs.log import Log, Stretch, portions, stretches
from armtrim._model.physics import EffortUnits
from armtrim._model.rigid import RigidBody
from armtrim._model.servo_integral import MAX_RECOVERY_PER_S, giving_way
from armtrim._motion import differentiate, low_pass
from armtrim._robot.robot import Robot
from armtrim_learn._identification.pieces import PIECE_S
from armtrim_learn._identification.servos import EDGE_S, SMOOTHING_S, told

MIN_RECOVERY_PER_S = 1.0  # any slower, and it passes for plain compliance
MUST_LEAVE = 0.5  # at most, of the squared error without an integral
FORGOTTEN_S = 0.5  # by then it matters little what the integral held at the start of a stretch
ROW_STEP_S = 0.01
MAX_STRETCHES = 20
# Of one stretch: its step, the rows that count, and (T, n, 6) of lead, torque, gravity, 1, v and a.
_Part = tuple[float, Mask, Array]


def fit_integrals(robot: Robot, logs: Sequence[Log]) -> Array | None:
    """As in `servo_integral`, from the motors' positions. None if no servo shows an integral."""
    parts = list(islice(_parts(robot, logs), MAX_STRETCHES))
    if not parts:
        return None
    joints = range(len(robot.joints))
    found = np.array([_fit([(h, kept, x[:, j]) for h, kept, x in parts]) for j in joints])
    return found if found.any() else None


def without_integrals(robot: Robot, log: Log, integrals: Array | None) -> Log:
    """As if its servos had been told that much less."""
    if integrals is None or (sent := told(log)) is None:
        return log
    ways = []
    for part, own in portions(log, PIECE_S):
        way = np.zeros_like(part.position)
        for stretch in stretches(part, robot):
            torque, gravity = _torque_and_gravity(robot, part, stretch)
            given, _ = giving_way(integrals, torque, gravity, stretch.motion.step_s)
            way[stretch.rows] = stretch.at_rows(given)
        ways.append(way[own])
    return replace(log, target=sent - np.concatenate(ways), command=None)


def _fit(parts: list[_Part]) -> tuple[float, float, float]:
    """For one joint. Only the recovery is not linear, and a robot knows gravity or does not."""
    rows = np.concatenate([signals[kept] for _, kept, signals in parts])
    plain, _ = np.linalg.qr(rows[:, 1:])

    def unexplained(values: Array) -> Array:
        return values - plain @ (plain.T @ values)

    lead = unexplained(rows[:, 0])

    def error_and_give(log_recovery: float, share: float) -> tuple[float, float]:
        unit, columns = np.array([[1.0, np.exp(log_recovery), share]]), []
        for step_s, kept, signals in parts:
            columns.append(giving_way(unit, signals[:, 1:2], signals[:, 2:3], step_s)[0][kept, 0])
        column = unexplained(np.concatenate(columns))
        give = max(float(column @ lead), 0.0) / (column @ column + 1e-30)
        return float(np.square(lead - give * column).sum()), float(give)

    def best(share: float) -> tuple[float, float, float, float]:
        bounds = np.log([MIN_RECOVERY_PER_S, MAX_RECOVERY_PER_S])
        x = minimize_scalar(lambda x: error_and_give(x, share)[0], bounds=bounds).x
        return (*error_and_give(x, share), float(np.exp(x)), share)

    error, give, recovery, share = min(best(0.0), best(1.0))
    return (give, recovery, share) if error < MUST_LEAVE * (lead @ lead) else (0.0, 0.0, 0.0)


def _parts(robot: Robot, logs: Sequence[Log]) -> Iterator[_Part]:
    for log in (part for whole in logs for part, _ in portions(whole, PIECE_S)):
        if (sent := told(log)) is None:
            continue
        followed = np.ones(len(log.time)) if log.followed is None else 1.0 * log.followed
        for stretch in stretches(log, robot):
            time, step_s = stretch.motion.time, stretch.motion.step_s
            if np.ptp(time) < 2 * FORGOTTEN_S:
                continue
            motion = differentiate(time, stretch.motion.position, SMOOTHING_S, None)
            lead = stretch.resampled(robot._limits.difference(sent, log.position))
            raw = (lead, *_torque_and_gravity(robot, log, stretch))
            smooth = [low_pass(values, step_s, SMOOTHING_S) for values in raw]
            signals = np.stack([*smooth, 1 + 0 * lead, motion.velocity, motion.acceleration], -1)
            kept = low_pass(stretch.resampled(followed[:, None]), step_s, SMOOTHING_S)[:, 0] > 0.999
            kept &= (time > time[0] + FORGOTTEN_S) & (time < time[-1] - EDGE_S)
            thin = max(round(ROW_STEP_S / step_s), 1)
            if kept[::thin].any():
                yield thin * step_s, kept[::thin], signals[::thin]


def _torque_and_gravity(robot: Robot, log: Log, stretch: Stretch) -> tuple[Array, Array]:
    assert log.effort is not None
    position = stretch.motion.position
    torque = EffortUnits(robot).to_command(stretch.resampled(log.effort), position)
    return torque, RigidBody(robot).gravity(position)
