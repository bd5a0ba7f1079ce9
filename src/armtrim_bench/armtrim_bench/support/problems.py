"""MotionBenchMaker's problems and their independent checker, read in place."""

import functools
import importlib.util
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import yaml

from armtrim.robot.load import load_robot
from armtrim_bench.support.needs import data_path
from armtrim_motion import Planner

PAYLOADS: dict[str, tuple[float, str | None]] = {
    "panda": (3.0, "panda_grasptarget"),
    "ur5": (0.0, None),
}


@dataclass(frozen=True)
class Problem:
    family: str
    number: int
    scene: Path
    request: Path


class Suite:
    """One robot's folder. `checker` and `checked_arm` share no code with armtrim."""

    def __init__(self, name: str) -> None:
        self._folder, script = data_path(f"planning/{name}"), data_path("../tools/check_plan.py")
        self.payload_kg, self.tool = PAYLOADS[name]
        self.robot, self.checker = load_robot(self._folder / "robot.urdf"), _imported(script)
        self.checked_arm = self.checker.Arm(self._folder, self.payload_kg, self.tool)

    def planner(self, **options: Any) -> Planner:
        srdf, payload = self._folder / "robot.srdf", self.payload_kg
        return Planner(self.robot, srdf=srdf, payload_kg=payload, tool=self.tool, **options)

    def problems(self, scratch: Path, each: int) -> Iterator[Problem]:
        """The first `each` of every family, as files in `scratch` that last until the next."""
        with tarfile.open(self._folder / "problems.tar.gz") as archive:
            files = {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
        for name in sorted(name for name in files if Path(name).name.startswith("request")):
            family, number = Path(name).parent.name, int(Path(name).stem.removeprefix("request"))
            if number <= each:
                problem = Problem(family, number, scratch / "scene.yaml", scratch / "request.yaml")
                problem.scene.write_bytes(files[name.replace("request", "scene")])
                problem.request.write_bytes(files[name])
                yield problem


def _imported(script: Path) -> ModuleType:
    specification = importlib.util.spec_from_file_location(script.stem, script)
    assert specification is not None
    assert specification.loader is not None
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    # Its verdicts are unchanged, but it no longer parses a scene again for each motion.
    module.yaml = SimpleNamespace(safe_load=functools.lru_cache(2)(yaml.safe_load))  # type: ignore[attr-defined]
    return module
