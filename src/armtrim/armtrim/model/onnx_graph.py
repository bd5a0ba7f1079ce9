"""The actor's weights, and their conversion to and from an ONNX graph. None of it needs torch.

    network = bound * tanh(last(relu(second(relu(first(clip((observation - mean) / spread)))))))
    residual = clip(network + basis(observation), -bound, bound)

A policy that has not learned from an arm's tracking has no basis layer (`basis.py`).
"""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.model.basis import Basis, Terms
from armtrim.model.dynamics import torque_scale
from armtrim.model.policy import (
    Labels,
    Policy,
    Purpose,
    context_columns,
    layout,
    residual_bound,
    width,
)
from armtrim.robot.robot import Robot

if TYPE_CHECKING:
    import onnx

HIDDEN = 256  # units in each hidden layer
INPUT_CLIP = 5.0  # in spreads from the mean
_PAYLOAD_KG_PER_NM = 0.03  # the spread of the payload input, from the largest torque limit
_OPSET = 17
_IR_VERSION = 8
_TEST_SIZES = (0.0, 0.3, 1.0, 1.0, 3.0, 10.0)  # of the test vectors, in spreads from the mean
_MAX_WEIGHTS = 1_000_000  # in a graph that is to be loaded on a running arm
_WEIGHT_NAMES = (
    "mean",
    "spread",
    "first_weight",
    "first_bias",
    "second_weight",
    "second_bias",
    "last_weight",
    "last_bias",
    "bound",
)

# Each operation is its type, its inputs, its output and its attributes.
Operation = tuple[str, list[str], str, dict[str, Any]]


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
    basis: Basis | None = field(default=None, kw_only=True)

    @property
    def weights(self) -> dict[str, Array]:
        """Every array of the network, by the name that it has in the graph."""
        return {name: getattr(self, name) for name in _WEIGHT_NAMES}

    def residual(self, observation: Array) -> Array:
        """Evaluate the graph in NumPy, from (T, inputs) to (T, n)."""
        logits = np.broadcast_to(self.last_bias, (len(observation), len(self.bound)))
        if self.last_weight.any():  # An untrained network's hidden layers need not be run.
            x = np.clip((observation - self.mean) / self.spread, -INPUT_CLIP, INPUT_CLIP)
            x = np.maximum(x @ self.first_weight + self.first_bias, 0.0)
            x = np.maximum(x @ self.second_weight + self.second_bias, 0.0)
            logits = logits + x @ self.last_weight
        network = self.bound * np.tanh(logits)
        if self.basis is None:
            return network
        return np.clip(network + self.basis.residual(observation), -self.bound, self.bound)

    def test_vectors(self) -> dict[str, list]:
        """Return inputs and their outputs, which a policy file must reproduce when it is loaded.

        The outputs come from NumPy, so they check the graph and its runtime too.
        """
        sizes = np.array(_TEST_SIZES)[:, None]
        random = np.random.default_rng(0)
        inputs = self.mean + sizes * random.normal(size=(len(sizes), len(self.mean))) * self.spread
        if self.basis is not None:  # Outside its range, most of that layer would go untested.
            inputs[1:3] = random.uniform(self.basis.low, self.basis.high, inputs[1:3].shape)
        inputs = inputs.round(6)
        outputs = self.residual(inputs).round(8)
        return {"test_inputs": inputs.tolist(), "test_outputs": outputs.tolist()}


