"""Finds gear ripple, a torque that repeats with the joint's angle.

No fit finds the ripple's frequency unaided, so it is read from the spectrum of the model error
over angle.
"""

import numpy as np

from armtrim.arrays import Array

LOWEST_PER_RAD = 20.0
HIGHEST_PER_RAD = 700.0
MIN_TRAVEL_RAD = 0.3
MIN_EXPLAINED_FRACTION = 0.05
MIN_PEAK_OVER_BACKGROUND = 25.0
_BIN_RAD = 0.002


def ripple_frequency(angle: Array, model_error: Array) -> float:
    """Return the ripple's phase for each radian of travel, or 0 if no peak stands out."""
    if len(angle) == 0 or np.ptp(angle) < MIN_TRAVEL_RAD:
        return 0.0
    # Averaging in bins makes every angle count alike, however long the joint lingered there.
    bins = np.round((angle - angle.min()) / _BIN_RAD).astype(int)
    sums = np.bincount(bins, model_error - model_error.mean())
    profile = sums / np.maximum(np.bincount(bins), 1)

    padded_length = 2 ** int(np.ceil(np.log2(len(profile))) + 6)
    power = np.square(np.abs(np.fft.rfft(profile, padded_length)))
    frequency = 2 * np.pi * np.fft.rfftfreq(padded_length, _BIN_RAD)
    in_band = (frequency > LOWEST_PER_RAD) & (frequency < HIGHEST_PER_RAD)
    peak = np.argmax(np.where(in_band, power, 0.0))

    nearby = (frequency > 0.6 * frequency[peak]) & (frequency < 1.4 * frequency[peak])
    stands_out = power[peak] > MIN_PEAK_OVER_BACKGROUND * np.median(power[nearby])
    explained = 2 * power[peak] / len(profile) / (np.square(profile).sum() + 1e-30)
    if stands_out and explained > MIN_EXPLAINED_FRACTION:
        return float(frequency[peak])
    return 0.0
