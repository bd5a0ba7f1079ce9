"""The message that carries a model version."""

import io
import math
import zipfile
from array import array

from std_msgs.msg import UInt8MultiArray

from armtrim._errors import InputError
from armtrim._model.policy import Policy
from armtrim._model.shelf import MAX_FILE_BYTES
from armtrim._model.version import POLICY_FILE, RECORD_FILE, Version, decode, encode, require_fit
from armtrim._robot.robot import Robot

_EFFECTIVE_FILE = "effective_s"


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
