"""One motion, four times, with wear and learning in between.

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
MOTION_SEED, PRACTICE_SEED = [0, 3], [0, 4]
SETTLE_S = MODELS.lag_s  # for a new setting to fade in, and a new policy to take effect
NOTICE_S = 0.6  # for the controller to enable itself, and for the windows already issued
LEAD_IN_SHARE = 0.2  # of the motion's first move
MOTION_S = MODELS.period_s - SETTLE_S
PRACTICE_S = MOTION_S + 2 * MODELS.period_s


def perform(robot: Robot, running: Simulation) -> list[Phase]:
    motion = random_trajectory(robot, np.random.default_rng(MOTION_SEED), MOTION_S)
    practice = random_trajectory(robot, np.random.default_rng(PRACTICE_SEED), PRACTICE_S)
    trimming, learning = ("dynamics", "policy"), ("estimator", "trainer")
    script = (
        ("nominal", trimming, "trim", False, motion),
        ("trimmed", trimming, "trim", True, motion),
        ("worn", ("sim",), "worn", True, motion),
        ("learning", learning, "adapt", True, practice),
        ("adapted", learning, "adapt", False, motion),
    )
    phases = []
    for name, nodes, parameter, value, trajectory in script:
        for node in nodes:
            running.client.set(node, parameter, value)
        phases.append(_play(running, name, trajectory))
    return phases


def _play(running: Simulation, name: str, trajectory: Trajectory) -> Phase:
    begin = float(round(running.time))
    phase = Phase(name, begin + SETTLE_S, begin + SETTLE_S + trajectory.end_s)
    with progress(f"{name}: {PHASES[name]}") as report:
        running.run_until(begin + NOTICE_S - (WINDOWS_AHEAD + 1) * WINDOW_S)
        running.follow(_with_lead_in(trajectory), begin + NOTICE_S)
        running.run_until(phase.end, lambda time: report((time - begin) / (phase.end - begin)))
    return phase


def _with_lead_in(trajectory: Trajectory) -> Trajectory:
    """A short move out and back first, the same for every phase and not scored.

    A joint at rest is held by friction, so its integral keeps what the last setting needed.
    """
    start, goal = trajectory.knots.position[:2]
    times = np.array([0.0, 0.45, 0.9]) * (SETTLE_S - NOTICE_S)
    lead_in = Trajectory.through(
        times, np.array([start, start + LEAD_IN_SHARE * (goal - start), start])
    )
    return Trajectory(joined(lead_in.knots, trajectory.shifted(SETTLE_S - NOTICE_S).knots))
