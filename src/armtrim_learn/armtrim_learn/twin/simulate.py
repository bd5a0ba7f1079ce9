"""Simulates an arm's positions from the commands in a log."""

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.errors import error_at
from armtrim.logs.log import Log
from armtrim.logs.repair import gap_s
from armtrim.model.dynamics import Physics
from armtrim.model.twin import ActuatorNetwork, Joints, Twin, effects
from armtrim.robot.robot import Robot
from armtrim_learn.twin import kernel
from armtrim_learn.twin.joints import joints_of
from armtrim_learn.twin.recording import (
    Links,
    Recording,
    Window,
    integration_step_s,
)

# Each pass takes the loads and the network's inputs from the motion of the one before.
_PASSES = 3
_CHUNK_STEPS = 50_000  # Memory stays bounded on a log of any length.
_OVERLAP_S = 3.0  # A chunk starts this early, so that it has forgotten its guess of the state.
_FIRST_SPAN_S = 0.1
_LONGEST_GAP_S = 2.0  # By then any servo has reached its command.


def simulate_positions(
    robot: Robot, physics: Physics, twin: Twin | None, log: Log, from_rest: bool = False
) -> Array:
    """Return where an arm that takes positions goes under a log's commands, (T, n).

    The arm starts at the log's first position. No other measurement is read.

    Args:
        robot: The arm, with the log's joints.
        physics: Gives the links' inertias.
        twin: The fitted twin. Without one, the servos are those that the physics imply.
        log: Its commands are the positions that were sent, or else its targets.
        from_rest: Whether the log starts at rest, as a whole recording does. Otherwise it may have
            been cut from a motion, and the first speed is inferred from the commands.
    """
    sent = log.target if log.command is None else log.command
    if sent is None:
        raise error_at(log.source, None, "needs the positions that were sent, as target or command")
    joints = joints_of(robot, physics, twin, takes_positions=True)
    network = twin.network if twin and twin.takes_positions else None
    links = Links(robot, physics, takes_positions=True)
    step_s = integration_step_s(robot, log)
    command = np.where(robot.limits.continuous, np.unwrap(sent, axis=0), sent)
    intervals_s = np.diff(log.time, prepend=log.time[0])
    time = np.cumsum(np.minimum(intervals_s, max(_LONGEST_GAP_S, gap_s(log.step_s))))

    position = np.empty_like(command)
    position[0] = command[0] - robot.limits.difference(sent[0], log.position[0])
    done = 1
    while done < len(time):
        first = max(int(np.searchsorted(time, time[done] - _OVERLAP_S)) - 1, 0)
        end = int(np.searchsorted(time, time[done] + _CHUNK_STEPS * step_s, side="right"))
        chunk_time = time[first:end] - time[first]
        steps = step_s * np.arange(int(chunk_time[-1] / step_s) + 2)
        chunk_command = resample(steps, chunk_time, command[first:end])
        start = position[first]
        if from_rest and first == 0:
            speed: Array = np.zeros_like(start)
        else:
            speed = _first_speed(joints, chunk_command, start, step_s)
        angles = _relax(links, joints, network, chunk_command, start, speed, step_s)
        position[done:end] = resample(chunk_time[done - first :], steps, angles)
        done = end
    return position + (sent - command)


def replay_torques(robot: Robot, physics: Physics, twin: Twin | None, logs: Recording) -> Array:
    """Return how far a torque arm's twin strays from a recording's motion, (rows, n).

    The twin gets the logged torques, and the arm's own feedback gains pull it toward the logged
    motion. The result is thus the error that the twin's flaws would add to a tracking error.
    """
    joints = joints_of(robot, physics, twin, takes_positions=False)
    network = twin.network if twin and not twin.takes_positions else None
    for _ in range(_PASSES):
        inputs = logs.trace(joints)
        inputs[kernel.ANGLE] = logs.logged.angle.T
        apply_effects(logs, joints, network, inputs)
    records = kernel.as_records(joints)
    strays = []
    for joint in range(len(records)):
        angle = logs.replay(joint, records[joint : joint + 1])[kernel.ANGLE, :, 0]
        strays.append(angle - logs.link_angle(joint))
    return np.column_stack(strays)


def apply_effects(
    recording: Recording, joints: Joints, network: ActuatorNetwork | None, trace: Array
) -> None:
    """Write the ripple and the ensemble's mean into a recording, as they act along a trace."""
    for joint in range(trace.shape[2]):
        apply_joint_effects(recording, joint, joints, network, trace)


def apply_joint_effects(
    recording: Recording, joint: int, joints: Joints, network: ActuatorNetwork | None, trace: Array
) -> None:
    """Do what `apply_effects` does for one joint."""
    logged = recording.logged[joint]
    phase = joints.ripple_per_rad[joint] * trace[kernel.ANGLE, :, joint]
    ripple = joints.ripple_sin[joint] * np.sin(phase) + joints.ripple_cos[joint] * np.cos(phase)
    logged.torque = ripple
    logged.friction = 0.0
    logged.encoder_offset = 0.0
    if network is None or not network.adds_to(joint):
        return
    weights = network.weights[:, joint].mean(axis=0).astype(np.float32)
    for start, end in zip(recording.starts, recording.ends, strict=True):
        angle, speed, load = trace[:, start:end]
        outputs = network.hidden(joint, angle, speed[:, joint], load[:, joint]) @ weights
        torque, friction, offset = effects(outputs, load[:, joint] / network.load_scale[joint])
        logged.torque[start:end] += torque
        logged.friction[start:end] = friction
        logged.encoder_offset[start:end] = offset


def _relax(
    links: Links,
    joints: Joints,
    network: ActuatorNetwork | None,
    command: Array,
    start: Array,
    speed: Array,
    step_s: float,
) -> Array:
    """Return the angles at every step, (steps, n), for a command at every step."""
    motion = np.tile(start, (len(command), 1))
    trace = None
    for _ in range(_PASSES):
        logged = links.logged(motion, command, step_s)
        logged.angle[:, 0] = start
        logged.speed[:, 0] = speed
        window = Window(logged, np.zeros(0), np.zeros((0, len(start))))
        recording = Recording([window], step_s, np.zeros((len(start), 2)))
        if trace is not None:
            apply_effects(recording, joints, network, trace)
            recording.logged.angle[:, 0] -= recording.logged.encoder_offset[:, 0]
        trace = recording.trace(joints)
        motion = trace[kernel.ANGLE]
    return motion + recording.logged.encoder_offset.T


def _first_speed(joints: Joints, command: Array, start: Array, step_s: float) -> Array:
    """Return the speed of joints that may be in mid-motion at the start.

    A joint moves with its command, but no faster than its distance behind the command allows.
    """
    span = min(round(_FIRST_SPAN_S / step_s), len(command) - 1)
    rate = (command[span] - command[0]) / (span * step_s)
    behind = np.maximum((command[0] - start) * np.sign(rate), 0.0)
    lag_s = joints.delay_s + joints.viscous + joints.servo_kd + 1e-6
    # This solves behind = lag v + v^2 / (2 max_acceleration).
    allowed = 2 * behind / (lag_s + np.sqrt(lag_s**2 + 2 * behind / joints.max_acceleration))
    return np.sign(rate) * np.minimum(np.abs(rate), np.minimum(allowed, joints.max_speed))
