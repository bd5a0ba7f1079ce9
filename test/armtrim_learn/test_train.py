import os
import signal
from dataclasses import replace

import numpy as np
import pytest

from armtrim import load_robot
from armtrim._model.actor import from_policy, silent_actor, to_policy
from armtrim._model.labels import Purpose
from armtrim._model.observation import columns, width
from armtrim._model.version import nominal_version
from armtrim_learn import _train
from armtrim_learn._judge.checks import judge
from armtrim_learn._judge.ladder import climb
from armtrim_learn._judge.stand import Stand
from armtrim_learn._train import Run, Settings


@pytest.fixture(autouse=True)
def _few_arms(monkeypatch):
    monkeypatch.setattr(_train, "ARMS", 64)


@pytest.fixture(scope="module")
def servo_arm():
    return load_robot("so101")


def failed(verdict):
    return {check.name for check in verdict.checks if not check.passed}


def test_it_learns_torque_on_the_twins_that_helps_on_the_simulated_arm(arm):
    run = Run(arm, nominal_version(arm), Settings(steps=400))
    run.learn()
    verdict = judge(arm, nominal_version(arm), run.version(), 0, trial_s=3.0)
    assert verdict.after.rms_rad < 0.6 * verdict.before.rms_rad
    assert verdict.passes
    assert run.version().arm == "simulated"
    assert run.curve[-1].steps == 400


def test_a_reactive_policy_learns_position_offsets(servo_arm):
    nominal = nominal_version(servo_arm)
    run = Run(servo_arm, nominal, Settings(steps=350, kind="reactive"))
    run.learn()
    version = run.version()
    assert (version.policy.purpose.kind, version.policy.purpose.unit) == ("reactive", "rad")
    ladder = climb(
        Stand(servo_arm, nominal), {"nominal+ddpg": version}, None, 0, 4.0, lambda _: None
    )
    error = {name: score.rms_rad for name, score in ladder.scores["new"].items()}
    assert error["nominal+ddpg"] < 0.6 * error["nominal"] < 0.6 * error["pid"]
    assert error["observer"] < error["nominal"] < ladder.scores["worn"]["nominal"].rms_rad


def test_ctrl_c_leaves_a_checkpoint_and_the_run_goes_on_from_it(servo_arm, tmp_path):
    arguments = (servo_arm, nominal_version(servo_arm), Settings(steps=40), tmp_path / "run.npz")
    first = Run(*arguments)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        first.learn(lambda share: share == 0.5 and os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, before)
    second = Run(*arguments)
    assert (second.done, second.curve) == (0.5, first.curve)
    assert second.version().policy.content == first.version().policy.content
    second.learn()
    assert second.curve[-1].steps == 40


def test_a_seeded_run_repeats(servo_arm, monkeypatch):
    monkeypatch.setattr("armtrim_learn._ddpg.CRITIC_ALONE_UPDATES", 0)
    contents = []
    for seed in (4, 4, 5):
        run = Run(servo_arm, nominal_version(servo_arm), Settings(steps=25, seed=seed))
        run.learn()
        contents.append(from_policy(run.version().policy).last_weight.tobytes())
    assert contents[0] == contents[1] != contents[2]


def test_a_policy_that_tracks_better_by_raising_the_gain_is_declined(servo_arm):
    """residual = 0.9 error, through two of the hidden units."""
    silent, inputs = silent_actor(servo_arm), width("reactive", 5)
    first, last = np.zeros((inputs, 256)), np.zeros((256, 5))
    first[columns("reactive", 5)["error"], :10] = np.hstack([np.eye(5), -np.eye(5)])
    last[:10] = 0.9 / 0.25 * np.vstack([np.eye(5), -np.eye(5)])
    actor = replace(
        silent,
        mean=np.zeros(inputs),
        spread=np.ones(inputs),
        bound=np.full(5, 0.25),
        first_weight=first,
        second_weight=np.eye(256),
        last_weight=last,
        first_bias=np.zeros(256),
        second_bias=np.zeros(256),
        last_bias=np.full(5, 1e-6),
        purpose=Purpose.trained(servo_arm, "reactive"),
    )
    nominal = nominal_version(servo_arm)
    stiff = replace(nominal, policy=to_policy(actor, servo_arm.joints))
    verdict = judge(servo_arm, nominal, stiff, 0, trial_s=6.0)
    assert verdict.after.rms_rad < 0.8 * verdict.before.rms_rad
    assert "gain" in failed(verdict)
    assert verdict.checks[3].found == pytest.approx(0.9, abs=0.02)
    assert failed(judge(servo_arm, nominal, nominal, 0, trial_s=3.0)) == {"error"}
