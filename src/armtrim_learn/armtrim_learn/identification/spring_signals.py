"""The signals from which joint springs are fitted, all through the same zero-phase filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from armtrim.arrays import Array, Mask
from armtrim.logs.log import EvenSegment, Log, even_segments
from armtrim.model.dynamics import EffortUnits, Physics, added_gravity, torque_scale
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_learn.identification.segments import most_active, split_logs

SMOOTHING_S = 0.014  # The fourth derivative of an encoder's steps needs this much.
SAMPLE_STEP_S = 0.004
ROW_STEP_S = 0.012
EDGE_S = 0.1
SLIDING_RAD_S = 0.08  # Above this speed, friction is past its breakaway peak.
MIN_LOAD_FRACTION = 0.004  # of the torque limit. Above it, the gear stays on one flank.
STUDIED_S = 240.0


@dataclass(frozen=True, eq=False)
class SpringSignals:
    """The rows of the springs' fit.

    Attributes:
        time: (T,), running on from one segment to the next.
        link: The link's angle and its first five derivatives, (6, T, n).
        load: The link's torque and its first three derivatives, (4, T, n).
        torque: The motor's measured torque and its rate, (2, T, n).
        usable: Where each joint slides under load, (T, n).
    """

    time: Array
    link: Array
    load: Array
    torque: Array
    usable: Mask

    def at(self, rows: slice | Mask) -> "SpringSignals":
        """Return some of the rows."""
        return SpringSignals(
            self.time[rows],
            self.link[:, rows],
            self.load[:, rows],
            self.torque[:, rows],
            self.usable[rows],
        )


def spring_signals(robot: Robot, logs: Sequence[Log], physics: Physics) -> SpringSignals | None:
    """Return the signals of the logs' most active parts, or None if no segment is long enough."""
    parts = []
    elapsed_s = 0.0
    for log, own_rows in most_active(split_logs(logs), STUDIED_S):
        # A driver's velocity often lags its position, which would pass for damping.
        for segment in even_segments(replace(log, velocity=None), robot):
            if segment.motion.time[-1] <= 3 * EDGE_S:
                continue
            signals = _segment_signals(robot, segment, physics)
            time = signals.time + segment.start_s
            own = (time >= log.time[own_rows.start]) & (time <= log.time[own_rows.stop - 1])
            parts.append(replace(signals, time=time - time[0] + elapsed_s).at(own))
            elapsed_s += float(np.ptp(time))
    if not parts:
        return None
    return SpringSignals(
        time=np.concatenate([part.time for part in parts]),
        link=np.concatenate([part.link for part in parts], axis=1),
        load=np.concatenate([part.load for part in parts], axis=1),
        torque=np.concatenate([part.torque for part in parts], axis=1),
        usable=np.concatenate([part.usable for part in parts]).astype(bool),
    )


def _segment_signals(robot: Robot, segment: EvenSegment, physics: Physics) -> SpringSignals:
    assert segment.log.effort is not None
    motion = segment.motion
    stride = max(round(SAMPLE_STEP_S / motion.step_s), 1)
    step_s = stride * motion.step_s
    time = motion.time[::stride]

    def filtered(values: Array) -> Array:
        sigma = SMOOTHING_S / motion.step_s
        return gaussian_filter1d(values, sigma, axis=0, mode="nearest", truncate=7)[::stride]

    position = filtered(motion.position)
    effort = filtered(segment.resampled(segment.log.effort))
    torque = EffortUnits(robot).to_command(effort, position) + added_gravity(robot).at(position)
    link = _derivatives(time, position, 6)
    link_torque = RigidBody(robot, physics.inertias).torque(link[0], link[1], link[2])
    load = _derivatives(time, link_torque, 4)

    sliding = np.abs(link[1]) > SLIDING_RAD_S
    loaded = np.abs(load[0]) > MIN_LOAD_FRACTION * torque_scale(robot)
    filter_width = 1 + 2 * round(2.5 * SMOOTHING_S / step_s)
    usable = minimum_filter1d(sliding & loaded, filter_width, axis=0)
    edge = round(EDGE_S / step_s)
    rows = slice(edge, len(time) - edge, max(round(ROW_STEP_S / step_s), 1))
    return SpringSignals(time, link, load, _derivatives(time, torque, 2), usable).at(rows)


def _derivatives(time: Array, values: Array, count: int) -> Array:
    """Differentiate a spline, since repeated differences lose several percent at a resonance."""
    spline = make_interp_spline(time, values, k=7)
    return np.array([spline(time, order) for order in range(count)])
