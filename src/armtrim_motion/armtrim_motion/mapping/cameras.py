"""An arm's depth cameras: the file that lists them, and where each stood when it took an image."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.robot.profile import Fraction, NonNegative, Number, Positive, RosName, Section, Vector
from armtrim.robot.profile_file import read_document
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.shapes import link_poses, pose_from
from armtrim_motion.mapping.grid import make_grid
from armtrim_motion.mapping.messages import (
    read_depth,
    read_frame_id,
    read_intrinsics,
    read_pose,
    read_stamp,
)
from armtrim_motion.mapping.tf_buffer import (
    TimeBuffer,
    TransformTree,
    UnavailableError,
    interpolate_poses,
)

# At the default view decay, space that was seen free outlasts this many views that hide it.
MAX_CAMERAS = 8
_QUEUED_IMAGES = 30  # For each camera.


class Camera(Section):
    """One camera of the file. With neither `position` nor `pose`, it is at its images' frame."""

    depth: RosName
    info: RosName | None = None
    link: str | None = None  # The link that carries it.
    position: Vector | None = None  # That of the optical frame, in the link's frame.
    orientation: tuple[Number, Number, Number, Number] | None = None
    pose: RosName | None = None  # A topic of PoseStamped.
    infinity_clears: bool = False

    @property
    def rectified(self) -> bool:
        """Whether the depth topic's name says that its images are rectified, as is usual in ROS."""
        words = self.depth.replace("/", "_").split("_")
        return any(word.startswith("rect") for word in words)

    @property
    def info_topic(self) -> str:
        """The topic of the CameraInfo, which by default is beside the depth topic."""
        namespace, slash, _ = self.depth.rpartition("/")
        return self.info or f"{namespace}{slash}camera_info"

    def mount(self) -> Array:
        """Return the pose in its link, (4, 4), of a camera that has a `position`."""
        return pose_from(np.array(self.position), np.array(self.orientation))


class Workspace(Section):
    """The corners of the box that is mapped."""

    lower: Vector
    upper: Vector


class MapperConfig(Section):
    """The cameras file: the cameras, and the settings of the `DistanceMap` that they feed."""

    format: Literal[1] = 1
    cameras: Annotated[tuple[Camera, ...], Field(min_length=1, max_length=MAX_CAMERAS)]
    workspace: Workspace | None = None
    voxel_m: Positive = 0.02
    field_m: Positive | None = None
    rate_hz: Annotated[Number, Field(ge=1, le=100)] = 10.0
    view_decay: Fraction = 0.5
    # The lower bound lets a surface outlast the oldest map in which the planner still plans.
    half_life_s: Annotated[Number, Field(ge=0.25)] | None = None
    shadow_m: NonNegative | None = None
    mask_margin_m: Fraction = 0.03


def read_config(path: Path, robot: Robot | None) -> MapperConfig:
    """Read and check a cameras file. With a robot, the names of the links are checked too."""
    config, source = read_document(
        path, MapperConfig, "list of cameras", "cameras: [{depth: topic}]"
    )
    links = [link.name for link in robot.links] if robot else []
    topics = set()
    for number, camera in enumerate(config.cameras):
        try:
            _check_camera(camera, links)
        except InputError as error:
            raise source.error(["cameras", number], str(error)) from None
        if camera.depth in topics:
            raise source.error(["cameras", number], f"'{camera.depth}' appears twice")
        topics.add(camera.depth)
    # Without a workspace, a tiny one lets the sizes be checked.
    box = config.workspace or Workspace(lower=(0, 0, 0), upper=(1e-3, 1e-3, 1e-3))
    try:
        make_grid(box.lower, box.upper, config.voxel_m, config.field_m)
    except InputError as error:
        raise source.error(["workspace"], str(error)) from None
    return config


def _check_camera(camera: Camera, links: list[str]) -> None:
    if (camera.position is None) != (camera.orientation is None):
        raise InputError("'position' and 'orientation' go together")
    if camera.position and camera.pose:
        raise InputError("a camera has a 'position' or a 'pose' topic, not both")
    if camera.link and not camera.position:
        raise InputError("'link' needs 'position' and 'orientation'")
    if camera.orientation:
        length = np.linalg.norm(camera.orientation)
        if abs(length - 1) > 0.02:
            raise InputError(
                f"'orientation' is x, y, z, w, and has length {length:.3g}; it should be 1"
            )
    if camera.link and links and camera.link not in links:
        raise InputError(f"unknown link '{camera.link:.60}'; {suggestion(camera.link, links)}")


@dataclass(frozen=True, eq=False)
class DepthFrame:
    """A depth image and what is needed to fuse it: the arguments of `DistanceMap.add_depth`."""

    depth_m: Array
    intrinsics: Array
    camera_to_world: Array
    time_s: float | None = None
    position: Array | None = None


