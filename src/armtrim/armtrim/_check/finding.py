"""One thing that the check looked at."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "skipped", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    level: Level  # an error: do not go live
    subject: str
    message: str
    fix: str = ""  # empty only when the level is ok


def or_ok(problems: Iterable[Finding], subject: str, message: str) -> list[Finding]:
    return list(problems) or [Finding("ok", subject, message)]


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
