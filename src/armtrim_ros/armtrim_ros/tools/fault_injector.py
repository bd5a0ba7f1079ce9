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
from armtrim.control.supervisor import Mode, State
from armtrim.errors import ArmtrimError, InputError
from armtrim.reference.trajectory import PEAK_SPEED
from armtrim.robot.robot import Robot
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, seconds
from armtrim_ros.client import Client, connected
from armtrim_ros.conversions import write_trajectory
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.tools.drills import Drill, Duty, our_processes

# The first joint's motion, which reaches 1 rad/s where the fault is injected.
SPAN_RAD = 1.6
MOVE_S = 3.0
WATCH_S = 2.0
AFTER_RESUME_S = 1.0
ATTEMPTS = 5
ENABLE_TRIES = 150
IN_TIME_S = 0.04  # the controller must have been following this near to the fault
MIN_SPEED_FRACTION = 0.6  # of the planned speed, which the arm must truly have had by then
SPEED_SPAN_S = 0.06
OTHER_CAUSE = "stopped for another cause"

# What a stop is judged by.
MAX_STOP_S = 1.2  # left alone, the motion would go on for 1.5 s
MAX_TRAVEL_FRACTION = 0.85  # of the way that was left
STILL_RAD = 0.02  # a hobby servo's backlash
OFF_PATH_RAD = 0.1


@dataclass(frozen=True)
class Outcome:
    """The result of one drill.

    Attributes:
        name: The drill's name.
        passed: Whether all that the drill demands happened.
        stop_s: How long after the fault the arm came to rest.
        travel_rad: The farthest that any joint moved after the fault.
        detail: What failed, and what the nodes said.
    """

    name: str
    passed: bool
    stop_s: float
    travel_rad: float
    detail: str


