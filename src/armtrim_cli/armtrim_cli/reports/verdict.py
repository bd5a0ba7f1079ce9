"""What an identification found, in words and tables."""

from collections.abc import Sequence

import numpy as np

from armtrim.model.friction import GROUPS, RIPPLE_SIN, TERMS
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_learn.identification.identify import Identification
from armtrim_learn.identification.plausibility import massless_links

GOOD_SHARE, FAIR_SHARE = 0.4, 0.8  # of the URDF's error
UNKNOWN = "not identifiable"
FRICTION, DRIVE = slice(4), slice(4, None)
_COLUMNS = {
    "coulomb_nm": ("Coulomb, N m", 1),
    "load_friction": ("Load friction, %", 100),
    "stribeck_nm": ("Stribeck, N m", 1),
    "viscous_nms": ("Viscous, N m s/rad", 1),
    "rotor_inertia_kgm2": ("Rotor, kg m²", 1),
    "offset_nm": ("Offset, N m", 1),
    "backlash_rad": ("Backlash, mrad", 1e3),
    "delay_s": ("Delay, ms", 1e3),
}


def verdict(fit: Identification) -> str:
    before, after = fit.urdf_error.mean(), fit.model_error.mean()
    figures = f"held-out torque error is {after:.3g} N m, against {before:.3g} N m with the URDF"
    if after > FAIR_SHARE * before:
        return f"Little gain: {figures}. Either the URDF is right, or the logs show too little."
    if after > GOOD_SHARE * before or fit.intervals.one_way.any() or not fit.moved.all():
        return f"Fair: {figures}. A richer motion (armtrim excite) may do better."
    return f"Good: {figures}."


def warnings(robot: Robot, fit: Identification, unlogged: Sequence[str]) -> list[str]:
    joints, needed = np.array(robot.joints), "record it moving both ways at several speeds"
    hysteresis = [
        f"{joint} {size:.2g} N m"
        for joint, size in zip(robot.joints, fit.hysteresis_nm, strict=True)
        if size > 0
    ]
    findings = (
        (unlogged, "Not in the log, so taken as locked"),
        (massless_links(robot), "No mass in the URDF, so theirs is from the logs alone"),
        (joints[~fit.moved], f"Never moved, so friction is {UNKNOWN} ({needed})"),
        (
            joints[fit.intervals.one_way],
            f"Moved one way only, so friction is {UNKNOWN} apart from an offset ({needed})",
        ),
        (joints[fit.model_error > fit.urdf_error], "No better than the URDF on held-out data"),
        (joints[fit.reversed], "Effort opposes the motion; check the sign of 'effort.scale'"),
        (
            hysteresis,
            "Effort opposes the motion although gravity confirms its sign, which points to "
            "hysteresis in the torque sensor or a hand that guided the arm",
        ),
    )
    return [f"{finding}: {', '.join(names)}." for names, finding in findings if len(names)]


def parameters(fit: Identification, joint: int) -> dict[str, dict]:
    """Each value with its interval, which is None where it is not identifiable."""
    return {
        name: {"value": x, "interval": [x - width, x + width] if np.isfinite(width) else None}
        for name, (x, width) in _estimates(fit, joint).items()
    }


def _estimates(fit: Identification, joint: int) -> dict[str, tuple[float, float]]:
    """Each value, with the half-width of its interval."""
    actuators, intervals = fit.physics.actuators, fit.intervals
    values = [*actuators.coefficients[joint], actuators.delay_s[joint]]
    widths = [*intervals.terms[joint], intervals.delay_s[joint]]
    return {
        name: (float(value), float(width))
        for name, value, width in zip((*TERMS, "delay_s"), values, widths, strict=True)
        if name in _COLUMNS
    }


def error_grid(robot: Robot, fit: Identification) -> Grid:
    errors = np.column_stack([fit.urdf_error, fit.model_error])
    rows = zip((*robot.joints, "mean"), (*errors, errors.mean(axis=0)), strict=True)
    header = ["RMS torque error, N m", "URDF", "Model, held out"]
    return Grid(header, [[name, *(f"{error:.3f}" for error in row)] for name, row in rows])


def actuator_grid(robot: Robot, fit: Identification, shown: slice) -> Grid:
    rows, columns = [], list(_COLUMNS.items())[shown]
    for joint, name in enumerate(robot.joints):
        found = _estimates(fit, joint)
        rows.append([name, *(_cell(*found[k], unit) for k, (_, unit) in columns)])
    return Grid(["Joint", *(title for _, (title, _) in columns)], rows)


def refinement_grid(robot: Robot, fit: Identification) -> Grid:
    actuators, rows = fit.physics.actuators, []
    for joint, name in enumerate(robot.joints):
        size = np.linalg.norm(actuators.coefficients[joint, RIPPLE_SIN:])
        cycles = actuators.ripple_per_rad[joint]
        weights = actuators.refinements
        used = [k for k, g in GROUPS.items() if weights is not None and weights[joint, g].any()]
        words = ", ".join(key.removesuffix("_nm").replace("_", " ") for key in used)
        rows.append([name, f"{size:.2f} N m, {cycles:.1f} a turn" if cycles else "-", words or "-"])
    return Grid(["Joint", "Gear ripple", "Refinements"], rows)


def link_grid(robot: Robot, fit: Identification) -> Grid:
    links = zip(robot.bodies, fit.physics.inertias[:, 0], fit.intervals.mass_kg, strict=True)
    rows = [
        [body.link, f"{body.inertia[0]:.3f}", f"{mass:.3f}", _cell(mass, width, 1)]
        for body, mass, width in links
    ]
    return Grid(["Link", "URDF, kg", "Model, kg", "By itself"], rows)


def _cell(value: float, interval: float, unit: float) -> str:
    if not np.isfinite(interval):
        return UNKNOWN
    digits = int(np.clip(1 - np.floor(np.log10(unit * interval + 1e-12)), 1, 3))
    shown = round(unit * value, digits) + 0.0  # not -0.0
    return f"{shown:.{digits}f} ± {unit * interval:.{digits}f}"
