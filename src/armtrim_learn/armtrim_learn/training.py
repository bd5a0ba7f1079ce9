"""The steps of `armtrim train`: train a policy, check it, and add it to the model store."""

import contextlib
from dataclasses import dataclass

from armtrim.model.version import Version
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim_learn.evaluation.acceptance import AcceptanceResult, run_acceptance_checks
from armtrim_learn.rl.train import CurvePoint, Settings, TrainingRun

CHECKPOINT_FOLDER = ".checkpoints"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A newly trained version, with its learning curve and the result of its checks."""

    version: Version
    curve: list[CurvePoint]
    acceptance: AcceptanceResult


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
    """

    def __init__(
        self,
        robot: Robot,
        store: ModelStore,
        active: Version,
        active_number: int | None,
        settings: Settings,
    ) -> None:
        """Take the version to improve on. It has no number if the store does not exist yet."""
        self._robot = robot
        self._store = store
        self._active = active
        self._active_number = active_number
        self._settings = settings
        self.checkpoint = store.path / CHECKPOINT_FOLDER / settings.checkpoint_name(robot, active)

    def start(self, resume: bool) -> TrainingRun:
        """Return a run that goes on from the checkpoint, or with `resume` off a fresh one."""
        if not resume:
            self.checkpoint.unlink(missing_ok=True)
        return TrainingRun(self._robot, self._active, self._settings, self.checkpoint)

    def check(self, run: TrainingRun) -> Candidate:
        """Compare the run's policy with the active one, on motions that training never saw."""
        version = run.version()
        acceptance = run_acceptance_checks(self._robot, self._active, version, self._settings.seed)
        return Candidate(version, run.curve, acceptance)

    def add(self, candidate: Candidate) -> TrainingOutcome:
        """Store the candidate, activate it if it passed, and remove the checkpoint."""
        store = self._store
        parent = self._active_number
        if not store.exists():
            parent = store.add(self._active)
        acceptance = candidate.acceptance
        evidence = {check.name: check.found for check in acceptance.checks}
        number = store.add(
            candidate.version, activate=acceptance.passes, evidence=evidence, parent=parent
        )
        with contextlib.suppress(OSError):  # The folder may hold other runs' checkpoints.
            self.checkpoint.unlink()
            self.checkpoint.parent.rmdir()
        return TrainingOutcome(number, activated=store.index().active == number)
