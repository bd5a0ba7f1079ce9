"""DDPG for the residual torque, top to bottom.

It departs from the textbook, which ends worse than no policy, in these ways: the critic has one
output for each joint and sees the last actions, whose effect is still on its way; returns span a
few steps under a short horizon; and actions count in units of the torque that the model lacks.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from armtrim._arrays import Array, rms
from armtrim._model.actor import HIDDEN, INPUT_CLIP, Actor
from armtrim._model.labels import Purpose
from armtrim_learn._environment import Environment

GAMMA = 0.7
RETURN_STEPS = 3
RECENT_ACTIONS = 2
BATCH = 256
BUFFER = 400_000
ACTOR_RATE, CRITIC_RATE = 3e-4, 1e-3
TARGET_RATE = 0.01
CRITIC_ALONE_SHARE = 0.1  # of the run: an actor that follows an untrained critic runs away
NOISE, FINAL_NOISE, NOISE_REVERSION = 1.0, 0.4, 0.3
ACTION_COST = 0.002
CALIBRATION_STEPS = 300
MAX_UNIT = 0.2  # of the bound


@dataclass(frozen=True, eq=False)
class Scales:
    mean: Array  # of the observation
    spread: Array
    torque: Array  # (n,): one unit of action and of reward
    bound: Array

    def normalised(self, observation: Array) -> Tensor:
        return _tensor(np.clip((observation - self.mean) / self.spread, -INPUT_CLIP, INPUT_CLIP))


class ActorNetwork(nn.Module):
    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.layers = _layers(len(scales.mean), len(scales.torque))
        self.reach = _tensor(scales.bound / scales.torque)
        for parameter in self.layers[-1].parameters():
            nn.init.uniform_(parameter, -1e-3, 1e-3)

    def forward(self, observation: Tensor) -> Tensor:
        return self.reach * torch.tanh(self.layers(observation) / self.reach)

    def exported(self, scales: Scales, purpose: Purpose) -> Actor:
        weights = [p.detach().double().numpy().T for p in self.layers.parameters()]
        last = [values * scales.torque / scales.bound for values in weights[-2:]]
        return Actor(*(scales.mean, scales.spread, *weights[:-2], *last, scales.bound, purpose))


class CriticNetwork(nn.Module):
    def __init__(self, scales: Scales) -> None:
        super().__init__()
        joints = len(scales.torque)
        self.layers = _layers(len(scales.mean) + (RECENT_ACTIONS + 1) * joints, joints)

    def forward(self, observation: Tensor, recent: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([observation, recent, action], dim=-1))


class ReplayBuffer:
    def __init__(self) -> None:
        self._columns: list[Tensor] = []
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, BUFFER)

    def add(self, *transition: Tensor) -> None:
        if not self._columns:
            self._columns = [torch.empty(BUFFER, part.shape[1]) for part in transition]
        rows = torch.arange(self._added, self._added + len(transition[0])) % BUFFER
        for column, part in zip(self._columns, transition, strict=True):
            column[rows] = part
        self._added += len(rows)

    def sample(self) -> list[Tensor]:
        rows = torch.randint(len(self), (BATCH,))
        return [column[rows] for column in self._columns]


class Agent:
    def __init__(self, scales: Scales) -> None:
        self.actor, self.critic = ActorNetwork(scales), CriticNetwork(scales)
        self.target_actor, self.target_critic = copy.deepcopy((self.actor, self.critic))
        self._actor_steps = torch.optim.Adam(self.actor.parameters(), fused=True)
        self._critic_steps = torch.optim.Adam(self.critic.parameters(), fused=True)

    def learn(self, batch: list[Tensor], done: float) -> None:
        """One update, at the share `done` of the run."""
        observation, recent, action, gained, later_observation, later_recent = batch
        with torch.no_grad():
            later_action = self.target_actor(later_observation)
            later = self.target_critic(later_observation, later_recent, later_action)
        value = self.critic(observation, recent, action)
        loss = nn.functional.smooth_l1_loss(value, gained + GAMMA**RETURN_STEPS * later)
        _descend(self._critic_steps, loss, CRITIC_RATE * (1 - 0.9 * done))
        if done > CRITIC_ALONE_SHARE:
            action = self.actor(observation)
            loss = ACTION_COST * action.square() - self.critic(observation, recent, action)
            _descend(self._actor_steps, loss.mean(), ACTOR_RATE * (1 - 0.95 * done))
        for target, network in ((self.target_actor, self.actor), (self.target_critic, self.critic)):
            for slow, fast in zip(target.parameters(), network.parameters(), strict=True):
                slow.data.lerp_(fast.data, TARGET_RATE)


def train_actor(
    environment: Environment, bound: Array, seed: int, share_done: Callable[[int], float]
) -> Actor:
    """Learns until `share_done`, which is given the number of steps so far, reaches 1."""
    torch.manual_seed(seed)
    scales = _calibrate(environment, bound)
    agent, buffer, steps = Agent(scales), ReplayBuffer(), 0
    noise = torch.zeros(environment.count, len(bound))
    while True:
        observations = scales.normalised(environment.reset())
        actions = [torch.zeros_like(noise)] * RECENT_ACTIONS
        rewards: list[Tensor] = []
        for now, observation in enumerate(observations):
            if (done := share_done(steps)) >= 1:
                return agent.target_actor.exported(scales, environment.purpose)
            if (then := now - RETURN_STEPS) >= 0:
                gained = torch.stack([GAMMA**k * r for k, r in enumerate(rewards[then:])]).sum(0)
                recent = torch.cat(actions[then : then + RECENT_ACTIONS], dim=1)
                start = (observations[then], recent, actions[then + RECENT_ACTIONS])
                buffer.add(*start, gained, observation, torch.cat(actions[now:], dim=1))
            noise = _ornstein_uhlenbeck(noise)
            with torch.no_grad():
                action = agent.actor(observation) + (NOISE + done * (FINAL_NOISE - NOISE)) * noise
                actions.append(action.clamp(-agent.actor.reach, agent.actor.reach))
            lacking = environment.step(actions[-1].numpy() * scales.torque)
            rewards.append(-_tensor(np.abs(lacking) / scales.torque))
            if len(buffer) >= BATCH:
                agent.learn(buffer.sample(), done)
            steps += 1


def _calibrate(environment: Environment, bound: Array) -> Scales:
    """Measures the observations, and what the model lacks without any policy."""
    observations = environment.reset().reshape(environment.episode_steps * environment.count, -1)
    silence = np.zeros((environment.count, len(bound)))
    lacking = np.concatenate([environment.step(silence) for _ in range(CALIBRATION_STEPS)])
    torque = np.clip(rms(lacking, 0), 0.005 * bound, MAX_UNIT * bound)
    return Scales(observations.mean(0), observations.std(0) + 0.05, torque, bound)


def _ornstein_uhlenbeck(noise: Tensor) -> Tensor:
    """The next value of a process with unit variance."""
    kept = 1 - NOISE_REVERSION
    return kept * noise + (1 - kept**2) ** 0.5 * torch.randn_like(noise)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    group = optimiser.param_groups[0]
    group["lr"] = rate
    optimiser.zero_grad()
    loss.backward(inputs=group["params"])
    optimiser.step()


def _layers(inputs: int, outputs: int) -> nn.Sequential:
    hidden = (nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())
    return nn.Sequential(*hidden, nn.Linear(HIDDEN, outputs))


def _tensor(values: Array) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)
