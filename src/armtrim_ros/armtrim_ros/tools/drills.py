"""The faults that `armtrim drill` injects, and what must come of each."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from armtrim.robot.robot import Drive

if TYPE_CHECKING:
    from armtrim_ros.tools.fault_injector import FaultInjector

Action = Callable[["FaultInjector"], object]
HANDS_BACK, REPORTS, EXITS = "hand the arm back", "report the refusal", "exit"


@dataclass(frozen=True)
class Drill:
    name: str
    inject: Action
    stops: bool = True  # False: the motion must reach its goal
    resume: Action | None = None  # ends the fault, which must not set the arm moving again
    latches: bool = False
    then: tuple[str, ...] = ()
    by_hand: bool = False  # a person moves the arm meanwhile, so only what follows counts
    prompt: bool = True  # False: the fault is noticed only when the motion is nearly over


def our_processes(drive: Drive) -> tuple[str, ...]:
    """Every process of a live graph but the simulated arm. The keeper may be in the estimator's."""
    keeper = ["keeper"] * (drive.safety.on_collision == "hold")
    return (
        "reference",
        "dynamics",
        "policy",
        *keeper,
        "estimator",
        "trainer",
        "controller",
        "guard",
    )


def _signal(number: signal.Signals, *names: str) -> Action:
    def send(ground: "FaultInjector") -> None:
        for name in names:
            ground.nodes.send(name, number)

    return send


def _fault(name: str) -> Action:
    return lambda ground: ground.client.set("sim", "fault", name)


def _refused_hand_back(ground: "FaultInjector") -> None:
    _fault("no_switch")(ground)
    ground.call("disable")


def drills(drive: Drive) -> list[Drill]:
    found = [Drill("disable", lambda ground: ground.call("disable"), then=(HANDS_BACK,))]
    ours = our_processes(drive)
    for name in ours:
        watches = name == "estimator" and drive.safety.on_collision == "hold"
        stops = watches or name in ("reference", "controller", "guard")
        kill, freeze, thaw = (
            _signal(s, name) for s in (signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT)
        )
        found.append(
            Drill(f"freeze_{name}", freeze, stops, thaw, latches=stops, prompt=not watches)
        )
        if name == "controller":
            found.append(Drill("kill_controller", kill, then=(HANDS_BACK,)))
        else:
            found.append(Drill(f"kill_{name}", kill, stops, latches=stops, prompt=not watches))
    for name, fault in (
        ("stale_state", "silent"),
        ("repeated_state", "repeat"),
        ("nan_state", "nan"),
        ("second_publisher", "zeros"),
    ):
        found.append(Drill(name, _fault(fault), resume=_fault(""), latches=True))
    found.append(
        Drill("estop_resume", _fault("estop"), resume=_fault(""), latches=True, by_hand=True)
    )
    if drive.safety.stock_controller:
        found.append(
            Drill("switch_refused", _refused_hand_back, resume=_fault(""), then=(REPORTS,))
        )
    found.append(Drill("ctrl_c", _signal(signal.SIGINT, *ours), then=(HANDS_BACK, EXITS)))
    if drive.command.kind in ("trajectory", "position"):  # elsewhere the last command runs on
        found.append(Drill("kill_all", _signal(signal.SIGKILL, *ours)))
    return found
