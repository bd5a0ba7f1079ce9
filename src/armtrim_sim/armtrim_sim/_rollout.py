"""Runs a `Loop` against a simulated arm, with no ROS."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, rms
from armtrim._control.stream import stream_of
from armtrim._control.trajectory import Trajectory
from armtrim._errors import ArmtrimError
from armtrim._logs.log import Log
from armtrim._loop import Loop
from armtrim._robot.robot import Robot
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._cell import Cell
from armtrim_sim._stock import ForwardController, TrajectoryController

SETTLE_S = 1.5  # for the integral to take up the unknown payload
STOCK_POINT_STEP_S = 0.02


class Rollout:
    """One arm and one loop, which keep their state from one motion to the next.

    Without a loop, a trajectory controller is given each motion whole, as MoveIt would give it.
    """

    def __init__(self, robot: Robot, loop: Loop | None, arm: SimulatedArms) -> None:
        self._robot, self._loop, self._cell = robot, loop, Cell(robot, arm)
        self._cycle = 0
        self.run(Trajectory.resting(robot._home, SETTLE_S))

    def run(self, trajectory: Trajectory, report: Callable[[float], None] | None = None) -> Log:
        """Follow a trajectory whose time zero is now. `report` is told the share that is done."""
        period_s = self._cell.arm.period_s
        time = period_s * (self._cycle + np.arange(round(trajectory.end_s / period_s)))
        trajectory = trajectory.shifted(float(time[0]))
        self._begin(trajectory, float(time[0]))
        rows = np.empty((4, len(time), len(self._robot.joints)))
        for index, now in enumerate(time.tolist()):
            rows[:, index] = self._cycle_at(now)
            if report and index % 500 == 0:
                report(index / len(time))
        self._cycle += len(time)
        position, velocity, effort, command = rows
        measured, sent = (None if np.isnan(x).all() else x for x in (effort, command))
        signals = (position, velocity, measured, trajectory.sample(time).position, sent)
        return Log(Path("simulation"), self._robot.joints, time, *signals, simulated=True)

    def _begin(self, trajectory: Trajectory, now: float) -> None:
        if self._loop:
            knots = trajectory.knots
            self._loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
        else:
            points = trajectory.evenly(STOCK_POINT_STEP_S)
            assert isinstance(self._cell.ours, TrajectoryController)
            self._cell.ours.receive(
                stream_of(points.time, points.position, points.velocity, None), now
            )

    def _cycle_at(self, now: float) -> tuple[Array, ...]:
        cell, loop, reading = self._cell, self._loop, self._cell.read()
        assert reading is not None
        state = (reading.position, reading.velocity, reading.effort)
        if loop is None:
            cell.advance(now)
            return *state, np.full_like(reading.position, np.nan)
        command = loop.step(now, *state)
        if loop.fault:
            raise ArmtrimError(f"the simulated arm stopped at {now:.2f} s: {loop.fault}")
        if isinstance(cell.ours, ForwardController):
            cell.ours.receive(command, now)
        elif stream := loop._controller.stream():
            cell.ours.receive(stream, now)
        cell.advance(now)
        return *state, command


def tracking_error(log: Log) -> Array:
    """RMS over time and joints, in radians."""
    assert log.target is not None
    return rms((log.target - log.position + np.pi) % (2 * np.pi) - np.pi)


def chatter(log: Log) -> Array:
    """RMS change of the command from one cycle to the next."""
    assert log.command is not None
    return rms(np.diff(log.command, axis=0))
