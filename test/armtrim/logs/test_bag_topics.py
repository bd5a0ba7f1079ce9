"""Targets and commands from topics that are not armtrim's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from armtrim import InputError, load_robot
from armtrim.logs.read import read_log, read_recording
from support import use_path

STATE, STOCK = "sensor_msgs/msg/JointState", "control_msgs/msg/JointTrajectoryControllerState"
TIME = 50 + np.arange(200) / 100
POSITION = np.sin(TIME[:, None] + [0, 1])
JOINTS = ["shoulder", "elbow"]
POINT = "trajectory_msgs/JointTrajectoryPoint"
RELEASES = {
    "jazzy": (["reference", "feedback", "error", "output"], "float64 speed_scaling_factor"),
    "foxy": (["desired", "actual", "error"], ""),
    "noetic": (["desired", "actual", "error"], ""),
}


def write_bag(folder, release="jazzy", every=1, controller="/arm_controller/controller_state"):
    ros1, (points, last) = release == "noetic", RELEASES[release]
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    fields = ["std_msgs/Header header", "string[] joint_names", *(f"{POINT} {p}" for p in points)]
    store.register(get_types_from_msg("\n".join([*fields, last]), STOCK))
    types, serialize = store.types, store.serialize_ros1 if ros1 else store.serialize_cdr
    path, none = folder / ("run.bag" if ros1 else "run"), np.empty(0)
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=8) as writer:
        kinds = {"/joint_states": STATE, "/planner/wanted": STATE, controller: STOCK}
        topics = [writer.add_connection(k, v, typestore=store) for k, v in kinds.items()]
        for row, (time, q) in enumerate(zip(TIME, POSITION, strict=True)):
            stamp = types["builtin_interfaces/msg/Time"](*divmod(round(time * 1e9), 10**9))
            header = types["std_msgs/msg/Header"](*[0] * ros1, stamp, "")
            zero = types["builtin_interfaces/msg/Duration"](0, 0)
            point = types["trajectory_msgs/msg/JointTrajectoryPoint"]
            values = [(q + 0.1, none), (q, none), (0 * q, none), (none, 3 * q)][: len(points)]
            stock = [point(p[::-1].copy(), none, none, e[::-1].copy(), zero) for p, e in values]
            messages = [types[STATE](header, JOINTS, q + k, none, none) for k in (0, 0.2)]
            messages.append(types[STOCK](header, JOINTS[::-1], *stock, *[1.0] * bool(last)))
            for topic, message in list(zip(topics, messages, strict=True))[
                : 2 + (row % every == 0)
            ]:
                writer.write(topic, round(time * 1e9), serialize(message, topic.msgtype))
    return path


@pytest.mark.parametrize("release", RELEASES)
def test_a_stock_controllers_state_gives_the_target(tmp_path, arm, release):
    log = read_log(write_bag(tmp_path, release), arm)
    assert_allclose(log.target, POSITION + 0.1)
    if release == "jazzy":
        assert_allclose(log.command, 3 * POSITION)
    else:
        assert log.command is None


def test_where_positions_are_sent_as_a_trajectory_the_output_is_no_command(tmp_path, profile):
    robot = load_robot(use_path(profile, "kind: trajectory, interface: position"))
    log = read_log(write_bag(tmp_path), robot)
    assert log.command is None
    assert_allclose(log.target, POSITION + 0.1)


def test_an_output_that_skips_cycles_is_no_command(tmp_path, arm):
    log = read_log(write_bag(tmp_path, every=2), arm)
    assert log.command is None
    assert_allclose(log.target[:-1], POSITION[:-1] + 0.1, atol=1e-4)


def test_any_topic_can_be_named_as_the_target(tmp_path):
    bag = write_bag(tmp_path)
    for topic, offset in (("planner/wanted", 0.2), ("/arm_controller/controller_state", 0.1)):
        recording = read_recording(bag, target=topic)
        assert_allclose(recording.signals["target"], POSITION + offset)
        assert recording.topic == "/joint_states"
    with pytest.raises(InputError, match="did you mean '/planner/wanted'"):
        read_recording(bag, target="planner/want")
    with pytest.raises(InputError, match="cannot be both"):
        read_recording(bag, topic="joint_states", target="joint_states")
