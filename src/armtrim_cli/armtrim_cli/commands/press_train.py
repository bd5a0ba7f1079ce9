"""`armtrim press-train` trains a force policy on the simulated arm."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from armtrim.errors import error_at, require_extra
from armtrim.files import write_atomically
from armtrim.force.control import require_force
from armtrim_cli.commands.arms import REFERENCE_ARM, arm_to_press
from armtrim_cli.commands.outputs import require_writable
from armtrim_cli.console import Grid, note, progress, show
from armtrim_cli.options import Json, Minutes, PressModel, Profile, Seed, Steps

if TYPE_CHECKING:
    from armtrim_learn.rl.force import Score

app = Typer(add_completion=False)


@app.command()
def run_press_train(
    out: Annotated[Path, Option(help="The ONNX file to write, if the policy helps.")],
    robot_name: Profile = REFERENCE_ARM,
    model: PressModel = None,
    minutes: Minutes = 5.0,
    steps: Steps = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG force policy in simulation. It is written only if it helps."""
    robot, version = arm_to_press(robot_name, model)
    if require_force(robot).settings.sensor_topic is None:
        raise error_at(robot.source, None, "a force policy needs 'force.sensor_topic'")
    require_writable(out)
    if out.exists() or out.suffix != ".onnx":
        raise error_at(out, None, "should be a new file whose name ends in .onnx")
    require_extra("learn", "torch")
    require_extra("learn", "mujoco")
    from armtrim_learn.rl.force import rejection_reason, score, train_force_policy

    started = time.monotonic()
    with progress("Training") as report_progress:

        def fraction_done(step: int) -> float:
            fraction = step / steps if steps else (time.monotonic() - started) / (60 * minutes)
            report_progress(fraction)
            return fraction

        policy = train_force_policy(robot, version, seed, fraction_done)

    note("Testing on unseen surfaces and paths ...")
    without_policy = score(robot, version, None, seed)
    with_policy = score(robot, version, policy, seed)
    objection = rejection_reason(without_policy, with_policy)
    if objection:
        verdict = f"The policy adds nothing: {objection}. No file was written."
    else:
        write_atomically(out, policy)
        verdict = (
            f"The policy helps. Name {out} as 'force.policy' in a profile; hardware refuses it."
        )
    result = {
        "helps": not objection,
        "objection": objection,
        "out": None if objection else str(out),
        "without": asdict(without_policy),
        "with": asdict(with_policy),
    }
    grid = Grid(
        ["Simulated", "RMS error, N", "Chatter, N m", "With 10 ms more, N", "Hard surface, N"],
        [_score_row("without", without_policy), _score_row("with", with_policy)],
    )
    show(result, as_json, grid, verdict)


def _score_row(name: str, score: "Score") -> list[str]:
    return [
        name,
        f"{score.rms_n:.2f}",
        f"{score.chatter_nm:.2f}",
        f"{score.delayed_rms_n:.2f}",
        f"{score.hard_rms_n:.2f}",
    ]
