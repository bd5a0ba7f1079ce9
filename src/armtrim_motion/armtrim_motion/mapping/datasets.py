"""Depth frames in a bag, paired with their poses as the mapper node would pair them."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, read_bytes, read_text
from armtrim.logs.bag_files import ZSTD, Channel, messages, unpack
from armtrim.logs.decoding import JOINT_STATE, decoded, is_kind
from armtrim.robot.robot import Robot
from armtrim_motion.mapping.cameras import ENCODINGS, Camera, DepthFrame, Rig, frame_of, stamp_of
from armtrim_motion.mapping.tsdf import MAX_DEPTH_M, MAX_PIXELS, MIN_DEPTH_M, in_metres, rigid

_IMAGE, _INFO = "sensor_msgs/msg/Image", "sensor_msgs/msg/CameraInfo"
_POSE, _TF = "geometry_msgs/msg/PoseStamped", "tf2_msgs/msg/TFMessage"


def find_cameras(path: Path) -> list[Camera]:
    """Every depth topic. A pose topic counts if it is the only one in its namespace."""
    depths, poses, met = [], [], set()
    for channel, _, content in messages(path, []):
        if channel.topic not in met:
            met.add(channel.topic)
            if is_kind(channel.kind, _POSE) and "armtrim/" not in channel.topic:
                poses.append(channel.topic)
            elif is_kind(channel.kind, _IMAGE):
                encoding = getattr(_decode(channel, content, _IMAGE), "encoding", "")
                depths += [channel.topic] * (encoding in ENCODINGS and encoding != "mono16")
    if not depths:
        listed = ", ".join(sorted(met)) or "none"
        raise error_at(path, None, f"has no 16UC1 or 32FC1 images; its topics: {listed:.400}")
    cameras = []
    for topic in depths:
        beside = [pose for pose in poses if topic.startswith(pose.rpartition("/")[0] + "/")]
        beside = [pose for pose in beside if len(depths) == 1 or "/" in pose.lstrip("/")]
        pose = beside[0] if len(beside) == 1 else None
        cameras.append(Camera.model_construct(depth=topic, pose=pose))
    return cameras


def root_frame(path: Path) -> str:
    """Of the bag's tf tree."""
    parents, children = set(), set()
    for channel, _, content in messages(path, []):
        if is_kind(channel.kind, _TF):
            for edge in getattr(_decode(channel, content, _TF), "transforms", ()):
                parents.add(frame_of(edge))
                children.add(edge.child_frame_id.lstrip("/"))
    if not (roots := sorted(parents - children)):
        raise error_at(path, None, "has no tf or pose for its cameras: place them with --cameras")
    if len(roots) > 1:
        raise error_at(path, None, f"has several tf roots; name one with --frame: {roots!s:.200}")
    return roots[0]


