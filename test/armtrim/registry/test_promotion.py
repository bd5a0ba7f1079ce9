"""Promotion behaves alike over a model folder and over a store in memory."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from armtrim import ArmtrimError
from armtrim.model.version import nominal_version
from armtrim.registry.canary import FIRST_WAIT_S
from armtrim.registry.memory_store import MemoryStore
from armtrim.registry.promotion import REPLACE_AFTER_S, Promotion, open_store
from armtrim.registry.store import ModelStore

ONES = np.ones(2)


@pytest.fixture(scope="module")
def first(arm):
    return replace(nominal_version(arm), arm="recorded", made_by="first")


@pytest.fixture(params=["folder", "memory"])
def store(request, tmp_path, first):
    if request.param == "memory":
        return MemoryStore(first)
    folder = ModelStore(tmp_path)
    folder.add(first)
    return folder


@pytest.fixture
def promotion(arm, store):
    return Promotion(arm, store)


def track(promotion, start_s, end_s, error_rad):
    """Return the rollbacks that this much tracking causes."""
    times = np.arange(start_s, end_s, 0.05)
    swaps = [promotion.observe(time, error_rad * ONES, ONES, np.zeros(2)) for time in times]
    return [swap for swap in swaps if swap]


def promote(promotion, time, name):
    promotion.offer(time, replace(promotion.running.version, made_by=name), {})
    return promotion.promote(time, "test")


def test_a_version_that_tracks_worse_is_rolled_back_and_the_next_must_wait(promotion, store):
    assert not promotion.ready(0.0)
    track(promotion, 0.0, 10.0, 1e-3)
    assert promotion.ready(10.0)
    swap = promote(promotion, 10.0, "second")
    assert swap.effective_s == 11.0
    assert "only a fault" not in swap.text
    assert (promotion.running.version.made_by, store.index().active) == ("second", 2)

    (rollback,) = track(promotion, 10.0, 30.0, 5e-3)
    assert promotion.running.sync() == ""
    assert (promotion.running.version.made_by, store.index().active) == ("first", 1)
    assert "the tracking error of" in store.index().events[-1].reason
    assert not promotion.ready(rollback.effective_s + FIRST_WAIT_S - 1)
    assert promotion.ready(rollback.effective_s + FIRST_WAIT_S)


def test_a_following_error_undoes_every_version_that_has_not_proved_itself(promotion):
    assert promotion.observe_following_error(0.0, "fault") is None
    assert "only a fault" in promote(promotion, 0.0, "second").text
    track(promotion, 0.0, 10.0, 1e-3)
    assert promotion.observe_following_error(10.0, "fault") is None
    promote(promotion, 10.0, "third")
    assert "only a fault" not in promote(promotion, 10.5, "fourth").text
    assert promotion.observe_following_error(11.0, "fault").text == "rolled back to 2 (fault)"
    assert (promotion.promotions, promotion.rollbacks) == (3, 1)


def test_tracking_judges_no_version_while_the_trim_alternates(promotion):
    track(promotion, 0.0, 10.0, 1e-3)
    promotion.observe_alternation(10.0)
    assert not promotion.ready(10.0)
    promote(promotion, 10.0, "second")
    promotion.observe_alternation(12.0)
    assert not track(promotion, 10.5, 13.9, 1.0)
    assert track(promotion, 14.0, 15.0, 1.0)


def test_a_candidate_is_recent_until_it_is_old_or_promoted(promotion, first):
    assert not promotion.has_recent_candidate(0.0)
    promotion.offer(5.0, first, {})
    assert promotion.has_recent_candidate(6.0)
    assert not promotion.has_recent_candidate(5.0 + REPLACE_AFTER_S)
    promotion.promote(6.0, "test")
    assert not promotion.has_recent_candidate(7.0)


def test_after_many_promotions_the_way_back_ends_at_the_first_version(promotion):
    for index in range(14):
        promote(promotion, 0.0, f"online {index}")
    for number in range(14, 4, -1):
        promotion.rollback(0.0, "test")
        assert (promotion.running.number, promotion.running.sync()) == (number, "")
    while promotion.running.number != 1:
        promotion.rollback(0.0, "test")
    assert promotion.running.version.made_by == "first"
    with pytest.raises(ArmtrimError, match="no version was active before 1"):
        promotion.rollback(0.0, "test")


def test_a_long_run_in_memory_lets_go_of_old_versions(arm, first):
    promotion = Promotion(arm, MemoryStore(first))
    promote(promotion, 0.0, "second")
    second = weakref.ref(promotion.running.version)
    for _ in range(20):
        promote(promotion, 0.0, "later")
    gc.collect()
    assert second() is None


@pytest.mark.parametrize(
    ("simulated", "replay", "kind"),
    [(False, False, ModelStore), (True, False, MemoryStore), (False, True, MemoryStore)],
)
def test_only_a_real_run_writes_a_real_arms_folder(arm, first, tmp_path, simulated, replay, kind):
    ModelStore(tmp_path).add(first)
    assert isinstance(open_store(arm, str(tmp_path), simulated, replay), kind)
