"""Runs the whole graph against the simulated arm in lockstep, a stretch at a time."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from armtrim._control.timing import ESTIMATES, MODELS, TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, tick
from armtrim._control.trajectory import Trajectory
from armtrim._errors import ArmtrimError
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot
from armtrim_ros import _topics as topics
from armtrim_ros._client import Client, connected
from armtrim_ros._graph import Settings, processes
from armtrim_ros._messages import NameOrder, seconds, write_motion
from armtrim_ros._network import simulation_environment, spare_domain
from armtrim_ros._recorder import Recorder
from armtrim_ros._supervisor import Supervisor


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
        Supervisor(graph, simulation_environment(domain), output) as supervisor,
        connected(supervisor, domain, settings.namespace) as client,
    ):
        robot = load_robot(settings.robot)
        with contextlib.closing(Simulation(robot, client, bag, supervisor.pids)) as running:
            running.run_until(topics.START_S)
            yield running
