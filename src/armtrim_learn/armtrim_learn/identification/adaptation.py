"""The last steps of `armtrim adapt`: examine the log's latest motion, and choose the new version.

Online learning follows a log from moment to moment, and judges itself on the last few seconds. A
load that comes and goes, or a contact near the end, leaves it with nothing to show. So the tool and
the wear are also fitted to the last minutes as a whole, with such parts allowed for.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from armtrim.arrays import Array
from armtrim.distillation.acceptance import REQUIRED_RATIO
from armtrim.distillation.trainer import TrainingResult
from armtrim.errors import InputError
from armtrim.estimation.blocks import Source
from armtrim.estimation.wear import when_new
from armtrim.logs.log import SIGNALS, Log, portions
from armtrim.model.version import Version
from armtrim.registry.gate import judge_version
from armtrim.robot.robot import Robot
from armtrim_learn.identification.coarse_fit import Reference, rows_of, torque_rows
from armtrim_learn.identification.diagnosis import changed_model, common_gain
from armtrim_learn.identification.examination import Examination, examine_effort, screened
from armtrim_learn.identification.held_out import set_aside, torque_errors
from armtrim_learn.identification.identify import studied_segments
from armtrim_learn.identification.segments import SEGMENT_S
from armtrim_learn.identification.workflow import examine_targets, takes_positions, target_doubts
from armtrim_learn.twin.recording import commanded_positions

RECENT_S = 180.0
MIN_TRAVEL_RAD = 0.05  # in a portion, for it to count as motion
MIN_REFIT_S = 8.0
# With the URDF alone, the friction is all new, and nothing else would show that it is mis-scaled.
URDF_GAINS = (0.82, 1.15)
MAX_GAIN_DEVIATION = 0.25
PREFER_ONLINE = 1.25  # Online learning's version is taken unless it is this much worse.
_MAX_RECENT_ROWS = 200_000
_YEAR_2001_S = 1e9  # A smaller stamp counts from some start-up, and is no date.


class RecentMotion:
    """Keeps the last RECENT_S in which an arm moved, from a log that passes by in pieces.

    Attributes:
        end_date_s: When the log ended if its stamps are dates, and otherwise the present time.
    """

    def __init__(self) -> None:
        self.end_date_s = time.time()
        self._parts: deque[Log] = deque()
        self._last: Log | None = None

    def remembering(self, pieces: Iterable[Log]) -> Iterator[Log]:
        """Yield the pieces unchanged, and keep copies of their moving portions."""
        for piece in pieces:
            most_parts = max(min(RECENT_S, _MAX_RECENT_ROWS * piece.step_s) // SEGMENT_S, 1)
            for portion, own_rows in portions(piece, SEGMENT_S):
                self._last = _joined([portion.part(own_rows)])
                if np.ptp(self._last.position, axis=0).max() > MIN_TRAVEL_RAD:
                    self._parts.append(self._last)
                while len(self._parts) > most_parts:
                    self._parts.popleft()
            end_s = float((piece.time if piece.stamps is None else piece.stamps)[-1])
            if _YEAR_2001_S < end_s < time.time():
                self.end_date_s = end_s
            yield piece

    def log(self) -> Log:
        """Return what was kept, with the whole log's warnings. If nothing moved, it is the end."""
        assert self._last is not None
        return replace(_joined(list(self._parts) or [self._last]), warnings=self._last.warnings)


def _joined(parts: list[Log]) -> Log:
    """Return one log with copies of the parts' rows, and the signals that all of them have."""
    arrays: dict[str, Any] = {"stamps": None}
    for name in ("time", *SIGNALS):
        values = [getattr(part, name) for part in parts]
        arrays[name] = None if any(value is None for value in values) else np.concatenate(values)
    followed = [
        np.ones(len(part.time), bool) if part.followed is None else part.followed for part in parts
    ]
    return replace(parts[-1], followed=np.concatenate(followed), **arrays)


@dataclass(frozen=True, eq=False)
class Proposal:
    """What `adapt` makes of a log.

    Attributes:
        version: The version to store, or None if there is nothing worth storing.
        passed: Whether it may become active.
        reason: Why it may, or why not, as a clause.
        evidence: The held-out scores, if there was enough motion to judge by.
        weighed: The version's payload, if it is from the fit to the last minutes.
        examination: What was found in those minutes, if they could be examined.
    """

    version: Version | None
    passed: bool
    reason: str
    evidence: dict[str, float] = field(default_factory=dict)
    weighed: Array | None = None
    examination: Examination | None = None


