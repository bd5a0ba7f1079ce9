"""Every command path against the real controller manager and its stock controllers."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from builtin_interfaces.msg import Duration
from numpy.testing import assert_allclose
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from armtrim import load_robot
from armtrim.logs.read import read_log
from armtrim_ros.network import simulation_environment
from armtrim_ros.runtime import client_node
from ros2_control_support import JOINTS, manager_program, running

pytestmark = pytest.mark.skipif(
    manager_program() is None, reason="ros2_control and ros2_controllers are not installed"
)
PATHS = [
    ("effort", "effort"),
    ("position", "position"),
    ("velocity", "position"),
    ("trajectory", "position"),
    pytest.param(
        "trajectory",
        "effort",
        marks=pytest.mark.skipif(
            os.environ.get("ROS_DISTRO") == "humble", reason="Humble rejects effort in a trajectory"
        ),
    ),
]
MOVE, MOVE_S = np.array([0.5, -0.4]), 3


def enable(cell):
    cell.client.wait(lambda: cell.call("enable").success, "enable")
    cell.run_until(time.time() + 1.0)


def move(cell, by):
    """Returns when the move starts, and from where."""
    origin, rest = np.array(cell.states[-1][1:3]), [0.0, 0.0]
    point = JointTrajectoryPoint(
        positions=(origin + by).tolist(),
        velocities=rest,
        accelerations=rest,
        time_from_start=Duration(sec=MOVE_S),
    )
    return cell.client.follow(JointTrajectory(joint_names=JOINTS, points=[point])), origin


def assert_bumpless(cell, start):
    """A switch may drop the torque for a few cycles, but it must come back as it was."""
    cell.await_rest()
    states = cell.since(start - 0.1)
    assert np.ptp(states[:, 1:3], axis=0).max() < 0.03
    assert_allclose(states[-1, 3:], states[0, 3:], atol=0.5)


@pytest.mark.parametrize(("kind", "stock_interface"), PATHS)
def test_a_path_takes_over_tracks_hands_back_and_survives_a_kill(tmp_path, kind, stock_interface):
    with running(tmp_path, kind, stock_interface) as cell:
        before, start = cell.active(), time.time()
        enable(cell)
        assert cell.active() == (before if kind == "trajectory" else before - {"stock"} | {kind})
        assert_bumpless(cell, start)

        start, origin = move(cell, MOVE)
        cell.run_until(start + MOVE_S)
        states = cell.since(start)
        u = np.minimum((states[:, :1] - start) / MOVE_S, 1)
        error = states[:, 1:3] - origin - MOVE * (10 * u**3 - 15 * u**4 + 6 * u**5)
        assert np.sqrt(np.mean(error**2)) < 0.015

        if kind == "velocity":  # at a switch, mock hardware leaps to its last position command
            cell.await_rest()
            cell.run_until(move(cell, -MOVE)[0] + MOVE_S)
        cell.await_rest()
        start = time.time()
        assert cell.call("disable").success
        cell.await_status("waits for armtrim/enable")
        assert cell.active() == before
        assert_bumpless(cell, start)
        assert "no hand-over" not in cell.client.status("controller")["message"]

        enable(cell)
        start, origin = move(cell, -2 * MOVE)
        cell.run_until(start + MOVE_S / 5)
        cell.nodes.send("controller", signal.SIGKILL)
        cell.await_status("handed back", "guard")
        cell.await_rest()
        assert cell.active() == before
        # The guard waits for `state_timeout_s`, which is long here; a dead stream stops at once.
        if kind in ("position", "trajectory"):
            assert np.abs(np.array(cell.states[-1][1:3]) - origin).max() < MOVE[0]


def test_a_recording_under_the_stock_controller_has_the_positions_that_were_sent(tmp_path):
    with running(tmp_path, "trajectory", "position") as cell:
        node, bag = cell.client.node, tmp_path / "bag"
        command = [Path(sys.executable).with_name("armtrim"), "record", "--out", bag]
        environment = simulation_environment(node.context.get_domain_id())
        stock = node.create_publisher(JointTrajectory, "stock/joint_trajectory", 1)

        def is_recorded():
            listeners = node.get_subscriptions_info_by_topic("/stock/controller_state")
            return "armtrim_listener" in [listener.node_name for listener in listeners]

        with subprocess.Popen(command, env=environment) as recorder:
            try:
                cell.client.wait(is_recorded, "the recorder")
                cell.run_until(time.time() + 1.0)
                point = JointTrajectoryPoint(positions=MOVE, time_from_start=Duration(sec=MOVE_S))
                stock.publish(JointTrajectory(joint_names=JOINTS, points=[point]))
                cell.run_until(time.time() + MOVE_S + 1.0)
            finally:
                recorder.send_signal(signal.SIGINT)
    log = read_log(bag, load_robot(tmp_path / "robot.yaml"))
    known = np.isfinite(log.target).all(axis=1)
    assert_allclose(log.target[known][[0, -1]], [0 * MOVE, MOVE], atol=1e-6)
    assert_allclose(log.target[known], log.position[known], atol=0.02)
    assert log.command is None  # the controller's output is a cycle ahead of what it is sent


def test_a_refused_switch_leaves_the_arm_where_it_is_and_a_needless_one_succeeds(tmp_path):
    with running(tmp_path, "position", "position") as cell:
        assert cell.ask("unload_controller", name="position").ok
        cell.client.wait(lambda: "refused" in cell.call("enable").message, "a refusal")
        cell.await_status("handed back after a fault: the arm was not taken over")
        assert "stock" in cell.active()

        cell.load("position")
        cell.switch(["position"], ["stock"])
        enable(cell)
        assert cell.ask("unload_controller", name="stock").ok
        cell.call("disable")
        cell.await_status("holding; no hand-over: the controller manager refused")
        assert "position" in cell.active()

        cell.load("stock")
        cell.call("disable")
        cell.await_status("waits for armtrim/enable")
        assert cell.active() == {"broadcaster", "stock"}
        assert np.ptp(cell.since(0)[:, 1:3], axis=0).max() < 1e-6


@pytest.mark.parametrize("kind", ["trajectory", "position"])
def test_an_inactive_controller_refuses_enable_and_stops_a_move_without_a_step(tmp_path, kind):
    ours = "stock" if kind == "trajectory" else kind
    with running(tmp_path, kind, "position") as cell:
        cell.switch([], ["stock"])
        assert "stock is inactive" in cell.call("enable").message
        cell.switch(["stock"], [])
        enable(cell)

        start, _ = move(cell, MOVE)
        cell.run_until(start + MOVE_S / 3)
        cell.switch([], [ours])
        cell.run_until(time.time() + 0.15)
        reactivated_at = time.time()
        cell.switch([ours], [])
        cell.await_status(f"handed back after a fault: {ours} was deactivated")
        assert cell.active() == {"broadcaster", "stock"}
        assert np.ptp(cell.since(reactivated_at)[:, 1:3], axis=0).max() < 0.002


def test_a_goal_for_the_stock_controller_is_cancelled_while_armtrim_streams_to_it(tmp_path):
    from control_msgs.action import FollowJointTrajectory

    with running(tmp_path, "trajectory", "position") as cell:
        domain = cell.client.node.context.get_domain_id()
        with client_node("other_program", "", domain) as node:
            executor = SingleThreadedExecutor(context=node.context)
            executor.add_node(node)

            def result_of(future):
                cell.client.wait(lambda: executor.spin_once(0) or future.done(), "the action")
                return future.result()

            action = ActionClient(node, FollowJointTrajectory, "stock/follow_joint_trajectory")
            cell.client.wait(action.server_is_ready, "the action server")
            enable(cell)  # a client that sends nothing is no obstacle

            point = JointTrajectoryPoint(positions=MOVE, time_from_start=Duration(sec=MOVE_S))
            trajectory = JointTrajectory(joint_names=JOINTS, points=[point])
            goal = FollowJointTrajectory.Goal(trajectory=trajectory)
            handle = result_of(action.send_goal_async(goal))
            assert result_of(handle.get_result_async()).status == GoalStatus.STATUS_CANCELED
        cell.await_status("another program sent a goal to stock")


def test_an_effort_controller_that_comes_back_holds_the_arm_up_and_hands_it_back(tmp_path):
    with running(tmp_path, "effort", "effort") as cell:
        before = cell.active()
        enable(cell)
        start = time.time()
        cell.switch([], ["effort"])
        cell.call("disable")
        cell.run_until(start + 1.0)
        assert cell.client.status("controller")["message"].endswith("effort was deactivated")
        cell.switch(["effort"], [])
        cell.await_status("handed back after a fault")
        assert cell.active() == before
        assert_bumpless(cell, start)


@pytest.mark.skipif(os.environ.get("ROS_DISTRO") == "humble", reason="Humble rejects effort")
def test_an_effort_controller_on_frozen_readings_is_deactivated_until_the_next_enable(tmp_path):
    with running(tmp_path, "trajectory", "effort") as cell:
        before = cell.active()
        enable(cell)
        cell.run_until(move(cell, MOVE)[0] + MOVE_S / 2)
        cell.frozen = True
        cell.await_status("handed back after a fault: the reading of")
        assert cell.active() == before - {"stock"}

        cell.braked = True
        cell.nudge(0.001)
        cell.frozen = False
        enable(cell)
        assert cell.active() == before
        cell.braked = False
        start, origin = move(cell, -MOVE)
        cell.run_until(start + MOVE_S + 0.5)
        assert_allclose(cell.states[-1][1:3], origin - MOVE, atol=0.02)
