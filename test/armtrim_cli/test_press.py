import json
from dataclasses import replace

import pytest

from armtrim._model.store import ModelFolder
from armtrim._model.version import nominal_version
from support import armtrim


def test_press_reports_the_true_force(tmp_path):
    done = armtrim(
        "press", "--seconds", 1, "--seed", 3, "--out", tmp_path / "report.html", "--json"
    )
    result = json.loads(done.stdout)
    assert result["fault"] is None
    assert result["rms_n"] < 2
    assert 10 < result["peak_n"] < 16
    assert f"within {result['rms_n']:.2f} N RMS" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("press", "--robot", "so101"), "needs command.kind 'effort'"),
        (("press", "--force", 45), "from 1 to 40 N"),
        (("press-train",), "should be a new file whose name ends in .onnx"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, arguments, cause):
    assert cause in armtrim(*arguments, "--out", tmp_path / "out", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_real_arms_model_trains_no_force_policy(tmp_path, ur5e):
    """So every force policy is of the simulated arm, as hardware takes it to be."""
    ModelFolder(tmp_path).add(replace(nominal_version(ur5e), arm="recorded"))
    options = ("--model", tmp_path, "--out", tmp_path / "force.onnx")
    assert "is a real arm's model" in armtrim("press-train", *options, status=2).stderr
