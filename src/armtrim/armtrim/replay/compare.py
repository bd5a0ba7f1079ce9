"""Compares a run with a stored one, and writes the outcome as JUnit XML."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.logs.csv import (
    MAX_CSV_BYTES,
    MAX_PIECEWISE_BYTES,
    NoHeaderError,
    open_lines,
    plain_columns,
    plain_recording,
    tables,
)
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording
from armtrim.replay.run import Run
from armtrim.timing import TOLERANCE_S

# Far below what an arm can feel, and above what another processor's rounding gives.
TOLERANCES = {"effort": 1e-3, "position": 1e-6, "velocity": 1e-5}
_UNITS = {"effort": "N m", "position": "rad", "velocity": "rad/s"}
_QUANTITIES = {"target": "position", "position": "position", "effort": "effort"}  # of the signals
_SIGNALS = ("command", "target", "effort")
MAX_HELD_FRACTION = 0.8  # A run that holds for longer tests nothing but the hold.
FOLLOWING = "following"  # the name of the check for that
_STORED_PRECISION = 1e-8  # relative, since a stored run has nine digits
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Check:
    """The comparison of one column.

    Attributes:
        name: The column's name.
        largest: The largest difference, or None if there were no numbers to compare.
        failure: How the column differs, or None if it matches.
    """

    name: str
    largest: float | None
    failure: str | None


def read_stored(path: Path) -> Recording:
    """Read the whole of a run that `Run.write` stored.

    Raises:
        InputError: If the file is something else, or any row of it is damaged.
    """
    (stored,) = stored_pieces(path, in_pieces=False)
    return stored


def stored_pieces(path: Path, in_pieces: bool = True) -> Iterator[Recording]:
    """Yield a stored run of any length in pieces, and raise as `read_stored` does."""
    wanted = plain_columns(None, _SIGNALS)
    piece_values = Query(in_pieces=in_pieces, piece_scale=0.25).piece_values
    hint = "is it from `armtrim replay`?"
    try:
        with open_lines(path, MAX_PIECEWISE_BYTES if in_pieces else MAX_CSV_BYTES) as lines:
            for table in tables(lines, "time", wanted, piece_values, takes_arrays=False):
                stored = plain_recording(table, None, _SIGNALS)
                if "format" in stored.others:  # format 1 is a plain log, and has no such column
                    raise error_at(path, 1, "has a 'format' column, so a later release wrote it")
                if "command" not in stored.signals:
                    raise error_at(path, None, f"has no '<joint>.command' column; {hint}")
                if stored.lost:
                    line = min(stored.lost)
                    raise error_at(path, line, stored.lost[line])
                yield stored
    except NoHeaderError:
        raise error_at(path, None, f"has no 'time' column; {hint}") from None


def compare(run: Run, stored: Recording, tolerance: float | None = None) -> list[Check]:
    """Return the checks of a whole run against a whole stored one, as `Comparison` makes them."""
    comparison = Comparison([stored], tolerance)
    comparison.add(run)
    return comparison.checks()


@dataclass
class _Column:
    """How one column has differed so far."""

    allowed: float
    unit: str
    largest: float = 0.0
    bad_rows: int = 0
    first: str = ""

    def check(self, name: str, rows: int) -> Check:
        """Return the outcome after `rows` rows."""
        failure = None
        if self.bad_rows:
            failure = (
                f"{self.bad_rows} of {rows} rows differ by over {self.allowed:g} {self.unit}, at "
                f"most by {self.largest:.3g}; first {self.first}"
            )
        return Check(name, self.largest if math.isfinite(self.largest) else None, failure)


class Comparison:
    """Compares the consecutive parts of a run with a stored one, whose pieces may be other ones.

    `tolerance` is for the commands, in their unit. By default it comes from `TOLERANCES`.
    """

    def __init__(self, stored: Iterable[Recording], tolerance: float | None = None) -> None:
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError(f"the tolerance should be zero or a positive number, not {tolerance}")
        self._tolerance = tolerance
        self._pieces = iter(stored)
        self._piece = next(self._pieces)
        self._used = 0  # of the rows of that piece
        self._stored_rows = len(self._piece.stamps)
        self._rows = 0
        self._start_s = math.nan
        self._last: Run | None = None
        self._columns: dict[str, _Column] = {}

    def add(self, run: Run) -> None:
        """Compare the next part of the run."""
        if self._last is None:
            self._start_s = float(run.stamps[0])
        self._last = run
        self._rows += len(run.stamps)
        start = 0
        while start < len(run.stamps) and self._has_same_joints(run) and self._has_more():
            count = min(len(run.stamps) - start, len(self._piece.stamps) - self._used)
            self._compare(run, slice(start, start + count), slice(self._used, self._used + count))
            start += count
            self._used += count

    def checks(self) -> list[Check]:
        """Return a check for each column, or one failed check if the joints or the rows differ."""
        run = self._last
        assert run is not None
        if not self._has_same_joints(run):
            theirs = ", ".join(self._piece.joints)
            return [
                Check(
                    "joints", None, f"the stored run has {theirs}; this one {', '.join(run.joints)}"
                )
            ]
        self._stored_rows += sum(len(piece.stamps) for piece in self._pieces)
        if self._stored_rows != self._rows:
            cause = f"the stored run has {self._stored_rows} rows; this one {self._rows}"
            return [Check("time", None, cause)]
        checks = [column.check(name, self._rows) for name, column in self._columns.items()]
        if run.held_fraction > MAX_HELD_FRACTION and run.recorded_fault is None:
            cause = f"the loop holds in {run.held_fraction:.0%} of the rows, so they test nothing"
            checks.append(Check(FOLLOWING, None, f"{cause}. {run.faults[0]}"))
        return checks

    def _has_same_joints(self, run: Run) -> bool:
        return sorted(map(str.lower, self._piece.joints)) == sorted(map(str.lower, run.joints))

    def _has_more(self) -> bool:
        """Move on to the next stored piece if this one is used up. Return whether rows are left."""
        while self._used == len(self._piece.stamps):
            piece = next(self._pieces, None)
            if piece is None:
                return False
            self._piece = piece
            self._used = 0
            self._stored_rows += len(piece.stamps)
        return True

    def _compare(self, run: Run, rows: slice, stored_rows: slice) -> None:
        stored = self._piece
        stored_joints = [joint.lower() for joint in stored.joints]

        def compare_column(
            name: str, column: _Column, new: Array, old: Array, precision: float
        ) -> None:
            column = self._columns.setdefault(name, column)
            # A bad value of the log is stored as it was, and then matches itself.
            is_same = (new == old) | (np.isnan(new) & np.isnan(old))
            with np.errstate(invalid="ignore"):
                difference = np.nan_to_num(np.abs(new - old), nan=np.inf, posinf=np.inf)
            difference[is_same] = 0.0
            column.largest = max(column.largest, float(difference.max()))
            rounding = precision * np.abs(np.nan_to_num(new))
            bad_rows = np.flatnonzero(difference > column.allowed + rounding)
            if len(bad_rows) and not column.bad_rows:
                row = bad_rows[0]
                column.first = (
                    f"{run.stamps[rows][row] - self._start_s:.3f} s in, on line "
                    f"{int(stored.places[stored_rows][row])}: {new[row]:.9g}, stored {old[row]:.9g}"
                )
            column.bad_rows += len(bad_rows)

        time = _Column(TOLERANCE_S, "s")
        compare_column("time", time, run.stamps[rows], stored.stamps[stored_rows], 0.0)
        for signal, values in run.signals.items():
            if signal not in stored.signals:
                continue
            quantity = run.interface if signal == "command" else _QUANTITIES[signal]
            allowed = TOLERANCES[quantity]
            if signal == "command" and self._tolerance is not None:
                allowed = self._tolerance
            for joint, new in zip(run.joints, values[rows].T, strict=True):
                old = stored.signals[signal][stored_rows, stored_joints.index(joint.lower())]
                column = _Column(allowed, _UNITS[quantity])
                compare_column(f"{joint}.{signal}", column, new, old, _STORED_PRECISION)


def failures(checks: list[Check]) -> list[str]:
    """Return a line of text for each check that failed."""
    return [f"{check.name}: {check.failure}" for check in checks if check.failure]


def junit(name: str, checks: list[Check], cautions: Sequence[str] = (), model: str = "") -> bytes:
    """Return JUnit XML with a test case for each check, and a skipped case for each caution.

    `name` is that of the log, and `model` says which model was replayed.
    """
    name = _xml_text(name)
    counts = {
        "tests": str(len(checks) + len(cautions)),
        "failures": str(len(failures(checks))),
        "errors": "0",
        "skipped": str(len(cautions)),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=f"armtrim replay {name}")
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="model", value=_xml_text(model))
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=_xml_text(check.name))
        if check.failure:
            ElementTree.SubElement(case, "failure", message=_xml_text(check.failure))
    for number, caution in enumerate(cautions, start=1):
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=f"caution {number}")
        ElementTree.SubElement(case, "skipped", message=_xml_text(caution))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _xml_text(text: str) -> str:
    """Replace each character that XML does not allow with a question mark."""
    return _NOT_XML.sub("?", text)
