"""The real node graph against the simulated arm, in lockstep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, Loop, load_robot
from armtrim.arrays import rms
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim_ros.graph import Settings
from armtrim_ros.tools.simulation import simulation
from support import alive, edit, read_topic, write_two_link

START_S, END_S = 11.5, 25.0  # the nodes have ramped in by then; a Loop has no ramp


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """At half its usual rate: nearly all of these tests' time goes to messages."""
    profile = write_two_link(tmp_path_factory.mktemp("arm"))
    edit(profile, "rate_hz: 500", "rate_hz: 250")
    return load_robot(profile)


@pytest.fixture(scope="module")
def motion(arm):
    return random_trajectory(arm, np.random.default_rng(5), END_S - START_S)


@pytest.fixture(scope="module", params=[("", False), ("/left", True)], ids=["apart", "composed"])
def run(request, arm, motion, tmp_path_factory):
    (namespace, composed), folder = request.param, tmp_path_factory.mktemp("run")
    settings = Settings(str(arm.source), adapt=True, composed=composed, namespace=namespace)
    with simulation(settings, folder / "bag", folder / "nodes.log") as running:
        running.run_until(START_S - 0.5)
        with pytest.raises(ArmtrimError, match="refused: elbow would pass its position limit"):
            running.follow(Trajectory.through(np.array([0, 9.0]), np.array([[0, 0], [0, 4.0]])), 11)
        running.follow(motion, START_S)
        running.run_until(END_S)
        swaps = int(running.client.status("keeper")["swaps"])
    assert len(running.pids) == (5 if composed else 7)
    assert not any(map(alive, running.pids.values()))
    return lambda topic, *fields: read_topic(folder / "bag", namespace + topic, *fields), swaps


def test_tracking_improves_as_the_nodes_learn(run):
    read, _ = run
    time, position = read("/joint_states", "position")
    error = read("/armtrim/reference", "position")[1] - position
    first_move, last_moves = (time > START_S) & (time < START_S + 1.5), time > END_S - 4
    assert rms(error[last_moves]) < rms(error[first_move]) / 3


def test_loop_gives_the_same_commands_as_the_nodes(run, arm, motion):
    read, swaps = run
    time, *states = read("/joint_states", "position", "velocity", "effort")
    _, mode, commands = read("/armtrim/command", "header.frame_id", "effort")
    loop, knots, ours = Loop(arm, adapt=True), motion.shifted(START_S).knots, []
    loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)
    for row in np.flatnonzero(mode == "following"):
        ours.append(loop.step(time[row], *(state[row] for state in states)))
    assert swaps > 0  # so the comparison covers the estimator, the trainer and a swap
    assert len(ours) > 3500
    assert_allclose(ours, commands[mode == "following"], atol=1e-3)
