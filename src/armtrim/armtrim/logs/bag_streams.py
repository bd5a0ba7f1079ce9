"""Holds the joint states of several topics as arrays, by topic and by the joints that they name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import error_at
from armtrim.logs.decoding import is_kind
from armtrim.logs.repair import MAX_ROWS, numbered_joints
from armtrim.logs.series import at_times

# A trajectory controller's state gives three streams. Its reference has the topic's own name, and
# the names of the other two have these endings.
OUTPUT = " output"
FEEDBACK = " feedback"
POINT_ENDINGS = {"": "", "reference": "", "feedback": FEEDBACK, "output": OUTPUT}
DESCRIPTION = "robot_description"
# The columns of `Group.times`: the message's number on its topic, its stamp and its receive time.
NUMBER, STAMP, RECEIVED = range(3)
_MAX_GROUPS = 256
_MAX_BAD_STAMP_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class Group:
    """Messages of one topic that name the same joints.

    Attributes:
        names: The joints, in the order of the columns.
        named: Whether the messages name them. Otherwise they are numbered.
        frame: The `frame_id` of the first message.
        times: The number, the stamp and the receive time of each message, (T, 3).
        values: Each field that any of the messages has, such as "position", (T, n).
    """

    names: tuple[str, ...]
    named: bool
    frame: str
    times: Array
    values: dict[str, Array]

    @staticmethod
    def joined(groups: Sequence["Group"]) -> "Group":
        """Return one group of several that name the same joints, in the order of the messages."""
        first = groups[0]
        if len(groups) == 1:
            return first
        values = {}
        for name in dict.fromkeys(name for group in groups for name in group.values):
            values[name] = np.concatenate([group.take(name, first.names) for group in groups])
        times = np.concatenate([group.times for group in groups])
        whole = replace(first, times=times, values=values)
        if (np.diff(times[:, NUMBER]) < 0).any():
            return whole.part(np.argsort(times[:, NUMBER]))
        return whole

    def __len__(self) -> int:
        return len(self.times)

    def part(self, rows: np.ndarray) -> "Group":
        """Return a copy of some of the messages."""
        values = {name: array[rows] for name, array in self.values.items()}
        return replace(self, times=self.times[rows], values=values)

    def take(self, name: str, joints: Sequence[str]) -> Array:
        """Return a field as (T, joints), with NaN where the messages left it empty."""
        if name not in self.values:
            return np.broadcast_to(np.nan, (len(self), len(joints)))
        if tuple(joints) == self.names:
            return self.values[name]
        return self.values[name][:, [self.names.index(joint) for joint in joints]]


class Stream:
    """The messages of one topic that are held at present.

    Attributes:
        lost: Why a message could not be used, by its number.
    """

    def __init__(self) -> None:
        self.lost: dict[int, str] = {}
        self._parts: dict[frozenset[str], list[Group]] = {}
        self._usable = 0

    @property
    def count(self) -> int:
        """How many messages there are, usable or not."""
        return self._usable + len(self.lost)

    @property
    def groups(self) -> list[Group]:
        """The usable messages, in one group for each set of joints that they name."""
        for parts in self._parts.values():
            parts[:] = [Group.joined(parts)]
        return [parts[0] for parts in self._parts.values()]

    @property
    def joints(self) -> set[str]:
        """Every joint that any of the messages names."""
        return {name for names in self._parts for name in names}

    def add(self, names: Sequence[str], frame: str, times: Array, values: dict[str, Array]) -> None:
        """Append messages that have the same names. `Group` describes the arguments."""
        width = len(names)
        if not width and "position" in values:
            width = values["position"].shape[1]
        named = any(names)
        names = tuple(names) if named else numbered_joints(width)
        if not width or len(set(names)) < width:
            self.lose(times[:, NUMBER], "its joint names are missing or repeat")
        elif frozenset(names) not in self._parts and len(self._parts) >= _MAX_GROUPS:
            self.lose(times[:, NUMBER], f"the topic has over {_MAX_GROUPS} sets of joint names")
        else:
            complete = {name: array for name, array in values.items() if array.shape[1] == width}
            self._append(Group(names, named, frame, times, complete))

    def lose(self, numbers: Iterable[float], cause: str) -> None:
        """Note why some messages cannot be used."""
        self.lost.update((int(number), cause) for number in numbers)

    def split_off(self, number: float) -> "Stream":
        """Remove the messages from one number on, and return them as a new stream."""
        later = self.copy_from(number)
        groups = self.groups
        self._parts = {}
        self._usable = 0
        for group in groups:
            self._append(group.part(group.times[:, NUMBER] < number))
        self.lost = {key: cause for key, cause in self.lost.items() if key < number}
        return later

    def copy_from(self, number: float) -> "Stream":
        """Return a new stream of the messages from one number on."""
        later = Stream()
        for group in self.groups:
            later._append(group.part(group.times[:, NUMBER] >= number))
        later.lost = {key: cause for key, cause in self.lost.items() if key >= number}
        return later

    def last_number_before(self, received_s: float) -> float:
        """Return the number of the last message that came before a time, or else zero."""
        earlier = [group.times[group.times[:, RECEIVED] < received_s] for group in self.groups]
        return max((times[-1, NUMBER] for times in earlier if len(times)), default=0.0)

    def _append(self, group: Group) -> None:
        if len(group):
            self._parts.setdefault(frozenset(group.names), []).append(group)
            self._usable += len(group)


@dataclass(eq=False)
class Bag:
    """What has been collected from a bag, or from a file of text that shows topics.

    Attributes:
        path: The bag's folder or the file.
        streams: The messages of each topic that is wanted.
        kinds: The message type of every topic.
        descriptions: The last URDF on each `robot_description` topic.
        warnings: What is wrong with the bag, in sentences for the user.
        fault: What went wrong on the arm, if the bag was written after a fault.
        new_values: How many numbers have been added since this was last set to zero.
    """

    path: Path
    streams: dict[str, Stream] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    fault: str | None = None
    new_values: int = 0

    def stream(self, name: str) -> Stream:
        """Return a stream to add to, and refuse the bag if that is too long to hold."""
        stream = self.streams.setdefault(name, Stream())
        if stream.count > MAX_ROWS:
            cause = f"{name} has more than the limit of {MAX_ROWS} messages"
            raise error_at(self.path, None, cause)
        return stream

    def add(
        self, name: str, names: Sequence[str], frame: str, times: Array, values: dict[str, Array]
    ) -> None:
        """Append messages to the stream called `name`."""
        self.stream(name).add(names, frame, times, values)
        self.new_values += times.size + sum(array.size for array in values.values())

    def streams_of(self, kind: str) -> dict[str, Stream]:
        """Return the streams of the topics that have one message type."""
        return {
            topic: stream
            for topic, stream in self.streams.items()
            if is_kind(self.kinds.get(topic, ""), kind)
        }


def stamp_fault(stamps: Array) -> str | None:
    """Return what makes these stamps unusable, to follow the words "The stamps", or else None."""
    steps = np.diff(stamps)
    if np.mean(stamps == 0) > _MAX_BAD_STAMP_FRACTION and np.sum(stamps == 0) > 1:
        return "are zero"
    if np.sum(steps == 0) > _MAX_BAD_STAMP_FRACTION * len(steps):
        return "repeat"
    if np.sum(steps < 0) > _MAX_BAD_STAMP_FRACTION * len(steps):
        return "run backwards"
    return None


@dataclass(frozen=True, eq=False)
class Timeline:
    """The times of a recording's rows, onto which other messages are interpolated.

    Attributes:
        times: The number, the stamp and the receive time of each row's message, (T, 3).
        clock: The column that serves as the recording's time: `STAMP` or `RECEIVED`.
    """

    times: Array
    clock: int

    def __len__(self) -> int:
        return len(self.times)

    def interpolate(
        self, groups: Iterable[Group], name: str, joints: list[str]
    ) -> tuple[Array, Mask]:
        """Interpolate a field of other messages at the rows' times.

        Returns:
            The values, (T, joints), with NaN for a joint that no group has, and which rows have
            a message near them, (T,).
        """
        values = np.full((len(self), len(joints)), np.nan)
        covered = np.zeros(len(self), bool)
        restarts = (np.diff(self.times[:, self.clock]) < 0).any()
        for group in sorted(groups, key=len):  # the group with the most messages has the last word
            present = [joint for joint in joints if joint in group.names]
            if name not in group.values or not present:
                continue
            clock = RECEIVED if restarts or stamp_fault(group.times[:, STAMP]) else self.clock
            taken = group.take(name, present)
            found, near = at_times(self.times[:, clock], group.times[:, clock], taken)
            values[:, [joints.index(joint) for joint in present]] = found
            covered |= near
        return values, covered
