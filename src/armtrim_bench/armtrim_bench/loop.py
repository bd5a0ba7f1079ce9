"""Latency from a joint state to its command, and the cost of `Loop.step`."""

import tempfile
import time as wall
import timeit
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pinocchio as pin
import yaml

from armtrim.errors import require_extra
from armtrim.files import shipped
from armtrim.loop import Loop
from armtrim.model.onnx_graph import from_policy, to_policy
from armtrim.model.policy import width
from armtrim.reference.random_motions import random_trajectory
from armtrim.registry.store import ModelStore, load_version
from armtrim.robot.load import load_robot
from armtrim_cli.console import note

if TYPE_CHECKING:
    from armtrim_bench.latency.probe import Run

ROBOT, MODEL = "ur5e_reference", "ur5e"
RATES_HZ = (500, 1000)
STEP_ROUNDS, STEP_RUN_S = 9, 4.0
METHOD = (
    "A probe publishes the states of a UR5e that follows a motion, and times each command, over "
    "DDS on loopback. The echo uses rclpy's default executor. The contenders take turns, and a "
    "ratio is of median latencies, at 500 Hz unless named otherwise. 'busy': the estimator and the "
    "trainer are learning, with a training round in each run. step_over_bare is the mean cost of "
    "Loop.step along a motion, feedforward included, over one rnea plus one run of the ONNX policy."
)


def measure() -> dict:
    require_extra("ros", "rclpy")
    from armtrim_bench.latency.contest import contest

    step_us, bare_us = _step_cost_us()
    ratios, latency = {}, {}
    for rate_hz in RATES_HZ:
        note(f"Latency at {rate_hz} Hz ...")
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
            model = _model(Path(folder), rate_hz)
            results = contest(_profile(Path(folder), rate_hz), model, log, note)
        for load, runs in zip(("", "_busy"), results, strict=True):
            figures = latency[f"{rate_hz}_hz{load}"] = {k: _figures(v) for k, v in runs.items()}
            suffix = load if rate_hz == RATES_HZ[0] else f"_{rate_hz}_hz{load}"
            for name in ("composed", "separate"):
                ratio = figures[name]["median_us"] / figures["echo"]["median_us"]
                ratios[f"{name}_over_echo{suffix}"] = ratio
    ratios["step_over_bare"] = step_us / bare_us
    details = {"latency": latency, "step_us": step_us, "bare_us": bare_us}
    return {"ratios": ratios, "method": METHOD, **details}


def _profile(folder: Path, rate_hz: int) -> Path:
    profile = yaml.safe_load((shipped("config") / f"{ROBOT}.yaml").read_text())
    profile.update(rate_hz=rate_hz, urdf=str(shipped("config") / profile["urdf"]))
    (folder / "robot.yaml").write_text(yaml.safe_dump(profile))
    return folder / "robot.yaml"


def _model(folder: Path, rate_hz: int) -> str:
    """The shipped one, labelled for this rate: here only its cost matters."""
    version = load_version(load_robot(ROBOT), MODEL)
    actor = from_policy(version.policy)
    actor = replace(actor, purpose=actor.purpose.model_copy(update={"rate_hz": rate_hz}))
    ModelStore(folder / "model").add(replace(version, policy=to_policy(actor, version.joints)))
    return str(folder / "model")


def _figures(runs: "list[Run]") -> dict[str, float]:
    latency_us, missed = (
        1e6 * np.concatenate([r.latency_s for r in runs]),
        sum(r.missed for r in runs),
    )
    return {
        "median_us": float(np.median(latency_us)),
        "p99_us": float(np.percentile(latency_us, 99)),
        "worst_us": float(latency_us.max()),
        "missed_share": missed / (missed + len(latency_us)),
        "cpu_cores": float(np.mean([run.cpu_cores for run in runs])),
    }


def _step_cost_us() -> tuple[float, float]:
    robot = load_robot(ROBOT)
    model = pin.buildModelFromUrdf(str(shipped("urdf") / "ur5e.urdf"))
    data, zero, session = (
        model.createData(),
        np.zeros(model.nv),
        load_version(robot, MODEL).policy.session,
    )
    inputs = {"observation": np.ones((1, width("feedforward", model.nv)), np.float32)}
    bare_calls = (
        lambda: pin.rnea(model, data, zero, zero, zero),
        lambda: session.run(["residual"], inputs),
    )
    motion = random_trajectory(robot, np.random.default_rng(0), STEP_RUN_S)
    knots, states = motion.knots, motion.evenly(1 / RATES_HZ[0])
    rows = list(zip(states.time.tolist(), states.position, states.velocity, strict=True))
    steps, bare = [], []
    for _ in range(STEP_ROUNDS):
        loop = Loop(robot, MODEL)
        loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
        began = wall.perf_counter()
        for row in rows:
            loop.step(*row, zero)
        steps.append((wall.perf_counter() - began) / len(rows))
        assert loop.fault is None
        bare.append(sum(timeit.timeit(call, number=len(rows)) for call in bare_calls) / len(rows))
    return 1e6 * float(np.median(steps)), 1e6 * float(np.median(bare))
