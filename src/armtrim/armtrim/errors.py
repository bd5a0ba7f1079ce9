"""The exceptions that armtrim raises, and the wording that their messages share."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

_MAX_LISTED = 40


class ArmtrimError(Exception):
    """A task failed. The root of every exception that armtrim raises on purpose."""

    exit_status = 1


class InputError(ArmtrimError, ValueError):
    """A file or an argument is wrong. The message names the file, the place and the cause."""

    exit_status = 2


def error_at(source: object, line: int | None, cause: str) -> InputError:
    """Return an `InputError` that reads "source:line: cause", or "source: cause"."""
    return InputError(f"{source}:{line}: {cause}" if line else f"{source}: {cause}")


def later_format(document: Mapping[Any, object], newest: int = 1) -> str | None:
    """Return why a document from a later release cannot be read, or None for any other document.

    Call this before checking the keys, since a later format's keys would look like misspellings.
    """
    number = document.get("format")
    if isinstance(number, int) and number > newest:
        known = "format 1" if newest == 1 else f"up to format {newest}"
        return f"has format {number}; this release reads {known}"
    return None


def suggestion(name: str, valid: Iterable[str], label: str = "valid") -> str:
    """Return a hint with the nearest valid name or, if none is near, `label` and a list of them."""
    names = list(valid)
    nearest = get_close_matches(name, names, n=1)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    listed = ", ".join(names[:_MAX_LISTED]) or "none"
    if len(names) > _MAX_LISTED:
        listed += ", ..."
    return f"{label}: {listed}"


def require_extra(extra: str, module: str) -> None:
    """Raise an `ArmtrimError` that says how to install `extra`, unless `module` imports."""
    if find_spec(module) is not None:
        return
    if extra == "ros":
        how = "source ROS and your workspace. Without ROS, install the 'ros' extra"
        commands = 'pip install ".[ros]"'
    else:
        how = f"install the '{extra}' extra"
        commands = f'python3 bootstrap.py {extra} for a workspace, or pip install ".[{extra}]"'
    raise ArmtrimError(f"this needs {module}: {how} ({commands}, in the armtrim checkout)")
