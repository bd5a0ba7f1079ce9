"""A sampled motion: a window of the reference, or a stretch of a recording."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from armtrim.arrays import Array


@dataclass(frozen=True, eq=False)
class Motion:
    time: Array  # (T,)
    position: Array  # (T, n)
    velocity: Array
    acceleration: Array

    @property
    def step_s(self) -> float:
        """The spacing of an evenly sampled motion."""
        return float(self.time[-1] - self.time[0]) / (len(self.time) - 1)

    def part(self, rows: slice) -> "Motion":
        state = (self.position, self.velocity, self.acceleration)
        return Motion(self.time[rows], *(values[rows] for values in state))


def low_pass(values: Array, step_s: float, sigma_s: float) -> Array:
    """Zero-phase Gaussian smoothing along time; half power at 0.13 / sigma_s hertz."""
    return gaussian_filter1d(values, sigma_s / step_s, axis=0, mode="nearest")


def differentiate(time: Array, position: Array, sigma_s: float, velocity: Array | None) -> Motion:
    """The smoothed motion behind evenly sampled positions and, if given, velocities."""
    step_s = float(time[1] - time[0])
    if velocity is None:
        velocity = np.gradient(position, step_s, axis=0)
    acceleration = np.gradient(velocity, step_s, axis=0)
    # Positions stay as measured: smoothing would bend them at the two ends.
    return Motion(time, position, *(low_pass(x, step_s, sigma_s) for x in (velocity, acceleration)))
