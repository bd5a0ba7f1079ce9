"""The trainer node learns from tracking on an arm that takes positions, as `Loop` does."""

import numpy as np
from numpy.testing import assert_allclose

from armtrim import Loop, load_robot
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.registry.store import ModelStore
from armtrim_learn.identification.workflow import identify_arm
from armtrim_ros.graph import Settings
from armtrim_ros.tools.simulation import simulation
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.rollout import Rollout
from support import edit, read_topic, use_path

START_S, END_S = 11.5, 46.0


def test_its_policy_reaches_the_arm_and_gives_the_commands_of_a_loop(profile):
    edit(profile, "rate_hz: 500", "rate_hz: 50")
    robot, folder = load_robot(use_path(profile, "kind: position")), profile.parent
    recorded, motion = (
        random_trajectory(robot, np.random.default_rng(seed), duration_s)
        for seed, duration_s in enumerate((15.0, END_S - START_S))
    )
    log = Rollout(robot, Loop(robot), SimulatedArms(robot)).run(recorded)
    version = new_version(robot, identify_arm(robot, [log]).physics, "simulated", "test")
    store = ModelStore(folder / "model")
    store.add(version)
    settings = Settings(str(profile), model=str(store.path), adapt=True, composed=True)
    with simulation(settings, folder / "bag", folder / "nodes.log") as running:
        running.run_until(START_S - 0.5)
        running.follow(motion, START_S)
        running.run_until(END_S)
    assert store.active().policy.purpose.unit == "rad"
    assert not store.active().policy.silent

    time, *states = read_topic(folder / "bag", "/joint_states", "position", "velocity", "effort")
    _, mode, commands = read_topic(
        folder / "bag", "/armtrim/command", "header.frame_id", "position"
    )
    loop, knots = Loop(robot, version, adapt=True), motion.shifted(START_S).knots
    loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
    rows = np.flatnonzero(mode == "following")
    ours = np.array([loop.step(time[row], *(state[row] for state in states)) for row in rows])
    moving = time[rows] > START_S + 2
    assert_allclose(ours[moving], commands[rows][moving], atol=2e-5)
