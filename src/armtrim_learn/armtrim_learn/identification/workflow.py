"""The steps of `armtrim identify`: examine the logs, fit what they show, and judge the result."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.distillation.acceptance import MIN_FRICTION_RATIO
from armtrim.errors import InputError, error_at
from armtrim.estimation.wear import reference_friction
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.friction import BACKLASH, OFFSET
from armtrim.model.twin import Twin
from armtrim.model.version import DataSource, Version, commanded
from armtrim.registry.gate import GateResult, HeldOutErrors, judge_version
from armtrim.robot.robot import Robot
from armtrim_learn.identification.coarse_fit import Reference, rows_of
from armtrim_learn.identification.diagnosis import changed_model
from armtrim_learn.identification.examination import Examination, examine_effort, screened
from armtrim_learn.identification.following import (
    blocked_parts,
    change_of_target,
    jogged_parts,
    require_following,
    sent_positions,
)
from armtrim_learn.identification.held_out import set_aside, torque_errors
from armtrim_learn.identification.identify import (
    Identification,
    fit_torque,
    identify,
    studied_segments,
)
from armtrim_learn.identification.plausibility import require_kilograms
from armtrim_learn.identification.segments import Segment
from armtrim_learn.identification.servos import ServoIdentification, identify_servos
from armtrim_learn.twin.fit import fit_twin
from armtrim_learn.twin.recording import commanded_positions
from armtrim_learn.twin.simulate import simulate_positions

if TYPE_CHECKING:
    from armtrim_learn.identification.elastic_joints import SpringIdentification

# A new model that leaves this many times what the active one left of its own logs is suspect.
MAX_ERROR_GROWTH = 2.5
MAX_UNCHANGED_ERROR_GROWTH = 1.6  # if it differs although there is no new tool or wear
MAX_OFFSET_SHIFT = 2.0  # in that case, as a multiple of the joint's usual error
MAX_UNEXPLAINED_LEAD = 0.7  # as a fraction of a joint's following error
MAX_LEAD_LEFT_BY_SUCCESSOR = 0.3  # over all joints, to replace servos that were identified
ENCODER_NOISE_RAD = 0.002
_INDIFFERENCE_RAD = 1e-4  # Position errors below this are all alike.
REQUIRED_RATIO = 0.85  # of the held-out error, for new values to replace an unchanged arm's
_SWAP_SAMPLE_S = 40.0


@dataclass(frozen=True, eq=False)
class IdentifiedArm:
    """An arm's model, with each of the fits that went into it.

    Attributes:
        physics: The model.
        twin: The twin that goes with it, if the logs hold what was sent.
        data_source: "simulated" if any of the logs came from a simulated arm.
        examination: What was found in the logs, and left out of them.
        gate: Whether the model may become active.
        keeps_servos: Whether the servos are the active version's, as the logs show no better.
        torque_fit: Inertias and actuator terms, or None if a log holds no effort.
        servo_fit: The position servos, or None if the logs do not hold the positions sent.
        spring_fit: The flexible joints, or None if they were not asked for.
    """

    physics: Physics
    twin: Twin | None
    data_source: DataSource
    examination: Examination
    gate: GateResult
    keeps_servos: bool
    torque_fit: Identification | None
    servo_fit: ServoIdentification | None
    spring_fit: "SpringIdentification | None"


def identify_arm(
    robot: Robot,
    logs: Sequence[Log],
    active: Version | None = None,
    trust_effort: bool = False,
    elastic: bool = False,
    quick: bool = False,
) -> IdentifiedArm:
    """Fit the torque if the logs hold effort, and the servos if they hold the positions sent.

    Args:
        robot: The arm, with the joints that the logs hold.
        logs: One or more recordings of it.
        active: The version that the new one is to replace. What the logs do not show is kept
            from it.
        trust_effort: Skip the checks that the effort and the URDF agree.
        elastic: Also fit each joint's stiffness and damping, which needs torch.
        quick: Leave out a position arm's network, and a torque arm's twin.

    Raises:
        InputError: If a log cannot be right.
    """
    has_effort, sends_positions, has_servos = _signals_of(robot, logs)
    data_source: DataSource = "simulated" if any(log.simulated for log in logs) else "recorded"
    # A real arm's model must owe nothing to a simulated one.
    inherited = active if active is not None and active.arm == data_source else None
    if sends_positions:  # A command that is a position says nothing about the torque's delay.
        logs = [replace(log, target=commanded_positions(log), command=None) for log in logs]
    examination = screened(robot, logs)
    if has_servos:
        examine_targets(examination)

    physics = Physics.nominal(robot) if inherited is None else inherited.physics
    twin = inherited.twin if inherited is not None and sends_positions else None
    held_out = []
    torque_fit = None
    if has_effort:
        if not trust_effort:
            require_kilograms(robot)
        examine_effort(robot, examination, active.physics if active else None, trust_effort)
        torque_fit, errors = _fit_torque(robot, examination, active, inherited is not None)
        held_out.append(errors)
        physics = replace(torque_fit.physics, servos=physics.servos)

    servo_fit = None
    keeps_servos = physics.servos is not None
    if has_servos:
        inherits = inherited is not None and not elastic
        servo_fit, errors, keeps_servos = _fit_servos(
            robot, examination, physics, active, inherits, quick
        )
        held_out.append(errors)
        if not keeps_servos:
            physics = replace(physics, servos=servo_fit.servos)
            twin = servo_fit.twin

    spring_fit = None
    if elastic:
        from armtrim_learn.identification.elastic_joints import identify_springs

        spring_fit = identify_springs(robot, examination.torque_logs(robot, physics), physics)
        physics = spring_fit.physics
        servo_fit = spring_fit.servo_fit or servo_fit

    if takes_torque(robot) and not quick and all(log.command is not None for log in logs):
        # A twin needs a profile that can drive the arm, and the model is whole without one.
        with contextlib.suppress(InputError):
            torque_logs = examination.torque_logs(robot, physics)
            twin = fit_twin(robot, torque_logs, commanded(physics, robot))

    # With --trust-effort, a person has accepted whatever disagrees with the URDF.
    accepted = physics if trust_effort else active.physics if active else None
    gate = judge_version(robot, physics, accepted, held_out, examination.doubts)
    return IdentifiedArm(
        physics,
        twin,
        data_source,
        examination,
        gate,
        keeps_servos,
        torque_fit,
        servo_fit,
        spring_fit,
    )


def takes_positions(robot: Robot) -> bool:
    """Return whether the profile says that the arm's hardware is sent positions."""
    command = robot.profile.command
    return command is not None and command.hardware_interface == "position"


