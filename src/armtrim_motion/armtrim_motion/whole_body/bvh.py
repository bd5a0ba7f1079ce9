"""Reads a BVH file, and finds the positions of its skeleton's joints in every frame."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, open_text
from armtrim_motion.whole_body.clip import MAX_POINTS, MAX_VALUE, Clip, require_timing

MAX_BVH_BYTES = 256 * MEGABYTE
MAX_LINE = 1_000_000  # In characters.
MAX_POSITIONS = 20_000_000  # Frames times joints.
_CHANNELS = [f"{axis}{kind}" for kind in ("position", "rotation", "scale") for axis in "XYZ"]
_SPELLING = {name.lower(): name for name in _CHANNELS}
# One entry of the hierarchy, of which a line may hold several.
_ENTRY = re.compile(
    r"""
    [{}]
    | (?:root|joint)\s+[^{}]*
    | end\s*site[^{}]*
    | (?:offset|channels)\s(?:(?!channels|joint|end)[^{}])*
    | \S+
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass
class _Joint:
    """A joint or an end site. `channels` gives the column of each channel in a frame's line."""

    name: str
    parent: int  # The root has -1.
    offset: Array | None = None
    channels: dict[str, int] = field(default_factory=dict)


class _Lines:
    """The lines that are not blank or a comment. `number` is that of the last one read."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path = path
        self.number = 0
        self._remaining = enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1)

    def __iter__(self) -> Iterator[str]:
        for number, raw in self._remaining:
            if len(raw) > MAX_LINE:
                raise error_at(self.path, number, f"is past the limit of {MAX_LINE} characters")
            line = raw.strip(" \t\n\xa0\x1a")
            if line and not line.startswith(("#", "//")):
                self.number = number
                yield line.replace("\N{MINUS SIGN}", "-")

    def error(self, cause: str) -> InputError:
        """Return an error at the last line read."""
        return error_at(self.path, self.number, cause)

    def expect(self, pattern: str, expected: str) -> str:
        """Read a line that must match a pattern, and return the pattern's first group."""
        line = next(iter(self), "")
        match = re.fullmatch(pattern, line, re.IGNORECASE)
        if not match:
            raise self.error(f"expected {expected}, found '{line:.40}'")
        return match[1]

    def numbers(self, text: str, count: int) -> Array:
        """Parse exactly `count` numbers from a part of the last line read."""
        # Exporters that follow the locale write decimal commas.
        words = text.replace(",", ".").split()
        if len(words) != count:
            raise self.error(f"has {len(words)} numbers; expected {count}")
        try:
            values = np.array(words, float)
        except ValueError as error:
            raise self.error(f"is not a number: {str(error).partition(': ')[2]:.40}") from None
        if not (np.abs(values) <= MAX_VALUE).all():
            raise self.error(f"has a number that is not finite, or is beyond {MAX_VALUE:g}")
        return values


def read_bvh(path: Path) -> Clip:
    """Read a BVH file as the positions of its joints and end sites."""
    with open_text(path, MAX_BVH_BYTES) as file:
        lines = _Lines(path, file)
        lines.expect("(hierarchy)", "HIERARCHY, with which a BVH file starts")
        joints = _read_hierarchy(lines)
        frames = int(lines.expect(r"frames[\s:]*([0-9]{1,12})", "'Frames:' and a count"))
        (step_s,) = lines.numbers(lines.expect(r"frame\s*time[\s:]*(\S+)", "'Frame Time:'"), 1)
        require_timing(path, lines.number, frames, step_s)
        if frames * len(joints) > MAX_POSITIONS:
            raise lines.error(f"its frames times its joints are past the limit of {MAX_POSITIONS}")
        width = sum(len(joint.channels) for joint in joints)
        values, line_numbers = _read_frames(lines, frames, width)
    names = tuple(joint.name for joint in joints)
    time = step_s * np.arange(frames)
    return Clip(path, names, time, _forward_kinematics(joints, values), line_numbers, up="y")


def _entries(lines: _Lines) -> Iterator[str]:
    for line in lines:
        yield from _ENTRY.findall(line)


