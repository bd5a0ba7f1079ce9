"""Learns a correction for each move that the arm repeats, by iterative learning control."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import rms
from armtrim.control.repeats import RepeatReport
from armtrim.control.setpoints import Tracking
from armtrim.distillation.repeat_gate import MoveRecord
from armtrim.distillation.repeat_runs import MARGIN_S, TAIL_S, Run, RunCutter
from armtrim.distillation.repeat_step import missing_command
from armtrim.distillation.trainer import TrainingResult
from armtrim.model.repeats import (
    LEAD_S,
    MAX_MOVES,
    MAX_ROWS,
    NEAR_RAD,
    SAME_RAD,
    STEP_S,
    Repeats,
    command_mode_of,
    correction_bound,
    moves_for,
    payload_tolerance_kg,
    rows_at,
    starts_and_ends,
)
from armtrim.model.version import ONLINE_LEARNING, DataSource, Version
from armtrim.robot.robot import Robot
from armtrim.timing import ESTIMATES, Schedule, tick

NEAR_DURATION = 0.07  # the relative difference that a nearly equal move may have
MAX_SEEN_ROWS = 5 * MAX_ROWS  # of the moves that have no correction yet
NEARLY_EQUAL_KEPT = 2  # of the re-planned versions of a move, the latest keep their corrections
UNUSED_S = 600.0  # a move that has not come for this long may give way to a new one
REPORT_SHARE = 0.05  # reports are at least this share of the moves' total duration apart
EXPLAINED = 0.8  # the model's change explains an error if it leaves this much of what was missing
OFFER_EVERY_S = 30.0  # a candidate of corrections alone comes no sooner after another
WORTH_STORING = 0.8  # of the error under the corrections that were stored last
_SAME_DURATION_S = 0.05
_CONTACT_LAG_S = 0.3


class _Storable(NamedTuple):
    """The corrections that the arm has shown to be good, and each move's error by its number."""

    repeats: Repeats | None = None
    rms_rad: Mapping[int, float] = {}


