"""How the arm is stopped when its joint states cannot be trusted."""

import numpy as np

from armtrim.arrays import Array
from armtrim.control.output import CommandOutput
from armtrim.control.stop import Stop
from armtrim.robot.robot import Robot


class OpenLoopStop:
    """Brakes by the model alone, along a stop that begins at time zero.

    On an arm that takes torque, joints whose readings are still alive can keep their feedback,
    since otherwise they could fall.
    """

    def __init__(self, robot: Robot, output: CommandOutput, stop: Stop) -> None:
        self._robot = robot
        self._output = output
        self._stop = stop
        self._time = 0.0
        self._last_position: Array = np.full(len(robot.joints), np.nan)

    @property
    def braking(self) -> bool:
        """Whether the stop has not yet ended."""
        return self._time < self._stop.time[-1]

    def command(self, elapsed_s: float, feedback: Array | float = 0.0) -> Array:
        """Return the command that is to stay on for the next `elapsed_s`."""
        feedforward = self._output.feedforward(self._stop.at(self._time + elapsed_s / 2))
        self._time += elapsed_s
        rest_position = self._stop.end_position
        return self._output.open_loop_command(rest_position, feedforward + feedback, elapsed_s)

    def partial_feedback(self, position: Array, velocity: Array | None) -> Array:
        """Return the feedback torque for the joints whose readings are plausible and changing.

        Without a `velocity`, it is taken from the positions.
        """
        drive = self._robot.drive
        limits = self._robot.limits
        moved = limits.difference(position, self._last_position)
        self._last_position = position
        if velocity is None:
            velocity = moved / drive.period_s
        setpoint = self._stop.at(self._time)
        error = limits.difference(setpoint.position, position)
        alive = (np.abs(error) < drive.safety.max_error_rad) & (np.abs(velocity) < limits.velocity)
        feedback = error * drive.gains.kp + (setpoint.velocity - velocity) * drive.gains.kd
        return np.where(alive & (moved != 0), feedback, 0.0)
