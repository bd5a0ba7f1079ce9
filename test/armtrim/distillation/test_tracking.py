"""Learning from the tracking error, on a simulated two-link arm with effects outside the model."""

from dataclasses import replace

import numpy as np
import pytest

from armtrim import Loop, load_robot
from armtrim.arrays import rms
from armtrim.distillation.basis_fit import fit_basis, learning_actor
from armtrim.distillation.stretches import stretches_of
from armtrim.distillation.tracking import TrackingLearner
from armtrim.distillation.tracking_data import TrackingData, feedforward_of
from armtrim.distillation.trainer import Trainer
from armtrim.estimation.blocks import Sample
from armtrim.model.friction import COULOMB, VISCOUS
from armtrim.model.version import new_version, nominal_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim_learn.identification.workflow import identify_arm
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for, with_effects
from armtrim_sim.rollout import BatchRollout, chatter, tracking_error
from support import edit, use_path, write_two_link

PID = "gains: {kp: [1300, 900], kd: [108, 75], ki: [5200, 3600]}"
MODES = {
    "effort": None,
    "position": ("kind: position",),
    "velocity": ("kind: velocity",),
    "trajectory": ("kind: trajectory, interface: position",),
    "trajectory effort": ("kind: trajectory, interface: effort, robot_adds_gravity: false", PID),
}
LEARNED_S = 30.0


class Cell:
    """An arm in one command mode, with the model that was identified for it."""

    def __init__(self, folder, mode):
        profile = write_two_link(folder)
        edit(profile, "rate_hz: 500", "rate_hz: 200")
        if MODES[mode]:
            use_path(profile, *MODES[mode])
        self.robot = load_robot(profile)
        self.parameters = with_effects(plant_parameters_for(self.robot), self.robot, seed=0)
        self.version = nominal_version(self.robot)
        if mode != "velocity":
            physics = identify_arm(self.robot, [self.run(self.version, 0, 15.0)]).physics
            self.version = new_version(self.robot, physics, "simulated", "test")

    def run(self, model, seed, duration_s, push=None, added=None):
        """`push` acts on the arm unseen, and `added` is logged as a part of the command."""
        loop = model if isinstance(model, Loop) else Loop(self.robot, model)
        arms = SimulatedArms(self.robot, self.parameters)
        rollout = BatchRollout(self.robot, [loop], arms, added)
        if push:
            advance, cycles = arms.advance, iter(range(10**6))
            arms.advance = lambda command, how: advance(command + push(next(cycles) / 200), how)
        motion = random_trajectory(self.robot, np.random.default_rng(seed), duration_s)
        return rollout.run_all(motion)[0]

    def unseen(self, model):
        return self.run(model, 2, 10.0)


def samples(log):
    return map(Sample, log.time, log.position, log.effort, log.command, log.velocity, log.target)


def proposal(cell, log):
    learner = TrackingLearner(cell.robot, cell.version)
    for sample in samples(log):
        learner.memory.add(sample, cell.version.physics)
    return learner.propose(cell.version)


def fitted_output(cell, log, at, estimated=False):
    """Return what a layer that is fitted to `log` gives along the log `at`."""
    fitted, asked = (
        TrackingData(cell.robot, list(stretches_of(cell.robot, cell.version, each)), estimated)
        for each in (log, at)
    )
    actor = fit_basis(learning_actor(cell.robot, cell.version), fitted)
    return feedforward_of(actor, asked.observation)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    return Cell(tmp_path_factory.mktemp("cell"), "effort")


@pytest.fixture(scope="module")
def log(cell):
    return cell.run(cell.version, 1, LEARNED_S)


@pytest.mark.parametrize("mode", MODES)
def test_it_cuts_the_error_on_unseen_motion_in_every_command_mode(tmp_path, mode):
    cell = Cell(tmp_path, mode)
    proposed = proposal(cell, cell.run(cell.version, 1, LEARNED_S))
    assert proposed.result.passed
    before = cell.unseen(cell.version)
    after = cell.unseen(replace(cell.version, policy=proposed.policy))
    assert tracking_error(after) < 0.8 * tracking_error(before)
    assert chatter(after) < 1.3 * chatter(before)


def test_a_loop_that_adapts_puts_such_a_policy_into_force(cell):
    loop = Loop(cell.robot, cell.version, adapt=True)
    cell.run(loop, 1, 35.0)
    learned = loop.learning.version
    assert learned.policy.labels.sees_context
    assert tracking_error(cell.unseen(learned)) < 0.8 * tracking_error(cell.unseen(cell.version))


