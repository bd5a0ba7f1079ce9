"""Keeps what is slow to make, such as compiled kernels, between runs."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from armtrim._errors import ArmtrimError
from armtrim._files import MEGABYTE, expand_home, read_bytes, write_atomically

MAX_ENTRY_BYTES = 64 * MEGABYTE
_SEAL_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return expand_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "armtrim" / "kernels"


def cached(kind: str, recipe: bytes, make: Callable[[], bytes]) -> bytes:
    """`recipe` is all that decides the result. An entry is named by it and sealed with it, so
    one that is stale, cut short or misplaced is only made again."""
    key = hashlib.sha256(recipe)
    path = cache_folder() / f"{key.hexdigest()}.{kind}"

    def sealed(content: bytes) -> bytes:
        return hashlib.sha256(key.digest() + content).digest() + content

    with contextlib.suppress(ArmtrimError):
        if (entry := read_bytes(path, MAX_ENTRY_BYTES)) == sealed(entry[_SEAL_BYTES:]):
            return entry[_SEAL_BYTES:]
    content = make()
    with contextlib.suppress(ArmtrimError):  # with nowhere to write, the next start is only slower
        write_atomically(path, sealed(content))
    return content
