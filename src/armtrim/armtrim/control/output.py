"""From a setpoint to the command, for each hardware interface: effort, position and velocity."""

from abc import ABC, abstractmethod

import numpy as np

from armtrim.arrays import Array
from armtrim.control.authority import Authority
from armtrim.control.limiter import MotionLimiter
from armtrim.control.monitors import STALL_TORQUE_FRACTION
from armtrim.control.offset_limit import OffsetLimit
from armtrim.control.pid import INTEGRAL_FRACTION, FutilePush, Pid, StandingLoad, breakaway_torque
from armtrim.control.setpoints import Setpoint
from armtrim.limits import clamp
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.repeats import correction_bound
from armtrim.model.servo import COMPLIANCE, Servos
from armtrim.robot.robot import Robot
from armtrim.timing import FADE_S

LEAST_STALL_TORQUE_FRACTION = 0.2  # however much of the friction is fed forward
STALL_ERROR_FRACTION = 0.25  # of the allowed error: room for a servo's backlash and deadband
STALL_DEADBANDS = 5  # a real hobby servo has stuck over 3.2 times the default deadband
PAUSED_LEAD_RAD = 0.005
SERVO_PATIENCE_S = 0.15  # the longest that a position or velocity servo takes to start moving
TORQUE_PATIENCE_S = 0.025  # from a torque command to the first sign of it in the states


class CommandOutput(ABC):
    """Computes the feedforward for a setpoint, scales it by the authority, and adds feedback.

    The feedforward needs no measurement, so it also serves for setpoints that are still ahead.

    Attributes:
        authority: The one scale factor on everything beyond holding the arm up.
        holding_model: The model that holds the arm up at an authority of zero.
        last_command: What was commanded in the last cycle, from which rate limits count.
        max_bias: The most that the authority's bias may be, (n,).
        patience_s: How long a joint may take to answer a push.
        stall_rad: How far a position may be from its command before any free joint would move.
        offset_limit: What bounds the offset, on an arm that takes positions.
    """

    max_bias: Array
    offset_limit: OffsetLimit | None = None

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self.authority = Authority(len(robot.joints))
        self.holding_model = TorqueModel(robot, physics.loaded(robot))
        self.last_command: Array | None = None
        self.patience_s = SERVO_PATIENCE_S + 2 * robot.drive.period_s
        self._limits = robot.limits
        self._repeat_bound = correction_bound(robot)
        self._zero: Array = np.zeros(len(robot.joints))
        self.stall_rad = self._zero + STALL_ERROR_FRACTION * robot.drive.safety.max_error_rad

    def feedforward(self, setpoint: Setpoint) -> Array:
        """Return the part of the command that needs no measurement."""
        trimmed = self.trimmed_feedforward(setpoint)
        trimmed = trimmed + self.repeat_correction(setpoint, trimmed)
        if self.authority.full:
            return trimmed
        return self.authority.mix(self.holding_feedforward(setpoint), trimmed)

    def repeat_correction(self, setpoint: Setpoint, trimmed: Array) -> Array:
        """Return what a repeated move adds to the `trimmed` feedforward, within its bound."""
        correction = setpoint.repeat_added - setpoint.repeat_replaced * trimmed
        return clamp(correction, -self._repeat_bound, self._repeat_bound)

    @abstractmethod
    def trimmed_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the feedforward at an authority of 1."""

    @abstractmethod
    def holding_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the feedforward at an authority of 0, which only holds the arm up."""

    @abstractmethod
    def command(
        self,
        setpoint: Setpoint,
        feedforward: Array,
        error: Array,
        velocity: Array,
        elapsed_s: float,
    ) -> Array:
        """Return the command, given the following error and the measured velocity."""

    @abstractmethod
    def open_loop_command(
        self, rest_position: Array, feedforward: Array, elapsed_s: float
    ) -> Array:
        """Return the command without feedback, during a stop that ends at `rest_position`."""

    @abstractmethod
    def set_physics(self, physics: Physics, smoothly: bool) -> None:
        """Take the model in force. If it is to change `smoothly`, the command makes no step."""

    def preview_command(self, setpoint: Setpoint, feedforward: Array) -> Array:
        """Return what would be commanded without feedback or rate limits."""
        return feedforward

    def feedforward_of(self, command: Array, position: Array) -> Array:
        """Return the feedforward that gives `command` at rest at `position`."""
        return command

    @property
    def standing_load(self) -> Array:
        """The part of the feedback that holds the arm up, (n,)."""
        return self._zero

    def push(self, setpoint: Setpoint) -> Array:
        """Return what grows while a joint does not follow the last command, (n,)."""
        return setpoint.position

    def stalling_push(self, paused: bool) -> Array:
        """Return the growth of that push under which any free joint would move, (n,).

        A `paused` robot may be ignoring commands, and would make up the whole lead in one step.
        """
        return self._zero + PAUSED_LEAD_RAD if paused else self.stall_rad

    @property
    def most_deflection_rad(self) -> Array:
        """How far a load can displace a joint that is held, (n,)."""
        return self.stall_rad

    def review(self, setpoint: Setpoint, position: Array, elapsed_s: float) -> None:  # noqa: B027
        """Do the work on an integral that is not needed in every cycle."""

    def withdraw(self, push: Array) -> None:  # noqa: B027
        """Take back what the integral has gained under this push on a joint that stood still."""

    def integrate(self, setpoint: Setpoint, elapsed_s: float) -> None:  # noqa: B027
        """Let feedback accumulate the error of the last command, if it has an integral."""

    def reset_integral(self) -> None:  # noqa: B027
        """Drop what feedback has accumulated."""

    def note_gap(self) -> None:  # noqa: B027
        """Note that no command has been sent for several cycles."""

    @abstractmethod
    def resume_from(self, command: Array | None) -> None:
        """Count the limits from a command that has stood for a while. None allows any next one."""

    def restart(self) -> None:
        """Forget every earlier command, as another controller has had the arm since."""
        self.reset_integral()
        self.resume_from(None)


