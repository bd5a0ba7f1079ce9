"""What has been learned about moves that an arm repeats, and how such a move is delimited.

A move lasts from one rest of the reference to the next. It is known by its path and its speed
alone, so it does not matter when it starts, or which trajectory or goal it is a part of.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.model.dynamics import torque_scale
from armtrim.model.policy import spacing_of
from armtrim.robot.robot import Robot

STEP_S = 0.01  # between the rows of a move
LEAD_S = 0.1  # its first row is this long before the reference sets off
MAX_MOVES = 128
MAX_ROWS = 12_000  # of all moves together
NEAR_RAD = 0.05  # a re-planned move may be this far from the one that was learned
SAME_RAD = 2e-4
_REST_RAD_S = 0.005
_REST_SEEN_S = 0.005  # so that a reversal at full acceleration shows between two samples
_TORQUE_BOUND = 0.15  # of the torque limit
_OFFSET_BOUND = 0.5  # of `limits.static_offset_rad`
_VELOCITY_BOUND = 0.1  # of the velocity limit
_FASTEST_RAD_S = 3.0  # which a joint may not have
_PAYLOAD_TORQUE = 0.03  # of the largest torque limit
_LEAST_REACH_M = 0.2


@dataclass(frozen=True, eq=False)
class RepeatedMove:
    """One move and its correction. Arrays are (T, n), with rows `STEP_S` apart.

    Attributes:
        number: Tells the move from others, and stays the same while its correction improves.
        position: The reference, in rad.
        correction: What to add to the feedforward, in the command's unit.
        feedforward: The feedforward that the correction was learned on top of. On the very same
            move their sum is commanded, so that nothing counts twice when the model learns the same
            thing. None means that the correction is added to whatever the model gives.
        payload_kg: The least and the most payload that the model had during the move.
    """

    number: int
    position: Array
    correction: Array
    feedforward: Array | None
    payload_kg: tuple[float, float]

    @property
    def duration_s(self) -> float:
        """The time from the first row to the last."""
        return STEP_S * (len(self.position) - 1)

    @property
    def start_pose(self) -> Array:
        """Where the reference sets off, (n,)."""
        return self.position[min(round(LEAD_S / STEP_S), len(self.position) - 1)]

    @cached_property
    def motion(self) -> Array:
        """The reference's position, velocity and acceleration, (T, 3, n)."""
        velocity = np.gradient(self.position, STEP_S, axis=0)
        acceleration = np.gradient(velocity, STEP_S, axis=0)
        return np.stack([self.position, velocity, acceleration], axis=1)

    def suits_payload(self, payload_kg: float, tolerance_kg: float) -> bool:
        """Return whether the move was learned with about this payload."""
        least_kg, most_kg = self.payload_kg
        return least_kg - tolerance_kg <= payload_kg <= most_kg + tolerance_kg


@dataclass(frozen=True, eq=False)
class Repeats:
    """The moves that have a correction.

    Attributes:
        command_mode: The `command_mode_of` the arm that they were learned on.
        moves: At most `MAX_MOVES`, with at most `MAX_ROWS` rows in all.
    """

    command_mode: str
    moves: tuple[RepeatedMove, ...]


def command_mode_of(robot: Robot) -> str:
    """Return a name for all in the profile that decides what a command does to the arm."""
    drive = robot.drive
    command = drive.command
    added = (command.robot_adds_gravity, command.robot_adds_coulomb, command.robot_adds_viscous)
    details = repr((command.kind, drive.period_s, added)).encode()
    return f"{drive.interface}-{hashlib.sha256(details).hexdigest()[:8]}"


def moves_for(robot: Robot, repeats: Repeats | None) -> tuple[RepeatedMove, ...]:
    """Return the moves of `repeats`, or none if they were learned in another command mode."""
    if repeats is None or repeats.command_mode != command_mode_of(robot):
        return ()
    return repeats.moves


def correction_bound(robot: Robot) -> Array:
    """Return the most that a correction may add to the command, (n,), in the command's unit."""
    interface = robot.drive.interface
    if interface == "effort":
        return _TORQUE_BOUND * torque_scale(robot)
    if interface == "velocity":
        return _VELOCITY_BOUND * np.minimum(robot.limits.velocity, _FASTEST_RAD_S)
    assert robot.profile.limits is not None
    return np.full(len(robot.joints), _OFFSET_BOUND * robot.profile.limits.max_static_offset_rad)


def payload_tolerance_kg(robot: Robot) -> float:
    """Return the change of payload that a correction survives.

    At full reach its weight takes a small, fixed share of the strongest joint's torque.
    """
    reach_m = max(float(spacing_of(robot).sum()), _LEAST_REACH_M)
    return _PAYLOAD_TORQUE * float(torque_scale(robot).max()) / (9.81 * reach_m)


def starts_and_ends(time: Array, velocity: Array, acceleration: Array) -> tuple[Array, Array]:
    """Return the times at which a reference sets off, and those at which it comes to rest.

    The samples, (T,) and (T, n), should be at most 5 ms apart.
    """
    threshold = _REST_RAD_S + _REST_SEEN_S * np.abs(acceleration).max(axis=1)
    margin = np.abs(velocity).max(axis=1) - threshold
    moving = margin > 0

    def crossings(where: Mask) -> Array:
        before = np.flatnonzero(where)
        fraction = margin[before] / (margin[before] - margin[before + 1])
        return time[before] + fraction * (time[before + 1] - time[before])

    return crossings(moving[1:] & ~moving[:-1]), crossings(moving[:-1] & ~moving[1:])


def rows_at(table: Array, move_time: Array) -> Array:
    """Interpolate one of a move's arrays at times since its first row. Its ends are held."""
    place = np.minimum(np.maximum(move_time / STEP_S, 0.0), len(table) - 1.0)
    row = np.minimum(place.astype(int), len(table) - 2)
    fraction = (place - row).reshape(-1, *[1] * (table.ndim - 1))
    return table[row] + fraction * (table[row + 1] - table[row])
