"""Follows an arm's physical parameters while it works, and watches for collisions and wear."""

import contextlib
import copy
from collections import deque
from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.estimation.blocks import Block, BlockCutter, Sample, Source
from armtrim.estimation.collision import ContactDetector
from armtrim.estimation.events import EventLog
from armtrim.estimation.parameters import (
    PAYLOAD_NAMES,
    ServoTerms,
    TorqueTerms,
    names_of,
    values_of,
)
from armtrim.estimation.priors import (
    identified,
    knows_friction,
    rated_payload,
    with_unidentified_error,
)
from armtrim.estimation.stated_load import (
    LOAD_TOLERANCE,
    TRANSFER_AFTER_S,
    TRANSFER_BEFORE_S,
    Tare,
    has_one_load,
)
from armtrim.estimation.wear import Wear, find_wear, reference_friction, when_new
from armtrim.model.dynamics import Physics
from armtrim.model.payload import StatedLoad, carrying
from armtrim.model.policy import Policy, unit_of
from armtrim.model.version import Version, has_link_side_sensors
from armtrim.robot.robot import Robot
from armtrim.timing import ESTIMATES, Schedule

LOST = "the model does not explain the arm: check the sensors and their units, or identify again"
SETTLED_S = 10.0  # of motion, before the estimates are compared with the new arm's
_REMEMBERED_ESTIMATES = 3600
_DetectorModel = tuple[Physics, Policy, Array]  # the arguments of `ContactDetector.use`


