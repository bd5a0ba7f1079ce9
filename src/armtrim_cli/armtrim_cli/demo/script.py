"""Runs one trajectory five times, with trimming, wear and learning between, and then a cycle.

Settings change only while the clock is paused between the trainer's rounds, so the run repeats.
"""

import numpy as np

from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import PEAK_SPEED, Trajectory, joined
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
CYCLES = 6
CYCLE_S = (MOTION_S + MODELS.period_s) / CYCLES
DWELL_S = 0.2


def run_phases(robot: Robot, simulation: Simulation) -> list[Phase]:
    """Run the demo's phases on the simulated arm, and return when each took place."""
    motion = random_trajectory(robot, np.random.default_rng(MOTION_SEED), MOTION_S)
    practice = random_trajectory(robot, np.random.default_rng(PRACTICE_SEED), PRACTICE_S)

    _set_trim(simulation, model=False, policy=False)
    nominal = _run_phase(simulation, "nominal", motion)

    _set_trim(simulation, model=True, policy=False)
    identified = _run_phase(simulation, "identified", motion)

    _set_trim(simulation, model=True, policy=True)
    trimmed = _run_phase(simulation, "trimmed", motion)

    simulation.client.set("sim", "worn", True)
    worn = _run_phase(simulation, "worn", motion)

    _set_learning(simulation, True)
    learning = _run_phase(simulation, "learning", practice)

    _set_learning(simulation, False)
    adapted = _run_phase(simulation, "adapted", motion)

    _set_learning(simulation, True)
    cycle = out_and_back(robot, practice)
    cycles = _run_phase(simulation, "cycle", _repeated(cycle, CYCLES))
    first = Phase("cycle", cycles.start, cycles.start + CYCLE_S)
    last = Phase("repeated", cycles.end - CYCLE_S, cycles.end)

    return [nominal, identified, trimmed, worn, learning, adapted, first, last]


def out_and_back(robot: Robot, practice: Trajectory) -> Trajectory:
    """Return a cycle from home toward the practice pose that is furthest for every joint.

    A joint that only creeps sticks and slips differently in each run, which nothing can learn.
    """
    ways = practice.knots.position - robot.home
    way = ways[np.abs(ways).min(axis=1).argmax()]
    half_s = CYCLE_S / 2
    move_s = half_s - DWELL_S
    furthest = robot.limits.velocity / 2 * move_s / PEAK_SPEED
    goal = robot.home + np.clip(way, -furthest, furthest)
    times = np.array([0.0, move_s, half_s, half_s + move_s, CYCLE_S])
    return Trajectory.through(times, np.array([robot.home, goal, goal, robot.home, robot.home]))


def _repeated(cycle: Trajectory, count: int) -> Trajectory:
    """Return a trajectory that runs `cycle`, which ends where it starts, `count` times."""
    later = [cycle.shifted(run * cycle.end_s).knots.part(slice(1, None)) for run in range(1, count)]
    return Trajectory(joined(cycle.knots, *later))


def _set_trim(simulation: Simulation, model: bool, policy: bool) -> None:
    simulation.client.set("dynamics", "trim", model)
    simulation.client.set("policy", "trim", policy)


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
