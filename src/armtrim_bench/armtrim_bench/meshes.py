"""Checks the planner against the true meshes of manufacturers' arms, in random scenes.

The judge is python-fcl, with Pinocchio's kinematics and assimp's reading of the meshes. The planner
uses none of the three for this.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import distribution
from itertools import combinations, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, InputError
from armtrim.robot.load import load_robot
from armtrim_bench.support.requirements import install_command
from armtrim_cli.console import note
from armtrim_motion import Planner, PlanningError, Scene
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.geometry.urdf import read_srdf
from armtrim_motion.planning.plan import START_IN_COLLISION

FREE_BY_M = 0.005
TIME_LIMIT_S = 1.0
_NEAR_M = 0.02
_TRIES_PER_POSE = 300
_MAX_CROWDED_SCENES = 20
_OBSTACLES = 5
_DRAWS_PER_SCENE = 5
_MAX_STEP_RAD = 0.01  # between the poses that are judged
# Each arm's description and SRDF in example-robot-data, and its reach in metres.
ARMS = {
    "ur5": ("ur_description/urdf/ur5_robot.urdf", "ur_description/srdf/ur5.srdf", 0.9),
    "ur10": ("ur_description/urdf/ur10_robot.urdf", None, 1.3),
    "panda": ("panda_description/urdf/panda.urdf", "panda_description/srdf/panda.srdf", 0.85),
    "xarm7": ("xarm_description/urdf/xarm7.urdf", "xarm_description/srdf/xarm7.srdf", 0.75),
    "z1": ("z1_description/urdf/z1.urdf", None, 0.7),
}
METHOD = f"""\
Mesh arms of example-robot-data among {_OBSTACLES} random boxes, cylinders, balls and meshes. A \
draw is a start and a goal that python-fcl finds free by {FREE_BY_M * 1e3:g} mm; every second one \
is first moved to within 2 cm of a contact. `accepted` is the fraction of starts that the planner \
takes, `solved` the fraction of draws with a motion within {TIME_LIMIT_S:g} s, and \
`colliding` the number of motions in which python-fcl finds a contact, at every sample and at \
least every {_MAX_STEP_RAD:g} rad."""


class Judge:
    """Measures an arm's own meshes against each other and against obstacles, with python-fcl.

    It leaves out the pairs that `may_touch` names, and links on one body. Without `has_srdf` it
    also leaves out two bodies that one joint connects.
    """

    def __init__(
        self, urdf: Path, joints: tuple[str, ...], may_touch: set[frozenset[str]], has_srdf: bool
    ) -> None:
        import fcl

        self._fcl = fcl
        self._model = pin.buildModelFromUrdf(str(urdf), mimic=True)
        self._data = self._model.createData()
        packages = [str(folder) for folder in urdf.parents]
        self._shapes = pin.buildGeomFromUrdf(
            self._model, str(urdf), pin.COLLISION, package_dirs=packages
        )
        self._placements = pin.GeometryData(self._shapes)
        self._columns = [self._model.idx_qs[self._model.getJointId(name)] for name in joints]
        parts = list(self._shapes.geometryObjects)
        self._links = [fcl.CollisionObject(self._convert(part.geometry)) for part in parts]
        self._moving = [index for index, part in enumerate(parts) if part.parentJoint]
        for part in parts:
            part.geometry.computeLocalAABB()
        self._link_centres = [np.array(part.geometry.aabb_center) for part in parts]
        self._link_radii = [part.geometry.aabb_radius for part in parts]
        self._own_pairs = []
        for (i, first), (j, second) in combinations(enumerate(parts), 2):
            names = frozenset(self._model.frames[it.parentFrame].name for it in (first, second))
            inner, outer = sorted((first.parentJoint, second.parentJoint))
            jointed = self._model.parents[outer] == inner and not has_srdf
            if inner != outer and not jointed and names not in may_touch:
                self._own_pairs.append((i, j))
        self.enter([])

    def enter(self, shapes: list[Shape]) -> None:
        """Replace the obstacles."""
        # Each solid has a ball around it, which spares most pairs the exact test.
        self._solids = list(self._links)
        centres = list(self._link_centres)
        radii = list(self._link_radii)
        pairs = list(self._own_pairs)
        for shape in shapes:
            if shape.kind == "mesh":
                corners = shape.size.reshape(-1, 3)
                geometry = self._mesh(corners, np.arange(len(corners)).reshape(-1, 3))
            elif shape.kind == "cylinder":
                geometry = self._fcl.Cylinder(shape.size[1], shape.size[0])
            elif shape.kind == "box":
                geometry = self._fcl.Box(*shape.size)
            else:
                geometry = self._fcl.Sphere(*shape.size)
            pose = self._fcl.Transform(shape.pose[:3, :3].copy(), shape.pose[:3, 3].copy())
            pairs += [(link, len(self._solids)) for link in self._moving]
            self._solids.append(self._fcl.CollisionObject(geometry, pose))
            centres.append(shape.pose[:3, 3])
            radii.append(np.linalg.norm(shape.size, axis=-1).max())
        self._centres = np.array(centres)
        self._pairs = np.array(pairs).reshape(-1, 2)
        self._reaches_m = np.array(radii)[self._pairs].sum(axis=1)

    def collides(self, pose: Array) -> bool:
        """Return whether anything touches at these joint positions."""
        return any(self._fcl.collide(*pair) for pair in self._near_pairs(pose, 0.0))

    def distance_m(self, pose: Array, up_to_m: float) -> float:
        """Return the least distance at these joint positions up to a limit, or zero in contact."""
        if self.collides(pose):
            return 0.0
        distances_m = [self._fcl.distance(*pair) for pair in self._near_pairs(pose, up_to_m)]
        return min([up_to_m, *distances_m])

    def _near_pairs(self, pose: Array, within_m: float) -> list[tuple[Any, Any]]:
        """Move the links to a pose, and return the pairs whose balls are within a distance."""
        q = pin.neutral(self._model)
        q[self._columns] = pose
        pin.updateGeometryPlacements(self._model, self._data, self._shapes, self._placements, q)
        placements = self._placements.oMg
        for index, link in enumerate(self._links):
            placement = placements[index]
            link.setTransform(self._fcl.Transform(placement.rotation, placement.translation))
            self._centres[index] = placement.act(self._link_centres[index])
        first, second = self._pairs.T
        apart_m = np.linalg.norm(self._centres[first] - self._centres[second], axis=1)
        near = self._pairs[apart_m <= self._reaches_m + within_m]
        return [(self._solids[i], self._solids[j]) for i, j in near.tolist()]

    def _convert(self, geometry: Any) -> Any:
        kind = type(geometry).__name__
        if kind == "Box":
            return self._fcl.Box(*(2 * geometry.halfSide))
        if kind == "Cylinder":
            return self._fcl.Cylinder(geometry.radius, 2 * geometry.halfLength)
        if kind == "Sphere":
            return self._fcl.Sphere(geometry.radius)
        faces = [geometry.tri_indices(index) for index in range(geometry.num_tris)]
        indices = np.array([(face[0], face[1], face[2]) for face in faces])
        return self._mesh(np.array(geometry.vertices()), indices)

    def _mesh(self, vertices: Array, faces: np.ndarray) -> Any:
        mesh = self._fcl.BVHModel()
        mesh.beginModel(len(vertices), len(faces))
        mesh.addSubModel(vertices, faces)
        mesh.endModel()
        return mesh


def measure() -> dict:
    """Plan and judge ARMTRIM_BENCH_DRAWS draws, by default 2,000, shared among the arms."""
    draws = os.environ.get("ARMTRIM_BENCH_DRAWS", "2000")
    if not draws.isdecimal() or int(draws) < len(ARMS):
        raise InputError(f"ARMTRIM_BENCH_DRAWS should be a number of at least {len(ARMS)}")
    install = install_command({"fcl": "python-fcl", "example_robot_data": "example-robot-data"})
    if install:
        raise ArmtrimError(f"this needs more libraries: {install}")
    package = distribution("example-robot-data")
    folder = Path(str(package.locate_file("cmeel.prefix/share/example-robot-data/robots")))
    details = {}
    for name, (urdf, srdf, reach_m) in ARMS.items():
        note(f"Planning for the {name} ...")
        srdf_path = folder / srdf if srdf else None
        details[name] = run_draws(folder / urdf, srdf_path, reach_m, int(draws) // len(ARMS))

    def total(key: str) -> int:
        return sum(counts[key] for counts in details.values())

    ratios = {
        "accepted": total("accepted") / total("draws"),
        "solved": total("solved") / total("draws"),
        "colliding": total("colliding"),
    }
    return {"ratios": ratios, "method": METHOD, **details}


def run_draws(urdf: Path, srdf: Path | None, reach_m: float, draws: int, seed: int = 0) -> dict:
    """Plan between random free poses of one arm, and return the counts of each outcome."""
    robot = load_robot(urdf)
    planner = Planner(robot, srdf=srdf)
    arm = planner.collision_model
    bounds = arm.box(robot.home[None])  # before any call holds a joint still
    planner.compile()
    disabled, enabled = read_srdf(srdf, robot) if srdf else (set(), set())
    judge = Judge(urdf, robot.joints, (disabled - enabled) | arm.overlapping, srdf is not None)
    random = np.random.default_rng(seed)
    counts = Counter(draws=draws, accepted=0, solved=0, colliding=0, only_spheres_touch=0)
    planning_ms = []
    for scene, start, goal in islice(_draws(judge, bounds, reach_m, random), draws):
        planner.scene = scene
        counts["only_spheres_touch"] += int((arm.item_gaps(start[None], 0.0) < 0).any())
        started = time.process_time()
        try:
            position = planner.plan(start, goal, time_limit_s=TIME_LIMIT_S).position
        except PlanningError as error:
            counts["accepted"] += error.cause != START_IN_COLLISION
            continue
        planning_ms.append(1e3 * (time.process_time() - started))
        counts["accepted"] += 1
        counts["solved"] += 1
        counts["colliding"] += any(judge.collides(pose) for pose in _densely(position))
    unchecked = sorted(" and ".join(sorted(pair)) for pair in arm.overlapping)
    return {**counts, "median_planning_ms": np.median(planning_ms), "always_overlapping": unchecked}


def _draws(
    judge: Judge, bounds: Array, reach_m: float, random: np.random.Generator
) -> Iterator[tuple[Scene, Array, Array]]:
    """Yield scenes with a start and a goal, and keep the judge in the scene of the last one."""
    draw = 0
    crowded_scenes = 0
    while crowded_scenes < _MAX_CROWDED_SCENES:
        shapes = _random_shapes(random, reach_m)
        scene = Scene(objects={str(index): (shape,) for index, shape in enumerate(shapes)})
        judge.enter(shapes)
        for _ in range(_DRAWS_PER_SCENE):
            start = _free_pose(judge, bounds, random, near_contact=draw % 2 == 0)
            goal = _free_pose(judge, bounds, random, near_contact=draw % 4 == 0)
            if start is None or goal is None:  # an obstacle is in the arm's shoulder
                crowded_scenes += 1
                break
            crowded_scenes = 0
            draw += 1
            yield scene, start, goal
    raise ArmtrimError(f"no pose of this arm is free by {FREE_BY_M:g} m")


def _random_shapes(random: np.random.Generator, reach_m: float) -> list[Shape]:
    """Return obstacles within the arm's reach, which leave room around its base."""
    shapes = []
    for _ in range(_OBSTACLES):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.random(random_state=random).as_matrix()
        direction = random.normal(size=3)
        direction[2] = abs(direction[2])
        pose[:3, 3] = direction / np.linalg.norm(direction) * random.uniform(0.6, 1.1) * reach_m
        size = random.uniform(0.01, 0.35, 3) * reach_m
        box = Shape("box", size, np.eye(4))
        choices = [
            box,
            Shape("cylinder", size[:2] * [1, 0.4], np.eye(4)),
            Shape("sphere", size[:1] / 2, np.eye(4)),
            Shape("mesh", triangles_of(box), np.eye(4)),
        ]
        shapes.append(choices[random.integers(len(choices))].moved(pose))
    return shapes


