from pathlib import Path

import numpy as np
import pytest

from armtrim import load_robot
from armtrim.logs.log import Log, even_segments
from support import edit


def log_of(robot, time, angle):
    return Log(Path("log.csv"), robot.joints, time, np.column_stack([angle, angle]))


def test_uneven_and_repeated_stamps_give_the_true_motion(arm):
    elapsed = np.cumsum(np.random.default_rng(0).choice([0, 0.0015, 0.002, 0.0025], 1000))
    elapsed -= elapsed[0]
    log = log_of(arm, 1.7e9 + elapsed, np.sin(3 * elapsed))
    (stretch,) = even_segments(log, arm)
    motion, inner = stretch.motion, slice(20, -20)
    phase = 3 * motion.time[inner]
    assert motion.velocity[inner, 0] == pytest.approx(3 * np.cos(phase), abs=0.01)
    assert motion.acceleration[inner, 0] == pytest.approx(-9 * np.sin(phase), abs=0.2)
    assert stretch.at_rows(motion.position) == pytest.approx(log.position, abs=0.005)


def test_nothing_is_differentiated_across_a_gap(arm):
    time = np.r_[np.arange(50) / 100, 10, 20 + np.arange(50) / 100]
    parts = list(even_segments(log_of(arm, time, np.repeat([0.0, 1.0, 2.0], [50, 1, 50])), arm))
    assert [part.rows for part in parts] == [slice(0, 50), slice(50, 51), slice(51, 101)]
    assert not any(part.motion.velocity.any() for part in parts)


def test_a_continuous_joint_that_wraps_keeps_its_speed(profile):
    edit(profile.with_name("robot.urdf"), "revolute", "continuous")
    robot, time = load_robot(profile), np.arange(300) / 100
    (stretch,) = even_segments(log_of(robot, time, np.angle(np.exp(4j * time))), robot)
    assert stretch.motion.velocity[:, 0] == pytest.approx(4)
