"""Where the tool is, and the damped maps between its space and the joints'.

Twists and wrenches are (6,), linear part first, at the tool's tip and along the base's axes.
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
METRIC = np.array([1.0, 1.0, 1.0, LEVER_M, LEVER_M, LEVER_M])
_DAMPING = 0.01**2 * np.eye(6)  # so a joint turns at most 50 rad for each metre that is asked


class Pose(NamedTuple):
    position: Array  # (3,)
    rotation: Array  # (3, 3)

    def moved(self, step: Array) -> "Pose":
        return Pose(self.position + step[:3], pin.exp3(step[3:]) @ self.rotation)

    def step_to(self, other: "Pose") -> Array:
        turn = pin.log3(other.rotation @ self.rotation.T)
        return np.concatenate([other.position - self.position, turn])


class Tool(RigidBody):
    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        settings = robot.profile.force
        assert settings is not None
        link = _moving_link(robot, "tool", settings.tool)
        sensor = _moving_link(robot, "sensor_link", settings.sensor_link or settings.tool)
        if sensor.body != link.body:
            raise error_at(robot.source, None, "'force.sensor_link' must be fixed to 'force.tool'")
        tip = pin.SE3(link.placement.copy()) * pin.SE3(np.eye(3), np.array(settings.tip_m))
        frame = pin.Frame("tip", link.body + 1, tip, pin.FrameType.OP_FRAME)
        self._frame, self._data = self._model.addFrame(frame), self._model.createData()
        self.body, self.tip = link.body, tip
        self.sensor = tip.actInv(pin.SE3(sensor.placement.copy()))  # in the tip's frame
        # With fewer than six joints only the tip's position can be led.
        self.metric = METRIC if len(robot.joints) >= 6 else METRIC * (np.arange(6) < 3)
        self.base = robot.links[0].name

    def at(self, position: Array) -> tuple[Pose, Array]:
        """The tip's pose, and its Jacobian, (6, n)."""
        angles, axes = self._spread @ position + self._offset, pin.LOCAL_WORLD_ALIGNED
        jacobian = pin.computeFrameJacobian(self._model, self._data, angles, self._frame, axes)
        placement = pin.updateFramePlacement(self._model, self._data, self._frame)
        pose = Pose(placement.translation.copy(), placement.rotation.copy())
        return pose, jacobian.reshape(6, -1) @ self._spread


def damped_inverse(jacobian: Array, metric: Array) -> Array:
    """J^T (J J^T + damping)^-1, (n, 6): it gives up a direction that the arm has lost."""
    scaled = metric[:, None] * jacobian
    return np.linalg.solve(scaled @ scaled.T + _DAMPING, scaled).T * metric


def wrench_from(jacobian: Array, torque: Array, doubt: Array, size: Array) -> Array:
    """The likeliest w with J^T w = torque, if each torque is uncertain by `doubt`, (n,), and the
    wrench is about `size`, (6,). At any pose, |w / size| is at most half of |torque / doubt|."""
    scaled = size[:, None] * jacobian / doubt
    return size * np.linalg.solve(scaled @ scaled.T + np.eye(6), scaled @ (torque / doubt))


def length(vector: Array) -> float:
    return float(vector.dot(vector)) ** 0.5


def capped(vector: Array, most: float) -> Array:
    size = length(vector)
    return vector if size <= most else vector * (most / size)


def _moving_link(robot: Robot, key: str, name: str) -> Link:
    links = {link.name: link for link in robot.links if link.body != WORLD}
    if name not in links:
        cause = f"'force.{key}' names '{name}', which is no moving link; {suggestion(name, links)}"
        raise error_at(robot.source, None, cause)
    return links[name]
