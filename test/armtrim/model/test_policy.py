from dataclasses import replace

import numpy as np
import onnx
import pytest

from armtrim import InputError
from armtrim._model.actor import silent_actor, to_policy
from armtrim._model.policy import Policy, observe
from armtrim._motion import Motion


@pytest.fixture(scope="module")
def content(arm):
    return to_policy(silent_actor(arm), arm.joints).content


def test_the_observation_keeps_the_layout_that_stored_policies_expect():
    q, v, a, torque = np.array([[[0.5, 1]], [[0.02, -0.01]], [[3, 4]], [[50, 60]]])
    parts = [np.sin(q), np.cos(q), v, a, np.tanh(100 * v), np.tanh(10 * v), torque]
    assert observe(Motion(np.zeros(1), q, v, a), torque) == pytest.approx(np.hstack(parts))


@pytest.mark.parametrize("joints", [("elbow", "shoulder"), ("shoulder", "wrist"), ("shoulder",)])
def test_a_policy_for_other_joints_is_refused(content, joints):
    with pytest.raises(InputError, match=r'other joints.*\["shoulder", "elbow"\]'):
        Policy(content, joints)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"observation", b"other_input"),
        lambda content: content.replace(b"residual", b"whatever"),
        lambda content: content.replace(b"Tanh", b"\xff\xfe\xfd\xfc"),
        lambda content: content.replace(b"shoulder", b"\xffhoulder"),
    ],
    ids=["empty", "half written", "other input", "other output", "bad operator", "bad label"],
)
def test_a_file_that_cannot_run_is_refused_quietly(content, arm, damage, capfd):
    with pytest.raises(InputError, match="is not an ONNX policy"):
        Policy(damage(content), arm.joints)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("labels", [{}, {"format": "2"}])
def test_a_foreign_or_newer_policy_is_refused(content, arm, labels):
    model = onnx.load_from_string(content)
    onnx.helper.set_model_props(model, labels)
    with pytest.raises(InputError, match="has policy format"):
        Policy(model.SerializeToString(), arm.joints)


def test_a_diverged_actor_is_refused(arm):
    with pytest.raises(InputError, match="finite torque"):
        to_policy(replace(silent_actor(arm), last_bias=np.array([0, np.nan])), arm.joints)
