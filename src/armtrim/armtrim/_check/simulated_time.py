"""A simulator's clock, such as Gazebo's, against which its joint states are judged."""

from dataclasses import replace

import numpy as np

from armtrim._check.finding import Finding
from armtrim._check.snapshot import Snapshot

REAL_TIME_TOLERANCE = 0.1
SAME_CLOCK_S = 5.0  # stamps that are further than this from /clock come from another clock
_USE_SIM_TIME = "start armtrim with use_sim_time:=true, or with `armtrim run --use-sim-time`"


def on_simulated_time(seen: Snapshot) -> bool:
    """Say whether /clock has been heard, and the states are stamped from it."""
    if not (seen.ticks and seen.states):
        return False
    first_s = seen.ticks[0][1] - SAME_CLOCK_S
    last_s = seen.ticks[-1][1] + SAME_CLOCK_S
    return bool(first_s <= np.median([state.stamp_s for state in seen.states]) <= last_s)


def is_paused(seen: Snapshot) -> bool:
    """Say whether something offers /clock, and neither that nor the states' stamps advance."""
    if seen.ticks is None:
        return False
    times = {time_s for _, time_s in seen.ticks}
    stamps = {state.stamp_s for state in seen.states}
    return len(times) < 2 and len(stamps) < 2


def paused_finding() -> Finding:
    """Return the finding that stands for all those which need joint states."""
    message = "the simulation is paused: /clock stands still, so the joint states cannot be judged"
    return Finding("error", "clock", message, f"let it run and check again; {_USE_SIM_TIME}")


def in_simulated_time(seen: Snapshot) -> Snapshot:
    """Return the snapshot with its listener's times as the simulator's clock showed them."""
    wall_s, simulated_s = np.array(seen.ticks).T
    factor = _real_time_factor(seen)

    def convert(time_s: float) -> float:
        beyond_s = time_s - np.clip(time_s, wall_s[0], wall_s[-1])
        return float(np.interp(time_s, wall_s, simulated_s) + factor * beyond_s)

    states = tuple(replace(state, received_s=convert(state.received_s)) for state in seen.states)
    # Ticks queue up during a stall too, so only the clock's mean speed tells how long it was.
    stalls = []
    for start_s, end_s in seen.stalls:
        stalls.append((convert(start_s), convert(start_s) + factor * (end_s - start_s)))
    return replace(seen, states=states, stalls=tuple(stalls))


def check_simulated_clock(seen: Snapshot) -> list[Finding]:
    """Name the real-time factor, and say how to put armtrim on the same clock."""
    factor = _real_time_factor(seen)
    message = "the states follow /clock, a simulation in real time"
    if abs(factor - 1) > REAL_TIME_TOLERANCE:
        message = (
            f"the states follow /clock, a simulation with a real-time factor of {factor:.2g}; "
            "rates are given in its time"
        )
    return [Finding("warning", "clock", message, _USE_SIM_TIME)]


def _real_time_factor(seen: Snapshot) -> float:
    wall_s, simulated_s = np.array(seen.ticks).T
    elapsed_s = wall_s[-1] - wall_s[0]
    return float((simulated_s[-1] - simulated_s[0]) / elapsed_s) if elapsed_s > 0 else 1.0
