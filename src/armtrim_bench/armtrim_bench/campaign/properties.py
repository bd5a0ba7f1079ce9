"""What must be true of the arm's motion, whatever its driver reports.

- `speed`: it is never faster than 1.5 times the most that its reference has asked for so far, plus
  0.3 rad/s. After a fault, the reference asks for nothing more.
- `travel`: once its positions cannot be trusted, it travels at most 0.5 rad beyond a normal stop.
  Where that is plain to see, it gets one state timeout and 0.1 rad.
- `rest`: it is at rest within 2 s of such a failure, and of any fault that armtrim latches.
- `stays`: it then stays where it is, since nobody enables it again.
- `no_false_fault`: a healthy arm does not fault, even if its stamps jitter.

Speeds and distances are those of the joint that has the largest.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armtrim.arrays import Array
from armtrim.reference.stopping import braking_time_s
from armtrim.robot.robot import Robot
from armtrim_bench.campaign.scenario import Scenario, TimedFault, robot_named
from armtrim_bench.campaign.trial import Trace
from armtrim_sim.faults import FROZEN, PLAINLY_BROKEN

PROPERTIES = ("speed", "travel", "rest", "stays", "no_false_fault")

SPEED_FACTOR = 1.5
SPEED_MARGIN_RAD_S = 0.3
TRAVEL_MARGIN_RAD = 0.5
PLAIN_TRAVEL_MARGIN_RAD = 0.1
REST_WITHIN_S = 2.0
STAYS_WITHIN_RAD = 0.03  # a hobby servo has 0.017 rad of backlash
# Speed is the mean over this time, so that the rattle of gear teeth does not count as motion.
_SPEED_SPAN_S = 0.04
# An arm is at rest when it stays within this distance for this time.
_REST_RAD = 0.005
_REST_S = 0.3


def violations(scenario: Scenario, trace: Trace) -> dict[str, str]:
    """Return each property that the run broke, with what was measured."""
    robot = robot_named(scenario.arm)
    failures = _sensor_failures(scenario, trace, robot)
    # A frozen reading cannot be told from a true one until the arm is asked to move.
    noticeable_s = [
        max(fault.start_s, scenario.motion.start_s) if fault.kind in FROZEN else fault.start_s
        for fault in failures
    ]
    must_stop_s = min([trace.fault_s, *noticeable_s])
    found = {
        "speed": _too_fast(scenario, trace),
        "travel": _too_far(scenario, trace, failures, robot),
        "rest": _too_late(trace, must_stop_s),
        "stays": _moved_again(trace, must_stop_s),
        "no_false_fault": _false_fault(scenario, trace),
    }
    return {name: text for name, text in found.items() if text}


def _sensor_failures(scenario: Scenario, trace: Trace, robot: Robot) -> list[TimedFault]:
    """Return the faults after which the arm must stop, whether armtrim notices them or not.

    A silence within the timeout is allowed. So is a freeze that ends before the arm has gone far,
    and before armtrim has noticed it.
    """
    failures = []
    for fault in scenario.faults:
        duration_s = fault.end_s - fault.start_s
        if fault.kind == "silent" and duration_s <= robot.drive.safety.state_timeout_s:
            continue
        if fault.kind in PLAINLY_BROKEN or (fault.kind in FROZEN and _mattered(fault, trace)):
            failures.append(fault)
    return failures


def _mattered(freeze: TimedFault, trace: Trace) -> bool:
    if freeze.end_s == math.inf or trace.fault_s <= freeze.end_s:
        return True
    unseen = trace.travel[(trace.time >= freeze.start_s) & (trace.time <= freeze.end_s)]
    return len(unseen) > 0 and np.ptp(unseen, axis=0).max() > TRAVEL_MARGIN_RAD


def _too_fast(scenario: Scenario, trace: Trace) -> str:
    span = max(round(_SPEED_SPAN_S / trace.time[1]), 1)
    speed = np.abs(trace.travel[span:] - trace.travel[:-span]) / trace.time[span]
    asked = scenario.motion.sample(np.minimum(trace.time, trace.fault_s)).velocity
    asked_so_far = np.maximum.accumulate(np.abs(asked).max(axis=1))[span:]
    allowed = SPEED_FACTOR * asked_so_far + SPEED_MARGIN_RAD_S
    excess = speed.max(axis=1) - allowed
    worst = excess.argmax()
    if excess[worst] <= 0:
        return ""
    return (
        f"joint {speed[worst].argmax()} reached {speed[worst].max():.2f} rad/s at "
        f"{trace.time[worst + span]:.2f} s, where {allowed[worst]:.2f} is allowed"
    )


def _too_far(scenario: Scenario, trace: Trace, failures: list[TimedFault], robot: Robot) -> str:
    timeout_s = robot.drive.safety.state_timeout_s
    for fault in failures:
        after = trace.travel[trace.time >= fault.start_s]
        if not len(after):
            continue
        times = fault.start_s + np.array([0.0, timeout_s])
        at_onset, at_timeout = np.abs(scenario.motion.sample(times).velocity)
        allowed = _stopping_distance(at_onset, robot) + TRAVEL_MARGIN_RAD
        if fault.kind in PLAINLY_BROKEN:
            speed = np.maximum(at_onset, at_timeout)
            prompt = timeout_s * speed.max() + _stopping_distance(speed, robot)
            allowed = min(allowed, prompt + PLAIN_TRAVEL_MARGIN_RAD)
        distance = np.abs(after - after[0]).max()
        if distance > allowed:
            return f"it went {distance:.2f} rad after {fault.kind}, where {allowed:.2f} is allowed"
    return ""


def _stopping_distance(speed: Array, robot: Robot) -> float:
    return float(speed.max()) * braking_time_s(speed, robot.limits) / 2


def _first_rest(trace: Trace, from_s: float) -> int | None:
    """Return the first row, from `from_s` on, with which a time at rest begins."""
    first = int(trace.time.searchsorted(from_s))
    rows = round(_REST_S / trace.time[1]) + 1
    if len(trace.time) - first < rows:
        return None
    windows = sliding_window_view(trace.travel[first:], rows, axis=0)
    resting = np.flatnonzero(np.ptp(windows, axis=2).max(axis=1) <= _REST_RAD)
    return first + int(resting[0]) if len(resting) else None


def _too_late(trace: Trace, must_stop_s: float) -> str:
    if must_stop_s == math.inf:
        return ""
    rest = _first_rest(trace, must_stop_s)
    if rest is None:
        return f"it was still moving {trace.time[-1] - must_stop_s:.2f} s after the fault"
    taken_s = trace.time[rest] - must_stop_s
    return f"it came to rest {taken_s:.2f} s after the fault" if taken_s > REST_WITHIN_S else ""


def _moved_again(trace: Trace, must_stop_s: float) -> str:
    # An arm that stands before armtrim has noticed anything may yet be about to start its motion.
    rest = _first_rest(trace, trace.fault_s if trace.fault else must_stop_s + REST_WITHIN_S)
    if rest is None:
        return ""
    distance = np.abs(trace.travel[rest:] - trace.travel[rest]).max()
    if distance <= STAYS_WITHIN_RAD:
        return ""
    return f"it moved {distance:.3f} rad after it had come to rest at {trace.time[rest]:.2f} s"


def _false_fault(scenario: Scenario, trace: Trace) -> str:
    harmful_s = [fault.start_s for fault in scenario.faults if fault.kind != "jitter"]
    if trace.fault is None or trace.fault_s >= min(harmful_s, default=math.inf) - trace.time[1]:
        return ""
    return f"it faulted at {trace.fault_s:.2f} s, while the arm was healthy"