def bag_shots(
    path: Path,
    cameras: Sequence[Camera],
    robot: Robot | None,
    world: str,
    every: int,
    warnings: list[str],
) -> Iterator[tuple[str, DepthFrame]]:
    """Each with its place, for messages."""
    rig, counts, placed, broken = Rig(cameras, robot, world), Counter[str](), Counter[str](), 0
    routes = _routes(rig, robot)
    for channel, _, content in messages(path, warnings):
        topic = channel.topic.lstrip("/")
        wanted = [route for route in routes.get(topic, ()) if is_kind(channel.kind, route[0])]
        counts[topic] += 1
        if not wanted or (wanted[0][0] == _IMAGE and (counts[topic] - 1) % every):
            continue
        if (message := _decode(channel, content, wanted[0][0])) is None:
            broken += 1
            continue
        try:
            for _, receive in wanted:
                receive(message)
            for feed in rig.feeds:
                while feed.images:
                    topic = feed.camera.depth.lstrip("/")
                    if not (shot := rig.take(feed, newest=False)):
                        break
                    placed[topic] += 1
                    yield f"{path}: {topic} at {shot.time_s:.3f} s", shot
        except InputError as error:
            raise error_at(path, None, f"{topic}: {error}") from None
    warnings += [f"{broken} message(s) could not be decoded."] * bool(broken)
    for feed in rig.feeds:
        topic = feed.camera.depth.lstrip("/")
        if not placed[topic]:
            raise error_at(path, None, f"no image on {topic} can be placed: {feed.lack}")
        if lost := -(-counts[topic] // every) - placed[topic]:
            warnings.append(f"{lost} image(s) on {topic} had no pose at their time.")


def _routes(rig: Rig, robot: Robot | None) -> dict[str, list[tuple[str, Callable[[Any], None]]]]:
    rows: list[tuple[str | None, str, Callable[[Any], None]]] = [
        ("tf", _TF, partial(rig.on_transforms, static=False)),
        ("tf_static", _TF, partial(rig.on_transforms, static=True)),
    ]
    if robot:
        latest: dict[str, float] = {}

        def on_state(message: Any) -> None:
            if set(message.name) & set(robot.joints):
                latest.update(zip(message.name, message.position, strict=False))
                position = np.array([latest.get(joint, np.nan) for joint in robot.joints])
                rig.on_state(stamp_of(message), position)

        rows.append((robot.profile.topics.states, JOINT_STATE, on_state))
    for feed in rig.feeds:
        camera = feed.camera
        rows += [(camera.depth, _IMAGE, feed.images.append), (camera.pose, _POSE, feed.on_pose)]
        rows.append((camera.info_topic, _INFO, feed.on_info))
    routes: dict[str, list] = {}
    for topic, kind, receive in rows:
        if topic:
            routes.setdefault(topic.lstrip("/"), []).append((kind, receive))
    return routes


def _decode(channel: Channel, content: bytes, kind: str) -> Any:
    try:
        plain = unpack(b"zstd", content) if content.startswith(ZSTD) else content
        return decoded(plain, channel.encoding, kind)
    except Exception:  # rosbags lets through whatever a damaged message makes it raise
        return None


# MERGED: Depth frames in a folder, laid out as 7-Scenes and many fusion tools have them.

INTRINSICS = "camera-intrinsics.txt"
_MAX_IMAGE_BYTES = 8 * MAX_PIXELS + MEGABYTE


def depth_files(folder: Path) -> list[Path]:
    found = [*folder.glob("[!.]*.depth.png"), *folder.glob("[!.]*.depth.npy")]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))


def folder_frames(
    folder: Path, every: int, unit_m: float, warnings: list[str]
) -> Iterator[tuple[str, DepthFrame]]:
    """Each with its place, for messages. `unit_m` is that of the PNG files."""
    intrinsics = _matrix(folder / INTRINSICS, 3)
    if (spare := len([*folder.glob("[!.]*.pose.txt")]) - len(paths := depth_files(folder))) > 0:
        warnings.append(f"{spare} pose(s) have no image.")
    for path in paths[::every]:
        pose_file = path.with_name(f"{path.name[: -len('.depth.png')]}.pose.txt")
        pose = _matrix(pose_file, 4)
        try:
            rigid("pose", pose)
        except InputError as error:
            raise error_at(pose_file, None, str(error)) from None
        yield str(path), DepthFrame(_image(path, unit_m), intrinsics, pose)


def _matrix(path: Path, size: int) -> Array:
    rows = []
    for line, text in enumerate(read_text(path, MEGABYTE).splitlines(), 1):
        if words := re.findall(r"[^\s,;]+", text.partition("#")[0]):
            try:
                rows.append(np.array(words, float).reshape(size))
            except ValueError:
                raise error_at(path, line, f"should hold {size} numbers: {text!r:.80}") from None
    if len(rows) != size:
        raise error_at(path, None, f"has {len(rows)} rows; expected a {size} x {size} matrix")
    return np.array(rows)


def _image(path: Path, unit_m: float) -> Array:
    content = io.BytesIO(read_bytes(path, _MAX_IMAGE_BYTES))
    try:
        if path.suffix == ".npy":
            return np.lib.format.read_array(content)
        image = Image.open(content, formats=["PNG"])
        sound = image.mode.startswith("I") and image.width * image.height <= MAX_PIXELS
        counts = np.asarray(image) if sound else None
    except Exception:  # Pillow and NumPy let through whatever the damage makes them raise
        raise error_at(path, None, "cannot be read as a depth image") from None
    if counts is None:
        raise error_at(path, None, f"is not a 16-bit grey image of up to {MAX_PIXELS} pixels")
    depth_m = in_metres(counts, unit_m)
    readings = depth_m[::4, ::4][depth_m[::4, ::4] > 0]
    if len(readings) and not MIN_DEPTH_M <= (median := np.median(readings)) <= MAX_DEPTH_M:
        cause = f"has a median depth of {median:.4g} m, at {unit_m:g} m a count: set --depth-unit"
        raise error_at(path, None, cause)
    return depth_m
