"""From a scene file to the things that it describes."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, StrictInt
from scipy.spatial.transform import Rotation
from torch import Tensor

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.files import expand_home
from armtrim.robot.profile import Number, Section
from armtrim.robot.profile_file import Place, ProfileSource, read_document
from armtrim_elastic.body import Body
from armtrim_elastic.contact import Contact, Obstacle
from armtrim_elastic.material import Material
from armtrim_elastic.mesh import MAX_ELEMENTS, Mesh, generate, read_mesh
from armtrim_elastic.muscles import Muscles, Segment, divide
from armtrim_elastic.obstacles import Shape
from armtrim_elastic.step import State, World

# MERGED: What a goal can ask of the body, as differentiable functions of its positions and velocities.

Measure = Callable[[Tensor, Tensor], Tensor]  # from (N, 3) twice, to (3,) or (1,)


@dataclass(frozen=True, eq=False)
class Goal:
    kind: str
    measure: Measure
    target: Array  # NaN leaves that entry free
    within: float
    during_s: tuple[float, float]
    ramp_s: float

    def is_active(self, time_s: float) -> bool:
        """For the step that ends then."""
        return self.during_s[0] + 1e-9 < time_s <= self.during_s[1] + 1e-9

    def aim(self, time_s: float, origin: Array) -> Array:
        """It eases from `origin`, the value when the goal began, to the target."""
        share = min((time_s - self.during_s[0]) / self.ramp_s, 1.0) if self.ramp_s else 1.0
        return origin + share**2 * (3 - 2 * share) * (self.target - origin)


def measure_of(kind: str, body: Body, point: Array | None = None) -> Measure:
    masses, rest = torch.from_numpy(body.masses), torch.from_numpy(body.mesh.nodes)
    shares = masses / masses.sum()

    def mean(values: Tensor, weights: Tensor = shares) -> Tensor:
        return (weights[:, None] * values).sum(0)

    def moments(x: Tensor) -> Tensor:
        arms = x - mean(x)
        spread = mean(arms * arms, masses)
        return spread.sum() - spread

    if kind.endswith(("position", "velocity")):
        weights = shares if point is None else _weights_at(body, point)
        if kind.endswith("position"):
            return lambda x, v: mean(x - rest, weights)
        return lambda x, v: mean(v, weights)
    if kind == "angular_momentum":
        return lambda x, v: mean(torch.linalg.cross(x - mean(x), v), masses)
    if kind == "moment_of_inertia":
        return lambda x, v: moments(x) / moments(rest)
    if kind == "elastic_energy":
        return lambda x, v: body.energy(x)[None]
    base = torch.from_numpy(base_triangles(body))
    return lambda x, v: (_shadow(x[base]) / _shadow(rest[base]))[None]


def base_triangles(body: Body) -> np.ndarray:
    """Those that face down, at rest, in the lowest tenth of the body."""
    corners, heights = body.mesh.nodes[body.mesh.triangles], body.mesh.nodes[:, 2]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    down = -normals[:, 2] > 0.5 * np.linalg.norm(normals, axis=1)
    low = corners[..., 2].min(axis=1) <= heights.min() + 0.1 * np.ptp(heights)
    return body.mesh.triangles[down & low]


def _shadow(corners: Tensor) -> Tensor:
    first, second, third = corners.unbind(1)
    return torch.linalg.cross(third - first, second - first)[:, 2].sum() / 2


def _weights_at(body: Body, point: Array) -> Tensor:
    element, inside = body.mesh.locate(point)
    weights = np.zeros(len(body.masses))
    weights[body.mesh.elements[element]] = inside
    return torch.from_numpy(weights)


# MERGED: The keys of a scene file.

Coordinate = Annotated[Number, Field(ge=-1e4, le=1e4)]
Vector = tuple[Coordinate, Coordinate, Coordinate]
Length = Annotated[Number, Field(ge=1e-6, le=1e3)]
Amount = Annotated[Number, Field(ge=0, le=1e9)]
Cells = Annotated[StrictInt, Field(ge=1, le=10_000)]
Name = Annotated[str, Field(min_length=1, max_length=60)]
Entry = Annotated[Number, Field(ge=-1e9, le=1e9)]
ORIGIN = (0.0, 0.0, 0.0)
MAX_SEGMENTS = 300


class BodyKeys(Section):
    mesh: str | None = None
    scale: Length = 1.0
    shape: Literal["box", "cylinder", "ellipsoid"] | None = None
    size_m: tuple[Length, Length, Length] | None = None
    cells: tuple[Cells, Cells, Cells] | None = None
    position_m: Vector = ORIGIN
    velocity_m_s: Vector = ORIGIN
    pinned_m: tuple[Vector, Vector] | None = None
    young_pa: Annotated[Number, Field(ge=1, le=1e12)]
    poisson: Annotated[Number, Field(ge=0, le=0.49)] = 0.4
    density_kg_m3: Annotated[Number, Field(ge=1e-3, le=1e6)] = 1000.0
    mass_damping_per_s: Amount = 0.0
    stiffness_damping_s: Amount = 0.005


class ObstacleKeys(Section):
    shape: Literal["ground", "sphere", "capsule", "box"]
    name: Name | None = None
    position_m: Vector = ORIGIN
    rpy_rad: Vector = ORIGIN
    radius_m: Length | None = None
    length_m: Length | None = None
    size_m: tuple[Length, Length, Length] | None = None
    friction: Annotated[Number, Field(ge=0, le=10)] = 0.5
    path: tuple[tuple[Amount, Coordinate, Coordinate, Coordinate], ...] = Field(
        default=((0.0, *ORIGIN),), min_length=1
    )


class MuscleKeys(Section):
    name: Name
    path_m: tuple[Vector, ...] = Field(min_length=2)
    segments: Annotated[StrictInt, Field(ge=1, le=MAX_SEGMENTS)] = 1
    reach_m: Length
    shortening: Annotated[Number, Field(gt=0, le=0.6)] = 0.3


class GoalKeys(Section):
    kind: Literal[
        "centre_of_mass_position", "centre_of_mass_velocity", "point_position", "point_velocity",
        "angular_momentum", "moment_of_inertia", "elastic_energy", "base_area",
    ]  # fmt: skip
    point_m: Vector | None = None
    target: Entry | tuple[Entry | None, Entry | None, Entry | None]
    within: Annotated[Number, Field(ge=1e-12)]
    during_s: tuple[Amount, Amount] = (0.0, 1e9)
    ramp_s: Amount = 0.0


class ControlKeys(Section):
    effort: Annotated[Number, Field(ge=1e-9, le=1e9)] = 0.1
    rate: Amount = 1.0
    iterations: Annotated[StrictInt, Field(ge=1, le=1000)] = 10


class SceneKeys(Section):
    format: Literal[1] = 1
    duration_s: Annotated[Number, Field(gt=0, le=1e6)]
    step_s: Annotated[Number, Field(ge=1e-6, le=100)] = 0.025
    gravity: Vector = (0.0, 0.0, -9.81)
    contact_gap_m: Length = 1e-3
    body: BodyKeys
    obstacles: tuple[ObstacleKeys, ...] = Field(default=(), max_length=32)
    muscles: tuple[MuscleKeys, ...] = ()
    goals: tuple[GoalKeys, ...] = Field(default=(), max_length=100)
    control: ControlKeys = ControlKeys()


BUILT_IN = Path(__file__).with_name("scenes")
MAX_BAND_ENTRIES = 40_000_000
MAX_STORED_NODES = 10_000_000  # over all the frames
CONTACT_STIFFNESS = 0.3  # of Young's modulus times an element's size
OUTSIDE = -0.3  # a barycentric weight: a coarse mesh cuts the corners of the true shape
_SIZES = {
    "ground": (),
    "sphere": ("radius_m",),
    "capsule": ("radius_m", "length_m"),
    "box": ("size_m",),
}


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A body with its obstacles, muscles and goals. It comes from `load_scene`.

    Attributes:
        name: Its file's, without the extension.
        steps: How many frames follow the start.
    """

    name: str
    steps: int
    world: World
    start: State
    muscles: Muscles
    goals: tuple[Goal, ...]
    _control: ControlKeys

    @property
    def segments(self) -> tuple[str, ...]:
        """The muscle segments' names, in the order of a frame's activations."""
        return self.muscles.names


