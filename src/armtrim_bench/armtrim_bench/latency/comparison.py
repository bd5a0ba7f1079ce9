"""Runs an echo node and armtrim's composed and separate graphs side by side, in turns."""

import contextlib
from pathlib import Path
from typing import IO

import numpy as np

from armtrim.errors import ArmtrimError
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_bench.latency.probe import Probe, Timing
from armtrim_cli.console import note
from armtrim_ros.client import connected
from armtrim_ros.graph import Process, Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup

ROUNDS = 4
RUN_S = 3.0
LEARNING_ROUNDS = 2
LEARNING_RUN_S = 8.0
ATTEMPTS = 4  # Of each run, since a stall of the computer can end one.

Timings = dict[str, list[Timing]]  # The runs of "echo", "composed" and "separate".


def compare_latency(profile: Path, model: str, log: IO[bytes]) -> tuple[Timings, Timings]:
    """Return each graph's timings without online learning, and then with it.

    Args:
        profile: The robot's profile, in a folder where the nodes may write.
        model: The model that the nodes load.
        log: Receives what the nodes print.
    """
    robot = load_robot(profile)
    with contextlib.ExitStack() as stack:
        probes = {
            name: _start(name, robot, model, log, stack)
            for name in ("echo", "composed", "separate")
        }
        without_learning = _take_turns(probes, robot, ROUNDS, RUN_S)
        probes["composed"].start_learning()
        probes["separate"].start_learning()
        with_learning = _take_turns(probes, robot, LEARNING_ROUNDS, LEARNING_RUN_S)
    return without_learning, with_learning


def _start(
    name: str, robot: Robot, model: str, log: IO[bytes], stack: contextlib.ExitStack
) -> Probe:
    """Start a graph on a loopback domain of its own, and return a probe that is connected to it."""
    is_armtrim = name != "echo"
    if is_armtrim:
        settings = Settings(
            robot=str(robot.source),
            model=model,
            mode="live",
            simulated=True,
            composed=name == "composed",
            faults_dir=str(robot.source.parent),
        )
        # The probe takes the simulator's place.
        graph = [process for process in processes(settings) if process.name != "sim"]
    else:
        graph = [Process(name, ("-m", "armtrim_bench.latency.echo"), essential=True)]
    domain = stack.enter_context(spare_domain())
    nodes = stack.enter_context(ProcessGroup(graph, simulation_environment(domain), log))
    client = stack.enter_context(connected(nodes, domain))
    if is_armtrim:
        client.wait(lambda: all(client.status(node) for node in nodes.pids), "the nodes")
    return Probe(client, robot, list(nodes.pids.values()), is_armtrim)


def _take_turns(probes: dict[str, Probe], robot: Robot, rounds: int, run_s: float) -> Timings:
    """In each round, give every graph the same new motion, one graph after another."""
    timings: Timings = {name: [] for name in probes}
    for number in range(rounds):
        motion = random_trajectory(robot, np.random.default_rng(number), run_s)
        for name, probe in probes.items():
            timing = _run_with_retries(name, probe, motion)
            note(f"  {name}: median {1e6 * np.median(timing.latency_s):.0f} us")
            timings[name].append(timing)
    return timings


def _run_with_retries(name: str, probe: Probe, motion: Trajectory) -> Timing:
    for _ in range(ATTEMPTS):
        timing = probe.run(motion)
        if timing is not None:
            return timing
    raise ArmtrimError(f"this computer is too busy to keep the {name} graph following")
