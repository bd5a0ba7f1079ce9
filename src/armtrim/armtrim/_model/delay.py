"""The delay from a command to the effort that the driver reports."""

import numpy as np

from armtrim._arrays import Array, resample
from armtrim._motion import low_pass

_SMOOTHING_S = 0.02


def delay_evidence(
    time: Array, command: Array, effort: Array, guess_s: Array, core: slice
) -> tuple[Array, Array]:
    """One Gauss-Newton step on effort(t) = gain * command(t - delay) + offset.

    Returns:
        The gradient and the information, each (n,): the delay is guess + gradient / information.
        They add up over stretches of data.
    """
    step_s = float(time[1] - time[0])
    delayed = low_pass(resample(time[:, None] - guess_s, time, command), step_s, _SMOOTHING_S)
    rate = np.gradient(delayed, step_s, axis=0)[core]
    surplus = (delayed - low_pass(effort, step_s, _SMOOTHING_S))[core]
    # Keep only the part of the rate that a wrong gain or an offset could not imitate.
    level = delayed[core] - delayed[core].mean(axis=0)
    rate = rate - rate.mean(axis=0)
    rate = rate - level * (rate * level).sum(axis=0) / (np.square(level).sum(axis=0) + 1e-12)
    return (rate * surplus).sum(axis=0) * step_s, np.square(rate).sum(axis=0) * step_s
