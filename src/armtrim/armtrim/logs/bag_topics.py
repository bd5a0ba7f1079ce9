"""Chooses the topics of a bag that hold one arm's joint states, targets and commands.

An arm's controllers and armtrim's nodes share its namespace, but its joint states may lie deeper.
A Franka publishes `franka/joint_states`, and `joint_states` is a slow copy of that. By names
alone, this looks like two arms that call their joints alike, so the positions are compared.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at, suggestion
from armtrim.logs.bag_streams import FEEDBACK, OUTPUT, Bag, Stream, Timeline
from armtrim.logs.decoding import CONTROLLER_STATE, JOINT_STATE, is_kind

ARMTRIM_TOPICS = {  # by the signal that each one holds
    "target": "armtrim/reference",
    "command": "armtrim/command",
    "authority": "armtrim/authority",
}
# A copy lags behind its source, so it differs by a fraction of how much the joint moves.
_COPY_TOLERANCE_RAD = 0.005
_COPY_TOLERANCE_FRACTION = 0.2
_COMPARED_ROWS = 2000
_FULL_RATE_FRACTION = 0.9  # Topics of one driver differ by the few messages that a recorder loses.
_MAX_LISTED_TOPICS = 8


def depth(topic: str) -> int:
    """Return the number of namespaces that a topic lies in."""
    return topic.strip("/").count("/")


def is_joint_states(topic: str) -> bool:
    """Return whether a topic has the name that joint state broadcasters publish under."""
    return topic.rpartition("/")[2] == "joint_states"


def choose_states(
    bag: Bag,
    joints: tuple[str, ...] | None,
    asked: str | None,
    target: str | None,
    preferred: str | None,
) -> str:
    """Return the stream to read the joint states from, and warn if there were others.

    If no joint state names the arm's joints, a trajectory controller's feedback serves.

    Args:
        bag: The bag.
        joints: The robot's joints, if there is a robot.
        asked: The topic that the user named, without a leading slash.
        target: Likewise the topic of the target, which is therefore no candidate.
        preferred: The topic that the profile names, which may lie in any namespace.
    """
    streams = bag.streams_of(JOINT_STATE)
    feedbacks = {name: each for name, each in bag.streams.items() if name.endswith(FEEDBACK)}
    damage = "".join(f" {warning}" for warning in bag.warnings)
    if asked:
        topic = _find(bag, asked, damage)
        if topic + FEEDBACK in feedbacks:
            return topic + FEEDBACK
        if topic not in streams:
            raise error_at(bag.path, None, f"{topic} holds {bag.kinds[topic]}, not {JOINT_STATE}")
        candidates = {topic: streams[topic]}
    else:
        candidates = {
            name: stream
            for name, stream in streams.items()
            if name.lstrip("/") != target and not name.endswith(tuple(ARMTRIM_TOPICS.values()))
        }
        has_the_arm = any(_names_any(stream, joints) for stream in candidates.values())
        of_the_arm = {name: each for name, each in feedbacks.items() if _names_any(each, joints)}
        if of_the_arm and not has_the_arm:
            candidates = of_the_arm
        candidates = candidates or feedbacks
    if not bag.kinds:
        raise error_at(bag.path, None, f"holds no messages.{damage}")
    if not candidates:
        cause = f"has no {JOINT_STATE} message, only {_contents(bag):.600}."
        raise error_at(bag.path, None, cause + damage)
    topic = _best(candidates, joints, preferred)
    if not candidates[topic].groups:
        cause = next(iter(candidates[topic].lost.values()), "armtrim was idle")
        raise error_at(bag.path, None, f"no message on {topic} can be used: {cause}")
    others = [name.removesuffix(FEEDBACK) for name in candidates if name != topic]
    if others:
        chosen = topic.removesuffix(FEEDBACK)
        bag.warnings.append(f"Read {chosen}; --topic picks another: {', '.join(others)}.")
    return topic


def _names_any(stream: Stream, joints: tuple[str, ...] | None) -> bool:
    """Return whether a stream names one of the robot's joints or, without a robot, any joint."""
    names = {name.lower() for name in stream.joints}
    return bool(names if joints is None else names & {joint.lower() for joint in joints})


def _find(bag: Bag, asked: str, damage: str = "") -> str:
    """Return the bag's spelling of a topic that the user named."""
    for topic in bag.kinds:
        if topic.lstrip("/") == asked:
            return topic
    hint = suggestion(f"/{asked}", bag.kinds)
    raise error_at(bag.path, None, f"has no message on '/{asked}'; {hint}{damage}")


def _contents(bag: Bag) -> str:
    """List the topics with their types or, if there are many, only the types."""
    if len(bag.kinds) > _MAX_LISTED_TOPICS:
        return ", ".join(dict.fromkeys(bag.kinds.values()))
    return ", ".join(f"{topic} ({kind})" for topic, kind in bag.kinds.items())


