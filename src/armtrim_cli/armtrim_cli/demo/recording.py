"""Reads the demo's bag back. Every number that the demo shows comes from here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.parameters import names_of
from armtrim.robot.robot import Robot

PHASES = {
    "nominal": "feedback and the URDF alone",
    "identified": "with the identified model",
    "trimmed": "with its DDPG policy too",
    "worn": "friction +60 %, backlash x3",
    "learning": "other motions, learning online",
    "adapted": "the first motion again",
    "cycle": "a short cycle, for the first time",
    "repeated": "that cycle, for the sixth time",
}
COMPARED = ("nominal", "identified", "trimmed", "worn", "adapted")  # they follow one trajectory
REPEATED = ("cycle", "repeated")  # and these another


@dataclass(frozen=True)
class Phase:
    """The scored part of one of the demo's runs, from `start` to `end` in simulated seconds."""

    name: str
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class Recording:
    """The tracking error and the online estimates of a whole demo.

    Attributes:
        phases: Each phase, by its name.
        time: The stamps of the control cycles in s, (cycles,).
        error: The reference less the measured position in rad, (cycles, joints).
        estimate_time: The stamps of the estimator's messages in s, (messages,).
        estimates: Each estimated parameter by its name, (messages,).
    """

    phases: dict[str, Phase]
    time: Array
    error: Array
    estimate_time: Array
    estimates: dict[str, Array]

    def during(self, name: str) -> Mask:
        """Return which control cycles belong to the phase called `name`."""
        phase = self.phases[name]
        return (self.time >= phase.start) & (self.time <= phase.end)

    def rms_rad(self, name: str) -> float:
        """Return the RMS tracking error of a phase, over all joints."""
        return float(rms(self.error[self.during(name)]))


def read_recording(bag: Path, robot: Robot, phases: list[Phase]) -> Recording:
    """Read the demo's bag, and pair each joint state with the reference of the same stamp."""
    state_time, position = _read_positions(bag, "/" + robot.profile.topics.states.lstrip("/"))
    target_time, target = _read_positions(bag, "/armtrim/reference")
    time, state_rows, target_rows = np.intersect1d(state_time, target_time, return_indices=True)
    estimate_time, estimates = _read_positions(bag, "/armtrim/estimates")
    return Recording(
        phases={phase.name: phase for phase in phases},
        time=time,
        error=robot.limits.difference(target[target_rows], position[state_rows]),
        estimate_time=estimate_time,
        estimates=dict(zip(names_of(robot), estimates.T, strict=True)),
    )


def _read_positions(bag: Path, topic: str) -> tuple[Array, Array]:
    """Return the stamps and `position` of a JointState topic. Our nodes keep one joint order."""
    stamps = []
    positions = []
    with AnyReader([bag]) as reader:
        connections = [each for each in reader.connections if each.topic == topic]
        for connection, _, content in reader.messages(connections):
            message: Any = reader.deserialize(content, connection.msgtype)
            stamps.append(message.header.stamp.sec + message.header.stamp.nanosec / 1e9)
            positions.append(message.position)
    return np.array(stamps), np.array(positions)
