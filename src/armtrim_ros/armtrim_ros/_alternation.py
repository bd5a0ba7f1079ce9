"""Turns the trim off and on by the states' clock, and says so on a topic for `armtrim report`."""

import numpy as np

from armtrim._control.authority import Authority
from armtrim._control.timing import tick
from armtrim_ros import _topics as topics
from armtrim_ros._graph import require_alternation
from armtrim_ros._messages import stamp_at
from armtrim_ros._nodes.base import ArmNode


class Alternation:
    def __init__(self, node: ArmNode) -> None:
        require_alternation(node.value("alternate_s"))
        self._node, self._running = node, False
        self._shares = node.publisher(topics.AUTHORITY)

    def update(self, time: float, authority: Authority) -> None:
        """Once in each window. The authority fades to what it is told, as always."""
        node = self._node
        if not ((period_s := node.value("alternate_s")) or self._running):
            return
        self._running, off = bool(period_s), period_s and tick(time, period_s) % 2
        authority.want(np.array(node.value("authority")) * (not off))
        self._shares.publish(node.joints.write(stamp_at(time), position=authority.share))
