"""Turns the setpoint that the controller has chosen into what the hardware is sent."""

import numpy as np

from armtrim.arrays import Array, frozen
from armtrim.control.authority import Authority
from armtrim.control.interfaces import Path, PositionPath, path_for
from armtrim.control.stop import POINTS, POSITION, Stop
from armtrim.control.streamer import Streamer
from armtrim.control.streaming import STREAM_PERIOD_S
from armtrim.errors import InputError
from armtrim.limits import clamp
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.robot.robot import Robot, drive_of
from armtrim.timing import Schedule, tick

# MERGED: The estimator's physics, for the torques that the controller computes by itself.


class Estimated:
    """Once the feedforward carries a payload the integral no longer does, so a stop must too."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self.estimates = Schedule(physics)  # as commanded
        self.physics, self.model = physics, TorqueModel(robot, physics.loaded(robot))
        self.surplus: Array = frozen(0.0)  # what holds the arm, beyond the first physics
        self._robot, self._first = robot, (self.model, path_for(robot, physics))

    def renew(self, time: float, path: Path, position: Array) -> None:
        """Once in each window."""
        if (physics := self.estimates.at(time)) is not self.physics:
            self.physics = physics
            self.model = TorqueModel(self._robot, physics.loaded(self._robot))
            if isinstance(path, PositionPath) and physics.servos:
                path.fade_to(physics.servos)
        if self.model is not self._first[0]:
            still = np.array([position, 0 * position])
            now, first = (
                way.baseline(still, model.holding(position))
                for model, way in ((self.model, path), self._first)
            )
            self.surplus = now - first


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
            in_force = self._robot.limits.difference(in_force, setpoint[POSITION])
        return clamp(in_force - self._baseline(setpoint), -most, most)


# MERGED: With no state to trust: brakes from where the arm was last seen, by the model alone.


class BlindStop:
    def __init__(self, robot: Robot, outlet: Outlet, pose: Array | None, velocity: Array) -> None:
        if pose is None or not np.isfinite(pose).all():
            if drive_of(robot).interface == "position":
                raise InputError("no position can be commanded before one valid state has come")
            pose = robot.home
        self._outlet, self._stop, self._since_s = outlet, outlet.braking(0.0, pose, velocity), 0.0

    @property
    def braking(self) -> bool:
        return self._since_s < self._stop.time[-1]

    def command(self, elapsed_s: float) -> Array:
        setpoint = self._stop.at(self._since_s + elapsed_s / 2)
        self._since_s += elapsed_s
        return self._outlet.path.blind(self._stop.pose, self._outlet.feed(setpoint), elapsed_s)