def takes_torque(robot: Robot) -> bool:
    """Return whether the profile says that the arm's hardware is sent torques."""
    command = robot.profile.command
    return command is not None and command.hardware_interface == "effort"


def _signals_of(robot: Robot, logs: Sequence[Log]) -> tuple[bool, bool, bool]:
    """Return whether there is effort, whether positions were sent, and whether they are logged."""
    without_effort = [log for log in logs if log.effort is None]
    has_effort = not without_effort
    sends_positions = takes_positions(robot) or (robot.profile.command is None and not has_effort)
    has_servos = sends_positions and all(commanded_positions(log) is not None for log in logs)
    if not has_effort and not has_servos:
        cause = "needs an effort for every joint"
        if sends_positions:
            cause += ", or else the positions that were sent, as target or command"
        raise error_at(without_effort[0].source, None, cause)
    return has_effort, sends_positions, has_servos


def examine_targets(examination: Examination) -> None:
    """Leave out jogging, and refuse a target that the arm was not following."""
    jogged = []
    for index, log in examination.usable().items():
        jogged += jogged_parts(log, index)
    for log in replace(examination, left_out=examination.left_out + jogged).usable().values():
        require_following(log)
    examination.leave_out(jogged)


def _fit_torque(
    robot: Robot, examination: Examination, active: Version | None, inherits: bool
) -> tuple[Identification, HeldOutErrors]:
    """Fit the torque twice: without some motion, to be scored on that, and then with all of it."""
    reference = examination.reference or Reference(robot)

    def start_for(segments: list[Segment]) -> Physics | None:
        rows = rows_of(robot, [segments])
        if rows is None or not (inherits and reference.identified):
            return None
        return changed_model(reference, rows)

    logs = examination.torque_logs(robot, reference.physics)
    segments = studied_segments(robot, logs)
    if examination.loads and not reference.identified:
        # Only a first fit can tell how much friction the loads add.
        logs = examination.torque_logs(robot, fit_torque(robot, segments, None))
        segments = studied_segments(robot, logs)
    fitted, held_out = set_aside(segments)
    trial = fit_torque(robot, fitted, start_for(fitted))
    errors = torque_errors(robot, held_out, segments, trial, active)
    start = start_for(segments)
    fit = identify(robot, logs, start)
    lacks_cause = False
    if start is reference.physics:
        # The arm is unchanged, and its model stands for other logs too.
        unchanged = torque_errors(robot, held_out, segments, start, active)
        if errors.candidate.mean() > REQUIRED_RATIO * unchanged.candidate.mean():
            errors = unchanged
            fit = replace(fit, physics=_with_new_timing(robot, start, fit.physics))
        else:
            lacks_cause = True

    examination.doubts += _unlike_wear(reference, fit, lacks_cause)
    was_scored = np.any([segment.sliding[segment.rows].any(axis=0) for segment in held_out], axis=0)
    assert errors.urdf is not None
    fit = replace(
        fit,
        model_error=np.where(was_scored, errors.candidate, fit.model_error),
        urdf_error=np.where(was_scored, errors.urdf, fit.urdf_error),
    )
    return fit, errors


