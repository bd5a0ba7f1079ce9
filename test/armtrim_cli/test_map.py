"""`armtrim map`, on folders and bags written without any of armtrim's code."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from armtrim import InputError, load_robot
from armtrim_bench import map as benchmark
from armtrim_cli.commands.map import run_map
from armtrim_motion import DistanceMap
from armtrim_motion.mapping.cameras import Camera, Rig
from depth_support import (
    INTRINSICS,
    Ball,
    Box,
    arm_as_balls,
    depth_of,
    looking,
    mounted,
    write_cameras,
)
from motion_support import LEFT, RIGHT, WALL, Judge, write_sphere_arm
from page_support import HOSTILE, page_text, rename
from support import armtrim

BALL = Ball((0.1, 0, 0), 0.2)
POSES = [looking(eye) for eye in (*1.2 * np.eye(3), *-1.2 * np.eye(3))]
STORE = get_typestore(Stores.ROS2_JAZZY)


def build(source, out, cameras=None, robot=None):
    shadow_m = None if robot else 0.0
    run_map(
        source,
        out,
        shadow=shadow_m,
        cameras=cameras,
        robot_name=robot,
        no_report=True,
        as_json=True,
    )
    return DistanceMap.load(out)


def assert_ball(world):
    points = np.random.default_rng(0).uniform(-0.4, 0.4, (500, 3))
    assert np.abs(world.distance(points) - BALL.distance(points)).max() < 0.02


@pytest.fixture
def frames(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    np.savetxt(folder / "camera-intrinsics.txt", INTRINSICS)
    for k, pose in enumerate(POSES):
        np.savetxt(folder / f"{k}.pose.txt", pose, delimiter=", "[k % 2])
        if k:
            counts = np.round(1000 * depth_of([BALL], pose)).astype(np.uint16)
            Image.fromarray(counts).save(folder / f"{k}.depth.png")
    np.save(folder / "0.depth.npy", depth_of([BALL], POSES[0]))
    return folder


class Bag(Writer):
    def put(self, topic, message):
        known = [it for it in self.connections if it.topic == topic]
        kind = message.__msgtype__
        link = known[0] if known else self.add_connection(topic, kind, typestore=STORE)
        self.count = getattr(self, "count", 0) + 1
        self.write(link, self.count, STORE.serialize_cdr(message, kind))

    def image(self, folder, time, depth, encoding="16UC1", distortion=0.0):
        head, (height, width) = header(time, "lens"), depth.shape
        values = np.round(1000 * depth).astype("<u2")
        if encoding == "32FC1":  # big-endian, and with padded rows
            values = np.pad(np.where(depth, depth, np.nan), ((0, 0), (0, 2))).astype(">f4")
        layout = (encoding, encoding == "32FC1", values[0].nbytes, values.ravel().view(np.uint8))
        lens = (np.r_[distortion, np.zeros(4)], INTRINSICS.ravel(), np.zeros(9), np.zeros(12))
        rest = (0, 0, new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False))
        info = new("sensor_msgs/CameraInfo", head, height, width, "plumb_bob", *lens, *rest)
        self.put(f"{folder}/image", new("sensor_msgs/Image", head, height, width, *layout))
        self.put(f"{folder}/camera_info", info)

    def transform(self, topic, time, parent, child, pose):
        link = new("geometry_msgs/Transform", *parts(pose, "Vector3"))
        edge = new("geometry_msgs/TransformStamped", header(time, parent), child, link)
        self.put(topic, new("tf2_msgs/TFMessage", [edge]))


def new(kind, *fields):
    return STORE.types[kind.replace("/", "/msg/")](*fields)


def header(time, frame):
    stamp = new("builtin_interfaces/Time", int(time), round(time % 1 * 1e9))
    return new("std_msgs/Header", stamp, frame)


def parts(pose, kind):
    turn = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return new(f"geometry_msgs/{kind}", *pose[:3, 3]), new("geometry_msgs/Quaternion", *turn)


def test_a_folder_becomes_a_map_and_a_report(frames, tmp_path):
    frames = frames.rename(frames.with_name("<img src=x>"))
    result = json.loads(armtrim("map", frames, "--out", tmp_path / "m.npz", "--json").stdout)
    assert result["frames"] == 6
    assert frames.name in page_text(tmp_path / "m.html", plots=2)
    assert_ball(build(frames, tmp_path / "bare.npz"))
    assert DistanceMap.load(tmp_path / "m.npz").shadow_m == np.inf


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("2.pose.txt", lambda path: np.savetxt(path, 2 * POSES[2]), "not a rigid"),
        ("2.pose.txt", lambda path: path.write_text("1 0 0 0\n0 one 0 0"), "2: should hold 4"),
        ("2.pose.txt", lambda path: path.unlink(), "cannot be read"),
        ("2.depth.png", lambda path: path.write_bytes(path.read_bytes()[:99]), "cannot be read"),
        ("2.depth.png", lambda path: Image.new("RGB", (160, 120)).save(path), "16-bit"),
        ("0.depth.npy", lambda path: np.save(path, 1000 * np.load(path)), "millimetres"),
        ("0.depth.npy", lambda path: np.save(path, np.nan * np.load(path)), "NaN"),
    ],
)
def test_a_bad_file_is_named(frames, tmp_path, name, spoil, message):
    spoil(frames / name)
    with pytest.raises(InputError, match=f"{name}:.*{message}"):
        build(frames, tmp_path / "m.npz")
    assert not (tmp_path / "m.npz").exists()


@pytest.mark.parametrize("placing", ["tf", "pose"])
def test_a_bags_poses_are_interpolated_to_its_images(tmp_path, placing, capsys):
    offset = looking((0.1, 0.2, 0.3))
    with Bag(tmp_path / "bag", version=8) as bag:
        bag.transform("/tf_static", 0, "head", "lens", offset)
        for k, pose in enumerate(POSES, 1):
            bag.image("/cam", k, depth_of([BALL], pose), ("16UC1", "32FC1")[k % 2])
            for time, shift_m in ((k - 0.02, -0.1), (k + 0.06, 0.3)):
                moved = pose + np.outer((shift_m, 0, 0, 0), (0, 0, 0, 1))
                if placing == "tf":
                    bag.transform("/tf", time, "room", "head", moved @ np.linalg.inv(offset))
                else:
                    place = new("geometry_msgs/Pose", *parts(moved, "Point"))
                    bag.put("/pose", new("geometry_msgs/PoseStamped", header(time, "room"), place))
        bag.image("/cam", 9, depth_of([Ball((0, 0, 0), 0.4)], POSES[0]))
    assert_ball(build(tmp_path / "bag", tmp_path / "m.npz"))
    assert "1 image(s) on cam/image had no pose" in capsys.readouterr().out


def test_a_pose_in_world_counts_where_tf_puts_the_robot(tmp_path):
    robot = load_robot(write_sphere_arm(tmp_path))
    rig, base = Rig([Camera(depth="depth", pose="pose")], robot), looking((1, 2, 3))
    feed, image = rig.feeds[0], SimpleNamespace(header=header(1, "lens"))
    place, feed.info = new("geometry_msgs/Pose", *parts(POSES[0], "Point")), "some"
    feed.on_pose(new("geometry_msgs/PoseStamped", header(1, "world"), place))
    rig.on_state(1.0, np.array(LEFT))
    assert_allclose(rig.locate_camera(feed, image)[0], POSES[0], atol=1e-9)
    rig.transforms.add("world", rig.world, base, None)
    assert_allclose(base @ rig.locate_camera(feed, image)[0], POSES[0], atol=1e-9)


def test_a_bag_that_cannot_be_used_says_why(tmp_path):
    with Bag(tmp_path / "bag", version=8) as bag:
        bag.image("/cam", 1, depth_of([BALL], POSES[0]), distortion=0.5)
    attempts = {
        "no tf or pose": None,
        "cam/image: its lens distorts": mounted("/cam/image", POSES[0]),
        "no image has come": mounted("/other/image", POSES[0]),
        r"cameras.yaml:2: 'link' needs": {"depth": "/cam/image", "link": "tool0"},
    }
    for message, camera in attempts.items():
        cameras = camera and write_cameras(tmp_path, camera)
        with pytest.raises(InputError, match=message):
            build(tmp_path / "bag", tmp_path / "m.npz", cameras=cameras)


def test_a_wrist_camera_maps_a_wall_but_not_its_arm_and_a_plan_avoids_it(tmp_path):
    rename(urdf := write_sphere_arm(tmp_path), "elbow_joint")
    judge, above = Judge(urdf, boxes=[WALL]), looking((0.6, 0, 2.2), (0.6, 0, 0))
    on_wrist = np.linalg.inv(judge.pose(LEFT)) @ looking((0.5, -0.7, 0.4), WALL["pose"])
    names, solids = list(judge.model.names)[1:], [Box(WALL["pose"], WALL["sides_m"])]
    with Bag(tmp_path / "bag", version=8) as bag:
        for time, position in ((0.9, np.subtract(LEFT, 0.1)), (1.1, np.add(LEFT, 0.1))):
            fields = (names, position, np.zeros(0), np.zeros(0))
            bag.put("/joint_states", new("sensor_msgs/JointState", header(time, ""), *fields))
        arm = arm_as_balls(judge, np.array(LEFT))
        bag.image("/top", 1, depth_of(arm, above))
        bag.image("/wrist", 1, depth_of(solids + arm, judge.pose(LEFT) @ on_wrist))
    listed = mounted("/top/image", above), mounted("/wrist/image", on_wrist, link="tool0")
    cameras, out = write_cameras(tmp_path, *listed, shadow_m=0.1), tmp_path / "m.npz"
    world = build(tmp_path / "bag", out, cameras=cameras, robot=str(urdf))
    assert world.distance([0.65, -0.12, 0.3]) == pytest.approx(0.1, abs=0.02)
    centres = np.array([ball.centre for ball in arm])
    assert world.distance(centres).min() > solids[0].distance(centres).min() - 0.03 > 0.1
    (tmp_path / "request.yaml").write_text(
        f"start_state: {{joint_state: {{name: {json.dumps(names)}, position: {LEFT}}}}}\n"
        f"goal_constraints: [{{joint_constraints: [{{joint_name: {names[0]}, "
        f"position: {RIGHT[0]}}}, {{joint_name: {names[1]}, position: {RIGHT[1]}}}]}}]\n"
    )
    files = ("--request", tmp_path / "request.yaml", "--out", tmp_path / "motion.csv")
    armtrim("plan", "--robot", urdf, "--map", out, *files)
    motion = np.loadtxt(tmp_path / "motion.csv", delimiter=",", skiprows=1)
    assert judge.clearance(motion[:, 1 : 1 + len(names)]) > 0
    assert HOSTILE in page_text(tmp_path / "motion.html", plots=2)


def test_the_benchmark_names_what_it_lacks(frames, monkeypatch):
    frames.rename(frames.with_name("depth"))
    monkeypatch.setenv("ARMTRIM_DATA", str(frames.parent))
    small = {"VOXEL_M": 0.05, "FINE_M": 0.02, "STREAM_FRAMES": 20, "TIMED_FRAMES": 1}
    for name, value in small.items():
        monkeypatch.setattr(benchmark, name, value)
    monkeypatch.setattr(benchmark, "install_command", lambda _: "pip install open3d")
    result = benchmark.measure()
    assert "pip install open3d" in result["method"]
    assert "speed" not in result["ratios"]
    assert result["ratios"]["path_free"] == 1
    assert 0 < result["ratios"]["frames_to_fade"] < 10
