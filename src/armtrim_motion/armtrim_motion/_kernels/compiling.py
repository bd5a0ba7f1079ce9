"""How kernels are compiled, and where the machine code is kept."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from armtrim._cache import cache_folder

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


@functools.cache
def _cache_of(package: Path) -> Path:
    """numba notices a change to a kernel's own file, but not to the files of what it calls."""
    sources = sorted({*package.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return cache_folder() / f"motion-{digest[:16]}"


def kernel(function: Callable) -> Any:
    """A function that Python calls. Its machine code goes to the user's cache, by package."""
    compiled = numba.njit(nogil=True, **_COMMON)(function)
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_of(Path(function.__code__.co_filename).parent))
    try:
        with contextlib.suppress(RuntimeError):  # nowhere to write: each start compiles anew
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = theirs
    return compiled


def is_cached() -> bool:
    return any(_cache_of(Path(__file__).parent).glob("*/lbfgs*.nbc"))