def _with_new_timing(robot: Robot, old: Physics, new: Physics) -> Physics:
    """Return the old model with the new delay and backlash, which torque errors hardly show."""
    terms = old.actuators.coefficients.copy()
    terms[:, BACKLASH] = new.actuators.coefficients[:, BACKLASH]
    actuators = replace(
        old.actuators, coefficients=terms, delay_s=new.actuators.delay_s, springs=None
    )
    return Physics(old.loaded(robot), actuators, residual_nm=old.residual_nm)


def _unlike_wear(reference: Reference, fit: Identification, lacks_cause: bool) -> list[str]:
    """Return how a fit differs from an identified model in ways that use does not bring about.

    `lacks_cause` says that it differs although no new tool or wear was found.
    """
    usual = reference.physics.residual_nm
    if usual is None:
        return []
    doubts = []
    max_growth = MAX_UNCHANGED_ERROR_GROWTH if lacks_cause else MAX_ERROR_GROWTH
    if fit.model_error.sum() > max_growth * usual.sum():
        doubts.append(
            f"it leaves {fit.model_error.mean():.3g} N m of its logs unexplained, and the active "
            f"version left {usual.mean():.3g} of its own, so the effort may be disturbed"
        )
    robot = reference.robot
    terms = fit.physics.actuators.coefficients - reference.physics.actuators.coefficients
    shift_nm = np.abs(terms[:, OFFSET])
    if lacks_cause and (shift_nm > MAX_OFFSET_SHIFT * usual).any():
        joint = np.argmax(shift_nm / usual)
        found = f"the effort of {robot.joints[joint]} has shifted by {shift_nm[joint]:.3g} N m"
        doubts.append(f"{found}; check the sensor's zero")
    before = reference_friction(robot, reference.physics)
    after = reference_friction(robot, fit.physics)
    for joint in np.flatnonzero(after + usual < MIN_FRICTION_RATIO * before):
        change = f"falls from {before[joint]:.3g} to {after[joint]:.3g} N m"
        doubts.append(
            f"the friction of {robot.joints[joint]} {change}; check its effort's unit and sign"
        )
    return doubts


