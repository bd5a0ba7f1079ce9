"""A recording from a bag: one topic's joint states, with their targets and commands."""

from pathlib import Path

import numpy as np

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
from armtrim._logs.joint_states import Stream, collect, describe
from armtrim._logs.recording import Recording


def read_bag(
    path: Path,
    joints: tuple[str, ...] | None,
    signals: tuple[str, ...],
    topic: str | None,
    target: str | None = None,
    sends_reference: bool = False,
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
        return () if asked or "/armtrim/" in f"/{name}" else measured

    warnings: list[str] = []
    streams, kinds = collect(path, fields_of, warnings)
    states = {k: v for k, v in streams.items() if is_kind(kinds.get(k, ""), JOINT_STATE)}
    states = {k: v for k, v in states.items() if k.lstrip("/") != target or target == asked}
    topic = _choose(path, states, kinds, joints, asked, warnings)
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
    for signal in OURS:
        wanted = target if signal == "target" else None
        if names and signal in signals:
            source = companion(
                path, signal, wanted, topic, names, streams, kinds, len(clocks), sends_reference
            )
            if source is not None:
                add_companion(recording, signal, source, streams[source], names, clocks, clock)
    return recording


def _choose(
    path: Path,
    streams: dict[str, Stream],
    kinds: dict[str, str],
    joints: tuple[str, ...] | None,
    asked: str | None,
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
    wanted = {joint.lower() for joint in joints or ()}

    def rank(name: str) -> tuple[bool, bool, int]:
        held = {joint.lower() for key in streams[name].groups for joint in key}
        return bool(held & wanted), name.endswith("joint_states"), streams[name].count

    topic = max(candidates, key=rank)
    if not streams[topic].groups:
        cause = next(iter(streams[topic].lost.values()), "armtrim was idle")
        raise located(path, None, f"no message on {topic} can be used: {cause}")
    if others := [name for name in candidates if name != topic]:
        warnings.append(f"Read {topic}; --topic picks another: {', '.join(others)}.")
    return topic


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
