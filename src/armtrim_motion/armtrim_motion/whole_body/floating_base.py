"""A floating base, as six joints without mass: x, y, z, then yaw, pitch and roll.

Users see a position and a quaternion instead, which have no singular pose.
"""

import functools
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.limits import JointLimits
from armtrim.robot.robot import Robot
from armtrim.robot.tree import Body

BASE = 6
BASE_COLUMNS = tuple(f"base_{name}" for name in ("x", "y", "z", "qx", "qy", "qz", "qw"))
_JOINTS = (*BASE_COLUMNS[:3], "base_yaw", "base_pitch", "base_roll")


@functools.lru_cache(maxsize=4)  # the same robot, so that its spheres are not fitted again
def set_afloat(robot: Robot) -> Robot:
    for name in set(robot.joints) & {*BASE_COLUMNS, *_JOINTS}:
        raise error_at(
            robot.source, None, f"has a joint '{name}', so its base seems to float already"
        )
    axes, nothing = np.eye(3)[[0, 1, 2, 2, 1, 0]], np.zeros(10)
    base = [
        Body(name, name, k - 1, np.eye(4), axes[k], k < 3, k, 1.0, 0.0, nothing)
        for k, name in enumerate(_JOINTS)
    ]
    bodies = [replace(b, parent=b.parent + BASE, driver=b.driver + BASE) for b in robot.bodies]
    free = {"lower": -np.inf, "continuous": False}
    limits = {k: np.r_[[free.get(k, np.inf)] * BASE, v] for k, v in vars(robot.limits).items()}
    return replace(
        robot,
        joints=(*_JOINTS, *robot.joints),
        bodies=(*base, *bodies),
        links=tuple(replace(link, body=link.body + BASE) for link in robot.links),
        limits=JointLimits(**limits),
        home=np.r_[np.zeros(BASE), robot.home],
    )


def base_joints(position: Array, turn: Rotation) -> Array:
    """(T, 6). Unlike `as_euler`, it has nothing to warn of at a pitch of a quarter turn."""
    x, y = np.moveaxis(turn.as_matrix().reshape(-1, 3, 3), 2, 0)[:2]
    yaw = np.arctan2(x[:, 1], x[:, 0])
    pitch = np.arctan2(-x[:, 2], np.hypot(x[:, 0], x[:, 1]))
    y = Rotation.from_euler("ZY", np.c_[yaw, pitch]).inv().apply(y)
    return np.c_[position.reshape(-1, 3), yaw, pitch, np.arctan2(y[:, 2], y[:, 1])]


def with_quaternion(
    poses: Array, origin: Array | None = None, turn: Rotation | None = None
) -> Array:
    """(T, 6 + n) -> (T, 7 + n). The base may be relative to a frame, at `origin` and `turn`."""
    position, rotation = poses[:, :3], Rotation.from_euler("ZYX", poses[:, 3:BASE])
    if turn is not None:
        position, rotation = origin + turn.apply(position), turn * rotation
    return np.c_[position, rotation.as_quat(), poses[:, BASE:]]
