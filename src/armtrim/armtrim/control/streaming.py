"""The short trajectories that are streamed to a stock joint trajectory controller.

Each is stamped in the past, with its first point already due. Otherwise the controller would blend
in from where it was, and its command would jump. Each ends with a stop, so that the arm comes to
rest by itself if no other follows.
"""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.control.limiter import MotionLimiter
from armtrim.control.output import CommandOutput
from armtrim.control.setpoints import Setpoint, stacked
from armtrim.control.stop import Stop
from armtrim.limits import clamp
from armtrim.robot.robot import Robot

STREAM_PERIOD_S = 0.02
PAST_S = 0.02
POINT_STEP_S = 0.01
HORIZON_S = 0.08  # how long this process may stall before the arm starts to brake
AHEAD_S = POINT_STEP_S * np.arange(round(HORIZON_S / POINT_STEP_S) + 1)
STOP_POINTS = 8
HOLD_S = 5.0  # outlasts any switch of controllers
UNMOVED_RAD = 0.02
_SETTLED_RAD = 1e-6
_MAX_SETTLING_POINTS = 200
_SETTLING_STEP_S = 2 * POINT_STEP_S
OVERSHOOT = 1.5  # how much faster than its reference a joint may truly have been


@dataclass(frozen=True, eq=False)
class ShortTrajectory:
    """One message for the trajectory controller. `time` is (T,), and the rest are (T, n)."""

    time: Array
    position: Array
    velocity: Array
    effort: Array | None

    def position_at(self, time: Array) -> Array:
        """Return the positions that the controller commands, (len(time), n): cubic, then held."""
        time = clamp(time, self.time[0], self.time[-1])
        start = np.minimum(self.time.searchsorted(time, side="right"), len(self.time) - 1) - 1
        span = (self.time[start + 1] - self.time[start])[:, None]
        u = (time - self.time[start])[:, None] / span
        change = self.position[start + 1] - self.position[start]
        leaving = span * self.velocity[start] - change
        arriving = span * self.velocity[start + 1] - change
        return self.position[start] + u * (change + (1 - u) * ((1 - u) * leaving - u * arriving))


def short_trajectory(
    time: Array, position: Array, velocity: Array | None, effort: Array | None
) -> ShortTrajectory:
    """Return a message through points that start now, with one more point in the past.

    Without a `velocity`, it is taken from the positions. The last velocity is exactly zero, or the
    controller would reject the message.
    """
    if velocity is None:
        velocity = np.gradient(position, time - time[0], axis=0)
    time = np.append(time[0] - PAST_S, time)
    position = np.vstack([position[0] - PAST_S * velocity[0], position])
    velocity = np.vstack([velocity[0], velocity[:-1], np.zeros_like(velocity[-1])])
    if effort is not None:
        effort = np.vstack([effort[0], effort])
    return ShortTrajectory(time, position, velocity, effort)


def plausible_velocity(measured: Array, asked: Array) -> Array:
    """Return a measured velocity, limited to what a joint that was `asked` for another may have."""
    most = OVERSHOOT * asked
    return clamp(measured, np.minimum(most, 0.0), np.maximum(most, 0.0))


def holding_trajectory(time: float, position: Array, effort: Array | None) -> ShortTrajectory:
    """Return a message that stays at `position`.

    It ends well ahead, since the controller rejects a trajectory that has already ended.
    """
    times = time + np.array([0.0, HOLD_S])
    efforts = None if effort is None else np.array([effort, effort])
    return short_trajectory(times, np.array([position, position]), None, efforts)


@dataclass(frozen=True, eq=False)
class _Sent:
    """What the last message was made from, (T, n) each."""

    time: Array
    setpoints: Setpoint
    feedforward: Array


