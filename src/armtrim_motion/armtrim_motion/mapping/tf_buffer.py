"""Where things were when an image was taken: the last few seconds of joints, poses and tf."""

from bisect import bisect_left
from collections.abc import Callable, Container

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array

HISTORY_S = 5.0
MAX_GAP_S = 0.25
_SAME_STAMP_S = 1e-6
_MAX_SAMPLES = 20_000
_MAX_FRAMES = 2000


class UnavailableError(Exception):
    """Something that an image needs has not arrived, or not yet."""


def interpolate_poses(before: Array, after: Array, fraction: float) -> Array:
    """Return the pose that is a fraction of the way along the screw motion between two poses."""
    return pin.SE3.Interpolate(pin.SE3(before), pin.SE3(after), fraction).homogeneous


class TimeBuffer:
    """The recent samples of a signal. It interpolates between them, and never extrapolates."""

    def __init__(self, name: str, interpolate: Callable[[Array, Array, float], Array]) -> None:
        self._name = name
        self._interpolate = interpolate
        self._stamps: list[float] = []
        self._values: list[Array] = []

    @property
    def latest_s(self) -> float | None:
        """The stamp of the newest sample, or None if there is none."""
        return self._stamps[-1] if self._stamps else None

    def add(self, stamp: float, value: Array) -> None:
        """Add a sample. One that is no newer than the last is ignored."""
        stamps = self._stamps
        if stamps and stamp < stamps[-1] - HISTORY_S:  # The clock has started again.
            self._drop_oldest(len(stamps))
        if stamps and stamp <= stamps[-1]:
            return
        stamps.append(stamp)
        self._values.append(value)
        # Samples are dropped many at a time, since each drop moves the whole list.
        if stamps[0] < stamp - 2 * HISTORY_S or len(stamps) > _MAX_SAMPLES:
            too_old = bisect_left(stamps, stamp - HISTORY_S) - 1
            too_many = len(stamps) - _MAX_SAMPLES // 2
            self._drop_oldest(max(too_old, too_many, 0))

    def at(self, stamp: float) -> Array:
        """Return the value at a stamp.

        Raises:
            UnavailableError: If the stamp is outside the samples, or the value moved in a long gap.
        """
        stamps = self._stamps
        if not stamps:
            raise UnavailableError(f"nothing has come of {self._name}")
        index = bisect_left(stamps, stamp - _SAME_STAMP_S)
        if index < len(stamps) and stamps[index] < stamp + _SAME_STAMP_S:
            return self._values[index]
        if not 0 < index < len(stamps):
            away_s = stamp - stamps[-1]
            raise UnavailableError(f"its stamp is {away_s:+.3g} s from the latest of {self._name}")
        before = self._values[index - 1]
        after = self._values[index]
        gap_s = stamps[index] - stamps[index - 1]
        if gap_s > MAX_GAP_S and not np.allclose(before, after, atol=1e-3):
            raise UnavailableError(f"its stamp falls in a gap of {gap_s:.3g} s in {self._name}")
        return self._interpolate(before, after, (stamp - stamps[index - 1]) / gap_s)

    def _drop_oldest(self, count: int) -> None:
        del self._stamps[:count]
        del self._values[:count]


class TransformTree:
    """A tf tree. tf2 itself comes only with a ROS installation, and a bag is read without one."""

    def __init__(self) -> None:
        # For each child frame, its parent and its pose in that parent.
        self._edges: dict[str, tuple[str, Array | TimeBuffer]] = {}

    def add(self, parent: str, child: str, pose: Array, stamp: float | None) -> None:
        """Add the pose of a child frame in its parent. Without a stamp, it is static."""
        if child not in self._edges and len(self._edges) >= _MAX_FRAMES:
            return
        if stamp is None:
            self._edges[child] = (parent, pose)
            return
        old_parent, poses = self._edges.get(child, (None, None))
        if old_parent != parent or not isinstance(poses, TimeBuffer):
            poses = TimeBuffer(f"the transform to '{child:.60}'", interpolate_poses)
            self._edges[child] = (parent, poses)
        poses.add(stamp, pose)

    def pose_in_ancestor(
        self, frame: str, stamp: float, stop_at: Container[str] = ()
    ) -> tuple[str, Array]:
        """Return a frame's first ancestor in `stop_at`, or else the root, and its pose in that."""
        pose = np.eye(4)
        for _ in range(len(self._edges) + 1):
            if frame in stop_at or frame not in self._edges:
                return frame, pose
            frame, edge = self._edges[frame]
            in_parent = edge.at(stamp) if isinstance(edge, TimeBuffer) else edge
            pose = in_parent @ pose
        raise UnavailableError(f"the transforms above '{frame:.60}' form a loop")
