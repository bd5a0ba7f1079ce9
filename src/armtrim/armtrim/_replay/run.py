"""The loop's outputs for a log. The log does not answer them, so this is open loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._control.feedforward import ModelWindow
from armtrim._control.reference import Cue
from armtrim._control.timing import WINDOW_S, tick
from armtrim._logs.damage import typical_step_s
from armtrim._logs.log import Log
from armtrim._logs.log_file import write_log
from armtrim._loop import Loop
from armtrim._model.predict import predict_effort
from armtrim._model.servo import Servos
from armtrim._model.version import Version
from armtrim._online.blocks import Sample
from armtrim._online.learning import Learning
from armtrim._replay.script import RecordedReference, Scene, scenes
from armtrim._robot.robot import Robot, drive_of, with_effort_in_nm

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

    @classmethod
    def of(cls, robot: Robot, version: Version, scene: Scene, adapt: bool) -> "_Replaying":
        loop = cls.__new__(cls)
        loop._start(robot, version, adapt)
        loop._reference = RecordedReference(robot, scene)
        if loop._learning:
            cycle_s = typical_step_s(scene.time)
            loop._learning = learning = Learning(robot, version, "recorded", "effort", cycle_s)
            learning.estimator.adapt = learning.trainer.adapt = adapt
        return loop

    def _learn(self, learning: Learning, sample: Sample) -> None:
        super()._learn(learning, sample._replace(command=self.sent))


class _Batched(_Replaying):
    """While nothing is learned, the feedforward of many windows can be computed in one go."""

    _batch = range(0)

    def _issue(self, cue: Cue) -> None:
        if (window := tick(cue.time, WINDOW_S)) not in self._batch:
            self._batch = range(window, window + _BATCH_WINDOWS)
            self._motion, self._rows = self._reference.spanning(window, _BATCH_WINDOWS)
            self._model = self._dynamics.process(self._motion, _BATCH_WINDOWS * WINDOW_S)
            self._residual = self._policy.process(self._model)
        start = (window - self._batch.start) * self._rows
        rows = slice(start, start + self._rows + 1)
        model, inputs = self._model, self._controller.inputs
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
    for scene in scenes(log, robot):
        loop, fault = kind.of(robot, version, scene, adapt), None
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
