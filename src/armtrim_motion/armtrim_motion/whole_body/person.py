"""The person in a clip, in standard axes."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.linalg import norm
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim_motion.whole_body.clip import Clip
from armtrim_motion.whole_body.keypoints import LEG, LIMBS, Mapping

_UPRIGHT_COSINE = 0.75  # By this much, the mean spine must single out an axis.
# Below this cosine between the hips' heading and the feet, or the knees' bend, legs point backward.
_BACKWARD_COSINE = -0.3
_REST_POSE_JUMP = 10.0  # A first step this many times as long as the next ones is not a motion.


def unit(vectors: Array) -> Array:
    """Normalise vectors along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(norm(vectors, axis=-1, keepdims=True), 1e-12)


class Person:
    """A clip's keypoints, with z up and x the way that the person faces at first.

    A keypoint that is not `needed` is left out if its point was lost for long.

    Attributes:
        tracks: Each keypoint's positions, (T, 3), in the clip's unit.
        step_s: The time between frames.
        notes: What was assumed or left out, for the user.
    """

    def __init__(
        self, clip: Clip, sources: dict[str, str], needed: set[str], mapping: Mapping
    ) -> None:
        self._clip = clip
        self.step_s = clip.even_time[1]
        self.notes: list[str] = []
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
        self._stand_upright(mapping)
        self._face_forward()
        self._require_right_handed(mapping.left_handed)

    def spine(self) -> Array:
        """Return the direction, (T, 3), from the hips to the shoulders. Without those, it is up."""
        hips = self._both_sides("hip")
        shoulders = self._both_sides("shoulder")
        if hips is None or shoulders is None:
            return np.tile([0.0, 0.0, 1.0], (len(self._clip.even_time), 1))
        return unit(shoulders.sum(axis=0) - hips.sum(axis=0))

    def pelvis(self, smooth: Callable[[Array], Array] = lambda track: track) -> Rotation:
        """Return the pelvis's orientation in each frame, from directions that `smooth` filters."""
        return self._orientation("hip", "shoulder", smooth)

    def chest(self) -> Rotation:
        """Return the chest's orientation in each frame."""
        return self._orientation("shoulder", "hip", lambda track: track)

    def _orientation(self, part: str, fallback: str, smooth: Callable[[Array], Array]) -> Rotation:
        """Return the frame whose y joins the right `part` to the left, with z about the spine."""
        ends = self._both_sides(part)
        if ends is None:
            ends = self._both_sides(fallback)
        spine = smooth(self.spine())
        if ends is None:
            y = np.tile([0.0, 1.0, 0.0], (len(spine), 1))
        else:
            y = unit(smooth(ends[0] - ends[1]))
        x = unit(np.cross(y, spine))
        degenerate = np.flatnonzero(norm(x, axis=1) < 0.5)
        if len(degenerate):
            time_s = degenerate[0] * self.step_s
            cause = f"the {part}s coincide, or lie along the spine, at {time_s:.2f} s"
            raise error_at(self._clip.path, None, cause)
        return Rotation.from_matrix(np.stack([x, y, np.cross(x, y)], axis=2))

    def _both_sides(self, part: str) -> Array | None:
        """Return the left and the right track, (2, T, 3), or None if either is missing."""
        left = self.tracks.get(f"left_{part}")
        right = self.tracks.get(f"right_{part}")
        if left is None or right is None:
            return None
        return np.array([left, right])

    def _require_bones(self, sources: dict[str, str]) -> None:
        """Refuse a bone with no length. A hand or a toe with none is only left out."""
        for limb in LIMBS:
            for start, end in pairwise(limb):
                if start not in self.tracks or end not in self.tracks:
                    continue
                if np.median(norm(self.tracks[end] - self.tracks[start], axis=1)) > 1e-9:
                    continue
                if end != limb[-1]:
                    cause = f"'{sources[start]}' and '{sources[end]}' are at the same place"
                    raise error_at(self._clip.path, None, f"{cause}, so they are no bone")
                del self.tracks[end]

    def _drop_rest_pose(self) -> None:
        """Replace the rest pose that some converters put in front of the motion."""
        start = np.array([track[:6] for track in self.tracks.values()])
        steps = norm(np.diff(start, axis=1), axis=2).max(axis=0)
        size = np.ptp(start[:, 1], axis=0).max()
        if len(steps) > 1 and steps[0] > max(_REST_POSE_JUMP * steps[1:].max(), size / 10):
            self.notes.append("The first frame is a rest pose, so the second takes its place.")
            for track in self.tracks.values():
                track[0] = track[1]

    def _stand_upright(self, mapping: Mapping) -> None:
        """Change to right-handed axes with z up."""
        spine_axis = self._spine_axis()
        up = mapping.up or spine_axis or self._clip.up
        if up is None:
            cause = "does not show which way is up; say so, as in --up z"
            raise error_at(self._clip.path, None, cause)
        self.notes.append(f"Up is the clip's {up} axis.")
        if spine_axis is not None and spine_axis != up:
            self.notes.append(
                f"The spine points along {spine_axis}, though: is the person lying down?"
            )
        index = "xyz".index(up[-1])
        x = np.eye(3)[(index + 1) % 3]
        z = -np.eye(3)[index] if up.startswith("-") else np.eye(3)[index]
        y = -np.cross(z, x) if mapping.left_handed else np.cross(z, x)
        axes = np.array([x, y, z])
        self.tracks = {name: track @ axes.T for name, track in self.tracks.items()}

    def _face_forward(self) -> None:
        """Turn about z, so that the pelvis faces along x in the first frame."""
        heading = self.pelvis()[0].apply([1, 0, 0])
        rotation = Rotation.from_rotvec([0, 0, -np.arctan2(heading[1], heading[0])])
        self.tracks = {name: rotation.apply(track) for name, track in self.tracks.items()}

    def _spine_axis(self) -> str | None:
        """Return the axis along which the spine clearly points on average, such as "-y"."""
        if self._both_sides("hip") is None or self._both_sides("shoulder") is None:
            return None
        mean = self.spine().mean(axis=0)
        index = int(np.abs(mean).argmax())
        if abs(mean[index]) <= _UPRIGHT_COSINE:
            return None
        sign = "-" if mean[index] < 0 else ""
        return sign + "xyz"[index]

    def _require_right_handed(self, stated_left_handed: bool) -> None:
        """Refuse mirrored axes, in which the feet point behind and the knees bend backward."""
        hips, knees, ankles, toes = (self._both_sides(part) for part in LEG)
        if hips is None or knees is None or ankles is None:
            return
        forward = unit(knees - hips) - unit(ankles - knees) if toes is None else unit(toes - ankles)
        heading = self.pelvis().apply([1, 0, 0])
        if np.mean(np.sum(forward * heading, axis=2)) < _BACKWARD_COSINE:
            cause = "the legs point backward: left and right are swapped, or the axes are mirrored"
            value = "false" if stated_left_handed else "true"
            fix = f"a --mapping can say 'left_handed: {value}'"
            raise error_at(self._clip.path, None, f"{cause}; {fix}")
