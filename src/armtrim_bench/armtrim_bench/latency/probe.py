"""Stands in for the driver of an arm that tracks perfectly, and times each command."""

import os
import time as wall
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from std_srvs.srv import Trigger

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.logs import SIMULATOR_FRAME
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import MODELS
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, stamp_at
from armtrim_ros.client import Client
from armtrim_ros.conversions import write_motion

GIVE_UP_S = 0.1  # After so long without a command, the next state is sent anyway.
SETTLE_S = 0.2  # Between enabling the controller and sending a motion.
LEAD_S = 0.5  # The least time between sending a motion and its start.
# The trainer's round comes at this fraction of a run, so that it has enough to fit and time for it.
TRAINING_AT = 0.75


@dataclass(frozen=True, eq=False)
class Timing:
    """What was measured along one motion.

    Attributes:
        latency_s: The time from each joint state to its command.
        missed: The number of cycles that came due while a command was still awaited.
        cpu_cores: The CPU time of the graph's processes over the wall time.
    """

    latency_s: Array
    missed: int
    cpu_cores: float


class Probe:
    """Publishes joint states at the robot's rate, and times the command that answers each.

    Args:
        client: A connection to the graph.
        robot: The arm whose driver is imitated.
        pids: The graph's processes, whose CPU time is measured.
        is_armtrim: False for the echo node, which needs no enabling and no trajectory.
    """

    def __init__(self, client: Client, robot: Robot, pids: list[int], is_armtrim: bool) -> None:
        self._client = client
        self._pids = pids
        self._is_armtrim = is_armtrim
        self._is_learning = False
        self._joints = NameOrder(robot.joints)
        self._home = robot.home
        self._period_s = robot.drive.period_s
        self._time = topics.START_S  # The stamp of the last state. A missed cycle adds nothing.
        self._motion: Motion | None = None
        self._sent_at: float | None = None  # The wall time of a state that is not yet answered.
        self._latencies_s: list[float] = []
        self._missed = 0

        node = client.node
        commands = topics.hardware_command(robot)
        self._states = node.create_publisher(topics.STATES.kind, topics.STATES.name, 1)
        node.create_subscription(commands.kind, commands.name, self._on_command, 1, raw=True)
        self._timer = node.create_timer(self._period_s, self._on_cycle)
        self._timer.cancel()

    def start_learning(self) -> None:
        """Turn online learning on. Each later run holds one round of the trainer."""
        self._is_learning = True
        self._client.set("estimator", "adapt", True)
        self._client.set("trainer", "adapt", True)

    def run(self, trajectory: Trajectory) -> Timing | None:
        """Time a motion, or return None if a stall made the controller stop following it."""
        client = self._client
        self._timer.reset()
        if self._is_armtrim:
            client.wait(lambda: client.call(Trigger, "armtrim/enable").success, "enable")
            self._wait(SETTLE_S)
        self._latencies_s = []
        client.wait(lambda: self._latencies_s, "an answer")
        try:
            timing = self._follow(trajectory.shifted(self._time + self._lead_s(trajectory)))
        except InputError:  # The reference node refused the trajectory.
            return None
        finally:
            self._timer.cancel()
            self._motion = None
        if self._is_armtrim and client.status("controller").get("mode") != "following":
            return None
        return timing

    def _lead_s(self, trajectory: Trajectory) -> float:
        """Return how long to wait before a motion, so that any training round falls inside it."""
        if not self._is_learning:
            return LEAD_S
        earliest_s = self._time + LEAD_S + TRAINING_AT * trajectory.end_s
        until_next_round_s = -earliest_s % MODELS.period_s
        return LEAD_S + until_next_round_s

    def _follow(self, trajectory: Trajectory) -> Timing:
        """Send a trajectory, move along it, and measure from its start to its end."""
        if self._is_armtrim:
            self._client.follow(write_motion(self._joints, trajectory.knots))
        self._motion = trajectory.evenly(self._period_s)
        self._wait(trajectory.start_s - self._time)

        started = wall.monotonic()
        cpu_before_s = self._cpu_s()
        self._latencies_s = []
        self._missed = 0
        self._wait(trajectory.end_s - self._time)
        cpu_cores = (self._cpu_s() - cpu_before_s) / (wall.monotonic() - started)
        return Timing(np.array(self._latencies_s), self._missed, cpu_cores)

    def _wait(self, duration_s: float) -> None:
        end_s = self._time + duration_s
        self._client.wait(lambda: self._time >= end_s, "the probe")

    def _on_cycle(self) -> None:
        """Publish the next state, unless the arm is moving and the last is still unanswered."""
        motion = self._motion
        if motion and self._sent_at and wall.perf_counter() < self._sent_at + GIVE_UP_S:
            self._missed += 1
            return
        self._time += self._period_s
        if motion:
            row = round((self._time - motion.time[0]) / self._period_s)
            row = min(max(row, 0), len(motion.time) - 1)
            position = motion.position[row]
            velocity = motion.velocity[row]
        else:
            position = self._home
            velocity = np.zeros_like(position)
        # Only the cost of handling the effort matters, so the velocity's numbers stand in for it.
        stamp = stamp_at(self._time)
        message = self._joints.write(
            stamp, SIMULATOR_FRAME, position=position, velocity=velocity, effort=velocity
        )
        self._sent_at = wall.perf_counter()
        self._states.publish(message)

    def _on_command(self, _: bytes) -> None:
        if self._sent_at is not None:
            self._latencies_s.append(wall.perf_counter() - self._sent_at)
            self._sent_at = None

    def _cpu_s(self) -> float:
        """Return the CPU time that the graph's processes have used, in user and kernel mode."""
        ticks = 0
        for pid in self._pids:
            # The program's name is in brackets, and may hold spaces.
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            user_ticks, kernel_ticks = fields[11:13]
            ticks += int(user_ticks) + int(kernel_ticks)
        return ticks / os.sysconf("SC_CLK_TCK")
