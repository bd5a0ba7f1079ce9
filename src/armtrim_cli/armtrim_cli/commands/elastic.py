"""armtrim elastic"""

import sys
import time
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.errors import ArmtrimError
from armtrim.files import write_atomically
from armtrim_cli.commands.outputs import require_folder, require_result
from armtrim_cli.console import Grid, note, progress, show
from armtrim_cli.options import (
    Json,
)
from armtrim_cli.reports.animation import animation
from armtrim_elastic import Frame, Scene, load_scene, simulate
from armtrim_elastic.inverse import activations_csv, frames_npz, summary

app = Typer(add_completion=False)

SAVE_EVERY_S = 30.0
FILES = {"activations": "activations.csv", "frames": "frames.npz", "report": "animation.html"}


def run_elastic(name: str, out: Path | None, as_json: bool) -> None:
    scene = load_scene(name)
    out = out or Path("out") / scene.name
    require_folder(out)
    for file in FILES.values():
        require_result(out / file, Path(name))
    frames: list[Frame] = []
    try:
        _solve(scene, frames, out)
    except (ArmtrimError, KeyboardInterrupt) as error:
        if len(frames) < 2:  # nothing is finished, so an earlier result stays
            raise
        _save(scene, frames, out)
        kept = f"{len(frames) - 1} of {scene.steps} frames are finished, and kept in {out}"
        if isinstance(error, ArmtrimError):
            raise ArmtrimError(f"{name}: {error}. {kept}") from None
        note(kept)
        raise
    _save(scene, frames, out)
    files = {key: str(out / file) for key, file in FILES.items()}
    result = {"out": str(out), **summary(scene, frames), **files}
    rows = [
        ["Frames", f"{result['steps']}, of {result['elements']} elements"],
        ["Centre of mass moved, mm", _listed(1e3 * np.array(result["travel_m"]))],
        ["That is, in body lengths", f"{result['travel_lengths']:.2f}"],
        ["Its greatest rise, mm", f"{1e3 * result['rise_m']:.1f}"],
        ["Turned about z, degrees", f"{np.degrees(result['turn_rad']):.1f}"],
        ["Least volume of an element", f"{result['least_volume']:.0%}"],
        *([f"Most force on '{k}', N", f"{v:.3g}"] for k, v in result["peak_force_n"].items()),
        ["Frames at the limit of iterations", str(result["unconverged_frames"])],
    ]
    ending = "\n".join(f"{key.capitalize()}: {result[key]}" for key in FILES)
    show(result, as_json, Grid(["Simulated", scene.name], rows), ending)


def _solve(scene: Scene, frames: list[Frame], out: Path) -> None:
    saved, every = time.monotonic(), max(scene.steps // 10, 1)
    with progress(f"Solving {scene.steps} frames, {len(scene.segments)} muscle segments") as report:
        for number, frame in enumerate(simulate(scene)):
            frames.append(frame)
            report(number / scene.steps)
            if number and not (number % every or sys.stderr.isatty()):
                note(f"frame {number}: loss {frame.loss:.3g}, {frame.iterations} iterations")
            if number and time.monotonic() > saved + SAVE_EVERY_S:
                _save(scene, frames, out)
                saved = time.monotonic()


def _save(scene: Scene, frames: list[Frame], out: Path) -> None:
    write_atomically(out / FILES["activations"], activations_csv(scene, frames))
    write_atomically(out / FILES["frames"], frames_npz(scene, frames))
    write_atomically(out / FILES["report"], animation(scene, frames))


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.1f}" for value in values)


@app.command()
def command(
    scene: Annotated[
        str, Argument(metavar="SCENE", help="A YAML file, or finger, caterpillar or jumper.")
    ],
    out: Annotated[
        Path | None, Option(help="The folder to write to.", show_default="out/<scene's name>")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the muscle activations that move a soft body toward its goals, and animate it."""
    run_elastic(scene, out, as_json)
