"""The tool's kinematics, the damped maps, and the sensor's arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from armtrim.force.admittance import ACCELERATION_M_S2, TargetFilter
from armtrim.force.tool import METRIC, Tool, damped_inverse, length, wrench_from

SIXES = arrays(float, 6, elements=st.floats(-3, 3))  # often zeros: a UR is singular there
WRENCH_STD, TORQUE_STD = np.repeat([100.0, 10.0], 3), np.repeat([0.6, 0.1], 3)


@pytest.fixture(scope="module")
def tool(ur5e):
    return Tool(ur5e)


@given(SIXES)
def test_the_jacobian_is_the_derivative_of_the_pose(tool, position):
    pose, jacobian = tool.at(position)
    steps = [pose.step_to(tool.at(position + 1e-6 * unit)[0]) for unit in np.eye(6)]
    assert_allclose(np.transpose(steps) / 1e-6, jacobian, atol=1e-5)


@given(SIXES, SIXES)
def test_both_maps_are_bounded_at_every_pose(tool, position, vector):
    jacobian = tool.at(position)[1]
    assert length(damped_inverse(jacobian, METRIC) @ vector) <= 50 * length(METRIC * vector) + 1e-9
    wrench = wrench_from(jacobian, vector, TORQUE_STD, WRENCH_STD)
    assert length(wrench / WRENCH_STD) <= length(vector / TORQUE_STD) / 2 + 1e-9


def test_away_from_singularities_both_maps_are_inverses(tool, ur5e):
    jacobian, wrench = tool.at(ur5e.home)[1], np.array([3.0, -4, 10, 0.2, -0.1, 0.3])
    assert_allclose(
        wrench_from(jacobian, jacobian.T @ wrench, TORQUE_STD, WRENCH_STD), wrench, atol=0.02
    )
    assert_allclose(jacobian @ damped_inverse(jacobian, METRIC), np.eye(6), atol=0.015)
    assert np.linalg.matrix_rank(tool.at(np.zeros(6))[1], tol=1e-6) < 6


def test_the_filter_reaches_a_far_target_within_its_limits_and_without_overshoot(tool, ur5e):
    start = tool.at(ur5e.home)[0]
    target_filter, step = TargetFilter(start, 0.1), np.array([0.06, 0, -0.03, 0, 0.2, 0])
    target_filter.target, speeds, ways = start.moved(step), [], []
    for _ in range(400):
        target_filter.advance(0.005)
        speeds.append(length(METRIC * target_filter.twist))
        ways.append(start.step_to(target_filter.pose) @ step / (step @ step))
    assert max(speeds) == pytest.approx(0.1, rel=1e-3)
    assert np.abs(np.diff(speeds)).max() <= 0.005 * ACCELERATION_M_S2 + 1e-12
    assert max(ways) < 1.001
    assert_allclose(start.step_to(target_filter.pose), step, atol=1e-6)
