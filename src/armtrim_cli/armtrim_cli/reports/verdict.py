"""What the fits of `armtrim identify` found, in words and tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.friction import REFINEMENT_GROUPS, RIPPLE_SIN, TERMS
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import COMPLIANCE, LAG
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import Quantity
from armtrim_learn.identification.identify import Identification
from armtrim_learn.identification.plausibility import massless_links
from armtrim_learn.identification.servos import ServoIdentification

# The most that the model's error may be for each verdict, as a fraction of the URDF's error.
GOOD_ERROR_RATIO = 0.4
FAIR_ERROR_RATIO = 0.8
UNKNOWN = "not identifiable"
_SAMPLED_POSES = 200
_NOTABLE_DEFLECTION_MRAD = 0.1

FRICTION_COLUMNS = {
    "coulomb_nm": Quantity("Coulomb, N m"),
    "load_friction": Quantity("Load friction, %", 100),
    "stribeck_nm": Quantity("Stribeck, N m"),
    "viscous_nms": Quantity("Viscous, N m s/rad"),
}
DRIVE_COLUMNS = {
    "rotor_inertia_kgm2": Quantity("Rotor, kg m²"),
    "offset_nm": Quantity("Offset, N m"),
    "backlash_rad": Quantity("Backlash, mrad", 1e3),
    "delay_s": Quantity("Delay, ms", 1e3),
}


class _Estimate(NamedTuple):
    """A fitted value and the half-width of its interval, which is infinite if it is unknown."""

    value: float
    margin: float


def verdict(fit: Identification, passed: bool) -> str:
    """Return the held-out torque error beside the URDF's, graded if the model passed the gate."""
    before = fit.urdf_error.mean()
    after = fit.model_error.mean()
    errors = f"held-out torque error is {after:.3g} N m, against {before:.3g} N m with the URDF"
    if not passed:
        return f"The {errors}."
    if after > FAIR_ERROR_RATIO * before:
        return f"Little gain: {errors}. Either the URDF is right, or the logs show too little."
    if after > GOOD_ERROR_RATIO * before or fit.intervals.one_way.any() or not fit.moved.all():
        return f"Fair: {errors}. A richer motion (armtrim excite) may do better."
    return f"Good: {errors}."


