"""A recording from a bag: one topic's joint states, with armtrim's reference and command."""

from pathlib import Path

import numpy as np

from armtrim._arrays import Array, Mask, resample
from armtrim._errors import located, suggestion
from armtrim._logs.damage import gap_s, typical_step_s
from armtrim._logs.joint_states import JOINT_STATE, Group, Stream, collect, describe
from armtrim._logs.recording import Recording

SIMULATOR_FRAME = "armtrim_sim"
_OURS = {"target": "armtrim/reference", "command": "armtrim/command"}
_STAMP, _RECEIVED = 1, 2
_MAX_BAD_STAMPS = 0.01
_MIN_COVER = 0.95


def read_bag(
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], topic: str | None
) -> Recording:
    measured = ("position", *(name for name in ("velocity", "effort") if name in signals))
    asked = topic and topic.lstrip("/")

    def fields_of(name: str) -> tuple[str, ...]:
        if name.lstrip("/") == asked:
            return measured
        if name.endswith(_OURS["target"]):
            return ("position",) * ("target" in signals)
        if name.endswith(_OURS["command"]):
            return ("position", "effort") * ("command" in signals)
        return () if asked or "/armtrim/" in f"/{name}" else measured

    warnings: list[str] = []
    streams, kinds = collect(path, fields_of, warnings)
    topic = _choose(path, streams, kinds, joints, asked, warnings)
    stream = streams.pop(topic)
    spelling = _match(path, topic, stream, joints, warnings)
    names, groups = list(spelling.values()), list(stream.groups.values())
    # The messages that carry most of the arm set the rows; the rest is interpolated onto them.
    lead = max(groups, key=lambda group: (len({*group.names} & {*names}), len(group)))
    shared = [name for name in names if name in lead.names]
    main = [group for group in groups if {*shared} <= {*group.names}]
    clocks = np.concatenate([group.times() for group in main])
    order = np.argsort(clocks[:, 0]) if len(main) > 1 else slice(None)
    clocks, clock = clocks[order], _STAMP
    if fault := _stamp_fault(clocks[:, _STAMP]):
        warnings.append(f"The stamps on {topic} {fault}; the receive times are used instead.")
        clock = _RECEIVED
    found, apart = {}, [name for name in names if name not in shared]
    for name in measured:
        values, near = _gather([g for g in groups if g not in main], name, names, clocks, clock)
        if name == "position" and apart and near.mean() < _MIN_COVER:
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
    for signal, suffix in _OURS.items():
        ours = [name for name in streams if name.endswith(suffix)]
        beside = [name for name in ours if topic.startswith(name.removesuffix(suffix))]
        # A lone one elsewhere is ours by a remapping, unless it has joint states of its own.
        lone = len(ours) == 1 and ours[0].replace(suffix, "joint_states") not in kinds
        if names and (beside or lone):
            source = streams.pop(max(beside or ours, key=len))
            _add_ours(recording, signal, list(source.groups.values()), names, clocks, clock)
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
        candidates = [name for name in streams if not name.endswith(tuple(_OURS.values()))]
    if not candidates:
        cause = f"has no {JOINT_STATE} message, only {describe(kinds):.600}."
        raise located(path, None, (cause if kinds else "holds no messages.") + losses)
    wanted = {joint.lower() for joint in joints or ()}

    def rank(name: str) -> tuple[bool, bool, int]:
        held = {joint.lower() for key in streams[name].groups for joint in key}
        return bool(held & wanted), name.endswith("joint_states"), streams[name].count

    topic = max(candidates, key=rank)
    if not streams[topic].groups:
        cause = next(iter(streams[topic].lost.values()))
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
    held = {name.lower(): name for group in groups if group.named for name in group.names}
    return {j: held[j.lower()] for j in joints or held.values() if j.lower() in held}


def _stamp_fault(stamps: Array) -> str | None:
    steps = np.diff(stamps)
    if np.mean(stamps == 0) > _MAX_BAD_STAMPS and np.sum(stamps == 0) > 1:
        return "are zero"
    if np.sum(steps == 0) > _MAX_BAD_STAMPS * len(steps):
        return "repeat"
    return "run backwards" if np.sum(steps < 0) > _MAX_BAD_STAMPS * len(steps) else None


def _gather(
    groups: list[Group], name: str, joints: list[str], clocks: Array, clock: int
) -> tuple[Array, Mask]:
    """A field of other messages at the rows' times, and the rows that they come near."""
    values, near = np.full((len(clocks), len(joints)), np.nan), np.zeros(len(clocks), bool)
    for group in sorted(groups, key=len):
        if name not in group.values or not (held := [j for j in joints if j in group.names]):
            continue
        times = group.times()
        restarts = (np.diff(clocks[:, clock]) < 0).any()
        common = _RECEIVED if restarts or _stamp_fault(times[:, _STAMP]) else clock
        order, now = np.argsort(times[:, common], kind="stable"), clocks[:, common]
        then, taken = times[order, common], group.take(name, held)
        for index, joint in enumerate(held):
            values[:, joints.index(joint)] = resample(now, then, taken[order, index, None])[:, 0]
        after = np.searchsorted(then, now).clip(max=len(then) - 1)
        distance = np.minimum(np.abs(then[after] - now), np.abs(then[(after - 1).clip(0)] - now))
        near |= distance < gap_s(typical_step_s(then)) / 2
    return values, near


def _add_ours(
    r: Recording, signal: str, groups: list[Group], joints: list[str], clocks: Array, clock: int
) -> None:
    efforts = (np.frombuffer(g.values["effort"]) for g in groups if "effort" in g.values)
    name = "effort" if any((np.abs(effort) > 0).any() for effort in efforts) else "position"
    values, near = _gather(groups, name, joints, clocks, clock)
    if not near.any():
        return
    if not near.all():
        values[~near] = np.nan_to_num(r.signals[name][~near]) if name in r.signals else 0.0
        r.followed = near if r.followed is None else r.followed & near
        if near.mean() < _MIN_COVER:
            r.warnings.append(f"{_OURS[signal]} covers only {near.mean():.0%} of the samples.")
    r.signals[signal] = values