def load_scene(scene: str | os.PathLike[str]) -> Scene:
    """From a YAML file, or a built-in scene's name.

    Raises:
        InputError: With the file, the line and the cause.
    """
    return build(*read_scene(scene))


def read_scene(scene: str | os.PathLike[str]) -> tuple[SceneKeys, ProfileSource]:
    path, names = expand_home(scene), sorted(x.stem for x in BUILT_IN.glob("*.yaml"))
    if not (path.suffix or os.path.isfile(path) or len(path.parts) > 1):  # noqa: PTH113
        if str(scene) not in names:
            raise InputError(f"there is no scene '{scene}'; {suggestion(str(scene), names)}")
        path = BUILT_IN / f"{scene}.yaml"
    return read_document(path, SceneKeys, "scene", "duration_s: 2.0")


def build(keys: SceneKeys, source: ProfileSource) -> Scene:
    body, steps = _body(keys, source), math.ceil(keys.duration_s / keys.step_s - 1e-9) or 1
    nodes = body.mesh.nodes
    if steps * len(nodes) > MAX_STORED_NODES:
        cause = f"{steps} frames of {len(nodes)} nodes are too many to keep"
        raise source.error(
            ["duration_s"], f"{cause}; the limit is {MAX_STORED_NODES // len(nodes)}"
        )
    stiffness = CONTACT_STIFFNESS * keys.body.young_pa * np.cbrt(6 * body.volumes.mean())
    obstacles = [_obstacle(keys, index, source) for index in range(len(keys.obstacles))]
    for index, name in enumerate(obstacle.name for obstacle in obstacles):
        if name in [other.name for other in obstacles[:index]]:
            raise source.error(["obstacles", index], f"two obstacles are called '{name}'")
    contact = Contact(body.mesh, obstacles, keys.contact_gap_m, float(stiffness))
    if intruder := contact.intruder(nodes):
        cause = f"the body starts inside or against '{intruder.name}'"
        advice = f"leave a gap of about {keys.contact_gap_m:g} m"
        raise source.error(["obstacles", obstacles.index(intruder)], f"{cause}; {advice}")
    if keys.goals and not keys.muscles:
        raise source.error(["goals"], "goals need 'muscles' to reach them")
    damping = (keys.body.mass_damping_per_s, keys.body.stiffness_damping_s)
    world = World(body, contact, np.array(keys.gravity), keys.step_s, *damping)
    start = State(0.0, nodes, ~body.pinned[:, None] * np.array(keys.body.velocity_m_s))
    goals = tuple(_goal(keys, index, body, source) for index in range(len(keys.goals)))
    muscles = _build_muscles(keys, body, source)
    return Scene(source.path.stem, steps, world, start, muscles, goals, keys.control)


