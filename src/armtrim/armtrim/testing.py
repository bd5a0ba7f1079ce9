"""Regression tests from recordings, for pytest or any other runner. Needs no ROS."""

import os
import warnings

from armtrim.files import expand_home
from armtrim.replay.compare import Comparison, failures, stored_pieces
from armtrim.replay.run import Replay, open_replay_inputs

__all__ = ["assert_replays"]


def assert_replays(
    robot: str | os.PathLike[str],
    log: str | os.PathLike[str],
    against: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    adapt: bool = False,
    columns: str | os.PathLike[str] | None = None,
    topic: str | None = None,
) -> None:
    """Assert that the control loop still gives a stored run's commands for a log.

    Args:
        robot: A built-in name, a profile, or a bare URDF or xacro.
        log: A bag or a CSV file.
        against: The stored run, from `armtrim replay --out`.
        model: A model folder or the name of a shipped model; None for the URDF alone.
        tolerance: In the command's unit. By default 1e-3 N m, 1e-6 rad or 1e-5 rad/s.
        adapt: Whether the loop learns as it goes.
        columns: A column map, for a CSV in another layout.
        topic: The joint states, for a bag that has several.

    Raises:
        AssertionError: With each column that differs, by how much, and from when. Also if a
            fault leaves the loop holding for nearly all of the log.
        InputError: If a file is missing or wrong.
    """
    __tracebackhide__ = True
    column_map = None if columns is None else expand_home(columns)
    comparison = Comparison(stored_pieces(expand_home(against)), tolerance)
    arm, version, pieces = open_replay_inputs(
        robot, model, expand_home(log), column_map, topic, adapt
    )
    for run in Replay(arm, version, adapt).runs(pieces):
        comparison.add(run)
    for caution in run.cautions:
        warnings.warn(f"{log}: {caution}", stacklevel=2)
    differences = failures(comparison.checks())
    if differences:
        raise AssertionError("\n".join([f"{log} no longer replays as {against}:", *differences]))
