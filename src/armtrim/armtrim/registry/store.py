"""The model folder, which holds the versions of one arm's model and says which is active.

    model.json        the index: the active version, those before it, a candidate, and the events
    versions/0001/    version.json, policy.onnx and origin.json
    reports/0001.*    what the command that made the version wrote about it
    .spare            disk space for one more index, so that a rollback works on a full disk

A version is complete on disk before `model.json` names it, and is never changed. Writers take turns
under a lock that dies with its holder. Readers take no lock.
"""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from armtrim.documents import LaterFormatError, parse_versioned
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import MEGABYTE, expand_home, read_bytes, shipped, sync_folder, write_atomically
from armtrim.model.version import Version, encode, nominal_version, require_fit
from armtrim.registry.index import Action, Index
from armtrim.registry.versions_folder import Evidence, VersionsFolder, new_origin
from armtrim.robot.load import with_joints
from armtrim.robot.robot import Robot

INDEX_FILE = "model.json"
UNATTENDED_KEPT = 10  # of those that a rollback can reach, and as many of the others
LOCK_WAIT_S = 30.0
_LOCK_POLL_S = 0.005
_SPARE_FILE = ".spare"
_SPARE_MARGIN_BYTES = 16384


class _DamagedIndexError(InputError):
    """The index file is there, and is of no later format, but cannot be read."""


