"""Runs a model over a log, for the control loop's commands or for the effort that it expects.

The recorded arm does not answer the new commands, so a replay is open loop.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.distillation.in_process import OnlineLearning
from armtrim.errors import InputError, error_at
from armtrim.estimation.blocks import Sample
from armtrim.logs.log import Log, even_segments, portions
from armtrim.logs.read import read_log, read_log_pieces, write_log
from armtrim.loop import Loop
from armtrim.model.dynamics import EffortUnits, TorqueModel
from armtrim.model.friction import Presliding
from armtrim.model.policy import observe, unit_of
from armtrim.model.servo import Servos
from armtrim.model.version import Version
from armtrim.reference.generator import WindowRequest
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.replay.segments import RecordedReference, ReplaySegment, overlapping, replay_segments
from armtrim.robot.load import load_robot, with_joints
from armtrim.robot.profile import Command, Effort, Gains, Limits, Safety
from armtrim.robot.robot import Robot, sending_nothing, with_effort_in_nm
from armtrim.timing import WINDOW_S, tick

_NO_LIMIT = 1e9
_MIN_RATE_HZ = 20.0
_MAX_RATE_HZ = 2000.0
_BATCH_WINDOWS = 40
_ROWS_PER_REPORT = 2000
_PORTION_S = 20.0  # effort is predicted for this much of a log at a time
_COMMANDS_EQUAL_TARGETS = (
    "The commands equal the targets, since the model has no servo terms. The '.effort' columns "
    "hold its torque for the measured motion, and are compared too."
)


@dataclass(frozen=True, eq=False)
class Run:
    """The result of a replay, with one row for each row of the log, or of a piece of it.

    The faults, the clipping and the time spent holding are those of the whole log so far.

    Attributes:
        joints: The names of the columns.
        interface: What the command is: "effort", "position" or "velocity".
        stamps: The log's own stamps, (T,).
        signals: "command", "target", "position" and perhaps "effort", (T, n) each.
        faults: When and why the loop began to hold, for people to read.
        clipping: A sentence for each joint whose position offset was clipped.
        held_fraction: The fraction of the rows in which the loop held after a fault.
        recorded_fault: What went wrong on the arm, if the log is a fault's bag.
    """

    joints: tuple[str, ...]
    interface: str
    stamps: Array
    signals: dict[str, Array]
    faults: list[str]
    clipping: tuple[str, ...] = ()
    held_fraction: float = 0.0
    recorded_fault: str | None = None

    @staticmethod
    def from_commands(robot: Robot, log: Log, command: Array, faults: list[str]) -> "Run":
        """Return the run in which the log's rows gave `command`, (T, n)."""
        target = log.position if log.target is None else log.target
        position = log.position if log.raw_position is None else log.raw_position
        signals = {"command": command, "target": target, "position": position}
        stamps = next(each for each in (log.raw_stamps, log.stamps, log.time) if each is not None)
        return Run(robot.joints, robot.drive.interface, stamps, signals, faults)

    @property
    def cautions(self) -> list[str]:
        """The reasons why this run tests less of the model than it seems to."""
        cautions = [*self.faults, *self.clipping]
        recorded = self.recorded_fault
        if recorded is not None and not self.faults:
            cautions.append(f"The replay did not meet the bag's own fault: {recorded}")
        elif recorded is not None and recorded not in self.faults[0]:  # It may hold an earlier one.
            cautions.append(f"The bag itself was written after this fault: {recorded}")
        if "effort" in self.signals:
            cautions.append(_COMMANDS_EQUAL_TARGETS)
        return cautions

    def write(self, path: Path) -> None:
        """Store the run as a CSV log."""
        write_log(path, self.joints, self.stamps, self.signals, simulated=False)


