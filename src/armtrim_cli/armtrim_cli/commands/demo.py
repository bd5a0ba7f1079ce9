"""armtrim demo"""

import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, error_at, require_extra
from armtrim.files import scratch_beside, write_atomically
from armtrim.model.version import new_version
from armtrim.registry.store import ModelStore
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot, drive_of
from armtrim_cli.commands.arms import reference_arm_hint, shipped_model
from armtrim_cli.commands.outputs import require_folder
from armtrim_cli.commands.simulate import simulated_log
from armtrim_cli.console import note, show
from armtrim_cli.demo.recording import read_recording
from armtrim_cli.options import (
    Json,
    Profile,
)
from armtrim_cli.reports.demo import demo_report, error_grid, verdict
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import prepare_ros

app = Typer(add_completion=False)

RESULT = "demo.json"  # also marks a folder's contents as an earlier demo's
PRODUCTS = ("bag", "report.html", "nodes.log", "demo_model")
IDENTIFICATION_S = 60.0


def run_demo(robot_name: str, out: Path, as_json: bool) -> None:
    robot = load_robot(robot_name)
    if (interface := drive_of(robot).interface) != "effort":
        cause = f"this learns a torque, and the arm takes {interface} commands"
        hint = reference_arm_hint(robot) or "`armtrim identify` is what trims such an arm"
        raise error_at(robot.source, None, f"{cause}; {hint}")
    _require_room(out)
    require_extra("sim", "mujoco")
    prepare_ros()
    processes(Settings(robot_name, simulated=True))
    from armtrim_cli.demo.script import perform
    from armtrim_ros.tools.simulation import simulation

    with _staging(out) as stage:
        settings = Settings(robot_name, str(shipped_model(robot) or _identified(robot, stage)))
        note("Starting the nodes ...")
        try:
            with simulation(settings, stage / "bag", stage / "nodes.log") as running:
                note(", ".join(f"{name} (pid {pid})" for name, pid in running.pids.items()))
                phases = perform(robot, running)
                swaps = int(running.client.status("keeper")["swaps"])
        except ArmtrimError as error:
            (log := stage / "nodes.log").touch()  # the nodes may never have started
            output = log.read_text(errors="replace").splitlines()
            raise ArmtrimError("\n".join([str(error), *output[-12:]])) from None
        note("Reading the bag ...")
        recording = read_recording(stage / "bag", robot, phases)
        write_atomically(stage / "report.html", demo_report(robot, recording, swaps))
        result = {
            "format": 1,
            "simulated": True,
            "nodes": running.pids,
            "phases": [{**asdict(p), "rms_rad": recording.rms_rad(p.name)} for p in phases],
            "policy_swaps": swaps,
            "bag": str(out / "bag"),
            "report": str(out / "report.html"),
        }
        write_atomically(stage / RESULT, json.dumps(result, indent=2) + "\n")
    files = f"Report: {result['report']}\nBag:    {result['bag']}"
    show(result, as_json, error_grid(recording), verdict(recording), files)


def _identified(robot: Robot, stage: Path) -> Path:
    from armtrim_learn.identification.identify import identify

    physics = identify(robot, [simulated_log(robot, "", IDENTIFICATION_S, seed=0)]).physics
    folder = ModelStore(stage / "demo_model")
    folder.add(new_version(robot, physics, "simulated", "demo"))
    return folder.path


def _require_room(out: Path) -> None:
    require_folder(out)
    for name in PRODUCTS:
        if (out / name).exists() and not (out / RESULT).exists():
            raise error_at(out / name, None, "is not from an earlier demo; name another --out")


@contextlib.contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A folder whose contents replace an earlier demo's in `out`, once the run has succeeded."""
    (stage := scratch_beside(out / "demo")).mkdir(parents=True)
    try:
        yield stage
        for name in (RESULT, *PRODUCTS):
            with contextlib.suppress(FileNotFoundError):
                (out / name).rename(stage / f"earlier.{name}")
            with contextlib.suppress(FileNotFoundError):
                (stage / name).rename(out / name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@app.command()
def command(
    robot: Profile = "ur5e_reference",
    out: Annotated[Path, Option(help="The folder to write to: a bag and a report.")] = Path(
        "out/demo"
    ),
    as_json: Json = False,
) -> None:
    """Trim a simulated arm, wear it out and adapt to it, with the real nodes."""
    run_demo(robot, out, as_json)
