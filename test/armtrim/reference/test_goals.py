"""A goal that states no tolerances succeeds only if the arm made its motion."""

import numpy as np
import pytest

from armtrim import Loop, load_robot
from armtrim.reference.generator import ReferenceSample
from armtrim.reference.goals import ResultCode, ToleranceMonitor, default_tolerances
from armtrim.reference.trajectory import Trajectory
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.rollout import Rollout


def outcome_of(robot, time, target, position, **stated):
    """The motion lasts 0.5 s. The goal's tolerance is wide, so that sag alone fails nothing."""
    tolerances = default_tolerances(robot, 0.0, 0.1, 0.0, 0.2).overridden(robot, **stated)
    monitor = ToleranceMonitor(robot, tolerances, time[0], 0.5)
    rest = np.zeros(len(robot.joints))
    for now, wanted, measured in zip(time, target, position, strict=True):
        sample = ReferenceSample(wanted, rest, time[0] + 0.5 - now)
        _, outcome = monitor.observe(now, measured, rest, sample)
        if outcome is not None:
            return outcome
    pytest.fail("the goal never ended")


@pytest.mark.parametrize(
    ("name", "way"),
    [("ur5e", [0, 0.005, 0.01]), ("so101", [0, 0.02, 0.045]), ("so101", [0, 0.2, 0])],
)
def test_an_arm_that_stood_still_has_not_reached_its_goal(name, way):
    robot = load_robot(name)
    time = np.linspace(0, 1, 101)
    position = np.tile(robot.home, (len(time), 1))
    target = position.copy()
    target[:, 1] += np.interp(time, [0, 0.25, 0.5], way)
    outcome = outcome_of(robot, time, target, position)
    assert outcome.code is ResultCode.GOAL_TOLERANCE_VIOLATED
    assert f"{robot.joints[1]} has moved only 0 of the {max(way)}" in outcome.text
    own = [(robot.joints[1], 0.05, 0)]
    assert outcome_of(robot, time, target, position, goal=own).code is ResultCode.SUCCESSFUL


@pytest.mark.parametrize(
    "name", ["so101", "open_manipulator_x", "ur5e", "ur10e", "gen3", "fr3", "ur5e_torque"]
)
def test_a_healthy_arm_reaches_small_goals_through_its_backlash(name):
    robot = load_robot(name)
    rollout = Rollout(robot, Loop(robot), SimulatedArms(robot))
    pose = robot.home
    for share in (1.0, -1.05, 1.5, -2.0):
        goal = pose + share * robot.drive.safety.deadband_rad
        log = rollout.run(Trajectory.through(np.array([0, 0.5, 0.8]), np.array([pose, goal, goal])))
        outcome = outcome_of(robot, log.time, log.target, log.position)
        assert outcome.code is ResultCode.SUCCESSFUL, outcome.text
        pose = goal
