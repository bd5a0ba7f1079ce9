"""A recording from a bag: one topic's joint states, with their targets and commands."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.errors import error_at, suggestion
from armtrim.logs import SIMULATOR_FRAME
from armtrim.logs.bag_files import ZSTD, messages, unpack
from armtrim.logs.decoding import (
    CONTROLLER_STATE,
    JOINT_STATE,
    STRING,
    controller_state,
    decoded,
    is_kind,
    joint_state,
)
from armtrim.logs.repair import MAX_ROWS, Recording, gap_s, typical_step_s

# MERGED: Collects a bag's JointState messages into arrays, by topic and by the joints that they name.

OUTPUT = " output"
DESCRIPTION = "robot_description"
_MAX_GROUPS = 256


@dataclass(eq=False)
class Group:
    """The messages of one topic that name the same joints, in whatever order."""

    names: tuple[str, ...]
    named: bool
    frame: str
    clocks: array = field(default_factory=lambda: array("d"))  # number, stamp, receive time
    values: dict[str, array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.clocks) // 3

    def times(self) -> Array:
        return np.frombuffer(self.clocks).reshape(-1, 3)

    def take(self, name: str, joints: list[str]) -> Array:
        """Moves a field out, as (T, joints); NaN where the messages left it empty."""
        if name not in self.values:
            return np.broadcast_to(np.nan, (len(self), len(joints)))
        values = np.frombuffer(self.values.pop(name)).reshape(len(self), -1)
        return values[:, [self.names.index(joint) for joint in joints]]


@dataclass(eq=False)
class Stream:
    groups: dict[frozenset[str], Group] = field(default_factory=dict)
    count: int = 0
    lost: dict[int, str] = field(default_factory=dict)

    def add(self, message: Any, received_ns: int, fields: tuple[str, ...]) -> None:
        width = len(message.name) or len(message.position)
        named = any(message.name)
        names = tuple(message.name) if named else tuple(f"joint_{k + 1}" for k in range(width))
        key = frozenset(names)
        if not width or len(key) < width:
            self.lost[self.count] = "its joint names are missing or repeat"
            return
        if (group := self.groups.get(key)) is None:
            if len(self.groups) >= _MAX_GROUPS:
                self.lost[self.count] = f"the topic has over {_MAX_GROUPS} sets of joint names"
                return
            group = self.groups[key] = Group(names, named, message.header.frame_id)
        order = slice(None) if names == group.names else [names.index(k) for k in group.names]
        for name in fields:
            values = getattr(message, name)
            if len(values) == width:
                if name not in group.values:
                    group.values[name] = array("d", [np.nan]) * (width * len(group))
                group.values[name].extend(values[order].tolist())
            elif name in group.values:
                group.values[name].extend([np.nan] * width)
        stamp = message.header.stamp
        group.clocks.extend((self.count, stamp.sec + stamp.nanosec / 1e9, received_ns / 1e9))


def collect(
    path: Path, fields_of: Callable[[str, str], tuple[str, ...]], warnings: list[str]
) -> tuple[dict[str, Stream], dict[str, str], dict[str, str]]:
    """Read a bag's streams, each topic's type, and the last URDF on each `robot_description`.

    The streams are of the topics for whose name and type `fields_of` names any field.
    A trajectory controller's state gives its reference, and its output as the topic plus `OUTPUT`.
    """
    streams: dict[str, Stream] = {}
    kinds: dict[str, str] = {}
    descriptions: dict[str, str] = {}
    fields_of = cache(fields_of)
    for (topic, kind, encoding), received_ns, content in messages(path, warnings):
        kinds[topic] = kind
        if topic.endswith(DESCRIPTION) and is_kind(kind, STRING):
            try:
                descriptions[topic] = decoded(_unpacked(content), encoding, STRING).data
            except Exception:  # the generated decoders raise whatever bad bytes lead them to
                warnings.append(f"A message on {topic} is not a valid String, and was ignored.")
        if not (fields := fields_of(topic, kind)):
            continue
        if (stream := streams.get(topic)) is None:
            stream = streams[topic] = Stream()
        stream.count += 1
        if stream.count > MAX_ROWS:
            raise error_at(path, None, f"{topic} has more than the limit of {MAX_ROWS} messages")
        try:
            plain = _unpacked(content)
            if is_kind(kind, CONTROLLER_STATE):
                message, output = controller_state(plain, encoding)
            else:
                message, output = joint_state(plain, encoding), None
        except Exception:  # the generated decoders raise whatever bad bytes lead them to
            stream.lost[stream.count] = f"it is not a valid {kind.rpartition('/')[2]}"
            continue
        if output:
            outputs = streams.setdefault(topic + OUTPUT, Stream())
            outputs.count += 1
            outputs.add(output, received_ns, ("position", "effort"))
        # An idle controller publishes what it would send, and that did not move the arm.
        if message.header.frame_id != "idle" or "/armtrim/" not in f"/{topic}":
            stream.add(message, received_ns, fields)
    return streams, kinds, descriptions


def _unpacked(content: bytes) -> bytes:
    return unpack(b"zstd", content) if content.startswith(ZSTD) else content


def describe(kinds: dict[str, str]) -> str:
    counts = Counter(kinds.values())
    listed = (f"{topic} ({kind})" for topic, kind in kinds.items())
    return ", ".join(listed if len(kinds) <= 8 else counts)


# MERGED: Tells which of a bag's topics belong to the arm whose joint states were read.
#
# An arm's controllers and armtrim's nodes share its namespace, but its joint states may lie deeper.
# A Franka publishes `franka/joint_states`, and `joint_states` is a slow copy of that. By names
# alone, this looks like two arms that call their joints alike, so the positions are compared.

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


# MERGED: A bag's other topics, which say what the arm was asked for, brought to the states' times.

OURS = {
    "target": "armtrim/reference",
    "command": "armtrim/command",
    "authority": "armtrim/authority",
}
STAMP, RECEIVED = 1, 2
MIN_COVER = 0.95
_MAX_BAD_STAMPS = 0.01
_FULL_RATE = 0.9  # an output that skips cycles would show a delay that is not there


def companion(
    path: Path,
    signal: str,
    asked: str | None,
    arm: ArmTopics,
    joints: list[str],
    streams: dict[str, Stream],
    kinds: dict[str, str],
    rows: int,
    sends_reference: bool,
) -> str | None:
    """The topic for a signal: the one asked for, or armtrim's, or a trajectory controller's."""

    states = arm.states

    def shared(topic: str) -> int:
        return len({*joints} & {name for key in streams[topic].groups for name in key})

    if asked:
        topic = next((name for name in kinds if name.lstrip("/") == asked), None)
        if topic is None:
            hint = suggestion(f"/{asked}", kinds)
            raise error_at(path, None, f"has no message on '/{asked}'; {hint}")
        if topic == states:
            raise error_at(path, None, f"{topic} cannot be both the states and their target")
        if topic not in streams:
            kind = f"holds {kinds[topic]}, not {JOINT_STATE} or {CONTROLLER_STATE}"
            raise error_at(path, None, f"{topic} {kind}")
        if not shared(topic):
            raise error_at(path, None, f"{topic} names none of the joints of {states}")
        return topic
    suffix = OURS[signal]
    ours = [name for name in streams if name.endswith(suffix) and streams[name].groups]
    ours = arm.own({name: name.removesuffix(suffix) for name in ours})
    if len(ours) == 1:
        return ours[0]
    stock = [k for k in streams if is_kind(kinds.get(k, ""), CONTROLLER_STATE) and shared(k)]
    stock = arm.own({name: "/".join(name.split("/")[:-2]) for name in stock})
    if signal == "authority" or not stock:
        return None
    topic = max(stock, key=lambda name: (shared(name), streams[name].count))
    if signal == "target":
        return topic
    output = None if sends_reference else streams.get(topic + OUTPUT)
    return topic + OUTPUT if output and output.count >= _FULL_RATE * rows else None


def stamp_fault(stamps: Array) -> str | None:
    steps = np.diff(stamps)
    if np.mean(stamps == 0) > _MAX_BAD_STAMPS and np.sum(stamps == 0) > 1:
        return "are zero"
    if np.sum(steps == 0) > _MAX_BAD_STAMPS * len(steps):
        return "repeat"
    return "run backwards" if np.sum(steps < 0) > _MAX_BAD_STAMPS * len(steps) else None


def gather(
    groups: list[Group], name: str, joints: list[str], clocks: Array, clock: int
) -> tuple[Array, Mask]:
    """A field of other messages at the rows' times, and the rows that they come near."""
    values, near = np.full((len(clocks), len(joints)), np.nan), np.zeros(len(clocks), bool)
    for group in sorted(groups, key=len):
        if name not in group.values or not (held := [j for j in joints if j in group.names]):
            continue
        times = group.times()
        restarts = (np.diff(clocks[:, clock]) < 0).any()
        common = RECEIVED if restarts or stamp_fault(times[:, STAMP]) else clock
        order, now = np.argsort(times[:, common], kind="stable"), clocks[:, common]
        then, taken = times[order, common], group.take(name, held)
        for index, joint in enumerate(held):
            values[:, joints.index(joint)] = resample(now, then, taken[order, index, None])[:, 0]
        after = np.searchsorted(then, now).clip(max=len(then) - 1)
        distance = np.minimum(np.abs(then[after] - now), np.abs(then[(after - 1).clip(0)] - now))
        near |= distance < gap_s(typical_step_s(then)) / 2
    return values, near


