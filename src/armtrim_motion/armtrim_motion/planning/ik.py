"""Collision-free inverse kinematics, for one tool frame or several at once."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim_motion.arguments import as_poses, finite_numbers, numbers
from armtrim_motion.kernels import ik, tables
from armtrim_motion.kernels.tables import Table, flat, new_table
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.spline import (
    GOAL_IN_COLLISION,
    OUT_OF_REACH,
    START_IN_COLLISION,
    TOO_HEAVY,
    PlanningError,
)

TOLERANCE_M = 1e-4
TURN_WEIGHT_M_RAD = 0.3
ROUNDS = 64


class Targets:
    """Poses, (..., 4, 4), or positions, (..., 3), by link. Their leading axes are a batch."""

    def __init__(self, arm: CollisionModel, targets: Mapping[str, ArrayLike]) -> None:
        if not (isinstance(targets, Mapping) and targets):
            raise InputError("the targets should map at least one link's name to its pose")
        self._arm, self.tools = arm, new_table(tables.TOOL, len(targets))
        frames = []
        for tool, (link, target) in zip(self.tools, targets.items(), strict=True):
            tool["body"], placement = arm.tree.locate(link)
            tool["placement"], poses = flat(placement), as_poses(link, target)
            tool["turn_weight"] = TURN_WEIGHT_M_RAD * (np.shape(target)[-1] == 4)
            frames.append(flat(poses))
        if len({frame.shape for frame in frames}) > 1:
            raise InputError("the links' targets differ in number")
        self.batch = frames[0].shape[:-1]
        self.frames = np.stack(frames, axis=-2).reshape(-1, len(frames), 12)

    @property
    def movers(self) -> np.ndarray:
        """(n,): whether a joint moves any of the links."""
        tree = self._arm.tree
        rows = [row for body in self.tools["body"] for row in tree.chain(body)]
        return np.isin(np.arange(len(self._arm.joints)), tree.bodies["driver"][rows])

    def solve(self, seeds: Array, rounds: int = ROUNDS, seed: int = 0) -> tuple[Array, Table]:
        """Poses, (B, n), and the kernel's outcome for each. A row of NaN in `seeds` is no seed.

        One target may have many rows of seeds, to be solved many times.
        """
        arm, count = self._arm, len(self._arm.joints)
        frames = np.array(
            np.broadcast_to(self.frames, (len(seeds), *self.frames.shape[1:])), order="C"
        )
        poses = np.array(np.clip(seeds, arm.joints["lower"], arm.joints["upper"]), order="C")
        system = new_table(tables.CELL, (count + 1) * count).reshape(count + 1, count)
        box, outcomes = arm.box(np.zeros((1, count))), np.zeros(len(poses), np.int64)
        effort = ik.Effort(rounds, TOLERANCE_M, seed)
        ik.reach(arm.tables, effort, self.tools, frames, box, system, poses, outcomes)
        outcomes[(outcomes == ik.SOLVED) & (arm.enclosed(poses) >= 0)] = ik.COLLIDING
        return poses, outcomes


# MERGED: From a goal to the poses at which a motion may end, or to the reason that there is none.

Goal: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
LIMIT_SLACK = 1e-6
START_SLACK = 0.01  # an arm that rests on a limit may read this far beyond it
MAX_STANDING_USAGE = 0.999  # beyond it, a motion would take for ever
_SOLUTIONS, _KEPT = 16, 4
_FAR_M = 100.0
_NEAR_S = 0.25  # a solution that is this near the seed needs no rival


def hold_others(arm: CollisionModel, position: Array, moving: np.ndarray) -> None:
    """Sets the tables' limits. A joint may stay as far out of range as it is at `position`."""
    limits = arm.limits
    beyond = np.maximum(limits.lower - position, position - limits.upper) > START_SLACK
    for j in np.flatnonzero(beyond & moving):
        cause = _beyond(position[j], np.clip(position[j], limits.lower[j], limits.upper[j]))
        raise InputError(f"{arm.robot.joints[j]} starts at {cause}")
    arm.joints["lower"] = np.where(moving, np.minimum(limits.lower, position), position)
    arm.joints["upper"] = np.where(moving, np.maximum(limits.upper, position), position)


def _beyond(value: float, limit: float) -> str:
    hint = ": positions are in radians and metres" if abs(value) > 2 * np.pi else ""
    return f"{value:.4g}, beyond its limit of {limit:.4g}{hint}"


def require_start(arm: CollisionModel, state: Array) -> None:
    too_fast = np.abs(state[1:]) > (1 + 1e-6) * arm.joints["max_rates"].T[:2]
    for order, joint in np.argwhere(too_fast):
        name = ("velocity", "acceleration")[order]
        cause = f"{arm.robot.joints[joint]} starts beyond its {name} limit"
        raise InputError(f"{cause}, at {state[1 + order, joint]:.4g}")
    with arm.eased(state[0]):
        if contact := arm.contact(state[0]):
            raise PlanningError(START_IN_COLLISION, contact)
    require_standing(arm, state[0], "start")


