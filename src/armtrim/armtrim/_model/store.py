"""The model folder: every version of one arm's model, and which is active.

    model.json                  {"format": 1, "active": 2}
    versions/0001/version.json
    versions/0001/policy.onnx

A version is complete on disk before `model.json` names it, and is never changed or removed.
"""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from armtrim._errors import ArmtrimError, located
from armtrim._files import (
    MEGABYTE,
    expand_home,
    read_bytes,
    scratch_beside,
    shipped,
    write_atomically,
)
from armtrim._model.version import (
    FORMAT,
    POLICY_FILE,
    RECORD_FILE,
    Version,
    decode,
    encode,
    nominal_version,
    parse_versioned,
    require_fit,
)
from armtrim._robot.robot import Robot

INDEX_FILE = "model.json"
MAX_FILE_BYTES = 16 * MEGABYTE


class ModelFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expand_home(path)

    @staticmethod
    def for_reading(model: str | os.PathLike[str]) -> "ModelFolder":
        """A folder by path or, where no such path exists, a shipped model by name."""
        folder = ModelFolder(model)
        built_in = ModelFolder(shipped("models") / Path(model).name)
        by_name = os.fspath(model) == Path(model).name and not folder.path.exists()
        return built_in if by_name and built_in.exists() else folder

    def exists(self) -> bool:
        return (self.path / INDEX_FILE).exists()

    def active(self) -> Version:
        if not self.exists():
            cause = f"has no {INDEX_FILE}" if self.path.exists() else "does not exist"
            raise located(self.path, None, f"is not a model folder: it {cause}")
        folder = self._folder_of(self._active_number())
        files = {k: read_bytes(folder / k, MAX_FILE_BYTES) for k in (RECORD_FILE, POLICY_FILE)}
        return decode(files, folder)

    def active_for(self, robot: Robot) -> Version:
        version = self.active()
        require_fit(version, robot, self.path)
        return version

    def require_room_for(self, robot: Robot) -> None:
        """Refuse a folder that holds another arm's model, or something other than a model."""
        if self.exists():
            self.active_for(robot)
        elif self.path.is_file():
            raise located(self.path, None, "is a file; a model is a folder")
        elif any(e.name != "versions" and e.name[0] != "." for e in self.path.glob("*")):
            raise located(self.path, None, "holds other files; name a new folder for the model")

    def add(self, version: Version, *, activate: bool = True) -> int:
        """Store a version and return its number."""
        try:
            with self._locked():
                if self.exists():
                    self._active_number()  # never overwrite an index that this release cannot read
                names = (entry.name for entry in (self.path / "versions").iterdir())
                number = 1 + max((int(name) for name in names if name.isdecimal()), default=0)
                self._write(version, self._folder_of(number))
                if activate:
                    index = json.dumps({"format": FORMAT, "active": number}) + "\n"
                    write_atomically(self.path / INDEX_FILE, index)
        except OSError as error:
            raise ArmtrimError(f"{self.path}: cannot be written: {error.strerror}") from None
        return number

    def _active_number(self) -> int:
        index = self.path / INDEX_FILE
        number = parse_versioned(read_bytes(index, MEGABYTE), index).get("active")
        if type(number) is not int:
            raise located(index, None, f"'active' should be a version number, not {number!r}")
        return number

    def _folder_of(self, number: int) -> Path:
        return self.path / "versions" / f"{number:04d}"

    @staticmethod
    def _write(version: Version, folder: Path) -> None:
        scratch = scratch_beside(folder)
        try:
            for name, content in encode(version).items():
                write_atomically(scratch / name, content)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        (self.path / "versions").mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def load_version(robot: Robot, model: str | os.PathLike[str] | None) -> Version:
    """The active version of `model`, or the URDF alone when there is none."""
    return ModelFolder.for_reading(model).active_for(robot) if model else nominal_version(robot)
