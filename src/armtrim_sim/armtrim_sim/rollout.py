"""Runs `Loop`s against simulated arms, with no ROS."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.control.streaming import short_trajectory
from armtrim.errors import ArmtrimError
from armtrim.limits import wrapped
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot, drive_of
from armtrim_sim.arm import Reading
from armtrim_sim.controllers import ForwardController, TrajectoryController

SETTLE_S = 1.5  # for the integral to take up the unknown payload
STOCK_POINT_STEP_S = 0.02
Report = Callable[[float], None]
# Takes what is about to reach the hardware, the reference, and the reading; all (arms, n).
Correction = Callable[[Array, Array, Reading], Array]


class Arms(Protocol):
    period_s: float

    def read(self) -> Reading: ...

    def advance(self, command: Array, interface: str) -> None: ...


class Lanes:
    """One loop for each of `arms`, side by side on the same motions. All keep their state from one
    motion to the next. A loop that faults holds its arm, and the others go on.

    Without a loop, a trajectory controller is given each motion whole, as MoveIt would give it.
    """

    def __init__(
        self,
        robot: Robot,
        loops: Sequence[Loop | None],
        arms: Arms,
        correction: Correction | None = None,
    ) -> None:
        self._robot, self.loops, self.arms, self._correction = robot, loops, arms, correction
        drive = drive_of(robot)
        self._interface, self._cycle = drive.interface, 0
        self._controllers = [
            TrajectoryController(robot, drive.interface, drive.gains)
            if drive.streams
            else ForwardController(robot, drive.interface)
            for _ in loops
        ]
        self.run_all(Trajectory.resting(robot.home, SETTLE_S))

    def run_all(self, trajectory: Trajectory, report: Report | None = None) -> list[Log]:
        """Follow a trajectory whose time zero is now. `report` is told the share that is done."""
        period_s = self.arms.period_s
        time = period_s * (self._cycle + np.arange(round(trajectory.end_s / period_s)))
        trajectory = trajectory.shifted(float(time[0]))
        self._begin(trajectory, float(time[0]))
        target = trajectory.sample(time).position
        rows = np.empty((len(time), 4, len(self.loops), len(self._robot.joints)))
        for index, now in enumerate(time.tolist()):
            rows[index] = self._cycle_at(now, target[index])
            if report and index % 500 == 0:
                report(index / len(time))
        self._cycle += len(time)
        logs = []
        for position, velocity, effort, command in rows.transpose(2, 1, 0, 3).copy():
            measured, sent = (None if np.isnan(x).all() else x for x in (effort, command))
            signals = (position, velocity, measured, target, sent)
            logs.append(Log(Path("simulation"), self._robot.joints, time, *signals, simulated=True))
        return logs

    def _begin(self, trajectory: Trajectory, now: float) -> None:
        knots = trajectory.knots
        for loop, controller in zip(self.loops, self._controllers, strict=True):
            if loop:
                loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
            else:
                even = trajectory.evenly(STOCK_POINT_STEP_S)
                assert isinstance(controller, TrajectoryController)
                controller.receive(
                    short_trajectory(even.time, even.position, even.velocity, None), now
                )

    def _cycle_at(self, now: float, target: Array) -> tuple[Array, ...]:
        reading = self.arms.read()
        command, sent = np.full((2, *reading.position.shape), np.nan)
        for lane, (loop, controller) in enumerate(zip(self.loops, self._controllers, strict=True)):
            state = (reading.position[lane], reading.velocity[lane])
            if loop:
                command[lane] = loop.step(now, *state, reading.effort[lane])
                if isinstance(controller, ForwardController):
                    controller.receive(command[lane], now)
                elif stream := loop.controller.stream():
                    controller.receive(stream, now)
            sent[lane] = controller.update(now, self.arms.period_s, *state)
        if self._correction:
            added = self._correction(sent, target, reading)
            command, sent = command + added, sent + added
        self.arms.advance(sent, self._interface)
        return reading.position, reading.velocity, reading.effort, command


class Rollout(Lanes):
    """One arm and one loop, for which a fault is an error."""

    def __init__(self, robot: Robot, loop: Loop | None, arm: Arms) -> None:
        super().__init__(robot, [loop], arm)

    def run(self, trajectory: Trajectory, report: Report | None = None) -> Log:
        return self.run_all(trajectory, report)[0]

    def _cycle_at(self, now: float, target: Array) -> tuple[Array, ...]:
        signals = super()._cycle_at(now, target)
        if (loop := self.loops[0]) and loop.fault:
            raise ArmtrimError(f"the simulated arm stopped at {now:.2f} s: {loop.fault}")
        return signals


def joint_errors(log: Log) -> Array:
    """(T, n), in radians."""
    assert log.target is not None
    return wrapped(log.target - log.position)


def tracking_error(log: Log) -> Array:
    """RMS over time and joints, in radians."""
    return rms(joint_errors(log))


def chatter(log: Log) -> Array:
    """RMS change of the command from one cycle to the next."""
    assert log.command is not None
    return rms(np.diff(log.command, axis=0))
