"""What a model folder says about its versions: where each came from, and which is active."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from armtrim._files import MEGABYTE, read_bytes
from armtrim._json import parse_versioned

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
