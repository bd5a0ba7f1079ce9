"""Loads a scene file, checks it, and builds the body, obstacles, muscles and goals in it."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.files import expand_home
from armtrim.robot.profile import Section
from armtrim.robot.profile_file import Place, ProfileSource, read_document
from armtrim_elastic.body import Body
from armtrim_elastic.contact import Contact
from armtrim_elastic.goals import POINT_KINDS, SCALAR_KINDS, Goal, base_triangles, measure_of
from armtrim_elastic.material import Material
from armtrim_elastic.mesh import MAX_ELEMENTS, Mesh, generate
from armtrim_elastic.mesh_file import read_mesh
from armtrim_elastic.muscles import Muscles, Segment, divide
from armtrim_elastic.obstacles import Obstacle, Shape
from armtrim_elastic.schema import MAX_SEGMENTS, BodyKeys, ControlKeys, ObstacleKeys, SceneKeys
from armtrim_elastic.step import State, World

BUILT_IN_SCENES = Path(__file__).with_name("scenes")
MAX_BAND_ENTRIES = 40_000_000
MAX_STORED_NODES = 10_000_000  # This counts the nodes of all the frames.
CONTACT_STIFFNESS = 0.3  # In units of Young's modulus times an element's size.
# A point may be this far outside an element, since a coarse mesh cuts the true shape's corners.
MIN_BARYCENTRIC_WEIGHT = -0.3
_SIZE_KEYS = {
    "ground": (),
    "sphere": ("radius_m",),
    "capsule": ("radius_m", "length_m"),
    "box": ("size_m",),
}


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A body with its obstacles, muscles and goals. It comes from `load_scene`.

    Attributes:
        name: The name of its file, without the extension.
        steps: How many frames follow the start.
    """

    name: str
    steps: int
    world: World
    start: State
    muscles: Muscles
    goals: tuple[Goal, ...]
    control: ControlKeys

    @property
    def segments(self) -> tuple[str, ...]:
        """The muscle segments' names, in the order of a frame's activations."""
        return self.muscles.names


def load_scene(scene: str | os.PathLike[str]) -> Scene:
    """Load a scene from a YAML file, or a built-in one by its name.

    Raises:
        InputError: If the scene is wrong. The message gives the file, the line and the cause.
    """
    keys, source = read_scene(scene)
    return build(keys, source)


def read_scene(scene: str | os.PathLike[str]) -> tuple[SceneKeys, ProfileSource]:
    """Parse a scene's file. Return its keys, and the source that finds their lines for messages."""
    path = expand_home(scene)
    is_bare_name = not path.suffix and len(path.parts) <= 1
    if is_bare_name and not os.path.isfile(path):  # noqa: PTH113
        names = sorted(file.stem for file in BUILT_IN_SCENES.glob("*.yaml"))
        if str(scene) not in names:
            raise InputError(f"there is no scene '{scene}'; {suggestion(str(scene), names)}")
        path = BUILT_IN_SCENES / f"{scene}.yaml"
    return read_document(path, SceneKeys, "scene", "duration_s: 2.0")


def build(keys: SceneKeys, source: ProfileSource) -> Scene:
    """Build the scene that these keys describe."""
    body = _build_body(keys.body, source)
    nodes = body.mesh.nodes
    steps = max(math.ceil(keys.duration_s / keys.step_s - 1e-9), 1)
    max_steps = MAX_STORED_NODES // len(nodes)
    if steps > max_steps:
        cause = f"{steps} frames of {len(nodes)} nodes are too many to keep"
        raise source.error(["duration_s"], f"{cause}; the limit is {max_steps}")
    world = World(
        body=body,
        contact=_build_contact(keys, body, source),
        gravity=np.array(keys.gravity),
        step_s=keys.step_s,
        mass_damping_per_s=keys.body.mass_damping_per_s,
        stiffness_damping_s=keys.body.stiffness_damping_s,
    )
    velocities = np.where(body.pinned[:, None], 0.0, keys.body.velocity_m_s)
    start = State(0.0, nodes, velocities)
    if keys.goals and not keys.muscles:
        raise source.error(["goals"], "goals need 'muscles' to reach them")
    goals = tuple(_build_goal(keys, index, body, source) for index in range(len(keys.goals)))
    muscles = _build_muscles(keys, body, source)
    return Scene(source.path.stem, steps, world, start, muscles, goals, keys.control)


