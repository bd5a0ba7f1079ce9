"""Plain iterative learning control on the stock trajectory controller, as a baseline.

It has no model. After each cycle, a part of the error, read somewhat ahead and under a zero-phase
filter, is added to the path that the controller is given.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import butter, sosfiltfilt

from armtrim.arrays import Array, resample, rms
from armtrim.reference.trajectory import Trajectory
from armtrim.signals import Motion
from armtrim_sim.rollout import STOCK_POINT_STEP_S, Rollout

GAIN = 0.5
_WRAP_S = 1.0  # of the cycle's other end, on each side of it, for the filter


class Tuning(NamedTuple):
    """How far ahead the error is read, and the filter's cutoff."""

    lead_s: float
    cutoff_hz: float


def plain_ilc(rollout: Rollout, cycle: Trajectory, cycles: int, tuning: Tuning) -> list[float]:
    """Repeat a cycle that ends where it starts, and return each run's RMS joint error in rad."""
    wanted = cycle.evenly(STOCK_POINT_STEP_S)
    low_pass = butter(2, tuning.cutoff_hz, fs=1 / STOCK_POINT_STEP_S, output="sos")
    wrap = round(_WRAP_S / STOCK_POINT_STEP_S)
    offset = np.zeros_like(wanted.position)
    errors = []
    for _ in range(cycles):
        log = rollout.run(_with_offset(wanted, offset))
        time = log.time - log.time[0]
        error = rollout.robot.limits.difference(cycle.sample(time).position, log.position)
        errors.append(float(rms(error)))
        ahead = resample((wanted.time + tuning.lead_s) % cycle.end_s, time, error)
        once = (offset + GAIN * ahead)[:-1]
        padded = np.pad(once, ((wrap, wrap + 1), (0, 0)), mode="wrap")
        offset = sosfiltfilt(low_pass, padded, axis=0)[wrap:-wrap]
    return errors


def _with_offset(motion: Motion, offset: Array) -> Trajectory:
    rate = np.gradient(offset, STOCK_POINT_STEP_S, axis=0)
    velocity = motion.velocity + rate
    return Trajectory(Motion(motion.time, motion.position + offset, velocity, motion.acceleration))