class ModelStore:
    """A model folder, which need not exist yet.

    Attributes:
        path: The folder.
        lock_wait_s: How long a write waits for another writer before it fails.
        versions: The stored versions, by number.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expand_home(path)
        self.lock_wait_s = LOCK_WAIT_S
        self.versions = VersionsFolder(self.path / "versions")
        self._index_path = self.path / INDEX_FILE

    @staticmethod
    def for_reading(model: str | os.PathLike[str]) -> "ModelStore":
        """Open a folder by its path or, where no such path exists, a shipped model by its name."""
        store = ModelStore(model)
        built_in = ModelStore(shipped("models") / Path(model).name)
        is_bare_name = os.fspath(model) == Path(model).name
        if is_bare_name and not os.path.lexists(store.path) and built_in.exists():
            return built_in
        return store

    def exists(self) -> bool:
        """Return whether the folder has an index."""
        return os.access(self._index_path, os.F_OK)  # Path.exists raises if it may not look.

    def is_shipped(self) -> bool:
        """Return whether this is one of the models that come with armtrim."""
        return Path(os.path.realpath(self.path)).is_relative_to(shipped("models"))

    def index(self) -> Index:
        """Read the index, or raise an `InputError` that says why there is none."""
        if not self.exists():
            cause = f"has no {INDEX_FILE}" if os.access(self.path, os.F_OK) else "does not exist"
            raise error_at(self.path, None, f"is not a model folder: it {cause}")
        try:
            return parse_versioned(Index, read_bytes(self._index_path, MEGABYTE), self._index_path)
        except LaterFormatError:
            raise
        except InputError as error:
            raise _DamagedIndexError(f"{error}; `armtrim promote --version N` mends it") from None

    def intact_index(self) -> Index | None:
        """Read the index, or return None if it is lost or damaged. A later format is refused."""
        try:
            return self.index() if self.exists() else None
        except _DamagedIndexError:
            return None

    def read(self, number: int) -> Version:
        """Read the version with that number."""
        return self.versions.read(number)

    def made_at(self, number: int) -> str | None:
        """Return when a version was stored, if that is known."""
        try:
            origin = self.versions.origin(number)
        except InputError:
            return None
        return origin.made_at if origin else None

    def active(self) -> Version:
        """Read the active version. If it is damaged, the error names a way back."""
        index = self.index()
        try:
            return self.read(index.active)
        except InputError as error:
            if self.index().active != index.active:
                return self.active()  # It was replaced and pruned while we were reading it.
            try:
                way_back = f"; `armtrim rollback` goes back to version {self.before(index)}"
            except ArmtrimError:
                way_back = ""
            raise InputError(f"{error}{way_back}") from None

    def active_for(self, robot: Robot) -> Version:
        """Read the active version, and refuse it if it is a model of another arm."""
        version = self.active()
        require_fit(version, robot, self.path)
        return version

    def before(self, index: Index) -> int:
        """Return the last intact version that was active before the index's own."""
        for number in reversed(index.earlier):
            with contextlib.suppress(InputError):
                self.read(number)
                return number
        kind = "intact version" if index.earlier else "version"
        raise ArmtrimError(f"{self.path}: no {kind} was active before {index.active}")

    def require_room_for(self, robot: Robot) -> None:
        """Refuse a folder that holds another arm's model, or something other than a model."""
        self._require_not_shipped()
        if self.exists():
            self.active_for(robot)
            return
        try:
            names = [entry.name for entry in self.path.iterdir()]
        except FileNotFoundError:
            return
        except NotADirectoryError:
            raise error_at(self.path, None, "is a file; a model is a folder") from None
        except OSError as error:
            raise error_at(self.path, None, f"cannot be used: {error.strerror}") from None
        # A first version that could not be written may have left both folders behind.
        own = ("versions", "reports") if "versions" in names else ()
        if any(name not in own and not name.startswith(".") for name in names):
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
        reports: Mapping[str, bytes | str] | None = None,
    ) -> int:
        """Store a version and return its number.

        Args:
            version: What to store.
            activate: False stores it and changes nothing else, as for one that failed its checks.
            candidate: It passed its checks, but is to wait for `promote`.
            sources: The logs that it learned from.
            evidence: The scores that it was judged by.
            parent: The version that it was judged against. If another writer has activated a
                different one since, this one is only stored.
            unattended: Online learning made it. Only such versions are pruned unasked.
            reports: Files to write beside it, by suffix. If one cannot be, nothing is stored.
        """
        files = encode(version)
        origin = new_origin(files, unattended, sources, evidence or {})
        action: Action = "stored"
        if candidate:
            action = "proposed"
        elif activate:
            action = "activated"
        with self._writing():
            index = self.index() if self.exists() else None
            number = self._next_number(index)
            reason = ""
            if index is not None and parent is None:
                parent = index.active
            if index is not None and parent != index.active:
                action = "stored"
                reason = f"version {index.active} became active meanwhile"
            self.versions.write(number, files, origin.model_copy(update={"parent": parent}))
            if index is None and action == "activated":
                index = Index(active=number)
            try:
                for suffix, content in (reports or {}).items():
                    write_atomically(self.report_path(number, suffix), content)
            except (ArmtrimError, OSError):
                self._remove(number)
                raise
            if index is not None:
                index = index.after(action, number, reason)
                self._commit(index, self._surplus(index) if unattended else [])
        return number

    def report_path(self, number: int, suffix: str = ".html") -> Path:
        """Return the path of a version's report, or of another file that goes with that."""
        return self.path / "reports" / f"{self.versions.folder_of(number).name}{suffix}"

    def propose(self, version: Version, parent: int, evidence: Evidence) -> int:
        """Store a candidate from online learning, and return its number."""
        return self.add(version, candidate=True, evidence=evidence, parent=parent, unattended=True)

    def promote(
        self, number: int | None = None, reason: str = "", replacing: Sequence[int] = ()
    ) -> int:
        """Activate the waiting candidate, or the version with that number, and return the number.

        With `replacing`, it fails unless the active version is one of those. With a number alone,
        it also mends a folder whose index is lost or damaged.
        """
        if number is None or not self.versions.numbers():
            self.index()  # This refuses what is no model folder, before the lock creates one.
        with self._writing():
            index = self.index() if number is None or replacing else self.intact_index()
            if number is None and index is not None:
                number = index.candidate
            if number is None:
                other = "`--version N` activates any that `armtrim models` lists"
                raise ArmtrimError(f"{self.path}: no candidate waits for promotion; {other}")
            if number not in self.versions.numbers():
                raise error_at(self.path, None, f"has no version {number}; see `armtrim models`")
            if index is not None and replacing:
                self._require_active_in(index, replacing)
            self.read(number)  # This refuses a damaged version.
            if index is None:
                if self.exists():
                    shutil.copyfile(self._index_path, self.path / f"{INDEX_FILE}.damaged")
                self._commit(Index(active=number).after("promoted", number, reason))
            elif number != index.active:
                self._commit(index.after("promoted", number, reason))
        return number

    def rollback(self, reason: str = "", between: tuple[int, int] | None = None) -> int:
        """Activate the version `before` the active one, and return its number.

        With `between`, it goes from the first of those, which must be active, to the second.
        """
        self.index()  # This refuses what is no model folder, before the lock creates one.
        with self._writing():
            index = self.index()
            active, number = between or (index.active, self.before(index))
            self._require_active_in(index, [active])
            self.read(number)  # This refuses a damaged version.
            self._commit(index.after("rolled back", number, reason))
        return number

    def prune(self, keep: int) -> list[int]:
        """Remove old versions, and return their numbers.

        The newest `keep` stay, and so do the active version, the one before it and a candidate.
        """
        self.index()  # This refuses what is no model folder, before the lock creates one.
        with self._writing():
            index = self.index()
            needed = {index.active, index.candidate}
            with contextlib.suppress(ArmtrimError):
                needed.add(self.before(index))
            old = self.versions.numbers()[: -max(keep, 1)]
            removed = [number for number in old if number not in needed]
            # The index may name a version that is gone, and deleting first makes room to write it.
            for number in removed:
                self._remove(number)
            self._write_index(index, removed)
        return removed

    def _next_number(self, index: Index | None) -> int:
        """A pruned version's number is not used again while the index still names it."""
        used = self.versions.numbers()
        if index is not None:
            used += [index.active, *(event.version for event in index.events)]
        return 1 + max(used, default=0)

    def _surplus(self, index: Index) -> list[int]:
        """Return the versions from online learning that are beyond `UNATTENDED_KEPT`."""
        unattended = [
            number
            for number in self.versions.numbers()
            if number not in (index.active, index.candidate) and self.versions.is_unattended(number)
        ]
        reachable = [number for number in index.earlier if number in unattended]
        others = [number for number in unattended if number not in reachable]
        return reachable[:-UNATTENDED_KEPT] + others[:-UNATTENDED_KEPT]

    def _commit(self, index: Index, removed: Sequence[int] = ()) -> None:
        """Write the index, and only then delete the `removed` versions and their reports."""
        self._write_index(index, removed)
        for number in removed:
            self._remove(number)

    def _write_index(self, index: Index, removed: Sequence[int]) -> None:
        """Replace the index. On a full disk, the space that the spare file holds is used for it."""
        earlier = [number for number in index.earlier if number not in removed]
        content = index.model_copy(update={"earlier": earlier}).as_text().encode()
        spare = self.path / _SPARE_FILE
        try:
            write_atomically(self._index_path, content)
        except (ArmtrimError, OSError):
            if not spare.is_file():
                raise
            with spare.open("r+b") as file:
                file.write(content)
                file.truncate()
                os.fsync(file.fileno())
            spare.replace(self._index_path)
            sync_folder(self.path)
        with contextlib.suppress(OSError), spare.open("ab", buffering=0) as file:
            missing = len(content) + _SPARE_MARGIN_BYTES - file.tell()
            file.write(b" " * missing)

    def _remove(self, number: int) -> None:
        """Delete a version and its reports."""
        self.versions.remove(number)
        for report in self.path.glob(f"reports/{self.versions.folder_of(number).name}.*"):
            report.unlink()

    def _require_active_in(self, index: Index, expected: Sequence[int]) -> None:
        if index.active not in expected:
            raise ArmtrimError(f"{self.path}: another writer has changed the active version")

    def _require_not_shipped(self) -> None:
        if self.is_shipped():
            cause = "ships with armtrim, and is never written; copy it, and name the copy"
            raise error_at(self.path, None, cause)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Create the folder if need be, hold its lock, and clear what a killed writer left."""
        self._require_not_shipped()
        try:
            if not self.versions.path.is_dir():
                self.versions.path.mkdir(parents=True, exist_ok=True)
                sync_folder(self.path)
                sync_folder(self.path.absolute().parent)
            with (self.path / ".lock").open("a") as lock:
                self._acquire(lock.fileno())
                for scratch in self.path.glob(f".{INDEX_FILE}.*.tmp"):
                    scratch.unlink()
                self.versions.remove_scratch()
                yield
        except OSError as error:
            raise ArmtrimError(f"{self.path}: cannot be written: {error.strerror}") from None

    def _acquire(self, lock: int) -> None:
        deadline = time.monotonic() + self.lock_wait_s
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            if time.monotonic() > deadline:
                cause = f"another writer has held it for {self.lock_wait_s:g} s"
                raise ArmtrimError(f"{self.path}: {cause}")
            time.sleep(_LOCK_POLL_S)


def narrowed_to(folder: ModelStore, robot: Robot) -> Robot:
    """Return the robot with the model's joints, if it is a bare URDF that does not name any."""
    if robot.profile.joints or not folder.exists():
        return robot
    joints = folder.active().joints
    return with_joints(robot, joints) if set(joints) <= set(robot.joints) else robot


def load_version(robot: Robot, model: str | os.PathLike[str] | None) -> Version:
    """Return the active version of `model`, or the URDF alone if no model is given."""
    return ModelStore.for_reading(model).active_for(robot) if model else nominal_version(robot)
