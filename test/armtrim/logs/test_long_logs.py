"""Logs that are read in pieces, bags with cameras, and bags that only some topics are read of."""

import errno
import tempfile
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, InputError
from armtrim.logs import bag_files, mcap_file
from armtrim.logs.bag_records import zstd
from armtrim.logs.decoding import decode_states
from armtrim.logs.read import read_log, read_log_pieces, read_logs, read_recording, write_log
from bag_support import IMAGE, STATE, STOCK, controller_state, joint_state, states, write_mcap

TIME = 50 + np.arange(3000) / 100
POSITION = np.sin(TIME[:, None] + [0, 1])
VELOCITY = np.cos(TIME[:, None] + [0, 1])
EFFORT = 3 * POSITION + 5


@pytest.fixture(scope="module")
def measured():
    return states("/joint_states", TIME, POSITION, velocity=VELOCITY, effort=EFFORT)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("armtrim.logs.query.PIECE_VALUES", 4000)
    monkeypatch.setattr("armtrim.logs.bag_files._BATCH_BYTES", 10_000)
    monkeypatch.setattr("armtrim.logs.csv._BLOCK_LINES", 200)


@given(
    names=st.lists(st.text("abé_", min_size=1, max_size=9), min_size=1, max_size=5),
    frame=st.text("xy", max_size=9),
    has_field=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    little=st.booleans(),
)
def test_the_decoder_agrees_with_rosbags(names, frame, has_field, little):
    values = np.random.default_rng(0).normal(size=(3, 3, len(names)))
    contents = []
    for row, message in enumerate(values):
        arrays = [array if has else () for array, has in zip(message, has_field, strict=True)]
        contents.append(list(joint_state(row + 0.25, *arrays, names, frame, little)))
    (found,) = decode_states(np.array(contents, np.uint8), "cdr", STATE)
    assert (found.names, found.frames[0].decode()) == (tuple(names), frame)
    assert found.stamps.tolist() == [0.25, 1.25, 2.25]
    assert len(found.points[""]) == sum(has_field)
    for array, field in zip(found.points[""].values(), np.flatnonzero(has_field), strict=True):
        assert np.array_equal(array, values[:, field])


@pytest.mark.parametrize("kind", ["bag", "csv"])
def test_pieces_add_up_to_the_whole_log(tmp_path, arm, small_pieces, kind):
    stamps = TIME + 7 * (TIME > 60)
    position = POSITION.copy()
    position[1500:1600] = np.nan  # more than a twentieth of its piece
    path = tmp_path / "log.csv"
    if kind == "bag":
        messages = states("/joint_states", stamps, position, effort=EFFORT)
        messages += states("/armtrim/reference", stamps + 0.004, POSITION + 0.1)
        path = write_mcap(tmp_path / "log.mcap", messages)
    else:
        stamps -= 40 * (TIME > 70)
        signals = {"position": position, "effort": EFFORT, "target": POSITION + 0.1}
        write_log(path, arm.joints, stamps, signals, simulated=False)
    done = []
    pieces = list(read_log_pieces(path, arm, report=done.append))
    whole = read_log(path, arm)
    assert len(pieces) > 4
    for name in ("time", "stamps", "position", "effort", "target"):
        joined = np.concatenate([getattr(piece, name) for piece in pieces])
        assert_allclose(joined, getattr(whole, name), atol=1e-9)
    assert pieces[-1].warnings == whole.warnings
    assert done == sorted(done)
    assert done[0] < 0.5
    assert done[-1] == 1


def test_a_bag_that_was_written_topic_by_topic_never_loses_its_targets(
    tmp_path, arm, measured, small_pieces
):
    targets = states("/armtrim/reference", TIME, POSITION + 0.1)
    path = write_mcap(tmp_path / "log.mcap", targets + measured, order=lambda _: 0)
    found = np.concatenate([piece.target for piece in read_log_pieces(path, arm)])
    assert_allclose(found, POSITION + 0.1)
    write_mcap(path, measured + targets, order=lambda _: 0)
    assert_allclose(read_log(path, arm).target, POSITION + 0.1)
    with pytest.raises(InputError, match="sort it by time"):
        list(read_log_pieces(path, arm))


def test_a_target_that_begins_in_a_later_piece_is_used_from_there(
    tmp_path, arm, measured, small_pieces
):
    targets = states("/armtrim/reference", TIME[2000:], POSITION[2000:] + 0.1)
    first, *_, last = read_log_pieces(write_mcap(tmp_path / "log.mcap", measured + targets), arm)
    assert first.target is None
    assert_allclose(last.target, last.position + 0.1)
    assert last.warnings == ("armtrim/reference covers only 34% of the samples.",)


