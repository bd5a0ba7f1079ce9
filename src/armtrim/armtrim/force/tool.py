"""The kinematics of the tool, and the damped maps between its space and the joints'.

Twists and wrenches are (6,), with the linear part first. They are taken at the tool centre point
(TCP), along the axes of the base.
"""

from typing import NamedTuple

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.errors import error_at, suggestion
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD, Link

# A turn of one radian counts as much as a move of this many metres.
LEVER_M = 0.2
# These weights turn a twist or a step into metres, so that it has a length.
METRIC = np.array([1.0, 1.0, 1.0, LEVER_M, LEVER_M, LEVER_M])
_POSITION_METRIC = np.array([1.0, 1.0, 1.0, 0.0, 0.0, 0.0])
_DAMPING = 0.01**2 * np.eye(6)  # so a joint turns at most 50 rad for each metre that is asked


class Pose(NamedTuple):
    """A position, (3,), and a rotation matrix, (3, 3), in the frame of the base.

    A step between poses is (6,): a translation and then a rotation vector, along the base's axes.
    """

    position: Array
    rotation: Array

    def moved(self, step: Array) -> "Pose":
        """Return the pose that `step` leads to."""
        return Pose(self.position + step[:3], pin.exp3(step[3:]) @ self.rotation)

    def step_to(self, other: "Pose") -> Array:
        """Return the step that leads to `other`."""
        turn = pin.log3(other.rotation @ self.rotation.T)
        return np.concatenate([other.position - self.position, turn])


class Tool(RigidBody):
    """The arm's rigid-body model, with the TCP and the sensor that the profile's `force` names.

    Attributes:
        base: The name of the URDF's root link.
        body: The index of the body that carries the tool.
        tip: The TCP's placement in that body's frame.
        sensor: The sensor's placement in the TCP's frame.
        metric: The weights of the directions that the arm is to follow, (6,). With fewer than six
            joints it follows only the TCP's position.

    Raises:
        InputError: If the tool's link does not move, or the sensor's is not fixed to it.
    """

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        settings = robot.profile.force
        assert settings is not None
        link = _moving_link(robot, "tool", settings.tool)
        sensor_link = _moving_link(robot, "sensor_link", settings.sensor_link or settings.tool)
        if sensor_link.body != link.body:
            raise error_at(robot.source, None, "'force.sensor_link' must be fixed to 'force.tool'")
        self.base = robot.links[0].name
        self.body = link.body
        self.tip = pin.SE3(link.placement.copy()) * pin.SE3(np.eye(3), np.array(settings.tip_m))
        self.sensor = self.tip.actInv(pin.SE3(sensor_link.placement.copy()))
        self.metric = METRIC if len(robot.joints) >= 6 else _POSITION_METRIC
        frame = pin.Frame("tcp", link.body + 1, self.tip, pin.FrameType.OP_FRAME)
        self._frame = self._model.addFrame(frame)
        self._data = self._model.createData()  # the old data has no room for the new frame

    def at(self, position: Array) -> tuple[Pose, Array]:
        """Return the TCP's pose and its Jacobian, (6, n), at the joint positions."""
        angles = self._body_angles(position)
        jacobian = pin.computeFrameJacobian(
            self._model, self._data, angles, self._frame, pin.LOCAL_WORLD_ALIGNED
        )
        placement = pin.updateFramePlacement(self._model, self._data, self._frame)
        pose = Pose(placement.translation.copy(), placement.rotation.copy())
        return pose, jacobian.reshape(6, -1) @ self.mimic_matrix


def damped_inverse(jacobian: Array, metric: Array) -> Array:
    """Return J^T (J J^T + damping)^-1, (n, 6), with the rows of J weighted by `metric`.

    Near a singularity it gives up the direction that the arm has lost.
    """
    scaled = metric[:, None] * jacobian
    return np.linalg.solve(scaled @ scaled.T + _DAMPING, scaled).T * metric


def wrench_from(jacobian: Array, torque: Array, torque_std: Array, wrench_std: Array) -> Array:
    """Return the most likely wrench w for which J^T w = torque.

    At any pose, |w / wrench_std| is at most half of |torque / torque_std|.

    Args:
        jacobian: J, (6, n).
        torque: The external joint torque, (n,).
        torque_std: The standard deviation of that torque's error, (n,).
        wrench_std: The standard deviation of the wrench, before it is measured, (6,).
    """
    scaled = wrench_std[:, None] * jacobian / torque_std
    normal_matrix = scaled @ scaled.T + np.eye(6)
    return wrench_std * np.linalg.solve(normal_matrix, scaled @ (torque / torque_std))


def length(vector: Array) -> float:
    """Return the Euclidean norm, faster than np.linalg.norm does for a short vector."""
    return float(vector.dot(vector)) ** 0.5


def capped(vector: Array, max_length: float) -> Array:
    """Return the vector, shortened to `max_length` if it is longer."""
    size = length(vector)
    return vector if size <= max_length else vector * (max_length / size)


def _moving_link(robot: Robot, key: str, name: str) -> Link:
    links = {link.name: link for link in robot.links if link.body != WORLD}
    if name not in links:
        cause = f"'force.{key}' names '{name}', which is no moving link; {suggestion(name, links)}"
        raise error_at(robot.source, None, cause)
    return links[name]
