"""The actor's weights, and their conversion to and from an ONNX graph. None of it needs torch.

residual = bound * tanh(last(relu(second(relu(first(clip((observation - mean) / spread)))))))
"""

from dataclasses import dataclass, fields

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.model.dynamics import torque_scale
from armtrim.model.policy import Labels, Policy, Purpose, layout, residual_bound
from armtrim.robot.robot import Robot

HIDDEN = 256  # units in each hidden layer
INPUT_CLIP = 5.0  # in spreads from the mean
_PAYLOAD_KG_PER_NM = 0.03  # the spread of the payload input, from the largest torque limit
_OPSET = 17
_IR_VERSION = 8
_TEST_SIZES = (0.0, 0.3, 1.0, 1.0, 3.0, 10.0)  # of the test vectors, in spreads from the mean


@dataclass(frozen=True, eq=False)
class Weights:
    """The arrays of a network with two hidden layers. Each `*_weight` is (inputs, outputs)."""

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
        """Every array, by the name that it has in the graph."""
        return {name: getattr(self, name) for name in _WEIGHT_NAMES}

    def residual(self, observation: Array) -> Array:
        """Evaluate the graph in NumPy, from (T, inputs) to (T, n)."""
        x = np.clip((observation - self.mean) / self.spread, -INPUT_CLIP, INPUT_CLIP)
        x = np.maximum(x @ self.first_weight + self.first_bias, 0.0)
        x = np.maximum(x @ self.second_weight + self.second_bias, 0.0)
        return self.bound * np.tanh(x @ self.last_weight + self.last_bias)

    def test_vectors(self) -> dict[str, list]:
        """Return inputs and their outputs, which a policy file must reproduce when it is loaded.

        The outputs come from NumPy, so they check the graph and its runtime too.
        """
        sizes = np.array(_TEST_SIZES)[:, None]
        noise = np.random.default_rng(0).normal(size=(len(sizes), len(self.mean)))
        inputs = (self.mean + sizes * noise * self.spread).round(6)
        outputs = self.residual(inputs).round(8)
        return {"test_inputs": inputs.tolist(), "test_outputs": outputs.tolist()}


@dataclass(frozen=True, eq=False)
class Actor(Weights):
    """The weights of a residual policy, together with what that policy is for."""

    purpose: Purpose


_WEIGHT_NAMES = [field.name for field in fields(Weights)]


def zero_actor(robot: Robot) -> Actor:
    """Return an actor that adds no torque, with a random trunk on which a last layer can be fit."""
    count = len(robot.joints)
    scale = torque_scale(robot)
    # The order is that of `policy.observe`. Of the motion, only the acceleration exceeds one.
    motion_spread = np.repeat([1.0, 1.0, 1.0, 3.0, 1.0, 1.0, 1.0], count)
    spread = np.concatenate([motion_spread, scale, [_PAYLOAD_KG_PER_NM * scale.max()]])
    inputs = len(spread)
    random = np.random.default_rng(0)
    return Actor(
        mean=np.zeros_like(spread),
        spread=spread,
        first_weight=random.normal(0, inputs**-0.5, (inputs, HIDDEN)),
        first_bias=random.normal(0, 0.1, HIDDEN),
        second_weight=random.normal(0, HIDDEN**-0.5, (HIDDEN, HIDDEN)),
        second_bias=random.normal(0, 0.1, HIDDEN),
        last_weight=np.zeros((HIDDEN, count)),
        last_bias=np.zeros(count),
        bound=residual_bound(robot),
        purpose=Purpose.untrained(robot),
    )


def to_policy(actor: Actor, joints: tuple[str, ...]) -> Policy:
    """Export an actor to ONNX with its labels and test vectors, and load the result."""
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
    """Return the ONNX file of a network, whose outputs are `residual` and `features`."""
    import onnx  # It is slow to import, and a loop that only runs a policy does not need it.
    from onnx import helper, numpy_helper

    def batch_of(name: str, width: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])

    nodes = [
        helper.make_node("Sub", ["observation", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "spread"], ["scaled"]),
        helper.make_node("Clip", ["scaled", "low", "high"], ["input"]),
        helper.make_node("Gemm", ["input", "first_weight", "first_bias"], ["first"]),
        helper.make_node("Relu", ["first"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "second_weight", "second_bias"], ["second"]),
        helper.make_node("Relu", ["second"], ["features"]),
        helper.make_node("Gemm", ["features", "last_weight", "last_bias"], ["last"]),
        helper.make_node("Tanh", ["last"], ["action"]),
        helper.make_node("Mul", ["action", "bound"], ["residual"]),
    ]
    constants = {**actor.weights, "low": -INPUT_CLIP, "high": INPUT_CLIP}
    tensors = [
        numpy_helper.from_array(np.asarray(values, np.float32), name)
        for name, values in constants.items()
    ]
    inputs = [batch_of("observation", len(actor.mean))]
    outputs = [batch_of("residual", len(actor.bound)), batch_of("features", len(actor.last_weight))]
    graph = helper.make_graph(nodes, "armtrim_residual", inputs, outputs, tensors)
    opset = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opset, ir_version=_IR_VERSION)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def from_policy(policy: Policy) -> Actor:
    """Read the weights back from a policy's ONNX graph."""
    import onnx
    from onnx import numpy_helper

    tensors = onnx.load_from_string(policy.content).graph.initializer
    values = {tensor.name: numpy_helper.to_array(tensor).astype(float) for tensor in tensors}
    for name in _WEIGHT_NAMES:
        if name not in values:
            raise error_at("the policy", None, f"has another graph than armtrim's: no '{name}'")
    weights = {name: values[name] for name in _WEIGHT_NAMES}
    return Actor(**weights, purpose=policy.purpose)
