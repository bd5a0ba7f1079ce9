"""DDPG, top to bottom, with TD3's twin critics as an option.

The textbook's settings end worse than no policy. Here each action has a small actor and a small
critic of its own, which run as one batch. The critic also sees state that the actor may not, and
the last actions, whose effect is still on its way. Returns span a few steps under a short horizon,
and actions and rewards count in units of the cost without a policy.
"""

import copy
import itertools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import ArmtrimError
from armtrim.model.onnx_graph import HIDDEN, INPUT_CLIP, Weights

# MERGED: Lays the learner's small actors out as blocks of the policy file's one dense network.


def side_by_side(
    layers: list[list[Array]],
    views: np.ndarray,
    bound: Array,
    mean: Array,
    spread: Array,
    unit: Array,
) -> Weights:
    """`layers` are three of weights, (n, inputs, outputs), and biases, (n, 1, outputs).

    Spare units get random weights and feed no output, so that the online trainer can use them.
    """
    (first, first_bias), (second, second_bias), (last, last_bias) = layers
    used, random = first_bias.size, np.random.default_rng(0)
    hidden = [random.normal(0, rows**-0.5, (rows, HIDDEN)) for rows in (len(mean), HIDDEN)]
    biases = random.normal(0, 0.1, (2, HIDDEN))
    biases[:, :used] = first_bias.ravel(), second_bias.ravel()
    hidden[0][:, :used], hidden[1][:, :used], output = 0.0, 0.0, np.zeros((HIDDEN, len(bound)))
    for joint, block in enumerate(np.arange(used).reshape(len(bound), -1)):
        # A view may repeat a column.
        np.add.at(hidden[0], np.ix_(views[joint], block), first[joint])
        hidden[1][np.ix_(block, block)], output[block, joint] = second[joint], last[joint, :, 0]
    scaled = (output * unit / bound, last_bias.ravel() * unit / bound)
    return Weights(mean, spread, hidden[0], biases[0], hidden[1], biases[1], *scaled, bound)


GAMMA, RETURN_STEPS, RECENT_ACTIONS = 0.7, 3, 2
ACTOR_WIDTH, CRITIC_WIDTH = 42, 48
BATCH, BUFFER, UPDATES_PER_STEP = 192, 250_000, 2
ACTOR_RATE, CRITIC_RATE, TARGET_RATE = 1.5e-3, 3e-3, 0.02
CRITIC_ALONE_UPDATES = 200  # an actor that follows an untrained critic runs away
NOISE, FINAL_NOISE, NOISE_REVERSION = 0.7, 0.15, 0.3
TARGET_NOISE, ACTOR_DELAY = 0.1, 2  # with twin critics
ACTION_COST, FAILURE_COST = 0.002, 10.0
CALIBRATION_STEPS = 150
UNIT_RANGE = (0.002, 0.3)  # of the bound


class Environment(Protocol):
    """Many episodes at once, each followed by another. Arrays are (count, ...)."""

    count: int
    bound: Array  # (n,): the largest action
    views: np.ndarray  # (n, d): the columns of an observation that each action depends on

    def observe(self) -> Array: ...

    def hidden(self) -> Array:
        """For the critics alone, (count, n, h), in units of action."""

    def step(self, action: Array) -> tuple[Array, Mask, Mask]:
        """The cost in units of action, (count, n); which episodes ended; which of those failed."""


class Scales(NamedTuple):
    mean: Array  # of the observation
    spread: Array
    unit: Array  # (n,): of action and of reward


class Networks(nn.Module):
    """Perceptrons with two hidden layers: (nets, batch, inputs) -> (nets, batch, 1)."""

    def __init__(self, count: int, inputs: int, width: int, last_size: float) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for rows, columns in itertools.pairwise((inputs, width, width, 1)):
            size = rows**-0.5 * (last_size if columns == 1 else 1.0)
            self.weights.append(torch.empty(count, rows, columns).uniform_(-size, size))
            self.biases.append(torch.empty(count, 1, columns).uniform_(-size, size))
        self.layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        for weight, bias in self.layers[:-1]:
            x = torch.baddbmm(bias, x, weight).relu_()
        weight, bias = self.layers[-1]
        return (x * weight.mT).sum(-1, keepdim=True) + bias


