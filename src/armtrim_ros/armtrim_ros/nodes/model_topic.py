"""Model versions as messages, and their reading on the nodes that run them."""

from array import array
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from rclpy.serialization import deserialize_message
from std_msgs.msg import UInt8MultiArray

from armtrim.errors import InputError, error_at
from armtrim.model.version import Version, encode
from armtrim.registry.bundle import (
    SOURCE,
    Manifest,
    ModelBundle,
    VersionValidator,
    checksum,
    pack,
    unpack,
)
from armtrim_ros import topics
from armtrim_ros.nodes.base import ArmNode

_POLL_S = 0.02


def write_bundle(note: Manifest, files: Mapping[str, bytes]) -> UInt8MultiArray:
    return UInt8MultiArray(data=array("B", pack(note, files)))


def read_bundle(content: bytes) -> ModelBundle:
    try:
        data = deserialize_message(content, UInt8MultiArray).data
    except Exception:  # each middleware raises its own
        raise error_at(SOURCE, None, "is not a UInt8MultiArray") from None
    return unpack(bytes(data))


class VersionFeed:
    """Tells a node which version is in force, and from when.

    An unchanged version comes as the same object, so that nothing cross-fades. On wall time it is
    loaded on another thread, since the node may share its own with the controller.
    """

    def __init__(
        self,
        node: ArmNode,
        start: Version,
        take: Callable[[float, Version], None],
        drives: bool = True,
    ) -> None:
        """A node that `drives` the arm takes only what is safe to fade in."""
        self.version, self.checksum = start, checksum(encode(start))
        self._node, self._take = node, take
        hardware = node.value("mode") == "live" and not node.value("simulated")
        vetting = VersionValidator(node.robot, start, hardware)
        self._decode = vetting.admit if drives else vetting.read
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._loading: Future[tuple[Manifest, Version]] | None = None
        self._newest: bytes | None = None  # each message says it all, so a flood needs no queue
        self._timer = node.every(_POLL_S, self._poll)
        self._timer.cancel()
        node.listen(topics.MODEL, self._on_message, raw=True)

    def _on_message(self, content: bytes) -> None:
        if self._node.lockstep:
            self._adopt(*self._load(content))
        else:
            self._newest = content
            self._timer.reset()
            self._poll()

    def _poll(self) -> None:
        if self._loading and self._loading.done():
            loaded, self._loading = self._loading, None
            try:
                note, version = loaded.result()
            except InputError as error:
                self._node.get_logger().warning(f"{topics.MODEL.name}: {error}")
            else:
                self._adopt(note.model_copy(update={"effective_s": 0.0}), version)
        if self._loading is None and self._newest is None:
            self._timer.cancel()
        elif self._loading is None and self._newest is not None:
            self._loading, self._newest = self._worker.submit(self._load, self._newest), None

    def _load(self, content: bytes) -> tuple[Manifest, Version]:
        parcel = read_bundle(content)
        if parcel.note.checksum == self.checksum:
            return parcel.note, self.version
        if not parcel.files:
            raise error_at(SOURCE, None, "holds no version")
        return parcel.note, self._decode(parcel.files, SOURCE)

    def _adopt(self, note: Manifest, version: Version) -> None:
        self.version, self.checksum = version, note.checksum
        self._take(note.effective_s, version)