def add_companion(
    r: Recording,
    signal: str,
    topic: str,
    stream: Stream,
    joints: list[str],
    clocks: Array,
    clock: int,
) -> None:
    groups = list(stream.groups.values())
    efforts = (np.frombuffer(g.values["effort"]) for g in groups if "effort" in g.values)
    name = "effort" if any((np.abs(effort) > 0).any() for effort in efforts) else "position"
    values, near = gather(groups, name, joints, clocks, clock)
    if not near.any() or np.isnan(values).all():
        return
    if signal == "authority":
        values[~near] = -1.0  # neither off nor on
    elif not near.all():
        values[~near] = np.nan_to_num(r.signals[name][~near]) if name in r.signals else 0.0
        r.followed = near if r.followed is None else r.followed & near
        if near.mean() < MIN_COVER:
            r.warnings.append(f"{topic.lstrip('/')} covers only {near.mean():.0%} of the samples.")
    r.signals[signal] = values


_COMPARED_ROWS = 2000
_FULL_RATE_SHARE = 0.9  # Topics of one driver differ by the few messages that a recorder loses.


def read_bag(
    path: Path,
    joints: tuple[str, ...] | None,
    signals: tuple[str, ...],
    topic: str | None,
    target: str | None = None,
    sends_reference: bool = False,
    preferred: str | None = None,
) -> Recording:
    measured = ("position", *(name for name in ("velocity", "effort") if name in signals))
    asked, target = topic and topic.lstrip("/"), target and target.lstrip("/")

    def fields_of(name: str, kind: str) -> tuple[str, ...]:
        if is_kind(kind, CONTROLLER_STATE):
            return ("position",) * ("target" in signals or "command" in signals)
        if not is_kind(kind, JOINT_STATE):
            return ()
        if name.lstrip("/") == asked:
            return measured
        if name.lstrip("/") == target:
            return ("position",)
        for signal, suffix in OURS.items():
            if name.endswith(suffix):
                return ("position", "effort")[: 1 + (signal == "command")] * (signal in signals)
        if "/armtrim/" in f"/{name}":
            return ()
        if not asked:
            return measured
        return ("position",) if is_joint_states(name) and depth(name) < depth(asked) else ()

    warnings: list[str] = []
    streams, kinds, descriptions = collect(path, fields_of, warnings)
    states = {k: v for k, v in streams.items() if is_kind(kinds.get(k, ""), JOINT_STATE)}
    states = {k: v for k, v in states.items() if k.lstrip("/") != target or target == asked}
    topic = _choose(path, states, kinds, joints, asked, preferred, warnings)
    stream = streams.pop(topic)
    spelling = _match(path, topic, stream, joints, warnings)
    names, groups = list(spelling.values()), list(stream.groups.values())
    # The messages that carry most of the arm set the rows; the rest is interpolated onto them.
    lead = max(groups, key=lambda group: (len({*group.names} & {*names}), len(group)))
    shared = [name for name in names if name in lead.names]
    main = [group for group in groups if {*shared} <= {*group.names}]
    clocks = np.concatenate([group.times() for group in main])
    order = np.argsort(clocks[:, 0]) if len(main) > 1 else slice(None)
    clocks, clock = clocks[order], STAMP
    if fault := stamp_fault(clocks[:, STAMP]):
        warnings.append(f"The stamps on {topic} {fault}; the receive times are used instead.")
        clock = RECEIVED
    found, apart = {}, [name for name in names if name not in shared]
    for name in measured:
        values, near = gather([g for g in groups if g not in main], name, names, clocks, clock)
        if name == "position" and apart and near.mean() < MIN_COVER:
            warnings.append(
                f"The messages for {', '.join(apart)} cover only {near.mean():.0%} of the "
                "samples; the rest is filled in."
            )
        parts = [group.take(name, shared) for group in main]
        own = parts[0] if len(parts) == 1 else np.concatenate(parts)[order]
        values[:, [names.index(joint) for joint in shared]] = own
        found[name] = values
    recording = Recording(
        path,
        tuple(spelling),
        clocks[:, clock].copy(),
        found,
        clocks[:, 0].copy(),
        stream.count,
        topic,
        named=lead.named,
        simulated=lead.frame == SIMULATOR_FRAME,
        others=tuple(dict.fromkeys(name for group in groups for name in group.names)),
        lost=stream.lost,
        warnings=warnings,
    )
    arm = _arm_topics(topic, streams, kinds, names, found["position"], clocks, clock)
    described = arm.own({name: name.removesuffix(DESCRIPTION) for name in descriptions})
    if len(described) == 1:
        recording.description = descriptions[described[0]]
    for signal in OURS:
        wanted = target if signal == "target" else None
        if names and signal in signals:
            source = companion(
                path, signal, wanted, arm, names, streams, kinds, len(clocks), sends_reference
            )
            if source is not None:
                add_companion(recording, signal, source, streams[source], names, clocks, clock)
    return recording


