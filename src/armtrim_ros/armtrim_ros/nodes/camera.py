"""Simulated depth cameras. They see the arm, the floor, and obstacles that no other node knows."""

from array import array

import numpy as np
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from armtrim.files import expand_home
from armtrim.logs import SIMULATOR_FRAME
from armtrim.timing import tick
from armtrim_motion.geometry.shapes import link_poses
from armtrim_motion.geometry.urdf import read_shapes
from armtrim_motion.mapping.cameras import mount, read_config
from armtrim_motion.planning.moveit import read_scene
from armtrim_ros import topics
from armtrim_ros.cdr import StateReader, stamp_at
from armtrim_ros.nodes.base import ArmNode
from armtrim_sim.camera import HEIGHT, INTRINSICS, WIDTH, DepthCamera


class CameraNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("camera")
        config = read_config(expand_home(self.value("cameras")), self.robot)
        self._shapes = read_shapes(self.robot)
        objects = read_scene(self.value("obstacles"), self.robot).objects.values()
        self._camera = DepthCamera([*self._shapes.values(), *objects])
        self._outlets = [
            (
                camera.link or self.robot.links[0].name,
                mount(camera),
                self.create_publisher(Image, camera.depth, 2),
                self.create_publisher(CameraInfo, camera.info_topic, 2),
            )
            for camera in config.cameras
            if camera.position
        ]
        self._period_s, self._tick = 1 / config.rate_hz, 0
        self._states = StateReader(self.robot.joints)
        self.listen(topics.states(self.robot), self._on_state, latest_only=True, raw=True)

    def _on_state(self, content: bytes) -> None:
        found = self._states.read_serialised(content, SIMULATOR_FRAME)
        if not found or tick(found[0], self._period_s) == self._tick:
            return
        stamp, position = found[0], found[1].position
        if not np.isfinite(position).all():
            return
        self._tick, poses = tick(stamp, self._period_s), link_poses(self.robot, position)
        size = {"header": Header(stamp=stamp_at(stamp)), "width": WIDTH, "height": HEIGHT}
        projection = np.c_[INTRINSICS, np.zeros(3)].ravel()
        for link, local, images, infos in self._outlets:
            depth_m = self._camera.render([poses[x] for x in self._shapes], poses[link] @ local)
            data = array("B", np.round(1000 * depth_m).astype("<u2").tobytes())
            infos.publish(CameraInfo(k=INTRINSICS.ravel(), p=projection, **size))
            images.publish(Image(encoding="16UC1", step=2 * WIDTH, data=data, **size))
