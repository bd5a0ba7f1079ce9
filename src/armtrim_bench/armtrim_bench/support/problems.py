"""Reads MotionBenchMaker's problems and their independent checker from the data folder."""

import functools
import importlib.util
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from armtrim.robot.load import load_robot
from armtrim_bench.support.requirements import data_path
from armtrim_motion import Planner

# Each robot's payload in kilograms, and the frame that carries it.
PAYLOADS: dict[str, tuple[float, str | None]] = {
    "panda": (3.0, "panda_grasptarget"),
    "ur5": (0.0, None),
}


@dataclass(frozen=True)
class Problem:
    """A MoveIt scene file and request file, with their family and their number in it, from 1."""

    family: str
    number: int
    scene: Path
    request: Path


class Suite:
    """The problems for one of the robots in PAYLOADS.

    Attributes:
        robot: The robot, as armtrim loads it.
        payload_kg: The mass that it carries.
        tool: The frame that carries the payload, if there is one.
        checker: The module check_plan.py, which shares no code with armtrim.
        checked_arm: The robot, as the checker loads it.
    """

    def __init__(self, name: str) -> None:
        self._folder = data_path(f"planning/{name}")
        self.checker = _import_checker(data_path("../tools/check_plan.py"))
        self.payload_kg, self.tool = PAYLOADS[name]
        self.robot = load_robot(self._folder / "robot.urdf")
        self.checked_arm = self.checker.Arm(self._folder, self.payload_kg, self.tool)

    def planner(self, **options: Any) -> Planner:
        """Return a new planner for the robot and its payload, with any more of its options."""
        srdf = self._folder / "robot.srdf"
        return Planner(self.robot, srdf=srdf, payload_kg=self.payload_kg, tool=self.tool, **options)

    def problems(self, scratch: Path, each: int) -> Iterator[Problem]:
        """Yield the first `each` of every family, as files in `scratch` that the next replaces."""
        files = _read_archive(self._folder / "problems.tar.gz")
        for name in sorted(files):
            path = Path(name)
            if not path.name.startswith("request"):
                continue
            number = int(path.stem.removeprefix("request"))
            if number <= each:
                scene = scratch / "scene.yaml"
                scene.write_bytes(files[name.replace("request", "scene")])
                request = scratch / "request.yaml"
                request.write_bytes(files[name])
                yield Problem(path.parent.name, number, scene, request)


def _read_archive(path: Path) -> dict[str, bytes]:
    """Return the contents of a tar archive's files, by name."""
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            file = archive.extractfile(member)
            if file is not None:
                files[member.name] = file.read()
    return files


def _import_checker(script: Path) -> Any:
    """Import the checker from its file."""
    specification = importlib.util.spec_from_file_location(script.stem, script)
    assert specification is not None
    assert specification.loader is not None
    checker: Any = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(checker)
    # This changes none of its answers, but saves it from parsing a scene again for each motion.
    checker.yaml = SimpleNamespace(safe_load=functools.lru_cache(2)(yaml.safe_load))
    return checker
