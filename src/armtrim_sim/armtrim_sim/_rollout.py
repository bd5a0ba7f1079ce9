"""Runs a `Loop` against a simulated arm, with no ROS."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, rms
from armtrim._control.trajectory import Trajectory
from armtrim._errors import ArmtrimError
from armtrim._logs.log import Log
from armtrim._loop import Loop
from armtrim._robot.robot import Robot
from armtrim_sim._arm import SimulatedArms

SETTLE_S = 1.5  # for the integral to take up the unknown payload


class Rollout:
    """One arm and one loop, which keep their state from one motion to the next."""

    def __init__(self, robot: Robot, loop: Loop, arm: SimulatedArms) -> None:
        self._robot, self._loop, self._arm = robot, loop, arm
        self._cycle = 0
        self.run(Trajectory.resting(robot._home, SETTLE_S))

    def run(self, trajectory: Trajectory, report: Callable[[float], None] | None = None) -> Log:
        """Follow a trajectory whose time zero is now. `report` is told the share that is done."""
        period_s = self._arm.period_s
        time = period_s * (self._cycle + np.arange(round(trajectory.end_s / period_s)))
        trajectory = trajectory.shifted(float(time[0]))
        knots = trajectory.knots
        self._loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
        rows = np.empty((4, len(time), len(self._robot.joints)))
        for index, now in enumerate(time.tolist()):
            reading = self._arm.read()
            state = (reading.position[0], reading.velocity[0], reading.effort[0])
            command = self._loop.step(now, *state)
            if self._loop.fault:
                raise ArmtrimError(f"the simulated arm stopped at {now:.2f} s: {self._loop.fault}")
            self._arm.advance(command)
            rows[:, index] = (*state, command)
            if report and index % 500 == 0:
                report(index / len(time))
        self._cycle += len(time)
        position, velocity, effort, command = rows
        target = trajectory.sample(time).position
        signals = (position, velocity, effort, target, command)
        return Log(Path("simulation"), self._robot.joints, time, *signals, simulated=True)


def tracking_error(log: Log) -> Array:
    """RMS over time and joints, in radians."""
    assert log.target is not None
    return rms(log.target - log.position)


def chatter(log: Log) -> Array:
    """RMS change of the command from one cycle to the next."""
    assert log.command is not None
    return rms(np.diff(log.command, axis=0))