class CameraFeed:
    """The messages that have come from one camera.

    Attributes:
        images: The Image messages that wait for their pose.
        info: The latest CameraInfo, or None.
        poses: Those on the camera's pose topic, in the frame `pose_frame`.
        status: Why there is no new frame from this camera, for the user.
    """

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.images: deque[Any] = deque(maxlen=_QUEUED_IMAGES)
        self.info: Any = None
        self.poses = TimeBuffer(f"the poses on {camera.pose}", interpolate_poses)
        self.pose_frame = ""
        self.status = "no image has come"

    def on_info(self, message: Any) -> None:
        """Take a CameraInfo."""
        self.info = message

    def on_pose(self, message: Any) -> None:
        """Take a PoseStamped."""
        pose = read_pose(message.pose.position, message.pose.orientation)
        self.pose_frame = read_frame_id(message)
        self.poses.add(read_stamp(message), pose)


class Rig:
    """Pairs each depth image with its intrinsics, its camera's pose and the joints' positions.

    The map's frame is the robot's root link. Without a robot it is `world`, and without that it is
    the frame of the first pose.
    """

    def __init__(self, cameras: Sequence[Camera], robot: Robot | None, world: str = "") -> None:
        self._robot = robot
        self.feeds = [CameraFeed(camera) for camera in cameras]
        self.world = robot.links[0].name if robot else world
        self.states = TimeBuffer("the joint states", self._interpolate_joints)
        self.transforms = TransformTree()

    def on_state(self, stamp: float, position: Array) -> None:
        """Take the joints' positions, unless one is unknown."""
        if np.isfinite(position).all():
            self.states.add(stamp, position)

    def on_transforms(self, message: Any, static: bool) -> None:
        """Take a TFMessage."""
        for edge in message.transforms:
            pose = read_pose(edge.transform.translation, edge.transform.rotation)
            stamp = None if static else read_stamp(edge)
            self.transforms.add(read_frame_id(edge), edge.child_frame_id.lstrip("/"), pose, stamp)

    def take_frame(self, feed: CameraFeed, newest: bool) -> DepthFrame | None:
        """Take the newest or the oldest image whose pose is known, and drop those before it.

        Raises:
            InputError: If that image or its CameraInfo is invalid.
        """
        indices = range(len(feed.images))
        for index in reversed(indices) if newest else indices:
            image = feed.images[index]
            try:
                pose, position = self.locate_camera(feed, image)
            except UnavailableError as error:
                feed.status = str(error)
                continue
            for _ in range(index + 1):
                feed.images.popleft()
            feed.status = "no newer image has come"
            intrinsics = read_intrinsics(feed.info, image, feed.camera.rectified)
            depth_m = read_depth(image, feed.camera.infinity_clears)
            return DepthFrame(depth_m, intrinsics, pose, read_stamp(image), position)
        return None

    def locate_camera(self, feed: CameraFeed, image: Any) -> tuple[Array, Array | None]:
        """Return the camera's pose in the map and the joints' positions, at an image's stamp.

        Raises:
            UnavailableError: If either is not known, or the CameraInfo has not come.
        """
        camera = feed.camera
        stamp = read_stamp(image)
        if feed.info is None:
            raise UnavailableError(f"nothing has come on {camera.info_topic}")

        # The frames whose poses in the map are known without tf.
        position = None
        known: dict[str, Array] = {}
        if self._robot:
            position = self.states.at(stamp)
            known = link_poses(self._robot, position)
        elif self.world:
            known = {self.world: np.eye(4)}

        if camera.position:
            frame = camera.link or ""
            local = camera.mount()
        elif camera.pose:
            frame = feed.pose_frame
            local = feed.poses.at(stamp)
        else:
            return self._pose_in_map(read_frame_id(image), stamp, known), position

        if self._means_map_frame(frame, stamp):
            return known.get(frame, np.eye(4)) @ local, position
        if not self.world:
            self.world = frame
            known = {frame: np.eye(4)}
        return self._pose_in_map(frame, stamp, known) @ local, position

    def _means_map_frame(self, frame: str, stamp: float) -> bool:
        """Return whether a frame is unnamed, or a "world" that tf does not put above the robot."""
        if not frame:
            return True
        if self._robot is None or frame != "world":
            return False
        root, _ = self.transforms.pose_in_ancestor(self.world, stamp)
        return root != frame

    def _pose_in_map(self, frame: str, stamp: float, known: dict[str, Array]) -> Array:
        """Follow tf from a frame to a known one, or else to the root that the map shares."""
        ancestor, pose = self.transforms.pose_in_ancestor(frame, stamp, stop_at=known)
        if ancestor in known:
            return known[ancestor] @ pose
        root, map_pose = self.transforms.pose_in_ancestor(self.world, stamp)
        if root != ancestor or not root:
            raise UnavailableError(f"no transform leads from '{frame:.60}' to '{self.world}'")
        return np.linalg.inv(map_pose) @ pose

    def _interpolate_joints(self, before: Array, after: Array, fraction: float) -> Array:
        step = self._robot.limits.difference(after, before) if self._robot else after - before
        return before + fraction * step
