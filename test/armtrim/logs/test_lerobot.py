import json

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet

from armtrim import InputError, load_robot
from armtrim.logs.log import episodes, even_segments
from armtrim.logs.read import read_log, read_recording

FRAMES = np.tile(np.arange(90), 3)
EPISODE = np.repeat([0, 1, 2], 90)
RANGES = np.array([2500, 2000])  # in counts
COUNTS = np.round(400 * np.sin(FRAMES[:, None] / 20 + [0, 1]) + 100 * EPISODE[:, None])
COUNTS[:10] = COUNTS[10] + np.arange(-10, 0)[:, None]
POSITION = COUNTS * 2 * np.pi / 4096
NORMALISED = COUNTS * 200 / RANGES
DEGREES = COUNTS * 360 / 4095


def write_data_set(folder, state, version=3, robot_type="so101_follower"):
    names = (
        ["shoulder.pos", "elbow.pos"]
        if version == 3
        else {"motors": ["main_shoulder", "main_elbow"]}
    )
    features = {name: {"names": names} for name in ("action", "observation.state")}
    (folder / "meta").mkdir(parents=True)
    (folder / "meta/info.json").write_text(
        json.dumps({"robot_type": robot_type, "features": features})
    )
    table = pa.table(
        {
            "action": pa.array(state.tolist(), pa.list_(pa.float32(), 2)),
            "observation.state": pa.array(state.tolist(), pa.list_(pa.float32())),
            "observation.images.top": [{"bytes": b"png"}] * len(state),
            "timestamp": np.float32(FRAMES / 30),
            "episode_index": EPISODE,
        }
    )
    chunk = folder / "data/chunk-000"
    chunk.mkdir(parents=True)
    if version == 3:
        parquet.write_table(table, chunk / "file-000.parquet")
    for episode in range(3) if version == 2 else ():
        parquet.write_table(table.slice(90 * episode, 90), chunk / f"episode_{episode:06}.parquet")
    return folder


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("state", [NORMALISED, DEGREES, POSITION])
def test_a_data_set_is_read_in_radians_and_by_episode(tmp_path, arm, version, state):
    log = read_log(write_data_set(tmp_path, state, version), arm)
    assert_allclose(np.c_[log.position, log.target], np.c_[POSITION, POSITION], atol=1e-5)
    assert_allclose(log.stamps, FRAMES / 30, atol=1e-6)
    assert [len(episode.time) for episode in episodes(log)] == [90] * 3
    assert [segment.rows.start for segment in even_segments(log, arm)] == [0, 90, 180]
    assert not [warning for warning in log.warnings if "Split" in warning]


def test_one_file_takes_its_names_from_its_data_set(tmp_path, arm):
    write_data_set(tmp_path, NORMALISED, version=2)
    log = read_log(tmp_path / "data/chunk-000/episode_000000.parquet", arm)
    assert_allclose(log.position, POSITION[:90], atol=1e-5)


def test_a_unit_that_nothing_tells_is_asked_for_and_never_guessed(tmp_path, arm):
    path = write_data_set(tmp_path / "set", NORMALISED, robot_type="other")
    assert_allclose(read_recording(path).signals["position"], NORMALISED, atol=1e-5)
    with pytest.raises(
        InputError, match="unit of shoulder, elbow is not known; state 'calibration'"
    ):
        read_log(path, arm)


@pytest.mark.parametrize(
    ("state", "text"),
    [
        (NORMALISED, "calibration: arm.json"),
        (DEGREES, "calibration: arm.json"),
        (NORMALISED, "ranges: {shoulder: [-1.917476, 1.917476], elbow: [-1.533981, 1.533981]}"),
        (np.degrees(POSITION), "unit: deg"),
    ],
)
def test_a_map_states_the_unit(tmp_path, arm, state, text):
    calibration = {
        joint: {"id": 1, "drive_mode": 0, "range_min": 800, "range_max": 800 + int(counts)}
        for joint, counts in zip(arm.joints, RANGES, strict=True)
    }
    (tmp_path / "arm.json").write_text(json.dumps(calibration))
    (tmp_path / "map.yaml").write_text(text)
    path = write_data_set(tmp_path / "set", state, robot_type="other")
    assert_allclose(
        read_log(path, arm, columns=tmp_path / "map.yaml").position, POSITION, atol=1e-5
    )


def assert_episodes_equal_their_conversions(log, folder, name):
    for episode in episodes(log):
        (path,) = folder.glob(f"t*/{name.format(episode.episode[0])}")
        converted = np.loadtxt(path, delimiter=",", skiprows=1)
        # A conversion may leave out the start of an episode.
        found = np.c_[episode.stamps, episode.position, episode.target][-len(converted) :]
        found[:, 0] -= found[0, 0]
        assert_allclose(found, converted, atol=1e-4)


def test_a_real_data_set_equals_its_conversion_with_no_map(data):
    folder = data / "servo_arms" / "so101_lerobot"
    log = read_log(folder / "as_recorded", load_robot(folder / "robot.yaml"))
    assert len(list(episodes(log))) == 4
    assert_episodes_equal_their_conversions(log, folder, "episode_{}.csv")


def test_a_real_data_set_with_unpaired_actions_equals_its_conversion_with_a_map(data, tmp_path):
    folder = data / "servo_arms" / "piper_lerobot"
    unmapped = read_recording(folder / "as_recorded")
    assert "target" not in unmapped.signals
    assert "names other joints" in unmapped.warnings[0]
    layout = {
        "position": {"columns": [f"observation.state[{index}]" for index in (0, 1, 2, 4, 5)]},
        "target": {"columns": [f"action[{index}]" for index in range(5)]},
        "ranges": {
            "joint1": np.radians([-150, 150]).tolist(),
            "joint2": np.radians([0, 180]).tolist(),
            "joint3": np.radians([-170, 0]).tolist(),
            "joint5": np.radians([-70, 70]).tolist(),
            "joint6": np.radians([-180, 180]).tolist(),
        },
    }
    (tmp_path / "map.yaml").write_text(json.dumps(layout))
    robot = load_robot(folder / "robot.yaml")
    log = read_log(folder / "as_recorded", robot, columns=tmp_path / "map.yaml")
    assert len(list(episodes(log))) == 5
    assert_episodes_equal_their_conversions(log, folder, "episode_{:02}.csv")