class Estimator:
    """Takes one sample in each control cycle, and gives new estimates twice a second.

    Versions and estimates are as they are stored, so they include the friction that the robot
    compensates itself.

    Args:
        robot: The arm.
        version: The version that is in force at first.
        source: The signal that stands for the torque.
        cycle_s: The time between samples, if it is not the profile's.
        servos: Whether the commands are positions, if the profile does not say.

    Attributes:
        adapt: If False, it learns nothing and keeps reporting the present estimates.
        versions: The version that is in force at each time. The caller adds promotions to it.
        stated: The load that a program has stated. The caller adds to it.
        physics: The present estimates, without that load.
        motion_s: How much motion it has learned from.
        contact: The collision detector.
        events: The latest collisions and sudden changes.
    """

    def __init__(
        self,
        robot: Robot,
        version: Version,
        source: Source = "command",
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        self.adapt = True
        self.versions = Schedule(version)
        self.stated = StatedLoad()
        self.events = EventLog(robot, version.physics.payload[0])
        self._robot = robot
        self._source = source
        self._takes_positions = unit_of(robot) == "rad" if servos is None else servos
        self._cutter = BlockCutter(robot, source, cycle_s)
        self._own_estimates: deque[int] = deque(maxlen=_REMEMBERED_ESTIMATES)  # their hashes
        self._payload_weighed = False
        # Learning leaves each new model here, and the detector takes it between two samples.
        self._detectors_model: _DetectorModel | None = None
        self._detectors_load: Array | None = None
        self._tare = Tare(robot, version.physics.payload, self.stated.at(0.0))
        self._restart(version, version.physics)
        self._latest_model: _DetectorModel = (self.physics, version.policy, rated_payload(robot))

    def observe(self, sample: Sample) -> tuple[float, Physics] | None:
        """Take a sample. Once in each period, return when the estimates take effect, and them."""
        return self.learn(sample, self.detect(sample))

    def detect(self, sample: Sample) -> ContactDetector | None:
        """Do the quick half of `observe`. Return a copy of the detector, if it was renewed.

        This may run ahead of `learn`, on another thread. It uses the latest estimates there are.
        """
        model = self._latest_model
        detector = self.contact
        load = self.stated.at(sample.time).load
        if model is not self._detectors_model or load is not self._detectors_load:
            self._detectors_model = model
            self._detectors_load = load
            physics, policy, payload_deviation = model
            detector.use(carrying(physics, load), policy, payload_deviation)
        nearby = self.stated.during(sample.time - TRANSFER_AFTER_S, sample.time + TRANSFER_BEFORE_S)
        doubtful = LOAD_TOLERANCE * load
        if len(nearby) > 1:
            changes = [statement.load - load for statement in nearby]
            doubtful = (1 + LOAD_TOLERANCE) * max(changes, key=lambda change: abs(change[0]))
        detector.doubtful_load = doubtful
        return copy.copy(detector) if detector.observe(sample) else None

    def learn(
        self, sample: Sample, detected: ContactDetector | None
    ) -> tuple[float, Physics] | None:
        """Do the slow half of `observe`, given what `detect` returned for the same sample."""
        if detected is not None:
            self.events.record_contact(sample.time, detected)
        if self._tare.take(self.stated.at(sample.time), self.physics.payload):
            self._set_payload(self._tare.payload)
        if not self._cutter.add(sample):
            return None
        version = self.versions.at(sample.time)
        if version is not self._version:
            self._adopt(version)
        block = self._cutter.cut(self.physics.actuators) if self.adapt else None
        if block is not None and has_one_load(self.stated, block):
            # A block that makes the fit singular teaches nothing.
            with contextlib.suppress(np.linalg.LinAlgError):
                self._learn(block, sample.time)
        return ESTIMATES.effective(sample.time), self.physics

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each estimate that the arm's signals show, by name."""
        deviations = {}
        for learner in self._learners:
            deviations.update(learner.deviations)
        return deviations

    @property
    def summary(self) -> dict[str, float]:
        """The estimates that the signals show, and each motor's friction at one speed and load."""
        values = dict(zip(names_of(self._robot), values_of(self.physics).tolist(), strict=True))
        summary = {name: values[name] for name in self.deviations}
        if self._torque_terms in self._learners:
            friction = reference_friction(self._robot, self.physics)
            for joint, friction_nm in zip(self._robot.joints, friction.tolist(), strict=True):
                summary[f"{joint}.friction_nm"] = friction_nm
        return summary

    @property
    def lost(self) -> bool:
        """Whether nothing has explained the arm for a long while."""
        return any(learner.filter.lost for learner in self._learners)

    @property
    def misstated(self) -> str:
        """A sentence if the stated load is not what it weighs, and otherwise an empty string."""
        return self._tare.warning

    @property
    def wear(self) -> list[Wear]:
        """Where friction or backlash has risen far above that of the new arm."""
        if self._when_new is None or self.motion_s < SETTLED_S:
            return []
        return find_wear(self._robot, self._when_new, self.physics)

    @property
    def warnings(self) -> list[str]:
        """`lost`, `misstated` and `wear`, as lines for people to read."""
        warnings = [LOST] if self.lost else []
        if self.misstated:
            warnings.append(self.misstated)
        return warnings + [wear.text for wear in self.wear]

    def _restart(self, version: Version, physics: Physics) -> None:
        """Forget what was learned, and start again from `physics`."""
        robot = self._robot
        # Commands must also overcome whatever friction the effort did not show.
        friction_hidden = self._source == "command" and (
            has_link_side_sensors(robot)
            or (identified(physics) and not knows_friction(robot, physics))
        )
        self.physics = with_unidentified_error(robot, physics) if friction_hidden else physics
        self.contact = ContactDetector(robot, self.physics, version.policy, self._source)
        self.motion_s = 0.0
        self._version = version
        self._when_new = when_new(robot, version)
        self._torque_terms = TorqueTerms(robot, self.physics, self._source, not friction_hidden)
        self._servo_terms: ServoTerms | None = None
        self._learners: list[TorqueTerms | ServoTerms] = []  # those that the last block could feed

    def _set_payload(self, payload: Array) -> None:
        self.physics = replace(self.physics, payload=payload)
        self._own_estimates.append(_hash_of(self.physics))
        self._torque_terms.filter.set_payload(payload)
        if self._servo_terms is not None:
            self._servo_terms.filter.set_payload(payload)
        self.events.set_payload(float(payload[0]))
        self._latest_model = (self.physics, *self._latest_model[1:])

    def _adopt(self, version: Version) -> None:
        """Go on under another version.

        One that was made from our own estimates changes only the policy. Any other physics makes
        the estimator start again.
        """
        physics = version.physics
        key = _hash_of(physics)
        if key in self._own_estimates:
            # Forget it and the older ones, so that a rollback to any of them starts again.
            while self._own_estimates.popleft() != key:
                pass
        elif key != _hash_of(self._version.physics):
            # A part that is in the gripper stays there, whichever version is active.
            if self._payload_weighed and np.array_equal(physics.inertias, self.physics.inertias):
                physics = replace(physics, payload=self.physics.payload)
            self._restart(version, physics)
        self._version = version
        self._when_new = when_new(self._robot, version)
        self._latest_model = (self.physics, version.policy, self._payload_deviation())

    def _learn(self, block: Block, time: float) -> None:
        before = self.physics
        policy = self._version.policy
        self._choose_learners(block)
        first_change = None
        for learner in self._learners:
            loaded = carrying(self.physics, self.stated.at(time).load)
            learned, change = learner.learn(block, loaded, policy)
            # A filter's own payload never includes the stated load.
            if learned.payload is not loaded.payload:
                self.physics = learned
            elif learned is not loaded:
                self.physics = replace(learned, payload=self.physics.payload)
            first_change = first_change or change
        payload_deviation = self._payload_deviation()
        self._latest_model = (self.physics, policy, payload_deviation)
        if self.physics is before:
            return
        self.motion_s += float(block.weight_s.sum(axis=0).max())
        self._payload_weighed = True
        self._own_estimates.append(_hash_of(self.physics))
        mass_kg = float(self.physics.payload[0])
        self.events.record_estimate(time, first_change, mass_kg, payload_deviation[0])
        jumped = first_change is not None and "payload" in first_change.causes
        self._tare.observe(self.physics.payload, payload_deviation[0], jumped)

    def _choose_learners(self, block: Block) -> None:
        """Use the torque if the block has one, and the servos once there are position commands."""
        has_torque = self._source == "command" or bool(np.isfinite(block.effort).all())
        if self._takes_positions and self._servo_terms is None and np.isfinite(block.command).all():
            self._servo_terms = ServoTerms(self._robot, self.physics, weighs_payload=not has_torque)
        self._learners = []
        if has_torque:
            self._learners.append(self._torque_terms)
        if self._servo_terms is not None:
            self._learners.append(self._servo_terms)

    def _payload_deviation(self) -> Array:
        deviations = {**self._torque_terms.deviations, **self.deviations}
        return np.array([deviations[name] for name in PAYLOAD_NAMES])


def _hash_of(physics: Physics) -> int:
    return hash(tuple(values_of(physics).tolist()))
