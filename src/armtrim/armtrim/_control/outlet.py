"""Turns the setpoint that the controller has chosen into what the hardware is sent."""

import numpy as np

from armtrim._arrays import Array, clamp
from armtrim._control.authority import Authority
from armtrim._control.braking import POINTS, POSITION, Stop
from armtrim._control.estimated import Estimated
from armtrim._control.paths import PositionPath, path_for
from armtrim._control.stream import STREAM_PERIOD_S
from armtrim._control.streamer import Streamer
from armtrim._control.timing import tick
from armtrim._model.physics import Physics
from armtrim._robot.robot import Robot, drive_of


class Outlet:
    """The trim goes in by its authority, and the path adds feedback and limits."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self.estimated, self.authority = Estimated(robot, physics), Authority(len(robot.joints))
        self.path = path_for(robot, physics)
        self.streamer = Streamer(robot, self.path, self.feed, self.braking)
        self._robot, self._drive = robot, drive_of(robot)
        self._first_model = self.estimated.model  # the untrimmed baseline keeps to it
        self._shown_tick: int | None = None
        self._shown: Array = np.zeros(len(robot.joints))

    @property
    def carried(self) -> Array:
        """What holds the arm beyond the model, such as an unknown payload's weight."""
        estimated = self.authority.share * self.estimated.surplus
        return self.authority.bias + self.path.standing_load + estimated

    def begin(self, setpoint: Array, in_force: Array | None) -> None:
        """Take the arm at rest, with no step from the command `in_force`, where that is known."""
        self.path.forget()
        self.path.last_command = None
        self.authority.begin(self._bias(setpoint, in_force))

    def feed(self, setpoint: Array) -> Array:
        """The part of the command that needs no measurement."""
        feed = self.path.feed(setpoint)
        return feed if self.authority.full else self.authority.mix(self._baseline(setpoint), feed)

    def shadow(self, time: float, position: Array, velocity: Array) -> Array:
        """What would go with the motion that another controller is making, inertia aside."""
        if self._shown_tick != (due := tick(time, STREAM_PERIOD_S)):
            setpoint = self.braking(time, position, velocity, points=3).setpoints[0]
            self._shown_tick, self._shown = due, self.path.feed(setpoint)
        return self._shown + position if isinstance(self.path, PositionPath) else self._shown

    def braking(self, time: float, position: Array, velocity: Array, points: int = POINTS) -> Stop:
        model = (self.estimated.model, self.estimated.physics.actuators)
        return Stop(self._robot, model, time, position, velocity, points)

    def _baseline(self, setpoint: Array) -> Array:
        return self.path.baseline(setpoint, self._first_model.holding(setpoint[..., POSITION, :]))

    def _bias(self, setpoint: Array, in_force: Array | None) -> Array:
        drive, most = self._drive, self.path.max_bias
        if drive.streams and drive.interface == "effort" and any(drive.gains.ki):
            # The stock controller keeps its integral, so we go on from its feedforward alone.
            in_force = self.streamer.effort_left_at(setpoint[POSITION])
        if in_force is None or not np.isfinite(in_force).all():
            return np.zeros_like(most)
        if isinstance(self.path, PositionPath):
            in_force = self._robot._limits.difference(in_force, setpoint[POSITION])
        return clamp(in_force - self._baseline(setpoint), -most, most)