def pushed(cell, log):
    return cell.run(cell.version, 1, LEARNED_S, push=lambda t: np.array([0, 25.0]) * (12 < t < 14))


def with_a_slipping_encoder(cell, log):
    slipped = np.abs(log.time - 14.5) < 1
    return replace(log, position=log.position + np.outer(slipped, [0.0, 0.03]))


def with_lost_readings(cell, log):
    lost = np.abs(log.time - 14.5)[:, None] < 1
    return replace(log, position=np.where(lost, np.nan, log.position))


@pytest.mark.parametrize("spoil", [pushed, with_a_slipping_encoder, with_lost_readings])
def test_a_collision_or_a_bad_sensor_teaches_nothing(cell, log, spoil):
    spoilt = spoil(cell, log)
    learner = TrackingLearner(cell.robot, cell.version)
    for sample in samples(spoilt):
        learner.memory.add(sample, cell.version.physics)
    fitted = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "armtrim.distillation.tracking.fit_basis",
            lambda actor, data: fitted.append(data) or fit_basis(actor, data),
        )
        policy = learner.propose(cell.version).policy
    times = np.concatenate([stretch.time for stretch in fitted[0].stretches])
    assert not (np.abs(times - 14.5) < 1).any()
    assert len(fitted[0].stretches) >= 15
    assert tracking_error(cell.unseen(replace(cell.version, policy=policy))) < tracking_error(
        cell.unseen(cell.version)
    )


def test_a_push_that_outlasts_the_memory_of_good_motion_is_told_by_its_torque(cell):
    leaning = cell.run(cell.version, 1, 22.0, push=lambda t: np.array([0, 30 * np.sin(3 * t)]))
    trainer = Trainer(cell.robot, cell.version, "simulated")
    results = [trainer.observe(sample) for sample in samples(leaning)]
    assert not any(result.candidate for result in [*results, trainer.train()] if result)


def test_what_else_was_fed_forward_does_not_change_the_fit(cell, log):
    """A repeat correction is such a feedforward."""
    corrected = cell.run(cell.version, 1, LEARNED_S, added=lambda _, q, __: 8 * np.sin(5 * q))
    plain = fitted_output(cell, log, at=log)
    assert tracking_error(corrected) > 1.5 * tracking_error(log)
    assert rms(fitted_output(cell, corrected, at=log) - plain) < 0.3 * rms(plain)


def test_nothing_is_proposed_to_an_arm_that_already_tracks_better(cell, log):
    """The commands hold all that the arm needs, as they do under a repeat correction."""
    result = proposal(cell, replace(log, target=log.position)).result
    assert not result.passed
    assert "already tracks better" in result.reason


def test_a_task_elsewhere_leaves_most_of_what_was_learned_here(cell, log):
    def data(log):
        return TrackingData(cell.robot, list(stretches_of(cell.robot, cell.version, log)), False)

    knots = random_trajectory(cell.robot, np.random.default_rng(3), 20.0).knots
    away = 0.3 * knots.position + np.where(knots.time[:, None] > 0, 1.7, 0.0)
    motion = Trajectory.through(knots.time + 2.0 * (knots.time > 0), away)
    arms = SimulatedArms(cell.robot, cell.parameters)
    there = data(
        BatchRollout(cell.robot, [Loop(cell.robot, cell.version)], arms).run_all(motion)[0]
    )
    here = data(log)
    untrained = learning_actor(cell.robot, cell.version)
    first = fit_basis(untrained, here)
    second = fit_basis(first, there)

    def error(actor, where):
        return rms(where.rms_error_rad(feedforward_of(actor, where.observation)))

    assert error(second, there) < 0.5 * error(first, there)
    assert error(second, here) < 0.6 * error(untrained, here)


def test_wear_is_left_to_the_estimator(cell, log):
    physics = cell.version.physics
    coefficients = physics.actuators.coefficients.copy()
    coefficients[:, [COULOMB, VISCOUS]] -= 3.0
    stale = replace(physics, actuators=replace(physics.actuators, coefficients=coefficients))
    before = {estimated: fitted_output(cell, log, log, estimated) for estimated in (True, False)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell, "version", replace(cell.version, physics=stale))
        change = {key: rms(fitted_output(cell, log, log, key) - before[key]) for key in before}
    assert change[False] > 3.0
    assert change[True] < 0.15 * change[False]
