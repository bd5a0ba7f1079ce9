"""Trains Stable-Baselines3 on the twins, with every one of our settings that its API can take."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import DDPG, TD3
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv

from armtrim.arrays import Array
from armtrim.model.onnx_graph import INPUT_CLIP
from armtrim.robot.robot import Robot
from armtrim_learn.gym import TwinVectorEnv
from armtrim_learn.rl import ddpg
from armtrim_learn.rl.train import ARMS, Settings

LEARNING_RATE = 1e-3  # This is the library's own. Ours served it worse, on another seed.
WIDTH = 128  # Of each of the two hidden layers.
STEPS_PER_CALL = 20  # The clock is read after so many steps of every twin.


class _TwinVecEnv(VecEnv):
    """The twins behind Stable-Baselines3's own vector API, with our scaling of inputs and rewards.

    Attributes:
        twins: The Gymnasium environment.
        scales: The observations' mean and spread, and the unit of each joint's action.
    """

    def __init__(self, twins: TwinVectorEnv) -> None:
        self.twins = twins
        self.scales = ddpg.calibrate(twins.environment)
        observation_space = Box(-INPUT_CLIP, INPUT_CLIP, self.scales.mean.shape)
        super().__init__(twins.num_envs, observation_space, twins.single_action_space)

    def normalise(self, observations: Array) -> Array:
        """Scale and clip observations as our own actor does."""
        scaled = (observations - self.scales.mean) / self.scales.spread
        return scaled.clip(-INPUT_CLIP, INPUT_CLIP).astype(np.float32)

    def reset(self) -> Array:
        """Start a new episode on every twin, and return the observations."""
        observations, _ = self.twins.reset()
        return self.normalise(observations)

    def step_async(self, actions: Array) -> None:
        """Keep the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple:
        """Step the twins, and return the observations, rewards, episode ends and infos."""
        observations, rewards, terminated, truncated, info = self.twins.step(self._actions)
        ended = terminated | truncated
        infos: list[dict] = [{} for _ in rewards]
        for twin in np.flatnonzero(ended):
            infos[twin] = {
                "terminal_observation": self.normalise(info["final_obs"][twin]),
                "TimeLimit.truncated": truncated[twin],
            }
        reward_scale = np.mean(self.twins.bound / self.scales.unit)
        return self.normalise(observations), rewards * reward_scale, ended, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list:
        """Return None for each twin. The library asks only for the render mode."""
        return [None] * self.num_envs

    def _do_nothing(self, *arguments: Any, **options: Any) -> list:
        return []

    # The base class demands these, but training needs nothing from them.
    close = _do_nothing
    set_attr = _do_nothing
    env_method = _do_nothing
    env_is_wrapped = _do_nothing


class _ExplorationNoise(VectorizedActionNoise):
    """Our Ornstein-Uhlenbeck noise, which fades as training goes on.

    The library's own keeps a Python object for each twin, which would cost it time.

    Attributes:
        done: The fraction of the training time that has passed.
    """

    def __init__(self, unit: Array, seed: int) -> None:
        self.done = 0.0
        self._unit = unit
        self._random = np.random.default_rng(seed)
        self._state = np.zeros((ARMS, len(unit)))

    def reset(self, indices: Any = None) -> None:
        """Do nothing, since the noise carries on across episodes."""

    def __call__(self) -> Array:
        kept = 1 - ddpg.NOISE_REVERSION
        fresh = self._random.normal(size=self._state.shape)
        self._state = kept * self._state + (1 - kept**2) ** 0.5 * fresh
        fading = (ddpg.FINAL_NOISE / ddpg.NOISE) ** self.done
        return self._state * self._unit * ddpg.NOISE * fading


def train(
    robot: Robot, seed: int, seconds: float, points: int, td3: bool
) -> Iterator[Callable[[Array], Array]]:
    """Train TD3 or DDPG for `seconds` of CPU time, and yield the policy at `points` even times."""
    torch.set_num_threads(1)
    motions = Settings(minutes=seconds / 60).motions
    twins = TwinVectorEnv(robot, num_envs=ARMS, seed=seed, motions=motions)
    environment = _TwinVecEnv(twins)
    unit = (
        environment.scales.unit / twins.bound
    )  # The library's actions are fractions of the bound.
    noise = _ExplorationNoise(unit, seed)
    options = {
        "learning_rate": lambda _: LEARNING_RATE * (1 - 0.95 * noise.done),
        "buffer_size": ddpg.BUFFER,
        "learning_starts": 4 * ARMS,
        "batch_size": ddpg.BATCH,
        "tau": ddpg.TARGET_RATE,
        "gamma": ddpg.GAMMA,
        "n_steps": ddpg.RETURN_STEPS,
        "gradient_steps": ddpg.UPDATES_PER_STEP,
        "action_noise": noise,
        "policy_kwargs": {"net_arch": [WIDTH, WIDTH]},
        "seed": seed,
        "device": "cpu",
    }
    if td3:
        target_noise = ddpg.TARGET_NOISE * float(unit.mean())
        agent = TD3("MlpPolicy", environment, target_policy_noise=target_noise, **options)
    else:
        agent = DDPG("MlpPolicy", environment, **options)
    _scale_actions(agent, torch.tensor(unit, dtype=torch.float32))
    _hold_actor_back(agent)

    def policy(observations: Array) -> Array:
        inputs = torch.from_numpy(environment.normalise(observations))
        with torch.no_grad():
            return twins.bound * agent.actor_target(inputs).numpy()

    for point in range(1, points + 1):
        while noise.done < point / points:
            started = time.process_time()
            agent.learn(STEPS_PER_CALL * ARMS, reset_num_timesteps=False, log_interval=None)
            noise.done = min(noise.done + (time.process_time() - started) / seconds, 1.0)
        yield policy


def _scale_actions(agent: TD3, unit: torch.Tensor) -> None:
    """Make the actors give actions in multiples of `unit`, and the critics take them so."""
    input_scale = torch.cat([torch.ones(agent.observation_space.shape), 1 / unit])
    for actor in (agent.actor, agent.actor_target):
        last_layer = actor.mu[-2]  # The tanh follows it.
        last_layer.register_forward_hook(lambda _layer, _inputs, output: unit * output)
    for network in (*agent.critic.q_networks, *agent.critic_target.q_networks):
        network.register_forward_pre_hook(lambda _network, inputs: input_scale * inputs[0])


def _hold_actor_back(agent: TD3) -> None:
    """Make the actor start near zero, wait for the critic, and learn more slowly than it."""
    for actor in (agent.actor, agent.actor_target):
        last_layer = actor.mu[-2]
        for parameter in last_layer.parameters():
            parameter.data.mul_(0.01)

    def set_learning_rate(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        rate = 0.0
        if agent._n_updates > ddpg.CRITIC_ALONE_UPDATES:  # noqa: SLF001 (it has no public count)
            rate = ddpg.ACTOR_RATE / ddpg.CRITIC_RATE * agent.lr_schedule(0.0)
        optimiser.param_groups[0]["lr"] = rate

    agent.actor.optimizer.register_step_pre_hook(set_learning_rate)
