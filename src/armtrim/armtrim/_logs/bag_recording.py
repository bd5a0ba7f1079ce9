"""A recording from a bag: one topic's joint states, with their targets and commands."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located, suggestion
from armtrim._logs import SIMULATOR_FRAME
from armtrim._logs.companions import (
    MIN_COVER,
    OURS,
    RECEIVED,
    STAMP,
    add_companion,
    companion,
    gather,
    stamp_fault,
)
from armtrim._logs.decoding import CONTROLLER_STATE, JOINT_STATE, is_kind
from armtrim._logs.joint_states import DESCRIPTION, Stream, collect, describe
from armtrim._logs.namespaces import ArmTopics, depth, is_joint_states, is_same_motion
from armtrim._logs.recording import Recording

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
            raise located(path, None, f"has no message on '/{asked}'; {hint}{losses}")
        if topic not in streams:
            raise located(path, None, f"{topic} holds {kinds[topic]}, not {JOINT_STATE}")
        candidates = [topic]
    else:
        candidates = [name for name in streams if not name.endswith(tuple(OURS.values()))]
    if not candidates:
        cause = f"has no {JOINT_STATE} message, only {describe(kinds):.600}."
        raise located(path, None, (cause if kinds else "holds no messages.") + losses)
    topic = _best(candidates, streams, joints, preferred)
    if not streams[topic].groups:
        cause = next(iter(streams[topic].lost.values()), "armtrim was idle")
        raise located(path, None, f"no message on {topic} can be used: {cause}")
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
            raise located(path, None, cause)
        taken = "taken to be in the robot's order" if joints else "numbered in order"
        warnings.append(f"The joints on {topic} have no names, and are {taken}.")
        return dict(zip(joints or names, names, strict=True))
    held = dict.fromkeys(name for group in groups if group.named for name in group.names)
    lowered = {name.lower(): name for name in held}
    return {
        j: j if j in held else lowered[j.lower()] for j in joints or held if j.lower() in lowered
    }
