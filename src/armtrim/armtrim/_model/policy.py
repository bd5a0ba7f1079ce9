"""The residual policy: what it observes, and how it runs."""

import json

import numpy as np
import onnxruntime

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._model.physics import torque_scale
from armtrim._motion import Motion
from armtrim._robot.robot import Robot

POLICY_FORMAT = "1"
FEATURES_PER_JOINT = 7
RESIDUAL_SHARE = 0.15  # of the torque limit: about twice a geared joint's Coulomb friction


def observe(motion: Motion, model_torque: Array) -> Array:
    """The policy's input, (..., 7 n). It holds no tracking error, so it adds no feedback gain."""
    q, v = motion.position, motion.velocity
    signs = (np.tanh(v / 0.01), np.tanh(v / 0.1))
    parts = (np.sin(q), np.cos(q), v, motion.acceleration, *signs, model_torque)
    return np.concatenate(parts, axis=-1).astype(np.float32)


def residual_bound(robot: Robot) -> Array:
    return RESIDUAL_SHARE * torque_scale(robot)


class Policy:
    """An ONNX actor, checked against the joints that it is to drive."""

    def __init__(self, content: bytes, joints: tuple[str, ...]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.content = content
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=False
            )
            _check_labels(self._session.get_modelmeta().custom_metadata_map, joints)
            probe = self._run("residual", np.zeros((1, FEATURES_PER_JOINT * len(joints))))
        except InputError:
            raise
        except Exception:  # onnxruntime's errors have no common root
            raise InputError("is not an ONNX policy that can run") from None
        if probe.shape != (1, len(joints)) or not np.isfinite(probe).all():
            raise InputError("does not give one finite torque for each joint")

    def residual(self, observation: Array) -> Array:
        """(T, 7 n) -> (T, n), in N m; zero where a NaN in the observation spoils it."""
        torque = self._run("residual", observation)
        return np.where(np.isfinite(torque), torque, 0.0)

    def features(self, observation: Array) -> Array:
        """(T, 7 n) -> (T, 256): the input of the last layer."""
        return self._run("features", observation)

    def _run(self, output: str, observation: Array) -> Array:
        inputs = {"observation": np.asarray(observation, np.float32)}
        return self._session.run([output], inputs)[0].astype(float)


def _check_labels(labels: dict[str, str], joints: tuple[str, ...]) -> None:
    if labels.get("format") != POLICY_FORMAT:
        raise InputError(f"has policy format {labels.get('format')}, not {POLICY_FORMAT}")
    if (found := labels.get("joints")) != (needed := json.dumps(joints)):
        raise InputError(f"is a policy for other joints, or another order: {found}, not {needed}")
