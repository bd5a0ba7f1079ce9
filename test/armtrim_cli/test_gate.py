"""What `identify` and `adapt` activate, and what they leave behind when they do not."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from armtrim import load_robot
from armtrim.model.friction import COULOMB
from armtrim.registry.store import ModelStore
from made_up_logs import FRICTION, during, lagging_log, torque_log, version_from, written
from page_support import page_text
from support import armtrim, edit

NAME = "ur5e_reference"
UR = load_robot(NAME)


@pytest.fixture(scope="module")
def good_folder(tmp_path_factory):
    store = ModelStore(tmp_path_factory.mktemp("good") / "model")
    store.add(version_from(UR, torque_log(UR)))
    return store.path


@pytest.fixture
def store(good_folder, tmp_path):
    return ModelStore(shutil.copytree(good_folder, tmp_path / "model"))


def run(command, store, log, status=0, robot=NAME):
    path = written(log, store.path.with_name("log.csv"))
    return armtrim(command, "--robot", robot, "--model", store.path, path, "--json", status=status)


def scaled(factor):
    log = torque_log(UR, seed=1)
    return replace(log, effort=factor * log.effort)


@pytest.mark.parametrize(("factor", "cause"), [(2.0, "times the model's"), (1e-310, "an effort")])
def test_a_log_that_cannot_be_right_gives_status_2_and_no_version(store, factor, cause):
    assert cause in run("identify", store, scaled(factor), status=2).stderr
    assert store.versions.numbers() == [1]


def test_a_doubtful_log_gives_status_1_and_a_version_that_can_be_promoted(store):
    done = run("identify", store, scaled(1.15), status=1)
    result = json.loads(done.stdout)
    assert (result["version"], result["activated"], store.index().active) == (2, False, 1)
    assert "Good" not in result["verdict"]
    assert f"armtrim promote --model {store.path} --version 2" in done.stderr
    assert store.promote(2) == 2


def test_the_report_shows_what_was_left_out(store):
    log = torque_log(UR, seed=1)
    log = replace(log, effort=log.effort + during(log, 6, 8) * np.array([10, -15, 8, 2, 0, 0]))
    result = json.loads(run("identify", store, log).stdout)
    (part,) = result["left_out"]
    assert (part["cause"], round(part["start_s"]), round(part["end_s"])) == ("contact", 6, 8)
    assert "Parts that were left out" in page_text(store.report_path(2), plots=3)


def test_a_position_arms_report_opens_with_its_lag_and_deflection(tmp_path):
    store = ModelStore(tmp_path / "model")
    result = json.loads(
        run("identify", store, lagging_log(load_robot("so101")), robot="so101").stdout
    )
    assert result["verdict"].startswith("The joints lag their commands by ")
    assert "deflection" in result["verdict"].partition(". ")[0]


def test_adapt_does_not_make_a_mistyped_folder(store):
    mistyped = ModelStore(store.path.with_name("modle"))
    assert "does not exist" in run("adapt", mistyped, scaled(1.0), status=2).stderr
    assert not mistyped.path.exists()


def test_adapt_does_not_activate_a_wrong_scale_on_a_new_model(tmp_path):
    store = ModelStore(tmp_path / "model")
    store.path.mkdir()
    assert not json.loads(run("adapt", store, scaled(1.2)).stdout)["activated"]
    assert store.index().active == 1


@pytest.mark.parametrize("load_kg", [0.0, lambda time: 2.0 * (time % 6 > 3)])
def test_adapt_saves_wear_also_while_parts_are_carried(store, load_kg):
    result = json.loads(run("adapt", store, torque_log(UR, 1, 23.0, load_kg, wear=1.6)).stdout)
    physics = store.active().physics
    assert result["activated"], result["verdict"]
    worn = 1.6 * FRICTION * UR.limits.torque
    assert physics.actuators.coefficients[:, COULOMB] == pytest.approx(worn, rel=0.15)
    assert physics.payload[0] == pytest.approx(0, abs=0.2)


def test_predict_warns_of_a_urdf_without_masses(profile, arm):
    path = written(torque_log(arm, duration_s=1.0), profile.with_name("log.csv"))
    edit(profile.with_suffix(".urdf"), '<mass value="2"/>', '<mass value="0"/>')
    done = armtrim("predict", "--robot", profile, path, "--out", profile.with_name("out.csv"))
    assert "No mass in the URDF" in done.stdout
