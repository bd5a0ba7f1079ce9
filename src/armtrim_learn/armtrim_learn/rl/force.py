"""Trains a force policy, and judges it on surfaces and paths that it has not seen."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.force.policy import BOUND_N, LAYOUT, decode, encode
from armtrim.loop import Loop
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_sim.contact import (
    AIM_PERIOD_S,
    DOWN,
    ContactArm,
    ContactTestbed,
    Surface,
    demonstration,
    wipe,
)
from armtrim_sim.parameters import plant_parameters_for

# MERGED: Episodes of pressing and sliding, with the real controller on the simulated arm.

SLIDE_S, APPROACH_S = 5.0, 1.0
FORCE_SHARE = 0.8  # of the cost, once in contact
_SPRING = LAYOUT.index("spring")


def cost(force_error_n: float, position_error_n: float, in_contact: bool) -> float:
    """In free space only the motion counts, as the feedback's pull. Contact shifts it to force."""
    share = FORCE_SHARE * in_contact
    return share * abs(force_error_n) + (1 - share) * abs(position_error_n)


class _Episode:
    def __init__(self, robot: Robot, version: Version, random: np.random.Generator) -> None:
        f, wear = plant_parameters_for(robot), random.uniform(0.9, 1.15, len(robot.joints))
        late_s = random.choice([0.0, 0.0, 0.004, 0.01])
        figures = replace(f, coulomb=wear * f.coulomb, delay_s=f.delay_s + late_s)
        surface = replace(Surface.drawn(random), gap_m=random.uniform(0.001, 0.004))
        arm = ContactArm(robot, surface, figures, int(random.integers(2**31)))
        self.bench = bench = ContactTestbed(loop := Loop(robot, version), arm)
        self.action: Array = np.zeros((1, 1))
        self.force_error_n = 0.0
        loop.force.act = lambda _: self.action
        bench.run(0.1)
        loop.force.start()
        most_n = loop.force.settings.max_force_n
        loop.force.press(random.uniform(0.15, 0.35) * most_n * DOWN)
        task = loop.controller.task
        assert task is not None
        assert task.reflex is not None
        self._task, self.reflex = task, task.reflex
        while not (self.reflex.due or loop.fault):
            bench.run(arm.period_s)
        waiting = np.zeros((round(APPROACH_S / AIM_PERIOD_S), 3))
        path = np.vstack([waiting, wipe(random, random.uniform(0.6, 1.4) * SLIDE_S)])
        self._steps: Iterator[bool] = (True for _ in bench.slide(path))

    def step(self, action: Array) -> tuple[float, bool, bool]:
        self.action = action[None]
        going, press = next(self._steps, False), self._task.press
        true_n = float(-self.bench.arm.contact_force @ DOWN)
        self.force_error_n = (press.demand_n if press else 0.0) - true_n
        in_contact = true_n > 0 or bool(press and press.touched)
        failed = self.bench.loop.fault is not None
        paid = cost(self.force_error_n, self.reflex.observation[_SPRING], in_contact)
        return paid, failed or not going, failed


class ForceEnvironment:
    """Surface, force, path, friction and delay are drawn anew for each episode. A fault ends it."""

    def __init__(self, robot: Robot, version: Version, count: int, seed: int) -> None:
        self.count, self.bound = count, np.array([BOUND_N])
        self.views = np.arange(len(LAYOUT))[None]
        self._recipe = (robot, version, np.random.default_rng([seed, 1]))
        self._episodes = [_Episode(*self._recipe) for _ in range(count)]

    def observe(self) -> Array:
        return np.array([episode.reflex.observation for episode in self._episodes])

    def hidden(self) -> Array:
        return np.array([[[episode.force_error_n]] for episode in self._episodes])

    def step(self, action: Array) -> tuple[Array, Mask, Mask]:
        results = [e.step(a) for e, a in zip(self._episodes, action, strict=True)]
        paid, ended, failed = map(np.array, zip(*results, strict=True))
        for index in np.flatnonzero(ended):
            self._episodes[index] = _Episode(*self._recipe)
        return paid[:, None], ended, failed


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


def rejection_reason(without: Score, with_policy: Score) -> str:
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
    from armtrim_learn.rl.ddpg import Learner

    learner, steps = Learner(ForceEnvironment(robot, version, EPISODES, seed), seed), 0
    while (done := share_done(steps)) < 1:
        learner.step(done)
        steps += 1
    return encode(learner.weights(), robot)


def score(robot: Robot, version: Version, policy: bytes | None, seed: int) -> Score:
    act: Callable[[Array], Array] | None = decode(policy, robot).residual if policy else None
    figures, force_n = plant_parameters_for(robot), 0.2 * robot.profile.force.max_force_n  # type: ignore[union-attr]

    def trial(number: int, **changes: object) -> tuple[float, float]:
        loop = Loop(robot, version)
        loop.force.act = act
        trace = demonstration(loop, [seed, 2, number], force_n, TRIAL_S, **changes)[0]  # type: ignore[arg-type]
        return trace.error_n, trace.chatter_nm

    usual = rms(np.array([trial(number) for number in range(TRIALS)]), 0)
    delayed = trial(TRIALS, figures=replace(figures, delay_s=figures.delay_s + EXTRA_DELAY_S))
    hard = trial(TRIALS + 1, stiffness_n_m=HARD_N_M)
    return Score(float(usual[0]), float(usual[1]), delayed[0], hard[0])
