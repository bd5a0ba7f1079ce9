"""What benchmarks need beyond armtrim: rivals, and data that is not in the repository."""

import os
from importlib.util import find_spec
from pathlib import Path

from armtrim.errors import ArmtrimError
from armtrim.files import shipped


def data_path(relative: str) -> Path:
    beside = shipped("config").parents[1] / "shared" / "data"
    path = Path(os.path.normpath(Path(os.environ.get("ARMTRIM_DATA", beside), relative)))
    if not path.exists():
        raise ArmtrimError(f"this needs {path}; ARMTRIM_DATA names the data folder")
    return path


def missing(modules: dict[str, str]) -> str | None:
    """The command that installs whichever of these modules' packages are absent."""
    absent = [package for module, package in modules.items() if not find_spec(module)]
    return f"pip install {' '.join(absent)}" if absent else None
