"""Trains a force policy, and judges it on surfaces and paths that it has not seen."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np

from armtrim._arrays import Array, rms
from armtrim._force.policy import decode, encode
from armtrim._loop import Loop
from armtrim._model.version import Version
from armtrim._robot.robot import Robot
from armtrim_learn._training.force_environment import ForceEnvironment
from armtrim_sim._figures import figures_for
from armtrim_sim._pressing import demonstration

EPISODES = 4
TRIALS, TRIAL_S = 3, 6.0
EXTRA_DELAY_S, HARD_N_M = 0.01, 1e5
MOST_ERROR, MOST_CHATTER, MOST_WHEN_STRESSED = 0.9, 1.3, 1.1  # over the same without the policy


@dataclass(frozen=True)
class Score:
    rms_n: float
    chatter_nm: float
    delayed_rms_n: float
    hard_rms_n: float


def objection(without: Score, with_policy: Score) -> str:
    """Why the policy should not be used; empty if it should. Added feedback gain, which flatters
    the error, shows under delay and on a hard surface."""
    checks = (
        ("rms_n", MOST_ERROR, f"it does not cut the force error by {1 - MOST_ERROR:.0%}"),
        ("chatter_nm", MOST_CHATTER, "it makes the command chatter"),
        ("delayed_rms_n", MOST_WHEN_STRESSED, "it does harm with more delay"),
        ("hard_rms_n", MOST_WHEN_STRESSED, "it does harm on a hard surface"),
    )
    if not np.isfinite(astuple(without)).all():
        return "even without it a trial ends in a fault, so there is nothing to compare it with"
    for name, most, cause in checks:
        if not getattr(with_policy, name) < most * getattr(without, name):
            return cause
    return ""


def train_force_policy(
    robot: Robot, version: Version, seed: int, share_done: Callable[[int], float]
) -> bytes:
    """Learns until `share_done`, which is given the number of steps so far, reaches 1."""
    from armtrim_learn._training.ddpg import Learner  # torch, which judging does not need

    learner, steps = Learner(ForceEnvironment(robot, version, EPISODES, seed), seed), 0
    while (done := share_done(steps)) < 1:
        learner.step(done)
        steps += 1
    return encode(learner.weights(), robot)


def score(robot: Robot, version: Version, policy: bytes | None, seed: int) -> Score:
    act: Callable[[Array], Array] | None = decode(policy, robot).residual if policy else None
    figures, force_n = figures_for(robot), 0.2 * robot._profile.force.max_force_n  # type: ignore[union-attr]

    def trial(number: int, **changes: object) -> tuple[float, float]:
        loop = Loop._of(robot, version)
        loop.force._act = act
        trace = demonstration(loop, [seed, 2, number], force_n, TRIAL_S, **changes)[0]  # type: ignore[arg-type]
        return trace.error_n, trace.chatter_nm

    usual = rms(np.array([trial(number) for number in range(TRIALS)]), 0)
    delayed = trial(TRIALS, figures=replace(figures, delay_s=figures.delay_s + EXTRA_DELAY_S))
    hard = trial(TRIALS + 1, stiffness_n_m=HARD_N_M)
    return Score(float(usual[0]), float(usual[1]), delayed[0], hard[0])
