"""Checks the start of a motion, and turns its goal into the poses at which it may end."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError, suggestion
from armtrim_motion.arguments import finite_numbers, numbers
from armtrim_motion.kernels import ik
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.ik import Targets
from armtrim_motion.planning.plan import (
    GOAL_IN_COLLISION,
    OUT_OF_REACH,
    START_IN_COLLISION,
    TOO_HEAVY,
    PlanningError,
)

# Joint positions, as an array or by joint name, or else poses or positions by link name.
Goal: TypeAlias = ArrayLike | Mapping[str, ArrayLike]

LIMIT_TOLERANCE = 1e-6
START_TOLERANCE = 0.01  # an arm that rests on a limit may read this far beyond it
MAX_STATIC_USAGE = 0.999  # with less torque to spare, a motion would take for ever
_IK_ATTEMPTS = 16
_IK_ROUNDS = 16
_MAX_GOAL_POSES = 4
_MAX_DISTANCE_M = 100.0
_NEAR_ENOUGH_S = 0.25  # if a solution is this near at full speed, no others are sought


def hold_other_joints(arm: CollisionModel, position: Array, moving: Mask) -> None:
    """Set the tables' joint limits so that only the `moving` joints can leave `position`.

    A moving joint may stay as far out of its range as it is at `position`. It may be anywhere
    between a soft limit and the hard one.
    """
    limits = arm.hard_limits
    excess = np.maximum(limits.lower - position, position - limits.upper)
    out_of_range = (excess > START_TOLERANCE) & moving
    if out_of_range.any():
        j = int(np.argmax(out_of_range))
        limit = np.clip(position[j], limits.lower[j], limits.upper[j])
        raise InputError(f"{arm.robot.joints[j]} starts at {_beyond_limit(position[j], limit)}")
    arm.joints["lower"] = np.where(moving, np.minimum(arm.limits.lower, position), position)
    arm.joints["upper"] = np.where(moving, np.maximum(arm.limits.upper, position), position)


def require_start(arm: CollisionModel, state: Array) -> None:
    """Raise an error unless a motion can start from this state, (3, n)."""
    for order, name in enumerate(("velocity", "acceleration"), 1):
        too_high = np.abs(state[order]) > (1 + 1e-6) * arm.joints["max_rates"][:, order - 1]
        if too_high.any():
            j = int(np.argmax(too_high))
            cause = f"{arm.robot.joints[j]} starts beyond its {name} limit"
            raise InputError(f"{cause}, at {state[order, j]:.4g}")
    with arm.relaxed_clearance(state[0]):
        contact = arm.contact(state[0])
    if contact:
        raise PlanningError(START_IN_COLLISION, contact)
    _require_holding_torque(arm, state[0], "start")


def goal_poses(arm: CollisionModel, goal: Goal, start: Array, near: Array, seed: int) -> Array:
    """Return the poses that meet a goal, (G, n), with the nearest one first.

    Joints that the goal leaves out are held from now on, unless they are moving at the start.

    Args:
        arm: The arm in its scene.
        goal: Where the motion should end.
        start: The state at the start, (3, n).
        near: The pose from which inverse kinematics sets out, and at which unnamed joints stay.
        seed: The seed of the random restarts.
    """
    moving = start[1:].any(axis=0)
    if isinstance(goal, Mapping) and any(numbers("goal", value).ndim for value in goal.values()):
        targets = _link_targets(arm, goal)
        hold_other_joints(arm, start[0], moving | targets.movers)
        return _ik_solutions(arm, targets, near, seed)

    pose, named = _joint_targets(arm, goal, near)
    hold_other_joints(arm, start[0], moving | named | (pose != start[0]))
    clipped = np.clip(pose, arm.joints["lower"], arm.joints["upper"])
    out_of_range = np.abs(pose - clipped) > LIMIT_TOLERANCE
    if out_of_range.any():
        j = int(np.argmax(out_of_range))
        detail = f"{arm.robot.joints[j]} is to go to {_beyond_limit(pose[j], clipped[j])}"
        raise PlanningError(OUT_OF_REACH, detail)
    contact = arm.contact(clipped)
    if contact:
        raise PlanningError(GOAL_IN_COLLISION, contact)
    _require_holding_torque(arm, clipped, "goal")
    return clipped[None]


def time_at_full_speed(arm: CollisionModel, poses: Array, origin: Array) -> Array:
    """Return how long the slowest joint takes from `origin` to each pose, at its speed limit."""
    return (np.abs(poses - origin) / arm.joints["max_rates"][:, 0]).max(axis=-1)


def _beyond_limit(value: float, limit: float) -> str:
    hint = ": positions are in radians and metres" if abs(value) > 2 * np.pi else ""
    return f"{value:.4g}, beyond its limit of {limit:.4g}{hint}"


def _require_holding_torque(arm: CollisionModel, pose: Array, where: str) -> None:
    """Raise a `PlanningError` unless the arm can stand at this pose."""
    usage = arm.static_usage(pose[None])[0]
    j = int(usage.argmax())
    if usage[j] > MAX_STATIC_USAGE:
        allowed = arm.joints["max_torque"][j]
        detail = f"at the {where}, {arm.robot.joints[j]} needs {usage[j] * allowed:.1f} N m"
        detail += f" to hold it, and may use {allowed:.1f}"
        if allowed < arm.limits.torque[j]:
            detail += f" of its {arm.limits.torque[j]:.4g}"
        load = f"{arm.payload_kg:g} kg" if arm.payload_kg else "nothing added to the arm"
        raise PlanningError(TOO_HEAVY, f"{detail}, with {load}")


def _joint_targets(arm: CollisionModel, goal: Goal, near: Array) -> tuple[Array, Mask]:
    """Return a goal in joint space as a whole pose, and which joints the goal named."""
    joints = arm.robot.joints
    if isinstance(goal, Mapping):
        for name in goal:
            if name not in joints:
                raise InputError(f"unknown joint '{name}'; {suggestion(str(name), joints)}")
        named = np.isin(joints, list(goal))
        values: list = [goal.get(joint, near[j]) for j, joint in enumerate(joints)]
        pose = finite_numbers("goal", values, len(joints))
    else:
        named = np.ones(len(joints), bool)
        pose = finite_numbers("goal", goal, len(joints))
    the_short_way = near + arm.limits.difference(pose, near)
    return np.where(arm.limits.continuous, the_short_way, pose), named


def _link_targets(arm: CollisionModel, goal: Mapping[str, ArrayLike]) -> Targets:
    """Return a goal in Cartesian space as one inverse kinematics problem."""
    targets = Targets(arm, goal)
    if targets.batch:
        raise InputError("a goal has one pose for each link")
    for link, frame in zip(goal, targets.frames[0], strict=True):
        distance_m = np.linalg.norm(frame[9:])
        if distance_m > _MAX_DISTANCE_M:
            detail = f"{link} is to go {distance_m:.0f} m from the base: is that in millimetres?"
            raise PlanningError(OUT_OF_REACH, detail)
    return targets


def _ik_solutions(arm: CollisionModel, targets: Targets, near: Array, seed: int) -> Array:
    """Return the few solutions that are nearest to `near`, among those where the arm can stand."""
    poses, outcomes = targets.solve(near[None], 1, seed)
    good_enough = (
        outcomes[0] == ik.SOLVED
        and time_at_full_speed(arm, poses[0], near) < _NEAR_ENOUGH_S
        and arm.static_usage(poses).max() <= MAX_STATIC_USAGE
    )
    if not good_enough:
        random_seeds = np.full((_IK_ATTEMPTS, len(near)), np.nan)
        more_poses, more_outcomes = targets.solve(random_seeds, _IK_ROUNDS, seed)
        poses = np.concatenate([poses, more_poses])
        outcomes = np.concatenate([outcomes, more_outcomes])
    if outcomes.max() == ik.OUT_OF_REACH:
        raise PlanningError(OUT_OF_REACH, "no pose within the joint limits meets the goal")
    if outcomes.max() == ik.COLLIDING:
        contact = arm.contact(poses[outcomes.argmax()]) or "the arm touches something"
        raise PlanningError(GOAL_IN_COLLISION, f"at every pose that meets it; at one, {contact}")

    poses = _nearest_revolution(arm, poses[outcomes == ik.SOLVED], near)
    usage = arm.static_usage(poses).max(axis=1)
    _require_holding_torque(arm, poses[usage.argmin()], "goal")
    poses = poses[usage <= MAX_STATIC_USAGE]
    nearest_first = np.argsort(time_at_full_speed(arm, poses, near))
    return poses[nearest_first[:_MAX_GOAL_POSES]]


def _nearest_revolution(arm: CollisionModel, poses: Array, near: Array) -> Array:
    """Shift joints by whole revolutions toward `near`, where their range allows it."""
    bodies = arm.tree.bodies[1:]
    aperiodic = (bodies["prismatic"] != 0) | (bodies["ratio"] % 1 != 0)
    revolutions = np.round((near - poses) / (2 * np.pi))
    revolutions[:, bodies["driver"][aperiodic]] = 0
    shifted = poses + 2 * np.pi * revolutions
    in_range = (arm.joints["lower"] <= shifted) & (shifted <= arm.joints["upper"])
    return np.where(in_range, shifted, poses)
