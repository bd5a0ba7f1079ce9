"""Follows an arm's physical parameters while it works, and watches for collisions and wear."""

import contextlib
from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armtrim.arrays import Array
from armtrim.estimation.blocks import Block, BlockCutter, Sample, Source
from armtrim.estimation.collision import ContactDetector
from armtrim.estimation.kalman import Change
from armtrim.estimation.parameters import ServoTerms, TorqueTerms, names_of, values_of
from armtrim.estimation.priors import identified, knows_friction, rated_payload, unproven
from armtrim.estimation.wear import condition, maintenance_warnings, when_new
from armtrim.model.dynamics import Physics
from armtrim.model.policy import unit_of
from armtrim.model.rigid_body import PAYLOAD_TERMS
from armtrim.model.version import Version, link_side
from armtrim.robot.robot import Robot
from armtrim.timing import ESTIMATES, Schedule

# MERGED: What the estimator has to tell: collisions, and changes of payload or friction.

KEPT = 200
SETTLING_S = 8.0  # a new payload's estimate is refined for this long, without a new report
SMALLEST_SHARE = 0.05  # of the payloads to expect
_DETECTOR_LEAD_S = 0.6  # it may notice a change one block before the filter does


@dataclass(frozen=True)
class Event:
    kind: Literal["collision", "payload", "friction"]
    start_s: float
    end_s: float
    text: str


class Events:
    def __init__(self, robot: Robot, payload_kg: float) -> None:
        self.latest: deque[Event] = deque(maxlen=KEPT)
        self._joints, self._smallest_kg = robot.joints, SMALLEST_SHARE * rated_payload(robot)[0]
        self._payload_kg, self._settled_at = payload_kg, -np.inf
        self._open: Event | None = None
        self._peak = 0.0
        self._changed_at = -np.inf

    def contact(self, time: float, detector: ContactDetector) -> None:
        if not detector.touching:
            self._open, self._peak = None, 0.0
            return
        if self._open is None and time < self._changed_at + _DETECTOR_LEAD_S:
            return
        event = self._open or Event("collision", time, time, "")
        excess = np.abs(detector.external) / detector.threshold
        if excess.max() > self._peak:
            joint, self._peak = int(excess.argmax()), float(excess.max())
            text = f"collision: {abs(detector.external[joint]):.3g} N m on {self._joints[joint]}"
            event = replace(event, text=text)
        if self._open and self._open in self.latest:
            self.latest.remove(self._open)
        self._open = replace(event, end_s=time) if excess.max() > 1 else event
        self.latest.append(self._open)

    def estimate(self, time: float, change: Change | None, payload: Array, known_kg: float) -> None:
        """`known_kg` is the deviation of the payload's mass."""
        since_s, mass_kg = change.since_s if change else time, float(payload[0])
        if change:
            # What looked like a collision has now been explained.
            kept = [e for e in self.latest if e.kind != "collision" or e.end_s < since_s]
            self.latest, self._open, self._changed_at = deque(kept, KEPT), None, time
        if change and "joints" in change.causes:
            self.latest.append(Event("friction", since_s, time, "the joints' friction changed"))
        jumped = change is not None and "payload" in change.causes
        if time < self._settled_at and not jumped:
            self._payload_kg = mass_kg
        elif abs(mass_kg - self._payload_kg) > max(4 * known_kg, self._smallest_kg):
            text = f"the payload changed from {self._payload_kg:.2f} to {mass_kg:.2f} kg"
            self.latest.append(Event("payload", since_s, time, text))
            self._payload_kg, self._settled_at = mass_kg, time + SETTLING_S


LOST = "the model does not explain the arm: check the sensors and their units, or identify again"
SETTLED_S = 10.0  # of motion, before estimates are compared with the new arm's
_REMEMBERED_REPORTS = 3600


