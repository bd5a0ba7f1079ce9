"""Finds the cause that best explains a log's torque, if a fault explains it better than no fault.

Each fault is fitted together with the changes that a real arm can undergo. The explanations are
compared by their cost, which is -2 log of the marginal likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.model.dynamics import EffortUnits, Physics
from armtrim.registry.gate import credible_torque_limits, implausibilities
from armtrim.robot.robot import Robot
from armtrim_learn.identification.coarse_fit import (
    ANY_CHANGE,
    Change,
    CoarseFit,
    Design,
    Reference,
    TorqueRows,
    moving_rms,
)
from armtrim_learn.identification.log_faults import USUAL_GAIN, Fault, possible_faults, wrong_scale

SAMPLED_ROWS = 160
FITTED_ROWS = 1000
CHANGES: tuple[Change, ...] = (Change(), Change(tool=True), Change(wear=True), ANY_CHANGE)
# By how much a fault must lower the cost to raise a doubt, and to be certain. Model error on real
# arms is not noise, and lends about half of the first to faults that are not there.
DOUBTFUL_EVIDENCE = 25.0
CERTAIN_EVIDENCE = 40.0
HINTED_EVIDENCE = 4.0
DECISIVE_EVIDENCE = 6.0  # by which a real change must beat a fault that could imitate it
CERTAIN_SEVERITY = 1.8
HARMFUL_RATIO = 1.15  # by which a fault must raise an identified model's error to matter
MAX_UNEXPLAINED = 0.6  # as a fraction of how much a joint's torque varies
MAX_EFFORT_OVER_LIMIT = 1.5
_MAX_HINTED_SEVERITY = 5.0
_HOPELESS_COST = 200.0
_MAX_NOISE_RATIO = 1.15
_NOISE_FRACTION = 0.05  # of the whole arm's typical torque
_NOISE_OVER_USUAL = 2.0
_MAX_STEPS = 4
_DIFFERENCE = 0.1  # the step of a finite difference, as a fraction of the size's spread
_SETTLED_STEP = 0.1  # in the same unit


@dataclass(frozen=True)
class Finding:
    """What seems to be wrong with a log.

    Attributes:
        kind: A name for programs: a `Fault.kind`, or "unsigned", "range" or "unexplained".
        text: The cause and its remedy, as a clause for people to read.
        level: "certain" if the log cannot be right, "doubt" if the data cannot tell the fault
            from a real change, and "hint" if the evidence is too weak to act on.
    """

    kind: str
    text: str
    level: Literal["certain", "doubt", "hint"]


@dataclass(frozen=True, eq=False)
class _Explanation:
    """A fault at the size that fits best, with the fit of each real change beside it."""

    fault: Fault
    size: Array
    fits: list[CoarseFit]

    @property
    def best(self) -> CoarseFit:
        return _cheapest(self.fits)


def reference_for(robot: Robot, active: Physics | None, rows: TorqueRows) -> Reference:
    """Return the active model as the yardstick of these rows, unless the URDF is a far better one.

    A model that was fitted to a bad log must not make every good log look bad.
    """
    urdf = Reference(robot)
    if active is None or not active.actuators.coefficients.any():
        return urdf
    sample = rows.thinned(SAMPLED_ROWS)
    errors = []
    for inertias in (active.inertias, urdf.inertias):
        reference = Reference(robot, replace(active, inertias=inertias))
        fit = reference.fit(reference.design(sample), ANY_CHANGE)
        errors.append(moving_rms(fit.error, sample.moving).mean())
    if errors[0] > 2 * errors[1] or implausibilities(robot, active, None):
        return urdf
    return Reference(robot, active)


def changed_model(reference: Reference, rows: TorqueRows) -> Physics:
    """Return the reference with the new tool or the wear that best explains the rows, if any."""
    design = reference.design(rows.thinned(FITTED_ROWS))
    change = min(CHANGES, key=lambda change: reference.fit(design, change).cost)
    if change == Change():
        return reference.physics
    return reference.changed(reference.fit(design, replace(change, links=False), precise=True))


def common_gain(reference: Reference, all_rows: TorqueRows) -> tuple[float, float]:
    """Return the factor between all joints' effort and the model, and its relative deviation.

    A tool and friction are fitted beside it, so they do not count as a factor.
    """
    rows = all_rows.thinned(SAMPLED_ROWS)
    gain = 1.0
    for _ in range(_MAX_STEPS):
        design = reference.design(replace(rows, gain=gain * rows.gain))
        model_torque = reference.actuators.to_motors(rows.torque) - design.error
        fit = reference.fit(design, ANY_CHANGE, model_torque[..., None])
        gain *= max(1 + float(fit.extra[0]), 0.1)
    return gain, fit.extra_deviation(0)


def diagnose(reference: Reference, all_rows: TorqueRows) -> Finding | None:
    """Return what is wrong with the rows, or None if a real arm could have given them."""
    robot = reference.robot
    rows = all_rows.thinned(SAMPLED_ROWS)
    design = reference.design(rows)
    changes = CHANGES if reference.identified else (ANY_CHANGE,)
    sound_fits = [reference.fit(design, change) for change in changes]
    sound = _cheapest(sound_fits)
    # A fault is tried alone, and beside the real change that the rows would otherwise need.
    changes = tuple(dict.fromkeys([changes[0], changes[sound_fits.index(sound)]]))
    model_torque = reference.actuators.to_motors(rows.torque) - design.error

    suspects = []
    hints = []
    for fault in possible_faults(robot, all_rows, rows, model_torque):
        explanation = _fit_fault(reference, fault, changes, sound.cost)
        if explanation is None or not _matters(reference, design, explanation):
            continue
        if explanation.best.noise.sum() > _MAX_NOISE_RATIO * sound.noise.sum():
            continue  # On a very short log, explaining nothing can cost less than explaining all.
        evidence = sound.cost - explanation.best.cost
        # A fault alone may imitate the real change that the log would otherwise need.
        has_changed = sound.cost < sound_fits[0].cost - DOUBTFUL_EVIDENCE
        imitates = has_changed and explanation.fits[0].cost < sound.cost + DECISIVE_EVIDENCE
        stands_out = evidence > DOUBTFUL_EVIDENCE
        if reference.identified:
            # Some fault always explains a little of an identified model's error on a new motion.
            explains_much = _explains_much(explanation.best, sound, rows)
            stands_out = evidence > (2 * DECISIVE_EVIDENCE if explains_much else CERTAIN_EVIDENCE)
        if stands_out or imitates:
            suspects.append(explanation)
        elif (
            evidence > HINTED_EVIDENCE
            and not reference.identified
            and _is_misalignment(explanation)
        ):
            hints.append(explanation)
    suspects.sort(key=lambda explanation: explanation.best.cost)

    finding = _unexplained(reference, rows, suspects[0].best if suspects else sound)
    if suspects:
        best = suspects[0]
        severe = best.fault.severity(best.size) > CERTAIN_SEVERITY
        certain = severe and best.best.cost < sound.cost - CERTAIN_EVIDENCE
        # A scale near zero imitates noise, but any other fault that explains so much is real.
        explains_most = rms(best.best.error) < rms(sound.error) / 3 and best.fault.kind != "scale"
        if finding is None or (certain and explains_most):
            finding = Finding(best.fault.kind, _causes(suspects), "certain" if certain else "doubt")
    if finding is None or finding.level != "certain":
        finding = _far_off_scale(reference, rows) or _beyond_limit(robot, all_rows) or finding
    if finding is not None:
        return _unsigned(robot, rows, sound, finding) or finding
    if hints:
        hints.sort(key=lambda explanation: explanation.best.cost)
        return Finding(hints[0].fault.kind, _causes(hints), "hint")
    return None


def _explains_much(fit: CoarseFit, sound: CoarseFit, rows: TorqueRows) -> bool:
    """Return whether a fit leaves clearly less than the sound one, in all or on one joint."""
    before = moving_rms(sound.error, rows.moving)
    after = moving_rms(fit.error, rows.moving)
    on_one_joint = before - after > 0.6 * after + 0.3 * after.mean()
    return bool(before.sum() > HARMFUL_RATIO * after.sum() or on_one_joint.any())


def _is_misalignment(explanation: _Explanation) -> bool:
    """A modest error of a zero or of the mount hides well in the links' centres of mass."""
    severity = explanation.fault.severity(explanation.size)
    return explanation.fault.kind in ("zero", "mount") and 1 < severity < _MAX_HINTED_SEVERITY


