"""The user's URDF again, with the identified inertias and friction in it."""

import numpy as np
import pinocchio as pin
from lxml import etree

from armtrim._arrays import Array
from armtrim._model.actuator import COULOMB, VISCOUS
from armtrim._model.physics import Physics
from armtrim._robot.load import elements_of
from armtrim._robot.robot import Robot
from armtrim._robot.urdf import Element
from armtrim_learn._identification.consistent import is_physical

_TENSOR = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}


def updated_urdf(robot: Robot, physics: Physics) -> bytes:
    """Links that move as one are identified as one. The change goes to the first of them; the
    others keep as much of their mass as leaves it a real body."""
    actuators = physics.actuators
    root = elements_of(robot)[1]
    links, joints = ({e.get("name"): e for e in root.findall(tag)} for tag in ("link", "joint"))
    for number, (body, inertia) in enumerate(zip(robot._bodies, physics.inertias, strict=True)):
        fixed = [link for link in robot._links if link.body == number and link.name != body.link]
        attached = sum((link.inertia for link in fixed), np.zeros(10))
        shares = (
            share for share in 0.7 ** np.arange(40) if is_physical(inertia - share * attached)
        )
        share = next(shares, 0.0)
        _set_inertial(links[body.link], inertia - share * attached)
        for link in fixed if share < 1 else ():
            for tag, keys in (("inertial/mass", ["value"]), ("inertial/inertia", _TENSOR)):
                if (element := links[link.name].find(tag)) is not None:
                    for key in keys:
                        element.set(key, f"{share * float(element.get(key)):.12g}")
    for index, name in enumerate(robot.joints):
        if (dynamics := joints[name].find("dynamics")) is None:
            dynamics = etree.SubElement(joints[name], "dynamics")
        dynamics.set("damping", f"{actuators.coefficients[index, VISCOUS]:.6g}")
        dynamics.set("friction", f"{actuators.coefficients[index, COULOMB]:.6g}")
    etree.indent(root)
    return etree.tostring(root.getroottree(), xml_declaration=True, encoding="utf-8") + b"\n"


def _set_inertial(link: Element, parameters: Array) -> None:
    inertia = pin.Inertia.FromDynamicParameters(parameters)
    for old in link.findall("inertial"):
        link.remove(old)
    link.insert(0, inertial := etree.Element("inertial"))
    centre = " ".join(f"{value:.12g}" for value in inertia.lever)
    etree.SubElement(inertial, "origin", xyz=centre, rpy="0 0 0")
    etree.SubElement(inertial, "mass", value=f"{inertia.mass:.12g}")
    tensor = {key: f"{inertia.inertia[place]:.12g}" for key, place in _TENSOR.items()}
    etree.SubElement(inertial, "inertia", tensor)
