"""Finds a Pinocchio that cannot work in this environment, before importing it crashes Python."""

import functools
import signal
import site
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from armtrim.errors import ArmtrimError

# Passes an array into Pinocchio and back, with the import path of the process that asks.
_PROBE = """
import sys
sys.path[:] = sys.argv[1:]
import numpy, pinocchio
pinocchio.skew(numpy.ones(3)).sum()
"""
# NumPy 2 prints this when an extension asks for the binary interface of NumPy 1.
_BUILT_FOR_NUMPY_1 = "compiled using NumPy 1"
_REPAIR = "source ROS and run `python3 bootstrap.py` in the armtrim clone, then `colcon build`"


@functools.cache
def require_working_pinocchio() -> None:
    """Raise an `ArmtrimError` that names the fix, if Pinocchio is missing or clashes with NumPy.

    A sourced ROS puts its own Pinocchio ahead of pip's. One that was built for NumPy 1 can crash
    the interpreter under NumPy 2, so that pairing is tried in a child process. No other pairing
    starts a process or imports Pinocchio.
    """
    if "pinocchio" in sys.modules:
        return
    spec = find_spec("pinocchio")
    if spec is None or spec.origin is None:
        raise ArmtrimError(f"{sys.executable} finds no Pinocchio; to install it, {_REPAIR}")
    folder = Path(spec.origin).parent
    if folder.is_relative_to(sys.prefix) or folder.is_relative_to(site.getuserbase()):
        return

    import numpy

    if numpy.__version__.startswith("1."):
        return
    probe = subprocess.run(
        [sys.executable, "-c", _PROBE, *sys.path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if _BUILT_FOR_NUMPY_1 in probe.stderr:
        raise ArmtrimError(
            f"the Pinocchio in {folder} was built for NumPy 1, but {sys.executable} has NumPy "
            f"{numpy.__version__}; to get an environment that suits it, {_REPAIR}"
        )
    if probe.returncode != 0:
        raise ArmtrimError(
            f"the Pinocchio in {folder} fails under {sys.executable} with NumPy "
            f"{numpy.__version__} ({_cause_of_failure(probe)}); "
            f"to get an environment that suits it, {_REPAIR}"
        )


def _cause_of_failure(probe: "subprocess.CompletedProcess[str]") -> str:
    if probe.returncode < 0:
        return str(signal.strsignal(-probe.returncode))
    return probe.stderr.strip().rpartition("\n")[2]