class EffortOutput(CommandOutput):
    """Commands torque: the feedforward plus a PID.

    In the trajectory mode the stock controller closes the loop, and this only mirrors its sum.
    """

    def __init__(self, robot: Robot, physics: Physics) -> None:
        super().__init__(robot, physics)
        self.max_bias = INTEGRAL_FRACTION * robot.limits.torque
        self.patience_s = TORQUE_PATIENCE_S + robot.drive.period_s
        self._mirrors_stock_pid = robot.drive.streams
        self._pid = Pid(robot, physics.actuators)
        self._load = StandingLoad(len(robot.joints))
        self._futile_push = FutilePush(robot.limits)
        self._breakaway = self._zero
        self._max_error_rad = robot.drive.safety.max_error_rad
        self.set_physics(physics, smoothly=False)

    def trimmed_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the setpoint's torque."""
        return setpoint.torque

    def holding_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the torque of gravity, less what the robot adds itself."""
        return self.holding_model.holding(setpoint.position)

    def command(
        self,
        setpoint: Setpoint,
        feedforward: Array,
        error: Array,
        velocity: Array,
        elapsed_s: float,
    ) -> Array:
        """Return the PID's torque."""
        torque = self._pid.torque(error, setpoint.velocity, velocity, feedforward, elapsed_s)
        self.last_command = torque
        return torque

    def open_loop_command(
        self, rest_position: Array, feedforward: Array, elapsed_s: float
    ) -> Array:
        """Return the feedforward plus the part of the integral that holds the arm up."""
        self._pid.integral = self.standing_load
        self.last_command = self._pid.limit(feedforward + self._pid.integral, elapsed_s)
        return self.last_command

    def set_physics(self, physics: Physics, smoothly: bool) -> None:
        """Take the friction that the integral gives back. The stock controller's gives none."""
        if not self._mirrors_stock_pid:
            self._breakaway = breakaway_torque(physics.actuators)

    @property
    def standing_load(self) -> Array:
        """The part of the integral that holds the arm up, (n,)."""
        return self._load.torque

    def push(self, setpoint: Setpoint) -> Array:
        """Return the feedback torque."""
        return self._pid.feedback

    def stalling_push(self, paused: bool) -> Array:
        """Return the most feedback that friction could hold, beyond the part fed forward."""
        limit = self._limits.torque
        unexplained = STALL_TORQUE_FRACTION * limit - 2 * self.authority.scale * self._breakaway
        return np.maximum(unexplained, LEAST_STALL_TORQUE_FRACTION * limit)

    @property
    def most_deflection_rad(self) -> Array:
        """The allowed error, since feedback may be soft."""
        return self._zero + self._max_error_rad

    def review(self, setpoint: Setpoint, position: Array, elapsed_s: float) -> None:
        """Update the standing load, and give up a futile push."""
        self._load.observe(self._pid.integral, setpoint.velocity, elapsed_s)
        if not self._mirrors_stock_pid:  # the stock controller's integral is out of reach
            self._futile_push.observe(self._pid, position, setpoint.velocity, elapsed_s)

    def withdraw(self, push: Array) -> None:
        """Keep only the standing load, and no more of it than feedback carried before the push."""
        before = self._pid.feedback - push
        lowest = np.minimum(before, 0.0)
        highest = np.maximum(before, 0.0)
        self._pid.restart_from(clamp(self.standing_load, lowest, highest))
        self._load = StandingLoad(len(self._zero))
        self._load.observe(self._pid.integral, self._zero, elapsed_s=0.0)

    def integrate(self, setpoint: Setpoint, elapsed_s: float) -> None:
        """Advance the integral, which gives back only as much friction as is fed forward."""
        self._pid.give_back_limit = self.authority.scale * self._breakaway
        self._pid.integrate()

    def reset_integral(self) -> None:
        """Clear the integral."""
        self._pid.reset()
        self._futile_push = FutilePush(self._limits)
        self._load = StandingLoad(len(self._zero))

    def resume_from(self, command: Array | None) -> None:
        """Count the torque's rate from this command."""
        self.last_command = command
        self._pid.last_command = command


