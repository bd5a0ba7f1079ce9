"""Which of a clip's points is which keypoint: by the usual names, or as a YAML file says."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
from numpy.linalg import norm
from pydantic import Field
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.robot.profile import Number, Section, Vector
from armtrim.robot.profile_file import ProfileSource, read_document
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim_motion.geometry.shapes import body_frames, transformed, triangles_of
from armtrim_motion.geometry.urdf import read_shapes
from armtrim_motion.whole_body.mocap import Clip

SIDES = ("left", "right")
# From the body outward. A limb needs its first three.
ARM, LEG = ("shoulder", "elbow", "wrist", "hand"), ("hip", "knee", "ankle", "toe")
LIMBS = [[f"{side}_{part}" for part in parts] for parts in (ARM, LEG) for side in SIDES]
KEYPOINTS = [name for limb in LIMBS for name in limb]
Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
UP_AXES = get_args(Axis)
# Skeletons name a joint after itself, or after the bone that starts there, so "shoulder" may be the
# collarbone and "leg" either half. The likeliest name comes first, and a point is taken only once.
_NAMES = {
    "elbow": "elbow forearm lowerarm lowarm radius",
    "shoulder": "upperarm uparm arm shldr humerus shoulder",
    "wrist": "wrist hand",
    "hand": "handmiddle1 middle1 middle01 mid1 fingers handindex1 index1 index hand handend",
    "knee": "knee lowerleg lowleg shin calf tibia leg",
    "hip": "upleg upperleg thigh femur leg hip",
    "ankle": "ankle foot",
    "toe": "toebase toe toe0 toes ball footindex bigtoe foot footend ankleend",
}


class Keypoint(Section):
    source: str | None = None
    link: str | None = None
    offset: Vector = (0.0, 0.0, 0.0)
    weight: Annotated[Number, Field(ge=0, le=10)] | None = None


class Mapping(Section):
    format: Literal[1] = 1
    up: Axis | None = None
    left_handed: bool = False
    floating: bool | None = None
    arm: Literal["left", "right"] = "right"
    reach: Annotated[Number, Field(ge=0.1, le=2)] = 1.0
    turn_deg: Vector | None = None
    keypoints: dict[str, Keypoint] = Field(default_factory=dict)


def read_mapping(path: Path | None) -> tuple[Mapping, ProfileSource]:
    if path is None:
        return Mapping(), ProfileSource(Path("the mapping"))
    mapping, source = read_document(path, Mapping, "mapping", "up: z")
    for name, keypoint in mapping.keypoints.items():
        if name not in KEYPOINTS:
            hint = suggestion(name, KEYPOINTS)
            raise source.error(["keypoints", name], f"unknown keypoint '{name}'; {hint}")
        if any(keypoint.offset) and not keypoint.link:
            raise source.error(["keypoints", name, "offset"], "an 'offset' needs a 'link'")
    return mapping, source


def sources_in(clip: Clip, mapping: Mapping, file: ProfileSource) -> dict[str, str]:
    """For each keypoint that the clip has, the name of its point."""
    found, lowered = {}, {name.lower(): name for name in clip.names}
    for name, keypoint in mapping.keypoints.items():
        if keypoint.source:
            if keypoint.source.lower() not in lowered:
                cause = f"'{keypoint.source}' is not in {clip.path.name}"
                hint = suggestion(keypoint.source, clip.names)
                raise file.error(["keypoints", name, "source"], f"{cause}; {hint}")
            found[name] = lowered[keypoint.source.lower()]
    # Every name may start with the rig's, such as "Bip01" or "Character1_".
    shared = len(list(takewhile(lambda row: len(set(row)) == 1, zip(*clip.names, strict=False))))
    plain = {_plain(name[cut:]): name for cut in (shared, 0) for name in clip.names[::-1]}
    for side in SIDES:
        for part, names in _NAMES.items():
            forms = [f for n in names.split() for s in (side, side[0]) for f in (s + n, n + s)]
            free = [plain[f] for f in forms if f in plain and plain[f] not in found.values()]
            if free:
                found.setdefault(f"{side}_{part}", free[0])
    return found


def lacking(clip: Clip, keypoint: str) -> InputError:
    hint = suggestion(keypoint, clip.names).replace("valid:", "it has")
    cause = f"has no point known as the {keypoint.replace('_', ' ')} ({hint:.300})"
    fix = f"keypoints: {{{keypoint}: {{source: NAME}}}}"
    return InputError(f"{clip.path}: {cause}; name it in a --mapping, as '{fix}'")


def _plain(name: str) -> str:
    """Without a namespace, as in "mixamorig:LeftArm", and without case or punctuation."""
    return re.sub(r"[^a-z0-9]", "", re.split(r"[:|]", name)[-1].lower())


# MERGED: A clip's keypoints with z up, and x the way that the person faces at first.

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
            raise error_at(clip.path, None, "does not show which way is up; say so, as in --up z")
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
            raise error_at(self._clip.path, None, cause)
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
                        raise error_at(self._clip.path, None, f"{cause}, so they are no bone")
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
            raise error_at(self._clip.path, None, f"{cause}; {fix}")


# MERGED: Finds a robot's shoulders, elbows, knees and so on, from its shape: makers agree on no names.
#
# The root link has x forward and z up, as ROS has it.

_GRIPPER = re.compile(r"finger|grip|thumb|jaw|knuckle|index", re.IGNORECASE)
_LEG = re.compile(r"leg|hip|knee|thigh", re.IGNORECASE)
_ASIDE_M = 0.02  # from the plane of symmetry, where a limb starts
_TIP_SHARE = 0.2  # of a limb's length: how far out a hand or a toe is marked


@dataclass(frozen=True, eq=False)
class Landmark:
    link: str
    place: Array  # (3,), in the root link's frame, with the joints at or nearest to zero


class Skeleton:
    """The robot with its joints at or nearest to zero, where a humanoid stands upright."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self._bodies = robot, robot.bodies
        frames = body_frames(robot, np.clip(0.0, robot.limits.lower, robot.limits.upper))
        self._frames = frames
        self._origins = {k: frames[k, :3, 3] for k in range(WORLD, len(robot.bodies))}
        self.links = {link.name: frames[link.body] @ link.placement for link in robot.links}

    def landmarks(self, mapping: Mapping, file: ProfileSource) -> dict[str, Landmark]:
        """By keypoint. A toe is level with its ankle."""
        found: dict[str, Landmark] = {}
        for (side, parts), chain in self._limbs(mapping.arm).items():
            marks = self._along(chain, parts is LEG)
            found |= {f"{side}_{part}": mark for part, mark in zip(parts, marks, strict=False)}
        for name, keypoint in mapping.keypoints.items():
            if keypoint.link and keypoint.link not in self.links:
                hint = suggestion(keypoint.link, self.links)
                raise file.error(
                    ["keypoints", name, "link"], f"unknown link '{keypoint.link}'; {hint}"
                )
            if keypoint.link:
                place = transformed(self.links[keypoint.link], np.array(keypoint.offset))
                found[name] = Landmark(keypoint.link, place)
        return found

    def sole_height(self) -> float:
        """That of its lowest point."""
        heights = [pose[2, 3] for pose in self.links.values()]
        for link, shapes in read_shapes(self.robot).items():
            for shape in (shape.moved(self.links[link]) for shape in shapes):
                ball = shape.kind == "sphere"
                low = (
                    shape.pose[2, 3] - shape.size[0] if ball else triangles_of(shape)[..., 2].min()
                )
                heights.append(low)
        return float(min(heights))

    def _limbs(self, only_arm: str) -> dict[tuple[str, tuple[str, ...]], list[int]]:
        """Limbs are the long chains that leave the middle, as many to the left as to the right."""
        bodies, origins = self._bodies, self._origins
        aside = {k: abs(origin[1]) > _ASIDE_M for k, origin in origins.items()}
        starts, middle = [], {WORLD}
        for index, body in enumerate(bodies):
            if body.parent in middle:
                starts.append(index) if aside[index] else middle.add(index)
        chains = [chain for chain in map(self._chain, starts) if len(chain) >= 4]
        chains.sort(key=self._length, reverse=True)
        sides = [[c for c in chains if sign * origins[c[0]][1] > 0][:2] for sign in (1, -1)]
        if not (count := min(map(len, sides))):
            return {(only_arm, ARM): self._chain(WORLD)[1:]}
        limbs: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        for side, found in zip(SIDES, sides, strict=True):
            found = sorted(found[:count], key=lambda chain: origins[chain[0]][2])
            named_leg = any(_LEG.search(bodies[k].joint) for k in found[0])
            kinds = (LEG, ARM) if count == 2 else (LEG if named_leg else ARM,)
            limbs |= {(side, kind): chain for kind, chain in zip(kinds, found, strict=True)}
        return limbs

    def _chain(self, start: int) -> list[int]:
        """From a body to the farthest tip, short of any gripper."""
        chains = {start: [start]}
        for index, body in enumerate(self._bodies):
            if body.parent in chains and (
                len(chains[body.parent]) < 4 or not _GRIPPER.search(body.joint)
            ):
                chains[index] = [*chains[body.parent], index]
        return max(chains.values(), key=lambda chain: (round(self._length(chain), 3), len(chain)))

    def _length(self, chain: list[int]) -> float:
        return float(norm(np.diff([self._origins[k] for k in chain], axis=0), axis=1).sum())

    def _along(self, chain: list[int], leg: bool) -> list[Landmark]:
        """The shoulder, elbow, wrist and hand, or their like in a leg, as far as it has them."""
        chain = [k for k in chain if not self._bodies[k].prismatic][:8]
        if len(chain) < 3:
            return []
        origins, shoulder, tip = self._origins, self._origins[chain[1]], self._carried(chain[-1])
        # The elbow is the joint that does most to the limb's length.
        elbow = max(chain[2:5], key=lambda k: min(self._lever(k, shoulder), self._lever(k, tip)))
        marks = [self._at(chain[1]), self._at(elbow)]
        parents = [body.parent for body in self._bodies]  # where they fork, fingers start
        forearm = chain[chain.index(elbow) + 1 :]
        beyond = list(takewhile(lambda k: parents.count(parents[k]) == 1, forearm))
        bends = [
            k
            for k in beyond
            if self._lever(k, origins[elbow]) > 0.5 * norm(origins[k] - origins[elbow]) > 0
        ]
        if not bends:
            return [*marks, Landmark(self._bodies[chain[-1]].link, tip)]
        wrist, last = origins[bends[0]], beyond[beyond.index(bends[0]) :][:3][-1]
        marks.append(self._at(bends[0]))
        way = np.eye(3)[0] if leg else self._carried(last) - wrist
        if norm(way) > _ASIDE_M:
            reach = _TIP_SHARE * (norm(wrist - origins[elbow]) + norm(origins[elbow] - shoulder))
            marks.append(Landmark(self._bodies[last].link, wrist + reach * way / norm(way)))
        return marks

    def _at(self, body: int) -> Landmark:
        return Landmark(self._bodies[body].link, self._origins[body])

    def _lever(self, body: int, point: Array) -> float:
        """How far a point is from a joint's axis."""
        axis = self._frames[body][:3, :3] @ self._bodies[body].axis
        return float(norm(np.cross(axis, point - self._origins[body])))

    def _carried(self, start: int) -> Array:
        """The middle of the links that a body carries; with none, its centre of mass."""
        bodies = {start}
        for index, body in enumerate(self._bodies):
            bodies |= {index} if body.parent in bodies else set()
        places = [self.links[link.name][:3, 3] for link in self.robot.links if link.body in bodies]
        if apart := [place for place in places if norm(place - self._origins[start]) > _ASIDE_M]:
            return np.mean(apart, axis=0)
        mass, *moment = self._bodies[start].inertia[:4]
        return transformed(self._frames[start], np.array(moment) / (mass or 1.0))
