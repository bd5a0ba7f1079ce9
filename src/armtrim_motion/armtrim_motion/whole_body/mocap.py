"""Reads a BVH file, and places its skeleton's joints in every frame."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array, resample
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, open_text
from armtrim.logs.csv import NoHeaderError, Table, read_table, to_si

# MERGED: Human motion as named points, from a BVH file or a CSV file.

MAX_FRAMES, MAX_POINTS, MAX_DURATION_S = 100_000, 1000, 1200.0
MIN_RATE_HZ, MAX_RATE_HZ = 5.0, 2000.0
MAX_GAP_S = 0.5
MAX_VALUE = 1e9
_AXES = tuple(mark + axis for mark in "._ :" for axis in "xyz")


@dataclass(frozen=True, eq=False)
class Clip:
    """Points in the file's own unit and axes. NaN where one was not seen."""

    path: Path
    names: tuple[str, ...]
    time: Array  # (T,), rising from zero
    points: Array  # (T, names, 3)
    lines: Array  # (T,)
    up: str | None = None  # what is usual in the format

    def track(self, name: str) -> Array:
        """One point, (T, 3), at `even_time`. Short gaps are bridged."""
        points = self.points[:, self.names.index(name)]
        seen = np.flatnonzero(np.isfinite(points).all(axis=1))
        if not len(seen):
            raise error_at(self.path, None, f"'{name}' is missing in every row")
        edges = np.r_[0, seen, len(points) - 1]
        gaps_s = np.diff(self.time[edges])
        if gaps_s.max() > MAX_GAP_S:
            cause = f"'{name}' is missing for {gaps_s.max():.2f} s; the limit is {MAX_GAP_S} s"
            raise error_at(self.path, int(self.lines[edges[gaps_s.argmax()]]), cause)
        return resample(self.even_time, self.time[seen], points[seen])

    @property
    def even_time(self) -> Array:
        """As many frames as the clip would have, had it dropped none."""
        steps_s = np.diff(self.time)
        count = np.maximum(np.rint(steps_s / np.median(steps_s)), 1).sum()
        return np.linspace(0, self.time[-1], int(count) + 1)


def require_timing(path: Path, line: int | None, frames: int, step_s: float) -> None:
    if not 2 <= frames <= MAX_FRAMES:
        raise error_at(path, line, f"should have 2 to {MAX_FRAMES} frames, not {frames}")
    if not 1 / MAX_RATE_HZ <= step_s <= 1.001 / MIN_RATE_HZ:
        rates = f"the rate should be {MIN_RATE_HZ:g} to {MAX_RATE_HZ:g} Hz"
        raise error_at(path, line, f"has a frame every {step_s:g} s; {rates}. Is time in seconds?")
    if frames * step_s > MAX_DURATION_S:
        raise error_at(
            path, line, f"lasts {frames * step_s:.0f} s; the limit is {MAX_DURATION_S:g}"
        )


def read_keypoints(path: Path) -> Clip:
    """The columns are `time`, and `<name>.x`, `<name>.y` and `<name>.z` for each point."""
    try:
        table = read_table(path, "time", lambda name: name == "time" or name.endswith(_AXES))
    except NoHeaderError:
        raise error_at(path, None, "is neither BVH, nor CSV with a 'time' column") from None
    if table.lost:
        raise error_at(path, *next(iter(table.lost.items())))
    stems = list(dict.fromkeys(name[:-1] for name in table.columns if name != "time"))
    if not 0 < len(stems) <= MAX_POINTS:
        cause = f"has {len(stems)} points; it should have 1 to {MAX_POINTS}"
        raise error_at(path, None, f"{cause}, in columns such as 'left_wrist.x'")
    columns = [stem + axis for stem in stems for axis in "xyz"]
    for name in columns:
        if name not in table.columns:
            raise error_at(path, None, f"has no column '{name}'; a point needs x, y and z")
    if len(units := {table.units[name].lower() for name in columns} - {""}) > 1:
        raise error_at(path, None, f"mixes the units {' and '.join(sorted(units))}; use one")
    time = _time(table)
    points = np.column_stack([table.columns[name] for name in columns]).reshape(len(time), -1, 3)
    # Trackers write zeros for a point that they lost. One that never moves is their origin.
    zero = (points == 0).all(axis=2)
    points[(zero & ~zero.all(axis=0)) | (np.abs(points) > MAX_VALUE).any(axis=2)] = np.nan
    names = tuple(table.spelling[stem + "x"][: len(stem) - 1] for stem in stems)
    return Clip(path, names, time, points, table.lines)


def _time(table: Table) -> Array:
    try:
        time = table.columns["time"] * to_si("time", table.units["time"])
    except ValueError as error:
        raise error_at(table.path, None, f"column 'time': {error}") from None
    for row in np.flatnonzero(~np.isfinite(time)):
        raise error_at(table.path, int(table.lines[row]), "'time' should be a number")
    steps_s = np.diff(time)
    for row in np.flatnonzero(steps_s <= 0):
        raise error_at(table.path, int(table.lines[row + 1]), "'time' should be later than before")
    step_s = float(np.median(steps_s)) if len(steps_s) else 0.0
    require_timing(table.path, None, len(time), step_s)
    for row in np.flatnonzero(steps_s > MAX_GAP_S):
        cause = f"'time' jumps by {steps_s[row]:.2f} s; the limit is {MAX_GAP_S} s"
        raise error_at(table.path, int(table.lines[row + 1]), cause)
    require_timing(table.path, None, round((time[-1] - time[0]) / step_s) + 1, step_s)
    return time - time[0]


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
                raise error_at(self.path, number, f"is past the limit of {MAX_LINE} characters")
            if (line := line.strip(" \t\n\xa0\x1a")) and not line.startswith(("#", "//")):
                self.number = number
                yield line.replace("\N{MINUS SIGN}", "-")

    def error(self, cause: str) -> InputError:
        return error_at(self.path, self.number, cause)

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
