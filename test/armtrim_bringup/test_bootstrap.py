"""bootstrap.py with the real venv and pip, on a miniature clone and a folder of tiny wheels."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT

PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project.optional-dependencies]
motion = ["numba"]
ros = ["ros-rclpy"]
"""
BACKEND = """
import shutil
def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("armtrim-1-py3-none-any.whl", wheel_directory)
    return "armtrim-1-py3-none-any.whl"
"""


def write_wheel(folder, name, version, requires=(), source=""):
    record = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: motion\n"
    metadata += "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    module = "pinocchio" if name == "pin" else name
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{module}.py", source)
        wheel.writestr(f"{record}/METADATA", metadata)
        wheel.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{record}/RECORD", "")


@pytest.fixture
def clone(tmp_path):
    shutil.copy(ROOT / "bootstrap.py", tmp_path)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "backend.py").write_text(BACKEND)
    requires = re.findall(r'"((?:pin|numpy)>=.*)",', (ROOT / "pyproject.toml").read_text())
    requires.append("numba; extra == 'motion'")
    source = "import pinocchio\ndef load_robot(name): pass"
    write_wheel(tmp_path, "armtrim", "1", requires, source)

    wheels = tmp_path / "wheels"
    wheels.mkdir()
    write_wheel(wheels, "numpy", "1.26.4")
    write_wheel(wheels, "numpy", "2.2.0")
    write_wheel(wheels, "pin", "4.1.0", ["cmeel_boost"])
    write_wheel(wheels, "cmeel_boost", "1.90", ["numpy>=2"])
    write_wheel(wheels, "numba", "1", ["numpy"])
    write_wheel(wheels, "numba", "2", ["numpy>=2"])

    (tmp_path / "ros").mkdir()
    (tmp_path / "ros" / "rclpy.py").touch()
    return tmp_path


def bootstrap(clone, *extras, distro="jazzy"):
    environment = {
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": str(clone / "wheels"),
        "PIP_NO_INDEX": "1",
        "PYTHONPATH": str(clone / "ros"),
        "ROS_DISTRO": distro,
    }
    command = [sys.executable, clone / "bootstrap.py", *extras]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def installed(clone):
    records = clone.glob(".environment/lib/*/site-packages/*.dist-info")
    return {path.stem for path in records if not path.name.startswith(("pip-", "setuptools-"))}


def test_the_environment_follows_ros_as_it_gains_and_loses_a_pinocchio(clone):
    from_pip = {"armtrim-1", "pin-4.1.0", "cmeel_boost-1.90", "numpy-2.2.0"}
    assert bootstrap(clone, "motion").returncode == 0
    assert installed(clone) == from_pip | {"numba-2"}

    # pyproject.toml excludes the wheel of this release, which is no reason to refuse ROS's build.
    (clone / "ros" / "pinocchio.py").write_text("__version__ = '3.8.0'")
    (clone / "ros" / "numpy.py").write_text("__version__ = '1.21.5'")
    assert bootstrap(clone).returncode == 0
    assert installed(clone) == {"armtrim-1", "pin-3.8.0.post0", "numpy-1.26.4", "numba-1"}

    (clone / "ros" / "pinocchio.py").unlink()
    assert bootstrap(clone).returncode == 0
    assert installed(clone) == from_pip | {"numba-1"}


@pytest.mark.parametrize("extra", ["moton", "ros"])
def test_a_wrong_extra_is_refused_before_anything_is_made(clone, extra):
    done = bootstrap(clone, extra)
    assert done.returncode == 2
    assert f"'{extra}' is not an extra to use beside ROS; valid: motion\n" in done.stderr
    assert not (clone / ".environment").exists()


def test_ros_must_be_sourced(clone):
    assert "no ROS is sourced" in bootstrap(clone, distro="").stderr
    assert not (clone / ".environment").exists()


def test_a_python_that_cannot_load_the_pinocchio_of_ros_is_refused(clone):
    (clone / "ros" / "pinocchio.py").write_text("raise ImportError('wrong NumPy')")
    done = bootstrap(clone)
    assert "wrong NumPy" in done.stderr
    assert "/usr/bin/python3 bootstrap.py" in done.stderr
    assert not (clone / ".environment").exists()
