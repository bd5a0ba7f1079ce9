"""Reads the links and joints of a URDF. Geometry is skipped, so meshes are never needed."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
Element = Any  # an lxml element, for which there are no type stubs


@dataclass(frozen=True)
class Mimic:
    """A joint's <mimic> tag: its position is `multiplier` times that of `joint`, plus `offset`."""

    joint: str
    multiplier: float
    offset: float


@dataclass(frozen=True)
class Joint:
    """A URDF joint. A limit is infinite where the URDF gives none.

    `parent` and `child` name links. `origin` is the joint's frame in the parent's, and `axis` is a
    unit vector in the joint's frame, or zero for a fixed joint.
    """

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
    """The kinematic tree of a URDF, which starts at the link `root`, and its inertias."""

    name: str
    root: str
    inertias: dict[str, pin.Inertia]  # by link, in the link's frame
    joints: dict[str, Joint]  # depth first, so a parent comes before its children

    @property
    def independent_joints(self) -> list[str]:
        """The names of the joints that are neither fixed nor mimics."""
        return [
            joint.name
            for joint in self.joints.values()
            if joint.kind != "fixed" and joint.mimic is None
        ]


def parse_file(path: Path, xacro_args: Mapping[str, object]) -> tuple["Reader", Element]:
    """Return a reader for a URDF or xacro file, and its <robot> element with xacro expanded."""
    content = read_bytes(path, MAX_URDF_BYTES)
    reader = Reader(path)
    root = reader.parse(content)
    if path.suffix == ".xacro" or any("/xacro}" in str(element.tag) for element in root.iter()):
        from armtrim.robot.xacro_file import expand_xacro

        reader = Reader(path, expanded=True)
        root = reader.parse(expand_xacro(path, xacro_args))
    return reader, root


def parse_text(text: str, source: str) -> tuple["Reader", Element]:
    """Parse a description that came as a message, like `parse_file`. It is never run as xacro."""
    reader = Reader(Path(source))
    content = text.encode()
    if len(content) > MAX_URDF_BYTES:
        raise too_large(source, MAX_URDF_BYTES)
    return reader, reader.parse(content)


