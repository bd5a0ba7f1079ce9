"""Measures the twin on recordings of real arms, and the feedforward on twins of a real SO-101."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, resample, rms
from armtrim.logs.log import Log
from armtrim.logs.read import read_logs
from armtrim.loop import Loop
from armtrim.model.dynamics import Physics
from armtrim.model.twin import Twin
from armtrim.model.version import Version, new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim_bench.support.requirements import data_path
from armtrim_learn.identification.servos import regress_servos
from armtrim_learn.identification.workflow import identify_arm
from armtrim_learn.twin.fit import fit_twin
from armtrim_learn.twin.simulate import simulate_positions

TARGETS_MRAD = {"so101_sage": 3.3, "so101_lerobot": 8.4, "piper_lerobot": 21.0, "ur3_rtde": 0.12}
TRIMMED_SET = "so101_sage"
MOTION_S = 30.0
SLOWDOWN = 3.0  # Slow motion is this many times smaller, and takes this many times longer.
_SHIFTS_S = np.append(0.0, np.geomspace(2e-4, 0.5, 60))

METHOD = (
    "Real arms: each is identified on the training split of its recordings. The test split is then "
    "simulated from its commands and its first position alone. Errors are RMS over all rows and "
    "joints. The time shift is the best one for each joint on the training split. The feedforward "
    f"is that of {TRIMMED_SET}'s training split, and drives a twin that was fitted to its test "
    "split, so those figures are simulated."
)


def measure() -> dict:
    """Return the errors on each test split in mrad, and what the feedforward gains."""
    errors = {}
    trimmed: dict[str, dict[str, float]] = {}
    for name in TARGETS_MRAD:
        robot, train = recordings(name, "train")
        _, test = recordings(name, "test")
        version = identified(robot, train)
        errors[name] = prediction_errors_mrad(robot, version, train, test)
        if name == TRIMMED_SET:
            trimmed = trimmed_errors_mrad(robot, version, train, test)
    ratios = {
        f"{name}: the twin's error over its target": errors[name]["twin"] / target_mrad
        for name, target_mrad in TARGETS_MRAD.items()
    }
    for motion, row in trimmed.items():
        label = f"A real SO-101's twin, {motion}: error without the feedforward over with it"
        ratios[label] = row["no feedforward"] / row["inverse of the twin"]
    return {
        "ratios": ratios,
        "method": METHOD,
        "prediction_mrad": errors,
        "tracking_mrad": trimmed,
        "tables": [_table("Test split, mrad", errors), _table("Tracking, mrad", trimmed)],
    }


def recordings(name: str, split: str) -> tuple[Robot, list[Log]]:
    """Return a real arm, and the logs of one split."""
    folder = data_path(f"servo_arms/{name}")
    return read_logs(sorted((folder / split).glob("*.csv")), load_robot(folder / "robot.yaml"))


def identified(robot: Robot, logs: list[Log]) -> Version:
    """Return the version that `armtrim identify` fits to the logs."""
    arm = identify_arm(robot, logs)
    return new_version(robot, arm.physics, "recorded", "bench", arm.twin)


def prediction_errors_mrad(
    robot: Robot, version: Version, train: list[Log], test: list[Log]
) -> dict[str, float]:
    """Return how far the test logs' positions are from each prediction of them."""
    assert version.twin is not None
    misses = [
        rms(np.vstack([_shifted(log, s) - log.position for log in train]), 0) for s in _SHIFTS_S
    ]
    shift_s = _SHIFTS_S[np.argmin(misses, axis=0)]
    regressed = _regressed(robot, version.physics, train)

    def simulated(physics: Physics, twin: Twin | None) -> list[Array]:
        return [simulate_positions(robot, physics, twin, log, from_rest=True) for log in test]

    predictions = {
        "command": [_shifted(log, 0.0) for log in test],
        "time shift": [_shifted(log, shift_s) for log in test],
        "regression": simulated(regressed, None),
        "mechanisms": simulated(regressed, fit_twin(robot, train, regressed, learn=False)),
        "twin": simulated(version.physics, version.twin),
    }
    measured = np.vstack([log.position for log in test])
    return {key: 1e3 * float(rms(np.vstack(rows) - measured)) for key, rows in predictions.items()}


def trimmed_errors_mrad(
    robot: Robot, version: Version, train: list[Log], test: list[Log]
) -> dict[str, dict[str, float]]:
    """Return the tracking error of a twin of the test logs, under each feedforward."""
    from armtrim_learn.twin.arms import Twins
    from armtrim_learn.twin.plant import identified_plant
    from armtrim_sim.rollout import Rollout, tracking_error

    physics = _regressed(robot, version.physics, test)
    # Its network would be asked about poses far from those of the logs.
    twin = fit_twin(robot, test, physics, learn=False)
    plant = identified_plant(robot, physics, twin)
    feedforwards = {
        "regression": replace(version, physics=_regressed(robot, version.physics, train)),
        "inverse of the twin": version,
    }
    random = np.random.default_rng(0)
    motions = {
        "ordinary motion": random_trajectory(robot, random, MOTION_S),
        "slow motion": _slowed(random_trajectory(robot, random, MOTION_S / SLOWDOWN)),
    }
    errors = {}
    for name, motion in motions.items():
        row = {}
        for label, model in feedforwards.items():
            log = Rollout(robot, Loop(robot, model), Twins(robot, plant)).run(motion)
            row[label] = 1e3 * float(tracking_error(log))
        assert log.target is not None
        untrimmed = simulate_positions(robot, physics, twin, replace(log, command=None))
        errors[name] = {"no feedforward": 1e3 * float(rms(untrimmed - log.target)), **row}
    return errors


def _regressed(robot: Robot, physics: Physics, logs: list[Log]) -> Physics:
    return replace(physics, servos=regress_servos(robot, logs, physics).servos)


def _shifted(log: Log, shift_s: Array | float) -> Array:
    assert log.target is not None
    return resample(log.time[:, None] - shift_s * np.ones(len(log.joints)), log.time, log.target)


def _slowed(trajectory: Trajectory) -> Trajectory:
    knots = trajectory.knots
    position = knots.position[0] + (knots.position - knots.position[0]) / SLOWDOWN
    velocity = knots.velocity / SLOWDOWN**2
    acceleration = knots.acceleration / SLOWDOWN**3
    return Trajectory(Motion(SLOWDOWN * knots.time, position, velocity, acceleration))


def _table(title: str, rows: dict[str, dict[str, float]]) -> list[list[str]]:
    columns = list(next(iter(rows.values())))
    body = [[name, *(f"{value:.3g}" for value in row.values())] for name, row in rows.items()]
    return [[title, *(column.capitalize() for column in columns)], *body]
