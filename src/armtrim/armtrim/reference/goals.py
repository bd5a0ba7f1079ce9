"""The tolerances of a FollowJointTrajectory goal, and its result from the measured motion."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.limits import JointLimits
from armtrim.reference.generator import ReferenceSample
from armtrim.robot.robot import Robot
from armtrim.timing import TOLERANCE_S

_QUANTITIES = ("position", "velocity")
# Each item holds a joint's name, its position tolerance and its velocity tolerance.
StatedTolerances = Iterable[tuple[str, float, float]]

GOAL_TOLERANCE_RAD = 0.05
_FRICTION_FRACTION = 0.5  # of the torque limit, in a loaded hobby servo


class ResultCode(IntEnum):
    """The action's error codes."""

    SUCCESSFUL = 0
    INVALID_GOAL = -1
    INVALID_JOINTS = -2
    OLD_HEADER_TIMESTAMP = -3
    PATH_TOLERANCE_VIOLATED = -4
    GOAL_TOLERANCE_VIOLATED = -5


class GoalError(InputError):
    """A refusal with a more exact code than INVALID_GOAL."""

    def __init__(self, code: ResultCode, cause: str) -> None:
        super().__init__(cause)
        self.code = code


@dataclass(frozen=True)
class Outcome:
    """How a request ended, with a `text` for people to read."""

    code: ResultCode
    text: str
    cancelled: bool = False

    @staticmethod
    def refusal(error: InputError) -> "Outcome":
        """Return the outcome of a request that was refused with `error`."""
        code = error.code if isinstance(error, GoalError) else ResultCode.INVALID_GOAL
        return Outcome(code, str(error))


CANCELLED = Outcome(ResultCode.SUCCESSFUL, "cancelled", cancelled=True)


@dataclass(frozen=True, eq=False)
class Tolerances:
    """The largest errors that a goal may have. Each is infinite where nothing is checked.

    Attributes:
        path: The position and velocity errors on the way, (2, n).
        goal: The position and velocity errors at the end, (2, n).
        goal_time_s: How long after the trajectory's end the arm may take to meet `goal`.
        deadband: How far each joint's reference may move without the joint following it, (n,).
    """

    path: Array
    goal: Array
    goal_time_s: float
    deadband: Array

    def overridden(
        self,
        robot: Robot,
        path: StatedTolerances = (),
        goal: StatedTolerances = (),
        time_s: float = 0,
    ) -> "Tolerances":
        """Apply a goal's own tolerances, of which 0 keeps the default and -1 ends the check.

        Where a goal states a tolerance for its last position, that alone says what is near enough.
        """
        goal = list(goal)
        stated = [name for name, position, _ in goal if position != 0]
        return Tolerances(
            _per_joint(robot, "path_tolerance", path, self.path),
            _per_joint(robot, "goal_tolerance", goal, self.goal),
            _tolerance("goal_time_tolerance", time_s, self.goal_time_s),
            np.where([joint in stated for joint in robot.joints], math.inf, self.deadband),
        )


def default_tolerances(
    robot: Robot,
    path: float | Sequence[float],
    goal: float | Sequence[float],
    stopped_velocity: float | Sequence[float],
    goal_time_s: float,
) -> Tolerances:
    """Return the tolerances of a goal that states none, from the reference node's parameters.

    Each of the first three is one number, or a list with one for each joint. Zero means no check.

    Raises:
        InputError: If a value is negative or not a number, or a list has the wrong length.
    """
    count = len(robot.joints)
    on_the_way = [_parameter("path_tolerance", path, count), np.full(count, math.inf)]
    at_the_end = [
        _parameter("goal_tolerance", goal, count),
        _parameter("stopped_velocity_tolerance", stopped_velocity, count),
    ]
    stiffness = robot.drive.command.stiffness
    if goal == GOAL_TOLERANCE_RAD and stiffness:  # friction leaves a soft servo further off
        deflection = _FRICTION_FRACTION * robot.limits.torque / stiffness
        at_the_end[0] = np.maximum(at_the_end[0], robot.drive.safety.deadband_rad + deflection)
    time_s = _parameter("goal_time_tolerance", goal_time_s, 1)[0]
    deadband = np.where(np.isinf(at_the_end[0]), math.inf, robot.drive.safety.deadband_rad)
    return Tolerances(np.array(on_the_way), np.array(at_the_end), float(time_s), deadband)


@dataclass(frozen=True, eq=False)
class Progress:
    """How a goal stands at one joint state. Each array holds position and velocity, (2, n).

    `time` is the state's stamp, and `elapsed_s` is the trajectory time since the goal began.
    """

    time: float
    elapsed_s: float
    desired: Array
    actual: Array
    error: Array


class Travel:
    """Compares how far each joint has moved with how far it was asked to.

    A tolerance on the error cannot tell this of a motion that is smaller than the tolerance, or
    that ends where it began. It is made from the first measured position and its reference.
    """

    def __init__(self, limits: JointLimits, position: Array, reference: Array) -> None:
        self._limits = limits
        self._origin = position.copy()
        self._first_error = np.abs(limits.difference(reference, position))
        self._reference_reach = self._first_error
        self.moved = np.zeros_like(position)

    @property
    def asked(self) -> Array:
        """How much farther the reference has been from the arm's first position than it began."""
        return self._reference_reach - self._first_error

    def add(self, position: Array, reference: Array) -> None:
        """Take one more measured position, and its reference."""
        reference_offset = self._limits.difference(reference, self._origin)
        offset = self._limits.difference(position, self._origin)
        self._reference_reach = np.maximum(self._reference_reach, np.abs(reference_offset))
        self.moved = np.maximum(self.moved, np.abs(offset))


