"""Fuses depth cameras into a distance field, and sends it to the planner. It moves nothing."""

import time as wall
from array import array
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header, UInt8MultiArray
from std_srvs.srv import Trigger

from armtrim.errors import InputError
from armtrim.files import expand_home
from armtrim.logs import SIMULATOR_FRAME
from armtrim_motion import Scene, read_scene
from armtrim_motion.mapping.cameras import read_config
from armtrim_motion.mapping.esdf import Field
from armtrim_motion.mapping.mapper import Mapper
from armtrim_ros import topics
from armtrim_ros.cdr import StateReader, stamp_at
from armtrim_ros.nodes.base import OK, WARN, ArmNode

SURFACE = topics.Topic("armtrim/map/surface", PointCloud2, 1, internal=False)
_FLOAT_BYTES = 4


class MapperNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("mapper")
        if not self.value("cameras"):
            raise InputError("the 'cameras' parameter is not set: add --ros-args -p cameras:=FILE")
        config = read_config(expand_home(self.value("cameras")), self.robot)
        self._mapper, self._states = Mapper(config, self.robot), StateReader(self.robot.joints)
        self._hold(self.value("scene"))
        self._maps, self._surfaces = self.publisher(topics.MAP), self.publisher(SURFACE)
        self._period_s, self._rested_at = 1 / config.rate_hz, 0.0
        self._figures: dict[str, object] = {}
        rig = self._mapper.rig
        self._sought: list[tuple[Any, str, int, Callable[[Any], None]]] = []
        for feed in rig.feeds:
            self._sought.append((Image, feed.camera.depth, 1, feed.images.append))
            self._sought.append((CameraInfo, feed.camera.info_topic, 1, feed.on_info))
            if feed.camera.pose:
                self._sought.append((PoseStamped, feed.camera.pose, 100, feed.on_pose))
        if find_spec("tf2_msgs") and not all(camera.position for camera in config.cameras):
            from tf2_msgs.msg import TFMessage

            for name, static in (("/tf", False), ("/tf_static", True)):
                receive = partial(rig.on_transforms, static=static)
                self.listen(topics.Topic(name, TFMessage, 100, False, latched=static), receive)
        self.listen(topics.states(self.robot), self._on_state, raw=True)
        self.create_service(Trigger, "armtrim/clear_map", self._on_clear)
        self.on_changes(self._take_changes)
        self.every(self._period_s, self._update)
        self.report(WARN, "waiting for the cameras")

    def _hold(self, path: str) -> None:
        self._mapper.hold(read_scene(path, self.robot) if path else Scene())

    def _take_changes(self, changes: dict[str, Any]) -> None:
        if "scene" in changes:
            self._hold(changes["scene"])

    def _on_state(self, content: bytes) -> None:
        frame = SIMULATOR_FRAME if self.value("simulated") else None
        if found := self._states.read_serialised(content, frame):
            self._mapper.rig.on_state(found[0], found[1].position)

    def _on_clear(self, _: Any, response: Any) -> Any:
        self._mapper.clear()
        response.success, response.message = True, "the map starts again from the next images"
        return response

    def _subscribe(self) -> None:
        """As each topic is offered: best effort loses a large image with any of its packets."""
        for sought in list(self._sought):
            kind, name, depth, receive = sought
            offers = self.get_publishers_info_by_topic(self.resolve_topic_name(name))
            if not (qualities := [offer.qos_profile for offer in offers]):
                continue
            quality = QoSProfile(depth=depth)
            if any(it.reliability == ReliabilityPolicy.BEST_EFFORT for it in qualities):
                quality.reliability = ReliabilityPolicy.BEST_EFFORT
            elif all(it.durability == DurabilityPolicy.TRANSIENT_LOCAL for it in qualities):
                quality.durability = DurabilityPolicy.TRANSIENT_LOCAL
            self.create_subscription(kind, name, self.guarded(name, receive), quality)
            self._sought.remove(sought)

    def _update(self) -> None:
        # After a long update, the joint states that have queued need their turn.
        if (began := wall.monotonic()) < self._rested_at:
            return
        self._subscribe()
        mapper, before = self._mapper, self._report[1]
        if mapper.update():
            field = mapper.world.distance_field()
            self._maps.publish(UInt8MultiArray(data=array("B", field.packed(mapper.stamp_s))))
            if self._surfaces.get_subscription_count():
                self._surfaces.publish(self._cloud(field))
            taken_s = wall.monotonic() - began
            self._rested_at = began + 1.25 * taken_s
            self._figures = {"stamp_s": mapper.stamp_s, "update_ms": round(1e3 * taken_s)}
            self._figures["megabytes"] = round(mapper.world.nbytes / 1e6, 1)
        text = "; ".join(faults := mapper.faults()) or "mapping"
        changed = (before == "mapping") != (text == "mapping")
        if faults and changed:
            self.get_logger().warning(text, throttle_duration_sec=5.0)
        self.report(WARN if faults else OK, text, self._figures, at_once=changed)

    def _cloud(self, field: Field) -> PointCloud2:
        points, size = field.surface().astype("<f4"), 3 * _FLOAT_BYTES
        columns = [
            PointField(name=name, offset=k * _FLOAT_BYTES, datatype=PointField.FLOAT32, count=1)
            for k, name in enumerate("xyz")
        ]
        header = Header(stamp=stamp_at(self._mapper.stamp_s), frame_id=self._mapper.rig.world)
        layout = {"height": 1, "width": len(points), "point_step": size, "is_dense": True}
        data = array("B", points.tobytes())
        return PointCloud2(header=header, fields=columns, row_step=len(data), data=data, **layout)