def _require_exactly(
    section: Section, needed: tuple[str, ...], among: tuple[str, ...], owner: str, place: Place,
    source: ProfileSource,
) -> None:  # fmt: skip
    for key in among:
        if (getattr(section, key) is None) == (key in needed):
            verb = "needs" if key in needed else "takes no"
            raise source.error([*place, key], f"{owner} {verb} '{key}'")


def _mesh(scene: SceneKeys, source: ProfileSource) -> Mesh:
    keys, generated = scene.body, ("shape", "size_m", "cells")
    owner, needed = (
        ("a body with a 'mesh'", ()) if keys.mesh else ("a body with no 'mesh'", generated)
    )
    _require_exactly(keys, needed, generated, owner, ["body"], source)
    if keys.mesh:
        return read_mesh(source.path.parent / expand_home(keys.mesh))
    assert keys.shape and keys.size_m and keys.cells  # noqa: PT018
    if (count := 6 * math.prod(keys.cells)) > MAX_ELEMENTS:
        raise source.error(
            ["body", "cells"], f"that is {count} elements; the limit is {MAX_ELEMENTS}"
        )
    return generate(keys.shape, keys.size_m, keys.cells)


def _body(scene: SceneKeys, source: ProfileSource) -> Body:
    keys, mesh = scene.body, _mesh(scene, source)
    mesh = replace(mesh, nodes=keys.scale * mesh.nodes + keys.position_m)
    pinned = np.zeros(len(mesh.nodes), bool)
    if keys.pinned_m:
        outside = mesh.nodes - mesh.nodes.clip(*np.sort(keys.pinned_m, axis=0))
        pinned = np.abs(outside).max(axis=1) <= 1e-9 * mesh.size_m
        if pinned.all() or not pinned.any():
            cause = f"'pinned_m' holds {'every' if pinned.any() else 'no'} node; {_extent(mesh)}"
            raise source.error(["body", "pinned_m"], cause)
    body = Body(mesh, Material.of(keys.young_pa, keys.poisson), keys.density_kg_m3, pinned)
    if (entries := math.prod(body.band.shape)) > MAX_BAND_ENTRIES:
        cause = f"its stiffness would have {entries} entries; the limit is {MAX_BAND_ENTRIES}"
        raise source.error(["body"], f"the mesh is too fine: {cause}")
    return body


