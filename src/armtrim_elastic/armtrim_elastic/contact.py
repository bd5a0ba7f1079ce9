"""Log-barrier contact and lagged Coulomb friction between a body's surface and rigid obstacles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array, resample
from armtrim_elastic import barrier
from armtrim_elastic.mesh import Indices, Mesh
from armtrim_elastic.obstacles import Obstacle, Pairs, Shape

EDGE_BIAS = 0.4  # The size of a gap's fourth coordinate, as a fraction of the barrier's reach.
MAX_APPROACH = 0.9  # The fraction of a gap that one move may close.
CREEP_M_S = 5e-4  # At this speed, friction is 71 % of its bound.
_PAD = torch.eye(3, 4, dtype=torch.float64)  # It adds a fourth coordinate of zero.
_A, _B = np.triu_indices(3)  # The six pairs a <= b of a contact's nodes.


class Contact:
    """The barrier that keeps a body out of its obstacles, and acts within `reach_m` of them.

    The methods take the nodes' positions x, (N, 3), and the obstacles' `offsets` along their paths,
    (obstacles, 3).
    """

    def __init__(
        self, mesh: Mesh, obstacles: Sequence[Obstacle], reach_m: float, stiffness: float
    ) -> None:
        self.obstacles = obstacles
        self.reach_m = reach_m
        self._mesh = mesh
        self._stiffness = stiffness
        self._shapes = [obstacle.shape for obstacle in obstacles]

    def offsets(self, time: float) -> Array:
        """Return the obstacles' offsets at a time."""
        paths = [obstacle.path for obstacle in self.obstacles]
        rows = [resample(np.array([time]), path[:, 0], path[:, 1:]) for path in paths]
        return np.reshape(rows, (-1, 3))

    def pairs(self, x: Array, offsets: Array) -> Pairs:
        """Return the pairs on which the barrier acts."""
        return self._pairs_within(self._shapes, x, offsets, self.reach_m, EDGE_BIAS * self.reach_m)

    def intersects_a_box(self, x: Array, offsets: Array) -> bool:
        """Return whether the body's surface passes through an obstacle that is a box."""
        for shape, offset in zip(self._shapes, offsets, strict=True):
            if len(shape.corners) == 8 and shape.intersects(self._mesh, x - offset):
                return True
        return False

    def energy(self, pairs: Pairs, x: Array) -> float:
        """Return the barrier's energy."""
        distances = torch.from_numpy(pairs.distances(x))
        return self._stiffness * float(barrier.value(distances, self.reach_m).sum())

    def forces(self, pairs: Pairs, x: Array) -> Array:
        """Return each pair's force on the body, (P, 3)."""
        gaps = pairs.gaps(x)
        lengths = np.linalg.norm(gaps, axis=1)
        slopes = barrier.slope(torch.from_numpy(lengths - pairs.radius), self.reach_m).numpy()
        return -self._stiffness * (slopes / lengths)[:, None] * gaps[:, :3]

    def gradient(self, pairs: Pairs, x: Tensor) -> Tensor:
        """Return the energy's gradient, (N, 3), as a differentiable function of x."""
        corners = x[torch.from_numpy(pairs.nodes)]
        weights = torch.from_numpy(pairs.weights)
        gaps = (weights[..., None] * corners).sum(1) @ _PAD - torch.from_numpy(pairs.anchor)
        if x.requires_grad:  # The closest points slide as x changes, which derivatives must see.
            gaps, weights = _slide_to_closest(pairs, corners, gaps, weights)
        lengths = (gaps * gaps).sum(1).sqrt()
        distances = lengths - torch.from_numpy(pairs.radius)
        scale = self._stiffness * barrier.slope(distances, self.reach_m) / lengths
        return _spread_to_nodes(pairs.nodes, weights, scale[:, None] * gaps[:, :3], x)

    def stiffness(self, pairs: Pairs, x: Array) -> Array:
        """Return the Hessian of each pair's energy, (P, 3 nodes, 3, 3 nodes, 3)."""
        gaps = pairs.gaps(x)
        rates = pairs.gap_rates(x)
        weights = pairs.weights

        # These are the derivatives of s = |e|^2 / 2. Eliminating u leaves a Schur complement.
        s_x = (weights[..., None] * gaps[:, None, :3]).reshape(-1, 9, 1)
        s_xx = np.einsum("pa,pb,ij->paibj", weights, weights, np.eye(3)).reshape(-1, 9, 9)
        s_ux = weights[:, None, :, None] * rates[:, :, None, :3]
        s_ux = (s_ux + pairs.weight_rates[..., None] * gaps[:, None, None, :3]).reshape(-1, 2, 9)
        s_uu = rates @ rates.swapaxes(1, 2)
        s_uu += np.eye(2) * (s_uu == 0)  # A parameter at its bound must not make it singular.
        reduced = s_xx - s_ux.swapaxes(1, 2) @ np.linalg.solve(s_uu, s_ux)

        # These are the first and the second derivative of the barrier by s.
        lengths = np.linalg.norm(gaps, axis=1)
        distances = torch.from_numpy(lengths - pairs.radius)
        b_s = barrier.slope(distances, self.reach_m).numpy() / lengths
        b_ss = (barrier.curvature(distances, self.reach_m).numpy() - b_s) / lengths**2

        total = b_s[:, None, None] * reduced + b_ss[:, None, None] * s_x * s_x.swapaxes(1, 2)
        return self._stiffness * total.reshape(-1, 3, 3, 3, 3)

    def safe_fraction(
        self, x: Array, offsets: Array, move: Array, shifts: Array | None = None
    ) -> float:
        """Return how much of the nodes' `move`, and the obstacles' `shifts`, is certainly safe.

        It crosses no obstacle's core, because each pair's nodes stay beyond the plane that
        separates the pair now.
        """
        if shifts is None:
            shifts = np.zeros_like(offsets)
        longest_move = np.linalg.norm(move, axis=1).max(initial=0.0)
        longest_shift = np.linalg.norm(shifts, axis=1).max(initial=0.0)
        reach = (longest_move + longest_shift) / MAX_APPROACH
        cores = [shape.core for shape in self._shapes]
        pairs = self._pairs_within(cores, x, offsets, reach, bias=0.0)
        gaps = pairs.gaps(x)[:, :3]
        normals = (gaps / np.linalg.norm(gaps, axis=1, keepdims=True))[:, None]
        heights = ((x[pairs.nodes] - pairs.anchor[:, None, :3]) * normals).sum(2)
        approach = ((shifts[pairs.obstacle, None] - move[pairs.nodes]) * normals).sum(2)
        allowed = MAX_APPROACH * np.maximum(heights, 1e-300)
        return 1 / float((pairs.node_mask * approach / allowed).max(initial=1.0))

    def initial_collision(self, x: Array) -> Obstacle | None:
        """Return an obstacle that the body is inside or against at time zero, if there is one."""
        offsets = self.offsets(0.0)
        for obstacle, offset in zip(self.obstacles, offsets, strict=True):
            mesh = replace(self._mesh, nodes=x - offset)
            if obstacle.shape.intersects(mesh, mesh.nodes):
                return obstacle
            for corner in obstacle.shape.corners:
                _, weights = mesh.locate(corner)
                if weights.min() >= 0:
                    return obstacle
        pairs = self.pairs(x, offsets)
        touching = pairs.obstacle[pairs.distances(x) <= 1e-6 * self.reach_m]
        return self.obstacles[touching[0]] if len(touching) else None

    def _pairs_within(
        self, shapes: list[Shape], x: Array, offsets: Array, reach: float, bias: float
    ) -> Pairs:
        found = []
        for index, (shape, offset) in enumerate(zip(shapes, offsets, strict=True)):
            for pairs in shape.pairs(self._mesh, x - offset, reach + bias, bias, index):
                pairs.anchor[:, :3] += offset
                found.append(pairs)
        pairs = Pairs.concatenate(found)
        return pairs.select(pairs.distances(x) < reach)