def _causes(ranked: list[_Explanation]) -> str:
    """Describe the best explanation, and the best of another kind if that fits nearly as well."""
    best = ranked[0]
    text = best.fault.describe(best.size)
    for other in ranked[1:]:
        if other.fault.kind != best.fault.kind:
            if other.best.cost < best.best.cost + DECISIVE_EVIDENCE:
                text += f". Or else {other.fault.describe(other.size)}"
            break
    return text


def _cheapest(fits: Sequence[CoarseFit]) -> CoarseFit:
    return min(fits, key=lambda fit: fit.cost)


def _fit_fault(
    reference: Reference, fault: Fault, changes: Sequence[Change], cost_to_beat: float
) -> _Explanation | None:
    """Search for a fault's size by Gauss-Newton steps. Return None if it explains nothing."""

    def linearised(size: Array) -> tuple[Design, Array | None]:
        design = reference.design(fault.undo(size))
        steps = np.diag(_DIFFERENCE * fault.spread(size))
        columns = [design.error - reference.error(fault.undo(size + step)) for step in steps]
        return design, np.stack(columns, axis=-1) / _DIFFERENCE if columns else None

    try:
        starts = [(size, *linearised(size)) for size in fault.starts]
        first_fits = [reference.fit(design, changes[-1], extra) for _, design, extra in starts]
        fit = _cheapest(first_fits)
        size, design, extra = starts[first_fits.index(fit)]
        if fit.cost > cost_to_beat + _HOPELESS_COST and not len(size):
            return None
        for steps in range(1, _MAX_STEPS + 1):
            fits = [*(reference.fit(design, change, extra) for change in changes[:-1]), fit]
            step = _cheapest(fits).extra
            size = size + step * fault.spread(size)
            if (np.abs(step) < _SETTLED_STEP).all() or steps == _MAX_STEPS:
                break
            design, extra = linearised(size)
            fit = reference.fit(design, changes[-1], extra)
    except np.linalg.LinAlgError:  # The size has run away to where the columns overflow.
        return None
    return _Explanation(fault, size, fits)


