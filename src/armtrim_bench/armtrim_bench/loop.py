"""Measures the latency from a joint state to its command, and the cost of `Loop.step`."""

import tempfile
import time as wall
import timeit
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pinocchio as pin
import yaml

from armtrim.files import shipped
from armtrim.loop import Loop
from armtrim.model.onnx_graph import from_policy, to_policy
from armtrim.reference.random_motions import random_trajectory
from armtrim.registry.store import ModelStore, load_version
from armtrim.robot.load import load_robot
from armtrim_cli.console import note
from armtrim_ros.network import prepare_ros

if TYPE_CHECKING:
    from armtrim_bench.latency.probe import Timing

ROBOT = "ur5e_reference"
MODEL = "ur5e"
RATES_HZ = (500, 1000)  # The first is the usual one, which the ratios' names leave out.
STEP_ROUNDS = 9
STEP_RUN_S = 4.0
METHOD = (
    "A probe publishes the states of a UR5e that follows a motion, and times each command, over "
    "DDS on loopback. The echo uses rclpy's default executor. The graphs take turns, and a "
    "ratio is of median latencies, at 500 Hz unless named otherwise. 'busy': the estimator and the "
    "trainer are learning, with a training round in each run. step_over_bare is the mean cost of "
    "Loop.step along a motion, feedforward included, over one rnea plus one run of the ONNX policy."
)


def measure() -> dict:
    """Return the graphs' latencies over an echo node's, and a step's cost over the least."""
    prepare_ros()
    from armtrim_bench.latency.comparison import compare_latency

    step_us, bare_us = _step_costs_us()
    ratios = {}
    latency = {}
    for rate_hz in RATES_HZ:
        note(f"Latency at {rate_hz} Hz ...")
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
            profile = _write_profile(Path(folder), rate_hz)
            model = _write_model(Path(folder), rate_hz)
            without_learning, with_learning = compare_latency(profile, model, log)

        rate_suffix = "" if rate_hz == RATES_HZ[0] else f"_{rate_hz}_hz"
        for load_suffix, timings in {"": without_learning, "_busy": with_learning}.items():
            summaries = {name: _summarise(runs) for name, runs in timings.items()}
            latency[f"{rate_hz}_hz{load_suffix}"] = summaries
            for name in ("composed", "separate"):
                ratio = summaries[name]["median_us"] / summaries["echo"]["median_us"]
                ratios[f"{name}_over_echo{rate_suffix}{load_suffix}"] = ratio
    ratios["step_over_bare"] = step_us / bare_us
    return {
        "ratios": ratios,
        "method": METHOD,
        "latency": latency,
        "step_us": step_us,
        "bare_us": bare_us,
    }


def _write_profile(folder: Path, rate_hz: int) -> Path:
    """Write a copy of the shipped profile with another control rate."""
    profile = yaml.safe_load((shipped("config") / f"{ROBOT}.yaml").read_text())
    profile["rate_hz"] = rate_hz
    profile["urdf"] = str(shipped("config") / profile["urdf"])
    path = folder / "robot.yaml"
    path.write_text(yaml.safe_dump(profile))
    return path


def _write_model(folder: Path, rate_hz: int) -> str:
    """Write a copy of the shipped model that is labelled for this rate. Only its cost matters."""
    version = load_version(load_robot(ROBOT), MODEL)
    actor = from_policy(version.policy)
    actor = replace(actor, purpose=actor.purpose.model_copy(update={"rate_hz": rate_hz}))
    path = folder / "model"
    ModelStore(path).add(replace(version, policy=to_policy(actor, version.joints)))
    return str(path)


def _summarise(timings: "list[Timing]") -> dict[str, float]:
    """Return the statistics of one graph's runs, taken together."""
    latency_us = 1e6 * np.concatenate([timing.latency_s for timing in timings])
    missed = sum(timing.missed for timing in timings)
    return {
        "median_us": float(np.median(latency_us)),
        "p99_us": float(np.percentile(latency_us, 99)),
        "worst_us": float(latency_us.max()),
        "missed_share": missed / (missed + len(latency_us)),
        "cpu_cores": float(np.mean([timing.cpu_cores for timing in timings])),
    }


def _step_costs_us() -> tuple[float, float]:
    """Return the cost of `Loop.step`, and that of one bare rnea plus one run of the policy."""
    robot = load_robot(ROBOT)
    model = pin.buildModelFromUrdf(str(shipped("urdf") / "ur5e.urdf"))
    data = model.createData()
    zero = np.zeros(model.nv)
    policy = load_version(robot, MODEL).policy
    session = policy.session
    inputs = {"observation": np.ones((1, sum(policy.labels.layout.values())), np.float32)}

    trajectory = random_trajectory(robot, np.random.default_rng(0), STEP_RUN_S)
    knots = trajectory.knots
    motion = trajectory.evenly(1 / RATES_HZ[0])
    states = list(zip(motion.time.tolist(), motion.position, motion.velocity, strict=True))
    count = len(states)

    step_s = []
    bare_s = []
    for _ in range(STEP_ROUNDS):
        loop = Loop(robot, MODEL)
        loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
        started = wall.perf_counter()
        for time, position, velocity in states:
            loop.step(time, position, velocity, zero)
        step_s.append((wall.perf_counter() - started) / count)
        assert loop.fault is None

        rnea_s = timeit.timeit(lambda: pin.rnea(model, data, zero, zero, zero), number=count)
        policy_s = timeit.timeit(lambda: session.run(["residual"], inputs), number=count)
        bare_s.append((rnea_s + policy_s) / count)
    return 1e6 * float(np.median(step_s)), 1e6 * float(np.median(bare_s))
