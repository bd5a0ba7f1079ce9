"""Examines logs before a fit: what to leave out of them, and whether the rest can be right."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from armtrim.errors import error_at
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.robot.robot import Robot
from armtrim_learn.identification.coarse_fit import Reference, torque_rows
from armtrim_learn.identification.diagnosis import diagnose, reference_for
from armtrim_learn.identification.disturbances import CarriedLoad, find_disturbances, unloaded
from armtrim_learn.identification.plausibility import MIN_DURATION_S
from armtrim_learn.identification.screening import (
    LeftOut,
    frozen_parts,
    with_sound_velocity,
    without,
)

MIN_KEPT_FRACTION = 0.4


@dataclass(eq=False)
class Examination:
    """What has been found in some logs so far.

    Attributes:
        logs: The whole logs, without any velocity that proved false.
        left_out: The parts that no fit may use.
        loads: The loads that the tool holds for part of the time.
        doubts: Possible faults that the data cannot tell from a real change, as clauses.
        hints: Possible faults for which the evidence is too weak to act on.
        reference: The model that the effort was compared with, if there is effort.
    """

    logs: list[Log]
    left_out: list[LeftOut] = field(default_factory=list)
    loads: list[CarriedLoad] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    reference: Reference | None = None

    def leave_out(self, parts: Sequence[LeftOut]) -> None:
        """Add parts to those left out, and refuse the logs if too little of them remains."""
        self.left_out += parts
        kept = sum(len(log.time) for log in without(self.logs, self.left_out))
        fraction = kept / sum(len(log.time) for log in self.logs)
        if parts and fraction < MIN_KEPT_FRACTION:
            longest = max(self.left_out, key=lambda part: part.end_s - part.start_s)
            cause = f"{1 - fraction:.0%} of the rows cannot be used: {longest.cause}"
            raise error_at(self.logs[longest.log].source, None, cause)

    def usable(self) -> dict[int, Log]:
        """Return, by index, what remains of each log of which anything useful does."""
        remaining = without(self.logs, self.left_out)
        return {
            index: log
            for index, log in enumerate(remaining)
            if log is self.logs[index] or len(log.time) * log.step_s > MIN_DURATION_S / 2
        }

    def torque_logs(self, robot: Robot, physics: Physics) -> list[Log]:
        """Return what remains of the logs, with the carried loads taken out of the effort.

        `physics` gives the friction that a load adds.
        """
        usable = self.usable().items()
        return [unloaded(robot, log, index, self.loads, physics) for index, log in usable]


def screened(robot: Robot, logs: Sequence[Log]) -> Examination:
    """Begin an examination, by leaving out frozen signals and dropping a false velocity."""
    examination = Examination(list(logs))
    frozen = []
    for index, log in enumerate(logs):
        frozen += frozen_parts(log, index)
    examination.leave_out(frozen)
    for index, log in examination.usable().items():
        checked = with_sound_velocity(robot, log)
        if checked is not log:
            examination.logs[index] = replace(logs[index], velocity=None, warnings=checked.warnings)
    return examination


def examine_effort(
    robot: Robot, examination: Examination, active: Physics | None, trust_effort: bool = False
) -> None:
    """Add what the effort shows to an examination: contact, loads and possible faults.

    Args:
        robot: The arm.
        examination: Of logs that all hold effort.
        active: The active version's model, if there is one.
        trust_effort: Look for no fault.

    Raises:
        InputError: If a log cannot be right.
    """
    usable = examination.usable()
    rows = torque_rows(robot, list(usable.values()))
    if rows is None or not rows.moving.any():
        return  # The fit itself says what it lacks.
    rows = replace(rows, log=np.array(list(usable))[rows.log])
    reference = reference_for(robot, active, rows)
    examination.reference = reference
    parts, examination.loads = find_disturbances(reference, rows)
    if not trust_effort:
        # A fault makes much of a log look like contact, and is then the better thing to report.
        kept = replace(examination, left_out=examination.left_out + parts)
        _diagnose_each(reference, kept)
    examination.leave_out(parts)


def _diagnose_each(reference: Reference, examination: Examination) -> None:
    """Diagnose each log alone, since one bad log would hide among good ones."""
    robot = reference.robot
    usable = examination.usable()
    for index, whole in enumerate(examination.logs):
        log = usable.get(index, whole)
        if len(log.time) < MIN_KEPT_FRACTION * len(whole.time):
            if len(examination.logs) > 1:
                continue
            log = whole
        log = unloaded(robot, log, index, examination.loads, reference.physics)
        rows = torque_rows(robot, [log])
        if rows is None or not rows.moving.any():
            continue
        finding = diagnose(reference, rows)
        if finding is None:
            continue
        if finding.level == "certain":
            raise error_at(log.source, None, f"{finding.text}. If it is right, pass --trust-effort")
        findings = examination.doubts if finding.level == "doubt" else examination.hints
        findings.append(f"in {log.source.name}, {finding.text}")
