"""The actor's weights, and their ONNX graph. Needs no torch.

residual = bound * tanh(last(relu(second(relu(first(clip((observation - mean) / spread)))))))
"""

import json
from dataclasses import asdict, dataclass, fields

import numpy as np
import onnx
from onnx import helper, numpy_helper

from armtrim._arrays import Array
from armtrim._model.physics import torque_scale
from armtrim._model.policy import POLICY_FORMAT, Policy, residual_bound
from armtrim._robot.robot import Robot

HIDDEN = 256
INPUT_CLIP = 5.0
_OPSET, _IR_VERSION = 17, 8


@dataclass(frozen=True, eq=False)
class Actor:
    """Each `*_weight` is (inputs, outputs)."""

    mean: Array
    spread: Array
    first_weight: Array
    first_bias: Array
    second_weight: Array
    second_bias: Array
    last_weight: Array
    last_bias: Array
    bound: Array


def silent_actor(robot: Robot) -> Actor:
    """Adds no torque, but has a random trunk on which the trainer can fit a last layer."""
    count = len(robot.joints)
    spread = np.concatenate([np.repeat([1.0, 1.0, 1.0, 3.0, 1.0, 1.0], count), torque_scale(robot)])
    random = np.random.default_rng(0)
    layers = []
    for inputs in (len(spread), HIDDEN):
        layers += [random.normal(0, inputs**-0.5, (inputs, HIDDEN)), random.normal(0, 0.1, HIDDEN)]
    last = (np.zeros((HIDDEN, count)), np.zeros(count))
    return Actor(*(np.zeros_like(spread), spread, *layers, *last, residual_bound(robot)))


def to_policy(actor: Actor, joints: tuple[str, ...]) -> Policy:
    constants = {**asdict(actor), "low": -INPUT_CLIP, "high": INPUT_CLIP}
    steps = [
        ("Sub", ["observation", "mean"], "centred"),
        ("Div", ["centred", "spread"], "scaled"),
        ("Clip", ["scaled", "low", "high"], "input"),
        ("Gemm", ["input", "first_weight", "first_bias"], "first"),
        ("Relu", ["first"], "hidden"),
        ("Gemm", ["hidden", "second_weight", "second_bias"], "second"),
        ("Relu", ["second"], "features"),
        ("Gemm", ["features", "last_weight", "last_bias"], "last"),
        ("Tanh", ["last"], "action"),
        ("Mul", ["action", "bound"], "residual"),
    ]

    def batch_of(name: str, width: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])

    graph = helper.make_graph(
        [helper.make_node(operation, inputs, [output]) for operation, inputs, output in steps],
        "armtrim_residual",
        [batch_of("observation", len(actor.mean))],
        [batch_of("residual", len(joints)), batch_of("features", HIDDEN)],
        [numpy_helper.from_array(np.asarray(v, np.float32), k) for k, v in constants.items()],
    )
    opset = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opset, ir_version=_IR_VERSION)
    helper.set_model_props(model, {"format": POLICY_FORMAT, "joints": json.dumps(joints)})
    return Policy(model.SerializeToString(), joints)


def from_policy(policy: Policy) -> Actor:
    tensors = onnx.load_from_string(policy.content).graph.initializer
    values = {tensor.name: numpy_helper.to_array(tensor).astype(float) for tensor in tensors}
    return Actor(**{field.name: values[field.name] for field in fields(Actor)})
