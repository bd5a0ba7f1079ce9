"""Every controller from plain PID to the trained model, with the same gains on the same motion."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from armtrim._arrays import Array, Mask
from armtrim._logs.log import Log
from armtrim._loop import Loop
from armtrim._model.version import Version, nominal_version
from armtrim._robot.robot import Robot, drive_of
from armtrim_learn._judge.observer import Observer, tuned
from armtrim_learn._judge.stand import EVALUATION, EXTRA_DELAY_S, Condition, Score, Stand
from armtrim_sim._rollout import joint_errors

PAYLOAD_SHARES = (1 / 3, 0.8)  # of `Stand.unit_kg`: 0.5 and 1.2 kg on a UR5e
RECOVERED_RATIO, RECOVERY_S, WINDOW_S = 1.5, 3.0, 1.0


@dataclass(frozen=True, eq=False)
class PayloadChange:
    """The same motion before and after, with online learning on. Errors are RMS over a window."""

    from_kg: float
    to_kg: float
    time: Array
    before_rad: Array
    limit_rad: Array
    after_rad: Array
    frozen_rad: Array  # after, with learning stopped at the change
    ratio: float  # of the errors from RECOVERY_S on
    frozen_ratio: float
    recovered_s: float | None  # from then on, every window is within the limit

    def figures(self) -> dict[str, float | None]:
        return {
            name: getattr(self, name)
            for name in ("from_kg", "to_kg", "ratio", "frozen_ratio", "recovered_s")
        }


@dataclass(frozen=True, eq=False)
class Ladder:
    scores: dict[str, dict[str, Score]]  # by the arm's condition, then by controller
    logs: dict[str, Log]  # on the new arm
    bandwidth_rad_s: float
    bandwidths_tried: list[dict]
    payload_change: PayloadChange | None
    ddpg_declined: bool  # so identified+ddpg is the identified model alone


def climb(
    stand: Stand,
    trimmed: Mapping[str, Version],
    active: Version | None,
    seed: int,
    duration_s: float,
    report: Callable[[float], None],
) -> Ladder:
    """`trimmed` are the rungs that a model allows. `active` also runs with online learning."""
    robot, nominal = stand.robot, nominal_version(stand.robot)
    weightless = replace(nominal.physics, inertias=0 * nominal.physics.inertias)
    rungs = {"pid": replace(nominal, physics=weightless), "nominal": nominal, "observer": nominal}
    rungs.update(trimmed)
    conditions = {
        "new": Condition(),
        "worn": Condition(worn=True),
        "payload": Condition(added_kg=(PAYLOAD_SHARES[1] - PAYLOAD_SHARES[0]) * stand.unit_kg),
        "delayed": Condition(extra_delay_s=EXTRA_DELAY_S),
    }
    bandwidth, tried = tuned(stand, seed)
    motion, parts = stand.motion(EVALUATION, seed, duration_s), len(conditions) + 2
    scores, logs = {}, {}
    for done, (name, condition) in enumerate(conditions.items(), 1):
        loops = [Loop._of(_unaided(robot) if k == "pid" else robot, v) for k, v in rungs.items()]
        observer = Observer(stand, bandwidth * (np.array(list(rungs)) == "observer"))
        lanes = stand.lanes(loops, condition, seed, observer)
        found = lanes.run_all(motion, lambda share, done=done: report((done + share) / parts))  # type: ignore[misc]
        scores[name] = dict(zip(rungs, stand.scores(lanes, found), strict=True))
        logs[name] = dict(zip(rungs, found, strict=True))
    learns = active is not None and drive_of(robot).interface == "effort"
    change = change_payload(stand, active, seed, duration_s) if active and learns else None
    declined = "identified+ddpg" in rungs and rungs["identified+ddpg"].policy.silent
    return Ladder(scores, logs["new"], bandwidth, tried, change, declined)


def _unaided(robot: Robot) -> Robot:
    """A weightless model then gives no torque, and does not cancel the robot's own gravity."""
    command = drive_of(robot).command.model_copy(update={"robot_adds_gravity": False})
    return replace(robot, _profile=robot._profile.model_copy(update={"command": command}))


def change_payload(stand: Stand, version: Version, seed: int, duration_s: float) -> PayloadChange:
    """The estimator has one motion to find the first payload. It changes as a motion starts."""
    from_kg, to_kg = (round(share * stand.unit_kg, 6) for share in PAYLOAD_SHARES)
    if stand.is_twin:  # what it carried when it was identified is part of its links
        from_kg, to_kg = 0.0, to_kg - from_kg
    loops = [Loop._of(stand.robot, version, adapt=True) for _ in range(2)]
    lanes = stand.lanes(loops, Condition(added_kg=from_kg - stand.carried_kg), seed)
    motion = stand.motion(EVALUATION, seed, duration_s)
    lanes.run_all(stand.motion(EVALUATION, seed + 1, duration_s))
    before = lanes.run_all(motion)[0]
    stand.change(lanes, Condition(added_kg=to_kg - stand.carried_kg))
    loops[1]._learning = None  # it keeps what it has learned so far
    logs = (before, *lanes.run_all(motion))
    squares = np.array([np.square(joint_errors(log)).mean(axis=1) for log in logs])
    time, width = before.time - before.time[0], round(WINDOW_S / before.step_s)
    trailing = uniform_filter1d(squares, width, origin=(width - 1) // 2, mode="reflect")
    old, new, frozen = np.sqrt(np.maximum(trailing, 0.0))
    late = np.sqrt(squares[:, time >= RECOVERY_S].mean(axis=1))
    # Where the motion is easy the old error is near zero, so its RMS is the least that counts.
    limit = RECOVERED_RATIO * np.maximum(old, np.sqrt(squares[0].mean()))
    ratio, frozen_ratio = (late[1:] / late[0]).tolist()
    curves, back_s = (time, old, limit, new, frozen), stays_from(time, new <= limit)
    return PayloadChange(from_kg, to_kg, *curves, ratio, frozen_ratio, back_s)


def stays_from(time: Array, within: Mask) -> float | None:
    """The time from which `within` holds to the end. A dip that does not last does not count."""
    outside = np.flatnonzero(~within)
    back = outside[-1] + 1 if len(outside) else 0
    return float(time[back]) if back < len(time) else None
