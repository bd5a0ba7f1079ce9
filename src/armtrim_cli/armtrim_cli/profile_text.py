"""Puts new gains into a profile's text, so that its comments and layout stay."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from armtrim.documents import content_of, nodes_of
from armtrim.errors import InputError, error_at
from armtrim.files import expand_home, read_text
from armtrim.robot.profile import Gains
from armtrim.robot.profile_file import MAX_PROFILE_BYTES

MARK = "# From armtrim tune"


def with_gains(source: Path, out: Path, gains: Gains, remark: str) -> str:
    """A valid profile's text, with `gains`, and with a `urdf` that is found from `out`."""
    text = read_text(source, MAX_PROFILE_BYTES)
    if (lost := text.find("\N{REPLACEMENT CHARACTER}")) >= 0:
        cause = "has a character that a copy would lose; save the file as UTF-8"
        raise error_at(source, text.count("\n", 0, lost) + 1, cause)
    document = nodes_of(source, text)
    assert isinstance(document, yaml.MappingNode)
    expected = _content(source, text)
    entries = {key.value: (key, value) for key, value in document.value}
    expected["gains"] = {name: list(values) for name, values in gains.model_dump().items()}
    edits = []
    if "gains" in entries:
        key, section = entries["gains"]
        for name, items in section.value:
            for item, value in zip(
                items.value, expected["gains"].get(name.value, ()), strict=False
            ):
                edits.append((*_span(item), np.format_float_positional(value, trim="-")))
        if not document.flow_style:
            edits.append(_remark_above(key, text, remark))
    if "urdf" in entries and (urdf := _moved(expected["urdf"], source, out)) != expected["urdf"]:
        expected["urdf"] = urdf
        edits.append((*_span(entries["urdf"][1]), json.dumps(urdf, ensure_ascii=False)))
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    try:
        intact = _content(source, text) == expected
    except InputError:
        intact = False
    if not intact:
        cause = "'gains' or 'urdf' cannot be edited in place; write them without YAML anchors"
        raise error_at(source, None, cause)
    return text


def _content(source: Path, text: str) -> Any:
    document = nodes_of(source, text)
    return document and content_of(source, document)


def _span(node: yaml.Node) -> tuple[int, int]:
    return node.start_mark.index, node.end_mark.index


def _remark_above(key: yaml.Node, text: str, remark: str) -> tuple[int, int, str]:
    """It replaces the remark of an earlier run."""
    end = key.start_mark.index - key.start_mark.column
    above = text.rfind("\n", 0, max(end - 1, 0)) + 1
    start = above if text[above:end].startswith(MARK) else end
    return start, end, f"{MARK}: {remark}" + ("\r\n" if "\r\n" in text else "\n")


def _moved(urdf: str, source: Path, out: Path) -> str:
    here, there = source.parent.resolve(), out.parent.resolve()
    if here == there or expand_home(urdf).is_absolute():
        return urdf
    target = (here / urdf).parent.resolve() / Path(urdf).name
    apart = os.path.commonpath([target, there]) == os.sep
    return str(target) if apart else os.path.relpath(target, there)
