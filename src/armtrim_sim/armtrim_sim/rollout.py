"""Runs control loops against simulated arms without ROS, and measures how well they track."""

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
from armtrim.robot.robot import Robot
from armtrim_sim.arm import Reading
from armtrim_sim.controllers import ForwardController, TrajectoryController, controller_for

SETTLE_S = 1.5  # for the integral to take up the unknown payload
STOCK_POINT_STEP_S = 0.02
_CYCLES_PER_REPORT = 500

# A function that is told what fraction of a run is done.
Report = Callable[[float], None]
# A function that returns what to add to the command. It is given the command that is about to
# reach the hardware, the reference position and the reading.
Correction = Callable[[Array, Array, Reading], Array]


class Arms(Protocol):
    """A batch of arms that take commands: simulated arms, or twins of a real one."""

    period_s: float

    def read(self) -> Reading:
        """Return what the arms' drivers would publish now."""

    def advance(self, command: Array, interface: str) -> None:
        """Run one control period with `command`, (arms, n), held."""


class BatchRollout:
    """Runs one loop for each arm of a batch, side by side on the same trajectories.

    Loops and arms keep their state from one trajectory to the next. A loop that faults holds its
    arm, and the others go on. Where the loop is None, a trajectory controller is given each
    trajectory whole, as MoveIt would give it.
    """

    def __init__(
        self,
        robot: Robot,
        loops: Sequence[Loop | None],
        arms: Arms,
        correction: Correction | None = None,
    ) -> None:
        self.loops = loops
        self.arms = arms
        self.robot = robot
        self._correction = correction
        self._interface = robot.drive.interface
        self._cycle = 0
        self._controllers = [controller_for(robot) for _ in loops]
        self.run_all(Trajectory.resting(robot.home, SETTLE_S))

    def run_all(self, trajectory: Trajectory, report: Report | None = None) -> list[Log]:
        """Follow a trajectory whose time zero is now, and return each arm's log."""
        period_s = self.arms.period_s
        cycles = round(trajectory.end_s / period_s)
        time = period_s * (self._cycle + np.arange(cycles))
        trajectory = trajectory.shifted(float(time[0]))
        self._send(trajectory, float(time[0]))
        target = trajectory.sample(time).position
        rows = np.empty((cycles, 4, len(self.loops), len(self.robot.joints)))
        for index, now in enumerate(time.tolist()):
            rows[index] = self._step(now, target[index])
            if report and index % _CYCLES_PER_REPORT == 0:
                report(index / cycles)
        self._cycle += cycles
        by_arm = rows.transpose(2, 1, 0, 3).copy()
        return [self._log(time, target, signals) for signals in by_arm]

    def _send(self, trajectory: Trajectory, now: float) -> None:
        knots = trajectory.knots
        for loop, controller in zip(self.loops, self._controllers, strict=True):
            if loop:
                loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
            else:
                assert isinstance(controller, TrajectoryController)
                even = trajectory.evenly(STOCK_POINT_STEP_S)
                whole = short_trajectory(even.time, even.position, even.velocity, None)
                controller.receive(whole, now)

    def _step(self, now: float, target: Array) -> tuple[Array, Array, Array, Array]:
        """Run one cycle. Return position, velocity, effort and the loops' command, (arms, n)."""
        reading = self.arms.read()
        command = np.full(reading.position.shape, np.nan)
        to_hardware = np.full(reading.position.shape, np.nan)
        for arm, (loop, controller) in enumerate(zip(self.loops, self._controllers, strict=True)):
            position = reading.position[arm]
            velocity = reading.velocity[arm]
            if loop:
                command[arm] = loop.step(now, position, velocity, reading.effort[arm])
                if isinstance(controller, ForwardController):
                    controller.receive(command[arm], now)
                else:
                    stream = loop.controller.stream()
                    if stream:
                        controller.receive(stream, now)
            to_hardware[arm] = controller.update(now, self.arms.period_s, position, velocity)
        if self._correction:
            added = self._correction(to_hardware, target, reading)
            command = command + added
            to_hardware = to_hardware + added
        self.arms.advance(to_hardware, self._interface)
        return reading.position, reading.velocity, reading.effort, command

    def _log(self, time: Array, target: Array, signals: Array) -> Log:
        position, velocity, effort, command = signals
        return Log(
            Path("simulation"),
            self.robot.joints,
            time,
            position=position,
            velocity=velocity,
            effort=None if np.isnan(effort).all() else effort,
            target=target,
            command=None if np.isnan(command).all() else command,
            simulated=True,
        )


class Rollout(BatchRollout):
    """Runs one loop on one arm, and raises an ArmtrimError if the loop faults."""

    def __init__(self, robot: Robot, loop: Loop | None, arm: Arms) -> None:
        super().__init__(robot, [loop], arm)

    def run(self, trajectory: Trajectory, report: Report | None = None) -> Log:
        """Follow a trajectory whose time zero is now, and return the log."""
        return self.run_all(trajectory, report)[0]

    def _step(self, now: float, target: Array) -> tuple[Array, Array, Array, Array]:
        signals = super()._step(now, target)
        loop = self.loops[0]
        if loop and loop.fault:
            raise ArmtrimError(f"the simulated arm stopped at {now:.2f} s: {loop.fault}")
        return signals


def joint_errors(log: Log) -> Array:
    """Return the target minus the position, (T, n), in radians."""
    assert log.target is not None
    return wrapped(log.target - log.position)


def tracking_error(log: Log) -> Array:
    """Return the RMS error over time and joints, in radians."""
    return rms(joint_errors(log))


def chatter(log: Log) -> Array:
    """Return the RMS change of the command from one cycle to the next."""
    assert log.command is not None
    return rms(np.diff(log.command, axis=0))