def _extent(mesh: Mesh) -> str:
    low, high = (", ".join(f"{x:.4g}" for x in f(mesh.nodes, axis=0)) for f in (np.min, np.max))
    return f"the body lies between ({low}) and ({high})"


def _obstacle(scene: SceneKeys, index: int, source: ProfileSource) -> Obstacle:
    keys, place = scene.obstacles[index], ("obstacles", index)
    sizes = ("radius_m", "length_m", "size_m")
    _require_exactly(keys, _SIZES[keys.shape], sizes, f"a {keys.shape}", place, source)
    if (np.diff((path := np.array(keys.path))[:, 0]) <= 0).any():
        raise source.error([*place, "path"], "the times in 'path' should increase")
    size = [np.inf] * 3 if keys.shape == "ground" else keys.size_m or (0, 0, keys.length_m or 0)
    axes = Rotation.from_euler("xyz", keys.rpy_rad).as_matrix().T
    shape = Shape(np.array(keys.position_m), np.array(size) / 2, axes, keys.radius_m or 0.0)
    alike = sum(other.shape == keys.shape for other in scene.obstacles)
    name = keys.name or (keys.shape if alike == 1 else f"{keys.shape} {index + 1}")
    return Obstacle(name, shape, keys.friction, path)


def _build_muscles(scene: SceneKeys, body: Body, source: ProfileSource) -> Muscles:
    if (count := sum(keys.segments for keys in scene.muscles)) > MAX_SEGMENTS:
        raise source.error(["muscles"], f"that is {count} segments; the limit is {MAX_SEGMENTS}")
    segments, owners = [], []
    for index, keys in enumerate(scene.muscles):
        if keys.name in [other.name for other in scene.muscles[:index]]:
            raise source.error(["muscles", index], f"two muscles are called '{keys.name}'")
        for number, ends in enumerate(divide(np.array(keys.path_m), keys.segments), 1):
            place, name = ("muscles", index, "path_m"), f"{keys.name}.{number}"
            if np.linalg.norm(ends[1] - ends[0]) < 1e-9:
                raise source.error(place, f"segment '{name}' has no length")
            if body.mesh.locate(ends.mean(axis=0))[1].min() < OUTSIDE:
                raise source.error(place, f"segment '{name}' is outside; {_extent(body.mesh)}")
            segments.append(Segment(name, ends, keys.reach_m, keys.shortening))
            owners.append(index)
    muscles = Muscles(body, segments)
    for name, owner, weights in zip(muscles.names, owners, muscles.weights, strict=True):
        if not weights.any():
            cause = f"segment '{name}' reaches no element; raise 'reach_m' or refine the mesh"
            raise source.error(["muscles", owner, "reach_m"], cause)
    return muscles


def _goal(scene: SceneKeys, index: int, body: Body, source: ProfileSource) -> Goal:
    keys, place = scene.goals[index], ("goals", index)
    needed = ("point_m",) * keys.kind.startswith("point")
    _require_exactly(keys, needed, ("point_m",), f"a {keys.kind} goal", place, source)
    point = None if keys.point_m is None else np.array(keys.point_m)
    if point is not None and body.mesh.locate(point)[1].min() < OUTSIDE:
        raise source.error([*place, "point_m"], f"'point_m' is outside; {_extent(body.mesh)}")
    single, target = (
        keys.kind in ("elastic_energy", "base_area"),
        np.array(keys.target, float, ndmin=1),
    )
    if single != (len(target) == 1) or np.isnan(target).all():
        form = "one number" if single else "[x, y, z], with null for one or two free axes"
        raise source.error([*place, "target"], f"the target of a {keys.kind} goal is {form}")
    if keys.during_s[0] >= keys.during_s[1]:
        raise source.error([*place, "during_s"], "'during_s' should be a start, then a later end")
    if keys.kind == "base_area" and not len(base_triangles(body)):
        raise source.error(place, "the body has no base: nothing near its bottom faces down")
    measure = measure_of(keys.kind, body, point)
    goal = Goal(keys.kind, measure, target, keys.within, keys.during_s, keys.ramp_s)
    before = keys.during_s[0] // scene.step_s
    if not any(goal.is_active((before + later) * scene.step_s) for later in (1, 2)):
        cause = f"no step of {scene.step_s:g} s ends within 'during_s', so the goal never counts"
        raise source.error([*place, "during_s"], cause)
    return goal
