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
from armtrim_ros.exit_signals import caught_exit_signals, handle_exit_signals
from armtrim_ros.network import keep_to_loopback, prepare_ros, require_loopback_support
from armtrim_ros.parameters import NODE_PARAMETERS, accepted_names, is_misspelt

_POLL_S = 0.02
_NEED_NUMBA = {"planner", "mapper"}
_NEED_MUJOCO = {"sim", "camera"}
_STAND_IN_FOR_HARDWARE = {"sim", "player", "camera"}


def main(names: Sequence[str]) -> int:
    """Run the nodes that have these short names, and return the process's exit status."""
    handle_exit_signals(_exit_at_once)
    for library in ("OPENBLAS", "OMP", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    try:
        _require_known_nodes(names)
        _require_known_parameters(names, sys.argv)
        _prepare_process(set(names))
        _spin(names)
    except ArmtrimError as error:
        print(f"armtrim {' '.join(names)}: {error}", file=sys.stderr)
        return error.exit_status
    finally:  # Python drops its handlers as it exits, and `ros2 launch` repeats the signal
        handle_exit_signals(signal.SIG_IGN)
    return 0


def _exit_at_once(*_: object) -> None:
    """End a process whose nodes do not spin, and so have commanded nothing that needs stopping.

    An exception would not do: an import that is under way may swallow it.
    """
    os._exit(0)


def _require_known_nodes(names: Sequence[str]) -> None:
    for name in names or [""]:
        if name not in NODE_PARAMETERS:
            raise InputError(f"unknown node '{name}'; {suggestion(name, NODE_PARAMETERS)}")


def _require_known_parameters(nodes: Sequence[str], words: Sequence[str]) -> None:
    """Refuse `-p athority:=0.25`, which ROS would ignore, giving the arm the whole trim.

    An including launch file may give every node parameters of its own, so only a name that is
    nearly one of ours counts as a mistake.
    """
    known = [name for node in nodes for name in accepted_names(node)]
    for flag, rule in pairwise(words):
        name = rule.partition(":=")[0].rpartition(":")[2]
        if flag in ("-p", "--param") and is_misspelt(name, known):
            raise InputError(f"unknown parameter '{name}'; {suggestion(name, known)}")


def _prepare_process(names: set[str]) -> None:
    """Check that the nodes' libraries are there, and set the middleware up before it loads."""
    require_working_pinocchio()
    if names & _NEED_NUMBA:
        require_extra("motion", "numba")
    if names & _NEED_MUJOCO:
        require_extra("sim", "mujoco")
    if names & _STAND_IN_FOR_HARDWARE:
        keep_to_loopback()
        prepare_ros()
        require_loopback_support()
    else:
        prepare_ros()


def _spin(names: Sequence[str]) -> None:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from armtrim_ros.runtime import new_executor, spin_for

    # With rclpy's own handlers nothing can be published after a signal, not even a stop.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    nodes = []
    for name in names:
        module = import_module(f"armtrim_ros.nodes.{name}")
        node_class = getattr(module, f"{name.title()}Node")
        nodes.append(node_class())
    executor = new_executor(nodes)
    gc.freeze()  # a full collection of the imported modules would cost a dozen cycles
    with caught_exit_signals() as signals:
        try:
            while not signals:
                spin_for(executor, _POLL_S)
        except InputError as error:
            # The status for bad input stops the whole graph, which is right only at its start.
            raise ArmtrimError(str(error)) from error
        while not all(node.wind_down() for node in nodes):
            spin_for(executor, _POLL_S)
        executor.shutdown()
        for node in nodes:
            node.destroy_node()
        rclpy.shutdown()


# The entry points of `ros2 run armtrim_ros <node>`. The player and the camera have none, since
# only launch files keep them off a real arm's domain.
reference = partial(main, ["reference"])
dynamics = partial(main, ["dynamics"])
policy = partial(main, ["policy"])
keeper = partial(main, ["keeper"])
estimator = partial(main, ["estimator"])
trainer = partial(main, ["trainer"])
controller = partial(main, ["controller"])
guard = partial(main, ["guard"])
sim = partial(main, ["sim"])
planner = partial(main, ["planner"])
mapper = partial(main, ["mapper"])
