"""Compares armtrim's DDPG with Stable-Baselines3's DDPG and TD3, for the same CPU time."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, require_extra
from armtrim.model.version import nominal_version
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_bench.support.requirements import install_command
from armtrim_cli.console import note

ROBOT = "ur5e_reference"
SECONDS = 20.0
SEEDS = (0, 1, 2)
POINTS = 4  # On each learning curve, after the untrained one.
BASELINES = ("sb3_ddpg", "sb3_td3")
TEST_TWINS = 48
TEST_MOTIONS = 24
TEST_SEED = 99
METHOD = (
    "Each learns a feedforward residual on the bare URDF, on the same randomised twins of the "
    "reference arm, for {seconds:g} s of CPU time on one thread. At each point the clock stops "
    "and the policy runs on other twins and motions. A ratio is the baseline's final RMS error "
    "over ours, each a mean over {seeds} seeds. The baselines get our scaling of inputs, actions "
    "and rewards, our discount, 3-step returns, noise, batch and schedule, a near-zero start, and "
    "128-128 networks. Their API has one reward and one observation, so they lack our critic for "
    "each joint and what only it sees."
)


def measure(seconds: float = SECONDS, seeds: tuple[int, ...] = SEEDS) -> dict:
    """Train each learner once for each seed, and return their learning curves on unseen twins."""
    require_extra("learn", "torch")
    install = install_command({"stable_baselines3": "'stable-baselines3>=2.7'"})
    if install:
        raise ArmtrimError(f"this benchmark needs its baseline: {install}")
    from armtrim_bench.baselines import sb3
    from armtrim_learn.evaluation.acceptance import run_twins
    from armtrim_learn.rl.environment import Environment

    robot = load_robot(ROBOT)
    twins = Environment(robot, nominal_version(robot), TEST_TWINS, TEST_SEED, motions=TEST_MOTIONS)

    def error_rad(policy: Callable[[Array], Array]) -> float:
        return run_twins(twins, policy, seed=0)[0]

    untrained_rad = error_rad(lambda _: np.zeros_like(twins.error))
    curves: dict[str, list[list[float]]] = {name: [] for name in ("armtrim", *BASELINES)}
    for seed in seeds:
        for name in curves:
            note(f"{name}, seed {seed} ...")
            if name == "armtrim":
                policies = _train(robot, seed, seconds, POINTS)
            else:
                policies = sb3.train(robot, seed, seconds, POINTS, td3=name == "sb3_td3")
            trained_rad = [error_rad(policy) for policy in policies]
            curves[name].append([untrained_rad, *trained_rad])

    final_rad = {name: float(np.mean(runs, axis=0)[-1]) for name, runs in curves.items()}
    ratios = {f"{name}_over_ours": final_rad[name] / final_rad["armtrim"] for name in BASELINES}
    return {
        "ratios": ratios,
        "method": METHOD.format(seconds=seconds, seeds=len(seeds)),
        "seconds": np.linspace(0, seconds, POINTS + 1).tolist(),
        "rms_rad": curves,
    }


def _train(
    robot: Robot, seed: int, seconds: float, points: int
) -> Iterator[Callable[[Array], Array]]:
    """Train with armtrim's DDPG, and yield the policy at `points` evenly spaced times."""
    from armtrim_learn.rl.train import Settings, TrainingRun

    settings = Settings(minutes=seconds / 60, seed=seed)
    run = TrainingRun(robot, nominal_version(robot), settings, clock=time.process_time)
    for point in range(1, points + 1):
        run.learn(until=point / points)
        yield run.learner.weights().residual
