"""From a scene file to the things that it describes."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim._errors import InputError, suggestion
from armtrim._files import expand_home
from armtrim._robot.profile import Section
from armtrim._robot.profile_file import Place, ProfileSource, read_document
from armtrim_elastic._body import Body
from armtrim_elastic._contact import Contact, Obstacle
from armtrim_elastic._goals import Goal, base_triangles, measure_of
from armtrim_elastic._material import Material
from armtrim_elastic._mesh import MAX_ELEMENTS, Mesh, generate
from armtrim_elastic._mesh_file import read_mesh
from armtrim_elastic._muscles import Muscles, Segment, divide
from armtrim_elastic._schema import MAX_SEGMENTS, ControlKeys, SceneKeys
from armtrim_elastic._shapes import Shape
from armtrim_elastic._step import State, World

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
    _world: World
    _start: State
    _muscles: Muscles
    _goals: tuple[Goal, ...]
    _control: ControlKeys

    @property
    def segments(self) -> tuple[str, ...]:
        """The muscle segments' names, in the order of a frame's activations."""
        return self._muscles.names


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
    muscles = _muscles(keys, body, source)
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


def _muscles(scene: SceneKeys, body: Body, source: ProfileSource) -> Muscles:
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
