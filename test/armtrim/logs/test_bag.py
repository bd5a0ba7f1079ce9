import contextlib
import shutil
import sqlite3

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from armtrim import InputError, load_robot
from armtrim.logs.bag_files import messages
from armtrim.logs.read import read_log, read_recording
from armtrim.logs.repair import repair

KIND = "sensor_msgs/msg/JointState"
TIME = 50 + np.arange(2000) / 100
POSITION = np.sin(TIME[:, None] + [0, 1])
JOINTS = ["shoulder", "elbow"]
FORMS = ["MCAP", "SQLITE3", "MCAP STORAGE", "MCAP FILE", "SQLITE3 FILE", "SQLITE3 MESSAGE"]
FORMS += ["ROS1", "ROS1 BZ2", "ROS1 LZ4"]


def states(stamps=TIME, rows=slice(None), topic="/joint_states", **fields):
    """(topic, receive time, stamp, fields) for each row."""
    made = [
        (topic, now, stamp, {"name": JOINTS, "position": q, "effort": 3 * q, **fields})
        for now, stamp, q in zip(TIME, stamps, POSITION, strict=True)
    ]
    return made[rows]


def write_bag(path, rows, form="MCAP", frame=""):
    storage, *packing = form.split()
    old = storage == "ROS1"
    store = get_typestore(Stores.ROS1_NOETIC if old else Stores.ROS2_JAZZY)
    if old:
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        writer.chunk_threshold = 20_000
        for name in packing:
            writer.set_compression(writer.CompressionFormat[name])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        for name in packing:
            writer.set_compression(rosbag2.CompressionMode[name], rosbag2.CompressionFormat.ZSTD)
    types, serialize = store.types, store.serialize_ros1 if old else store.serialize_cdr
    with writer:
        topics = {k: writer.add_connection(k, KIND, typestore=store) for k in {r[0] for r in rows}}
        for topic, now, stamp, fields in sorted(rows, key=lambda row: row[1]):
            moment = types["builtin_interfaces/msg/Time"](*divmod(round(stamp * 1e9), 10**9))
            header = types["std_msgs/msg/Header"](*[0] * old, moment, frame)
            values = (
                np.array(fields.get(k, []), float) for k in ("position", "velocity", "effort")
            )
            message = types[KIND](header, fields["name"], *values)
            writer.write(topics[topic], round(now * 1e9), serialize(message, KIND))
    return path


def files_of(bag):
    return [bag] if bag.is_file() else sorted(bag.iterdir())


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    return {form: write_bag(tmp_path_factory.mktemp("b") / "bag", states(), form) for form in FORMS}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(bags, arm, form):
    log = read_log(bags[form], arm)
    assert_allclose(np.c_[log.time, log.position, log.effort], np.c_[TIME, POSITION, 3 * POSITION])
    assert (log.velocity, log.target, log.simulated) == (None, None, False)
    assert [warning for warning in log.warnings if "velocity" not in warning] == []


