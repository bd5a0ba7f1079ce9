"""`armtrim move`, as its own process, against the real node graph in lockstep."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rclpy.serialization import serialize_message
from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from armtrim.logs.read import write_log
from armtrim.reference.trajectory import Trajectory
from armtrim.signals import Motion
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder
from armtrim_ros.conversions import MAX_TRAJECTORY_BYTES, goal_name, max_points, write_motion
from armtrim_ros.graph import Settings
from armtrim_ros.network import simulation_environment
from graph_support import simulation_in_one_process
from support import edit, write_two_link

JOINTS = ("shoulder", "elbow")


class Cell:
    def __init__(self, running, folder):
        self.running = running
        self.client = running.client
        self.file = folder / "motion.csv"
        self.slider = self.client.node.create_publisher(Float64, "slider", 1)
        self.references = []
        self.client.listen(topics.REFERENCE, self.references.append, lockstep=True)
        self.run(1.0)

    @property
    def pose(self):
        return np.array(self.references[-1].position)

    def run(self, duration_s):
        self.running.run_until(round(self.running.time + duration_s, 3))

    def start(self, *options, answer="", gap=0.0, travel=0.3, duration_s=1.0):
        self.run(0.5)
        self.here = self.pose
        self.end = self.here + np.array([gap + travel, 0.0])
        poses = np.array([self.here + np.array([gap, 0.0]), self.end])
        motion = Trajectory.through(np.array([0, duration_s]), poses).evenly(0.005)
        signals = {"position": motion.position, "velocity": motion.velocity}
        write_log(self.file, JOINTS, motion.time, signals, simulated=False)
        self.file.with_name("answer").write_text(answer)
        command = [Path(sys.executable).with_name("armtrim"), "move", self.file, *options]
        with self.file.with_name("answer").open() as typed:
            self.process = subprocess.Popen(
                [*command, "--namespace", "left", "--json"],
                env=simulation_environment(self.client.node.context.get_domain_id()),
                stdin=typed,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )

    def run_until_moving(self):
        while np.abs(self.pose - self.here).max() < 0.01:
            assert self.process.poll() is None, self.process.communicate()
            self.run(0.05)

    def finish(self):
        while self.process.poll() is None:
            self.run(0.05)
        output, self.shown = self.process.communicate()
        self.run(0.6)
        return self.process.returncode, json.loads(output).get("error", "")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("move")
    profile = write_two_link(folder)
    edit(profile, "rate_hz", "topics: {speed_scaling: slider, full_speed: 100}\nrate_hz")
    with simulation_in_one_process(Settings(str(profile), namespace="/left"), folder) as running:
        yield Cell(running, folder)


@pytest.mark.parametrize("answer", ["", "yesterday\n"])
def test_anything_but_a_yes_moves_nothing(cell, answer):
    cell.start(answer=answer)
    assert cell.finish() == (1, "the answer was not yes, so nothing was sent")
    assert "The motion takes 1.0 s" in cell.shown
    assert_allclose(cell.pose, cell.here)


def test_a_far_start_needs_an_approach(cell):
    cell.start("--yes", gap=-0.1)
    assert "shoulder is 0.100 rad from the start" in cell.finish()[1]
    assert_allclose(cell.pose, cell.here)
    cell.start("--approach", answer="yes\n", gap=-0.1)
    assert cell.finish() == (0, "")
    assert "NOT checked for collisions" in cell.shown
    assert_allclose(cell.pose, cell.end, atol=1e-8)


def test_a_pause_and_the_refusal_of_another_trajectory_do_not_end_it(cell):
    cell.start("--yes", travel=-0.3, duration_s=2.0)
    cell.run_until_moving()
    cell.slider.publish(Float64(data=0.0))
    cell.run(3.0)
    foreign = Trajectory.through(np.array([0.0, 1.0]), np.full((2, 2), 9.0)).knots
    with pytest.raises(ValueError, match="trajectory refused"):
        cell.client.follow(write_motion(NameOrder(JOINTS), foreign))
    cell.slider.publish(Float64(data=100.0))
    assert cell.finish() == (0, "")
    assert_allclose(cell.pose, cell.end, atol=1e-8)


def test_a_refusal_is_named(cell):
    cell.start("--yes", travel=1.0, duration_s=0.3)
    assert "was refused: shoulder would pass its velocity limit" in cell.finish()[1]


def test_ctrl_c_brakes(cell):
    cell.start("--yes", travel=1.0, duration_s=20.0)
    cell.run_until_moving()
    os.kill(cell.process.pid, signal.SIGINT)
    assert cell.finish() == (1, "interrupted: the arm brakes, and holds")
    assert not any(cell.references[-1].velocity)
    assert cell.pose[0] < cell.end[0] - 0.1


def test_disabling_ends_it_and_the_next_is_told_how_to_enable(cell):
    """It leaves the graph disabled, so it is the last to use it."""
    cell.start("--yes", travel=-0.5, duration_s=4.0)
    cell.run_until_moving()
    assert cell.client.call(Trigger, "armtrim/disable").success
    assert "was aborted: the controller stopped following" in cell.finish()[1]
    cell.start("--yes")
    assert "ros2 service call /left/armtrim/enable" in cell.finish()[1]


@pytest.mark.parametrize("joints", [1, 7])
def test_the_most_points_fit_and_the_goals_name_is_found(joints):
    count = max_points(joints)
    motion = Motion(np.arange(count) * 0.01, *np.zeros((3, count, joints)))
    message = write_motion(NameOrder([f"joint_{k}" for k in range(joints)]), motion)
    message.header.frame_id = "goal/move-1"
    content = serialize_message(message)
    assert 0.8 * MAX_TRAJECTORY_BYTES < len(content) <= MAX_TRAJECTORY_BYTES
    assert goal_name(content) == "goal/move-1"
    assert goal_name(serialize_message(JointTrajectory())) == ""