@dataclass(frozen=True, eq=False)
class Actor(Weights):
    """The weights of a residual policy, together with what that policy is for."""

    purpose: Purpose

    @property
    def sees_context(self) -> bool:
        """Whether the actor takes the whole observation."""
        return len(self.mean) == width(self.purpose.kind, len(self.bound))

    def with_context(self) -> "Actor":
        """Return an actor that takes the whole observation, and gives the same output."""
        if self.sees_context:
            return self
        added = context_columns(len(self.bound))
        places = np.full(added.stop - added.start, added.start)
        return replace(
            self,
            mean=np.insert(self.mean, places, 0.0),
            spread=np.insert(self.spread, places, 1.0),
            first_weight=np.insert(self.first_weight, places, 0.0, axis=0),
        )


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
    if not all(np.isfinite(values).all() for values in _constants(actor).values()):
        raise InputError("the policy's weights are not finite")
    labels = Labels.model_validate(
        {
            **actor.purpose.model_dump(),
            "joints": joints,
            "layout": layout(actor.purpose.kind, len(joints), actor.sees_context),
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

    nodes = _nodes(with_basis=actor.basis is not None)
    tensors = [numpy_helper.from_array(values, name) for name, values in _constants(actor).items()]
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
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    for name in _WEIGHT_NAMES:
        if name not in values:
            raise error_at("the policy", None, f"has another graph than armtrim's: no '{name}'")
    weights = {name: values[name].astype(float) for name in _WEIGHT_NAMES}
    basis = _read_basis(values) if "term_weight" in values else None
    return Actor(**weights, basis=basis, purpose=policy.purpose)


def has_known_graph(content: bytes) -> bool:
    """Return whether an ONNX file has the operations that `to_onnx` writes, and holds its weights.

    Such a file is safe to hand to the runtime, whoever made it.
    """
    import onnx

    try:
        model = onnx.load_from_string(content)
    except Exception:  # protobuf's errors differ between its backends.
        return False
    graph = model.graph
    if model.functions or graph.sparse_initializer:
        return False
    for tensor in graph.initializer:
        too_large = len(tensor.dims) > 2 or max(tensor.dims, default=0) > _MAX_WEIGHTS
        if tensor.data_location or too_large or math.prod(tensor.dims) > _MAX_WEIGHTS:
            return False
    return list(graph.node) in (_nodes(with_basis=False), _nodes(with_basis=True))


def _nodes(with_basis: bool) -> list["onnx.NodeProto"]:
    from onnx import helper

    operations: list[Operation] = [
        ("Sub", ["observation", "mean"], "centred", {}),
        ("Div", ["centred", "spread"], "scaled", {}),
        ("Clip", ["scaled", "low", "high"], "input", {}),
        ("Gemm", ["input", "first_weight", "first_bias"], "first", {}),
        ("Relu", ["first"], "hidden", {}),
        ("Gemm", ["hidden", "second_weight", "second_bias"], "second", {}),
        ("Relu", ["second"], "features", {}),
        ("Gemm", ["features", "last_weight", "last_bias"], "last", {}),
        ("Tanh", ["last"], "action", {}),
        ("Mul", ["action", "bound"], "network" if with_basis else "residual", {}),
    ]
    if with_basis:
        operations += _basis_operations()
    return [
        helper.make_node(kind, inputs, [output], **attributes)
        for kind, inputs, output, attributes in operations
    ]


def _basis_operations() -> list[Operation]:
    """The batch is the last axis here, since whole rows are much quicker to gather."""
    return [
        ("Pad", ["observation", "one_more_column", "one"], "padded", {}),
        ("Transpose", ["padded"], "rows", {}),
        ("Max", ["rows", "seen_low"], "raised", {}),
        ("Min", ["raised", "seen_high"], "held", {}),
        ("Gather", ["rows", "pose_columns"], "pose", {}),
        ("Gather", ["held", "pose_columns"], "held_pose", {}),
        ("Sub", ["pose", "held_pose"], "outside", {}),
        ("Mul", ["outside", "outside"], "outside_squared", {}),
        ("MatMul", ["term_fade_rate", "outside_squared"], "log_fade", {}),
        ("Exp", ["log_fade"], "fade", {}),
        ("Gemm", ["term_frequency", "pose", "term_phase"], "angle", {}),
        ("Cos", ["angle"], "wave", {}),
        ("Gather", ["held", "term_first"], "first_factor", {}),
        ("Gather", ["held", "term_second"], "second_factor", {}),
        ("Mul", ["first_factor", "second_factor"], "factors", {}),
        ("Mul", ["wave", "fade"], "faded_wave", {}),
        ("Mul", ["factors", "faded_wave"], "terms", {}),
        ("Gemm", ["terms", "term_weight", "network"], "unbounded", {"transA": 1}),
        ("Neg", ["bound"], "lower_bound", {}),
        ("Max", ["unbounded", "lower_bound"], "bounded_below", {}),
        ("Min", ["bounded_below", "bound"], "residual", {}),
    ]


def _constants(actor: Weights) -> dict[str, np.ndarray]:
    """Return every constant of the graph, by name, in the type that it is stored in."""
    floats: dict[str, Any] = {**actor.weights, "low": -INPUT_CLIP, "high": INPUT_CLIP}
    integers: dict[str, Any] = {}
    basis = actor.basis
    if basis is not None:
        floats.update(
            one=1.0,
            seen_low=np.append(basis.low, 1.0)[:, None],
            seen_high=np.append(basis.high, 1.0)[:, None],
            term_fade_rate=basis.fade_rates,
            term_frequency=basis.terms.frequency,
            term_phase=basis.terms.phase[:, None],
            term_weight=basis.output_weights,
        )
        integers.update(
            one_more_column=[0, 0, 0, 1],
            pose_columns=basis.pose_columns,
            term_first=basis.terms.first,
            term_second=basis.terms.second,
        )
    constants = {name: np.asarray(values, np.float32) for name, values in floats.items()}
    return constants | {name: np.asarray(values, np.int64) for name, values in integers.items()}


def _read_basis(values: dict[str, np.ndarray]) -> Basis:
    """Invert the basis layer's part of `_constants`, leaving out the terms that have no weight."""
    weights = values["term_weight"].astype(float)
    terms = Terms(
        joint=np.abs(weights).argmax(axis=1),
        frequency=values["term_frequency"].astype(float),
        phase=values["term_phase"][:, 0].astype(float),
        first=values["term_first"],
        second=values["term_second"],
        weight=weights.sum(axis=1),
    )
    return Basis(
        terms[terms.weight != 0],
        low=values["seen_low"][:-1, 0].astype(float),
        high=values["seen_high"][:-1, 0].astype(float),
        pose_columns=values["pose_columns"],
    )