def _build_mesh(keys: BodyKeys, source: ProfileSource) -> Mesh:
    shape_keys = ("shape", "size_m", "cells")
    if keys.mesh:
        _require_exactly(keys, (), shape_keys, "a body with a 'mesh'", ["body"], source)
        return read_mesh(source.path.parent / expand_home(keys.mesh))
    _require_exactly(keys, shape_keys, shape_keys, "a body with no 'mesh'", ["body"], source)
    assert keys.shape is not None
    assert keys.size_m is not None
    assert keys.cells is not None
    count = 6 * math.prod(keys.cells)
    if count > MAX_ELEMENTS:
        cause = f"that is {count} elements; the limit is {MAX_ELEMENTS}"
        raise source.error(["body", "cells"], cause)
    return generate(keys.shape, keys.size_m, keys.cells)


def _build_body(keys: BodyKeys, source: ProfileSource) -> Body:
    mesh = _build_mesh(keys, source)
    mesh = replace(mesh, nodes=keys.scale * mesh.nodes + keys.position_m)
    pinned = np.zeros(len(mesh.nodes), bool)
    if keys.pinned_m:
        lower, upper = np.sort(keys.pinned_m, axis=0)
        outside = mesh.nodes - mesh.nodes.clip(lower, upper)
        pinned = np.abs(outside).max(axis=1) <= 1e-9 * mesh.size_m
        if pinned.all() or not pinned.any():
            amount = "every" if pinned.all() else "no"
            cause = f"'pinned_m' holds {amount} node; {_describe_extent(mesh)}"
            raise source.error(["body", "pinned_m"], cause)
    body = Body(mesh, Material.of(keys.young_pa, keys.poisson), keys.density_kg_m3, pinned)
    entries = math.prod(body.band.shape)
    if entries > MAX_BAND_ENTRIES:
        cause = f"its stiffness would have {entries} entries; the limit is {MAX_BAND_ENTRIES}"
        raise source.error(["body"], f"the mesh is too fine: {cause}")
    return body


def _build_contact(scene: SceneKeys, body: Body, source: ProfileSource) -> Contact:
    obstacles = [_build_obstacle(scene, index, source) for index in range(len(scene.obstacles))]
    names = [obstacle.name for obstacle in obstacles]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise source.error(["obstacles", index], f"two obstacles are called '{name}'")
    element_size = np.cbrt(6 * body.volumes.mean())
    stiffness = CONTACT_STIFFNESS * scene.body.young_pa * element_size
    contact = Contact(body.mesh, obstacles, scene.contact_gap_m, float(stiffness))
    colliding = contact.initial_collision(body.mesh.nodes)
    if colliding is not None:
        cause = f"the body starts inside or against '{colliding.name}'"
        advice = f"leave a gap of about {scene.contact_gap_m:g} m"
        raise source.error(["obstacles", obstacles.index(colliding)], f"{cause}; {advice}")
    return contact


def _build_obstacle(scene: SceneKeys, index: int, source: ProfileSource) -> Obstacle:
    keys = scene.obstacles[index]
    place = ("obstacles", index)
    size_keys = ("radius_m", "length_m", "size_m")
    _require_exactly(keys, _SIZE_KEYS[keys.shape], size_keys, f"a {keys.shape}", place, source)
    path = np.array(keys.path)
    if (np.diff(path[:, 0]) <= 0).any():
        raise source.error([*place, "path"], "the times in 'path' should increase")
    same_shape = sum(other.shape == keys.shape for other in scene.obstacles)
    default_name = keys.shape if same_shape == 1 else f"{keys.shape} {index + 1}"
    return Obstacle(keys.name or default_name, _build_shape(keys), keys.friction, path)


def _build_shape(keys: ObstacleKeys) -> Shape:
    if keys.shape == "ground":
        size = np.full(3, np.inf)
    elif keys.shape == "box":
        size = np.array(keys.size_m)
    elif keys.shape == "capsule":
        size = np.array([0.0, 0.0, keys.length_m])
    else:
        size = np.zeros(3)
    axes = Rotation.from_euler("xyz", keys.rpy_rad).as_matrix().T
    return Shape(np.array(keys.position_m), size / 2, axes, keys.radius_m or 0.0)


