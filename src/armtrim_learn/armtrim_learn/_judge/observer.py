"""The classical rival: a disturbance observer on top of the URDF's inverse dynamics.

It is given what its best user would have: the arm's true rotor inertias and delay, every sample,
and no bound short of the torque limit.
"""

from collections import deque

import numpy as np

from armtrim._arrays import Array
from armtrim._loop import Loop
from armtrim._model.physics import added_gravity
from armtrim._model.rigid import RigidBody
from armtrim._model.version import nominal_version
from armtrim._robot.robot import drive_of
from armtrim_learn._judge.stand import (
    MAX_CHATTER_RATIO,
    TUNING,
    Condition,
    Stand,
)
from armtrim_sim._arm import Reading

BANDWIDTHS_RAD_S = np.array([3.0, 7.0, 15.0, 25.0, 40.0, 60.0, 80.0, 105.0, 140.0])
POLES = 3  # equal ones. Two undo the differences, and the third keeps the encoders' counts out
TUNING_S = 5.0


class Observer:
    """d = Q(s) (command, one delay ago - what the model says the motion took). A `Correction`.

    On an arm that takes positions the model is that the joint goes where it is sent.
    """

    def __init__(self, stand: Stand, bandwidths_rad_s: Array) -> None:
        """One bandwidth for each lane; zero leaves that lane alone."""
        robot, joints, drive = stand.robot, stand.plant.joints, drive_of(stand.robot)
        self._limits, self._period_s = robot._limits, drive.period_s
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
        assert robot._profile.limits is not None
        self._offset_rad = robot._profile.limits.offset_rad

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


def tuned(stand: Stand, seed: int) -> tuple[float, list[dict]]:
    """The stable bandwidth with the least error within a policy's limit on chatter, and what each
    one scored. Unlike a policy, it need not bear extra delay."""
    version, bandwidths = nominal_version(stand.robot), np.append(0.0, BANDWIDTHS_RAD_S)
    loops = [Loop._of(stand.robot, version) for _ in bandwidths]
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
