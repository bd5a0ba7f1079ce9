"""`check` beside a simulator's clock, `init --running`, and the search for shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from typer.testing import CliRunner

from armtrim import ArmtrimError, load_robot
from armtrim.commissioning.control_system import Controller, ControlSystem
from armtrim_cli.main import app
from armtrim_ros.network import spare_domain
from armtrim_ros.read_only_client import read_only_client
from armtrim_ros.tools import survey
from armtrim_ros.tools.shared_memory import shared_memory_users
from support import TWO_LINK_URDF

PATIENCE_S = 120


def test_check_passes_on_a_slow_simulators_clock(monkeypatch, tmp_path):
    (tmp_path / "arm.urdf").write_text(TWO_LINK_URDF)
    (tmp_path / "arm.yaml").write_text("urdf: arm.urdf\nrate_hz: 1000")
    program = f"from armtrim_ros import read_only_client as c; c.DISCOVERY_S = {PATIENCE_S}\n"
    program += "from armtrim_cli.main import main; main()"
    arguments = ["check", "--robot", str(tmp_path / "arm.yaml"), "--seconds", "0.5", "--json"]
    with spare_domain() as domain:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        with read_only_client("simulator", "") as simulator:
            clock = simulator.node.create_publisher(Clock, "/clock", 10)
            states = simulator.node.create_publisher(JointState, "joint_states", 10)
            steps = iter(range(1, 10**9))

            def step():
                state = JointState(name=["shoulder", "elbow"])
                state.position = state.velocity = [0.0, 0.0]
                state.header.stamp = Time(nanoseconds=next(steps) * 10**6).to_msg()
                clock.publish(Clock(clock=state.header.stamp))
                states.publish(state)

            simulator.node.create_timer(0.01, step)
            command = [sys.executable, "-c", program, *arguments]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as check:
                if not simulator.wait(PATIENCE_S, lambda: check.poll() is not None):
                    check.kill()
                result = json.load(check.stdout)
    found = {finding["subject"]: finding for finding in result["findings"]}
    assert result["passed"]
    assert found["rate"]["message"].startswith("1000 Hz")
    assert "real-time factor of 0." in found["clock"]["message"]
    assert "use_sim_time" in found["clock"]["fix"]


def running(monkeypatch, description):
    def streaming(name, interface, active):
        settings = {"joints": ["elbow", "shoulder"], "command_interfaces": [interface]}
        return Controller(name, "a/JointTrajectoryController", settings, active)

    controllers = (streaming("spare", "effort", False), streaming("arm", "position", True))
    system = ControlSystem(controllers, 250, "left", ("fast/joint_states",))
    monkeypatch.setattr(survey, "survey", lambda namespace: (system, description))


def init(out):
    options = ["--running", "--out", str(out), "--torque-limit", "9", "--on-fault", "hold"]
    CliRunner().invoke(app, ["init", *options], catch_exceptions=False)


def test_init_takes_the_active_controller_and_overwrites_no_urdf(monkeypatch, tmp_path):
    running(monkeypatch, TWO_LINK_URDF)
    (tmp_path / "arm.urdf").write_text("mine")
    init(tmp_path / "arm.yaml")
    profile = load_robot(tmp_path / "arm.yaml").profile
    assert (tmp_path / "arm.urdf").read_text() == "mine"
    assert (tmp_path / profile.urdf).read_text() == TWO_LINK_URDF
    assert (profile.joints, profile.rate_hz) == (("elbow", "shoulder"), 250)
    assert (profile.command.topic, profile.command.replaces) == ("arm/joint_trajectory", ("spare",))
    assert profile.topics.states == "fast/joint_states"


@pytest.mark.parametrize(
    ("description", "message"),
    [(None, "no robot_description came"), ("<robot", "^robot_description:1: is not valid XML")],
)
def test_without_a_usable_description_init_writes_nothing(
    monkeypatch, tmp_path, description, message
):
    running(monkeypatch, description)
    with pytest.raises(ArmtrimError, match=message):
        init(tmp_path / "arm.yaml")
    assert list(tmp_path.iterdir()) == []


def test_only_a_live_process_on_the_domain_counts_as_using_shared_memory():
    domain = 1000 + os.getpid()  # beyond any real one
    lock = Path(f"/dev/shm/fastrtps_port{7411 + 250 * domain}_el")
    try:
        with lock.open("x") as held:
            holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[held.fileno()])
        with holder:
            assert [f"pid {holder.pid}" in user for user in shared_memory_users(domain)] == [True]
            assert shared_memory_users(domain + 1) == ()
        assert shared_memory_users(domain) == ()
    finally:
        lock.unlink(missing_ok=True)
