"""The model folder: the versions of one arm's model, and which is active.

    model.json        the active version, those before it, a candidate, and what happened when
    versions/0001/    version.json, policy.onnx and origin.json

A version is complete on disk before `model.json` names it, and is never changed. Writers take turns
under a lock that dies with its holder. Readers take none.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from armtrim._errors import ArmtrimError, InputError, located
from armtrim._files import expand_home, shipped, sync_folder
from armtrim._model.ledger import Ledger
from armtrim._model.records import Action, Evidence, Index, new_origin
from armtrim._model.shelf import Shelf
from armtrim._model.version import Version, nominal_version, require_fit
from armtrim._model.version_files import encode
from armtrim._robot.load import with_joints
from armtrim._robot.robot import Robot

UNATTENDED_KEPT = 10  # of those that rollback can reach, and as many of the others
LOCK_WAIT_S = 30.0


class ModelFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expand_home(path)
        self.lock_wait_s = LOCK_WAIT_S
        self.shelf = Shelf(self.path / "versions")
        self._ledger = Ledger(self.path)

    @staticmethod
    def for_reading(model: str | os.PathLike[str]) -> "ModelFolder":
        """A folder by path or, where no such path exists, a shipped model by name."""
        folder = ModelFolder(model)
        built_in = ModelFolder(shipped("models") / Path(model).name)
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
            raise located(self.path, None, cause) from None
        if any(name != "versions" and name[0] != "." for name in names):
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
            raise located(self.path, None, cause)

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


def narrowed_to(folder: ModelFolder, robot: Robot) -> Robot:
    """A bare URDF does not say which joints count, so the model's are taken."""
    if robot._profile.joints or not folder.exists():
        return robot
    joints = folder.active().joints
    return with_joints(robot, joints) if set(joints) <= set(robot.joints) else robot


def load_version(robot: Robot, model: str | os.PathLike[str] | None) -> Version:
    """The active version of `model`, or the URDF alone when there is none."""
    return ModelFolder.for_reading(model).active_for(robot) if model else nominal_version(robot)
