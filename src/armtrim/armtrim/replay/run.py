"""The loop's outputs for a log. The log does not answer them, so this is open loop."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.control.feedforward import ModelWindow
from armtrim.distillation.in_process import OnlineLearning
from armtrim.errors import error_at
from armtrim.estimation.blocks import Sample
from armtrim.logs.log import Log, even_segments, portions
from armtrim.logs.read import read_log, write_log
from armtrim.logs.repair import typical_step_s
from armtrim.loop import Loop
from armtrim.model.dynamics import EffortUnits, TorqueModel
from armtrim.model.friction import Presliding
from armtrim.model.policy import observe, unit_of
from armtrim.model.servo import Servos
from armtrim.model.version import Version
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.robot.load import load_robot, with_joints
from armtrim.robot.profile import Command, Effort, Gains, Limits, Safety
from armtrim.robot.robot import Robot, drive_of, with_effort_in_nm
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S, tick

# MERGED: The effort that a model expects for a recorded motion.

_PORTION_S = 20.0


def predict_effort(robot: Robot, version: Version, log: Log) -> Array:
    """Row for row, (T, n), in the units and convention of the profile's `effort`."""
    model, units = TorqueModel(robot, version.physics.loaded(robot)), EffortUnits(robot)
    actuators, presliding, efforts = version.physics.actuators, Presliding(), []
    for part, own in portions(log, _PORTION_S):
        effort = np.empty_like(part.position)
        for stretch in even_segments(part, robot):
            motion = replace(stretch.motion, time=stretch.start_s + stretch.motion.time)
            torque = model.torque(motion, actuators, presliding.along(actuators.motors(motion)))
            torque = torque + version.policy.torque(
                observe(motion, torque, version.physics.payload[0])
            )
            effort[stretch.rows] = stretch.at_rows(units.to_effort(torque, motion.position))
        efforts.append(effort[own])
    return np.concatenate(efforts)


# MERGED: A log, as the states and the reference that the control loop is to be given.

_NO_LIMIT = 1e9
_RATES_HZ = (20.0, 2000.0)


@dataclass(frozen=True, eq=False)
class ReplaySegment:
    """A part of a log without gaps. The loop starts afresh for each."""

    time: Array  # (T,): the log's own rows
    position: Array
    velocity: Array
    effort: Array  # NaN where the log has none
    sent: Array | None  # the commands that the arm got or, failing those, its targets
    reference: Motion  # evenly sampled

    def shifted(self, by_s: float) -> "ReplaySegment":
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


class RecordedReference(ReferenceGenerator):
    """Issues a scene's reference, whatever the controller asks for."""

    def __init__(self, robot: Robot, scene: ReplaySegment) -> None:
        super().__init__(robot)
        self._trajectory = _Sampled(scene.reference)

    def answer(self, cue: WindowRequest) -> list[Motion]:
        return super().answer(WindowRequest(cue.time, None))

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
        robot = narrowed_to(ModelStore.for_reading(model), robot)
    servos = unit_of(robot) == "rad"
    signals = ("velocity", "effort", "target", *["command"] * (adapt and servos))
    log = read_log(path, robot, signals, columns, topic)
    robot = with_joints(robot, log.joints)
    if adapt and all(x is None for x in (log.effort, *[log.command, log.target] * servos)):
        other = ", nor the positions that were sent" * servos
        raise error_at(path, None, f"has no effort{other}, so there is nothing to learn from")
    return _completed(robot, log), load_version(robot, model), log


def replay_segments(log: Log, robot: Robot) -> Iterator[ReplaySegment]:
    """Without targets, the measured motion is the reference."""
    wanted = log if log.target is None else replace(log, position=log.target, velocity=None)
    for measured, aim in zip(even_segments(log, robot), even_segments(wanted, robot), strict=True):
        part = log.part(measured.rows)
        yield ReplaySegment(
            part.time,
            part.position,
            measured.at_rows(measured.motion.velocity) if part.velocity is None else part.velocity,
            np.full_like(part.position, np.nan) if part.effort is None else part.effort,
            part.target if part.command is None else part.command,
            replace(aim.motion, time=aim.start_s + aim.motion.time),
        )


def _completed(robot: Robot, log: Log) -> Robot:
    """What the profile leaves out adds nothing: no feedback, and no fault for an error."""
    p, zero = robot.profile, (0.0,) * len(robot.joints)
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
        "limits": p.limits or Limits.model_construct(torque=tuple(robot.limits.torque)),
        "safety": safety.model_copy(update={"allow_effort": True}),  # nothing is sent
        "gains": p.gains or Gains.model_construct(kp=zero, kd=zero, ki=zero),
    }
    return replace(robot, profile=p.model_copy(update=rest))


