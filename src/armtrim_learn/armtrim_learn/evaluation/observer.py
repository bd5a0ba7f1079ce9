"""The classical baseline: a disturbance observer on top of the URDF's inverse dynamics.

It is given what its best user would have: the arm's true rotor inertias and delay, every sample,
and no bound short of the torque limit.
"""

from collections import deque

import numpy as np

from armtrim.arrays import Array
from armtrim.loop import Loop
from armtrim.model.dynamics import added_gravity
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import nominal_version
from armtrim_learn.evaluation.testbed import MAX_CHATTER_RATIO, TUNING_STREAM, Condition, Testbed
from armtrim_sim.arm import Reading

BANDWIDTHS_RAD_S = np.array([3.0, 7.0, 15.0, 25.0, 40.0, 60.0, 80.0, 105.0, 140.0])
# The filter's poles are equal. Two undo the differencing, and the third keeps encoder counts out.
POLES = 3
TUNING_S = 5.0


class DisturbanceObserver:
    """A `Correction` that adds d = Q(s) (the command one delay ago - what the motion took).

    What the motion took is according to the URDF. On an arm that takes positions, the model is
    that a joint goes where it is sent.
    """

    def __init__(self, testbed: Testbed, bandwidths_rad_s: Array) -> None:
        """Take one bandwidth for each lane. Zero leaves that lane alone."""
        robot = testbed.robot
        joints = testbed.plant.joints
        drive = robot.drive
        assert robot.profile.limits is not None
        self._max_offset_rad = robot.profile.limits.max_static_offset_rad
        self._limits = robot.limits
        self._period_s = drive.period_s
        self._takes_positions = drive.interface == "position"
        self._rigid_body = RigidBody(robot)
        self._added_gravity = added_gravity(robot)
        self._rotor = joints.rotor
        self._lanes = np.flatnonzero(bandwidths_rad_s)
        # The whole filter lags by 1 / bandwidth.
        pole_rad_s = POLES * bandwidths_rad_s[self._lanes, None]
        self._filter_gain = 1 / (1 + 1 / (pole_rad_s * drive.period_s))
        self._filter_stages = np.zeros((POLES, len(self._lanes), len(robot.joints)))
        # An acceleration from differences is a period old, and a held command half a period.
        delay_cycles = np.mean(joints.delay_s + joints.lag_s) / drive.period_s + 1.5
        self._sent: deque[Array] = deque(maxlen=round(delay_cycles))
        self._last_velocity: Array | None = None

    def __call__(self, command: Array, target: Array, reading: Reading) -> Array:
        """Return what to add to each lane's command, (lanes, n)."""
        lanes = self._lanes
        position = reading.position[lanes]
        velocity = reading.velocity[lanes]
        if self._last_velocity is not None:
            acceleration = (velocity - self._last_velocity) / self._period_s
            signal = self._disturbance(target, position, velocity, acceleration)
            for stage in self._filter_stages:
                stage += self._filter_gain * (signal - stage)
                signal = stage
        self._last_velocity = velocity

        estimate = self._filter_stages[-1]
        added = np.zeros_like(command)
        if self._takes_positions:
            added[lanes] = np.clip(estimate, -self._max_offset_rad, self._max_offset_rad)
            self._sent.append(added[lanes])
        else:
            limit = self._limits.torque
            added[lanes] = np.clip(command[lanes] + estimate, -limit, limit) - command[lanes]
            self._sent.append(command[lanes] + added[lanes])
        return added

    def _disturbance(
        self, target: Array, position: Array, velocity: Array, acceleration: Array
    ) -> Array:
        """Return the unfiltered disturbance."""
        if self._takes_positions:
            return self._sent[0] + self._limits.difference(target, position)
        link_torque = self._rigid_body.torque(position, velocity, acceleration)
        unexplained = self._sent[0] - link_torque - self._rotor * acceleration
        return unexplained + self._added_gravity.at(position)


def tune_observer(testbed: Testbed, seed: int) -> tuple[float, list[dict]]:
    """Return the best bandwidth, and what each one scored.

    The best is the stable one with the least error, within a policy's limit on chatter. Unlike a
    policy, it need not bear extra delay.
    """
    version = nominal_version(testbed.robot)
    bandwidths = np.append(0.0, BANDWIDTHS_RAD_S)
    loops = [Loop(testbed.robot, version) for _ in bandwidths]
    lanes = testbed.lanes(loops, Condition(), seed, DisturbanceObserver(testbed, bandwidths))
    logs = lanes.run_all(testbed.motion(TUNING_STREAM, seed, TUNING_S))
    without, *scores = testbed.scores(lanes, logs)
    tried: list[dict] = []
    acceptable = []
    for bandwidth, score in zip(BANDWIDTHS_RAD_S.tolist(), scores, strict=True):
        row = {
            "bandwidth_rad_s": bandwidth,
            "rms_rad": score.rms_rad,
            "chatter": score.chatter,
            "verdict": "",
        }
        tried.append(row)
        if score.stopped:
            row["verdict"] = "unstable"
        elif score.chatter > MAX_CHATTER_RATIO * without.chatter:
            row["verdict"] = "chatters"
        else:
            acceptable.append(row)
    best = min(acceptable or tried, key=lambda row: row["rms_rad"])
    best["verdict"] = "chosen"
    return best["bandwidth_rad_s"], tried
