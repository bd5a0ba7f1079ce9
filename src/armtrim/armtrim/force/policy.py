"""The force policy: a small extra force along the pressing direction, from the measured error.

This module holds its file format, which is ONNX with labels, and the code that runs it in a task.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from armtrim.arrays import Array
from armtrim.documents import first_problem
from armtrim.errors import InputError, error_at, later_format
from armtrim.files import MEGABYTE, read_bytes
from armtrim.force.admittance import Press
from armtrim.model.onnx_graph import Weights, to_onnx
from armtrim.model.policy import Network, spacing_of
from armtrim.robot.profile import Section
from armtrim.robot.robot import Robot

BOUND_N = 5.0
PERIOD_S = 0.01  # each action is held this long, as in training
FADE_S = 0.25
# The observation. Each item is a force along the pressing direction, in newtons, except that
# `yielding` is a speed and `touching` is 0 or 1.
LAYOUT = (
    "error_5ms",
    "error_20ms",
    "error_80ms",
    "spring",
    "damper",
    "feedforward_change",
    "yielding",
    "action",
    "touching",
)
_FILTERS_S = np.array([0.005, 0.02, 0.08, 0.005, 0.01, 0.05])  # time constants of the first six
_METADATA_KEY = "armtrim_force"
_NOT_A_POLICY = "is not a force policy from `armtrim press-train`"


class ForceLabels(Section):
    """What a force policy's file says about itself.

    Attributes:
        format: The version of these labels.
        layout: The names of its inputs.
        period_s: The time between its actions.
        bound: Its largest action, in N.
        setting: The `training_setting` of the arm that it was trained on.
        test_inputs: Observations with which to check that it runs correctly here.
        test_outputs: The actions that those must give.
    """

    format: Literal[1] = 1
    layout: tuple[str, ...] = LAYOUT
    period_s: float = PERIOD_S
    bound: tuple[Annotated[float, Field(gt=0, le=BOUND_N)]]
    setting: dict[str, list[float]]
    test_inputs: list[Annotated[list[float], Field(min_length=9, max_length=9)]]
    test_outputs: list[tuple[float]]


def training_setting(robot: Robot) -> dict[str, list[float]]:
    """Return everything about an arm that shapes the force loop, and so the policy."""
    assert robot.profile.force is not None
    gains = robot.drive.gains
    return {
        "lengths": spacing_of(robot).tolist(),
        "tip": list(robot.profile.force.tip_m),
        "rate": [1 / robot.drive.period_s],
        "gains": [*gains.kp, *gains.kd, *gains.ki],
    }


def encode(weights: Weights, robot: Robot) -> bytes:
    """Return the file of a policy that was trained on `robot`."""
    fields = {"bound": weights.bound.tolist(), "setting": training_setting(robot)}
    labels = ForceLabels.model_validate(fields | weights.test_vectors())
    return to_onnx(weights, {_METADATA_KEY: labels.model_dump_json()})


def decode(content: bytes, robot: Robot) -> Network[ForceLabels]:
    """Return the policy in a file's bytes.

    Raises:
        InputError: If it is damaged, or was trained for another arm or other observations.
    """
    return Network(content, partial(_read_labels, robot))


def load_force_policy(path: Path, robot: Robot) -> Network[ForceLabels]:
    """Read a policy's file, as `decode` does, and name the file in any error."""
    content = read_bytes(path, 4 * MEGABYTE)
    try:
        return decode(content, robot)
    except InputError as error:
        raise error_at(path, None, str(error)) from None


def _read_labels(robot: Robot, metadata: dict[str, str]) -> ForceLabels:
    """Return the labels in an ONNX file's metadata, if they suit `robot`."""
    if _METADATA_KEY not in metadata:
        raise InputError(_NOT_A_POLICY)
    try:
        labels = ForceLabels.model_validate_json(metadata[_METADATA_KEY])
    except ValidationError as error:
        refused = {item["loc"][0]: item["input"] for item in error.errors() if item["loc"]}
        cause = later_format(refused) or f"{_NOT_A_POLICY}: {first_problem(error)}"
        raise InputError(cause) from None
    if labels.layout != LAYOUT or labels.period_s != PERIOD_S:
        raise InputError("is for other observations; train it again")
    for name, values in training_setting(robot).items():
        stated = labels.setting.get(name, [])
        if len(stated) != len(values) or not np.allclose(stated, values, rtol=0.01, atol=0.002):
            raise InputError(f"was trained with other values for the {name}; train it again")
    return labels


class PolicyRunner:
    """Builds the policy's observation, calls the policy, and smooths and fades its action.

    Training and use share this class, so both see the same observations.

    Args:
        act: The policy. It takes observations, (1, inputs), and returns actions, (1, 1).

    Attributes:
        observation: The latest observation, in the order of `LAYOUT`.
    """

    def __init__(self, act: Callable[[Array], Array]) -> None:
        self.observation: Array = np.zeros(len(LAYOUT))
        self._act = act
        self._filtered: Array = np.zeros(len(_FILTERS_S))
        self._action_n = 0.0
        self._smoothed_action_n = 0.0
        self._since_action_s = 0.0
        self._fade = 0.0  # the scale factor on the action, from 0 to 1

    @property
    def due(self) -> bool:
        """Whether the next cycle takes a new action."""
        return self._since_action_s >= PERIOD_S - 1e-6

    @property
    def active(self) -> bool:
        """Whether any of the action reaches the arm."""
        return self._fade > 0

    def advance(self, press: Press, command_forces_n: Array, elapsed_s: float) -> float:
        """Run one control cycle, and return the force to add along the pressing direction.

        Args:
            press: The force loop. The action fades in while that has a target, and otherwise out.
            command_forces_n: The feedback's spring, its damper and the feedforward, each as a force
                along the pressing direction.
            elapsed_s: The time since the last cycle.
        """
        if self.due:
            action_n = float(self._act(self.observation[None])[0, 0])
            self._action_n = min(max(action_n, -BOUND_N), BOUND_N)
            self._since_action_s = 0.0
        self._since_action_s += elapsed_s
        self._observe(press, command_forces_n, elapsed_s)
        if press.target_n > 0:
            self._fade = min(self._fade + elapsed_s / FADE_S, 1.0)
        else:
            self._fade = max(self._fade - elapsed_s / FADE_S, 0.0)
        gain = -math.expm1(-2 * elapsed_s / PERIOD_S)
        self._smoothed_action_n += (self._action_n - self._smoothed_action_n) * gain
        return self._fade * self._smoothed_action_n

    def _observe(self, press: Press, command_forces_n: Array, elapsed_s: float) -> None:
        error_n = press.demand_n - press.force_n
        spring_n, damper_n, feedforward_n = command_forces_n
        signals = np.array([error_n, error_n, error_n, spring_n, damper_n, feedforward_n])
        if not self.active:
            self._filtered = signals  # the filters start without a transient
        gains = -np.expm1(-elapsed_s / _FILTERS_S)
        self._filtered = self._filtered + (signals - self._filtered) * gains
        feedforward_change_n = feedforward_n - self._filtered[-1]
        others = [
            feedforward_change_n,
            press.correction_m_s,
            self._smoothed_action_n,
            float(press.touching),
        ]
        self.observation = np.concatenate([self._filtered[:-1], others])
