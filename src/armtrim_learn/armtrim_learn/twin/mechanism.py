"""Fits each joint's mechanism by simulation error.

A regression explains the command by the measured motion. That goes wrong where a joint sticks or
runs at a limit, since many commands then give the same motion. Here the commands are replayed, and
Levenberg-Marquardt steps bring the simulated angle close to the measured one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array, rms
from armtrim_learn.twin import kernel
from armtrim_learn.twin.recording import Recording
from armtrim_learn.twin.search import Range, Search

SCOUTING_STEPS = 8000  # of the logs, on which the guesses are compared
_SCOUTING_ITERATIONS = 6
# A regression leaves out stuck joints and smooths the rest, so it hardly sees them break away.
_BREAKAWAY_FRACTION = 0.2  # of the Coulomb friction
_BREAKAWAY_RAD_S = 0.04
_SLOWEST_INTEGRAL_PER_S = 0.5  # A window cannot show what a slower one would do over minutes.
_SHIFTS_S = np.geomspace(0.001, 3.0, 60)
_SOFTEST_RAD = 1.0  # No joint gives way further than this at its torque limit.


def mechanism_search(recording: Recording, joint: int, ranges: Mapping[str, Range]) -> Search:
    """Return the search for the mechanism that replays one joint of a recording best."""
    measured = recording.link_angle(joint)[:, None]

    def simulate(candidates: np.ndarray) -> Array:
        return recording.replay(joint, candidates)[kernel.ANGLE] - measured

    return Search(simulate, ranges, recording.duration_s)


@dataclass(frozen=True, eq=False)
class Guess:
    """A mechanism to start from, as one record of `kernel.PARAMETERS`, and what may change."""

    record: np.ndarray
    ranges: Mapping[str, Range]


def best_guess(
    recording: Recording, joint: int, guesses: Sequence[Guess]
) -> tuple[Guess, np.ndarray]:
    """Take a few steps from each guess on a part of the logs. Return the best, and where it got."""
    part = recording.busiest(joint, SCOUTING_STEPS)
    found = []
    for guess in guesses:
        scout = mechanism_search(part, joint, guess.ranges)
        found.append(scout.improve(guess.record, guess.record, _SCOUTING_ITERATIONS))
    best = int(mechanism_search(recording, joint, {}).mean_squares(np.concatenate(found)).argmin())
    return guesses[best], found[best]


def servo_guesses(
    recording: Recording, joint: int, regressed: np.ndarray, torque_scale: float
) -> list[Guess]:
    """Return a guess for each kind of position servo. The search cannot get from one to another.

    `regressed` is the servo that a regression suggests, with kp = 1.
    """
    logged = recording.logged[joint]
    lag_s = float(regressed["delay_s"][0] + regressed["viscous"][0])
    unexplained = logged.command - logged.angle - lag_s * logged.speed
    rad = float(np.clip(rms(unexplained), 1e-5, 0.02))
    rad_per_nm = rad / max(float(rms(logged.link_torque)), 0.05 * torque_scale) / 3
    time_s = float(np.clip(lag_s / 5, 0.001, 0.02))
    top_speed = max(float(np.quantile(np.abs(logged.speed), 0.999)), 0.1)
    common = {
        "delay_s": Range(time_s),
        "viscous": Range(time_s),
        "rotor": Range(time_s**2),
        "offset": Range(rad, low=-np.inf),
        "load_coupling": Range(rad_per_nm, high=_SOFTEST_RAD / torque_scale),
        "coulomb": Range(rad / 5),
        "load_friction": Range(0.1, high=2.0),
        "stribeck": Range(rad / 5),
        "stribeck_rad_s": Range(0.02, low=0.003, high=2.0),
    }
    gears = {
        "backlash": Range(rad / 2),
        "gear_compliance": Range(rad_per_nm, high=_SOFTEST_RAD / torque_scale),
        "senses_link": Range(0.5, high=1.0),
    }
    hobby = common | {
        "drive_friction": Range(0.1, high=0.9),
        "limit": Range(1.0),
        "max_speed": Range(0.2 / top_speed),
        "max_acceleration": Range(0.02 * time_s / top_speed**2 + 0.002),
    }
    industrial = (
        common
        | gears
        | {
            "servo_integral_per_s": Range(0.3, low=_SLOWEST_INTEGRAL_PER_S, high=60.0),
            "servo_kd": Range(time_s),
            "lag_s": Range(0.003, high=0.02),
            "gravity_share": Range(0.5, high=1.0),
        }
    )

    # Gears with much friction, which grows with the torque through them and at low speed. A limit
    # that is never reached has no slope, so each starts low enough to be felt.
    proportional = regressed.copy()
    proportional["senses_link"] = 1.0
    proportional["backlash"] = 0.0
    proportional["coulomb"] = regressed["coulomb"] / 2
    proportional["stribeck"] = regressed["coulomb"] / 4
    proportional["stribeck_rad_s"] = 0.15
    proportional["load_friction"] = 0.2
    proportional["drive_friction"] = 0.2
    proportional["max_speed"] = 1.2 * top_speed
    proportional["max_acceleration"] = 30.0

    # A servo that ramps its goal slowly, which a regression mistakes for a long lag.
    ramped = regressed.copy()
    ramped["senses_link"] = 1.0
    ramped["backlash"] = 0.0
    ramped["delay_s"] = min(lag_s / 4, 0.04)
    ramped["viscous"] = min(lag_s / 2, 0.05)
    ramped["rotor"] = ramped["viscous"] ** 2 / 8
    ramped["max_speed"] = top_speed
    ramped["max_acceleration"] = np.clip(2 * rms(logged.speed) / max(lag_s, 0.01), 2.0, 200.0)
    ramped["coulomb"] = min(regressed["coulomb"][0], rad)

    # Backlash, which the servo's own encoder may or may not see. A long lag is all delay here.
    slack = regressed.copy()
    slack["viscous"] = min(regressed["viscous"][0], 0.08)
    slack["delay_s"] = max(_best_shift_s(logged, recording.step_s) - slack["viscous"][0], 0.0)
    slack["coulomb"] = min(regressed["coulomb"][0], rad)
    slack["rotor"] = min(regressed["rotor"][0], slack["viscous"][0] ** 2)
    slack["senses_link"] = 0.5
    slack["backlash"] = max(regressed["backlash"][0], rad / 2)
    slack["max_acceleration"] = 60.0

    # A smart servo with a slow integral on top.
    integrating = proportional.copy()
    integrating["max_acceleration"] = 60.0
    integrating["servo_integral_per_s"] = 1.5
    integrating["load_coupling"] = max(regressed["load_coupling"][0], 3 * rad_per_nm)
    integrating["coulomb"] = max(regressed["coulomb"][0], rad / 5)
    with_integral = hobby | {"servo_integral_per_s": industrial["servo_integral_per_s"]}

    # A cascade, whose integral hides the load. That shows only in the twist of the gears.
    cascaded = regressed.copy()
    stiff_rad_nm = 0.03 / torque_scale
    cascaded["servo_kd"] = regressed["viscous"]
    cascaded["viscous"] = 0.0
    cascaded["servo_integral_per_s"] = 10.0
    cascaded["gravity_share"] = 1.0
    cascaded["rotor"] = cascaded["servo_kd"] ** 2 / 8
    balanced_rad_nm = cascaded["rotor"][0] * logged.inverse_inertia.mean()
    cascaded["load_coupling"] = min(balanced_rad_nm, stiff_rad_nm)
    cascaded["gear_compliance"] = min(regressed["load_coupling"][0], stiff_rad_nm)
    cascaded["coulomb"] = 0.05 * torque_scale * cascaded["load_coupling"]
    cascaded["stribeck"] = _BREAKAWAY_FRACTION * cascaded["coulomb"]
    cascaded["stribeck_rad_s"] = _BREAKAWAY_RAD_S
    return [
        Guess(proportional, hobby),
        Guess(ramped, hobby),
        Guess(slack, hobby | gears),
        Guess(integrating, with_integral),
        Guess(cascaded, industrial),
    ]


def _best_shift_s(logged: np.recarray, step_s: float) -> float:
    """Return the delay of the command that brings it nearest to the angle."""
    shifts = np.unique(np.rint(_SHIFTS_S / step_s).astype(int))
    shifts = shifts[shifts <= len(logged) // 2]
    angle = logged.angle[shifts[-1] :]
    misses = [
        np.abs(logged.command[shifts[-1] - shift :][: len(angle)] - angle).mean()
        for shift in shifts
    ]
    return float(step_s * shifts[np.argmin(misses)])


def motor_guess(identified: np.ndarray, torque_scale: float) -> Guess:
    """Return the guess for a joint that takes torque: its identified terms, with true sticking."""
    nm = 0.005 * torque_scale
    rotor = float(identified["rotor"][0])
    record = identified.copy()
    record["smoothing_rad_s"] = 0.0
    record["stribeck"] = np.maximum(record["stribeck"], _BREAKAWAY_FRACTION * record["coulomb"])
    record["stribeck_rad_s"] = np.minimum(record["stribeck_rad_s"], _BREAKAWAY_RAD_S)
    delay_is_known = identified["lag_s"] > 0
    ranges = {
        "delay_s": Range(0.003, high=0.1),
        "lag_s": Range(0.003, high=0.1),
        "rotor": Range(rotor, low=rotor / 10),
        "offset": Range(nm, low=-np.inf),
        "viscous": Range(nm),
        "coulomb": Range(nm),
        "load_friction": Range(0.02, high=1.0),
        "stribeck": Range(nm),
        "stribeck_rad_s": Range(0.02, low=0.003, high=2.0),
        "backlash": Range(3e-4),
        "gear_compliance": Range(1e-3 / torque_scale),
    }
    if delay_is_known:  # Under feedback, a simulation error is a poor judge of the delay.
        del ranges["delay_s"], ranges["lag_s"]
    return Guess(record, ranges)
