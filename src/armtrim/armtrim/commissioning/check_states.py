"""Checks who publishes the joint states, and what they hold."""

from collections.abc import Iterator

import numpy as np

from armtrim.commissioning.built_in import driver_of
from armtrim.commissioning.check_timing import due_s
from armtrim.commissioning.findings import (
    Finding,
    Level,
    Samples,
    Snapshot,
    listed,
    or_ok,
    samples_of,
    stalled_s,
)
from armtrim.commissioning.names import renaming
from armtrim.control.monitors import farthest_step_rad
from armtrim.errors import suggestion
from armtrim.robot.robot import Robot

BEYOND_LIMIT_RAD = 0.05
# A Feetech servo's sign is bit 15 of its speed, and 4096 counts make a turn.
SIGN_BIT_RAD_S = 2**15 * 2 * np.pi / 4096


def check_joints(robot: Robot, seen: Snapshot) -> list[Finding]:
    """Judge whether the joint states have all of the arm's joints, with plausible values."""
    topic = seen.topics["states"].name
    if not seen.states:
        return [_silence(robot, seen)]
    names = list(dict.fromkeys(name for state in seen.states for name in state.names))
    others = [name for name in names if name not in robot.joints]
    missing = [name for name in robot.joints if name not in names]
    if missing:
        message = f"{topic} lacks {listed(missing)}"
        fix = f"use the driver's names in 'joints' and the URDF; {suggestion(missing[0], others)}"
        return [Finding("error", "joints", message, renaming(robot, names) or fix)]
    samples = samples_of(seen.states, robot.joints)
    if len(samples.stamp_s) < 2:
        message = f"the arm's joints came only once on {topic}"
        return [Finding("error", "joints", message, "see that the driver is still running")]
    summary = f"{topic} has all {len(robot.joints)}"
    if [name for name in names if name in robot.joints] != list(robot.joints):
        summary += ", in another order (they are matched by name)"
    if others:
        summary += f"; ignored: {listed(others)}"
    return or_ok(_values(robot, samples), "joints", summary)


def _silence(robot: Robot, seen: Snapshot) -> Finding:
    """Return the likeliest reason why no joint state came."""
    topic = seen.topics["states"]
    message = f"nothing publishes {topic.name}"
    fix = "start the driver, and use its ROS_DOMAIN_ID; --files-only checks the files alone"
    other_kinds = {end.kind for end in topic.publishers} - {"JointState"}
    if other_kinds:
        message = f"{topic.name} carries {listed(other_kinds)}"
        fix = "name a JointState topic in 'topics.states'"
    elif topic.publishers:
        message = f"{topic.publishers[0].node} offers {topic.name}, but no message came"
        fix = "activate the joint state broadcaster and the hardware"
    elif seen.state_topics:
        ending = f"/{robot.profile.topics.states.lstrip('/')}"
        spaces = [name.removesuffix(ending) for name in seen.state_topics if name.endswith(ending)]
        options = [f"--namespace {space.lstrip('/') or '/'}" for space in spaces]
        fix = f"give {' or '.join(options)}" if options else "set --namespace or 'topics.states'"
        fix += f"; joint states are on {listed(seen.state_topics)}"
    return Finding("error" if robot.profile.command else "skipped", "joints", message, fix)


def _values(robot: Robot, samples: Samples) -> Iterator[Finding]:
    names = np.array(robot.joints)
    limits = robot.limits
    absent = ~np.isfinite(samples.position).all(axis=0)
    if absent.any():
        message = f"the position of {listed(names[absent])} is missing or NaN"
        yield Finding("error", "joints", message, "export its position state interface")
    absent = ~np.isfinite(samples.velocity).all(axis=0)
    if absent.any():
        message = f"the velocity of {listed(names[absent])} is missing or NaN"
        command = robot.profile.command
        feeds_back = command is not None and command.hardware_interface == "effort"
        level: Level = "error" if feeds_back else "warning"
        yield Finding(level, "joints", message, "export its velocity state interface")
    yield from _velocity_sign(robot, samples)
    position = samples.position[-1]
    beyond = np.maximum(limits.lower - position, position - limits.upper)
    for index in np.flatnonzero(beyond > BEYOND_LIMIT_RAD):
        span = f"{limits.lower[index]:.3g} to {limits.upper[index]:.3g}"
        message = f"{names[index]} is at {position[index]:.3g}, outside its limits of {span}"
        fix = "see that the driver reports radians, from the URDF's zero"
        yield Finding("error", "joints", message, fix)


def _velocity_sign(robot: Robot, samples: Samples) -> Iterator[Finding]:
    unsigned = (samples.velocity >= 0.999 * SIGN_BIT_RAD_S).any(axis=0)
    if driver_of(robot) == "feetech" and unsigned.any():
        message = (
            f"{listed(np.array(robot.joints)[unsigned])} reads over 50 rad/s: this Feetech driver "
            "reports backward speed without its sign"
        )
        fix = "have the driver decode bit 15 of the speed as its sign; trust no velocity until then"
        yield Finding("warning", "joints", message, fix)


def check_publishers(robot: Robot, seen: Snapshot, samples: Samples) -> list[Finding]:
    """Report a second publisher of the arm's joints, and jumps that the arm cannot make."""
    topic = seen.topics["states"]
    limits = robot.limits
    nodes = listed(end.node for end in topic.publishers)
    fix = "stop or remap all but the driver's; joint_state_publisher is often left running"
    # Messages may arrive in a burst, and two publishers' stamps need not be of one clock.
    elapsed_s = np.maximum(np.diff(samples.received_s), np.diff(samples.stamp_s).clip(max=0.1))
    times_s = due_s(samples)
    elapsed_s += stalled_s(seen, times_s[:-1], times_s[1:])  # states may be lost meanwhile
    possible = farthest_step_rad(limits, elapsed_s[:, None])
    steps = np.abs(limits.difference(samples.position[1:], samples.position[:-1]))
    jumps = steps > possible
    if jumps.any():
        name = robot.joints[int(np.argmax(jumps.sum(axis=0)))]
        message = (
            f"{name} jumps by up to {steps[jumps].max():.2g} rad; {topic.name} is from {nodes}"
        )
        if len(topic.publishers) < 2:
            fix = "look for an encoder fault, or a wrapping joint that is not 'continuous'"
        return [Finding("error", "publishers", message, fix)]
    # A gripper's own publisher is harmless, and shows as a set of names apart from the arm's.
    if len(topic.publishers) > len({frozenset(state.names) for state in seen.states}):
        return [Finding("warning", "publishers", f"{topic.name} is published by {nodes}", fix)]
    return [Finding("ok", "publishers", f"{topic.name} is from {nodes}")]
