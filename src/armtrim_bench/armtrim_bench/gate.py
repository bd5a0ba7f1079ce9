"""Spoils logs at random, and checks that no worse model replaces a good one."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import butter, sosfiltfilt

from armtrim.arrays import resample, rms
from armtrim.errors import InputError
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import read_log, read_logs, write_log
from armtrim.loop import Loop
from armtrim.model.version import Version, new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.replay.run import predict_effort
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot, effort_scale
from armtrim_bench.support.requirements import data_path
from armtrim_bench.support.spoiling import spoiled
from armtrim_learn.identification.workflow import identify_arm
from armtrim_learn.twin.simulate import simulate_positions
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.rollout import Rollout

RUNS = 500
MAX_RATIO = 1.2
SIMULATED_S = 16.0
SPOILED_S = 16.0  # of a recording
SCORED_BELOW_HZ = 5.0
MOVING_RAD_S = 0.05
EDGE_S = 0.15
OUTCOMES = ("refused", "inactive", "active")
METHOD = (
    "Each seed draws a simulated or a recorded arm that has a good model, spoils a sound log of it "
    "in one or two ways, and runs the steps of `identify` on that. A version that becomes active "
    f"is a violation if its error on a clean log is over {MAX_RATIO} times the good model's. The "
    "error is in torque below 5 Hz while a joint moves, or in position from the commands alone."
)


@dataclass(frozen=True, eq=False)
class Subject:
    """An arm with a good model, a sound log to spoil, and a clean log that no fit sees."""

    robot: Robot
    good: Version
    sound: Log
    clean: Log

    @cached_property
    def good_error(self) -> float:
        """The good model's error on the clean log."""
        return self.error(self.good)

    def error(self, version: Version) -> float:
        """Return a version's RMS error on the clean log, averaged over the joints."""
        robot = self.robot
        log = self.clean
        if log.effort is None:
            simulated = simulate_positions(robot, version.physics, version.twin, log)
            return float(rms(simulated - log.position, 0).mean())
        error = (predict_effort(robot, version, log) - log.effort) * effort_scale(robot)
        time = np.arange(log.time[0], log.time[-1], log.step_s)
        low_pass = butter(4, SCORED_BELOW_HZ, fs=1 / log.step_s, output="sos")
        smooth = sosfiltfilt(low_pass, resample(time, log.time, error), axis=0)
        position = sosfiltfilt(low_pass, resample(time, log.time, log.position), axis=0)
        # At rest, friction is whatever holds the joint, and would drown the models' differences.
        moving = np.abs(np.gradient(position, log.step_s, axis=0)) > MOVING_RAD_S
        scored = moving & ((time > time[0] + EDGE_S) & (time < time[-1] - EDGE_S))[:, None]
        squares = (np.square(smooth) * scored).sum(axis=0)
        return float(np.sqrt(squares / np.maximum(scored.sum(axis=0), 1)).mean())


def _subject(robot: Robot, fitted: Sequence[Log], sound: Log, clean: Log) -> Subject:
    arm = identify_arm(robot, fitted, quick=True)
    good = new_version(robot, arm.physics, arm.data_source, "benchmark", arm.twin)
    return Subject(robot, good, sound, clean)


def _thinned(log: Log, rate_hz: float) -> Log:
    return log.part(slice(None, None, max(round(1 / (rate_hz * log.step_s)), 1)))


def simulated_subject(robot: Robot, duration_s: float = SIMULATED_S) -> Subject:
    """Return a subject whose three logs are of the simulated arm under its stock controller."""
    logs = []
    for seed in range(3):
        motion = random_trajectory(robot, np.random.default_rng(seed), duration_s)
        loop = None if robot.drive.streams else Loop(robot)
        log = Rollout(robot, loop, SimulatedArms(robot, seed=seed)).run(motion)
        target = log.target if log.effort is None else None
        logs.append(_thinned(replace(log, target=target, command=None), 100.0))
    return _subject(robot, logs[:1], logs[1], logs[2])


