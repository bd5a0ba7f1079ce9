"""Finds gear ripple: a torque that repeats with the joint's angle. No fit finds its frequency
unaided, so it is read from the spectrum of the residual over angle."""

import numpy as np

from armtrim.arrays import Array

LOWEST_PER_RAD, HIGHEST_PER_RAD = 20.0, 700.0
MIN_TRAVEL_RAD = 0.3
MIN_EXPLAINED_SHARE = 0.05
MIN_PEAK_OVER_BACKGROUND = 25.0
_BIN_RAD = 0.002


def ripple_frequency(angle: Array, residual: Array) -> float:
    """In radians of phase for each radian of travel, or 0 where no peak stands out."""
    if len(angle) == 0 or np.ptp(angle) < MIN_TRAVEL_RAD:
        return 0.0
    bins = np.round((angle - angle.min()) / _BIN_RAD).astype(int)
    # Each stretch of angle counts alike, however long the joint lingered there.
    profile = np.bincount(bins, residual - residual.mean()) / np.maximum(np.bincount(bins), 1)
    padded = 1 << int(np.ceil(np.log2(len(profile))) + 6)
    power = np.square(np.abs(np.fft.rfft(profile, padded)))
    frequency = 2 * np.pi * np.fft.rfftfreq(padded, _BIN_RAD)
    band = (frequency > LOWEST_PER_RAD) & (frequency < HIGHEST_PER_RAD)
    peak = np.argmax(power * band)
    nearby = (frequency > 0.6 * frequency[peak]) & (frequency < 1.4 * frequency[peak])
    explained = 2 * power[peak] / len(profile) / (np.square(profile).sum() + 1e-30)
    clear = power[peak] > MIN_PEAK_OVER_BACKGROUND * np.median(power[nearby])
    return float(frequency[peak]) if clear and explained > MIN_EXPLAINED_SHARE else 0.0
