"""The file that lists an arm's cameras, and says how their map is kept."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.robot.profile import NonNegative, Number, Positive, RosName, Section, Share, Vector
from armtrim.robot.profile_file import read_document
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.shapes import link_poses, pose_from
from armtrim_motion.mapping.grid import grid_of
from armtrim_motion.mapping.tf_buffer import Timeline, Transforms, UnknownError, between_poses
from armtrim_motion.mapping.tsdf import in_metres

MAX_CAMERAS = 8  # as many looks as free space outlasts, at the default view decay


class Camera(Section):
    """With neither `position` nor `pose`, it stands at its images' frame."""

    depth: RosName
    info: RosName | None = None
    link: str | None = None  # that carries it
    position: Vector | None = None  # of the optical frame, in that link's
    orientation: tuple[Number, Number, Number, Number] | None = None
    pose: RosName | None = None  # a topic
    infinity_clears: bool = False

    @property
    def rectified(self) -> bool:
        return any(word.startswith("rect") for word in self.depth.replace("/", "_").split("_"))

    @property
    def info_topic(self) -> str:
        folder, slash, _ = self.depth.rpartition("/")
        return self.info or f"{folder}{slash}camera_info"


class Workspace(Section):
    lower: Vector
    upper: Vector


class Config(Section):
    format: Literal[1] = 1
    cameras: Annotated[tuple[Camera, ...], Field(min_length=1, max_length=MAX_CAMERAS)]
    workspace: Workspace | None = None
    voxel_m: Positive = 0.02
    field_m: Positive | None = None
    rate_hz: Annotated[Number, Field(ge=1, le=100)] = 10.0
    view_decay: Share = 0.5
    half_life_s: Annotated[Number, Field(ge=0.25)] | None = None  # so surfaces outlast a map
    shadow_m: NonNegative = 0.5
    mask_margin_m: Share = 0.03


def read_config(path: Path, robot: Robot | None) -> Config:
    config, source = read_document(path, Config, "list of cameras", "cameras: [{depth: topic}]")
    links = [link.name for link in robot.links] if robot else []
    for number, camera in enumerate(config.cameras):
        if fault := _fault(camera, links):
            raise source.error(["cameras", number], fault)
        if camera.depth in [other.depth for other in config.cameras[:number]]:
            raise source.error(["cameras", number], f"'{camera.depth}' appears twice")
    box = config.workspace or Workspace(lower=(0, 0, 0), upper=(1e-3, 1e-3, 1e-3))
    try:
        grid_of(box.lower, box.upper, config.voxel_m, config.field_m)
    except InputError as error:
        raise source.error(["workspace"], str(error)) from None
    return config


def _fault(camera: Camera, links: list[str]) -> str | None:
    if (camera.position is None) != (camera.orientation is None):
        return "'position' and 'orientation' go together"
    if camera.position and camera.pose:
        return "a camera has a 'position' or a 'pose' topic, not both"
    if camera.link and not camera.position:
        return "'link' needs 'position' and 'orientation'"
    if camera.orientation and abs((length := np.linalg.norm(camera.orientation)) - 1) > 0.02:
        return f"'orientation' is x, y, z, w, and has length {length:.3g}; it should be 1"
    if camera.link and links and camera.link not in links:
        return f"unknown link '{camera.link:.60}'; {suggestion(camera.link, links)}"
    return None


# MERGED: Reads sensor_msgs and geometry_msgs by their fields, whether from rclpy or from a bag.

ENCODINGS = {"16UC1": "u2", "32FC1": "f4", "mono16": "u2"}
_MAX_DISTORTION = 0.03  # at the image's corner


