"""Checks a stated load: at once against what the arm could lift, and later against its weight."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, as_floats
from armtrim.errors import InputError, suggestion
from armtrim.estimation.blocks import Block
from armtrim.estimation.events import SMALLEST_PAYLOAD_CHANGE
from armtrim.estimation.priors import rated_payload
from armtrim.model.payload import StatedLoad, Statement
from armtrim.model.rigid_body import MAX_LEVER_M, payload_body
from armtrim.robot.robot import Robot

# A part's weight comes onto the arm as it lifts off, which is not quite when a program says so.
TRANSFER_BEFORE_S = 0.2
TRANSFER_AFTER_S = 1.0
LOAD_TOLERANCE = 0.1  # a statement may be wrong by this fraction
_HEAVIEST = 5.0  # in rated payloads: what the strongest joint holds at two thirds of the reach
_DEVIATIONS = 4.0


def checked_load(robot: Robot, mass_kg: float, centre_m: ArrayLike, frame: str = "") -> Array:
    """Return a point mass as a load, (4,).

    Args:
        robot: The arm.
        mass_kg: The mass.
        centre_m: Its centre, (3,).
        frame: The link in whose frame that is given. By default it is the last joint's frame.

    Raises:
        InputError: If no such part can be in this arm's gripper.
    """
    mass = as_floats("the mass", mass_kg)
    heaviest_kg = _HEAVIEST * rated_payload(robot)[0]
    if mass.shape != () or not 0 <= mass <= heaviest_kg:
        raise InputError(f"the mass should be 0 to {heaviest_kg:.3g} kg, not {mass_kg!r:.40}")
    centre = as_floats("the centre of mass", centre_m, count=3, bound=np.inf)
    body = payload_body(robot)
    frames = {link.name: link.placement for link in robot.links if link.body == body}
    if frame not in ("", robot.bodies[body].joint):
        if frame not in frames:
            hint = suggestion(frame, list(frames))
            raise InputError(f"'{frame:.100}' is not a link behind the last joint; {hint}")
        centre = frames[frame][:3] @ np.append(centre, 1.0)
    if np.abs(centre).max() > MAX_LEVER_M or np.linalg.norm(centre) > MAX_LEVER_M:
        raise InputError(f"the centre of mass should be within {MAX_LEVER_M} m of the last joint")
    return mass * np.append(1.0, centre)


def has_one_load(stated: StatedLoad, block: Block) -> bool:
    """Return whether no part was being picked up or put down during a block."""
    time = block.motion.time
    return len(stated.during(time[0] - TRANSFER_BEFORE_S, time[-1] + TRANSFER_BEFORE_S)) == 1


class Tare:
    """Tells the arm's own payload from the error of a statement, as the estimates hold both.

    Attributes:
        payload: The estimate as it was before any part came, (4,).
        warning: What is wrong with the statement in force, or an empty string.
    """

    def __init__(self, robot: Robot, payload: Array, statement: Statement) -> None:
        self.payload = payload
        self.warning = ""
        self._statement = statement
        self._smallest_kg = SMALLEST_PAYLOAD_CHANGE * rated_payload(robot)[0]
        self._has_unstated_part = False

    def observe(self, payload: Array, deviation_kg: float, jumped: bool) -> None:
        """Take a new estimate, and whether the estimator found it to have changed suddenly."""
        stated_kg = self._statement.load[0]
        excess_kg = payload[0] - self.payload[0]
        allowed_kg = max(_DEVIATIONS * deviation_kg, LOAD_TOLERANCE * stated_kg, self._smallest_kg)
        differs = abs(excess_kg) > allowed_kg
        self._has_unstated_part = differs and (jumped or self._has_unstated_part)
        if stated_kg == 0 and not self._has_unstated_part:
            self.payload = payload
            differs = False
        self.warning = ""
        if differs and (stated_kg > 0 or np.isfinite(self._statement.since_s)):
            weighed_kg = stated_kg + excess_kg
            self.warning = f"the load is stated as {stated_kg:.2f} kg, but weighs {weighed_kg:.2f}"

    def take(self, statement: Statement, payload: Array) -> bool:
        """Take the statement in force. Return whether the estimate must go back to the tare.

        It must if a new statement replaces what the estimator has weighed of the last part.
        """
        if statement is self._statement:
            return False
        self._statement = statement
        self._has_unstated_part = False
        self.warning = ""
        return bool(abs(payload[0] - self.payload[0]) > self._smallest_kg)