@dataclass(frozen=True)
class Reader:
    """Reads values from the elements of a URDF or an SRDF, and says where a bad one is.

    Attributes:
        path: The file, for messages.
        expanded: Whether the XML was expanded from xacro, so that its lines match no file.
    """

    path: Path
    expanded: bool = False

    def error(self, element: Element, cause: str) -> InputError:
        """Return an error that names the element's line, and the link or joint that it is in."""
        line = None if self.expanded else element.sourceline
        for owner in (element, *element.iterancestors()):
            if owner.tag in ("link", "joint"):
                return error_at(self.path, line, f"{owner.tag} '{owner.get('name', '')}': {cause}")
        return error_at(self.path, line, cause)

    def parse(self, content: bytes, kind: str = "a URDF") -> Element:
        """Return the <robot> element of XML content. `kind` is what messages call the file."""
        parser = etree.XMLParser(resolve_entities=False, no_network=True)
        # Blank lines before the declaration are not XML. Moved behind it, they keep line numbers.
        content = re.sub(rb"\A(\s+)(<\?xml[^>]*>)", rb"\2\1", content)
        try:
            root = etree.fromstring(content, parser)
        except etree.XMLSyntaxError as error:
            raise error_at(self.path, error.lineno, f"is not valid XML: {error.msg}") from None
        default_namespace = root.nsmap.get(None)
        if default_namespace:  # ROS's own parser knows nothing of namespaces
            for element in root.iter(f"{{{default_namespace}}}*"):
                element.tag = etree.QName(element).localname
        if root.tag != "robot":
            raise self.error(root, f"is not {kind}: expected <robot>, found <{root.tag}>")
        return root

    def description(self, root: Element) -> Description:
        """Read the links and joints under <robot>, and check that they form one tree."""
        links = self._by_name(root, "link")
        joint_elements = self._by_name(root, "joint")
        if not links:
            hint = ", only macros; name the file that calls them" if self.expanded else ""
            raise self.error(root, f"has no links{hint}")
        joints = {name: self._joint(element, links) for name, element in joint_elements.items()}
        has_parent = set()
        for joint in joints.values():
            element = joint_elements[joint.name]
            if joint.child in has_parent:
                raise self.error(element, f"link '{joint.child}' has two parents")
            has_parent.add(joint.child)
            self._check_mimic(element, joint, joints)
        bases = [name for name in links if name not in has_parent]
        if len(bases) != 1:
            found = ", ".join(bases) or "none"
            raise self.error(root, f"needs exactly one link without a parent; found {found}")
        ordered = _depth_first(bases[0], joints)
        for name in joints:
            if name not in ordered:
                raise self.error(joint_elements[name], "is part of a closed loop")
        inertias = {name: self._inertia(link) for name, link in links.items()}
        return Description(root.get("name") or self.path.stem, bases[0], inertias, ordered)

    def origin(self, owner: Element) -> pin.SE3:
        """Return the transform in an element's <origin>, which defaults to the identity."""
        origin = owner.find("origin")
        xyz = self.numbers(origin, "xyz", (0.0, 0.0, 0.0))
        rpy = self.numbers(origin, "rpy", (0.0, 0.0, 0.0))
        return pin.SE3(pin.rpy.rpyToMatrix(rpy), xyz)

    def child(self, element: Element, tag: str) -> Element:
        """Return a child element that must exist."""
        found = element.find(tag)
        if found is None:
            raise self.error(element, f"<{element.tag}> has no <{tag}>")
        return found

    def attribute(self, element: Element, name: str) -> str:
        """Return an attribute that must exist and not be empty."""
        if not element.get(name):
            raise self.error(element, f"<{element.tag}> has no '{name}'")
        return element.get(name)

    def number(self, element: Element, name: str, default: float | None = None) -> float:
        """Return an attribute as a finite number. It must exist unless there is a default."""
        if default is None:
            self.attribute(element, name)
        return float(self.numbers(element, name, (default or 0.0,))[0])

    def numbers(self, element: Element, name: str, default: tuple[float, ...]) -> Array:
        """Return an attribute as finite numbers, as many as `default` has.

        The default applies if the attribute is absent, or if `element` is None.
        """
        text = None if element is None else element.get(name)
        if text is None:
            return np.array(default)
        try:
            values = np.array([float(word) for word in text.split()])
        except ValueError:
            values = np.array([])
        if len(values) != len(default) or not np.isfinite(values).all():
            expected = "a number" if len(default) == 1 else f"{len(default)} numbers"
            raise self.error(element, f'<{element.tag} {name}="{text:.60}"> should be {expected}')
        return values

    def _by_name(self, root: Element, tag: str) -> dict[str, Element]:
        elements = root.findall(tag)
        if len(elements) > MAX_LINKS:
            raise self.error(root, f"has {len(elements)} {tag}s; the limit is {MAX_LINKS}")
        found = {}
        for element in elements:
            name = self.attribute(element, "name")
            if name in found:
                raise self.error(element, "is defined twice")
            found[name] = element
        return found

    def _joint(self, element: Element, links: Mapping[str, Element]) -> Joint:
        kind = self.attribute(element, "type")
        if kind not in JOINT_KINDS:
            hint = suggestion(kind, JOINT_KINDS)
            raise self.error(element, f"type '{kind}' is not supported; {hint}")
        joint = Joint(
            name=element.get("name"),
            kind=kind,
            parent=self._link_name(element, "parent", links),
            child=self._link_name(element, "child", links),
            origin=self.origin(element),
            axis=np.zeros(3),
        )
        if kind == "fixed":
            return joint
        joint = replace(joint, axis=self._axis(element.find("axis")))
        if kind == "continuous":
            limit = element.find("limit")
        else:
            limit = self.child(element, "limit")
            lower = self.number(limit, "lower", 0.0)
            upper = self.number(limit, "upper", 0.0)
            if lower > upper:
                raise self.error(limit, f"the lower limit {lower:g} is above the upper, {upper:g}")
            joint = replace(joint, lower=lower, upper=upper)
        mimic = self._mimic(element.find("mimic"))
        # CAD exporters write 0 for a limit that they do not know.
        max_velocity = abs(self.number(limit, "velocity", 0.0)) or math.inf
        max_torque = abs(self.number(limit, "effort", 0.0)) or math.inf
        return replace(joint, max_velocity=max_velocity, max_torque=max_torque, mimic=mimic)

    def _axis(self, element: Element) -> Array:
        axis = self.numbers(element, "xyz", (1.0, 0.0, 0.0))
        length = math.hypot(*axis)
        if length < 1e-9:
            raise self.error(element, "the axis is zero")
        return axis / length

    def _mimic(self, element: Element) -> Mimic | None:
        if element is None:
            return None
        multiplier = self.number(element, "multiplier", 1.0)
        offset = self.number(element, "offset", 0.0)
        return Mimic(self.attribute(element, "joint"), multiplier, offset)

    def _check_mimic(self, element: Element, joint: Joint, joints: Mapping[str, Joint]) -> None:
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

    def _link_name(self, joint: Element, tag: str, links: Mapping[str, Element]) -> str:
        element = self.child(joint, tag)
        name = self.attribute(element, "link")
        if name not in links:
            raise self.error(element, f"unknown {tag} link '{name}'; {suggestion(name, links)}")
        return name

    def _inertia(self, link: Element) -> pin.Inertia:
        inertial = link.find("inertial")
        if inertial is None:
            return pin.Inertia.Zero()
        mass = self.number(self.child(inertial, "mass"), "value")
        if mass < 0:
            raise self.error(inertial.find("mass"), f"the mass is negative ({mass:g})")
        tensor = self.child(inertial, "inertia")
        rows = (("ixx", "ixy", "ixz"), ("ixy", "iyy", "iyz"), ("ixz", "iyz", "izz"))
        matrix = np.array([[self.number(tensor, name) for name in row] for row in rows])
        lowest = matrix.diagonal().min()
        if lowest < -INERTIA_ROUNDING:
            raise self.error(tensor, f"a moment of inertia is negative ({lowest:g})")
        np.fill_diagonal(matrix, matrix.diagonal().clip(0.0))
        return self.origin(inertial).act(pin.Inertia(mass, np.zeros(3), matrix))


def _depth_first(base: str, joints: Mapping[str, Joint]) -> dict[str, Joint]:
    """Return the joints that can be reached from the link `base`, in depth-first order."""
    children: dict[str, list[Joint]] = defaultdict(list)
    for joint in joints.values():
        children[joint.parent].append(joint)
    ordered = {}
    stack = list(reversed(children[base]))
    while stack:
        joint = stack.pop()
        ordered[joint.name] = joint
        stack.extend(reversed(children[joint.child]))
    return ordered
