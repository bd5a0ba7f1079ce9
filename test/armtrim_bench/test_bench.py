import json

import pytest

from armtrim import ArmtrimError
from armtrim_bench import dynamics
from armtrim_bench.support import contenders
from armtrim_cli.commands.bench import run_bench
from support import armtrim


def test_an_unknown_benchmark_gets_the_nearest_name():
    assert "did you mean 'dynamics'" in armtrim("bench", "dynamic", status=2).stderr


def test_the_dynamics_benchmark_runs_and_says_what_it_left_out(monkeypatch, capsys):
    def no_compiler(*_, **__):
        raise RuntimeError("no compiler")

    for name, value in {"BATCH": 8, "BATCHES": (1,), "ROUNDS": 1}.items():
        monkeypatch.setattr(dynamics, name, value)
    monkeypatch.setattr(contenders, "find_spec", lambda _: None)
    monkeypatch.setattr("torch.compile", no_compiler)
    run_bench("dynamics", as_json=True)
    result = json.loads(capsys.readouterr().out)
    times = result["ns_per_sample"]["forward_7"]
    assert result["ratios"]["forward_7"] == times["pinocchio"]["best"] / times["armtrim"]["best"]
    assert set(result["skipped"]) == {"adam", "torch.compile"}


def test_contenders_that_disagree_are_not_timed(profile):
    contest = contenders.Contest(profile.with_name("robot.urdf"), 4)
    contest._model.inertias[2].mass *= 1.01
    with pytest.raises(ArmtrimError, match="results differ"):
        contest.against_pinocchio("inverse")
