"""Sampled joint motions, and their smoothing and differentiation."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from armtrim.arrays import Array, rms

_VELOCITY_NOISE_RAD_S = 0.1


@dataclass(frozen=True, eq=False)
class Motion:
    """A sampled motion, such as a window of the reference or a segment of a recording.

    `time` is (T,), in seconds. The position and its two derivatives are (T, n).
    """

    time: Array
    position: Array
    velocity: Array
    acceleration: Array

    @property
    def step_s(self) -> float:
        """The spacing of an evenly sampled motion."""
        return float(self.time[-1] - self.time[0]) / (len(self.time) - 1)

    def part(self, rows: slice) -> "Motion":
        """Return some rows of the motion, as views of its arrays."""
        return Motion(
            self.time[rows], self.position[rows], self.velocity[rows], self.acceleration[rows]
        )


def low_pass(values: Array, step_s: float, sigma_s: float) -> Array:
    """Smooth along time with a zero-phase Gaussian, which has half power at 0.13 / sigma_s Hz."""
    return gaussian_filter1d(values, sigma_s / step_s, axis=0, mode="nearest")


def contradicts(velocity: Array, rate: Array) -> bool:
    """Return whether a reported velocity is further from the position's rate than zeros would be.

    Both are (T,) or (T, n). In the second case, one joint is enough.
    """
    error = rms(velocity - rate, axis=0)
    return bool(np.any(error > rms(rate, axis=0) + _VELOCITY_NOISE_RAD_S))


def differentiate(time: Array, position: Array, sigma_s: float, velocity: Array | None) -> Motion:
    """Return the smoothed motion behind evenly sampled positions and, if given, velocities."""
    step_s = float(time[1] - time[0])
    if velocity is None:
        velocity = np.gradient(position, step_s, axis=0)
    acceleration = np.gradient(velocity, step_s, axis=0)
    velocity = low_pass(velocity, step_s, sigma_s)
    acceleration = low_pass(acceleration, step_s, sigma_s)
    # Positions stay as measured: smoothing would bend them at the two ends.
    return Motion(time, position, velocity, acceleration)
