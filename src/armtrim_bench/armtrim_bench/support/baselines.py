"""Stable-Baselines3 on the twins, given every one of our settings that its API can take."""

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

RATE = 1e-3  # the library's own; ours served it worse, on another seed
WIDTH, STEPS_PER_CALL = 128, 20


class _Adapter(VecEnv):
    """Stable-Baselines3 has a vector API of its own."""

    def __init__(self, twins: TwinVectorEnv) -> None:
        self.twins, self.scales = twins, ddpg.calibrate(twins.environment)
        seen = Box(-INPUT_CLIP, INPUT_CLIP, self.scales.mean.shape)
        super().__init__(twins.num_envs, seen, twins.single_action_space)

    def scaled(self, seen: Array) -> Array:
        seen = (seen - self.scales.mean) / self.scales.spread
        return seen.clip(-INPUT_CLIP, INPUT_CLIP).astype(np.float32)

    def reset(self) -> Array:
        return self.scaled(self.twins.reset()[0])

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple:
        seen, reward, terminated, truncated, info = self.twins.step(self._actions)
        infos: list[dict] = [{} for _ in reward]
        for arm in np.flatnonzero(ended := terminated | truncated):
            last = self.scaled(info["final_obs"][arm])
            infos[arm] = {"terminal_observation": last, "TimeLimit.truncated": truncated[arm]}
        return (
            self.scaled(seen),
            reward * np.mean(self.twins.bound / self.scales.unit),
            ended,
            infos,
        )

    def get_attr(self, attr_name: str, indices: Any = None) -> list:
        return [None] * self.num_envs

    def _unused(self, *arguments: Any, **options: Any) -> list:
        return []

    close = set_attr = env_method = env_is_wrapped = _unused


class _Noise(VectorizedActionNoise):
    """Ours. The library's own keeps a Python object for each twin, which would cost it time."""

    def __init__(self, size: Array, seed: int) -> None:
        self.done, self._size, self._random = 0.0, size, np.random.default_rng(seed)
        self._state = np.zeros((ARMS, len(size)))

    def reset(self, indices: Any = None) -> None:
        pass

    def __call__(self) -> Array:
        kept = 1 - ddpg.NOISE_REVERSION
        fresh = self._random.normal(size=self._state.shape)
        self._state = kept * self._state + (1 - kept**2) ** 0.5 * fresh
        return self._state * self._size * ddpg.NOISE * (ddpg.FINAL_NOISE / ddpg.NOISE) ** self.done


def _count_actions_in(agent: TD3, unit: torch.Tensor) -> None:
    """The library's actions are shares of the bound. Like ours, its networks see them in `unit`."""
    per_input = torch.cat([torch.ones(agent.observation_space.shape), 1 / unit])
    for actor in (agent.actor, agent.actor_target):
        actor.mu[-2].register_forward_hook(lambda _, __, output: unit * output)
    for network in (*agent.critic.q_networks, *agent.critic_target.q_networks):
        network.register_forward_pre_hook(lambda _, inputs: per_input * inputs[0])


def _start_gently(agent: TD3) -> None:
    """The actor starts near zero, waits for the critic, and learns more slowly than it."""
    for actor in (agent.actor, agent.actor_target):
        for parameter in actor.mu[-2].parameters():
            parameter.data.mul_(0.01)

    def slow(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        share = ddpg.ACTOR_RATE / ddpg.CRITIC_RATE
        started = agent._n_updates > ddpg.CRITIC_ALONE_UPDATES
        optimiser.param_groups[0]["lr"] = started * share * agent.lr_schedule(0.0)

    agent.actor.optimizer.register_step_pre_hook(slow)


def baseline(
    name: str, robot: Robot, seed: int, seconds: float, points: int
) -> Iterator[Callable[[Array], Array]]:
    """The policy at each of `points` even shares of the time."""
    torch.set_num_threads(1)
    twins = TwinVectorEnv(robot, num_envs=ARMS, seed=seed, motions=Settings(seconds / 60).motions)
    adapter = _Adapter(twins)
    noise = _Noise(adapter.scales.unit / twins.bound, seed)
    smoothing = {"target_policy_noise": ddpg.TARGET_NOISE * float(noise._size.mean())}
    agent = (TD3 if name == "sb3_td3" else DDPG)(
        "MlpPolicy",
        adapter,
        learning_rate=lambda _: RATE * (1 - 0.95 * noise.done),
        buffer_size=ddpg.BUFFER,
        learning_starts=4 * ARMS,
        batch_size=ddpg.BATCH,
        tau=ddpg.TARGET_RATE,
        gamma=ddpg.GAMMA,
        n_steps=ddpg.RETURN_STEPS,
        gradient_steps=ddpg.UPDATES_PER_STEP,
        action_noise=noise,
        policy_kwargs={"net_arch": [WIDTH, WIDTH]},
        seed=seed,
        device="cpu",
        **(smoothing if name == "sb3_td3" else {}),
    )
    _count_actions_in(agent, torch.tensor(noise._size, dtype=torch.float32))
    _start_gently(agent)

    def act(seen: Array) -> Array:
        with torch.no_grad():
            return twins.bound * agent.actor_target(torch.from_numpy(adapter.scaled(seen))).numpy()

    for point in range(1, points + 1):
        while noise.done < point / points:
            began = time.process_time()
            agent.learn(STEPS_PER_CALL * ARMS, reset_num_timesteps=False, log_interval=None)
            noise.done = min(noise.done + (time.process_time() - began) / seconds, 1.0)
        yield act
