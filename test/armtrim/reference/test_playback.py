"""Motions from CSV, made ready to be sent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim.logs.read import write_log
from armtrim.reference import playback
from armtrim.reference.random_motions import vibration
from armtrim.reference.trajectory import Trajectory


def write_move(path, duration_s=2.0, shake=False):
    times = np.array([0.0, duration_s])
    motion = Trajectory.through(times, np.array([[0.0, 3.0], [1.0, 3.5]])).evenly(0.005)
    state = np.array([motion.position, motion.velocity, motion.acceleration])
    if shake:
        state += vibration(motion.time, 2, np.random.default_rng(0))
    signals = {"position": state[0], "velocity": state[1]}
    write_log(path, ("a", "b"), motion.time, signals, simulated=False)
    return motion.time, state


def test_ten_minutes_of_shaking_fit_in_one_message_and_keep_their_shape(tmp_path):
    time, state = write_move(tmp_path / "motion.csv", 600.0, shake=True)
    motion = playback.read_motion(tmp_path / "motion.csv").in_order(["b", "a"])
    sent = Trajectory(playback.thinned(motion, 19_000)).sample(time)
    assert_allclose(sent.position[:, ::-1], state[0], atol=2e-5)
    assert_allclose(sent.acceleration[:, ::-1], state[2], atol=0.3)
    with pytest.raises(InputError, match="more than the 7000 points"):
        playback.thinned(motion, 7000)


def test_an_approach_is_slow_and_takes_a_continuous_joint_the_short_way(tmp_path):
    write_move(tmp_path / "motion.csv")
    pose = np.array([-4.0, -3.0])
    motion = playback.read_motion(tmp_path / "motion.csv").motion
    motion = playback.nearest(motion, pose, np.array([False, True]))
    time = np.linspace(0, playback.approach_s(motion, pose), 1001)
    approach = Trajectory(playback.approached(motion, pose)).sample(time)
    assert_allclose(approach.position[[0, -1]], [pose, [0.0, 3.0 - 2 * np.pi]], atol=1e-9)
    assert np.abs(approach.velocity).max() == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lines: lines[:200], "does not end at rest"),
        (lambda lines: lines[:1] + lines[200:], "does not start at rest"),
        (lambda lines: lines[:2], "lasts 0 s"),
        (lambda lines: [*lines[:50], lines[10], *lines[50:]], "its time is not after"),
        (lambda lines: [*lines[:50], "0.245,1,3,0,0", *lines[51:]], "disagree"),
        (lambda lines: [*lines[:50], "0.245,,3,0,0", *lines[51:]], "position is not finite"),
        (lambda lines: [*lines[:50], "0.245,x", *lines[51:]], r"motion.csv:51"),
        (lambda lines: [line.rsplit(",", 2)[0] for line in lines], "has no '<joint>.velocity'"),
        (lambda lines: [lines[0].replace("b.", "c."), *lines[1:]], "moves a, c, but the arm has"),
    ],
)
def test_a_damaged_motion_is_refused_and_not_repaired(tmp_path, change, cause):
    path = tmp_path / "motion.csv"
    write_move(path)
    path.write_text("\n".join(change(path.read_text().splitlines())) + "\n")
    with pytest.raises(InputError, match=cause):
        playback.read_motion(path).in_order(["a", "b"])