@pytest.mark.parametrize("form", FORMS)
def test_a_bag_cut_short_gives_its_start_and_stays_untouched(bags, arm, tmp_path, form):
    for file in files_of(bags[form]):
        if file.name != "metadata.yaml":
            content = file.read_bytes()[: file.stat().st_size * 3 // 4]
            (tmp_path / file.name).write_bytes(content)
    log = read_log(tmp_path, arm)
    assert 500 < len(log.time) <= 2000
    assert np.array_equal(log.position, POSITION[: len(log.time)])
    assert any("cut short" in warning for warning in log.warnings)
    assert ("metadata.yaml is missing" in log.warnings[0]) == ("ROS1" not in form)
    assert [file.read_bytes() for file in files_of(tmp_path)] == [content]


@pytest.mark.parametrize("form", ["MCAP", "ROS1"])
def test_a_message_that_a_power_cut_half_zeroed_is_not_believed(bags, arm, tmp_path, form):
    content = (original := files_of(bags[form])[0]).read_bytes()
    end = content.index((3 * POSITION[1000]).tobytes()) + 4
    (path := tmp_path / original.name).write_bytes(content[:end].ljust(len(content), b"\0"))
    log = read_log(path, arm)
    assert np.array_equal(log.effort, 3 * POSITION[:1000])
    assert "cut short or damaged" in log.warnings[0]


def test_a_topic_that_was_idle_throughout_is_refused(arm, tmp_path):
    rows = states(rows=slice(9), topic="/armtrim/command")
    with pytest.raises(InputError, match="armtrim was idle"):
        read_log(write_bag(tmp_path / "bag", rows, frame="idle"), arm, topic="armtrim/command")


def test_messages_in_a_killed_recorders_journal_are_read(bags, arm, tmp_path):
    live = shutil.copytree(bags["SQLITE3"], tmp_path / "live")
    with contextlib.closing(sqlite3.connect(live / "bag.db3")) as database:
        late = database.execute("SELECT * FROM messages WHERE id > 1900").fetchall()
        database.executescript("DELETE FROM messages WHERE id > 1900; PRAGMA journal_mode = WAL")
        with database:
            database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        left = shutil.copytree(live, tmp_path / "left")
    before = [file.read_bytes() for file in files_of(left)]
    assert len(read_log(left, arm).time) == 2000
    assert [file.read_bytes() for file in files_of(left)] == before


@given(st.sampled_from(FORMS), st.floats(0, 1), st.binary(min_size=1, max_size=12))
def test_a_corrupt_bag_is_read_or_refused(bags, arm, tmp_path_factory, form, where, noise):
    original = files_of(bags[form])[0]
    content = bytearray(original.read_bytes())
    start = int(where**4 * len(content))
    content[start : start + len(noise)] = noise
    (path := tmp_path_factory.getbasetemp() / original.name).write_bytes(content)
    with contextlib.suppress(InputError):
        assert np.isfinite(read_log(path, arm).position).all()


def test_split_files_are_read_in_number_order_and_a_lost_one_is_named(arm, tmp_path):
    for k in (0, 2, 10):
        part = write_bag(tmp_path / f"bag_{k}", states(rows=slice(100 * k, 100 * k + 100)))
        (part / f"bag_{k}.mcap").rename(tmp_path / f"bag_{k}.mcap")
    stated = {"relative_file_paths": [f"bag_{k}.mcap" for k in (0, 1, 2, 10)], "message_count": 400}
    (tmp_path / "metadata.yaml").write_text(yaml.dump({"rosbag2_bagfile_information": stated}))
    log = read_log(tmp_path, arm)
    assert_allclose(log.time, TIME[np.r_[:100, 200:300, 1000:1100]])
    assert "missing: bag_1.mcap" in log.warnings[0]
    assert "100 of the 400 messages" in log.warnings[1]


@pytest.mark.parametrize(
    ("stamps", "fault"),
    [(0 * TIME, "are zero"), (np.floor(TIME), "repeat"), (TIME[::-1], "run backwards")],
)
def test_bad_stamps_fall_back_to_the_receive_time(arm, tmp_path, stamps, fault):
    log = read_log(write_bag(tmp_path / "bag", states(stamps)), arm)
    assert_allclose(log.time, TIME)
    assert fault in log.warnings[0]


def test_joints_go_by_name_shuffled_beside_a_gripper_or_apart(arm, tmp_path):
    def only(names, order, rows):
        return [(k, a, b, {"name": names, "position": f["position"][order]}) for k, a, b, f in rows]

    rows = states(rows=slice(0, None, 2)) + states(name=["grip"], position=[9], effort=[])
    rows += only(["elbow", "grip", "shoulder"], [1, 0, 0], states(rows=slice(1, None, 2)))
    assert_allclose(read_log(write_bag(tmp_path / "mixed", rows), arm).position, POSITION)
    rows = only(["elbow"], [1], states()) + only(["shoulder"], [0], states())
    assert_allclose(read_log(write_bag(tmp_path / "apart", rows), arm).position, POSITION)
    with pytest.raises(InputError, match="has no joint 'elbow'; did you mean 'elbo'"):
        read_log(write_bag(tmp_path / "wrong", states(name=["shoulder", "elbo"])), arm)


@pytest.mark.parametrize("field", ["effort", "position"])
def test_reference_and_command_join_the_states_of_their_own_arm(arm, tmp_path, field):
    later, sent = slice(1000, None), {"position": [], "effort": [], field: [7, 8]}
    rows = states(topic="/left/joint_states") + states(topic="/right/armtrim/reference")
    rows += states(rows=later, topic="/left/armtrim/reference", position=[1, 2])
    rows += states(rows=later, topic="/left/armtrim/command", **sent)
    log = read_log(write_bag(tmp_path / "bag", rows, frame="armtrim_sim"), arm)
    assert log.simulated
    assert (log.target[later] == [1, 2]).all()
    assert (log.command[later] == [7, 8]).all()
    assert np.flatnonzero(log.followed)[0] == pytest.approx(1000, abs=6)


def test_the_converted_bag_is_the_csv(data):
    robot = load_robot(data / "arms" / "ur10e" / "robot.urdf")
    bag, csv = (read_log(data / k, robot) for k in ("bags/ur10e_converted", "arms/ur10e/test.csv"))
    assert_allclose(bag.time - bag.time[0], csv.time, atol=1e-6)
    assert_allclose(np.c_[bag.position, bag.effort], np.c_[csv.position, csv.effort], atol=1e-9)


def test_real_bags_give_the_messages_that_their_metadata_counts(data):
    found = sorted((data / "bags").rglob("metadata.yaml"))
    assert len(found) > 10
    for metadata in found:
        warnings = []
        count = sum(1 for _ in messages(metadata.parent, warnings))
        stated = yaml.safe_load(metadata.read_text())["rosbag2_bagfile_information"]
        assert (count, warnings) == (stated["message_count"], []), metadata
        if "rosbag2" in metadata.parts:
            with pytest.raises(InputError, match=r"has no sensor_msgs|holds no messages"):
                read_recording(metadata.parent)


def test_a_real_bags_unnamed_joints_and_gap_are_reported(data):
    bag = data / "bags" / "servo_arm" / "ros2bag_static_ats_inverror"
    measured = read_recording(bag)
    assert (measured.topic, measured.samples, len(measured.joints)) == ("/servo/out/state", 2151, 3)
    repair(sent := read_recording(bag, topic="servo/in/references/joint_references"))
    assert any("the longest lasts 20 s" in warning for warning in sent.warnings)
    with pytest.raises(InputError, match="did you mean '/servo/out/state'"):
        read_recording(bag, topic="/servo/out/stat")


def test_another_arms_reference_is_not_taken(arm, tmp_path):
    rows = [
        row
        for topic in ("/left/joint_states", "/right/joint_states", "/right/armtrim/reference")
        for row in states(rows=slice(100), topic=topic)
    ]
    bag = write_bag(tmp_path / "bag", rows)
    assert read_log(bag, arm, topic="/left/joint_states").target is None
    assert read_log(bag, arm, topic="/right/joint_states").target is not None


def test_a_joint_whose_own_messages_stop_is_named(arm, tmp_path):
    rows = states(rows=slice(400), name=["shoulder"], position=[1], effort=[])
    rows += states(rows=slice(200), name=["elbow"], position=[1], effort=[])
    log = read_log(write_bag(tmp_path / "bag", rows), arm)
    assert "elbow cover only 51%" in log.warnings[0]


@pytest.mark.parametrize("form", ["ROS1 BZ2", "ROS1 LZ4"])
def test_a_corrupt_ros1_chunk_costs_only_itself(bags, arm, tmp_path, form):
    content = bytearray(bags[form].read_bytes())
    magic = b"BZh" if "BZ2" in form else b'\x04"M\x18'
    content[content.index(magic, len(content) // 3)] = 0
    (tmp_path / "a.bag").write_bytes(content)
    log = read_log(tmp_path / "a.bag", arm)
    assert len(log.time) > 1700
    assert "1 chunk(s) are corrupt" in log.warnings[0]