def propose(
    robot: Robot, active: Version, online: TrainingResult, recent: Log, source: Source
) -> Proposal:
    """Choose between the version that online learning made and a fit to the `recent` motion.

    `source` is the signal that stood for the torque. Where that is the effort, the log's command is
    a position, or is not used.
    """
    proposal = Proposal(
        online.candidate, online.candidate is not None, online.reason, online.evidence
    )
    try:
        examination = _examined(robot, active, recent)
    except InputError as error:
        return Proposal(None, False, str(error), online.evidence)
    proposal = replace(proposal, examination=examination)
    reference = examination.reference
    # Commands show what tracking needs better than the effort does, so they are not overruled.
    is_second_best = source == "command" and proposal.passed and not examination.loads
    if reference is not None and reference.identified and not is_second_best:
        proposal = _refitted(active, proposal, reference, examination) or proposal
    if proposal.version is None:
        return proposal
    gate = judge_version(robot, proposal.version.physics, active.physics, doubts=examination.doubts)
    return proposal if gate.passed else replace(proposal, passed=False, reason=gate.reason)


def _examined(robot: Robot, active: Version, log: Log) -> Examination:
    """Examine the log as `identify` would."""
    has_servos = active.physics.servos is not None or log.effort is None
    sent = commanded_positions(log) if has_servos else None
    examination = screened(robot, [replace(log, target=sent, command=None)])
    if sent is not None and (log.effort is None or takes_positions(robot)):
        examine_targets(examination)
        examination.doubts += target_doubts(robot, list(examination.usable().values()), active)
    if log.effort is None:
        return examination
    examine_effort(robot, examination, active.physics)
    reference = examination.reference
    if reference is not None and not reference.identified:
        rows = torque_rows(robot, examination.torque_logs(robot, reference.physics))
        assert rows is not None
        gain, deviation = common_gain(reference, rows)
        if deviation < MAX_GAIN_DEVIATION and not URDF_GAINS[0] < gain < URDF_GAINS[1]:
            examination.doubts.append(
                f"the effort is {gain:.2f} times the URDF's torque, so 'effort.scale' or the "
                "URDF's masses are off"
            )
    return examination


def _refitted(
    active: Version, online: Proposal, reference: Reference, examination: Examination
) -> Proposal | None:
    """Return the active version with the tool and wear of the last minutes, if that is best."""
    robot = reference.robot
    logs = examination.torque_logs(robot, reference.physics)
    if sum(len(log.time) * log.step_s for log in logs) < MIN_REFIT_S:
        return None
    segments = studied_segments(robot, logs)
    fitted, held_out = set_aside(segments)
    fitted_rows = rows_of(robot, [fitted])
    all_rows = rows_of(robot, [segments])
    assert fitted_rows is not None
    assert all_rows is not None
    trial = changed_model(reference, fitted_rows)
    errors = torque_errors(robot, held_out, segments, trial, active, active.policy)
    assert errors.active is not None
    before = errors.active.mean()
    after = errors.candidate.mean()
    gate = judge_version(robot, trial, active.physics, [errors])
    if not (gate.passed and after < REQUIRED_RATIO * before):
        return None
    if online.version is not None:
        rival = torque_errors(robot, held_out, segments, trial, online.version).active
        assert rival is not None
        if rival.mean() < PREFER_ONLINE * after:
            return None

    physics = changed_model(reference, all_rows)
    if online.version is not None:
        physics = replace(physics, servos=online.version.physics.servos)
    simulated = active.arm == "simulated" or logs[0].simulated
    version = replace(
        active,
        physics=physics,
        arm="simulated" if simulated else "recorded",
        when_new=when_new(robot, active),
    )
    evidence = {
        "held_out_ratio": float(after / before),
        "active_rms_nm": float(before),
        "candidate_rms_nm": float(after),
    }
    reason = f"the held-out torque error falls from {before:.3g} to {after:.3g} N m"
    return Proposal(version, True, reason, evidence, physics.payload, examination)