def _matters(reference: Reference, design: Design, explanation: _Explanation) -> bool:
    """Return whether a fault is too large for a sound log, or for the model that it would spoil."""
    if not reference.identified:
        return explanation.fault.severity(explanation.size) > 1
    moving = design.rows.moving
    effect = reference.error(explanation.fault.undo(explanation.size)) - design.error
    left = moving_rms(explanation.best.error, moving)
    return bool(np.hypot(moving_rms(effect, moving), left).sum() > HARMFUL_RATIO * left.sum())


def allowed_error(torque: Array, moving: Mask, usual: Array | None = None) -> Array:
    """Return the RMS error, (n,), above which a model does not explain this torque, (R, n).

    A joint whose torque is small beside the arm's may show little but its sensor's noise. `usual`
    is the error that an identified model left, if there is one.
    """
    mean = (torque * moving).sum(axis=0) / np.maximum(moving.sum(axis=0), 1)
    noise = np.full(len(mean), _NOISE_FRACTION * rms(torque))
    if usual is not None:
        noise = np.minimum(noise, _NOISE_OVER_USUAL * usual)
    return MAX_UNEXPLAINED * moving_rms(torque - mean, moving) + noise + 1e-9


def _unexplained(reference: Reference, rows: TorqueRows, fit: CoarseFit) -> Finding | None:
    robot = reference.robot
    allowed = allowed_error(rows.torque, rows.moving, reference.physics.residual_nm)
    failed = (moving_rms(fit.error, rows.moving) > allowed) & rows.moving.any(axis=0)
    if not failed.any():
        return None
    names = ", ".join(np.array(robot.joints)[failed])
    text = (
        f"the effort of {names} does not follow the motion in any way that this URDF allows: it "
        "is noise or another signal, or the log is of another arm"
    )
    return Finding("unexplained", text, "certain")


def _far_off_scale(reference: Reference, rows: TorqueRows) -> Finding | None:
    """Heavier links imitate a higher scale exactly, so only its size speaks against it."""
    gain, deviation = common_gain(reference, rows)
    size = abs(np.log(gain))
    usual = np.log(USUAL_GAIN)
    if size < CERTAIN_SEVERITY * usual or size - 1.5 * deviation < usual:
        return None
    robot = reference.robot
    heaviest = int(np.argmax(rms(rows.torque, 0)))
    gains = dict.fromkeys(range(len(robot.joints)), gain)
    return Finding("scale", wrong_scale(robot, gains, heaviest), "certain")


def _beyond_limit(robot: Robot, rows: TorqueRows) -> Finding | None:
    """On a joint that carries no weight, only its limit shows that the unit is wrong."""
    limits = credible_torque_limits(robot)
    large_nm = np.quantile(np.abs(rows.torque), 0.9, axis=0)
    joint = int(np.argmax(large_nm / limits))
    if large_nm[joint] <= MAX_EFFORT_OVER_LIMIT * limits[joint]:
        return None
    text = (
        f"the effort of {robot.joints[joint]} is often over {large_nm[joint]:.3g} N m, and its "
        f"limit is {limits[joint]:.3g}: it may be in counts or another unit. State 'effort.scale', "
        "or correct the limit"
    )
    return Finding("range", text, "certain")


def _unsigned(robot: Robot, rows: TorqueRows, sound: CoarseFit, found: Finding) -> Finding | None:
    """Effort that has lost its sign fits no model, so it is known by never being negative."""
    effort = EffortUnits(robot).to_effort(rows.torque, rows.motion.position)
    never_negative = effort.min(axis=0) >= 0
    velocity = np.where(rows.moving, rows.motion.velocity, 0.0)
    reverses = (velocity > 0).any(axis=0) & (velocity < 0).any(axis=0)
    misfit = moving_rms(sound.error, rows.moving) / allowed_error(rows.torque, rows.moving)
    worst = int(np.argmax(misfit))
    on_every_joint = never_negative.all() and (len(misfit) > 3 or found.kind == "unexplained")
    on_the_worst = found.kind == "unexplained" and never_negative[worst]
    if not (reverses.any() and (on_every_joint or on_the_worst)):
        return None
    whose = "" if never_negative.all() else f" of {robot.joints[worst]}"
    text = f"the effort{whose} is never negative: it is unsigned, and a fit needs its sign"
    return Finding("unsigned", text, "certain")
