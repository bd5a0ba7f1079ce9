"""A model version as bytes for the network: an uncompressed ZIP of its files and a note."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Literal

import numpy as np
import onnx
from pydantic import BaseModel, ConfigDict, Field

from armtrim.arrays import Array, rms
from armtrim.documents import parse_versioned
from armtrim.errors import error_at
from armtrim.files import MEGABYTE
from armtrim.model.dynamics import TorqueModel, torque_scale
from armtrim.model.policy import residual_limit, unit_of
from armtrim.model.servo import Servos, servo_basis
from armtrim.model.version import POLICY_FILE, RECORD_FILE, Version, decode, require_fit
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

MAX_PARCEL_BYTES = 4 * MEGABYTE  # a version takes about 0.4
SOURCE = "the message"
_NOTE_FILE, _FILES = "note.json", (RECORD_FILE, POLICY_FILE)
Text = Annotated[str, Field(max_length=500)]


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    effective_s: float = Field(ge=0)  # from when it counts; 0 for at once
    checksum: Text = ""  # of the files; empty without any
    base: Text = ""  # the checksum of the version that a candidate was judged against
    mode: Text = ""  # that the trainer was started in: it decides which torque it explains
    reason: Text = ""
    evidence: dict[Text, float] = Field(default={}, max_length=200)


@dataclass(frozen=True)
class ModelBundle:
    note: Manifest
    files: Mapping[str, bytes]


def checksum(files: Mapping[str, bytes]) -> str:
    digests = b"".join(hashlib.sha256(files[name]).digest() for name in sorted(files))
    return hashlib.sha256(digests).hexdigest() if files else ""


def pack(note: Manifest, files: Mapping[str, bytes]) -> bytes:
    text = note.model_copy(update={"checksum": checksum(files)}).model_dump_json()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {_NOTE_FILE: text.encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def unpack(content: bytes) -> ModelBundle:
    if len(content) > MAX_PARCEL_BYTES:
        limit = MAX_PARCEL_BYTES // MEGABYTE
        raise error_at(SOURCE, None, f"is larger than the limit of {limit} MB")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = archive.infolist()
            if [entry.filename for entry in entries] not in ([_NOTE_FILE], [_NOTE_FILE, *_FILES]):
                raise ValueError("it holds other files")
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise ValueError("it is compressed")  # and could unpack to any size
            files = {entry.filename: archive.read(entry) for entry in entries}
    except Exception as error:  # zipfile raises whatever bad bytes lead it to
        raise error_at(SOURCE, None, f"is not a model version: {error!s:.200}") from None
    note = parse_versioned(Manifest, files.pop(_NOTE_FILE), SOURCE)
    if checksum(files) != note.checksum:
        raise error_at(SOURCE, None, "is damaged: its checksum is not its note's")
    return ModelBundle(note, files)


# MERGED: What a version must be, to replace another on a running arm. It may come from anywhere.

MAX_CHANGE_SHARE = 0.5  # of the torque limit: room for a full payload and for years of wear
MAX_WIDTH = 512
_PROBES = 64


class VersionValidator:
    """Everything is held against the version that the node started with, so nothing can creep."""

    def __init__(self, robot: Robot, start: Version, hardware: bool) -> None:
        self._robot, self._hardware = robot, hardware
        self._structure = _structure(start.policy.content)
        random, limits = np.random.default_rng(0), robot.limits
        low, high = np.maximum(limits.lower, -np.pi), np.minimum(limits.upper, np.pi)
        shares = random.random((3, _PROBES, len(robot.joints)))
        speed = np.minimum(limits.velocity, 1.0) * (2 * shares[1] - 1)
        time = np.arange(float(_PROBES))
        self._probe = Motion(time, low + shares[0] * (high - low), speed, 2 * shares[2] - 1)
        self._start, self._torque = start, self._torque_of(start)

    def read(self, files: Mapping[str, bytes], source: object) -> Version:
        """A version of this arm. Its ONNX graph is known before the runtime is given it."""
        if self._structure is None or _structure(files[POLICY_FILE]) != self._structure:
            raise error_at(source, None, "its policy has another graph than the running one")
        version = decode(files, source)
        require_fit(version, self._robot, source)
        return version

    def admit(self, files: Mapping[str, bytes], source: object) -> Version:
        """As `read`, for a version that is to drive the arm."""
        version = self.read(files, source)
        self.require_real(version, source)
        labels, limit = version.policy.labels, residual_limit(self._robot)
        if labels.unit == unit_of(self._robot) and (np.array(labels.bound) > 1.001 * limit).any():
            raise error_at(source, None, "its policy has a wider bound than this arm allows")
        for part in ("actuators.coupling", "actuators.springs", "servo_integrals"):
            # The estimates do not carry these.
            ours, theirs = (attrgetter(part)(v.physics) for v in (self._start, version))
            if not np.array_equal(ours, theirs):
                name = part.split(".")[-1].replace("_", " ")
                raise error_at(source, None, f"it has other {name} than the running one")
        with np.errstate(all="ignore"):
            self._require_small_offset(version, source)
            change = np.abs(self._torque_of(version) - self._torque).max(axis=0)
        for joint in np.flatnonzero(~(change <= MAX_CHANGE_SHARE * torque_scale(self._robot))):
            cause = f"it would change {version.joints[joint]}'s torque by {change[joint]:.3g} N m"
            raise error_at(source, None, f"{cause}, over {MAX_CHANGE_SHARE:.0%} of its limit")
        return version

    def require_real(self, version: Version, source: object) -> None:
        if self._hardware and version.arm == "simulated":
            raise error_at(source, None, "was learned on a simulated arm; it cannot drive hardware")

    def _require_small_offset(self, version: Version, source: object) -> None:
        """At a crawl: at speed, a servo's lag alone may rightly use the whole offset."""
        robot, probe = self._robot, self._probe
        if unit_of(robot) != "rad":
            return
        new, old = (v.physics.servos or Servos.nominal(robot) for v in (version, self._start))
        crawl = (0.1 * probe.velocity, 0.1 * probe.acceleration)
        basis = servo_basis(*crawl, self._torque, robot.limits.torque)
        change = rms((basis * (new.coefficients - old.coefficients)).sum(axis=-1), axis=0)
        for joint in np.flatnonzero(~(change <= MAX_CHANGE_SHARE * residual_limit(robot))):
            cause = f"it would change {version.joints[joint]}'s offset by {change[joint]:.3g} rad"
            raise error_at(source, None, f"{cause}, over {MAX_CHANGE_SHARE:.0%} of its limit")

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
