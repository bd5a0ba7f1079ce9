"""`model.json`, and the lock under which a model folder changes."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from armtrim._errors import ArmtrimError, InputError, located
from armtrim._files import write_atomically
from armtrim._json import LaterFormatError
from armtrim._model.records import Index, as_text, read_record

INDEX_FILE = "model.json"
_POLL_S = 0.005


class _DamagedError(InputError):
    pass


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / INDEX_FILE

    def exists(self) -> bool:
        return os.access(self._path, os.F_OK)  # Path.exists raises if it may not look

    def read(self) -> Index:
        if not self.exists():
            cause = f"has no {INDEX_FILE}" if os.access(self._folder, os.F_OK) else "does not exist"
            raise located(self._folder, None, f"is not a model folder: it {cause}")
        try:
            return read_record(Index, self._path)
        except LaterFormatError:
            raise
        except InputError as error:
            raise _DamagedError(f"{error}; `armtrim promote --version N` mends it") from None

    def intact(self) -> Index | None:
        """None if it is lost or damaged. A later format is still refused."""
        with contextlib.suppress(_DamagedError):
            return self.read() if self.exists() else None
        return None

    def keep_damaged(self) -> None:
        if self.exists():
            shutil.copyfile(self._path, self._folder / f"{INDEX_FILE}.damaged")

    def write(self, index: Index) -> None:
        write_atomically(self._path, as_text(index))

    @contextlib.contextmanager
    def locked(self, wait_s: float) -> Iterator[None]:
        """The lock dies with its holder, and the next holder clears what that one left."""
        deadline = time.monotonic() + wait_s
        with (self._folder / ".lock").open("a") as lock:
            while not _took(lock.fileno()):
                if time.monotonic() > deadline:
                    cause = f"another writer has held it for {wait_s:g} s"
                    raise ArmtrimError(f"{self._folder}: {cause}")
                time.sleep(_POLL_S)
            for scratch in self._folder.glob(f".{INDEX_FILE}.*.tmp"):
                scratch.unlink()
            yield


def _took(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