_BATCH_WINDOWS = 40
_UNTRIMMED = (
    "The commands equal the targets, since the model has no servo terms. The '.effort' columns "
    "hold its torque for the measured motion, and are compared too."
)


@dataclass(frozen=True, eq=False)
class Run:
    joints: tuple[str, ...]
    interface: str  # what the command is: effort, position or velocity
    stamps: Array  # (T,), as in the log
    signals: dict[str, Array]  # command, target, position and perhaps effort; (T, n) each
    faults: list[str]

    @property
    def cautions(self) -> list[str]:
        """Why this run tests less of the model than it seems to."""
        return [*self.faults, *[_UNTRIMMED] * ("effort" in self.signals)]

    def write(self, path: Path) -> None:
        write_log(path, self.joints, self.stamps, self.signals, simulated=False)


class _Replaying(Loop):
    """The recorded arm never got this loop's commands, so only the log may teach it."""

    _reference: RecordedReference
    sent: Array | None = None  # to an arm that takes positions, in the present cycle

    def __init__(self, robot: Robot, version: Version, segment: ReplaySegment, adapt: bool) -> None:
        self._segment = segment
        super().__init__(robot, version, adapt=adapt)

    def _new_reference(self) -> RecordedReference:
        return RecordedReference(self.robot, self._segment)

    def _new_learning(self, version: Version) -> OnlineLearning:
        cycle_s = typical_step_s(self._segment.time)
        return OnlineLearning(self.robot, version, "recorded", "effort", cycle_s)

    def _learn(self, learning: OnlineLearning, sample: Sample) -> None:
        super()._learn(learning, sample._replace(command=self.sent))


class _Batched(_Replaying):
    """While nothing is learned, the feedforward of many windows can be computed in one go."""

    _batch = range(0)

    def _issue_windows(self, cue: WindowRequest) -> None:
        if (window := tick(cue.time, WINDOW_S)) not in self._batch:
            self._batch = range(window, window + _BATCH_WINDOWS)
            self._motion, self._rows = self._reference.spanning(window, _BATCH_WINDOWS)
            self._model = self._dynamics.process(self._motion, _BATCH_WINDOWS * WINDOW_S)
            self._residual = self._policy.process(self._model)
        start = (window - self._batch.start) * self._rows
        rows = slice(start, start + self._rows + 1)
        model, inputs = self._model, self.controller.setpoints
        ahead, payload_kg = model.motion.part(rows), np.asarray(model.payload_kg)[rows]
        inputs.add_reference(self._motion.part(rows))
        inputs.add_model(ModelWindow(ahead, model.torque[rows], payload_kg))
        inputs.add_residual(ahead.time, self._residual[rows])


def replay(
    robot: Robot,
    version: Version,
    log: Log,
    adapt: bool = False,
    report: Callable[[float], None] = lambda _: None,
) -> Run:
    """`report` is told the share that is done."""
    command, faults, row = np.empty_like(log.position), [], 0
    # A spring's twist is differentiated within each window, so there the windows' ends count.
    kind = _Replaying if adapt or version.physics.actuators.springs is not None else _Batched
    for scene in replay_segments(log, robot):
        loop, fault = kind(robot, version, scene, adapt), None
        sent = scene.sent if drive_of(robot).interface == "position" else None
        states = zip(scene.time.tolist(), scene.position, scene.velocity, scene.effort, strict=True)
        for index, state in enumerate(states):
            loop.sent = None if sent is None else sent[index]
            command[row] = loop.step(*state)
            if fault is None and (fault := loop.fault):
                faults.append(f"{state[0] - log.time[0]:.3f} s in, the loop holds: {fault}.")
            if (row := row + 1) % 2000 == 0:
                report(row / len(command))
    servos = version.physics.servos or Servos.nominal(robot)
    offsets = adapt or servos.coefficients.any() or version.policy.purpose.unit == "rad"
    run = run_of(robot, log, command, faults)
    if run.interface != "position" or offsets:
        return run
    # Or every model would give the same run.
    effort = predict_effort(with_effort_in_nm(robot), version, log)
    return replace(run, signals=run.signals | {"effort": effort})


def run_of(robot: Robot, log: Log, command: Array, faults: list[str]) -> Run:
    target = log.position if log.target is None else log.target
    signals = {"command": command, "target": target, "position": log.position}
    stamps = log.time if log.stamps is None else log.stamps
    return Run(robot.joints, drive_of(robot).interface, stamps, signals, faults)
