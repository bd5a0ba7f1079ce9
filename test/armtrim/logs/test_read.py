import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from armtrim import InputError, load_robot
from armtrim.logs.log import SIGNALS, even_segments
from armtrim.logs.read import read_log, write_log
from support import edit

LOG = """\
time,elbow.position,shoulder.position,elbow.effort,shoulder.effort,note
0.00,0.1,0.2,5,6,start
0.01,0.3,0.4,7,8,
0.02,0.5,0.6,9,10,
"""
TIME = np.arange(200) / 100
POSITION, VELOCITY = np.sin(TIME[:, None] + [0, 1]), np.cos(TIME[:, None] + [0, 1])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def test_columns_come_in_the_robots_order(path, arm):
    log = read_log(path, arm)
    assert log.position.tolist() == [[0.2, 0.1], [0.4, 0.3], [0.6, 0.5]]
    assert log.effort.tolist() == [[6, 5], [8, 7], [10, 9]]
    assert (log.velocity, log.target, log.command, log.simulated) == (None, None, None, False)


def test_joint_names_match_in_any_case(path, profile):
    edit(urdf := profile.with_name("robot.urdf"), '"elbow"', '"Elbow"')
    path.write_text(LOG.upper())
    assert read_log(path, load_robot(urdf)).joints == ("shoulder", "Elbow")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("elbow.pos", "elbwo.pos", ": has no column 'elbow.position'; did you mean 'elbwo.pos"),
        ("0.01,", ",", ":3: 'time' is empty"),
        ("0.02,", "0.005,", ":4: time runs back"),
        ("0.4,", "nan,", ":3: 'shoulder.position' is empty or NaN"),
        (",7,", ",1e30,", ":3: 'elbow.effort' is impossibly large"),
    ],
)
def test_a_wrong_log_is_refused_with_its_line_and_cause(path, arm, old, new, message):
    edit(path, old, new)
    with pytest.raises(InputError, match=f"log.csv{message}"):
        read_log(path, arm)


@pytest.mark.parametrize(
    ("time", "position", "velocity", "message"),
    [
        (1, 180 / np.pi, 180 / np.pi, "is it in degrees"),
        (1e3, 1, 1, "should be in seconds"),
        (1e9, 1, 1, "should be in seconds"),
        (0, 1, 1, "every row has the same time"),
        (1, 1, 180 / np.pi, "'shoulder.velocity' is 57.* times the rate"),
        (1, 1, 30 / np.pi, "'shoulder.velocity' is 9.5.* times the rate"),
        (1, 1, -1, "'shoulder.velocity' is -1.* times the rate"),
    ],
)
def test_other_units_are_named_not_misread(path, arm, time, position, velocity, message):
    signals = {"position": position * POSITION, "velocity": velocity * VELOCITY}
    write_log(path, arm.joints, time * TIME, signals, simulated=False)
    with pytest.raises(InputError, match=message):
        read_log(path, arm)


@pytest.mark.parametrize("filler", [np.nan, 0.0])
@pytest.mark.parametrize("signal", ["velocity", "effort"])
def test_a_signal_that_was_not_measured_is_absent(path, arm, signal, filler):
    signals = {"position": POSITION, signal: np.full_like(POSITION, filler)}
    write_log(path, arm.joints, TIME, signals, simulated=False)
    assert getattr(read_log(path, arm), signal) is None


def test_a_signal_that_is_not_asked_for_cannot_spoil_the_log(path, arm):
    edit(path, ",7,", ",broken,")
    assert read_log(path, arm, signals=("velocity",)).effort is None


def test_a_log_may_leave_out_a_joint_of_a_bare_urdf_only(path, profile):
    path.write_text("time,shoulder.position\n0,0\n0.01,0\n")
    assert read_log(path, load_robot(profile.with_name("robot.urdf"))).joints == ("shoulder",)
    with pytest.raises(InputError, match=r"has no column 'elbow\.position'"):
        read_log(path, load_robot(profile))


@pytest.mark.parametrize("name", ["ur10e", "kuka_lwr4", "panda", "staubli_tx40"])
def test_real_recordings_read_as_numpy_reads_them(data, name):
    robot = load_robot(data / "arms" / name / "robot.urdf")
    paths = sorted((data / "arms" / name).glob("*.csv"))
    assert paths
    for path in paths:
        log = read_log(path, robot)
        columns = np.genfromtxt(path, delimiter=",", names=True, deletechars="")
        for signal in ("position", "effort"):
            expected = [columns[f"{joint}.{signal}"] for joint in log.joints]
            assert np.array_equal(getattr(log, signal).T, expected)


@given(
    values=arrays(float, (5, 6, 2), elements=st.floats(-3, 3), unique=True),
    start=st.floats(0, 2e9),
    simulated=st.booleans(),
)
def test_a_written_log_reads_back(tmp_path_factory, arm, values, start, simulated):
    path, time = tmp_path_factory.getbasetemp() / "written.csv", start + TIME[:6]
    write_log(path, arm.joints, time, dict(zip(SIGNALS, values, strict=True)), simulated)
    log = read_log(path, arm)
    assert (log.time.tolist(), log.simulated) == (time.tolist(), simulated)
    np.testing.assert_allclose([getattr(log, signal) for signal in SIGNALS], values, rtol=1e-8)


VALUES = ["", '"', ",", ";", "\n", "\r", "\0", "#", "inf", "-1", "1e99", "1e-320", "time"]


@settings(max_examples=200)
@given(choice=st.data())
def test_a_mutated_log_is_usable_or_refused(tmp_path_factory, arm, choice):
    pieces = re.split(r"([,\n])", LOG)
    for place in choice.draw(st.lists(st.sampled_from(range(len(pieces))), min_size=1, max_size=3)):
        pieces[place] = choice.draw(st.sampled_from(VALUES) | st.text(max_size=4))
    path = tmp_path_factory.getbasetemp() / "mutated.csv"
    path.write_bytes("".join(pieces).encode())
    with contextlib.suppress(InputError):
        for stretch in even_segments(read_log(path, arm), arm):
            assert np.isfinite(stretch.motion.acceleration).all()


def test_a_velocitys_unit_is_caught_behind_a_coarse_encoder(path, arm):
    time = np.arange(5000) / 1000
    position = np.round(0.3 * np.sin(time[:, None] + [0, 1]) / 1.5e-3) * 1.5e-3
    velocity = np.degrees(0.3 * np.cos(time[:, None] + [0, 1]))
    write_log(path, arm.joints, time, {"position": position, "velocity": velocity}, False)
    with pytest.raises(InputError, match=r"'shoulder\.velocity' is 5\d.* times the rate"):
        read_log(path, arm)


def test_a_velocity_without_its_sign_bit_is_taken_from_the_positions(path, arm):
    time = np.arange(500) / 50
    position = 0.3 * np.sin(time[:, None] + [0, 1])
    rate = 0.3 * np.cos(time[:, None] + [0, 1])
    velocity = np.where(rate < 0, 50.27 - rate, rate)
    write_log(path, arm.joints, time, {"position": position, "velocity": velocity}, False)
    log = read_log(path, arm)
    assert "is not the rate of the position for shoulder" in log.warnings[0]
    [segment] = even_segments(log, arm)
    assert np.abs(segment.motion.velocity - rate[segment.rows]).max() < 0.01
