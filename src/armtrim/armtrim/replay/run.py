"""Runs a model over a log, for the control loop's commands or for the effort that it expects.

The recorded arm does not answer the new commands, so a replay is open loop.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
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
from armtrim.reference.generator import WindowRequest
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.replay.segments import RecordedReference, ReplaySegment, replay_segments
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
    """The result of a replay, with one row for each row of the log.

    Attributes:
        joints: The names of the columns.
        interface: What the command is: "effort", "position" or "velocity".
        stamps: The log's own stamps, (T,).
        signals: "command", "target", "position" and perhaps "effort", (T, n) each.
        faults: When and why the loop began to hold, for people to read.
        clipping: A sentence for each joint whose position offset was clipped.
    """

    joints: tuple[str, ...]
    interface: str
    stamps: Array
    signals: dict[str, Array]
    faults: list[str]
    clipping: tuple[str, ...] = ()

    @staticmethod
    def from_commands(robot: Robot, log: Log, command: Array, faults: list[str]) -> "Run":
        """Return the run in which the log's rows gave `command`, (T, n)."""
        target = log.position if log.target is None else log.target
        signals = {"command": command, "target": target, "position": log.position}
        stamps = log.time if log.stamps is None else log.stamps
        return Run(robot.joints, robot.drive.interface, stamps, signals, faults)

    @property
    def cautions(self) -> list[str]:
        """The reasons why this run tests less of the model than it seems to."""
        cautions = [*self.faults, *self.clipping]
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
) -> tuple[Robot, Version, Log]:
    """Load the robot, the model and the log at `path`, as `replay` takes them.

    The robot is narrowed to the log's joints, and its profile is completed so that a loop can run.

    Raises:
        InputError: If a file is wrong, or `adapt` is set and the log has nothing to learn from.
    """
    robot = load_robot(robot_name)
    if model:
        robot = narrowed_to(ModelStore.for_reading(model), robot)
    has_servos = unit_of(robot) == "rad"
    signals = ["velocity", "effort", "target"]
    if adapt and has_servos:
        signals.append("command")
    log = read_log(path, robot, tuple(signals), columns, topic)
    robot = with_joints(robot, log.joints)
    if adapt:
        _require_something_to_learn(log, path, has_servos)
    return _with_complete_profile(robot, log), load_version(robot, model), log


def replay(
    robot: Robot,
    version: Version,
    log: Log,
    adapt: bool = False,
    report: Callable[[float], None] = lambda _: None,
) -> Run:
    """Give each of a log's joint states to the control loop, and return its commands.

    With `adapt` the loop learns as it goes. `report` is told the fraction that is done.
    """
    # A flexible joint's twist is differentiated within each window, so the windows' ends matter.
    can_batch = not adapt and version.physics.actuators.springs is None
    loop_class = BatchedReplayLoop if can_batch else ReplayLoop
    commands = np.empty_like(log.position)
    faults = []
    clipping: dict[str, str] = {}
    done = 0
    for segment in replay_segments(log, robot):
        loop = loop_class(robot, version, segment, adapt)
        holding = False
        for row, time in enumerate(segment.time.tolist()):
            commands[done] = loop.step_row(row)
            if not holding and loop.fault is not None:
                holding = True
                faults.append(f"{time - log.time[0]:.3f} s in, the loop holds: {loop.fault}.")
            done += 1
            if done % _ROWS_PER_REPORT == 0:
                report(done / len(commands))
        clipping = loop.controller.clipping | clipping

    run = Run.from_commands(robot, log, commands, faults)
    run = replace(run, clipping=tuple(f"{sentence}." for sentence in clipping.values()))
    if run.interface != "position" or adapt or _offsets_positions(robot, version):
        return run
    # The commands equal the targets, so without the effort every model would give the same run.
    effort = predict_effort(with_effort_in_nm(robot), version, log)
    return replace(run, signals=run.signals | {"effort": effort})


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
        self._sent_positions = segment.sent if robot.drive.interface == "position" else None
        self._row = 0
        super().__init__(robot, version, adapt=adapt)
        self.controller.replays = True

    def step_row(self, row: int) -> Array:
        """Return the command for the joint state in one row of the segment."""
        self._row = row
        segment = self._segment
        time = float(segment.time[row])
        return self.step(time, segment.position[row], segment.velocity[row], segment.effort[row])

    def _new_reference(self) -> RecordedReference:
        return RecordedReference(self.robot, self._segment)

    def _new_learning(self, version: Version) -> OnlineLearning:
        cycle_s = typical_step_s(self._segment.time)
        return OnlineLearning(self.robot, version, "recorded", "effort", cycle_s)

    def _learn(self, learning: OnlineLearning, sample: Sample) -> None:
        sent = None if self._sent_positions is None else self._sent_positions[self._row]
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
        model = self._batch_model
        ahead = model.motion.part(rows)
        payload_kg = np.asarray(model.payload_kg)[rows]
        setpoints = self.controller.setpoints
        setpoints.add_reference(self._batch_reference.part(rows))
        setpoints.add_model(ModelWindow(ahead, model.torque[rows], payload_kg))
        setpoints.add_residual(ahead.time, self._batch_residual[rows])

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
