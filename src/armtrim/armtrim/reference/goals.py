"""Judges a FollowJointTrajectory goal from the measured motion."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.reference.generator import ReferenceSample
from armtrim.robot.robot import Robot
from armtrim.timing import TOLERANCE_S

_QUANTITIES = ("position", "velocity")
StatedTolerances = Iterable[
    tuple[str, float, float]
]  # a joint, and its position and velocity tolerances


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
    code: ResultCode
    text: str
    cancelled: bool = False

    @staticmethod
    def refusal(error: InputError) -> "Outcome":
        return Outcome(
            error.code if isinstance(error, GoalError) else ResultCode.INVALID_GOAL, str(error)
        )


CANCELLED = Outcome(ResultCode.SUCCESSFUL, "cancelled", cancelled=True)


@dataclass(frozen=True, eq=False)
class Tolerances:
    """The largest errors that a goal may have. Each is infinite where nothing is checked."""

    path: Array  # (2, n): position and velocity, on the way
    goal: Array  # (2, n): position and velocity, at the end
    goal_time_s: float

    def overridden(
        self,
        robot: Robot,
        path: StatedTolerances = (),
        goal: StatedTolerances = (),
        time_s: float = 0,
    ) -> "Tolerances":
        """Apply a goal's own tolerances, of which 0 keeps the default and -1 ends the check."""
        return Tolerances(
            _per_joint(robot, "path_tolerance", path, self.path),
            _per_joint(robot, "goal_tolerance", goal, self.goal),
            _tolerance("goal_time_tolerance", time_s, self.goal_time_s),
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
    time_s = _parameter("goal_time_tolerance", goal_time_s, 1)[0]
    return Tolerances(np.array(on_the_way), np.array(at_the_end), float(time_s))


@dataclass(frozen=True, eq=False)
class Progress:
    time: float
    elapsed_s: float  # in the trajectory's own time
    desired: Array  # (2, n): position and velocity
    actual: Array
    error: Array


class ToleranceMonitor:
    def __init__(
        self, robot: Robot, tolerances: Tolerances, start_s: float, duration_s: float
    ) -> None:
        self.cancelling = False
        self._robot, self._tolerances = robot, tolerances
        self._start_s, self._duration_s = start_s, duration_s
        self._elapsed_s, self._arrived_s = 0.0, math.inf

    def cancel(self, braking_s: float) -> None:
        """The reference brakes from `braking_s`. All that is left is to wait for it to rest."""
        self.cancelling, self._start_s = True, braking_s

    def observe(
        self, time: float, position: Array, velocity: Array, setpoint: ReferenceSample
    ) -> tuple[Progress, Outcome | None]:
        """A velocity that is NaN is not measured, and passes."""
        difference = self._robot.limits.difference(setpoint.position, position)
        error = np.array([difference, setpoint.velocity - velocity])
        begun = time >= self._start_s - TOLERANCE_S  # until then, the setpoint is an older motion's
        if begun and not self.cancelling:
            self._elapsed_s = min(max(self._duration_s - setpoint.remaining_s, 0), self._duration_s)
        desired = np.array([setpoint.position, setpoint.velocity])
        progress = Progress(time, self._elapsed_s, desired, np.array([position, velocity]), error)
        return progress, self._verdict(time, error, setpoint.remaining_s) if begun else None

    def _verdict(self, time: float, error: Array, remaining_s: float) -> Outcome | None:
        arrived, tolerances = remaining_s <= TOLERANCE_S, self._tolerances
        if self.cancelling:
            return CANCELLED if arrived else None
        if not arrived:
            breach = self._breach(error, tolerances.path)
            when = f"{self._elapsed_s:.3f} s into the trajectory"
            return (
                Outcome(ResultCode.PATH_TOLERANCE_VIOLATED, f"{when}, {breach}") if breach else None
            )
        self._arrived_s = min(self._arrived_s, time)
        if not (breach := self._breach(error, tolerances.goal)):
            return Outcome(ResultCode.SUCCESSFUL, "reached the goal")
        if time - self._arrived_s < tolerances.goal_time_s:
            return None
        when = f"{tolerances.goal_time_s:g} s after the trajectory's end"
        return Outcome(ResultCode.GOAL_TOLERANCE_VIOLATED, f"{when}, {breach}")

    def _breach(self, error: Array, allowed: Array) -> str:
        if not (beyond := np.abs(error) > allowed).any():
            return ""
        kind, joint = np.argwhere(beyond)[0]
        return (
            f"the {_QUANTITIES[kind]} of {self._robot.joints[joint]} is off by "
            f"{abs(error[kind, joint]):.3g} (at most {allowed[kind, joint]:g})"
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
    table = defaults.copy()
    for name, *values in stated:
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise GoalError(ResultCode.INVALID_JOINTS, f"{field} names '{name:.100}'; {hint}")
        joint = robot.joints.index(name)
        for kind, value in enumerate(values):
            place = f"{field}: the {_QUANTITIES[kind]} of {name}"
            table[kind, joint] = _tolerance(place, value, defaults[kind, joint])
    return table


def _tolerance(place: str, value: float, default: float) -> float:
    if value == -1:
        return math.inf
    if not value >= 0:
        raise InputError(f"{place} is {value:g}; it should be positive, 0 (default) or -1 (none)")
    return value or default
