"""Install armtrim's dependencies into .environment, in a way that suits the sourced ROS.

`colcon build` then gives executables that run in that environment. Run this again after an update
of armtrim or of ROS: it repairs the environment, and keeps the extras that are already there.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from pathlib import Path

CLONE = Path(__file__).resolve().parent
# The setup.py files of armtrim_ros and armtrim_cli look for the interpreter here.
ENVIRONMENT = CLONE / ".environment"
PYTHON = ENVIRONMENT / "bin" / "python"
SITE_PACKAGES = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(ENVIRONMENT)}))
EXTRAS_FILE = ENVIRONMENT / "extras.txt"

# pip's Pinocchio and the libraries that come with it. They cannot be mixed with ROS's.
PINOCCHIO_WHEELS = re.compile(r"pin|(lib)?(pinocchio|coal)|coal.library|eigenpy|hpp.fcl|cmeel.*")
# The record which tells pip that ROS provides `pin`.
ROS_PIN_RECORD = "pin-*.post0.dist-info"


@dataclass(frozen=True)
class RosPinocchio:
    """The version of ROS's own Pinocchio, and the major version of the NumPy that it runs with."""

    version: str
    numpy_major: int


def main() -> None:
    """Make or repair the environment, and check that it loads a robot."""
    extras = sorted({*parse_extras(), *earlier_extras()})
    if not os.environ.get("ROS_DISTRO"):
        sys.exit("error: no ROS is sourced; first run: source /opt/ros/DISTRO/setup.bash")
    pinocchio = find_ros_pinocchio()

    run([sys.executable, "-m", "venv", ENVIRONMENT], "making the environment (needs python3-venv)")
    for record in SITE_PACKAGES.glob(ROS_PIN_RECORD):
        shutil.rmtree(record)
    requirements = ["--editable", f"{CLONE}[{','.join(extras)}]" if extras else str(CLONE)]
    if pinocchio is not None:
        print(f"Using ROS's Pinocchio {pinocchio.version}, with NumPy {pinocchio.numpy_major}.")
        remove_pinocchio_wheels()
        requirements += [declare_to_pip(pinocchio), f"numpy=={pinocchio.numpy_major}.*"]
    pip("install", *requirements)
    EXTRAS_FILE.write_text("\n".join(extras))

    check = "import rclpy, armtrim; armtrim.load_robot('ur5e')"
    run([PYTHON, "-c", check], "loading rclpy and a robot in the new environment")
    print(f"{ENVIRONMENT} is ready. Next, run `colcon build` in the workspace.")


def parse_extras() -> list[str]:
    """Read the extras from the command line. pip would only warn of a misspelt one."""
    project = (CLONE / "pyproject.toml").read_text()
    table = project.partition("[project.optional-dependencies]")[2].partition("\n[")[0]
    # These three bring ROS packages from PyPI, which must not be mixed with the system's.
    unsuitable = {"ros", "ros-jazzy", "dev"}
    valid = sorted(set(re.findall(r"^([\w-]+) = ", table, re.MULTILINE)) - unsuitable)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", metavar="EXTRA", help=f"any of {', '.join(valid)}")
    extras = parser.parse_args().extras
    for extra in extras:
        if extra not in valid:
            parser.error(f"'{extra}' is not an extra to use beside ROS; valid: {', '.join(valid)}")
    return extras


def earlier_extras() -> list[str]:
    """List the extras of earlier runs, whose packages must also suit a change of NumPy."""
    if not EXTRAS_FILE.exists():
        return []
    return EXTRAS_FILE.read_text().split()


def find_ros_pinocchio() -> RosPinocchio | None:
    """Describe the Pinocchio on PYTHONPATH, if there is one. It comes ahead of any from pip."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    spec = PathFinder.find_spec("pinocchio", [folder for folder in folders if folder])
    if spec is None or spec.origin is None:
        return None
    # -s hides a NumPy from `pip install --user`, for which ROS was not built.
    program = "import numpy, pinocchio; print(pinocchio.__version__, numpy.__version__)"
    probe = subprocess.run([sys.executable, "-s", "-c", program], capture_output=True, text=True)
    if probe.returncode != 0:
        print(probe.stderr, file=sys.stderr)
        sys.exit(
            f"error: {sys.executable} cannot import the Pinocchio in {Path(spec.origin).parent}; "
            "run this script with the Python and NumPy that ROS was built for, "
            "usually: /usr/bin/python3 bootstrap.py"
        )
    version, numpy_version = probe.stdout.split()[-2:]
    return RosPinocchio(version, int(numpy_version.partition(".")[0]))


def remove_pinocchio_wheels() -> None:
    """Uninstall the Pinocchio that an earlier run installed, before ROS had one."""
    installed = [distribution.name for distribution in distributions(path=[str(SITE_PACKAGES)])]
    wheels = [name for name in installed if PINOCCHIO_WHEELS.fullmatch(name)]
    if wheels:
        pip("uninstall", "--yes", *wheels)


def declare_to_pip(pinocchio: RosPinocchio) -> str:
    """Record ROS's Pinocchio as an installed `pin`, and return the requirement that it meets.

    pip then installs no second Pinocchio, and keeps to the right NumPy when it resolves `pin`. The
    version is a post-release, because pyproject.toml excludes some releases for their wheels alone.
    """
    version = f"{pinocchio.version}.post0"
    record = SITE_PACKAGES / f"pin-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(
        "Metadata-Version: 2.1\n"
        "Name: pin\n"
        f"Version: {version}\n"
        "Summary: Stands for the Pinocchio of the ROS installation.\n"
        f"Requires-Dist: numpy=={pinocchio.numpy_major}.*\n"
    )
    return f"pin=={version}"


def pip(*arguments: str) -> None:
    """Run the environment's pip, which must not take ROS's packages for installed ones."""
    without_ros = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run([PYTHON, "-m", "pip", *arguments], f"pip {arguments[0]}", without_ros)


def run(command: list[str | Path], step: str, variables: dict[str, str] | None = None) -> None:
    """Run one step, and end the script if it fails. The step has printed its own reason."""
    if subprocess.run(command, env=variables).returncode != 0:
        sys.exit(f"error: {step} failed, for the reason above")


if __name__ == "__main__":
    main()
