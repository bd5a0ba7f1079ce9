"""The commands of docs/tutorial.md, taken from the page, against the simulated arm in lockstep."""

import contextlib
import io
import json
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from concurrent import futures
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from rclpy.action import ActionClient
from std_srvs.srv import Trigger

from armtrim import ArmtrimError, load_robot
from armtrim.arrays import rms
from armtrim.logs.read import read_log
from armtrim.reference.random_motions import random_trajectory
from armtrim_cli.main import app
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, seconds
from armtrim_ros.client import connected
from armtrim_ros.conversions import write_motion
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.tools.simulation import Simulation
from graph_support import in_one_process
from policies import shrink_training
from support import ROOT, edit, use_path, write_two_link

SHORTER = {"check": ["--seconds", "0.5"], "train": ["--steps", "5"], "excite": ["--seconds", "12"]}


def steps_of_the_page():
    """Each numbered step's blocks, as lists of commands."""
    page = (ROOT / "docs" / "tutorial.md").read_text()
    return {
        title: [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", text, re.S)]
        for title, text in re.findall(r"^## \d+\. (.*?)\n(.*?)(?=^## )", page, re.S | re.M)
    }


def write_torque_arm(folder):
    gains = "gains: {kp: [400, 300], kd: [45, 35], ki: [400, 300]}"
    command = "kind: trajectory, interface: effort, robot_adds_gravity: false"
    profile = use_path(write_two_link(folder), command, gains)
    edit(profile, "rate_hz: 500", "rate_hz: 100")
    edit(profile, "allow_effort: true", "state_timeout_s: 5")


def write_servo_arm(folder):
    (profile := folder / "robot.yaml").write_text((ROOT / "config" / "so101.yaml").read_text())
    edit(profile, "../urdf", str(ROOT / "urdf"))
    edit(profile, "topics:\n  description: robot_description\n", "")
    edit(profile, "state_timeout_s: 0.2", "state_timeout_s: 5")


class Cell:
    """The user's terminals, and the arm."""

    def __init__(self, stack, monkeypatch):
        self.robot, self.steps = load_robot("robot.yaml"), steps_of_the_page()
        self._stack, self._monkeypatch = stack, monkeypatch
        # A fresh one for each start, so that nothing of the last graph lingers.
        self._domains = [stack.enter_context(spare_domain()) for _ in range(3)]
        self._graph, self._settings = stack.enter_context(contextlib.ExitStack()), None
        monkeypatch.setattr("armtrim_cli.commands.run.run_graph", self.start)

    def start(self, settings):
        from control_msgs.action import FollowJointTrajectory

        if settings == self._settings:
            return
        self._graph.close()
        self._settings, enter = settings, self._graph.enter_context
        paused = {"clock": "lockstep", "speed": 0.0, "run_until_s": topics.START_S}
        graph = in_one_process(processes(replace(settings, simulated=True, **paused)))
        domain = self._domains.pop()
        self._monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        log = enter(Path("nodes.log").open("ab"))  # noqa: SIM115
        supervisor = enter(ProcessGroup(graph, simulation_environment(domain), log))
        self.client = enter(connected(supervisor, domain))
        self.running = Simulation(self.robot, self.client, Path(f"bag{domain}"), {})
        self._graph.callback(self.running.close)
        # A server drops its answer to a client that it has not yet met.
        name, self._goal = "armtrim/follow_joint_trajectory", FollowJointTrajectory.Goal
        self._action = ActionClient(self.client.node, FollowJointTrajectory, name)
        self._graph.callback(self._action.destroy)
        self._states, self._targets = [], []
        self.client.listen(topics.STATES, self._states.append, lockstep=True)
        self.client.listen(topics.REFERENCE, self._targets.append, lockstep=True)
        self.running.run_until(topics.START_S)
        self.client.call(Trigger, "armtrim/disable")  # unlike hardware, a simulation enables itself
        self.run(0.6)

    @property
    def mode(self):
        return self._targets[-1].header.frame_id

    @property
    def pose(self):
        return np.array(self._states[-1].position)

    def run(self, duration_s):
        self.running.run_until(end_s := round(self.running.time + duration_s, 1))
        for heard in (self._states, self._targets):
            self.client.wait(lambda h=heard: seconds(h[-1].header.stamp) > end_s - 1e-3, "data")

    def motion(self, duration_s, seed):
        knots = random_trajectory(self.robot, np.random.default_rng(seed), duration_s).knots
        message = write_motion(NameOrder(self.robot.joints), knots)
        message.points = message.points[1:]
        return message

    def move(self, duration_s, seed):
        """Returns the tracking error."""
        first = len(self._states)
        self.client.follow(self.motion(duration_s, seed))
        self.run(duration_s + 0.5)
        return self.error_since(first)

    def move_by_the_stock_controller(self, duration_s, seed):
        topic = topics.stock_command(self.robot)
        publisher = self.client.node.create_publisher(topic.kind, topic.name, topic.sending(True))
        publisher.publish(self.motion(duration_s, seed))
        self.client.wait(lambda: publisher.get_subscription_count() == 2, "the arm and the bag")
        self.run(duration_s + 0.5)

    def move_as_moveit_does(self, duration_s, seed):
        action, first = self._action, len(self._states)
        self.client.wait(action.server_is_ready, "the action server")
        goal = self._goal(trajectory=self.motion(duration_s, seed))
        self.client.wait((sent := action.send_goal_async(goal)).done, "the goal's acceptance")
        result = sent.result().get_result_async()
        self._await_listener("reference", "/joint_states")  # it reads them only during a goal
        self.run(duration_s + 0.5)
        error = self.error_since(first)
        while not result.done():  # the server ends any goal 2 s after its motion
            self.run(0.1)
        assert result.result().result.error_string == "reached the goal"
        return error

    def error_since(self, first):
        pairs = zip(self._targets[first:], self._states[first:], strict=True)
        return rms(np.array([np.subtract(a.position, b.position) for a, b in pairs]))

    @contextlib.contextmanager
    def recording(self, command):
        recorder = self.type(command)
        yield
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(300) == 0
        self.client.wait(lambda: not self._listens("listener", "/armtrim/authority"), "its end")

    def do(self, step):
        """Run the step's next block. Returns what each command said."""
        return [self.type(command) for command in self.steps[step].pop(0)]

    def type(self, command):
        match command.split():
            case ["ros2", "service", "call", name, "std_srvs/srv/Trigger"]:
                answer = self.client.call(Trigger, name)
                self.run(0.2)
                return answer.message
            case ["ros2", "param", "set", node, name, value]:
                return self.client.set(node.removeprefix("/armtrim_"), name, json.loads(value))
            case ["armtrim", "run", *options]:
                return app(["run", *options], standalone_mode=False)
            case ["armtrim", "record", *options]:
                return self._record(options)
            case ["armtrim", "excite" | "move" as name, *options]:
                return self._beside_the_arm(name, options)
            case ["armtrim", "check", *options]:
                with futures.ThreadPoolExecutor(1) as pool:
                    checking = pool.submit(self._armtrim, "check", options)
                    while futures.wait([checking], 0.1).not_done:
                        self.run(0.1)
                return checking.result()
            case ["armtrim", name, *options]:
                return self._armtrim(name, options)
        raise AssertionError(f"the test cannot run: {command}")

    def _armtrim(self, name, options):
        failure = None
        try:
            with contextlib.redirect_stdout(output := io.StringIO()):
                app([name, *options, *SHORTER.get(name, []), "--json"], standalone_mode=False)
        except ArmtrimError as error:
            failure = str(error)
        assert output.getvalue(), failure
        return {**json.loads(output.getvalue()), "failure": failure}

    def _beside_the_arm(self, name, options):
        """Run a command in a process of its own, and answer its question with a yes."""
        Path("answer").write_text("yes\n")
        words = [name, *options, *SHORTER.get(name, []), "--json"]
        command = [Path(sys.executable).with_name("armtrim"), *words]
        with Path("answer").open() as typed:
            process = subprocess.Popen(command, stdin=typed, stdout=subprocess.PIPE)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        while process.poll() is None:
            playing = self._listens("reference", "/joint_states")
            self.run(0.1)
            if not playing:  # the recording should hold little but the motion
                time.sleep(0.3)
        result = json.load(process.stdout)
        assert process.returncode == 0, result
        return result

    def _record(self, options):
        command = [Path(sys.executable).with_name("armtrim"), "record", *options]
        recorder = self._stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
        self._stack.callback(recorder.kill)
        said = b""
        while b"Recording" not in said:  # a short motion would be over before it has met the arm
            self.run(0.1)
            if select.select([recorder.stderr], [], [], 0.1)[0]:
                said += (more := recorder.stderr.read1())
                assert more, said
        return recorder

    def _await_listener(self, node, topic):
        self.client.wait(partial(self._listens, node, topic), node)

    def _listens(self, node, topic):
        listeners = self.client.node.get_subscriptions_info_by_topic(topic)
        return f"armtrim_{node}" in [listener.node_name for listener in listeners]


@pytest.fixture
def cell(request, interfaces, tmp_path, monkeypatch):
    request.param(tmp_path)
    monkeypatch.chdir(tmp_path)
    shrink_training(monkeypatch)
    with contextlib.ExitStack() as stack:
        yield Cell(stack, monkeypatch)
    assert "Traceback" not in (tmp_path / "nodes.log").read_text()


@pytest.mark.parametrize(
    ("cell", "takes_positions"),
    [(write_torque_arm, False), (write_servo_arm, True)],
    ids=["torque", "servo"],
    indirect=["cell"],
)
def test_the_first_week(cell, takes_positions):
    # The simulated driver steps only beside a controller node, so an idle one runs from the start.
    cell.start(Settings("robot.yaml", mode="live", promotion="manual"))
    (check,) = cell.steps["Check"].pop(0)
    for _ in range(10):  # it listens for 0.5 s, in which a busy computer may starve the arm
        levels = {(found["subject"], found["level"]) for found in cell.type(check)["findings"]}
        if ("rate", "ok") in levels:
            break
    assert {subject for subject, level in levels if level == "error"} == {"command"}
    assert {("joints", "ok"), ("rate", "ok"), ("publishers", "ok")} <= levels

    excite, start, (record, move), (record_only,) = cell.steps.pop("Record")
    with cell.recording(record_only):
        cell.move_by_the_stock_controller(2.0, seed=0)
    assert cell.mode == "idle"
    if takes_positions:  # the simulated controller publishes no state
        assert read_log(Path("motion"), cell.robot).target is None
    shutil.rmtree("motion")
    cell.run(3.0)  # the stock controller's integral is still taking up the sag
    answers = [cell.type(command) for command in (*excite, *start)]
    assert answers[-1] == "following the reference"
    with cell.recording(record):
        assert cell.type(move)["duration_s"] == 12
    assert cell.mode == "following"

    (identified,) = cell.do("Identify")
    assert Path(identified["report"]) == Path("my_arm/reports/0001.html")
    (trained,) = cell.do("Train")
    assert trained["version"] == 2
    in_use = 2 if trained["activated"] else 1

    launch, status = cell.steps["Shadow"].pop(0)
    cell.type(launch)
    for _ in range(10):  # it listens for 3 s, in which a busy computer may starve the nodes
        shown = {row["node"]: row["message"] for row in cell.type(status)["nodes"]}
        if shown.get("/armtrim_controller", "never heard") != "never heard":
            break
    assert shown["/armtrim_controller"] == "shadow: sends no command"
    assert cell.client.node.count_publishers(topics.hardware_command(cell.robot).name) == 0

    launch, enable = cell.steps["Enable"].pop(0)
    cell.type(launch)
    mode, pose = cell.mode, cell.pose
    assert (mode, cell.type(enable)) == ("idle", "following the reference")
    cell.run(1.0)
    assert np.abs(cell.pose - pose).max() < 0.02
    with_a_quarter = cell.move(4.0, seed=1)
    cell.do("Enable")
    cell.run(1.0)
    with_all = cell.move_as_moveit_does(4.0, seed=1)
    assert with_all < with_a_quarter / 1.5

    cell.client.set("sim", "worn", True)
    cell.do("Adapt")
    train, promote = cell.steps["Adapt"].pop(0)
    for seed, duration_s in enumerate((8.0, 5.0, 8.0, 9.0), start=2):  # the page's half minute
        cell.move(duration_s, seed)
        if not (answer := cell.type(train)).startswith("no candidate"):
            break
    assert answer.startswith("sent the keeper a candidate")
    cell.client.wait(lambda: "armtrim/promote" in cell.client.status("keeper")["message"], "it")
    learned = int(re.match(r"promoted (\d+)", cell.type(promote))[1])
    cell.run(1.0)

    listed = cell.do("Roll back")[-1]["versions"]
    states = {entry["version"]: entry["state"] for entry in listed}
    assert (states[in_use], states[learned]) == ("active", "unused")
    cell.do("Roll back")
    cell.run(1.0)
    assert cell.mode != "following"

    compare = cell.steps["Replay"][0][-1]
    assert cell.do("Replay")[-1]["matches"]
    cell.type(f"armtrim promote --model my_arm --version {learned}")
    assert cell.type(compare)["failure"] == "the replay differs from stored.csv"
    assert not any(cell.steps.values())
