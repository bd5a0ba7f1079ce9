"""What `Loop(adapt=True)` learns on a simulated arm that repeats a cycle."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from armtrim import Loop, load_robot
from armtrim.control.setpoints import Tracking
from armtrim.distillation.repeat_gate import MoveRecord
from armtrim.distillation.repeat_runs import RunCutter
from armtrim.distillation.trainer import TrainingResult
from armtrim.model.onnx_graph import from_policy, to_policy
from armtrim.model.repeats import STEP_S, rows_at
from armtrim.model.version import decode, encode
from armtrim.reference.trajectory import Trajectory
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for, with_effects
from armtrim_sim.rollout import Rollout, chatter, tracking_error
from support import edit, write_two_link


def cycle(robot, stretch=1.0, shift=0.0):
    goal = robot.home + np.array([0.7, -0.6]) + shift
    times = stretch * np.array([0.0, 1.1, 1.3, 2.4, 2.5])
    return Trajectory.through(times, np.array([robot.home, goal, goal, robot.home, robot.home]))


class Cell:
    """A two-link arm with effects outside the model. Only the repeats learn, unless told."""

    def __init__(self, robot, version=None, adapt=True):
        self.robot = robot
        self.loop = Loop(robot, version, adapt=adapt)
        if adapt:
            self.loop.learning.estimator.adapt = False
            self.loop.learning.trainer.adapt = False
        self.arm = SimulatedArms(robot, with_effects(plant_parameters_for(robot), robot, 0))
        self.rollout = Rollout(robot, self.loop, self.arm)

    def error(self, **changes):
        return tracking_error(self.rollout.run(cycle(self.robot, **changes)))

    def copy(self):
        shared = (self.robot, self.loop.learning.version.policy)
        return copy.deepcopy(self, {id(value): value for value in shared})

    @property
    def now(self):
        return self.loop.controller.states.time

    def stored(self):
        learning = self.loop.learning
        no_candidate = TrainingResult(self.now, None, "no gain")
        return self.loop.repeats.with_repeats(
            self.now + 99, no_candidate, learning.version
        ).candidate


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    profile = write_two_link(tmp_path_factory.mktemp("arm"))
    edit(profile, "rate_hz: 500", "rate_hz: 250")
    return load_robot(profile)


@pytest.fixture(scope="module")
def practised(robot):
    """A cell after ten cycles with pauses of any length between them, and their logs."""
    cell = Cell(robot)
    logs = []
    for pause_s in np.random.default_rng(0).uniform(0.01, 0.5, 10):
        cell.rollout.run(Trajectory.resting(robot.home, pause_s))
        logs.append(cell.rollout.run(cycle(robot)))
    return cell, logs


@pytest.fixture
def cell(practised):
    return practised[0].copy()


@pytest.fixture(scope="module")
def unlearned(practised):
    return tracking_error(practised[1][1])


def test_a_cycle_improves_whenever_it_starts_and_does_not_chatter(practised, unlearned):
    logs = practised[1]
    assert tracking_error(logs[-1]) < unlearned / 4
    assert chatter(logs[-1]) < 1.3 * chatter(logs[1])


def test_a_replanned_cycle_gains_at_once_and_a_slower_one_is_left_alone(robot, cell, unlearned):
    assert cell.copy().error(stretch=1.02, shift=0.01) < unlearned / 2
    frozen = Cell(robot, adapt=False)
    frozen.error()
    assert cell.error(stretch=1.5) == pytest.approx(frozen.error(stretch=1.5), rel=0.15)


def test_a_cycle_that_is_replanned_every_time_improves_too(robot, unlearned):
    cell = Cell(robot)
    random = np.random.default_rng(1)
    errors = [
        cell.error(stretch=random.uniform(0.985, 1.015), shift=random.uniform(-0.01, 0.01, 2))
        for _ in range(7)
    ]
    assert np.mean(errors[-2:]) < unlearned / 2


def push(cell, monkeypatch, during):
    advance = cell.arm.advance
    torque = np.array([0.2, 0.0]) * cell.robot.limits.torque
    monkeypatch.setattr(cell.arm, "advance", lambda u, kind: advance(u + during() * torque, kind))


def misread(cell, monkeypatch, during):
    read = cell.arm.read

    def with_offset():
        reading = read()
        return replace(reading, position=reading.position + 0.02 * during())

    monkeypatch.setattr(cell.arm, "read", with_offset)


@pytest.mark.parametrize("disturb", [push, misread])
def test_a_disturbed_cycle_teaches_nothing(cell, monkeypatch, disturb):
    before = cell.error()
    start_s = cell.now
    disturb(cell, monkeypatch, lambda: start_s + 0.5 < cell.now < start_s + 0.7)
    assert cell.error() > 2 * before
    assert max(cell.error(), cell.error()) < 1.2 * before


def tracking_of_a_cycle(cell):
    """Run a cycle that teaches nothing, and return the controller's record of it."""
    cell.loop.repeats = None
    cell.loop.controller.take_tracking()
    cell.error()
    return cell.loop.controller.take_tracking()


