"""Recognises repeated moves in the reference, and plays their corrections.

`RepeatStage` runs ahead of time, beside the policy. The controller holds its windows in a
`RepeatBuffer`, and adds

    clamp(correction + anchor * (learned feedforward - present feedforward), bound)

The anchor is 1 on the very move that was learned, and 0 on one that is only nearly the same.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.control.setpoints import ANCHOR, CORRECTION, LEARNED_FEEDFORWARD
from armtrim.model.repeats import (
    LEAD_S,
    NEAR_RAD,
    SAME_RAD,
    RepeatedMove,
    Repeats,
    moves_for,
    payload_tolerance_kg,
    rows_at,
    starts_and_ends,
)
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, Schedule, tick

BLEND_S = 0.04  # from one move's correction to the next, or to none
# A correction fades out between these relative differences of velocity.
SPEED_MISMATCH = (0.07, 0.14)
MAX_CANDIDATES = 4
_SCALE_OF_PEAK = 0.3  # near a stop, a difference of velocity counts against this much of the peak
_LEAST_SCALE_RAD_S = 0.01
_VELOCITY_WEIGHT_S = 0.3  # in finding the place along a move, against the weight of position
_BEFORE_START_S = 0.01
_LOOK_AHEAD_S = 0.04  # further on, the next move's start would count against this one
_DAMPING_OF_PEAK = 0.3
_LEAST_DAMPING_RAD_S = 0.002
_MAX_SLIP_S = 0.2 * WINDOW_S


class RepeatReport(NamedTuple):
    """What the learner has found in one period.

    Attributes:
        effective_s: When it takes effect.
        rollbacks: How many rollbacks there had been. After the next one it counts no more.
        repeats: All the moves that have a correction, or None if none has changed.
    """

    effective_s: float
    rollbacks: int
    repeats: Repeats | None


@dataclass(frozen=True, eq=False)
class _Playback:
    """A learned move that the reference may be on.

    Attributes:
        move: The move.
        began_s: When the reference was at its first row.
        offset: How far from the move's own start the reference set off, (n,).
        slip_s: How much earlier than that the latest window says that it was.
        peak_rad_s: The highest speed so far.
        cost: The sum of the squared differences from the reference so far.
        likeness: How much of the correction the latest window deserves, from 0 to 1.
        sameness: How nearly that window was the very same motion, from 0 to 1.
        weight: How much of the correction is being played.
        anchor: How much of the learned feedforward is.
    """

    move: RepeatedMove
    began_s: float
    offset: Array
    slip_s: float = 0.0
    peak_rad_s: float = 0.0
    cost: float = 0.0
    likeness: float = 1.0
    sameness: float = 0.0
    weight: float = 0.0
    anchor: float = 0.0


class _State(NamedTuple):
    """What one window leaves to the next."""

    candidates: tuple[_Playback, ...] = ()
    leaving: tuple[_Playback, ...] = ()  # they only fade out


class RepeatStage:
    """Finds the reference among the learned moves, one window at a time.

    Whenever the reference sets off, each move that starts near that pose becomes a candidate. A
    candidate is followed along its path until it differs too much, and the closest one is played.
    Its last value is held while the arm rests, so that an arm at rest stays where it is.

    The moves are those of the version in force, until the learner reports others.

    Attributes:
        trim: False for no correction.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self.trim = True
        self._robot = robot
        # Each entry is a number of rollbacks, and the moves that count while it is the latest.
        self._stored = Schedule((0, moves_for(robot, version.repeats)))
        self._learned: Schedule[tuple[int, tuple[RepeatedMove, ...]]] = Schedule((-1, ()))
        self._limits = robot.limits
        self._tolerance_kg = payload_tolerance_kg(robot)
        # By the number of the window that starts from it, since a window may be issued again.
        self._states: dict[int, _State] = {}

    def set_version(self, version: Version, effective_s: float, rollbacks: int) -> None:
        """Take the version that is in force from `effective_s` on, after so many rollbacks."""
        self._stored.put(effective_s, (rollbacks, moves_for(self._robot, version.repeats)))

    def set_report(self, report: RepeatReport) -> None:
        """Take one of the learner's reports."""
        if report.repeats is not None:
            moves = moves_for(self._robot, report.repeats)
            self._learned.put(report.effective_s, (report.rollbacks, moves))

    def process(self, window: Motion, payload_kg: float) -> tuple[Array, Array]:
        """Return a reference window's times, (T,), and the three rows for each, (T, 3, n)."""
        start_s = float(window.time[0])
        time = window.time[window.time <= start_s + WINDOW_S + TOLERANCE_S]
        rows = np.zeros((len(time), 3, window.position.shape[1]))
        number = tick(start_s, WINDOW_S)
        state = self._states.get(number, _State())
        moves = self._moves_at(start_s) if self.trim else ()
        if moves or state.candidates or state.leaving:
            seen = int(np.count_nonzero(window.time <= time[-1] + _LOOK_AHEAD_S + TOLERANCE_S))
            state = self._advance(state, window.part(slice(seen)), moves, payload_kg, rows)
        recent = range(number - WINDOWS_AHEAD - 1, number + 1)
        self._states = {key: self._states[key] for key in recent if key in self._states}
        self._states[number + 1] = state
        return time, rows

    def _moves_at(self, time: float) -> tuple[RepeatedMove, ...]:
        rollbacks, stored = self._stored.at(time)
        rollbacks_when_learned, learned = self._learned.at(time)
        return learned if rollbacks_when_learned == rollbacks else stored

    def _advance(
        self,
        state: _State,
        window: Motion,
        moves: tuple[RepeatedMove, ...],
        payload_kg: float,
        rows: Array,
    ) -> _State:
        """Add what is played in this window to `rows`, and return the state that it leaves."""
        time = window.time[: len(rows)]
        if self.trim and not window.velocity.any() and _has_ended(state, float(time[0])):
            for playback in state.candidates:
                rows[:, CORRECTION] += playback.weight * playback.move.correction[-1]
            return state

        candidates, leaving = _with_latest_moves(state, moves, float(time[0]))
        candidates = [self._followed(playback, window) for playback in candidates]
        entering = self._entering(window, moves, payload_kg)
        if entering:
            leaving += candidates
            candidates = entering
        leaving += [playback for playback in candidates if playback.likeness == 0]
        candidates = [playback for playback in candidates if playback.likeness > 0]

        chosen = self._closest(candidates, payload_kg)
        switch_s = time[0] if chosen is None else max(time[0], chosen.began_s)
        for index, playback in enumerate(candidates):
            candidates[index] = _play(playback, playback is chosen, time, switch_s, rows)
        faded = [_play(playback, False, time, switch_s, rows) for playback in leaving]
        return _State(tuple(candidates), tuple(each for each in faded if each.weight > 0))

    def _entering(
        self, window: Motion, moves: tuple[RepeatedMove, ...], payload_kg: float
    ) -> list[_Playback]:
        """Return the moves that the reference may be beginning in this window."""
        starts_s, _ = starts_and_ends(window.time, window.velocity, window.acceleration)
        if not moves or not len(starts_s):
            return []
        start_s = float(starts_s[0])
        pose = resample(starts_s[:1], window.time, window.position)
        offsets = self._limits.difference(pose, np.array([move.start_pose for move in moves]))
        gaps = np.abs(offsets).max(axis=1)
        found = []
        for move, offset, gap in zip(moves, offsets, gaps, strict=True):
            if gap < 2 * NEAR_RAD and move.suits_payload(payload_kg, self._tolerance_kg):
                playback = self._followed(_Playback(move, start_s - LEAD_S, offset), window)
                began_s = playback.began_s - playback.slip_s
                found.append(replace(playback, began_s=began_s, slip_s=0.0))
        alike = [playback for playback in found if playback.likeness > 0]
        return sorted(alike, key=lambda playback: playback.cost)[:MAX_CANDIDATES]

    def _followed(self, playback: _Playback, window: Motion) -> _Playback:
        """Find the window's place along the move, and judge how much the two differ there."""
        move_time = window.time - playback.began_s
        learned = rows_at(playback.move.motion, move_time)
        whole_gap = self._limits.difference(window.position, learned[:, 0])
        # Before the move sets off, the reference may be ending any other.
        own = move_time >= LEAD_S - _BEFORE_START_S
        if not own.any():
            return playback
        gap = whole_gap[own]
        velocity = learned[own, 1]
        acceleration = learned[own, 2]
        speed_gap = window.velocity[own] - velocity

        speed = _rms_norm(window.velocity[own])
        peak = max(playback.peak_rad_s, speed)

        # One Gauss-Newton step on the time since the move began, damped where it comes to rest.
        damping = len(gap) * max(_DAMPING_OF_PEAK * peak, _LEAST_DAMPING_RAD_S) ** 2
        weight = _VELOCITY_WEIGHT_S**2
        slope = np.vdot(gap - playback.offset, velocity) + weight * np.vdot(speed_gap, acceleration)
        curvature = np.vdot(velocity, velocity) + weight * np.vdot(acceleration, acceleration)
        slip_s = float(slope / (curvature + damping))
        slip_s = min(max(slip_s, -_MAX_SLIP_S), _MAX_SLIP_S)
        gap = gap - slip_s * velocity
        speed_gap = speed_gap - slip_s * acceleration

        mismatch = _rms_norm(speed_gap) / max(speed, _SCALE_OF_PEAK * peak, _LEAST_SCALE_RAD_S)
        nearness = _falling(float(np.abs(gap).max()), NEAR_RAD, 2 * NEAR_RAD)
        whole_distance = float(np.abs(whole_gap - slip_s * learned[:, 1]).max())
        return replace(
            playback,
            slip_s=slip_s,
            peak_rad_s=peak,
            cost=playback.cost + float(np.vdot(gap, gap) + weight * np.vdot(speed_gap, speed_gap)),
            likeness=nearness * _falling(mismatch, *SPEED_MISMATCH),
            sameness=_falling(whole_distance, SAME_RAD, 2 * SAME_RAD),
        )

    def _closest(self, candidates: list[_Playback], payload_kg: float) -> _Playback | None:
        tolerance_kg = self._tolerance_kg
        suited = [each for each in candidates if each.move.suits_payload(payload_kg, tolerance_kg)]
        return min(suited, key=lambda playback: playback.cost, default=None)


