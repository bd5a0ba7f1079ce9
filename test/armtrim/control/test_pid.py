import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim.control.pid import Pid, StandingLoad
from armtrim.model.friction import COULOMB, Actuators

ZERO, ONE, STEP_S = np.zeros(2), np.ones(2), 0.002


def cycle(feedback, *inputs):
    command = feedback.torque(*inputs)
    feedback.integrate()
    return command


def test_it_is_the_pid_law_of_the_profile(arm):
    feedback = Pid(arm, Actuators.ideal(2))
    for _ in range(11):
        command = cycle(feedback, 0.01 * ONE, 0.3 * ONE, 0.2 * ONE, 5 * ONE, STEP_S)
    assert_allclose(command, [13 + 10.8 + 1.04 + 5, 9 + 7.5 + 0.72 + 5])


@given(st.integers(0, 2**32 - 1))
def test_no_input_takes_the_command_past_its_torque_or_rate_limit(arm, seed):
    random, feedback = np.random.default_rng(seed), Pid(arm, Actuators.ideal(2))
    inputs = random.normal(size=(100, 4, 2)) * 10.0 ** random.uniform(-3, 6, (100, 1, 1))
    commands = np.array([cycle(feedback, *row, STEP_S) for row in inputs])
    assert np.abs(commands).max() <= 150
    assert np.abs(np.diff(commands, axis=0)).max() <= 7500 * STEP_S + 1e-9


def test_the_integral_does_not_wind_up_against_a_limit(arm):
    feedback = Pid(arm, Actuators.ideal(2))
    for _ in range(500):
        cycle(feedback, 0.2 * ONE, ZERO, ZERO, ZERO, STEP_S)
    assert not feedback.integral.any()


@pytest.mark.parametrize(("coulomb_nm", "kept_nm"), [(0.0, 5.2), (2.0, 3.2), (8.0, 0.0)])
def test_a_joint_that_leaves_rest_gives_back_what_friction_can_explain(arm, coulomb_nm, kept_nm):
    actuators = Actuators.ideal(2)
    actuators.coefficients[:, COULOMB] = coulomb_nm
    feedback = Pid(arm, actuators)
    for _ in range(500):
        cycle(feedback, 0.001 * ONE, ZERO, ZERO, ZERO, STEP_S)
    cycle(feedback, ZERO, np.array([0.1, 0.0]), ZERO, ZERO, STEP_S)
    assert_allclose(feedback.integral, [kept_nm, 3.6], atol=1e-9)


def test_the_standing_load_is_the_payload_without_the_friction():
    load = StandingLoad(1)
    load.observe(np.array([7.0]), np.zeros(1), STEP_S)
    seen = []
    for way in (1.0, -1.0, 1.0):
        for _ in range(500):
            load.observe(np.array([9.0 + 20.0 * way]), np.array([way]), STEP_S)
        seen.append(load.torque[0])
    assert_allclose(seen, [7, 9, 9])
