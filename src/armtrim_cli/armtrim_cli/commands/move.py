"""`armtrim move` runs a motion from a file on the enabled arm, once the user has agreed."""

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
from armtrim_cli.console import Grid, note, show, show_text
from armtrim_cli.options import Json, Namespace
from armtrim_ros.network import prepare_ros

_UNMOVED_RAD = 1e-3

app = Typer(add_completion=False)


@app.command()
def run_move(
    path: Annotated[Path, Argument(metavar="MOTION.csv", help="A motion from excite or plan.")],
    approach: Annotated[
        bool,
        Option("--approach", help="First go slowly to its start, unchecked for collisions."),
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Move without asking.")] = False,
    namespace: Namespace = "",
    as_json: Json = False,
) -> None:
    """Show a motion, ask, and run it on the enabled arm. Ctrl-C brakes.

    The command fails unless the arm gets to the end of the motion.
    """
    file = playback.read_motion(path)
    prepare_ros()
    from armtrim_ros.conversions import max_points
    from armtrim_ros.tools.move import connected_mover

    with connected_mover(namespace) as mover:
        joints, pose = mover.held_pose()
        motion = playback.nearest(file.in_order(joints), pose, mover.continuous(joints))
        points = playback.thinned(motion, max_points(len(joints)) - 1)
        _preview(joints, pose, motion)
        _check_approach(joints, pose, motion, approach)
        if not (yes or _confirmed()):
            raise ArmtrimError("the answer was not yes, so nothing was sent")
        _, pose_now = mover.held_pose()
        if np.abs(pose_now - pose).max() > _UNMOVED_RAD:
            raise ArmtrimError("the arm has moved since the motion was shown, so nothing was sent")
        note("Moving. Ctrl-C brakes.")
        mover.play(joints, playback.approached(points, pose))
    result = {
        "success": True,
        "duration_s": float(motion.time[-1]),
        "approach_s": playback.approach_s(motion, pose),
    }
    show(result, as_json, "The arm reached the end of the motion.")


def _preview(joints: list[str], pose: Array, motion: Motion) -> None:
    """Show what the arm would do. It goes to standard error, beside the question."""
    columns = {
        "Now": pose,
        "Start": motion.position[0],
        "Lowest": motion.position.min(axis=0),
        "Highest": motion.position.max(axis=0),
        "Peak speed, /s": np.abs(motion.velocity).max(axis=0),
    }
    grid = Grid.of_numbers("In rad", joints, columns, decimals=3)
    with contextlib.redirect_stdout(sys.stderr):
        show_text(grid, f"The motion takes {motion.time[-1]:.1f} s at full speed.")


def _check_approach(joints: list[str], pose: Array, motion: Motion, allowed: bool) -> None:
    """If the arm is away from the motion's start, describe the approach, or refuse it."""
    offset_rad = np.abs(motion.position[0] - pose)
    if offset_rad.max() <= playback.NEAR_START_RAD:
        return
    distance = f"{joints[offset_rad.argmax()]} is {offset_rad.max():.3f} rad from the start"
    if not allowed:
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
