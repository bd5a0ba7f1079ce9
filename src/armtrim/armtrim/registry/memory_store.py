"""A model store for a run that saves nothing."""

from collections.abc import Sequence

from armtrim.errors import ArmtrimError
from armtrim.model.version import Version
from armtrim.registry.index import Index, timestamp
from armtrim.registry.store import UNATTENDED_KEPT
from armtrim.registry.versions_folder import Evidence

NAME = "this run's unsaved copy of the model"


class MemoryStore:
    """Holds versions in memory, behind the methods of `ModelStore` that promotion needs.

    It starts with `version` as number 1. It has no other writer, so the arguments that guard
    against one are not needed here, and it keeps no evidence.
    """

    def __init__(self, version: Version) -> None:
        self._index = Index(active=1)
        self._versions = {1: version}
        self._made_at = {1: timestamp()}
        self._last_number = 1

    def index(self) -> Index:
        """Return the index."""
        return self._index

    def read(self, number: int) -> Version:
        """Return the very object that was stored under that number."""
        return self._versions[number]

    def made_at(self, number: int) -> str | None:
        """Return when a version was stored."""
        return self._made_at[number]

    def before(self, index: Index) -> int:
        """Return the last version that is still held and was active before the index's own."""
        for number in reversed(index.earlier):
            if number in self._versions:
                return number
        raise ArmtrimError(f"{NAME}: no version was active before {index.active}")

    def propose(self, version: Version, parent: int, evidence: Evidence) -> int:
        """Store a candidate, and return its number."""
        self._last_number += 1
        number = self._last_number
        self._versions[number] = version
        self._made_at[number] = timestamp()
        self._commit(self._index.after("proposed", number))
        return number

    def promote(self, number: int, reason: str, replacing: Sequence[int]) -> int:
        """Activate the version with that number, and return the number."""
        self._commit(self._index.after("promoted", number, reason))
        return number

    def rollback(self, reason: str, between: tuple[int, int]) -> int:
        """Go back from the first version to the second, and return the second's number."""
        _, number = between
        self._commit(self._index.after("rolled back", number, reason))
        return number

    def _commit(self, index: Index) -> None:
        """Keep what is in use, and for rollback the first version and the latest few."""
        earlier = index.earlier[:1] + index.earlier[1:][-UNATTENDED_KEPT:]
        self._index = index.model_copy(update={"earlier": earlier})
        for number in self._versions.keys() - {index.active, index.candidate, *earlier}:
            del self._versions[number]
            del self._made_at[number]
