"""Logs as the twin replays them: each joint's command and load at every integration step.

A joint is replayed alone. What the rest of the arm does to it comes from the rigid-body model,
along a motion that is already known: the measured one in a fit, and the last pass in a prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from armtrim.arrays import Array, resample
from armtrim.limits import wrapped
from armtrim.logs.log import Log, portions
from armtrim.logs.repair import gap_s
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import LAG
from armtrim.model.twin import Joints
from armtrim.robot.robot import Robot
from armtrim.signals import differentiate, low_pass
from armtrim_learn.twin import kernel

MAX_LEAD_RAD = 0.3  # A command that is typically further from the position is not a position.
WINDOW_S = 10.0
MAX_STEPS = 160_000  # Longer logs give the windows in which the arm moves most.
SAMPLE_STEP_S = 0.01  # Errors closer together than this say nothing new.
_MIN_STEP_S = 0.001
_MIN_WINDOW_S = 0.5
_SETTLING_S = 0.3  # A window that starts in mid-motion guesses the state, and forgets it by then.
_MAX_SETTLING_FRACTION = 0.6
_SETTLING_LAGS = 2.0
_MASS_STEP_S = 0.05
_MIN_INERTIA_KGM2 = 1e-6
_SERVO_SMOOTHING_S = 0.02  # Servo encoders are coarse.
_TORQUE_SMOOTHING_S = 0.006
_SPEED_SMOOTHING_S = 0.002


def commanded_positions(log: Log) -> Array | None:
    """Return the positions that the servos were sent, if the log holds them.

    A stock controller sends its target as it is. A command that is far from the position is a
    torque or a velocity.
    """
    if log.command is None:
        return log.target
    if np.median(np.abs(wrapped(log.command - log.position))) < MAX_LEAD_RAD:
        return log.command
    return None


def integration_step_s(robot: Robot, log: Log) -> float:
    """Return the twin's step, which is the same in a fit, in a prediction and in training."""
    rate_hz = robot.profile.rate_hz
    return kernel.step_within(1 / rate_hz if rate_hz else max(log.step_s, _MIN_STEP_S))


class Links:
    """Finds what an arm's links do to each of its joints along a motion.

    Attributes:
        takes_positions: Whether the commands are positions, and not torques.
        to_motors: The matrix that takes rows of joint angles to the twin's own coordinates. Those
            are the motors' on a torque arm with coupled joints.
    """

    def __init__(self, robot: Robot, physics: Physics, takes_positions: bool) -> None:
        self.takes_positions = takes_positions
        coupling = None if takes_positions else physics.actuators.coupling
        self.to_motors = np.eye(len(robot.joints)) if coupling is None else coupling.T
        self.to_joints = np.linalg.inv(self.to_motors)
        self._links = RigidBody(robot, physics.loaded(robot))
        self._urdf = RigidBody(robot)
        self._smoothing_s = _SERVO_SMOOTHING_S if takes_positions else _TORQUE_SMOOTHING_S

    def logged(self, position: Array, command: Array, step_s: float) -> np.recarray:
        """Return records of `kernel.LOGGED`, (n, steps), for joint angles at every step.

        The command is in the twin's coordinates already.
        """
        time = step_s * np.arange(len(position))
        motion = differentiate(time, position, self._smoothing_s, None)
        rows = _every(len(time), self._smoothing_s / step_s)
        poses = _every(len(time), _MASS_STEP_S / step_s)
        acceleration = motion.acceleration[rows]
        torque = self._links.torque(position[rows], motion.velocity[rows], acceleration)
        mass = self.to_joints @ self._links.mass_matrix(position[poses]) @ self.to_joints.T
        inertia = np.maximum(np.diagonal(mass, axis1=1, axis2=2), _MIN_INERTIA_KGM2)
        # A joint's own inertia is left to the simulation.
        own = resample(time[rows], time[poses], inertia) * (acceleration @ self.to_motors)
        gravity = self._urdf.gravity(position[poses]) @ self.to_joints.T
        angle = position @ self.to_motors
        speed = np.diff(angle, axis=0, prepend=2 * angle[:1] - angle[1:2]) / step_s

        logged = np.zeros(position.shape[::-1], kernel.LOGGED).view(np.recarray)
        logged.link_torque = resample(time, time[rows], torque @ self.to_joints.T - own).T
        logged.gravity = resample(time, time[poses], gravity).T
        logged.inverse_inertia = resample(time, time[poses], 1 / inertia).T
        logged.command = command.T
        logged.angle = angle.T
        logged.speed = low_pass(speed, step_s, _SPEED_SMOOTHING_S).T
        return logged