def load_replay_inputs(
    robot_name: str | os.PathLike[str],
    model: str | os.PathLike[str] | None,
    path: Path,
    columns: Path | None = None,
    topic: str | None = None,
    adapt: bool = False,
    keeps_faults: bool = True,
) -> tuple[Robot, Version, Log]:
    """Load the robot, the model and the whole log at `path`, as `replay` takes them.

    The robot is narrowed to the log's joints, and its profile is completed so that a loop can run.
    Unless `keeps_faults`, the log's bad rows are left out.

    Raises:
        InputError: If a file is wrong, or `adapt` is set and the log has nothing to learn from.
    """
    robot = _robot_of(robot_name, model)
    log = read_log(path, robot, _signals(robot, adapt), columns, topic, keeps_faults=keeps_faults)
    return (*_fitted_to(log, robot, model, adapt), log)


def open_replay_inputs(
    robot_name: str | os.PathLike[str],
    model: str | os.PathLike[str] | None,
    path: Path,
    columns: Path | None = None,
    topic: str | None = None,
    adapt: bool = False,
) -> tuple[Robot, Version, Iterator[Log]]:
    """Do as `load_replay_inputs` for a log of any length, whose pieces `Replay.runs` takes."""
    robot = _robot_of(robot_name, model)
    pieces = read_log_pieces(path, robot, _signals(robot, adapt), columns, topic, keeps_faults=True)
    first = next(pieces)
    return (*_fitted_to(first, robot, model, adapt), chain(iter([first]), pieces))


def _robot_of(robot_name: str | os.PathLike[str], model: str | os.PathLike[str] | None) -> Robot:
    robot = load_robot(robot_name)
    return narrowed_to(ModelStore.for_reading(model), robot) if model else robot


def _signals(robot: Robot, adapt: bool) -> tuple[str, ...]:
    signals = ("velocity", "effort", "target")
    return (*signals, "command") if adapt and unit_of(robot) == "rad" else signals


def _fitted_to(
    log: Log, robot: Robot, model: str | os.PathLike[str] | None, adapt: bool
) -> tuple[Robot, Version]:
    robot = with_joints(robot, log.joints)
    if adapt:
        _require_something_to_learn(log, log.source, unit_of(robot) == "rad")
    return _with_complete_profile(robot, log), load_version(robot, model)


def replay(
    robot: Robot,
    version: Version,
    log: Log,
    adapt: bool = False,
    report: Callable[[float], None] = lambda _: None,
) -> Run:
    """Give each of a whole log's joint states to the control loop, and return its commands."""
    (run,) = Replay(robot, version, adapt, report).runs([log])
    return run