def replaces_feedforward(rows: Array) -> bool:
    """Return whether a window of `RepeatStage` is mostly commanded as it was learned."""
    return bool(rows[:, ANCHOR].mean() > 0.5)


def _has_ended(state: _State, time: float) -> bool:
    """Return whether nothing is fading, and every candidate is past its last row."""
    ended = (time >= each.began_s + each.move.duration_s for each in state.candidates)
    return not state.leaving and all(ended)


def _with_latest_moves(
    state: _State, moves: tuple[RepeatedMove, ...], time: float
) -> tuple[list[_Playback], list[_Playback]]:
    """Return the candidates and those that leave, with each move as it has been learned by now."""
    by_number = {move.number: move for move in moves}
    candidates = []
    leaving = list(state.leaving)
    for playback in state.candidates:
        latest = by_number.get(playback.move.number)
        has_ended = time >= playback.began_s + playback.move.duration_s
        if latest is playback.move or (latest is not None and has_ended):
            candidates.append(playback)
            continue
        leaving.append(playback)
        if latest is not None:
            candidates.append(replace(playback, move=latest, weight=0.0, anchor=0.0))
    return candidates, leaving


def _play(
    playback: _Playback, chosen: bool, time: Array, switch_s: float, rows: Array
) -> _Playback:
    """Add a playback to `rows`, fading in or out from `switch_s` on. Return it as it ends up."""
    if chosen or playback.weight > 0:
        move = playback.move
        move_time = time - playback.began_s + playback.slip_s * (time - time[0]) / WINDOW_S
        reach = np.maximum(time - switch_s, 0.0) / BLEND_S
        wanted = playback.likeness if chosen else 0.0
        weight = playback.weight + np.clip(wanted - playback.weight, -reach, reach)
        rows[:, CORRECTION] += weight[:, None] * rows_at(move.correction, move_time)
        anchor = np.zeros(len(time))
        if move.feedforward is not None:
            anchor = playback.anchor + np.clip(
                wanted * playback.sameness - playback.anchor, -reach, reach
            )
            # The learned feedforward ends with the move, and the model's takes over.
            within = np.clip((move.duration_s - move_time) / BLEND_S, 0.0, 1.0)
            share = (anchor * within)[:, None]
            rows[:, LEARNED_FEEDFORWARD] += share * rows_at(move.feedforward, move_time)
            rows[:, ANCHOR] += share
        playback = replace(playback, weight=float(weight[-1]), anchor=float(anchor[-1]))
    return replace(playback, began_s=playback.began_s - playback.slip_s, slip_s=0.0)


def _rms_norm(vectors: Array) -> float:
    return float(np.sqrt(np.vdot(vectors, vectors) / len(vectors)))


def _falling(value: float, start: float, end: float) -> float:
    """Return 1 up to `start`, 0 from `end` on, and a straight line between."""
    return min(max((end - value) / (end - start), 0.0), 1.0)
