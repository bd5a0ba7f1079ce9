"""Writes the user's URDF again, with the identified inertias and friction in it."""

import numpy as np
import pinocchio as pin
from lxml import etree

from armtrim.arrays import Array
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB, VISCOUS
from armtrim.robot.load import elements_of
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import Element
from armtrim_learn.identification.consistency import is_physical

_TENSOR = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}


def updated_urdf(robot: Robot, physics: Physics) -> bytes:
    """Return the robot's URDF with the inertias and the friction of `physics`.

    Links that move as one are identified as one body. The change goes to the first of them, and
    the others keep as much of their mass as leaves the first a real body.
    """
    root = elements_of(robot)[1]
    links = {element.get("name"): element for element in root.findall("link")}
    joints = {element.get("name"): element for element in root.findall("joint")}
    for number, (body, inertia) in enumerate(zip(robot.bodies, physics.inertias, strict=True)):
        fixed = [link for link in robot.links if link.body == number and link.name != body.link]
        attached = sum((link.inertia for link in fixed), np.zeros(10))
        factor = _factor_to_keep(inertia, attached)
        _set_inertial(links[body.link], inertia - factor * attached)
        if factor < 1:
            for link in fixed:
                _scale_inertial(links[link.name], factor)
    for name, terms in zip(robot.joints, physics.actuators.coefficients, strict=True):
        dynamics = joints[name].find("dynamics")
        if dynamics is None:
            dynamics = etree.SubElement(joints[name], "dynamics")
        dynamics.set("damping", f"{terms[VISCOUS]:.6g}")
        dynamics.set("friction", f"{terms[COULOMB]:.6g}")
    etree.indent(root)
    return etree.tostring(root.getroottree(), xml_declaration=True, encoding="utf-8") + b"\n"


def _factor_to_keep(whole: Array, attached: Array) -> float:
    """Return how much of `attached` can be taken from `whole`, and leave a physical body."""
    for factor in 0.7 ** np.arange(40):
        if is_physical(whole - factor * attached):
            return float(factor)
    return 0.0


def _set_inertial(link: Element, parameters: Array) -> None:
    inertia = pin.Inertia.FromDynamicParameters(parameters)
    for old in link.findall("inertial"):
        link.remove(old)
    inertial = etree.Element("inertial")
    link.insert(0, inertial)
    centre = " ".join(f"{value:.12g}" for value in inertia.lever)
    etree.SubElement(inertial, "origin", xyz=centre, rpy="0 0 0")
    etree.SubElement(inertial, "mass", value=f"{inertia.mass:.12g}")
    tensor = {key: f"{inertia.inertia[index]:.12g}" for key, index in _TENSOR.items()}
    etree.SubElement(inertial, "inertia", tensor)


def _scale_inertial(link: Element, factor: float) -> None:
    mass = link.find("inertial/mass")
    if mass is not None:
        mass.set("value", f"{factor * float(mass.get('value')):.12g}")
    tensor = link.find("inertial/inertia")
    if tensor is not None:
        for key in _TENSOR:
            tensor.set(key, f"{factor * float(tensor.get(key)):.12g}")
