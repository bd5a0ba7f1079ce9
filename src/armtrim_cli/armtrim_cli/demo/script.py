"""Runs one trajectory four times, with trimming, wear and online learning in between.

Settings change only while the clock is paused between the trainer's rounds, so the run repeats.
"""

import numpy as np

from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.robot.robot import Robot
from armtrim.timing import MODELS, WINDOW_S, WINDOWS_AHEAD
from armtrim_cli.console import progress
from armtrim_cli.demo.recording import PHASES, Phase
from armtrim_ros.tools.simulation import Simulation

# Identification and training draw their motions from other streams: [seed], [seed, 1], [seed, 2].
MOTION_SEED = [0, 3]
PRACTICE_SEED = [0, 4]
SETTLE_S = MODELS.lag_s  # for a new setting to fade in, and a new policy to take effect
START_DELAY_S = 0.6  # for the controller to enable itself, and for the windows already issued
LEAD_IN_FRACTION = 0.2  # of the trajectory's first move
MOTION_S = MODELS.period_s - SETTLE_S
PRACTICE_S = MOTION_S + 2 * MODELS.period_s


def run_phases(robot: Robot, simulation: Simulation) -> list[Phase]:
    """Run the demo's five phases on the simulated arm, and return when each took place."""
    motion = random_trajectory(robot, np.random.default_rng(MOTION_SEED), MOTION_S)
    practice = random_trajectory(robot, np.random.default_rng(PRACTICE_SEED), PRACTICE_S)

    _set_trim(simulation, False)
    nominal = _run_phase(simulation, "nominal", motion)

    _set_trim(simulation, True)
    trimmed = _run_phase(simulation, "trimmed", motion)

    simulation.client.set("sim", "worn", True)
    worn = _run_phase(simulation, "worn", motion)

    _set_learning(simulation, True)
    learning = _run_phase(simulation, "learning", practice)

    _set_learning(simulation, False)
    adapted = _run_phase(simulation, "adapted", motion)

    return [nominal, trimmed, worn, learning, adapted]


def _set_trim(simulation: Simulation, on: bool) -> None:
    simulation.client.set("dynamics", "trim", on)
    simulation.client.set("policy", "trim", on)


def _set_learning(simulation: Simulation, on: bool) -> None:
    simulation.client.set("estimator", "adapt", on)
    simulation.client.set("trainer", "adapt", on)


def _run_phase(simulation: Simulation, name: str, trajectory: Trajectory) -> Phase:
    begin = float(round(simulation.time))
    phase = Phase(name, begin + SETTLE_S, begin + SETTLE_S + trajectory.end_s)
    duration_s = phase.end - begin
    with progress(f"{name}: {PHASES[name]}") as report_progress:
        simulation.run_until(begin + START_DELAY_S - (WINDOWS_AHEAD + 1) * WINDOW_S)
        simulation.follow(_with_lead_in(trajectory), begin + START_DELAY_S)
        simulation.run_until(phase.end, lambda time: report_progress((time - begin) / duration_s))
    return phase


def _with_lead_in(trajectory: Trajectory) -> Trajectory:
    """Put a short move out and back before `trajectory`. It is not scored.

    Friction holds a joint at rest, so without the move its integral term would keep what the last
    setting needed.
    """
    start, first_goal = trajectory.knots.position[:2]
    turning_point = start + LEAD_IN_FRACTION * (first_goal - start)
    lead_in_s = SETTLE_S - START_DELAY_S
    times = np.array([0.0, 0.45, 0.9]) * lead_in_s
    lead_in = Trajectory.through(times, np.array([start, turning_point, start]))
    return Trajectory(joined(lead_in.knots, trajectory.shifted(lead_in_s).knots))
