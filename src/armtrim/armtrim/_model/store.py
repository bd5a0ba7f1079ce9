"""The model folder: the versions of one arm's model, and which is active.

    model.json        the active version, those before it, a candidate, and what happened when
    versions/0001/    version.json, policy.onnx and origin.json

A version is complete on disk before `model.json` names it, and is never changed. Writers take turns
under a lock that dies with its holder. Readers take none.
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from armtrim._errors import ArmtrimError, InputError, located
from armtrim._files import expand_home, shipped, sync_folder, write_atomically
from armtrim._model.records import Action, Evidence, Index, as_text, new_origin, read_record
from armtrim._model.shelf import Shelf
from armtrim._model.version import Version, encode, nominal_version, require_fit
from armtrim._robot.load import with_joints
from armtrim._robot.robot import Robot

INDEX_FILE = "model.json"
UNATTENDED_KEPT = 10  # of those that rollback can reach, and as many of the others
LOCK_WAIT_S = 30.0


class _DamagedIndexError(InputError):
    pass


class ModelFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expand_home(path)
        self.lock_wait_s = LOCK_WAIT_S
        self.shelf = Shelf(self.path / "versions")

    @staticmethod
    def for_reading(model: str | os.PathLike[str]) -> "ModelFolder":
        """A folder by path or, where no such path exists, a shipped model by name."""
        folder = ModelFolder(model)
        built_in = ModelFolder(shipped("models") / Path(model).name)
        by_name = os.fspath(model) == Path(model).name and not folder.path.exists()
        return built_in if by_name and built_in.exists() else folder

    def exists(self) -> bool:
        return os.access(self.path / INDEX_FILE, os.F_OK)  # Path.exists raises if it may not look

    def is_shipped(self) -> bool:
        return Path(os.path.realpath(self.path)).is_relative_to(shipped("models"))

    def index(self) -> Index:
        if not self.exists():
            cause = f"has no {INDEX_FILE}" if os.access(self.path, os.F_OK) else "does not exist"
            raise located(self.path, None, f"is not a model folder: it {cause}")
        try:
            return read_record(Index, self.path / INDEX_FILE)
        except InputError as error:
            if re.search(r"has format \d", str(error)):  # another release wrote it
                raise
            raise _DamagedIndexError(f"{error}; `armtrim promote --version N` mends it") from None

    def intact_index(self) -> Index | None:
        with contextlib.suppress(_DamagedIndexError):
            return self.index() if self.exists() else None
        return None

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
        elif self.path.is_file():
            raise located(self.path, None, "is a file; a model is a folder")
        elif any(e.name != "versions" and e.name[0] != "." for e in self.path.glob("*")):
            raise located(self.path, None, "holds other files; name a new folder for the model")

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
                raise located(self.path, None, f"has no version {number}; see `armtrim models`")
            self._require_unchanged(not index or not replacing or index.active in replacing)
            self.shelf.read(number)
            if index is None and self.exists():
                shutil.copyfile(self.path / INDEX_FILE, self.path / f"{INDEX_FILE}.damaged")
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
        text = as_text(index.model_copy(update={"earlier": earlier}))
        write_atomically(self.path / INDEX_FILE, text)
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
            raise located(self.path, None, cause)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        self._require_ours()
        try:
            if not self.shelf.path.is_dir():
                self.shelf.path.mkdir(parents=True, exist_ok=True)
                sync_folder(self.path)
                sync_folder(self.path.absolute().parent)
            with (self.path / ".lock").open("a") as lock:
                _wait_for(lock.fileno(), self.path, self.lock_wait_s)
                self.shelf.sweep()
                for scratch in self.path.glob(f".{INDEX_FILE}.*.tmp"):
                    scratch.unlink()
                yield
        except OSError as error:
            raise ArmtrimError(f"{self.path}: cannot be written: {error.strerror}") from None


def _wait_for(lock: int, folder: Path, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.005)
    raise ArmtrimError(f"{folder}: another writer has held it for {wait_s:g} s")


def narrowed_to(folder: ModelFolder, robot: Robot) -> Robot:
    """A bare URDF does not say which joints count, so the model's are taken."""
    if robot._profile.joints or not folder.exists():
        return robot
    joints = folder.active().joints
    return with_joints(robot, joints) if set(joints) <= set(robot.joints) else robot


def load_version(robot: Robot, model: str | os.PathLike[str] | None) -> Version:
    """The active version of `model`, or the URDF alone when there is none."""
    return ModelFolder.for_reading(model).active_for(robot) if model else nominal_version(robot)
