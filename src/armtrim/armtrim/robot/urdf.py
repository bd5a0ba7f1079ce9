"""Reads the links and joints of a URDF. Geometry is skipped, so meshes are never needed."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pinocchio as pin
from lxml import etree

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, read_bytes, too_large

MAX_URDF_BYTES = 16 * MEGABYTE
MAX_LINKS = 2000
INERTIA_ROUNDING = 1e-9  # kg m^2; CAD exports leave such a remainder where a moment is zero
JOINT_KINDS = ("revolute", "continuous", "prismatic", "fixed")
Element = Any


@dataclass(frozen=True)
class Mimic:
    joint: str
    multiplier: float
    offset: float


@dataclass(frozen=True)
class Joint:
    name: str
    kind: str
    parent: str
    child: str
    origin: pin.SE3
    axis: Array
    lower: float = -math.inf
    upper: float = math.inf
    max_velocity: float = math.inf
    max_torque: float = math.inf
    mimic: Mimic | None = None


@dataclass(frozen=True)
class Description:
    name: str
    root: str
    inertias: dict[str, pin.Inertia]  # by link, in the link's frame
    joints: dict[str, Joint]  # depth first, so a parent comes before its children

    @property
    def independent_joints(self) -> list[str]:
        return [j.name for j in self.joints.values() if j.kind != "fixed" and j.mimic is None]


def parse_file(path: Path, xacro_args: Mapping[str, object]) -> tuple["Reader", Element]:
    """The <robot> element, with any xacro expanded, and what reads its parts."""
    content = read_bytes(path, MAX_URDF_BYTES)
    reader = Reader(path)
    root = reader.parse(content)
    if path.suffix == ".xacro" or any("/xacro}" in str(element.tag) for element in root.iter()):
        from armtrim.robot.xacro_file import expand_xacro

        reader = Reader(path, expanded=True)
        root = reader.parse(expand_xacro(path, xacro_args))
    return reader, root


def parse_text(text: str, source: str) -> tuple["Reader", Element]:
    """A description that came as a message. It is never run as xacro."""
    reader, content = Reader(Path(source)), text.encode()
    if len(content) > MAX_URDF_BYTES:
        raise too_large(source, MAX_URDF_BYTES)
    return reader, reader.parse(content)


@dataclass(frozen=True)
class Reader:
    path: Path
    expanded: bool = False  # lines of expanded xacro match no file

    def error(self, element: Element, cause: str) -> InputError:
        owners = (e for e in (element, *element.iterancestors()) if e.tag in ("link", "joint"))
        owner = next(owners, None)
        subject = "" if owner is None else f"{owner.tag} '{owner.get('name', '')}': "
        return error_at(self.path, None if self.expanded else element.sourceline, subject + cause)

    def parse(self, content: bytes, kind: str = "a URDF") -> Element:
        parser = etree.XMLParser(resolve_entities=False, no_network=True)
        # Blank lines before the declaration are not XML. Moved behind it, they keep line numbers.
        content = re.sub(rb"\A(\s+)(<\?xml[^>]*>)", rb"\2\1", content)
        try:
            root = etree.fromstring(content, parser)
        except etree.XMLSyntaxError as error:
            raise error_at(self.path, error.lineno, f"is not valid XML: {error.msg}") from None
        if default := root.nsmap.get(None):  # ROS's own parser knows nothing of namespaces
            for element in root.iter(f"{{{default}}}*"):
                element.tag = etree.QName(element).localname
        if root.tag != "robot":
            raise self.error(root, f"is not {kind}: expected <robot>, found <{root.tag}>")
        return root

    def description(self, root: Element) -> Description:
        links, elements = self.by_name(root, "link"), self.by_name(root, "joint")
        if not links:
            hint = ", only macros; name the file that calls them" if self.expanded else ""
            raise self.error(root, f"has no links{hint}")
        joints = {name: self.joint(element, links) for name, element in elements.items()}
        below: dict[str, list[Joint]] = {name: [] for name in links}
        roots = dict.fromkeys(links)
        for joint in joints.values():
            if joint.child not in roots:
                raise self.error(elements[joint.name], f"link '{joint.child}' has two parents")
            del roots[joint.child]
            below[joint.parent].append(joint)
            self.check_mimic(elements[joint.name], joint, joints)
        if len(roots) != 1:
            found = ", ".join(roots) or "none"
            raise self.error(root, f"needs exactly one link without a parent; found {found}")
        (base,) = roots
        ordered, stack = {}, below[base][::-1]
        while stack:
            joint = stack.pop()
            ordered[joint.name] = joint
            stack += below[joint.child][::-1]
        for name in joints:
            if name not in ordered:
                raise self.error(elements[name], "is part of a closed loop")
        inertias = {name: self.inertia(link) for name, link in links.items()}
        return Description(root.get("name") or self.path.stem, base, inertias, ordered)

    def by_name(self, root: Element, tag: str) -> dict[str, Element]:
        found, elements = {}, root.findall(tag)
        if len(elements) > MAX_LINKS:
            raise self.error(root, f"has {len(elements)} {tag}s; the limit is {MAX_LINKS}")
        for element in elements:
            name = self.attribute(element, "name")
            if name in found:
                raise self.error(element, "is defined twice")
            found[name] = element
        return found

    def joint(self, element: Element, links: Mapping[str, Element]) -> Joint:
        kind = self.attribute(element, "type")
        if kind not in JOINT_KINDS:
            hint = suggestion(kind, JOINT_KINDS)
            raise self.error(element, f"type '{kind}' is not supported; {hint}")
        parent, child = (self.link_name(element, tag, links) for tag in ("parent", "child"))
        common = (element.get("name"), kind, parent, child, self.origin(element))
        if kind == "fixed":
            return Joint(*common, axis=np.zeros(3))
        axis = self.numbers(element.find("axis"), "xyz", (1.0, 0.0, 0.0))
        if (length := math.hypot(*axis)) < 1e-9:
            raise self.error(element.find("axis"), "the axis is zero")
        limit = element.find("limit") if kind == "continuous" else self.child(element, "limit")
        lower, upper = -math.inf, math.inf
        if kind != "continuous":
            lower, upper = self.number(limit, "lower", 0.0), self.number(limit, "upper", 0.0)
        if lower > upper:
            raise self.error(limit, f"the lower limit {lower:g} is above the upper, {upper:g}")
        mimic = None
        if (tag := element.find("mimic")) is not None:
            ratio, offset = self.number(tag, "multiplier", 1.0), self.number(tag, "offset", 0.0)
            mimic = Mimic(self.attribute(tag, "joint"), ratio, offset)
        # CAD exporters write 0 for a limit that they do not know.
        speed, torque = (
            abs(self.number(limit, k, 0.0)) or math.inf for k in ("velocity", "effort")
        )
        return Joint(*common, axis / length, lower, upper, speed, torque, mimic)

    def check_mimic(self, element: Element, joint: Joint, joints: Mapping[str, Joint]) -> None:
        seen = {joint.name}
        while joint.mimic:
            name = joint.mimic.joint
            if name not in joints:
                hint = suggestion(name, joints)
                raise self.error(element, f"mimics unknown joint '{name}'; {hint}")
            if name in seen:
                raise self.error(element, f"its mimic chain comes back to '{name}'")
            seen.add(name)
            joint = joints[name]

    def link_name(self, joint: Element, tag: str, links: Mapping[str, Element]) -> str:
        element = self.child(joint, tag)
        name = self.attribute(element, "link")
        if name not in links:
            raise self.error(element, f"unknown {tag} link '{name}'; {suggestion(name, links)}")
        return name

    def inertia(self, link: Element) -> pin.Inertia:
        inertial = link.find("inertial")
        if inertial is None:
            return pin.Inertia.Zero()
        mass = self.number(self.child(inertial, "mass"), "value")
        if mass < 0:
            raise self.error(inertial.find("mass"), f"the mass is negative ({mass:g})")
        tensor = self.child(inertial, "inertia")
        rows = (("ixx", "ixy", "ixz"), ("ixy", "iyy", "iyz"), ("ixz", "iyz", "izz"))
        matrix = np.array([[self.number(tensor, name) for name in row] for row in rows])
        if (lowest := matrix.diagonal().min()) < -INERTIA_ROUNDING:
            raise self.error(tensor, f"a moment of inertia is negative ({lowest:g})")
        np.fill_diagonal(matrix, matrix.diagonal().clip(0.0))
        return self.origin(inertial).act(pin.Inertia(mass, np.zeros(3), matrix))

    def origin(self, owner: Element) -> pin.SE3:
        xyz, rpy = (self.numbers(owner.find("origin"), k, (0.0, 0.0, 0.0)) for k in ("xyz", "rpy"))
        return pin.SE3(pin.rpy.rpyToMatrix(rpy), xyz)

    def child(self, element: Element, tag: str) -> Element:
        if (found := element.find(tag)) is None:
            raise self.error(element, f"<{element.tag}> has no <{tag}>")
        return found

    def attribute(self, element: Element, name: str) -> str:
        if not element.get(name):
            raise self.error(element, f"<{element.tag}> has no '{name}'")
        return element.get(name)

    def number(self, element: Element, name: str, default: float | None = None) -> float:
        if default is None:
            self.attribute(element, name)
        return float(self.numbers(element, name, (default or 0.0,))[0])

    def numbers(self, element: Element, name: str, default: tuple[float, ...]) -> Array:
        text = None if element is None else element.get(name)
        try:
            values = np.array(default if text is None else [float(word) for word in text.split()])
        except ValueError:
            values = np.array([])
        if len(values) != len(default) or not np.isfinite(values).all():
            expected = "a number" if len(default) == 1 else f"{len(default)} numbers"
            raise self.error(element, f'<{element.tag} {name}="{text:.60}"> should be {expected}')
        return values
