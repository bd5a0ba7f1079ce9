"""With `safety.on_collision: hold`: a collision is a fault, and so is the silence of its watch."""

import math

from sensor_msgs.msg import JointState

from armtrim._control.controller import Controller, Mode
from armtrim._online.contact import COLLISION
from armtrim_ros._estimates import CONTACT
from armtrim_ros._messages import seconds

MAX_SILENCE_S = 1.0
UNWATCHED = "nothing watches for collisions: the estimator is late or gone, or there is no effort"


class CollisionStop:
    def __init__(self, core: Controller) -> None:
        self._core = core
        self._armed_at = self._heard_at = -math.inf

    def on_external(self, message: JointState) -> None:
        if self._core.mode is Mode.FOLLOWING and seconds(message.header.stamp) > self._armed_at:
            self._heard_at = seconds(message.header.stamp)
            if message.header.frame_id == CONTACT:
                self._core.abandon(COLLISION, blocked=True)

    def watch(self) -> None:
        time = self._core.states.time
        if self._core.mode is not Mode.FOLLOWING:
            self._armed_at = self._heard_at = time
        elif time - self._heard_at > MAX_SILENCE_S:
            self._core.hold(UNWATCHED)
