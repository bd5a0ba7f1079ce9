"""Scenes whose distance and depth images are known in closed form, with none of armtrim."""

import numpy as np
import pinocchio as pin
import yaml
from scipy.spatial.transform import Rotation

SIZE = (120, 160)
INTRINSICS = np.array([[150.0, 0, 79.5], [0, 150.0, 59.5], [0, 0, 1]])


class Ball:
    def __init__(self, centre, radius):
        self.centre, self.radius = np.array(centre), radius

    def distance(self, points):
        return np.linalg.norm(points - self.centre, axis=-1) - self.radius

    def hit(self, origin, rays):
        a, b = np.sum(rays**2, axis=-1), rays @ (self.centre - origin)
        root = b**2 - a * (np.sum((self.centre - origin) ** 2) - self.radius**2)
        return np.where(root > 0, (b - np.sqrt(np.abs(root))) / a, np.inf)


class Box:
    def __init__(self, centre, sides, turn=None):
        self.centre, self.half = np.array(centre), np.array(sides) / 2
        self.turn = np.eye(3) if turn is None else turn

    def distance(self, points):
        beyond = np.abs((points - self.centre) @ self.turn) - self.half
        return np.linalg.norm(np.maximum(beyond, 0), axis=-1) + np.minimum(beyond.max(axis=-1), 0)

    def hit(self, origin, rays):
        start, pace = (origin - self.centre) @ self.turn, rays @ self.turn + 1e-12
        middle, half = -start / pace, self.half / np.abs(pace)
        enter, leave = (middle - half).max(axis=-1), (middle + half).min(axis=-1)
        return np.where(enter < leave, enter, np.inf)


def looking(eye, at=(0, 0, 0)):
    ahead = np.subtract(at, eye) / np.linalg.norm(np.subtract(at, eye))
    right = np.cross(ahead, (0, 0, 1) if abs(ahead[2]) < 0.99 else (0, 1, 0))
    right /= np.linalg.norm(right)
    return np.vstack([np.c_[right, np.cross(ahead, right), ahead, eye], (0, 0, 0, 1)])


def depth_of(solids, pose, intrinsics=INTRINSICS, size=SIZE):
    """0 where a ray meets nothing."""
    v, u = np.indices(size)
    rays = np.stack([u, v, np.ones(size)], -1) @ (pose[:3, :3] @ np.linalg.inv(intrinsics)).T
    depths = np.array([solid.hit(pose[:3, 3], rays) for solid in solids])
    depth = np.where(depths > 0, depths, np.inf).min(axis=0)
    return np.where(np.isfinite(depth), depth, 0)


def distance_to(solids, points):
    return np.min([solid.distance(points) for solid in solids], axis=0)


def arm_as_balls(judge, position):
    """The arm of spheres, where Pinocchio puts it."""
    pin.updateGeometryPlacements(judge.model, judge.data, judge.shapes, judge.found, position)
    pairs = zip(judge.shapes.geometryObjects, judge.found.oMg, strict=True)
    return [Ball(at.translation, it.geometry.radius) for it, at in pairs if it.name != "box"]


def write_cameras(folder, *cameras, **settings):
    workspace = {"lower": [-0.5, -1, -0.1], "upper": [1.1, 1, 1.1]}
    content = {"cameras": list(cameras), "workspace": workspace, **settings}
    (folder / "cameras.yaml").write_text(yaml.safe_dump(content))
    return folder / "cameras.yaml"


def mounted(topic, pose, **more):
    turn = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return {"depth": topic, "position": pose[:3, 3].tolist(), "orientation": turn.tolist(), **more}
