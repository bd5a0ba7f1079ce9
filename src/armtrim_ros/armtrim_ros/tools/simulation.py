"""Runs the whole graph against the simulated arm in lockstep, under a script's control."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.node import Node

from armtrim.errors import ArmtrimError
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim.timing import ESTIMATES, MODELS, TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, tick
from armtrim_ros import topics
from armtrim_ros.bag_writer import BagWriter
from armtrim_ros.cdr import NameOrder, seconds, stamp_of
from armtrim_ros.client import Client, connected
from armtrim_ros.conversions import write_motion
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup


class Simulation:
    """A running graph whose clock stands still between calls to `run_until`.

    A script therefore repeats exactly. The run is recorded to `bag`.

    Attributes:
        client: A client of the graph.
        pids: The id of each of its processes, by name.
    """

    def __init__(self, robot: Robot, client: Client, bag: Path, pids: dict[str, int]) -> None:
        self.client = client
        self.pids = pids
        self._joints = NameOrder(robot.joints)
        self._recorder = _Recorder(client.node, bag, robot)
        self._latest_stamps_s: dict[topics.Topic, float] = {}
        for topic in (topics.ESTIMATES, topics.RESIDUAL_WINDOW):
            client.listen(topic, partial(self._note_stamp, topic), lockstep=True)

    @property
    def time(self) -> float:
        """The simulated time up to which every cycle is in the bag."""
        return self._recorder.time

    def run_until(self, time: float, report: Callable[[float], None] = lambda _: None) -> None:
        """Run to `time`, and return once every node has done all that it can by then.

        `report` is told the simulated time as it advances.

        Raises:
            ArmtrimError: If the controller faults.
        """
        self.client.set("sim", "run_until_s", float(time))
        while self.time < time - TOLERANCE_S:
            self._await_progress()
            status = self.client.status("controller")
            if status.get("fault"):
                raise ArmtrimError(f"the simulated arm is {status['message']}")
            report(self.time)
        self.client.wait(lambda: self._nodes_have_caught_up(time), "the nodes to catch up")

    def follow(self, trajectory: Trajectory, start_s: float) -> None:
        """Send a trajectory that begins at rest at time zero, to begin at `start_s`."""
        knots = trajectory.shifted(start_s).knots
        started_s = self.client.follow(write_motion(self._joints, knots))
        if abs(started_s - start_s) > TOLERANCE_S:
            raise ArmtrimError(f"a motion due at {start_s:g} s started at {started_s:g} s")

    def close(self) -> None:
        """Finish the bag."""
        self._recorder.close()

    def _await_progress(self) -> None:
        before = self.time
        self.client.wait(lambda: self.time > before, "the simulation to advance")

    def _nodes_have_caught_up(self, time: float) -> bool:
        """Return whether the policy, the estimator and the keeper have sent all that is due."""
        window_s = self._latest_stamps_s.get(topics.RESIDUAL_WINDOW)
        estimate_s = self._latest_stamps_s.get(topics.ESTIMATES)
        if window_s is None or estimate_s is None:
            return False
        model_s = float(self.client.status("keeper").get("effective_s", 0))
        last_window_s = (tick(time, WINDOW_S) + WINDOWS_AHEAD) * WINDOW_S
        return (
            window_s > last_window_s - TOLERANCE_S
            and estimate_s > ESTIMATES.effective(time) - TOLERANCE_S
            and model_s > MODELS.effective(time) - TOLERANCE_S
        )

    def _note_stamp(self, topic: topics.Topic, message: Any) -> None:
        self._latest_stamps_s[topic] = seconds(message.header.stamp)


class _Recorder(BagWriter):
    """Records a lockstep run to a bag, on the simulation's clock."""

    def __init__(self, node: Node, path: Path, robot: Robot) -> None:
        every_cycle = (topics.states(robot), topics.REFERENCE, topics.COMMAND)
        others = (
            topics.hardware_command(robot),
            topics.TRAJECTORY,
            topics.ESTIMATES,
            topics.AUTHORITY,
        )
        super().__init__(node, path, every_cycle + others)
        self._latest_stamps_ns = dict.fromkeys(every_cycle, 0)
        for topic in every_cycle + others:
            quality = topic.receiving(lockstep=True)
            record = partial(self._record, topic)
            node.create_subscription(topic.kind, topic.name, record, quality, raw=True)

    @property
    def time(self) -> float:
        """The simulated time up to which every cycle is in the bag."""
        return min(self._latest_stamps_ns.values()) / 1e9

    def _record(self, topic: topics.Topic, content: bytes) -> None:
        if topic in self._latest_stamps_ns:
            sec, nanosec = stamp_of(content)
            stamp_ns = sec * 1_000_000_000 + nanosec
            self._latest_stamps_ns[topic] = stamp_ns
        else:  # it has no stamp, or one that is not its time of sending
            stamp_ns = max(*self._latest_stamps_ns.values(), round(topics.START_S * 1e9))
        self.write(topic, stamp_ns, content)


@contextlib.contextmanager
def simulation(settings: Settings, bag: Path, log: Path) -> Iterator[Simulation]:
    """Start the graph, and yield it paused at its first state. The nodes write to `log`."""
    paused = replace(
        settings,
        mode="live",
        simulated=True,
        clock="lockstep",
        speed=0.0,
        run_until_s=topics.START_S,
    )
    graph = processes(paused)
    with (
        spare_domain() as domain,
        log.open("wb") as output,
        ProcessGroup(graph, simulation_environment(domain), output) as nodes,
        connected(nodes, domain, settings.namespace) as client,
    ):
        robot = load_robot(settings.robot)
        with contextlib.closing(Simulation(robot, client, bag, nodes.pids)) as running:
            running.run_until(topics.START_S)
            yield running
