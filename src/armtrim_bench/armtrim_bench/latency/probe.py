"""Plays the driver of an arm that tracks perfectly, and times each answer."""

import os
import time as wall
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from std_srvs.srv import Trigger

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

GIVE_UP_S = 0.1
LEAD_S = 0.5
TRAINING_AT_SHARE = 0.75  # of a run, so that the trainer has enough to fit and time to do it


@dataclass(frozen=True, eq=False)
class Run:
    latency_s: np.ndarray
    missed: int  # cycles that came due while an answer was still awaited
    cpu_cores: float


class Probe:
    def __init__(self, client: Client, robot: Robot, pids: list[int], is_armtrim: bool) -> None:
        self.client, self._pids, self._is_armtrim = client, pids, is_armtrim
        self._joints, self._period_s = NameOrder(robot.joints), robot.drive.period_s
        self._time, self._home = topics.START_S, robot.home
        self.learning = False
        self._plan: Motion | None = None
        self._sent_at: float | None = None
        self._latencies: list[float] = []
        self._missed = 0
        node, commands = client.node, topics.hardware_command(robot)
        self._states = node.create_publisher(topics.STATES.kind, topics.STATES.name, 1)
        node.create_subscription(commands.kind, commands.name, self._on_command, 1, raw=True)
        self._timer = node.create_timer(self._period_s, self._on_cycle)
        self._timer.cancel()

    def run(self, motion: Trajectory) -> Run | None:
        """None if a stall of this computer made the controller stop following."""
        client = self.client
        self._timer.reset()
        if self._is_armtrim:
            client.wait(lambda: client.call(Trigger, "armtrim/enable").success, "enable")
            self._wait(0.2)
        self._latencies = []
        client.wait(lambda: self._latencies, "an answer")
        try:
            lead_s = LEAD_S
            if self.learning:  # wait for the moment that puts the trainer's round inside the run
                lead_s += (
                    -(self._time + LEAD_S + TRAINING_AT_SHARE * motion.end_s) % MODELS.period_s
                )
            motion = motion.shifted(self._time + lead_s)
            if self._is_armtrim:
                client.follow(write_motion(self._joints, motion.knots))
            self._plan = motion.evenly(self._period_s)
            self._wait(motion.start_s - self._time)
            began, cpu_s, self._latencies, self._missed = wall.monotonic(), self._cpu_s(), [], 0
            self._wait(motion.end_s - self._time)
        except InputError:
            return None
        finally:
            self._timer.cancel()
            self._plan = None
        cpu_cores = (self._cpu_s() - cpu_s) / (wall.monotonic() - began)
        following = client.status("controller").get("mode") == "following" or not self._is_armtrim
        return Run(np.array(self._latencies), self._missed, cpu_cores) if following else None

    def _wait(self, duration_s: float) -> None:
        end_s = self._time + duration_s
        self.client.wait(lambda: self._time >= end_s, "the probe")

    def _on_cycle(self) -> None:
        if self._plan and self._sent_at and wall.perf_counter() < self._sent_at + GIVE_UP_S:
            self._missed += 1
            return
        self._time += self._period_s
        position, velocity = self._home, 0 * self._home
        if plan := self._plan:
            row = round((self._time - plan.time[0]) / self._period_s)
            row = min(max(row, 0), len(plan.time) - 1)
            position, velocity = plan.position[row], plan.velocity[row]
        fields = {"position": position, "velocity": velocity, "effort": velocity}
        message = self._joints.write(stamp_at(self._time), SIMULATOR_FRAME, **fields)
        self._sent_at = wall.perf_counter()
        self._states.publish(message)

    def _on_command(self, _: bytes) -> None:
        if self._sent_at is not None:
            self._latencies.append(wall.perf_counter() - self._sent_at)
            self._sent_at = None

    def _cpu_s(self) -> float:
        stats = [
            Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self._pids
        ]
        return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")
