"""How kernels are compiled, and where the machine code is kept."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from armtrim._files import cache_folder

# Without reference counts, passing arrays about is free, and compiling takes half the time.
_COMMON = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}

inner: Callable[[Callable], Any] = numba.njit(no_cpython_wrapper=True, **_COMMON)
inlined: Callable[[Callable], Any] = numba.njit(
    no_cpython_wrapper=True, forceinline=True, **_COMMON
)


def _sources_digest() -> str:
    """numba notices a change to a kernel's own file, but not to the files of what it calls."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


_FOLDER = cache_folder() / f"motion-{_sources_digest()}"


def kernel(function: Callable) -> Any:
    """A function that Python calls. Its machine code goes to the user's cache."""
    compiled = numba.njit(nogil=True, **_COMMON)(function)
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_FOLDER)
    try:
        with contextlib.suppress(RuntimeError):  # nowhere to write: each start compiles anew
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = theirs
    return compiled


def is_cached() -> bool:
    return any(_FOLDER.glob("*/lbfgs*.nbc"))
