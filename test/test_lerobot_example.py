"""The LeRobot example, from a real data set to a stand-in for LeRobot's follower."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from armtrim import load_robot
from armtrim.arrays import rms
from armtrim.logs.read import read_log
from armtrim.registry.store import load_version
from armtrim_learn.twin.arms import Twins
from armtrim_learn.twin.plant import identified_plant
from support import ROOT
from warm_command import run_warm

Trimmed = runpy.run_path(str(ROOT / "examples/lerobot/trimmed_so101.py"))["Trimmed"]
RANGES = (2549, 2303, 2205, 2287, 3835)  # in counts


class Follower:
    """Speaks in LeRobot's keys and units, and moves a twin by one frame with each action."""

    def __init__(self, robot, version, use_degrees):
        self.config = SimpleNamespace(use_degrees=use_degrees)
        self.calibration = {
            joint: SimpleNamespace(range_min=100, range_max=100 + counts)
            for joint, counts in zip(robot.joints, RANGES, strict=True)
        }
        self.keys = [f"{joint}.pos" for joint in robot.joints]
        self.units = 4096 / (2 * np.pi) * (360 / 4095 if use_degrees else 200 / np.array(RANGES))
        plant = identified_plant(robot, version.physics, replace(version.twin, network=None))
        self.arm = Twins(robot, plant)
        self.time = 1000.0

    def in_units(self, angles):
        return dict(zip(self.keys, angles * self.units, strict=True)) | {"gripper.pos": 30.0}

    def get_observation(self):
        return self.in_units(self.arm.position[0])

    def send_action(self, action):
        self.arm.advance(np.array([[action[key] for key in self.keys]]) / self.units, "position")
        self.time += 1 / 30
        return action


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lerobot") / "model"
    data_set = data / "servo_arms/so101_lerobot/as_recorded"
    done = run_warm(["identify", "--robot", "so101", "--model", str(folder), str(data_set)], 600)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("use_degrees", [True, False])
def test_the_wrapped_follower_tracks_its_actions_better(data, model, use_degrees):
    folder = data / "servo_arms/so101_lerobot"
    robot = load_robot(folder / "robot.yaml")
    targets = read_log(folder / "train/episode_1.csv", robot).target[40:220]
    version = load_version(load_robot("so101"), model)

    def error(is_trimmed):
        follower = Follower(replace(robot, home=targets[0]), version, use_degrees)
        arm = Trimmed(follower, model, lambda: follower.time) if is_trimmed else follower
        errors = []
        for target in targets:
            arm.get_observation()
            errors.append(target - follower.arm.position[0])
            assert arm.send_action(follower.in_units(target))["gripper.pos"] == 30.0
        return rms(np.array(errors))

    assert error(is_trimmed=True) < error(is_trimmed=False) / 2