def test_a_long_log_with_too_many_bad_rows_is_still_refused(tmp_path, arm, small_pieces):
    position = np.where(np.arange(3000)[:, None] % 12 == 0, np.nan, POSITION)
    write_log(tmp_path / "log.csv", arm.joints, TIME, {"position": position}, simulated=False)
    with pytest.raises(InputError, match="is empty or NaN"):
        list(read_log_pieces(tmp_path / "log.csv", arm))


def test_pieces_take_far_less_memory_than_the_bags_numbers(tmp_path, arm, measured, small_pieces):
    messages = [(now + 30 * k, *rest) for k in range(12) for now, *rest in measured]
    path = write_mcap(tmp_path / "log.mcap", messages)
    tracemalloc.start()
    rows = sum(len(piece.time) for piece in read_log_pieces(path, arm))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows > 35_000
    assert peak_bytes < rows * 7 * 8 / 4  # a quarter of seven numbers a row


@pytest.mark.parametrize("compression", ["NONE", "LZ4"])
def test_camera_data_is_not_read(tmp_path, arm, measured, monkeypatch, compression):
    image = np.random.default_rng(0).bytes(200_000)
    # A compressed chunk can only be skipped whole, so there each image has a chunk to itself.
    times = TIME[::100] if compression == "NONE" else 100 + np.arange(30)
    images = [(now, "/camera/image", IMAGE, image) for now in times]
    path = write_mcap(tmp_path / "log.mcap", measured + images, compression)
    sizes = []

    def counted(file, size, whole=True):
        sizes.append(size)
        return file.read(size)

    monkeypatch.setattr(mcap_file, "read_sized", counted)
    assert np.array_equal(read_log(path, arm).position, POSITION)
    assert sum(sizes) < path.stat().st_size / 7


@pytest.mark.parametrize(
    "options",
    [
        {"use_chunking": False},
        {"enable_crcs": True},
        {"repeat_channels": False},
        {"compression": "ZSTD"},
    ],
)
def test_every_way_to_write_mcap_reads_the_same(tmp_path, arm, measured, options):
    log = read_log(write_mcap(tmp_path / "log.mcap", measured, **options), arm)
    assert np.array_equal(log.effort, EFFORT)
    assert log.warnings == ()


def test_a_bag_with_only_a_controllers_state(tmp_path, arm):
    messages = [
        (now, "/arm_controller/controller_state", STOCK, controller_state(now, q + 0.01, q))
        for now, q in zip(TIME[:200], POSITION, strict=False)
    ]
    messages += [(50, "/joint_states", STATE, joint_state(50, [0.0], names=["finger"]))]
    log = read_log(write_mcap(tmp_path / "log.mcap", messages), arm)
    assert_allclose(np.c_[log.position, log.target], np.c_[POSITION, POSITION + 0.01][:200])


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("pose", [[0, 0], [0, -1.5], [0, 0, 0]])
def test_a_second_publishers_pose_is_left_out_and_named(tmp_path, arm, measured, every, pose):
    names = ["shoulder", "elbow", "finger"][: len(pose)]
    false = [
        (now + 0.003, "/joint_states", STATE, joint_state(now - 2, pose, names=names))
        for now in TIME[:600:every]
    ]
    path = write_mcap(tmp_path / "log.mcap", measured[:600] + false)
    log = read_log(path, arm)
    assert_allclose(np.c_[log.time, log.position, log.effort], np.c_[TIME, POSITION, EFFORT][:600])
    assert f"{len(false)} message(s) of a second publisher" in log.warnings[0]
    assert read_recording(path).samples == 600


@pytest.mark.parametrize("has_metadata", [True, False])
def test_one_file_of_a_split_bag_means_the_whole_bag_once(tmp_path, arm, measured, has_metadata):
    paths = [tmp_path / "run" / f"run_{part}.mcap" for part in range(2)]
    write_mcap(paths[0], measured[:100])
    write_mcap(paths[1], measured[100:300])
    if has_metadata:
        stated = "{relative_file_paths: [run_0.mcap, run_1.mcap], message_count: 300}"
        (tmp_path / "run/metadata.yaml").write_text(f"rosbag2_bagfile_information: {stated}")
    assert_allclose(read_log(paths[1], arm).time, TIME[:300])
    assert [len(log.time) for log in read_logs(paths, arm)[1]] == [300]
    loose = write_mcap(tmp_path / "run" / "other_1.mcap", measured[:50])
    assert len(read_log(loose, arm).time) == 50


def test_a_full_temporary_folder_is_not_called_damage(tmp_path, arm, measured, monkeypatch):
    def fill_up(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "log.mcap.zstd"
    path.write_bytes(zstd.compress(write_mcap(tmp_path / "plain.mcap", measured).read_bytes()))
    monkeypatch.setattr(bag_files, "_decompress_file", fill_up)
    with pytest.raises(ArmtrimError, match=f"folder {tempfile.gettempdir()} is too full.*TMPDIR"):
        read_log(path, arm)
