"""The estimator's record of collisions, and of sudden changes of payload or friction."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armtrim.estimation.collision import ContactDetector
from armtrim.estimation.kalman import Change
from armtrim.estimation.priors import rated_payload
from armtrim.robot.robot import Robot

MAX_EVENTS = 200
SETTLING_S = 8.0  # A new payload's estimate is refined for this long without a new event.
SMALLEST_PAYLOAD_CHANGE = 0.05  # as a fraction of the rated payload
_DETECTOR_LAG_S = 0.6  # The detector and the filter may notice one change up to a block apart.


@dataclass(frozen=True)
class Event:
    """Something that happened to the arm, with a line of text for people to read."""

    kind: Literal["collision", "payload", "friction"]
    start_s: float
    end_s: float
    text: str


class EventLog:
    """Turns what the contact detector and the filter find into events.

    Attributes:
        latest: The events, oldest first.
    """

    def __init__(self, robot: Robot, payload_kg: float) -> None:
        self.latest: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._joints = robot.joints
        self._smallest_change_kg = SMALLEST_PAYLOAD_CHANGE * rated_payload(robot)[0]
        self._payload_kg = payload_kg
        self._payload_event_s: float | None = None
        self._change_s: float | None = None
        self._collision: Event | None = None  # the one that is still going on
        self._peak_ratio = 0.0

    def record_contact(self, time: float, detector: ContactDetector) -> None:
        """Begin, extend or end a collision. Its text names the hardest moment."""
        if not detector.touching:
            self._collision = None
            self._peak_ratio = 0.0
            return
        if self._collision is None and _is_within(_DETECTOR_LAG_S, self._change_s, time):
            return
        event = self._collision or Event("collision", time, time, "")
        ratio = np.abs(detector.external) / detector.threshold
        if ratio.max() > self._peak_ratio:
            self._peak_ratio = float(ratio.max())
            joint = int(ratio.argmax())
            text = f"collision: {abs(detector.external[joint]):.3g} N m on {self._joints[joint]}"
            event = replace(event, text=text)
        if ratio.max() > 1:
            event = replace(event, end_s=time)
        if self._collision is not None and self._collision in self.latest:
            self.latest.remove(self._collision)
        self._collision = event
        self.latest.append(event)

    def record_estimate(
        self, time: float, change: Change | None, mass_kg: float, mass_deviation_kg: float
    ) -> None:
        """Record what a new estimate says about the payload's mass and the joints' friction."""
        since_s = time
        causes: tuple[str, ...] = ()
        if change is not None:
            since_s = change.since_s
            causes = change.causes
            self._change_s = time
            self._drop_collisions_since(since_s)
        if "joints" in causes:
            self.latest.append(Event("friction", since_s, time, "the joints' friction changed"))
        if "payload" not in causes and _is_within(SETTLING_S, self._payload_event_s, time):
            self._payload_kg = mass_kg
        elif abs(mass_kg - self._payload_kg) > max(4 * mass_deviation_kg, self._smallest_change_kg):
            text = f"the payload changed from {self._payload_kg:.2f} to {mass_kg:.2f} kg"
            self.latest.append(Event("payload", since_s, time, text))
            self._payload_kg = mass_kg
            self._payload_event_s = time

    def set_payload(self, mass_kg: float) -> None:
        """Take a mass that a statement has put into force, which is no event."""
        self._payload_kg = mass_kg

    def _drop_collisions_since(self, since_s: float) -> None:
        """What looked like a collision has turned out to be a change of the arm."""
        kept = [
            event for event in self.latest if event.kind != "collision" or event.end_s < since_s
        ]
        self.latest = deque(kept, MAX_EVENTS)
        self._collision = None


def _is_within(duration_s: float, start_s: float | None, time: float) -> bool:
    return start_s is not None and time < start_s + duration_s
