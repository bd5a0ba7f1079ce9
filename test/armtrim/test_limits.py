import numpy as np
import pytest

from armtrim import InputError, Loop, load_robot
from armtrim_learn.identification.excitation import design_excitation
from armtrim_motion import Planner
from support import edit


@pytest.mark.parametrize(
    ("stated", "acceleration", "jerk", "deceleration"),
    [
        ("", [40, 40], [4000, 4000], [10, 10]),
        ("acceleration: [4, 20], ", [4, 20], [400, 2000], [4, 10]),
        ("deceleration: [5, 60], jerk: [100, 200], ", [40, 60], [100, 200], [5, 60]),
    ],
)
def test_the_rates_of_a_profile_agree(profile, stated, acceleration, jerk, deceleration):
    edit(profile, "limits: {", "limits: {" + stated)
    limits = load_robot(profile).limits
    assert limits.acceleration.tolist() == acceleration
    assert limits.jerk.tolist() == jerk
    assert limits.deceleration.tolist() == deceleration


@pytest.mark.parametrize("key", ["acceleration", "jerk"])
def test_a_rate_needs_a_value_for_each_joint(profile, key):
    edit(profile, "limits: {", f"limits: {{{key}: [1], ")
    with pytest.raises(InputError, match=f"'limits.{key}' has 1 values for 2 joints"):
        load_robot(profile)


def test_what_armtrim_plans_keeps_a_low_limit_and_is_accepted(profile):
    edit(profile, "limits: {", "limits: {acceleration: [1, 1], ")
    robot = load_robot(profile)
    plan = Planner(robot).plan(robot.home, [1.0, -0.5])
    excitation = design_excitation(robot, robot.home, 10.0, 1.0, 1.0, seed=0)
    for motion in (plan, excitation.motion):
        assert 0.5 < np.abs(motion.acceleration).max() <= 1.001
        loop = Loop(robot)
        loop.step(0.0, robot.home, np.zeros(2))
        loop.follow(motion.time, motion.position, motion.velocity, motion.acceleration)
