"""Fuses depth cameras into a distance field, and sends it to the planner. It moves nothing."""

import time as wall
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header, UInt8MultiArray
from std_srvs.srv import Trigger

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.files import expand_home
from armtrim.logs import SIMULATOR_FRAME
from armtrim_motion import Scene, read_scene
from armtrim_motion.mapping.cameras import read_config
from armtrim_motion.mapping.mapper import Mapper
from armtrim_ros import topics
from armtrim_ros.cdr import StateReader
from armtrim_ros.conversions import stamp_at
from armtrim_ros.nodes.base import OK, WARN, ArmNode

SURFACE = topics.Topic("armtrim/map/surface", PointCloud2, 1, internal=False)
# After an update, the node rests for this fraction of the time that it took, so that the joint
# states that have queued meanwhile get their turn.
_REST_FRACTION = 0.25


@dataclass(frozen=True)
class _PendingSubscription:
    """A camera's topic, whose quality of service cannot be chosen until it has a publisher."""

    kind: type
    topic: str
    depth: int
    callback: Callable[[Any], None]


class MapperNode(ArmNode):
    """Hands the cameras' messages to a `Mapper`, and publishes its field and its status."""

    def __init__(self) -> None:
        super().__init__("mapper")
        if not self.value("cameras"):
            raise InputError("the 'cameras' parameter is not set: add --ros-args -p cameras:=FILE")
        config = read_config(expand_home(self.value("cameras")), self.robot)
        self.mapper = Mapper(config, self.robot)
        self._load_scene(self.value("scene"))
        self._states = StateReader(self.robot.joints)
        self._maps = self.publisher(topics.MAP)
        self._surfaces = self.publisher(SURFACE)
        self._rest_until_s: float | None = None
        self._statistics: dict[str, object] = {}
        self._was_healthy = False

        self._pending: list[_PendingSubscription] = []
        for feed in self.mapper.rig.feeds:
            camera = feed.camera
            self._pending.append(_PendingSubscription(Image, camera.depth, 1, feed.images.append))
            self._pending.append(
                _PendingSubscription(CameraInfo, camera.info_topic, 1, feed.on_info)
            )
            if camera.pose:
                self._pending.append(
                    _PendingSubscription(PoseStamped, camera.pose, 100, feed.on_pose)
                )
        if not all(camera.position for camera in config.cameras):
            self._listen_to_tf()
        self.listen(topics.states(self.robot), self._on_state, raw=True)
        self.create_service(Trigger, "armtrim/clear_map", self._on_clear)
        self.on_changes(self._on_parameters)
        self.every(1 / config.rate_hz, self._on_timer)
        self.report(WARN, "waiting for the cameras")

    def update(self) -> None:
        """Fuse the newest images, publish the field if it is newer, and report the status."""
        started_s = wall.monotonic()
        self._subscribe_to_offered()
        stamp_s = self.mapper.stamp_s if self.mapper.update() else None
        if stamp_s is not None:
            self._publish_field(stamp_s)
            taken_s = wall.monotonic() - started_s
            self._rest_until_s = started_s + (1 + _REST_FRACTION) * taken_s
            self._statistics = {
                "stamp_s": stamp_s,
                "update_ms": round(1e3 * taken_s),
                "megabytes": round(self.mapper.world.nbytes / 1e6, 1),
            }
        self._report_status()

    def _listen_to_tf(self) -> None:
        if not find_spec("tf2_msgs"):  # A ROS installation has it, and PyPI does not.
            return
        from tf2_msgs.msg import TFMessage

        for name, static in (("/tf", False), ("/tf_static", True)):
            topic = topics.Topic(name, TFMessage, 100, internal=False, latched=static)
            self.listen(topic, partial(self.mapper.rig.on_transforms, static=static))

    def _load_scene(self, path: str) -> None:
        self.mapper.mask_held_objects(read_scene(path, self.robot) if path else Scene())

    def _on_parameters(self, changes: dict[str, Any]) -> None:
        if "scene" in changes:
            self._load_scene(changes["scene"])

    def _on_state(self, content: bytes) -> None:
        frame = SIMULATOR_FRAME if self.value("simulated") else None
        reading = self._states.read_serialised(content, frame)
        if reading:
            stamp, state = reading
            self.mapper.rig.on_state(stamp, state.position)

    def _on_clear(self, _: Any, response: Any) -> Any:
        self.mapper.clear()
        response.success = True
        response.message = "the map starts again from the next images"
        return response

    def _on_timer(self) -> None:
        if self._rest_until_s is None or wall.monotonic() >= self._rest_until_s:
            self.update()

    def _subscribe_to_offered(self) -> None:
        """Subscribe to each topic once it has a publisher, and reliably if that allows it.

        With best effort, a large image is lost with any one of its packets.
        """
        for pending in list(self._pending):
            publishers = self.get_publishers_info_by_topic(self.resolve_topic_name(pending.topic))
            offers = [publisher.qos_profile for publisher in publishers]
            if not offers:
                continue
            qos = QoSProfile(depth=pending.depth)
            if any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers):
                qos.reliability = ReliabilityPolicy.BEST_EFFORT
            elif all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers):
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            callback = self.guarded(pending.topic, pending.callback)
            self.create_subscription(pending.kind, pending.topic, callback, qos)
            self._pending.remove(pending)

    def _publish_field(self, stamp_s: float) -> None:
        field = self.mapper.world.distance_field()
        self._maps.publish(UInt8MultiArray(data=array("B", field.packed(stamp_s))))
        if self._surfaces.get_subscription_count():
            header = Header(stamp=stamp_at(stamp_s), frame_id=self.mapper.rig.world)
            self._surfaces.publish(_point_cloud(header, field.surface()))

    def _report_status(self) -> None:
        faults = self.mapper.faults()
        healthy = not faults
        changed = healthy != self._was_healthy
        self._was_healthy = healthy
        if healthy:
            self.report(OK, "mapping", self._statistics, at_once=changed)
            return
        text = "; ".join(faults)
        if changed:
            self.get_logger().warning(text, throttle_duration_sec=5.0)
        self.report(WARN, text, self._statistics, at_once=changed)


def _point_cloud(header: Header, points: Array) -> PointCloud2:
    """Return an unordered cloud of `points`, (N, 3)."""
    values = points.astype("<f4")
    fields = [
        PointField(name=name, offset=index * values.itemsize, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    return PointCloud2(
        header=header,
        height=1,
        width=len(values),
        fields=fields,
        point_step=3 * values.itemsize,
        row_step=values.nbytes,
        data=array("B", values.tobytes()),
        is_dense=True,
    )
