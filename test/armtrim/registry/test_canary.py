import numpy as np
import pytest

from armtrim.registry.canary import FIRST_WAIT_S, CanaryMonitor

ONES = np.ones(2)


def run(canary, start_s, end_s, error_rad, speed=1.0):
    """When it first asks for a rollback, or None."""
    for time in np.arange(start_s, end_s, 0.05):
        if canary.observe(time, error_rad * ONES, speed * ONES, 0 * ONES):
            return time
    return None


@pytest.fixture
def on_trial(arm):
    canary = CanaryMonitor(arm)
    assert not canary.ready(0.0)
    run(canary, 0.0, 10.0, 1e-3)
    assert canary.ready(10.0)
    canary.promoted(10.0, must_gain=True)
    assert not canary.ready(10.0)
    return canary


@pytest.mark.parametrize(("error_rad", "within_s"), [(1.6e-3, 5.5), (5e-3, 1.0)])
def test_worse_tracking_is_rolled_back_and_far_worse_sooner(on_trial, error_rad, within_s):
    assert 10.0 < run(on_trial, 10.0, 40.0, error_rad) < 10.0 + within_s


def test_one_joint_that_gets_far_worse_is_seen_beside_another_that_improves(on_trial):
    assert run(on_trial, 10.0, 13.0, np.array([0.0, 2.7e-3]))


def test_a_version_that_passed_its_trial_is_not_blamed_for_later_wear(on_trial):
    assert run(on_trial, 10.0, 32.0, 0.9e-3) is None
    assert on_trial.ready(32.0)
    assert run(on_trial, 32.0, 50.0, 9e-3) is None


def test_an_arm_at_rest_neither_passes_nor_fails(on_trial):
    assert run(on_trial, 10.0, 60.0, 9e-3, speed=0.0) is None
    assert not on_trial.ready(60.0)


def test_each_rollback_doubles_the_wait(on_trial):
    for time, wait_s in (20.0, FIRST_WAIT_S), (100.0, 2 * FIRST_WAIT_S):
        on_trial.rolled_back(time)
        run(on_trial, time, time + 10.0, 1e-3)
        assert not on_trial.ready(time + wait_s - 1)
        assert on_trial.ready(time + wait_s)


def test_a_version_that_is_a_little_worse_or_no_better_is_not_kept(arm):
    for error_rad, within_s in ((1.1e-3, 21.0), (1e-3, 61.0)):
        canary = CanaryMonitor(arm)
        run(canary, 0.0, 10.0, 1e-3)
        canary.promoted(10.0, must_gain=True)
        assert 29.0 < run(canary, 10.0, 80.0, error_rad) < 10.0 + within_s


def test_a_version_that_only_stores_the_estimates_need_not_gain(arm):
    canary = CanaryMonitor(arm)
    run(canary, 0.0, 10.0, 1e-3)
    canary.promoted(10.0, must_gain=False)
    assert run(canary, 10.0, 32.0, 1.1e-3) is None
    assert canary.has_baseline


@pytest.mark.parametrize(
    ("fast_before", "fast_after", "factor", "kept"), [(2, 18, 0.8, True), (18, 2, 1.2, False)]
)
def test_a_change_of_the_work_neither_flatters_nor_condemns(
    arm, fast_before, fast_after, factor, kept
):
    """Fast motion has four times the error, and takes so many of each 20 s."""

    def work(start_s, fast_s, factor):
        fast = run(canary, start_s, start_s + fast_s, 4e-3 * factor, speed=1.5)
        return fast or run(canary, start_s + fast_s, start_s + 20.0, 1e-3 * factor, speed=0.2)

    canary = CanaryMonitor(arm)
    work(0.0, fast_before, 1.0)
    canary.promoted(20.0, must_gain=True)
    rolled_back = work(20.0, fast_after, factor) or work(40.0, fast_after, factor)
    assert (rolled_back is None, canary.has_baseline and kept) == (kept, kept)


def test_motion_unlike_any_before_gives_no_verdict_unless_it_is_wild(on_trial):
    assert run(on_trial, 10.0, 80.0, 4e-3, speed=-1.0) is None
    assert on_trial.has_full_comparison
    assert on_trial.ready(80.0)
    assert run(on_trial, 80.0, 82.0, 3e-2, speed=-1.0)


def test_a_corrected_repeat_says_nothing_about_a_version(on_trial):
    for window_s in np.arange(10.0, 40.0, 0.05):
        on_trial.note_repeat(window_s, True)
    assert run(on_trial, 10.0, 40.0, 5e-3) is None
    assert on_trial.has_full_comparison
    assert on_trial.ready(40.0)
