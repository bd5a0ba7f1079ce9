"""Finds a robot's shoulders, elbows, knees and so on, from its shape: makers agree on no names.

The root link has x forward and z up, as ROS has it.
"""

import re
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.linalg import norm

from armtrim._arrays import Array
from armtrim._errors import suggestion
from armtrim._robot.profile_file import ProfileSource
from armtrim._robot.robot import Robot
from armtrim._robot.tree import WORLD
from armtrim_motion._body.mapping import ARM, LEG, SIDES, Mapping
from armtrim_motion._frames import body_frames
from armtrim_motion._geometry import read_shapes
from armtrim_motion._shapes import transformed, triangles_of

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
        self.robot, self._bodies = robot, robot._bodies
        frames = body_frames(robot, np.clip(0.0, robot._limits.lower, robot._limits.upper))
        self._frames = frames
        self._origins = {k: frames[k, :3, 3] for k in range(WORLD, len(robot._bodies))}
        self.links = {link.name: frames[link.body] @ link.placement for link in robot._links}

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
        places = [self.links[link.name][:3, 3] for link in self.robot._links if link.body in bodies]
        if apart := [place for place in places if norm(place - self._origins[start]) > _ASIDE_M]:
            return np.mean(apart, axis=0)
        mass, *moment = self._bodies[start].inertia[:4]
        return transformed(self._frames[start], np.array(moment) / (mass or 1.0))