class PositionOutput(CommandOutput):
    """Commands the reference plus a bounded offset, for the servos' lag, deflection and backlash.

    It has no feedback, so it cannot buzz within the backlash.
    """

    offset_limit: OffsetLimit

    def __init__(self, robot: Robot, physics: Physics) -> None:
        super().__init__(robot, physics)
        self.offset_limit = OffsetLimit(robot)
        self._limiter = MotionLimiter(robot.limits, robot.drive.period_s)
        self._mirrors_stream = robot.drive.streams
        self.max_bias = np.full(len(robot.joints), self.offset_limit.static_rad)
        self._nominal_servos = Servos.nominal(robot)
        self._servos = physics.servos or self._nominal_servos
        self._target_servos = self._servos
        self._fade_left_s = 0.0
        # A soft servo must also be wound up against its friction.
        compliance = self._nominal_servos.coefficients[:, COMPLIANCE]
        wind_up_rad = compliance * STALL_TORQUE_FRACTION * robot.limits.torque
        most_rad = STALL_DEADBANDS * robot.drive.safety.deadband_rad
        self.stall_rad = np.minimum(self.stall_rad + wind_up_rad, most_rad)

    def trimmed_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the servo model's offset plus the policy's residual, in rad."""
        offset = self._offset(setpoint.velocity, setpoint.acceleration, setpoint.torque)
        return offset + setpoint.offset

    def holding_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the offset that keeps the arm from deflecting under its weight, in rad."""
        gravity = self.holding_model.holding(setpoint.position)
        still = np.zeros_like(gravity)
        return self._offset(still, still, gravity)

    def command(
        self,
        setpoint: Setpoint,
        feedforward: Array,
        error: Array,
        velocity: Array,
        elapsed_s: float,
    ) -> Array:
        """Return the reference plus the offset, within the limits."""
        if self._fade_left_s > 0 and setpoint.velocity.any():  # an arm at rest stays where it is
            self._fade_servos(elapsed_s)
        lag_s = self._servos.lag_s(setpoint.velocity)
        offset = self.offset_limit.apply_and_record(feedforward, lag_s, setpoint.velocity)
        command = self._shifted(setpoint.position, offset)
        if self._limiter.started:
            command = self._limiter.position(command, elapsed_s)
        else:
            self._limiter.start(command, setpoint.velocity, self._zero)
        self.last_command = command
        return command

    def open_loop_command(
        self, rest_position: Array, feedforward: Array, elapsed_s: float
    ) -> Array:
        """Return the quickest stop from the last command."""
        if not self._limiter.started:
            return self._shifted(rest_position, clamp(feedforward, -self.max_bias, self.max_bias))
        self.last_command = self._limiter.braking_position(elapsed_s)
        return self.last_command

    def note_gap(self) -> None:
        """Go on from rest, unless a trajectory controller has run on in the meantime."""
        if self._mirrors_stream:
            self._limiter.started = False
        else:
            self._limiter.halt()

    def resume_from(self, command: Array | None) -> None:
        """Go on from rest at this position."""
        self.last_command = command
        self._limiter.started = False
        if command is not None:
            self._limiter.start(command, self._zero, self._zero)

    def set_physics(self, physics: Physics, smoothly: bool) -> None:
        """Take the servo model. A smooth change is spread over the next `FADE_S` of motion."""
        self._target_servos = physics.servos or self._nominal_servos
        self._fade_left_s = FADE_S if smoothly else 0.0
        if not smoothly:
            self._servos = self._target_servos

    def preview_command(self, setpoint: Setpoint, feedforward: Array) -> Array:
        """Return the reference plus the offset."""
        offset = self.offset_limit.apply(
            feedforward, self._servos.lag_s(setpoint.velocity), setpoint.velocity
        )
        return self._shifted(setpoint.position, offset)

    def feedforward_of(self, command: Array, position: Array) -> Array:
        """Return how far `command` is from `position`."""
        return self._limits.difference(command, position)

    def _shifted(self, target: Array, offset: Array) -> Array:
        """The offset never takes the command past a joint's limit."""
        lower = np.minimum(self._limits.lower, target)
        upper = np.maximum(self._limits.upper, target)
        return clamp(target + offset, lower, upper)

    def _offset(self, velocity: Array, acceleration: Array, torque: Array) -> Array:
        return self._servos.lead(velocity, acceleration, torque, self._limits.torque)

    def _fade_servos(self, elapsed_s: float) -> None:
        weight = min(elapsed_s / self._fade_left_s, 1.0)
        self._servos = self._servos.toward(self._target_servos, weight)
        self._fade_left_s -= elapsed_s