def _every(count: int, stride: float) -> NDArray[np.intp]:
    """Return evenly spaced indices below `count`, with the last among them."""
    return np.append(np.arange(0, count - 1, max(int(stride), 1)), count - 1)


@dataclass(frozen=True, eq=False)
class Window:
    """A few seconds of a log, without a gap.

    Attributes:
        logged: Records of `kernel.LOGGED`, (n, steps).
        samples: When the rows that count were measured, in steps, (rows,).
        measured: The angles then, (rows, n).
    """

    logged: np.recarray
    samples: Array
    measured: Array


class Recording:
    """Windows of logs, joined end to end for the kernel.

    Attributes:
        windows: The windows, as views of `logged`.
        step_s: The integration step.
        feedback: (n, 2), the stiffness and the damping that keep a replayed torque near its log.
        logged: Records of `kernel.LOGGED`, (n, steps). A fit writes the network's torques in it.
        samples: The steps at which `measured` was measured.
        measured: (rows, n).
    """

    def __init__(self, windows: Sequence[Window], step_s: float, feedback: Array) -> None:
        self.step_s = step_s
        self.feedback = feedback
        self.logged = np.concatenate([window.logged for window in windows], 1).view(np.recarray)
        self.ends = np.cumsum([window.logged.shape[1] for window in windows])
        self.starts = np.append(0, self.ends[:-1])
        shifted = [w.samples + start for w, start in zip(windows, self.starts, strict=True)]
        self.samples = np.concatenate(shifted)
        self.measured = np.concatenate([window.measured for window in windows])
        self.windows = [
            replace(window, logged=self.logged[:, start:end].view(np.recarray))
            for window, start, end in zip(windows, self.starts, self.ends, strict=True)
        ]

    @property
    def duration_s(self) -> float:
        """The length of all the windows together."""
        return float(self.ends[-1] * self.step_s)

    def busiest(self, joint: int, steps: int) -> "Recording":
        """Return the windows that show most of one joint, about `steps` in all."""
        travel = [np.abs(window.logged.speed[joint]).mean() for window in self.windows]
        count = max(round(len(travel) * steps / self.ends[-1]), 1)
        if count >= len(travel):
            return self
        # Slow windows show friction and fast ones the limits, so the choice spans both.
        windows = [self.windows[index] for index in _spread(travel, count)]
        return Recording(windows, self.step_s, self.feedback)

    def link_angle(self, joint: int) -> Array:
        """Return what the mechanism is to match: the measured angle, less the network's part."""
        offset = self.logged.encoder_offset[joint, self.samples.astype(int)]
        return self.measured[:, joint] - offset

    def replay(self, joint: int, candidates: np.ndarray, every_step: bool = False) -> Array:
        """Return the traces of some records of `kernel.PARAMETERS`, as `kernel.replay` does."""
        samples = np.arange(self.ends[-1], dtype=float) if every_step else self.samples
        stiffness, damping = self.feedback[joint]
        return kernel.replay(
            np.asarray(candidates),
            np.asarray(self.logged[joint]),
            self.ends,
            samples,
            self.step_s,
            (stiffness, damping),
        )

    def trace(self, joints: Joints) -> Array:
        """Return every joint's trace at every step, (3, steps, n)."""
        records = kernel.as_records(joints)
        traces = [self.replay(i, records[i : i + 1], every_step=True) for i in range(len(records))]
        return np.concatenate(traces, axis=2)