def _best(
    candidates: Mapping[str, Stream], joints: tuple[str, ...] | None, preferred: str | None
) -> str:
    """Return the topic with the arm's joints that the profile names, or else the fastest."""
    ending = f"/{preferred.lstrip('/')}" if preferred else None

    def rank(name: str) -> tuple[bool, ...]:
        has_the_arm = _names_any(candidates[name], joints)
        absolute = f"/{name.lstrip('/')}"
        in_a_namespace = ending is not None and absolute.endswith(ending)
        return has_the_arm, absolute == ending, in_a_namespace, name.endswith("joint_states")

    best = max(map(rank, candidates))
    counts = {name: stream.count for name, stream in candidates.items() if rank(name) == best}
    full_rate = _FULL_RATE_FRACTION * max(counts.values())
    fastest = [name for name, count in counts.items() if count >= full_rate]
    # A Franka also publishes `desired_joint_states` at the full rate, and those are not measured.
    return max(fastest, key=lambda name: (is_joint_states(name), counts[name]))


@dataclass(frozen=True)
class ArmTopics:
    """The joint state topics of a bag, as seen from one arm.

    Attributes:
        joints: The arm's joints, as the bag spells them.
        states: The topic that was read.
        all_states: Every topic called `joint_states`.
        other_arms: Those that lie higher than `states`, and show its joints in another motion.
    """

    joints: list[str]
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

    def joints_in(self, stream: Stream) -> int:
        """Return how many of the arm's joints a stream names."""
        return len(stream.joints.intersection(self.joints))


def _holds(namespace: str, topics: Iterable[str]) -> bool:
    start = f"{namespace.strip('/')}/".lstrip("/")
    return any(topic.lstrip("/").startswith(start) for topic in topics)


def arm_topics(
    bag: Bag, states: str, joints: list[str], position: Array, timeline: Timeline
) -> ArmTopics:
    """Sort the joint state topics that lie higher than `states` into its copies and other arms."""
    all_states = [
        topic
        for topic, kind in bag.kinds.items()
        if is_joint_states(topic) and is_kind(kind, JOINT_STATE)
    ]
    rows = slice(None, None, len(timeline) // _COMPARED_ROWS + 1)
    sparse = Timeline(timeline.times[rows], timeline.clock)
    other_arms = []
    for topic in all_states:
        if topic in bag.streams and depth(topic) < depth(states):
            theirs, covered = sparse.interpolate(bag.streams[topic].groups, "position", joints)
            if not _is_same_motion(position[rows][covered], theirs[covered]):
                other_arms.append(topic)
    return ArmTopics(joints, states, tuple(all_states), tuple(other_arms))


def _is_same_motion(position: Array, other: Array) -> bool:
    """Return whether `other` could be a copy of `position`. Both are (T, n); NaN is unknown."""
    for own, theirs in zip(position.T, other.T, strict=True):
        known = np.isfinite(own) & np.isfinite(theirs)
        if known.any():
            tolerance = _COPY_TOLERANCE_RAD + _COPY_TOLERANCE_FRACTION * own[known].std()
            if np.median(np.abs(own - theirs)[known]) > tolerance:
                return False
    return True


def named_target(bag: Bag, arm: ArmTopics, asked: str, may_follow: bool) -> str | None:
    """Return the topic that the user named as the target, if it can be one.

    If more of the bag `may_follow`, a topic that has had no message yet gives None.
    """
    if may_follow and asked not in [topic.lstrip("/") for topic in bag.kinds]:
        return None
    topic = _find(bag, asked)
    if topic == arm.states:
        raise error_at(bag.path, None, f"{topic} cannot be both the states and their target")
    if topic not in bag.streams:
        cause = f"holds {bag.kinds[topic]}, not {JOINT_STATE} or {CONTROLLER_STATE}"
        raise error_at(bag.path, None, f"{topic} {cause}")
    if not arm.joints_in(bag.streams[topic]):
        raise error_at(bag.path, None, f"{topic} names none of the joints of {arm.states}")
    return topic


def stream_for(
    bag: Bag, arm: ArmTopics, signal: str, rows: int, sends_reference: bool
) -> str | None:
    """Return the stream that holds a signal: armtrim's own, or else a trajectory controller's.

    Args:
        bag: The bag.
        arm: The arm whose signal is wanted.
        signal: A key of `ARMTRIM_TOPICS`.
        rows: The number of joint states.
        sends_reference: If true, a trajectory controller's output is not taken for the command.
    """
    suffix = ARMTRIM_TOPICS[signal]
    namespaces = {
        topic: topic.removesuffix(suffix)
        for topic, stream in bag.streams.items()
        if topic.endswith(suffix) and stream.groups
    }
    ours = arm.own(namespaces)
    if len(ours) == 1:
        return ours[0]
    controller = _trajectory_controller(bag, arm)
    if controller is None or signal == "authority":
        return None
    if signal == "target":
        return controller
    output = bag.streams.get(controller + OUTPUT)
    # An output that skips cycles would show a delay that is not there.
    if sends_reference or output is None or output.count < _FULL_RATE_FRACTION * rows:
        return None
    return controller + OUTPUT


def _trajectory_controller(bag: Bag, arm: ArmTopics) -> str | None:
    """Return the state topic of the trajectory controller that has the most of the arm's joints."""
    streams = bag.streams_of(CONTROLLER_STATE)
    namespaces = {
        topic: "/".join(topic.split("/")[:-2])  # from <namespace>/<controller>/controller_state
        for topic, stream in streams.items()
        if arm.joints_in(stream)
    }

    def rank(topic: str) -> tuple[int, int]:
        return arm.joints_in(streams[topic]), streams[topic].count

    return max(arm.own(namespaces), key=rank, default=None)
