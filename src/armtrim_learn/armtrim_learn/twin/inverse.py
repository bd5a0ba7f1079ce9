"""Finds the feedforward that makes a twin's servos follow a reference.

The servo model in the control path gives a command's lead from the reference's velocity,
acceleration and torque. Its terms start as the twin's own equations, solved for the command. They
are then tuned by driving the twin along the logs' own motion and along slow creeps and reversals.
That settles what has no closed form: how early and how sharply to cross the deadband.
"""

import numpy as np

from armtrim.arrays import Array, resample, rms
from armtrim.model.dynamics import Physics, TorqueModel, torque_scale
from armtrim.model.servo import (
    DEADBAND,
    LAG,
    LAG_GROWTH,
    PLAIN_SHAPE,
    SERVO_SHAPE,
    SERVO_TERMS,
    Servos,
)
from armtrim.model.twin import NO_LIMIT, Joints
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, low_pass
from armtrim_learn.twin import kernel
from armtrim_learn.twin.mechanism import mechanism_search
from armtrim_learn.twin.recording import SAMPLE_STEP_S, Links, Recording, Window
from armtrim_learn.twin.search import Range, Search

_LOGGED_STEPS = 10_000  # of the logs' own motion, in the reference
_SMOOTHING_S = 0.06  # of that motion, which leaves out its sticking and its encoder's steps
_CREEP_RAD = 0.04
_CREEP_S = 1.2
_PAUSE_S = 0.3
_WAVE_RAD = 0.06
_WAVE_S = 4.0
_WAVE_PERIODS = 3
_EDGE_S = 0.3
# The inverse replaces the regression's terms only if, on the twin, it takes away this share of the
# twin's own mean square error. A smaller gain could be the twin's mistake.
_MIN_GAIN = 0.7
_TYPICAL_RAD_S = 0.2  # The deadband is stated for this speed, under the mean load.
_CROSSING_RAD_S2 = 25.0  # Crossing the deadband asks about this much acceleration of the command.
_MIN_SMOOTHING_RAD_S = 0.003
_ITERATIONS = 6
_TINY = 1e-9
# The search has the deadband's parts, and the lag's growth, in radians and not as ratios.
_CANDIDATE = np.dtype([(name, float) for name in (*SERVO_TERMS, *SERVO_SHAPE)])


def invert(
    robot: Robot, physics: Physics, joints: Joints, recording: Recording, regressed: Servos
) -> Servos:
    """Return the servo model that inverts these mechanisms, on motion like a recording's.

    A joint keeps the terms of `regressed` unless the twin shows clearly that they are worse. So
    does a servo with integral action, whose inverse would need a memory that the model lacks.
    """
    course, motion = _course(robot, physics, recording)
    torque = TorqueModel(robot, physics.loaded(robot)).torque(motion, physics.actuators)
    limit = torque_scale(robot)
    coefficients = regressed.coefficients.copy()
    shape = regressed.full_shape.copy()
    for joint, record in enumerate(np.asarray(kernel.as_records(joints))[:, None]):
        if record["servo_integral_per_s"] > 0:
            continue
        drive = _Drive(course, joint, record, motion, torque, limit)
        inverse = _tuned(drive, record[0], limit[joint])
        before = np.square(drive.errors(Servos(coefficients[[joint]], shape[[joint]]))).mean()
        after = np.square(drive.errors(inverse)).mean()
        doubt = mechanism_search(recording, joint, {}).mean_squares(record)[0]
        if before - after > _MIN_GAIN * doubt:
            coefficients[joint] = inverse.coefficients[0]
            shape[joint] = inverse.full_shape[0]
    return Servos(coefficients, None if (shape == PLAIN_SHAPE).all() else shape)