def _spread(travel: Sequence[float], count: int) -> list[int]:
    """Choose `count` items from fast to slow, at even shares of the root of their travel."""
    if count >= len(travel):
        return list(range(len(travel)))
    order = np.argsort(travel)[::-1]
    share = np.cumsum(np.sqrt(np.take(travel, order)) + 1e-9)
    ranks = np.searchsorted(share, share[-1] * np.arange(count) / count)
    distinct = np.maximum.accumulate(ranks - np.arange(count)) + np.arange(count)
    return sorted(order[distinct].tolist())


def recording_of(
    robot: Robot, logs: Sequence[Log], physics: Physics, takes_positions: bool
) -> Recording | None:
    """Cut logs into windows. Return None if the arm followed no command for long enough."""
    step_s = integration_step_s(robot, logs[0])
    links = Links(robot, physics, takes_positions)
    if takes_positions:
        logs = [replace(log, command=commanded_positions(log)) for log in logs]
    parts = [part for run in _followed_parts(logs) for part, _ in portions(run, WINDOW_S)]
    if not parts:
        return None
    travel = [float(np.ptp(part.position, axis=0).sum()) for part in parts]
    duration_s = sum(len(part.time) * part.step_s for part in parts)
    chosen = _spread(travel, max(round(len(parts) * MAX_STEPS * step_s / duration_s), 1))
    # The commands from before a window are unknown, and act for as long as the servos lag.
    lag_s = physics.servos.coefficients[:, LAG].max() if takes_positions and physics.servos else 0.0
    settling_s = max(_SETTLING_S, _SETTLING_LAGS * lag_s)
    windows = [_window(robot, parts[index], links, step_s, settling_s) for index in chosen]
    return Recording(windows, step_s, replay_feedback(robot, takes_positions))


def replay_feedback(robot: Robot, takes_positions: bool) -> Array:
    """Return `Recording.feedback`. With the arm's own gains, a twin's error is a tracking error."""
    if takes_positions:
        return np.zeros((len(robot.joints), 2))
    return np.column_stack([robot.drive.gains.kp, robot.drive.gains.kd]).astype(float)


def between_gaps(logs: Sequence[Log]) -> list[Log]:
    """Return the pieces of the logs that have no gap, and more than one row."""
    pieces = []
    for log in logs:
        after_gaps = np.flatnonzero(np.diff(log.time) > gap_s(log.step_s)) + 1
        edges = pairwise([0, *after_gaps, len(log.time)])
        pieces += [log.part(slice(start, stop)) for start, stop in edges if stop - start > 1]
    return pieces


def has_window(logs: Sequence[Log]) -> bool:
    """Return whether an arm followed the positions that it was sent for long enough at a time."""
    sent = [replace(log, command=commanded_positions(log)) for log in logs]
    return bool(_followed_parts(sent))


def _followed_parts(logs: Sequence[Log]) -> list[Log]:
    """Return each long run of rows without a gap, in which the arm followed a known command."""
    parts = []
    for log in between_gaps(logs):
        if log.command is None:
            continue
        usable = np.isfinite(log.command).all(axis=1)
        if log.followed is not None:
            usable &= log.followed
        edges = np.flatnonzero(np.diff(usable, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            if log.time[stop - 1] - log.time[start] >= _MIN_WINDOW_S:
                parts.append(log.part(slice(start, stop)))
    return parts


def _window(robot: Robot, log: Log, links: Links, step_s: float, settling_s: float) -> Window:
    assert log.command is not None
    position = np.where(robot.limits.continuous, np.unwrap(log.position, axis=0), log.position)
    if links.takes_positions:
        command = position + robot.limits.difference(log.command, log.position)
    else:
        command = log.command @ links.to_joints.T
    time = log.time - log.time[0]
    steps = step_s * np.arange(int(time[-1] / step_s) + 2)
    logged = links.logged(resample(steps, time, position), resample(steps, time, command), step_s)
    settled = np.flatnonzero(time >= min(settling_s, _MAX_SETTLING_FRACTION * time[-1]))
    rows = settled[:: max(round(SAMPLE_STEP_S / log.step_s), 1)]
    return Window(logged, time[rows] / step_s, position[rows] @ links.to_motors)
