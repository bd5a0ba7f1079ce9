import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rclpy.serialization import deserialize_message, serialize_message
from rosbags.typesys import Stores, get_typestore
from trajectory_msgs.msg import JointTrajectory

from armtrim import InputError
from armtrim.control.feedforward import ModelWindow
from armtrim.model.context import ROWS
from armtrim.signals import Motion
from armtrim_ros.cdr import EFFORT, MOTION, NameOrder, Windows, model_values, model_window
from armtrim_ros.conversions import write_trajectory
from armtrim_ros.topics import MODEL_WINDOW

STORE = get_typestore(Stores.ROS2_JAZZY)


@st.composite
def windows(draw):
    names = draw(st.lists(st.text("abcé_", min_size=1), min_size=1, max_size=7, unique=True))
    fields, points = (
        draw(st.sampled_from([MOTION, EFFORT, MOTION + EFFORT])),
        draw(st.integers(2, 9)),
    )
    time = draw(st.floats(1, 2e9)) + draw(st.floats(1e-3, 0.7)) * np.arange(points)
    values = np.random.default_rng(0).normal(size=(len(fields), points, len(names)))
    return names, fields, time, values


def as_message(names, fields, time, values):
    return write_trajectory(NameOrder(names), time, **dict(zip(fields, values, strict=True)))


@given(windows())
def test_rclpy_and_rosbags_read_what_we_write(window):
    names, fields, time, values = window
    content = Windows(NameOrder(names), fields).write(time, *values)
    assert deserialize_message(content, JointTrajectory) == as_message(*window)
    last = STORE.deserialize_cdr(content, "trajectory_msgs/msg/JointTrajectory").points[-1]
    assert_array_equal(getattr(last, fields[-1]), values[-1, -1])


@given(windows(), st.booleans(), st.sampled_from(["", "base"]))
def test_we_read_what_rclpy_writes_in_any_order_and_frame(window, backwards, frame):
    names, fields, time, values = window
    order = slice(None, None, -1 if backwards else 1)
    message = as_message(names[order], fields, time, values[..., order])
    message.header.frame_id = frame
    found = Windows(NameOrder(names), fields).read(serialize_message(message))
    assert_allclose(found[0], time, rtol=0, atol=1e-6)
    assert_array_equal(found[1], values)


@pytest.mark.parametrize(
    ("names", "field", "points", "cause"),
    [
        ("ax", "effort", 3, "lacks 'b'"),
        ("ab", "positions", 3, "0 effort"),
        ("ab", "effort", 1, "two"),
    ],
)
def test_a_window_of_something_else_is_refused(names, field, points, cause):
    message = as_message(names, [field], np.arange(1.0, points + 1), np.ones((1, points, 2)))
    with pytest.raises(InputError, match=cause):
        Windows(NameOrder("ab"), EFFORT).read(serialize_message(message))


def test_the_policy_node_observes_what_the_dynamics_node_computed():
    random, time = np.random.default_rng(0), np.arange(5.0)
    *motion, torque = random.normal(size=(4, 5, 3))
    context = random.normal(size=(ROWS, 5, 3))
    sent = ModelWindow(Motion(time, *motion), torque, np.ones((5, 1)), context)
    values = model_values(sent)
    assert values.shape[-1] == 3 * (1 + len(MODEL_WINDOW.more_per_joint)) + 1
    assert_array_equal(model_window(time, values).observation(), sent.observation())
