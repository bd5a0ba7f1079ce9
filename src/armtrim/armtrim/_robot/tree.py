"""Reduces a description to the bodies that move, by merging whatever is rigidly attached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pinocchio as pin

from armtrim._arrays import Array, frozen
from armtrim._robot.urdf import Description, Joint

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
    links: tuple[tuple[str, pin.Inertia], ...] = ()  # what `inertia` sums, in the same frame


def moving_bodies(
    description: Description, joints: Sequence[str], locked: Mapping[str, float]
) -> tuple[Body, ...]:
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
            part = placement.act(description.inertias[joint.child])
            inertias[body] += part
            bodies[body] = replace(bodies[body], links=(*bodies[body].links, (joint.child, part)))
    return tuple(
        replace(body, inertia=frozen(inertia.toDynamicParameters()))
        for body, inertia in zip(bodies, inertias, strict=True)
    )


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