class Replay:
    """Gives each of a log's joint states to the control loop, piece by piece.

    The loop starts afresh after a gap, except in a fault's bag, where the gap may be the fault.

    Args:
        robot: The arm, with a profile that can run a loop.
        version: The model.
        adapt: Whether the loop learns as it goes.
        report: This is told the fraction that is done.

    Attributes:
        rows: How many rows have been replayed.
        warnings: What has been wrong with the log.
        has_targets: Whether the log has had targets.
    """

    def __init__(
        self,
        robot: Robot,
        version: Version,
        adapt: bool = False,
        report: Callable[[float], None] = lambda _: None,
    ) -> None:
        self.rows = 0
        self.warnings: tuple[str, ...] = ()
        self.has_targets = False
        self._robot = robot
        self._version = version
        self._adapt = adapt
        self._report = report
        self._loop: ReplayLoop | None = None
        self._start_s = 0.0
        self._done = 0.0
        self._faults: list[str] = []
        self._clipping: dict[str, str] = {}
        self._held_rows = 0

    def runs(self, pieces: Iterable[Log]) -> Iterator[Run]:
        """Yield the loop's commands for consecutive parts of a log."""
        for log, own in overlapping(pieces):
            if not self.rows:
                self._start_s = float(log.time[0])
            self.warnings = log.warnings
            self.has_targets |= log.target is not None
            commands = np.empty_like(log.position)
            for segment in replay_segments(log, self._robot):
                rows = range(max(segment.rows.start, own.start), min(segment.rows.stop, own.stop))
                if rows:
                    goes_on = rows.start > segment.rows.start or log.fault is not None
                    loop = self._loop_for(segment, goes_on)
                    if log.fault is None:  # a recording's targets may well have been a stream
                        loop.controller.trail.streamed_until_s = math.inf
                    self._step(loop, log, segment, rows, commands)
            self.rows += own.stop - own.start
            self._done = log.done
            yield self._run(log, own, commands[own])

    def _loop_for(self, segment: ReplaySegment, goes_on: bool) -> "ReplayLoop":
        if goes_on and self._loop is not None:
            self._loop.continue_with(segment)
            return self._loop
        # A flexible joint's twist is differentiated within each window, so their ends matter.
        can_batch = not self._adapt and self._version.physics.actuators.springs is None
        loop_class = BatchedReplayLoop if can_batch else ReplayLoop
        self._loop = loop_class(self._robot, self._version, segment, self._adapt)
        return self._loop

    def _step(
        self, loop: "ReplayLoop", log: Log, segment: ReplaySegment, rows: range, commands: Array
    ) -> None:
        """Fill in the commands of some of a log's rows, which all lie in `segment`."""
        holding = loop.fault is not None
        for row in rows:
            commands[row] = loop.step_row(row - segment.rows.start)
            if holding:
                self._held_rows += 1
            elif loop.fault is not None:
                holding = True
                since_s = log.time[row] - self._start_s
                self._faults.append(f"{since_s:.3f} s in, the loop holds: {loop.fault}.")
            if row % _ROWS_PER_REPORT == 0:
                self._report(self._done + (log.done - self._done) * row / len(commands))
        self._clipping = loop.controller.clipping | self._clipping

    def _run(self, log: Log, own: slice, commands: Array) -> Run:
        robot = self._robot
        run = replace(
            Run.from_commands(robot, log.part(own), commands, list(self._faults)),
            clipping=tuple(f"{sentence}." for sentence in self._clipping.values()),
            held_fraction=self._held_rows / self.rows,
            recorded_fault=log.fault,
        )
        if run.interface != "position" or self._adapt or _offsets_positions(robot, self._version):
            return run
        # The commands equal the targets, so without the effort every model would give the same run.
        effort = predict_effort(with_effort_in_nm(robot), self._version, log)
        return replace(run, signals=run.signals | {"effort": effort[own]})


def predict_effort(robot: Robot, version: Version, log: Log) -> Array:
    """Return the effort that a model expects for each row of a log, (T, n).

    It is in the units and the convention of the profile's `effort`.
    """
    model = TorqueModel(robot, version.physics.loaded(robot))
    units = EffortUnits(robot)
    actuators = version.physics.actuators
    presliding = Presliding()
    efforts = []
    for portion, own_rows in portions(log, _PORTION_S):
        effort = np.empty_like(portion.position)
        for segment in even_segments(portion, robot):
            motion = replace(segment.motion, time=segment.start_s + segment.motion.time)
            slip = presliding.along(actuators.motors(motion))
            torque = model.torque(motion, actuators, slip)
            observation = observe(motion, torque, version.physics.payload[0])
            torque = torque + version.policy.torque(observation)
            effort[segment.rows] = segment.at_rows(units.to_effort(torque, motion.position))
        efforts.append(effort[own_rows])
    return np.concatenate(efforts)


class ReplayLoop(Loop):
    """A control loop whose states and reference come from one segment of a log.

    The recorded arm never got this loop's commands, so the loop learns only from what is logged.
    """

    _reference: RecordedReference

    def __init__(self, robot: Robot, version: Version, segment: ReplaySegment, adapt: bool) -> None:
        self._segment = segment
        self._row = 0
        super().__init__(robot, version, adapt=adapt)
        self.controller.replays = True

    def continue_with(self, segment: ReplaySegment) -> None:
        """Take the states and the reference from another segment, without starting afresh."""
        self._segment = segment
        self._reference.continue_with(segment)

    def step_row(self, row: int) -> Array:
        """Return the command for the joint state in one row of the segment."""
        self._row = row
        segment = self._segment
        time = float(segment.time[row])
        try:
            return self.step(
                time, segment.position[row], segment.velocity[row], segment.effort[row]
            )
        except InputError:  # An arm that takes positions gets none until it has reported one.
            return np.full_like(segment.position[row], np.nan)

    def _new_reference(self) -> RecordedReference:
        return RecordedReference(self.robot, self._segment)

    def _new_learning(self, version: Version) -> OnlineLearning:
        cycle_s = self._segment.reference.step_s
        return OnlineLearning(self.robot, version, "recorded", "effort", cycle_s)

    def _learn(self, learning: OnlineLearning, sample: Sample) -> None:
        sent = None
        if self._segment.sent is not None and self.robot.drive.interface == "position":
            sent = self._segment.sent[self._row]
        super()._learn(learning, sample._replace(command=sent))


