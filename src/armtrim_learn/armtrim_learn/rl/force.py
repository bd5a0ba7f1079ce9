"""Trains a force policy, and tests it on surfaces and paths that it has not seen."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np

from armtrim.arrays import rms
from armtrim.force.policy import decode, encode
from armtrim.loop import Loop
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_learn.rl.ddpg import Learner
from armtrim_learn.rl.force_environment import ForceEnvironment
from armtrim_sim.contact import Trace, demonstration
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

EPISODES = 4
TRIALS = 3
TRIAL_S = 6.0
EXTRA_DELAY_S = 0.01
HARD_SURFACE_N_M = 1e5
# The limits on each score, over the same without the policy.
MAX_ERROR_RATIO = 0.9
MAX_CHATTER_RATIO = 1.3
MAX_STRESSED_RATIO = 1.1


@dataclass(frozen=True)
class Score:
    """How well a force was held. A trial that ends in a fault scores infinity.

    Attributes:
        rms_n: The force error on ordinary surfaces.
        chatter_nm: The command's chatter there.
        delayed_rms_n: The force error with EXTRA_DELAY_S more delay.
        hard_rms_n: The force error on a hard surface.
    """

    rms_n: float
    chatter_nm: float
    delayed_rms_n: float
    hard_rms_n: float


def train_force_policy(
    robot: Robot, version: Version, seed: int, progress_at: Callable[[int], float]
) -> bytes:
    """Return a policy's file, trained until `progress_at(the steps so far)` reaches 1."""
    learner = Learner(ForceEnvironment(robot, version, EPISODES, seed), seed)
    steps = 0
    progress = progress_at(steps)
    while progress < 1:
        learner.step(progress)
        steps += 1
        progress = progress_at(steps)
    return encode(learner.weights(), robot)


def score(robot: Robot, version: Version, policy: bytes | None, seed: int) -> Score:
    """Press and slide in simulation, with a policy or without. A seed gives the same trials."""
    assert robot.profile.force is not None
    force_n = 0.2 * robot.profile.force.max_force_n
    act = decode(policy, robot).residual if policy else None

    def trial(
        number: int, parameters: PlantParameters | None = None, stiffness_n_m: float | None = None
    ) -> Trace:
        loop = Loop(robot, version)
        loop.force.act = act
        trial_seed = [seed, 2, number]
        trace, _ = demonstration(
            loop, trial_seed, force_n, TRIAL_S, parameters=parameters, stiffness_n_m=stiffness_n_m
        )
        return trace

    ordinary = [trial(number) for number in range(TRIALS)]
    nominal = plant_parameters_for(robot)
    delayed = trial(TRIALS, parameters=replace(nominal, delay_s=nominal.delay_s + EXTRA_DELAY_S))
    hard = trial(TRIALS + 1, stiffness_n_m=HARD_SURFACE_N_M)
    return Score(
        rms_n=float(rms(np.array([trace.error_n for trace in ordinary]))),
        chatter_nm=float(rms(np.array([trace.chatter_nm for trace in ordinary]))),
        delayed_rms_n=delayed.error_n,
        hard_rms_n=hard.error_n,
    )


def rejection_reason(without: Score, with_policy: Score) -> str:
    """Return why the policy should not be used, or an empty string if it should.

    Added feedback gain flatters the error, but shows under delay and on a hard surface. Each
    comparison is written so that NaN fails it.
    """
    if not np.isfinite(astuple(without)).all():
        return "even without it a trial ends in a fault, so there is nothing to compare it with"
    if not with_policy.rms_n < MAX_ERROR_RATIO * without.rms_n:
        return f"it does not cut the force error by {1 - MAX_ERROR_RATIO:.0%}"
    if not with_policy.chatter_nm < MAX_CHATTER_RATIO * without.chatter_nm:
        return "it makes the command chatter"
    if not with_policy.delayed_rms_n < MAX_STRESSED_RATIO * without.delayed_rms_n:
        return "it does harm with more delay"
    if not with_policy.hard_rms_n < MAX_STRESSED_RATIO * without.hard_rms_n:
        return "it does harm on a hard surface"
    return ""
