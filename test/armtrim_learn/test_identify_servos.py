from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, Loop, load_robot
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.servo import COMPLIANCE, LAG, SERVO_BACKLASH, Servos
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim_learn.identification.servos import identify_servos, regress_servos
from armtrim_learn.identification.workflow import identify_arm
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for
from armtrim_sim.rollout import Rollout, tracking_error

ROBOT = load_robot("so101")
# With no ramp and little friction under load, each term can be told from the others.
PLAIN = replace(
    plant_parameters_for(ROBOT),
    rotor_inertia=np.full(5, 0.028),
    coulomb=np.full(5, 0.05),
    viscous=np.full(5, 0.6),
    load_friction=0.05,
    stribeck_peak=0.3,
    stribeck_rad_s=0.03,
    backlash_rad=np.radians(1.0),
    delay_s=0.02,
    drive_lag_s=0.003,
    servo_kp=np.full(5, 18.0),
    servo_ramp=None,
    stall_torque=None,
)


def fitted(**changes):
    arm = SimulatedArms(ROBOT, replace(PLAIN, **changes))
    log = Rollout(ROBOT, None, arm).run(random_trajectory(ROBOT, np.random.default_rng(3), 30.0))
    assert log.effort is None
    return log, identify_servos(ROBOT, [log], Physics.nominal(ROBOT)).servos.coefficients


def test_it_finds_a_stiffness_and_lag_that_the_profile_does_not_know():
    _, terms = fitted(
        servo_kp=np.full(5, 9.0), payload_kg=1e-6, mass_ratio=np.ones(5), delay_s=0.04
    )
    assert_allclose(1 / terms[1:3, COMPLIANCE], 9.0, rtol=0.1)
    # Delay and damping over stiffness, less half a cycle by which the stock controller leads.
    assert_allclose(terms[:, LAG], 0.04 + 0.003 + 0.6 / 9 - 0.01, rtol=0.1)


def test_it_compensates_play_that_the_servos_own_loop_does_not_see():
    log, terms = fitted(servo_senses_link=False)
    arms = (SimulatedArms(ROBOT, replace(PLAIN, servo_senses_link=False)) for _ in "ab")
    errors = []
    for arm, kept in zip(arms, (1.0, np.arange(6) != SERVO_BACKLASH), strict=True):
        physics = replace(Physics.nominal(ROBOT), servos=Servos(terms * kept))
        loop = Loop(ROBOT, new_version(ROBOT, physics, "simulated", "test"))
        motion = random_trajectory(ROBOT, np.random.default_rng(4), 10.0)
        errors.append(tracking_error(Rollout(ROBOT, loop, arm).run(motion)))
    assert errors[0] < 0.9 * errors[1]
    assert errors[0] < tracking_error(log) / 3
    with pytest.raises(InputError, match="target"):
        identify_servos(ROBOT, [replace(log, target=None)], Physics.nominal(ROBOT))


def lagging(duration_s, step_s):
    time = np.arange(0, duration_s, step_s)
    phase = time[:, None] * np.linspace(1, 2, 5)
    position, target = (0.8 * np.sin(phase + lead_s * np.linspace(1, 2, 5)) for lead_s in (0, 0.02))
    return Log(Path("log"), ROBOT.joints, time, position, target=target)


FAR = f"{ROBOT.joints[1]} is typically .* rad from"


@pytest.mark.parametrize(
    ("factor", "cause"), [(0.0, "its target stands still"), (-1.0, FAR), (180 / np.pi, FAR)]
)
def test_a_target_that_the_joint_did_not_follow_is_refused(factor, cause):
    log = lagging(20.0, 0.02)
    log = replace(log, target=log.target * [1, factor, 1, 1, 1])
    with pytest.raises(InputError, match=cause):
        identify_arm(ROBOT, [log])


def test_a_long_log_is_thinned_to_the_same_fit(monkeypatch):
    log, physics = lagging(40.0, 0.002), Physics.nominal(ROBOT)
    whole = regress_servos(ROBOT, [log], physics)
    monkeypatch.setattr("armtrim_learn.identification.servos.MAX_ROWS", 3000)
    monkeypatch.setattr("armtrim_learn.identification.servos.PORTION_S", 10.0)
    thinned = regress_servos(ROBOT, [log], physics)
    assert len(thinned.lead) <= 3000 < len(whole.lead)
    assert_allclose(thinned.servos.coefficients, whole.servos.coefficients, atol=2e-4)
