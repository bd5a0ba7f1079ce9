"""armtrim train"""

import time
from dataclasses import asdict
from pathlib import Path

from armtrim._errors import located, require_extra
from armtrim._model.store import ModelFolder
from armtrim._model.version import nominal_version
from armtrim._robot.load import load_robot
from armtrim_cli._commands.shared import learning_arm, require_finite
from armtrim_cli._console import Grid, progress, show


def run_train(
    robot_name: str, model: Path, minutes: float, steps: int | None, seed: int, as_json: bool
) -> None:
    robot, folder = load_robot(learning_arm(robot_name)), ModelFolder(model)
    require_finite("--minutes", minutes)
    folder.require_room_for(robot)
    active = folder.active_for(robot) if folder.exists() else nominal_version(robot)
    if active.arm == "recorded":
        cause = "is a real arm's model, and training runs only on the stock simulated arm"
        raise located(model, None, f"{cause}: a policy from there would not suit it")
    require_extra("learn", "torch")
    require_extra("learn", "mujoco")
    from armtrim_learn._train import train

    started = time.monotonic()
    with progress("Training, then testing on unseen motions") as report:

        def share_done(step: int) -> float:
            share = step / steps if steps else (time.monotonic() - started) / (60 * minutes)
            report(share)
            return share

        candidate = train(robot, active, seed, share_done)
    if not folder.exists():
        folder.add(active)
    number = folder.add(candidate.version, activate=candidate.passes)
    scores = {"before": candidate.before, "after": candidate.after}
    grid = Grid(
        ["Simulated", "RMS error, mrad", "Chatter, N m"],
        [[k, f"{1e3 * s.rms_rad:.3f}", f"{s.chatter_nm:.3f}"] for k, s in scores.items()],
    )
    verdict = "is now active" if candidate.passes else "adds nothing, and stays inactive"
    result = {"model": str(folder.path), "version": number, "active": candidate.passes}
    result.update({name: asdict(score) for name, score in scores.items()})
    show(result, as_json, grid, f"Version {number} in {folder.path} {verdict}")
