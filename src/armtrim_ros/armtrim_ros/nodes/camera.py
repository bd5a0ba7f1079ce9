"""Simulated depth cameras. They see the arm, the floor, and obstacles that no other node knows."""

from array import array
from dataclasses import dataclass

import numpy as np
from rclpy.publisher import Publisher
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from armtrim.arrays import Array
from armtrim.files import expand_home
from armtrim.logs import SIMULATOR_FRAME
from armtrim.timing import tick
from armtrim_motion.geometry.shapes import link_poses
from armtrim_motion.geometry.urdf import read_shapes
from armtrim_motion.mapping.cameras import read_config
from armtrim_motion.planning.moveit import read_scene
from armtrim_ros import topics
from armtrim_ros.cdr import StateReader
from armtrim_ros.conversions import stamp_at
from armtrim_ros.nodes.base import ArmNode
from armtrim_sim.camera import HEIGHT, INTRINSICS, WIDTH, DepthCamera


@dataclass(frozen=True, eq=False)
class _MountedCamera:
    """One simulated camera: the link that carries it, its pose in that link, and its publishers."""

    link: str
    mount: Array
    images: Publisher
    infos: Publisher

    def publish(self, stamp: float, depth_m: Array) -> None:
        """Publish the CameraInfo, and the image in millimetres."""
        header = Header(stamp=stamp_at(stamp))
        projection = np.c_[INTRINSICS, np.zeros(3)]
        info = CameraInfo(
            header=header, width=WIDTH, height=HEIGHT, k=INTRINSICS.ravel(), p=projection.ravel()
        )
        millimetres = np.round(1000 * depth_m).astype("<u2")
        image = Image(
            header=header,
            width=WIDTH,
            height=HEIGHT,
            encoding="16UC1",
            step=millimetres.itemsize * WIDTH,
            data=array("B", millimetres.tobytes()),
        )
        self.infos.publish(info)
        self.images.publish(image)


class CameraNode(ArmNode):
    """Renders each camera that has a `position`, at the mapper's rate in the simulator's time."""

    def __init__(self) -> None:
        super().__init__("camera")
        config = read_config(expand_home(self.value("cameras")), self.robot)
        self._link_shapes = read_shapes(self.robot)
        obstacles = read_scene(self.value("obstacles"), self.robot).objects
        self._renderer = DepthCamera([*self._link_shapes.values(), *obstacles.values()])
        self._cameras = [
            _MountedCamera(
                link=camera.link or self.robot.links[0].name,
                mount=camera.mount(),
                images=self.create_publisher(Image, camera.depth, 2),
                infos=self.create_publisher(CameraInfo, camera.info_topic, 2),
            )
            for camera in config.cameras
            if camera.position
        ]
        self._period_s = 1 / config.rate_hz
        self._last_tick = 0
        self._states = StateReader(self.robot.joints)
        self.listen(topics.states(self.robot), self._on_state, latest_only=True, raw=True)

    def _on_state(self, content: bytes) -> None:
        reading = self._states.read_serialised(content, SIMULATOR_FRAME)
        if not reading:
            return
        stamp, state = reading
        this_tick = tick(stamp, self._period_s)
        if this_tick == self._last_tick or not np.isfinite(state.position).all():
            return
        self._last_tick = this_tick
        poses = link_poses(self.robot, state.position)
        shape_poses = [poses[link] for link in self._link_shapes]
        for camera in self._cameras:
            depth_m = self._renderer.render(shape_poses, poses[camera.link] @ camera.mount)
            camera.publish(stamp, depth_m)
