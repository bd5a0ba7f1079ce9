"""From a setpoint to the command that each kind of hardware interface takes.

`feed` is the part that needs no measurement, so it can be computed ahead: it takes (..., 4, n).
`baseline` is what `feed` would be with no trim at all, given the torque that holds the arm.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from armtrim.arrays import Array, frozen
from armtrim.control.pid import INTEGRAL_SHARE, Pid, StandingLoad
from armtrim.control.stop import ACCELERATION, OFFSET, POSITION, TORQUE, VELOCITY
from armtrim.limits import clamp
from armtrim.model.dynamics import Physics
from armtrim.model.friction import Actuators
from armtrim.model.servo import Servos, servo_basis
from armtrim.robot.robot import Robot, drive_of
from armtrim.timing import FADE_S

OVERSPEED = 1.2  # a position command must be able to catch up with a reference at its limit


class Path(Protocol):
    last_command: Array | None
    max_bias: Array

    @property
    def standing_load(self) -> Array: ...

    def feed(self, setpoint: Array) -> Array: ...

    def baseline(self, setpoint: Array, holding: Array) -> Array: ...

    def command(
        self, setpoint: Array, feed: Array, error: Array, velocity: Array, elapsed_s: float
    ) -> Array: ...

    def blind(self, pose: Array, feed: Array, elapsed_s: float) -> Array:
        """The command when no state can be trusted, given the `feed` for stopping at `pose`."""

    def integrate(self) -> None:
        """Let feedback accumulate the error of the last `command`."""

    def forget(self) -> None:
        """Drop what feedback has accumulated."""


class EffortPath(Pid):
    """On the trajectory path the stock controller closes the loop, and this mirrors its sum."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        stock = drive_of(robot).streams
        super().__init__(robot, Actuators.ideal(len(robot.joints)) if stock else physics.actuators)
        self.max_bias = INTEGRAL_SHARE * robot.limits.torque
        self._load = StandingLoad(len(robot.joints))

    @property
    def standing_load(self) -> Array:
        return self._load.torque

    def integrate(self) -> None:
        super().integrate()
        _, target_velocity, _, elapsed_s = self._cycle
        self._load.observe(self.integral, target_velocity, elapsed_s)

    def forget(self) -> None:
        super().forget()
        self._load = StandingLoad(len(self.integral))

    def feed(self, setpoint: Array) -> Array:
        return setpoint[..., TORQUE, :]

    def baseline(self, setpoint: Array, holding: Array) -> Array:
        return holding

    def command(
        self, setpoint: Array, feed: Array, error: Array, velocity: Array, elapsed_s: float
    ) -> Array:
        return self.torque(error, setpoint[VELOCITY], velocity, feed, elapsed_s)

    def blind(self, pose: Array, feed: Array, elapsed_s: float) -> Array:
        self.integral = self.standing_load
        return self.limit(feed + self.integral, elapsed_s)


class _Memoryless:
    standing_load: Array = frozen(0.0)

    def integrate(self) -> None:
        pass

    def forget(self) -> None:
        pass


class PositionPath(_Memoryless):
    """The reference plus a bounded offset. It has no feedback, so it cannot buzz in the play."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._limits, self._servos = robot.limits, physics.servos or Servos.nominal(robot)
        assert robot.profile.limits is not None
        self.max_bias: Array = np.full(len(robot.joints), robot.profile.limits.offset_rad)
        self.last_command: Array | None = None
        self._fade: tuple[Servos, float] | None = None  # to what, and within how long

    def fade_to(self, servos: Servos) -> None:
        self._fade = (servos, FADE_S)

    def feed(self, setpoint: Array) -> Array:
        offset = self._offset(*(setpoint[..., row, :] for row in (VELOCITY, ACCELERATION, TORQUE)))
        return offset + setpoint[..., OFFSET, :] if setpoint.shape[-2] > OFFSET else offset

    def baseline(self, setpoint: Array, holding: Array) -> Array:
        return self._offset(0 * holding, 0 * holding, holding)

    def shifted(self, target: Array, feed: Array) -> Array:
        """An offset never takes the command past a joint's limit."""
        lower, upper = (
            np.minimum(self._limits.lower, target),
            np.maximum(self._limits.upper, target),
        )
        return clamp(target + clamp(feed, -self.max_bias, self.max_bias), lower, upper)

    def command(
        self, setpoint: Array, feed: Array, error: Array, velocity: Array, elapsed_s: float
    ) -> Array:
        if self._fade and setpoint[VELOCITY].any():  # an arm at rest stays where it is
            self._fade_on(*self._fade, elapsed_s)
        command = self.shifted(setpoint[POSITION], feed)
        if self.last_command is not None:
            # A continuous joint that is reported wrapped must not be sent the long way round.
            step = OVERSPEED * self._limits.velocity * max(elapsed_s, 1e-9)
            change = self._limits.difference(command, self.last_command)
            command = self.last_command + clamp(change, -step, step)
        self.last_command = command
        return command

    def blind(self, pose: Array, feed: Array, elapsed_s: float) -> Array:
        return self.shifted(pose, feed) if self.last_command is None else self.last_command

    def _fade_on(self, servos: Servos, left_s: float, elapsed_s: float) -> None:
        present, share = self._servos.coefficients, min(elapsed_s / left_s, 1.0)
        self._servos = Servos(present + share * (servos.coefficients - present))
        self._fade = (servos, left_s - elapsed_s) if share < 1 else None

    def _offset(self, velocity: Array, acceleration: Array, torque: Array) -> Array:
        basis = servo_basis(velocity, acceleration, torque, self._limits.torque)
        return (basis * self._servos.coefficients).sum(axis=-1)


class VelocityPath(_Memoryless):
    """The reference's velocity one lag ahead, plus kp (in 1/s) times the position error."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._limits, self._kp = robot.limits, np.array(drive_of(robot).gains.kp)
        self._lag_s = physics.actuators.delay_s
        self.max_bias: Array = np.zeros(len(robot.joints))
        self.last_command: Array | None = None

    def feed(self, setpoint: Array) -> Array:
        return setpoint[..., VELOCITY, :] + self._lag_s * setpoint[..., ACCELERATION, :]

    def baseline(self, setpoint: Array, holding: Array) -> Array:
        return setpoint[..., VELOCITY, :]

    def command(
        self, setpoint: Array, feed: Array, error: Array, velocity: Array, elapsed_s: float
    ) -> Array:
        limit = self._limits.velocity
        self.last_command = clamp(feed + self._kp * error, -limit, limit)
        return self.last_command

    def blind(self, pose: Array, feed: Array, elapsed_s: float) -> Array:
        last = 0 * pose if self.last_command is None else self.last_command
        step = self._limits.deceleration * elapsed_s
        self.last_command = last - clamp(last, -step, step)
        return self.last_command


def path_for(robot: Robot, physics: Physics) -> Path:
    kinds: dict[str, Callable[[Robot, Physics], Path]] = {
        "effort": EffortPath,
        "position": PositionPath,
        "velocity": VelocityPath,
    }
    return kinds[drive_of(robot).interface](robot, physics)
