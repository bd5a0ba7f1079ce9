"""`armtrim train LOG...`, on a simulated two-link arm with effects outside the model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from armtrim import InputError, Loop, load_robot
from armtrim.arrays import rms
from armtrim.logs.read import write_log
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.registry.store import ModelStore
from armtrim_cli.commands.train import run_train
from armtrim_learn.identification.workflow import identify_arm
from armtrim_learn.rl.environment import Environment
from armtrim_learn.rl.logs import logged_tracking, unbroken_runs
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for, with_effects
from armtrim_sim.rollout import Rollout, tracking_error
from made_up_logs import lagging_log, version_from, written
from page_support import page_text
from policies import proportional_policy, shrink_training
from support import edit, write_two_link

SIGNALS = ("position", "target", "command")


def run(robot, model, seed, duration_s):
    arm = SimulatedArms(robot, with_effects(plant_parameters_for(robot), robot, seed=0))
    motion = random_trajectory(robot, np.random.default_rng(seed), duration_s)
    return Rollout(robot, Loop(robot, model), arm).run(motion)


def saved(log, path, signals=SIGNALS):
    write_log(path, log.joints, log.time, {name: getattr(log, name) for name in signals}, True)
    return path


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A robot, its identified version, and a log under that version."""
    profile = write_two_link(tmp_path_factory.mktemp("arm"))
    edit(profile, "rate_hz: 500", "rate_hz: 200")
    robot = load_robot(profile)
    physics = identify_arm(robot, [run(robot, None, 0, 15.0)]).physics
    version = new_version(robot, physics, "simulated", "identify")
    return robot, version, run(robot, version, 1, 40.0)


def train(robot, folder, path):
    run_train(str(robot.source), folder, steps=20, as_json=True, log_paths=[path])


def test_a_policy_from_logs_tracks_better_with_each_round(recorded, tmp_path, capsys, monkeypatch):
    shrink_training(monkeypatch)
    robot, version, log = recorded
    store = ModelStore(tmp_path / "model")
    store.add(version)
    train(robot, store.path, saved(log, tmp_path / "log.csv"))
    result = json.loads(capsys.readouterr().out)
    assert (result["activated"], result["judged_on"]) == (True, "twin")
    assert "Held-out logs" in page_text(Path(result["report"]), plots=1)
    assert store.active().twin is not None
    before, after = (tracking_error(run(robot, model, 2, 10.0)) for model in (version, store.path))
    assert after < 0.6 * before

    train(robot, store.path, saved(run(robot, store.path, 3, 60.0), tmp_path / "second.csv"))
    assert json.loads(capsys.readouterr().out)["activated"]
    assert tracking_error(run(robot, store.path, 2, 10.0)) < after


def test_the_logs_transitions_obey_the_arm(recorded):
    """Given more, the arm lacked less. So action plus lack is the same under any feedforward."""
    robot, version, _ = recorded
    needed = []
    actions = []
    for gain in (0.0, 600.0):
        log = run(robot, replace(version, policy=proportional_policy(robot, gain, 1e-3)), 1, 24.0)
        runs = unbroken_runs(logged_tracking(robot, version, [log]).fitted)
        twins = Environment(robot, version, 2, 0, motions=runs)
        experience = twins.logged_experience(twins.residual)
        moving = np.abs(experience.observation[:-1, twins.columns["v"]]) > 0.1
        actions.append(experience.action[:-1][moving])
        needed.append(actions[-1] + experience.privileged[1:, :, 0][moving])
    assert np.mean(needed[0] * needed[1]) > 0.8 * rms(needed[0]) * rms(needed[1])
    assert abs(np.mean(needed[1] - needed[0])) < 0.1 * rms(actions[0])


@pytest.mark.parametrize(
    ("rows", "signals", "cause"),
    [
        (slice(4400), ("position", "command"), "holds no targets"),
        (slice(4400), ("position", "target"), "holds no commands"),
        (slice(1000), SIGNALS, "training needs 20 s"),
        (slice(None, None, 8), SIGNALS, "too coarse"),
    ],
)
def test_a_log_that_cannot_teach_is_refused(recorded, tmp_path, rows, signals, cause):
    robot, version, log = recorded
    store = ModelStore(tmp_path / "model")
    store.add(version)
    with pytest.raises(InputError, match=cause):
        train(robot, store.path, saved(log.part(rows), tmp_path / "log.csv", signals))
    assert store.versions.numbers() == [1]


def test_logs_need_an_identified_model(recorded, tmp_path):
    robot, _, log = recorded
    with pytest.raises(InputError, match="run `armtrim identify` first"):
        train(robot, tmp_path / "new", saved(log.part(slice(100)), tmp_path / "log.csv"))


def test_a_late_signal_in_a_log_does_not_make_a_policy_active(tmp_path, capsys, monkeypatch):
    shrink_training(monkeypatch)
    robot = load_robot("so101")
    store = ModelStore(tmp_path / "model")
    store.add(version_from(robot, lagging_log(robot)))
    late = lagging_log(robot, seed=1, duration_s=24.0, lag_s=0.055)
    train(robot, store.path, written(late, tmp_path / "late.csv"))
    result = json.loads(capsys.readouterr().out)
    assert not result["activated"]
    assert "as if a signal had another delay" in result["verdict"]
