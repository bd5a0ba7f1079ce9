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

BASE = 6  # The number of joints in the base.
BASE_COLUMNS = ("base_x", "base_y", "base_z", "base_qx", "base_qy", "base_qz", "base_qw")
_JOINTS = ("base_x", "base_y", "base_z", "base_yaw", "base_pitch", "base_roll")


@functools.lru_cache(maxsize=4)  # The same object each time, so its spheres are not fitted again.
def with_floating_base(robot: Robot) -> Robot:
    """Return the robot with six unlimited joints between the world and its root link."""
    for name in robot.joints:
        if name in BASE_COLUMNS or name in _JOINTS:
            cause = f"has a joint '{name}', so its base seems to float already"
            raise error_at(robot.source, None, cause)
    axes = np.eye(3)[[0, 1, 2, 2, 1, 0]]
    bodies = [
        Body(
            joint=name,
            link=name,
            parent=index - 1,
            placement=np.eye(4),
            axis=axes[index],
            prismatic=index < 3,
            driver=index,
            ratio=1.0,
            offset=0.0,
            inertia=np.zeros(10),
        )
        for index, name in enumerate(_JOINTS)
    ]
    for body in robot.bodies:
        bodies.append(replace(body, parent=body.parent + BASE, driver=body.driver + BASE))
    unlimited = {"lower": -np.inf, "continuous": False}  # Every other limit is infinity.
    limits = {
        name: np.r_[np.full(BASE, unlimited.get(name, np.inf)), values]
        for name, values in vars(robot.limits).items()
    }
    return replace(
        robot,
        joints=(*_JOINTS, *robot.joints),
        bodies=tuple(bodies),
        links=tuple(replace(link, body=link.body + BASE) for link in robot.links),
        limits=JointLimits(**limits),
        home=np.r_[np.zeros(BASE), robot.home],
    )


def base_joints(position: Array, rotation: Rotation) -> Array:
    """Return the base's six joints, (T, 6), for poses of the root link.

    Unlike `Rotation.as_euler`, it gives no warning at a pitch of a quarter turn.
    """
    matrices = rotation.as_matrix().reshape(-1, 3, 3)
    x = matrices[:, :, 0]
    yaw = np.arctan2(x[:, 1], x[:, 0])
    pitch = np.arctan2(-x[:, 2], np.hypot(x[:, 0], x[:, 1]))
    y = Rotation.from_euler("ZY", np.c_[yaw, pitch]).inv().apply(matrices[:, :, 1])
    roll = np.arctan2(y[:, 2], y[:, 1])
    return np.c_[position.reshape(-1, 3), yaw, pitch, roll]


def with_quaternion(poses: Array, relative_to: tuple[Array, Rotation] | None = None) -> Array:
    """Replace the base's joints by a position and a quaternion: (T, 6 + n) becomes (T, 7 + n).

    `relative_to` holds the origins and rotations of a frame in which the base's joints are given.
    """
    position = poses[:, :3]
    rotation = Rotation.from_euler("ZYX", poses[:, 3:BASE])
    if relative_to is not None:
        origin, frame_rotation = relative_to
        position = origin + frame_rotation.apply(position)
        rotation = frame_rotation * rotation
    return np.c_[position, rotation.as_quat(), poses[:, BASE:]]
