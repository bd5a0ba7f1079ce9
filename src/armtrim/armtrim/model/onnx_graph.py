"""The actor's weights, and their ONNX graph. Needs no torch.

residual = bound * tanh(last(relu(second(relu(first(clip((observation - mean) / spread)))))))
"""

from dataclasses import dataclass, fields

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.model.dynamics import torque_scale
from armtrim.model.policy import Labels, Policy, Purpose, layout, residual_bound
from armtrim.robot.robot import Robot

HIDDEN = 256
INPUT_CLIP = 5.0
_PAYLOAD_KG_PER_NM = 0.03
_OPSET, _IR_VERSION = 17, 8
_TEST_SIZES = (0.0, 0.3, 1.0, 1.0, 3.0, 10.0)  # of the test vectors, in spreads from the mean


@dataclass(frozen=True, eq=False)
class Weights:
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

    @property
    def weights(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _WEIGHTS}

    def residual(self, observation: Array) -> Array:
        """The graph in NumPy, (T, inputs) -> (T, n)."""
        x = np.clip((observation - self.mean) / self.spread, -INPUT_CLIP, INPUT_CLIP)
        x = np.maximum(x @ self.first_weight + self.first_bias, 0.0)
        x = np.maximum(x @ self.second_weight + self.second_bias, 0.0)
        return self.bound * np.tanh(x @ self.last_weight + self.last_bias)

    def test_vectors(self) -> dict[str, list]:
        """The outputs come from NumPy, so they check the graph and its runtime too."""
        sizes = np.array(_TEST_SIZES)[:, None]
        noise = np.random.default_rng(0).normal(size=(len(sizes), len(self.mean)))
        inputs = (self.mean + sizes * noise * self.spread).round(6)
        outputs = self.residual(inputs).round(8)
        return {"test_inputs": inputs.tolist(), "test_outputs": outputs.tolist()}


@dataclass(frozen=True, eq=False)
class Actor(Weights):
    purpose: Purpose


_WEIGHTS = [field.name for field in fields(Weights)]


def silent_actor(robot: Robot) -> Actor:
    """Adds no torque, but has a random trunk on which the trainer can fit a last layer."""
    count = len(robot.joints)
    scale, motion = torque_scale(robot), np.repeat([1.0, 1.0, 1.0, 3.0, 1.0, 1.0, 1.0], count)
    spread = np.concatenate([motion, scale, [_PAYLOAD_KG_PER_NM * scale.max()]])
    random = np.random.default_rng(0)
    layers = []
    for inputs in (len(spread), HIDDEN):
        layers += [random.normal(0, inputs**-0.5, (inputs, HIDDEN)), random.normal(0, 0.1, HIDDEN)]
    last = (np.zeros((HIDDEN, count)), np.zeros(count))
    weights = (np.zeros_like(spread), spread, *layers, *last, residual_bound(robot))
    return Actor(**dict(zip(_WEIGHTS, weights, strict=True)), purpose=Purpose.untrained(robot))


def to_policy(actor: Actor, joints: tuple[str, ...]) -> Policy:
    if not all(np.isfinite(values).all() for values in actor.weights.values()):
        raise InputError("the policy's weights are not finite")
    labels = Labels.model_validate(
        {
            **actor.purpose.model_dump(),
            "joints": joints,
            "layout": layout(actor.purpose.kind, len(joints)),
            "bound": actor.bound.tolist(),
            **actor.test_vectors(),
        }
    )
    return Policy(to_onnx(actor, labels.entries()), joints)


def to_onnx(actor: Weights, metadata: dict[str, str]) -> bytes:
    import onnx  # slow to import, and a loop that only runs a policy needs none of it
    from onnx import helper, numpy_helper

    constants = {**actor.weights, "low": -INPUT_CLIP, "high": INPUT_CLIP}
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
        [batch_of("residual", len(actor.bound)), batch_of("features", len(actor.last_weight))],
        [numpy_helper.from_array(np.asarray(v, np.float32), k) for k, v in constants.items()],
    )
    opset = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opset, ir_version=_IR_VERSION)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def from_policy(policy: Policy) -> Actor:
    import onnx
    from onnx import numpy_helper

    tensors = onnx.load_from_string(policy.content).graph.initializer
    values = {tensor.name: numpy_helper.to_array(tensor).astype(float) for tensor in tensors}
    if missing := [name for name in _WEIGHTS if name not in values]:
        raise error_at("the policy", None, f"has another graph than armtrim's: no '{missing[0]}'")
    return Actor(**{name: values[name] for name in _WEIGHTS}, purpose=policy.purpose)
