"""Makes a recording of collected topics: one's joint states, with their targets and commands."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError, error_at
from armtrim.logs import SIMULATOR_FRAME
from armtrim.logs.bag_streams import (
    DESCRIPTION,
    FEEDBACK,
    NUMBER,
    RECEIVED,
    STAMP,
    Bag,
    Group,
    Stream,
    Timeline,
    stamp_fault,
)
from armtrim.logs.bag_topics import (
    ARMTRIM_TOPICS,
    arm_topics,
    choose_states,
    depth,
    is_joint_states,
    named_target,
    stream_for,
)
from armtrim.logs.decoding import CONTROLLER_STATE, JOINT_STATE, is_kind
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording

MIN_COVERAGE = 0.95  # a topic that covers fewer of the rows gets a warning
# The end of a piece is held back for the next, since its targets may lie later in the file.
_HELD_BACK_FRACTION = 0.1
_MIN_PIECE_ROWS = 100
_OVERLAP_S = 1.0  # of the other topics, from one piece to the next
_MAX_DISORDER_S = 10.0
_FALSE_POSE_RAD = 0.1  # how far a second publisher's pose must be from the arm's to be noticed
_MIN_FALSE_POSES = 3
_MAX_FALSE_RUN = 5


def wanted_fields(topic: str, kind: str, query: Query) -> dict[str, tuple[str, ...]]:
    """Return the fields to keep of each point in a topic's messages, or none if it is of no use."""
    asked = (query.topic or "").lstrip("/")
    if is_kind(kind, CONTROLLER_STATE):
        return {
            "reference": ("position",) if {"target", "command"} & set(query.signals) else (),
            "feedback": query.measured if asked in ("", topic.lstrip("/")) else (),
            "output": ("position", "effort") if "command" in query.signals else (),
        }
    fields = _joint_state_fields(topic, asked, query) if is_kind(kind, JOINT_STATE) else ()
    return {"": fields} if fields else {}


def _joint_state_fields(topic: str, asked: str, query: Query) -> tuple[str, ...]:
    if asked and topic.lstrip("/") == asked:
        return query.measured
    if query.target and topic.lstrip("/") == query.target.lstrip("/"):
        return ("position",)
    for signal, suffix in ARMTRIM_TOPICS.items():
        if signal in query.signals and topic.endswith(suffix):
            return ("position", "effort") if signal == "command" else ("position",)
    if "/armtrim/" in f"/{topic}" or topic.endswith(tuple(ARMTRIM_TOPICS.values())):
        return ()
    if not asked:
        return query.measured
    # Joint states that lie higher may be a copy or another arm, and their positions tell which.
    return ("position",) if is_joint_states(topic) and depth(topic) < depth(asked) else ()


def recordings_of(bag: Bag, collecting: Iterable[float], query: Query) -> Iterator[Recording]:
    """Yield what is collected in `bag` as one recording or, if the query allows it, in pieces.

    Args:
        bag: An empty bag.
        collecting: Adds messages to the bag at each step, and gives the fraction that is done.
        query: What to read.
    """
    assembler = _Assembler(bag, query)
    piece_values = query.piece_values
    for done in collecting:
        if piece_values is not None and bag.new_values >= piece_values:
            bag.new_values = 0
            yield from assembler.cut_piece(min(done, 1 - 1e-9))
    recording = assembler.recording(done=1.0)
    bag.streams = {}
    yield recording