class RepeatLearner:
    """Takes each control cycle, and reports the moves' corrections twice a second.

    Args:
        robot: The arm.
        version: The version that is in force at first. Its corrections are the ones to improve.
        arm: The kind of arm that the cycles come from.

    Attributes:
        adapt: If False, it learns nothing, and the corrections stay as they are.
        estimates: The estimator's output over time. The caller adds to it.
    """

    def __init__(self, robot: Robot, version: Version, arm: DataSource) -> None:
        self.adapt = True
        self.estimates = Schedule(version.physics)
        self._robot = robot
        self._bound = correction_bound(robot)
        self._tolerance_kg = payload_tolerance_kg(robot)
        self._contacts_s: deque[float] = deque()
        self._period: int | None = None
        self._reported_s: float | None = None
        self._arm = arm
        self._versions = Schedule((version, 0))
        self._version = version
        self._rollbacks = 0
        self._storable = Schedule(_Storable())
        self._offered_s: float | None = None
        self._offered_rms_rad: Mapping[int, float] = {}
        self._stored_rms_rad: Mapping[int, float] = {}
        self._restart(version)

    def set_version(self, version: Version, effective_s: float, rollbacks: int) -> None:
        """Take the version that is in force from `effective_s` on, after so many rollbacks.

        A rollback returns to that version's corrections. Through a promotion, what has been learned
        on this arm stays, since it holds whatever the model is.
        """
        self._versions.put(effective_s, (version, rollbacks))

    def with_repeats(
        self, time: float, result: TrainingResult, in_force: Version
    ) -> TrainingResult:
        """Return the result of one of the trainer's rounds, with the corrections in its candidate.

        If it has no candidate, and the corrections are much better than those that were last
        offered, they become a candidate by themselves.
        """
        storable = self._storable.at(time)
        if result.candidate is not None:
            self._offered_s = time
        if storable.repeats is None or not result.reason:
            return result
        if result.candidate is None:
            is_early = self._offered_s is not None and 0 <= time - self._offered_s < OFFER_EVERY_S
            if is_early or not self._is_worth_storing(storable):
                return result
            arm = "simulated" if in_force.arm == "simulated" else self._arm
            candidate = replace(in_force, arm=arm, made_by=f"{ONLINE_LEARNING} of repeated moves")
            reason = f"the corrections of {len(storable.rms_rad)} repeated moves have improved"
            result = TrainingResult(result.effective_s, candidate, reason)
        assert result.candidate is not None
        self._offered_s = time
        self._offered_rms_rad = storable.rms_rad
        return replace(result, candidate=replace(result.candidate, repeats=storable.repeats))

    def note_contact(self, time: float) -> None:
        """Note that the arm was touching something, so that the move teaches nothing."""
        if not self._contacts_s or abs(time - self._contacts_s[-1]) > MARGIN_S:
            self._contacts_s.append(time)

    def observe(self, time: float, tracking: Tracking | None) -> RepeatReport | None:
        """Take the cycles that the controller has kept by `time`. Report once in each period."""
        if self.adapt and tracking is not None:
            self._cutter.add(tracking)
        period = tick(time, ESTIMATES.period_s)
        if period == self._period:
            return None
        self._period = period
        self._follow_versions(time)
        for run in self._cutter.cut():
            self._learn(run, time)
        while self._contacts_s and not 0 <= time - self._contacts_s[0] < UNUSED_S:
            self._contacts_s.popleft()
        return self._report(time)

    @property
    def _corrected(self) -> list[MoveRecord]:
        return [record for record in self._records if record.corrects]

    def _follow_versions(self, time: float) -> None:
        version, rollbacks = self._versions.at(time)
        if version is self._version and rollbacks == self._rollbacks:
            return
        if rollbacks != self._rollbacks or not self._has_learned:
            self._restart(version)
            self._storable = Schedule(_Storable())
        elif version.learned_online and version.repeats is not None:
            self._stored_rms_rad = self._offered_rms_rad
        else:
            self._stored_rms_rad = {}
        self._version = version
        self._rollbacks = rollbacks

    def _is_worth_storing(self, storable: _Storable) -> bool:
        """Return whether there is a move that is not stored, or all have become much better."""
        stored = self._stored_rms_rad
        if storable.rms_rad.keys() - stored.keys():
            return True
        before = sum(stored[number] for number in storable.rms_rad)
        return sum(storable.rms_rad.values()) < WORTH_STORING * before

    def _restart(self, version: Version) -> None:
        self._cutter = RunCutter(self._robot)
        self._records: list[MoveRecord] = []  # the one that was seen last is last
        for move in moves_for(self._robot, version.repeats):
            time = STEP_S * np.arange(len(move.position))
            _, ends_s = starts_and_ends(time, move.motion[:, 1], move.motion[:, 2])
            moving_s = min(ends_s[ends_s > 2 * LEAD_S], default=move.duration_s) - LEAD_S
            self._records.append(MoveRecord(move, float(moving_s), corrects=True))
        self._next_number = max((each.move.number for each in self._records), default=0) + 1
        self._has_learned = False
        self._is_reported = True
        self._offered_rms_rad = {}
        self._stored_rms_rad = {}

    def _report(self, time: float) -> RepeatReport:
        effective_s = ESTIMATES.effective(time)
        corrected = self._corrected
        wait_s = REPORT_SHARE * sum(record.move.duration_s for record in corrected)
        is_early = self._reported_s is not None and 0 <= time - self._reported_s < wait_s
        if self._is_reported or is_early:
            return RepeatReport(effective_s, self._rollbacks, None)
        self._is_reported = True
        self._reported_s = time
        for record in corrected:
            if record.in_force_s is None:
                record.in_force_s = effective_s
        mode = command_mode_of(self._robot)
        repeated = [record for record in corrected if record.repeated]
        errors = {each.move.number: each.proven_rms for each in repeated if each.proven_rms}
        proven = Repeats(mode, tuple(record.proven_move for record in repeated))
        self._storable.put(effective_s, _Storable(proven if repeated else None, errors))
        moves = tuple(record.move for record in corrected)
        return RepeatReport(effective_s, self._rollbacks, Repeats(mode, moves))

    def _learn(self, run: Run, time: float) -> None:
        touched = (
            run.began_s - MARGIN_S <= at <= run.time[-1] + _CONTACT_LAG_S for at in self._contacts_s
        )
        if any(touched):
            return
        alike = [record for record in self._records if self._is_near(record, run)]
        for record in alike:
            aligned = self._aligned(record, run)
            if aligned is not None:
                self._learn_again(record, aligned, time)
                return
        number = self._next_number
        self._next_number += 1
        if not alike or alike[-1].is_disturbed(run) or not self._make_room(run, alike, time):
            self._remember(MoveRecord.first_seen(number, run), time)
            return
        missing = missing_command(self._robot, self.estimates.at(time), run)
        record = MoveRecord.first_seen(number, run)
        record.inherit(alike[-1].lineage, run, missing, self._bound)
        self._remember(record, time)
        self._mark_changed()

    def _learn_again(self, record: MoveRecord, run: Run, time: float) -> None:
        """Learn from a run of the very move that `record` holds."""
        self._records.remove(record)
        self._remember(record, time)
        halfway_s = run.began_s + run.moving_s / 2
        is_waiting = record.in_force_s is None and not self._is_reported
        if record.corrects and (is_waiting or halfway_s < (record.in_force_s or 0.0) <= time + 1):
            return  # the run was made with an older correction
        missing = missing_command(self._robot, self.estimates.at(time), run)
        if not record.is_disturbed(run):
            if record.corrects or self._make_room(run, [], time):
                record.learn(run, missing, self._bound)
                self._mark_changed()
            return
        change = record.model_change(run)
        if change is None:
            return
        if rms((missing - change) / self._bound) < EXPLAINED * rms(missing / self._bound):
            for each in self._corrected:
                each.follow_the_model()
            self._mark_changed()

    def _mark_changed(self) -> None:
        self._has_learned = True
        self._is_reported = False

    def _is_near(self, record: MoveRecord, run: Run) -> bool:
        """Return whether a run has about the duration, the payload and the path of a move."""
        if abs(run.moving_s - record.moving_s) > NEAR_DURATION * record.moving_s + STEP_S:
            return False
        move = record.move
        if not move.suits_payload(float(np.mean(run.payload_range_kg)), self._tolerance_kg):
            return False
        fractions = np.linspace(0.0, 1.0, 16)
        theirs = rows_at(move.position, LEAD_S + fractions * record.moving_s)
        cycles = np.searchsorted(run.time, run.began_s + LEAD_S + fractions * run.moving_s)
        gap = self._robot.limits.difference(run.position[cycles], theirs)
        slack = np.abs(run.velocity[cycles]) * (self._robot.drive.period_s + STEP_S)
        return bool((np.abs(gap) < NEAR_RAD + slack).all())

    def _aligned(self, record: MoveRecord, run: Run) -> Run | None:
        """Return the run with its rows on those of the move, or None if it is another motion."""
        if abs(run.moving_s - record.moving_s) > _SAME_DURATION_S:
            return None
        difference = self._robot.limits.difference
        moving_rows = int((LEAD_S + record.moving_s) / STEP_S)
        rows = slice(round(LEAD_S / STEP_S), min(moving_rows, run.rows, len(record.move.position)))
        position = record.move.position[rows]
        velocity = record.move.motion[rows, 1]
        for _ in range(2):
            gap = difference(run.path()[rows], position)
            ahead_s = np.vdot(gap, velocity) / (np.vdot(velocity, velocity) + 1e-12)
            run = replace(run, began_s=run.began_s - float(ahead_s))
        return run if np.abs(difference(run.path()[rows], position)).max() < SAME_RAD else None

    def _make_room(self, run: Run, alike: list[MoveRecord], time: float) -> bool:
        """Drop the corrections that are worth least, and return whether one more now fits."""
        replanned = [record for record in alike if record.corrects and not record.repeated]
        for record in replanned[: max(len(replanned) + 1 - NEARLY_EQUAL_KEPT, 0)]:
            self._forget_correction(record)

        def fits() -> bool:
            corrected = self._corrected
            rows = sum(len(record.move.position) for record in corrected)
            return len(corrected) < MAX_MOVES and rows + run.rows <= MAX_ROWS - _spare_rows(
                corrected
            )

        for record in self._corrected:
            is_unused = record.last_run_s is None or abs(time - record.last_run_s) > UNUSED_S
            if not fits() and (is_unused or not record.repeated):
                self._forget_correction(record)
        return fits()

    def _forget_correction(self, record: MoveRecord) -> None:
        record.forget_correction()
        self._mark_changed()

    def _remember(self, record: MoveRecord, time: float) -> None:
        """Put a record last, and forget the oldest of those that have no correction."""
        record.last_run_s = time
        self._records.append(record)
        seen = [each for each in self._records if not each.corrects]
        excess = sum(len(each.move.position) for each in seen) - MAX_SEEN_ROWS
        for oldest in seen:
            if excess <= 0:
                break
            excess -= len(oldest.move.position)
            self._records.remove(oldest)


def _spare_rows(records: list[MoveRecord]) -> int:
    """Return the rows by which the moves may still grow, if the rests after them get longer."""
    return (len(records) + 1) * round(TAIL_S / STEP_S + 1)
