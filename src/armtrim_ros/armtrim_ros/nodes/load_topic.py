"""The topic on which the dynamics node passes a stated load on, checked and with its time."""

from collections.abc import Callable

from sensor_msgs.msg import JointState

from armtrim.arrays import Array
from armtrim.model.rigid_body import PAYLOAD_TERMS
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, seconds, stamp_at
from armtrim_ros.nodes.base import ArmNode


def write_load(since_s: float, load: Array) -> JointState:
    """Return the message for a load, (4,), that the arm carries from `since_s` on."""
    return NameOrder(PAYLOAD_TERMS).write(stamp_at(since_s), position=load)


def listen_to_loads(node: ArmNode, take: Callable[[float, Array], None]) -> None:
    """Give `take` each stated load, after the time from which it counts."""
    terms = NameOrder(PAYLOAD_TERMS)

    def on_load(message: JointState) -> None:
        take(seconds(message.header.stamp), terms.read(message, "position"))

    node.listen(topics.STATED_LOAD, on_load)