class Estimator:
    """Versions and estimates are as stored: with the friction that the robot itself supplies."""

    def __init__(
        self,
        robot: Robot,
        version: Version,
        source: Source = "command",
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        """`servos` says whether commands are positions, where the profile does not."""
        self.adapt = True  # False: keep reporting the present estimates
        self.versions = Schedule(version)
        self.events = Events(robot, version.physics.payload[0])
        self._robot, self._source = robot, source
        self._takes_positions = unit_of(robot) == "rad" if servos is None else servos
        self._cutter = BlockCutter(robot, source, cycle_s)
        self._reported: deque[int] = deque(maxlen=_REMEMBERED_REPORTS)
        self._weighed = False
        self._start(version, version.physics)

    def _start(self, version: Version, physics: Physics) -> None:
        robot, self._version = self._robot, version
        # Commands must also overcome whatever friction the effort did not show.
        hidden = link_side(robot) or (identified(physics) and not knows_friction(robot, physics))
        proven = not (hidden and self._source == "command")
        self.physics = physics if proven else unproven(robot, physics)
        self.contact = ContactDetector(robot, self.physics, version.policy, self._source)
        self.motion_s = 0.0  # that it has learned from
        self._torques = TorqueTerms(robot, self.physics, self._source, proven)
        self._servos: ServoTerms | None = None
        self._used: list[TorqueTerms | ServoTerms] = []
        self._new = when_new(robot, version)

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each estimate that the arm's signals show, by name."""
        return {name: size for terms in self._used for name, size in terms.deviations.items()}

    @property
    def summary(self) -> dict[str, float]:
        """Those estimates, and each motor's friction at one speed and load."""
        values = dict(zip(names_of(self._robot), values_of(self.physics).tolist(), strict=True))
        summary = {name: values[name] for name in self.deviations}
        if self._torques in self._used:
            names = (f"{joint}.friction_nm" for joint in self._robot.joints)
            summary.update(
                zip(names, condition(self._robot, self.physics)[:, 0].tolist(), strict=True)
            )
        return summary

    @property
    def lost(self) -> bool:
        return any(terms.tracker.lost for terms in self._used)

    @property
    def warnings(self) -> list[str]:
        if self._new is None or self.motion_s < SETTLED_S:
            return [LOST] * self.lost
        worn = maintenance_warnings(self._robot, self._new, condition(self._robot, self.physics))
        return [LOST] * self.lost + worn

    def observe(self, sample: Sample) -> tuple[float, Physics] | None:
        """Once in each period: the estimates, and the time at which they take effect."""
        if self.contact.observe(sample):
            self.events.contact(sample.time, self.contact)
        if not self._cutter.add(sample):
            return None
        if (version := self.versions.at(sample.time)) is not self._version:
            self._adopt(version)
        if self.adapt and (block := self._cutter.cut(self.physics.actuators)) is not None:
            with contextlib.suppress(np.linalg.LinAlgError):  # such a block teaches nothing
                self._learn(block, sample.time)
        return ESTIMATES.effective(sample.time), self.physics

    def _adopt(self, version: Version) -> None:
        """One made from our own estimates changes only the policy. Any other starts afresh."""
        if (mark := _mark(version.physics)) in self._reported:
            while self._reported.popleft() != mark:
                pass
        elif mark != _mark(self._version.physics):
            carried, same_links = (
                self.physics.payload,
                version.physics.inertias == self.physics.inertias,
            )
            # A part that is in the gripper stays there, whichever version is active.
            kept = self._weighed and same_links.all()
            self._start(
                version, replace(version.physics, payload=carried) if kept else version.physics
            )
        self._version, self._new = version, when_new(self._robot, version)
        self.contact.use(self.physics, version.policy, self._payload_deviation())

    def _learn(self, block: Block, time: float) -> None:
        before, policy = self.physics, self._version.policy
        has_torque = self._source == "command" or bool(np.isfinite(block.effort).all())
        if self._takes_positions and self._servos is None and np.isfinite(block.command).all():
            self._servos = ServoTerms(self._robot, before, weighs=not has_torque)
        present = (self._torques if has_torque else None, self._servos)
        self._used, changes = [terms for terms in present if terms], []
        for terms in self._used:
            self.physics, change = terms.learn(block, self.physics, policy)
            changes.append(change)
        self.contact.use(self.physics, policy, doubt := self._payload_deviation())
        if self.physics is not before:
            self.motion_s += float(block.weight_s.sum(axis=0).max())
            self._weighed = True
            self._reported.append(_mark(self.physics))
            change = next((change for change in changes if change), None)
            self.events.estimate(time, change, self.physics.payload, doubt[0])

    def _payload_deviation(self) -> Array:
        known = {**self._torques.deviations, **self.deviations}
        return np.array([known[f"payload.{term}"] for term in PAYLOAD_TERMS])


def _mark(physics: Physics) -> int:
    return hash(tuple(values_of(physics).tolist()))
