"""The `versions` folder. Each version appears on the disk whole, and disappears whole."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE, read_bytes, scratch_beside, sync_folder, write_atomically
from armtrim._model.records import Origin, as_text, read_record
from armtrim._model.version import Version
from armtrim._model.version_files import POLICY_FILE, RECORD_FILE, decode

ORIGIN_FILE = "origin.json"
MAX_FILE_BYTES = 16 * MEGABYTE


class Shelf:
    def __init__(self, path: Path) -> None:
        self.path = path

    def numbers(self) -> list[int]:
        try:
            names = [entry.name for entry in self.path.iterdir()]
        except OSError:
            return []
        numbers = {name: int(name) for name in names if name.isdecimal() and len(name) < 10}
        return sorted(n for name, n in numbers.items() if n and name == self.folder_of(n).name)

    def folder_of(self, number: int) -> Path:
        return self.path / f"{number:04d}"

    def origin(self, number: int) -> Origin | None:
        """None for a version that was put together by hand."""
        path = self.folder_of(number) / ORIGIN_FILE
        return read_record(Origin, path) if os.path.lexists(path) else None

    def unattended(self, number: int) -> bool:
        with contextlib.suppress(InputError):
            return (origin := self.origin(number)) is not None and origin.unattended
        return False

    def read(self, number: int) -> Version:
        folder, origin = self.folder_of(number), self.origin(number)
        checksums = origin.sha256 if origin else {}
        names = dict.fromkeys([RECORD_FILE, POLICY_FILE, *checksums])
        files = {name: read_bytes(folder / name, MAX_FILE_BYTES) for name in names}
        version = decode(files, folder)  # first, since it can say where the damage is
        for name, checksum in checksums.items():
            # Git, or a copy through Windows, may change a text file's line endings.
            content = files[name].replace(b"\r\n", b"\n") if name == RECORD_FILE else files[name]
            if hashlib.sha256(content).hexdigest() != checksum:
                cause = f"is damaged or was edited: it does not match the checksum in {ORIGIN_FILE}"
                cause += " (delete that to keep an edit)"
                raise located(folder / name, None, cause)
        return version

    def put(self, number: int, files: Mapping[str, bytes], origin: Origin) -> None:
        scratch = scratch_beside(self.folder_of(number))
        try:
            for name, content in {**files, ORIGIN_FILE: as_text(origin).encode()}.items():
                write_atomically(scratch / name, content)
            scratch.rename(self.folder_of(number))
            sync_folder(self.path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def remove(self, number: int) -> None:
        scratch = self.folder_of(number).rename(scratch_beside(self.folder_of(number)))
        shutil.rmtree(scratch, ignore_errors=True)

    def sweep(self) -> None:
        """Clear what a killed writer left. Only the holder of the lock may."""
        for scratch in self.path.glob(".*.tmp"):
            shutil.rmtree(scratch, ignore_errors=True)
