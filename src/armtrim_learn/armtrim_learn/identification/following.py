"""Checks that a position arm was following its target, and finds the parts in which it was not."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from armtrim.arrays import Array, rms
from armtrim.errors import error_at
from armtrim.limits import wrapped
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import PAYLOAD_TERMS, RigidBody, payload_body
from armtrim.model.servo import COMPLIANCE
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass
from armtrim_learn.identification.screening import LeftOut, constant_runs, spans
from armtrim_learn.twin.recording import MAX_LEAD_RAD, commanded_positions

SETTLING_S = 0.5  # A joint may overshoot a target that has stood still for less than this.
JOGGED_RAD = 0.05
MAX_STEP_LAG_S = 0.35  # An arm that takes longer to reach its targets is given goals.
MIN_CONTACT_S = 0.3
CONTACT_DEVIATIONS = 6.0
MIN_CONTACT_RAD = 0.02
HARMFUL_RATIO = 1.15  # by which a fault must raise the active model's error to matter
MAX_LEFT_BY_WEAR = 0.5  # of the active model's error, if wear is to account for a longer lag
MIN_UNEVEN_WEAR = 0.17  # how much the joints' added lags must differ, over their mean
_LAG_NOISE_S = 0.002
_ROUGHNESS_OF_WEAR = 0.1  # the part of its effect that these linear terms may get wrong
_MOVING_RAD_S = 0.05
_SMOOTHING_S = 0.03
_NOISE_RAD = 1e-4
_MAX_ROWS = 3000


def sent_positions(log: Log) -> Array:
    """Return the positions that were sent, from a log that is known to hold them."""
    sent = commanded_positions(log)
    assert sent is not None
    return sent


def jogged_parts(log: Log, index: int) -> list[LeftOut]:
    """Return where a target stands still while its joint moves away from it."""
    sent = sent_positions(log)
    distance = np.abs(wrapped(sent - log.position))
    jogged = np.zeros(len(log.time), bool)
    for joint in range(len(log.joints)):
        for run in constant_runs(sent[:, joint], log.time, SETTLING_S):
            time = log.time[run]
            away = distance[run, joint]
            growth = away - np.minimum.accumulate(away)
            # An overshoot comes back, and a jogged joint is still away once it should have settled.
            is_away = (growth > JOGGED_RAD) & (time > time[0] + SETTLING_S)
            if is_away.sum() * log.step_s < MIN_CONTACT_S and not is_away[-1]:
                continue
            if growth.max() < 2 * JOGGED_RAD and not _ends_in_a_leap(sent[:, joint], run):
                continue
            began = np.flatnonzero(growth[: np.argmax(is_away)] <= 0.02 * JOGGED_RAD)[-1]
            jogged[run.start + began : run.stop] = True
    cause = "the arm moves while its target stands still, as in jogging"
    return [
        LeftOut(index, log.time[start], log.time[stop - 1] + SETTLING_S / 2, cause)
        for start, stop in spans(jogged)
    ]


def _ends_in_a_leap(target: Array, run: slice) -> bool:
    return run.stop < len(target) and abs(target[run.stop] - target[run.stop - 1]) > JOGGED_RAD


def require_following(log: Log) -> None:
    """Refuse a log whose target is not what the joints were following, and name the cause."""
    sent = sent_positions(log)
    rows = slice(None) if log.followed is None or not log.followed.any() else log.followed
    lead = wrapped(sent - log.position)
    speed = np.abs(_velocity(log))
    moving = speed > _MOVING_RAD_S
    stands_still = np.diff(sent, axis=0, prepend=sent[:1]) == 0
    if moving.any() and stands_still[moving].mean() > 0.8:
        lag_s = np.abs(lead[moving]).sum() / speed[moving].sum()
        if lag_s > MAX_STEP_LAG_S:
            found = (
                f"the target stands still while the arm moves, and is {lag_s:.1f} s ahead of it: "
                "it seems to be each move's goal, and not the set-point that the arm was following"
            )
            raise error_at(log.source, None, f"{found}. Record the controller's reference")
    typical = np.median(np.abs(lead[rows]), axis=0)
    for joint in np.argsort(-typical):
        cause = _why_not_followed(log.joints, joint, sent[rows], log.position[rows])
        if cause is None and typical[joint] > MAX_LEAD_RAD:
            cause = "check the target's unit, sign and zero, and that it is from the same run"
        if cause is not None:
            found = f"{log.joints[joint]} is typically {typical[joint]:.3g} rad from its target"
            raise error_at(log.source, None, f"{found}, so it was not following it: {cause}")


def _why_not_followed(
    joints: Sequence[str], joint: int, sent: Array, position: Array
) -> str | None:
    """Return a simple change that brings a distant target near its joint, if there is one."""
    own = sent[:, joint]
    measured = position[:, joint]
    distance = rms(wrapped(own - measured))
    if distance < MAX_LEAD_RAD / 2:
        return None
    candidates = {"the target has the wrong sign": -own}
    if np.abs(own).max() > 2 * np.pi:
        candidates["the target is in degrees"] = np.radians(own)
    for other, name in enumerate(joints):
        if rms(wrapped(own - position[:, other])) < distance / 3:
            candidates[f"its target seems to be swapped with that of {name}"] = sent[:, other]
    offset = float(np.median(own - measured))
    if abs(offset) > MAX_LEAD_RAD:
        candidates[f"the target's zero is {offset:.2f} rad off"] = own - offset
    distances = {cause: rms(target - measured) for cause, target in candidates.items()}
    cause = min(distances, key=distances.__getitem__)
    return cause if distances[cause] < distance / 3 else None


def blocked_parts(logs: Sequence[Log], simulated: Sequence[Array]) -> list[LeftOut]:
    """Return where a joint stays much further from its twin than usual, as it does in contact.

    A twin is least exact in fast motion, so only what exceeds a part of the lead counts.
    """
    errors = [wrapped(log.position - twin) for log, twin in zip(logs, simulated, strict=True)]
    deviation = 1.5 * np.median(np.abs(np.concatenate(errors)), axis=0)
    usual_rad = np.maximum(CONTACT_DEVIATIONS * deviation, MIN_CONTACT_RAD)
    parts = []
    for index, (log, error) in enumerate(zip(logs, errors, strict=True)):
        twins_lead = np.abs(wrapped(sent_positions(log) - simulated[index]))
        width = 1 + 2 * round(SETTLING_S / log.step_s)
        recent_lead = low_pass(twins_lead, log.step_s, SETTLING_S)
        excess = np.abs(error) / (usual_rad + 0.5 * recent_lead)
        if log.followed is not None:
            excess[~log.followed] = 0.0
        lasting = median_filter(excess.max(axis=1), min(width, len(excess)), mode="nearest")
        # The part reaches as far as the error stays at half of the threshold.
        for start, stop in spans(lasting > 0.5):
            if lasting[start:stop].max() > 1:
                start_s = log.time[start] - MIN_CONTACT_S
                parts.append(LeftOut(index, start_s, log.time[stop - 1] + MIN_CONTACT_S, "contact"))
    return parts


def change_of_target(
    robot: Robot, active: Physics, logs: Sequence[Log], simulated: Sequence[Array]
) -> str | None:
    """Return how logs differ from the active model in a way that no load or wear explains.

    `simulated` is where the active version's twin goes under each log's commands.
    """
    assert active.servos is not None
    terms = active.servos.coefficients
    count = len(robot.joints)
    parts = []
    for log, twin in zip(logs, simulated, strict=True):
        signals = np.stack([log.position, _velocity(log), wrapped(twin - log.position)], axis=1)
        parts.append(signals if log.followed is None else signals[log.followed])
    table = np.concatenate(parts)
    position, velocity, shortfall = table[:: 1 + len(table) // _MAX_ROWS].swapaxes(0, 1)

    def per_joint(values: Array) -> Array:
        return values[..., None] * np.eye(count)

    rest = np.zeros_like(position)
    regressor = RigidBody(robot).regressor(position, rest, rest)
    first = 10 * payload_body(robot)
    tool = regressor[..., first : first + len(PAYLOAD_TERMS)] * terms[:, COMPLIANCE, None]
    load = np.abs(regressor @ active.loaded(robot).ravel())
    direction = np.tanh(velocity / 0.01)
    real = [per_joint(direction), per_joint(direction * load), tool]

    def fitted(*columns: Array) -> tuple[Array, float]:
        """Return the first columns' weights, one for each joint, and the error that is left."""
        matrix = np.concatenate([*columns, *real], axis=-1)
        weights = np.linalg.lstsq(np.concatenate(matrix), shortfall.ravel(), rcond=1e-6)[0]
        error = rms(shortfall - matrix @ weights, 0) + _NOISE_RAD
        return weights[:count], float(error.sum())

    faults = {
        "zero": per_joint(np.ones_like(position)),
        "scale": per_joint(position - position.mean(axis=0)),
    }
    # Wear slows each joint by an amount of its own, and a late signal delays them all alike.
    longer_s, error = fitted(per_joint(velocity))
    is_uneven = (
        longer_s.min() > -_LAG_NOISE_S and longer_s.std() > MIN_UNEVEN_WEAR * longer_s.mean()
    )
    whole_error = rms(shortfall, 0).sum()
    slack = 0.0
    if is_uneven and error < MAX_LEFT_BY_WEAR * whole_error:
        real.append(per_joint(velocity))
        slack = _ROUGHNESS_OF_WEAR * whole_error
    else:
        faults["lag"] = per_joint(velocity)
    fits = {name: fitted(columns) for name, columns in faults.items()}
    name = min(fits, key=lambda name: fits[name][1])
    sizes, error = fits[name]
    if fitted()[1] < HARMFUL_RATIO * error + slack:
        return None
    joint = int(np.argmax(rms(faults[name] @ sizes, 0)))
    size = sizes[joint]
    found = {
        "lag": f"lags by {1e3 * size:+.0f} ms, as if a signal had another delay",
        "zero": f"is {1e3 * abs(size):.1f} mrad off, as if its zero had moved",
        "scale": f"moves {1 - size:.3f} times as far, as if a signal had another unit",
    }
    return f"against the active version, {robot.joints[joint]} {found[name]}"


def _velocity(log: Log) -> Array:
    steps = np.diff(np.unwrap(log.position, axis=0), axis=0)
    rates = steps / np.maximum(np.diff(log.time), log.step_s)[:, None]
    padded = np.pad(rates, ((1, 1), (0, 0)), mode="edge")
    return low_pass((padded[1:] + padded[:-1]) / 2, log.step_s, _SMOOTHING_S)
