"""The signals from which joint springs are fitted, all through the same zero-phase filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from armtrim._arrays import Array, Mask
from armtrim._logs.log import Log, Stretch, stretches
from armtrim._model.physics import EffortUnits, Physics, added_gravity, torque_scale
from armtrim._model.rigid import RigidBody
from armtrim._robot.robot import Robot
from armtrim_learn._identification.pieces import cut, liveliest

SMOOTHING_S = 0.014  # the fourth derivative of an encoder's steps needs this much
SAMPLE_S, ROW_S, EDGE_S = 0.004, 0.012, 0.1
SLIDING_RAD_S = 0.08  # friction is then past its breakaway peak
LOADED = 0.004  # of the torque limit: the gear is then on one flank
STUDIED_S = 240.0


@dataclass(frozen=True, eq=False)
class Rows:
    time: Array  # (T,), running on from one part to the next
    link: Array  # (6, T, n): the angle and its derivatives
    load: Array  # (4, T, n): the link's torque and its derivatives
    torque: Array  # (2, T, n): the motor's, as measured, and its rate
    usable: Mask  # (T, n)


def rows_of(robot: Robot, logs: Sequence[Log], physics: Physics) -> Rows | None:
    parts, elapsed_s = [], 0.0
    for log, own in liveliest(cut(logs), STUDIED_S):
        # A driver's velocity often lags its position, which would pass for damping.
        for stretch in stretches(replace(log, velocity=None), robot):
            if stretch.motion.time[-1] > 3 * EDGE_S:
                time, *signals = _part(robot, stretch, physics)
                time = time + stretch.start_s
                kept = (time >= log.time[own.start]) & (time <= log.time[own.stop - 1])
                parts.append(
                    [time[kept] - time[0] + elapsed_s, *(x[..., kept, :] for x in signals)]
                )
                elapsed_s += float(np.ptp(time))
    if not parts:
        return None
    times, *columns = zip(*parts, strict=True)
    link, load, torque, usable = (np.concatenate(x, axis=-2) for x in columns)
    return Rows(np.concatenate(times), link, load, torque, usable.astype(bool))


def _part(robot: Robot, stretch: Stretch, physics: Physics) -> tuple[Array, ...]:
    motion, effort = stretch.motion, stretch.log.effort
    assert effort is not None
    thin = max(round(SAMPLE_S / motion.step_s), 1)
    time, step_s = motion.time[::thin], thin * motion.step_s
    position, effort = (
        gaussian_filter1d(x, SMOOTHING_S / motion.step_s, 0, mode="nearest", truncate=7)[::thin]
        for x in (motion.position, stretch.resampled(effort))
    )
    torque = EffortUnits(robot).to_command(effort, position) + added_gravity(robot).at(position)
    link = _derivatives(time, position, 6)
    load = _derivatives(time, RigidBody(robot, physics.inertias).torque(*link[:3]), 4)
    measured = _derivatives(time, torque, 2)
    steady = (np.abs(link[1]) > SLIDING_RAD_S) & (np.abs(load[0]) > LOADED * torque_scale(robot))
    usable = minimum_filter1d(steady, 1 + 2 * round(2.5 * SMOOTHING_S / step_s), axis=0)
    edge = round(EDGE_S / step_s)
    rows = slice(edge, len(time) - edge, max(round(ROW_S / step_s), 1))
    return time[rows], *(x[..., rows, :] for x in (link, load, measured, usable))


def _derivatives(time: Array, values: Array, count: int) -> Array:
    """By a spline: at a resonance, repeated differences would lose several percent."""
    spline = make_interp_spline(time, values, k=7)
    return np.array([spline(time, order) for order in range(count)])
