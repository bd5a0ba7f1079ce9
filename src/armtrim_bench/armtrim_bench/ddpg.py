"""Our DDPG against Stable-Baselines3's DDPG and TD3, on the same twins for the same CPU time."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, require_extra
from armtrim.model.version import nominal_version
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_bench.support.needs import missing
from armtrim_cli.console import note

ROBOT = "ur5e_reference"
SECONDS, SEEDS, POINTS = 20.0, (0, 1, 2), 4
JUDGES, JUDGE_MOTIONS = 48, 24
Act = Callable[[Array], Array]
METHOD = (
    "Each learns a feedforward residual on the bare URDF, on the same randomised twins of the "
    "reference arm, for {seconds:g} s of CPU time on one thread. At each point the clock stops "
    "and the policy runs on other twins and motions. A ratio is the rival's final RMS error over "
    "ours, each a mean over {seeds} seeds. The rivals get our scaling of inputs, actions and "
    "rewards, our discount, 3-step returns, noise, batch and schedule, a near-zero start, and "
    "128-128 networks. Their API has one reward and one observation, so they lack our critic for "
    "each joint and what only it sees."
)


def measure(seconds: float = SECONDS, seeds: tuple[int, ...] = SEEDS) -> dict:
    require_extra("learn", "torch")
    if install := missing({"stable_baselines3": "'stable-baselines3>=2.7'"}):
        raise ArmtrimError(f"this benchmark needs its rival: {install}")
    from armtrim_bench.support.baselines import baseline
    from armtrim_learn.evaluation.acceptance import run_twins
    from armtrim_learn.rl.environment import Environment

    robot = load_robot(ROBOT)
    judges = Environment(robot, nominal_version(robot), JUDGES, 99, motions=JUDGE_MOTIONS)
    untrained = run_twins(judges, lambda seen: 0 * judges.error, 0)[0]
    curves: dict[str, list[list[float]]] = {"armtrim": [], "sb3_ddpg": [], "sb3_td3": []}
    for seed in seeds:
        for name, runs in curves.items():
            note(f"{name}, seed {seed} ...")
            budget = (robot, seed, seconds, POINTS)
            policies = _ours(*budget) if name == "armtrim" else baseline(name, *budget)
            runs.append([untrained, *(run_twins(judges, act, 0)[0] for act in policies)])
    final = {name: float(np.mean(runs, axis=0)[-1]) for name, runs in curves.items()}
    return {
        "ratios": {
            f"{k}_over_ours": v / final["armtrim"] for k, v in final.items() if k != "armtrim"
        },
        "method": METHOD.format(seconds=seconds, seeds=len(seeds)),
        "seconds": np.linspace(0, seconds, POINTS + 1).tolist(),
        "rms_rad": curves,
    }


def _ours(robot: Robot, seed: int, seconds: float, points: int) -> Iterator[Act]:
    from armtrim_learn.rl.train import Settings, TrainingRun

    run = TrainingRun(
        robot, nominal_version(robot), Settings(seconds / 60, seed=seed), clock=time.process_time
    )
    for point in range(1, points + 1):
        run.learn(until=point / points)
        yield run.learner.weights().residual
