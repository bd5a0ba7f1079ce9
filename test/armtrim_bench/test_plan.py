from importlib.util import find_spec

import pytest

from armtrim_bench import plan


def test_the_independent_checker_passes_every_motion(data, monkeypatch):
    pytest.importorskip("ompl")
    pytest.importorskip("toppra")
    monkeypatch.setenv("ARMTRIM_DATA", str(data))
    monkeypatch.setenv("ARMTRIM_BENCH_PROBLEMS", "1")
    result = plan.measure()
    assert result["ratios"]["panda_success"] == result["ratios"]["ur5_success"] == 1
    assert result["ratios"]["panda_over_torque"] > 0
    assert result["ratios"]["ur5_motion_time"] > 1
    assert not result["panda"]["ompl_toppra"]["returned_invalid"]
    if find_spec("vamp"):
        assert result["ratios"]["panda_vamp_success"] == result["ratios"]["ur5_vamp_success"] == 1
