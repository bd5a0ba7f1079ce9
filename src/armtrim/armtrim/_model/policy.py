"""The residual policy, as the loop runs it."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np
import onnxruntime

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._model.labels import Labels, read_labels, unit_of
from armtrim._model.physics import torque_scale
from armtrim._robot.robot import Robot

RESIDUAL_SHARE = 0.15  # of the torque limit: about twice a geared joint's Coulomb friction
MAX_RESIDUAL_SHARE = 0.3  # on the bare URDF, it must also supply viscous friction and the rotors
TEST_TOLERANCE = 1e-3  # of the bound


def residual_bound(robot: Robot) -> Array:
    """Of a policy on top of an identified model, in N m."""
    return RESIDUAL_SHARE * torque_scale(robot)


def residual_limit(robot: Robot) -> Array:
    """The most that any policy may add: on an arm that takes positions, in radians."""
    if unit_of(robot) == "rad" and robot._profile.limits:
        return np.full(len(robot.joints), robot._profile.limits.offset_rad)
    return MAX_RESIDUAL_SHARE * torque_scale(robot)


class Labelled(Protocol):
    @property
    def bound(self) -> Sequence[float]: ...
    @property
    def test_inputs(self) -> Sequence[Sequence[float]]: ...
    @property
    def test_outputs(self) -> Sequence[Sequence[float]]: ...


Label = TypeVar("Label", bound=Labelled)


class Network(Generic[Label]):
    """An ONNX actor that passed its own test vectors. `read` parses and checks its metadata."""

    def __init__(self, content: bytes, read: Callable[[dict[str, str]], Label]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.content = content
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=False
            )
            self.labels = read(self._session.get_modelmeta().custom_metadata_map)
            inputs = np.array(self.labels.test_inputs)
            self._width = inputs.shape[1]
            found = self._run("residual", inputs)
            self.features(np.vstack([inputs, inputs]))  # a batch of one fixed size will not do
        except InputError:
            raise
        except Exception:  # onnxruntime's errors have no common root
            raise InputError("is not an ONNX policy that can run") from None
        expected, bound = np.array(self.labels.test_outputs), np.array(self.labels.bound)
        slack = TEST_TOLERANCE * bound
        if found.shape != expected.shape or not (np.abs(found - expected) <= slack).all():
            raise InputError("fails its own test vectors: its weights or its scaling were changed")
        if (np.abs(found) > bound + slack).any():
            raise InputError("gives more than the bound that it states")

    def residual(self, observation: Array) -> Array:
        """(T, inputs) -> (T, n); zero where a NaN in the observation spoils it.

        Measured inputs that are left out count as zero.
        """
        output = self._run("residual", observation)
        return np.where(np.isfinite(output), output, 0.0)

    def features(self, observation: Array) -> Array:
        """(T, inputs) -> (T, 256): the input of the last layer."""
        return self._run("features", observation)

    def _run(self, output: str, observation: Array) -> Array:
        if (missing := self._width - observation.shape[1]) > 0:
            observation = np.hstack([observation, np.zeros((len(observation), missing))])
        inputs = {"observation": np.asarray(observation, np.float32)}
        return self._session.run([output], inputs)[0].astype(float)


class Policy(Network[Labels]):
    """A residual for each of `joints`, in `purpose.unit`."""

    def __init__(self, content: bytes, joints: tuple[str, ...]) -> None:
        super().__init__(content, lambda entries: read_labels(entries, joints))
        self.purpose = self.labels.purpose

    @property
    def silent(self) -> bool:
        return not np.any(self.labels.test_outputs)

    def torque(self, observation: Array) -> Array:
        """The residual if it is a torque. A position offset says nothing about effort."""
        return self.residual(observation) * (self.purpose.unit == "N m")
