import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from armtrim import InputError
from armtrim_ros.cdr import NameOrder, seconds, stamp_at
from armtrim_ros.conversions import read_waypoints


@given(st.floats(0, 2e9))
def test_a_stamp_keeps_its_time(time):
    assert stamp_at(time).nanosec < 10**9
    assert seconds(stamp_at(time)) == pytest.approx(time, abs=1e-6, rel=0)


@given(st.permutations("abcde"))
def test_joints_are_found_by_name_among_others(names):
    message = NameOrder(names).write(
        stamp_at(1.0), position=np.array([float(ord(n)) for n in names])
    )
    assert_array_equal(NameOrder("db").read(message, "position"), [ord("d"), ord("b")])
    assert np.isnan(NameOrder("db").read(message, "effort")).all()


@pytest.mark.parametrize(
    ("names", "positions", "cause"),
    [
        (["shoulder"], [0.0], "lacks 'elbow'"),
        (["shoulder", "elbow", "elbow"], [0.0] * 3, "'elbow' twice"),
        (["shoulder", "elbow", "finger"], [0.0] * 3, "'finger', which is not among"),
        (["elbow", "shoulder"], [0.0], "point 0: has 1 positions for 2 joints"),
    ],
)
def test_a_malformed_trajectory_is_refused(names, positions, cause):
    message = JointTrajectory(joint_names=names, points=[JointTrajectoryPoint(positions=positions)])
    with pytest.raises(InputError, match=cause):
        read_waypoints(message, NameOrder(["shoulder", "elbow"]))
