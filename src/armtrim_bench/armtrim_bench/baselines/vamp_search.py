"""VAMP's vectorised RRT-Connect and its simplifier, as the search of a `Pipeline`."""

from typing import Any

import numpy as np
import vamp
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim_bench.baselines.toppra_pipeline import PADDING_M
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.planning.collision_model import CollisionModel

_MAX_ITERATIONS = 100_000  # VAMP has no time limit, and these take some tenths of a second


class VampSearch:
    """Finds paths with VAMP's own compiled model of an arm, and its default settings.

    Args:
        name: VAMP's name for the arm, whose spheres are those of the benchmark's URDF.
        arm: The arm in its scene.
    """

    def __init__(self, name: str, arm: CollisionModel) -> None:
        configured = vamp.configure_robot_and_planner_with_kwargs(name, "rrtc")
        self._module, self._rrt_connect, self._settings, self._simplifier = configured
        self._settings.max_iterations = _MAX_ITERATIONS
        self._settings.max_samples = _MAX_ITERATIONS
        self._arm = arm
        self._sampler = self._module.halton()
        self._environments: list[Any] = []

    def enter(self) -> None:
        """Build the scene, with and without padding, and with either stand-in for a cylinder."""
        shapes = [shape for parts in self._arm.scene.objects.values() for shape in parts]
        self._environments = [
            _environment(shapes, padding_m, cylinders)
            for padding_m in (PADDING_M, 0.0)
            for cylinders in ("capsule", "box")
        ]
        self._environments.append(_environment(shapes, 0.0, "inner capsule"))
        self._sampler.reset()

    def find(
        self, start: Array, goal: Array, padded: bool, attempt: int, limit_s: float
    ) -> Array | None:
        """Return a simplified path, in the first form of the scene that leaves both ends free."""
        ends = (start.astype(np.float32), goal.astype(np.float32))
        for environment in self._environments[0 if padded else 2 :]:
            if all(self._module.validate(end, environment) for end in ends):
                break
        result = self._rrt_connect(*ends, environment, self._settings, self._sampler)
        if not result.solved:
            return None
        simplified = self._module.simplify(
            result.path, environment, self._simplifier, self._sampler
        )
        waypoints = np.array(simplified.path.numpy(), float)
        waypoints[0] = start
        waypoints[-1] = goal
        return waypoints


def _environment(shapes: list[Shape], padding_m: float, cylinders: str) -> Any:
    """Return VAMP's form of a scene. It has no cylinders, so `cylinders` says what they become."""
    environment = vamp.Environment()
    for shape in shapes:
        centre = shape.pose[:3, 3].tolist()
        angles = Rotation.from_matrix(shape.pose[:3, :3]).as_euler("xyz").tolist()
        if shape.kind == "sphere":
            environment.add_sphere(vamp.Sphere(centre, shape.size[0] + padding_m))
        elif shape.kind == "box":
            environment.add_cuboid(
                vamp.Cuboid(centre, angles, (shape.size / 2 + padding_m).tolist())
            )
        elif cylinders == "box":
            height, radius = shape.size
            half_sides = np.array([radius, radius, height / 2]) + padding_m
            environment.add_cuboid(vamp.Cuboid(centre, angles, half_sides.tolist()))
        else:
            height, radius = shape.size
            if cylinders == "inner capsule":
                height = max(height - 2 * radius, 1e-3)
            environment.add_capsule(vamp.Cylinder(centre, angles, radius + padding_m, height))
    return environment
