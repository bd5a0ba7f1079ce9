"""Drafted gains on the MuJoCo arm, under a PID written here."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import load_robot
from armtrim.commissioning.draft import draft_profile
from armtrim.commissioning.gains import (
    draft_gains,
    guess_rotor_inertia,
    mass_matrices,
    phase_margin_deg,
)
from armtrim.model.rigid_body import RigidBody
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import reference_parameters
from support import ROOT

STEP_RAD = 0.01


def drafted(folder, name, rate_hz, delay_s):
    built_in = load_robot(name)
    stated = {
        "urdf": str(ROOT / "urdf" / f"{name}.urdf"),
        "rate_hz": rate_hz,
        "command.kind": "effort",
        "command.topic": "forward/commands",
        "command.robot_adds_gravity": False,
        "effort.scale": [1],
        "effort.includes_gravity": True,
        "limits.torque": built_in.limits.torque.tolist(),
        "safety.on_fault": "hold",
        "safety.allow_effort": True,
    }
    (folder / "arm.yaml").write_text(draft_profile(built_in, stated, None, delay_s).text)
    return load_robot(folder / "arm.yaml")


def error_left_after_a_step(robot, delay_s, rotor_ratio=1.0):
    """With no friction, which would hide a weak instability, and no load that the URDF lacks."""
    figures = reference_parameters(robot)
    none = 0 * figures.coulomb
    figures = replace(
        figures,
        **dict.fromkeys(("coulomb", "viscous", "ripple"), none),
        rotor_inertia=rotor_ratio * figures.rotor_inertia,
        torque_constant=none + 1,
        mass_ratio=none + 1,
        load_friction=0.0,
        payload_kg=0.0,
        delay_s=delay_s - figures.drive_lag_s,
    )
    arm, rigid, gains = SimulatedArms(robot, figures), RigidBody(robot), robot.profile.gains
    kp, kd, ki = np.array([gains.kp, gains.kd, gains.ki])
    target, integral, errors = robot.home + STEP_RAD * (-1) ** np.arange(len(kp)), 0, []
    for _ in range(round(100 * (delay_s + arm.period_s) / arm.period_s)):
        state = arm.read()
        errors.append(error := robot.limits.difference(target, state.position))
        integral += ki * error * arm.period_s
        arm.advance(kp * error - kd * state.velocity + integral + rigid.gravity(state.position))
    return np.abs(errors[-len(errors) // 5 :]).max() / STEP_RAD


@pytest.mark.parametrize("rotor_ratio", [0.7, 2.0])
@pytest.mark.parametrize(
    ("name", "rate_hz", "delay_s"),
    [
        ("ur5e", 500, 0.007),
        ("ur5e", 125, 0.02),
        ("ur10e", 500, 0.007),
        ("fr3", 1000, 0.005),
        ("gen3", 1000, 0.007),
        ("open_manipulator_x", 100, 0.01),
    ],
)
def test_a_step_settles_though_the_rotors_are_only_guessed(
    tmp_path, name, rate_hz, delay_s, rotor_ratio
):
    robot = drafted(tmp_path, name, rate_hz, delay_s)
    assert error_left_after_a_step(robot, delay_s, rotor_ratio) < 0.15


def test_the_margin_runs_out_where_the_simulated_arm_goes_unstable(tmp_path):
    robot = drafted(tmp_path, "ur5e", 500, 0.007)
    mass = mass_matrices(robot, reference_parameters(robot).rotor_inertia)[:1]
    for delay_s, stable in ((0.014, True), (0.03, False)):
        assert (phase_margin_deg(mass, robot.profile.gains, delay_s + 0.002) > 0) == stable
        assert (error_left_after_a_step(robot, delay_s) < 0.15) == stable


def test_the_reference_arm_gets_about_its_own_gains_and_less_with_more_delay(ur5e):
    mass, own = mass_matrices(ur5e, guess_rotor_inertia(ur5e.limits.torque)), ur5e.profile.gains
    gains = draft_gains(mass, 0.009)
    assert_allclose([gains.kp, gains.kd, gains.ki], [own.kp, own.kd, own.ki], rtol=0.2)
    assert_allclose(draft_gains(mass, 0.018).kd, np.array(gains.kd) / 2, rtol=0.01)
