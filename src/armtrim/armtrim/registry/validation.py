"""Decides whether a version, which may come from anywhere, can replace another on a running arm."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.errors import error_at
from armtrim.model.dynamics import TorqueModel, torque_scale
from armtrim.model.onnx_graph import has_known_graph
from armtrim.model.policy import residual_limit, unit_of
from armtrim.model.servo import Servos
from armtrim.model.version import POLICY_FILE, Version, decode, encode, require_fit
from armtrim.registry.bundle import SOURCE, ModelBundle, checksum
from armtrim.registry.gate import judge_version, probe_states
from armtrim.robot.robot import Robot

MAX_CHANGE = 0.5  # as a fraction of the limit. It leaves room for a full payload and years of wear.


class VersionValidator:
    """Refuses, with an `InputError`, a version that is not safe to fade in.

    Every version is compared with the one that the node started with, so that many small changes
    cannot add up to a large one.

    Args:
        robot: The arm.
        start: The version that the node started with.
        hardware: Whether the node drives a real arm.
    """

    def __init__(self, robot: Robot, start: Version, hardware: bool) -> None:
        self._robot = robot
        self._start = start
        self._hardware = hardware
        self._probe = probe_states(robot)
        self._start_torque = self._probe_torque(start)

    def read(self, files: Mapping[str, bytes], source: object) -> Version:
        """Decode a version of this arm. Its ONNX graph is checked before the runtime sees it."""
        self._require_known_graph(files[POLICY_FILE], source)
        version = decode(files, source)
        require_fit(version, self._robot, source)
        return version

    def admit(self, files: Mapping[str, bytes], source: object) -> Version:
        """Decode a version that is to drive the arm."""
        version = self.read(files, source)
        self._require_safe(version, source)
        return version

    def admit_candidate(self, bundle: ModelBundle, in_force: Version, simulated: bool) -> Version:
        """Decode a trainer's candidate. On a `simulated` arm, it is marked as a simulated arm's."""
        if bundle.manifest.base != checksum(encode(in_force)):
            raise error_at(SOURCE, None, "was judged against a version that is no longer in force")
        version = self.admit(bundle.files, SOURCE)
        result = judge_version(self._robot, version.physics, in_force.physics)
        if not result.passed:
            raise error_at(SOURCE, None, result.reason)
        if simulated:
            return replace(version, arm="simulated")
        if version.arm == "simulated" and in_force.arm != "simulated":
            raise error_at(SOURCE, None, "was learned on a simulated arm, and this one is real")
        return version

    def validate(self, version: Version, source: object) -> None:
        """Apply the checks of `admit` to a version that is already loaded."""
        self._require_known_graph(version.policy.content, source)
        require_fit(version, self._robot, source)
        self._require_safe(version, source)

    def require_real(self, version: Version, source: object) -> None:
        """Refuse a simulated arm's version on hardware."""
        if self._hardware and version.arm == "simulated":
            raise error_at(source, None, "was learned on a simulated arm; it cannot drive hardware")

    def _require_known_graph(self, policy: bytes, source: object) -> None:
        if not has_known_graph(policy):
            raise error_at(source, None, "its policy has another graph than armtrim's own")

    def _require_safe(self, version: Version, source: object) -> None:
        self.require_real(version, source)
        labels = version.policy.labels
        limit = residual_limit(self._robot)
        if labels.unit == unit_of(self._robot) and (np.array(labels.bound) > 1.001 * limit).any():
            raise error_at(source, None, "its policy has a wider bound than this arm allows")
        self._require_same_transmission(version, source)
        with np.errstate(all="ignore"):
            if unit_of(self._robot) == "rad":
                self._require_small(self._offset_change(version), limit, "offset", "rad", source)
            change = np.abs(self._probe_torque(version) - self._start_torque).max(axis=0)
            self._require_small(change, torque_scale(self._robot), "torque", "N m", source)

    def _require_same_transmission(self, version: Version, source: object) -> None:
        """These parts reach the controller only at its start, as the estimates do not hold them."""
        old = self._start.physics
        new = version.physics
        if not _equal(old.actuators.coupling, new.actuators.coupling):
            raise error_at(source, None, "it has other coupling than the running one")
        if not _equal(old.actuators.springs, new.actuators.springs):
            raise error_at(source, None, "it has other springs than the running one")
        if not _equal(old.servo_integrals, new.servo_integrals):
            raise error_at(source, None, "it has other servo integrals than the running one")

    def _require_small(
        self, change: Array, limit: Array, quantity: str, unit: str, source: object
    ) -> None:
        for joint, size, allowed in zip(
            self._robot.joints, change, MAX_CHANGE * limit, strict=True
        ):
            if not size <= allowed:  # This also refuses NaN.
                cause = f"it would change {joint}'s {quantity} by {size:.3g} {unit}"
                raise error_at(source, None, f"{cause}, over {MAX_CHANGE:.0%} of its limit")

    def _offset_change(self, version: Version) -> Array:
        """Compare at a crawl, since at speed a servo's lag may rightly use the whole offset."""
        nominal = Servos.nominal(self._robot)
        old = self._start.physics.servos or nominal
        new = version.physics.servos or nominal
        velocity = 0.1 * self._probe.velocity
        acceleration = 0.1 * self._probe.acceleration
        signals = (velocity, acceleration, self._start_torque, self._robot.limits.torque)
        return rms(new.lead(*signals) - old.lead(*signals), axis=0)

    def _probe_torque(self, version: Version) -> Array:
        model = TorqueModel(self._robot, version.physics.loaded(self._robot))
        return model.torque(self._probe, version.physics.actuators)


def _equal(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)
