"""The echo, the composed graph and the separate one, side by side and taking turns."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from armtrim.errors import ArmtrimError
from armtrim.reference.random_motions import random_trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_bench.latency.probe import Probe, Run
from armtrim_ros.client import connected
from armtrim_ros.graph import Process, Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup

CONTENDERS = ("echo", "composed", "separate")
ROUNDS, RUN_S = 4, 3.0
LEARNING_ROUNDS, LEARNING_RUN_S = 2, 8.0
ATTEMPTS = 4
Results = dict[str, list[Run]]


def contest(
    profile: Path, model: str, log: IO[bytes], note: Callable[[str], None]
) -> tuple[Results, Results]:
    """Each contender's runs: first without learning, then with it."""
    robot = load_robot(profile)
    with contextlib.ExitStack() as stack:
        probes = {name: _start(name, robot, model, log, stack) for name in CONTENDERS}
        quiet = _take_turns(probes, robot, ROUNDS, RUN_S, note)
        for name in CONTENDERS[1:]:
            probes[name].learning = True
            for node in ("estimator", "trainer"):
                probes[name].client.set(node, "adapt", True)
        return quiet, _take_turns(probes, robot, LEARNING_ROUNDS, LEARNING_RUN_S, note)


def _start(
    name: str, robot: Robot, model: str, log: IO[bytes], stack: contextlib.ExitStack
) -> Probe:
    faults_dir = str(robot.source.parent)
    settings = Settings(
        str(robot.source),
        model,
        "live",
        simulated=True,
        composed=name == "composed",
        faults_dir=faults_dir,
    )
    graph = [process for process in processes(settings) if process.name != "sim"]
    if name == "echo":
        graph = [Process(name, ("-m", "armtrim_bench.latency.echo"), essential=True)]
    domain = stack.enter_context(spare_domain())
    nodes = stack.enter_context(ProcessGroup(graph, simulation_environment(domain), log))
    client = stack.enter_context(connected(nodes, domain))
    client.wait(lambda: name == "echo" or all(map(client.status, nodes.pids)), "the nodes")
    return Probe(client, robot, list(nodes.pids.values()), is_armtrim=name != "echo")


def _take_turns(
    probes: dict[str, Probe], robot: Robot, rounds: int, run_s: float, note: Callable[[str], None]
) -> Results:
    results: Results = {name: [] for name in probes}
    for number in range(rounds):
        motion = random_trajectory(robot, np.random.default_rng(number), run_s)
        for name, probe in probes.items():
            run = next(filter(None, (probe.run(motion) for _ in range(ATTEMPTS))), None)
            if run is None:
                raise ArmtrimError(f"this computer is too busy to keep the {name} graph following")
            note(f"  {name}: median {1e6 * np.median(run.latency_s):.0f} us")
            results[name].append(run)
    return results
