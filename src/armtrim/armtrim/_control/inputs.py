"""The windows that reach the controller ahead of time, and the setpoints made from them."""

import numpy as np

from armtrim._arrays import Array, clamp
from armtrim._control.braking import POSITION, TORQUE
from armtrim._control.timeline import Fader, Timeline
from armtrim._model.physics import TorqueModel
from armtrim._model.policy import residual_bound
from armtrim._motion import Motion
from armtrim._robot.robot import Robot


class Inputs:
    """Late model torque fades to gravity, and a late residual to nothing."""

    def __init__(self, robot: Robot, model: TorqueModel) -> None:
        self._references, self._models, self._residuals = Timeline(), Timeline(), Timeline()
        self._model_fade, self._residual_fade = Fader(), Fader()
        self._model, self._bound = model, residual_bound(robot)
        self._zero = np.zeros(len(robot.joints))

    @property
    def stale(self) -> list[str]:
        fades = {"model torque": self._model_fade, "residual": self._residual_fade}
        return [name for name, fade in fades.items() if fade.stale]

    def add_reference(self, window: Motion) -> None:
        rows = (window.position, window.velocity, window.acceleration, 0 * window.position)
        self._references.add(window.time, np.stack(rows, axis=1))

    def add_model(self, time: Array, torque: Array) -> None:
        self._models.add(time, torque)

    def add_residual(self, time: Array, torque: Array) -> None:
        self._residuals.add(time, clamp(torque, -self._bound, self._bound))

    def reach(self, time: float) -> bool:
        return all(line.reaches(time) for line in (self._references, self._models, self._residuals))

    def setpoint(self, time: float, elapsed_s: float, with_residual: bool) -> Array | None:
        """For this cycle; None without a reference."""
        if (setpoint := self._references.at(time)) is not None:
            self._model_fade.advance(self._models.at(time), elapsed_s)
            residual = self._residuals.at(time) if with_residual else None
            self._residual_fade.advance(residual, elapsed_s)
            setpoint[TORQUE] = self._torque(setpoint, None, None)
        return setpoint

    def preview(self, time: float) -> Array | None:
        """For a later time, with the fades as they stand."""
        if (setpoint := self._references.at(time)) is not None:
            residual = None if self._residual_fade.stale else self._residuals.at(time)
            setpoint[TORQUE] = self._torque(setpoint, self._models.at(time), residual)
        return setpoint

    def _torque(self, setpoint: Array, model: Array | None, residual: Array | None) -> Array:
        gravity = self._zero if self._model_fade.whole else self._model.holding(setpoint[POSITION])
        return self._model_fade.mix(model, gravity) + self._residual_fade.mix(residual, self._zero)
