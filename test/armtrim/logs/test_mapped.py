"""Tables that need a column map: binary ones, and those with their rows or files laid out oddly."""

import contextlib

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyarrow import parquet
from scipy.io import savemat

from armtrim import InputError, load_robot
from armtrim.logs.read import read_log, read_logs, write_log

TIME = np.arange(60) / 50
POSITION = 0.5 * np.sin(2 * TIME[:, None] + [0, 1])
EFFORT = 3 * POSITION + 5
MAP = "time: {columns: stamp}\nposition: {columns: angles}\neffort: {columns: load}\n"


@pytest.fixture
def read(tmp_path, arm):
    def with_map(path, text=None):
        if text is not None:
            (tmp_path / "map.yaml").write_text(text)
        return read_log(path, arm, columns=text and tmp_path / "map.yaml")

    return with_map


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def assert_is_the_motion(log):
    assert_allclose(
        np.c_[log.time, log.position, log.effort], np.c_[TIME, POSITION, EFFORT], atol=1e-7
    )


def write_matlab(path):
    savemat(path, {"stamp": TIME, "angles": POSITION.T, "load": EFFORT, "note": "run 4", "kp": 3})


def write_matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {"stamp": TIME[:, None], "angles": POSITION, "load": EFFORT}.items():
            file[name] = values.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_parquet(path):
    columns = {
        "stamp": TIME,
        "angles": POSITION.tolist(),
        "load": EFFORT.tolist(),
        "note": ["a"] * 60,
    }
    parquet.write_table(pa.table(columns), path)


def write_excel(path):
    book = openpyxl.Workbook()
    book.create_sheet("Cover", 0).append(["Notes", 4])
    book.active = 1
    book.active.append(["Run 4"])
    book.active.append(["Stamp", "angles", "load"])
    for time, position, effort in zip(TIME, POSITION.tolist(), EFFORT.tolist(), strict=True):
        book.active.append([time, str(position), str(effort)])
    book.save(path)


WRITERS = [write_matlab, write_matlab_73, write_parquet, write_excel]


@pytest.mark.parametrize("write", WRITERS)
def test_binary_tables_are_read_with_a_map_and_ask_for_one(tmp_path, read, write):
    write(tmp_path / "log.bin")
    assert_is_the_motion(read(tmp_path / "log.bin", MAP))
    with pytest.raises(InputError, match=r"column map \(--columns\)"):
        read(tmp_path / "log.bin")
    with pytest.raises(InputError, match=r"has no column 'lod'.*did you mean 'load'"):
        read(tmp_path / "log.bin", MAP.replace("load", "lod"))