class Friction:
    """Lagged Coulomb friction, for one step.

    Each contact keeps its point and its normal force throughout the step. Friction then has a
    potential, bound sqrt(|slip|^2 + creep^2), and the step stays a minimisation.

    Args:
        contact: The contact that gives the normal forces.
        lagged: The nodes' positions at which those forces are taken.
        offsets: The obstacles' offsets at which those forces are taken.
        start: The nodes' positions from which slip is measured.
        shifts: How far the obstacles move during the step.
        step_s: The length of the step.
    """

    def __init__(
        self,
        contact: Contact,
        lagged: Array,
        offsets: Array,
        start: Array,
        shifts: Array,
        step_s: float,
    ) -> None:
        pairs = contact.pairs(lagged, offsets)
        coefficients = np.array([obstacle.friction for obstacle in contact.obstacles])
        forces = contact.forces(pairs, lagged)
        magnitudes = np.linalg.norm(forces, axis=1)
        bounds = coefficients[pairs.obstacle] * magnitudes
        active = bounds > 0
        pairs = pairs.select(active)
        normals = forces[active] / magnitudes[active, None]
        self.nodes = pairs.nodes
        self._weights = pairs.weights
        self._bounds = bounds[active]
        self._creep = CREEP_M_S * step_s
        self._to_tangent = np.eye(3) - normals[:, :, None] * normals[:, None]
        self._sticking_points = self._points(start) + shifts[pairs.obstacle]

    def energy(self, x: Array) -> float:
        """Return the friction's potential."""
        _, lengths = self._slips(x)
        return float(self._bounds @ lengths[:, 0])

    def gradient(self, x: Tensor) -> Tensor:
        """Return the potential's gradient, (N, 3), as a differentiable function of x."""
        weights = torch.from_numpy(self._weights)
        points = (weights[..., None] * x[torch.from_numpy(self.nodes)]).sum(1)
        displacements = points - torch.from_numpy(self._sticking_points)
        slips = (torch.from_numpy(self._to_tangent) * displacements[:, None]).sum(2)
        lengths = ((slips * slips).sum(1) + self._creep**2).sqrt()
        scale = torch.from_numpy(self._bounds) / lengths
        return _spread_to_nodes(self.nodes, weights, scale[:, None] * slips, x)

    def directions(self, x: Array) -> Array:
        """Return each contact's force over its bound, (P, 3)."""
        slips, lengths = self._slips(x)
        return slips / lengths

    def stiffness(self, x: Array, directions: Array) -> Array:
        """Return matrices like `Contact.stiffness`: the Hessians, if `directions` are x's own."""
        slips, lengths = self._slips(x)
        outer = directions[:, :, None] * (slips / lengths)[:, None]
        block = (self._to_tangent - (outer + outer.swapaxes(1, 2)) / 2) / lengths[..., None]
        scaled_weights = self._bounds[:, None] * self._weights
        return np.einsum("pa,pb,pij->paibj", scaled_weights, self._weights, block)

    def predict_directions(self, x: Array, move: Array, directions: Array) -> Array:
        """Return the directions after a move, to first order.

        Iterating on these as well as on x, as a primal-dual method does, stops Newton's steps from
        overshooting the sticking point.
        """
        slips, lengths = self._slips(x)
        next_slips, _ = self._slips(x + move)
        lengthening = ((next_slips - slips) * slips).sum(1, keepdims=True) / lengths
        predicted = (next_slips - directions * lengthening) / lengths
        return predicted / np.maximum(np.linalg.norm(predicted, axis=1, keepdims=True), 1.0)

    def _points(self, x: Array) -> Array:
        return np.einsum("pa,pai->pi", self._weights, x[self.nodes])

    def _slips(self, x: Array) -> tuple[Array, Array]:
        """Return the tangential slips, (P, 3), and their smoothed lengths, (P, 1)."""
        slips = np.einsum("pij,pj->pi", self._to_tangent, self._points(x) - self._sticking_points)
        return slips, np.sqrt(np.square(slips).sum(1, keepdims=True) + self._creep**2)