def stamp_of(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def frame_of(message: Any) -> str:
    return message.header.frame_id.lstrip("/")


def pose_of(place: Any, turn: Any) -> Array:
    position = np.array([place.x, place.y, place.z])
    if not np.isfinite(position).all():
        raise InputError("its position is not a number")
    return pose_from(position, np.array([turn.x, turn.y, turn.z, turn.w]))


def depth_of(image: Any, infinity_clears: bool) -> Array:
    """In metres. By REP 117 and 118, NaN and -inf are no reading, and integers are millimetres.

    +inf says only that nothing is within the camera's range, which may end short of an obstacle.
    """
    if image.encoding not in ENCODINGS:
        raise InputError(f"its encoding is '{image.encoding:.40}'; depth is 16UC1 or 32FC1")
    kind = np.dtype("<>"[bool(image.is_bigendian)] + ENCODINGS[image.encoding])
    shape, strides = (image.height, image.width), (image.step, kind.itemsize)
    if image.step < image.width * kind.itemsize or len(image.data) != image.height * image.step:
        sizes = f"{image.width} x {image.height} pixels with a step of {image.step}"
        raise InputError(f"its {len(image.data)} bytes are not {sizes}")
    values: Array = np.ndarray(shape, kind, image.data, strides=strides)
    if kind.kind == "u":
        return in_metres(values, 1e-3)
    return np.where((values > 0) & (infinity_clears | (values < np.inf)), values, 0)


def intrinsics_of(info: Any, image: Any, rectified: bool) -> Array:
    # ROS 1 names them in capitals.
    d, k, p = (np.array(getattr(info, x if hasattr(info, x) else x.upper())) for x in "dkp")
    if (info.width, info.height) != (image.width, image.height):
        sizes = f"{info.width} x {info.height} pixels, and the image has {image.width} x"
        raise InputError(f"its CameraInfo is for {sizes} {image.height}")
    if not (k[0] > 0 and k[4] > 0):
        raise InputError("its CameraInfo has no focal length: the camera is not calibrated")
    if rectified:
        return p.reshape(3, 4)[:, :3] if p[0] else k.reshape(3, 3)
    d, corner = np.r_[d, np.zeros(8)], (k[2] / k[0]) ** 2 + (k[5] / k[4]) ** 2
    above, below = (np.polyval([*d[rows], 1], corner) for rows in ([4, 1, 0], [7, 6, 5]))
    fisheye = info.distortion_model == "equidistant"
    if fisheye or not abs(above - below) < _MAX_DISTORTION * abs(below):
        raise InputError(
            "its lens distorts: name the rectified topic, which has 'rect' in its name"
        )
    return k.reshape(3, 3)


# MERGED: Pairs each depth image with its intrinsics, its camera's pose and the joints' positions.

_WAITING = 30  # images for each camera


@dataclass(frozen=True, eq=False)
class DepthFrame:
    """The arguments of `DistanceMap.add_depth`."""

    depth_m: Array
    intrinsics: Array
    camera_to_world: Array
    time_s: float | None = None
    position: Array | None = None


class Feed:
    """What has come from one camera."""

    def __init__(self, camera: Camera) -> None:
        self.camera, self.lack = camera, "no image has come"
        self.images: deque[Any] = deque(maxlen=_WAITING)
        self.info: Any = None
        self.frame, self.poses = "", Timeline(f"the poses on {camera.pose}", between_poses)

    def on_info(self, message: Any) -> None:
        self.info = message

    def on_pose(self, message: Any) -> None:
        pose = pose_of(message.pose.position, message.pose.orientation)
        self.frame = frame_of(message)
        self.poses.add(stamp_of(message), pose)


class Rig:
    """The map's frame is the robot's root link; or else `world`; or else the first pose's."""

    def __init__(self, cameras: Sequence[Camera], robot: Robot | None, world: str = "") -> None:
        self.feeds, self._robot = [Feed(camera) for camera in cameras], robot
        self.world = robot.links[0].name if robot else world
        self.states, self.transforms = Timeline("the joint states", self._between), Transforms()

    def on_state(self, stamp: float, position: Array) -> None:
        if np.isfinite(position).all():
            self.states.add(stamp, position)

    def on_transforms(self, message: Any, static: bool) -> None:
        for edge in message.transforms:
            pose = pose_of(edge.transform.translation, edge.transform.rotation)
            stamp = None if static else stamp_of(edge)
            self.transforms.add(frame_of(edge), edge.child_frame_id.lstrip("/"), pose, stamp)

    def take(self, feed: Feed, newest: bool) -> DepthFrame | None:
        """The newest or the oldest image that can be placed. Those before it are dropped.

        Raises:
            InputError: If that image is unsound.
        """
        for number in range(len(feed.images))[:: -1 if newest else 1]:
            image = feed.images[number]
            try:
                pose, position = self.locate_camera(feed, image)
            except UnknownError as lack:
                feed.lack = str(lack)
                continue
            for _ in range(number + 1):
                feed.images.popleft()
            feed.lack = "no newer image has come"
            intrinsics = intrinsics_of(feed.info, image, feed.camera.rectified)
            depth_m = depth_of(image, feed.camera.infinity_clears)
            return DepthFrame(depth_m, intrinsics, pose, stamp_of(image), position)
        return None

    def locate_camera(self, feed: Feed, image: Any) -> tuple[Array, Array | None]:
        camera, stamp = feed.camera, stamp_of(image)
        if feed.info is None:
            raise UnknownError(f"nothing has come on {camera.info_topic}")
        position = None
        known: dict[str, Array] = {self.world: np.eye(4)} if self.world else {}
        if self._robot:
            known = link_poses(self._robot, position := self.states.at(stamp))
        if camera.position:
            frame, local = camera.link or "", mount(camera)
        elif camera.pose:
            frame, local = feed.frame, feed.poses.at(stamp)
        else:
            frame, local = frame_of(image), np.eye(4)
        if camera.position or camera.pose:
            if not frame or (self._robot and frame == "world" and not self._on_tf(frame, stamp)):
                return known.get(frame, np.eye(4)) @ local, position
            if not self.world:
                self.world, known = frame, {frame: np.eye(4)}
        top, pose = self.transforms.climb(frame, stamp, known)
        if top in known:
            return known[top] @ pose @ local, position
        root, base = self.transforms.climb(self.world, stamp, {})
        if root != top or not root:
            raise UnknownError(f"no transform leads from '{frame:.60}' to '{self.world}'")
        return np.linalg.inv(base) @ pose @ local, position

    def _on_tf(self, frame: str, stamp: float) -> bool:
        """Whether it is the root above the robot. If not, `world` is the robot's own root."""
        return self.transforms.climb(self.world, stamp, {})[0] == frame

    def _between(self, before: Array, after: Array, share: float) -> Array:
        step = self._robot.limits.difference(after, before) if self._robot else after - before
        return before + share * step


def mount(camera: Camera) -> Array:
    return pose_from(np.array(camera.position), np.array(camera.orientation))
