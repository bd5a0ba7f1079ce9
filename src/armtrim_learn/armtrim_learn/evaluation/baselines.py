"""Every controller from plain PID to the trained model, with the same gains on the same motion."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from armtrim.arrays import Array, Mask
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.dynamics import added_gravity
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version, nominal_version
from armtrim.robot.robot import Robot, drive_of
from armtrim_learn.evaluation.testbed import (
    EVALUATION,
    EXTRA_DELAY_S,
    MAX_CHATTER_RATIO,
    TUNING,
    Condition,
    Score,
    Testbed,
)
from armtrim_sim.arm import Reading
from armtrim_sim.rollout import joint_errors

# MERGED: The classical rival: a disturbance observer on top of the URDF's inverse dynamics.
#
# It is given what its best user would have: the arm's true rotor inertias and delay, every sample,
# and no bound short of the torque limit.

BANDWIDTHS_RAD_S = np.array([3.0, 7.0, 15.0, 25.0, 40.0, 60.0, 80.0, 105.0, 140.0])
POLES = 3  # equal ones. Two undo the differences, and the third keeps the encoders' counts out
TUNING_S = 5.0


class Observer:
    """d = Q(s) (command, one delay ago - what the model says the motion took). A `Correction`.

    On an arm that takes positions the model is that the joint goes where it is sent.
    """

    def __init__(self, stand: Testbed, bandwidths_rad_s: Array) -> None:
        """One bandwidth for each lane; zero leaves that lane alone."""
        robot, joints, drive = stand.robot, stand.plant.joints, drive_of(stand.robot)
        self._limits, self._period_s = robot.limits, drive.period_s
        self._servos = drive.interface == "position"
        self._rigid, self._added = RigidBody(robot), added_gravity(robot)
        self._rotor, self._on = joints.rotor, np.flatnonzero(bandwidths_rad_s)
        # The filter lags by 1 / bandwidth.
        self._share = 1 / (1 + 1 / (POLES * bandwidths_rad_s[self._on, None] * drive.period_s))
        self._stages = np.zeros((POLES, len(self._on), len(robot.joints)))
        # An acceleration from differences is a period old, and a held command half a period.
        cycles = np.mean(joints.delay_s + joints.lag_s) / drive.period_s + 1.5
        self._sent: deque[Array] = deque(maxlen=round(cycles))
        self._velocity: Array | None = None
        assert robot.profile.limits is not None
        self._offset_rad = robot.profile.limits.offset_rad

    def __call__(self, command: Array, target: Array, reading: Reading) -> Array:
        on, added = self._on, np.zeros_like(command)
        position, velocity = reading.position[on], reading.velocity[on]
        if self._velocity is not None:
            if self._servos:
                missing = self._sent[0] + self._limits.difference(target, position)
            else:
                acceleration = (velocity - self._velocity) / self._period_s
                taken = self._rigid.torque(position, velocity, acceleration)
                missing = self._sent[0] - taken - self._rotor * acceleration
                missing += self._added.at(position)
            for stage in self._stages:
                stage += self._share * (missing - stage)
                missing = stage
        if self._servos:
            added[on] = np.clip(self._stages[-1], -self._offset_rad, self._offset_rad)
        else:
            limit = self._limits.torque
            added[on] = np.clip(command[on] + self._stages[-1], -limit, limit) - command[on]
        self._sent.append(added[on] if self._servos else (command + added)[on])
        self._velocity = velocity
        return added


def tuned(stand: Testbed, seed: int) -> tuple[float, list[dict]]:
    """The stable bandwidth with the least error within a policy's limit on chatter, and what each
    one scored. Unlike a policy, it need not bear extra delay."""
    version, bandwidths = nominal_version(stand.robot), np.append(0.0, BANDWIDTHS_RAD_S)
    loops = [Loop(stand.robot, version) for _ in bandwidths]
    lanes = stand.lanes(loops, Condition(), seed, Observer(stand, bandwidths))
    plain, *scores = stand.scores(lanes, lanes.run_all(stand.motion(TUNING, seed, TUNING_S)))
    tried: list[dict] = []
    for bandwidth, score in zip(BANDWIDTHS_RAD_S.tolist(), scores, strict=True):
        chatters = score.chatter > MAX_CHATTER_RATIO * plain.chatter
        verdict = "unstable" if score.stopped else "chatters" * chatters
        figures = {"rms_rad": score.rms_rad, "chatter": score.chatter}
        tried.append({"bandwidth_rad_s": bandwidth, **figures, "verdict": verdict})
    best = min(tried, key=lambda row: (bool(row["verdict"]), row["rms_rad"]))
    best["verdict"] = "chosen"
    return best["bandwidth_rad_s"], tried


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
class Comparison:
    scores: dict[str, dict[str, Score]]  # by the arm's condition, then by controller
    logs: dict[str, Log]  # on the new arm
    bandwidth_rad_s: float
    bandwidths_tried: list[dict]
    payload_change: PayloadChange | None
    ddpg_declined: bool  # so identified+ddpg is the identified model alone


def compare_controllers(
    stand: Testbed,
    trimmed: Mapping[str, Version],
    active: Version | None,
    seed: int,
    duration_s: float,
    report: Callable[[float], None],
) -> Comparison:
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
        loops = [Loop(_unaided(robot) if k == "pid" else robot, v) for k, v in rungs.items()]
        observer = Observer(stand, bandwidth * (np.array(list(rungs)) == "observer"))
        lanes = stand.lanes(loops, condition, seed, observer)
        found = lanes.run_all(motion, lambda share, done=done: report((done + share) / parts))  # type: ignore[misc]
        scores[name] = dict(zip(rungs, stand.scores(lanes, found), strict=True))
        logs[name] = dict(zip(rungs, found, strict=True))
    learns = active is not None and drive_of(robot).interface == "effort"
    change = change_payload(stand, active, seed, duration_s) if active and learns else None
    declined = "identified+ddpg" in rungs and rungs["identified+ddpg"].policy.silent
    return Comparison(scores, logs["new"], bandwidth, tried, change, declined)


def _unaided(robot: Robot) -> Robot:
    """A weightless model then gives no torque, and does not cancel the robot's own gravity."""
    command = drive_of(robot).command.model_copy(update={"robot_adds_gravity": False})
    return replace(robot, profile=robot.profile.model_copy(update={"command": command}))


def change_payload(stand: Testbed, version: Version, seed: int, duration_s: float) -> PayloadChange:
    """The estimator has one motion to find the first payload. It changes as a motion starts."""
    from_kg, to_kg = (round(share * stand.unit_kg, 6) for share in PAYLOAD_SHARES)
    if stand.is_twin:  # what it carried when it was identified is part of its links
        from_kg, to_kg = 0.0, to_kg - from_kg
    loops = [Loop(stand.robot, version, adapt=True) for _ in range(2)]
    lanes = stand.lanes(loops, Condition(added_kg=from_kg - stand.carried_kg), seed)
    motion = stand.motion(EVALUATION, seed, duration_s)
    lanes.run_all(stand.motion(EVALUATION, seed + 1, duration_s))
    before = lanes.run_all(motion)[0]
    stand.change(lanes, Condition(added_kg=to_kg - stand.carried_kg))
    loops[1].learning = None  # it keeps what it has learned so far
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
