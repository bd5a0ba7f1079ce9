import json

import pytest

from armtrim import ArmtrimError
from armtrim_bench import dynamics
from armtrim_bench.support.dynamics_calls import DynamicsCalls
from armtrim_cli.commands.bench import run_bench


def test_the_dynamics_benchmark_runs_and_says_what_it_left_out(monkeypatch, capsys):
    def no_compiler(*_, **__):
        raise RuntimeError("no compiler")

    for name, value in {"BATCH": 8, "OTHER_BATCHES": (1,), "ROUNDS": 1}.items():
        monkeypatch.setattr(dynamics, name, value)
    monkeypatch.setattr(dynamics, "install_command", lambda _: "pip install adam-robotics")
    monkeypatch.setattr("torch.compile", no_compiler)
    run_bench("dynamics", as_json=True)
    result = json.loads(capsys.readouterr().out)
    times = result["ns_per_sample"]["forward_7"]
    assert result["ratios"]["forward_7"] == times["pinocchio"]["best"] / times["armtrim"]["best"]
    assert set(result["skipped"]) == {"adam", "torch.compile"}


def test_calls_that_disagree_are_not_timed(profile):
    calls = DynamicsCalls(profile.with_name("robot.urdf"), 4)
    calls.model.inertias[2].mass *= 1.01
    with pytest.raises(ArmtrimError, match="results differ"):
        calls.inverse()
