"""Elastic joints. Under a link torque L, the motor must lead its link by the twist

    compliance (L - damping_s L')

Springs are (n, 2): each joint's compliance in rad / N m, and its damping over its stiffness.
"""

import numpy as np

from armtrim._arrays import Array
from armtrim._motion import Motion

RATE_SPAN_S = 0.04  # rates are those of a parabola through this much of a signal


def twist(
    load: Array, step_s: float, springs: Array, span_s: float = RATE_SPAN_S
) -> tuple[Array, Array, Array]:
    """With its first two rates, for evenly sampled link torques, (T, n)."""
    from scipy.signal import savgol_filter  # slow to import, and rigid arms never need it

    compliance, damping_s = springs.T
    length = min(max(2 * round(span_s / step_s / 2), 2), (len(load) - 1) // 2 * 2) + 1
    rate, change = (
        savgol_filter(load, length, 2, order, step_s, axis=0) if length > 2 else 0 * load
        for order in (1, 2)
    )
    rows = (load - damping_s * rate, rate - damping_s * change, change)
    return compliance * rows[0], compliance * rows[1], compliance * rows[2]


def behind_springs(links: Motion, load: Array, springs: Array | None) -> Motion:
    """How the gears must move for the links to move so."""
    if springs is None:
        return links
    state = (links.position, links.velocity, links.acceleration)
    return Motion(links.time, *np.add(state, twist(load, links.step_s, springs)))
