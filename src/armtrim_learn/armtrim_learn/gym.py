"""The training twins, through the Gymnasium API."""

# ruff: noqa: E402
import os
from typing import Any, Literal

from armtrim.errors import InputError, require_extra, suggestion
from armtrim.robot.robot import require_robot

for _module in ("gymnasium", "torch", "mujoco", "numba"):
    require_extra("learn", _module)

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from armtrim.arrays import Array
from armtrim.model.policy import KINDS
from armtrim.registry.store import load_version
from armtrim.robot.robot import Robot
from armtrim_dynamics.checks import require_count
from armtrim_learn.rl.environment import MOTIONS, Environment

__all__ = ["TwinEnv", "TwinVectorEnv"]

_MAX_ARMS = 4096
_MAX_MOTIONS = 1000
_FAILURE_REWARD = -10.0
_Kind = Literal["feedforward", "reactive"]
_Model = str | os.PathLike[str] | None


class TwinVectorEnv(VectorEnv):
    """Many randomised twins of one arm, each under its controller, which step as one batch.

    An observation is what a policy of that kind gets in the loop. An action is the residual, as a
    fraction of `bound`, held for `step_s`. The reward is minus the mean over the joints of what the
    feedforward lacked, as a fraction of `bound`. A collision or a broken limit terminates an
    episode, with a further reward of -10. An episode is truncated after 4 s. `info["error_rad"]` is
    the tracking error.

    Args:
        robot: From `load_robot`, with a profile that sends torques or positions.
        model: A model folder. Without an identified model, the twins are of the simulated arm.
        num_envs: At most 4096.
        kind: "reactive" also observes the tracking error and its rate.
        seed: Of the motions, and of the first episodes.
        motions: How many 10 s motions the episodes are cut from; at most 1000.

    Attributes:
        bound: (n,), in N m, or in radians on an arm that takes positions.
        step_s: The time that a step takes on the arm.
        environment: The same twins as armtrim's own learner takes them. It is not a stable API.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        robot: Robot,
        model: _Model = None,
        *,
        num_envs: int = 64,
        kind: _Kind = "feedforward",
        seed: int = 0,
        motions: int = MOTIONS,
    ) -> None:
        require_robot(robot)
        if kind not in KINDS:
            raise InputError(f"unknown kind {kind!r}; {suggestion(str(kind), KINDS)}")
        num_envs = require_count("num_envs", num_envs, most=_MAX_ARMS)
        motions = require_count("motions", motions, most=_MAX_MOTIONS)
        seed = require_count("seed", seed, least=0)
        version = load_version(robot, model)
        self.environment = Environment(robot, version, num_envs, (seed, 1), kind, motions)
        self.num_envs = num_envs
        self.bound = self.environment.bound.copy()
        self.step_s = self.environment.step_s
        self.single_observation_space = Box(-np.inf, np.inf, self.environment.observe().shape[1:])
        self.single_action_space = Box(-1.0, 1.0, self.bound.shape)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        super().reset(seed=seed)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Start a new episode on every twin, and return the observations and an empty info."""
        super().reset(seed=seed)
        self.environment.reset(self.np_random)
        return self.environment.observe(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Hold the actions, and return observations, rewards, terminated, truncated and info.

        A twin whose episode ends starts another at once, and `info["final_obs"]` then holds its
        last observation.
        """
        twins = self.environment
        actions = np.asarray(actions, float)
        shape = self.action_space.shape
        if actions.shape != shape or not np.isfinite(actions).all():
            raise InputError(f"actions should be finite, and of the shape {shape}")
        cost, ended, failed = twins.step(actions * twins.bound)
        reward = np.where(failed, _FAILURE_REWARD, 0.0) - (cost / twins.bound).mean(axis=1)
        # In Gymnasium, the key "_name" says which environments have a value under "name".
        info: dict[str, Any] = {"error_rad": twins.last_error, "_error_rad": np.ones_like(ended)}
        if ended.any():
            final_observations = np.full(self.num_envs, None)
            for arm in np.flatnonzero(ended):
                final_observations[arm] = twins.last_observation[arm]
            info["final_obs"] = final_observations
            info["_final_obs"] = ended
            info["final_info"] = {"error_rad": twins.last_error, "_error_rad": ended}
            info["_final_info"] = ended
        return twins.observe(), reward, failed, ended & ~failed, info


class TwinEnv(gymnasium.Env):
    """One twin of `TwinVectorEnv`, for libraries that take no vector environment.

    It is far slower for each step.
    """

    def __init__(
        self,
        robot: Robot,
        model: _Model = None,
        *,
        kind: _Kind = "feedforward",
        seed: int = 0,
        motions: int = MOTIONS,
    ) -> None:
        self._batch = TwinVectorEnv(robot, model, num_envs=1, kind=kind, seed=seed, motions=motions)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        self.bound = self._batch.bound
        self.step_s = self._batch.step_s

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        """Start a new episode, and return its first observation and an empty info."""
        super().reset(seed=seed)
        observations, _ = self._batch.reset(seed=seed)
        return observations[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Hold the action, and return the observation, reward, terminated, truncated and info."""
        actions = np.asarray(action)[None]
        observations, rewards, terminated, truncated, batch_info = self._batch.step(actions)
        observation = batch_info.get("final_obs", observations)[0]
        info = {"error_rad": batch_info["error_rad"][0]}
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info
