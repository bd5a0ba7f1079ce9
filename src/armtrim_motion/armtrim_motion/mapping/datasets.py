"""Reads recorded depth frames, from a bag or from a folder.

A bag's images are paired with their poses as the mapper node would pair them. A folder is laid out
as 7-Scenes and many fusion tools have it.
"""

import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, read_bytes, read_text
from armtrim.logs.bag_files import messages
from armtrim.logs.bag_records import ZSTD, Channel, unpack
from armtrim.logs.decoding import JOINT_STATE, decoded, is_kind
from armtrim.robot.robot import Robot
from armtrim_motion.mapping.cameras import Camera, DepthFrame, Rig
from armtrim_motion.mapping.messages import read_frame_id, read_stamp
from armtrim_motion.mapping.tsdf import (
    MAX_DEPTH_M,
    MAX_PIXELS,
    MIN_DEPTH_M,
    checked_pose,
    in_metres,
)

INTRINSICS = "camera-intrinsics.txt"
_MAX_IMAGE_BYTES = 8 * MAX_PIXELS + MEGABYTE

_IMAGE = "sensor_msgs/msg/Image"
_INFO = "sensor_msgs/msg/CameraInfo"
_POSE = "geometry_msgs/msg/PoseStamped"
_TF = "tf2_msgs/msg/TFMessage"


class _Subscriber(NamedTuple):
    """The type of the messages that are wanted from a bag's topic, and what takes them."""

    kind: str
    callback: Callable[[Any], None]


def find_cameras(path: Path) -> list[Camera]:
    """Return a camera for each depth topic in a bag.

    A camera gets a pose topic if that is the only one in its namespace. With several cameras, a
    pose topic in the root namespace belongs to none.
    """
    topics = set()
    depth_topics = []
    pose_topics = []
    for channel, _, content in messages(path, []):
        if channel.topic in topics:
            continue
        topics.add(channel.topic)
        if is_kind(channel.kind, _POSE) and "armtrim/" not in channel.topic:
            pose_topics.append(channel.topic)
        elif is_kind(channel.kind, _IMAGE):
            image = _decode(channel, content, _IMAGE)
            if image is not None and image.encoding in ("16UC1", "32FC1"):
                depth_topics.append(channel.topic)
    if not depth_topics:
        listed = ", ".join(sorted(topics)) or "none"
        raise error_at(path, None, f"has no 16UC1 or 32FC1 images; its topics: {listed:.400}")
    if len(depth_topics) > 1:
        pose_topics = [topic for topic in pose_topics if "/" in topic.lstrip("/")]

    cameras = []
    for depth in depth_topics:
        beside = [pose for pose in pose_topics if depth.startswith(pose.rpartition("/")[0] + "/")]
        pose = beside[0] if len(beside) == 1 else None
        cameras.append(Camera.model_construct(depth=depth, pose=pose))
    return cameras


def root_frame(path: Path) -> str:
    """Return the root of a bag's tf tree, of which there must be exactly one."""
    parents = set()
    children = set()
    for channel, _, content in messages(path, []):
        message = _decode(channel, content, _TF) if is_kind(channel.kind, _TF) else None
        if message is not None:
            for edge in message.transforms:
                parents.add(read_frame_id(edge))
                children.add(edge.child_frame_id.lstrip("/"))
    roots = sorted(parents - children)
    if not roots:
        raise error_at(path, None, "has no tf or pose for its cameras: place them with --cameras")
    if len(roots) > 1:
        raise error_at(path, None, f"has several tf roots; name one with --frame: {roots!s:.200}")
    return roots[0]


def bag_frames(
    path: Path,
    cameras: Sequence[Camera],
    robot: Robot | None,
    world: str,
    every: int,
    warnings: list[str],
) -> Iterator[tuple[str, DepthFrame]]:
    """Yield every `every`th frame of each camera in a bag, after its location for messages."""
    rig = Rig(cameras, robot, world)
    subscribers = _subscribers(rig, robot)
    received = Counter[str]()
    placed = Counter[str]()
    undecodable = 0
    for channel, _, content in messages(path, warnings):
        topic = channel.topic.lstrip("/")
        received[topic] += 1
        matching = [each for each in subscribers[topic] if is_kind(channel.kind, each.kind)]
        if not matching:
            continue
        kind = matching[0].kind
        if kind == _IMAGE and (received[topic] - 1) % every:
            continue
        message = _decode(channel, content, kind)
        if message is None:
            undecodable += 1
            continue
        try:
            for subscriber in matching:
                subscriber.callback(message)
        except InputError as error:
            raise error_at(path, None, f"{topic}: {error}") from None
        for depth_topic, frame in _ready_frames(path, rig):
            placed[depth_topic] += 1
            yield f"{path}: {depth_topic} at {frame.time_s:.3f} s", frame

    if undecodable:
        warnings.append(f"{undecodable} message(s) could not be decoded.")
    for feed in rig.feeds:
        topic = feed.camera.depth.lstrip("/")
        if not placed[topic]:
            raise error_at(path, None, f"no image on {topic} can be placed: {feed.status}")
        lost = math.ceil(received[topic] / every) - placed[topic]
        if lost:
            warnings.append(f"{lost} image(s) on {topic} had no pose at their time.")


