"""A few of the draws of `armtrim bench gate`."""

import pytest

from armtrim_bench.gate import MAX_RATIO, SUBJECTS, run_seed, simulated_subject, try_log


def check(subject, seeds):
    assert try_log(subject, subject.sound)["outcome"] == "active"
    draws = [run_seed(subject, seed) for seed in seeds]
    assert [draw for draw in draws if draw["ratio"] > MAX_RATIO] == []
    assert any(draw["outcome"] != "active" for draw in draws)


def test_no_spoiled_simulated_log_activates_a_worse_model(arm):
    check(simulated_subject(arm, duration_s=10.0), range(10))


@pytest.mark.parametrize("name", ["recorded UR10e", "recorded SO-101"])
def test_no_spoiled_recording_activates_a_worse_model(data, monkeypatch, name):
    monkeypatch.setenv("ARMTRIM_DATA", str(data))
    check(SUBJECTS[name](), range(4))
