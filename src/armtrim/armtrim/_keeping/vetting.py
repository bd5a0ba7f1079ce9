"""What a version must be, to replace another on a running arm. It may come from anywhere."""

from collections.abc import Mapping
from operator import attrgetter

import numpy as np
import onnx

from armtrim._arrays import Array, rms
from armtrim._errors import located
from armtrim._model.labels import unit_of
from armtrim._model.physics import TorqueModel, torque_scale
from armtrim._model.policy import residual_limit
from armtrim._model.servo import Servos, servo_basis
from armtrim._model.version import Version, require_fit
from armtrim._model.version_files import POLICY_FILE, decode
from armtrim._motion import Motion
from armtrim._robot.robot import Robot

MAX_CHANGE_SHARE = 0.5  # of the torque limit: room for a full payload and for years of wear
MAX_WIDTH = 512
_PROBES = 64


class Vetting:
    """Everything is held against the version that the node started with, so nothing can creep."""

    def __init__(self, robot: Robot, start: Version, hardware: bool) -> None:
        self._robot, self._hardware = robot, hardware
        self._structure = _structure(start.policy.content)
        random, limits = np.random.default_rng(0), robot._limits
        low, high = np.maximum(limits.lower, -np.pi), np.minimum(limits.upper, np.pi)
        shares = random.random((3, _PROBES, len(robot.joints)))
        speed = np.minimum(limits.velocity, 1.0) * (2 * shares[1] - 1)
        time = np.arange(float(_PROBES))
        self._probe = Motion(time, low + shares[0] * (high - low), speed, 2 * shares[2] - 1)
        self._start, self._torque = start, self._torque_of(start)

    def read(self, files: Mapping[str, bytes], source: object) -> Version:
        """A version of this arm. Its ONNX graph is known before the runtime is given it."""
        if self._structure is None or _structure(files[POLICY_FILE]) != self._structure:
            raise located(source, None, "its policy has another graph than the running one")
        version = decode(files, source)
        require_fit(version, self._robot, source)
        return version

    def admit(self, files: Mapping[str, bytes], source: object) -> Version:
        """As `read`, for a version that is to drive the arm."""
        version = self.read(files, source)
        self.require_real(version, source)
        labels, limit = version.policy.labels, residual_limit(self._robot)
        if labels.unit == unit_of(self._robot) and (np.array(labels.bound) > 1.001 * limit).any():
            raise located(source, None, "its policy has a wider bound than this arm allows")
        for part in ("actuators.coupling", "actuators.springs", "servo_integrals"):
            # The estimates do not carry these.
            ours, theirs = (attrgetter(part)(v.physics) for v in (self._start, version))
            if not np.array_equal(ours, theirs):
                name = part.split(".")[-1].replace("_", " ")
                raise located(source, None, f"it has other {name} than the running one")
        with np.errstate(all="ignore"):
            self._require_small_offset(version, source)
            change = np.abs(self._torque_of(version) - self._torque).max(axis=0)
        for joint in np.flatnonzero(~(change <= MAX_CHANGE_SHARE * torque_scale(self._robot))):
            cause = f"it would change {version.joints[joint]}'s torque by {change[joint]:.3g} N m"
            raise located(source, None, f"{cause}, over {MAX_CHANGE_SHARE:.0%} of its limit")
        return version

    def require_real(self, version: Version, source: object) -> None:
        if self._hardware and version.arm == "simulated":
            raise located(source, None, "was learned on a simulated arm; it cannot drive hardware")

    def _require_small_offset(self, version: Version, source: object) -> None:
        """At a crawl: at speed, a servo's lag alone may rightly use the whole offset."""
        robot, probe = self._robot, self._probe
        if unit_of(robot) != "rad":
            return
        new, old = (v.physics.servos or Servos.nominal(robot) for v in (version, self._start))
        crawl = (0.1 * probe.velocity, 0.1 * probe.acceleration)
        basis = servo_basis(*crawl, self._torque, robot._limits.torque)
        change = rms((basis * (new.coefficients - old.coefficients)).sum(axis=-1), axis=0)
        for joint in np.flatnonzero(~(change <= MAX_CHANGE_SHARE * residual_limit(robot))):
            cause = f"it would change {version.joints[joint]}'s offset by {change[joint]:.3g} rad"
            raise located(source, None, f"{cause}, over {MAX_CHANGE_SHARE:.0%} of its limit")

    def _torque_of(self, version: Version) -> Array:
        physics = version.physics
        model = TorqueModel(self._robot, physics.loaded(self._robot))
        return model.torque(self._probe, physics.actuators)


def _structure(content: bytes) -> bytes | None:
    """The operations, without the weights. None if those are not small arrays held in the file."""
    try:
        model = onnx.load_from_string(content)
    except Exception:  # protobuf's errors differ by backend
        return None
    for tensor in model.graph.initializer:
        if tensor.data_location or len(tensor.dims) > 2 or max(tensor.dims, default=0) > MAX_WIDTH:
            return None
    names = " ".join(sorted(str(tensor.name) for tensor in model.graph.initializer))
    parts = (*model.graph.node, *model.graph.sparse_initializer, *model.functions)
    return repr([names, *(part.SerializeToString() for part in parts)]).encode()
