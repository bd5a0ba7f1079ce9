"""Pairs each depth image with its intrinsics, its camera's pose and the joints' positions."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armtrim._arrays import Array
from armtrim._robot.robot import Robot
from armtrim_motion._frames import link_poses
from armtrim_motion._map.config import Camera
from armtrim_motion._map.history import Timeline, Transforms, UnknownError, between_poses
from armtrim_motion._map.messages import depth_of, frame_of, intrinsics_of, pose_of, stamp_of
from armtrim_motion._shapes import pose_from

_WAITING = 30  # images for each camera


@dataclass(frozen=True, eq=False)
class Shot:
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
        self.world = robot._links[0].name if robot else world
        self.states, self._transforms = Timeline("the joint states", self._between), Transforms()

    def on_state(self, stamp: float, position: Array) -> None:
        if np.isfinite(position).all():
            self.states.add(stamp, position)

    def on_transforms(self, message: Any, static: bool) -> None:
        for edge in message.transforms:
            pose = pose_of(edge.transform.translation, edge.transform.rotation)
            stamp = None if static else stamp_of(edge)
            self._transforms.add(frame_of(edge), edge.child_frame_id.lstrip("/"), pose, stamp)

    def take(self, feed: Feed, newest: bool) -> Shot | None:
        """The newest or the oldest image that can be placed. Those before it are dropped.

        Raises:
            InputError: If that image is unsound.
        """
        for number in range(len(feed.images))[:: -1 if newest else 1]:
            image = feed.images[number]
            try:
                pose, position = self._place(feed, image)
            except UnknownError as lack:
                feed.lack = str(lack)
                continue
            for _ in range(number + 1):
                feed.images.popleft()
            feed.lack = "no newer image has come"
            intrinsics = intrinsics_of(feed.info, image, feed.camera.rectified)
            depth_m = depth_of(image, feed.camera.infinity_clears)
            return Shot(depth_m, intrinsics, pose, stamp_of(image), position)
        return None

    def _place(self, feed: Feed, image: Any) -> tuple[Array, Array | None]:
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
        top, pose = self._transforms.climb(frame, stamp, known)
        if top in known:
            return known[top] @ pose @ local, position
        root, base = self._transforms.climb(self.world, stamp, {})
        if root != top or not root:
            raise UnknownError(f"no transform leads from '{frame:.60}' to '{self.world}'")
        return np.linalg.inv(base) @ pose @ local, position

    def _on_tf(self, frame: str, stamp: float) -> bool:
        """Whether it is the root above the robot. If not, `world` is the robot's own root."""
        return self._transforms.climb(self.world, stamp, {})[0] == frame

    def _between(self, before: Array, after: Array, share: float) -> Array:
        step = self._robot._limits.difference(after, before) if self._robot else after - before
        return before + share * step


def mount(camera: Camera) -> Array:
    return pose_from(np.array(camera.position), np.array(camera.orientation))
