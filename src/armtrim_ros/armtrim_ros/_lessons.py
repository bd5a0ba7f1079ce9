"""The messages that carry what the estimator and the trainer have learned."""

import io
import math
import zipfile
from array import array

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import UInt8MultiArray

from armtrim._errors import InputError
from armtrim._model.physics import Physics
from armtrim._model.policy import Policy
from armtrim._model.shelf import MAX_FILE_BYTES
from armtrim._model.version import POLICY_FILE, RECORD_FILE, Version, decode, encode, require_fit
from armtrim._online.estimates import names_of, values_of, with_values
from armtrim._robot.robot import Robot
from armtrim_ros._messages import NameOrder, seconds, stamp_at

_EFFECTIVE_FILE = "effective_s"


class EstimateMessages:
    """The whole physical model as named numbers, in `position`. The stamp says from when."""

    def __init__(self, robot: Robot, version: Version) -> None:
        self._names, self._physics = NameOrder(names_of(robot)), version.physics
        self._values = values_of(version.physics)

    def write(self, effective_s: float, physics: Physics) -> JointState:
        return self._names.write(stamp_at(effective_s), position=values_of(physics))

    def read(self, message: JointState) -> tuple[float, Physics]:
        """Unchanged estimates come back as the same object, so that nothing cross-fades."""
        values = self._names.read(message, "position")
        if not np.array_equal(values, self._values):
            self._physics, self._values = with_values(self._physics, values), values
        return seconds(message.header.stamp), self._physics


def write_model(effective_s: float, version: Version) -> UInt8MultiArray:
    """A ZIP of the version's files, and of the time from which it is in force."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {**encode(version), _EFFECTIVE_FILE: repr(effective_s).encode()}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return UInt8MultiArray(data=array("B", content.getvalue()))


class PolicyReader:
    def __init__(self, robot: Robot, version: Version) -> None:
        self._robot, self._policy = robot, version.policy

    def read(self, message: UInt8MultiArray) -> tuple[float, Policy]:
        """An unchanged policy comes back as the same object, so that nothing cross-fades."""
        try:
            with zipfile.ZipFile(io.BytesIO(message.data)) as archive:
                names = (RECORD_FILE, POLICY_FILE, _EFFECTIVE_FILE)
                files = {name: archive.open(name).read(MAX_FILE_BYTES) for name in names}
            effective_s = float(files[_EFFECTIVE_FILE])
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise InputError(f"is not a model version: {error}") from None
        if not math.isfinite(effective_s):
            raise InputError("its time is not finite")
        if files[POLICY_FILE] != self._policy.content:
            version = decode(files, "the message")
            require_fit(version, self._robot, "the message")
            self._policy = version.policy
        return effective_s, self._policy
