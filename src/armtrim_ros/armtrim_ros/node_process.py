"""Runs one node, or several on one thread, until a signal asks the process to exit."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import pairwise

from armtrim.errors import ArmtrimError, InputError, require_extra, suggestion
from armtrim.installation import require_working_pinocchio
from armtrim_ros.network import keep_to_loopback, prepare_ros, require_loopback_support
from armtrim_ros.parameters import NODE_PARAMETERS, accepted_names, is_misspelt

_POLL_S = 0.02
_EXIT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(names: Sequence[str]) -> int:
    signals: list[int] = []
    for number in _EXIT_SIGNALS:
        signal.signal(number, lambda number, _: signals.append(number))
    for library in ("OPENBLAS", "OMP", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    try:
        for name in names or [""]:
            if name not in NODE_PARAMETERS:
                raise InputError(f"unknown node '{name}'; {suggestion(name, NODE_PARAMETERS)}")
        _require_known_parameters(names, sys.argv)
        require_working_pinocchio()
        if {"planner", "mapper"} & set(names):
            require_extra("motion", "numba")
        if {"sim", "camera"} & set(names):
            require_extra("sim", "mujoco")
        stands_in_for_an_arm = {"sim", "player", "camera"} & set(names)
        if stands_in_for_an_arm:
            keep_to_loopback()
        prepare_ros()
        if stands_in_for_an_arm:
            require_loopback_support()
        _spin(names, signals)
    except ArmtrimError as error:
        print(f"armtrim {' '.join(names)}: {error}", file=sys.stderr)
        return error.exit_status
    finally:  # Python drops its handlers as it exits, and `ros2 launch` repeats the signal
        for number in _EXIT_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    return 0


def _require_known_parameters(nodes: Sequence[str], words: Sequence[str]) -> None:
    """ROS would ignore `-p athority:=0.25`, and the arm would get the whole trim.

    An including launch file may give every node parameters of its own, so only a name that is
    nearly one of ours counts as a mistake.
    """
    known = [name for node in nodes for name in accepted_names(node)]
    for flag, rule in pairwise(words):
        name = rule.partition(":=")[0].rpartition(":")[2]
        if flag in ("-p", "--param") and is_misspelt(name, known):
            raise InputError(f"unknown parameter '{name}'; {suggestion(name, known)}")


def _spin(names: Sequence[str], signals: list[int]) -> None:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from armtrim_ros.runtime import new_executor, spin_for

    # With rclpy's own handlers nothing can be published after a signal, not even a stop.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    nodes = [
        getattr(import_module(f"armtrim_ros.nodes.{name}"), f"{name.title()}Node")()
        for name in names
    ]
    executor = new_executor(nodes)
    gc.freeze()  # a full collection of the imported modules would cost a dozen cycles
    while not (signals and all(node.wind_down() for node in nodes)):
        spin_for(executor, _POLL_S)
    executor.shutdown()
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown()


# For `ros2 run armtrim_ros <node>`.
# The player and the camera are not among them: only launch files keep them off a real arm's domain.
reference, dynamics, policy, keeper, estimator, trainer, controller, guard, sim, planner, mapper = (
    partial(main, [name]) for name in NODE_PARAMETERS if name not in ("player", "camera")
)
