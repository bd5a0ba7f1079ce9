import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim_learn.identification.excitation import design_excitation
from support import edit


@pytest.mark.parametrize(
    ("pose", "torque"), [([0.3, -0.4], 150), ([2.95, 1.5], 150), ([1.5, 0], 15)]
)
def test_the_motion_keeps_to_every_limit_and_rests_at_the_pose(profile, pose, torque):
    edit(profile, "[150, 150]", f"[{torque}, 150]")
    found = design_excitation(load_robot(profile), np.array(pose), 12.0, 0.8, 0.3, seed=0)
    m = found.motion
    assert_allclose(m.position[[0, -1]], [pose, pose], atol=1e-12)
    assert_allclose(np.c_[m.velocity, m.acceleration][[0, -1]], 0, atol=1e-12)
    assert_allclose(np.gradient(m.position, m.time, axis=0), m.velocity, atol=1e-3)
    assert_allclose(np.gradient(m.velocity, m.time, axis=0), m.acceleration, atol=1e-2)
    assert np.abs(m.position - pose).max() <= 0.8 + 1e-9
    assert np.abs(m.position).max() < 3
    assert np.abs(m.velocity).max() <= 0.9 + 1e-9
    assert np.abs(found.torque[:, 0]).max() <= 0.7 * torque
    assert np.ptp(m.position, axis=0).min() > 0.2
    assert found.condition < found.random_condition


def test_a_shake_keeps_to_the_limits_too_and_spares_a_joint_that_has_no_room(arm):
    pose = np.array([3.0, -0.4])
    m = design_excitation(arm, pose, 8.0, 0.2, 0.1, seed=0, shake=True).motion
    assert_allclose(np.c_[m.position - pose, m.velocity, m.acceleration][[0, -1]], 0, atol=1e-12)
    assert np.abs(m.position - pose).max() <= 0.2
    assert m.position[:, 0].max() <= 3
    assert np.abs(m.velocity).max() <= 0.3
    assert_allclose(np.gradient(m.position, m.time, axis=0), m.velocity, atol=2e-3)
    jerk = np.abs(np.gradient(m.acceleration, m.time, axis=0)).max(axis=0)
    assert jerk[0] < 10 < 100 < jerk[1]


def test_a_pose_outside_the_limits_or_with_no_room_is_refused(arm):
    with pytest.raises(InputError, match="outside the limits of elbow"):
        design_excitation(arm, np.array([0.0, 3.5]), 12.0, 0.5, 0.3, seed=0)
    with pytest.raises(InputError, match="even a tiny motion"):
        design_excitation(arm, np.zeros(2), 12.0, 0.5, 0.3, seed=0, touches=np.any)
