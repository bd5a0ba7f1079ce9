"""Reads a robot's collision shapes from its URDF, and from an SRDF the links that may touch."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.files import read_bytes
from armtrim.limits import JointLimits
from armtrim.robot.load import elements_of
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import MAX_URDF_BYTES, Description, Element, Reader
from armtrim_motion.geometry.shapes import Shape, read_mesh
from armtrim_motion.geometry.sphere_cache import cached_spheres
from armtrim_motion.geometry.spheres import COARSE, Fit

MAX_SPHERES = 4000
Pair = frozenset[str]


@functools.lru_cache(maxsize=1)
def read_shapes(robot: Robot) -> dict[str, list[Shape]]:
    """Each link's collision shapes, in its own frame."""
    reader, root = elements_of(robot)
    return {
        link.get("name"): [_shape(reader, element) for element in link.findall("collision")]
        for link in root.findall("link")
    }


@functools.lru_cache(maxsize=4)
def read_spheres(robot: Robot, fit: Fit = COARSE) -> tuple[dict[str, Array], set[str]]:
    """Each link's spheres, (S, 4) in its own frame, and the links to which they were fitted."""
    reader, root = elements_of(robot)
    spheres, fitted = {}, set()
    for link in root.findall("link"):
        if not (shapes := read_shapes(robot)[link.get("name")]):
            continue
        try:
            spheres[link.get("name")] = cached_spheres(shapes, fit)
        except InputError as error:
            raise reader.error(link, str(error)) from None
        if any(shape.kind != "sphere" for shape in shapes):
            fitted.add(link.get("name"))
        if sum(map(len, spheres.values())) > (most := MAX_SPHERES * fit.spheres // COARSE.spheres):
            raise reader.error(link, f"takes the robot past the limit of {most} spheres")
    return spheres, fitted


def _shape(reader: Reader, collision: Element) -> Shape:
    geometry, pose = reader.child(collision, "geometry"), reader.origin(collision).homogeneous
    element = next((child for child in geometry if isinstance(child.tag, str)), geometry)
    if element.tag == "mesh":
        scale = reader.numbers(element, "scale", (1.0, 1.0, 1.0))
        resource = reader.attribute(element, "filename")
        try:
            return Shape("mesh", read_mesh(resource, scale, reader.path), pose)
        except InputError as error:
            raise reader.error(element, str(error)) from None
    if element.tag == "box":
        reader.attribute(element, "size")
        shape = Shape("box", reader.numbers(element, "size", (0.0, 0.0, 0.0)), pose)
    elif element.tag == "sphere":
        shape = Shape("sphere", np.array([reader.number(element, "radius")]), pose)
    elif element.tag in ("cylinder", "capsule"):
        length, radius = (reader.number(element, name) for name in ("length", "radius"))
        caps = 2 * radius * (element.tag == "capsule")
        shape = Shape("cylinder", np.array([length + caps, radius]), pose)
    else:
        raise reader.error(element, "<geometry> should hold a box, cylinder, sphere or mesh")
    if (shape.size < 0).any():
        raise reader.error(element, f"<{element.tag}> has a negative size")
    return shape


def neighbours(description: Description, shaped: set[str]) -> set[Pair]:
    """Each link that has a shape, with the nearest such link that carries it."""
    above: dict[str, str | None] = {description.root: None}
    for joint in description.joints.values():
        above[joint.child] = joint.parent if joint.parent in shaped else above[joint.parent]
    return {Pair((link, parent)) for link in shaped if (parent := above[link])}


def with_mimics(robot: Robot, description: Description) -> JointLimits:
    """The joints' limits, narrowed to those of the joints that mimic them."""
    limits = robot.limits
    lower, upper, speed = np.array([limits.lower, limits.upper, limits.velocity])
    for body in robot.bodies:
        if (joint := description.joints.get(body.joint)) and joint.mimic and body.ratio:
            j, ends = body.driver, (np.array([joint.lower, joint.upper]) - body.offset) / body.ratio
            speed[j] = min(speed[j], joint.max_velocity / abs(body.ratio))
            # Many descriptions leave a mimic's range at zero, or give it its driver's sign.
            if (low := max(lower[j], ends.min())) < (high := min(upper[j], ends.max())):
                lower[j], upper[j] = low, high
    continuous = limits.continuous & np.isinf(lower)
    return replace(limits, lower=lower, upper=upper, velocity=speed, continuous=continuous)


def read_srdf(path: Path, robot: Robot) -> tuple[set[Pair], set[Pair]]:
    """The pairs of links whose collisions it disables, and enables. It may name other links."""
    reader = Reader(path)
    root = reader.parse(read_bytes(path, MAX_URDF_BYTES), "an SRDF")
    if root.find("link") is not None:
        raise reader.error(root, "is a URDF, not an SRDF")
    if any("xacro}" in str(element.tag) for element in root.iter()):
        raise reader.error(root, "is xacro: expand it first, with `xacro FILE -o robot.srdf`")
    links = [link.name for link in robot.links]

    def pairs(tag: str) -> set[Pair]:
        rows = root.findall(tag)
        return {Pair(reader.attribute(row, key) for key in ("link1", "link2")) for row in rows}

    alone = [reader.attribute(row, "link") for row in root.findall("disable_default_collisions")]
    disabled = pairs("disable_collisions") | {Pair((a, b)) for a in alone for b in links}
    if disabled and not any(pair <= set(links) for pair in disabled):
        stranger = min(set().union(*disabled) - set(links))
        cause = f"is for another robot: '{stranger}' is not in {robot.source.name}"
        raise reader.error(root, f"{cause}; {suggestion(stranger, links)}")
    return disabled, pairs("enable_collisions")