def _free_pose(
    judge: Judge, bounds: Array, random: np.random.Generator, near_contact: bool
) -> Array | None:
    """Draw a pose that is free by FREE_BY_M. One `near_contact` is within 2 cm of touching."""
    lower, upper = bounds
    for _ in range(_TRIES_PER_POSE):
        pose = random.uniform(lower, upper)
        if judge.collides(pose):
            continue
        if near_contact:
            pose = _short_of_contact(judge, pose, random.uniform(lower, upper), random)
        distance_m = judge.distance_m(pose, _NEAR_M if near_contact else FREE_BY_M)
        if distance_m >= FREE_BY_M and (distance_m < _NEAR_M or not near_contact):
            return pose
    return None


def _short_of_contact(
    judge: Judge, free: Array, toward: Array, random: np.random.Generator
) -> Array:
    """Walk from a free pose toward another, and stop a little before any contact."""
    walk = _densely(np.array([free, toward]))
    for row in range(0, len(walk), 8):
        if judge.collides(walk[row]):
            while judge.collides(walk[row]):
                row -= 1
            return walk[max(row - int(random.integers(2, 8)), 0)]
    return toward


def _densely(position: Array) -> Array:
    """Return the poses, with more between any two that are over _MAX_STEP_RAD apart."""
    blocks = []
    for a, b in pairwise(position):
        count = int(np.abs(b - a).max() / _MAX_STEP_RAD) + 1
        blocks.append(np.linspace(a, b, count, endpoint=False))
    return np.vstack([*blocks, position[-1]])
