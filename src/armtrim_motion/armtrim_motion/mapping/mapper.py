"""Keeps a map from live cameras, and knows how old it is."""

import math

import numpy as np

from armtrim.errors import InputError
from armtrim.robot.robot import Robot
from armtrim_motion.mapping.body import Body
from armtrim_motion.mapping.cameras import Config, DepthFrame, Feed, Rig
from armtrim_motion.mapping.distance_map import DistanceMap
from armtrim_motion.mapping.tf_buffer import KEPT_S
from armtrim_motion.planning.scene import Scene

LATE_S = 1.0
MIN_READINGS = 0.02  # of a frame's pixels. With fewer, the lens is covered or the projector is off
_AROUND_REACH_M = 0.1  # so that neither the clearance nor an obstacle just out of reach is cut off


def workspace_of(robot: Robot) -> np.ndarray:
    return Body(robot, 0.0).reach() + np.array([[-_AROUND_REACH_M], [_AROUND_REACH_M]])


class Mapper:
    def __init__(self, config: Config, robot: Robot) -> None:
        box = config.workspace
        lower, upper = (box.lower, box.upper) if box else workspace_of(robot)
        same = ("field_m", "view_decay", "shadow_m", "mask_margin_m")
        options = {name: getattr(config, name) for name in same}
        options["half_life_s"] = config.half_life_s or math.inf
        self.world = DistanceMap(lower, upper, config.voxel_m, robot=robot, **options)
        self.rig = Rig(config.cameras, robot)
        # Runs every kernel once, so that no image waits for the compiler.
        pose, lens = np.eye(4), np.array([[2.0, 0, 1], [0, 2, 1], [0, 0, 1]])
        pose[:3, 3] = lower
        self.world.add_depth(np.zeros((2, 2)), lens, pose, time_s=0.0, position=robot.home)
        self.world.distance_field()
        self.clear()

    @property
    def stamp_s(self) -> float:
        """Of the camera that was heard from longest ago. Until each has been, minus infinity."""
        return min(self._fused_s.values())

    def clear(self) -> None:
        self.world.clear()
        self._fused_s = dict.fromkeys(self.rig.feeds, -math.inf)

    def hold(self, scene: Scene) -> None:
        """What the arm holds is masked too. The planner has the scene's other shapes exactly."""
        if self.world.body:
            self.world.body.held = scene.held

    def update(self) -> bool:
        """Fuses each camera's newest image. Whether there is now a newer map, of every camera."""
        before = dict(self._fused_s)
        for feed in self.rig.feeds:
            try:
                if shot := self.rig.take(feed, newest=True):
                    self._fuse(feed, shot)
            except InputError as error:
                feed.lack = str(error)
        return before != self._fused_s and self.stamp_s > -math.inf

    def faults(self) -> list[str]:
        now_s = self.rig.states.latest_s
        late = [feed for feed, stamp in self._fused_s.items() if not abs(now_s - stamp) < LATE_S]
        return [f"{feed.camera.depth}: {feed.lack}" for feed in late]

    def _fuse(self, feed: Feed, shot: DepthFrame) -> None:
        stamp = shot.time_s or 0.0
        if 0 <= self._fused_s[feed] - stamp < KEPT_S:
            raise InputError("its stamps do not advance")
        if np.count_nonzero(shot.depth_m) <= MIN_READINGS * shot.depth_m.size:
            raise InputError("its images have next to no readings")
        self.world.add_depth(**vars(shot))
        self._fused_s[feed] = stamp
