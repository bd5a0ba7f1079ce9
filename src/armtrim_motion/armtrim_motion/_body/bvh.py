"""Reads a BVH file, and places its skeleton's joints in every frame."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim._arrays import Array
from armtrim._errors import InputError, located, suggestion
from armtrim._files import MEGABYTE, open_text
from armtrim_motion._body.clip import MAX_POINTS, MAX_VALUE, Clip, require_timing

MAX_BVH_BYTES = 256 * MEGABYTE
MAX_LINE = 1_000_000  # characters
MAX_PLACES = 20_000_000  # frames times joints
_CHANNELS = [f"{axis}{kind}" for kind in ("position", "rotation", "scale") for axis in "XYZ"]
_SPELLING = {name.lower(): name for name in _CHANNELS}
_ENTRY = re.compile(
    r"[{}]|(?:root|joint)\s+[^{}]*|end\s*site[^{}]*|(?:offset|channels)\s(?:(?!channels|joint|end)[^{}])*|\S+",
    re.IGNORECASE,
)


@dataclass
class _Joint:
    name: str
    parent: int
    offset: Array | None = None
    channels: dict[str, int] = field(default_factory=dict)  # their columns


class _Lines:
    """Those that are not blank or a comment. It knows the number of the last that it gave."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.number = path, 0
        self._rest = enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1)

    def __iter__(self) -> Iterator[str]:
        for number, line in self._rest:
            if len(line) > MAX_LINE:
                raise located(self.path, number, f"is past the limit of {MAX_LINE} characters")
            if (line := line.strip(" \t\n\xa0\x1a")) and not line.startswith(("#", "//")):
                self.number = number
                yield line.replace("\N{MINUS SIGN}", "-")

    def error(self, cause: str) -> InputError:
        return located(self.path, self.number, cause)

    def value(self, pattern: str, expected: str) -> str:
        line = next(iter(self), "")
        if not (found := re.fullmatch(pattern, line, re.IGNORECASE)):
            raise self.error(f"expected {expected}, found '{line:.40}'")
        return found[1]

    def numbers(self, text: str, count: int) -> Array:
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
    with open_text(path, MAX_BVH_BYTES) as file:
        return _clip(path, _Lines(path, file))


def _clip(path: Path, lines: _Lines) -> Clip:
    lines.value("(hierarchy)", "HIERARCHY, with which a BVH file starts")
    joints = _hierarchy(lines)
    frames = int(lines.value(r"frames[\s:]*([0-9]{1,12})", "'Frames:' and a count"))
    (step_s,) = lines.numbers(lines.value(r"frame\s*time[\s:]*(\S+)", "'Frame Time:'"), 1)
    require_timing(path, lines.number, frames, step_s)
    if frames * len(joints) > MAX_PLACES:
        raise lines.error(f"its frames times its joints are past the limit of {MAX_PLACES}")
    width, rows, numbers = sum(len(joint.channels) for joint in joints), list[Array](), []
    for line in lines:
        if len(rows) == frames:
            raise lines.error(f"has more than the {frames} frames that it states")
        rows.append(lines.numbers(line, width))
        numbers.append(lines.number)
    if len(rows) < frames:
        raise lines.error(f"ends after {len(rows)} of the {frames} frames that it states")
    names, time = tuple(joint.name for joint in joints), step_s * np.arange(frames)
    return Clip(path, names, time, _places(joints, np.array(rows)), np.array(numbers), "y")


def _hierarchy(lines: _Lines) -> list[_Joint]:
    """Parents come first. An end site is a joint, named after its parent."""
    joints: list[_Joint] = []
    opened, waiting, width = list[int](), False, 0
    for entry in (found[0] for line in lines for found in _ENTRY.finditer(line)):
        word, rest = [*entry.split(maxsplit=1), ""][:2]
        word, rest = word.lower(), rest.strip()
        if waiting != (word == "{"):
            raise lines.error(
                f"expected '{{', found '{entry:.40}'" if waiting else "has a stray '{'"
            )
        if waiting:
            opened, waiting = [*opened, len(joints) - 1], False
        elif word == "motion" and joints and not opened:
            return joints
        elif word == "root" and joints:
            raise lines.error("has a second ROOT; export one skeleton to a file")
        elif word == "root" or (opened and word in ("joint", "end", "endsite")):
            name = f"{joints[opened[-1]].name}_End" if word.startswith("end") else rest
            joints.append(_Joint(name, opened[-1] if opened else -1))
            waiting = True
            if len(joints) > MAX_POINTS:
                raise lines.error(f"has more than the limit of {MAX_POINTS} joints")
        elif opened and word == "offset" and joints[opened[-1]].offset is None:
            joints[opened[-1]].offset = lines.numbers(rest, 3)
        elif opened and word == "channels" and not joints[opened[-1]].channels:
            names = _channels(lines, rest.split())
            joints[opened[-1]].channels = {name: width + k for k, name in enumerate(names)}
            width += len(names)
        elif opened and word == "}":
            if (closed := joints[opened.pop()]).offset is None:
                raise lines.error(f"'{closed.name:.60}' has no OFFSET")
        else:
            inside = f" in '{joints[opened[-1]].name:.60}', which is not closed" if opened else ""
            raise lines.error(f"did not expect '{entry:.40}'{inside}")
    raise lines.error("ends before its MOTION")


def _channels(lines: _Lines, words: list[str]) -> list[str]:
    if words[:1] != [str(len(words) - 1)]:
        raise lines.error("CHANNELS should have a count, and that many names")
    for word in words[1:]:
        if word.lower() not in _SPELLING:
            raise lines.error(f"unknown channel '{word:.40}'; {suggestion(word, _CHANNELS)}")
    if len(set(names := [_SPELLING[word.lower()] for word in words[1:]])) < len(names):
        raise lines.error("names a channel twice")
    return names


def _places(joints: list[_Joint], values: Array) -> Array:
    """Rotations are in degrees, each about an axis that those before it have turned.

    A position channel takes the place of the offset, as exporters mean it.
    """
    places, axes = np.zeros((len(values), len(joints), 3)), dict[int, Array]()
    last_child = {joint.parent: index for index, joint in enumerate(joints)}
    for index, joint in enumerate(joints):
        shift, scale = np.full((len(values), 3), joint.offset), np.ones((len(values), 1, 3))
        outer = turned = axes.get(joint.parent, np.eye(3))
        for name, column in joint.channels.items():
            axis = "XYZ".index(name[0])
            if name.endswith("position"):
                shift[:, axis] = values[:, column]
            elif name.endswith("scale"):
                scale[:, 0, axis] = values[:, column]
            else:
                vectors = np.outer(np.radians(values[:, column]), np.eye(3)[axis])
                turned = turned @ Rotation.from_rotvec(vectors).as_matrix()
        # The root's parent is the last row, which is still zero.
        places[:, index] = places[:, joint.parent] + (outer @ shift[..., None])[..., 0]
        if index in last_child:
            axes[index] = turned * scale
        if last_child[joint.parent] == index:
            axes.pop(joint.parent, None)
    return places
