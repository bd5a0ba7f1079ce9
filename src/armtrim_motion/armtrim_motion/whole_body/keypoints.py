"""The keypoints of a body, and where each one is in a clip and on a robot.

In a clip they are found by the usual names. On a robot they are found by shape, since makers agree
on no names. A mapping file can override either.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
from numpy.linalg import norm
from pydantic import Field

from armtrim.arrays import Array
from armtrim.errors import suggestion
from armtrim.robot.profile import Number, Section, Vector
from armtrim.robot.profile_file import ProfileSource, read_document
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim_motion.geometry.shapes import body_frames, transformed, triangles_of
from armtrim_motion.geometry.urdf import read_shapes
from armtrim_motion.whole_body.clip import Clip

SIDES = ("left", "right")
# A limb's parts, from the trunk outward. It needs the first three.
ARM = ("shoulder", "elbow", "wrist", "hand")
LEG = ("hip", "knee", "ankle", "toe")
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
_GRIPPER_JOINT = re.compile(r"finger|grip|thumb|jaw|knuckle|index", re.IGNORECASE)
_LEG_JOINT = re.compile(r"leg|hip|knee|thigh", re.IGNORECASE)
_MIN_OFFSET_M = 0.02  # Less than this from the plane of symmetry, or from a joint, is no offset.
_END_FRACTION = (
    0.2  # Of a limb's length: how far beyond the wrist or ankle a hand or toe is marked.
)


class Keypoint(Section):
    """What a mapping says of one keypoint: its point in the clip, and its place on the robot."""

    source: str | None = None
    link: str | None = None
    offset: Vector = (0.0, 0.0, 0.0)
    weight: Annotated[Number, Field(ge=0, le=10)] | None = None


class Mapping(Section):
    """The mapping file, which overrides what is found by name and by shape."""

    format: Literal[1] = 1
    up: Axis | None = None
    left_handed: bool = False
    floating: bool | None = None
    arm: Literal["left", "right"] = "right"
    reach: Annotated[Number, Field(ge=0.1, le=2)] = 1.0
    turn_deg: Vector | None = None
    keypoints: dict[str, Keypoint] = Field(default_factory=dict)


def read_mapping(path: Path | None) -> tuple[Mapping, ProfileSource]:
    """Return a mapping, and its source for later errors. Without a path, it is the default one."""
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


def find_sources(clip: Clip, mapping: Mapping, file: ProfileSource) -> dict[str, str]:
    """Return the name of the clip's point for each keypoint that the clip has."""
    sources = {}
    by_lower_case = {name.lower(): name for name in clip.names}
    for name, keypoint in mapping.keypoints.items():
        if not keypoint.source:
            continue
        if keypoint.source.lower() not in by_lower_case:
            cause = f"'{keypoint.source}' is not in {clip.path.name}"
            hint = suggestion(keypoint.source, clip.names)
            raise file.error(["keypoints", name, "source"], f"{cause}; {hint}")
        sources[name] = by_lower_case[keypoint.source.lower()]

    # Every name may start with the rig's, such as "Bip01" or "Character1_". Where names simplify
    # alike, a whole name wins over a shortened one, and an earlier name over a later one.
    prefix = _common_prefix(clip.names)
    by_simple_name: dict[str, str] = {}
    for name in clip.names:
        by_simple_name.setdefault(_simplify(name), name)
    for name in clip.names:
        by_simple_name.setdefault(_simplify(name.removeprefix(prefix)), name)

    for side in SIDES:
        for part in _NAMES:
            for spelling in _spellings(side, part):
                point = by_simple_name.get(spelling)
                if point is not None and point not in sources.values():
                    sources.setdefault(f"{side}_{part}", point)
                    break
    return sources


def _common_prefix(names: tuple[str, ...]) -> str:
    for length, letters in enumerate(zip(*names, strict=False)):
        if len(set(letters)) > 1:
            return names[0][:length]
    return min(names, key=len)


