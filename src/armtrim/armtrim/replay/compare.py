"""Holds a run against a stored one, and writes the outcome as JUnit XML."""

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
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Check:
    name: str
    largest: float | None  # the largest difference, where there are numbers to compare
    failure: str | None


def read_stored(path: Path) -> Recording:
    try:
        stored = read_csv(path, None, ("command", "target", "effort"), None)
    except NoHeaderError:
        raise error_at(path, None, "has no 'time' column; is it from `armtrim replay`?") from None
    if "format" in stored.others:  # format 1 is a plain log, and has no such column
        raise error_at(path, 1, "has a 'format' column, so a later release wrote it")
    if "command" not in stored.signals:
        raise error_at(path, None, "has no '<joint>.command' column; is it from `armtrim replay`?")
    for line, cause in stored.lost.items():
        raise error_at(path, line, cause)
    return stored


def compare(run: Run, stored: Recording, tolerance: float | None = None) -> list[Check]:
    """One check for each column. `tolerance` is for the commands, in their unit."""
    if tolerance is None:
        tolerance = TOLERANCES[run.interface]
    if not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance should be zero or a positive number, not {tolerance}")
    theirs = [joint.lower() for joint in stored.joints]
    if sorted(theirs) != sorted(joint.lower() for joint in run.joints):
        cause = f"the stored run has {', '.join(stored.joints)}; this one {', '.join(run.joints)}"
        return [Check("joints", None, cause)]
    if len(stored.stamps) != len(run.stamps):
        cause = f"the stored run has {len(stored.stamps)} rows; this one {len(run.stamps)}"
        return [Check("time", None, cause)]

    def check(name: str, ours: Array, then: Array, allowed: float, unit: str) -> Check:
        difference = np.nan_to_num(np.abs(ours - then), nan=np.inf, posinf=np.inf)
        # A stored run has nine digits.
        beyond = np.flatnonzero(difference > allowed + 1e-8 * np.abs(ours) * (name != "time"))
        largest, failure = float(difference.max()), None
        if len(beyond):
            row = beyond[0]
            failure = (
                f"{len(beyond)} of {len(ours)} rows differ by over {allowed:g} {unit}, at most by "
                f"{largest:.3g}; first {run.stamps[row] - run.stamps[0]:.3f} s in, on line "
                f"{int(stored.places[row])}: {ours[row]:.9g}, stored {then[row]:.9g}"
            )
        return Check(name, largest if math.isfinite(largest) else None, failure)

    checks = [check("time", run.stamps, stored.stamps, TOLERANCE_S, "s")]
    for signal in (name for name in run.signals if name in stored.signals):
        kind = {"command": run.interface, "target": "position"}.get(signal, signal)
        allowed, unit = tolerance if signal == "command" else TOLERANCES[kind], _UNITS[kind]
        for joint, ours in zip(run.joints, run.signals[signal].T, strict=True):
            then = stored.signals[signal][:, theirs.index(joint.lower())]
            checks.append(check(f"{joint}.{signal}", ours, then, allowed, unit))
    return checks


def failures(checks: list[Check]) -> list[str]:
    return [f"{check.name}: {check.failure}" for check in checks if check.failure]


def junit(name: str, checks: list[Check], cautions: Sequence[str] = (), model: str = "") -> bytes:
    """Each of a run's cautions is a skipped case."""

    def text(value: str) -> str:
        return _NOT_XML.sub("?", value)

    counts = {"tests": str(len(checks) + len(cautions)), "failures": str(len(failures(checks)))}
    counts.update(errors="0", skipped=str(len(cautions)))
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=text(f"armtrim replay {name}"))
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="model", value=text(model))
    for check in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=text(name), name=text(check.name)
        )
        if check.failure:
            ElementTree.SubElement(case, "failure", message=text(check.failure))
    for number, caution in enumerate(cautions, 1):
        case = ElementTree.SubElement(
            suite, "testcase", classname=text(name), name=f"caution {number}"
        )
        ElementTree.SubElement(case, "skipped", message=text(caution))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
