"""Tells a command's own earlier result, which it may replace, from every other file.

A planned motion or a prediction looks just like a recording. So armtrim notes in its cache folder
which command wrote each result, and what the file held. Reports and stored replays are also known
by their content, since they are often checked in or written on another computer.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from armtrim.errors import ArmtrimError, error_at
from armtrim.files import MEGABYTE, cache_folder, read_text, write_atomically

_START_BYTES = 1 << 16
_REPORT = re.compile(rb"<!doctype html>\n<html.{0,600}<title>armtrim: ", re.DOTALL)
_REPLAY = re.compile(
    rb"time(,[^,\n]+\.command)+(,[^,\n]+\.target)+(,[^,\n]+\.position)+(,[^,\n]+\.effort)*\r?\n"
    rb"|<\?xml [^\n]*\n<testsuites [^\n]*\n *<testsuite [^\n]*name=\"armtrim replay "
)
_INPUT_SUFFIXES = (".urdf", ".xacro", ".yaml", ".yml", ".mcap", ".db3", ".bag", ".active", ".zstd")
_MODEL_INDEX = "model.json"


def require_own_result(out: Path, command: str) -> None:
    """Refuse an output path at which there is a file, unless `command` itself wrote that."""
    if not out.is_file():
        return
    if not out.stat().st_size and out.suffix.lower() not in _INPUT_SUFFIXES:
        return  # as mktemp leaves it, whereas an empty bag may be one that is being recorded
    author, _, fingerprint = _note_on(out).partition("\n")
    is_noted = fingerprint == _fingerprint(out)
    is_own = author == command if is_noted else _looks_own(out, command)
    if not is_own:
        cause = f"exists, and is no earlier result of `armtrim {command}`"
        raise error_at(out, None, f"{cause}; name another file to write, or delete it")


def note_result(out: Path, command: str) -> None:
    """Note that `command` wrote the file that is now at `out`."""
    with contextlib.suppress(ArmtrimError, OSError):  # The next run then asks to delete the file.
        write_atomically(_note_path(out), f"{command}\n{_fingerprint(out)}")


def _looks_own(out: Path, command: str) -> bool:
    with out.open("rb") as file:
        start = file.read(_START_BYTES)
    if _REPORT.match(start):
        is_a_models = (out.resolve().parent.parent / _MODEL_INDEX).exists()
        return out.suffix.lower() in (".html", ".htm") and not is_a_models
    return command == "replay" and _REPLAY.match(start) is not None


def _note_path(out: Path) -> Path:
    name = hashlib.sha256(os.fsencode(out.resolve())).hexdigest()
    return cache_folder().with_name("results") / name


def _note_on(out: Path) -> str:
    try:
        return read_text(_note_path(out), MEGABYTE)
    except ArmtrimError:
        return ""


def _fingerprint(path: Path) -> str:
    """Return a file's size, and a hash of its first and its last megabyte."""
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(MEGABYTE))
        file.seek(max(size - MEGABYTE, 0))
        digest.update(file.read(MEGABYTE))
    return f"{size} {digest.hexdigest()}"