def _ready_frames(path: Path, rig: Rig) -> Iterator[tuple[str, DepthFrame]]:
    """Yield the topic and the frame of each waiting image whose pose is now known."""
    for feed in rig.feeds:
        topic = feed.camera.depth.lstrip("/")
        while feed.images:
            try:
                frame = rig.take_frame(feed, newest=False)
            except InputError as error:
                raise error_at(path, None, f"{topic}: {error}") from None
            if frame is None:
                break
            yield topic, frame


def _subscribers(rig: Rig, robot: Robot | None) -> defaultdict[str, list[_Subscriber]]:
    """Return what the rig takes from each topic, by the topic's name without a leading slash."""
    subscribers = defaultdict(list)

    def subscribe(topic: str, kind: str, callback: Callable[[Any], None]) -> None:
        subscribers[topic.lstrip("/")].append(_Subscriber(kind, callback))

    subscribe("tf", _TF, partial(rig.on_transforms, static=False))
    subscribe("tf_static", _TF, partial(rig.on_transforms, static=True))
    if robot:
        latest: dict[str, float] = {}  # The joints may be spread over several messages.

        def on_state(message: Any) -> None:
            if set(message.name) & set(robot.joints):
                latest.update(zip(message.name, message.position, strict=False))
                position = np.array([latest.get(joint, np.nan) for joint in robot.joints])
                rig.on_state(read_stamp(message), position)

        subscribe(robot.profile.topics.states, JOINT_STATE, on_state)
    for feed in rig.feeds:
        subscribe(feed.camera.depth, _IMAGE, feed.images.append)
        if feed.camera.pose:
            subscribe(feed.camera.pose, _POSE, feed.on_pose)
        subscribe(feed.camera.info_topic, _INFO, feed.on_info)
    return subscribers


def _decode(channel: Channel, content: bytes, kind: str) -> Any:
    """Return the message, or None if it is damaged."""
    try:
        plain = unpack(b"zstd", content) if content.startswith(ZSTD) else content
        return decoded(plain, channel.encoding, kind)
    except Exception:  # rosbags lets through whatever a damaged message makes it raise.
        return None


def depth_files(folder: Path) -> list[Path]:
    """Return a folder's depth images, in the order of the numbers in their names."""

    def padded_name(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)

    paths = [*folder.glob("[!.]*.depth.png"), *folder.glob("[!.]*.depth.npy")]
    return sorted(paths, key=padded_name)


def folder_frames(
    folder: Path, every: int, unit_m: float, warnings: list[str]
) -> Iterator[tuple[str, DepthFrame]]:
    """Yield the path and the frame of every `every`th image. `unit_m` is that of PNG files."""
    intrinsics = _read_matrix(folder / INTRINSICS, 3)
    paths = depth_files(folder)
    unused_poses = len(list(folder.glob("[!.]*.pose.txt"))) - len(paths)
    if unused_poses > 0:
        warnings.append(f"{unused_poses} pose(s) have no image.")
    for path in paths[::every]:
        pose_file = path.with_name(path.stem.removesuffix(".depth") + ".pose.txt")
        pose = _read_matrix(pose_file, 4)
        try:
            checked_pose("pose", pose)
        except InputError as error:
            raise error_at(pose_file, None, str(error)) from None
        yield str(path), DepthFrame(_read_image(path, unit_m), intrinsics, pose)


def _read_matrix(path: Path, size: int) -> Array:
    rows = []
    for line, text in enumerate(read_text(path, MEGABYTE).splitlines(), 1):
        words = re.findall(r"[^\s,;]+", text.partition("#")[0])
        if not words:
            continue
        try:
            rows.append(np.array(words, float).reshape(size))
        except ValueError:
            raise error_at(path, line, f"should hold {size} numbers: {text!r:.80}") from None
    if len(rows) != size:
        raise error_at(path, None, f"has {len(rows)} rows; expected a {size} x {size} matrix")
    return np.array(rows)


def _read_image(path: Path, unit_m: float) -> Array:
    content = io.BytesIO(read_bytes(path, _MAX_IMAGE_BYTES))
    try:
        if path.suffix == ".npy":
            return np.lib.format.read_array(content)
        image = Image.open(content, formats=["PNG"])
        is_depth = image.mode.startswith("I") and image.width * image.height <= MAX_PIXELS
        counts = np.asarray(image) if is_depth else None
    except Exception:  # Pillow and NumPy let through whatever the damage makes them raise.
        raise error_at(path, None, "cannot be read as a depth image") from None
    if counts is None:
        raise error_at(path, None, f"is not a 16-bit grey image of up to {MAX_PIXELS} pixels")

    depth_m = in_metres(counts, unit_m)
    sample = depth_m[::4, ::4]
    readings = sample[sample > 0]
    if len(readings):
        median = np.median(readings)
        if not MIN_DEPTH_M <= median <= MAX_DEPTH_M:
            cause = f"has a median depth of {median:.4g} m, at {unit_m:g} m a count"
            raise error_at(path, None, f"{cause}: set --depth-unit")
    return depth_m
