"""Robots for benchmarks to time. Their masses are made up, and every entry of them is non-zero."""

import math

import numpy as np

# The Franka Emika Panda's published Denavit-Hartenberg table: a, d and alpha in quarter turns.
_PANDA = (
    (0, 0.333, 0), (0, 0, -1), (0, 0.316, 1), (0.0825, 0, 1), (-0.0825, 0.384, -1), (0, 0, 1),
    (0.088, 0, 1),
)  # fmt: skip
_AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}


class _Urdf:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._parts: list[str] = []
        self._link("root")

    def add(self, parent: str, axis: str, origin: tuple[float, ...], roll: float = 0.0) -> str:
        self._link(name := f"part{len(self._parts):03d}")
        self._parts.append(
            f'<joint name="{name}_joint" type="revolute"><parent link="{parent}"/>'
            f'<child link="{name}"/><origin xyz="{" ".join(map(str, origin))}" rpy="{roll} 0 0"/>'
            f'<axis xyz="{_AXES[axis]}"/><limit lower="-3" upper="3" effort="80" velocity="2"/>'
            "</joint>"
        )
        return name

    def text(self) -> str:
        return "\n".join(['<robot name="benchmark">', *self._parts, "</robot>"])

    def _link(self, name: str) -> None:
        uniform = self._random.uniform
        centre = " ".join(map(str, uniform(-0.05, 0.05, 3)))
        entries = [f'i{k}="{uniform(0.015, 0.025)}"' for k in ("xx", "yy", "zz")]
        entries += [f'i{k}="{uniform(-0.001, 0.001)}"' for k in ("xy", "xz", "yz")]
        self._parts.append(
            f'<link name="{name}"><inertial><origin xyz="{centre}"/><mass value="{uniform(1, 4)}"/>'
            f"<inertia {' '.join(entries)}/></inertial></link>"
        )


def seven_joint_arm() -> str:
    urdf, tip = _Urdf(), "root"
    for a, d, quarters in _PANDA:
        alpha = quarters * math.pi / 2
        tip = urdf.add(tip, "z", (a, -d * quarters, 0 if quarters else d), alpha)
    return urdf.text()


def humanoid() -> str:
    """30 joints: two legs of 6, a waist of 2, two arms of 7 and a neck of 2."""
    urdf = _Urdf()

    def limb(tip: str, axes: str, origin: tuple[float, ...]) -> str:
        for axis in axes:
            tip, origin = urdf.add(tip, axis, origin), (0.01, 0.005, -0.12)
        return tip

    for side in (-1, 1):
        limb("root", "zxyyyx", (0, 0.09 * side, -0.1))
    chest = limb("root", "zy", (0, 0, 0.3))
    for side in (-1, 1):
        limb(chest, "yxzyzyx", (0, 0.2 * side, 0.3))
    limb(chest, "zy", (0, 0, 0.5))
    return urdf.text()