class _Drive:
    """Drives one joint's twin along the course, under the feedforward of some servo models."""

    def __init__(
        self,
        course: Recording,
        joint: int,
        record: np.ndarray,
        motion: Motion,
        torque: Array,
        limit: Array,
    ) -> None:
        self.duration_s = course.duration_s
        self.load_nm = float(np.abs(torque[:, joint]).mean())
        self._course = course
        self._joint = joint
        self._record = record
        self._steps = motion.time / course.step_s
        self._velocity = motion.velocity[:, [joint]]
        self._acceleration = motion.acceleration[:, [joint]]
        self._torque = torque[:, [joint]]
        self._limit = limit[[joint]]

    def errors(self, servos: Servos) -> Array:
        """Return the tracking error under each row of `servos`, (rows, models)."""
        course = self._course
        reference = course.logged.angle[self._joint]
        torque = np.repeat(self._torque, len(servos.coefficients), axis=1)
        leads = servos.lead(self._velocity, self._acceleration, torque, self._limit)
        angles = []
        for lead in resample(np.arange(len(reference), dtype=float), self._steps, leads).T:
            course.logged.command[self._joint] = reference + lead
            angles.append(course.replay(self._joint, self._record)[kernel.ANGLE, :, 0])
        return np.transpose(angles) - course.measured[:, [self._joint]]


def _tuned(drive: _Drive, mechanism: np.void, torque_limit: float) -> Servos:
    """Return the servo model under which one joint's twin tracks best."""
    load_nm = drive.load_nm

    def simulate(candidates: np.ndarray) -> Array:
        return drive.errors(_servos(candidates, load_nm))

    start = _solved(mechanism)
    rad = float(np.clip(rms(simulate(start)), 1e-5, 0.01))
    rad_per_nm = rad / max(load_nm, 0.05 * torque_limit)

    def near(name: str, size: float, factor: float) -> Range:
        """Keep a term near the twin's own, so that it cannot stand in for another."""
        solved = float(start[name][0])
        return Range(size, low=max(solved / factor - size, 0.0), high=solved * factor + size)

    ranges = {
        "compliance_rad_nm": near("compliance_rad_nm", rad_per_nm, 1.5),
        "lag_s": near("lag_s", rad, 1.2),
        "lag_s2": Range(rad / 3),
        "play_rad": near("play_rad", rad, 2.0),
        "bias_rad": Range(rad, low=-np.inf),
        "deadband_unloaded": near("deadband_unloaded", rad, 2.0),
        "deadband_per_nm": near("deadband_per_nm", rad_per_nm, 2.0),
        "breakaway": near("breakaway", rad, 2.0),
        "breakaway_rad_s": Range(0.05, low=0.02, high=1.0),
        "advance_s": Range(0.02, high=0.5),
        "deadband_smoothing_rad_s": Range(0.005, low=_MIN_SMOOTHING_RAD_S, high=0.1),
    }
    if mechanism["max_acceleration"] < NO_LIMIT:
        ranges["lag_growth_s_rad"] = near("lag_growth_s_rad", rad, 1.5)
    best = Search(simulate, ranges, drive.duration_s).improve(start, start, _ITERATIONS)
    return _servos(best, load_nm)


def _solved(p: np.void) -> np.ndarray:
    """Return the candidate that solves a mechanism's equations for the command in steady motion."""
    # Friction that grows with the drive calls for more drive, and so for more friction.
    gain = 1 / (1 - p["drive_friction"] ** 2)
    pushed = gain * (1 + p["drive_friction"] / 2)
    unseen = 1 - p["senses_link"]
    delay_s = p["delay_s"]
    response_s = p["servo_kd"] + pushed * p["viscous"]
    candidate = np.zeros(1, _CANDIDATE)
    candidate["compliance_rad_nm"] = gain * p["load_coupling"] + unseen * p["gear_compliance"]
    candidate["lag_s"] = delay_s + response_s
    candidate["lag_s2"] = delay_s * (delay_s / 2 + response_s) + p["rotor"]
    candidate["play_rad"] = unseen * p["backlash"]
    candidate["bias_rad"] = p["offset"]
    candidate["deadband_unloaded"] = pushed * p["coulomb"]
    per_load = p["load_friction"] + p["drive_friction"]
    candidate["deadband_per_nm"] = gain * per_load * p["load_coupling"]
    candidate["breakaway"] = pushed * p["stribeck"]
    candidate["breakaway_rad_s"] = p["stribeck_rad_s"]
    candidate["advance_s"] = delay_s
    candidate["deadband_smoothing_rad_s"] = 2 * _MIN_SMOOTHING_RAD_S
    if p["max_acceleration"] < NO_LIMIT:  # A ramp stays its stopping distance behind.
        candidate["lag_growth_s_rad"] = 1 / (2 * p["max_acceleration"])
        candidate["growth_advance_s"] = delay_s + response_s
    return candidate


