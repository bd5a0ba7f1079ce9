"""Reduces a description to the bodies that move, by merging whatever is rigidly attached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, frozen
from armtrim.robot.urdf import Description, Joint

WORLD = -1


@dataclass(frozen=True, eq=False)
class Body:
    """One moving joint and the mass fixed to it. It sits at `ratio * q[driver] + offset`."""

    joint: str
    link: str
    parent: int  # an earlier body, or WORLD
    placement: Array  # (4, 4): the joint's frame at zero, in the parent body's frame
    axis: Array  # (3,)
    prismatic: bool
    driver: int
    ratio: float
    offset: float
    inertia: Array  # (10,): m, m c, then Ixx, Ixy, Iyy, Ixz, Iyz, Izz about the joint's origin


@dataclass(frozen=True, eq=False)
class Link:
    """Where one of the description's links went."""

    name: str
    body: int  # or WORLD
    placement: Array  # (4, 4), in that body's frame
    inertia: Array  # (10,): its share of that body's


def bodies_and_links(
    description: Description, joints: Sequence[str], locked: Mapping[str, float]
) -> tuple[tuple[Body, ...], tuple[Link, ...]]:
    """Joints outside `joints` keep their mass, at their `locked` position or nearest to zero."""
    owner = {description.root: (WORLD, pin.SE3.Identity())}
    bodies: list[Body] = []
    inertias: list[pin.Inertia] = []
    for joint in description.joints.values():
        body, placement = owner[joint.parent]
        placement = placement * joint.origin
        driver, ratio, offset = _driver_of(joint, description)
        if joint.kind != "fixed" and driver.name in joints:
            frame = (frozen(placement.homogeneous), frozen(joint.axis), joint.kind == "prismatic")
            drive = (joints.index(driver.name), ratio, offset)
            bodies.append(Body(joint.name, joint.child, body, *frame, *drive, np.zeros(10)))
            inertias.append(pin.Inertia.Zero())
            body, placement = len(bodies) - 1, pin.SE3.Identity()
        elif joint.kind != "fixed":
            rest = locked.get(driver.name, float(np.clip(0.0, driver.lower, driver.upper)))
            placement = placement * _displacement(joint, ratio * rest + offset)
        owner[joint.child] = (body, placement)
        if body != WORLD:
            inertias[body] += placement.act(description.inertias[joint.child])
    merged = tuple(
        replace(body, inertia=frozen(inertia.toDynamicParameters()))
        for body, inertia in zip(bodies, inertias, strict=True)
    )
    return merged, tuple(_link(name, *place, description) for name, place in owner.items())


def _link(name: str, body: int, placement: pin.SE3, description: Description) -> Link:
    inertia = placement.act(description.inertias[name]).toDynamicParameters()
    return Link(name, body, frozen(placement.homogeneous), frozen(inertia))


def _driver_of(joint: Joint, description: Description) -> tuple[Joint, float, float]:
    ratio, offset = 1.0, 0.0
    while joint.mimic:
        ratio, offset = ratio * joint.mimic.multiplier, offset + ratio * joint.mimic.offset
        joint = description.joints[joint.mimic.joint]
    return joint, ratio, offset


def _displacement(joint: Joint, position: float) -> pin.SE3:
    if joint.kind == "prismatic":
        return pin.SE3(np.eye(3), position * joint.axis)
    return pin.SE3(pin.exp3(position * joint.axis), np.zeros(3))
