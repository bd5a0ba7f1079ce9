"""Where things were when an image was taken: the last few seconds of joints, poses and tf."""

from bisect import bisect_left
from collections.abc import Callable, Mapping

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array

KEPT_S, MAX_GAP_S = 5.0, 0.25
_SAME_S, _MAX_SAMPLES, _MAX_FRAMES = 1e-6, 20_000, 2000


class UnknownError(Exception):
    """Something that an image needs has not come, or not yet."""


def between_poses(before: Array, after: Array, share: float) -> Array:
    return pin.SE3.Interpolate(pin.SE3(before), pin.SE3(after), share).homogeneous


class Timeline:
    """It interpolates, and never extrapolates."""

    def __init__(self, name: str, between: Callable[[Array, Array, float], Array]) -> None:
        self._name, self._between = name, between
        self._stamps: list[float] = []
        self._values: list[Array] = []

    @property
    def latest_s(self) -> float:
        return self._stamps[-1] if self._stamps else -np.inf

    def add(self, stamp: float, value: Array) -> None:
        stamps, values = self._stamps, self._values
        if stamp < self.latest_s - KEPT_S:  # the clock has started again
            del stamps[:], values[:]
        if stamp > self.latest_s:
            stamps.append(stamp)
            values.append(value)
            if stamps[0] < stamp - 2 * KEPT_S or len(stamps) > _MAX_SAMPLES:
                old = max(bisect_left(stamps, stamp - KEPT_S) - 1, len(stamps) - _MAX_SAMPLES // 2)
                del stamps[: max(old, 0)], values[: max(old, 0)]

    def at(self, stamp: float) -> Array:
        stamps, values = self._stamps, self._values
        if not stamps:
            raise UnknownError(f"nothing has come of {self._name}")
        after = bisect_left(stamps, stamp - _SAME_S)
        if after < len(stamps) and stamps[after] < stamp + _SAME_S:
            return values[after]
        if not 0 < after < len(stamps):
            away_s = stamp - stamps[-1]
            raise UnknownError(f"its stamp is {away_s:+.3g} s from the latest of {self._name}")
        gap_s, ends = stamps[after] - stamps[after - 1], (values[after - 1], values[after])
        if gap_s > MAX_GAP_S and not np.allclose(*ends, atol=1e-3):
            raise UnknownError(f"its stamp falls in a gap of {gap_s:.3g} s in {self._name}")
        return self._between(*ends, (stamp - stamps[after - 1]) / gap_s)


class Transforms:
    """A tf tree. tf2 itself comes only with a ROS installation, and a bag is read without one."""

    def __init__(self) -> None:
        self._edges: dict[str, tuple[str, Array | Timeline]] = {}

    def add(self, parent: str, child: str, pose: Array, stamp: float | None) -> None:
        """With no stamp it is static."""
        if child not in self._edges and len(self._edges) >= _MAX_FRAMES:
            return
        if stamp is None:
            self._edges[child] = parent, pose
            return
        above, poses = self._edges.get(child, ("", pose))
        if above != parent or not isinstance(poses, Timeline):
            poses = Timeline(f"the transform to '{child:.60}'", between_poses)
            self._edges[child] = parent, poses
        poses.add(stamp, pose)

    def climb(self, frame: str, stamp: float, until: Mapping[str, Array]) -> tuple[str, Array]:
        """The first frame above that is in `until`, or else the root; and the pose in it."""
        pose = np.eye(4)
        for _ in range(len(self._edges) + 1):
            if frame in until or frame not in self._edges:
                return frame, pose
            frame, edge = self._edges[frame]
            pose = (edge.at(stamp) if isinstance(edge, Timeline) else edge) @ pose
        raise UnknownError(f"the transforms above '{frame:.60}' form a loop")
