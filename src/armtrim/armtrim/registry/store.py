"""The model folder: the versions of one arm's model, and which is active.

    model.json        the active version, those before it, a candidate, and what happened when
    versions/0001/    version.json, policy.onnx and origin.json

A version is complete on disk before `model.json` names it, and is never changed. Writers take turns
under a lock that dies with its holder. Readers take none.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from armtrim.documents import LaterFormatError, parse_versioned
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import (
    MEGABYTE,
    expand_home,
    read_bytes,
    scratch_beside,
    shipped,
    sync_folder,
    write_atomically,
)
from armtrim.model.version import (
    POLICY_FILE,
    RECORD_FILE,
    Version,
    decode,
    encode,
    nominal_version,
    require_fit,
)
from armtrim.robot.load import with_joints
from armtrim.robot.robot import Robot

# MERGED: What a model folder says about its versions: where each came from, and which is active.

EVENTS_KEPT = 200
_MAX_REASON = 300
Number = Annotated[int, Field(ge=1, lt=10**9)]
Action = Literal["activated", "proposed", "stored", "promoted", "rolled back"]
Evidence = Mapping[str, float | str]


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Source(_Record):
    name: str
    sha256: str | None  # of a file, or of a bag's files in the order of their names


class Origin(_Record):
    """Written once, beside the version's files."""

    format: Literal[1] = 1
    made_at: str
    release: str
    parent: Number | None  # the version that was active
    unattended: bool  # made by online learning, and so subject to the limit on old versions
    sources: list[Source]
    evidence: dict[str, float | str]
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]


class Event(_Record):
    at: str
    action: Action
    version: Number
    reason: str = ""


class Index(_Record):
    """The one file that changes. Replacing it is what commits a change to the folder."""

    format: Literal[1] = 1
    active: Number
    earlier: list[Number] = []  # once active, and where rollback goes: the last first
    candidate: Number | None = None  # it beat the active version, and waits for promotion
    events: list[Event] = []

    def after(self, action: Action, number: int, reason: str = "") -> "Index":
        event = Event(at=_now(), action=action, version=number, reason=_text(reason)[:_MAX_REASON])
        changes: dict[str, object] = {"events": [*self.events, event][-EVENTS_KEPT:]}
        if action == "proposed":
            changes["candidate"] = number
        elif action != "stored":
            # A candidate was judged against the version that is now leaving.
            changes.update(active=number, candidate=None)
            if action == "rolled back":
                changes["earlier"] = list(takewhile(number.__ne__, self.earlier))
            else:
                changes["earlier"] = [n for n in (*self.earlier, self.active) if n != number]
        return self.model_copy(update=changes)


def new_origin(
    files: Mapping[str, bytes], unattended: bool, sources: Sequence[Path], evidence: Evidence
) -> Origin:
    try:
        release = metadata.version("armtrim")
    except metadata.PackageNotFoundError:
        release = "unknown"
    return Origin(
        made_at=_now(),
        release=release,
        parent=None,
        unattended=unattended,
        sources=[Source(name=_text(path.name), sha256=_digest(path)) for path in sources],
        evidence={_text(key): _plain(value) for key, value in evidence.items()},
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )


Stored = TypeVar("Stored", Origin, Index)


def read_record(kind: type[Stored], path: Path) -> Stored:
    return parse_versioned(kind, read_bytes(path, MEGABYTE), path)


def as_text(record: Origin | Index) -> str:
    return record.model_dump_json(indent=2) + "\n"


def _text(value: str) -> str:
    """A file name need not be valid Unicode; JSON must be."""
    return value.encode(errors="replace").decode()


def _plain(value: float | str) -> float | str:
    finite = not isinstance(value, str) and abs(value) < float("inf")
    return float(value) if finite else _text(str(value))


def _digest(path: Path) -> str | None:
    """None for what cannot be read again, such as a pipe."""
    digest = hashlib.sha256()
    try:
        parts = [p for p in (sorted(path.iterdir()) if path.is_dir() else [path]) if p.is_file()]
        for part in parts:
            with part.open("rb") as file:
                while chunk := file.read(MEGABYTE):
                    digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest() if parts else None