class ToleranceMonitor:
    """Decides a goal's result from the joint states.

    Args:
        robot: The arm.
        tolerances: The goal's tolerances.
        start_s: The stamp at which the goal's motion begins.
        duration_s: How long that motion lasts, in trajectory time.

    Attributes:
        cancelling: Whether the goal was cancelled, and its reference is coming to rest.
    """

    def __init__(
        self, robot: Robot, tolerances: Tolerances, start_s: float, duration_s: float
    ) -> None:
        self.cancelling = False
        self._robot = robot
        self._tolerances = tolerances
        self._start_s = start_s
        self._duration_s = duration_s
        self._elapsed_s = 0.0
        self._reference_ended_s: float | None = None
        self._travel: Travel | None = None

    def cancel(self, braking_s: float) -> None:
        """Stop checking, and only wait for the end of the stop that begins at `braking_s`."""
        self.cancelling = True
        self._start_s = braking_s

    def observe(
        self, time: float, position: Array, velocity: Array, setpoint: ReferenceSample
    ) -> tuple[Progress, Outcome | None]:
        """Return the progress at a joint state, and the goal's outcome if this state decides it.

        A velocity that is NaN was not measured, and passes.
        """
        desired = np.array([setpoint.position, setpoint.velocity])
        actual = np.array([position, velocity])
        position_error = self._robot.limits.difference(setpoint.position, position)
        error = np.array([position_error, setpoint.velocity - velocity])
        outcome = None
        if time >= self._start_s - TOLERANCE_S:  # until then, the setpoint is an older motion's
            if self._travel is None:
                self._travel = Travel(self._robot.limits, position, setpoint.position)
            self._travel.add(position, setpoint.position)
            if not self.cancelling:
                elapsed_s = self._duration_s - setpoint.remaining_s
                self._elapsed_s = min(max(elapsed_s, 0), self._duration_s)
            outcome = self._outcome(time, error, setpoint.remaining_s <= TOLERANCE_S)
        return Progress(time, self._elapsed_s, desired, actual, error), outcome

    def _outcome(self, time: float, error: Array, reference_ended: bool) -> Outcome | None:
        if self.cancelling:
            return CANCELLED if reference_ended else None
        if reference_ended:
            return self._check_goal_tolerance(time, error)
        return self._check_path_tolerance(error)

    def _check_path_tolerance(self, error: Array) -> Outcome | None:
        violation = self._violation(error, self._tolerances.path)
        if violation is None:
            return None
        when = f"{self._elapsed_s:.3f} s into the trajectory"
        return Outcome(ResultCode.PATH_TOLERANCE_VIOLATED, f"{when}, {violation}")

    def _check_goal_tolerance(self, time: float, error: Array) -> Outcome | None:
        if self._reference_ended_s is None or time < self._reference_ended_s:
            self._reference_ended_s = time
        violation = self._violation(error, self._tolerances.goal) or self._shortfall()
        if violation is None:
            return Outcome(ResultCode.SUCCESSFUL, "reached the goal")
        if time - self._reference_ended_s < self._tolerances.goal_time_s:
            return None
        when = f"{self._tolerances.goal_time_s:g} s after the trajectory's end"
        return Outcome(ResultCode.GOAL_TOLERANCE_VIOLATED, f"{when}, {violation}")

    def _shortfall(self) -> str | None:
        """Describe any joint that has not made half of its motion beyond its deadband."""
        travel = self._travel
        assert travel is not None
        short = travel.moved < (travel.asked - self._tolerances.deadband) / 2
        if not short.any():
            return None
        joint = short.argmax()
        return (
            f"{self._robot.joints[joint]} has moved only {travel.moved[joint]:.3g} of the "
            f"{travel.asked[joint]:.3g} that it was asked to"
        )

    def _violation(self, error: Array, allowed: Array) -> str | None:
        """Describe the first error that is larger than allowed, if there is one."""
        beyond = np.abs(error) > allowed
        if not beyond.any():
            return None
        quantity, joint = np.argwhere(beyond)[0]
        return (
            f"the {_QUANTITIES[quantity]} of {self._robot.joints[joint]} is off by "
            f"{abs(error[quantity, joint]):.3g} (at most {allowed[quantity, joint]:g})"
        )


def _parameter(name: str, value: float | Sequence[float], count: int) -> Array:
    """Return `count` tolerances, with infinity in place of each zero."""
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or values.shape not in ((), (count,)):
        expected = "a number" if count == 1 else f"a number, or a list of {count} (one per joint)"
        raise InputError(f"{name} should be {expected}, not {value!r:.60}")
    if not (values >= 0).all():
        raise InputError(f"{name} should be positive, or 0 for no check, not {values.tolist()}")
    return np.broadcast_to(np.where(values == 0, math.inf, values), count)


def _per_joint(robot: Robot, field: str, stated: StatedTolerances, defaults: Array) -> Array:
    """Return `defaults`, (2, n), with the tolerances that a goal states in its `field`."""
    table = defaults.copy()
    for name, *values in stated:
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise GoalError(ResultCode.INVALID_JOINTS, f"{field} names '{name:.100}'; {hint}")
        joint = robot.joints.index(name)
        for quantity, value in enumerate(values):
            place = f"{field}: the {_QUANTITIES[quantity]} of {name}"
            table[quantity, joint] = _tolerance(place, value, defaults[quantity, joint])
    return table


def _tolerance(place: str, value: float, default: float) -> float:
    """Return the tolerance that a goal means by `value`, in the action's convention."""
    if value == -1:
        return math.inf
    if not value >= 0:
        raise InputError(f"{place} is {value:g}; it should be positive, 0 (default) or -1 (none)")
    return default if value == 0 else value
