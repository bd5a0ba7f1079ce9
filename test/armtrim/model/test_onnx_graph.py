from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from armtrim.model.onnx_graph import HIDDEN, from_policy, to_policy, zero_actor

OBSERVATIONS = np.random.default_rng(0).normal(0, 4, (50, 17)).astype(np.float32)


@pytest.fixture(scope="module")
def actor(arm):
    random = np.random.default_rng(1)
    return replace(
        zero_actor(arm),
        mean=random.normal(size=17),
        last_weight=random.normal(0, 0.1, (HIDDEN, 2)),
        last_bias=random.normal(size=2),
        bound=np.array([20.0, 3.0]),
    )


@pytest.fixture(scope="module")
def policy(actor, arm):
    return to_policy(actor, arm.joints)


def test_the_onnx_graph_is_the_numpy_forward_pass(actor, policy):
    x = np.clip((OBSERVATIONS - actor.mean) / actor.spread, -5, 5)
    x = np.maximum(x @ actor.first_weight + actor.first_bias, 0)
    x = np.maximum(x @ actor.second_weight + actor.second_bias, 0)
    residual = actor.bound * np.tanh(x @ actor.last_weight + actor.last_bias)
    assert policy.features(OBSERVATIONS) == pytest.approx(x, abs=1e-4)
    assert policy.residual(OBSERVATIONS) == pytest.approx(residual, abs=1e-4)


@given(arrays(np.float32, (3, 17), elements=st.floats(width=32) | st.just(np.nan)))
def test_the_residual_is_bounded_for_any_input(actor, policy, observation):
    assert (np.abs(policy.residual(observation)) <= actor.bound * (1 + 1e-6)).all()


def test_the_weights_come_back_from_the_graph(actor, policy):
    for name, weights in from_policy(policy).weights.items():
        np.testing.assert_allclose(weights, getattr(actor, name), rtol=1e-6)


def test_a_silent_actor_adds_nothing_but_has_features_to_learn_from(arm):
    policy = to_policy(zero_actor(arm), arm.joints)
    assert not policy.residual(OBSERVATIONS).any()
    assert np.linalg.matrix_rank(policy.features(OBSERVATIONS)) == len(OBSERVATIONS)
