"""JSON documents, checked against a schema and refused with the place and the cause."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from armtrim._errors import InputError, later_format, located
from armtrim._files import read_text

Schema = TypeVar("Schema", bound=BaseModel)


class LaterFormatError(InputError):
    """A later release wrote it. That is no damage, and must not be mended."""


def parse_object(content: bytes | str, source: object) -> dict:
    try:
        document = json.loads(content)
    except RecursionError:
        raise located(source, None, "is not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        cause = f"is not valid JSON: {getattr(error, 'msg', error)}"
        raise located(source, getattr(error, "lineno", None), cause) from None
    if not isinstance(document, dict):
        raise located(source, None, "should hold one JSON object")
    return document


def read_object(path: Path, limit: int) -> dict:
    return parse_object(read_text(path, limit), path)


def parse_versioned(schema: type[Schema], content: bytes, source: object) -> Schema:
    """One of armtrim's own documents, which always state their format."""
    document = parse_object(content, source)
    if cause := later_format(document):
        raise LaterFormatError(f"{source}: {cause}")
    if document.get("format") != 1:
        raise located(source, None, "should state 'format': 1")
    return validated(schema, document, source)


def validated(schema: type[Schema], document: dict, source: object) -> Schema:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise located(source, None, first_problem(error)) from None


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return f"'{place:.200}': {first['msg']}" if place else first["msg"]
