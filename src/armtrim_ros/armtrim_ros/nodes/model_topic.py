"""Model versions as ROS messages, and their loading on the nodes that run them."""

from array import array
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from rclpy.serialization import deserialize_message
from std_msgs.msg import UInt8MultiArray

from armtrim.errors import InputError, error_at
from armtrim.model.version import Version, encode
from armtrim.registry.bundle import SOURCE, Manifest, ModelBundle, checksum, pack, unpack
from armtrim.registry.validation import VersionValidator
from armtrim_ros import topics
from armtrim_ros.nodes.base import ArmNode

_POLL_S = 0.02


def write_bundle(manifest: Manifest, files: Mapping[str, bytes]) -> UInt8MultiArray:
    """Return the message that carries a manifest and a version's files."""
    return UInt8MultiArray(data=array("B", pack(manifest, files)))


def read_bundle(content: bytes) -> ModelBundle:
    """Read a serialised message, or raise `InputError`."""
    return unpack(read_bytes(content))


def read_bytes(content: bytes) -> bytes:
    """Return the data of a serialised UInt8MultiArray, or raise `InputError`."""
    try:
        return bytes(deserialize_message(content, UInt8MultiArray).data)
    except Exception:  # Each middleware raises its own errors.
        raise error_at(SOURCE, None, "is not a UInt8MultiArray") from None


def validator_for(node: ArmNode, start: Version) -> VersionValidator:
    """Return the validator for a node that started with the version `start`."""
    hardware = node.value("mode") == "live" and not node.value("simulated")
    return VersionValidator(node.robot, start, hardware)


class VersionFeed:
    """Subscribes a node to the keeper's announcements of the version in force.

    An unchanged version comes as the same object, so that nothing cross-fades. On wall time a
    version is loaded on another thread, since the node may share its own with the controller.

    Args:
        node: The node that subscribes.
        start: The version that the node started with.
        take: Gets the time at which each announced version takes effect, and the version.
        drives: Whether the node drives the arm, and so takes only what is safe to fade in.

    Attributes:
        version: The latest version.
        checksum: The checksum of its files.
        rollbacks: How many rollbacks the keeper had made when it announced that version.
    """

    def __init__(
        self,
        node: ArmNode,
        start: Version,
        take: Callable[[float, Version], None],
        drives: bool = True,
    ) -> None:
        self.version = start
        self.checksum = checksum(encode(start))
        self.rollbacks = 0
        self._node = node
        self._take = take
        validator = validator_for(node, start)
        self._decode = validator.admit if drives else validator.read
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._loading: Future[tuple[Manifest, Version]] | None = None
        self._newest: bytes | None = None  # Each message is complete, so a flood needs no queue.
        self._timer = node.every(_POLL_S, self._poll)
        self._timer.cancel()
        node.listen(topics.MODEL, self._on_message, raw=True)

    def _on_message(self, content: bytes) -> None:
        if self._node.lockstep:
            manifest, version = self._load(content)
            self._adopt(manifest.effective_s, version, manifest)
        else:
            self._newest = content
            self._timer.reset()
            self._poll()

    def _poll(self) -> None:
        """Adopt what the worker has loaded, and give it the newest message if there is one."""
        if self._loading is not None:
            if not self._loading.done():
                return
            self._finish(self._loading)
        if self._newest is None:
            self._timer.cancel()
        else:
            self._loading = self._worker.submit(self._load, self._newest)
            self._newest = None

    def _finish(self, loaded: Future[tuple[Manifest, Version]]) -> None:
        self._loading = None
        try:
            manifest, version = loaded.result()
        except InputError as error:
            self._node.get_logger().warning(f"{topics.MODEL.name}: {error}")
        else:
            self._adopt(0.0, version, manifest)  # On wall time it takes effect at once.

    def _load(self, content: bytes) -> tuple[Manifest, Version]:
        bundle = read_bundle(content)
        if bundle.manifest.checksum == self.checksum:
            return bundle.manifest, self.version
        if not bundle.files:
            raise error_at(SOURCE, None, "holds no version")
        return bundle.manifest, self._decode(bundle.files, SOURCE)

    def _adopt(self, effective_s: float, version: Version, manifest: Manifest) -> None:
        self.version = version
        self.checksum = manifest.checksum
        self.rollbacks = manifest.rollbacks
        self._take(effective_s, version)