class Learner:
    """If `penalty` is set, it takes the actor and a batch of its inputs, and adds to its loss."""

    def __init__(self, environment: Environment, seed: int, twin_critics: bool = False) -> None:
        torch.manual_seed(seed)
        self.environment, self.scales = environment, calibrate(environment)
        self.penalty: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor] | None = None
        self._critics = 2 if twin_critics else 1
        self._joints, self._seen = environment.views.shape
        inputs = self._seen + environment.hidden().shape[-1] + RECENT_ACTIONS + 1
        actor = Networks(self._joints, self._seen, min(ACTOR_WIDTH, HIDDEN // self._joints), 0.01)
        critic = Networks(self._critics * self._joints, inputs, CRITIC_WIDTH, 1.0)
        self.networks = nn.ModuleDict({"actor": actor, "critic": critic})
        self.targets = copy.deepcopy(self.networks).requires_grad_(False)
        self.optimisers = {
            k: torch.optim.Adam(v.parameters(), fused=True) for k, v in self.networks.items()
        }
        self._pairs = (tuple(self.targets.parameters()), tuple(self.networks.parameters()))
        self.quiet = environment.count // 8  # these episodes get no noise
        self._noise = torch.zeros(self._joints, environment.count, 1)
        self._recent = torch.zeros(self._joints, environment.count, RECENT_ACTIONS)
        self._trail: deque[tuple[Tensor, ...]] = deque(maxlen=RETURN_STEPS)
        self._buffer, self._added = torch.empty(BUFFER, self._joints, 2 * inputs + 1), 0
        self.resume(self.scales, 0)

    def resume(self, scales: Scales, updates: int) -> None:
        self.scales, self.updates = scales, updates
        self._reach = _tensor(self.environment.bound / scales.unit)[:, None, None]
        self._state = self._look()

    def step(self, done: float) -> int:
        """Act once in every episode and learn, at the share `done` of the run. Counts failures."""
        kept = 1 - NOISE_REVERSION  # an Ornstein-Uhlenbeck process of unit variance
        self._noise = kept * self._noise + (1 - kept**2) ** 0.5 * torch.randn_like(self._noise)
        self._noise[:, : self.quiet] = 0.0
        with torch.no_grad():
            action = self._act(self.networks, self._state)
        action += NOISE * (FINAL_NOISE / NOISE) ** done * self._noise
        action = action.clamp(-self._reach, self._reach)
        cost, ended, failed = self.environment.step(action[..., 0].T.numpy() * self.scales.unit)
        reward = -_tensor(cost / self.scales.unit + FAILURE_COST * failed[:, None]).T[..., None]
        self._trail.append((self._state, action, reward, _tensor(ended), _tensor(failed)))
        self._recent = torch.cat([self._recent[..., 1:], action], -1) * _tensor(~ended)[:, None]
        self._state = self._look()
        if len(self._trail) == RETURN_STEPS:
            self._remember()
        for _ in range(UPDATES_PER_STEP * (self._added >= 4 * BATCH)):
            self._learn(done)
        return int(failed.sum())

    def weights(self) -> Weights:
        """Of the target actor, which averages the last updates."""
        actor = cast(Networks, self.targets["actor"])
        layers = [[x.double().numpy() for x in layer] for layer in actor.layers]
        return side_by_side(layers, self.environment.views, self.environment.bound, *self.scales)

    def _look(self) -> Tensor:
        """(n, count, inputs): what the actor sees, then the rest of what the critic sees."""
        environment, (mean, spread, unit) = self.environment, self.scales
        seen = ((environment.observe() - mean) / spread).clip(-INPUT_CLIP, INPUT_CLIP)
        parts = (seen[:, environment.views], environment.hidden() / unit[:, None])
        return torch.cat([*(_tensor(x).transpose(0, 1) for x in parts), self._recent], -1)

    def _remember(self) -> None:
        """A failure ends the return. One that the clock cuts short is left out."""
        count = self.environment.count
        gained, going, whole = torch.zeros(1), torch.ones(count, 1), torch.ones(count)
        for age, (_, _, reward, ended, failed) in enumerate(self._trail):
            gained = gained + GAMMA**age * going * reward
            whole = whole * (1 - going[:, 0] * (ended - failed))
            going = going * (1 - ended[:, None])
        onward = (GAMMA**RETURN_STEPS * going).expand_as(gained)
        rows = torch.cat([*self._trail[0][:2], self._state, gained, onward], -1)
        rows = rows.transpose(0, 1)[whole > 0]
        self._buffer[torch.arange(self._added, self._added + len(rows)) % BUFFER] = rows
        self._added += len(rows)

    def _learn(self, done: float) -> None:
        batch = self._buffer.index_select(0, torch.randint(min(self._added, BUFFER), (BATCH,)))
        size, twin = self._state.shape[-1], self._critics > 1
        state, action, later, gained, onward = batch.transpose(0, 1).split(
            [size, 1, size, 1, 1], -1
        )
        then = self._act(self.targets, later)
        if twin:
            then += TARGET_NOISE * torch.randn_like(then).clamp(-2, 2)
        target = gained + onward * self._value(self.targets, later, then).amin(0)
        value = self._value(self.networks, state, action)
        loss = nn.functional.smooth_l1_loss(value, target.expand_as(value))
        self._descend("critic", loss, CRITIC_RATE * (1 - 0.9 * done))
        self.updates += 1
        if self.updates > CRITIC_ALONE_UPDATES and not (twin and self.updates % ACTOR_DELAY):
            action = self._act(self.networks, state)
            loss = (
                ACTION_COST * action.square() - self._value(self.networks, state, action)[0]
            ).mean()
            if self.penalty:
                loss = loss + self.penalty(lambda x: self._act(self.networks, x), state)
            self._descend("actor", loss, ACTOR_RATE * (1 - 0.97 * done))
        with torch.no_grad():
            torch._foreach_lerp_(*self._pairs, TARGET_RATE)

    def _act(self, networks: nn.ModuleDict, state: Tensor) -> Tensor:
        return self._reach * torch.tanh(networks["actor"](state[..., : self._seen]) / self._reach)

    def _value(self, networks: nn.ModuleDict, state: Tensor, action: Tensor) -> Tensor:
        """(critics, n, batch, 1)."""
        inputs = torch.cat([state, action], -1)
        inputs = inputs.repeat(2, 1, 1) if self._critics > 1 else inputs
        return networks["critic"](inputs).unflatten(0, (self._critics, -1))

    def _descend(self, name: str, loss: Tensor, rate: float) -> None:
        optimiser = self.optimisers[name]
        group = optimiser.param_groups[0]
        group["lr"] = rate
        for parameter, gradient in zip(
            group["params"], torch.autograd.grad(loss, group["params"]), strict=True
        ):
            parameter.grad = gradient.contiguous()
        optimiser.step()


def calibrate(environment: Environment) -> Scales:
    """Measures the observations and the cost without any policy."""
    observations, costs, failures = [], [], 0
    silence, bound = np.zeros((environment.count, len(environment.bound))), environment.bound
    for _ in range(CALIBRATION_STEPS):
        observations.append(environment.observe())
        cost, _, failed = environment.step(silence)
        costs.append(cost)
        failures += int(failed.sum())
    if failures > environment.count:
        raise ArmtrimError("even without a policy the twin leaves its limits: check the gains")
    seen = np.concatenate(observations).astype(float)
    spread = np.where(seen.std(0) > 1e-9, seen.std(0), 1.0)
    unit = np.clip(rms(np.concatenate(costs), 0), *np.outer(UNIT_RANGE, bound))
    return Scales(seen.mean(0), spread, unit)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32))