class BatchedReplayLoop(ReplayLoop):
    """A faster replay, which computes the feedforward of many windows at once.

    That is possible only while nothing is learned.
    """

    _batch = range(0)  # the numbers of the windows that have been computed

    def _issue_windows(self, request: WindowRequest) -> None:
        window = tick(request.time, WINDOW_S)
        if window not in self._batch:
            self._compute_batch(window)
        stride = self._reference.rows_per_window
        start = (window - self._batch.start) * stride
        rows = slice(start, start + stride + 1)
        model = self._batch_model.part(rows)
        setpoints = self.controller.setpoints
        setpoints.add_reference(self._batch_reference.part(rows))
        setpoints.add_model(model)
        setpoints.add_residual(model.motion.time, self._batch_residual[rows])

    def _compute_batch(self, first_window: int) -> None:
        reference = self._reference.joined_windows(first_window, _BATCH_WINDOWS)
        self._batch = range(first_window, first_window + _BATCH_WINDOWS)
        self._batch_reference = reference
        self._batch_model = self._dynamics.process(reference, _BATCH_WINDOWS * WINDOW_S)
        self._batch_residual = self._policy.process(self._batch_model)


def _offsets_positions(robot: Robot, version: Version) -> bool:
    """Return whether the model adds anything to the positions that it commands."""
    servos = version.physics.servos or Servos.nominal(robot)
    return bool(servos.coefficients.any()) or version.policy.purpose.unit == "rad"


def _require_something_to_learn(log: Log, path: Path, has_servos: bool) -> None:
    if log.effort is not None:
        return
    if not has_servos:
        raise error_at(path, None, "has no effort, so there is nothing to learn from")
    if log.command is None and log.target is None:
        cause = "has no effort, nor the positions that were sent, so there is nothing to learn from"
        raise error_at(path, None, cause)


def _with_complete_profile(robot: Robot, log: Log) -> Robot:
    """Fill in what the profile leaves out, with values that add no feedback and cause no fault."""
    profile = robot.profile
    command = profile.command or Command(kind="effort", topic="unused")
    command = command.model_copy(update={"robot_adds_gravity": bool(command.robot_adds_gravity)})

    safety = profile.safety
    if safety is None:
        safety = Safety(on_fault="hold", max_error_rad=_NO_LIMIT, state_timeout_s=_NO_LIMIT)
    if not profile.gains and command.hardware_interface != "position":
        safety = safety.model_copy(update={"max_error_rad": _NO_LIMIT})

    rate_hz = profile.rate_hz
    if rate_hz is None:
        rate_hz = float(np.clip(np.rint(1 / log.step_s), _MIN_RATE_HZ, _MAX_RATE_HZ))
    zeros = (0.0,) * len(robot.joints)
    completed = {
        "joints": robot.joints,
        "rate_hz": rate_hz,
        "command": command,
        "effort": profile.effort or Effort(scale=1.0, includes_gravity=True),
        "limits": profile.limits or Limits.model_construct(torque=tuple(robot.limits.torque)),
        "safety": safety,
        "gains": profile.gains or Gains.model_construct(kp=zeros, kd=zeros, ki=zeros),
    }
    return sending_nothing(replace(robot, profile=profile.model_copy(update=completed)))