class VelocityOutput(CommandOutput):
    """Commands the reference's velocity one lag ahead, plus kp (in 1/s) times the error."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        super().__init__(robot, physics)
        self.max_bias = self._zero
        self._kp = np.array(robot.drive.gains.kp)
        self._lag_s = physics.actuators.delay_s
        self._limiter = MotionLimiter(robot.limits, robot.drive.period_s)
        self._position = robot.home
        self._travel = self._zero

    def push(self, setpoint: Setpoint) -> Array:
        """Return how far the commands so far should have moved each joint."""
        return self._travel

    def trimmed_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the velocity that the reference will have one lag from now, plus the residual."""
        return setpoint.velocity + self._lag_s * setpoint.acceleration + setpoint.offset

    def holding_feedforward(self, setpoint: Setpoint) -> Array:
        """Return the reference's velocity."""
        return setpoint.velocity

    def command(
        self,
        setpoint: Setpoint,
        feedforward: Array,
        error: Array,
        velocity: Array,
        elapsed_s: float,
    ) -> Array:
        """Return the feedforward plus proportional feedback, within the limits."""
        if not self._limiter.started:
            self.resume_from(feedforward)
        self._position = setpoint.position - error
        return self._limited(feedforward + self._kp * error, elapsed_s)

    def open_loop_command(
        self, rest_position: Array, feedforward: Array, elapsed_s: float
    ) -> Array:
        """Return the last command, ramped toward zero at the deceleration limit."""
        last = self._zero if self.last_command is None else self.last_command
        step = self._limits.deceleration * elapsed_s
        return self._limited(last - clamp(last, -step, step), elapsed_s)

    def resume_from(self, command: Array | None) -> None:
        """Count the acceleration from this velocity."""
        self.last_command = command
        self._limiter.start(self._position, self._zero if command is None else command, self._zero)
        self._limiter.started = command is not None

    def set_physics(self, physics: Physics, smoothly: bool) -> None:
        """Take the drives' lag. It acts only during acceleration, and changes by little."""
        self._lag_s = physics.actuators.delay_s

    def _limited(self, velocity: Array, elapsed_s: float) -> Array:
        self.last_command = self._limiter.velocity(velocity, self._position, elapsed_s)
        self._travel = self._travel + self.last_command * elapsed_s
        return self.last_command


def output_for(robot: Robot, physics: Physics) -> CommandOutput:
    """Return the output for the robot's hardware interface."""
    if robot.drive.interface == "effort":
        return EffortOutput(robot, physics)
    if robot.drive.interface == "position":
        return PositionOutput(robot, physics)
    return VelocityOutput(robot, physics)
