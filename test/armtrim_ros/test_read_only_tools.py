"""check, status and the robot description, against a mock driver under a namespace."""

import json
import subprocess
import sys

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String

from armtrim import ArmtrimError, InputError, load_robot
from armtrim_ros import robot_description
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import spare_domain
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.read_only_client import read_only_client
from armtrim_ros.topics import LATCHED
from support import TWO_LINK_URDF, edit

PATIENCE_S = 120


@pytest.fixture
def driver(monkeypatch, profile):
    edit(profile, "/forward_effort_controller/", "forward/")
    edit(profile, "rate_hz: 500", "rate_hz: 50\ntopics: {description: robot_description}")
    with spare_domain() as domain:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        with read_only_client("mock", "left") as client:
            yield client


def describe(driver, urdf):
    publisher = driver.node.create_publisher(String, "robot_description", LATCHED)
    publisher.publish(String(data=urdf))


def run_beside(driver, tmp_path, *arguments):
    program = f"from armtrim_ros import read_only_client as c; c.DISCOVERY_S = {PATIENCE_S}\n"
    program += "from armtrim_cli.main import main; main()"
    with (tmp_path / "out.json").open("w+") as out:
        command = subprocess.Popen([sys.executable, "-c", program, *arguments], stdout=out)
        try:
            assert driver.wait(PATIENCE_S, lambda: command.poll() is not None)
        finally:
            command.kill()
        out.seek(0)
        return command.returncode, json.load(out)


def test_check_finds_a_drivers_faults_and_offers_no_command(driver, profile, tmp_path):
    node, offered = driver.node, set()
    controller = Node("forward", namespace="left", context=node.context)
    controller.declare_parameter("joints", ["elbow", "shoulder"])
    controller.create_subscription(Float64MultiArray, "~/commands", lambda _: None, 1)
    driver.executor.add_node(controller)
    states = node.create_publisher(JointState, "joint_states", 1)
    describe(driver, TWO_LINK_URDF)

    def publish():
        amperes = [0.0, -0.2943, -1.8639]
        state = JointState(name=["finger", "elbow", "shoulder"], effort=amperes)
        state.position = state.velocity = [0.0] * 3
        state.header.stamp = node.get_clock().now().to_msg()
        states.publish(state)
        for topic, _ in node.get_topic_names_and_types():
            ends = node.get_publishers_info_by_topic(topic)
            offered.update(topic for end in ends if "armtrim_check" in end.node_name)

    node.create_timer(0.02, publish)
    options = ("--robot", str(profile), "--namespace", "left", "--json")
    status, result = run_beside(driver, tmp_path, "check", *options)
    found = {finding["subject"]: finding for finding in result["findings"]}
    assert (status, result["passed"]) == (1, False)
    assert {found[key]["level"] for key in ("joints", "description", "command")} == {"ok"}
    assert "about 10" in found["effort"]["fix"]
    assert "in the order elbow, shoulder" in found["settings"]["message"]
    assert offered == {"/parameter_events"}  # which rclpy gives every node
    driver.executor.remove_node(controller)
    controller.destroy_node()


def test_status_shows_who_reports_and_who_does_not(driver, tmp_path):
    publisher = driver.node.create_publisher(DiagnosticArray, "/diagnostics", 10)
    report = DiagnosticArray(status=[DiagnosticStatus(name="/left/armtrim_policy", message="[b]")])
    driver.node.create_timer(0.1, lambda: publisher.publish(report))
    status, result = run_beside(driver, tmp_path, "status", "--json")
    found = {row["node"]: row["message"] for row in result["nodes"]}
    assert status == 1
    assert (found["/left/armtrim_policy"], found["/left/armtrim_controller"]) == (
        "[b]",
        "never heard",
    )


def test_the_published_urdf_replaces_the_file(driver, profile, monkeypatch):
    monkeypatch.setattr(robot_description, "PATIENCE_S", PATIENCE_S)
    describe(driver, TWO_LINK_URDF.replace('value="2"', 'value="3"'))
    robot = robot_description.as_described(driver.node, load_robot(profile), live=True)
    assert [body.inertia[0] for body in robot.bodies] == [4, 3]


def test_a_published_urdf_that_is_broken_is_refused_even_in_shadow(driver, profile, monkeypatch):
    monkeypatch.setattr(robot_description, "PATIENCE_S", PATIENCE_S)
    describe(driver, TWO_LINK_URDF[:200])
    with pytest.raises(InputError, match=r"/left/robot_description:\d+: is not valid XML"):
        robot_description.as_described(driver.node, load_robot(profile), live=False)


@pytest.mark.parametrize("name", ["reference", "trainer"])
def test_without_a_published_urdf_only_live_hardware_refuses(driver, profile, monkeypatch, name):
    monkeypatch.setattr(robot_description, "PATIENCE_S", 0.1)

    def start(**settings):
        (process,) = (p for p in processes(Settings(str(profile), **settings)) if p.name == name)
        arguments = ["--ros-args", *process.ros_arguments]
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
        try:
            return ArmNode(name).robot.name
        finally:
            rclpy.shutdown()

    assert start(mode="shadow") == start(mode="live", simulated=True) == "two_link"
    with pytest.raises(ArmtrimError, match=r"no URDF came on /robot_description.*live mode needs"):
        start(mode="live")
