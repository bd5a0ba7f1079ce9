import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from armtrim import InputError, Loop, load_robot
from armtrim.model.onnx_graph import to_policy, zero_actor
from armtrim.model.policy import Policy, Purpose, observe
from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore
from armtrim.signals import Motion
from support import edit


@pytest.fixture(scope="module")
def content(arm):
    actor = zero_actor(arm)
    weight = np.random.default_rng(0).normal(0, 0.05, actor.last_weight.shape)
    return to_policy(replace(actor, last_weight=weight), arm.joints).content


def test_the_observation_keeps_the_layout_that_stored_policies_expect():
    q, v, a, torque = np.array([[[0.5, 1]], [[0.015, -0.001]], [[-0.7, 4]], [[50, 60]]])
    signs = [np.tanh(500 * v), np.tanh(25 * v), np.tanh(500 * v + 10 * a)]
    parts = [np.sin(q), np.cos(q), v, a, *signs, torque, [[0.7]]]
    observation = observe(Motion(np.zeros(1), q, v, a), torque, 0.7)
    assert observation[:, :17] == pytest.approx(np.hstack(parts))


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


@pytest.mark.parametrize(
    ("labels", "cause"), [({}, "not one of armtrim's"), ({"format": "3"}, "has policy format 3")]
)
def test_a_foreign_or_newer_policy_is_refused(content, arm, labels, cause):
    model = onnx.load_from_string(content)
    onnx.helper.set_model_props(model, labels)
    with pytest.raises(InputError, match=cause):
        Policy(model.SerializeToString(), arm.joints)


def test_a_policy_that_takes_only_as_many_rows_as_it_tests_is_refused(content, arm):
    model = onnx.load_from_string(content)
    rows = len(Policy(content, arm.joints).labels.test_inputs)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = rows
    with pytest.raises(InputError, match="is not an ONNX policy that can run"):
        Policy(model.SerializeToString(), arm.joints)


def test_a_diverged_actor_is_refused(arm):
    with pytest.raises(InputError, match="not finite"):
        to_policy(replace(zero_actor(arm), last_bias=np.array([0, np.nan])), arm.joints)


def test_the_file_describes_itself(content, arm):
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    labels = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert [opset.version for opset in model.opset_import] == [17]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert labels["joints"] == list(arm.joints)
    assert labels["bound"] == [22.5, 22.5]
    assert labels["fingerprint"] == {"shoulder": 0.0, "elbow": 0.4}
    assert sum(labels["layout"].values()) == len(labels["test_inputs"][0])


@pytest.mark.parametrize("name", ["spread", "bound", "second_weight"])
def test_other_scaling_or_weights_fail_the_test_vectors(content, arm, name):
    model = onnx.load_from_string(content)
    tensor = next(t for t in model.graph.initializer if t.name == name)
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * 2, name))
    with pytest.raises(InputError, match="fails its own test vectors"):
        Policy(model.SerializeToString(), arm.joints)


@pytest.mark.parametrize(
    ("label", "text", "cause"),
    [
        ("kind", '"psychic"', "of the kind 'psychic'"),
        ("kind", '"reactive"', "observes other inputs"),
        ("layout", '{"q": 17}', "observes other inputs"),
        ("unit", '"A"', "bad label 'unit'"),
        ("rate_hz", "NaN", "bad label 'rate_hz'"),
        ("bound", "[1, 1]", "more than the bound"),
        ("bound", "[1]", "wrong size"),
        ("test_inputs", "[]", "bad label 'test_inputs'"),
        ("test_outputs", "[[0, 0]]", "wrong size"),
        ("fingerprint", "{", "not JSON"),
    ],
)
def test_a_wrong_label_is_refused(content, arm, label, text, cause):
    model = onnx.load_from_string(content)
    next(entry for entry in model.metadata_props if entry.key == label).value = text
    with pytest.raises(InputError, match=cause):
        Policy(model.SerializeToString(), arm.joints)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rate_hz": 250.0}, "trained at 250 Hz, and robot.yaml runs at 500 Hz"),
        ({"gains": (2600, 1800, 108, 75)}, "checked under other gains"),
        ({"unit": "rad"}, "gives position offsets, and robot.yaml sends effort"),
        ({"fingerprint": {"shoulder": 0, "elbow": 0.5}}, "another arm: its elbow is 0.500 m"),
    ],
)
def test_a_policy_for_another_rate_interface_or_arm_is_refused(arm, tmp_path, change, cause):
    purpose = Purpose.trained(arm, "feedforward").model_copy(update=change)
    policy = to_policy(replace(zero_actor(arm), purpose=purpose), arm.joints)
    ModelStore(tmp_path).add(replace(nominal_version(arm), policy=policy))
    with pytest.raises(InputError, match=cause):
        Loop(arm, tmp_path)


def test_a_model_with_no_trained_policy_runs_at_any_rate(arm, profile):
    ModelStore(model := profile.parent / "model").add(nominal_version(arm))
    edit(profile, "rate_hz: 500", "rate_hz: 250")
    assert Loop(load_robot(profile), model).fault is None
