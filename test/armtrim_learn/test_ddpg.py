import numpy as np
import torch
from numpy.testing import assert_allclose

from armtrim._model.actor import to_policy
from armtrim._model.labels import Purpose
from armtrim._model.version import nominal_version
from armtrim_learn._ddpg import ActorNetwork, Scales
from armtrim_learn._train import Candidate, Score, train


def test_it_learns_to_track_better_than_the_urdf(arm):
    candidate = train(arm, nominal_version(arm), 0, lambda step: step / 3000)
    assert candidate.after.rms_rad < 0.7 * candidate.before.rms_rad
    assert candidate.passes
    assert candidate.version.arm == "simulated"


def test_the_onnx_policy_is_the_torch_actor(arm):
    random = np.random.default_rng(0)
    scales = Scales(
        random.normal(size=17), random.uniform(0.5, 2, 17), np.array([2, 3.0]), np.array([20, 9.0])
    )
    torch.manual_seed(0)
    actor = ActorNetwork(scales)
    torch.nn.init.normal_(actor.layers[-1].weight)
    observation = 4 * random.normal(size=(50, 17)).astype(np.float32)
    expected = actor(scales.normalised(observation)).detach().numpy() * scales.torque
    policy = to_policy(actor.exported(scales, Purpose.untrained(arm)), arm.joints)
    assert_allclose(policy.residual(observation), expected, atol=1e-3)


def test_a_policy_that_chatters_or_gains_nothing_does_not_pass(arm):
    version, before = nominal_version(arm), Score(1.0, 1.0)
    afters = (Score(0.5, 1.0), Score(0.5, 2.0), Score(0.99, 1.0))
    assert [Candidate(version, before, after).passes for after in afters] == [True, False, False]
