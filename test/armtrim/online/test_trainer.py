import numpy as np
from numpy.testing import assert_allclose

from armtrim._arrays import rms
from armtrim._model.actor import from_policy
from armtrim._model.policy import observe
from armtrim._model.rigid import RigidBody
from armtrim._model.version import nominal_version
from armtrim._motion import Motion
from armtrim._online.blocks import Sample
from armtrim._online.trainer import Trainer


def swinging(start_s, end_s):
    time, rate = np.arange(start_s, end_s + 0.001, 0.002), np.array([2.1, 2.9])
    phase = np.outer(time, rate)
    return Motion(time, np.sin(phase), rate * np.cos(phase), -(rate**2) * np.sin(phase))


def last_round(robot, motion, extra):
    """The round that follows a motion for which the arm needed `extra` beyond its model."""
    trainer = Trainer(robot, nominal_version(robot), "recorded")
    needed = RigidBody(robot).torque(motion.position, motion.velocity, motion.acceleration) + extra
    samples = map(Sample, motion.time, motion.position, needed, needed)
    return [result for sample in samples if (result := trainer.observe(sample))][-1]


def drag(motion):
    return 2.0 * np.tanh(motion.velocity / 0.1) + motion.velocity


def test_it_distils_a_missing_torque_into_the_last_layer_alone(arm):
    motion, unseen = swinging(0, 30), swinging(40, 45)
    result = last_round(arm, motion, drag(motion))
    torque = RigidBody(arm).torque(unseen.position, unseen.velocity, unseen.acceleration)
    learned = result.version.policy.residual(observe(unseen, torque))
    assert rms(learned - drag(unseen)) < 0.25 * rms(drag(unseen))
    before, after = (from_policy(v.policy) for v in (nominal_version(arm), result.version))
    assert_allclose(after.second_weight, before.second_weight)
    assert result.version.arm == "recorded"


def test_it_declines_what_does_not_hold_on_samples_that_it_did_not_fit(arm):
    motion = swinging(0, 10)
    passing = np.c_[np.ones_like(motion.time), np.where(motion.time < 6.5, 1.0, -1.0)]
    result = last_round(arm, motion, passing * drag(motion))
    assert result.improved == ("shoulder",)
    assert result.ratio[1] > 1
    assert not from_policy(result.version.policy).last_weight[:, 1].any()


def test_it_learns_nothing_from_saturated_commands(arm):
    result = last_round(arm, swinging(0, 10), 200.0)
    assert result.improved == ()
    assert np.isnan(result.ratio).all()
