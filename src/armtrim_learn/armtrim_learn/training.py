"""The steps of `armtrim train`: train a policy, check it, and add it to the model store."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from armtrim.logs.log import Log
from armtrim.model.version import Version
from armtrim.registry.gate import GateResult, judge_version
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim_learn.evaluation.acceptance import AcceptanceResult, run_acceptance_checks
from armtrim_learn.evaluation.logged_checks import check_on_logs
from armtrim_learn.identification.examination import screened
from armtrim_learn.identification.workflow import examine_targets, takes_positions, target_doubts
from armtrim_learn.rl.logged_arm import LoggedArm, fit_logged_arm
from armtrim_learn.rl.train import CurvePoint, Settings, TrainingRun
from armtrim_learn.twin.recording import commanded_positions

CHECKPOINT_FOLDER = ".checkpoints"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A newly trained version, with its learning curve, the result of its checks and the gate's."""

    version: Version
    curve: list[CurvePoint]
    acceptance: AcceptanceResult
    gate: GateResult


@dataclass(frozen=True, eq=False)
class TrainingOutcome:
    """What became of a candidate in the store.

    A candidate that passed its checks still stays inactive if another version became active
    while it was being trained.
    """

    number: int
    activated: bool


class TrainingWorkflow:
    """Trains a successor to a store's active version.

    Call `start`, let the run that it returns `learn`, then `check` it and `add` the candidate.

    Attributes:
        checkpoint: The file from which an interrupted run of the same settings goes on.
        logged: What was fitted to the logs, once `start` has had any.
    """

    def __init__(
        self,
        robot: Robot,
        store: ModelStore,
        active: Version,
        active_number: int | None,
        settings: Settings,
        logs: Sequence[Log] = (),
    ) -> None:
        """Take the version to improve on. It has no number if the store does not exist yet."""
        self._robot = robot
        self._store = store
        self._active = active
        self._active_number = active_number
        self._settings = settings
        self._logs = logs
        self._doubts: list[str] = []
        self.logged: LoggedArm | None = None
        name = settings.checkpoint_name(robot, active, logs)
        self.checkpoint = store.path / CHECKPOINT_FOLDER / name

    def start(self, resume: bool) -> TrainingRun:
        """Return a run that goes on from the checkpoint, or with `resume` off a fresh one."""
        if not resume:
            self.checkpoint.unlink(missing_ok=True)
        if self._logs:
            self.logged = fit_logged_arm(self._robot, self._active, self._logs, self._settings.seed)
            self._doubts = _doubts_about(self._robot, self._active, self._logs)
        return TrainingRun(
            self._robot, self._active, self._settings, self.checkpoint, logged=self.logged
        )

    def check(self, run: TrainingRun) -> Candidate:
        """Compare the run's policy with the active one, on motions that training never saw."""
        version = run.version()
        seed = self._settings.seed
        if self.logged is None:
            acceptance = run_acceptance_checks(self._robot, self._active, version, seed)
        else:
            version, acceptance = check_on_logs(self._robot, self.logged, version, seed)
        if any(log.simulated for log in self._logs):
            version = replace(version, arm="simulated")
        held_out = [acceptance.held_out] if acceptance.held_out else []
        failed = [check.name for check in acceptance.checks if not check.passed]
        doubts = list(self._doubts)
        if failed:
            doubts.append(f"failed: {', '.join(failed)}")
        gate = judge_version(self._robot, version.physics, self._active.physics, held_out, doubts)
        return Candidate(version, run.curve, acceptance, gate)

    def add(self, candidate: Candidate) -> TrainingOutcome:
        """Store the candidate, activate it if it passed, and remove the checkpoint."""
        store = self._store
        parent = self._active_number
        if not store.exists():
            parent = store.add(self._active)
        evidence = {check.name: check.found for check in candidate.acceptance.checks}
        number = store.add(
            candidate.version,
            activate=candidate.gate.passed,
            sources=[log.source for log in self._logs],
            evidence=evidence | candidate.gate.evidence,
            parent=parent,
        )
        with contextlib.suppress(OSError):  # The folder may hold other runs' checkpoints.
            self.checkpoint.unlink()
            self.checkpoint.parent.rmdir()
        return TrainingOutcome(number, activated=store.index().active == number)


def _doubts_about(robot: Robot, active: Version, logs: Sequence[Log]) -> list[str]:
    """Examine a position arm's logs as `identify` does, since their held-out part shares any fault.

    Raises:
        InputError: If a log cannot be right.
    """
    if not takes_positions(robot):
        return []
    sent = [replace(log, target=commanded_positions(log), command=None) for log in logs]
    examination = screened(robot, sent)
    examine_targets(examination)
    return target_doubts(robot, list(examination.usable().values()), active)
