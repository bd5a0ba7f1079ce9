"""Deep deterministic policy gradient (DDPG), with TD3's twin critics as an option.

Read `Learner.step` first: it acts with noise, stores the transition, and updates the networks.

With the textbook's settings, training ends worse than no policy. This differs from it as follows:

- Each joint has a small actor and a small critic of its own, and they run as one batch.
- The critic also sees state that the actor may not, and the last actions, whose effect is still
  on its way.
- Returns span a few steps, under a short horizon.
- Actions and rewards count in units of the cost without a policy.
- A part of each batch may be transitions that the real arm made (`Learner.remember`).

Tensors are (n, batch, features), with the joint first.
"""

import copy
import itertools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import ArmtrimError
from armtrim.model.onnx_graph import HIDDEN, INPUT_CLIP, Weights
from armtrim_learn.rl.export import merge_actors

# Returns and rewards.
GAMMA = 0.7
RETURN_STEPS = 3
FAILURE_COST = 10.0
ACTION_COST = 0.002
# Networks.
ACTOR_WIDTH = 42
CRITIC_WIDTH = 48
RECENT_ACTIONS = 2
# Updates.
BUFFER = 250_000
BATCH = 192
LOGGED_BATCH = 48  # of those, if there are logged transitions
UPDATES_PER_STEP = 2
ACTOR_RATE = 1.5e-3
CRITIC_RATE = 3e-3
TARGET_RATE = 0.02
CRITIC_ALONE_UPDATES = 200  # An actor that follows an untrained critic runs away.
# Exploration.
NOISE = 0.7
FINAL_NOISE = 0.15
NOISE_REVERSION = 0.3
# With twin critics only.
TARGET_NOISE = 0.1
ACTOR_DELAY = 2
# Normalisation.
CALIBRATION_STEPS = 150
MIN_UNIT = 0.002  # of the bound on an action
MAX_UNIT = 0.3

# Takes the actor and a batch of states, and returns a term to add to the actor's loss.
Penalty = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]


class Environment(Protocol):
    """Many episodes at once, each followed by another as soon as it ends.

    Attributes:
        count: The number of episodes.
        bound: The largest action, (n,).
        actor_columns: The columns of an observation on which each action depends, (n, d).
    """

    count: int
    bound: Array
    actor_columns: np.ndarray

    def observe(self) -> Array:
        """Return the observations, (count, columns)."""

    def privileged_state(self) -> Array:
        """Return what only the critics see, (count, n, h), in units of action."""

    def step(self, action: Array) -> tuple[Array, Mask, Mask]:
        """Return the cost in units of action, (count, n), which episodes ended and which failed."""


class Experience(NamedTuple):
    """Consecutive steps that were taken elsewhere, in the terms of an `Environment`."""

    observation: Array  # (steps, columns)
    privileged: Array  # (steps, n, h)
    action: Array  # (steps, n)
    cost: Array  # (steps, n)
    ended: Mask  # (steps,): whether the next step does not follow from this one


class Scales(NamedTuple):
    """The normalisation of observations, actions and rewards."""

    mean: Array  # of the observation
    spread: Array  # its standard deviation
    unit: Array  # (n,): of action and of reward


def calibrate(environment: Environment) -> Scales:
    """Run the environment without a policy, and measure its observations and its cost."""
    bound = environment.bound
    no_action = np.zeros((environment.count, len(bound)))
    observations = []
    costs = []
    failures = 0
    for _ in range(CALIBRATION_STEPS):
        observations.append(environment.observe())
        cost, _, failed = environment.step(no_action)
        costs.append(cost)
        failures += int(failed.sum())
    if failures > environment.count:
        raise ArmtrimError("even without a policy the twin leaves its limits: check the gains")
    observed = np.concatenate(observations).astype(float)
    deviation = observed.std(axis=0)
    return Scales(
        mean=observed.mean(axis=0),
        spread=np.where(deviation > 1e-9, deviation, 1.0),
        unit=np.clip(rms(np.concatenate(costs), 0), MIN_UNIT * bound, MAX_UNIT * bound),
    )


