import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from armtrim import InputError, load_robot
from armtrim.model.dynamics import Physics
from armtrim.model.onnx_graph import to_policy, zero_actor
from armtrim.model.servo import Servos
from armtrim.model.version import new_version, nominal_version
from armtrim.registry.store import ModelStore
from armtrim_cli.commands.arms import arm_to_simulate
from armtrim_cli.commands.evaluate import run_evaluate, versions_to_compare
from armtrim_cli.commands.train import run_train
from page_support import HOSTILE, page_text, rename
from policies import proportional_policy, shrink_training
from support import armtrim, use_path


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    shrink_training(monkeypatch)


def with_servos(robot, arm):
    terms = np.tile([0.05, 0.06, 0.002, 0.004, 0.0, 0.0], (len(robot.joints), 1))
    return new_version(
        robot, replace(Physics.nominal(robot), servos=Servos(terms)), arm, "identify"
    )


def adapted(robot):
    """A real arm's model, whose policy has learned online and never by DDPG."""
    silent = zero_actor(robot)
    policy = to_policy(replace(silent, last_bias=silent.last_bias + 1e-4), robot.joints)
    return replace(with_servos(robot, "recorded"), policy=policy, made_by="online learning")


def test_a_real_arms_model_is_trained_on_its_twin_and_keeps_what_it_learned_online(
    tmp_path, capsys
):
    ModelStore(tmp_path).add(adapted(robot := load_robot("so101")))
    run_train("so101", tmp_path, 5.0, no_resume=False, as_json=True, steps=5)
    result, folder = json.loads(capsys.readouterr().out), ModelStore(tmp_path)
    assert (result["version"], result["activated"], result["judged_on"]) == (2, False, "twin")
    assert (folder.index().active, folder.versions.read(2).arm) == (1, "recorded")
    assert "adds nothing" in page_text(tmp_path / "reports" / "0002.html", plots=1)
    assert not (tmp_path / ".checkpoints").exists()
    assert {c["name"] for c in result["checks"] if not c["passed"]} >= {"error", "learned"}
    assert list(versions_to_compare(robot, folder, on_twin=True)) == [
        "identified",
        "identified+online",
    ]


def test_torque_learned_on_the_twins_helps_on_the_simulated_arm_and_becomes_active(profile, capsys):
    folder = ModelStore(profile.with_name("new"))
    rename(profile.with_suffix(".urdf"), "two_link")
    run_train(str(profile), folder.path, 5.0, no_resume=True, as_json=True, steps=300)
    result = json.loads(capsys.readouterr().out)
    assert result["after"]["rms_rad"] < 0.6 * result["before"]["rms_rad"]
    assert (result["activated"], result["curve"][-1]["steps"]) == (True, 300)
    assert (folder.versions.read(1).made_by, folder.active().arm) == ("urdf", "simulated")
    assert HOSTILE in page_text(Path(result["report"]), plots=1)


def test_a_bare_urdf_is_trained_as_a_torque_arm_unless_its_model_has_servos(profile, capsys):
    urdf, folder = str(profile.with_suffix(".urdf")), ModelStore(profile.with_name("new"))
    run_train(urdf, folder.path, 5.0, no_resume=True, as_json=True, steps=5)
    said = capsys.readouterr()
    assert "assumed to take torque" in said.err
    assert json.loads(said.out)["before"]["rms_rad"] < 0.05
    folder.add(with_servos(load_robot(urdf), "recorded"))
    with pytest.raises(InputError, match="needs a profile"):
        run_train(urdf, folder.path, 5.0, no_resume=True, as_json=True, steps=5)


def test_evaluate_gives_every_controller_that_the_folder_allows(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("armtrim_sim.arm.MAX_STEP_S", 0.0025)
    robot, folder = replace(load_robot("so101"), name=HOSTILE), ModelStore(tmp_path / "model")
    monkeypatch.setattr("armtrim_cli.commands.arms.load_robot", lambda _: robot)
    trained = replace(nominal_version(robot), policy=proportional_policy(robot, 0.2, 1e-4))
    folder.add(nominal_version(robot))
    folder.add(trained, activate=False)
    assert not versions_to_compare(robot, folder, on_twin=False)
    folder.add(trained)
    folder.add(with_servos(robot, "simulated"))
    assert list(versions_to_compare(robot, folder, on_twin=False)) == ["nominal+ddpg", "identified"]
    folder.add(trained, activate=False, evidence={"varied": 1.1})
    run_evaluate("so101", str(folder.path), 3.0, tmp_path / "page.html", 0, as_json=True)
    result = json.loads(capsys.readouterr().out)
    found, verdicts = result["controllers"], [row["verdict"] for row in result["observer"]["tried"]]
    assert verdicts[0] == "chosen"
    assert verdicts[1]
    error = {name: figures["rms_rad"] for name, figures in found.items()}
    assert list(error) == [
        "pid",
        "nominal",
        "observer",
        "nominal+ddpg",
        "identified",
        "identified+ddpg",
    ]
    assert (
        error["identified+ddpg"] == error["identified"] < error["nominal+ddpg"] < error["nominal"]
    )
    assert error["observer"] < error["nominal"] < error["pid"]
    assert result["ddpg_declined"]
    text = page_text(tmp_path / "page.html", plots=2)
    assert "no policy passed its checks" in text
    assert HOSTILE in text


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_what_can_have_no_twin_is_refused(profile, command):
    model = profile.with_name("model")
    ModelStore(model).add(replace(nominal_version(load_robot(profile)), arm="recorded"))
    options = (command, "--robot", profile, "--model", model)
    assert "run `armtrim identify` first" in armtrim(*options, status=2).stderr
    use_path(profile, "kind: velocity")
    assert "takes velocities" in armtrim(*options, status=2).stderr


def test_ur5e_is_the_arm_that_takes_positions_for_every_command(tmp_path):
    assert arm_to_simulate("ur5e", None).profile == load_robot("ur5e").profile
    log = tmp_path / "log.csv"
    armtrim("simulate", "--robot", "ur5e_reference", "--seconds", 8, "--out", log)
    for words in (
        ("demo", "--out", tmp_path / "demo"),
        ("press", "--out", tmp_path / "press.html"),
        ("evaluate", "--model", "ur5e"),
        ("identify", log, "--model", tmp_path / "model"),
    ):
        assert "--robot ur5e_reference" in armtrim(*words, "--robot", "ur5e", status=2).stderr
    assert list(tmp_path.iterdir()) == [log]
