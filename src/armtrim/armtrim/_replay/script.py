"""A log, as the states and the reference that the control loop is to be given."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, resample
from armtrim._control.reference import Cue, Reference
from armtrim._control.timing import WINDOW_S
from armtrim._control.trajectory import Trajectory
from armtrim._errors import located
from armtrim._logs.log import Log, stretches
from armtrim._logs.log_file import read_log
from armtrim._model.labels import unit_of
from armtrim._model.store import ModelFolder, load_version, narrowed_to
from armtrim._model.version import Version
from armtrim._motion import Motion
from armtrim._robot.load import load_robot, with_joints
from armtrim._robot.profile import Command, Effort, Gains, Limits, Safety
from armtrim._robot.robot import Robot

_NO_LIMIT = 1e9
_RATES_HZ = (20.0, 2000.0)


@dataclass(frozen=True, eq=False)
class Scene:
    """A part of a log without gaps. The loop starts afresh for each."""

    time: Array  # (T,): the log's own rows
    position: Array
    velocity: Array
    effort: Array  # NaN where the log has none
    sent: Array | None  # the commands that the arm got or, failing those, its targets
    reference: Motion  # evenly sampled

    def shifted(self, by_s: float) -> "Scene":
        reference = replace(self.reference, time=self.reference.time + by_s)
        return replace(self, time=self.time + by_s, reference=reference)


class _Sampled(Trajectory):
    """Linear between knots: a quintic through noisy positions would accelerate wildly."""

    def sample(self, time: Array) -> Motion:
        k = self.knots
        first, last = np.searchsorted(k.time, time[[0, -1]])
        near = slice(max(first - 1, 0), last + 1)
        values = (k.position, k.velocity, k.acceleration)
        return Motion(time, *(resample(time, k.time[near], v[near]) for v in values))


class RecordedReference(Reference):
    """Issues a scene's reference, whatever the controller asks for."""

    def __init__(self, robot: Robot, scene: Scene) -> None:
        super().__init__(robot)
        self._trajectory = _Sampled(scene.reference)

    def answer(self, cue: Cue) -> list[Motion]:
        return super().answer(Cue(cue.time, None))

    def spanning(self, first: int, count: int) -> tuple[Motion, int]:
        """That many windows as one, and the rows from the start of each to that of the next."""
        assert self._trajectory is not None
        step_s = float(self._offsets[1])
        rows = round(WINDOW_S / step_s)
        offsets = step_s * np.arange((count - 1) * rows + len(self._offsets))
        return self._trajectory.sample(first * WINDOW_S + offsets), rows


def load_script(
    robot_name: str | os.PathLike[str],
    model: str | os.PathLike[str] | None,
    path: Path,
    columns: Path | None = None,
    topic: str | None = None,
    adapt: bool = False,
) -> tuple[Robot, Version, Log]:
    """The robot is narrowed to the log's joints, and completed so that a loop can run on it."""
    robot = load_robot(robot_name)
    if model:
        robot = narrowed_to(ModelFolder.for_reading(model), robot)
    servos = unit_of(robot) == "rad"
    signals = ("velocity", "effort", "target", *["command"] * (adapt and servos))
    log = read_log(path, robot, signals, columns, topic)
    robot = with_joints(robot, log.joints)
    if adapt and all(x is None for x in (log.effort, *[log.command, log.target] * servos)):
        other = ", nor the positions that were sent" * servos
        raise located(path, None, f"has no effort{other}, so there is nothing to learn from")
    return _completed(robot, log), load_version(robot, model), log


def scenes(log: Log, robot: Robot) -> Iterator[Scene]:
    """Without targets, the measured motion is the reference."""
    wanted = log if log.target is None else replace(log, position=log.target, velocity=None)
    for measured, aim in zip(stretches(log, robot), stretches(wanted, robot), strict=True):
        part = log.part(measured.rows)
        yield Scene(
            part.time,
            part.position,
            measured.at_rows(measured.motion.velocity) if part.velocity is None else part.velocity,
            np.full_like(part.position, np.nan) if part.effort is None else part.effort,
            part.target if part.command is None else part.command,
            replace(aim.motion, time=aim.start_s + aim.motion.time),
        )


def _completed(robot: Robot, log: Log) -> Robot:
    """What the profile leaves out adds nothing: no feedback, and no fault for an error."""
    p, zero = robot._profile, (0.0,) * len(robot.joints)
    command = p.command or Command(kind="effort", topic="unused")
    safety = p.safety or Safety(on_fault="hold", max_error_rad=_NO_LIMIT, state_timeout_s=_NO_LIMIT)
    if not p.gains and command.hardware_interface != "position":
        safety = safety.model_copy(update={"max_error_rad": _NO_LIMIT})
    rest = {
        "joints": robot.joints,
        "rate_hz": p.rate_hz or float(np.clip(np.rint(1 / log.step_s), *_RATES_HZ)),
        "command": command.model_copy(
            update={"robot_adds_gravity": bool(command.robot_adds_gravity)}
        ),
        "effort": p.effort or Effort(scale=1.0, includes_gravity=True),
        "limits": p.limits or Limits.model_construct(torque=tuple(robot._limits.torque)),
        "safety": safety.model_copy(update={"allow_effort": True}),  # nothing is sent
        "gains": p.gains or Gains.model_construct(kp=zero, kd=zero, ki=zero),
    }
    return replace(robot, _profile=p.model_copy(update=rest))
