"""The faults that `armtrim drill` injects, and what must come of each."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Protocol

from armtrim.control.faults import FaultCode
from armtrim.robot.robot import Drive

_NOT_FOLLOWING = (FaultCode.STALLED, FaultCode.FOLLOWING_ERROR)
_DEAD_READING = (FaultCode.STATE_FROZEN, FaultCode.STATE_VELOCITY, *_NOT_FOLLOWING)
# The drills that corrupt the joint states. Each has the simulated arm's name for its fault, and
# the codes with which armtrim may answer it.
_STATE_FAULTS = {
    "stale_state": ("silent", (FaultCode.STATE_TIMEOUT,)),
    "repeated_state": ("repeat", (FaultCode.STATE_TIMEOUT,)),
    "nan_state": ("nan", (FaultCode.STATE_INVALID,)),
    "second_publisher": ("zeros", (FaultCode.STATE_JUMP,)),
    "frozen_state": ("frozen_arm", _DEAD_READING),
    "frozen_joint": ("frozen_joint", _DEAD_READING),
    "false_pose": ("false_pose", (FaultCode.STATE_JUMP,)),
}
# The codes with which the controller may answer the loss of each process that the arm needs.
_LOSS_CODES = {
    "reference": (FaultCode.REFERENCE_TIMEOUT,),
    "estimator": (FaultCode.ESTIMATOR_TIMEOUT,),
    "guard": (FaultCode.GUARD_TIMEOUT,),
    # One that wakes up may first notice any of these.
    "controller": (
        FaultCode.CONTROLLER_LOST,
        FaultCode.STATE_TIMEOUT,
        FaultCode.STATE_JUMP,
        FaultCode.GUARD_TIMEOUT,
    ),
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
        codes: The faults of which the controller must keep reporting one, if it must. With any
            other, something else stopped the arm, and the drill has shown nothing.
        duties: What else must have happened by the end.
        by_hand: Whether a person moves the arm meanwhile, so that only what follows counts.
        prompt: False if the fault is noticed only when the motion is nearly over.
    """

    name: str
    inject: Action
    stops: bool = True
    resume: Action | None = None
    codes: tuple[FaultCode, ...] = ()
    duties: tuple[Duty, ...] = ()
    by_hand: bool = False
    prompt: bool = True

    @property
    def latches(self) -> bool:
        """Whether the controller must keep reporting a fault."""
        return bool(self.codes)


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
    found += _driver_drills(drive)
    if drive.safety.stock_controller:
        duties = (Duty.REPORT_REFUSAL,)
        found.append(Drill("switch_refused", _refuse_hand_back, resume=end_fault, duties=duties))
    found.append(Drill("ctrl_c", _signal(signal.SIGINT, *ours), duties=(Duty.HAND_BACK, Duty.EXIT)))
    if drive.command.kind in ("trajectory", "position"):  # elsewhere the last command runs on
        found.append(Drill("kill_all", _signal(signal.SIGKILL, *ours)))
    return found


def _driver_drills(drive: Drive) -> list[Drill]:
    """Return the drills in which the driver misreports the arm, or the arm does not obey."""

    def stopping(name: str, fault: str, codes: tuple[FaultCode, ...]) -> Drill:
        return Drill(name, _fault(fault), resume=_fault(""), codes=codes)

    found = [stopping(name, fault, codes) for name, (fault, codes) in _STATE_FAULTS.items()]
    false_velocity = stopping("false_velocity", "velocity_sign", (FaultCode.STATE_VELOCITY,))
    if drive.interface != "effort":  # only torque feedback needs the velocity
        false_velocity = replace(false_velocity, stops=False, codes=())
    found.append(false_velocity)
    found.append(stopping("blocked_joint", "blocked", (*_NOT_FOLLOWING, FaultCode.STATE_FROZEN)))
    stopped = (FaultCode.ROBOT_STOPPED, FaultCode.STATE_FROZEN, *_NOT_FOLLOWING)
    if drive.topics.speed_scaling:
        found.append(stopping("pause_resume", "pause", stopped))
    if drive.topics.running:
        found.append(stopping("stop_play", "program_stop", stopped))
    # An e-stop halts the arm within one cycle, which its velocity may show only in the next.
    estop = stopping("estop_resume", "estop", (*stopped, FaultCode.STATE_VELOCITY))
    found.append(replace(estop, by_hand=True))
    return found


def _freeze_and_kill(process: str, drive: Drive) -> list[Drill]:
    detects_collisions = process == "estimator" and drive.safety.on_collision == "hold"
    stops = detects_collisions or process in ("reference", "controller", "guard")
    prompt = not detects_collisions
    codes = _LOSS_CODES[process] if stops else ()
    freeze = Drill(
        f"freeze_{process}",
        _signal(signal.SIGSTOP, process),
        stops=stops,
        resume=_signal(signal.SIGCONT, process),
        codes=codes,
        prompt=prompt,
    )
    kill = _signal(signal.SIGKILL, process)
    if process == "controller":  # once it is dead it latches nothing, and the guard takes over
        return [freeze, Drill("kill_controller", kill, duties=(Duty.HAND_BACK,))]
    return [freeze, Drill(f"kill_{process}", kill, stops=stops, codes=codes, prompt=prompt)]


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