class _Assembler:
    """Makes the recordings of one bag. The first of them decides the topic and the joints."""

    def __init__(self, bag: Bag, query: Query) -> None:
        self._bag = bag
        self._query = query
        self._target = query.target.lstrip("/") if query.target else None
        self._chosen: tuple[str, dict[str, str]] | None = None
        self._rows = 0
        self._false_rows = 0
        self._sources: set[str] = set()  # the other topics that have been used
        self._covered = Counter[str]()  # how many rows each of the other topics has covered
        self._unmeasured = Counter[str]()  # how many rows lack the joints of separate messages

    def cut_piece(self, done: float) -> Iterator[Recording]:
        """Yield a recording of most of what is held, if that has enough joint states."""
        bag = self._bag
        try:
            name, _ = self._choose()
        except InputError:
            return  # The joint states may yet begin. If they never do, the end of the bag says so.
        states = bag.streams[name]
        times = max(states.groups, key=len).times
        if len(times) < _MIN_PIECE_ROWS:
            return
        first_later = times[-round(_HELD_BACK_FRACTION * len(times))]
        later = {}
        for other, stream in bag.streams.items():
            if other == name:
                later[other] = stream.split_off(first_later[NUMBER])
            else:
                number = stream.last_number_before(first_later[RECEIVED] - _OVERLAP_S)
                later[other] = stream.copy_from(number)
        recording = self.recording(done)
        bag.streams = later
        yield recording

    def recording(self, done: float) -> Recording:
        """Return a recording of all the joint states that are held."""
        bag = self._bag
        name, spelling = self._choose()
        recording, timeline = self._states(name, spelling)
        recording.done = done
        names = list(spelling.values())
        arm = arm_topics(bag, name, names, recording.signals["position"], timeline)
        described = arm.own({topic: topic.removesuffix(DESCRIPTION) for topic in bag.descriptions})
        if len(described) == 1:
            recording.description = bag.descriptions[described[0]]
        for signal in ARMTRIM_TOPICS:
            if not names or signal not in self._query.signals:
                continue
            if signal == "target" and self._target:
                source = named_target(bag, arm, self._target, may_follow=done < 1)
            else:
                source = stream_for(bag, arm, signal, len(timeline), self._query.sends_reference)
            if source is not None:
                self._add_signal(recording, signal, source, names, timeline)
        recording.warnings = self._warnings(name.removesuffix(FEEDBACK))
        return recording

    def _choose(self) -> tuple[str, dict[str, str]]:
        """Return the stream of the joint states, and the bag's name for each joint."""
        if self._chosen is None:
            bag = self._bag
            query = self._query
            asked = query.topic.lstrip("/") if query.topic else None
            name = choose_states(bag, query.joints, asked, self._target, query.preferred)
            self._chosen = (name, _match_joints(bag, name, bag.streams[name], query.joints))
        return self._chosen

    def _states(self, name: str, spelling: dict[str, str]) -> tuple[Recording, Timeline]:
        """Return a recording of the joint states alone, and the times of its rows.

        The messages that carry most of the arm become the rows. Joints that come in other messages
        are interpolated onto them.
        """
        topic = name.removesuffix(FEEDBACK)
        stream = self._bag.streams[name]
        names = list(spelling.values())
        groups = stream.groups
        lead = _lead_group(groups, names)
        lead_joints = tuple(joint for joint in names if joint in lead.names)
        other_joints = [joint for joint in names if joint not in lead.names]
        row_groups = [group for group in groups if set(lead_joints) <= set(group.names)]
        other_groups = [group for group in groups if group not in row_groups]
        rows = Group.joined([self._narrowed(group, lead_joints) for group in row_groups])

        false = _second_publisher(rows)
        # In a fault's bag the stamps stay, since the loop went by them and they may be the fault.
        fault = stamp_fault(rows.times[~false, STAMP]) if self._bag.fault is None else None
        if fault:
            warning = f"The stamps on {topic} {fault}; the receive times are used instead."
            self._bag.warnings.append(warning)
        timeline = Timeline(rows.times, RECEIVED if fault else STAMP)
        self._rows += len(rows)
        self._false_rows += int(false.sum())

        signals = dict(rows.values)
        for field in signals if other_joints else ():
            values, covered = timeline.interpolate(other_groups, field, names)
            if field == "position":
                self._unmeasured[", ".join(other_joints)] += int(np.sum(~covered))
            values[:, [names.index(joint) for joint in lead_joints]] = rows.values[field]
            signals[field] = values
        recording = Recording(
            source=self._bag.path,
            joints=tuple(spelling),
            stamps=rows.times[:, timeline.clock].copy(),
            signals=signals,
            places=rows.times[:, NUMBER].copy(),
            samples=stream.count - int(false.sum()),
            topic=topic,
            named=lead.named,
            simulated=lead.frame == SIMULATOR_FRAME,
            others=tuple(dict.fromkeys(joint for group in groups for joint in group.names)),
            foreign=false,
            fault=self._bag.fault,
            lost=stream.lost,
        )
        return recording, timeline

    def _narrowed(self, group: Group, joints: tuple[str, ...]) -> Group:
        """Return a group with only these joints, and with every wanted field."""
        values = {field: group.take(field, joints) for field in self._query.measured}
        return Group(joints, group.named, group.frame, group.times, values)

    def _add_signal(
        self, recording: Recording, signal: str, topic: str, joints: list[str], timeline: Timeline
    ) -> None:
        """Add a target, a command or the authority from another topic, at the recording's times.

        Rows that the topic does not cover get what was measured in place of a target or a command.
        """
        groups = self._bag.streams[topic].groups
        is_first_piece = self._rows == len(timeline)
        if groups and not is_first_piece:
            earliest_s = min(group.times[:, RECEIVED].min() for group in groups)
            is_new = topic not in self._sources
            if is_new and earliest_s < timeline.times[:, RECEIVED].min() - _MAX_DISORDER_S:
                cause = f"holds {topic} after the joint states that it belongs to, and is too long"
                advice = "sort it by time with `ros2 bag convert`"
                raise error_at(self._bag.path, None, f"{cause} to read at once; {advice}")
        self._sources.add(topic)
        name = "effort" if _has_effort(groups) else "position"
        values, covered = timeline.interpolate(groups, name, joints)
        if not covered.any() or np.isnan(values).all():
            return
        if signal == "authority":
            values[~covered] = -1.0  # neither off nor on
        else:
            self._covered[topic.lstrip("/")] += int(covered.sum())
            if not covered.all():
                measured = recording.signals.get(name)
                values[~covered] = 0.0 if measured is None else np.nan_to_num(measured[~covered])
                followed = recording.followed
                recording.followed = covered if followed is None else followed & covered
        recording.signals[signal] = values

    def _warnings(self, topic: str) -> list[str]:
        """Return what has been wrong with the bag so far."""
        warnings = list(dict.fromkeys(self._bag.warnings))
        if self._false_rows:
            warnings.append(
                f"Left out {self._false_rows} message(s) of a second publisher on {topic}, which "
                "repeats one false pose, as joint_state_publisher does with zeros."
            )
        for joints, count in self._unmeasured.items():
            coverage = 1 - count / self._rows
            if coverage < MIN_COVERAGE:
                warnings.append(
                    f"The messages for {joints} cover only {coverage:.0%} of the samples; the rest "
                    "is filled in."
                )
        for other, count in self._covered.items():
            if count < MIN_COVERAGE * self._rows:
                warnings.append(f"{other} covers only {count / self._rows:.0%} of the samples.")
        return warnings


