"""The two simulated arms on which the learners are measured, and their seeds.

Both are UR5e arms with the seeded effects of `armtrim_sim.effects`. One takes torque. The other
takes positions, through cascaded P and PI loops, 12 ms of delay and flexible joints. The learners'
settings are chosen on the development seeds, and figures are given for the report seeds.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.loop import Loop
from armtrim.model.version import Version, new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_learn.identification.workflow import identify_arm
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import PlantParameters, plant_parameters_for, with_effects
from armtrim_sim.rollout import Rollout

PROFILES = {"torque": "ur5e_reference", "position": "ur5e"}
DEVELOPMENT_SEEDS = (0, 1, 2)
REPORT_SEEDS = (101, 102, 103)
IDENTIFIED_FROM_S = 60.0


@dataclass(frozen=True, eq=False)
class BenchArm:
    """A robot, the true parameters of its simulated arm, and the seed of its noise and motions."""

    robot: Robot
    parameters: PlantParameters
    seed: int

    def rollout(self, loop: Loop | None) -> Rollout:
        """Return a new arm under `loop`. With None, the stock trajectory controller has it."""
        return Rollout(self.robot, loop, SimulatedArms(self.robot, self.parameters, seed=self.seed))

    def motion(self, number: int, duration_s: float) -> Trajectory:
        """Return a random motion from home to home. Number 0 is the one that `identified` uses."""
        return random_trajectory(self.robot, np.random.default_rng([self.seed, number]), duration_s)

    def identified(self, duration_s: float = IDENTIFIED_FROM_S) -> Version:
        """Record the arm without a model, and return the version that is identified from that."""
        loop = None if self.robot.drive.streams else Loop(self.robot)
        log = self.rollout(loop).run(self.motion(0, duration_s))
        physics = identify_arm(self.robot, [log]).physics
        return new_version(self.robot, physics, "simulated", "bench")


def hard_arm(kind: str, seed: int) -> BenchArm:
    """Return the "torque" or the "position" arm with the effects of `seed`."""
    robot = load_robot(PROFILES[kind])
    return BenchArm(robot, with_effects(plant_parameters_for(robot), robot, seed), seed)


def built_in_arm(name: str, seed: int = 0) -> BenchArm:
    """Return the simulated arm of a built-in profile, without added effects."""
    robot = load_robot(name)
    return BenchArm(robot, plant_parameters_for(robot), seed)
