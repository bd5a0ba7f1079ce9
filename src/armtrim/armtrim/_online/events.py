"""What the estimator has to tell: collisions, and changes of payload or friction."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armtrim._arrays import Array
from armtrim._online.contact import ContactDetector
from armtrim._online.priors import rated_payload
from armtrim._online.tracker import Change
from armtrim._robot.robot import Robot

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
