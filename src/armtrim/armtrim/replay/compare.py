"""Compares a run with a stored one, and writes the outcome as JUnit XML."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.logs.csv import NoHeaderError, read_csv
from armtrim.logs.repair import Recording
from armtrim.replay.run import Run
from armtrim.timing import TOLERANCE_S

# Far below what an arm can feel, and above what another processor's rounding gives.
TOLERANCES = {"effort": 1e-3, "position": 1e-6, "velocity": 1e-5}
_UNITS = {"effort": "N m", "position": "rad", "velocity": "rad/s"}
_QUANTITIES = {"target": "position", "position": "position", "effort": "effort"}  # of the signals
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
    """Read a run that `Run.write` stored.

    Raises:
        InputError: If the file is something else, or any row of it is damaged.
    """
    try:
        stored = read_csv(path, None, ("command", "target", "effort"), None)
    except NoHeaderError:
        raise error_at(path, None, "has no 'time' column; is it from `armtrim replay`?") from None
    if "format" in stored.others:  # format 1 is a plain log, and has no such column
        raise error_at(path, 1, "has a 'format' column, so a later release wrote it")
    if "command" not in stored.signals:
        raise error_at(path, None, "has no '<joint>.command' column; is it from `armtrim replay`?")
    if stored.lost:
        line = min(stored.lost)
        raise error_at(path, line, stored.lost[line])
    return stored


def compare(run: Run, stored: Recording, tolerance: float | None = None) -> list[Check]:
    """Return a check for each column, or one failed check if the joints or the rows differ.

    `tolerance` is for the commands, in their unit. By default it comes from `TOLERANCES`.
    """
    if tolerance is None:
        tolerance = TOLERANCES[run.interface]
    if not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance should be zero or a positive number, not {tolerance}")
    stored_joints = [joint.lower() for joint in stored.joints]
    if sorted(stored_joints) != sorted(joint.lower() for joint in run.joints):
        cause = f"the stored run has {', '.join(stored.joints)}; this one {', '.join(run.joints)}"
        return [Check("joints", None, cause)]
    if len(stored.stamps) != len(run.stamps):
        cause = f"the stored run has {len(stored.stamps)} rows; this one {len(run.stamps)}"
        return [Check("time", None, cause)]

    def check(
        name: str, new: Array, old: Array, allowed: float, unit: str, rounding: Array | float
    ) -> Check:
        difference = np.nan_to_num(np.abs(new - old), nan=np.inf, posinf=np.inf)
        largest = float(difference.max())
        bad_rows = np.flatnonzero(difference > allowed + rounding)
        failure = None
        if len(bad_rows) > 0:
            row = bad_rows[0]
            failure = (
                f"{len(bad_rows)} of {len(new)} rows differ by over {allowed:g} {unit}, at most by "
                f"{largest:.3g}; first {run.stamps[row] - run.stamps[0]:.3f} s in, on line "
                f"{int(stored.places[row])}: {new[row]:.9g}, stored {old[row]:.9g}"
            )
        return Check(name, largest if math.isfinite(largest) else None, failure)

    checks = [check("time", run.stamps, stored.stamps, TOLERANCE_S, "s", rounding=0.0)]
    for signal, values in run.signals.items():
        if signal not in stored.signals:
            continue
        quantity = run.interface if signal == "command" else _QUANTITIES[signal]
        allowed = tolerance if signal == "command" else TOLERANCES[quantity]
        for joint, new in zip(run.joints, values.T, strict=True):
            old = stored.signals[signal][:, stored_joints.index(joint.lower())]
            rounding = _STORED_PRECISION * np.abs(new)
            checks.append(check(f"{joint}.{signal}", new, old, allowed, _UNITS[quantity], rounding))
    return checks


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
