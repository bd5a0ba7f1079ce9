"""Files as RTDE clients, rostopic, ros2 topic and PlotJuggler write them."""

import contextlib
import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.logs.read import read_log, read_recording

ROWS = np.arange(120)
TIME = 1_700_000_000 + ROWS / 50
POSITION = 0.5 * np.sin(ROWS[:, None] / 25 + [0, 1])
VELOCITY = np.cos(ROWS[:, None] / 25 + [0, 1])
EFFORT = 3 * POSITION + 5
TARGET = POSITION + 0.01


def write(folder, rows, delimiter=",", name="log.csv"):
    with (folder / name).open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return folder / name


def column_map(folder, text):
    (folder / "map.yaml").write_text(text)
    return folder / "map.yaml"


def assert_is_the_motion(log, **signals):
    assert_allclose(log.time - log.time[0], ROWS / 50, atol=1e-6)
    assert_allclose(log.position, POSITION, atol=1e-9)
    for name, values in signals.items():
        assert_allclose(getattr(log, name), values, atol=1e-9)


def rtde_rows():
    variables = ("target_q", "actual_q", "actual_qd", "actual_current")
    header = ["timestamp", *(f"{name}_{index}" for name in variables for index in range(2))]
    return [header, *np.c_[100 + ROWS / 50, TARGET, POSITION, VELOCITY, EFFORT].tolist()]


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_rtde_needs_no_map(tmp_path, arm, delimiter):
    log = read_log(write(tmp_path, rtde_rows(), delimiter), arm)
    assert_is_the_motion(log, velocity=VELOCITY, effort=EFFORT, target=TARGET)


def test_a_map_finds_its_names_in_a_header_with_spaces(tmp_path, arm):
    text = "time: {columns: timestamp}\nposition: {columns: [actual_q_0, actual_q_1]}"
    path = write(tmp_path, rtde_rows(), " ")
    assert_is_the_motion(read_log(path, arm, columns=column_map(tmp_path, text)))


def test_rtde_without_a_timestamp_asks_for_its_rate(tmp_path, arm):
    path = write(tmp_path, [row[1:] for row in rtde_rows()], " ")
    with pytest.raises(InputError, match=r"has no 'timestamp'.*rate_hz"):
        read_log(path, arm)
    assert_is_the_motion(read_log(path, arm, columns=column_map(tmp_path, "rate_hz: 50")))


@pytest.mark.parametrize(
    ("folder", "recorded", "converted"),
    [
        ("ur3_rtde", "movej_0-30q1.csv", ["train/movej_0-30q1.csv"]),
        ("ur3_rtde", "movel_distance-y=400.csv", ["test/movel_distance-y400.csv"]),
        ("ur5e_rtde", "ur5e_actual.csv", ["train/first.csv", "test/second.csv"]),
    ],
)
def test_real_rtde_recordings_equal_their_conversions(data, folder, recorded, converted):
    folder = data / "servo_arms" / folder
    log = read_log(folder / "as_recorded" / recorded, load_robot(folder / "robot.yaml"))
    parts = [np.loadtxt(folder / name, delimiter=",", skiprows=1) for name in converted]
    found = np.c_[log.position, log.velocity, log.effort, log.target]
    assert_allclose(found, np.vstack(parts)[:, 1:], atol=6e-8)
    assert_allclose((log.time - log.time[0])[: len(parts[0])], parts[0][:, 0], atol=6e-5)


