"""Chooses the hidden units of a joint's actuator network.

Each unit is a sinusoid. Some span the joint's own angle, speed and load. The others are found in
the error that those leave: on the peaks of its spectrum over angle, and over the whole pose.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from armtrim.arrays import Array, rms
from armtrim.model.twin import (
    ANGLE,
    FRICTION,
    LOAD_INPUT,
    PER_LOAD,
    PER_LOAD_SIZE,
    SPEED_INPUT,
    TORQUE,
)
from armtrim.signals import low_pass
from armtrim_learn.ripple import ripple_frequency
from armtrim_learn.twin import kernel
from armtrim_learn.twin.pose_units import train_pose_units
from armtrim_learn.twin.recording import Recording

RIPPLE_PEAKS = 3
POSE_FREQUENCIES = 10
# The fixed frequencies of each group of units: over the angle in rad, or over an input of size 1.
_TREND_PER_RAD = 0.8
_COARSE_PER_RAD = (1.7, 2.7, 3.8)
_FINE_PER_RAD = (5.0, 6.5, 8.0, 9.5, 11.0, 13.0, 15.0)
_SPEED_FREQUENCIES = (0.5, 1.2, 2.2)
_LOAD_FREQUENCIES = (1.5, 4.0)
_RANDOM_FREQUENCIES = 16
_RANDOM_PER_RAD = 1.5
_SLIDING_RAD_S = 0.05
_RIPPLE_SMOOTHING_S = 0.002
_TREND_S = 0.1
_PEAK_WIDTH_PER_RAD = 2.0
_MAX_RIPPLE_ROWS = 40_000


@dataclass(frozen=True, eq=False)
class Group:
    """Hidden units that share a prior: a sine and a cosine for each column of `frequencies`."""

    frequencies: Array  # (n + 2, k)
    outputs: tuple[int, ...]  # those that the units feed


class HiddenLayer:
    """Makes the groups of units for one joint of a recording."""

    def __init__(self, recording: Recording, joint: int, takes_positions: bool) -> None:
        self._recording = recording
        self._joint = joint
        self._count = recording.measured.shape[1]
        # Under feedback on the encoder, an offset of its reading cannot be told from a torque.
        self._static = (TORQUE, ANGLE) if takes_positions else (TORQUE,)

    def fixed_groups(self) -> list[Group]:
        """Return the units that every joint has. The last group is random, over the whole pose."""
        static = self._static
        random = np.random.default_rng(self._joint)
        drawn = random.normal(0, _RANDOM_PER_RAD, (self._count, _RANDOM_FREQUENCIES))
        return [
            Group(self._over(self._joint, (_TREND_PER_RAD,)), (*static, PER_LOAD, FRICTION)),
            Group(_over_pose(_TREND_PER_RAD * np.eye(self._count)), (TORQUE, FRICTION)),
            Group(self._over(self._joint, _COARSE_PER_RAD), (*static, PER_LOAD, FRICTION)),
            Group(self._over(self._joint, _FINE_PER_RAD), (*static, PER_LOAD_SIZE, FRICTION)),
            Group(self._over(SPEED_INPUT, _SPEED_FREQUENCIES), (TORQUE, PER_LOAD, FRICTION)),
            Group(self._over(LOAD_INPUT, _LOAD_FREQUENCIES), (*static, FRICTION)),
            Group(_over_pose(drawn), (TORQUE, FRICTION)),
        ]

    def pose_group(self, record: np.void, speed: Array, error: Array, known: Array) -> Group:
        """Return units that are trained on an error at the samples.

        Args:
            record: The joint's mechanism.
            speed: Its speed at every step.
            error: (rows,).
            known: What other units can do to the error, (rows, features).
        """
        recording = self._recording
        stiffness, damping = recording.feedback[self._joint]
        # A torque shows in the error this much later. Behind an integral it hardly shows at all.
        lag_s = (damping + record["viscous"]) / (stiffness + record["servo_kp"])
        steps = np.maximum(recording.samples - lag_s / recording.step_s, 0).astype(int)
        pose = recording.logged.angle[:, steps].T
        direction = np.sign(speed[steps])
        moving = (direction != 0) & (speed[recording.samples.astype(int)] != 0)
        trained = train_pose_units(
            pose[moving], direction[moving], error[moving], known[moving], POSE_FREQUENCIES
        )
        return Group(_over_pose(trained), (*self._static, FRICTION))

    def empty_pose_group(self) -> Group:
        """Return units that only hold the place of `pose_group`."""
        return Group(np.zeros((self._count + 2, POSE_FREQUENCIES)), ())

    def ripple_groups(self, peaks: Array) -> list[Group]:
        """Return a group for each frequency over the joint's angle."""
        outputs = (*self._static, PER_LOAD, PER_LOAD_SIZE, FRICTION)
        return [Group(self._over(self._joint, (peak,)), outputs) for peak in peaks]

    def _over(self, column: int, frequencies: tuple[float, ...]) -> Array:
        table = np.zeros((self._count + 2, len(frequencies)))
        table[column] = frequencies
        return table


