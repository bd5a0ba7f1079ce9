"""The short trajectories that are streamed to a stock joint trajectory controller.

Each is stamped in the past, with its first point already due. Otherwise the controller would blend
in from where it was, and its command would jump. Each ends with a stop, so that the arm comes to
rest by itself if no other follows.
"""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.control.output import CommandOutput
from armtrim.control.setpoints import Setpoint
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
OVERSHOOT = 1.5  # how much faster than its reference a joint may truly have been


@dataclass(frozen=True, eq=False)
class ShortTrajectory:
    """One message for the trajectory controller. `time` is (T,), and the rest are (T, n)."""

    time: Array
    position: Array
    velocity: Array
    effort: Array | None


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
        self._sent: _Sent | None = None

    def message(self, time: Array, setpoints: list[Setpoint]) -> ShortTrajectory:
        """Return the message through `setpoints`, one for each time. The last must be at rest."""
        rows = np.empty((len(Setpoint._fields), len(time), len(self._limits.torque)))
        for index, setpoint in enumerate(setpoints):
            for field, values in enumerate(setpoint):
                rows[field, index] = values
        stacked = Setpoint(*rows)
        feedforward = self._output.feedforward(stacked)
        self._sent = _Sent(time, stacked, feedforward)
        if self._sends_positions:
            positions = self._output.preview_command(stacked, feedforward)
            return short_trajectory(time, positions, None, None)
        effort = clamp(feedforward, -self._limits.torque, self._limits.torque)
        return short_trajectory(time, stacked.position, stacked.velocity, effort)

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
        plausible = OVERSHOOT * start_velocity
        velocity = clamp(velocity, np.minimum(plausible, 0.0), np.maximum(plausible, 0.0))
        return replace(message, effort=message.effort + frozen * self._kd * velocity)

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
