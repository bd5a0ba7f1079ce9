from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armtrim.arrays import rms
from armtrim.distillation.trainer import KEPT_BLOCKS, Trainer
from armtrim.model.onnx_graph import from_policy
from armtrim.model.version import nominal_version
from armtrim.replay.run import predict_effort
from learning_support import STEP_S, adapted, between, known_version, made_up, samples

ELBOW = np.eye(6)[2]


def drag(motion):
    """No actuator term has this shape: the elbow drags when the first joint turns."""
    return 1.5 * np.tanh(motion.velocity[:, :1] / 0.1) * ELBOW


def rough(robot):
    """A version that knows how much it leaves unexplained."""
    version = known_version(robot)
    residual = version.physics.residual_nm + ELBOW
    return replace(version, physics=replace(version.physics, residual_nm=residual))


def errors(robot, version, log):
    return rms(predict_effort(robot, version, log) - log.effort, 0)


def train(trainer, log, start_s=0.0):
    """Every candidate goes live. Returns the rounds."""
    rounds = []
    for sample in samples(log, start_s):
        if result := trainer.observe(sample):
            rounds.append(result)
            if result.candidate:
                trainer.versions.put(result.effective_s, result.candidate)
    return rounds


@pytest.fixture(scope="module")
def taught(ur5e):
    trainer = Trainer(ur5e, rough(ur5e), "recorded", "effort", STEP_S)
    rounds = train(trainer, made_up(ur5e, 41.0, extra=drag))
    return trainer, [result.candidate for result in rounds if result.candidate][-1]


def test_it_distils_a_missing_torque_into_the_last_layer_alone(ur5e, taught):
    unseen, (trainer, candidate) = made_up(ur5e, 8.0, seed=1, extra=drag), taught
    assert errors(ur5e, candidate, unseen)[2] < 0.7 * errors(ur5e, rough(ur5e), unseen)[2]
    before, after = (from_policy(version.policy) for version in (rough(ur5e), candidate))
    assert_array_equal(after.second_weight, before.second_weight)
    assert_array_equal(after.last_weight.any(axis=0), ELBOW)
    assert len(trainer.buffer) == KEPT_BLOCKS


def test_a_task_elsewhere_does_not_undo_what_it_learned(ur5e, taught):
    """Over there the elbow drags the other way."""
    (trainer, first), away = taught, np.array([2.5, 0.0, 0.0, 2.5, 0.0, 2.5])
    here = made_up(ur5e, 41.0, extra=drag).part(slice(1200))
    there = made_up(ur5e, 60.0, seed=2, extra=lambda motion: -drag(motion), shift_rad=away)
    last = [result.candidate for result in train(trainer, there, 50.0) if result.candidate][-1]
    there = there.part(slice(500))
    assert errors(ur5e, last, there)[2] < 0.8 * errors(ur5e, first, there)[2]
    assert errors(ur5e, last, here)[2] < 1.15 * errors(ur5e, first, here)[2]


def test_it_declines_what_does_not_hold_on_samples_that_it_did_not_fit(ur5e):
    def passing(motion):
        return drag(motion) * between(0.0, 9.0, 1.0, -1.0)(motion)

    trainer = Trainer(ur5e, rough(ur5e), "recorded", "effort", STEP_S)
    trainer.versions.put = lambda *_: None
    train(trainer, made_up(ur5e, 13.0, extra=passing))
    result = trainer.train()
    assert result.candidate is None
    assert result.evidence["held_out_ratio"] == pytest.approx(1.0)


def test_saturated_joints_teach_nothing(ur5e):
    trainer = Trainer(ur5e, known_version(ur5e), "recorded", "effort", STEP_S)
    train(trainer, made_up(ur5e, 5.0, extra=400.0))
    assert "too little motion" in trainer.train().reason


def test_an_arm_that_has_not_changed_gets_no_candidate(ur5e):
    assert adapted(ur5e, made_up(ur5e, 12.0)).outcome.candidate is None


@pytest.mark.parametrize(("every_s", "due"), [(0, []), (10, [10, 20, 30]), (20, [10, 30])])
def test_rounds_keep_to_the_schedule(ur5e, every_s, due):
    trainer = Trainer(ur5e, known_version(ur5e), "recorded", "effort", STEP_S)
    trainer.every_s, log = every_s, made_up(ur5e, 4.0).part(slice(150))
    rounds = [result for start_s in (8, 18, 28) for result in train(trainer, log, start_s)][1:]
    # In lockstep the other nodes wait for an answer in each period, due or not.
    assert [result.effective_s - 2 for result in rounds] == [10, 20, 30]
    assert [result.effective_s - 2 for result in rounds if result.reason] == due


def test_only_the_joints_that_gain_get_new_friction_from_a_log(ur5e):
    log = made_up(ur5e, 9.0, payload_kg=1.0, wear=1 + 0.2 * ELBOW)
    versions = (known_version(ur5e), adapted(ur5e, log).outcome.candidate)
    before, after = (version.physics.actuators.coefficients for version in versions)
    assert_array_equal((before != after).any(axis=1), ELBOW)


def stuck(values, joint, row):
    values = values.copy()
    values[row:, joint] = values[row, joint]
    return values


POISONS = {
    "collision": lambda log: {"effort": log.effort + 30 * ELBOW * (log.time[:, None] > 6)},
    "stuck torque sensor": lambda log: {"effort": stuck(log.effort, 5, 200)},
    "stuck encoder": lambda log: {
        "position": stuck(log.position, 1, 200),
        "velocity": log.velocity * (1 - np.eye(6)[1] * (log.time[:, None] > 4)),
    },
    "amperes": lambda log: {"effort": log.effort / 10},
    "one joint in amperes": lambda log: {"effort": log.effort / [10, 1, 1, 1, 1, 1]},
    "a tenth too much": lambda log: {"effort": log.effort * 1.1},
    "a tenth too little": lambda log: {"effort": log.effort * 0.9},
    "a third too much": lambda log: {"effort": log.effort * 1.33},
    "wrong sign": lambda log: {"effort": -log.effort},
}


@pytest.mark.parametrize("poison", [None, "amperes", "a third too much", "wrong sign"])
def test_nor_is_a_wrong_unit_on_an_arm_that_was_never_identified(ur5e, poison):
    log = made_up(ur5e, 9.0, payload_kg=1.0)
    log = replace(log, **POISONS[poison](log)) if poison else log
    assert (adapted(ur5e, log, nominal_version(ur5e)).outcome.candidate is None) == bool(poison)


@pytest.mark.parametrize("poison", [None, *POISONS])
def test_poisoned_data_is_never_promoted(ur5e, poison):
    """The arm has a new payload, so without the poison a candidate passes."""
    log = made_up(ur5e, 9.0, payload_kg=1.0)
    outcome = adapted(ur5e, replace(log, **POISONS[poison](log)) if poison else log).outcome
    if poison:
        assert outcome.candidate is None
    else:
        assert_allclose(outcome.candidate.physics.payload[0], 1.0, atol=0.05)
