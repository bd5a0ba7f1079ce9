import numpy as np
import pytest

from armtrim import InputError
from armtrim_learn.evaluation.tracking import before_and_after

TIME = np.arange(12_000) / 200


def alternating(period_s):
    """Off and on for `period_s` each, with fades of 1 s."""
    within = TIME % (2 * period_s)
    return np.interp(within, [0, 1, period_s, period_s + 1], [0, 1, 1, 0])[:, None]


def test_only_the_same_places_are_compared():
    """The trim is mostly on where the motion is hard, so plain averages would blame it."""
    target, share = np.sin(2 * np.pi * TIME / 13.0)[:, None], alternating(6.0)
    error = np.where(target > 0, 0.01, 0.001) * (1 - 0.2 * share)
    assert np.mean(error[share == 0] ** 2) < np.mean(error[share == 1] ** 2)
    assert before_and_after(TIME, target, error, share).ratio == pytest.approx(1.25, rel=0.02)


@pytest.mark.parametrize(
    ("target", "share", "cause"),
    [
        (0.05 * TIME, alternating(6.0), "made both with and without"),
        (0 * TIME, alternating(6.0), "only 0.0 s"),
        (np.sin(TIME), np.ones((len(TIME), 1)), "not both off and on"),
    ],
    ids=["never repeats", "stands still", "always on"],
)
def test_no_verdict_without_like_for_like(target, share, cause):
    with pytest.raises(InputError, match=cause):
        before_and_after(TIME, target[:, None], 0 * share, share)
