import signal
from dataclasses import replace

import numpy as np
import pytest

from armtrim import load_robot
from armtrim.model.onnx_graph import from_policy
from armtrim.model.version import nominal_version
from armtrim_learn.evaluation.acceptance import (
    delay_check,
    learned_from_the_arm,
    run_acceptance_checks,
)
from armtrim_learn.evaluation.baselines import stays_from
from armtrim_learn.evaluation.testbed import Score
from armtrim_learn.rl.train import Settings, TrainingRun
from policies import proportional_policy, shrink_training


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    shrink_training(monkeypatch)


@pytest.fixture(scope="module")
def servo_arm():
    return load_robot("so101")


def failed(verdict):
    return {check.name for check in verdict.checks if not check.passed}


def test_a_reactive_policy_learns_position_offsets(servo_arm):
    nominal = nominal_version(servo_arm)
    run = TrainingRun(servo_arm, nominal, Settings(steps=280, kind="reactive"))
    run.learn()
    version = run.version()
    assert (version.policy.purpose.kind, version.policy.purpose.unit) == ("reactive", "rad")
    verdict = run_acceptance_checks(servo_arm, nominal, version, 0)
    assert verdict.after.rms_rad < 0.6 * verdict.before.rms_rad
    assert "gain" not in failed(verdict)


def test_ctrl_c_leaves_a_checkpoint_and_the_run_goes_on_from_it(servo_arm, tmp_path):
    arguments = (servo_arm, nominal_version(servo_arm), Settings(steps=40), tmp_path / "run.npz")
    first = TrainingRun(*arguments)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            first.learn(lambda share: share == 0.5 and signal.raise_signal(signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, before)
    second = TrainingRun(*arguments)
    assert (second.done, second.curve) == (0.5, first.curve)
    assert second.version().policy.content == first.version().policy.content
    second.learn()
    assert second.curve[-1].steps == 40


def test_a_seeded_run_repeats(servo_arm, monkeypatch):
    monkeypatch.setattr("armtrim_learn.rl.ddpg.CRITIC_ALONE_UPDATES", 0)
    contents = []
    for seed in (4, 4, 5):
        run = TrainingRun(servo_arm, nominal_version(servo_arm), Settings(steps=18, seed=seed))
        run.learn()
        contents.append(from_policy(run.version().policy).last_weight.tobytes())
    assert contents[0] == contents[1] != contents[2]


def test_a_policy_that_raises_the_gain_is_declined(arm):
    nominal = nominal_version(arm)
    stiff = replace(nominal, policy=proportional_policy(arm, 4500.0, 1e-3))
    verdict = run_acceptance_checks(arm, nominal, stiff, 0)
    assert verdict.after.rms_rad < 0.6 * verdict.before.rms_rad
    assert failed(verdict) == {"gain", "delay"}
    assert verdict.checks[3].found == pytest.approx(4500 / 900, rel=0.02)


@pytest.mark.parametrize(("delayed_rad", "passes"), [(0.19, True), (1.1, True), (1.3, False)])
def test_the_delay_check_does_not_hold_accuracy_against_a_policy(delayed_rad, passes):
    accurate, delayed, without = (Score(x, x, x, 1.0, None) for x in (0.1, delayed_rad, 1.2))
    assert delay_check(accurate, delayed, without).passed == passes


def test_what_was_learned_on_the_real_arm_is_never_replaced_unasked(servo_arm):
    policy = proportional_policy(servo_arm, 0.0, 1e-3)
    adapted = replace(nominal_version(servo_arm), policy=policy, made_by="online learning")
    assert not learned_from_the_arm(adapted)
    assert learned_from_the_arm(replace(adapted, arm="recorded"))


def test_an_error_has_recovered_only_once_it_stays_back():
    time = np.arange(5.0)
    assert stays_from(time, np.array([False, True, False, True, True])) == 3
    assert stays_from(time, time < 4) is None
    assert stays_from(time, time < 9) == 0
