"""Reads a recording from a bag: one topic's joint states, with their targets and commands."""

from functools import partial
from pathlib import Path

import numpy as np

from armtrim.errors import error_at
from armtrim.logs import SIMULATOR_FRAME
from armtrim.logs.bag_streams import (
    DESCRIPTION,
    NUMBER,
    RECEIVED,
    STAMP,
    Bag,
    Stream,
    Timeline,
    collect,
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
from armtrim.logs.repair import Recording

MIN_COVERAGE = 0.95  # a topic that covers fewer of the rows gets a warning


def read_bag(
    path: Path,
    joints: tuple[str, ...] | None,
    signals: tuple[str, ...],
    topic: str | None,
    target: str | None = None,
    sends_reference: bool = False,
    preferred: str | None = None,
) -> Recording:
    """Read a bag. `armtrim.logs.read.read_recording` describes the arguments."""
    asked = topic.lstrip("/") if topic else None
    target = target.lstrip("/") if target else None
    bag = collect(path, partial(_wanted_fields, signals=signals, asked=asked, target=target))
    topic = choose_states(bag, joints, asked, target, preferred)
    stream = bag.streams.pop(topic)
    spelling = _match_joints(bag, topic, stream, joints)
    recording, timeline = _read_states(bag, topic, stream, spelling, _measured(signals))

    names = list(spelling.values())
    arm = arm_topics(bag, topic, names, recording.signals["position"], timeline)
    described = arm.own({name: name.removesuffix(DESCRIPTION) for name in bag.descriptions})
    if len(described) == 1:
        recording.description = bag.descriptions[described[0]]
    for signal in ARMTRIM_TOPICS:
        if not names or signal not in signals:
            continue
        source: str | None
        if signal == "target" and target:
            source = named_target(bag, arm, target)
        else:
            source = stream_for(bag, arm, signal, len(timeline), sends_reference)
        if source is not None:
            _add_signal(recording, signal, source, bag.streams[source], names, timeline)
    return recording


def _measured(signals: tuple[str, ...]) -> tuple[str, ...]:
    """Return the wanted signals that come from the joint states."""
    return ("position", *(name for name in ("velocity", "effort") if name in signals))


def _wanted_fields(
    topic: str, kind: str, *, signals: tuple[str, ...], asked: str | None, target: str | None
) -> tuple[str, ...]:
    """Return the fields to keep of a topic's messages, which are none if it is of no use."""
    if is_kind(kind, CONTROLLER_STATE):
        return ("position",) if "target" in signals or "command" in signals else ()
    if not is_kind(kind, JOINT_STATE):
        return ()
    if topic.lstrip("/") == asked:
        return _measured(signals)
    if topic.lstrip("/") == target:
        return ("position",)
    for signal, suffix in ARMTRIM_TOPICS.items():
        if signal in signals and topic.endswith(suffix):
            return ("position", "effort") if signal == "command" else ("position",)
    if "/armtrim/" in f"/{topic}" or topic.endswith(tuple(ARMTRIM_TOPICS.values())):
        return ()
    if not asked:
        return _measured(signals)
    # Joint states that lie higher may be a copy or another arm, and their positions tell which.
    return ("position",) if is_joint_states(topic) and depth(topic) < depth(asked) else ()


def _match_joints(
    bag: Bag, topic: str, stream: Stream, joints: tuple[str, ...] | None
) -> dict[str, str]:
    """Return the bag's name for each of `joints` that it has. Case is ignored."""
    groups = sorted(stream.groups.values(), key=len, reverse=True)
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


def _read_states(
    bag: Bag, topic: str, stream: Stream, spelling: dict[str, str], fields: tuple[str, ...]
) -> tuple[Recording, Timeline]:
    """Return a recording of the joint states alone, and the times of its rows.

    The messages that carry most of the arm become the rows. Joints that come in other messages
    are interpolated onto them.
    """
    names = list(spelling.values())
    groups = list(stream.groups.values())
    lead = max(groups, key=lambda group: (len(set(group.names) & set(names)), len(group)))
    lead_joints = [name for name in names if name in lead.names]
    other_joints = [name for name in names if name not in lead.names]
    row_groups = [group for group in groups if set(lead_joints) <= set(group.names)]
    other_groups = [group for group in groups if group not in row_groups]

    times = np.concatenate([group.times() for group in row_groups])
    order = np.argsort(times[:, NUMBER]) if len(row_groups) > 1 else slice(None)
    times = times[order]
    fault = stamp_fault(times[:, STAMP])
    if fault:
        bag.warnings.append(f"The stamps on {topic} {fault}; the receive times are used instead.")
    timeline = Timeline(times, RECEIVED if fault else STAMP)

    signals = {}
    for name in fields:
        values, covered = timeline.interpolate(other_groups, name, names)
        if name == "position" and other_joints and covered.mean() < MIN_COVERAGE:
            bag.warnings.append(
                f"The messages for {', '.join(other_joints)} cover only {covered.mean():.0%} of "
                "the samples; the rest is filled in."
            )
        parts = [group.take(name, lead_joints) for group in row_groups]
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)[order]
        values[:, [names.index(joint) for joint in lead_joints]] = rows
        signals[name] = values
    recording = Recording(
        source=bag.path,
        joints=tuple(spelling),
        stamps=times[:, timeline.clock].copy(),
        signals=signals,
        places=times[:, NUMBER].copy(),
        samples=stream.count,
        topic=topic,
        named=lead.named,
        simulated=lead.frame == SIMULATOR_FRAME,
        others=tuple(dict.fromkeys(name for group in groups for name in group.names)),
        lost=stream.lost,
        warnings=bag.warnings,
    )
    return recording, timeline


def _add_signal(
    recording: Recording,
    signal: str,
    topic: str,
    stream: Stream,
    joints: list[str],
    timeline: Timeline,
) -> None:
    """Add a target, a command or the authority from another topic, at the recording's times.

    Rows that the topic does not cover get what was measured in place of a target or a command.
    """
    name = "effort" if _has_effort(stream) else "position"
    values, covered = timeline.interpolate(stream.groups.values(), name, joints)
    if not covered.any() or np.isnan(values).all():
        return
    if signal == "authority":
        values[~covered] = -1.0  # neither off nor on
    elif not covered.all():
        measured = recording.signals.get(name)
        values[~covered] = 0.0 if measured is None else np.nan_to_num(measured[~covered])
        followed = recording.followed
        recording.followed = covered if followed is None else followed & covered
        if covered.mean() < MIN_COVERAGE:
            warning = f"{topic.lstrip('/')} covers only {covered.mean():.0%} of the samples."
            recording.warnings.append(warning)
    recording.signals[signal] = values


def _has_effort(stream: Stream) -> bool:
    """Return whether any message has an effort other than zero or NaN."""
    for group in stream.groups.values():
        if "effort" in group.values and (np.abs(np.frombuffer(group.values["effort"])) > 0).any():
            return True
    return False
