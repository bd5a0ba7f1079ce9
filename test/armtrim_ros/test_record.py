"""`armtrim record` beside a stock trajectory controller, whose reference is the log's target."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from armtrim.logs.read import read_recording
from armtrim_ros.cdr import stamp_at
from armtrim_ros.network import spare_domain
from armtrim_ros.read_only_client import read_only_client
from armtrim_ros.topics import LATCHED
from support import edit, read_topic

PATIENCE_S = 300
JOINTS = ["shoulder", "elbow"]


@pytest.mark.usefixtures("interfaces")
def test_the_stock_controller_of_this_arm_is_recorded_and_no_other(tmp_path, monkeypatch):
    from control_msgs.msg import JointTrajectoryControllerState as StockState

    bag, stamps = tmp_path / "bag", []
    command = [Path(sys.executable).with_name("armtrim"), "record", "--namespace", "left"]
    with spare_domain() as domain:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        with (
            read_only_client("mock", "left") as driver,
            subprocess.Popen([*command, "--out", bag]) as recorder,
        ):
            states = driver.node.create_publisher(JointState, "joint_states", 1)
            other, stock = (
                driver.node.create_publisher(StockState, f"/{side}/stock/controller_state", 1)
                for side in ("left_too", "left")
            )

            def publish():
                stamps.append(time := 100 + 0.01 * len(stamps))
                state = JointState(name=JOINTS, position=[time - 100, 0.0])
                wanted = StockState(joint_names=JOINTS)
                wanted.reference.positions = [time - 100, 0.25]
                state.header.stamp = wanted.header.stamp = stamp_at(time)
                for publisher, message in ((states, state), (stock, wanted), (other, wanted)):
                    publisher.publish(message)

            try:
                assert driver.wait(PATIENCE_S, states.get_subscription_count)
                driver.node.create_timer(0.01, publish)
                assert driver.wait(PATIENCE_S, stock.get_subscription_count)
                enough = len(stamps) + 100
                assert driver.wait(PATIENCE_S, lambda: len(stamps) > enough)
                assert other.get_subscription_count() == 0
            finally:
                recorder.send_signal(signal.SIGINT)
    assert recorder.returncode == 0
    time, target = read_topic(bag, "/left/stock/controller_state", "reference.positions")
    assert len(time) > 1
    assert_allclose(target, np.c_[time - 100, np.full(len(time), 0.25)], atol=1e-6)


@pytest.mark.parametrize("options", [(), ("--robot", "fr3")], ids=["no robot", "fr3"])
def test_a_frankas_source_and_its_latched_description_are_recorded(tmp_path, monkeypatch, options):
    bag = tmp_path / "bag"
    command = [Path(sys.executable).with_name("armtrim"), "record", "--out", bag, *options]
    with spare_domain() as domain:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        with read_only_client("mock", "") as driver:
            description = driver.node.create_publisher(String, "robot_description", LATCHED)
            description.publish(String(data="<robot/>"))
            source = driver.node.create_publisher(JointState, "franka/joint_states", 1)
            copy = driver.node.create_publisher(JointState, "joint_states", 1)
            state = JointState(name=JOINTS, position=[0.5, 0.25])
            driver.node.create_timer(0.01, lambda: source.publish(state))
            with subprocess.Popen([*command, "--seconds", "2"]) as recorder:
                assert driver.wait(PATIENCE_S, source.get_subscription_count)
                assert driver.wait(PATIENCE_S, description.get_subscription_count)
                if options:
                    assert copy.get_subscription_count() == 0
                assert driver.wait(PATIENCE_S, lambda: recorder.poll() is not None)
    assert recorder.returncode == 0
    recording = read_recording(bag)
    assert recording.topic == "/franka/joint_states"
    assert recording.description == "<robot/>"


def test_excite_starts_from_the_pose_on_the_profiles_state_topic(profile, monkeypatch):
    edit(profile, "joints:", "topics: {states: franka/joint_states}\njoints:")
    command = [Path(sys.executable).with_name("armtrim"), "excite", "--robot", profile, "--json"]
    command += ["--pose", "current", "--seconds", "10", "--out", profile.with_name("motion.csv")]
    with spare_domain() as domain:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        with read_only_client("mock", "") as driver:
            source = driver.node.create_publisher(JointState, "franka/joint_states", 1)
            state = JointState(name=JOINTS[::-1], position=[0.25, 0.5])
            driver.node.create_timer(0.01, lambda: source.publish(state))
            with subprocess.Popen(command, stdout=subprocess.PIPE) as excite:
                assert driver.wait(PATIENCE_S, lambda: excite.poll() is not None)
                assert json.load(excite.stdout)["pose"] == [0.5, 0.25]
