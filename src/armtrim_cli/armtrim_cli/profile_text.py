"""Puts new gains into a profile's text, so that its comments and layout stay."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from armtrim.documents import content_of, nodes_of
from armtrim.errors import InputError, error_at
from armtrim.files import expand_home, read_text
from armtrim.robot.profile import Gains
from armtrim.robot.profile_file import MAX_PROFILE_BYTES

MARK = "# From armtrim tune"


class _Edit(NamedTuple):
    """A replacement for the characters of a text from `start` up to `end`."""

    start: int
    end: int
    replacement: str


def with_gains(source: Path, out: Path, gains: Gains, remark: str) -> str:
    """Return the text of the valid profile `source`, edited to be saved as `out`.

    The text gets `gains` with `remark` as a comment above them, and a `urdf` that is found from
    the folder of `out`.

    Raises:
        InputError: If the edits would change anything else in the profile.
    """
    text = _read_losslessly(source)
    document = nodes_of(source, text)
    assert isinstance(document, yaml.MappingNode)
    entries = {key.value: (key, value) for key, value in document.value}
    expected = _content(source, text)
    expected["gains"] = {name: list(values) for name, values in gains.model_dump().items()}

    edits = []
    if "gains" in entries:
        key, section = entries["gains"]
        edits += _gain_edits(section, expected["gains"])
        if not document.flow_style:
            edits.append(_remark_above(key, text, remark))
    if "urdf" in entries:
        urdf = _urdf_seen_from(out, expected["urdf"], source)
        if urdf != expected["urdf"]:
            expected["urdf"] = urdf
            _, value = entries["urdf"]
            edits.append(_replace_node(value, json.dumps(urdf, ensure_ascii=False)))

    # Editing from the end keeps the earlier positions valid.
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.replacement + text[edit.end :]
    if not _parses_as(expected, source, text):
        cause = "'gains' or 'urdf' cannot be edited in place; write them without YAML anchors"
        raise error_at(source, None, cause)
    return text


def _read_losslessly(source: Path) -> str:
    text = read_text(source, MAX_PROFILE_BYTES)
    lost_at = text.find("\N{REPLACEMENT CHARACTER}")
    if lost_at >= 0:
        line = text.count("\n", 0, lost_at) + 1
        cause = "has a character that a copy would lose; save the file as UTF-8"
        raise error_at(source, line, cause)
    return text


def _content(source: Path, text: str) -> Any:
    document = nodes_of(source, text)
    if document is None:
        return None
    return content_of(source, document)


def _parses_as(expected: Any, source: Path, text: str) -> bool:
    try:
        return _content(source, text) == expected
    except InputError:
        return False


def _replace_node(node: yaml.Node, replacement: str) -> _Edit:
    return _Edit(node.start_mark.index, node.end_mark.index, replacement)


def _gain_edits(section: yaml.Node, gains: dict[str, list[float]]) -> list[_Edit]:
    """Return one edit for each number in the `gains` section."""
    edits = []
    for name, items in section.value:
        for item, value in zip(items.value, gains.get(name.value, ()), strict=False):
            edits.append(_replace_node(item, np.format_float_positional(value, trim="-")))
    return edits


def _remark_above(key: yaml.Node, text: str, remark: str) -> _Edit:
    """Return the edit that puts a comment above `key`, in place of an earlier run's."""
    line_start = key.start_mark.index - key.start_mark.column
    line_above_start = text.rfind("\n", 0, max(line_start - 1, 0)) + 1
    has_remark = text[line_above_start:line_start].startswith(MARK)
    start = line_above_start if has_remark else line_start
    newline = "\r\n" if "\r\n" in text else "\n"
    return _Edit(start, line_start, f"{MARK}: {remark}{newline}")


def _urdf_seen_from(out: Path, urdf: str, source: Path) -> str:
    """Return the path by which a profile at `out` finds the file that `source` calls `urdf`."""
    old_folder = source.parent.resolve()
    new_folder = out.parent.resolve()
    if old_folder == new_folder or expand_home(urdf).is_absolute():
        return urdf
    target = (old_folder / urdf).parent.resolve() / Path(urdf).name
    if os.path.commonpath([target, new_folder]) == os.sep:
        return str(target)
    return os.path.relpath(target, new_folder)