@given(st.sampled_from([write_parquet, write_excel, write_matlab]), st.floats(0.01, 0.99))
def test_a_binary_table_that_is_cut_is_refused(tmp_path_factory, arm, write, fraction):
    folder = tmp_path_factory.getbasetemp()
    path = folder / "cut.bin"
    write(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    (folder / "cut.yaml").write_text(MAP)
    with contextlib.suppress(InputError):
        assert_is_the_motion(read_log(path, arm, columns=folder / "cut.yaml"))


def test_matlab_variables_go_by_their_usual_names_their_struct_or_their_number(tmp_path, read):
    path = tmp_path / "log.mat"
    savemat(path, {"t": TIME, "q": POSITION, "tau": EFFORT})
    assert_is_the_motion(read(path))
    savemat(path, {"run": {"stamp": TIME, "angles": POSITION, "load": EFFORT}})
    assert_is_the_motion(read(path, MAP.replace("columns: ", "columns: run.")))
    savemat(path, {"data": np.c_[TIME, EFFORT, POSITION]})
    text = "time: {columns: 1}\neffort: {columns: 2-3}\nposition: {columns: 4-5}"
    assert_is_the_motion(read(path, text))


def test_a_workbook_in_armtrims_own_layout_needs_no_map(tmp_path, read):
    book = openpyxl.Workbook()
    titles = [f"{j}.{s}" for s in ("position (deg)", "effort") for j in ("shoulder", "elbow")]
    for row in [["time", *titles], *np.c_[TIME, np.degrees(POSITION), EFFORT].tolist()]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    assert_is_the_motion(read(tmp_path / "log.xlsx"))


@pytest.mark.parametrize(
    "cell", ['"[{} {}]"', '"[{}, {}]"', "[{}, {}]", "\"array('d', [{}, {}])\""]
)
def test_arrays_in_cells(tmp_path, read, cell):
    rows = zip(TIME, POSITION, EFFORT, strict=True)
    lines = [f"{time},{cell.format(*q)},{cell.format(*effort)}" for time, q, effort in rows]
    path = write_lines(tmp_path / "log.csv", ["Stamp,Angles,Load", *lines])
    assert_is_the_motion(read(path, MAP))
    swapped = read(path, MAP.replace("angles", "['angles[1]', 'angles[0]']"))
    assert_allclose(swapped.position, POSITION[:, ::-1])


def test_a_file_without_time_takes_a_stated_rate_across_a_bad_line(tmp_path, read):
    lines = [",".join(map(str, row)) for row in np.c_[POSITION, EFFORT]]
    path = write_lines(tmp_path / "log.csv", ["q_0,q_1,tau_0,tau_1", *lines])
    text = "position: {columns: 1-2}\neffort: {columns: 3-4}\n"
    with pytest.raises(InputError, match="state its rate, as in 'rate_hz: 50'"):
        read(path, text)
    assert_is_the_motion(read(path, text + "rate_hz: 50"))
    lines[10] = "garbage"
    assert_allclose(read(write_lines(path, lines), text + "rate_hz: 50").time, np.delete(TIME, 10))


@pytest.mark.parametrize("names", [("shoulder", "elbow"), ("1", "2")])
def test_a_row_for_each_joint(tmp_path, read, names):
    lines = [
        f"{time},{names[joint]},{POSITION[row, joint]},{EFFORT[row, joint]}"
        for row, time in enumerate(TIME)
        for joint in (1, 0)
    ]
    path = tmp_path / "log.csv"
    assert_is_the_motion(read(write_lines(path, ["stamp,joint,angles,load", *lines]), MAP))
    write_lines(path, ["stamp,which,angles,load", *lines])
    assert_is_the_motion(read(path, MAP + "joint_column: which"))
    with pytest.raises(InputError, match="'joint_column'"):
        read(path, MAP + "joints: [shoulder]")


def test_one_misspelt_row_does_not_become_a_joint(tmp_path, read):
    lines = [
        f"{time},{name},{POSITION[row, joint]},{EFFORT[row, joint]}"
        for row, time in enumerate(TIME)
        for joint, name in enumerate(("shoulder", "elbow"))
    ]
    path = write_lines(tmp_path / "log.csv", ["stamp,joint,angles,load", "0,Shoulder,0,0", *lines])
    log = read(path, MAP)
    assert_is_the_motion(log)
    assert "Left out Shoulder" in log.warnings[0]


def test_a_file_for_each_signal_is_joined_on_time(tmp_path, arm):
    fine = np.arange(-5, 1200) / 1000
    effort = 1.5 * np.sin(2 * fine[:, None] + [0, 1]) + 5
    paths = [tmp_path / "position.csv", tmp_path / "effort.csv"]
    write_log(paths[0], arm.joints, TIME, {"position": POSITION}, simulated=False)
    write_log(paths[1], arm.joints[::-1], fine, {"effort": effort[:, ::-1]}, simulated=False)
    for order in (paths, paths[::-1]):
        _, (log,) = read_logs(order, arm)
        assert_is_the_motion(log)
    write_log(paths[1], arm.joints, fine[:600], {"effort": effort[:600]}, simulated=False)
    _, (log,) = read_logs(paths, arm)
    assert log.time[-1] < 0.65
    assert "no effort near them" in log.warnings[0]
    write_log(paths[1], arm.joints, fine + 100, {"effort": effort}, simulated=False)
    with pytest.raises(InputError, match=r"effort\.csv: .* share no time"):
        read_logs(paths, arm)


def test_a_real_recording_in_several_files_equals_its_conversion(data, tmp_path):
    folder = data / "servo_arms" / "so101_sage"
    (tmp_path / "map.yaml").write_text("""
        joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
        time: {columns: timestamp, unit: us}
        position: {file: state_motor.csv, columns: positions}
        target: {file: control.csv, columns: positions}""")
    robot = load_robot(folder / "robot.yaml")
    log = read_log(folder / "as_recorded" / "wave_motion", robot, columns=tmp_path / "map.yaml")
    converted = np.loadtxt(folder / "test" / "wave_motion.csv", delimiter=",", skiprows=1)
    assert_allclose(np.c_[log.time - log.time[0], log.position, log.target], converted, atol=6e-5)


def test_a_real_recording_without_a_header_equals_its_conversion(data, tmp_path):
    folder = data / "arms" / "ur10e"
    (tmp_path / "map.yaml").write_text("""
        time: {columns: 1}
        position: {columns: 2-7}
        effort: {columns: 14-19, scale: [10.0, 10.6956, 8.4566, 9.0029, 9.48, 10.1232]}""")
    robot = load_robot(folder / "robot.urdf")
    log = read_log(folder / "as_recorded" / "train.csv", robot, columns=tmp_path / "map.yaml")
    converted = read_log(folder / "train.csv", robot)
    moving = log.part(slice(499, 499 + len(converted.time)))  # The conversion has only these.
    assert_allclose(moving.position, converted.position, atol=1e-9)
    assert_allclose(moving.effort, converted.effort, atol=1e-3)
