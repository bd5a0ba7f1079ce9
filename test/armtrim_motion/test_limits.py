"""Soft limits, joint_limits.yaml and the profile's limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim_motion import Planner, PlanningError
from armtrim_motion.planning.limits import planning_limits
from motion_scenes import written
from support import edit

LIMITS = """\
default_velocity_scaling_factor: 0.1
joint_limits:
  shoulder:
    has_velocity_limits: true
    max_velocity: 1.0
    has_acceleration_limits: true
    max_acceleration: 2.0
    has_jerk_limits: false
    max_jerk: 0
  elbow:
    has_acceleration_limits: true
    max_acceleration: 25
    has_position_limits: true
    min_position: !degrees -90
    max_position: 9
"""


def test_a_goal_keeps_within_the_soft_limits_and_a_start_need_not(profile):
    soft = (
        '<safety_controller soft_lower_limit="-9" soft_upper_limit="1.9" k_velocity="1"/></joint>'
    )
    urdf = profile.with_name("robot.urdf")
    urdf.write_text(urdf.read_text().replace("</joint>", soft, 1))
    planner = Planner(load_robot(profile))
    with pytest.raises(PlanningError, match=r"out of reach: shoulder .* its limit of 1\.9"):
        planner.plan([0, 0], [1.99, 0])
    with pytest.raises(PlanningError, match="its limit of -3"):
        planner.plan([0, 0], [-3.1, 0])
    assert planner.plan([2.5, 0], [1.9, 0]).position[:, 0].max() == pytest.approx(2.5)


def test_a_motion_keeps_to_moveits_joint_limits(arm, tmp_path):
    planner = Planner(arm, joint_limits=written(tmp_path, LIMITS))
    plan = planner.plan([0, 0], {"shoulder": 2})
    assert_allclose([abs(plan.velocity).max(), abs(plan.acceleration).max()], [1, 2], rtol=0.02)
    assert 24 < abs(planner.plan([0, 0], {"elbow": 0.2}).acceleration).max() <= 25
    with pytest.raises(PlanningError, match=r"its limit of -1\.571"):
        planner.plan([0, 0], [0, -1.6])
    with pytest.raises(PlanningError, match="its limit of 3"):
        planner.plan([0, 0], [0, 3.1])


def test_the_limits_may_be_in_a_parameter_file(arm, tmp_path):
    section = "{robot_description_planning: {joint_limits: {elbow: {max_deceleration: -3}}}}"
    path = written(tmp_path, f"/**: {{ros__parameters: {section}}}")
    assert planning_limits(arm, path).acceleration.tolist() == [15, 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_velocity", "max_velocty", ":5: .*did you mean 'max_velocity'"),
        ("elbow", "elbo", ":10: 'elbo' is not a joint; did you mean 'elbow'"),
        ("max_acceleration: 2.0", "max_acceleration: 0", ":7: .*at least 0.001"),
        ("    max_acceleration: 2.0\n", "", "has no 'max_acceleration'"),
        ("limits: true", "limits: ture", ":4: .*should be true or false"),
        ("!degrees -90", "4", ":10: 'elbow' has no range"),
        ("joint_limits:", "limits:", "has no 'joint_limits'"),
    ],
)
def test_wrong_limits_are_refused_with_their_line(arm, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        planning_limits(arm, written(tmp_path, LIMITS.replace(old, new, 1)))


def test_the_profiles_limits_are_the_defaults_and_the_most(profile):
    edit(profile, "[150, 150]", "[150, 150], acceleration: [30, 4], jerk: [2000, 90]")
    robot = load_robot(profile)
    assert planning_limits(robot).acceleration.tolist() == [30, 4]
    assert planning_limits(robot).jerk.tolist() == [2000, 90]
    assert planning_limits(robot, max_acceleration=10).acceleration.tolist() == [10, 4]
    plan = Planner(robot, acceleration_share=0.5).plan([0, 0], {"elbow": 1})
    assert np.abs(plan.acceleration).max() == pytest.approx(2, rel=0.02)
