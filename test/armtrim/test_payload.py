"""A stated payload, on the simulated reference arm with its shipped model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, InputError, Loop, load_robot
from armtrim.estimation.stated_load import checked_load
from armtrim_bench.stream import PickAndPlace, payload_ratio, stopping_at_collisions
from armtrim_sim.arm import PAYLOAD_REACH_M


@pytest.fixture(scope="module")
def robot():
    return stopping_at_collisions(load_robot("ur5e_reference"))


def test_a_stated_part_costs_a_position_arm_no_accuracy():
    assert payload_ratio("ur5e") < 1.2


def test_a_stated_part_is_no_collision_and_leaves_a_quarter_of_the_error(robot):
    stated = PickAndPlace(robot, Loop(robot, "ur5e")).cycle(2.0, 2.0)
    unwatched = load_robot("ur5e_reference")
    assert stated < PickAndPlace(unwatched, Loop(unwatched, "ur5e")).cycle(2.0, 0.0) / 4


def test_an_unstated_part_is_a_collision(robot):
    cell = PickAndPlace(robot, Loop(robot, "ur5e"))
    with pytest.raises(ArmtrimError, match="colli"):
        cell.cycle(5.0, 0.0)


def test_a_misstated_part_is_weighed_and_forgotten_once_it_is_put_down():
    robot = load_robot("ur5e_reference")
    cell = PickAndPlace(robot, Loop(robot, "ur5e", adapt=True))
    cell.cycle(0.0, 0.0)
    estimator = cell.loop.learning.estimator
    own_kg = estimator.physics.payload[0]
    cell.hold(3.0, 1.0)
    cell.there_and_back()
    (notice,) = [text for text in cell.loop.notices if "stated as 1.00 kg" in text]
    assert float(notice.split()[-1]) == pytest.approx(3.0, abs=0.3)
    cell.hold(0.0, 0.0)
    cell.there_and_back()
    assert estimator.physics.payload[0] == pytest.approx(own_kg, abs=0.2)
    assert not estimator.misstated


def test_the_next_step_carries_the_weight(robot):
    loop = Loop(robot)
    still = np.zeros(6)
    for time in 0.002 * np.arange(40):
        loop.step(time, robot.home, still)
    before = loop.controller.setpoint.torque
    loop.set_payload(2.0, (0.0, 0.0, PAYLOAD_REACH_M))
    loop.step(0.08, robot.home, still)
    # At home the forearm is level, and the flange hangs 0.392 + 0.0997 m beyond the elbow.
    added = loop.controller.setpoint.torque - before
    assert_allclose(abs(added[2]), 2.0 * 9.81 * 0.4919, rtol=0.01)


@pytest.mark.parametrize(
    ("mass_kg", "centre_m", "frame", "cause"),
    [
        (-1.0, (0, 0, 0), "", "mass should be 0 to"),
        (2000.0, (0, 0, 0), "", "mass should be 0 to"),
        (np.nan, (0, 0, 0), "", "mass should be 0 to"),
        ([1.0, 2.0], (0, 0, 0), "", "mass should be 0 to"),
        (1.0, (0, np.nan, 0), "", "3 finite numbers"),
        (1.0, (0, 0, 60.0), "", "within 0.5 m"),
        (1.0, (0, 0, 0), "base_link", "not a link behind the last joint"),
    ],
)
def test_an_impossible_part_is_refused(robot, mass_kg, centre_m, frame, cause):
    with pytest.raises(InputError, match=cause):
        checked_load(robot, mass_kg, centre_m, frame)
