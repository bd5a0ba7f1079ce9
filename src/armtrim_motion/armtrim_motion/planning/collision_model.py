"""An arm in a scene, whose spheres are the fast test and whose true shapes decide.

Fitted spheres stick out of their link. Where they are apart, so are the shapes inside them. Where
they overlap, coal measures the shapes themselves, so no verdict depends on the spheres' fit.

The compiled search and optimiser know only spheres. They are steered by allowances: the depth to
which two sets of spheres may overlap and still count as free. An allowance is only a guess, since
every motion is checked against the true shapes afterwards.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.limits import JointLimits
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import Description
from armtrim_motion.geometry.contact import Placed, gap, swallows, touch
from armtrim_motion.geometry.urdf import Pair, neighbours
from armtrim_motion.kernels.tables import Table
from armtrim_motion.planning.queries import SWEEP_TOLERANCE_M, SceneContact, SelfContact
from armtrim_motion.planning.scene import AttachedObject, Scene
from armtrim_motion.planning.sphere_model import SphereModel
from armtrim_motion.planning.tables import CLEARANCE_RANGE_M

# Pairs of links are classed by the fraction of random poses in which they overlap.
_PAIR_SAMPLES = 200
_OFTEN = 0.05
_MOSTLY = 0.5
_ALWAYS = 0.95
_SEAM_M = 2e-4  # links that are this near, pose after pose, meet at their joint

_STANDING_SLACK_M = 0.01  # an allowance goes this far beyond the depths that were found free
_END_SLACK_M = 0.004  # the same, for the depth at a motion's start or goal
_SAFETY_M = 0.002  # and it ends this far short of a depth at which the shapes touched
_RESTING_M = 1e-6  # a part that rests on a table may reach this far into it, by rounding
_GAPS_AT_ONCE = 2_000_000
_WORLD_FRAME = np.eye(4)


class NearestApproach(NamedTuple):
    """Where a motion comes nearest to an obstacle: its row, the gap, and the two names."""

    row: int
    distance_m: float
    link: str
    obstacle: str


class CollisionModel(SphereModel):
    """Says exactly whether an arm collides, at a pose or along a motion.

    The methods speak of an item by its `link` and `column`, as in `Tables.items`: a part, and
    either another part or one of the scene's objects.

    Attributes:
        has_fitted_spheres: Whether any part's spheres differ from its true shape.
    """

    def __init__(
        self,
        robot: Robot,
        srdf: Path | None = None,
        clearance_m: float = 0.0,
        limits: JointLimits | None = None,
    ) -> None:
        self._standing_allowances: dict[tuple[int, int], float] = {}
        super().__init__(robot, srdf, clearance_m, limits)
        self.enter(self.scene)

    def enter(self, scene: Scene) -> None:
        """Replace the scene. One that is refused changes nothing."""
        super().enter(scene)
        fitted = np.array([part.fitted for part in self.parts], bool)
        has_shapes = np.array([bool(shapes) for shapes in scene.objects.values()], bool)
        self.has_fitted_spheres = bool(fitted.any())
        # The items that true shapes decide. A map has none.
        self._by_shapes: Mask = np.hstack([fitted[:, None] | fitted, fitted[:, None] & has_shapes])
        self.tables.items["slowness"][:, : len(self.parts)] = self._slowness
        self._object_shapes = list(scene.objects.values())
        for item, allowance_m in self._standing_allowances.items():
            self.tables.items["allowance"][item] = allowance_m

    def detect_contact(self, pose: Array) -> SceneContact | SelfContact | None:
        """Return one of the contacts at a single pose, (n,), or None if there is none."""
        if not self.has_fitted_spheres:
            return super().detect_contact(pose)
        for link, column in self._touching_items(pose):
            if column < len(self.parts):
                return SelfContact(link, column)
            return SceneContact(link, column - len(self.parts))
        return None

    def are_free(self, position: Array) -> Mask:
        """Return which of the poses, (T, n), are free of collision."""
        if not self.has_fitted_spheres:
            return super().are_free(position)
        free = self.enclosed(position) < 0
        for first, gaps_m in self._gaps_in_batches(position, 0.0):
            for row in first + np.flatnonzero((gaps_m < 0).any(axis=(1, 2))):
                free[row] = free[row] and self.detect_contact(position[row]) is None
        return free

    def first_contact(self, position: Array) -> tuple[int, Array] | None:
        """Look for a contact along the straight segments between consecutive poses.

        Returns:
            The row at which the segment starts and a pose in contact, or None if all are free.
        """
        if not self.has_fitted_spheres:
            return super().first_contact(position)
        with self._allowances_restored() as allowances:
            allowances[self._by_shapes] = np.inf
            contact = super().first_contact(position)
        if contact is not None:
            position = np.vstack([position[: contact[0] + 1], contact[1]])
        return self._first_contact_of_shapes(position) or contact

    def nearest(self, position: Array, up_to_m: float) -> NearestApproach | None:
        """Find which of the poses, (T, n), is nearest to an obstacle, if any is within range."""
        names = list(self.scene.objects)
        nearest = None
        least_m = up_to_m
        for first, gaps_m in self._gaps_in_batches(position, up_to_m):
            in_range = gaps_m[..., len(self.parts) :] < up_to_m
            bounds_m = gaps_m[..., len(self.parts) :] + self._object_clearance_m
            candidates = np.argwhere(in_range)[np.argsort(bounds_m[in_range])]
            for row, link, owner in candidates.tolist():
                distance_m = bounds_m[row, link, owner]
                if distance_m >= least_m:
                    break
                column = len(self.parts) + owner
                if self._by_shapes[link, column]:
                    frames = self.frames(position[first + row][None])[0]
                    distance_m = gap(*self._placed(link, column, frames), up_to_m)
                if distance_m < least_m:
                    least_m = distance_m
                    link_name = self.parts[link].name
                    nearest = NearestApproach(first + row, distance_m, link_name, names[owner])
        return nearest

    @contextlib.contextmanager
    def allowing(self, poses: Array) -> Iterator[None]:
        """Temporarily let the spheres overlap as they do at these poses, which are truly free."""
        if not self.has_fitted_spheres:
            yield
            return
        with self._allowances_restored() as allowances:
            needed_m = _END_SLACK_M - self.item_gaps(poses, _END_SLACK_M).min(axis=0)
            allowances[self._by_shapes] = np.maximum(allowances, needed_m)[self._by_shapes]
            yield

    def tighten(self, pose: Array) -> None:
        """Reduce the allowances that hide a contact at this pose, until `allowing` ends."""
        if not self.has_fitted_spheres:
            return
        allowances = self.tables.items["allowance"]
        depths_m = -self.item_gaps(pose[None], 0.0)[0]
        for item in self._touching_items(pose):
            allowances[item] = np.clip(depths_m[item] - _SAFETY_M, 0.0, allowances[item])

    def _build_tables(self, held: tuple[AttachedObject, ...]) -> None:
        """Also find how fast each pair of parts can close, which is what sweeps rely on."""
        super()._build_tables(held)
        self._pair_levers = {}
        self._slowness = np.ones((len(self.parts), len(self.parts)))
        for link, other in self.tables.pairs.tolist():
            pair = (self.parts[link], self.parts[other])
            self._pair_levers[link, other] = self.tree.closing_levers(*pair)
            of_centres = self.tree.closing_levers(*pair, surfaces=False)
            fastest = (of_centres / np.maximum(self.joints["lever"], 1e-9)).max()
            self._slowness[link, other] = 1 / max(fastest, 1e-3)

    @contextlib.contextmanager
    def _allowances_restored(self) -> Iterator[Table]:
        """Give the allowances in force to be changed, and put them back afterwards."""
        allowances = self.tables.items["allowance"]
        original = allowances.copy()
        try:
            yield allowances
        finally:
            allowances[:] = original

    def _gaps_in_batches(self, position: Array, up_to_m: float) -> Iterator[tuple[int, Array]]:
        """Yield each batch's first row and `item_gaps`. Consecutive batches share one pose."""
        size = max(_GAPS_AT_ONCE // max(self._by_shapes.size, 1), 1)
        for first in range(0, max(len(position) - 1, 1), size):
            yield first, self.item_gaps(position[first : first + size + 1], up_to_m)

    def _placed(self, link: int, column: int, frames: Array) -> tuple[Placed, Placed]:
        """Return the two sides of an item, given the bodies' frames at one pose."""
        first = self.parts[link].placed(frames)
        if column < len(self.parts):
            return first, self.parts[column].placed(frames)
        return first, Placed(self._object_shapes[column - len(self.parts)], _WORLD_FRAME)

    def _true_gap(self, link: int, column: int, frames: Array) -> float:
        """Return a lower bound on an item's distance beyond its clearance, negative in contact."""
        owner = column - len(self.parts)
        clearance_m = float(self._object_clearance_m[owner]) if owner >= 0 else 0.0
        return gap(*self._placed(link, column, frames), clearance_m) - clearance_m + _RESTING_M

    def _touching_items(self, pose: Array) -> Iterator[tuple[int, int]]:
        """Yield the items that are in contact at one pose, from the arm's far end inward."""
        frames = self.frames(pose[None])[0]
        overlapping = np.argwhere(self.item_gaps(pose[None], 0.0)[0] < 0)
        for link, column in overlapping[::-1].tolist():
            first, second = self._placed(link, column, frames)
            if (
                not self._by_shapes[link, column]
                or self._true_gap(link, column, frames) < 0
                or swallows(first, second)
                or swallows(second, first)
            ):
                yield link, column

    def _first_contact_of_shapes(self, position: Array) -> tuple[int, Array] | None:
        """Do the work of `first_contact` for the items that true shapes decide."""
        # Split the segments, so that no item can close from out of range within one of them.
        travel_m = np.abs(np.diff(position, axis=0)) @ self.part_levers.max(axis=0)
        pieces = np.maximum(np.ceil(travel_m / CLEARANCE_RANGE_M), 1)
        ends = np.append(0.0, np.cumsum(pieces))
        steps = np.arange(max(ends[-1], 1) + 1)
        poses = resample(steps, ends, position)

        for first, gaps_m in self._gaps_in_batches(poses, CLEARANCE_RANGE_M):
            batch = poses[first : first + len(gaps_m)]
            earliest = None
            in_range = self._by_shapes & (gaps_m.min(axis=0) < CLEARANCE_RANGE_M)
            for link, column in np.argwhere(in_range).tolist():
                contact = self._advance(link, column, batch, gaps_m[: len(batch), link, column])
                if contact is not None:
                    earliest = contact
                    batch = batch[: contact[0] + 2]
            if earliest is not None:
                step, pose = earliest
                return int(np.searchsorted(ends, first + step, "right")) - 1, pose
        return None

    def _advance(
        self, link: int, column: int, poses: Array, sphere_gaps_m: Array
    ) -> tuple[int, Array] | None:
        """Find one item's first contact by conservative advancement.

        The segments that the spheres prove free are skipped. On the others, each measured gap
        proves as much of the motion as it takes the two sides to travel that far.
        """
        travel_m = np.abs(np.diff(poses, axis=0)) @ self._closing_levers(link, column)
        overlapping = np.minimum(sphere_gaps_m[:-1], sphere_gaps_m[1:]) < 0
        unproven = overlapping | (travel_m > sphere_gaps_m[:-1] + sphere_gaps_m[1:])
        along_m = np.append(0.0, np.cumsum(travel_m))
        free_until_m = 0.0
        for row in np.flatnonzero(unproven).tolist():
            free_until_m = max(free_until_m, along_m[row])
            while free_until_m <= along_m[row + 1]:
                fraction = (free_until_m - along_m[row]) / max(travel_m[row], 1e-12)
                pose = poses[row] + fraction * (poses[row + 1] - poses[row])
                gap_m = self._true_gap(link, column, self.frames(pose[None])[0])
                if gap_m < 0:
                    return row, pose
                free_until_m += max(gap_m, SWEEP_TOLERANCE_M)
        return None

    def _closing_levers(self, link: int, column: int) -> Array:
        """Return how far an item's two sides can close for each unit of a joint's travel, (n,)."""
        if column >= len(self.parts):
            return self.part_levers[link]
        return self._pair_levers[link, column]

    def _exclude_pairs(
        self, description: Description, candidates: set[str], enabled: set[Pair]
    ) -> None:
        """Find the pairs that cannot be checked, and the allowances of those that often overlap.

        Without an SRDF, a link may touch the one that it is jointed to. Any other pair is left out
        only if its true shapes touch so often that the arm could hardly move, and is then listed in
        `overlapping`. That needs one of the `candidates`, and a pair that is not `enabled`.
        """
        adjacent = neighbours(description, {part.name for part in self._own})
        lower, upper = self.box(self.robot.home[None])
        poses = np.random.default_rng(0).uniform(lower, upper, (_PAIR_SAMPLES, len(lower)))
        all_depths_m = -self.item_gaps(poses, 0.0)
        all_frames = self.frames(poses)
        for link, other in self.tables.pairs.tolist():
            first = self.parts[link]
            second = self.parts[other]
            pair = Pair((first.name, second.name))
            jointed = pair in adjacent and len(self.tree.between(first.body, second.body)) == 1
            if jointed and not self._has_srdf:
                self._may_touch.add(pair)
                continue
            depths_m = all_depths_m[:, link, other]
            touching = depths_m > 0
            if touching.mean() < _OFTEN:
                continue
            is_fitted = first.fitted or second.fitted
            if is_fitted:
                for row in np.flatnonzero(touching):
                    frames = all_frames[row]
                    touching[row] = touch(first.placed(frames), second.placed(frames), _SEAM_M)
            too_often = touching.mean() >= (_MOSTLY if jointed else _ALWAYS)
            if too_often and pair & candidates and pair not in enabled:
                self.overlapping.add(pair)
            elif is_fitted:
                self._standing_allowances[link, other] = _standing_allowance(depths_m, touching)
        self._may_touch |= self.overlapping


def _standing_allowance(depths_m: Array, touching: Mask) -> float:
    """Return a depth short of every sampled contact, unless that would bar many free poses."""
    if not touching.any():
        return float(depths_m.max()) + _STANDING_SLACK_M
    allowance_m = max(depths_m[touching].min() - _SAFETY_M, 0.0)
    free_depths_m = depths_m[~touching]
    if np.sum(free_depths_m > allowance_m) > _MOSTLY * len(free_depths_m):
        return float(np.quantile(free_depths_m, _ALWAYS)) + _SAFETY_M
    return float(allowance_m)
