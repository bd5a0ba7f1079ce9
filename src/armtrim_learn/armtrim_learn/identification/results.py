"""How well the logs pin each parameter down, and which they do not."""

from dataclasses import dataclass, replace

import numpy as np
import pinocchio as pin
from lxml import etree

from armtrim.arrays import Array, Mask
from armtrim.model.dynamics import Physics, TorqueModel, added_gravity
from armtrim.model.friction import BACKLASH, COULOMB, GROUPS, LOAD, OFFSET, STRIBECK, TERMS, VISCOUS
from armtrim.robot.load import elements_of
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import Element
from armtrim_learn.identification.priors import is_physical
from armtrim_learn.identification.regression import FOLDS, OWN, Choice, Equations, Fit
from armtrim_learn.identification.segments import Segment

EVIDENCE_S = 0.3  # how long the model's errors stay alike, as far as intervals go
MAX_PRIOR_SHARE = 0.7  # a parameter whose prior deviation shrinks less is not identifiable
MIN_ROWS_EACH_WAY = 5
_COVERAGE = 2.0


@dataclass(frozen=True, eq=False)
class Intervals:
    """Half-widths at about 95 %; infinite for what is not identifiable."""

    terms: Array  # (n, TERMS)
    delay_s: Array  # (n,)
    mass_kg: Array  # (bodies,)
    inertial_combinations: int  # how many combinations of the inertial parameters the logs show
    one_way: Mask  # (n,)


def intervals(
    fit: Fit, equations: Equations, choice: Choice, backlash_error: Array, delay_error_s: Array
) -> Intervals:
    """The wider of the posterior, and the jackknife over folds, which also sees drift."""
    hessian, _, free = equations.system(replace(choice, evidence_s=EVIDENCE_S, inertia_pull=1.0))
    posterior = np.ones(equations.size)
    posterior[free] = np.sqrt(np.diag(np.linalg.inv(hessian[np.ix_(free, free)])))
    jackknife = np.sqrt(FOLDS - 1) * equations.leaving_out(choice).std(axis=0)
    width = np.where(posterior < MAX_PRIOR_SHARE, np.maximum(posterior, jackknife), np.inf)
    links, own = np.split(_COVERAGE * width, [equations.shared])
    terms = (own.reshape(-1, OWN) * fit.own_spread)[:, : len(TERMS)]
    terms[:, BACKLASH] = _COVERAGE * backlash_error
    ways = sum(
        (fit.moving & (sign * fit.velocity > 0)).sum(axis=0) >= MIN_ROWS_EACH_WAY
        for sign in (1, -1)
    )
    # One way, friction is an offset; with no motion, only its prior is left.
    terms[np.ix_(np.less(ways, 2), [COULOMB, LOAD, STRIBECK, OFFSET])] = np.inf
    terms[np.equal(ways, 0), VISCOUS:] = np.inf
    return Intervals(
        terms,
        _COVERAGE * delay_error_s,
        (links.reshape(-1, 10) * fit.inertia_spread)[:, 0],
        round(np.sum(1 - np.square(posterior[: equations.shared]))),
        np.equal(ways, 1),
    )


# MERGED: Friction over speed, as measured and as modelled.


def friction_samples(robot: Robot, physics: Physics, pieces: list[Segment]) -> Array:
    """(3, rows, n), at the motors: speed, measured friction and the model's."""
    full, model, added = (
        physics.actuators,
        TorqueModel(robot, physics.inertias),
        added_gravity(robot),
    )
    terms, finer = full.coefficients.copy(), None
    terms[:, : VISCOUS + 1] = 0.0
    if full.refinements is not None:
        finer = np.zeros_like(full.refinements)
        for group in (GROUPS["load_gain"], GROUPS["angle_curve_nm"]):
            finer[:, group] = full.refinements[:, group]
    frictionless, parts = replace(full, coefficients=terms, refinements=finer), []
    for piece in pieces:
        rest, whole = (model.torque(piece.motion, a, piece.slip) for a in (frictionless, full))
        measured = piece.torque - added.at(piece.motion.position)
        columns = (piece.motors.velocity, *(full.to_motors(x - rest) for x in (measured, whole)))
        parts.append([piece.smooth(column) for column in columns])
    return np.concatenate(parts, axis=1)


# MERGED: The user's URDF again, with the identified inertias and friction in it.

_TENSOR = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}


def updated_urdf(robot: Robot, physics: Physics) -> bytes:
    """Links that move as one are identified as one. The change goes to the first of them; the
    others keep as much of their mass as leaves it a real body."""
    actuators = physics.actuators
    root = elements_of(robot)[1]
    links, joints = ({e.get("name"): e for e in root.findall(tag)} for tag in ("link", "joint"))
    for number, (body, inertia) in enumerate(zip(robot.bodies, physics.inertias, strict=True)):
        fixed = [link for link in robot.links if link.body == number and link.name != body.link]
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