def _build_muscles(scene: SceneKeys, body: Body, source: ProfileSource) -> Muscles:
    count = sum(keys.segments for keys in scene.muscles)
    if count > MAX_SEGMENTS:
        raise source.error(["muscles"], f"that is {count} segments; the limit is {MAX_SEGMENTS}")
    segments = []
    muscle_indices = []
    for index, keys in enumerate(scene.muscles):
        if keys.name in [other.name for other in scene.muscles[:index]]:
            raise source.error(["muscles", index], f"two muscles are called '{keys.name}'")
        place = ("muscles", index, "path_m")
        for number, ends in enumerate(divide(np.array(keys.path_m), keys.segments), 1):
            name = f"{keys.name}.{number}"
            if np.linalg.norm(ends[1] - ends[0]) < 1e-9:
                raise source.error(place, f"segment '{name}' has no length")
            _require_inside(body.mesh, ends.mean(axis=0), f"segment '{name}'", place, source)
            segments.append(Segment(name, ends, keys.reach_m, keys.shortening))
            muscle_indices.append(index)
    muscles = Muscles(body, segments)
    for name, index, weights in zip(muscles.names, muscle_indices, muscles.weights, strict=True):
        if not weights.any():
            cause = f"segment '{name}' reaches no element; raise 'reach_m' or refine the mesh"
            raise source.error(["muscles", index, "reach_m"], cause)
    return muscles


def _build_goal(scene: SceneKeys, index: int, body: Body, source: ProfileSource) -> Goal:
    keys = scene.goals[index]
    place = ("goals", index)
    needed = ("point_m",) if keys.kind in POINT_KINDS else ()
    _require_exactly(keys, needed, ("point_m",), f"a {keys.kind} goal", place, source)
    point = None
    if keys.point_m is not None:
        point = np.array(keys.point_m)
        _require_inside(body.mesh, point, "'point_m'", [*place, "point_m"], source)

    target = np.array(keys.target, float, ndmin=1)
    is_scalar = keys.kind in SCALAR_KINDS
    if len(target) != (1 if is_scalar else 3) or np.isnan(target).all():
        form = "one number" if is_scalar else "[x, y, z], with null for one or two free axes"
        raise source.error([*place, "target"], f"the target of a {keys.kind} goal is {form}")
    start_s, end_s = keys.during_s
    if start_s >= end_s:
        raise source.error([*place, "during_s"], "'during_s' should be a start, then a later end")
    if keys.kind == "base_area" and not len(base_triangles(body)):
        raise source.error(place, "the body has no base: nothing near its bottom faces down")

    measure = measure_of(keys.kind, body, point)
    goal = Goal(keys.kind, measure, target, keys.within, keys.during_s, keys.ramp_s)
    # Rounding decides which of these two steps is the first to end after the start.
    steps_before = start_s // scene.step_s
    if not any(goal.is_active((steps_before + later) * scene.step_s) for later in (1, 2)):
        cause = f"no step of {scene.step_s:g} s ends within 'during_s', so the goal never counts"
        raise source.error([*place, "during_s"], cause)
    return goal


def _require_exactly(
    section: Section,
    needed: tuple[str, ...],
    among: tuple[str, ...],
    owner: str,
    place: Place,
    source: ProfileSource,
) -> None:
    """Check that, of the keys `among`, the section has those that are `needed` and no others."""
    for key in among:
        given = getattr(section, key) is not None
        if key in needed and not given:
            raise source.error([*place, key], f"{owner} needs '{key}'")
        if given and key not in needed:
            raise source.error([*place, key], f"{owner} takes no '{key}'")


def _require_inside(
    mesh: Mesh, point: Array, label: str, place: Place, source: ProfileSource
) -> None:
    _, weights = mesh.locate(point)
    if weights.min() < MIN_BARYCENTRIC_WEIGHT:
        raise source.error(place, f"{label} is outside; {_describe_extent(mesh)}")


def _describe_extent(mesh: Mesh) -> str:
    lower = ", ".join(f"{x:.4g}" for x in mesh.nodes.min(axis=0))
    upper = ", ".join(f"{x:.4g}" for x in mesh.nodes.max(axis=0))
    return f"the body lies between ({lower}) and ({upper})"