def _arm_topics(
    topic: str,
    streams: dict[str, Stream],
    kinds: dict[str, str],
    joints: list[str],
    position: Array,
    clocks: Array,
    clock: int,
) -> ArmTopics:
    """Sort the joint states that lie higher than `topic` into its copies and other arms."""
    all_states = [k for k in kinds if is_joint_states(k) and is_kind(kinds[k], JOINT_STATE)]
    rows = slice(None, None, len(clocks) // _COMPARED_ROWS + 1)
    other_arms = []
    for name in all_states:
        if name in streams and depth(name) < depth(topic):
            # Gathering empties the groups, and this topic may yet be asked for as the target.
            groups = [replace(g, values=dict(g.values)) for g in streams[name].groups.values()]
            theirs, near = gather(groups, "position", joints, clocks[rows], clock)
            if not is_same_motion(position[rows][near], theirs[near]):
                other_arms.append(name)
    return ArmTopics(topic, tuple(all_states), tuple(other_arms))


def _choose(
    path: Path,
    streams: dict[str, Stream],
    kinds: dict[str, str],
    joints: tuple[str, ...] | None,
    asked: str | None,
    preferred: str | None,
    warnings: list[str],
) -> str:
    losses = "".join(f" {warning}" for warning in warnings)
    if asked:
        topic = next((name for name in kinds if name.lstrip("/") == asked), None)
        if topic is None:
            hint = suggestion(f"/{asked}", kinds)
            raise error_at(path, None, f"has no message on '/{asked}'; {hint}{losses}")
        if topic not in streams:
            raise error_at(path, None, f"{topic} holds {kinds[topic]}, not {JOINT_STATE}")
        candidates = [topic]
    else:
        candidates = [name for name in streams if not name.endswith(tuple(OURS.values()))]
    if not candidates:
        cause = f"has no {JOINT_STATE} message, only {describe(kinds):.600}."
        raise error_at(path, None, (cause if kinds else "holds no messages.") + losses)
    topic = _best(candidates, streams, joints, preferred)
    if not streams[topic].groups:
        cause = next(iter(streams[topic].lost.values()), "armtrim was idle")
        raise error_at(path, None, f"no message on {topic} can be used: {cause}")
    if others := [name for name in candidates if name != topic]:
        warnings.append(f"Read {topic}; --topic picks another: {', '.join(others)}.")
    return topic


def _best(
    candidates: list[str],
    streams: dict[str, Stream],
    joints: tuple[str, ...] | None,
    preferred: str | None,
) -> str:
    """Return the topic with the arm's joints that the profile names, or else the fastest."""
    wanted = {joint.lower() for joint in joints or ()}
    ending = f"/{preferred.lstrip('/')}" if preferred else None

    def rank(name: str) -> tuple[bool, ...]:
        held = {joint.lower() for key in streams[name].groups for joint in key}
        absolute = f"/{name.lstrip('/')}"
        in_a_namespace = ending is not None and absolute.endswith(ending)
        return (
            bool(held & wanted),
            absolute == ending,
            in_a_namespace,
            name.endswith("joint_states"),
        )

    best = max(map(rank, candidates))
    counts = {name: streams[name].count for name in candidates if rank(name) == best}
    fastest = [name for name in counts if counts[name] >= _FULL_RATE_SHARE * max(counts.values())]
    # A Franka also publishes `desired_joint_states` at the full rate, and those are not measured.
    return max(fastest, key=lambda name: (is_joint_states(name), counts[name]))


def _match(
    path: Path, topic: str, stream: Stream, joints: tuple[str, ...] | None, warnings: list[str]
) -> dict[str, str]:
    """The bag's name for each of `joints` that it has."""
    groups = sorted(stream.groups.values(), key=len, reverse=True)
    if not groups[0].named:
        names = groups[0].names
        if joints is not None and len(joints) != len(names):
            cause = f"{topic} holds {len(names)} joints without names; the robot has {len(joints)}"
            raise error_at(path, None, cause)
        taken = "taken to be in the robot's order" if joints else "numbered in order"
        warnings.append(f"The joints on {topic} have no names, and are {taken}.")
        return dict(zip(joints or names, names, strict=True))
    held = dict.fromkeys(name for group in groups if group.named for name in group.names)
    lowered = {name.lower(): name for name in held}
    return {
        j: j if j in held else lowered[j.lower()] for j in joints or held if j.lower() in lowered
    }