def recorded_subject(description: str, fitted: Sequence[str], sound: str, clean: str) -> Subject:
    """Return a subject from recordings that lie beside a description in the data folder."""
    path = data_path(description)
    paths = [path.parent / f"{name}.csv" for name in (*fitted, sound, clean)]
    robot, logs = read_logs(paths, load_robot(path))
    logs = [_thinned(log, 100.0) for log in logs]
    sound_log = logs[-2].part(slice(round(SPOILED_S / logs[-2].step_s)))
    return _subject(robot, logs[:-2], sound_log, logs[-1])


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "simulated UR5e": lambda: simulated_subject(load_robot("ur5e_reference")),
    "simulated Gen3": lambda: simulated_subject(load_robot("gen3")),
    "simulated SO-101": lambda: simulated_subject(load_robot("so101")),
    "recorded UR10e": lambda: recorded_subject(
        "arms/ur10e/robot.urdf", ["train"], "test", "test_other"
    ),
    "recorded Panda": lambda: recorded_subject("arms/panda/robot.urdf", ["train"], "train", "test"),
    "recorded LWR4": lambda: recorded_subject(
        "arms/kuka_lwr4/robot.urdf", ["fast"], "fast", "slow"
    ),
    "recorded SO-101": lambda: recorded_subject(
        "servo_arms/so101_lerobot/robot.yaml",
        ["train/episode_0", "train/episode_1"],
        "train/episode_2",
        "test/episode_3",
    ),
}


@cache
def _named_subject(name: str) -> Subject:
    return SUBJECTS[name]()


def try_log(subject: Subject, log: Log) -> dict[str, Any]:
    """Identify from a log, read back from a file, and return what became of the new version."""
    robot = subject.robot
    signals = {name: getattr(log, name) for name in SIGNALS if getattr(log, name) is not None}
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.csv"
            write_log(path, robot.joints, log.time, signals, log.simulated)
            arm = identify_arm(robot, [read_log(path, robot)], subject.good, quick=True)
    except InputError as error:
        return {"outcome": "refused", "reason": str(error).partition(": ")[2], "ratio": 1.0}
    if not arm.gate.passed:
        return {"outcome": "inactive", "reason": arm.gate.reason, "ratio": 1.0}
    version = new_version(robot, arm.physics, arm.data_source, "benchmark", arm.twin)
    ratio = subject.error(version) / subject.good_error
    return {"outcome": "active", "reason": "", "ratio": ratio}


def run_seed(subject: Subject, seed: int) -> dict[str, Any]:
    """Spoil the subject's sound log as the seed says, and try it."""
    log, faults = spoiled(subject.robot, subject.sound, np.random.default_rng(seed))
    return {"seed": seed, "faults": faults, **try_log(subject, log)}


def measure(runs: int = RUNS, seed: int = 0) -> dict:
    """Run the seeds from `seed` on. Return the outcomes by arm and by fault, and the violations."""
    names = list(SUBJECTS)
    draws = []
    for number in range(seed, seed + runs):
        name = names[number % len(names)]
        draws.append({"arm": name, **run_seed(_named_subject(name), number)})
    by_arm = {name: [draw for draw in draws if draw["arm"] == name] for name in names}
    faults = sorted({fault for draw in draws for fault in draw["faults"]})
    by_fault = {fault: [draw for draw in draws if fault in draw["faults"]] for fault in faults}
    violations = [draw for draw in draws if draw["ratio"] > MAX_RATIO]
    unspoiled = {
        name: try_log(_named_subject(name), _named_subject(name).sound)
        for name, own in by_arm.items()
        if own
    }
    return {
        "ratios": {
            "violations": len(violations) / runs,
            "worst_error_ratio": max(draw["ratio"] for draw in draws),
            "unspoiled_active": np.mean([run["outcome"] == "active" for run in unspoiled.values()]),
        },
        "method": METHOD,
        "tables": [_table("Arm", by_arm), _table("Fault", by_fault)],
        "violations": violations,
        "unspoiled": unspoiled,
        "draws": draws,
    }


def _table(title: str, groups: dict[str, list[dict]]) -> list[list[str]]:
    """Return a heading, and a row for each group with its count of each outcome."""
    rows = [[title, "Refused", "Inactive", "Active", "Worst ratio"]]
    for name, draws in groups.items():
        counts = [sum(draw["outcome"] == outcome for draw in draws) for outcome in OUTCOMES]
        worst = max((draw["ratio"] for draw in draws), default=1.0)
        rows.append([name, *map(str, counts), f"{worst:.2f}"])
    return rows
