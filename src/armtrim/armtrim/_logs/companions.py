"""A bag's other topics, which say what the arm was asked for, brought to the states' times."""

from pathlib import Path

import numpy as np

from armtrim._arrays import Array, Mask, resample
from armtrim._errors import located, suggestion
from armtrim._logs.damage import gap_s, typical_step_s
from armtrim._logs.decoding import CONTROLLER_STATE, JOINT_STATE, is_kind
from armtrim._logs.joint_states import OUTPUT, Group, Stream
from armtrim._logs.namespaces import ArmTopics
from armtrim._logs.recording import Recording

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
            raise located(path, None, f"has no message on '/{asked}'; {hint}")
        if topic == states:
            raise located(path, None, f"{topic} cannot be both the states and their target")
        if topic not in streams:
            kind = f"holds {kinds[topic]}, not {JOINT_STATE} or {CONTROLLER_STATE}"
            raise located(path, None, f"{topic} {kind}")
        if not shared(topic):
            raise located(path, None, f"{topic} names none of the joints of {states}")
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
