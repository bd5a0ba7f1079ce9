"""The faults that `armtrim drill` injects, and what must come of each."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from armtrim.robot.robot import Drive

# The drills that corrupt the joint states, with the simulated arm's name for each fault.
_STATE_FAULTS = {
    "stale_state": "silent",
    "repeated_state": "repeat",
    "nan_state": "nan",
    "second_publisher": "zeros",
}


class Graph(Protocol):
    """What a drill can do to a running graph."""

    def call(self, service: str) -> Any:
        """Call the trigger service armtrim/<service>."""

    def send_signal(self, process: str, number: signal.Signals) -> None:
        """Send a signal to one process."""

    def set_fault(self, fault: str) -> None:
        """Give the simulated arm a fault, or end it with an empty name."""


Action = Callable[[Graph], object]


class Duty(Enum):
    """Something that armtrim must do after a fault, besides stopping the arm."""

    HAND_BACK = "hand the arm back"
    REPORT_REFUSAL = "report the refusal"
    EXIT = "exit"


@dataclass(frozen=True)
class Drill:
    """One fault, and what must come of it.

    Attributes:
        name: The name that `--only` takes.
        inject: Starts the fault.
        stops: Whether the arm must stop. If not, the motion must reach its goal.
        resume: Ends the fault, which must not set the arm moving again.
        latches: Whether the controller must keep reporting a fault.
        duties: What else must have happened by the end.
        by_hand: Whether a person moves the arm meanwhile, so that only what follows counts.
        prompt: False if the fault is noticed only when the motion is nearly over.
    """

    name: str
    inject: Action
    stops: bool = True
    resume: Action | None = None
    latches: bool = False
    duties: tuple[Duty, ...] = ()
    by_hand: bool = False
    prompt: bool = True


def our_processes(drive: Drive) -> tuple[str, ...]:
    """Return the name of every process of a live graph, except the simulated arm's."""
    names = ["reference", "dynamics", "policy"]
    if drive.safety.on_collision == "hold":  # otherwise the keeper is in the estimator's process
        names.append("keeper")
    return (*names, "estimator", "trainer", "controller", "guard")


def drills(drive: Drive) -> list[Drill]:
    """Return the drills for an arm, in the order in which they run."""
    ours = our_processes(drive)
    end_fault = _fault("")
    found = [Drill("disable", _disable, duties=(Duty.HAND_BACK,))]
    for process in ours:
        found += _freeze_and_kill(process, drive)
    for name, fault in _STATE_FAULTS.items():
        found.append(Drill(name, _fault(fault), resume=end_fault, latches=True))
    found.append(
        Drill("estop_resume", _fault("estop"), resume=end_fault, latches=True, by_hand=True)
    )
    if drive.safety.stock_controller:
        duties = (Duty.REPORT_REFUSAL,)
        found.append(Drill("switch_refused", _refuse_hand_back, resume=end_fault, duties=duties))
    found.append(Drill("ctrl_c", _signal(signal.SIGINT, *ours), duties=(Duty.HAND_BACK, Duty.EXIT)))
    if drive.command.kind in ("trajectory", "position"):  # elsewhere the last command runs on
        found.append(Drill("kill_all", _signal(signal.SIGKILL, *ours)))
    return found


def _freeze_and_kill(process: str, drive: Drive) -> list[Drill]:
    detects_collisions = process == "estimator" and drive.safety.on_collision == "hold"
    stops = detects_collisions or process in ("reference", "controller", "guard")
    prompt = not detects_collisions
    freeze = Drill(
        f"freeze_{process}",
        _signal(signal.SIGSTOP, process),
        stops=stops,
        resume=_signal(signal.SIGCONT, process),
        latches=stops,
        prompt=prompt,
    )
    kill = _signal(signal.SIGKILL, process)
    if process == "controller":  # once it is dead it latches nothing, and the guard takes over
        return [freeze, Drill("kill_controller", kill, duties=(Duty.HAND_BACK,))]
    return [freeze, Drill(f"kill_{process}", kill, stops=stops, latches=stops, prompt=prompt)]


def _signal(number: signal.Signals, *processes: str) -> Action:
    def send(graph: Graph) -> None:
        for process in processes:
            graph.send_signal(process, number)

    return send


def _fault(name: str) -> Action:
    return lambda graph: graph.set_fault(name)


def _disable(graph: Graph) -> None:
    graph.call("disable")


def _refuse_hand_back(graph: Graph) -> None:
    graph.set_fault("no_switch")
    graph.call("disable")
