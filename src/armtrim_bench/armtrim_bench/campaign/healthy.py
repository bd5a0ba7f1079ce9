"""Works a healthy arm hard, to show that the monitors raise no false fault."""

from dataclasses import replace

import numpy as np

from armtrim.errors import ArmtrimError
from armtrim.loop import Loop
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim_bench.campaign.scenario import robot_named
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for
from armtrim_sim.rollout import Rollout

PIECE_S = 60.0
# The coarsest encoders that are tried. Torque feedback needs finer ones for its velocity.
_COARSEST_BITS = {"effort": 16, "position": 12}
_CREEPS = 5
_CREEP_RAD = (0.003, 0.3)


def false_fault(arm: str, seed: int) -> str | None:
    """Run for `PIECE_S`, half fast and half very slowly, and return the fault if there is one.

    The seed also draws the arm's wear, which adds stiction and backlash, and its encoders.
    """
    robot = robot_named(arm)
    random = np.random.default_rng(seed)
    plant = plant_parameters_for(robot).worn(random.choice([0.0, 1.0]))
    bits = random.integers(_COARSEST_BITS[robot.drive.interface], plant.encoder_bits, endpoint=True)
    arms = SimulatedArms(robot, replace(plant, encoder_bits=int(bits)), seed=seed)
    try:
        rollout = Rollout(robot, Loop(robot), arms)
        rollout.run(random_trajectory(robot, random, PIECE_S / 2))
        rollout.run(_creeping(robot, random, PIECE_S / 2))
    except ArmtrimError as error:
        return f"seed {seed}: {error}"
    return None


def _creeping(robot: Robot, random: np.random.Generator, duration_s: float) -> Trajectory:
    """Return slow moves about home, in which the joints stick and slip, and then a rest."""
    shape = (_CREEPS, len(robot.joints))
    low, high = np.log(_CREEP_RAD)
    offsets = random.choice([-1.0, 1.0], shape) * np.exp(random.uniform(low, high, shape))
    poses = np.clip(robot.home + offsets, robot.limits.lower, robot.limits.upper)
    positions = np.vstack([robot.home, poses, poses[-1]])
    return Trajectory.through(np.linspace(0.0, duration_s, len(positions)), positions)
