"""The exceptions, and the wording that they share."""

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
    return InputError(f"{source}:{line}: {cause}" if line else f"{source}: {cause}")


def later_format(document: Mapping[Any, object]) -> str | None:
    """Asked before a document's keys are checked: a later format's would pass for misspellings."""
    if isinstance(found := document.get("format"), int) and found > 1:
        return f"has format {found}; this release reads format 1"
    return None


def suggestion(name: str, valid: Iterable[str]) -> str:
    """The nearest valid name or, when none is near, a list of them."""
    names = list(valid)
    nearest = get_close_matches(name, names, n=1)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    more = ", ..." if len(names) > _MAX_LISTED else ""
    return f"valid: {', '.join(names[:_MAX_LISTED]) or 'none'}{more}"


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
