"""Tells which of a bag's topics belong to the arm whose joint states were read.

An arm's controllers and armtrim's nodes share its namespace, but its joint states may lie deeper.
A Franka publishes `franka/joint_states`, and `joint_states` is a slow copy of that. By names
alone, this looks like two arms that call their joints alike, so the positions are compared.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array

# A copy lags behind its source, so it differs by a share of how much the joint moves.
_COPY_TOLERANCE_RAD = 0.005
_COPY_TOLERANCE_SHARE = 0.2


def depth(topic: str) -> int:
    """Return the number of namespaces that a topic lies in."""
    return topic.strip("/").count("/")


def is_joint_states(topic: str) -> bool:
    """Return whether a topic has the name that joint state broadcasters publish under."""
    return topic.rpartition("/")[2] == "joint_states"


def is_same_motion(position: Array, other: Array) -> bool:
    """Return whether `other` could be a copy of `position`. Both are (T, n); NaN is unknown."""
    for own, theirs in zip(position.T, other.T, strict=True):
        known = np.isfinite(own) & np.isfinite(theirs)
        if known.any():
            tolerance = _COPY_TOLERANCE_RAD + _COPY_TOLERANCE_SHARE * own[known].std()
            if np.median(np.abs(own - theirs)[known]) > tolerance:
                return False
    return True


@dataclass(frozen=True)
class ArmTopics:
    """The joint state topics of a bag, as seen from one arm.

    Attributes:
        states: The topic that was read.
        all_states: Every topic called `joint_states`.
        other_arms: Those that lie higher than `states`, and show its joints in another motion.
    """

    states: str
    all_states: tuple[str, ...]
    other_arms: tuple[str, ...]

    def own(self, namespaces: Mapping[str, str]) -> list[str]:
        """Return this arm's topics among some of one kind, which are given with their namespaces.

        These are the topics of the nearest namespace around the joint states, unless another arm
        is nearer to it. Failing that, they are those of namespaces that hold no joint states,
        which a remapping leads to.
        """
        around = {
            topic: namespace
            for topic, namespace in namespaces.items()
            if _holds(namespace, [self.states]) and not _holds(namespace, self.other_arms)
        }
        if around:
            nearest = max(around.values(), key=len)
            return [topic for topic, namespace in around.items() if namespace == nearest]
        return [topic for topic in namespaces if not _holds(namespaces[topic], self.all_states)]


def _holds(namespace: str, topics: Iterable[str]) -> bool:
    start = f"{namespace.strip('/')}/".lstrip("/")
    return any(topic.lstrip("/").startswith(start) for topic in topics)
