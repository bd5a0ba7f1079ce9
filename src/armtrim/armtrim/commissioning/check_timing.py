"""Checks the rate of the joint states, the clocks, and the delay round the loop.

The states of a simulator such as Gazebo are judged against its own clock.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.commissioning.findings import (
    Finding,
    Level,
    Samples,
    Snapshot,
    listed,
    or_ok,
    stalled_s,
)
from armtrim.commissioning.gains import (
    ASSUMED_DELAY_S,
    guess_rotor_inertia,
    identified_drives,
    mass_matrices,
    phase_margin_deg,
)
from armtrim.control.streaming import PAST_S
from armtrim.model.dynamics import torque_scale
from armtrim.model.version import Version
from armtrim.robot.robot import Drive, Robot

RATE_TOLERANCE = 1.25
NOTABLE_SKEW_S = 0.005
LOW_MARGIN_DEG = 25.0
NO_MARGIN_DEG = 10.0
_SYNCHRONISE = "run armtrim on the driver's computer, or synchronise the two with chrony or PTP"
REAL_TIME_TOLERANCE = 0.1
SAME_CLOCK_S = 5.0  # stamps that are further than this from /clock come from another clock
_USE_SIM_TIME = "start armtrim with use_sim_time:=true, or with `armtrim run --use-sim-time`"


def check_rate(robot: Robot, seen: Snapshot, samples: Samples) -> list[Finding]:
    """Judge the rate of the states against the profile's, and the longest gap between them."""
    # Stamps show the driver's own rhythm, whatever this process's delays.
    stamped = (np.diff(samples.stamp_s) > 0).all()
    steps_s = np.diff(samples.stamp_s if stamped else samples.received_s)
    rate_hz = 1 / max(float(np.median(steps_s) if stamped else steps_s.mean()), 1e-6)
    # States that came while this process was stalled may be lost, and that is no gap of theirs.
    times_s = due_s(samples) if stamped else samples.received_s
    gaps_s = steps_s - stalled_s(seen, times_s[:-1], times_s[1:])
    gap_s = max(float(gaps_s.max()), 1 / rate_hz)
    summary = f"{rate_hz:.0f} Hz; the longest gap was {1000 * gap_s:.0f} ms"
    return or_ok(_rate(robot, seen, rate_hz, gap_s), "rate", summary)


def due_s(samples: Samples) -> Array:
    """Return when each state would have arrived without any delay, by the listener's clock."""
    return samples.stamp_s + _skew_s(samples)


def _rate(robot: Robot, seen: Snapshot, rate_hz: float, gap_s: float) -> Iterator[Finding]:
    stated = robot.profile.rate_hz
    safety = robot.profile.safety
    if stated and not 1 / RATE_TOLERANCE < rate_hz / stated < RATE_TOLERANCE:
        fix = "make 'rate_hz' and the controller manager's update_rate agree"
        others = [name for name in seen.state_topics if name != seen.topics["states"].name]
        others = [name for name in others if "/armtrim/" not in name]
        message = f"states come at {rate_hz:.0f} Hz, and the profile says {stated:g}"
        sources = [name for name in seen.source_topics if name in others]
        if sources and rate_hz < stated:
            message += f": {seen.topics['states'].name} is a slow copy"
            fix = f"set 'topics.states' to the broadcaster's own topic, {listed(sources)}"
        elif others and rate_hz < stated:
            fix += f"; if this topic is a slow copy, set 'topics.states' to one of {listed(others)}"
        yield Finding("error" if rate_hz < stated else "warning", "rate", message, fix)
    if safety and gap_s > safety.state_timeout_s:
        message = f"the states paused for {1000 * gap_s:.0f} ms, which is a fault when live"
        fix = "use a wired link and a real-time driver, or raise 'safety.state_timeout_s'"
        yield Finding("error", "rate", message, fix)


