"""On the simulated arm, whose springs are MuJoCo's."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.control.flexible_joints import SpringLead
from armtrim.logs.read import write_log
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import LAG, Servos
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import ModelStore
from armtrim.signals import Motion
from armtrim_bench import springs as benchmark
from armtrim_cli.commands.identify import run_identify
from armtrim_learn.identification.elastic_joints import identify_springs
from armtrim_learn.identification.identify import identify
from armtrim_learn.identification.servo_integrals import fit_integrals
from armtrim_learn.identification.servos import identify_servos
from armtrim_sim.parameters import plant_parameters_for, with_flexible_joints

ROBOT = load_robot("ur5e")
FIGURES = with_flexible_joints(plant_parameters_for(ROBOT), ROBOT)


@pytest.fixture(scope="module")
def log():
    return benchmark.recording(ROBOT, 20.0)


def test_identify_finds_the_springs_and_the_feedforward_halves_the_ringing(
    log, tmp_path, capsys, monkeypatch
):
    signals = {name: getattr(log, name) for name in ("position", "velocity", "effort", "target")}
    write_log(tmp_path / "log.csv", log.joints, log.time, signals, simulated=True)
    run_identify(
        "ur5e", [tmp_path / "log.csv"], tmp_path / "m", None, None, False, True, elastic=True
    )
    found = [
        x["spring"]["stiffness_nm_rad"]
        for x in json.loads(capsys.readouterr().out)["joints"].values()
    ]
    for joint, truth in zip(found[:3], FIGURES.stiffness / FIGURES.torque_constant, strict=False):
        assert joint["value"] == pytest.approx(truth, rel=0.05)
        assert abs(joint["value"] - truth) < np.ptp(joint["interval"]) < 0.3 * truth
    assert found[5] is None  # it carries no load
    physics = ModelStore(tmp_path / "m").active_for(ROBOT).physics
    assert_allclose(1 / physics.actuators.springs[0, 0], found[0]["value"])
    monkeypatch.setattr(benchmark, "MOVES", benchmark.MOVES[:1])
    assert physics.actuators.springs[1, 1] == pytest.approx(FIGURES.damping_s, rel=0.3)
    plain = identify(ROBOT, [log]).physics
    plain = replace(plain, servos=identify_servos(ROBOT, [log], plain).servos)
    stock, rigid, elastic = (benchmark.after_fast_moves(ROBOT, x) for x in (None, plain, physics))
    for name, left in elastic.items():
        assert left < 0.5 * stock[name]
        assert left < rigid[name]
    assert elastic["ringing_rad"] < 0.5 * rigid["ringing_rad"]
    give, recovery, share = physics.servo_integrals[1:5].T
    assert_allclose(give * FIGURES.servo_kp[1:5], 1, atol=0.25)
    assert_allclose(recovery, FIGURES.servo_integral_per_s, rtol=0.5)
    assert share[0] == 1  # the simulated robot carries the URDF's gravity itself


def test_the_lead_is_the_same_in_windows_as_for_the_whole_move():
    physics, servos = Physics.nominal(ROBOT), Servos.nominal(ROBOT)
    servos.coefficients[:, LAG] = 0.04
    actuators = replace(physics.actuators, springs=np.tile([1e-4, 1e-3], (6, 1)))
    lead = SpringLead(ROBOT, replace(physics, actuators=actuators, servos=servos))
    move = Trajectory.through(np.array([0, 0.4]), ROBOT.home + np.array([[0], [0.35]]))

    def offset(time):
        return lead.offset(move.sample(time), np.zeros((len(time), 6)))

    time = np.arange(0.05, 0.349, 0.002)
    windows = np.concatenate([offset(part) for part in np.split(time, 6)])
    assert np.ptp(windows) > 5e-3
    assert_allclose(windows, offset(time), atol=1e-5)


def test_the_lead_remembers_the_servos_integral_across_windows_that_are_issued_again():
    physics = Physics.nominal(ROBOT)
    actuators = replace(physics.actuators, springs=np.zeros((6, 2)))
    physics = replace(physics, actuators=actuators, servos=Servos.nominal(ROBOT))
    lead = SpringLead(ROBOT, replace(physics, servo_integrals=np.tile([1e-3, 10, 0], (6, 1))))

    def offset(window, pose=ROBOT.home):  # the torque rises from 3 N m, at 20 N m / s
        time = 0.05 * window + 0.002 * np.arange(26)
        rest = Trajectory.resting(pose, 0.0).sample(time)
        return time, lead.offset(rest, np.outer(3 + 20 * time, np.ones(6)))[:, 0]

    for window in (0, 1, 2, 3, 4, 1, 2, 2, 3, 4, 5, 6, 7, 4, 5):
        time, found = offset(window)
        assert_allclose(found, 2e-3 * (1 - np.exp(-10 * time)), atol=1e-6)
    assert offset(6, ROBOT.home + 0.1)[1][0] == 0  # the arm was moved, so it starts afresh
    assert offset(20, ROBOT.home + 0.1)[1][0] == 0  # and after a gap


def test_a_servo_without_an_integral_is_given_none(log):
    lead = 0.04 * log.velocity + 1e-3 * log.effort
    assert fit_integrals(ROBOT, [replace(log, target=log.position + lead)]) is None


def test_logs_that_cannot_show_ringing_are_refused(log):
    for unsuitable, cause in [
        (log.part(slice(None, None, 10)), "50 rows"),
        (replace(log, effort=None), "effort"),
    ]:
        with pytest.raises(InputError, match=cause):
            identify_springs(ROBOT, [unsuitable], Physics.nominal(ROBOT))


def test_too_little_motion_leaves_the_arm_rigid(log):
    fit = identify_springs(ROBOT, [log.part(slice(0, 1500))], Physics.nominal(ROBOT))
    assert fit.physics.actuators.springs is None


def test_the_torque_of_a_shaken_joint_is_that_of_two_masses_on_a_spring():
    physics, time = Physics.nominal(ROBOT), np.arange(0, 0.5, 0.002)
    link, rotor, stiffness, rate = RigidBody(ROBOT).joint_inertia(ROBOT.home)[0], 2.0, 1000.0, 20.0
    physics.actuators.coefficients[0, 5] = rotor
    actuators = replace(physics.actuators, springs=np.outer(np.eye(6)[0], [1 / stiffness, 0]))
    sine, cosine = (np.outer(1e-3 * wave(rate * time), np.eye(6)[0]) for wave in (np.sin, np.cos))
    motion = Motion(time, ROBOT.home + sine, rate * cosine, -(rate**2) * sine)
    torque = TorqueModel(ROBOT, physics.inertias).torque(motion, actuators)[:, 0]
    expected = (link + rotor - link * rotor * rate**2 / stiffness) * motion.acceleration[:, 0]
    assert_allclose(torque[10:-10], expected[10:-10], atol=0.01 * expected.max())
