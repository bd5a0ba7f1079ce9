import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.logs.log import even_segments, portions
from armtrim.logs.read import read_log, write_log

TIME = 100 + np.arange(400) / 100
POSITION = np.sin(TIME[:, None] + [0, 1])
MAP = "time: {columns: 1, unit: ms}\nposition: {columns: 2-3, unit: deg}\n"


def written(folder, arm, time=TIME, **signals):
    write_log(folder / "log.csv", arm.joints, time, {"position": POSITION, **signals}, False)
    return folder / "log.csv"


GARBAGE = ["0,0,0", "1e154,0,0", "{t},2.9,-2.9", "{t},nan,0", "{t},1e200,0", "{t},0", "\0\0,x,y"]


@given(st.dictionaries(st.sampled_from(range(5, 400, 7)), st.sampled_from(GARBAGE), max_size=6))
def test_only_the_bad_rows_are_lost(tmp_path_factory, arm, spoilt):
    path = written(tmp_path_factory.getbasetemp(), arm)
    lines = path.read_text().splitlines()
    for row, text in spoilt.items():
        lines[row + 1] = text.format(t=TIME[row])
    path.write_text("\n".join(lines))
    log = read_log(path, arm)
    assert_allclose(log.position, np.delete(POSITION, list(spoilt), axis=0), atol=1e-8)
    assert (", ".join(str(row + 2) for row in sorted(spoilt)) + ".") in "".join(log.warnings) + "."


def test_the_zeros_that_a_power_cut_leaves_cost_only_the_row_that_they_hit(tmp_path, arm):
    path = written(tmp_path, arm)
    path.write_bytes(path.read_bytes()[:-5] + bytes(3 << 20))
    log = read_log(path, arm)
    assert_allclose(log.position, POSITION[:-1], atol=1e-8)
    assert "Line 401" in log.warnings[0]


def test_the_published_damaged_log_loses_ten_lines(data, tmp_path):
    folder = data / "arms" / "ur10e"
    (tmp_path / "map.yaml").write_text("time: {columns: 1}\nposition: {columns: 2-7}")
    path = folder / "as_recorded" / "damaged.csv"
    log = read_log(path, load_robot(folder / "robot.urdf"), columns=tmp_path / "map.yaml")
    lines = path.read_text().splitlines()
    assert np.array_equal(
        log.position, np.loadtxt([lines[0], *lines[10:-1]], delimiter=",")[:, 1:7]
    )
    assert "10 bad line(s): 2-10, 6107." in log.warnings[0]


@pytest.mark.parametrize(("jump", "note"), [(20, "lasts 20 s"), (-50, "runs backwards")])
def test_a_gap_or_a_restart_splits_the_run(tmp_path, arm, jump, note):
    stamps = TIME + jump * (np.arange(400) >= 150)
    log = read_log(written(tmp_path, arm, stamps), arm)
    assert [part.rows for part in even_segments(log, arm)] == [slice(0, 150), slice(150, 400)]
    assert log.stamps.tolist() == stamps.tolist()
    assert note in log.warnings[0]


def test_effort_that_is_often_nan_is_absent_and_the_loss_is_named(tmp_path, arm):
    log = read_log(written(tmp_path, arm, effort=np.where(POSITION > 0, np.nan, 1.0)), arm)
    assert (log.effort, len(log.time)) == (None, 400)
    assert "friction cannot be identified" in log.warnings[0]


def test_portions_own_every_row_once(tmp_path, arm):
    parts = portions(read_log(written(tmp_path, arm), arm), 0.7)
    assert np.concatenate([part.time[own] for part, own in parts]).tolist() == TIME.tolist()


