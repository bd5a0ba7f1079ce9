"""Finds the processes that listen on Fast DDS's shared memory, without touching their locks."""

import contextlib
import os
import re
from pathlib import Path

_FIRST_PORT = 7400
_PORTS_IN_DOMAIN = 250
# A listener keeps its port's lock file open. One that a dead process left behind harms nobody.
_LOCK_FILE = re.compile(r"/dev/shm/fast(?:rtps|dds)_port(\d+)_[es]l")


def shared_memory_users(domain: int) -> tuple[str, ...]:
    """Return the name and id of each such process on the domain, of those that we may inspect."""
    first = _FIRST_PORT + _PORTS_IN_DOMAIN * domain
    users = []
    for process in sorted(Path("/proc").glob("[0-9]*")):
        if int(process.name) == os.getpid():
            continue
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if any(first <= port < first + _PORTS_IN_DOMAIN for port in _ports(process)):
                name = (process / "comm").read_text(errors="replace").strip()
                users.append(f"{name} (pid {process.name})")
    return tuple(users)


def _ports(process: Path) -> list[int]:
    ports = []
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):  # it has been closed since
            found = _LOCK_FILE.fullmatch(str(descriptor.readlink()))
            if found:
                ports.append(int(found[1]))
    return ports