def lag_and_deflection(
    robot: Robot, physics: Physics, fit: ServoIdentification, logs: Sequence[Log]
) -> str:
    """Return a sentence on how late a position arm is, and how far its weight pulls it down."""
    terms = fit.servos.coefficients
    lags_ms = 1e3 * terms[fit.identifiable[:, LAG], LAG]
    lag = "These logs do not show the arm's lag"
    if len(lags_ms):
        ends = dict.fromkeys([f"{lags_ms.min():.0f}", f"{lags_ms.max():.0f}"])
        lag = f"The joints lag their commands by {' to '.join(ends)} ms"
    poses = np.concatenate([log.position[:: 1 + len(log.time) // _SAMPLED_POSES] for log in logs])
    gravity = RigidBody(robot, physics.loaded(robot)).gravity(poses)
    deflection_mrad = 1e3 * terms[:, COMPLIANCE] * np.abs(gravity).max(axis=0)
    deflection_mrad[~fit.identifiable[:, COMPLIANCE]] = 0.0
    joint = int(np.argmax(deflection_mrad))
    if deflection_mrad[joint] < _NOTABLE_DEFLECTION_MRAD:
        return f"{lag}, and no deflection under load shows."
    size = f"{deflection_mrad[joint]:.1f} mrad, at {robot.joints[joint]}"
    return f"{lag}, and the deflection under load reaches {size}."


def warnings(robot: Robot, fit: Identification, unlogged: Sequence[str]) -> list[str]:
    """Return a sentence for each doubt about the fit, with the joints or links that it concerns.

    `unlogged` names the joints of the description that the logs do not hold.
    """
    joints = np.array(robot.joints)
    advice = "record it moving both ways at several speeds"
    hysteresis = [
        f"{joint} {size_nm:.2g} N m"
        for joint, size_nm in zip(robot.joints, fit.hysteresis_nm, strict=True)
        if size_nm > 0
    ]
    sentences = []

    def warn(problem: str, names: Sequence[str] | np.ndarray) -> None:
        if len(names):
            sentences.append(f"{problem}: {', '.join(names)}.")

    warn("Not in the log, so taken as locked", unlogged)
    warn("No mass in the URDF, so theirs is from the logs alone", massless_links(robot))
    warn(f"Never moved, so friction is {UNKNOWN} ({advice})", joints[~fit.moved])
    warn(
        f"Moved one way only, so friction is {UNKNOWN} apart from an offset ({advice})",
        joints[fit.intervals.one_way],
    )
    warn("No better than the URDF on held-out data", joints[fit.model_error > fit.urdf_error])
    warn("Effort opposes the motion; check the sign of 'effort.scale'", joints[fit.reversed])
    warn(
        "Effort opposes the motion although gravity confirms its sign, which points to "
        "hysteresis in the torque sensor or a hand that guided the arm",
        hysteresis,
    )
    return sentences


def parameters(fit: Identification, joint: int) -> dict[str, dict]:
    """Return a joint's parameters for JSON. The interval is None where one is not identifiable."""
    records = {}
    for name, (value, margin) in _estimates(fit, joint).items():
        interval = [value - margin, value + margin] if np.isfinite(margin) else None
        records[name] = {"value": value, "interval": interval}
    return records


def error_grid(robot: Robot, fit: Identification) -> Grid:
    """Return the RMS torque error of the URDF and of the model, for each joint and on average."""
    columns = {
        "URDF": np.append(fit.urdf_error, fit.urdf_error.mean()),
        "Model, held out": np.append(fit.model_error, fit.model_error.mean()),
    }
    return Grid.of_numbers("RMS torque error, N m", [*robot.joints, "mean"], columns, decimals=3)


def actuator_grid(robot: Robot, fit: Identification, columns: dict[str, Quantity]) -> Grid:
    """Return the parameters that `columns` names for each joint, with their intervals."""
    rows = []
    for index, joint in enumerate(robot.joints):
        estimates = _estimates(fit, index)
        cells = [_cell(estimates[name], quantity.scale) for name, quantity in columns.items()]
        rows.append([joint, *cells])
    titles = [quantity.title for quantity in columns.values()]
    return Grid(["Joint", *titles], rows)


def refinement_grid(robot: Robot, fit: Identification) -> Grid:
    """Return each joint's gear ripple, and the further friction terms that it was given."""
    actuators = fit.physics.actuators
    rows = []
    for index, joint in enumerate(robot.joints):
        ripple = "-"
        cycles = actuators.ripple_per_rad[index]
        if cycles:
            amplitude_nm = np.linalg.norm(actuators.coefficients[index, RIPPLE_SIN:])
            ripple = f"{amplitude_nm:.2f} N m, {cycles:.1f} a turn"
        used = []
        if actuators.refinements is not None:
            for name, terms in REFINEMENT_GROUPS.items():
                if actuators.refinements[index, terms].any():
                    used.append(name.removesuffix("_nm").replace("_", " "))
        rows.append([joint, ripple, ", ".join(used) or "-"])
    return Grid(["Joint", "Gear ripple", "Refinements"], rows)


def link_grid(robot: Robot, fit: Identification) -> Grid:
    """Return each link's mass in the URDF and in the model, and how well the logs determine it."""
    rows = []
    for index, body in enumerate(robot.bodies):
        urdf_kg = body.inertia[0]
        mass = _Estimate(fit.physics.inertias[index, 0], fit.intervals.mass_kg[index])
        rows.append([body.link, f"{urdf_kg:.3f}", f"{mass.value:.3f}", _cell(mass, scale=1)])
    return Grid(["Link", "URDF, kg", "Model, kg", "From the logs alone, kg"], rows)


def _estimates(fit: Identification, joint: int) -> dict[str, _Estimate]:
    """Return the parameters of one joint that the report shows."""
    actuators = fit.physics.actuators
    estimates = {}
    for index, name in enumerate(TERMS):
        if name in FRICTION_COLUMNS or name in DRIVE_COLUMNS:
            value = actuators.coefficients[joint, index]
            estimates[name] = _Estimate(float(value), float(fit.intervals.terms[joint, index]))
    delay_s = float(actuators.delay_s[joint])
    estimates["delay_s"] = _Estimate(delay_s, float(fit.intervals.delay_s[joint]))
    return estimates


def _cell(estimate: _Estimate, scale: float) -> str:
    """Return `value ± margin`, with one to three decimals so that the margin has two digits."""
    if not np.isfinite(estimate.margin):
        return UNKNOWN
    margin = scale * estimate.margin
    decimals = int(np.clip(1 - np.floor(np.log10(margin + 1e-12)), 1, 3))
    value = round(scale * estimate.value, decimals) + 0.0  # adding zero turns -0.0 into 0.0
    return f"{value:.{decimals}f} ± {margin:.{decimals}f}"
