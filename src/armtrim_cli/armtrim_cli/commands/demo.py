"""`armtrim demo` shows trimming and online learning on the simulated arm, with the real nodes."""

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
from armtrim.robot.robot import Robot
from armtrim_cli.commands.arms import REFERENCE_ARM, reference_arm_hint, shipped_model
from armtrim_cli.commands.outputs import require_folder
from armtrim_cli.commands.simulate import simulated_log
from armtrim_cli.console import note, show
from armtrim_cli.demo.recording import Phase, read_recording
from armtrim_cli.options import Json, Profile
from armtrim_cli.reports.demo import demo_report, error_grid, verdict
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import prepare_ros

RESULT_FILE = "demo.json"  # also marks a folder's contents as an earlier demo's
OUTPUTS = ("bag", "report.html", "nodes.log", "demo_model")
IDENTIFICATION_S = 60.0
_LOG_LINES_SHOWN = 12

app = Typer(add_completion=False)


@app.command()
def run_demo(
    robot_name: Profile = REFERENCE_ARM,
    out: Annotated[Path, Option(help="The folder for the bag and the report.")] = Path("out/demo"),
    as_json: Json = False,
) -> None:
    """Trim a simulated arm, wear it out, adapt to it and repeat a cycle, with the real nodes."""
    robot = load_robot(robot_name)
    _require_torque_commands(robot)
    _require_new_or_earlier_demo(out)
    require_extra("sim", "mujoco")
    prepare_ros()
    processes(Settings(robot_name, simulated=True))  # refuses bad settings before any work

    with _staging_folder(out) as staging:
        model = shipped_model(robot) or _identify_model(robot, staging)
        phases, pids, swaps = _run_nodes(robot, Settings(robot_name, str(model)), staging)
        note("Reading the bag ...")
        recording = read_recording(staging / "bag", robot, phases)
        write_atomically(staging / "report.html", demo_report(robot, recording, swaps))
        result = {
            "format": 1,
            "simulated": True,
            "nodes": pids,
            "phases": [
                {**asdict(phase), "rms_rad": recording.rms_rad(phase.name)} for phase in phases
            ],
            "policy_swaps": swaps,
            "bag": str(out / "bag"),
            "report": str(out / "report.html"),
        }
        write_atomically(staging / RESULT_FILE, json.dumps(result, indent=2) + "\n")
    written = f"Report: {result['report']}\nBag:    {result['bag']}"
    show(result, as_json, error_grid(recording), verdict(recording), written)


def _require_torque_commands(robot: Robot) -> None:
    interface = robot.drive.interface
    if interface != "effort":
        cause = f"this learns a torque, and the arm takes {interface} commands"
        hint = reference_arm_hint(robot) or "`armtrim identify` is what trims such an arm"
        raise error_at(robot.source, None, f"{cause}; {hint}")


def _require_new_or_earlier_demo(out: Path) -> None:
    require_folder(out)
    if (out / RESULT_FILE).exists():
        return
    for name in OUTPUTS:
        if (out / name).exists():
            raise error_at(out / name, None, "is not from an earlier demo; name another --out")


def _identify_model(robot: Robot, folder: Path) -> Path:
    """Identify a model from a log of the simulated arm, and return where in `folder` it is."""
    from armtrim_learn.identification.identify import identify

    log = simulated_log(robot, "", IDENTIFICATION_S, seed=0)
    physics = identify(robot, [log]).physics
    store = ModelStore(folder / "demo_model")
    store.add(new_version(robot, physics, "simulated", "demo"))
    return store.path


def _run_nodes(
    robot: Robot, settings: Settings, folder: Path
) -> tuple[list[Phase], dict[str, int], int]:
    """Run the demo's phases on the nodes, with their bag and their log in `folder`.

    Returns:
        The phases, each node's process id, and how often a new policy went live.
    """
    from armtrim_cli.demo.script import run_phases
    from armtrim_ros.tools.simulation import simulation

    log = folder / "nodes.log"
    note("Starting the nodes ...")
    try:
        with simulation(settings, folder / "bag", log) as running:
            note(", ".join(f"{name} (pid {pid})" for name, pid in running.pids.items()))
            phases = run_phases(robot, running)
            swaps = int(running.client.status("keeper")["swaps"])
    except ArmtrimError as error:
        log.touch()  # the nodes may never have started
        last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        raise ArmtrimError("\n".join([str(error), *last_lines])) from None
    return phases, running.pids, swaps


@contextlib.contextmanager
def _staging_folder(out: Path) -> Iterator[Path]:
    """Yield a folder whose contents replace an earlier demo's in `out`, if the run succeeds."""
    staging = scratch_beside(out / "demo")
    staging.mkdir(parents=True)
    try:
        yield staging
        for name in (RESULT_FILE, *OUTPUTS):
            with contextlib.suppress(FileNotFoundError):
                (out / name).rename(staging / f"earlier.{name}")
            with contextlib.suppress(FileNotFoundError):
                (staging / name).rename(out / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
