"""The demo's bag, read back. Every figure that the demo shows comes from here."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rosbags.highlevel import AnyReader

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.parameters import names_of
from armtrim.robot.robot import Robot

PHASES = {
    "nominal": "feedback and the URDF alone",
    "trimmed": "with the identified model and DDPG",
    "worn": "friction +60 %, backlash x3",
    "learning": "other motions, learning online",
    "adapted": "the first motion again",
}
COMPARED = ("nominal", "trimmed", "worn", "adapted")


@dataclass(frozen=True)
class Phase:
    name: str
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class Recording:
    phases: dict[str, Phase]
    time: Array
    error: Array  # (T, n)
    estimate_time: Array
    estimates: dict[str, Array]  # by name, (E,) each

    def during(self, name: str) -> Mask:
        return (self.time >= self.phases[name].start) & (self.time <= self.phases[name].end)

    def rms_rad(self, name: str) -> float:
        return float(rms(self.error[self.during(name)]))


def read_recording(bag: Path, robot: Robot, phases: list[Phase]) -> Recording:
    time, position = _positions(bag, "/" + robot.profile.topics.states.lstrip("/"))
    target_time, target = _positions(bag, "/armtrim/reference")
    time, measured, commanded = np.intersect1d(time, target_time, return_indices=True)
    error = robot.limits.difference(target[commanded], position[measured])
    estimate_time, estimates = _positions(bag, "/armtrim/estimates")
    table = dict(zip(names_of(robot), estimates.T, strict=True))
    named = {phase.name: phase for phase in phases}
    return Recording(named, time, error, estimate_time, table)


def _positions(bag: Path, topic: str) -> tuple[Array, Array]:
    """Stamps and `position` of a JointState topic. Our nodes keep to the profile's order."""
    with AnyReader([bag]) as reader:
        rows = reader.messages([c for c in reader.connections if c.topic == topic])
        messages: list = [reader.deserialize(content, c.msgtype) for c, _, content in rows]
    stamps = [message.header.stamp.sec + message.header.stamp.nanosec / 1e9 for message in messages]
    return np.array(stamps), np.array([message.position for message in messages])
