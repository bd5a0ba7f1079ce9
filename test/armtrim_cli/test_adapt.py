"""`armtrim adapt` on recordings of real arms, and `armtrim history`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

from armtrim import load_robot
from armtrim.distillation.from_log import adapt_to
from armtrim.estimation.estimator import Estimator
from armtrim.estimation.wear import HISTORY_FILE, ROW_S, History, HistoryWriter, add_history_row
from armtrim.logs.read import read_log
from armtrim.registry.store import ModelStore
from learning_support import samples
from page_support import HOSTILE, page_text
from support import ROOT, armtrim

PUSHES_S = (2.4, 5.2, 9.0, 12.6)  # where the recorded currents leave their resting values


def head(log, out, rows, columns=("time", "position", "velocity", "effort")):
    lines = [line.split(",") for line in log.read_text().splitlines()[: rows + 1]]
    kept = [k for k, name in enumerate(lines[0]) if name.endswith(columns)]
    out.write_text("".join(",".join(line[k] for k in kept) + "\n" for line in lines))
    return out


def adapt(robot, model, log):
    return json.loads(armtrim("adapt", "--robot", robot, "--model", model, log, "--json").stdout)


@pytest.fixture(scope="module")
def identified(data, tmp_path_factory):
    folder, model = data / "arms/ur10e", tmp_path_factory.mktemp("ur10e") / "model"
    armtrim("identify", "--robot", folder / "robot.urdf", folder / "train.csv", "--model", model)
    return model


@pytest.fixture
def ur10e(data, identified, tmp_path):
    folder = data / "arms/ur10e"
    return folder, folder / "robot.urdf", shutil.copytree(identified, tmp_path / "model")


def test_twenty_seconds_with_a_payload_predict_the_rest(ur10e, tmp_path):
    (folder, urdf, model), out = ur10e, tmp_path / "effort.csv"
    log = np.loadtxt(path := folder / "test_payload.csv", delimiter=",", skiprows=1)
    header, rows = path.read_text().partition("\n")[0].split(","), np.searchsorted(log[:, 0], 20)
    effort = log[:, [k for k, name in enumerate(header) if name.endswith("effort")]]

    def error():
        armtrim("predict", "--robot", urdf, "--model", model, path, "--out", out)
        wrong = np.loadtxt(out, delimiter=",", skiprows=1)[:, 1:] - effort
        smooth = sosfiltfilt(butter(4, 5, fs=95, output="sos"), wrong, axis=0)
        return np.sqrt(np.mean(smooth[rows:-20] ** 2, axis=0)).mean()

    frozen, result = error(), adapt(urdf, model, head(path, tmp_path / "start.csv", rows))
    assert result["activated"]
    assert result["payload"]["mass_kg"] == pytest.approx(2.805, rel=0.15)
    assert [change["kind"] for change in result["changes"]] == ["payload"]
    assert not result["collisions"]
    assert error() < frozen / 5
    history = History.load(model / HISTORY_FILE)
    assert history.column("payload.mass_kg") == pytest.approx([2.805], rel=0.15)


def recorded(folder, name):
    robot = load_robot(folder / "robot.urdf")
    return robot, read_log(folder / f"{name}.csv", robot, ("velocity", "effort"), None, None)


def learned(folder, version, name, rows, scale=1.0):
    robot, log = recorded(folder, name)
    log = replace(log, effort=scale * log.effort).part(slice(rows))
    return adapt_to(robot, version, [log], "effort", servos=False)


def test_no_wild_first_payload_goes_live_and_the_friction_that_was_right_stays(ur10e):
    version = ModelStore(ur10e[2]).active()
    found = learned(ur10e[0], version, "test_payload", 1900)
    masses = found.history.column("payload.mass_kg")
    assert masses[np.abs(masses) > 0].min() > 1.5
    before, after = (v.physics.actuators.coefficients for v in (version, found.outcome.candidate))
    assert (before[1] == after[1]).all()


def test_a_real_log_with_a_tenth_too_little_effort_is_declined(ur10e):
    outcome = learned(ur10e[0], ModelStore(ur10e[2]).active(), "test", 1400, 0.9).outcome
    assert outcome.candidate is None
    assert "every joint is 0.9" in outcome.reason


def test_each_push_is_a_collision_and_nothing_is_activated(ur10e):
    folder, urdf, model = ur10e
    result = adapt(urdf, model, folder / "pushed.csv")
    assert len(result["collisions"]) == len(PUSHES_S)
    for collision, time in zip(result["collisions"], PUSHES_S, strict=True):
        assert collision["start_s"] < time < collision["end_s"]
    assert not result["activated"]
    assert ModelStore(model).versions.numbers() == [1]
    assert not (model / HISTORY_FILE).exists()


@pytest.mark.parametrize("name", ["test", "test_other"])
def test_free_motion_raises_no_collision(ur10e, name):
    robot, log = recorded(ur10e[0], name)
    estimator = Estimator(robot, ModelStore(ur10e[2]).active(), "effort", log.step_s)
    for sample in samples(log):
        estimator.observe(sample)
    assert list(estimator.events.latest) == estimator.warnings == []


def test_the_pandas_hand_is_found_from_a_bare_urdf_and_no_velocity(data, tmp_path):
    folder, model = data / "arms/panda", tmp_path / "new"
    model.mkdir()
    log = head(folder / "train.csv", tmp_path / "log.csv", 6000, ("time", "position", "effort"))
    result = adapt(folder / "robot_without_hand.urdf", model, log)
    assert result["payload"]["mass_kg"] == pytest.approx(0.6544 + 2 * 0.0291, abs=0.1)
    assert ModelStore(model).active().physics.payload[0] == result["payload"]["mass_kg"]
    armtrim("rollback", "--model", model)
    assert not ModelStore(model).active().physics.payload.any()


def test_a_log_without_effort_is_refused_and_nothing_is_written(data, tmp_path):
    folder = data / "arms/ur10e"
    log = head(folder / "test.csv", tmp_path / "log.csv", 300, ("time", "position"))
    (tmp_path / "new").mkdir()
    arguments = ("--robot", folder / "robot.urdf", "--model", tmp_path / "new", log)
    assert "needs an effort" in armtrim("adapt", *arguments, status=2).stderr
    assert not list((tmp_path / "new").iterdir())


def test_the_history_outlives_a_restart_and_is_plotted(tmp_path):
    model, out = shutil.copytree(ROOT / "models/ur5e", tmp_path / "model"), tmp_path / "page.html"
    assert "no history yet" in armtrim("history", "--model", model, "--out", out, status=2).stderr
    for friction_nm in 8.0, 11.5:
        history_writer = HistoryWriter(str(model))
        for motion_s in 1.0, ROW_S, ROW_S + 1:
            assert not history_writer.note(motion_s, {f"{HOSTILE}.friction_nm": friction_nm})
        history_writer.writer.shutdown()
    assert History.load(model / HISTORY_FILE).column(f"{HOSTILE}.friction_nm").tolist() == [
        8.0,
        11.5,
    ]
    assert "11.5" in armtrim("history", "--model", model, "--out", out).stdout
    assert HOSTILE in page_text(out, plots=1)


def test_a_full_history_keeps_its_whole_span():
    history = History(100)
    for time in range(5000):
        history.add(time, {})
    assert len(history) <= 100
    assert (history.time[0], history.time[-1]) == (0, 4999)
    assert np.diff(history.time).max() < 300


def test_an_older_log_takes_its_place_in_the_history_once(tmp_path):
    for date_s, value in (2e9, 1.0), (1.5e9 + 0.12345, 2.0), (1.5e9 + 0.12345, 3.0):
        assert not add_history_row(tmp_path / HISTORY_FILE, date_s, {"a.friction_nm": value})
    assert History.load(tmp_path / HISTORY_FILE).column("a.friction_nm").tolist() == [3.0, 1.0]


def test_a_history_from_a_spreadsheet_is_read_or_left_alone(tmp_path):
    (path := tmp_path / HISTORY_FILE).write_text("Time;Format;Elbow.FRICTION_NM\n1.7e9;1;8,5\n")
    assert History.load(path).column("Elbow.friction_nm").tolist() == [8.5]
    for text, cause in (
        ("time,format,a.friction_nm\n1.7e12,1,8.5\n", "history.csv:2: 'time' should be in seconds"),
        ("time,format,a.friction_nm\n,1,8.5\n", "history.csv:2: 'time' should be in seconds"),
        ("time,format,Hours\n1.7e9,1,8.5\n", "column 'Hours' is no estimate"),
    ):
        path.write_text(text)
        assert cause in add_history_row(path, 1.7e9, {})
        assert path.read_text() == text
