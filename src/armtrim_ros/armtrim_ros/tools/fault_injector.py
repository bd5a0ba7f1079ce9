"""Runs drills on one simulated arm, on wall time, and measures what the arm really does."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.arrays import Array
from armtrim.control.controller import Mode
from armtrim.errors import ArmtrimError, InputError
from armtrim.reference.trajectory import PEAK_SPEED
from armtrim.robot.robot import Robot, drive_of
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, seconds
from armtrim_ros.client import Client, connected
from armtrim_ros.conversions import write_trajectory
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.tools.drills import EXITS, HANDS_BACK, REPORTS, Drill, our_processes

SPAN_RAD, MOVE_S = 1.6, 3.0  # of the first joint: 1 rad/s where the fault strikes
MAX_STOP_S = 1.2  # left alone, the motion would go on for 1.5 s
MAX_TRAVEL_SHARE = 0.85  # of the way that was left
STILL_RAD = 0.02  # a servo's play
OFF_PATH_RAD = 0.1
ATTEMPTS, ENABLE_TRIES = 5, 150
IN_TIME_S = 0.04  # the controller must have been following this near to the fault
WATCH_S, AFTER_RESUME_S = 2.0, 1.0


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    stop_s: float
    travel_rad: float
    detail: str


class FaultInjector:
    def __init__(self, robot: Robot, client: Client, nodes: ProcessGroup) -> None:
        self.client, self.nodes, self._robot = client, nodes, robot
        self._joints = NameOrder(robot.joints)
        self._truth: list[JointState] = []
        self._remarks: list[str] = []
        self._followed_until_s = 0.0
        client.listen(topics.TRUTH, self._truth.append, lockstep=False)
        client.listen(topics.COMMAND, self._on_command, lockstep=False)

    def call(self, service: str) -> Any:
        return self.client.call(Trigger, f"armtrim/{service}")

    def run(self, drill: Drill) -> Outcome:
        """A stall of this computer also stops the arm, so a motion that must go on tries twice."""
        if (first := self._attempt(drill)).passed or drill.stops:
            return first
        second = self._attempt(drill)
        return replace(second, detail=f"{second.detail} (second try; the first {first.detail})")

    def _attempt(self, drill: Drill) -> Outcome:
        """An arm that a stall stopped before the fault came proves nothing, so it goes again."""
        for _ in range(ATTEMPTS):
            if (goal := self._move_to_the_middle()) is not None and self._strike(drill):
                return self._judge(drill, goal)
        said = self.client.status("controller")["message"]
        raise ArmtrimError(f"this computer is too busy to run the arm: it is {said}")

    def _strike(self, drill: Drill) -> bool:
        """Inject the fault and watch. Returns whether it met an arm that was being driven."""
        del self._truth[:-1]
        injected_s = seconds(self._truth[0].header.stamp)
        drill.inject(self)
        self._wait(WATCH_S)
        if drill.by_hand:
            del self._truth[:-1]
        if drill.resume:
            drill.resume(self)
            self._wait(AFTER_RESUME_S)
        return self._followed_until_s >= injected_s - IN_TIME_S

    def _on_command(self, message: JointState) -> None:
        if message.header.frame_id == Mode.FOLLOWING.value:
            self._followed_until_s = seconds(message.header.stamp)

    def _judge(self, drill: Drill, goal: Array) -> Outcome:
        time = np.array([seconds(message.header.stamp) for message in self._truth])
        path = np.array([message.position for message in self._truth])
        moving = np.flatnonzero(self._distance(path, path[-1]) > STILL_RAD)
        stop_s = float(time[moving[-1] + 1] - time[0]) if len(moving) else 0.0
        travel_rad, way_left = (
            float(self._distance(path, path[0]).max()),
            self._distance(goal, path[0]),
        )
        said = self.client.status("controller").get("message", "")
        drive = drive_of(self._robot)
        failures: dict[str, object]
        if not drill.stops:
            tolerance = drive.safety.max_error_rad / 3
            failures = {
                "did not reach its goal": self._distance(goal, path[-1]) > tolerance,
                "faulted": "fault" in said,
            }
        else:
            failures = {
                "was slow to stop": drill.prompt and stop_s > MAX_STOP_S,
                "went too far": drill.prompt
                and travel_rad > (2 * STILL_RAD if drill.by_hand else MAX_TRAVEL_SHARE * way_left),
                "latched no fault": drill.latches and "fault" not in said,
            }
        if drill.stops and not drill.by_hand:
            failures["left its path"] = self._off_path(path, goal) > OFF_PATH_RAD
        done = {
            HANDS_BACK: not drive.safety.stock_controller
            or self._truth[-1].header.frame_id == "stock",
            REPORTS: "no hand-over" in said,
            EXITS: self.nodes.running == ["sim"],
        }
        failures.update({f"did not {duty}": not done[duty] for duty in drill.then})
        failed = [failure for failure, happened in failures.items() if happened]
        reporter = "guard" if drill.name == "kill_controller" else "controller"
        said = self.client.status(reporter)["message"] if reporter in self.nodes.running else ""
        detail, self._remarks = "; ".join([*failed, said, *self._remarks]), []
        return Outcome(drill.name, not failed, stop_s, travel_rad, detail)

    def _move_to_the_middle(self) -> Array | None:
        """Returns the goal, at the moment of peak speed on the way; None if the arm stopped."""
        self._arm_again()
        limits, home, start = self._robot.limits, self._robot.home, self._position()
        span = min(SPAN_RAD, 0.42 * (limits.upper - limits.lower)[0])
        side = -1.0 if limits.difference(start, home)[0] > 0 else 1.0
        goal = np.append(start[0] + side * span, home[1:] + 0.1 * side * span)
        goal = np.clip(goal, limits.lower + 0.05, limits.upper - 0.05)
        distance = np.abs(limits.difference(goal, start))
        duration_s = max(MOVE_S, *(1.2 * PEAK_SPEED * distance / limits.velocity))
        message = write_trajectory(
            self._joints, np.array([0, duration_s]), positions=np.array([goal] * 2)
        )
        del message.points[0]
        try:
            self.client.follow(message)
        except InputError:
            return None

        def half_way() -> bool:
            return abs(limits.difference(goal, self._position())[0]) < distance[0] / 2

        self.client.wait(lambda: half_way() or not self._following(), "the arm to move")
        return goal if self._following() else None

    def _following(self) -> bool:
        return self.client.status("controller")["message"].startswith("following")

    def _arm_again(self) -> None:
        """Start the nodes that a drill ended. If they do not rejoin the others, start all anew."""
        if refusal := self._start_and_enable():
            self._remarks.append(f"all nodes were restarted first, because {refusal}")
            for name in our_processes(drive_of(self._robot)):
                self.nodes.send(name, signal.SIGINT)
            self.client.wait(lambda: self.nodes.running == ["sim"], "the nodes to exit")
            if refusal := self._start_and_enable():
                raise ArmtrimError(f"the controller keeps refusing armtrim/enable: {refusal}")
        self.client.set("sim", "fault", "")  # so that no fault has to wait for discovery
        self._wait(0.2)

    def _start_and_enable(self) -> str:
        """Returns why the controller refuses, if it does."""
        client, stopped = self.client, set(self.nodes.pids) - set(self.nodes.running)
        client.forget(stopped)
        self.nodes.start_missing()
        client.wait(lambda: self._truth and all(map(client.status, self.nodes.pids)), "the nodes")
        self._wait(1.0 if stopped else 0.0)  # for the newcomers' discovery to end
        for _ in range(ENABLE_TRIES):
            self._wait(0.1)
            if (answer := self.call("enable")).success:
                return ""
        return answer.message

    def _wait(self, duration_s: float) -> None:
        end = seconds(self._truth[-1].header.stamp) + duration_s
        self.client.wait(lambda: seconds(self._truth[-1].header.stamp) >= end, "the simulation")

    def _off_path(self, path: Array, goal: Array) -> float:
        """How far the arm got from the line to its goal, as when it drops or springs back."""
        line, moved = (self._robot.limits.difference(to, path[0]) for to in (goal, path))
        progress = np.maximum.accumulate(np.clip(moved @ line / (line @ line), 0.0, 1.0))
        return float(np.abs(moved - np.outer(progress, line)).max())

    def _position(self) -> Array:
        return np.array(self._truth[-1].position)

    def _distance(self, a: Array, b: Array) -> Array:
        return np.abs(self._robot.limits.difference(a, b)).max(axis=-1)


@contextlib.contextmanager
def fault_injector(robot: Robot, settings: Settings, log: IO[bytes]) -> Iterator[FaultInjector]:
    with tempfile.TemporaryDirectory() as scratch, spare_domain() as domain:
        faults_dir = settings.faults_dir or scratch
        graph = processes(replace(settings, mode="live", simulated=True, faults_dir=faults_dir))
        with (
            ProcessGroup(graph, simulation_environment(domain), log) as nodes,
            connected(nodes, domain, settings.namespace) as client,
        ):
            yield FaultInjector(robot, client, nodes)