def ros2_rows(frame="base", names=("shoulder", "elbow"), velocity=VELOCITY):
    rows = []
    for row in ROWS:
        arrays = [*POSITION[row], *([""] if velocity is None else velocity[row]), *EFFORT[row]]
        rows.append([1_700_000_000 + row // 50, row % 50 * 20_000_000, frame, *names, *arrays])
    return rows


@pytest.mark.parametrize("frame", ["", "base"])
@pytest.mark.parametrize("velocity", [VELOCITY, None])
def test_ros2_topic_echo_needs_no_map(tmp_path, arm, frame, velocity):
    rows = ros2_rows(frame, velocity=velocity)
    rows.insert(30, ["A message was lost!!!"])
    rows.insert(40, [1_700_000_000, 770_000_000, "", "finger", 0.02, "", ""])
    log = read_log(write(tmp_path, rows), arm)
    assert_is_the_motion(log, effort=EFFORT)
    assert (log.velocity is None) == (velocity is None)


def test_joints_that_are_called_by_numbers_are_not_taken_for_positions(tmp_path):
    recording = read_recording(write(tmp_path, ros2_rows(names=("2", "1"))))
    assert recording.joints == ("2", "1")
    assert_allclose(recording.signals["position"], POSITION)


@pytest.mark.parametrize("time", ["{columns: 1}", "{columns: 2, unit: ns}"])
def test_either_half_of_a_ros2_stamp_in_a_map_means_the_whole(tmp_path, arm, time):
    text = f"time: {time}\nposition: {{columns: 6-7}}\neffort: {{columns: 10-11, scale: [2, 3]}}"
    log = read_log(write(tmp_path, ros2_rows()), arm, columns=column_map(tmp_path, text))
    assert_is_the_motion(log, effort=EFFORT * [2, 3])


def test_an_echoed_controller_state_gives_positions_and_targets(tmp_path, arm):
    def point(position):
        return [*position, "", "", "", 0, 0]

    rows = [
        [*start[:5], *point(target), *point(position), *point(target - position), *point([""]), ""]
        for start, target, position in zip(ros2_rows(), TARGET, POSITION, strict=True)
    ]
    assert_is_the_motion(read_log(write(tmp_path, rows), arm), target=TARGET)


def rostopic_rows():
    """The elbow comes first, except in one message."""
    header = ["%time", "field.header.seq", "field.header.stamp", "field.header.frame_id"]
    header += [
        f"field.{name}{index}" for name in ("name", "position", "effort") for index in (0, 1)
    ]
    rows = [header]
    for row in ROWS:
        order = [0, 1] if row == 70 else [1, 0]
        stamp = 1_700_000_000 * 10**9 + row * 20_000_000
        names = np.array(["shoulder", "elbow"])[order]
        rows.append(
            [stamp + 999, row, stamp, "", *names, *POSITION[row, order], *EFFORT[row, order]]
        )
    return rows


ROSTOPIC_MAP = """\
time: {columns: '%time', unit: ns}
position: {columns: [field.position0, field.position1]}
effort: {columns: [field.effort0, field.effort1]}
"""


@pytest.mark.parametrize("text", [None, ROSTOPIC_MAP])
def test_rostopic_goes_by_the_names_in_each_row(tmp_path, arm, text):
    columns = text and column_map(tmp_path, text)
    log = read_log(write(tmp_path, rostopic_rows()), arm, columns=columns)
    assert_is_the_motion(log, effort=EFFORT)


@pytest.mark.parametrize("rows", [ros2_rows, rostopic_rows])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_an_echo_that_a_spreadsheet_saved_again(tmp_path, arm, rows, delimiter):
    saved = [[0 if cell == 0 else cell for cell in row] for row in rows()]
    assert_is_the_motion(read_log(write(tmp_path, saved, delimiter), arm), effort=EFFORT)


def test_a_map_that_contradicts_the_names_in_the_rows_is_refused(tmp_path, arm):
    columns = column_map(tmp_path, ROSTOPIC_MAP + "joints: [shoulder, elbow]")
    with pytest.raises(InputError, match="names its joints elbow, shoulder, but the column map"):
        read_log(write(tmp_path, rostopic_rows()), arm, columns=columns)


def plotjuggler_rows(time_title="__time", has_feedback=True):
    """The controller lists the elbow first."""
    header = [time_title]
    for point in ("feedback", "reference") if has_feedback else ("error", "reference"):
        header += [f"/ctl/controller_state/{point}/positions[{index}]" for index in (0, 1)]
    header += [
        f"/joint_states/{j}/{f}" for f in ("effort", "position") for j in ("shoulder", "elbow")
    ]
    rows = [header]
    for row in ROWS:
        rows.append([TIME[row], *[""] * 4, *EFFORT[row], *POSITION[row]])
        rows.append([TIME[row] + 1e-5, *POSITION[row, ::-1], *TARGET[row, ::-1], *[""] * 4])
    return rows


@pytest.mark.parametrize("time_title", ["__time", "time"])
def test_plotjuggler_needs_no_map(tmp_path, arm, time_title):
    log = read_log(write(tmp_path, plotjuggler_rows(time_title)), arm)
    assert_is_the_motion(log, effort=EFFORT)
    assert_allclose(log.target, TARGET, atol=2e-5)


def test_plotjugglers_unnamed_series_are_never_paired_by_a_guess(tmp_path, arm):
    log = read_log(write(tmp_path, plotjuggler_rows(has_feedback=False)), arm)
    assert log.target is None
    assert "which joint" in log.warnings[0]


def test_plotjuggler_with_a_map_skips_the_other_topics_rows(tmp_path, arm):
    reference = "/ctl/controller_state/reference/positions"
    text = f"""
        time: {{columns: __time}}
        position: {{columns: [/joint_states/shoulder/position, /joint_states/elbow/position]}}
        target: {{columns: ['{reference}[1]', '{reference}[0]']}}"""
    log = read_log(write(tmp_path, plotjuggler_rows()), arm, columns=column_map(tmp_path, text))
    assert_is_the_motion(log)
    assert_allclose(log.target, TARGET, atol=2e-5)


@pytest.mark.parametrize("rows", [rtde_rows, ros2_rows, rostopic_rows])
def test_a_file_that_is_cut_in_its_last_number_loses_that_line(tmp_path, arm, rows):
    path = write(tmp_path, rows())
    path.write_text(path.read_text()[:-14])
    log = read_log(path, arm)
    assert_allclose(log.effort, EFFORT[:-1])
    assert any("ends inside its last number" in warning for warning in log.warnings)


@pytest.mark.parametrize(
    ("usual", "last", "rows"),
    [
        ("0.12345678901234567", "0.123456789012345", 120),
        ("1.234567890123456789e-05", "1.234567890123456", 119),
    ],
)
def test_a_whole_last_number_needs_no_line_end(tmp_path, arm, usual, last, rows):
    lines = [f"{row / 50},0.0,{usual if row < 119 else last}" for row in ROWS]
    path = tmp_path / "log.csv"
    path.write_text("\n".join(["time,shoulder.position,elbow.position", *lines]))
    assert len(read_log(path, arm).time) == rows


@settings(max_examples=150)
@given(st.sampled_from([rtde_rows, ros2_rows, rostopic_rows, plotjuggler_rows]), st.data())
def test_a_mutated_export_is_usable_or_refused(tmp_path_factory, arm, make, choice):
    rows = make()[:25]
    for _ in range(choice.draw(st.integers(1, 3))):
        row = rows[choice.draw(st.sampled_from([0, 0, 1, 9]))]
        at = choice.draw(st.integers(0, len(row) - 1))
        row[at : at + 1] = choice.draw(
            st.lists(st.sampled_from(["", "x", "1", "nan", "[1]"]), max_size=2)
        )
    with contextlib.suppress(InputError):
        log = read_log(write(tmp_path_factory.getbasetemp(), rows), arm)
        assert np.isfinite(log.position).all()