@pytest.mark.parametrize(
    ("delimiter", "header", "layout"),
    [
        (",", "", MAP),
        (";", "", MAP),
        (" ", "Run 4", MAP),
        (",", "stamp,a,b", MAP),
        (",", "Stamp,A,B", MAP.replace(": 1", ": stamp").replace("2-3", "[a, b]")),
        (",", "", "joints: [elbow, shoulder]\n" + MAP.replace("2-3", "[3, 2]")),
        (",", "t [ms],a (deg),b (deg)", "time: {columns: t}\nposition: {columns: [a, b]}"),
        (",", "t [ms],a (deg),b (deg)", MAP.replace(": 1", ": t").replace("2-3", "[a, b]")),
        (",", "time (milliseconds),shoulder.position (Degrees),elbow.position (degree)", None),
        (",", "Time [ms],shoulder.position (deg),elbow.position [°]", None),
    ],
)
def test_other_layouts_and_units_give_the_same_log(tmp_path, arm, delimiter, header, layout):
    path, table = tmp_path / "log.csv", np.c_[1e3 * TIME, np.degrees(POSITION)]
    np.savetxt(path, table, "%.9f", delimiter, header=header, comments="", encoding="utf-8")
    if delimiter == ";":
        path.write_text(path.read_text().replace(".", ","))
    (tmp_path / "map.yaml").write_text(layout or "")
    log = read_log(path, arm, columns=layout and tmp_path / "map.yaml")
    assert_allclose(np.c_[log.time, log.position], np.c_[TIME, POSITION], atol=1e-8)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("position", "positon", "map.yaml:2: unknown key 'positon'; did you mean 'position'"),
        ("unit: deg", "units: deg", "map.yaml:2: unknown key 'position.units'"),
        ("deg", "degs", "map.yaml:2: 'degs' is not a unit of position; did you mean 'deg'"),
        ("unit: deg", "scale: [1, 2, 3]", "map.yaml:2: 'position.scale' has 3 values"),
        ("2-3", "3-4", "log.csv: has no column '4'"),
        ("2-3", "2", "maps 1 joints and the robot has 2"),
        ("2-3", "[2, b]", "some columns by number and some by name"),
    ],
)
def test_a_wrong_column_map_is_refused(tmp_path, arm, old, new, message):
    (tmp_path / "map.yaml").write_text(MAP.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_log(written(tmp_path, arm), arm, columns=tmp_path / "map.yaml")


def test_a_simulated_log_stays_simulated_under_a_map(tmp_path, arm):
    write_log(path := tmp_path / "log.csv", ("a", "b"), TIME, {"position": POSITION}, True)
    layout = tmp_path / "map.yaml"
    layout.write_text("time: {columns: time}\nposition: {columns: [a.position, b.position]}")
    assert read_log(path, arm, columns=layout).simulated


def test_a_unit_in_a_code_page_is_refused_with_the_remedy(tmp_path, arm):
    (path := tmp_path / "log.csv").write_text("time,elbow.position [°]\n0,1\n", "cp1252")
    with pytest.raises(InputError, match=r"elbow\.position.*save the file as UTF-8"):
        read_log(path, arm)


def test_frequent_jumps_are_left_out_or_refused_but_never_kept(tmp_path, arm):
    def zeroed(every):
        position = np.where(np.arange(400)[:, None] % every == 5, 0.0, POSITION)
        return written(tmp_path, arm, position=position)

    assert_allclose(read_log(zeroed(25), arm).position, np.delete(POSITION, np.s_[5::25], 0), 1e-6)
    with pytest.raises(InputError, match=r"log\.csv:7: the position jumps away and back"):
        read_log(zeroed(10), arm)


@pytest.mark.parametrize("signal", ["velocity", "effort"])
def test_zeros_for_one_joint_that_moves_are_no_measurement(tmp_path, arm, signal):
    values = {signal: np.cos(TIME[:, None] + [0, 1]) * [1, 0]}
    log = read_log(written(tmp_path, arm, **values), arm)
    assert getattr(log, signal) is None
    assert "always zero for elbow" in log.warnings[0]
    still = read_log(written(tmp_path, arm, position=POSITION * [1, 0], **values), arm)
    assert getattr(still, signal) is not None


def test_rows_that_come_in_bursts_are_resampled_at_their_mean_rate(tmp_path, arm):
    stamps = np.repeat(TIME[::4], 4) + 3e-5 * (np.arange(400) % 4)
    log = read_log(written(tmp_path, arm, stamps), arm)
    assert len(next(even_segments(log, arm)).motion.time) == pytest.approx(400, rel=0.02)
    assert "bursts" in log.warnings[0]
