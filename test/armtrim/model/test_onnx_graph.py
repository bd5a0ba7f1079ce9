from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from armtrim.model.basis import ONE, Basis, Terms
from armtrim.model.onnx_graph import HIDDEN, from_policy, has_known_graph, to_policy, zero_actor
from armtrim.model.policy import columns, width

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


COLUMNS = columns("feedforward", 2)
WIDE = np.random.default_rng(2).uniform(-1, 1, (50, width("feedforward", 2))).astype(np.float32)


@pytest.fixture(scope="module")
def with_basis(arm):
    """The shoulder gets 3 v, and the elbow 2 a sin(200 q) of its own angle."""
    terms = Terms(
        joint=np.array([0, 1]),
        frequency=np.array([[0.0, 0.0], [0.0, 200.0]]),
        phase=np.array([0.0, -np.pi / 2]),
        first=np.array([COLUMNS["v"][0], ONE]),
        second=np.array([ONE, COLUMNS["a"][1]]),
        weight=np.array([3.0, 2.0]),
    )
    ends = np.ones(WIDE.shape[1])
    actor = replace(zero_actor(arm).with_context(), basis=Basis(terms, -ends, ends, COLUMNS["q"]))
    return to_policy(actor, arm.joints)


def test_a_policy_of_the_first_format_ignores_the_context(actor, policy, arm):
    widened = to_policy(actor.with_context(), arm.joints)
    assert (policy.labels.entries()["format"], widened.labels.entries()["format"]) == ("1", "2")
    assert policy.residual(WIDE) == pytest.approx(actor.residual(WIDE[:, :17]), abs=1e-4)
    assert widened.residual(WIDE) == pytest.approx(policy.residual(WIDE), abs=1e-4)


def test_the_basis_layer_is_the_sum_of_its_terms_and_comes_back_from_the_graph(with_basis):
    v, a, q = (WIDE[:, COLUMNS[name]] for name in ("v", "a", "q"))
    expected = np.column_stack([3 * v[:, 0], 2 * a[:, 1] * np.sin(200 * q[:, 1])])
    assert with_basis.residual(WIDE) == pytest.approx(expected, abs=1e-3)
    assert from_policy(with_basis).residual(WIDE) == pytest.approx(expected, abs=1e-3)
    assert not with_basis.silent


def test_the_basis_layer_is_cautious_outside_its_data(with_basis):
    beyond = WIDE.copy()
    beyond[:, COLUMNS["v"]] = 5.0
    beyond[:, COLUMNS["q"][1]] += 3.0
    expected = np.tile([3.0, 0.0], (len(WIDE), 1))
    assert with_basis.residual(beyond) == pytest.approx(expected, abs=1e-4)
    assert from_policy(with_basis).residual(beyond) == pytest.approx(expected, abs=1e-4)


@given(arrays(np.float32, (2, WIDE.shape[1]), elements=st.floats(width=32) | st.just(np.nan)))
def test_a_basis_layer_is_bounded_for_any_input(with_basis, observation):
    assert (np.abs(with_basis.residual(observation)) <= with_basis.labels.bound).all()


def test_either_graph_may_be_loaded_on_a_running_arm_and_no_other(policy, with_basis):
    assert has_known_graph(policy.content)
    assert has_known_graph(with_basis.content)
    assert not has_known_graph(with_basis.content.replace(b"Cos", b"Tan"))
    assert not has_known_graph(b"\xff" * 100)
