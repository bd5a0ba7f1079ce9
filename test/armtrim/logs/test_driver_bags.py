"""Bags as real drivers fill them: copies of the joint states, several arms, and descriptions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from armtrim import load_robot
from armtrim.logs.read import read_log, read_recording
from support import TWO_LINK_URDF, edit

STATE = "sensor_msgs/msg/JointState"
STOCK = "control_msgs/msg/JointTrajectoryControllerState"
STRING = "std_msgs/msg/String"
TIME = 50 + np.arange(300) / 200
POSITION = np.sin(3 * TIME[:, None] + [0, 1])
JOINTS = ["shoulder", "elbow"]
NONE = np.empty(0)


class Bag:
    def __init__(self, writer):
        self.writer = writer
        self.store = get_typestore(Stores.ROS2_JAZZY)
        points = ("reference", "feedback", "error", "output")
        fields = ["std_msgs/Header header", "string[] joint_names"]
        fields += [f"trajectory_msgs/JointTrajectoryPoint {point}" for point in points]
        self.store.register(get_types_from_msg("\n".join(fields), STOCK))

    def write(self, topic, kind, rows):
        connection = self.writer.add_connection(topic, kind, typestore=self.store)
        for time, fields in rows:
            content = self.store.serialize_cdr(self.store.types[kind](*fields), kind)
            self.writer.write(connection, round(time * 1e9), content)

    def header(self, time):
        stamp = self.store.types["builtin_interfaces/msg/Time"](*divmod(round(time * 1e9), 10**9))
        return self.store.types["std_msgs/msg/Header"](stamp, "")

    def states(self, topic, position, effort=POSITION, every=1, late_s=0.0):
        rows = list(zip(TIME + late_s, position, effort, strict=True))[::every]
        self.write(topic, STATE, [(t, (self.header(t), JOINTS, q, NONE, e)) for t, q, e in rows])

    def controller(self, topic, target):
        def point(position, effort):
            zero = self.store.types["builtin_interfaces/msg/Duration"](0, 0)
            kind = self.store.types["trajectory_msgs/msg/JointTrajectoryPoint"]
            return kind(position, NONE, NONE, effort, zero)

        rows = [
            (t, (self.header(t), JOINTS, *[point(q, NONE)] * 3, point(NONE, 3 * q)))
            for t, q in zip(TIME, target, strict=True)
        ]
        self.write(topic, STOCK, rows)

    def franka(self, namespace, position, controller=True):
        self.states(f"{namespace}/state_broadcaster/desired_joint_states", position + 0.01)
        self.states(f"{namespace}/franka/joint_states", position)
        self.states(f"{namespace}/joint_states", position, every=7, late_s=0.02)
        if controller:
            self.controller(f"{namespace}/arm_controller/controller_state", position + 0.1)

    def description(self, topic, currents):
        tag = f"""<ros2_control><hardware><plugin>ur_robot_driver/UR</plugin>
            <param name="use_currents_as_efforts">{currents}</param></hardware>
            <joint name="shoulder"/><joint name="elbow"/></ros2_control></robot>"""
        self.write(topic, STRING, [(TIME[0], [TWO_LINK_URDF.replace("</robot>", tag)])])


@pytest.mark.parametrize("namespace", ["", "/left"])
def test_the_source_is_read_in_place_of_its_copy_and_keeps_its_target(tmp_path, profile, namespace):
    with Writer(tmp_path / "bag", version=8) as writer:
        Bag(writer).franka(namespace, POSITION)
    edit(profile, "joints:", "topics: {states: franka/joint_states}\njoints:")
    for robot in (profile, profile.with_name("robot.urdf")):
        for topic in (None, f"{namespace}/franka/joint_states"):
            log = read_log(tmp_path / "bag", load_robot(robot), topic=topic)
            assert_allclose(log.position, POSITION)
            assert_allclose(log.target, POSITION + 0.1)
            assert_allclose(log.command, 3 * (POSITION + 0.1))


def test_the_profiles_topic_is_read_even_beside_a_faster_one(tmp_path, arm):
    with Writer(tmp_path / "bag", version=8) as writer:
        bag = Bag(writer)
        bag.states("/leader/joint_states", -POSITION)
        bag.states("/joint_states", POSITION, every=2)
    assert_allclose(read_log(tmp_path / "bag", arm).position, POSITION[::2])


@pytest.mark.parametrize("other", ["", "/right"])
@pytest.mark.parametrize("has_controller", [True, False])
def test_an_arm_never_gets_the_target_of_one_with_the_same_names(tmp_path, other, has_controller):
    with Writer(tmp_path / "bag", version=8) as writer:
        bag = Bag(writer)
        bag.franka("/left", POSITION, has_controller)
        bag.franka(other, -POSITION)
        bag.states(f"{other}/armtrim/reference", 0.2 - POSITION)
    left = read_recording(tmp_path / "bag", topic="/left/franka/joint_states").signals
    if has_controller:
        assert_allclose(left["target"], POSITION + 0.1)
    else:
        assert "target" not in left
    theirs = read_recording(tmp_path / "bag", topic=f"{other}/franka/joint_states").signals
    assert_allclose(theirs["target"], 0.2 - POSITION)


def test_effort_is_read_as_the_arms_own_description_says(tmp_path, profile):
    shoulder, elbow = POSITION.T
    on_elbow = -9.81 * 2 * 0.15 * np.cos(shoulder + elbow)
    gravity = np.c_[on_elbow - 9.81 * (4 * 0.2 + 2 * 0.4) * np.cos(shoulder), on_elbow]
    amperes = (5 * POSITION + gravity) / 10
    with Writer(tmp_path / "bag", version=8) as writer:
        bag = Bag(writer)
        for side, currents, effort in (("old", "True", amperes), ("new", "False", 5 * POSITION)):
            bag.states(f"/{side}/joint_states", POSITION, effort)
            bag.description(f"/{side}/robot_description", currents)
    edit(profile, "scale: 1.0", "scale: 10.0")
    for side in ("old", "new"):
        log = read_log(tmp_path / "bag", load_robot(profile), topic=f"{side}/joint_states")
        assert_allclose(log.effort, amperes, atol=1e-9)
        assert any("N m without gravity" in text for text in log.warnings) == (side == "new")
    bare = load_robot(profile.with_name("robot.urdf"))
    assert_allclose(read_log(tmp_path / "bag", bare, topic="new/joint_states").effort, 10 * amperes)


def test_a_broken_description_costs_only_a_warning(tmp_path, arm):
    with Writer(tmp_path / "bag", version=8) as writer:
        bag = Bag(writer)
        bag.states("/joint_states", POSITION)
        bag.write("/robot_description", STRING, [(TIME[0], ["<robot"])])
    log = read_log(tmp_path / "bag", arm)
    assert_allclose(log.effort, POSITION)
    assert "description was ignored" in log.warnings[-1]
