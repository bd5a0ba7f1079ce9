"""Forward kinematics at one pose."""

import numpy as np
import pinocchio as pin

from armtrim._arrays import Array
from armtrim._robot.robot import Robot


def body_frames(robot: Robot, position: Array) -> Array:
    """(bodies + 1, 4, 4), in the root link's frame. The planner's kernels would need compiling."""
    frames = np.tile(np.eye(4), (len(robot._bodies) + 1, 1, 1))  # the world's is the last
    for row, body in enumerate(robot._bodies):
        travel, motion = body.axis * (body.ratio * position[body.driver] + body.offset), np.eye(4)
        if body.prismatic:
            motion[:3, 3] = travel
        else:
            motion[:3, :3] = pin.exp3(travel)
        frames[row] = frames[body.parent] @ body.placement @ motion
    return frames


def link_poses(robot: Robot, position: Array) -> dict[str, Array]:
    frames = body_frames(robot, position)
    return {link.name: frames[link.body] @ link.placement for link in robot._links}
