"""The faults that can be injected into a simulated arm, and what each does to its readings."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim_sim.arm import Reading

# The positions stop changing, while their stamps go on. Only `frozen_driver` also misleads the
# trajectory controller, which reads the hardware and not the topic.
FROZEN = ("frozen_joint", "frozen_arm", "frozen_driver")
# The positions are missing or impossible, which shows in the first state or within one timeout.
PLAINLY_BROKEN = ("silent", "nan", "false_pose", "false_offset")
FALSE_VELOCITY = ("velocity_sign", "velocity_unit", "velocity_garbage")
# The arm does not move as it is told to.
HINDERED = ("blocked", "estop")
# Only a UR has a program that can be paused or stopped.
UR_PROGRAM = ("pause", "program_stop")
KINDS = (*FROZEN, *PLAINLY_BROKEN, *FALSE_VELOCITY, "jitter", *HINDERED, *UR_PROGRAM)

FALSE_POSE_RAD = 1e-308  # memory that was never written
FALSE_OFFSET_RAD = 0.6
GARBAGE_RAD_S = 5.0
JITTER_S = 0.0015


@dataclass(frozen=True)
class Injection:
    """One fault to inject.

    Attributes:
        kind: One of `KINDS`. Any other name leaves the arm and its readings alone.
        joint: The joint that it strikes, if it strikes only one.
        freezes_effort: Whether a frozen joint's effort freezes too.
        zeroes_velocity: Whether a frozen joint's velocity reads zero, and not its last value.
    """

    kind: str
    joint: int = 0
    freezes_effort: bool = True
    zeroes_velocity: bool = False

    def corrupt(self, reading: Reading, at_onset: Reading, random: np.random.Generator) -> Reading:
        """Return what is published in place of `reading`. All arrays are (n,)."""
        struck = np.arange(len(reading.position)) == self.joint
        if self.kind == "frozen_joint":
            return self._frozen(reading, at_onset, struck)
        if self.kind in FROZEN:
            return self._frozen(reading, at_onset, np.ones_like(struck))
        if self.kind in FALSE_VELOCITY:
            return replace(reading, velocity=self._false_velocity(reading.velocity, random))
        position = reading.position
        if self.kind == "nan":
            position = np.where(struck, np.nan, position)
        elif self.kind == "false_pose":
            position = np.full_like(position, FALSE_POSE_RAD)
        elif self.kind == "false_offset":
            position = np.where(struck, position + FALSE_OFFSET_RAD, position)
        return replace(reading, position=position)

    def _frozen(self, reading: Reading, at_onset: Reading, frozen: np.ndarray) -> Reading:
        velocity = 0.0 if self.zeroes_velocity else at_onset.velocity
        effort = at_onset.effort if self.freezes_effort else reading.effort
        return Reading(
            position=np.where(frozen, at_onset.position, reading.position),
            velocity=np.where(frozen, velocity, reading.velocity),
            effort=np.where(frozen, effort, reading.effort),
        )

    def _false_velocity(self, velocity: Array, random: np.random.Generator) -> Array:
        if self.kind == "velocity_sign":
            return -velocity
        if self.kind == "velocity_unit":
            return np.degrees(velocity)
        return random.normal(0.0, GARBAGE_RAD_S, len(velocity))
