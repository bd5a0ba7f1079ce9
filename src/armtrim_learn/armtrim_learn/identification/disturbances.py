"""Finds contact, and loads that come and go, in the torque that a coarse fit leaves.

Each short window of a log is in one state: it carries one of a few loads, or something touches the
arm. The loads are fitted together with the arm, in turn with the likeliest sequence of states.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from armtrim.arrays import Array, rms
from armtrim.logs.log import Log, even_segments, portions
from armtrim.model.dynamics import EffortUnits, Physics, TorqueModel
from armtrim.model.rigid_body import payload_body
from armtrim.robot.robot import Robot
from armtrim_learn.identification.coarse_fit import (
    ANY_CHANGE,
    IDENTIFIED_NOISE_FLOOR,
    STUCK_WEIGHT,
    Reference,
    TorqueRows,
    moving_rms,
)
from armtrim_learn.identification.screening import LeftOut, spans
from armtrim_learn.identification.segments import SEGMENT_S

WINDOW_S = 0.25
CONTACT_DEVIATIONS = 4.0  # of a window's mean error on any joint
MAX_LOADS = 5
MIN_LOAD_S = 1.5
CHANGE_S = 0.25  # So much is left out on each side of a load's change, and of a contact.
_PLAIN_DEVIATIONS = 10.0
_SWITCH_COST = 12.0
_FITTED_ROWS = 400
_ROUNDS = 6
# In the first rounds, only this fraction of the windows is used: those that fit best.
_TRIMMED_ROUNDS = 2
_TRUSTED_FRACTION = 0.75
_REQUIRED_GAIN = 0.25  # in misfit, for more loads
_CONTACT_MISFIT = 3.0
_URDF_FLOOR = 0.015  # the least noise beside the URDF alone, as a fraction of the typical torque
_DEVIATION_OVER_MEDIAN = 1.5
_COMPACT_LOAD = np.array([1.0] + [0.5] * 3 + [0.1] * 6)  # the prior of a part, over a tool's
# By how many times its friction a joint's torque may be off while it is stuck, or slow.
_STUCK_SLACK = 3.0
_SLOW_SLACK = 0.4
_SLOW_RAD_S = 0.15
_CONTACT = -1


@dataclass(frozen=True, eq=False)
class CarriedLoad:
    """A load that the tool holds for parts of the logs, beyond what it holds in the rest.

    Attributes:
        inertia: Its ten inertial parameters, in the last joint's frame. The mass comes first.
        held: The log's index, the start and the end of each time that it is held.
    """

    inertia: Array
    held: list[tuple[int, float, float]]


@dataclass(frozen=True, eq=False)
class _Split:
    """Each window's state, with the fit that goes with those states."""

    states: NDArray[np.intp]
    loads: Array  # (loads, 10), where the first is zero
    tool_kg: float  # the mass that the first load has beyond the reference's
    resolution_kg: float  # the least difference in mass that a window shows
    misfit: float  # the logarithm of the noise, plus a charge for the windows with contact


def find_disturbances(
    reference: Reference, rows: TorqueRows
) -> tuple[list[LeftOut], list[CarriedLoad]]:
    """Return the parts to leave out, for contact or because a load changes, and the loads."""
    search = _Search(reference, rows)
    if not search.has_motion:
        return [], []
    best = search.settled(np.zeros(search.count, np.intp))
    mass_kg = search.window_masses()
    for count in range(2, MAX_LOADS + 1):
        if count > len(best.loads) + 2:
            break
        split = search.settled(search.clustered(mass_kg, count))
        if split.misfit < best.misfit - _REQUIRED_GAIN and search.has_distinct_loads(split):
            best = split
    return search.left_out(best), search.carried_loads(best)


