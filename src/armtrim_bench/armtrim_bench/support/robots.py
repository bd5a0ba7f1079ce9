"""Writes the URDFs of robots whose dynamics are timed.

Their inertias are made up. Every entry is non-zero, so a compiled kernel can drop no term for them.
"""

import math
from collections.abc import Iterable

import numpy as np

# The Franka Emika Panda's published Denavit-Hartenberg table: a, d, and alpha in quarter turns.
_PANDA = (
    (0, 0.333, 0),
    (0, 0, -1),
    (0, 0.316, 1),
    (0.0825, 0, 1),
    (-0.0825, 0.384, -1),
    (0, 0, 1),
    (0.088, 0, 1),
)
_AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
_LIMB_OFFSET = (0.01, 0.005, -0.12)  # From each joint of a humanoid's limb to the next.


class _UrdfBuilder:
    """A tree of revolute joints that grows from the link "root", with seeded random inertias."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._elements: list[str] = []
        self._add_link("root")

    def add_joint(
        self, parent: str, axis: str, origin: tuple[float, ...], roll: float = 0.0
    ) -> str:
        """Add a joint about the axis "x", "y" or "z" and its child link, and return that link."""
        link = f"part{len(self._elements):03d}"
        self._add_link(link)
        self._elements.append(
            f'<joint name="{link}_joint" type="revolute"><parent link="{parent}"/>'
            f'<child link="{link}"/><origin xyz="{_spaced(origin)}" rpy="{roll} 0 0"/>'
            f'<axis xyz="{_AXES[axis]}"/><limit lower="-3" upper="3" effort="80" velocity="2"/>'
            "</joint>"
        )
        return link

    def add_limb(self, parent: str, axes: str, origin: tuple[float, ...]) -> str:
        """Add a chain with a joint for each letter of `axes`, and return its last link."""
        link = self.add_joint(parent, axes[0], origin)
        for axis in axes[1:]:
            link = self.add_joint(link, axis, _LIMB_OFFSET)
        return link

    def text(self) -> str:
        """Return the URDF."""
        return "\n".join(['<robot name="benchmark">', *self._elements, "</robot>"])

    def _add_link(self, name: str) -> None:
        uniform = self._random.uniform
        centre = uniform(-0.05, 0.05, 3)
        moments = [f'i{axes}="{uniform(0.015, 0.025)}"' for axes in ("xx", "yy", "zz")]
        products = [f'i{axes}="{uniform(-0.001, 0.001)}"' for axes in ("xy", "xz", "yz")]
        mass = uniform(1, 4)
        self._elements.append(
            f'<link name="{name}"><inertial><origin xyz="{_spaced(centre)}"/><mass value="{mass}"/>'
            f"<inertia {_spaced(moments + products)}/></inertial></link>"
        )


def _spaced(values: Iterable[object]) -> str:
    return " ".join(str(value) for value in values)


def seven_joint_arm() -> str:
    """Return the URDF of an arm with the Panda's geometry."""
    urdf = _UrdfBuilder()
    link = "root"
    for a, d, quarter_turns in _PANDA:
        # The origin is (a, -d sin(alpha), d cos(alpha)), written so that its zeros are exact.
        origin = (a, -d * quarter_turns, 0 if quarter_turns else d)
        link = urdf.add_joint(link, "z", origin, roll=quarter_turns * math.pi / 2)
    return urdf.text()


def humanoid() -> str:
    """Return a URDF with 30 joints: two legs of 6, a waist of 2, two arms of 7 and a neck of 2."""
    urdf = _UrdfBuilder()
    for side in (-1, 1):
        urdf.add_limb("root", "zxyyyx", (0, 0.09 * side, -0.1))
    chest = urdf.add_limb("root", "zy", (0, 0, 0.3))
    for side in (-1, 1):
        urdf.add_limb(chest, "yxzyzyx", (0, 0.2 * side, 0.3))
    urdf.add_limb(chest, "zy", (0, 0, 0.5))
    return urdf.text()
