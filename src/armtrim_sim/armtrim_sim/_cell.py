"""A simulated arm with its ros2_control controllers, and the faults that a drill injects."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._robot.robot import Robot, drive_of
from armtrim_sim._arm import Reading, SimulatedArms
from armtrim_sim._stock import ForwardController, TrajectoryController

# During an e-stop a person moves the first joint: how far it has gone, over time.
ESTOP_TIME_S, ESTOP_TRAVEL_RAD = (0.7, 1.5), (0.0, 0.4)


class Cell:
    """`ours` listens on the profile's command topic; `stock` is the one to hand back to."""

    def __init__(self, robot: Robot, arm: SimulatedArms, stock_first: bool = False) -> None:
        drive = drive_of(robot)
        self.arm, self.fault = arm, ""
        self.ours: ForwardController | TrajectoryController = (
            TrajectoryController(robot, drive.interface, drive.gains)
            if drive.streams
            else ForwardController(robot, drive.interface)
        )
        self.stock = TrajectoryController(
            robot, drive.safety.stock_interface or "position", drive.gains
        )
        self._named = {drive.controller: self.ours, drive.safety.stock_controller: self.stock}
        self.active = self.stock if stock_first else self.ours
        self._stopped_s = 0.0
        self._command: Array | None = None

    def read(self) -> Reading | None:
        """What the driver publishes, (n,) each; None while it is silent."""
        full = self.arm.read()
        reading = Reading(full.position[0], full.velocity[0], full.effort[0])
        if self.fault == "nan":
            return replace(reading, position=np.append(np.nan, reading.position[1:]))
        return None if self.fault == "silent" else reading

    def switch(self, activate: list[str], deactivate: list[str]) -> None:
        """A strict switch from the active controller to the other."""
        for name in (*activate, *deactivate):
            if name not in self._named:
                raise InputError(f"no controller is called '{name}'")
        stopped, started = (
            [self._named[name] for name in names] for names in (deactivate, activate)
        )
        if started == [self.active] != stopped:  # where the real one refuses, a listing shows this
            return
        if stopped != [self.active] or len(started) != 1 or started == stopped:
            raise InputError("a switch must stop the active controller and start the other")
        # On a position interface the last command carries over, so the servos' sag does not grow.
        carried = self.active.interface == started[0].interface == "position"
        left = self._command if carried else None
        self.active = started[0]
        self.active.activate(self.arm.position[0] if left is None else left)

    def advance(self, time: float) -> None:
        arm = self.arm
        command = self.active.update(time, arm.period_s, arm.position[0], arm.velocity[0])
        self._command = command
        if self.fault == "estop":
            times = self._stopped_s + np.array([0.0, arm.period_s])
            self._stopped_s, step = (
                times[1],
                np.diff(np.interp(times, ESTOP_TIME_S, ESTOP_TRAVEL_RAD)),
            )
            arm.stand(moved_by=step * np.eye(arm.position.shape[1])[0])
        elif command is not None:  # until the first, the brakes are on
            self._stopped_s = 0.0
            arm.advance(command, self.active.interface)