class FaultInjector:
    """Moves the simulated arm, injects a drill's fault halfway, and judges the true motion."""

    def __init__(self, robot: Robot, client: Client, nodes: ProcessGroup) -> None:
        self._robot = robot
        self._drive = robot.drive
        self._client = client
        self._nodes = nodes
        self._truth: list[JointState] = []
        self._remarks: list[str] = []
        self._followed_until_s = 0.0
        self._planned_speed = 0.0  # of the first joint, halfway
        client.listen(topics.TRUTH, self._truth.append, lockstep=False)
        client.listen(topics.COMMAND, self._on_command, lockstep=False)

    @property
    def active_controller(self) -> str:
        """Which of the simulated arm's controllers has it: "ours" or "stock"."""
        return self._truth[-1].header.frame_id

    def call(self, service: str) -> Any:
        """Call the trigger service armtrim/<service>, and return its answer."""
        return self._client.call(Trigger, f"armtrim/{service}")

    def send_signal(self, process: str, number: signal.Signals) -> None:
        """Send a signal to one of the graph's processes."""
        self._nodes.send(process, number)

    def set_fault(self, fault: str) -> None:
        """Give the simulated arm a fault, or end it with an empty name."""
        self._client.set("sim", "fault", fault)

    def run(self, drill: Drill) -> Outcome:
        """Run one drill.

        A stall of this computer also stops the arm, so a motion that must go on gets two tries.
        So does an arm that was stopped by another fault than the drill's.
        """
        first = self._attempt(drill)
        if first.passed or (drill.stops and OTHER_CAUSE not in first.detail):
            return first
        second = self._attempt(drill)
        return replace(second, detail=f"{second.detail} (second try; the first {first.detail})")

    def _attempt(self, drill: Drill) -> Outcome:
        # An arm that a stall stopped before the fault came proves nothing, so it goes again.
        for _ in range(ATTEMPTS):
            self._restart_and_enable()
            goal = self._move_halfway()
            if goal is not None and self._inject(drill):
                return self._judge(drill, goal)
        message = self._client.status("controller")["message"]
        raise ArmtrimError(f"this computer is too busy to run the arm: it is {message}")

    def _restart_and_enable(self) -> None:
        """Start the nodes that a drill ended. If they do not rejoin the others, start all anew."""
        refusal = self._try_to_enable()
        if refusal:
            self._remarks.append(f"all nodes were restarted first, because {refusal}")
            for process in our_processes(self._drive):
                self.send_signal(process, signal.SIGINT)
            self._client.wait(self._only_the_arm_runs, "the nodes to exit")
            refusal = self._try_to_enable()
            if refusal:
                raise ArmtrimError(f"the controller keeps refusing armtrim/enable: {refusal}")
        self.set_fault("")  # so that no fault has to wait for discovery
        self._wait(0.2)

    def _try_to_enable(self) -> str:
        """Start the missing nodes and enable the arm. Return why the controller refuses, if so."""
        stopped = set(self._nodes.pids) - set(self._nodes.running)
        self._client.forget(stopped)
        self._nodes.start_missing()
        self._client.wait(self._all_report, "the nodes")
        if stopped:
            self._wait(1.0)  # for the newcomers' discovery to end
        for _ in range(ENABLE_TRIES):
            self._wait(0.1)
            answer = self.call("enable")
            if answer.success:
                return ""
        return answer.message

    def _move_halfway(self) -> Array | None:
        """Start a motion, and return its goal at peak speed. Return None if the arm stopped."""
        limits = self._robot.limits
        start = self._position()
        goal = self._goal_from(start)
        distance = np.abs(limits.difference(goal, start))
        duration_s = max(MOVE_S, np.max(1.2 * PEAK_SPEED * distance / limits.velocity))
        self._planned_speed = PEAK_SPEED * distance[0] / duration_s
        joints = NameOrder(self._robot.joints)
        message = write_trajectory(
            joints, np.array([0, duration_s]), positions=np.array([goal, goal])
        )
        del message.points[0]  # a zero stamp and one point: from where the arm is, starting now
        try:
            self._client.follow(message)
        except InputError:
            return None

        def is_halfway() -> bool:
            return abs(limits.difference(goal, self._position())[0]) < distance[0] / 2

        self._client.wait(lambda: is_halfway() or not self._is_following(), "the arm to move")
        return goal if self._is_following() else None

    def _goal_from(self, start: Array) -> Array:
        """Return a goal that swings the first joint toward home, and the others a little."""
        limits = self._robot.limits
        home = self._robot.home
        span = min(SPAN_RAD, 0.42 * (limits.upper - limits.lower)[0])
        side = -1.0 if limits.difference(start, home)[0] > 0 else 1.0
        goal = np.append(start[0] + side * span, home[1:] + 0.1 * side * span)
        return np.clip(goal, limits.lower + 0.05, limits.upper - 0.05)

    def _inject(self, drill: Drill) -> bool:
        """Inject the fault and watch. Return whether it met an arm that was being driven."""
        if self._first_joint_speed() < MIN_SPEED_FRACTION * self._planned_speed:
            return False
        del self._truth[:-1]
        injected_s = self._time()
        drill.inject(self)
        self._wait(WATCH_S)
        if drill.by_hand:
            del self._truth[:-1]
        if drill.resume:
            drill.resume(self)
            self._wait(AFTER_RESUME_S)
        return self._followed_until_s >= injected_s - IN_TIME_S

    def _judge(self, drill: Drill, goal: Array) -> Outcome:
        time = np.array([seconds(message.header.stamp) for message in self._truth])
        path = np.array([message.position for message in self._truth])
        moving = np.flatnonzero(self._distance(path, path[-1]) > STILL_RAD)
        stop_s = float(time[moving[-1] + 1] - time[0]) if len(moving) else 0.0
        travel_rad = float(self._distance(path, path[0]).max())
        if drill.stops:
            failures = self._failures_to_stop(drill, path, goal, stop_s, travel_rad)
        else:
            failures = self._failures_to_go_on(path, goal)
        failures += [f"did not {duty.value}" for duty in drill.duties if not self._did(duty)]

        reporter = "guard" if drill.name == "kill_controller" else "controller"
        report = self._client.status(reporter)["message"] if reporter in self._nodes.running else ""
        detail = "; ".join([*failures, report, *self._remarks])
        self._remarks = []
        return Outcome(drill.name, not failures, stop_s, travel_rad, detail)

    def _failures_to_stop(
        self, drill: Drill, path: Array, goal: Array, stop_s: float, travel_rad: float
    ) -> list[str]:
        way_left_rad = self._distance(goal, path[0])
        max_travel_rad = 2 * STILL_RAD if drill.by_hand else MAX_TRAVEL_FRACTION * way_left_rad
        failures = []
        if drill.prompt and stop_s > MAX_STOP_S:
            failures.append("was slow to stop")
        if drill.prompt and travel_rad > max_travel_rad:
            failures.append("went too far")
        if drill.latches and not self._has_fault():
            failures.append("latched no fault")
        elif drill.latches and self._fault_code() not in [code.value for code in drill.codes]:
            failures.append(OTHER_CAUSE)
        if not drill.by_hand and self._off_path(path, goal) > OFF_PATH_RAD:
            failures.append("left its path")
        return failures

    def _failures_to_go_on(self, path: Array, goal: Array) -> list[str]:
        failures = []
        if self._distance(goal, path[-1]) > self._drive.safety.max_error_rad / 3:
            failures.append("did not reach its goal")
        if self._has_fault():
            failures.append("faulted")
        return failures

    def _did(self, duty: Duty) -> bool:
        if duty is Duty.HAND_BACK:
            return not self._drive.safety.stock_controller or self.active_controller == "stock"
        if duty is Duty.REPORT_REFUSAL:
            return self._client.status("controller").get("state") == State.STRANDED.value
        return self._only_the_arm_runs()

    def _off_path(self, path: Array, goal: Array) -> float:
        """Return how far the arm left the line to its goal, as when it drops or springs back."""
        line = self._robot.limits.difference(goal, path[0])
        moved = self._robot.limits.difference(path, path[0])
        progress = np.maximum.accumulate(np.clip(moved @ line / (line @ line), 0.0, 1.0))
        return float(np.abs(moved - np.outer(progress, line)).max())

    def _on_command(self, message: JointState) -> None:
        if message.header.frame_id == Mode.FOLLOWING.value:
            self._followed_until_s = seconds(message.header.stamp)

    def _is_following(self) -> bool:
        return self._client.status("controller").get("mode") == Mode.FOLLOWING.value

    def _has_fault(self) -> bool:
        return bool(self._fault_code())

    def _fault_code(self) -> str:
        return self._client.status("controller").get("fault", "")

    def _first_joint_speed(self) -> float:
        """Return the first joint's true speed over the last `SPEED_SPAN_S`."""
        now_s = self._time()
        for message in reversed(self._truth):
            elapsed_s = now_s - seconds(message.header.stamp)
            if elapsed_s >= SPEED_SPAN_S:
                moved = self._robot.limits.difference(self._position(), np.array(message.position))
                return abs(moved[0]) / elapsed_s
        return 0.0

    def _all_report(self) -> bool:
        return bool(self._truth) and all(self._client.status(name) for name in self._nodes.pids)

    def _only_the_arm_runs(self) -> bool:
        return self._nodes.running == ["sim"]

    def _wait(self, duration_s: float) -> None:
        end_s = self._time() + duration_s
        self._client.wait(lambda: self._time() >= end_s, "the simulation")

    def _time(self) -> float:
        return seconds(self._truth[-1].header.stamp)

    def _position(self) -> Array:
        return np.array(self._truth[-1].position)

    def _distance(self, a: Array, b: Array) -> Array:
        return np.abs(self._robot.limits.difference(a, b)).max(axis=-1)


@contextlib.contextmanager
def fault_injector(robot: Robot, settings: Settings, log: IO[bytes]) -> Iterator[FaultInjector]:
    """Start a live graph on a simulated arm, and yield its injector. The nodes write to `log`."""
    with tempfile.TemporaryDirectory() as scratch, spare_domain() as domain:
        faults_dir = settings.faults_dir or scratch
        graph = processes(replace(settings, mode="live", simulated=True, faults_dir=faults_dir))
        with (
            ProcessGroup(graph, simulation_environment(domain), log) as nodes,
            connected(nodes, domain, settings.namespace) as client,
        ):
            yield FaultInjector(robot, client, nodes)
