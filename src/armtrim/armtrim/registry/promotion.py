"""The version in force on a running arm, kept in step with its model folder."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.model.version import Version, encode
from armtrim.registry.bundle import SOURCE, ModelBundle, VersionValidator, checksum
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot

_REMEMBERED = 8
_LOCK_WAIT_S = 0.5  # the node has other things to watch


class _Ran(NamedTuple):
    number: int
    version: Version
    proven: bool


class Promotion:
    """Nothing goes into force before it is on the disk. A rollback does not wait for the disk."""

    def __init__(self, robot: Robot, folder: ModelStore, simulated: bool, live: bool) -> None:
        self._folder, self._simulated = folder, simulated
        folder.lock_wait_s = _LOCK_WAIT_S
        self._ran: deque[_Ran] = deque(maxlen=_REMEMBERED)
        self._index = folder.index()  # as it would be with no other writer
        version = folder.shelf.read(self._index.active)
        self._vetting = VersionValidator(robot, version, hardware=live and not simulated)
        self._recorded = self._index.active  # what we last left active in the folder
        self._unrecorded = ""  # the reason for a rollback that the folder has yet to learn of
        self._hold(version)

    @property
    def number(self) -> int:
        return self._index.active

    @property
    def made_at(self) -> str:
        origin = self._folder.shelf.origin(self.number)
        return origin.made_at if origin else "an unknown time"

    def offer(self, parcel: ModelBundle) -> int:
        """Store a trainer's candidate, to wait for `promote`. Returns its number."""
        if parcel.note.base != self.checksum:
            raise error_at(SOURCE, None, "was judged against a version that is no longer in force")
        version = self._vetting.admit(parcel.files, SOURCE)
        if version.arm == "simulated" != self._version.arm and not self._simulated:
            raise error_at(SOURCE, None, "was learned on a simulated arm, and this one is real")
        if news := self.news():
            raise ArmtrimError(news)
        return self._folder.add(
            replace(version, arm="simulated") if self._simulated else version,
            candidate=True,
            evidence=parcel.note.evidence,
            parent=self.number,
            unattended=True,
        )

    def waiting(self) -> int | None:
        """What `promote` would put in force: the candidate, or what a command made active."""
        index = self._folder.index()
        if index.active != self._recorded:
            return index.active
        return None if self._unrecorded else index.candidate

    def promote(self, reason: str, only: int | None = None, proven: bool = True) -> None:
        """`proven` says whether the version that is leaving has shown that it tracks well."""
        self.news()
        if (number := self.waiting()) is None or only not in (None, number):
            raise ArmtrimError("no candidate waits for promotion")
        try:
            version = self._admit(number)
        except InputError as error:
            if number != self._folder.index().active:
                raise
            raise ArmtrimError(f"{error}; start the nodes again to use it") from None
        self._folder.promote(number, reason, replacing=(self._recorded, number))
        self._ran.append(_Ran(self.number, self._version, proven or not self._ran))
        self._index, self._recorded, self._unrecorded = self._folder.index(), number, ""
        self._hold(version)

    def rollback(self, reason: str, to_proven: bool = False) -> None:
        """To the version that ran before, which is in memory; further back, by the folder.

        The folder learns of it at the next `news`.
        """
        while to_proven and len(self._ran) > 1 and not self._ran[-1].proven:
            self._ran.pop()
        number, version, _ = self._ran.pop() if self._ran else self._stored_before()
        self._index, self._unrecorded = self._index.after("rolled back", number), reason
        self._hold(version)

    def _stored_before(self) -> _Ran:
        number = self._folder.before(self._index)
        self._vetting.require_real(self._folder.shelf.read(number), f"version {number}")
        try:
            return _Ran(number, self._admit(number), proven=True)
        except InputError as error:
            way = "stop the nodes, and use `armtrim rollback`"
            raise ArmtrimError(f"{error}, so it cannot be faded in; {way}") from None

    def news(self) -> str:
        """How the folder differs from what runs, if it does. Records an overdue rollback."""
        try:
            if (active := self._folder.index().active) == self.number:
                self._recorded, self._unrecorded = active, ""
            elif self._unrecorded and active == self._recorded:
                self._folder.rollback(self._unrecorded, between=(active, self.number))
                self._recorded, self._unrecorded = self.number, ""
            else:
                return f"version {active} was made active in the folder; armtrim/promote runs it"
        except ArmtrimError as error:
            return f"{error}" + "; a restart would undo the rollback" * bool(self._unrecorded)
        return ""

    def _admit(self, number: int) -> Version:
        return self._vetting.admit(encode(self._folder.shelf.read(number)), f"version {number}")

    def _hold(self, version: Version) -> None:
        self._version, self.files = version, encode(version)
        self.checksum = checksum(self.files)
