"""What a goal can ask of the body, as differentiable functions of its positions and velocities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from armtrim._arrays import Array
from armtrim_elastic._body import Body

Measure = Callable[[Tensor, Tensor], Tensor]  # from (N, 3) twice, to (3,) or (1,)


@dataclass(frozen=True, eq=False)
class Goal:
    kind: str
    measure: Measure
    target: Array  # NaN leaves that entry free
    within: float
    during_s: tuple[float, float]
    ramp_s: float

    def is_active(self, time_s: float) -> bool:
        """For the step that ends then."""
        return self.during_s[0] + 1e-9 < time_s <= self.during_s[1] + 1e-9

    def aim(self, time_s: float, origin: Array) -> Array:
        """It eases from `origin`, the value when the goal began, to the target."""
        share = min((time_s - self.during_s[0]) / self.ramp_s, 1.0) if self.ramp_s else 1.0
        return origin + share**2 * (3 - 2 * share) * (self.target - origin)


def measure_of(kind: str, body: Body, point: Array | None = None) -> Measure:
    masses, rest = torch.from_numpy(body.masses), torch.from_numpy(body.mesh.nodes)
    shares = masses / masses.sum()

    def mean(values: Tensor, weights: Tensor = shares) -> Tensor:
        return (weights[:, None] * values).sum(0)

    def moments(x: Tensor) -> Tensor:
        arms = x - mean(x)
        spread = mean(arms * arms, masses)
        return spread.sum() - spread

    if kind.endswith(("position", "velocity")):
        weights = shares if point is None else _weights_at(body, point)
        if kind.endswith("position"):
            return lambda x, v: mean(x - rest, weights)
        return lambda x, v: mean(v, weights)
    if kind == "angular_momentum":
        return lambda x, v: mean(torch.linalg.cross(x - mean(x), v), masses)
    if kind == "moment_of_inertia":
        return lambda x, v: moments(x) / moments(rest)
    if kind == "elastic_energy":
        return lambda x, v: body.energy(x)[None]
    base = torch.from_numpy(base_triangles(body))
    return lambda x, v: (_shadow(x[base]) / _shadow(rest[base]))[None]


def base_triangles(body: Body) -> np.ndarray:
    """Those that face down, at rest, in the lowest tenth of the body."""
    corners, heights = body.mesh.nodes[body.mesh.triangles], body.mesh.nodes[:, 2]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    down = -normals[:, 2] > 0.5 * np.linalg.norm(normals, axis=1)
    low = corners[..., 2].min(axis=1) <= heights.min() + 0.1 * np.ptp(heights)
    return body.mesh.triangles[down & low]


def _shadow(corners: Tensor) -> Tensor:
    first, second, third = corners.unbind(1)
    return torch.linalg.cross(third - first, second - first)[:, 2].sum() / 2


def _weights_at(body: Body, point: Array) -> Tensor:
    element, inside = body.mesh.locate(point)
    weights = np.zeros(len(body.masses))
    weights[body.mesh.elements[element]] = inside
    return torch.from_numpy(weights)
