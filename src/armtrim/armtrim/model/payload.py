"""The load that a program says the arm is carrying.

It comes on top of the model's own payload, which the estimator follows. Estimates and versions
never include it, so a part that was in the gripper is not stored with the arm.
"""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from armtrim.arrays import Array
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import NO_PAYLOAD
from armtrim.timing import TOLERANCE_S

_KEPT = 256


class Statement(NamedTuple):
    """A load, (4,) as in `Physics.payload`, and the time from which the arm carries it."""

    since_s: float
    load: Array


_EMPTY = Statement(-math.inf, NO_PAYLOAD)


class StatedLoad:
    """The statements so far. Any thread may ask about any time, in any order."""

    def __init__(self) -> None:
        self._statements: tuple[Statement, ...] = (_EMPTY,)
        self._repeats: deque[Statement] = deque(maxlen=_KEPT)
        self._last_sum: tuple[Physics, Array, Physics] | None = None

    def put(self, since_s: float, load: Array) -> None:
        """Take a statement. One that only repeats the load of its time changes nothing."""
        if (self.at(since_s).load == load).all():
            self._repeats.append(Statement(since_s, load))
            return
        statements = [*self._statements[-_KEPT:], Statement(since_s, load)]
        self._statements = tuple(sorted(statements, key=lambda statement: statement.since_s))
        # A put-down that was announced before its pick-up was no repeat after all.
        overtaken = [repeat for repeat in self._repeats if repeat.since_s > since_s]
        self._repeats.clear()
        for repeat in overtaken:
            self.put(*repeat)

    def at(self, time: float) -> Statement:
        """Return the statement that is in force at `time`."""
        for statement in reversed(self._statements):
            if statement.since_s <= time + TOLERANCE_S:
                return statement
        return _EMPTY

    def during(self, start_s: float, end_s: float) -> list[Statement]:
        """Return the statement that is in force at `start_s`, and those that follow by `end_s`."""
        later = [each for each in self._statements if start_s + TOLERANCE_S < each.since_s <= end_s]
        return [self.at(start_s), *later]

    def added_to(self, physics: Physics, time: float) -> Physics:
        """Return `physics` with the load at `time`. It is the same object until either changes."""
        load = self.at(time).load
        last = self._last_sum
        if last is None or last[0] is not physics or last[1] is not load:
            last = (physics, load, carrying(physics, load))
            self._last_sum = last
        return last[2]


def carrying(physics: Physics, load: Array) -> Physics:
    """Return the physics with a load, (4,), added to its payload."""
    return replace(physics, payload=physics.payload + load) if load.any() else physics