def _fit_servos(
    robot: Robot,
    examination: Examination,
    physics: Physics,
    active: Version | None,
    inherits: bool,
    quick: bool,
) -> tuple[ServoIdentification, HeldOutErrors, bool]:
    """Fit the servos without the parts in contact, and score their twin on held-out parts.

    The last result says whether the active version's servos should stay.
    """
    usable = examination.usable()
    logs = list(usable.values())
    fit = identify_servos(robot, logs, physics, quick)
    simulated = [simulate_positions(robot, physics, fit.twin, log) for log in logs]
    indices = list(usable)
    blocked = [replace(part, log=indices[part.log]) for part in blocked_parts(logs, simulated)]
    if blocked:
        examination.leave_out(blocked)
        logs = list(examination.usable().values())
        fit = identify_servos(robot, logs, physics, quick)

    def score(model: Physics, twin: Twin | None) -> Array:
        error = _position_error(robot, model, twin, fit.held_out or logs)
        return 1e3 * np.hypot(error, _INDIFFERENCE_RAD)

    stock = fit.stock_error
    errors = HeldOutErrors(
        quantity="position",
        unit="mrad",
        candidate=score(physics, fit.trial),
        urdf=score(Physics.nominal(robot), None),
        allowed=1e3 * (MAX_UNEXPLAINED_LEAD * stock + 0.1 * stock.mean() + ENCODER_NOISE_RAD),
    )
    if active is None or active.physics.servos is None:
        return fit, errors, False
    examination.doubts += target_doubts(robot, logs, active)
    errors = replace(errors, active=score(active.physics, active.twin))
    if inherits and active.twin is not None:
        # The active servos stand for other logs too, so new ones must be clearly better.
        with_active_servos = score(physics, active.twin)
        if errors.candidate.mean() > REQUIRED_RATIO * with_active_servos.mean():
            return fit, replace(errors, candidate=with_active_servos), True
    left_rad = errors.candidate.mean() / 1e3
    if left_rad > MAX_LEAD_LEFT_BY_SUCCESSOR * stock.mean() + ENCODER_NOISE_RAD:
        examination.doubts.append(
            f"its new servos leave {left_rad / stock.mean():.0%} of the following error "
            "unexplained, so the target may not be what the arm was following"
        )
    if not fit.moved.all():
        still = ", ".join(np.array(robot.joints)[~fit.moved])
        examination.doubts.append(f"the logs do not move {still}; give the earlier logs too")
    return fit, errors, False


def _position_error(
    robot: Robot, physics: Physics, twin: Twin | None, logs: Sequence[Log]
) -> Array:
    """Return each joint's RMS error when its position is simulated from the commands alone."""
    errors = []
    for log in logs:
        error = robot.limits.difference(simulate_positions(robot, physics, twin, log), log.position)
        errors.append(
            error if log.followed is None or not log.followed.any() else error[log.followed]
        )
    return rms(np.concatenate(errors), 0)


def target_doubts(robot: Robot, logs: Sequence[Log], active: Version) -> list[str]:
    """Return how logs differ from the active version's servos, beyond a new load or wear."""
    if active.physics.servos is None:
        return []
    swap = _swapped_pair(robot, logs, active)
    if swap:
        return [f"against the active version, {' and '.join(swap)} seem to be swapped"]
    simulated = [simulate_positions(robot, active.physics, active.twin, log) for log in logs]
    change = change_of_target(robot, active.physics, logs, simulated)
    return [change] if change else []


def _swapped_pair(robot: Robot, logs: Sequence[Log], active: Version) -> list[str]:
    """Return the two joints that the active twin predicts far better when they change places."""
    log = max(logs, key=lambda log: np.ptp(log.position, axis=0).sum())
    log = log.part(slice(round(_SWAP_SAMPLE_S / log.step_s)))
    sent = sent_positions(log)
    least_error = REQUIRED_RATIO * _position_error(robot, active.physics, active.twin, [log]).sum()
    names = []
    for pair in itertools.combinations(range(len(robot.joints)), 2):
        order = np.arange(len(robot.joints))
        order[list(pair)] = pair[::-1]
        swapped = replace(log, position=log.position[:, order], target=sent[:, order])
        error = _position_error(robot, active.physics, active.twin, [swapped]).sum()
        if error + _INDIFFERENCE_RAD < least_error:
            least_error = error
            names = [robot.joints[joint] for joint in pair]
    return names
