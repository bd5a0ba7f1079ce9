"""What a goal can ask of the body, as differentiable functions of its positions and velocities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array
from armtrim_elastic.body import Body
from armtrim_elastic.mesh import Indices

# From the nodes' positions and velocities, (N, 3) each, it gives a quantity, (3,) or (1,).
Measure = Callable[[Tensor, Tensor], Tensor]

POINT_KINDS = ("point_position", "point_velocity")
SCALAR_KINDS = ("elastic_energy", "base_area")


@dataclass(frozen=True, eq=False)
class Goal:
    """A target for one quantity of the body, over a period.

    Attributes:
        kind: The quantity's name in a scene file.
        measure: The function that computes the quantity.
        target: Its wanted value. NaN leaves an entry free.
        within: The error that costs 1.
        during_s: The start and the end of the period.
        ramp_s: How long the target takes to ease in.
    """

    kind: str
    measure: Measure
    target: Array
    within: float
    during_s: tuple[float, float]
    ramp_s: float

    def is_active(self, time_s: float) -> bool:
        """Return whether the goal counts for the step that ends at this time."""
        start_s, end_s = self.during_s
        return start_s + 1e-9 < time_s <= end_s + 1e-9

    def target_at(self, time_s: float, initial: Array) -> Array:
        """Return the target at a time. It eases in from `initial`, the value as the goal began."""
        progress = 1.0
        if self.ramp_s:
            progress = min((time_s - self.during_s[0]) / self.ramp_s, 1.0)
        smoothstep = progress**2 * (3 - 2 * progress)
        return initial + smoothstep * (self.target - initial)


def measure_of(kind: str, body: Body, point: Array | None = None) -> Measure:
    """Return the function for a kind of goal. `point` is the place at rest of a point's goal."""
    masses = torch.from_numpy(body.masses)
    mass_fractions = masses / masses.sum()
    rest = torch.from_numpy(body.mesh.nodes)
    point_weights = mass_fractions if point is None else _barycentric_weights(body, point)
    base = torch.from_numpy(base_triangles(body))

    def from_centre(x: Tensor) -> Tensor:
        return x - _weighted_sum(mass_fractions, x)

    def moments_of_inertia(x: Tensor) -> Tensor:
        offsets = from_centre(x)
        second_moments = _weighted_sum(masses, offsets * offsets)
        return second_moments.sum() - second_moments

    match kind:
        case "centre_of_mass_position" | "point_position":
            return lambda x, v: _weighted_sum(point_weights, x - rest)
        case "centre_of_mass_velocity" | "point_velocity":
            return lambda x, v: _weighted_sum(point_weights, v)
        case "angular_momentum":
            return lambda x, v: _weighted_sum(masses, torch.linalg.cross(from_centre(x), v))
        case "moment_of_inertia":
            return lambda x, v: moments_of_inertia(x) / moments_of_inertia(rest)
        case "elastic_energy":
            return lambda x, v: body.energy(x)[None]
        case "base_area":
            return lambda x, v: (_projected_area(x[base]) / _projected_area(rest[base]))[None]
    raise ValueError(f"unknown kind of goal '{kind}'")


def base_triangles(body: Body) -> Indices:
    """Return the triangles that face down, at rest, in the lowest tenth of the body."""
    corners = body.mesh.nodes[body.mesh.triangles]
    heights = body.mesh.nodes[:, 2]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    faces_down = -normals[:, 2] > 0.5 * np.linalg.norm(normals, axis=1)
    is_low = corners[..., 2].min(axis=1) <= heights.min() + 0.1 * np.ptp(heights)
    return body.mesh.triangles[faces_down & is_low]


def _weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    return (weights[:, None] * values).sum(0)


def _projected_area(corners: Tensor) -> Tensor:
    """Return the area that triangles which face down cover in the xy plane."""
    first, second, third = corners.unbind(1)
    return torch.linalg.cross(third - first, second - first)[:, 2].sum() / 2


def _barycentric_weights(body: Body, point: Array) -> Tensor:
    """Return the weights of all the nodes, (N,), that interpolate a point."""
    element, corner_weights = body.mesh.locate(point)
    weights = np.zeros(len(body.masses))
    weights[body.mesh.elements[element]] = corner_weights
    return torch.from_numpy(weights)
