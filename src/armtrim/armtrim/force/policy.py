"""The force policy: a small extra force along the pressing direction, from the measured error."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, later_format
from armtrim.files import MEGABYTE, read_bytes
from armtrim.force.admittance import Press
from armtrim.model.onnx_graph import Weights, to_onnx
from armtrim.model.policy import Network, spacing_of
from armtrim.robot.profile import Section
from armtrim.robot.robot import Robot, drive_of

BOUND_N = 5.0
PERIOD_S = 0.01  # each action is held this long, as in training
FADE_S = 0.25
# Along the pressing direction, in newtons; but `yielding` is a speed, and `touching` 0 or 1.
LAYOUT = (
    *("error_5ms", "error_20ms", "error_80ms", "spring", "damper", "feedforward_change"),
    *("yielding", "action", "touching"),
)
_LAGS_S = np.array([0.005, 0.02, 0.08, 0.005, 0.01, 0.05])
_KEY = "armtrim_force"


class ForceLabels(Section):
    format: Literal[1] = 1
    layout: tuple[str, ...] = LAYOUT
    period_s: float = PERIOD_S
    bound: tuple[Annotated[float, Field(gt=0, le=BOUND_N)]]
    setting: dict[str, list[float]]
    test_inputs: list[Annotated[list[float], Field(min_length=9, max_length=9)]]
    test_outputs: list[tuple[float]]


def setting_of(robot: Robot) -> dict[str, list[float]]:
    """All that shapes the force loop."""
    drive, force = drive_of(robot), robot.profile.force
    assert force is not None
    gains = [*drive.gains.kp, *drive.gains.kd, *drive.gains.ki]
    arm = {"lengths": spacing_of(robot).tolist(), "tip": list(force.tip_m)}
    return {**arm, "rate": [1 / drive.period_s], "gains": gains}


def encode(weights: Weights, robot: Robot) -> bytes:
    known = {"bound": weights.bound.tolist(), "setting": setting_of(robot)}
    labels = ForceLabels.model_validate({**known, **weights.test_vectors()})
    return to_onnx(weights, {_KEY: labels.model_dump_json()})


def decode(content: bytes, robot: Robot) -> Network[ForceLabels]:
    def read(entries: dict[str, str]) -> ForceLabels:
        try:
            labels = ForceLabels.model_validate_json(entries.get(_KEY, ""))
        except ValidationError as error:
            refused = {e["loc"][0]: e["input"] for e in error.errors() if e["loc"]}
            cause = later_format(refused) or "is not a force policy from `armtrim press-train`"
            raise InputError(cause) from None
        if (labels.layout, labels.period_s) != (LAYOUT, PERIOD_S):
            raise InputError("is for other observations; train it again")
        for name, values in setting_of(robot).items():
            stated = labels.setting.get(name, [])
            if len(stated) != len(values) or not np.allclose(stated, values, 0.01, 0.002):
                raise InputError(f"was trained with other values for the {name}; train it again")
        return labels

    return Network(content, read)


def load_force_policy(path: Path, robot: Robot) -> Network[ForceLabels]:
    content = read_bytes(path, 4 * MEGABYTE)
    try:
        return decode(content, robot)
    except InputError as error:
        raise error_at(path, None, str(error)) from None


class Reflex:
    """Builds the observation, for training and for use alike, and smooths the action."""

    def __init__(self, act: Callable[[Array], Array]) -> None:
        """`act` takes (1, inputs) and gives (1, 1)."""
        self.observation: Array = np.zeros(len(LAYOUT))
        self._act, self._lagged = act, np.zeros(len(_LAGS_S))
        self._action = self._force_n = self._share = self._waited_s = 0.0

    @property
    def due(self) -> bool:
        """Whether the next cycle takes a new action."""
        return self._waited_s >= PERIOD_S - 1e-6

    @property
    def silent(self) -> bool:
        return not self._share

    def advance(self, press: Press, efforts: Array, elapsed_s: float) -> float:
        """The extra force. `efforts` are the feedback's spring and damper, and the feedforward."""
        error_n, wanted = press.demand_n - press.force_n, bool(press.target_n)
        if self.due:
            found = float(self._act(self.observation[None])[0, 0])
            self._action, self._waited_s = min(max(found, -BOUND_N), BOUND_N), 0.0
        self._waited_s += elapsed_s
        signals = np.array([error_n, error_n, error_n, *efforts])
        if not self._share:
            self._lagged = signals
        self._lagged = self._lagged - (signals - self._lagged) * np.expm1(-elapsed_s / _LAGS_S)
        change = signals[-1] - self._lagged[-1]
        self.observation = np.array(
            [*self._lagged[:-1], change, press.correction, self._force_n, press.touching]
        )
        self._share = min(max(self._share + (1 if wanted else -1) * elapsed_s / FADE_S, 0.0), 1.0)
        self._force_n -= (self._action - self._force_n) * math.expm1(-2 * elapsed_s / PERIOD_S)
        return self._share * self._force_n
