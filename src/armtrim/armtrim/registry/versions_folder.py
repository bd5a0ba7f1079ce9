"""The `versions` folder of a model, in which each version appears whole and disappears whole."""

import hashlib
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from armtrim.documents import parse_versioned
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, read_bytes, scratch_beside, sync_folder, write_atomically
from armtrim.model.version import POLICY_FILE, RECORD_FILE, Version, decode
from armtrim.registry.index import Number, Record, timestamp, valid_unicode

ORIGIN_FILE = "origin.json"
MAX_FILE_BYTES = 16 * MEGABYTE

Evidence = Mapping[str, float | str]
_FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class SourceLog(Record):
    """A log that a version learned from. A bag's checksum covers its files in order of name."""

    name: str
    sha256: str | None


class Origin(Record):
    """Where a version came from. It is written once, beside the version's files.

    Attributes:
        made_at: When it was stored, in UTC.
        release: The release of armtrim that stored it.
        parent: The version that was active then.
        unattended: Whether online learning made it. Only such versions are pruned unasked.
        sources: The logs that it learned from.
        evidence: The scores that it was judged by.
        sha256: The checksum of each of its files.
    """

    format: Literal[1] = 1
    made_at: str
    release: str
    parent: Number | None
    unattended: bool
    sources: list[SourceLog]
    evidence: dict[str, float | str]
    sha256: dict[_FileName, str]


class VersionsFolder:
    """Reads and writes numbered versions. Only the holder of the store's lock may write."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def numbers(self) -> list[int]:
        """Return the numbers of the stored versions, in order."""
        try:
            names = [entry.name for entry in self.path.iterdir()]
        except OSError:
            return []
        numbers = []
        for name in names:
            is_number = name.isdecimal() and len(name) < 10 and int(name) > 0
            if is_number and name == self.folder_of(int(name)).name:
                numbers.append(int(name))
        return sorted(numbers)

    def folder_of(self, number: int) -> Path:
        """Return the folder that holds a version's files."""
        return self.path / f"{number:04d}"

    def origin(self, number: int) -> Origin | None:
        """Return where a version came from, or None for one that was put together by hand."""
        path = self.folder_of(number) / ORIGIN_FILE
        if not os.path.lexists(path):
            return None
        return parse_versioned(Origin, read_bytes(path, MEGABYTE), path)

    def is_unattended(self, number: int) -> bool:
        """Return whether a version is known to come from online learning."""
        try:
            origin = self.origin(number)
        except InputError:
            return False
        return origin is not None and origin.unattended

    def read(self, number: int) -> Version:
        """Return a version, or raise an `InputError` that names its damaged file."""
        folder = self.folder_of(number)
        origin = self.origin(number)
        checksums = origin.sha256 if origin else {}
        names = dict.fromkeys([RECORD_FILE, POLICY_FILE, *checksums])
        files = {name: read_bytes(folder / name, MAX_FILE_BYTES) for name in names}
        version = decode(files, folder)  # This comes first, since it can say where the damage is.
        for name, checksum in checksums.items():
            content = files[name]
            if name == RECORD_FILE:
                # Git, or a copy through Windows, may change a text file's line endings.
                content = content.replace(b"\r\n", b"\n")
            if hashlib.sha256(content).hexdigest() != checksum:
                cause = f"is damaged or was edited: it does not match the checksum in {ORIGIN_FILE}"
                raise error_at(folder / name, None, f"{cause} (delete that to keep an edit)")
        return version

    def write(self, number: int, files: Mapping[str, bytes], origin: Origin) -> None:
        """Write a version into a scratch folder, and then rename that into place."""
        scratch = scratch_beside(self.folder_of(number))
        try:
            for name, content in files.items():
                write_atomically(scratch / name, content)
            write_atomically(scratch / ORIGIN_FILE, origin.as_text().encode())
            scratch.rename(self.folder_of(number))
            sync_folder(self.path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def remove(self, number: int) -> None:
        """Rename a version out of the way, and then delete it."""
        folder = self.folder_of(number)
        scratch = folder.rename(scratch_beside(folder))
        shutil.rmtree(scratch, ignore_errors=True)

    def remove_scratch(self) -> None:
        """Delete the scratch folders that a killed writer left."""
        for scratch in self.path.glob(".*.tmp"):
            shutil.rmtree(scratch, ignore_errors=True)


def new_origin(
    files: Mapping[str, bytes], unattended: bool, sources: Sequence[Path], evidence: Evidence
) -> Origin:
    """Return the origin of a version that is about to be stored, as yet without its parent."""
    try:
        release = metadata.version("armtrim")
    except metadata.PackageNotFoundError:
        release = "unknown"
    return Origin(
        made_at=timestamp(),
        release=release,
        parent=None,
        unattended=unattended,
        sources=[SourceLog(name=valid_unicode(log.name), sha256=_sha256(log)) for log in sources],
        evidence={valid_unicode(key): _json_value(value) for key, value in evidence.items()},
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )


def _json_value(value: float | str) -> float | str:
    """JSON has no NaN or infinity, so those are stored as text."""
    if isinstance(value, str) or not math.isfinite(value):
        return valid_unicode(str(value))
    return float(value)


def _sha256(log: Path) -> str | None:
    """Return the checksum of a file or a bag, or None for what cannot be read again, as a pipe."""
    digest = hashlib.sha256()
    try:
        entries = sorted(log.iterdir()) if log.is_dir() else [log]
        paths = [entry for entry in entries if entry.is_file()]
        for path in paths:
            with path.open("rb") as file:
                for chunk in iter(lambda: file.read(MEGABYTE), b""):
                    digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest() if paths else None
