"""Reads a profile from YAML, and points at the line of whatever is wrong in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import ValidationError

from armtrim.documents import content_of, read_nodes
from armtrim.errors import InputError, error_at, later_format, suggestion
from armtrim.files import MEGABYTE
from armtrim.robot.profile import Profile, Section

MAX_PROFILE_BYTES = MEGABYTE
BLANK = "???"  # what a drafted profile leaves to its user
Place = Sequence[str | int]
Schema = TypeVar("Schema", bound=Section)


@dataclass(frozen=True)
class ProfileSource:
    """Where a profile came from. A bare URDF has no document."""

    path: Path
    document: yaml.Node | None = None

    def error(self, place: Place, cause: str) -> InputError:
        node, line = self.document, None
        for step in place:
            if isinstance(node, yaml.MappingNode):
                entry = next((entry for entry in node.value if entry[0].value == step), None)
                if entry is None:
                    break
                line, node = entry[0].start_mark.line + 1, entry[1]
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[int(step)]
                line = node.start_mark.line + 1
        return error_at(self.path, line, cause)


def read_profile(path: Path) -> tuple[Profile, ProfileSource]:
    return read_document(path, Profile, "profile", "urdf: robot.urdf")


def read_document(
    path: Path, schema: type[Schema], kind: str, example: str
) -> tuple[Schema, ProfileSource]:
    document = read_nodes(path, MAX_PROFILE_BYTES)
    content = document and content_of(path, document)
    if not isinstance(content, dict):
        raise error_at(path, None, f"is not a {kind}: expected keys such as '{example}'")
    source = ProfileSource(path, document)
    if too_new := later_format(content):
        raise source.error(["format"], too_new)
    try:
        return schema.model_validate(content), source
    except ValidationError as error:
        raise _explain(error, source, schema) from None


def _explain(error: ValidationError, source: ProfileSource, schema: type[Section]) -> InputError:
    problems = error.errors()
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    for problem in problems:
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            *within, key = problem["loc"]
            keys = [*(step for step in within if isinstance(step, str)), str(key)]
            hint = suggestion(keys[-1], _section_at(schema, keys[:-1]).model_fields)
            return source.error([*within, keys[-1]], f"unknown key '{'.'.join(keys)}'; {hint}")
    # A value that may be a number or a list fails as both; the deeper failure names the item.
    depth = 3 if problems[0]["loc"][1:2] and isinstance(problems[0]["loc"][1], int) else 2
    rivals = [x for x in problems if x["loc"][:depth] == problems[0]["loc"][:depth]]
    first = max(rivals, key=lambda problem: len(problem["loc"]))
    place = first["loc"]
    name = ".".join(step for step in place[:depth] if isinstance(step, str))
    if first["type"] == "missing" and isinstance(place[-1], str):
        return source.error(place, f"key '{name}' is missing")
    if first["input"] == BLANK:
        return source.error(place, f"'{name}' is still {BLANK}: state it")
    cause = {
        "tuple_type": "should be a list",
        "model_type": "should hold keys and values",
        "dict_type": "should hold keys and values",
        "missing": "has too few values",
        "too_short": "has too few values",
        "too_long": "has too many values",
        "string_pattern_mismatch": "is not a valid ROS topic name",
    }.get(first["type"], first["msg"].removeprefix("Input ").removeprefix("Value error, "))
    scalar = isinstance(first["input"], str | int | float)
    found = f" (found {first['input']!r:.60})" if scalar else ""
    return source.error(place, f"'{name}' {cause}{found}")


def _section_at(schema: type[Section], keys: list[str]) -> type[Section]:
    kind: Any = schema.model_fields[keys[0]].annotation if keys else schema
    return next((inner for inner in get_args(kind) if inner is not str), kind)