def _over_pose(frequencies: Array) -> Array:
    return np.vstack([frequencies, np.zeros((2, frequencies.shape[1]))])


def ripple_peaks(
    recording: Recording, joint: int, record: np.void, trace: Array, known: float
) -> Array:
    """Return the frequencies over angle at which the torque that the twin lacks repeats itself.

    `trace` is the joint's own, (3, steps). `known` is what identification found, or zero. It comes
    first, since the mechanism does not say how that ripple grows with the load.
    """
    h = recording.step_s
    logged = recording.logged[joint]
    speed = trace[kernel.MOTOR_SPEED]
    error = low_pass(logged.angle - trace[kernel.ANGLE], h, _RIPPLE_SMOOTHING_S)
    stiffness, damping = recording.feedback[joint]
    rate = np.gradient(error, h)
    lacking = (record["rotor"] + record["load_coupling"] / logged.inverse_inertia) * np.gradient(
        rate, h
    )
    lacking += (record["viscous"] + record["servo_kd"] + damping) * rate
    lacking += (record["servo_kp"] + stiffness) * error
    lacking -= low_pass(lacking, h, _TREND_S)
    usable = np.abs(speed) > _SLIDING_RAD_S
    for start in recording.starts:
        usable[max(start - round(_TREND_S / h), 0) : start + round(_TREND_S / h)] = False
    peaks = np.zeros(RIPPLE_PEAKS)
    if not usable.any():
        return peaks
    rows = np.flatnonzero(usable)[:: 1 + usable.sum() // _MAX_RIPPLE_ROWS]
    angle = logged.angle[rows]
    lacking = np.clip(lacking[rows], *np.quantile(lacking[rows], [0.005, 0.995]))
    load = trace[kernel.LOAD, rows] / (rms(trace[kernel.LOAD, rows]) + 1e-12)
    gains = np.array([np.ones_like(load), np.abs(load), load])

    def without(frequency: float, torque: Array) -> Array:
        """Return the torque less its ripple at this frequency, which may vary with the load."""
        phase = (frequency * angle).astype(np.float32)
        waves = np.vstack([gains * np.sin(phase), gains * np.cos(phase)])
        gram = waves @ waves.T + 1e-6 * len(angle) * np.eye(len(waves))
        return torque - np.linalg.solve(gram, waves @ torque) @ waves

    def next_peak(torque: Array) -> float:
        """A load that changes with the angle shifts the spectrum's peak, so a fit centres it."""
        for gain in gains:
            near = ripple_frequency(angle, torque * gain)
            if near:
                bounds = (near - _PEAK_WIDTH_PER_RAD, near + _PEAK_WIDTH_PER_RAD)
                search = minimize_scalar(
                    lambda x: rms(without(x, torque)), bounds=bounds, options={"xatol": 0.02}
                )
                return float(search.x)
        return 0.0

    for place in range(RIPPLE_PEAKS):
        peaks[place] = known if known and place == 0 else next_peak(lacking)
        if not peaks[place]:
            break
        lacking = without(peaks[place], lacking)
    return peaks
