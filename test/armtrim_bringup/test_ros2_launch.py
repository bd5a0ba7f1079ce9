"""The launch files under the real `ros2 launch`."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from numpy.testing import assert_allclose
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from armtrim_ros import topics
from armtrim_ros.client import connected
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.topics import LATCHED
from support import ROOT, armtrim, edit

pytestmark = pytest.mark.skipif(
    shutil.which("ros2") is None, reason="`ros2 launch` comes only with a ROS 2 installation"
)
COMMANDS = "/forward_effort_controller/commands"


class Launch:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def check(self):
        assert self.process.poll() is None, self.output()

    def output(self):
        return self._log.read_text()

    def assert_ends_cleanly(self):
        assert self.process.wait(timeout=120) == 0
        output = self.output()
        assert output.count("has finished cleanly") == output.count("process started") > 0, output
        assert "Traceback" not in output

    def interrupt(self):
        """As Ctrl-C does: every process gets the signal."""
        os.killpg(self.process.pid, signal.SIGINT)
        self.assert_ends_cleanly()


@contextlib.contextmanager
def launched(name, profile, file=None, **arguments):
    """Yields the launch, and a client on the domain of its nodes."""
    log = profile.with_name("launch.txt")
    with spare_domain() as domain, spare_domain() as callers, log.open("wb") as output:
        if name == "arm":
            environment = simulation_environment(domain)
        else:
            environment, arguments["domain"] = simulation_environment(callers), domain
        words = [f"{key}:={value}" for key, value in {"robot": profile, **arguments}.items()]
        process = subprocess.Popen(
            ["ros2", "launch", file or ROOT / "launch" / f"{name}.launch.py", *words],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            launch = Launch(process, log)
            with connected(launch, domain, arguments.get("namespace", "")) as client:
                yield launch, client
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def heard(client, topic):
    messages = []
    client.listen(topic, messages.append, lockstep=False)
    return messages


@pytest.mark.parametrize("arguments", [{}, {"composed": "true", "namespace": "left"}])
def test_the_simulated_arm_follows_a_trajectory(profile, arguments):
    with launched("sim", profile, **arguments) as (launch, client):
        truth, commands = heard(client, topics.TRUTH), heard(client, topics.COMMAND)
        client.wait(
            lambda: sum(command.header.frame_id == "following" for command in commands) > 50,
            "the simulation to enable itself",
        )
        assert client.node.count_publishers(COMMANDS) == 1
        point = JointTrajectoryPoint(positions=[0.3, -0.2], time_from_start=Duration(sec=1))
        client.follow(JointTrajectory(joint_names=["shoulder", "elbow"], points=[point]))
        client.wait(
            lambda: truth and np.allclose(truth[-1].position, point.positions, atol=0.01), "the arm"
        )
        launch.interrupt()


def test_beside_an_arm_the_nodes_start_in_shadow_and_cannot_be_enabled(profile):
    with launched("arm", profile, composed="true", trainer="false") as (launch, client):
        commands = heard(client, topics.COMMAND)
        states = client.node.create_publisher(JointState, "joint_states", 1)
        state = JointState(name=["shoulder", "elbow"], position=[0.0, 0.0], velocity=[0.0, 0.0])

        def publish():
            state.header.stamp = client.node.get_clock().now().to_msg()
            states.publish(state)

        client.node.create_timer(0.01, publish)
        client.wait(lambda: commands, "what it would command")
        assert not client.call(Trigger, "armtrim/enable").success
        assert client.node.count_publishers(COMMANDS) == 0
        launch.interrupt()


def test_a_replay_ends_with_its_log_and_has_no_publisher_of_commands(profile, tmp_path):
    edit(profile, "rate_hz: 500", "rate_hz: 250")
    log, out, direct = (tmp_path / f"{name}.csv" for name in ("log", "nodes", "direct"))
    armtrim("simulate", "--robot", profile, "--seconds", 5, "--out", log)
    with launched("replay", profile, bag=log, out=out) as (launch, client):
        commands = heard(client, topics.COMMAND)
        client.wait(lambda: len(commands) > 100, "what it would command")
        assert client.node.count_publishers(topics.COMMAND.name) == 1
        assert client.node.count_publishers(COMMANDS) == 0
        launch.assert_ends_cleanly()
    armtrim("replay", "--robot", profile, log, "--out", direct)
    assert_allclose(*(np.loadtxt(f, delimiter=",", skiprows=1) for f in (out, direct)), atol=1e-6)


def test_a_mistake_gets_one_message_and_starts_nothing(profile):
    with launched("sim", profile, alternate_s="soon") as (launch, _):
        assert launch.process.wait(timeout=60) != 0
        assert launch.output().count("alternate_s 'soon' should be") == 1
        assert "Traceback" not in launch.output()
        assert "process started" not in launch.output()


CELL = """<launch>
  <executable cmd="sleep 600" name="driver"/>
  <group>
    <push_ros_namespace namespace="left"/>
    <set_remap from="joint_states" to="/driver/states"/>
    <include file="{}"/>
  </group>
</launch>"""


@pytest.fixture
def cell(tmp_path):
    (file := tmp_path / "cell.launch.xml").write_text(CELL.format(ROOT / "launch/arm.launch.py"))
    return file


def test_an_including_launch_file_sets_the_namespace_and_remaps(profile, cell):
    with launched("arm", profile, cell, composed="true", trainer="false") as (_, client):

        def listeners():
            found = client.node.get_subscriptions_info_by_topic("/driver/states")
            return {f"{each.node_namespace}/{each.node_name}" for each in found}

        client.wait(lambda: "/left/armtrim_controller" in listeners(), "the controller")


@pytest.mark.parametrize("refuser", ["launch file", "node"])
def test_a_refusal_leaves_an_including_launch_files_driver_running(profile, cell, refuser):
    edit(profile, "rate_hz", "topics: {description: robot_description}\nrate_hz")
    mode = "lvie" if refuser == "launch file" else "shadow"
    with launched("arm", profile, cell, mode=mode, composed="true") as (launch, client):
        publisher = client.node.create_publisher(String, "/left/robot_description", LATCHED)
        publisher.publish(String(data="<robot"))

        def running():
            ended = re.findall("process has (?:died|finished)", launch.output())
            return launch.output().count("process started") - len(ended)

        client.wait(lambda: "armtrim is not running" in launch.output(), "the refusal")
        client.wait(lambda: running() == 1, "the nodes to end")
        assert launch.output().count("armtrim is not running") == 1
        assert not re.search(r"\[driver-1\]: (?!process started)", launch.output())
