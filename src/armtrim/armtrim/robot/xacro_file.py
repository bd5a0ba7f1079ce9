"""Expands xacro with or without a ROS installation.

A xacro file is a program, which may never end or may take all memory. So it runs in a process of
its own, with limits on both.
"""

import json
import os
import re
import resource
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import xacro
from lxml import etree
from xacro import substitution_args

from armtrim.errors import error_at
from armtrim.files import ament_prefixes

MAX_PROCESSOR_S = 15
MAX_WAIT_S = 120  # for a file that blocks, such as one that includes a pipe
MAX_MEMORY_BYTES = 2 << 30
_MISSING = "<package not found>"
_SEARCHED_PARENTS = 5
_FAILED = 3  # the exit status with which the process gives xacro's own complaint
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from armtrim.robot.xacro_file import expand_as_requested
sys.exit(expand_as_requested())
"""


def expand_xacro(path: Path, arguments: Mapping[str, object]) -> bytes:
    """Return the URDF that a xacro file expands to with these arguments."""
    mappings = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in arguments.items()
    }
    request = json.dumps([str(path), mappings, MAX_PROCESSOR_S])
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread would count as memory.
    endless = "xacro was stopped, since it does not end; look for a loop or a recursive macro"
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            input=request.encode(),
            capture_output=True,
            env=environment,
            timeout=MAX_WAIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise error_at(path, None, endless) from None
    if done.returncode == 0:
        return done.stdout
    if done.returncode == _FAILED:
        raise error_at(path, None, done.stdout.decode(errors="replace"))
    if done.returncode < 0:
        raise error_at(path, None, f"{endless} (it had {MAX_PROCESSOR_S} s)")
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise error_at(path, None, f"xacro failed: {last_words:.300}")


def expand_as_requested() -> int:
    """Expand the file that standard input names, print the result, and return the exit status."""
    name, mappings, processor_s = json.load(sys.stdin)
    path = Path(name)
    for kind, most in (
        (resource.RLIMIT_CPU, processor_s),
        (resource.RLIMIT_DATA, MAX_MEMORY_BYTES),
    ):
        _, allowed = resource.getrlimit(kind)
        if allowed == resource.RLIM_INFINITY or allowed > most:
            resource.setrlimit(kind, (most, most))
    output = sys.stdout.buffer
    sys.stdout = sys.stderr  # for whatever the file's own expressions print

    # xacro has no hook for $(find ...), and its own lookup needs every package installed.
    def find(package: str) -> str:
        return find_package(package, path)

    substitution_args._eval_find = find  # noqa: SLF001
    substitution_args._eval_dict["find"] = find  # noqa: SLF001
    try:
        output.write(xacro.process_file(name, mappings=mappings).toxml().encode())
    except Exception as error:  # xacro evaluates the file's expressions, so anything can be raised
        inner = xacro.filestack[-1] if xacro.filestack else path
        where = "" if Path(inner) == path else f" in {inner}"
        output.write(f"xacro failed{where}: {_explain(error)}".encode(errors="replace"))
        return _FAILED
    finally:
        output.flush()
    return 0


def _explain(error: Exception) -> str:
    """Return the cause of a failure in xacro, with advice on what to change."""
    if isinstance(getattr(error, "exc", error), MemoryError):
        return f"it needs more than the limit of {MAX_MEMORY_BYTES >> 30} GB of memory."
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
    # Packages side by side, in folders of other names.
    for folder in near.resolve().parents[:_SEARCHED_PARENTS]:
        for manifest in sorted(folder.glob("*/package.xml")):
            if _package_in(manifest.parent) == package:
                return str(manifest.parent)
    return f"/{_MISSING}/{package}"


def _package_in(folder: Path) -> str | None:
    """Return the name in a folder's package.xml, or None if it has no readable one."""
    try:
        manifest = etree.parse(folder / "package.xml", etree.XMLParser(resolve_entities=False))
    except (OSError, etree.XMLSyntaxError):
        return None
    return manifest.findtext("name", "").strip()
