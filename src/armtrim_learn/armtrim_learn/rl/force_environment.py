"""Episodes of pressing and sliding, with the real controller on the simulated arm."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.force.policy import BOUND_N, LAYOUT
from armtrim.loop import Loop
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_sim.contact import AIM_PERIOD_S, DOWN, ContactArm, ContactTestbed, Surface, wipe
from armtrim_sim.parameters import plant_parameters_for

APPROACH_S = 1.0
SLIDE_S = 5.0
FORCE_WEIGHT = 0.8  # of the cost, once in contact
_SPRING = LAYOUT.index("spring")


def cost(force_error_n: float, position_error_n: float, in_contact: bool) -> float:
    """Return one step's cost in newtons.

    In free space only the position error counts, as the force with which the feedback pulls.
    Contact shifts most of the weight to the force error.
    """
    weight = FORCE_WEIGHT if in_contact else 0.0
    return weight * abs(force_error_n) + (1 - weight) * abs(position_error_n)


class Episode:
    """One approach to a random surface, and a slide along it.

    Attributes:
        testbed: The loop, and the simulated arm that it drives.
        policy_runner: The part of the loop that observes for the policy, and calls it.
        force_error_n: The demanded force less the true one, after the last step.
    """

    def __init__(self, robot: Robot, version: Version, random: np.random.Generator) -> None:
        arm = _random_arm(robot, random)
        loop = Loop(robot, version)
        self.testbed = ContactTestbed(loop, arm)
        self.force_error_n = 0.0
        self._action: Array = np.zeros((1, 1))
        loop.force.act = self.act
        self.testbed.run(0.1)
        loop.force.start()
        loop.force.press(random.uniform(0.15, 0.35) * loop.force.settings.max_force_n * DOWN)
        task = loop.force.task
        assert task is not None
        assert task.policy_runner is not None
        self._task = task
        self.policy_runner = task.policy_runner
        while not (self.policy_runner.due or loop.fault):
            self.testbed.run(arm.period_s)
        approach = np.zeros((round(APPROACH_S / AIM_PERIOD_S), 3))
        slide = wipe(random, random.uniform(0.6, 1.4) * SLIDE_S)
        self._slide = self.testbed.slide(np.vstack([approach, slide]))

    def act(self, observation: Array) -> Array:
        """Stand in for the policy in the loop, and return the action that the learner chose."""
        return self._action

    def step(self, action: Array) -> tuple[float, bool, bool]:
        """Hold `action`, and return the cost, whether the episode ended, and whether it failed."""
        self._action = action[None]
        finished = False
        try:
            next(self._slide)
        except StopIteration:
            finished = True
        press = self._task.press
        force_n = float(-self.testbed.arm.contact_force @ DOWN)
        demand_n = press.demand_n if press else 0.0
        self.force_error_n = demand_n - force_n
        in_contact = force_n > 0 or (press is not None and press.touched)
        failed = self.testbed.loop.fault is not None
        step_cost = cost(self.force_error_n, self.policy_runner.observation[_SPRING], in_contact)
        return step_cost, failed or finished, failed


def _random_arm(robot: Robot, random: np.random.Generator) -> ContactArm:
    nominal = plant_parameters_for(robot)
    friction_factor = random.uniform(0.9, 1.15, len(robot.joints))
    extra_delay_s = random.choice([0.0, 0.0, 0.004, 0.01])
    parameters = replace(
        nominal, coulomb=friction_factor * nominal.coulomb, delay_s=nominal.delay_s + extra_delay_s
    )
    surface = replace(Surface.drawn(random), gap_m=random.uniform(0.001, 0.004))
    return ContactArm(robot, surface, parameters, int(random.integers(2**31)))


class ForceEnvironment:
    """Several such episodes at once, as DDPG takes them. A fault ends an episode.

    The surface, the force, the path, the friction and the delay are drawn anew for each episode.
    """

    def __init__(self, robot: Robot, version: Version, count: int, seed: int) -> None:
        self.count = count
        self.bound = np.array([BOUND_N])
        self.actor_columns = np.arange(len(LAYOUT))[None]
        self._robot = robot
        self._version = version
        self._random = np.random.default_rng([seed, 1])
        self.episodes = [Episode(robot, version, self._random) for _ in range(count)]

    def observe(self) -> Array:
        """Return what the policy will be given next, (count, len(LAYOUT))."""
        return np.array([episode.policy_runner.observation for episode in self.episodes])

    def privileged_state(self) -> Array:
        """Return the true force error, (count, 1, 1)."""
        return np.array([episode.force_error_n for episode in self.episodes]).reshape(-1, 1, 1)

    def step(self, action: Array) -> tuple[Array, Mask, Mask]:
        """Hold `action`, and return the cost, which episodes ended, and which of those failed."""
        costs = np.zeros((self.count, 1))
        ended = np.zeros(self.count, bool)
        failed = np.zeros(self.count, bool)
        for index, episode in enumerate(self.episodes):
            costs[index], ended[index], failed[index] = episode.step(action[index])
        for index in np.flatnonzero(ended).tolist():
            self.episodes[index] = Episode(self._robot, self._version, self._random)
        return costs, ended, failed
