"""The version that is in force on a running arm, kept in step with a model store."""

from collections import deque
from typing import NamedTuple

from armtrim.errors import ArmtrimError, InputError
from armtrim.model.version import Version
from armtrim.registry.memory_store import MemoryStore
from armtrim.registry.store import ModelStore
from armtrim.registry.validation import VersionValidator
from armtrim.registry.versions_folder import Evidence

Store = ModelStore | MemoryStore
_REMEMBERED_VERSIONS = 8


class _Predecessor(NamedTuple):
    """A version that ran earlier, and whether it had shown that it tracks well."""

    number: int
    version: Version
    proven: bool


class RunningVersion:
    """Changes the version in force, and records each change in a store.

    Nothing goes into force before it is in the store. A rollback does not wait for the store, so it
    works on a full disk too. A version that another writer activates runs only when it is asked to.

    Args:
        store: Its active version is in force at first.
        validator: Checks each stored version before it runs. None trusts the store.

    Attributes:
        version: The version that is in force.
    """

    def __init__(self, store: Store, validator: VersionValidator | None = None) -> None:
        self._store = store
        self._validator = validator
        self._index = store.index()  # as it would be with no other writer
        self._recorded = self._index.active  # what we last left active in the store
        self._unrecorded_rollback: str | None = None  # the reason, until the store has it
        self._predecessors: deque[_Predecessor] = deque(maxlen=_REMEMBERED_VERSIONS)
        self.version = store.read(self._index.active)

    @property
    def number(self) -> int:
        """The number of the version that is in force."""
        return self._index.active

    @property
    def made_at(self) -> str:
        """When the version that is in force was stored."""
        return self._store.made_at(self.number) or "an unknown time"

    def offer(self, candidate: Version, evidence: Evidence) -> int:
        """Store a candidate that is to wait for `promote`, and return its number."""
        difference = self.sync()
        if difference:
            raise ArmtrimError(difference)
        return self._store.propose(candidate, self.number, evidence)

    def waiting(self) -> int | None:
        """Return what `promote` would run: what another writer has activated, or the candidate."""
        index = self._store.index()
        if index.active != self._recorded:
            return index.active
        return index.candidate if self._unrecorded_rollback is None else None

    def promote(self, reason: str, only: int | None = None, proven: bool = True) -> None:
        """Put the waiting version into force.

        Args:
            reason: What the store records.
            only: If given, fail unless this is the version that waits.
            proven: Whether the version that is leaving has shown that it tracks well.
        """
        self.sync()
        number = self.waiting()
        if number is None or only not in (None, number):
            raise ArmtrimError("no candidate waits for promotion")
        try:
            version = self._read_validated(number)
        except InputError as error:
            if number == self._store.index().active:
                raise ArmtrimError(f"{error}; start the nodes again to use it") from None
            raise
        self._store.promote(number, reason, replacing=(self._recorded, number))
        self._predecessors.append(_Predecessor(self.number, self.version, proven))
        self._index = self._store.index()
        self._mark_recorded(number)
        self.version = version

    def rollback(self, reason: str, to_proven: bool = False) -> None:
        """Return to the version that ran before. The store learns of it at the next `sync`.

        That version is held in memory. Only one from before this run is read from the store. With
        `to_proven`, versions that never showed how they track are skipped.
        """
        predecessors = self._predecessors
        while to_proven and len(predecessors) > 1 and not predecessors[-1].proven:
            predecessors.pop()
        earlier = predecessors.pop() if predecessors else self._stored_predecessor()
        self._index = self._index.after("rolled back", earlier.number)
        self._unrecorded_rollback = reason
        self.version = earlier.version

    def sync(self) -> str:
        """Record an overdue rollback, and say how the store still differs from what runs.

        Returns:
            A line for people to read, which is empty if the store is in step.
        """
        try:
            active = self._store.index().active
            if active != self.number:
                if self._unrecorded_rollback is None or active != self._recorded:
                    made_active = f"version {active} was made active in the folder"
                    return f"{made_active}; armtrim/promote runs it"
                self._store.rollback(self._unrecorded_rollback, between=(active, self.number))
        except ArmtrimError as error:
            if self._unrecorded_rollback is None:
                return str(error)
            return f"{error}; a restart would undo the rollback"
        self._mark_recorded(self.number)
        return ""

    def _mark_recorded(self, number: int) -> None:
        self._recorded = number
        self._unrecorded_rollback = None

    def _stored_predecessor(self) -> _Predecessor:
        number = self._store.before(self._index)
        if self._validator is not None:
            # This refusal comes first, because restarting the nodes would be no way around it.
            self._validator.require_real(self._store.read(number), f"version {number}")
        try:
            return _Predecessor(number, self._read_validated(number), proven=True)
        except InputError as error:
            advice = "stop the nodes, and use `armtrim rollback`"
            raise ArmtrimError(f"{error}, so it cannot be faded in; {advice}") from None

    def _read_validated(self, number: int) -> Version:
        version = self._store.read(number)
        if self._validator is not None:
            self._validator.validate(version, f"version {number}")
        return version