class Perceptrons(nn.Module):
    """Independent networks with two hidden layers: (count, batch, inputs) -> (count, batch, 1)."""

    def __init__(self, count: int, inputs: int, width: int, output_scale: float) -> None:
        super().__init__()
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for rows, columns in itertools.pairwise((inputs, width, width, 1)):
            size = rows**-0.5 * (output_scale if columns == 1 else 1.0)
            self.weights.append(torch.empty(count, rows, columns).uniform_(-size, size))
            self.biases.append(torch.empty(count, 1, columns).uniform_(-size, size))
        # A plain list is quicker to walk than the two above.
        self.layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        """Evaluate each network on its own batch."""
        for weight, bias in self.layers[:-1]:
            x = torch.baddbmm(bias, x, weight).relu_()
        weight, bias = self.layers[-1]
        return (x * weight.mT).sum(-1, keepdim=True) + bias


class ActorCritic(nn.Module):
    """An actor for each joint, and one or two critics for each joint.

    A state is what the actor sees, followed by what only the critics see.
    """

    def __init__(self, joints: int, actor_inputs: int, state_size: int, critics: int) -> None:
        super().__init__()
        actor_width = min(ACTOR_WIDTH, HIDDEN // joints)  # All must fit in one policy file.
        self.actor = Perceptrons(joints, actor_inputs, actor_width, output_scale=0.01)
        self.critic = Perceptrons(critics * joints, state_size + 1, CRITIC_WIDTH, output_scale=1.0)
        self._actor_inputs = actor_inputs
        self._critics = critics

    def action(self, state: Tensor, limit: Tensor) -> Tensor:
        """Return the actors' actions, (n, batch, 1), which saturate smoothly at `limit`."""
        return limit * torch.tanh(self.actor(state[..., : self._actor_inputs]) / limit)

    def value(self, state: Tensor, action: Tensor) -> Tensor:
        """Return each critic's Q(state, action), (critics, n, batch, 1)."""
        inputs = torch.cat([state, action], -1)
        if self._critics > 1:
            inputs = inputs.repeat(self._critics, 1, 1)
        return self.critic(inputs).unflatten(0, (self._critics, -1))


class Transition(NamedTuple):
    """One step of every episode."""

    state: Tensor  # (n, count, state_size)
    action: Tensor  # (n, count, 1)
    reward: Tensor  # (n, count, 1)
    ended: Tensor  # (count,): 1 or 0
    failed: Tensor  # (count,): 1 or 0


class Batch(NamedTuple):
    """Transitions of RETURN_STEPS steps each. Tensors are (n, batch, features)."""

    state: Tensor
    action: Tensor
    next_state: Tensor
    reward: Tensor  # the discounted sum over those steps
    discount: Tensor  # of the next state's value, which is zero after a failure


class ReplayBuffer:
    """A ring of the last BUFFER transitions, each of which spans RETURN_STEPS steps."""

    def __init__(self, joints: int, state_size: int) -> None:
        self._widths = [state_size, 1, state_size, 1, 1]  # of the fields of a Batch
        self._rows = torch.empty(BUFFER, joints, sum(self._widths))
        self._added = 0
        self._window: deque[Transition] = deque(maxlen=RETURN_STEPS)

    def __len__(self) -> int:
        return min(self._added, BUFFER)

    def add(self, transition: Transition, next_state: Tensor) -> None:
        """Take one step, and store the return that it completes in each episode.

        A failure ends a return. A return that the time limit cuts short is left out.
        """
        self._window.append(transition)
        if len(self._window) < RETURN_STEPS:
            return
        count = len(transition.ended)
        reward = torch.zeros(1)
        running = torch.ones(count, 1)
        complete = torch.ones(count)
        for age, step in enumerate(self._window):
            reward = reward + GAMMA**age * running * step.reward
            timed_out = step.ended - step.failed
            complete = complete * (1 - running[:, 0] * timed_out)
            running = running * (1 - step.ended[:, None])
        discount = (GAMMA**RETURN_STEPS * running).expand_as(reward)
        first = self._window[0]
        rows = torch.cat([first.state, first.action, next_state, reward, discount], -1)
        rows = rows.transpose(0, 1)[complete > 0]
        self._rows[torch.arange(self._added, self._added + len(rows)) % BUFFER] = rows
        self._added += len(rows)

    def at(self, indices: Tensor) -> Batch:
        """Return the transitions at these places in the ring."""
        rows = self._rows.index_select(0, indices).transpose(0, 1)
        return Batch(*rows.split(self._widths, -1))

    def sample(self, count: int = BATCH) -> Batch:
        """Return so many transitions, drawn uniformly."""
        return self.at(torch.randint(len(self), (count,)))


class Learner:
    """Trains actors and critics in an environment, one `step` at a time.

    Attributes:
        networks: The actors and critics that are being trained.
        targets: Their slowly following copies.
        optimisers: Adam, for the "actor" and for the "critic".
        buffer: The experience so far.
        logged: The transitions that it was given to remember.
        scales: The normalisation.
        updates: How many updates the critics have had.
        noiseless_episodes: The first so many episodes get no exploration noise.
        penalty: An optional further term of the actor's loss.
    """

    def __init__(self, environment: Environment, seed: int, twin_critics: bool = False) -> None:
        torch.manual_seed(seed)
        self.environment = environment
        self.scales = calibrate(environment)
        self.penalty: Penalty | None = None
        self.noiseless_episodes = environment.count // 8
        self._twin_critics = twin_critics

        joints, actor_inputs = environment.actor_columns.shape
        state_size = actor_inputs + environment.privileged_state().shape[-1] + RECENT_ACTIONS
        self.networks = ActorCritic(joints, actor_inputs, state_size, 2 if twin_critics else 1)
        self.targets = copy.deepcopy(self.networks).requires_grad_(False)
        self.optimisers = {
            "actor": torch.optim.Adam(self.networks.actor.parameters(), fused=True),
            "critic": torch.optim.Adam(self.networks.critic.parameters(), fused=True),
        }
        self._parameters: list[Tensor] = list(self.networks.parameters())
        self._target_parameters: list[Tensor] = list(self.targets.parameters())
        self.buffer = ReplayBuffer(joints, state_size)
        self.logged = ReplayBuffer(joints, state_size)
        self._noise = torch.zeros(joints, environment.count, 1)
        self._recent_actions = torch.zeros(joints, environment.count, RECENT_ACTIONS)
        self.resume(self.scales, updates=0)

    def resume(self, scales: Scales, updates: int) -> None:
        """Go on from the environment's present state, with a checkpoint's scales and count."""
        self.scales = scales
        self.updates = updates
        self._action_limit = _tensor(self.environment.bound / scales.unit)[:, None, None]
        self._state = self._observe()

    def remember(self, experience: Experience) -> None:
        """Keep these transitions for good, and mix some into every batch."""
        count = self.environment.count
        length = len(experience.ended) // count
        # The steps are dealt into as many lanes as the environment has, to be added side by side.
        lanes = [
            part[: count * length].reshape(count, length, *part.shape[1:]) for part in experience
        ]
        steps = [Experience._make(part[:, index] for part in lanes) for index in range(length)]
        recent_actions = torch.zeros_like(self._recent_actions)
        for step, following in itertools.pairwise(steps):
            state = self._state_of(step.observation, step.privileged, recent_actions)
            action = _tensor(step.action / self.scales.unit).T[..., None]
            reward = -_tensor(step.cost / self.scales.unit).T[..., None]
            recent_actions = _followed_by(recent_actions, action, step.ended)
            next_state = self._state_of(following.observation, following.privileged, recent_actions)
            ended = _tensor(step.ended)
            transition = Transition(state, action, reward, ended, torch.zeros_like(ended))
            self.logged.add(transition, next_state)

    def step(self, progress: float) -> int:
        """Act once in every episode, and learn. Return how many episodes failed.

        Args:
            progress: How much of the run is done, from 0 to 1. The noise and the learning rates
                fall with it.
        """
        state = self._state
        action = self._explore(state, progress)
        cost, ended, failed = self.environment.step(action[..., 0].T.numpy() * self.scales.unit)
        reward = -_tensor(cost / self.scales.unit + FAILURE_COST * failed[:, None]).T[..., None]

        self._recent_actions = _followed_by(self._recent_actions, action, ended)
        self._state = self._observe()
        transition = Transition(state, action, reward, _tensor(ended), _tensor(failed))
        self.buffer.add(transition, self._state)

        if len(self.buffer) >= 4 * BATCH:
            for _ in range(UPDATES_PER_STEP):
                self.update(self._sample(), progress)
        return int(failed.sum())

    def update(self, batch: Batch, progress: float) -> None:
        """Take one gradient step on the critics and on the actors, and let the targets follow."""
        self._update_critics(batch, CRITIC_RATE * (1 - 0.9 * progress))
        self.updates += 1
        actors_turn = not self._twin_critics or self.updates % ACTOR_DELAY == 0
        if actors_turn and self.updates > CRITIC_ALONE_UPDATES:
            self._update_actors(batch.state, ACTOR_RATE * (1 - 0.97 * progress))
        with torch.no_grad():
            torch._foreach_lerp_(self._target_parameters, self._parameters, TARGET_RATE)

    def weights(self) -> Weights:
        """Return the target actors, which average the last updates, as one network."""
        actor = self.targets.actor
        return merge_actors(
            weights=[weight.double().numpy() for weight in actor.weights],
            biases=[bias.double().numpy() for bias in actor.biases],
            actor_columns=self.environment.actor_columns,
            bound=self.environment.bound,
            mean=self.scales.mean,
            spread=self.scales.spread,
            unit=self.scales.unit,
        )

    def _sample(self) -> Batch:
        if len(self.logged) == 0:
            return self.buffer.sample()
        parts = (self.buffer.sample(BATCH - LOGGED_BATCH), self.logged.sample(LOGGED_BATCH))
        return Batch(*(torch.cat(pair, 1) for pair in zip(*parts, strict=True)))

    def _observe(self) -> Tensor:
        environment = self.environment
        privileged = environment.privileged_state()
        return self._state_of(environment.observe(), privileged, self._recent_actions)

    def _state_of(self, observation: Array, privileged: Array, recent_actions: Tensor) -> Tensor:
        """Return the normalised state of every episode, (n, count, state_size)."""
        mean, spread, unit = self.scales
        observation = ((observation - mean) / spread).clip(-INPUT_CLIP, INPUT_CLIP)
        for_actors = _tensor(observation[:, self.environment.actor_columns]).transpose(0, 1)
        for_critics = _tensor(privileged / unit[:, None]).transpose(0, 1)
        return torch.cat([for_actors, for_critics, recent_actions], -1)

    def _explore(self, state: Tensor, progress: float) -> Tensor:
        """Return the actors' actions, plus Ornstein-Uhlenbeck noise that shrinks over the run."""
        kept = 1 - NOISE_REVERSION
        self._noise = kept * self._noise + (1 - kept**2) ** 0.5 * torch.randn_like(self._noise)
        self._noise[:, : self.noiseless_episodes] = 0.0
        with torch.no_grad():
            action = self.networks.action(state, self._action_limit)
        action += NOISE * (FINAL_NOISE / NOISE) ** progress * self._noise
        return action.clamp(-self._action_limit, self._action_limit)

    def _update_critics(self, batch: Batch, rate: float) -> None:
        """Move Q(s, a) toward r + discount Q'(s', actor'(s')), where the primes are targets."""
        next_action = self.targets.action(batch.next_state, self._action_limit)
        if self._twin_critics:
            next_action += TARGET_NOISE * torch.randn_like(next_action).clamp(-2, 2)
        next_value = self.targets.value(batch.next_state, next_action).amin(0)
        target = batch.reward + batch.discount * next_value
        value = self.networks.value(batch.state, batch.action)
        loss = nn.functional.smooth_l1_loss(value, target.expand_as(value))
        _descend(self.optimisers["critic"], loss, rate)

    def _update_actors(self, state: Tensor, rate: float) -> None:
        """Move the actors uphill on the first critic's Q(s, actor(s))."""

        def act(state: Tensor) -> Tensor:
            return self.networks.action(state, self._action_limit)

        action = act(state)
        loss = (ACTION_COST * action.square() - self.networks.value(state, action)[0]).mean()
        if self.penalty is not None:
            loss = loss + self.penalty(act, state)
        _descend(self.optimisers["actor"], loss, rate)


def _followed_by(recent_actions: Tensor, action: Tensor, ended: Mask) -> Tensor:
    """Return the recent actions after one more. They are zero in a new episode."""
    return torch.cat([recent_actions[..., 1:], action], -1) * _tensor(~ended)[:, None]


def _descend(optimiser: torch.optim.Adam, loss: Tensor, rate: float) -> None:
    """Take one step, and compute gradients for this optimiser's parameters only."""
    group = optimiser.param_groups[0]
    group["lr"] = rate
    gradients = torch.autograd.grad(loss, group["params"])
    for parameter, gradient in zip(group["params"], gradients, strict=True):
        parameter.grad = gradient.contiguous()
    optimiser.step()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32))
