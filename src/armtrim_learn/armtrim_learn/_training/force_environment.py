"""Episodes of pressing and sliding, with the real controller on the simulated arm."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._force.policy import BOUND_N, LAYOUT
from armtrim._loop import Loop
from armtrim._model.version import Version
from armtrim._robot.robot import Robot
from armtrim_sim._contact import ContactArm, Surface
from armtrim_sim._figures import figures_for
from armtrim_sim._pressing import AIM_PERIOD_S, DOWN, Bench, wipe

SLIDE_S, APPROACH_S = 5.0, 1.0
FORCE_SHARE = 0.8  # of the cost, once in contact
_SPRING = LAYOUT.index("spring")


def cost(force_error_n: float, position_error_n: float, in_contact: bool) -> float:
    """In free space only the motion counts, as the feedback's pull. Contact shifts it to force."""
    share = FORCE_SHARE * in_contact
    return share * abs(force_error_n) + (1 - share) * abs(position_error_n)


class _Episode:
    def __init__(self, robot: Robot, version: Version, random: np.random.Generator) -> None:
        f, wear = figures_for(robot), random.uniform(0.9, 1.15, len(robot.joints))
        late_s = random.choice([0.0, 0.0, 0.004, 0.01])
        figures = replace(f, coulomb=wear * f.coulomb, delay_s=f.delay_s + late_s)
        surface = replace(Surface.drawn(random), gap_m=random.uniform(0.001, 0.004))
        arm = ContactArm(robot, surface, figures, int(random.integers(2**31)))
        self.bench = bench = Bench(loop := Loop._of(robot, version), arm)
        self.action: Array = np.zeros((1, 1))
        self.force_error_n = 0.0
        loop.force._act = lambda _: self.action
        bench.run(0.1)
        loop.force.start()
        most_n = loop.force._settings.max_force_n
        loop.force.press(random.uniform(0.15, 0.35) * most_n * DOWN)
        task = loop._controller.task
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
