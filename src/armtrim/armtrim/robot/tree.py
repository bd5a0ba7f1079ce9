"""Reduces a description to the bodies that move, by merging whatever is rigidly attached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, frozen
from armtrim.robot.urdf import Description, Joint

WORLD = -1  # the body index of whatever is fixed to the base


@dataclass(frozen=True, eq=False)
class Body:
    """One moving joint, and the rigid body that it carries.

    The joint's position is `ratio * q[driver] + offset`, which covers mimic joints too.

    Attributes:
        joint: The joint's name.
        link: The name of the joint's child link.
        parent: The index of an earlier body, or `WORLD`.
        placement: The joint's frame at position zero, in the parent body's frame, (4, 4).
        axis: The joint's unit axis in its own frame, (3,).
        prismatic: Whether the joint slides instead of turning.
        driver: The index of the controlled joint that moves it.
        ratio: The mimic multiplier, which is 1 for a controlled joint.
        offset: The mimic offset, which is 0 for a controlled joint.
        inertia: The inertial parameters, (10,): m, m c, and then Ixx, Ixy, Iyy, Ixz, Iyz and Izz
            about the joint's origin.
    """

    joint: str
    link: str
    parent: int
    placement: Array
    axis: Array
    prismatic: bool
    driver: int
    ratio: float
    offset: float
    inertia: Array


@dataclass(frozen=True, eq=False)
class Link:
    """One of the description's links, as a part of the body that it was merged into.

    Attributes:
        name: The link's name.
        body: The index of that body, or `WORLD`.
        placement: The link's frame in the body's frame, (4, 4).
        inertia: What the link contributes to the body's inertial parameters, (10,).
    """

    name: str
    body: int
    placement: Array
    inertia: Array


def bodies_and_links(
    description: Description, joints: Sequence[str], locked: Mapping[str, float]
) -> tuple[tuple[Body, ...], tuple[Link, ...]]:
    """Return the bodies that `joints` move, and where each link sits on them.

    Any other joint is held at its `locked` position, or else as near to zero as its limits allow.
    The links beyond it keep their mass.
    """
    attachments = {description.root: (WORLD, pin.SE3.Identity())}  # each link's body and placement
    bodies: list[Body] = []
    inertias: list[pin.Inertia] = []
    for joint in description.joints.values():
        index, placement = attachments[joint.parent]
        placement = placement * joint.origin
        driver, ratio, offset = _resolve_mimic(joint, description)
        if joint.kind != "fixed" and driver.name in joints:
            body = Body(
                joint=joint.name,
                link=joint.child,
                parent=index,
                placement=frozen(placement.homogeneous),
                axis=frozen(joint.axis),
                prismatic=joint.kind == "prismatic",
                driver=joints.index(driver.name),
                ratio=ratio,
                offset=offset,
                inertia=np.zeros(10),
            )
            index = len(bodies)
            placement = pin.SE3.Identity()
            bodies.append(body)
            inertias.append(pin.Inertia.Zero())
        elif joint.kind != "fixed":
            held_at = locked.get(driver.name, float(np.clip(0.0, driver.lower, driver.upper)))
            placement = placement * _displacement(joint, ratio * held_at + offset)
        attachments[joint.child] = (index, placement)
        if index != WORLD:
            inertias[index] += placement.act(description.inertias[joint.child])
    merged = tuple(
        replace(body, inertia=frozen(inertia.toDynamicParameters()))
        for body, inertia in zip(bodies, inertias, strict=True)
    )
    links = []
    for name, (index, placement) in attachments.items():
        inertia = placement.act(description.inertias[name]).toDynamicParameters()
        links.append(Link(name, index, frozen(placement.homogeneous), frozen(inertia)))
    return merged, tuple(links)


def _resolve_mimic(joint: Joint, description: Description) -> tuple[Joint, float, float]:
    """Return the joint at the end of a chain of mimics, and the chain's ratio and offset."""
    ratio = 1.0
    offset = 0.0
    while joint.mimic:
        offset += ratio * joint.mimic.offset
        ratio *= joint.mimic.multiplier
        joint = description.joints[joint.mimic.joint]
    return joint, ratio, offset


def _displacement(joint: Joint, position: float) -> pin.SE3:
    if joint.kind == "prismatic":
        return pin.SE3(np.eye(3), position * joint.axis)
    return pin.SE3(pin.exp3(position * joint.axis), np.zeros(3))