def check_clock(samples: Samples) -> list[Finding]:
    """Judge the stamps. Skew is only a warning, since streams are stamped from the states."""
    if not samples.stamp_s.all():
        fix = "have every publisher fill header.stamp: armtrim drops states without one"
        return [Finding("error", "clock", "states come with a stamp of zero", fix)]
    out_of_order = int((np.diff(samples.stamp_s) <= 0).sum())
    if out_of_order:
        message = f"{out_of_order} of {len(samples.stamp_s)} stamps repeat or run backwards"
        return [Finding("warning", "clock", message, "stamp each state anew, from one clock")]
    skew_s = _skew_s(samples)
    if abs(skew_s) <= NOTABLE_SKEW_S:
        return [Finding("ok", "clock", f"the freshest state was {1000 * skew_s:.1f} ms old")]
    side = "ahead of" if skew_s > 0 else "behind"
    message = f"this computer's clock is {abs(skew_s):.3g} s {side} the states' stamps"
    fix = (
        _SYNCHRONISE
        if abs(skew_s) < 1e6
        else "the driver stamps with its uptime or a simulator's time: bridge /clock if it has one"
    )
    return [Finding("warning", "clock", message, fix)]


def _skew_s(samples: Samples) -> float:
    """Return the clocks' skew plus the shortest transit, which a listener cannot tell apart."""
    return float((samples.received_s - samples.stamp_s).min())


def check_delay(
    robot: Robot, drive: Drive, version: Version, seen: Snapshot, samples: Samples
) -> list[Finding]:
    """Judge the age of the states, and in effort mode the phase margin that it leaves."""
    if not samples.stamp_s.all():
        return [Finding("skipped", "delay", "it is measured from stamps", "stamp the states")]
    skew_s = _skew_s(samples)
    age_s = samples.received_s - samples.stamp_s
    if not 0 <= skew_s <= NOTABLE_SKEW_S:  # no transit explains that, so the clocks differ
        age_s -= skew_s
    prompt = stalled_s(seen, due_s(samples), samples.received_s) == 0
    if prompt.mean() < 0.5:
        message = "this computer was too busy to time the states' arrival"
        return [Finding("skipped", "delay", message, "check again when it is less busy")]
    age_s = age_s[prompt]
    transit_s = float(np.median(age_s))
    message = f"states take {1000 * transit_s:.1f} ms to arrive"
    message += f" (99th percentile {1000 * np.quantile(age_s, 0.99):.1f})"
    if drive.command.kind != "effort":
        if transit_s > max(PAST_S, drive.period_s):
            return [Finding("warning", "delay", message, "use a wired link and an idle computer")]
        return [Finding("ok", "delay", f"{message}; the torque loop does not pass through armtrim")]
    return [_phase_margin(robot, drive, version, transit_s, message)]


def _phase_margin(
    robot: Robot, drive: Drive, version: Version, transit_s: float, message: str
) -> Finding:
    """Judge the margin of a torque loop through armtrim, and add it to `message`."""
    rotor, drive_s = identified_drives(version)
    identified = rotor is not None and drive_s is not None
    if rotor is None:
        rotor = guess_rotor_inertia(torque_scale(robot))
    loop_s = transit_s + drive.period_s + (drive_s or ASSUMED_DELAY_S)
    margin = phase_margin_deg(mass_matrices(robot, rotor), drive.gains, loop_s)
    message += f"; with {'the identified' if identified else 'guessed'} drives the loop takes "
    message += f"{1000 * loop_s:.1f} ms and the gains leave {margin:.0f} degrees of phase margin"
    if margin >= LOW_MARGIN_DEG:
        return Finding("ok", "delay", message)
    fix = f"lower the gains (`armtrim init --delay {loop_s - drive.period_s:.3f}` drafts them)"
    if not identified:
        fix += ", or pass --model to replace the guess"
    level: Level = "error" if identified and margin < NO_MARGIN_DEG else "warning"
    return Finding(level, "delay", message, fix)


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
