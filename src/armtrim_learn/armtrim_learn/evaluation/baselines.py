"""Compares every controller from plain PID to the trained model, with the same gains and motion."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import uniform_filter1d

from armtrim.arrays import Array, Mask
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.version import Version, nominal_version
from armtrim.robot.robot import Robot
from armtrim_learn.evaluation.observer import DisturbanceObserver, tune_observer
from armtrim_learn.evaluation.testbed import (
    EVALUATION_STREAM,
    EXTRA_DELAY_S,
    Condition,
    Score,
    Testbed,
)
from armtrim_sim.rollout import joint_errors

# As fractions of `Testbed.full_payload_kg`: 0.5 and 1.2 kg on a UR5e.
LIGHT_PAYLOAD = 1 / 3
HEAVY_PAYLOAD = 0.8
RECOVERED_RATIO = 1.5  # of the error after a change of payload, over the error before
RECOVERY_S = 3.0
WINDOW_S = 1.0


@dataclass(frozen=True, eq=False)
class PayloadChange:
    """The same motion before and after a change of payload, with online learning on.

    The errors are (T,), and each is the RMS over the WINDOW_S that end at `time`.

    Attributes:
        before_rad: The error before the change.
        limit_rad: The error within which the arm counts as recovered.
        after_rad: The error after the change.
        frozen_rad: The same with learning stopped at the change.
        ratio: The error after over the error before, from RECOVERY_S on.
        frozen_ratio: The same with learning stopped.
        recovered_s: The time from which every window is within the limit, if there is one.
    """

    from_kg: float
    to_kg: float
    time: Array
    before_rad: Array
    limit_rad: Array
    after_rad: Array
    frozen_rad: Array
    ratio: float
    frozen_ratio: float
    recovered_s: float | None

    def summary(self) -> dict[str, float | None]:
        """Return the fields that are single numbers, by name."""
        return {
            "from_kg": self.from_kg,
            "to_kg": self.to_kg,
            "ratio": self.ratio,
            "frozen_ratio": self.frozen_ratio,
            "recovered_s": self.recovered_s,
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    """The results of every controller.

    Attributes:
        scores: By the arm's condition, and then by controller.
        logs: Of each controller on the new arm.
        bandwidth_rad_s: The disturbance observer's, as tuned.
        bandwidths_tried: What each bandwidth scored while it was tuned.
        payload_change: None unless there is an active version, and the arm takes torque.
        ddpg_declined: Training added no policy, so "identified+ddpg" is the identified model alone.
    """

    scores: dict[str, dict[str, Score]]
    logs: dict[str, Log]
    bandwidth_rad_s: float
    bandwidths_tried: list[dict]
    payload_change: PayloadChange | None
    ddpg_declined: bool


def compare_controllers(
    testbed: Testbed,
    trimmed: Mapping[str, Version],
    active: Version | None,
    seed: int,
    duration_s: float,
    report: Callable[[float], None],
) -> Comparison:
    """Run the baselines and a model's versions on a new, a worn, a loaded and a delayed arm.

    Args:
        testbed: The arm.
        trimmed: The versions to compare with the baselines, by name.
        active: The version that also runs through a change of payload, with online learning.
        seed: Of the motion and the sensors' noise.
        duration_s: The motion's length.
        report: Is told the fraction that is done.
    """
    robot = testbed.robot
    nominal = nominal_version(robot)
    massless = replace(nominal.physics, inertias=np.zeros_like(nominal.physics.inertias))
    versions = {"pid": replace(nominal, physics=massless), "nominal": nominal, "observer": nominal}
    versions.update(trimmed)
    conditions = {
        "new": Condition(),
        "worn": Condition(worn=True),
        "payload": Condition(added_kg=(HEAVY_PAYLOAD - LIGHT_PAYLOAD) * testbed.full_payload_kg),
        "delayed": Condition(extra_delay_s=EXTRA_DELAY_S),
    }

    def report_stage(stage: int, fraction: float) -> None:
        """Count the observer's tuning as the first stage, and the payload's change as the last."""
        report((stage + fraction) / (len(conditions) + 2))

    bandwidth, bandwidths_tried = tune_observer(testbed, seed)
    bandwidths = np.array([bandwidth if name == "observer" else 0.0 for name in versions])
    motion = testbed.motion(EVALUATION_STREAM, seed, duration_s)
    scores = {}
    logs = {}
    for stage, (arm, condition) in enumerate(conditions.items(), start=1):
        loops = [
            Loop(_without_gravity_cancelling(robot) if name == "pid" else robot, version)
            for name, version in versions.items()
        ]
        lanes = testbed.lanes(loops, condition, seed, DisturbanceObserver(testbed, bandwidths))
        lane_logs = lanes.run_all(motion, partial(report_stage, stage))
        scores[arm] = dict(zip(versions, testbed.scores(lanes, lane_logs), strict=True))
        logs[arm] = dict(zip(versions, lane_logs, strict=True))

    payload_change = None
    if active is not None and robot.drive.interface == "effort":
        payload_change = change_payload(testbed, active, seed, duration_s)
    declined = "identified+ddpg" in versions and versions["identified+ddpg"].policy.silent
    return Comparison(scores, logs["new"], bandwidth, bandwidths_tried, payload_change, declined)


def _without_gravity_cancelling(robot: Robot) -> Robot:
    """Return a robot on which a massless model gives no torque, even if the arm adds gravity."""
    command = robot.drive.command.model_copy(update={"robot_adds_gravity": False})
    return replace(robot, profile=robot.profile.model_copy(update={"command": command}))


def change_payload(
    testbed: Testbed, version: Version, seed: int, duration_s: float
) -> PayloadChange:
    """Measure how online learning recovers from a payload that changes as a motion starts.

    The estimator first has one motion in which to find the light payload.
    """
    from_kg = round(LIGHT_PAYLOAD * testbed.full_payload_kg, 6)
    to_kg = round(HEAVY_PAYLOAD * testbed.full_payload_kg, 6)
    if testbed.is_twin:  # What it carried when it was identified is part of its links.
        to_kg -= from_kg
        from_kg = 0.0
    learning = Loop(testbed.robot, version, adapt=True)
    frozen = Loop(testbed.robot, version, adapt=True)
    light = Condition(added_kg=from_kg - testbed.carried_kg)
    lanes = testbed.lanes([learning, frozen], light, seed)
    motion = testbed.motion(EVALUATION_STREAM, seed, duration_s)
    lanes.run_all(testbed.motion(EVALUATION_STREAM, seed + 1, duration_s))
    before, _ = lanes.run_all(motion)
    testbed.change(lanes, Condition(added_kg=to_kg - testbed.carried_kg))
    frozen.learning = None  # It keeps what it has learned so far.
    after, after_frozen = lanes.run_all(motion)

    logs = (before, after, after_frozen)
    squares = np.array([np.square(joint_errors(log)).mean(axis=1) for log in logs])
    time = before.time - before.time[0]
    width = round(WINDOW_S / before.step_s)
    trailing_mean = uniform_filter1d(squares, width, origin=(width - 1) // 2, mode="reflect")
    before_rad, after_rad, frozen_rad = np.sqrt(np.maximum(trailing_mean, 0.0))
    late_before, late_after, late_frozen = np.sqrt(squares[:, time >= RECOVERY_S].mean(axis=1))
    # Where the motion is easy the old error is near zero, so its RMS is the least that counts.
    limit_rad = RECOVERED_RATIO * np.maximum(before_rad, np.sqrt(squares[0].mean()))
    return PayloadChange(
        from_kg=from_kg,
        to_kg=to_kg,
        time=time,
        before_rad=before_rad,
        limit_rad=limit_rad,
        after_rad=after_rad,
        frozen_rad=frozen_rad,
        ratio=float(late_after / late_before),
        frozen_ratio=float(late_frozen / late_before),
        recovered_s=stays_from(time, after_rad <= limit_rad),
    )


def stays_from(time: Array, within: Mask) -> float | None:
    """Return the time from which `within` holds to the end, or None if it does not hold there."""
    if not within[-1]:
        return None
    outside = np.flatnonzero(~within)
    first = outside[-1] + 1 if len(outside) else 0
    return float(time[first])
