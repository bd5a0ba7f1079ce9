"""The node graph, made cheaper to start and indifferent to the computer's load."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from armtrim_ros.graph import Process, processes
from armtrim_ros.tools.simulation import simulation

# On wall time the learners give way to every other program, and the planner's search is timed.
_PATIENT = """
import os, runpy, sys
os.nice = os.sched_setscheduler = lambda *_: 0
if "planner" in sys.argv:
    from armtrim_ros.nodes import planner
    planner.TIME_LIMIT_S = 60.0
runpy.run_module("armtrim_ros", run_name="__main__")
"""


def patient(process):
    return replace(process, arguments=("-c", _PATIENT, *process.arguments[2:]))


def in_one_process(graph):
    """Each process takes over a second to start, and each message between two waits for a core."""
    nodes = [name for each in graph for name in each.arguments[2:]]
    parameters = {name: value for each in graph for name, value in each.parameters.items()}
    arguments = ("-m", "armtrim_ros", *nodes)
    return [patient(Process("nodes", arguments, True, graph[0].namespace, parameters))]


@contextmanager
def simulation_in_one_process(settings, folder):
    """It records to `folder` / "bag"."""
    with (
        patch("armtrim_ros.tools.simulation.processes", lambda it: in_one_process(processes(it))),
        simulation(settings, folder / "bag", folder / "nodes.log") as running,
    ):
        yield running
    assert "Traceback" not in (folder / "nodes.log").read_text()