def _servos(candidates: np.ndarray, load_nm: float) -> Servos:
    """Return a servo for each candidate, with its deadband as it is in typical motion."""
    coefficients = np.column_stack([candidates[name] for name in SERVO_TERMS])
    shape = candidates.copy()
    shape["deadband_unloaded"] += _TINY
    sliding = shape["deadband_unloaded"] + shape["deadband_per_nm"] * load_nm
    fading = np.exp(-np.square(_TYPICAL_RAD_S / shape["breakaway_rad_s"]))
    deadband = sliding + shape["breakaway"] * np.maximum(fading, 0.1)
    shape["crossing_s"] = np.sqrt((sliding + shape["breakaway"]) / _CROSSING_RAD_S2)
    for name in ("deadband_unloaded", "deadband_per_nm", "breakaway"):
        shape[name] /= deadband
    coefficients[:, DEADBAND] = deadband
    table = np.column_stack([shape[name] for name in SERVO_SHAPE])
    table[:, LAG_GROWTH] /= np.maximum(coefficients[:, LAG], 1e-3)
    return Servos(coefficients, table)


def _course(robot: Robot, physics: Physics, recording: Recording) -> tuple[Recording, Motion]:
    """Return references to follow, and their motion at the times of the feedforward's rows."""
    step_s = recording.step_s
    count = max(round(len(recording.windows) * _LOGGED_STEPS / recording.ends[-1]), 1)
    chosen = np.unique(np.linspace(0, len(recording.windows) - 1, count).astype(int))
    paths = [low_pass(recording.windows[i].logged.angle.T, step_s, _SMOOTHING_S) for i in chosen]
    paths.append(_slow_motion(np.median(recording.measured, axis=0), step_s))

    links = Links(robot, physics, takes_positions=True)
    stride = max(round(SAMPLE_STEP_S / step_s), 1)
    windows = []
    rates = []
    for path in paths:
        rows = np.arange(round(_EDGE_S / step_s), len(path), stride)
        windows.append(Window(links.logged(path, path, step_s), rows.astype(float), path[rows]))
        velocity = np.gradient(path, step_s, axis=0)
        rates.append([path, velocity, np.gradient(velocity, step_s, axis=0)])
    course = Recording(windows, step_s, recording.feedback)
    position, velocity, acceleration = np.concatenate(rates, axis=1)
    motion = Motion(step_s * np.arange(len(position)), position, velocity, acceleration)
    return course, motion.part(slice(None, None, stride))


def _slow_motion(pose: Array, step_s: float) -> Array:
    """Return minimum-jerk creeps about a pose with a pause before each, and then a few waves."""
    x = np.clip(np.arange(-_PAUSE_S, _CREEP_S, step_s) / _CREEP_S, 0.0, 1.0)
    creep = _CREEP_RAD * x**3 * (10 - 15 * x + 6 * x**2)
    there = np.append(creep, _CREEP_RAD + creep)
    x = np.arange(0, 1, step_s / _WAVE_S)
    waves = _WAVE_RAD * np.sin(np.pi * x) ** 3 * np.sin(2 * np.pi * _WAVE_PERIODS * x)
    return pose + np.concatenate([there, 2 * _CREEP_RAD - there, waves])[:, None]
