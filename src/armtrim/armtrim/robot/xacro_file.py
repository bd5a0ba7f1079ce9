"""Expands xacro with or without a ROS installation."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import xacro
from lxml import etree
from xacro import substitution_args

from armtrim.errors import error_at
from armtrim.files import ament_prefixes

_MISSING = "<package not found>"


def expand_xacro(path: Path, arguments: Mapping[str, object]) -> bytes:
    """Return the URDF that a xacro file expands to with these arguments."""
    mappings = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in arguments.items()
    }
    # xacro has no hook for $(find ...), and its own lookup needs every package installed.
    original_find = substitution_args._eval_find  # noqa: SLF001
    _set_find(lambda package: find_package(package, path))
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return xacro.process_file(str(path), mappings=mappings).toxml().encode()
    except Exception as error:  # xacro evaluates the file's expressions, so anything can be raised
        inner = xacro.filestack[-1] if xacro.filestack else path
        where = "" if Path(inner) == path else f" in {inner}"
        raise error_at(path, None, f"xacro failed{where}: {_explain(error)}") from None
    finally:
        _set_find(original_find)


def _set_find(find: Callable[[str], str]) -> None:
    """Replace xacro's lookup of packages, both in $(find ...) and in expressions."""
    substitution_args._eval_find = find  # noqa: SLF001
    substitution_args._eval_dict["find"] = find  # noqa: SLF001


def _explain(error: Exception) -> str:
    """Return the cause of a failure in xacro, with advice on what to change."""
    cause = " ".join(str(error).split(" [Errno")[0].split())
    package = re.search(f"{_MISSING}/([^/ ]+)", cause)
    if package:
        hint = "Source its workspace, or put it beside this file's package."
        return f"package '{package[1]}' is not found. {hint}"
    if "substitution argument" in cause:
        return f"{cause}. A profile passes arguments with 'xacro_args'."
    macros = getattr(error, "macros", None)
    if macros:
        name = macros[0].body.getAttribute("name")
        file = macros[0].history[-1][-1]
        return f"{cause:.300} in a call of macro '{name}', which {file} defines. Correct the call."
    hint = "Correct that or, if an argument decides it, set that in a profile's 'xacro_args'."
    return f"{cause:.300}. {hint}"


def find_package(package: str, near: Path) -> str:
    """Return a package's folder, looking around the file `near` and then in sourced workspaces.

    Descriptions name packages that they never open (controller settings, meshes), so a missing
    one becomes a path that fails only if it is read.
    """
    for folder in near.resolve().parents:
        if _package_in(folder) == package:  # a clone is often named after its repository
            return str(folder)
    installed = [prefix / "share" for prefix in ament_prefixes()]
    for folder in (*near.resolve().parents, *installed):
        if os.path.isfile(folder / package / "package.xml"):  # noqa: PTH113 (never raises)
            return str(folder / package)
    return f"/{_MISSING}/{package}"


def _package_in(folder: Path) -> str | None:
    """Return the name in a folder's package.xml, or None if it has no readable one."""
    try:
        manifest = etree.parse(folder / "package.xml", etree.XMLParser(resolve_entities=False))
    except (OSError, etree.XMLSyntaxError):
        return None
    return manifest.findtext("name", "").strip()
