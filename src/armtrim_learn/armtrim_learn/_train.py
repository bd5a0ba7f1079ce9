"""Trains a policy for a model version, and judges it on motions that training never saw."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from armtrim._arrays import rms
from armtrim._control.exercises import exercise
from armtrim._loop import Loop
from armtrim._model.actor import to_policy
from armtrim._model.policy import residual_bound
from armtrim._model.version import Version
from armtrim._robot.robot import Robot
from armtrim_learn._ddpg import train_actor
from armtrim_learn._environment import Environment
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._rollout import Rollout, chatter, tracking_error

ARMS = 24
TRIALS, TRIAL_S = 3, 12.0
MAX_ERROR_RATIO = 0.97
MAX_CHATTER_RATIO = 1.2


@dataclass(frozen=True)
class Score:
    rms_rad: float
    chatter_nm: float


@dataclass(frozen=True, eq=False)
class Candidate:
    version: Version
    before: Score
    after: Score

    @property
    def passes(self) -> bool:
        tracks = self.after.rms_rad < MAX_ERROR_RATIO * self.before.rms_rad
        return tracks and self.after.chatter_nm < MAX_CHATTER_RATIO * self.before.chatter_nm


def train(
    robot: Robot, active: Version, seed: int, share_done: Callable[[int], float]
) -> Candidate:
    torch.set_num_threads(1)  # networks this small gain nothing from more, and runs repeat exactly
    before = score(robot, active, seed)
    environment = Environment(robot, active, ARMS, seed)
    actor = train_actor(environment, residual_bound(robot), seed, share_done)
    policy = to_policy(actor, robot.joints)
    version = replace(active, policy=policy, arm="simulated", made_by=f"DDPG, seed {seed}")
    return Candidate(version, before, score(robot, version, seed))


def score(robot: Robot, version: Version, seed: int) -> Score:
    random = np.random.default_rng([seed, 2])
    rollouts = (
        Rollout(robot, Loop._of(robot, version), SimulatedArms(robot)) for _ in range(TRIALS)
    )
    logs = [rollout.run(exercise(robot, random, TRIAL_S)) for rollout in rollouts]
    error, roughness = rms(np.array([(tracking_error(log), chatter(log)) for log in logs]), 0)
    return Score(float(error), float(roughness))
