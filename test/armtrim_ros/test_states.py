from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import JointState

from armtrim import InputError
from armtrim_ros.cdr import NameOrder, StateReader, frame_id_of, stamp_at, stamp_of

names = st.lists(st.text("abc_é.*", min_size=1, max_size=9), min_size=2, max_size=6, unique=True)


def sent(names, position, time=1.0, frame=""):
    values = np.array(position, dtype=float)
    effort = {"effort": 2 * values} if len(frame) % 2 else {}
    message = NameOrder(names).write(
        stamp_at(time), frame, position=values, velocity=-values, **effort
    )
    return serialize_message(message)


@given(names, st.text("xy", max_size=7), st.integers(0, 2**32 - 1))
def test_reading_in_place_equals_rclpy_as_the_order_changes(names, frame, seed):
    random, reader = np.random.default_rng(seed), StateReader(tuple(names[:2]))
    for _ in range(3):
        order = random.permutation(len(names))
        for time in (1.25, 1.7e9):
            values = random.normal(size=len(names))
            content = sent([names[i] for i in order], values[order], time, frame)
            stamp, state = reader.read_serialised(content, None)
            assert stamp == time
            assert_array_equal([state.position, -state.velocity], [values[:2]] * 2)
            whole = reader.read(deserialize_message(content, JointState))
            assert_array_equal(state.effort, whole.effort)
        with patch("armtrim_ros.cdr.deserialize_message", side_effect=AssertionError):
            assert reader.read_serialised(content, None)[0] == time


def test_joints_in_separate_messages_make_one_state_and_a_gripper_makes_none():
    reader = StateReader(("a", "b"))
    messages = [(["b"], [2]), (["finger"], [9]), (["a"], [1]), (["finger"], [9]), (["a"], [3])]
    found = [reader.read_serialised(sent(*message), None) for message in messages]
    assert [state is not None for state in found] == [False, False, True, False, False]
    assert_array_equal(found[2][1].position, [1, 2])


def test_a_joint_that_never_comes_is_named():
    reader = StateReader(("a", "b"))
    for _ in range(64):
        assert reader.read_serialised(sent(["a"], [1]), None) is None
    with pytest.raises(InputError, match="lacks 'b'"):
        reader.read_serialised(sent(["a"], [1]), None)


@given(st.text("xy/é", max_size=9))
def test_a_header_is_read_in_place(frame):
    content = sent(["a"], [1], 7.25, frame)
    assert (stamp_of(content), frame_id_of(content)) == ((7, 250_000_000), frame)


def test_a_missing_velocity_is_nan():
    content = serialize_message(JointState(name=["a"], position=[1.0]))
    reader = StateReader(("a",))
    assert all(np.isnan(reader.read_serialised(content, None)[1].velocity) for _ in range(2))


def test_a_simulation_takes_no_other_arms_state():
    reader = StateReader(("a",))
    reader.read_serialised(sent(["a"], [1], frame="sim"), "sim")
    with pytest.raises(InputError, match="not the simulated arm's"):
        reader.read_serialised(sent(["a"], [1], frame="arm"), "sim")
