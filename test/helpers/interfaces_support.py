"""ros2_control's message packages for tests: the system's, or else ours from test/interfaces."""

import ctypes
import fcntl
import functools
import hashlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "interfaces"
PACKAGES = ("control_msgs", "controller_manager_msgs")
_VENV = Path(sys.prefix) if sys.prefix != sys.base_prefix else SOURCES.parents[1] / ".venv"


@functools.cache
def provide_interfaces():
    """Make PACKAGES importable here, and in every process that is started from now on."""
    missing = [package for package in PACKAGES if find_spec(package) is None]
    for prefix in map(_built, missing):
        sys.path.insert(0, str(prefix / "python"))
        _prepend(os.environ, "PYTHONPATH", prefix / "python")
        _prepend(os.environ, "LD_LIBRARY_PATH", prefix / "lib")
        # This process has already read LD_LIBRARY_PATH, and ROS opens these by their bare names.
        for library in sorted((prefix / "lib").glob("*.so")):
            ctypes.CDLL(str(library))
    importlib.invalidate_caches()


def _built(package):
    prefix = _VENV / "armtrim-interfaces" / f"{package}-{_fingerprint()}"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "done").exists():
            _build(package, prefix)
            (prefix / "done").touch()
    return prefix


def _build(package, prefix):
    environment = dict(os.environ)
    _prepend(environment, "PATH", Path(sys.executable).parent)
    _prepend(environment, "AMENT_PREFIX_PATH", sys.prefix)
    _prepend(environment, "CMAKE_PREFIX_PATH", sys.prefix)
    options = {
        "BUILD_SHARED_LIBS": "ON",
        "BUILD_TESTING": "OFF",
        "CMAKE_INSTALL_PREFIX": prefix,
        "CMAKE_INSTALL_RPATH": prefix / "lib",
        "PYTHON_INSTALL_DIR": "python",
        "Python3_EXECUTABLE": sys.executable,
    }
    configure = [f"-D{name}={value}" for name, value in options.items()]
    if shutil.which("ninja", path=environment["PATH"]):
        configure.append("-GNinja")
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (
            ["-S", SOURCES / package, "-B", folder, *configure],
            ["--build", folder, "--target", "install", "--parallel", str(os.cpu_count() or 1)],
        ):
            done = subprocess.run(
                ["cmake", *arguments], env=environment, capture_output=True, text=True
            )
            if done.returncode:
                output = f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
                raise RuntimeError(f"building {package} for the tests failed:\n{output}")


@functools.cache
def _fingerprint():
    """Changes with the definitions, and with the ROS that they are built against."""
    wheels = sorted({f"{d.name} {d.version}" for d in distributions() if "ros-rosidl" in d.name})
    digest = hashlib.sha256(repr((wheels, sys.version, os.environ.get("ROS_DISTRO"))).encode())
    for path in sorted(SOURCES.rglob("*")):
        if path.is_file():
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def _prepend(environment, name, folder):
    environment[name] = os.pathsep.join(filter(None, [str(folder), environment.get(name)]))
