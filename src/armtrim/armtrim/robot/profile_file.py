"""Reads a profile from YAML, and points at the line of whatever is wrong in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import ValidationError

from armtrim.documents import content_of, problem_cause, read_nodes
from armtrim.errors import InputError, error_at, later_format, suggestion
from armtrim.files import MEGABYTE
from armtrim.robot.profile import Profile, Section

MAX_PROFILE_BYTES = MEGABYTE
BLANK = "???"  # what a drafted profile leaves to its user
Place = Sequence[str | int]  # the keys and list indices that lead to a value
Schema = TypeVar("Schema", bound=Section)


@dataclass(frozen=True)
class ProfileSource:
    """The file that a profile came from, with its YAML nodes. A bare URDF has no `document`."""

    path: Path
    document: yaml.Node | None = None

    def error(self, place: Place, cause: str) -> InputError:
        """Return an error at the line of `place`, or of as much of it as the file has."""
        node = self.document
        line = None
        for step in place:
            if isinstance(node, yaml.MappingNode):
                entries = [(key, value) for key, value in node.value if key.value == step]
                if not entries:
                    break
                key, node = entries[0]
                line = key.start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[int(step)]
                line = node.start_mark.line + 1
        return error_at(self.path, line, cause)


def read_profile(path: Path) -> tuple[Profile, ProfileSource]:
    """Read a profile, and return it with its source for later error messages."""
    return read_document(path, Profile, "profile", "urdf: robot.urdf")


def read_document(
    path: Path, schema: type[Schema], kind: str, example: str
) -> tuple[Schema, ProfileSource]:
    """Read a YAML file by a schema, and return it with its source for later error messages.

    Args:
        path: The file.
        schema: What it should hold.
        kind: What messages call such a file, such as "profile".
        example: A typical line, to show when the file holds something else entirely.
    """
    document = read_nodes(path, MAX_PROFILE_BYTES)
    content = content_of(path, document) if document else None
    if not isinstance(content, dict):
        raise error_at(path, None, f"is not a {kind}: expected keys such as '{example}'")
    source = ProfileSource(path, document)
    too_new = later_format(content)
    if too_new:
        raise source.error(["format"], too_new)
    try:
        return schema.model_validate(content), source
    except ValidationError as error:
        raise _explain(error, source, schema) from None


def _explain(error: ValidationError, source: ProfileSource, schema: type[Section]) -> InputError:
    """Return an error for the one problem that is most likely the cause of the others."""
    problems = error.errors()
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    for problem in problems:
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            return _unknown_key(problem, source, schema)
    # A value that may be a number or a list fails as both; the deeper failure names the item.
    first_place = problems[0]["loc"]
    in_list_of_sections = len(first_place) > 1 and isinstance(first_place[1], int)
    depth = 3 if in_list_of_sections else 2
    same_key = [problem for problem in problems if problem["loc"][:depth] == first_place[:depth]]
    deepest = max(same_key, key=lambda problem: len(problem["loc"]))
    place = deepest["loc"]
    name = ".".join(step for step in place[:depth] if isinstance(step, str))
    if deepest["input"] == BLANK:
        return source.error(place, f"'{name}' is still {BLANK}: state it")
    if deepest["type"] == "missing" and isinstance(place[-1], str):
        return source.error(place, f"key '{name}' is missing")
    return source.error(place, f"'{name}' {problem_cause(deepest)}")


def _unknown_key(
    problem: Mapping[str, Any], source: ProfileSource, schema: type[Section]
) -> InputError:
    parents = problem["loc"][:-1]
    key = str(problem["loc"][-1])
    sections = [step for step in parents if isinstance(step, str)]
    name = ".".join([*sections, key])
    hint = suggestion(key, _section_at(schema, sections).model_fields)
    return source.error([*parents, key], f"unknown key '{name}'; {hint}")


def _section_at(schema: type[Section], keys: list[str]) -> type[Section]:
    """Return the schema under the first key, looking inside an optional, a list or a mapping."""
    if not keys:
        return schema
    annotation: Any = schema.model_fields[keys[0]].annotation
    return next((inner for inner in get_args(annotation) if inner is not str), annotation)
