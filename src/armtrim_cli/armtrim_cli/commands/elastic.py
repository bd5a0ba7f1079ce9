"""`armtrim elastic` solves for the muscle activations of a soft body, and animates the result."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.errors import ArmtrimError
from armtrim.files import write_atomically
from armtrim_cli.commands.outputs import require_folder, require_result
from armtrim_cli.console import Grid, note, progress, show
from armtrim_cli.options import Json

if TYPE_CHECKING:
    from armtrim_elastic import Frame, Scene

SAVE_EVERY_S = 30.0
FILES = {"activations": "activations.csv", "frames": "frames.npz", "report": "animation.html"}

app = Typer(add_completion=False)


@app.command()
def run_elastic(
    name: Annotated[
        str, Argument(metavar="SCENE", help="A YAML file, or finger, caterpillar or jumper.")
    ],
    out: Annotated[
        Path | None, Option(help="The folder to write to.", show_default="out/<scene's name>")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the muscle activations that move a soft body toward its goals, and animate it."""
    from armtrim_elastic import load_scene
    from armtrim_elastic.inverse import summary

    scene = load_scene(name)
    out = out or Path("out") / scene.name
    require_folder(out)
    for file in FILES.values():
        require_result(out / file, Path(name))

    frames: list[Frame] = []
    try:
        _solve(scene, frames, out)
    except (ArmtrimError, KeyboardInterrupt) as error:
        if len(frames) < 2:  # no step is finished, so an earlier result stays
            raise
        _save(scene, frames, out)
        kept = f"{len(frames) - 1} of {scene.steps} frames are finished, and kept in {out}"
        if isinstance(error, ArmtrimError):
            raise ArmtrimError(f"{name}: {error}. {kept}") from None
        note(kept)
        raise
    _save(scene, frames, out)

    metrics = summary(scene, frames)
    files = {key: str(out / file) for key, file in FILES.items()}
    written = [f"{key.capitalize()}: {path}" for key, path in files.items()]
    result = {"out": str(out), **metrics, **files}
    show(result, as_json, _metrics_grid(scene.name, metrics), *written)


def _solve(scene: "Scene", frames: "list[Frame]", out: Path) -> None:
    """Append each frame to `frames` as it is solved, so that a failure loses none of them."""
    from armtrim_elastic import simulate

    saved_at = time.monotonic()
    frames_between_notes = max(scene.steps // 10, 1)
    description = f"Solving {scene.steps} frames, {len(scene.segments)} muscle segments"
    with progress(description) as report_progress:
        for number, frame in enumerate(simulate(scene)):
            frames.append(frame)
            report_progress(number / scene.steps)
            if number == 0:  # the body at rest
                continue
            if number % frames_between_notes == 0 and not sys.stderr.isatty():
                note(f"frame {number}: loss {frame.loss:.3g}, {frame.iterations} iterations")
            if time.monotonic() > saved_at + SAVE_EVERY_S:
                _save(scene, frames, out)
                saved_at = time.monotonic()


def _save(scene: "Scene", frames: "list[Frame]", out: Path) -> None:
    from armtrim_cli.reports.elastic import animation
    from armtrim_elastic.inverse import activations_csv, frames_npz

    write_atomically(out / FILES["activations"], activations_csv(scene, frames))
    write_atomically(out / FILES["frames"], frames_npz(scene, frames))
    write_atomically(out / FILES["report"], animation(scene, frames))


def _metrics_grid(scene_name: str, metrics: dict) -> Grid:
    travel_mm = ", ".join(f"{1e3 * metres:.1f}" for metres in metrics["travel_m"])
    rows = [
        ["Frames", f"{metrics['steps']}, of {metrics['elements']} elements"],
        ["Travel of the centre of mass, mm", travel_mm],
        ["Travel in body lengths", f"{metrics['travel_lengths']:.2f}"],
        ["Greatest rise, mm", f"{1e3 * metrics['rise_m']:.1f}"],
        ["Turn about z, degrees", f"{np.degrees(metrics['turn_rad']):.1f}"],
        ["Least volume of an element", f"{metrics['least_volume']:.0%}"],
    ]
    for obstacle, force_n in metrics["peak_force_n"].items():
        rows.append([f"Peak force on '{obstacle}', N", f"{force_n:.3g}"])
    rows.append(["Frames at the iteration limit", str(metrics["unconverged_frames"])])
    return Grid(["Simulated", scene_name], rows)
