"""Runs the whole graph against the simulated arm in lockstep, a stretch at a time."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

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

# MERGED: Records a lockstep run to an MCAP bag, on the simulation's clock.


class Recorder(BagWriter):
    def __init__(self, node: Node, path: Path, robot: Robot) -> None:
        every_cycle = (topics.states(robot), topics.REFERENCE, topics.COMMAND)
        more = (
            topics.hardware_command(robot),
            topics.TRAJECTORY,
            topics.ESTIMATES,
            topics.AUTHORITY,
        )
        super().__init__(node, path, every_cycle + more)
        self._stamps_ns = dict.fromkeys(every_cycle, 0)
        for topic in every_cycle + more:
            keep = partial(self._keep, topic)
            node.create_subscription(topic.kind, topic.name, keep, topic.receiving(True), raw=True)

    @property
    def time(self) -> float:
        """Every cycle up to this one is in the bag."""
        return min(self._stamps_ns.values()) / 1e9

    def _keep(self, topic: topics.Topic, content: bytes) -> None:
        if topic in self._stamps_ns:
            whole, nano = stamp_of(content)
            stamp_ns = self._stamps_ns[topic] = whole * 1_000_000_000 + nano
        else:
            stamp_ns = max(*self._stamps_ns.values(), round(topics.START_S * 1e9))
        self.write(topic, stamp_ns, content)


class Simulation:
    """The clock stands still between calls to `run_until`, so a script repeats exactly."""

    def __init__(self, robot: Robot, client: Client, bag: Path, pids: dict[str, int]) -> None:
        self.client, self.pids = client, pids
        self._joints = NameOrder(robot.joints)
        self._recorder = Recorder(client.node, bag, robot)
        self._stamps = {topics.ESTIMATES: -math.inf, topics.RESIDUAL_WINDOW: -math.inf}
        for topic in self._stamps:
            client.listen(topic, self._stamp_keeper(topic), lockstep=True)

    @property
    def time(self) -> float:
        return self._recorder.time

    def run_until(self, time: float, report: Callable[[float], None] = lambda _: None) -> None:
        """Returns once every node has done all that it can before the clock moves on."""
        self.client.set("sim", "run_until_s", float(time))
        while self.time < time - TOLERANCE_S:
            self._await_progress()
            if "fault" in (status := self.client.status("controller")).get("message", ""):
                raise ArmtrimError(f"the simulated arm is {status['message']}")
            report(self.time)
        self.client.wait(lambda: self._settled(time), "the nodes to catch up")

    def follow(self, trajectory: Trajectory, start_s: float) -> None:
        """Send a trajectory that begins at rest at time zero, to begin at `start_s`."""
        knots = trajectory.shifted(start_s).knots
        started_s = self.client.follow(write_motion(self._joints, knots))
        if abs(started_s - start_s) > TOLERANCE_S:
            raise ArmtrimError(f"a motion due at {start_s:g} s started at {started_s:g} s")

    def close(self) -> None:
        self._recorder.close()

    def _await_progress(self) -> None:
        before = self.time
        self.client.wait(lambda: self.time > before, "the simulation to advance")

    def _settled(self, time: float) -> bool:
        reached = (
            (
                self._stamps[topics.RESIDUAL_WINDOW],
                (tick(time, WINDOW_S) + WINDOWS_AHEAD) * WINDOW_S,
            ),
            (self._stamps[topics.ESTIMATES], ESTIMATES.effective(time)),
            (float(self.client.status("keeper").get("effective_s", 0)), MODELS.effective(time)),
        )
        return all(stamp > due - TOLERANCE_S for stamp, due in reached)

    def _stamp_keeper(self, topic: topics.Topic) -> Callable:
        return lambda message: self._stamps.update({topic: seconds(message.header.stamp)})


@contextlib.contextmanager
def simulation(settings: Settings, bag: Path, log: Path) -> Iterator[Simulation]:
    """The graph, paused at its first state. The nodes' output goes to `log`."""
    paused = replace(settings, clock="lockstep", speed=0.0, run_until_s=topics.START_S)
    graph = processes(replace(paused, mode="live", simulated=True))
    with (
        spare_domain() as domain,
        log.open("wb") as output,
        ProcessGroup(graph, simulation_environment(domain), output) as supervisor,
        connected(supervisor, domain, settings.namespace) as client,
    ):
        robot = load_robot(settings.robot)
        with contextlib.closing(Simulation(robot, client, bag, supervisor.pids)) as running:
            running.run_until(topics.START_S)
            yield running