def _match_joints(
    bag: Bag, topic: str, stream: Stream, joints: tuple[str, ...] | None
) -> dict[str, str]:
    """Return the bag's name for each of `joints` that it has. Case is ignored."""
    groups = sorted(stream.groups, key=len, reverse=True)
    if not groups[0].named:
        names = groups[0].names
        if joints is not None and len(joints) != len(names):
            cause = f"{topic} holds {len(names)} joints without names; the robot has {len(joints)}"
            raise error_at(bag.path, None, cause)
        taken = "taken to be in the robot's order" if joints else "numbered in order"
        bag.warnings.append(f"The joints on {topic} have no names, and are {taken}.")
        return dict(zip(joints or names, names, strict=True))
    recorded = dict.fromkeys(name for group in groups if group.named for name in group.names)
    by_lower_case = {name.lower(): name for name in recorded}
    spelling = {}
    for joint in joints or recorded:
        if joint in recorded:
            spelling[joint] = joint
        elif joint.lower() in by_lower_case:
            spelling[joint] = by_lower_case[joint.lower()]
    return spelling


def _lead_group(groups: list[Group], joints: list[str]) -> Group:
    """Return the group with the most of the joints, and then with the most messages.

    A group that only repeats one pose is passed over if another has some of its joints in motion.
    """
    moving = [group for group in groups if not _repeats_one_pose(group)]
    measured = {joint for group in moving for joint in group.names}.intersection(joints)
    candidates = [group for group in groups if group in moving or measured.isdisjoint(group.names)]
    return max(candidates, key=lambda group: (len(set(group.names) & set(joints)), len(group)))


def _repeats_one_pose(group: Group) -> bool:
    position = group.take("position", group.names)
    return bool((position[-1] == position[0]).all() and (position == position[0]).all())


def _second_publisher(rows: Group) -> Mask:
    """Return the messages that come from a second publisher, such as joint_state_publisher.

    They repeat one exact pose without velocity or effort, to which the arm seems to jump and from
    which it jumps straight back.
    """
    position = rows.values["position"]
    nothing = np.zeros(len(position), bool)
    jumps = np.abs(np.diff(position, axis=0)) > _FALSE_POSE_RAD
    if np.count_nonzero(jumps) < _MIN_FALSE_POSES:
        return nothing
    after_jumps = np.flatnonzero(jumps.any(axis=1)) + 1
    is_bare = np.ones(len(position), bool)
    for field in rows.values.keys() - {"position"}:
        is_bare &= ~(np.abs(rows.values[field]) > 0).any(axis=1)
    brief = after_jumps[:-1][np.diff(after_jumps) <= _MAX_FALSE_RUN]
    poses, counts = np.unique(position[brief[is_bare[brief]]], axis=0, return_counts=True)
    if not len(counts) or counts.max() < _MIN_FALSE_POSES:
        return nothing
    # A simulated arm at rest repeats its pose too, but zeros are then the false one.
    zeros = ~poses.any(axis=1) & (counts >= _MIN_FALSE_POSES)
    false = is_bare & (position == poses[np.argmax(zeros if zeros.any() else counts)]).all(axis=1)
    return false if _returns_each_time(position, false) else nothing


def _returns_each_time(position: Array, false: Mask) -> bool:
    """Return whether the arm is mostly nearer to where it was before a false pose than to that."""
    true_rows = np.flatnonzero(~false)
    interrupted = np.diff(true_rows) > 1
    before = true_rows[:-1][interrupted]
    after = true_rows[1:][interrupted]
    across = np.abs(position[after] - position[before]).max(axis=1)
    away = np.abs(position[before + 1] - position[before]).max(axis=1)
    return bool(2 * np.sum(across < away / 2) > len(before))


def _has_effort(groups: list[Group]) -> bool:
    """Return whether any message has an effort other than zero or NaN."""
    return any((np.abs(group.values.get("effort", 0.0)) > 0).any() for group in groups)