def _spellings(side: str, part: str) -> list[str]:
    """Return the simplified names that a keypoint may have, the likeliest first."""
    spellings = []
    for name in _NAMES[part].split():
        spellings += [side + name, name + side, side[0] + name, name + side[0]]
    return spellings


def _simplify(name: str) -> str:
    """Remove a namespace, as in "mixamorig:LeftArm", and all case and punctuation."""
    return re.sub(r"[^a-z0-9]", "", re.split(r"[:|]", name)[-1].lower())


@dataclass(frozen=True, eq=False)
class Landmark:
    """A keypoint on a robot: its link, and its place, (3,), in the pose of the `Skeleton`."""

    link: str
    place: Array


class Skeleton:
    """A robot with its joints at or nearest to zero, where a humanoid stands upright.

    Everything is in the frame of the root link, which has x forward and z up, as is usual in ROS.
    A chain is a list of indices into the robot's bodies, from the trunk outward.

    Attributes:
        links: The pose, (4, 4), of each link by name.
    """

    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self._bodies = robot.bodies
        self._frames = body_frames(robot, np.clip(0.0, robot.limits.lower, robot.limits.upper))
        self._origins = self._frames[:, :3, 3]
        self.links = {link.name: self._frames[link.body] @ link.placement for link in robot.links}

    def landmarks(self, mapping: Mapping, file: ProfileSource) -> dict[str, Landmark]:
        """Return the robot's landmarks by keypoint. A toe is level with its ankle."""
        landmarks: dict[str, Landmark] = {}
        for side, parts, chain in self._find_limbs(mapping.arm):
            found = self._limb_landmarks(chain, is_leg=parts == LEG)
            for part, landmark in zip(parts, found, strict=False):
                landmarks[f"{side}_{part}"] = landmark
        for name, keypoint in mapping.keypoints.items():
            if not keypoint.link:
                continue
            if keypoint.link not in self.links:
                cause = f"unknown link '{keypoint.link}'; {suggestion(keypoint.link, self.links)}"
                raise file.error(["keypoints", name, "link"], cause)
            place = transformed(self.links[keypoint.link], np.array(keypoint.offset))
            landmarks[name] = Landmark(keypoint.link, place)
        return landmarks

    def sole_height(self) -> float:
        """Return the height of the robot's lowest point."""
        heights = [pose[2, 3] for pose in self.links.values()]
        for link, shapes in read_shapes(self.robot).items():
            for shape in shapes:
                placed = shape.moved(self.links[link])
                if placed.kind == "sphere":
                    heights.append(placed.pose[2, 3] - placed.size[0])
                else:
                    heights.append(triangles_of(placed)[..., 2].min())
        return float(min(heights))

    def _find_limbs(self, single_arm_side: str) -> list[tuple[str, tuple[str, ...], list[int]]]:
        """Return the side, the parts and the chain of each limb.

        Limbs are the long chains that leave the trunk, as many to the left as to the right. A robot
        without such a pair is one arm.
        """
        chains = [self._longest_chain(start) for start in self._branches_off_trunk()]
        chains = [chain for chain in chains if len(chain) >= 4]
        chains.sort(key=self._length, reverse=True)
        left = [chain for chain in chains if self._origins[chain[0]][1] > 0]
        right = [chain for chain in chains if self._origins[chain[0]][1] < 0]
        count = min(len(left), len(right), 2)
        if count == 0:
            return [(single_arm_side, ARM, self._longest_chain(WORLD)[1:])]

        limbs: list[tuple[str, tuple[str, ...], list[int]]] = []
        for side, candidates in zip(SIDES, (left, right), strict=True):
            if count == 2:
                leg, arm = sorted(candidates[:2], key=lambda chain: self._origins[chain[0]][2])
                limbs += [(side, LEG, leg), (side, ARM, arm)]
            else:
                chain = candidates[0]
                is_leg = any(_LEG_JOINT.search(self._bodies[body].joint) for body in chain)
                limbs.append((side, LEG if is_leg else ARM, chain))
        return limbs

    def _branches_off_trunk(self) -> list[int]:
        """Return the first bodies that lie to one side of the plane of symmetry."""
        trunk = {WORLD}
        branches = []
        for index, body in enumerate(self._bodies):
            if body.parent not in trunk:
                continue
            if abs(self._origins[index][1]) > _MIN_OFFSET_M:
                branches.append(index)
            else:
                trunk.add(index)
        return branches

    def _longest_chain(self, start: int) -> list[int]:
        """Return the chain from a body to its farthest end, short of any gripper."""
        chains = {start: [start]}
        for index, body in enumerate(self._bodies):
            if body.parent not in chains:
                continue
            if len(chains[body.parent]) < 4 or not _GRIPPER_JOINT.search(body.joint):
                chains[index] = [*chains[body.parent], index]
        return max(chains.values(), key=lambda chain: (round(self._length(chain), 3), len(chain)))

    def _length(self, chain: list[int]) -> float:
        return float(norm(np.diff(self._origins[chain], axis=0), axis=1).sum())

    def _limb_landmarks(self, chain: list[int], is_leg: bool) -> list[Landmark]:
        """Return those that a limb has of shoulder, elbow, wrist and hand, or the leg's like."""
        chain = [body for body in chain if not self._bodies[body].prismatic][:8]
        if len(chain) < 3:
            return []
        shoulder = self._origins[chain[1]]
        end = self._centre_of_load(chain[-1])

        # The elbow is the joint that does most to the limb's length.
        elbow_body = max(
            chain[2:5], key=lambda body: min(self._lever(body, shoulder), self._lever(body, end))
        )
        elbow = self._origins[elbow_body]
        landmarks = [self._landmark_at(chain[1]), self._landmark_at(elbow_body)]

        wrist_bodies = self._wrist_bodies(chain, elbow_body)
        if not wrist_bodies:
            return [*landmarks, Landmark(self._bodies[chain[-1]].link, end)]
        landmarks.append(self._landmark_at(wrist_bodies[0]))

        wrist = self._origins[wrist_bodies[0]]
        hand_body = wrist_bodies[-1]
        direction = np.array([1.0, 0, 0]) if is_leg else self._centre_of_load(hand_body) - wrist
        if norm(direction) > _MIN_OFFSET_M:
            length = _END_FRACTION * (norm(wrist - elbow) + norm(elbow - shoulder))
            hand = wrist + length * direction / norm(direction)
            landmarks.append(Landmark(self._bodies[hand_body].link, hand))
        return landmarks

    def _wrist_bodies(self, chain: list[int], elbow_body: int) -> list[int]:
        """Return up to three bodies, from the first joint beyond the elbow that bends the limb."""
        elbow = self._origins[elbow_body]
        parents = [body.parent for body in self._bodies]
        wrist: list[int] = []
        for body in chain[chain.index(elbow_body) + 1 :]:
            if parents.count(parents[body]) > 1:  # Where the tree forks, the fingers start.
                break
            distance = norm(self._origins[body] - elbow)
            bends = distance > 0 and self._lever(body, elbow) > 0.5 * distance
            if wrist or bends:
                wrist.append(body)
        return wrist[:3]

    def _landmark_at(self, body: int) -> Landmark:
        return Landmark(self._bodies[body].link, self._origins[body])

    def _lever(self, body: int, point: Array) -> float:
        """Return how far a point is from the axis of a body's joint."""
        axis = self._frames[body][:3, :3] @ self._bodies[body].axis
        return float(norm(np.cross(axis, point - self._origins[body])))

    def _centre_of_load(self, start: int) -> Array:
        """Return the mean origin of the links that a body carries, or else its centre of mass."""
        carried = {start}
        for index, body in enumerate(self._bodies):
            if body.parent in carried:
                carried.add(index)
        origins = [
            self.links[link.name][:3, 3] for link in self.robot.links if link.body in carried
        ]
        apart = [
            origin for origin in origins if norm(origin - self._origins[start]) > _MIN_OFFSET_M
        ]
        if apart:
            return np.mean(apart, axis=0)
        inertia = self._bodies[start].inertia
        mass = inertia[0] or 1.0
        return transformed(self._frames[start], inertia[1:4] / mass)