class Streamer:
    """Turns the setpoints ahead into messages, and remembers what the controller is running."""

    def __init__(self, robot: Robot, output: CommandOutput) -> None:
        self._limits = robot.limits
        self._sends_positions = robot.drive.interface == "position"
        self._kd = np.array(robot.drive.gains.kd)
        self._output = output
        self._limiter = MotionLimiter(robot.limits, POINT_STEP_S)
        self._sent: _Sent | None = None
        self._running: ShortTrajectory | None = None

    def restart(self) -> None:
        """Let the next message start anywhere, as the last one is not what moves the arm."""
        self._running = None

    def message(self, time: Array, setpoints: list[Setpoint]) -> ShortTrajectory:
        """Return the message through `setpoints`, one for each time. The last must be at rest."""
        ahead = stacked(setpoints)
        feedforward = self._output.feedforward(ahead)
        self._sent = _Sent(time, ahead, feedforward)
        if self._sends_positions:
            positions = self._output.preview_command(ahead, feedforward)
            self._running = self._limited_positions(time, positions, ahead.velocity[0])
        else:
            effort = self._limited_effort(time, feedforward)
            self._running = short_trajectory(time, ahead.position, ahead.velocity, effort)
        return self._running

    def _limited_positions(self, time: Array, wanted: Array, velocity: Array) -> ShortTrajectory:
        """Go on from what the controller is commanding now, within the limits, and end at rest."""
        past = time[0] + POINT_STEP_S * np.arange(-2.0, 1.0)
        if self._running is None:
            positions = list(wanted[0] + np.outer(past - time[0], velocity))
        else:
            positions = list(self._running.position_at(past))
        earlier, latest = np.diff(positions, axis=0) / POINT_STEP_S
        self._limiter.start(positions[-1], latest, (latest - earlier) / POINT_STEP_S)
        self._limiter.aim_at(wanted[0])
        times = [*past[:2], *time]
        for target, step_s in zip(wanted[1:], np.diff(time).tolist(), strict=True):
            positions.append(self._limiter.position(target, step_s))
        for _ in range(_MAX_SETTLING_POINTS):
            positions.append(self._limiter.position(wanted[-1], _SETTLING_STEP_S))
            times.append(times[-1] + _SETTLING_STEP_S)
            if np.abs(positions[-1] - positions[-2]).max() < _SETTLED_RAD:
                break
        position = np.array(positions)
        velocities = np.gradient(position, np.array(times) - time[0], axis=0, edge_order=2)
        velocities[-1] = 0.0
        return ShortTrajectory(np.array(times), position, velocities, None)

    def _limited_effort(self, time: Array, wanted: Array) -> Array:
        """Go on from the controller's present feedforward, within the torque's limits."""
        first = self._limits.limited_torque(wanted[0], None, 0.0)
        if self._running is not None and self._running.effort is not None:
            first = resample(time[:1], self._running.time, self._running.effort)[0]
        efforts = [first]
        for torque, step_s in zip(wanted[1:], np.diff(time).tolist(), strict=True):
            efforts.append(self._limits.limited_torque(torque, efforts[-1], step_s))
        return np.array(efforts)

    def without_feedback(self, stop: Stop, frozen: Mask, velocity: Array) -> ShortTrajectory:
        """Return a stop in which the controller's feedback adds nothing on the `frozen` joints.

        The controller may be reading the same dead state, with this `velocity`. Their reference
        stays on that reading, and their effort cancels its damping. If it reads true states after
        all, it holds them a braking distance further on.
        """
        start_position, start_velocity = stop.rows[0, :2]
        setpoints = []
        for position, speed, acceleration, torque in stop.rows:
            position = np.where(frozen, start_position, position)
            setpoints.append(Setpoint(position, np.where(frozen, 0.0, speed), acceleration, torque))
        message = self.message(stop.time, setpoints)
        assert message.effort is not None
        effort = message.effort + frozen * self._kd * plausible_velocity(velocity, start_velocity)
        self._running = replace(message, effort=self._limits.limited_torque(effort, None, 0.0))
        return self._running

    def reference_at(self, time: float) -> tuple[Array, Array] | None:
        """Return the position and velocity along the last message, or None before the first."""
        if self._sent is None:
            return None
        now = np.array([time])
        position = resample(now, self._sent.time, self._sent.setpoints.position)[0]
        velocity = resample(now, self._sent.time, self._sent.setpoints.velocity)[0]
        return position, velocity

    def effort_left_on(self, position: Array) -> Array:
        """Return the feedforward that the controller still applies from our last message.

        It stays on until another trajectory replaces ours, which shows as a move of the arm.
        """
        if self._sent is None:
            return np.zeros_like(position)
        left_at = self._sent.setpoints.position[-1]
        if np.abs(self._limits.difference(position, left_at)).max() >= UNMOVED_RAD:
            return np.zeros_like(position)
        return self._sent.feedforward[-1]
