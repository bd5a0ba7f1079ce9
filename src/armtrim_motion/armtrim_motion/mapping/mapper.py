"""Keeps a map from live cameras, and knows how old it is."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.robot.robot import Robot
from armtrim_motion.mapping.cameras import CameraFeed, DepthFrame, MapperConfig, Rig
from armtrim_motion.mapping.distance_map import DistanceMap
from armtrim_motion.mapping.robot_mask import RobotMask
from armtrim_motion.mapping.tf_buffer import HISTORY_S
from armtrim_motion.planning.scene import Scene

LATE_S = 1.0
# A fraction of a frame's pixels. With fewer readings, the lens is covered or the projector is off.
MIN_READINGS = 0.02
_AROUND_REACH_M = 0.1  # So that neither the clearance nor an obstacle just out of reach is cut off.


def workspace_of(robot: Robot) -> Array:
    """Return the corners, (2, 3), of a workspace that holds all that the robot can reach."""
    lower, upper = RobotMask(robot, 0.0).reach()
    return np.array([lower - _AROUND_REACH_M, upper + _AROUND_REACH_M])


class Mapper:
    """The mapper node without ROS: messages go into `rig`, and `update` fuses them into `world`."""

    def __init__(self, config: MapperConfig, robot: Robot) -> None:
        box = config.workspace
        lower, upper = (box.lower, box.upper) if box else workspace_of(robot)
        self.world = DistanceMap(
            lower,
            upper,
            config.voxel_m,
            field_m=config.field_m,
            half_life_s=math.inf if config.half_life_s is None else config.half_life_s,
            view_decay=config.view_decay,
            shadow_m=math.inf if config.shadow_m is None else config.shadow_m,
            robot=robot,
            mask_margin_m=config.mask_margin_m,
        )
        self.rig = Rig(config.cameras, robot)
        self._fused_s: dict[CameraFeed, float] = {}  # The stamp of each camera's last fused image.
        self._compile_kernels(robot)

    @property
    def stamp_s(self) -> float | None:
        """The stamp of the camera that was fused longest ago, or None until each one has been."""
        if len(self._fused_s) < len(self.rig.feeds):
            return None
        return min(self._fused_s.values())

    def clear(self) -> None:
        """Forget every image."""
        self.world.clear()
        self._fused_s.clear()

    def mask_held_objects(self, scene: Scene) -> None:
        """Mask what the arm holds too. The planner has the scene's other shapes exactly."""
        if self.world.mask is not None:
            self.world.mask.held = scene.held

    def update(self) -> bool:
        """Fuse each camera's newest image, and return whether there is a newer map of them all."""
        before = dict(self._fused_s)
        for feed in self.rig.feeds:
            try:
                frame = self.rig.take_frame(feed, newest=True)
                if frame is not None:
                    self._fuse(feed, frame)
            except InputError as error:
                feed.status = str(error)
        return before != self._fused_s and self.stamp_s is not None

    def faults(self) -> list[str]:
        """Return the reason for each camera that is late, by the joint states' clock."""
        now_s = self.rig.states.latest_s
        faults = []
        for feed in self.rig.feeds:
            fused_s = self._fused_s.get(feed)
            if now_s is None or fused_s is None or abs(now_s - fused_s) >= LATE_S:
                faults.append(f"{feed.camera.depth}: {feed.status}")
        return faults

    def _fuse(self, feed: CameraFeed, frame: DepthFrame) -> None:
        stamp = frame.time_s or 0.0
        if feed in self._fused_s and 0 <= self._fused_s[feed] - stamp < HISTORY_S:
            raise InputError("its stamps do not advance")
        if np.count_nonzero(frame.depth_m) <= MIN_READINGS * frame.depth_m.size:
            raise InputError("its images have next to no readings")
        self.world.add_depth(
            frame.depth_m,
            frame.intrinsics,
            frame.camera_to_world,
            time_s=frame.time_s,
            position=frame.position,
        )
        self._fused_s[feed] = stamp

    def _compile_kernels(self, robot: Robot) -> None:
        """Run every kernel once, so that no image waits for the compiler."""
        intrinsics = np.array([[2.0, 0, 1], [0, 2, 1], [0, 0, 1]])
        pose = np.eye(4)
        pose[:3, 3] = self.world.grid.lower
        self.world.add_depth(np.zeros((2, 2)), intrinsics, pose, time_s=0.0, position=robot.home)
        self.world.distance_field()
        self.world.clear()
