"""The index of a model store: which version is active, which were before, and what happened."""

from datetime import datetime, timezone
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

EVENTS_KEPT = 200
MAX_REASON_LENGTH = 300

Number = Annotated[int, Field(ge=1, lt=10**9)]
Action = Literal["activated", "proposed", "stored", "promoted", "rolled back"]


class Record(BaseModel):
    """The base of the store's JSON records, which allow no unknown key and convert no type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    def as_text(self) -> str:
        """Return the contents of the record's file."""
        return self.model_dump_json(indent=2) + "\n"


class Event(Record):
    """One change of a store, and the reason for it."""

    at: str
    action: Action
    version: Number
    reason: str = ""


class Index(Record):
    """The state of a store. In a model folder, replacing its file is what commits a change.

    Attributes:
        active: The version that is in use.
        earlier: The versions that were active before, oldest first. A rollback goes to the last.
        candidate: A version that beat the active one, and waits for promotion.
        events: The latest changes.
    """

    format: Literal[1] = 1
    active: Number
    earlier: list[Number] = []
    candidate: Number | None = None
    events: list[Event] = []

    def after(self, action: Action, number: int, reason: str = "") -> "Index":
        """Return the index as it is after `action` has been done to version `number`."""
        reason = valid_unicode(reason)[:MAX_REASON_LENGTH]
        event = Event(at=timestamp(), action=action, version=number, reason=reason)
        index = self.model_copy(update={"events": [*self.events, event][-EVENTS_KEPT:]})
        if action == "stored":
            return index
        if action == "proposed":
            return index.model_copy(update={"candidate": number})
        if action != "rolled back":
            earlier = [other for other in (*self.earlier, self.active) if other != number]
        elif number in self.earlier:
            earlier = self.earlier[: self.earlier.index(number)]
        else:
            earlier = self.earlier
        # A candidate lapses, because it was judged against the version that is now leaving.
        return index.model_copy(update={"active": number, "earlier": earlier, "candidate": None})


def timestamp() -> str:
    """Return the present time in UTC, as the store writes it."""
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def valid_unicode(text: str) -> str:
    """Replace what JSON cannot hold. A file's name need not be valid Unicode."""
    return text.encode(errors="replace").decode()
