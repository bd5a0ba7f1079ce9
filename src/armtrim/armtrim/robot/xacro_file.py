"""Expands xacro with or without a ROS installation."""

import contextlib
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

import xacro
from lxml import etree
from xacro import substitution_args

from armtrim.errors import error_at

_MISSING = "<package not found>"


def expand_xacro(path: Path, arguments: Mapping[str, object]) -> bytes:
    mappings = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in arguments.items()
    }
    # xacro has no hook for $(find ...), and its own lookup needs every package installed.
    installed_only = substitution_args._eval_find
    substitution_args._eval_find = lambda package: find_package(package, path)
    substitution_args._eval_dict["find"] = substitution_args._eval_find
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return xacro.process_file(str(path), mappings=mappings).toxml().encode()
    except Exception as error:  # xacro evaluates the file's expressions, so anything can be raised
        inner = xacro.filestack[-1] if xacro.filestack else path
        where = "" if Path(inner) == path else f" in {inner}"
        raise error_at(path, None, f"xacro failed{where}: {_explain(error)}") from None
    finally:
        substitution_args._eval_find = substitution_args._eval_dict["find"] = installed_only


def _explain(error: Exception) -> str:
    cause = " ".join(str(error).split(" [Errno")[0].split())
    if package := re.search(f"{_MISSING}/([^/ ]+)", cause):
        hint = "Source its workspace, or put it beside this file's package."
        return f"package '{package[1]}' is not found. {hint}"
    if "substitution argument" in cause:
        return f"{cause}. A profile passes arguments with 'xacro_args'."
    if macros := getattr(error, "macros", None):
        name, home = macros[0].body.getAttribute("name"), macros[0].history[-1][-1]
        return f"{cause:.300} in a call of macro '{name}', which {home} defines. Correct the call."
    hint = "Correct that or, if an argument decides it, set that in a profile's 'xacro_args'."
    return f"{cause:.300}. {hint}"


def find_package(package: str, near: Path) -> str:
    """Look around the file first, then in the sourced workspaces.

    Descriptions name packages that they never open (controller settings, meshes), so a missing
    one becomes a path that fails only if it is read.
    """
    for folder in near.resolve().parents:
        if _package_in(folder) == package:  # a clone is often named after its repository
            return str(folder)
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    for folder in (*near.resolve().parents, *(Path(prefix, "share") for prefix in prefixes)):
        if os.path.isfile(folder / package / "package.xml"):  # noqa: PTH113 (never raises)
            return str(folder / package)
    return f"/{_MISSING}/{package}"


def _package_in(folder: Path) -> str | None:
    try:
        manifest = etree.parse(folder / "package.xml", etree.XMLParser(resolve_entities=False))
    except (OSError, etree.XMLSyntaxError):
        return None
    return manifest.findtext("name", "").strip()