class _Search:
    """Divides rows into windows, and fits the windows' states."""

    def __init__(self, reference: Reference, rows: TorqueRows) -> None:
        self._reference = reference
        self._rows = rows
        window_s = max(WINDOW_S, 3 * rows.duration_s / len(rows))
        ticks = np.floor(rows.motion.time / window_s)
        _, self._starts, self._window = np.unique(ticks, return_index=True, return_inverse=True)
        self._stops = np.append(self._starts[1:], len(rows))
        self._window_s = window_s
        self.count = len(self._starts)
        self._is_moving = self._mean(rows.moving) > 0.5
        self._is_active = self._is_moving.any(axis=1)
        self.has_motion = bool(self._is_active.sum() * window_s >= MIN_LOAD_S)
        velocity = np.where(rows.moving, reference.actuators.motors(rows.motion).velocity, 0.0)
        # Friction is not known apart from gravity until a joint has turned both ways.
        reverses = (velocity > 0).any(axis=0) & (velocity < 0).any(axis=0)
        slack = np.where(np.abs(velocity) < _SLOW_RAD_S, _SLOW_SLACK, 0.0)
        self._friction_slack = np.where(rows.moving, slack, np.where(reverses, _STUCK_SLACK, 1e12))

    def window_masses(self) -> Array:
        """Return the tool's mass in each window, from a fit in which that may change freely."""
        reference = self._reference
        rows = self._rows
        sample = rows.thinned(_FITTED_ROWS // 2)
        design = reference.design(sample)
        _, block = np.unique(sample.motion.time // (2 * self._window_s), return_inverse=True)
        per_kg = design.links[..., reference.tool_columns.start] * reference.tool_spread[0]
        extra = per_kg[..., None] * np.eye(block.max() + 1)[block][:, None]
        fit = reference.fit(design, ANY_CHANGE, extra)
        error, tool_columns = reference.remainder(rows, fit)
        per_kg = tool_columns[..., 0]
        weighted = per_kg * np.where(rows.moving, 1.0, STUCK_WEIGHT) / np.square(fit.noise)
        information = self._mean(weighted * per_kg).sum(axis=1)
        return self._mean(weighted * error).sum(axis=1) / (information + 1e-12)

    def clustered(self, mass_kg: Array, count: int) -> NDArray[np.intp]:
        """Return a first state for each window, by k-means on the windows' masses."""
        mass_kg = median_filter(mass_kg, 3)
        active_kg = mass_kg[self._is_active]
        lightest_kg, heaviest_kg = np.quantile(active_kg, [0.03, 0.97])
        centres = np.linspace(lightest_kg, heaviest_kg, count)
        for _ in range(10):
            nearest = np.abs(active_kg[:, None] - centres).argmin(axis=1)
            for state in np.unique(nearest):
                centres[state] = np.median(active_kg[nearest == state])
        return np.abs(mass_kg[:, None] - centres).argmin(axis=1)

    def settled(self, states: NDArray[np.intp]) -> _Split:
        """Fit the loads and choose the states in turn, until the states stay as they are."""
        count = states.max() + 1
        for round_number in range(_ROUNDS):
            split, costs = self._fitted(states, count)
            chosen = _cheapest_path(costs)
            chosen[chosen == count] = _CONTACT
            if round_number < _TRIMMED_ROUNDS:
                # A large contact, or a window in the wrong state, bends the fit toward itself.
                misfit = costs[:, :-1].min(axis=1)
                chosen = _cheapest_path(np.minimum(costs[:, :-1], 2 * _SWITCH_COST))
                for state in np.unique(chosen[self._is_active]):
                    own = chosen == state
                    limit = np.quantile(misfit[own & self._is_active], _TRUSTED_FRACTION)
                    chosen[own & (misfit > limit)] = _CONTACT
            elif np.array_equal(chosen, states):
                break
            if not (self._is_active & (chosen != _CONTACT)).any():
                break
            states = chosen
        contact = np.mean(states[self._is_active] == _CONTACT)
        return replace(split, states=states, misfit=split.misfit + _CONTACT_MISFIT * contact)

    def has_distinct_loads(self, split: _Split) -> bool:
        """Return whether each load is held for long enough, and weighs clearly more or less."""
        states = split.states[self._is_active]
        counts = np.bincount(states[states != _CONTACT], minlength=len(split.loads))
        steps_kg = np.diff(np.sort(split.loads[:, 0]))
        held_long = counts.min() * self._window_s >= MIN_LOAD_S
        return bool(held_long and steps_kg.min() > split.resolution_kg)

    def left_out(self, split: _Split) -> list[LeftOut]:
        """Return each contact, and the moments at which the load changes."""
        states = split.states
        parts = []
        is_contact = states == _CONTACT
        is_change = np.zeros(self.count, bool)
        is_change[1:] = (np.diff(states) != 0) & ~is_contact[1:] & ~is_contact[:-1]
        for start, stop in spans(is_contact):
            # A window in which the load changes fits neither load.
            is_inside = start > 0 and stop < self.count
            if is_inside and stop - start <= 2 and states[start - 1] != states[stop]:
                is_contact[start:stop] = False
                is_change[start:stop] = True
        for log, start_s, end_s in self._times(is_contact):
            parts.append(LeftOut(log, start_s - CHANGE_S, end_s + CHANGE_S, "contact"))
        for log, start_s, end_s in self._times(is_change):
            parts.append(LeftOut(log, start_s - CHANGE_S, end_s + CHANGE_S / 2, "the load changes"))
        return parts

    def carried_loads(self, split: _Split) -> list[CarriedLoad]:
        """Return the loads beyond the bare arm's.

        That is the lightest, or the one that is nearest to an identified reference's.
        """
        masses_kg = split.tool_kg + split.loads[:, 0]
        bare = np.argmin(np.abs(masses_kg) if self._reference.identified else masses_kg)
        return [
            CarriedLoad(load - split.loads[bare], self._times(split.states == state))
            for state, load in enumerate(split.loads)
            if state != bare
        ]

    def _fitted(self, states: NDArray[np.intp], count: int) -> tuple[_Split, Array]:
        """Fit the arm and `count` loads, and return the cost of each state in each window."""
        reference = self._reference
        rows = self._rows
        row_states = states[self._window]
        sample = rows.part(row_states != _CONTACT).thinned(_FITTED_ROWS)
        sample_states = row_states[np.searchsorted(rows.motion.time, sample.motion.time)]
        design = reference.design(sample)
        spread = reference.tool_spread * _COMPACT_LOAD
        tool = design.links[..., reference.tool_columns] * spread
        is_held = sample_states[:, None] == np.arange(1, count)
        extra = (is_held[:, None, :, None] * tool[:, :, None, :]).reshape(*tool.shape[:2], -1)
        fit = reference.fit(design, ANY_CHANGE, extra, precise=count > 1)
        loads = np.vstack([np.zeros(10), fit.extra.reshape(-1, 10) * spread])

        error, tool_columns = reference.remainder(rows, fit)
        fitted_motors = (design.motors * fit.motors).sum(axis=-1)
        friction_nm = design.friction_nm + moving_rms(fitted_motors, sample.moving)
        slack = self._friction_slack * (friction_nm + 1e-6)
        errors = np.stack([error - tool_columns @ load for load in loads], axis=1)
        mean_errors = self._mean(errors)  # (windows, loads, n)
        by_state = self._mean(errors - np.clip(errors, -slack[:, None], slack[:, None]))
        own = np.abs(by_state).sum(axis=2).argmin(axis=1)
        own_error = np.abs(mean_errors[np.arange(self.count), own])
        typical = [
            np.median(column[moving]) if moving.any() else 0.0
            for column, moving in zip(own_error.T, self._is_moving.T, strict=True)
        ]
        floor = (IDENTIFIED_NOISE_FLOOR if reference.identified else _URDF_FLOOR) * rms(rows.torque)
        noise = np.hypot(_DEVIATION_OVER_MEDIAN * np.array(typical), floor + 1e-9)
        deviations = np.abs(by_state) / noise
        if not reference.identified and deviations.shape[-1] > 2:
            # A force reaches several joints. An error on one alone may be a drive's quirk.
            alone = (np.abs(by_state) - 2 * friction_nm) / noise
            second = np.sort(deviations, axis=-1)[..., -2:-1]
            deviations = np.maximum(alone, np.minimum(deviations, 1.5 * second))
        costs = np.square(deviations.max(axis=2))
        if not reference.identified:
            # A moment of mild misfit may be a pose that the other windows say little about.
            mild = costs < _PLAIN_DEVIATIONS**2
            costs[mild] = np.minimum(costs[mild], CONTACT_DEVIATIONS**2 + 0.9 * _SWITCH_COST)
        costs = np.column_stack([costs, np.full(self.count, CONTACT_DEVIATIONS**2)])
        split = _Split(
            states=states,
            loads=loads,
            tool_kg=float(fit.links[reference.tool_columns][0]),
            resolution_kg=2 / float((rms(tool_columns[..., 0], 0) / noise).max() + 1e-12),
            misfit=float(np.log(noise.sum())),
        )
        return split, costs

    def _mean(self, values: NDArray) -> Array:
        """Return the mean of (R, ...) values in each window."""
        sums = np.add.reduceat(values.astype(float), self._starts)
        return (sums.T / (self._stops - self._starts)).T

    def _times(self, chosen: NDArray[np.bool_]) -> list[tuple[int, float, float]]:
        """Return the log, the start and the end of each run of chosen windows."""
        rows = self._rows
        times = []
        for log in np.unique(rows.log).tolist():
            for start, stop in spans(chosen[self._window] & (rows.log == log)):
                times.append((log, float(rows.log_time[start]), float(rows.log_time[stop - 1])))
        return times


def _cheapest_path(costs: Array) -> NDArray[np.intp]:
    """Return the states with the least total cost, where each switch costs too (Viterbi)."""
    total = costs[0]
    stays = np.ones(costs.shape, bool)
    best_before = np.zeros(len(costs), np.intp)
    for window in range(1, len(costs)):
        best_before[window] = total.argmin()
        switched = total[best_before[window]] + _SWITCH_COST
        stays[window] = total <= switched
        total = np.minimum(total, switched) + costs[window]
    states = np.empty(len(costs), np.intp)
    state = total.argmin()
    for window in range(len(costs) - 1, -1, -1):
        states[window] = state
        if not stays[window, state]:
            state = best_before[window]
    return states


def unloaded(
    robot: Robot, log: Log, index: int, loads: Sequence[CarriedLoad], physics: Physics
) -> Log:
    """Return the log with that index as it would have been without the loads.

    A load's own torque is taken out of the effort, and so is the friction that it adds in
    `physics`. A command must be a torque, or absent.
    """
    if not loads or log.effort is None or len(log.time) < 2:
        return log
    inertias = physics.loaded(robot)
    bare = TorqueModel(robot, inertias)
    added = np.zeros_like(log.position)
    for load in loads:
        with_load = inertias.copy()
        with_load[payload_body(robot)] += load.inertia
        loaded = TorqueModel(robot, with_load)
        for _, start_s, end_s in (held for held in load.held if held[0] == index):
            first, stop = np.searchsorted(log.time, [start_s - CHANGE_S, end_s + CHANGE_S])
            if stop - first > 1:
                part = log.part(slice(first, stop))
                added[first:stop] = _torque_difference(robot, part, loaded, bare, physics)
    units = EffortUnits(robot)
    effort = units.to_effort(units.to_command(log.effort, log.position) - added, log.position)
    command = None if log.command is None else log.command - added
    return replace(log, effort=effort, command=command)


def _torque_difference(
    robot: Robot, log: Log, loaded: TorqueModel, bare: TorqueModel, physics: Physics
) -> Array:
    differences = []
    for portion, own_rows in portions(log, SEGMENT_S):
        difference = np.empty_like(portion.position)
        for segment in even_segments(portion, robot):
            with_load = loaded.torque(segment.motion, physics.actuators)
            without_load = bare.torque(segment.motion, physics.actuators)
            difference[segment.rows] = segment.at_rows(with_load - without_load)
        differences.append(difference[own_rows])
    return np.concatenate(differences)
