"""The position offset has room for lag, no more room for anything else, and clips openly."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import Loop, load_robot
from armtrim.commissioning.check_files import check_files
from armtrim.control.output import PositionOutput
from armtrim.control.setpoints import Setpoint
from armtrim.model.dynamics import Physics
from armtrim.model.policy import residual_limit
from armtrim.model.servo import LAG, SERVO_TERMS, Servos
from armtrim.model.version import new_version
from armtrim_sim.parameters import plant_parameters_for
from policies import proportional_policy
from support import ROOT, edit, use_path

LAG_S = 0.06
BUILT_IN = [load_robot(path) for path in sorted(ROOT.glob("config/*.yaml"))]
POSITION_ARMS = [robot for robot in BUILT_IN if robot.drive.interface == "position"]


def two_link(profile, limits=""):
    edit(use_path(profile, "kind: position", ""), "limits: {", f"limits: {{{limits}")
    return load_robot(profile)


def lagging(robot):
    coefficients = np.zeros((len(robot.joints), len(SERVO_TERMS)))
    coefficients[:, LAG] = LAG_S
    physics = replace(Physics.nominal(robot), servos=Servos(coefficients))
    return new_version(robot, physics, "recorded", "test")


def swing(robot):
    """Move the shoulder at up to 2.5 rad/s. Return the loop, and its largest lead."""
    loop = Loop(robot, lagging(robot))
    rest = np.zeros((2, 2))
    loop.follow([0.0, 1.5], [[0.0, 0.0], [2.0, 0.1]], rest, rest)
    position = np.zeros(2)
    velocity = np.zeros(2)
    leads = []
    for time in 0.002 * np.arange(900):
        command = loop.step(time, position, velocity)
        position, velocity = loop.controller.setpoint[:2]
        leads.append(command[0] - position[0])
    assert loop.fault is None
    return loop, max(leads)


def warnings(robot, version):
    findings = check_files(robot, version)
    return [f.message for f in findings if (f.level, f.subject) == ("warning", "model")]


def test_the_default_covers_lag_times_speed(profile):
    robot = two_link(profile)
    loop, lead_rad = swing(robot)
    assert lead_rad == pytest.approx(2.5 * LAG_S, abs=1e-3)
    assert loop.notices == []
    assert warnings(robot, lagging(robot)) == []


def test_clipping_is_named_beforehand_and_afterwards(profile):
    robot = two_link(profile, "offset_rad: 0.1, ")
    (warning,) = warnings(robot, lagging(robot))
    assert "0.180 rad" in warning
    loop, lead_rad = swing(robot)
    assert lead_rad == pytest.approx(0.1, abs=1e-3)
    assert loop.notices == ["shoulder's offset of 0.150 rad was clipped by 'limits.offset_rad'"]


@pytest.mark.parametrize("robot", POSITION_ARMS, ids=lambda robot: robot.source.stem)
def test_a_built_in_profile_covers_its_simulated_servos(robot):
    plant = plant_parameters_for(robot)
    servo_lag_s = (plant.servo_kd + plant.viscous) / plant.servo_kp
    lag_s = servo_lag_s + plant.delay_s + robot.drive.period_s / 2
    limits = robot.profile.limits
    assert (lag_s * robot.limits.velocity).max() + limits.static_offset_rad <= limits.offset_rad
    assert limits.static_offset_rad < robot.drive.safety.max_error_rad


@pytest.mark.parametrize(
    ("limits", "bound_rad"),
    [
        ("", 0.1),
        ("offset_rad: 0.25, ", 0.25),
        ("offset_rad: 0.04, static_offset_rad: 0.1, ", 0.04),
        ("offset_rad: 2.0, static_offset_rad: 0.1, ", 0.1),
    ],
)
def test_the_room_for_lag_is_not_open_to_a_policy_or_the_bias(profile, limits, bound_rad):
    robot = two_link(profile, limits)
    assert_allclose(residual_limit(robot), bound_rad)
    assert_allclose(PositionOutput(robot, Physics.nominal(robot)).max_bias, bound_rad)


def test_check_names_a_policy_that_was_trained_with_a_wider_bound(profile):
    trained_for = two_link(profile, "static_offset_rad: 0.2, ")
    version = replace(lagging(trained_for), policy=proportional_policy(trained_for, 0.0, 0.0))
    assert warnings(trained_for, version) == []
    edit(profile, "static_offset_rad: 0.2, ", "")
    (warning,) = warnings(load_robot(profile), version)
    assert "may add 0.2 rad" in warning


@given(st.integers(0, 2**32 - 1))
def test_at_rest_no_model_passes_the_static_bound(seed):
    robot = load_robot("so101")
    random = np.random.default_rng(seed)
    wild = replace(Physics.nominal(robot), servos=Servos(random.normal(0, 10, (5, 6))))
    output = PositionOutput(robot, wild)
    setpoint = Setpoint(robot.home, np.zeros(5), *random.normal(0, 3, (3, 5)))
    feedforward = output.feedforward(setpoint)
    command = output.command(setpoint, feedforward, *np.zeros((2, 5)), 0.02)
    assert np.abs(command - robot.home).max() <= 0.25 + 1e-12
    assert np.abs(output.preview_command(setpoint, feedforward) - robot.home).max() <= 0.25 + 1e-12
    clipped = np.array(robot.joints)[np.abs(feedforward) > 0.25]
    assert list(output.offset_limit.clipping()) == list(clipped)
