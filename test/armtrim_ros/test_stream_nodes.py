"""Streams and changes of motion through the real nodes, on a clock that the test advances."""

from contextlib import contextmanager

import numpy as np
import pytest
from geometry_msgs.msg import InertiaStamped
from numpy.testing import assert_allclose
from sensor_msgs.msg import JointState

from armtrim import load_robot
from armtrim.logs import SIMULATOR_FRAME
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, doubles, stamp_at
from armtrim_ros.conversions import read_stream, write_trajectory
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.controller import ControllerNode
from armtrim_ros.nodes.dynamics import DynamicsNode
from armtrim_ros.nodes.guard import GuardNode
from armtrim_ros.nodes.policy import PolicyNode
from armtrim_ros.nodes.reference import ReferenceNode
from unspun import wired

PERIOD_S = 0.002
ROBOT = load_robot("ur5e")
JOINTS = NameOrder(ROBOT.joints)
NODES = (ControllerNode, ReferenceNode, DynamicsNode, PolicyNode, GuardNode)


class Cell:
    """An arm that is always exactly where its trajectory controller was last told to be."""

    def __init__(self):
        self.wiring = None
        self.time = 100.0
        self.position = ROBOT.home

    @property
    def controller(self):
        return self.wiring.nodes[0].controller

    @property
    def command(self):
        messages = self.wiring.sent.get("/" + ROBOT.drive.command.topic)
        return messages and read_stream(messages[-1], JOINTS, self.time)

    def run(self, duration_s):
        for _ in range(round(duration_s / PERIOD_S)):
            self.time += PERIOD_S
            if self.command:
                self.position = self.command.position_at(np.array([self.time]))[0]
            state = JointState(name=ROBOT.joints, position=doubles(self.position))
            state.header.stamp = stamp_at(self.time)
            state.header.frame_id = SIMULATOR_FRAME
            self.send(topics.STATES, state)
            if round(self.time / PERIOD_S) % 10 == 0:
                self.wiring.run_timers()

    def send(self, topic, message):
        self.wiring.publish("/" + topic.name, message)
        self.wiring.settle()


@contextmanager
def running(monkeypatch):
    cell = Cell()
    monkeypatch.setattr(ArmNode, "now", lambda _: cell.time)
    with wired(monkeypatch, NODES, robot="ur5e", mode="live", simulated="true") as wiring:
        cell.wiring = wiring
        cell.run(0.5)
        cell.controller.enable()
        cell.run(0.3)
        yield cell


@pytest.fixture
def cell(monkeypatch):
    with running(monkeypatch) as cell:
        yield cell


def point(time, position, names=JOINTS):
    return write_trajectory(names, np.array([time]), positions=np.array([position]))


def test_a_move_reaches_the_trajectory_controller_with_the_next_state(cell):
    move = write_trajectory(
        JOINTS, np.array([0.0, 0.5]), positions=ROBOT.home + np.array([[0.0], [0.2]])
    )
    cell.send(topics.TRAJECTORY, move)
    sent_s = cell.time
    cell.run(PERIOD_S)
    u = (0.08 - 0.01) / 0.5
    travel = cell.command.position_at(np.array([sent_s + 0.08]))[0] - ROBOT.home
    assert_allclose(travel, 0.2 * (10 * u**3 - 15 * u**4 + 6 * u**5), atol=2e-4)


@pytest.mark.parametrize("stamped", [True, False])
def test_a_stream_is_followed_and_bad_messages_are_dropped(cell, stamped, capfd):
    start_s = cell.time

    def wanted():
        return ROBOT.home + 0.3 * (1 - np.cos(3 * (cell.time - start_s)))

    strangers = NameOrder([*ROBOT.joints[:5], "elbow"])
    for _ in range(30):
        stamp = cell.time if stamped else 0.0
        cell.send(topics.STREAM, point(stamp, wanted()))
        cell.run(0.01)
        cell.send(topics.STREAM, point(stamp, np.full(6, np.nan)))
        cell.send(topics.STREAM, point(stamp, ROBOT.home, strangers))
        cell.run(0.024)
    assert cell.controller.fault is None
    assert_allclose(cell.position, wanted(), atol=5e-3)
    assert cell.controller.trail.is_open
    assert capfd.readouterr().err.count("joint_stream") <= 1


def test_a_stated_payload_reaches_the_controller_and_the_guard_at_its_stamp(cell):
    def state(mass_kg, time):
        message = InertiaStamped()
        message.header.stamp = stamp_at(time)
        message.inertia.m = mass_kg
        cell.send(topics.USER_PAYLOAD, message)

    def elbow_nm():
        return abs(cell.controller.setpoint.torque[2])

    empty_nm = elbow_nm()
    state(2.0, 0.0)
    state(0.0, cell.time + 0.3)
    state(-5.0, 0.0)
    cell.run(PERIOD_S)
    assert elbow_nm() - empty_nm == pytest.approx(2.0 * 9.81 * 0.4919, rel=0.01)
    cell.run(0.28)
    assert elbow_nm() > empty_nm + 9
    for node in (cell.wiring.nodes[0], cell.wiring.nodes[-1]):
        assert node.controller.stated.at(cell.time).load[0] == 2.0
    cell.run(0.03)
    assert elbow_nm() == pytest.approx(empty_nm)
