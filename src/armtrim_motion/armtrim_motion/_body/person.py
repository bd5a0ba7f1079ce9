"""A clip's keypoints with z up, and x the way that the person faces at first."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.linalg import norm
from scipy.spatial.transform import Rotation

from armtrim._arrays import Array
from armtrim._errors import InputError, located
from armtrim_motion._body.clip import Clip
from armtrim_motion._body.mapping import LEG, LIMBS, SIDES, Mapping

_UPRIGHT = 0.75  # the cosine by which the mean spine must single out an axis
_BACKWARD = -0.3  # that of feet, or of the bend of knees, with the way that the hips face
_LEAP = 10.0  # a first step this many times the next ones is no motion


def unit(vectors: Array) -> Array:
    return vectors / np.maximum(norm(vectors, axis=-1, keepdims=True), 1e-12)


class Person:
    """A keypoint that is not `needed` is left out if its point was lost for long."""

    def __init__(
        self, clip: Clip, sources: dict[str, str], needed: set[str], mapping: Mapping
    ) -> None:
        self._clip, self.notes, self.step_s = clip, list[str](), clip.even_time[1]
        self.tracks: dict[str, Array] = {}
        for keypoint, name in sources.items():
            try:
                self.tracks[keypoint] = clip.track(name)
            except InputError:
                if keypoint in needed:
                    raise
                self.notes.append(f"'{name}' has long gaps, so it is not used.")
        self._require_bones(sources)
        self._drop_rest_pose()
        up = mapping.up or self._spine_axis() or clip.up
        if up is None:
            raise located(clip.path, None, "does not show which way is up; say so, as in --up z")
        self.notes.append(f"Up is the clip's {up} axis.")
        if (seen := self._spine_axis()) and seen != up:
            self.notes.append(f"The spine points along {seen}, though: is the person lying down?")
        z = np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
        x = np.roll(np.abs(z), 1)
        axes = np.array([x, np.cross(z, x) * (-1 if mapping.left_handed else 1), z])
        self.tracks = {name: track @ axes.T for name, track in self.tracks.items()}
        ahead = self.pelvis()[0].apply([1, 0, 0])
        turn = Rotation.from_rotvec([0, 0, -np.arctan2(ahead[1], ahead[0])])
        self.tracks = {name: turn.apply(track) for name, track in self.tracks.items()}
        self._require_right_handed(mapping.left_handed)

    def spine(self) -> Array:
        """(T, 3): from between the hips to between the shoulders. Without those, straight up."""
        hips, shoulders = self._both("hip"), self._both("shoulder")
        if hips is None or shoulders is None:
            return np.tile([0.0, 0.0, 1.0], (len(self._clip.even_time), 1))
        return unit(shoulders.sum(axis=0) - hips.sum(axis=0))

    def pelvis(self, smooth: Callable[[Array], Array] = lambda track: track) -> Rotation:
        return self._frame("hip", "shoulder", smooth)

    def chest(self) -> Rotation:
        return self._frame("shoulder", "hip", lambda track: track)

    def _frame(self, part: str, other: str, smooth: Callable[[Array], Array]) -> Rotation:
        """Its y axis joins the right `part` to the left, and its z axis is about the spine."""
        ends = self._both(part) if self._both(part) is not None else self._both(other)
        spine = smooth(self.spine())
        y = unit(smooth(ends[0] - ends[1])) if ends is not None else np.roll(spine, -1, axis=1)
        x = unit(np.cross(y, spine))
        for row in np.flatnonzero(norm(x, axis=1) < 0.5):
            cause = f"the {part}s coincide, or lie along the spine, at {row * self.step_s:.2f} s"
            raise located(self._clip.path, None, cause)
        return Rotation.from_matrix(np.stack([x, y, np.cross(x, y)], axis=2))

    def _both(self, part: str) -> Array | None:
        names = [f"{side}_{part}" for side in SIDES]
        return np.array([self.tracks[n] for n in names]) if set(names) <= set(self.tracks) else None

    def _require_bones(self, sources: dict[str, str]) -> None:
        for limb in LIMBS:
            for start, end in pairwise(limb):
                if {start, end} <= set(self.tracks):
                    if np.median(norm(self.tracks[end] - self.tracks[start], axis=1)) > 1e-9:
                        continue
                    if end != limb[-1]:
                        cause = f"'{sources[start]}' and '{sources[end]}' are at the same place"
                        raise located(self._clip.path, None, f"{cause}, so they are no bone")
                    del self.tracks[end]

    def _drop_rest_pose(self) -> None:
        """Converters put the skeleton's rest pose in front of the motion."""
        start = np.array([track[:6] for track in self.tracks.values()])
        steps = norm(np.diff(start, axis=1), axis=2).max(axis=0)
        size = np.ptp(start[:, 1], axis=0).max()
        if len(steps) > 1 and steps[0] > max(_LEAP * steps[1:].max(), size / 10):
            self.notes.append("The first frame is a rest pose, so the second takes its place.")
            for track in self.tracks.values():
                track[0] = track[1]

    def _spine_axis(self) -> str | None:
        if self._both("hip") is not None and self._both("shoulder") is not None:
            mean = self.spine().mean(axis=0)
            if abs(mean[axis := int(np.abs(mean).argmax())]) > _UPRIGHT:
                return "-" * int(mean[axis] < 0) + "xyz"[axis]
        return None

    def _require_right_handed(self, stated: bool) -> None:
        """In left-handed axes, the feet point behind and the knees bend backward."""
        hips, knees, ankles, toes = map(self._both, LEG)
        if hips is None or knees is None or ankles is None:
            return
        ways = unit(knees - hips) - unit(ankles - knees) if toes is None else unit(toes - ankles)
        if np.mean(np.sum(ways * self.pelvis().apply([1, 0, 0]), axis=2)) < _BACKWARD:
            cause = "the legs point backward: left and right are swapped, or the axes are mirrored"
            fix = f"a --mapping can say 'left_handed: {str(not stated).lower()}'"
            raise located(self._clip.path, None, f"{cause}; {fix}")