def test_what_a_new_policy_adds_does_not_count_twice(robot, cell):
    version = cell.loop.learning.version
    actor = replace(from_policy(version.policy), last_bias=np.full(2, 0.1))
    changed = cell.copy()
    changed.loop.set_version(replace(version, policy=to_policy(actor, robot.joints)), cell.now)
    before = tracking_of_a_cycle(cell)
    after = tracking_of_a_cycle(changed)
    added = after.feedforward - before.feedforward
    total = added + after.correction - before.correction
    assert np.median(added) > 1.0
    assert np.percentile(np.abs(total), 70) < 0.01


def test_the_corrections_are_stored_with_a_version_and_rolled_back_with_it(robot, cell, unlearned):
    stored = decode(encode(cell.stored()), "stored")
    restarted = Cell(robot, stored, adapt=False)
    restarted.error()
    assert restarted.error() < unlearned / 4

    promotion = cell.loop.learning.promotion
    promotion.offer(cell.now, stored, {})
    promotion.promote(cell.now, "test")
    swap = promotion.rollback(cell.now, "test")
    cell.loop.set_version(promotion.running.version, swap.effective_s)
    cell.error()
    assert cell.error() > 0.7 * unlearned


def test_after_sudden_wear_the_estimator_is_let_through(robot):
    cell = Cell(robot)
    cell.loop.learning.estimator.adapt = True
    new = [cell.error() for _ in range(5)][-1]
    cell.arm.set_worn(True)
    worn = [cell.error() for _ in range(6)]
    assert worn[0] > 2 * new
    assert worn[-1] < worn[0] / 2


@pytest.mark.parametrize("seed", range(3))
def test_a_joint_that_answers_the_wrong_way_ends_where_it_began_beside_one_that_gains(robot, seed):
    """The plant is a made-up one, in which a correction changes the error in proportion."""
    random = np.random.default_rng(seed)
    motion = cycle(robot).sample(np.arange(-0.5, 2.0, 0.004))
    zeros = np.zeros_like(motion.position)
    fields = (motion.position, motion.velocity, zeros, zeros, zeros, zeros[:, 0])
    cutter = RunCutter(robot)
    for rows in (slice(100), slice(100, None)):
        cutter.add(Tracking(motion.time[rows], *(field[rows] for field in fields)))
    (blank,) = cutter.cut()
    cause = 1e-3 * np.sin(np.outer(blank.time, random.uniform(3, 9, 2)))
    record = MoveRecord.first_seen(1, blank)
    errors = []
    for _ in range(200):
        correction = rows_at(record.move.correction, blank.time - blank.began_s)
        error = cause - [1.0, -1.0] * correction + 2e-5 * random.normal(size=cause.shape)
        run = replace(blank, error=error, correction=correction)
        errors.append(np.sqrt(np.mean(run.on_rows(error) ** 2, axis=0)))
        record.learn(run, run.on_rows(error), np.ones(2))
    assert blank.rows == pytest.approx(1.4 / STEP_S, abs=3)
    assert np.max(errors[-50:], axis=0)[0] < errors[0][0] / 20
    assert np.median(errors[-50:], axis=0)[1] < 1.05 * errors[0][1]
