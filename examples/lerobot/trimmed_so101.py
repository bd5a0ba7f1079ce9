"""Trim an SO-101 between a LeRobot policy's actions and the motors, with no ROS.

Identify the arm from any data set that it has recorded, and wrap the follower:

    armtrim identify --robot so101 --model so101_model path/to/data_set

    robot = Trimmed(SO101Follower(config), "so101_model")
    robot.connect()
    while running:
        observation = robot.get_observation()
        robot.send_action(policy(observation))

docs/guides/streaming.md#lerobot says what to expect.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from armtrim import Loop, load_robot

COUNT_RAD = 2 * np.pi / 4096


class Trimmed:
    """An SO-101 follower whose actions go through armtrim. The gripper's pass straight through.

    Args:
        follower: LeRobot's `SO101Follower`, with the calibration of the data set.
        model: The folder that `armtrim identify` wrote.
        clock: Returns the time in seconds.
    """

    def __init__(
        self, follower: Any, model: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.follower = follower
        self.clock = clock
        self.loop = Loop(load_robot("so101"), model)
        self.keys = [f"{joint}.pos" for joint in self.loop.robot.joints]
        self.observation = None

    def __getattr__(self, name: str) -> Any:
        """Leave everything else, such as `connect`, to the follower."""
        return getattr(self.follower, name)

    def get_observation(self) -> dict:
        """Return the follower's observation, and keep it for the next action."""
        self.observation = self.follower.get_observation()
        return self.observation

    def send_action(self, action: dict) -> dict:
        """Send the command that makes the arm follow the actions, and return what was sent.

        Raises:
            RuntimeError: After a fault, such as a blocked joint. The arm is then held.
        """
        observation = self.observation or self.follower.get_observation()
        self.observation = None
        now = self.clock()
        scale = self.radians_per_unit()
        position = scale * [observation[key] for key in self.keys]
        no_velocity = np.full(len(self.keys), np.nan)

        self.loop.stream(now, scale * [float(action[key]) for key in self.keys])
        command = self.loop.step(now, position, no_velocity)

        trimmed = dict(zip(self.keys, (command / scale).tolist(), strict=True))
        sent = self.follower.send_action(action | trimmed)
        if self.loop.fault:
            raise RuntimeError(f"armtrim stopped the arm: {self.loop.fault}")
        return sent

    def radians_per_unit(self) -> np.ndarray:
        """LeRobot's angles are degrees, or run from -100 to 100 over the calibrated range."""
        if self.follower.config.use_degrees:
            return np.full(len(self.keys), COUNT_RAD * 4095 / 360)
        motors = [self.follower.calibration[joint] for joint in self.loop.robot.joints]
        return np.array([COUNT_RAD * (motor.range_max - motor.range_min) / 200 for motor in motors])
