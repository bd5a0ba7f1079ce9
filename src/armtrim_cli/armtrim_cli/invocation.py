"""The command that this process runs, and the result files that it has asked to write."""

import os
from pathlib import Path


class Invocation:
    """Lets a command replace its own earlier results only, and notes those that it writes.

    Attributes:
        command: The name of the command, once it has been chosen.
    """

    def __init__(self) -> None:
        self.command = ""
        self._before: dict[Path, tuple[int, int] | None] = {}

    def claim(self, out: Path) -> None:
        """Refuse a file that is not this command's own, and otherwise watch it for a change."""
        from armtrim.results import require_own_result  # `armtrim --help` need not load NumPy

        require_own_result(out, self.command)
        self._before[out.absolute()] = _identity(out)

    def note_results(self) -> None:
        """Note each claimed file that has been written since as a result of this command."""
        for out, before in self._before.items():
            if _identity(out) not in (before, None):
                from armtrim.results import note_result

                note_result(out, self.command)
        self._before = {}


def _identity(path: Path) -> tuple[int, int] | None:
    """Return what changes when a regular file is replaced, or None if there is none."""
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return None
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


invocation = Invocation()