# MERGED: `model.json`, and the lock under which a model folder changes.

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
            raise error_at(self._folder, None, f"is not a model folder: it {cause}")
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


# MERGED: The `versions` folder. Each version appears on the disk whole, and disappears whole.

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
                raise error_at(folder / name, None, cause)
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


UNATTENDED_KEPT = 10  # of those that rollback can reach, and as many of the others
LOCK_WAIT_S = 30.0


class ModelStore:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expand_home(path)
        self.lock_wait_s = LOCK_WAIT_S
        self.shelf = Shelf(self.path / "versions")
        self._ledger = Ledger(self.path)

    @staticmethod
    def for_reading(model: str | os.PathLike[str]) -> "ModelStore":
        """A folder by path or, where no such path exists, a shipped model by name."""
        folder = ModelStore(model)
        built_in = ModelStore(shipped("models") / Path(model).name)
        by_name = os.fspath(model) == Path(model).name and not os.path.lexists(folder.path)
        return built_in if by_name and built_in.exists() else folder

    def exists(self) -> bool:
        return self._ledger.exists()

    def is_shipped(self) -> bool:
        return Path(os.path.realpath(self.path)).is_relative_to(shipped("models"))

    def index(self) -> Index:
        return self._ledger.read()

    def intact_index(self) -> Index | None:
        return self._ledger.intact()

    def active(self) -> Version:
        index = self.index()
        try:
            return self.shelf.read(index.active)
        except InputError as error:
            if self.index().active != index.active:  # replaced and pruned while we read
                return self.active()
            try:
                way_out = f"; `armtrim rollback` goes back to version {self.before(index)}"
            except ArmtrimError:
                way_out = ""
            raise InputError(f"{error}{way_out}") from None

    def active_for(self, robot: Robot) -> Version:
        version = self.active()
        require_fit(version, robot, self.path)
        return version

    def require_room_for(self, robot: Robot) -> None:
        """Refuse a folder that holds another arm's model, or something other than a model."""
        self._require_ours()
        if self.exists():
            self.active_for(robot)
            return
        try:
            names = [entry.name for entry in self.path.iterdir()]
        except FileNotFoundError:
            return
        except OSError as error:
            cause = f"cannot be used: {error.strerror}"
            if isinstance(error, NotADirectoryError):
                cause = "is a file; a model is a folder"
            raise error_at(self.path, None, cause) from None
        if any(name != "versions" and name[0] != "." for name in names):
            raise error_at(self.path, None, "holds other files; name a new folder for the model")

    def add(
        self,
        version: Version,
        *,
        activate: bool = True,
        candidate: bool = False,
        sources: Sequence[Path] = (),
        evidence: Evidence | None = None,
        parent: int | None = None,
        unattended: bool = False,
    ) -> int:
        """Store a version and return its number.

        Args:
            activate: False stores it and changes nothing else, as for one that failed its checks.
            candidate: It passed its checks, but is to wait for `promote`.
            sources: The logs that it learned from.
            evidence: The scores that it was judged by.
            parent: The version that it was judged against. If another writer has activated a
                different one since, this one is only stored.
            unattended: Online learning made it. Only such versions are pruned unasked.
        """
        files = encode(version)
        origin = new_origin(files, unattended, sources, evidence or {})
        action: Action = "proposed" if candidate else "activated" if activate else "stored"
        with self._writing():
            index = self.index() if self.exists() else None
            named = [index.active, *(event.version for event in index.events)] if index else []
            number, reason = 1 + max([*self.shelf.numbers(), *named], default=0), ""
            if index and parent not in (None, index.active):
                action, reason = "stored", f"version {index.active} became active meanwhile"
            parent = parent or (index.active if index else None)
            self.shelf.put(number, files, origin.model_copy(update={"parent": parent}))
            if index or action == "activated":
                index = (index or Index(active=number)).after(action, number, reason)
                self._commit(index, self._surplus(index) if unattended else [])
        return number

    def promote(
        self, number: int | None = None, reason: str = "", replacing: Sequence[int] = ()
    ) -> int:
        """Activate the waiting candidate, or the version with that number. Returns the number.

        With `replacing`, only if the active version is one of those.
        """
        if number is None or not self.shelf.numbers():
            self.index()
        with self._writing():
            # With a number, this also mends a folder whose index is lost or damaged.
            index = self.index() if number is None or replacing else self.intact_index()
            if number is None and (number := index.candidate if index else None) is None:
                other = "`--version N` activates any that `armtrim models` lists"
                raise ArmtrimError(f"{self.path}: no candidate waits for promotion; {other}")
            if number not in self.shelf.numbers():
                raise error_at(self.path, None, f"has no version {number}; see `armtrim models`")
            self._require_unchanged(not index or not replacing or index.active in replacing)
            self.shelf.read(number)
            if index is None:
                self._ledger.keep_damaged()
            if index is None or number != index.active:
                self._commit((index or Index(active=number)).after("promoted", number, reason))
        return number

    def rollback(self, reason: str = "", between: tuple[int, int] | None = None) -> int:
        """Activate the version `before` this one, or go `between` two. Returns its number."""
        self.index()
        with self._writing():
            index = self.index()
            active, number = between or (index.active, self.before(index))
            self._require_unchanged(index.active == active)
            self.shelf.read(number)
            self._commit(index.after("rolled back", number, reason))
        return number

    def before(self, index: Index) -> int:
        """The last intact version that was active before the index's own."""
        for number in reversed(index.earlier):
            with contextlib.suppress(InputError):
                self.shelf.read(number)
                return number
        kind = "intact version" if index.earlier else "version"
        raise ArmtrimError(f"{self.path}: no {kind} was active before {index.active}")

    def prune(self, keep: int) -> list[int]:
        """Remove all but the newest `keep`, the active version, the one before and a candidate."""
        self.index()
        with self._writing():
            index = self.index()
            needed = {index.active, index.candidate}
            with contextlib.suppress(ArmtrimError):
                needed.add(self.before(index))
            removed = [n for n in self.shelf.numbers()[: -max(keep, 1)] if n not in needed]
            self._commit(index, removed)
        return removed

    def _surplus(self, index: Index) -> list[int]:
        spare = (n for n in self.shelf.numbers() if n not in (index.active, index.candidate))
        online = [n for n in spare if self.shelf.unattended(n)]
        reachable = [n for n in index.earlier if n in online]
        others = [n for n in online if n not in reachable]
        return reachable[:-UNATTENDED_KEPT] + others[:-UNATTENDED_KEPT]

    def _commit(self, index: Index, removed: Sequence[int] = ()) -> None:
        earlier = [number for number in index.earlier if number not in removed]
        self._ledger.write(index.model_copy(update={"earlier": earlier}))
        for number in removed:
            self.shelf.remove(number)
            for report in self.path.glob(f"reports/{self.shelf.folder_of(number).name}.*"):
                report.unlink()

    def _require_unchanged(self, unchanged: bool) -> None:
        if not unchanged:
            raise ArmtrimError(f"{self.path}: another writer has changed the active version")

    def _require_ours(self) -> None:
        if self.is_shipped():
            cause = "ships with armtrim, and is never written; copy it, and name the copy"
            raise error_at(self.path, None, cause)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        self._require_ours()
        try:
            if not self.shelf.path.is_dir():
                self.shelf.path.mkdir(parents=True, exist_ok=True)
                sync_folder(self.path)
                sync_folder(self.path.absolute().parent)
            with self._ledger.locked(self.lock_wait_s):
                self.shelf.sweep()
                yield
        except OSError as error:
            raise ArmtrimError(f"{self.path}: cannot be written: {error.strerror}") from None


def narrowed_to(folder: ModelStore, robot: Robot) -> Robot:
    """A bare URDF does not say which joints count, so the model's are taken."""
    if robot.profile.joints or not folder.exists():
        return robot
    joints = folder.active().joints
    return with_joints(robot, joints) if set(joints) <= set(robot.joints) else robot


def load_version(robot: Robot, model: str | os.PathLike[str] | None) -> Version:
    """The active version of `model`, or the URDF alone when there is none."""
    return ModelStore.for_reading(model).active_for(robot) if model else nominal_version(robot)
