"""Judges a FollowJointTrajectory goal from the measured motion."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from armtrim._arrays import Array
from armtrim._control.reference import Setpoint
from armtrim._control.timing import TOLERANCE_S
from armtrim._errors import InputError, suggestion
from armtrim._robot.robot import Robot

# For a goal that states none. They allow for a hobby servo's play.
GOAL_POSITION_RAD, GOAL_VELOCITY_RAD_S, GOAL_TIME_S = 0.05, 0.05, 2.0
_QUANTITIES = ("position", "velocity")
Stated = Iterable[tuple[str, float, float]]  # a joint, and its position and velocity tolerances


class Code(IntEnum):
    """The action's error codes."""

    SUCCESSFUL = 0
    INVALID_GOAL = -1
    INVALID_JOINTS = -2
    OLD_HEADER_TIMESTAMP = -3
    PATH_TOLERANCE_VIOLATED = -4
    GOAL_TOLERANCE_VIOLATED = -5


class GoalError(InputError):
    """A refusal with a more exact code than INVALID_GOAL."""

    def __init__(self, code: Code, cause: str) -> None:
        super().__init__(cause)
        self.code = code


@dataclass(frozen=True)
class Outcome:
    code: Code
    text: str
    cancelled: bool = False

    @staticmethod
    def refusal(error: InputError) -> "Outcome":
        return Outcome(
            error.code if isinstance(error, GoalError) else Code.INVALID_GOAL, str(error)
        )


CANCELLED = Outcome(Code.SUCCESSFUL, "cancelled", cancelled=True)


@dataclass(frozen=True, eq=False)
class Tolerances:
    path: Array  # (2, n): position and velocity; infinite where unchecked
    goal: Array
    goal_time_s: float

    @staticmethod
    def of(robot: Robot, path: Stated = (), goal: Stated = (), time_s: float = 0) -> "Tolerances":
        """As the action defines them: 0 asks for the default, and -1 for no check."""
        return Tolerances(
            _per_joint(robot, "path_tolerance", path, (math.inf, math.inf)),
            _per_joint(robot, "goal_tolerance", goal, (GOAL_POSITION_RAD, GOAL_VELOCITY_RAD_S)),
            _tolerance("goal_time_tolerance", time_s, GOAL_TIME_S),
        )


@dataclass(frozen=True, eq=False)
class Progress:
    time: float
    elapsed_s: float  # in the trajectory's own time
    desired: Array  # (2, n): position and velocity
    actual: Array
    error: Array


class Judge:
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
        self, time: float, position: Array, velocity: Array, setpoint: Setpoint
    ) -> tuple[Progress, Outcome | None]:
        """A velocity that is NaN is not measured, and passes."""
        difference = self._robot._limits.difference(setpoint.position, position)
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
            return Outcome(Code.PATH_TOLERANCE_VIOLATED, f"{when}, {breach}") if breach else None
        self._arrived_s = min(self._arrived_s, time)
        if not (breach := self._breach(error, tolerances.goal)):
            return Outcome(Code.SUCCESSFUL, "reached the goal")
        if time - self._arrived_s < tolerances.goal_time_s:
            return None
        when = f"{tolerances.goal_time_s:g} s after the trajectory's end"
        return Outcome(Code.GOAL_TOLERANCE_VIOLATED, f"{when}, {breach}")

    def _breach(self, error: Array, allowed: Array) -> str:
        if not (beyond := np.abs(error) > allowed).any():
            return ""
        kind, joint = np.argwhere(beyond)[0]
        return (
            f"the {_QUANTITIES[kind]} of {self._robot.joints[joint]} is off by "
            f"{abs(error[kind, joint]):.3g} (at most {allowed[kind, joint]:g})"
        )


def _per_joint(robot: Robot, field: str, stated: Stated, defaults: tuple[float, float]) -> Array:
    table = np.repeat(np.array(defaults)[:, None], len(robot.joints), axis=1)
    for name, *values in stated:
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise GoalError(Code.INVALID_JOINTS, f"{field} names '{name:.100}'; {hint}")
        for kind, value in enumerate(values):
            place = f"{field}: the {_QUANTITIES[kind]} of {name}"
            table[kind, robot.joints.index(name)] = _tolerance(place, value, defaults[kind])
    return table


def _tolerance(place: str, value: float, default: float) -> float:
    if value == -1:
        return math.inf
    if not value >= 0:
        raise InputError(f"{place} is {value:g}; it should be positive, 0 (default) or -1 (none)")
    return value or default