def _read_hierarchy(lines: _Lines) -> list[_Joint]:
    """Return the joints, parents first. An end site is a joint that is named after its parent."""
    joints: list[_Joint] = []
    stack: list[int] = []  # The joints whose braces are open.
    columns = 0
    expecting_brace = False
    for entry in _entries(lines):
        word = entry.split(maxsplit=1)[0]
        rest = entry.removeprefix(word).strip()
        keyword = word.lower()
        current = joints[stack[-1]] if stack else None
        if expecting_brace:
            if keyword != "{":
                raise lines.error(f"expected '{{', found '{entry:.40}'")
            stack.append(len(joints) - 1)
            expecting_brace = False
        elif keyword == "{":
            raise lines.error("has a stray '{'")
        elif keyword == "root":
            if joints:
                raise lines.error("has a second ROOT; export one skeleton to a file")
            joints.append(_Joint(rest, -1))
            expecting_brace = True
        elif current is None:
            if keyword == "motion" and joints:
                return joints
            raise lines.error(f"did not expect '{entry:.40}'")
        elif keyword in ("joint", "end", "endsite"):
            name = rest if keyword == "joint" else f"{current.name}_End"
            joints.append(_Joint(name, stack[-1]))
            expecting_brace = True
            if len(joints) > MAX_POINTS:
                raise lines.error(f"has more than the limit of {MAX_POINTS} joints")
        elif keyword == "offset" and current.offset is None:
            current.offset = lines.numbers(rest, 3)
        elif keyword == "channels" and not current.channels:
            for name in _channel_names(lines, rest.split()):
                current.channels[name] = columns
                columns += 1
        elif keyword == "}":
            if current.offset is None:
                raise lines.error(f"'{current.name:.60}' has no OFFSET")
            stack.pop()
        else:
            raise lines.error(
                f"did not expect '{entry:.40}' in '{current.name:.60}', which is not closed"
            )
    raise lines.error("ends before its MOTION")


def _channel_names(lines: _Lines, words: list[str]) -> list[str]:
    if not words or words[0] != str(len(words) - 1):
        raise lines.error("CHANNELS should have a count, and that many names")
    names = []
    for word in words[1:]:
        if word.lower() not in _SPELLING:
            raise lines.error(f"unknown channel '{word:.40}'; {suggestion(word, _CHANNELS)}")
        names.append(_SPELLING[word.lower()])
    if len(set(names)) < len(names):
        raise lines.error("names a channel twice")
    return names


def _read_frames(lines: _Lines, frames: int, width: int) -> tuple[Array, Array]:
    """Return the channels' values, (frames, width), and each frame's line number."""
    rows: list[Array] = []
    line_numbers = []
    for line in lines:
        if len(rows) == frames:
            raise lines.error(f"has more than the {frames} frames that it states")
        rows.append(lines.numbers(line, width))
        line_numbers.append(lines.number)
    if len(rows) < frames:
        raise lines.error(f"ends after {len(rows)} of the {frames} frames that it states")
    return np.array(rows), np.array(line_numbers)


def _forward_kinematics(joints: list[_Joint], values: Array) -> Array:
    """Return the joints' positions, (frames, joints, 3).

    Rotations are in degrees, each about an axis that those before it have turned. A position
    channel takes the place of the offset, as exporters mean it.
    """
    frames = len(values)
    positions = np.zeros((frames, len(joints), 3))
    # To save memory, a joint's axes are kept only until its last child is placed.
    axes: dict[int, Array] = {-1: np.eye(3)}
    last_child = {joint.parent: index for index, joint in enumerate(joints)}
    for index, joint in enumerate(joints):
        parent_axes = axes[joint.parent]
        own_axes = parent_axes
        translation = np.full((frames, 3), joint.offset)
        scale = np.ones((frames, 1, 3))
        for name, column in joint.channels.items():
            axis = "XYZ".index(name[0])
            if name.endswith("position"):
                translation[:, axis] = values[:, column]
            elif name.endswith("scale"):
                scale[:, 0, axis] = values[:, column]
            else:
                vectors = np.outer(np.radians(values[:, column]), np.eye(3)[axis])
                own_axes = own_axes @ Rotation.from_rotvec(vectors).as_matrix()
        positions[:, index] = (parent_axes @ translation[..., None])[..., 0]
        if joint.parent >= 0:
            positions[:, index] += positions[:, joint.parent]
        if index in last_child:
            axes[index] = own_axes * scale
        if last_child[joint.parent] == index:
            del axes[joint.parent]
    return positions