def require_standing(arm: CollisionModel, position: Array, where: str) -> None:
    usage = arm.torques(position[None, None])[1][0]
    if usage.max() > MAX_STANDING_USAGE:
        joint, limit = arm.robot.joints[usage.argmax()], arm.joints["max_torque"][usage.argmax()]
        needs = f"{joint} needs {usage.max() * limit:.1f} N m to hold it, and may use {limit:.1f}"
        whole = arm.limits.torque[usage.argmax()]
        needs += f" of its {whole:.4g}" if limit < whole else ""
        load = f"with {arm.payload_kg:g} kg" if arm.payload_kg else "with nothing added to the arm"
        raise PlanningError(TOO_HEAVY, f"at the {where}, {needs}, {load}")


def goal_poses(arm: CollisionModel, goal: Goal, start: Array, near: Array, seed: int) -> Array:
    """(G, n), nearest first. Joints that the goal leaves out are held, unless they are moving.

    `start` is the state, (3, n), and `near` the pose from which inverse kinematics sets out.
    """
    robot, moving = arm.robot, start[1:].any(axis=0)
    if isinstance(goal, Mapping) and any(numbers("goal", it).ndim for it in goal.values()):
        targets = Targets(arm, goal)
        if targets.batch:
            raise InputError("a goal has one pose for each link")
        for link, frame in zip(goal, targets.frames[0], strict=True):
            if (away_m := np.linalg.norm(frame[9:])) > _FAR_M:
                cause = f"{link} is to go {away_m:.0f} m from the base: is that in millimetres?"
                raise PlanningError(OUT_OF_REACH, cause)
        hold_others(arm, start[0], moving | targets.movers)
        return _solutions(arm, targets, near, seed)
    named = np.ones(len(near), bool)
    if isinstance(goal, Mapping):
        for name in goal.keys() - set(robot.joints):
            raise InputError(f"unknown joint '{name}'; {suggestion(str(name), robot.joints)}")
        named = np.isin(robot.joints, list(goal))
        goal = [goal.get(joint, now) for joint, now in zip(robot.joints, near, strict=True)]  # type: ignore[assignment]
    pose = finite_numbers("goal", goal, len(near))  # type: ignore[arg-type]
    pose = np.where(arm.limits.continuous, near + arm.limits.difference(pose, near), pose)
    hold_others(arm, start[0], moving | named | (pose != start[0]))
    within = np.clip(pose, arm.joints["lower"], arm.joints["upper"])
    for j in np.flatnonzero(np.abs(pose - within) > LIMIT_SLACK):
        cause = f"{robot.joints[j]} is to go to {_beyond(pose[j], within[j])}"
        raise PlanningError(OUT_OF_REACH, cause)
    if contact := arm.contact(within):
        raise PlanningError(GOAL_IN_COLLISION, contact)
    require_standing(arm, within, "goal")
    return within[None]


def _solutions(arm: CollisionModel, targets: Targets, near: Array, seed: int) -> Array:
    speed = arm.joints["max_rates"][:, 0]
    poses, outcomes = targets.solve(near[None], 1, seed)
    handy = outcomes[0] == ik.SOLVED and (np.abs(poses - near) / speed).max() < _NEAR_S
    if not handy or arm.torques(poses[None])[1].max() > MAX_STANDING_USAGE:
        more = targets.solve(np.full((_SOLUTIONS, len(near)), np.nan), 16, seed)
        poses, outcomes = np.r_[poses, more[0]], np.r_[outcomes, more[1]]
    if outcomes.max() == ik.OUT_OF_REACH:
        raise PlanningError(OUT_OF_REACH, "no pose within the joint limits meets the goal")
    if outcomes.max() == ik.COLLIDING:
        contact = arm.contact(poses[outcomes.argmax()]) or "the arm touches something"
        raise PlanningError(GOAL_IN_COLLISION, f"at every pose that meets it; at one, {contact}")
    poses = _nearest_turns(arm, poses[outcomes == ik.SOLVED], near)
    usage = arm.torques(poses[None])[1].max(axis=1)
    require_standing(arm, poses[usage.argmin()], "goal")
    poses = poses[usage <= MAX_STANDING_USAGE]
    return poses[np.argsort((np.abs(poses - near) / speed).max(axis=1))[:_KEPT]]


def _nearest_turns(arm: CollisionModel, poses: Array, near: Array) -> Array:
    """Joints with more than a turn of range take the one nearest to `near`."""
    bodies = arm.tree.bodies[1:]
    aperiodic = bodies["driver"][(bodies["prismatic"] != 0) | (bodies["ratio"] % 1 != 0)]
    turns = np.round((near - poses) / (2 * np.pi))
    turns[:, aperiodic] = 0
    shifted = poses + 2 * np.pi * turns
    inside = (arm.joints["lower"] <= shifted) & (shifted <= arm.joints["upper"])
    return np.where(inside, shifted, poses)
