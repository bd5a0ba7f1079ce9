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
from armtrim_learn.rl import environment

__all__ = ["TwinEnv", "TwinVectorEnv"]

_MAX_ARMS, _MAX_MOTIONS = 4096, 1000
_FAILURE_REWARD = -10.0
_Kind = Literal["feedforward", "reactive"]
_Model = str | os.PathLike[str] | None


class TwinVectorEnv(VectorEnv):
    """Many randomised twins of one arm, each under its controller, which step as one batch.

    An observation is what a policy of that kind gets in the loop. An action is the residual, as a
    share of `bound`, held for `step_s`. The reward is minus the mean over the joints of what the
    feedforward lacked, as a share of `bound`. A collision or a broken limit terminates an episode,
    with a reward of -10 more; 4 s truncate it. `info["error_rad"]` is the tracking error.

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
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self, robot: Robot, model: _Model = None, *, num_envs: int = 64,
        kind: _Kind = "feedforward", seed: int = 0, motions: int = environment.MOTIONS,
    ) -> None:  # fmt: skip
        require_robot(robot)
        if kind not in KINDS:
            raise InputError(f"unknown kind {kind!r}; {suggestion(str(kind), KINDS)}")
        num_envs = require_count("num_envs", num_envs, most=_MAX_ARMS)
        motions = require_count("motions", motions, most=_MAX_MOTIONS)
        seed, version = require_count("seed", seed, least=0), load_version(robot, model)
        twins = environment.Environment(robot, version, num_envs, (seed, 1), kind, motions)
        self._twins = twins
        self.num_envs, self.bound, self.step_s = num_envs, twins.bound.copy(), twins.step_s
        self.single_observation_space = Box(-np.inf, np.inf, twins.observe().shape[1:])
        self.single_action_space = Box(-1.0, 1.0, self.bound.shape)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        super().reset(seed=seed)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._twins.reset(self.np_random)
        return self._twins.observe(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        twins, shares = self._twins, np.asarray(actions, float)
        if shares.shape != self.action_space.shape or not np.isfinite(shares).all():
            raise InputError(
                f"actions should be finite, and of the shape {self.action_space.shape}"
            )
        cost, ended, failed = twins.step(shares * twins.bound)
        reward = _FAILURE_REWARD * failed - (cost / twins.bound).mean(axis=1)
        info: dict[str, Any] = {"error_rad": twins.last_error, "_error_rad": np.ones_like(ended)}
        if ended.any():
            final = np.full(self.num_envs, None)
            for arm in np.flatnonzero(ended):
                final[arm] = twins.last_observation[arm]
            info.update(final_obs=final, _final_obs=ended, _final_info=ended)
            info["final_info"] = {"error_rad": twins.last_error, "_error_rad": ended}
        return twins.observe(), reward, failed, ended & ~failed, info


class TwinEnv(gymnasium.Env):
    """One such twin, for libraries that take no vector environment. It is far slower."""

    def __init__(
        self, robot: Robot, model: _Model = None, *,
        kind: _Kind = "feedforward", seed: int = 0, motions: int = environment.MOTIONS,
    ) -> None:  # fmt: skip
        batch = TwinVectorEnv(robot, model, num_envs=1, kind=kind, seed=seed, motions=motions)
        self._batch = batch
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.bound, self.step_s = batch.bound, batch.step_s

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        return self._batch.reset(seed=seed)[0][0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        seen, reward, terminated, truncated, info = self._batch.step(np.asarray(action)[None])
        last, error = info.get("final_obs", seen)[0], {"error_rad": info["error_rad"][0]}
        return last, float(reward[0]), bool(terminated[0]), bool(truncated[0]), error
