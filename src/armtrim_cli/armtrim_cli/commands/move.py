"""armtrim move"""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError
from armtrim.reference import playback
from armtrim.signals import Motion
from armtrim_cli.console import Grid, note, show
from armtrim_cli.options import (
    Json,
    Namespace,
)
from armtrim_ros.network import prepare_ros

app = Typer(add_completion=False)

_UNMOVED_RAD = 1e-3


def run_move(path: Path, approach: bool, yes: bool, namespace: str, as_json: bool) -> None:
    """Show the motion in `path`, ask, and play it. Raises unless the arm gets to its end."""
    file = playback.read_motion(path)
    prepare_ros()
    from armtrim_ros.conversions import max_points
    from armtrim_ros.tools.move import connected_mover

    with connected_mover(namespace) as mover:
        joints, pose = mover.held_pose()
        motion = playback.nearest(file.in_order(joints), pose, mover.continuous(joints))
        points = playback.thinned(motion, max_points(len(joints)) - 1)
        _preview(joints, pose, motion, approach)
        if not (yes or _confirmed()):
            raise ArmtrimError("the answer was not yes, so nothing was sent")
        if np.abs(mover.held_pose()[1] - pose).max() > _UNMOVED_RAD:
            raise ArmtrimError("the arm has moved since the motion was shown, so nothing was sent")
        note("Moving. Ctrl-C brakes.")
        mover.play(joints, playback.approached(points, pose))
    result = {
        "success": True,
        "duration_s": float(motion.time[-1]),
        "approach_s": playback.approach_s(motion, pose),
    }
    show(result, as_json, "The arm reached the end of the motion.")


def _preview(joints: list[str], pose: Array, motion: Motion, approach: bool) -> None:
    """Show what the arm would do, beside the question. Refuses an approach that was not asked."""
    position = motion.position
    speed = np.abs(motion.velocity).max(axis=0)
    table = np.column_stack([pose, position[0], position.min(axis=0), position.max(axis=0), speed])
    rows = [
        [joint, *(f"{value:.3f}" for value in row)]
        for joint, row in zip(joints, table, strict=True)
    ]
    grid = Grid(["In rad", "Now", "Start", "Lowest", "Highest", "Peak speed, /s"], rows)
    with contextlib.redirect_stdout(sys.stderr):
        show({}, False, grid, f"The motion takes {motion.time[-1]:.1f} s at full speed.")
    gap = np.abs(position[0] - pose)
    if gap.max() <= playback.NEAR_START_RAD:
        return
    distance = f"{joints[gap.argmax()]} is {gap.max():.3f} rad from the start"
    if not approach:
        raise ArmtrimError(
            f"{distance} (at most {playback.NEAR_START_RAD}). Bring the arm there, or add "
            "--approach for a slow, straight joint move that is not checked for collisions"
        )
    note(
        f"{distance}. First the joints go straight from Now to Start, in "
        f"{playback.approach_s(motion, pose):.1f} s and at up to {playback.APPROACH_SPEED_RAD_S} "
        "rad/s. That approach is NOT checked for collisions."
    )


def _confirmed() -> bool:
    note("Move the arm? Type yes to go on.")
    answer = sys.stdin.readline() if sys.stdin else ""
    return answer.strip().lower() in ("y", "yes")


@app.command()
def command(
    motion: Annotated[Path, Argument(metavar="MOTION.csv", help="A motion from excite or plan.")],
    approach: Annotated[
        bool,
        Option("--approach", help="First go slowly to its start, unchecked for collisions."),
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Move without asking.")] = False,
    namespace: Namespace = "",
    as_json: Json = False,
) -> None:
    """Show a motion, ask, and play it on the enabled arm. Ctrl-C brakes."""
    run_move(motion, approach, yes, namespace, as_json)
