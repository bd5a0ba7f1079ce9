"""Streams and changes of motion, judged by the windows that the controller would hold."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from armtrim import InputError
from armtrim.reference.executor import LEAD_S, TrajectoryExecutor, TrajectoryRequest
from armtrim.reference.generator import WindowRequest
from armtrim.reference.goals import default_tolerances
from armtrim.reference.waypoints import Waypoints
from armtrim.signals import Motion

STEP_S = 0.002
ROWS = 25
PERIOD_S = 0.034
GOAL = Waypoints(np.array([2.0]), np.array([[2.0, -1.0]]))


class Sender:
    cancelled = False
    start_s = None
    outcome = None

    def started(self, time):
        self.start_s = time

    def ended(self, outcome):
        self.outcome = outcome


class Cell:
    """The executor on a clock, with a controller that reads each row when it is due."""

    def __init__(self, robot, epoch_s=10.0):
        self.robot = robot
        self.executor = TrajectoryExecutor(robot, None, lambda: self.time, 1.0, reissues=True)
        self._cycle = round(epoch_s / STEP_S)
        self._windows = {}
        self._rows = []
        self._take(self.executor.answer(WindowRequest(self.time, np.zeros(2))))
        self.run(0.1)

    @property
    def time(self):
        return self._cycle * STEP_S

    @property
    def motion(self):
        position, velocity, acceleration = np.array(self._rows).transpose(1, 0, 2)
        time = self.time - STEP_S * np.arange(len(position))[::-1]
        return Motion(time, position, velocity, acceleration)

    def tick(self):
        self._cycle += 1

    def run(self, duration_s):
        for _ in range(round(duration_s / STEP_S)):
            self.tick()
            number, row = divmod(self._cycle, ROWS)
            if row == 0:
                self._take(self.executor.answer(WindowRequest(self.time, None)))
            self._poll()
            window = self._windows[number]
            self._rows.append(
                [window.position[row], window.velocity[row], window.acceleration[row]]
            )

    def stream(self, time, position):
        points = Waypoints(np.atleast_1d(time) - self.time, np.atleast_2d(position).astype(float))
        self.executor.stream(points, self.time)
        self._poll()

    def play(self, curve, duration_s):
        """Stream a function of the time since now."""
        start_s = self.time
        while self.time < start_s + duration_s:
            self.stream(self.time, curve(self.time - start_s))
            self.run(PERIOD_S)

    def send(self, points, **more):
        sender = Sender()
        self.executor.submit(sender, TrajectoryRequest(points, **more))
        self._poll()
        return sender

    def _poll(self):
        self.executor.poll()
        self._take(self.executor.reference.reissue())

    def _take(self, windows):
        for window in windows:
            self._windows[round(window.time[0] / (ROWS * STEP_S))] = window


def assert_within_limits(cell):
    """The differences of the positions must agree with the velocities, and keep every limit."""
    motion = cell.motion
    limits = cell.robot.limits
    speed = np.diff(motion.position, axis=0) / STEP_S
    assert_allclose(speed, (motion.velocity[1:] + motion.velocity[:-1]) / 2, atol=4e-3)
    assert (motion.position >= limits.lower - 1e-9).all()
    assert (motion.position <= limits.upper + 1e-9).all()
    for values, limit in (
        (motion.velocity, limits.velocity),
        (np.diff(motion.velocity, axis=0) / STEP_S, limits.acceleration),
        (np.diff(motion.acceleration, axis=0) / STEP_S, limits.jerk),
    ):
        assert (np.abs(values) <= 1.01 * limit).all()


def wave(time):
    return np.multiply.outer(1 - np.cos(3 * time), [0.4, -0.2])


@pytest.mark.parametrize("epoch_s", [10.0, 1.8e9])
def test_a_smooth_stream_is_followed_without_lag(arm, epoch_s):
    cell = Cell(arm, epoch_s)
    start_s = cell.time
    cell.play(wave, 2.0)
    motion = cell.motion.part(slice(-500, None))
    # Holding each set-point until the next would be 40 mrad off.
    assert_allclose(motion.position, wave(motion.time - start_s), atol=3e-3)
    assert_within_limits(cell)


def test_overlapping_chunks_are_followed_and_the_later_one_counts(arm):
    cell = Cell(arm)
    start_s = cell.time
    for _ in range(4):
        time = cell.time + PERIOD_S * np.arange(45)
        position = wave(time - start_s)
        position[33:] += 0.5
        cell.stream(time, position)
        cell.run(0.4)
    motion = cell.motion.part(slice(-500, None))
    assert_allclose(motion.position, wave(motion.time - start_s), atol=2e-3)


def test_a_stream_that_breaks_off_brakes_and_ends_on_its_last_point(arm):
    cell = Cell(arm)
    cell.play(lambda time: [time, 0.0], 1.0)
    last = 29 * PERIOD_S
    cell.run(2.0)
    assert cell.motion.position[:, 0].max() < last + 0.2
    assert_allclose(cell.motion.position[-100:], [[last, 0.0]] * 100, atol=1e-12)
    assert not cell.motion.velocity[-100:].any()
    cell.play(lambda time: [last - time, 0.0], 0.6)
    assert cell.motion.velocity[-1, 0] == pytest.approx(-1.0, abs=0.1)
    assert_within_limits(cell)


@pytest.mark.parametrize("size", [0.05, 0.4, 2.0])
def test_a_jump_is_approached_without_overshoot(arm, size):
    cell = Cell(arm)
    cell.play(lambda time: [0.0, 0.0], 0.2)
    cell.play(lambda time: [size, 0.0], 1.2 + size / arm.limits.velocity[0])
    assert cell.motion.position[:, 0].max() < size + 2e-3
    assert cell.motion.position[-1, 0] == pytest.approx(size, abs=1e-4)
    assert np.abs(cell.motion.acceleration).max() < 1.2 * arm.limits.deceleration[0]


def test_a_point_that_is_ahead_is_reached_at_its_time(arm):
    cell = Cell(arm)
    cell.stream(cell.time + 1.0, [0.5, 0.0])
    cell.run(0.5)
    assert cell.motion.position[-1, 0] == pytest.approx(0.25, abs=0.01)
    cell.run(0.5)
    assert cell.motion.position[-1, 0] == pytest.approx(0.5, abs=0.02)


@settings(max_examples=12)
@given(st.integers(0, 2**32 - 1), st.sampled_from([150.0, 4000.0]))
def test_no_stream_takes_the_reference_past_a_limit(arm, seed, jerk):
    random = np.random.default_rng(seed)
    cell = Cell(replace(arm, limits=replace(arm.limits, jerk=np.full(2, jerk))))
    aim = np.zeros(2)
    for _ in range(25):
        count = random.choice([1, 1, 8])
        steps = random.normal(size=(count, 2)) * random.choice([0.01, 0.2, 5.0])
        position = aim + np.cumsum(steps, axis=0)
        aim = position[0]
        cell.stream(cell.time + random.uniform(-0.05, 0.05) + 0.03 * np.arange(count), position)
        cell.executor.scale_speed(random.choice([1.0, 1.0, 0.3]))
        cell.run(random.choice([0.004, PERIOD_S, 0.3]))
    assert_within_limits(cell)


def test_repeated_and_overtaken_messages_change_nothing(arm):
    clean = Cell(arm)
    noisy = Cell(arm)
    start_s = clean.time
    for _ in range(20):
        sent_s = clean.time
        for cell in (clean, noisy):
            cell.stream(sent_s, wave(sent_s - start_s))
            cell.run(0.02)
        for age_s in (0.0, PERIOD_S, 3.0):
            noisy.stream(sent_s - age_s, wave(sent_s - age_s - start_s))
        for cell in (clean, noisy):
            cell.run(PERIOD_S - 0.02)
    assert_array_equal(noisy.motion.position, clean.motion.position)


@pytest.mark.parametrize(
    ("offset_s", "position", "cause"),
    [
        (0.0, [0.1, np.nan], "position is not finite"),
        (0.0, [0.1], "expected"),
        (-2.0, [0.1, 0.0], "was due 2.000 s ago"),
        (100.0, [0.1, 0.0], "100 s ahead"),
    ],
)
def test_a_bad_message_is_refused_and_changes_nothing(arm, offset_s, position, cause):
    cell = Cell(arm)
    with pytest.raises(InputError, match=cause):
        cell.stream(cell.time + offset_s, position)
    cell.run(0.3)
    assert not cell.motion.position.any()


def test_the_slider_scales_the_speed_limit_of_a_stream(arm):
    cell = Cell(arm)
    cell.executor.scale_speed(0.1)
    cell.play(lambda time: [1.0, 0.0], 0.5)
    assert cell.motion.velocity[:, 0].max() == pytest.approx(0.1 * arm.limits.velocity[0], rel=0.02)
    cell.executor.scale_speed(0.0)
    cell.run(0.5)
    assert np.abs(cell.motion.velocity[-1]).max() < 1e-6


def test_a_stream_and_a_goal_pre_empt_each_other_smoothly(arm):
    cell = Cell(arm)
    goal = cell.send(GOAL, tolerances=default_tolerances(arm, 0.0, 0.05, 0.05, 2.0))
    cell.run(0.6)
    cell.play(wave, 0.6)
    assert goal.outcome.text == "pre-empted by a stream"
    cell.send(replace(GOAL, position=-GOAL.position / 2))
    cell.run(2.2)
    assert_allclose(cell.motion.position[-1], [-1.0, 0.5])
    assert_within_limits(cell)


def test_a_stop_ends_a_chunk_where_the_arm_is(arm):
    cell = Cell(arm)
    time = PERIOD_S * np.arange(60)
    cell.stream(cell.time + time, np.outer(time, [1.0, 0.0]))
    cell.run(0.6)
    cell.send(None)
    cell.run(0.8)
    assert 0.6 < cell.motion.position[-1, 0] < 0.7
    assert not cell.motion.velocity[-1].any()
    assert_within_limits(cell)


def test_a_stream_has_fewer_windows_issued_again_while_the_controller_runs_late(arm):
    def reissues(late_s):
        cell = Cell(arm)
        executor = cell.executor
        count = 0
        for step in range(1, 251):
            cell.tick()
            if step % ROWS == 0:
                executor.answer(WindowRequest(cell.time - late_s, None))
            if step % 17 == 0:
                executor.stream(Waypoints(np.zeros(1), np.array([[step / 1e3, 0.0]])), cell.time)
            executor.poll()
            count += len(executor.reference.reissue()) > 0
        return count

    assert reissues(late_s=0.0) == 14
    assert reissues(late_s=0.03) <= 6


def test_a_move_from_rest_starts_at_once(arm):
    cell = Cell(arm)
    cell.run(0.014)
    sent_s = cell.time
    assert cell.send(GOAL).start_s == pytest.approx(sent_s + LEAD_S)
    cell.run(2.1)
    u = np.clip((cell.motion.time - sent_s - LEAD_S) / 2.0, 0, 1)
    shape = 10 * u**3 - 15 * u**4 + 6 * u**5
    assert_allclose(cell.motion.position, np.outer(shape, [2.0, -1.0]), atol=1e-9)


@pytest.mark.parametrize("change", ["stop", "slider", "goal"])
def test_a_change_in_mid_move_shows_within_one_message_to_the_controller(arm, change):
    plain = Cell(arm)
    changed = Cell(arm)
    for cell in (plain, changed):
        cell.send(GOAL)
        cell.run(0.812)
    sent_s = changed.time
    if change == "slider":
        changed.executor.scale_speed(0.2)
    else:
        changed.send(None if change == "stop" else replace(GOAL, position=GOAL.position / 2))
    for cell in (plain, changed):
        cell.run(0.4)
    differs = np.abs(changed.motion.acceleration - plain.motion.acceleration).max(axis=1) > 1e-6
    assert LEAD_S <= changed.motion.time[differs.argmax()] - sent_s <= 0.02 + 1.5 * STEP_S
    assert_within_limits(changed)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.floats(0.002, 0.3), st.floats(-0.5, 1.5)), max_size=10))
def test_a_slider_that_acts_at_once_keeps_the_path_and_makes_no_jump(arm, moves):
    cell = Cell(arm)
    cell.send(GOAL)
    for duration_s, scale in [*moves, (2.6, 1.0)]:
        cell.executor.scale_speed(scale)
        cell.run(duration_s)
    assert_within_limits(cell)
    assert_allclose(cell.motion.position[:, 0], -2 * cell.motion.position[:, 1], atol=1e-9)
    assert_allclose(cell.motion.position[-1], GOAL.position[0], atol=1e-9)


def test_a_stream_that_ended_while_the_speed_was_zero_is_not_taken_up_later(arm):
    cell = Cell(arm)
    cell.executor.scale_speed(0.0)
    cell.play(lambda time: [1.0, 0.0], 0.5)
    cell.run(1.0)
    cell.executor.scale_speed(1.0)
    cell.run(1.0)
    assert np.abs(cell.motion.position).max() < 1e-6
    cell.play(lambda time: [0.1, 0.0], 1.5)
    assert_allclose(cell.motion.position[-1], [0.1, 0.0], atol=1e-3)
