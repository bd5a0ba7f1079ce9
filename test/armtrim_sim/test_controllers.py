"""The imitations of ros2_control's controllers keep their faults."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim.control.streaming import ShortTrajectory
from armtrim.robot.profile import Gains
from armtrim_sim.controllers import ForwardController, TrajectoryController

ZERO, GAINS = np.zeros(2), Gains(kp=(100, 100), kd=(0, 0), ki=(0, 0))


def trajectory(times, final_velocity=0.0, effort=5.0):
    return ShortTrajectory(
        np.array(times),
        np.full((2, 2), 0.1),
        np.c_[[0, final_velocity], [0, 0]],
        np.full((2, 2), effort),
    )


def test_a_forward_controller_starts_at_zero_torque_and_never_times_out(arm):
    controller = ForwardController(arm, "effort")
    controller.receive(np.ones(2), 0.0)
    assert_allclose(controller.update(1e6, 0.002, ZERO, ZERO), 1.0)
    controller.activate(np.ones(2))
    assert_allclose(controller.update(1e6, 0.002, ZERO, ZERO), 0.0)


@pytest.mark.parametrize(("first_s", "torque"), [(0.98, 19.0), (1.018, 15.8)])
def test_a_first_point_in_the_future_is_reached_from_the_last_feedforward(arm, first_s, torque):
    """That runs from 5 to 9 in the 20 ms after the last update, and is read 2 ms ahead."""
    controller = TrajectoryController(arm, "effort", GAINS)
    controller.receive(trajectory([-0.02, 0.1]), 0.0)
    assert_allclose(controller.update(0.998, 0.002, ZERO, ZERO), 15.0)  # the last effort stays on
    controller.receive(trajectory([first_s, 1.1], effort=9.0), 1.0)
    assert_allclose(controller.update(1.0, 0.002, ZERO, ZERO), torque)


@pytest.mark.parametrize(
    ("interface", "sent", "cause"),
    [
        ("position", trajectory([0, 2]), "holds effort"),
        ("effort", trajectory([0, 2], final_velocity=1e-9), "not zero"),
        ("effort", trajectory([0, 0.5]), "ends in the past"),
    ],
)
def test_what_the_trajectory_controller_rejects(arm, interface, sent, cause):
    with pytest.raises(InputError, match=cause):
        TrajectoryController(arm, interface, GAINS).receive(sent, 1.0)
