"""Reads a robot's collision shapes from its URDF, and the links that may touch from an SRDF."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.files import read_bytes
from armtrim.limits import JointLimits
from armtrim.robot.load import elements_of
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import MAX_URDF_BYTES, Description, Element, Reader
from armtrim_motion.geometry.meshes import read_mesh
from armtrim_motion.geometry.shapes import Shape, balls
from armtrim_motion.geometry.sphere_cache import cached_spheres
from armtrim_motion.geometry.spheres import COARSE, Fit

MAX_ROBOT_SPHERES = 4000  # with the coarse fit; a finer fit may have proportionally more

Pair: TypeAlias = frozenset[str]  # the names of two links


@functools.lru_cache(maxsize=1)
def read_shapes(robot: Robot) -> dict[str, list[Shape]]:
    """Return each link's collision shapes, in the link's own frame."""
    reader, root = elements_of(robot)
    shapes = {}
    for link in root.findall("link"):
        of_link = []
        for collision in link.findall("collision"):
            shape = _read_shape(reader, collision)
            of_link.append(shape)
            if collision.find("geometry/capsule") is not None:
                length, radius = shape.size
                ends = np.array([[0, 0, -length / 2, radius], [0, 0, length / 2, radius]])
                of_link += [ball.moved(shape.pose) for ball in balls(ends)]
        shapes[link.get("name")] = of_link
    return shapes


@functools.lru_cache(maxsize=4)
def read_spheres(robot: Robot, fit: Fit = COARSE) -> tuple[dict[str, Array], set[str]]:
    """Return each link's spheres, (S, 4) in its own frame, and the links whose spheres were fitted.

    Links that have no collision shape are left out.
    """
    reader, root = elements_of(robot)
    limit = MAX_ROBOT_SPHERES * fit.spheres // COARSE.spheres
    spheres = {}
    fitted = set()
    count = 0
    for link in root.findall("link"):
        name = link.get("name")
        shapes = read_shapes(robot)[name]
        if not shapes:
            continue
        try:
            spheres[name] = cached_spheres(shapes, fit)
        except InputError as error:
            raise reader.error(link, str(error)) from None
        if any(shape.kind != "sphere" for shape in shapes):
            fitted.add(name)
        count += len(spheres[name])
        if count > limit:
            raise reader.error(link, f"takes the robot past the limit of {limit} spheres")
    return spheres, fitted


def _read_shape(reader: Reader, collision: Element) -> Shape:
    geometry = reader.child(collision, "geometry")
    pose = reader.origin(collision).homogeneous
    children = [child for child in geometry if isinstance(child.tag, str)]  # without comments
    element = children[0] if children else geometry
    if element.tag == "mesh":
        scale = reader.numbers(element, "scale", (1.0, 1.0, 1.0))
        resource = reader.attribute(element, "filename")
        try:
            return Shape("mesh", read_mesh(resource, scale, reader.path), pose)
        except InputError as error:
            raise reader.error(element, str(error)) from None
    if element.tag == "box":
        reader.attribute(element, "size")  # raises if it is missing
        shape = Shape("box", reader.numbers(element, "size", (0.0, 0.0, 0.0)), pose)
    elif element.tag == "sphere":
        shape = Shape("sphere", np.array([reader.number(element, "radius")]), pose)
    elif element.tag in ("cylinder", "capsule"):
        length = reader.number(element, "length")
        radius = reader.number(element, "radius")
        shape = Shape("cylinder", np.array([length, radius]), pose)
    else:
        raise reader.error(element, "<geometry> should hold a box, cylinder, sphere or mesh")
    if (shape.size < 0).any():
        raise reader.error(element, f"<{element.tag}> has a negative size")
    return shape


def neighbours(description: Description, shaped: set[str]) -> set[Pair]:
    """Pair each of the `shaped` links with the nearest of its ancestors that is among them."""
    ancestors: dict[str, str | None] = {description.root: None}
    for joint in description.joints.values():
        ancestors[joint.child] = joint.parent if joint.parent in shaped else ancestors[joint.parent]
    pairs = set()
    for link in shaped:
        ancestor = ancestors[link]
        if ancestor:
            pairs.add(Pair((link, ancestor)))
    return pairs


def limits_with_mimics(robot: Robot, description: Description) -> JointLimits:
    """Return the joints' limits, narrowed to those of the joints that mimic them."""
    limits = robot.limits
    lower = limits.lower.copy()
    upper = limits.upper.copy()
    velocity = limits.velocity.copy()
    for body in robot.bodies:
        joint = description.joints.get(body.joint)
        if not (joint and joint.mimic and body.ratio):
            continue
        driver = body.driver
        velocity[driver] = min(velocity[driver], joint.max_velocity / abs(body.ratio))
        ends = (np.array([joint.lower, joint.upper]) - body.offset) / body.ratio
        low = max(lower[driver], ends.min())
        high = min(upper[driver], ends.max())
        # Many descriptions leave a mimic joint's range at zero, or give it its driver's sign.
        if low < high:
            lower[driver] = low
            upper[driver] = high
    continuous = limits.continuous & np.isinf(lower)
    return replace(limits, lower=lower, upper=upper, velocity=velocity, continuous=continuous)


def read_srdf(path: Path, robot: Robot) -> tuple[set[Pair], set[Pair]]:
    """Return the pairs of links whose collisions an SRDF disables, and those that it enables.

    The file may also name links that the robot does not have. If it is xacro, it is expanded with
    the arguments that the profile gives the URDF.
    """
    reader = Reader(path)
    root = reader.parse(read_bytes(path, MAX_URDF_BYTES), "an SRDF")
    if path.suffix == ".xacro" or any("xacro}" in str(element.tag) for element in root.iter()):
        from armtrim.robot.xacro_file import expand_xacro

        reader = Reader(path, expanded=True)
        root = reader.parse(expand_xacro(path, robot.profile.xacro_args), "an SRDF")
    if root.find("link") is not None:
        raise reader.error(root, "is a URDF, not an SRDF")
    links = [link.name for link in robot.links]
    disabled = _read_pairs(reader, root, "disable_collisions")
    for element in root.findall("disable_default_collisions"):
        link = reader.attribute(element, "link")
        disabled.update(Pair((link, other)) for other in links)
    if disabled and not any(pair.issubset(links) for pair in disabled):
        unknown = min(name for pair in disabled for name in pair.difference(links))
        cause = f"is for another robot: '{unknown}' is not in {robot.source.name}"
        raise reader.error(root, f"{cause}; {suggestion(unknown, links)}")
    return disabled, _read_pairs(reader, root, "enable_collisions")


def _read_pairs(reader: Reader, root: Element, tag: str) -> set[Pair]:
    return {
        Pair((reader.attribute(element, "link1"), reader.attribute(element, "link2")))
        for element in root.findall(tag)
    }
