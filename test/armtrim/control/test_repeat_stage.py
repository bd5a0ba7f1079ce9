"""Recognising a learned move in the reference, and what is then played."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import Loop
from armtrim.control.repeats import RepeatReport, RepeatStage
from armtrim.control.setpoints import ANCHOR, CORRECTION
from armtrim.model.repeats import (
    LEAD_S,
    STEP_S,
    RepeatedMove,
    Repeats,
    command_mode_of,
    correction_bound,
    starts_and_ends,
)
from armtrim.model.version import nominal_version
from armtrim.reference.trajectory import Trajectory
from armtrim.timing import WINDOW_S, tick

START = np.array([0.3, -0.2])
GOAL = np.array([1.1, 0.3])
OFFSETS = 0.002 * np.arange(42)


def move(start=START, goal=GOAL, duration_s=1.5):
    return Trajectory.through(np.array([0.0, duration_s]), np.array([start, goal]))


def wave(time):
    return np.column_stack([np.sin(5 * time), 1 + time])


def learned(robot, size=1.0):
    """The usual move, whose correction is `wave` of the time since the trajectory's start."""
    motion = move().evenly(0.002)
    (start_s,), _ = starts_and_ends(motion.time, motion.velocity, motion.acceleration)
    time = np.arange(start_s - LEAD_S, 1.9, STEP_S)
    path = move().sample(time).position
    moves = (RepeatedMove(1, path, size * wave(time), np.zeros_like(path), (0.0, 0.0)),)
    return Repeats(command_mode_of(robot), moves)


def played(stage, trajectory, start_s=10.0, payload_kg=0.0):
    """Return the time since the start, and the stage's rows."""
    times = []
    rows = []
    for number in range(tick(start_s, WINDOW_S) - 4, tick(start_s + 3.0, WINDOW_S)):
        window = trajectory.shifted(start_s).sample(number * WINDOW_S + OFFSETS)
        time, values = stage.process(window, payload_kg)
        times.append(time[:-1] - start_s)
        rows.append(values[:-1])
    return np.concatenate(times), np.concatenate(rows)


@pytest.fixture
def version(arm):
    return replace(nominal_version(arm), repeats=learned(arm))


@pytest.mark.parametrize("start_s", [*np.random.default_rng(0).uniform(5, 9, 5), 1.8e9 + 0.0137])
def test_the_same_move_is_played_in_step_at_any_start_time(arm, version, start_s):
    time, rows = played(RepeatStage(arm, version), move(), start_s)
    during = (time > 0.1) & (time < 1.8)
    assert_allclose(rows[during, CORRECTION], wave(time[during]), atol=0.01)
    assert_allclose(rows[during, ANCHOR], 1.0)
    assert not rows[time < -LEAD_S].any()
    assert np.abs(np.diff(rows[:, CORRECTION], axis=0)).max() < 0.07


def test_an_arm_at_rest_keeps_the_last_value(arm, version):
    time, rows = played(RepeatStage(arm, version), move())
    assert_allclose(rows[time > 2.0, CORRECTION] - version.repeats.moves[0].correction[-1], 0.0)
    assert not rows[time > 2.0, ANCHOR].any()


def test_a_replanned_move_borrows_the_correction_but_not_the_feedforward(arm, version):
    replanned = move(START + 0.01, GOAL + np.array([0.02, -0.01]), 1.03 * 1.5)
    time, rows = played(RepeatStage(arm, version), replanned)
    during = (time > 0.15) & (time < 1.4)
    assert_allclose(rows[during, CORRECTION], wave(time[during] / 1.03), atol=0.2)
    assert not rows[:, ANCHOR].any()


@pytest.mark.parametrize(
    ("trajectory", "payload_kg", "after_s"),
    [
        (move(goal=np.array([1.1, -0.7])), 0.0, -1.0),
        (move(START + 0.3, GOAL + 0.3), 0.0, -1.0),
        (move(), 2.0, -1.0),
        (move(duration_s=1.5 / 0.8), 0.0, 0.35),
        (move(duration_s=1.5 / 1.25), 0.0, 0.35),
    ],
    ids=["another goal", "another place", "another payload", "slower", "faster"],
)
def test_nothing_is_played_on(arm, version, trajectory, payload_kg, after_s):
    time, rows = played(RepeatStage(arm, version), trajectory, payload_kg=payload_kg)
    assert not rows[time > after_s].any()


def test_nothing_is_played_in_another_command_mode_or_without_trim(arm, version):
    other = replace(version, repeats=replace(version.repeats, command_mode="position-0"))
    assert not played(RepeatStage(arm, other), move())[1].any()
    stage = RepeatStage(arm, version)
    stage.trim = False
    assert not played(stage, move())[1].any()


def test_a_report_outlasts_a_promotion_but_not_a_rollback(arm, version):
    def size(start_s):
        time, rows = played(stage, move(), start_s)
        return np.interp(1.0, time, rows[:, CORRECTION, 1]) / 2

    stage = RepeatStage(arm, version)
    stage.set_report(RepeatReport(0.0, 0, learned(arm, size=3.0)))
    stage.set_version(nominal_version(arm), 5.0, rollbacks=0)
    assert size(10.0) == pytest.approx(3.0, rel=0.01)
    stage.set_version(version, 15.0, rollbacks=1)
    stage.set_report(RepeatReport(15.0, 0, learned(arm, size=4.0)))  # it was already on its way
    assert size(20.0) == pytest.approx(1.0, rel=0.01)


def test_the_controller_bounds_any_correction(arm):
    loop = Loop(arm, replace(nominal_version(arm), repeats=learned(arm, size=1e6)))
    loop.controller.keeps_tracking = True
    knots = move().shifted(0.2).knots
    loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
    motion = Trajectory(knots).sample(np.arange(0.0, 0.8, 0.002))
    for state in zip(motion.time, motion.position, motion.velocity, strict=True):
        loop.step(*state)
    correction = loop.controller.take_tracking().correction
    assert_allclose(np.abs(correction).max(axis=0), correction_bound(arm))
    assert_allclose(correction_bound(arm), 0.15 * arm.limits.torque)
