"""A log that cannot be right is refused with its cause, and a real change of the arm is not."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.model.friction import COULOMB
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import LAG
from armtrim_learn.identification.examination import examine_effort, screened
from armtrim_learn.identification.workflow import identify_arm
from made_up_logs import FRICTION, during, lagging_log, sines, torque_log, version_from

UR = load_robot("ur5e_reference")
SO101 = load_robot("so101")
LOG = torque_log(UR, seed=1)
COULOMB_NM = FRICTION * UR.limits.torque
ELBOW = np.arange(6) == 2


@pytest.fixture(scope="module")
def good():
    return version_from(UR, torque_log(UR))


def examined(robot, log, active=None):
    examination = screened(robot, [log])
    examine_effort(robot, examination, active.physics if active else None)
    return examination


def with_effort(effort):
    return replace(LOG, effort=effort)


def swapped(log, order):
    signals = ("position", "velocity", "effort")
    return replace(log, **{name: getattr(log, name)[:, order] for name in signals})


def coulomb_of(arm):
    return arm.physics.actuators.coefficients[:, COULOMB]


WRONG = {
    "noise": (with_effort(20 * np.random.default_rng(0).normal(size=LOG.effort.shape)), "noise"),
    "unsigned": (with_effort(np.abs(LOG.effort)), "unsigned"),
    "doubled": (with_effort(2 * LOG.effort), r"is (2|2\.0\d|1\.9\d) times"),
    "negated": (with_effort(-LOG.effort), "wrong sign"),
    "amperes": (with_effort(LOG.effort / 10), r"amperes.*elbow_joint (10|9\.\d)"),
    "counts": (with_effort(LOG.effort * [208, 1, 1, 1, 1, 1]), "shoulder_pan_joint.*counts"),
    "late": (with_effort(np.roll(LOG.effort, 10, axis=0)), r"(19|20)\d ms late"),
    "frozen": (with_effort(np.tile(LOG.effort[0], (len(LOG.time), 1))), "frozen"),
    "weightless": (with_effort(LOG.effort - RigidBody(UR).gravity(LOG.position)), "arm's weight"),
    "swapped": (swapped(LOG, [0, 2, 1, 3, 4, 5]), "shoulder_lift_joint and elbow_joint.*swapped"),
    "zero": (torque_log(UR, zero=np.pi / 2 * ELBOW), r"zero of elbow_joint seems 1\.5\d rad"),
    "ceiling": (torque_log(UR, gravity=(0, 0, 9.81)), r"ceiling; state 'gravity: \[.*9\.8"),
    "tilted": (torque_log(UR, gravity=(0, -6.94, -6.94)), "tilted by 4[3-7] degrees"),
    "another arm": (torque_log(load_robot("ur10e"), seed=1), "amperes|another arm"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_log_that_cannot_be_right_is_refused_with_its_cause(good, name):
    log, cause = WRONG[name]
    # Beside the URDF alone a fault is hardest to see, so only some are tried with a model too.
    for active in (None, good) if name in ("noise", "swapped", "late", "another arm") else (None,):
        with pytest.raises(InputError, match=cause) as caught:
            examined(UR, log, active)
        assert ("wrong sign" in str(caught.value)) == (name == "negated")


def test_effort_without_gravity_is_not_taken_for_amperes():
    log, cause = WRONG["weightless"]
    with pytest.raises(InputError, match=f"{cause}.*in N m already"):
        examined(load_robot("ur5e"), log)


def test_the_built_in_gen3_takes_effort_with_its_drivers_reversed_sign():
    robot = load_robot("gen3")
    log = torque_log(robot)
    gravity = RigidBody(robot).gravity(log.position)
    assert log.effort[:, 1] @ gravity[:, 1] < 0
    assert not examined(robot, log).doubts
    with pytest.raises(InputError, match="wrong sign"):
        examined(robot, replace(log, effort=-log.effort))


def test_one_bad_log_is_named_among_good_ones():
    bad = replace(LOG, source=LOG.source.with_name("bad.csv"), effort=1.9 * LOG.effort)
    logs = [torque_log(UR), bad, torque_log(UR, seed=2)]
    with pytest.raises(InputError, match=r"bad\.csv: the effort"):
        examine_effort(UR, screened(UR, logs), None)


def test_a_small_zero_offset_is_named_beside_the_tilt_that_looks_the_same(arm):
    log = torque_log(arm, zero=np.array([0.3, 0]), wear=0.05, duration_s=30.0)
    with pytest.raises(InputError, match=r"tilted by 17 .* zero of shoulder seems 0\.30 rad"):
        examined(arm, log)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (with_effort(1.1 * LOG.effort), r"1\.1 times"),
        (with_effort(np.roll(LOG.effort, 2, axis=0)), "ms late"),
        (torque_log(UR, seed=1, zero=0.08 * ELBOW), "zero of elbow_joint"),
    ],
)
def test_a_small_fault_keeps_the_version_from_replacing_a_good_one(good, log, cause):
    assert re.search(cause, examined(UR, log, good).doubts[0])


def test_a_small_offset_on_every_joint_does_not_replace_a_good_model(good):
    arm = identify_arm(UR, [with_effort(LOG.effort + 4 * good.physics.residual_nm)], good)
    assert "zero" in arm.gate.reason


def test_a_new_tool_and_heavy_wear_pass_together(good):
    arm = identify_arm(UR, [torque_log(UR, seed=1, load_kg=3.0, wear=2.0)], good)
    assert arm.gate.passed, arm.gate.reason
    assert_allclose(coulomb_of(arm), 2 * COULOMB_NM, rtol=0.05)
    added_kg = arm.physics.inertias[:, 0].sum() - good.physics.inertias[:, 0].sum()
    assert added_kg == pytest.approx(3.0, abs=0.3)


def test_a_joint_that_the_log_does_not_move_keeps_its_friction(good):
    position = np.where(ELBOW, UR.home, LOG.position)
    velocity = np.where(ELBOW, 0.0, LOG.velocity)
    acceleration = np.where(ELBOW, 0.0, sines(UR, seed=1)[3])
    before = RigidBody(UR).torque(*sines(UR, seed=1)[1:])
    effort = np.where(ELBOW, 0.0, LOG.effort - before)
    effort += RigidBody(UR).torque(position, velocity, acceleration)
    arm = identify_arm(
        UR, [replace(LOG, position=position, velocity=velocity, effort=effort)], good
    )
    assert arm.gate.passed, arm.gate.reason
    assert_allclose(coulomb_of(arm), COULOMB_NM, rtol=0.05)


def test_a_model_of_a_bad_log_does_not_keep_out_a_good_log():
    trusted = identify_arm(UR, [with_effort(2 * LOG.effort)], trust_effort=True)
    assert trusted.gate.passed
    bad = replace(version_from(UR, LOG), physics=trusted.physics)
    assert identify_arm(UR, [torque_log(UR)], bad).gate.passed


@pytest.mark.parametrize("false", [LOG.position, 1.2 * LOG.velocity, np.roll(LOG.velocity, 4, 0)])
def test_a_velocity_that_is_not_the_rate_is_taken_from_the_positions(false):
    (log,) = screened(UR, [replace(LOG, velocity=false)]).logs
    assert log.velocity is None
    assert "not the rate" in log.warnings[0]
    assert screened(UR, [LOG]).logs[0].velocity is LOG.velocity


def test_contact_and_frozen_signals_are_left_out():
    effort = LOG.effort + during(LOG, 3, 5) * np.array([10, -15, 8, 2, 0, 0])
    effort = np.where(during(LOG, 8, 9) & ELBOW, effort[400], effort)
    position = np.where(during(LOG, 12, 13), LOG.position[600], LOG.position)
    arm = identify_arm(UR, [replace(LOG, position=position, effort=effort)])
    found = {part.cause: (part.start_s, part.end_s) for part in arm.examination.left_out}
    assert found["contact"] == pytest.approx((3, 5), abs=0.5)
    assert found["the effort of elbow_joint is frozen"] == pytest.approx((8, 9), abs=0.05)
    assert found["the position of elbow_joint is frozen"] == pytest.approx((12, 13), abs=0.05)
    assert arm.gate.passed
    assert_allclose(coulomb_of(arm), COULOMB_NM, rtol=0.05)
    assert examined(UR, LOG).left_out == []


def test_loads_that_come_and_go_are_weighed_and_do_not_spoil_the_model(good):
    cycle = torque_log(UR, 1, 24.0, load_kg=lambda time: 1.5 * (time % 9 // 3))
    arm = identify_arm(UR, [cycle])
    assert sorted(load.inertia[0] for load in arm.examination.loads) == pytest.approx(
        [1.5, 3], rel=0.06
    )
    assert arm.gate.passed
    assert arm.torque_fit.model_error.mean() < 1.5 * good.physics.residual_nm.mean()
    poses = torque_log(UR, seed=2).position
    error = RigidBody(UR, arm.physics.inertias).gravity(poses) - RigidBody(UR).gravity(poses)
    assert np.abs(error).mean() < 0.3


def test_jogging_is_left_out_and_the_lag_is_still_found():
    log = lagging_log(SO101)
    jogged = replace(log, target=np.where(during(log, 0, 4), log.target[0], log.target))
    arm = identify_arm(SO101, [jogged], quick=True)
    assert all("jogging" in part.cause for part in arm.examination.left_out)
    assert max(part.end_s for part in arm.examination.left_out) == pytest.approx(4, abs=0.4)
    assert arm.gate.passed
    assert_allclose(arm.physics.servos.coefficients[:, LAG], 0.04, atol=0.004)


def test_contact_on_a_position_arm_is_left_out():
    log = lagging_log(SO101, duration_s=24.0)
    bump = 0.1 * during(log, 10, 12.5) * np.sin(np.pi * (log.time[:, None] - 10) / 2.5)
    arm = identify_arm(SO101, [replace(log, position=log.position + bump)], quick=True)
    (part,) = arm.examination.left_out
    assert (part.start_s, part.end_s) == pytest.approx((10, 12.5), abs=0.5)
    assert arm.servo_fit.model_error.max() < 1e-3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.negative, "wrong sign"),
        (np.degrees, "degrees"),
        (lambda target: target[:, [0, 3, 2, 1, 4]], "swapped"),
        (lambda target: target + np.array([0, 0.5, 0, 0, 0]), r"zero is 0\.[45]\d rad off"),
    ],
)
def test_a_target_that_the_arm_was_not_following_is_refused(change, cause):
    log = lagging_log(SO101)
    with pytest.raises(InputError, match=cause):
        identify_arm(SO101, [replace(log, target=change(log.target))], quick=True)


def test_a_target_that_is_each_moves_goal_is_refused():
    log = lagging_log(SO101)
    move, progress = np.divmod(log.time / 2, 1)
    goals = SO101.home + np.random.default_rng(0).uniform(-0.4, 0.4, (9, 5))
    start, goal = goals[move.astype(int)], goals[move.astype(int) + 1]
    position = start + (goal - start) * np.sin(np.pi / 2 * progress[:, None]) ** 2
    with pytest.raises(InputError, match="each move's goal"):
        identify_arm(SO101, [replace(log, position=position, target=goal)], quick=True)


def test_a_late_signal_does_not_replace_good_servos():
    active = version_from(SO101, lagging_log(SO101))
    arm = identify_arm(SO101, [lagging_log(SO101, seed=1, lag_s=0.07)], active, quick=True)
    assert re.search(r"lags by \+(29|30|31) ms", arm.gate.reason)
    assert identify_arm(SO101, [lagging_log(SO101)], active, quick=True).gate.passed


def test_logged_torque_commands_need_no_profile_that_can_drive_the_arm():
    watched = replace(UR, profile=UR.profile.model_copy(update={"safety": None}))
    arm = identify_arm(watched, [replace(LOG, command=LOG.effort)])
    assert arm.gate.passed
    assert arm.twin is None
