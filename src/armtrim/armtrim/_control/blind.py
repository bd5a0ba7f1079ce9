"""With no state to trust: brakes from where the arm was last seen, by the model alone."""

import numpy as np

from armtrim._arrays import Array
from armtrim._control.outlet import Outlet
from armtrim._errors import InputError
from armtrim._robot.robot import Robot, drive_of


class BlindStop:
    def __init__(self, robot: Robot, outlet: Outlet, pose: Array | None, velocity: Array) -> None:
        if pose is None or not np.isfinite(pose).all():
            if drive_of(robot).interface == "position":
                raise InputError("no position can be commanded before one valid state has come")
            pose = robot._home
        self._outlet, self._stop, self._since_s = outlet, outlet.braking(0.0, pose, velocity), 0.0

    @property
    def braking(self) -> bool:
        return self._since_s < self._stop.time[-1]

    def command(self, elapsed_s: float) -> Array:
        setpoint = self._stop.at(self._since_s + elapsed_s / 2)
        self._since_s += elapsed_s
        return self._outlet.path.blind(self._stop.pose, self._outlet.feed(setpoint), elapsed_s)
