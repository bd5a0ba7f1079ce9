import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from armtrim.files import shipped
from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore
from armtrim_cli.commands.arms import shipped_model
from page_support import HOSTILE, page_text, rename
from support import ROOT, armtrim, edit


def test_press_reports_the_true_force(tmp_path):
    urdf = Path(shutil.copy(ROOT / "urdf" / "ur5e.urdf", tmp_path))
    profile = Path(shutil.copy(ROOT / "config" / "ur5e_reference.yaml", tmp_path))
    edit(profile, "../urdf/", "")
    rename(urdf, "ur5e")
    arm, out = ("--robot", profile, "--model", "ur5e"), tmp_path / "press.html"
    done = armtrim("press", *arm, "--seconds", 1, "--seed", 3, "--out", out, "--json")
    result, text = json.loads(done.stdout), page_text(out, plots=2)
    assert result["fault"] is None
    assert result["rms_n"] < 2
    assert 10 < result["peak_n"] < 16
    assert f"within {result['rms_n']:.2f} N RMS" in text
    assert HOSTILE in text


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


def test_only_the_built_in_arm_gets_the_shipped_model(ur5e, tmp_path):
    assert shipped_model(ur5e) == shipped("models") / "ur5e"
    assert shipped_model(replace(ur5e, source=tmp_path / "ur5e.yaml")) is None


def test_a_real_arms_model_trains_no_force_policy(tmp_path, ur5e):
    """So every force policy is of the simulated arm, as hardware takes it to be."""
    ModelStore(tmp_path).add(replace(nominal_version(ur5e), arm="recorded"))
    options = ("--model", tmp_path, "--out", tmp_path / "force.onnx")
    assert "is a real arm's model" in armtrim("press-train", *options, status=2).stderr