def as_blocks(matrices: Array) -> Array:
    """Convert matrices, (P, 3 nodes, 3, 3 nodes, 3), to the blocks that `BandLayout` assembles."""
    return matrices.transpose(1, 3, 2, 4, 0)[_A, _B]


def _slide_to_closest(
    pairs: Pairs, corners: Tensor, gaps: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gaps and the weights at the u that is best for these positions of the nodes."""
    if not pairs.weight_rates.any():  # Only the obstacle's point slides, as on the ground.
        tangential = np.linalg.pinv(pairs.anchor_rates) @ pairs.anchor_rates
        return (torch.from_numpy(np.eye(4) - tangential) * gaps[:, None]).sum(2), weights
    weight_rates = torch.from_numpy(pairs.weight_rates)
    rates = weight_rates @ corners @ _PAD - torch.from_numpy(pairs.anchor_rates)
    # Cramer's rule solves the normal equations, [a b; b d] u = -[first; second].
    a, b, _, d = (rates @ rates.mT).flatten(1).unbind(1)
    a = a + (a == 0)  # A parameter at its bound must not make them singular.
    d = d + (d == 0)
    first, second = (rates * gaps[:, None]).sum(2).unbind(1)
    numerators = torch.stack([b * second - d * first, b * first - a * second])
    u = (numerators / (a * d - b * b)).T[..., None]
    return gaps + (u * rates).sum(1), weights + (u * weight_rates).sum(1)


def _spread_to_nodes(nodes: Indices, weights: Tensor, forces: Tensor, like: Tensor) -> Tensor:
    """Sum forces at points within triangles into forces on the nodes, (N, 3)."""
    nodal = (weights[..., None] * forces[:, None]).reshape(-1, 3)
    return torch.zeros_like(like).index_add(0, torch.from_numpy(nodes.ravel()), nodal)
