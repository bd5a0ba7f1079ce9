"""Finds what benchmarks need beyond armtrim: other libraries, and data outside the repository."""

import os
from importlib.util import find_spec
from pathlib import Path

from armtrim.errors import ArmtrimError
from armtrim.files import shipped


def data_path(relative: str) -> Path:
    """Return a path within ARMTRIM_DATA, which by default is shared/data beside the clone.

    Raises:
        ArmtrimError: If nothing is there.
    """
    beside_clone = shipped("config").parents[1] / "shared" / "data"
    folder = Path(os.environ.get("ARMTRIM_DATA", beside_clone))
    path = Path(os.path.normpath(folder / relative))
    if not path.exists():
        raise ArmtrimError(f"this needs {path}; ARMTRIM_DATA names the data folder")
    return path


def install_command(packages_by_module: dict[str, str]) -> str | None:
    """Return the pip command that installs whichever modules are absent, or None if none is."""
    absent = [package for module, package in packages_by_module.items() if not find_spec(module)]
    if not absent:
        return None
    return f"pip install {' '.join(absent)}"
