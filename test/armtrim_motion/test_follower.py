"""The receding-horizon mode."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, InputError, load_robot
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.waypoints import Waypoints
from armtrim_motion import Follower, Planner, PlanningError, Scene
from armtrim_motion.planning.replanning import ReferenceState, Replanner
from motion_scenes import WALLED
from motion_support import LEFT, RIGHT, WALL, Judge


def test_the_follower_reaches_a_goal_that_moves_through_a_wall(robot, urdf):
    judge, planner = Judge(urdf, 5.0, [WALL]), Planner(robot, WALLED, payload_kg=5, tool="tool0")
    follower, states, causes = Follower(planner, LEFT), [], set()
    first, last = judge.pose(LEFT), judge.pose(RIGHT)
    for time in 0.05 * np.arange(80):
        goal = first.copy()
        goal[:3, 3] += min(time / 2.5, 1) * (last - first)[:3, 3]
        before = follower.state(time)
        try:
            follower.update(time, {"tool0": goal}, time_limit_s=0)
        except PlanningError as error:
            causes.add(error.cause)
        assert_allclose(follower.state(time), before, atol=1e-9)
        states += [follower.state(time + 0.005 * k) for k in range(10)]
    position, velocity, acceleration = np.swapaxes(states, 0, 1)
    assert "goal in collision" in causes
    judge.approve(position)
    assert np.abs(np.diff(acceleration, axis=0)).max() <= 500 * 0.005 * 1.001
    assert_allclose(judge.pose(position[-1]), goal, atol=4e-4)
    assert_allclose(velocity[-1], 0, atol=1e-3)
    lag_m = np.linalg.norm(judge.pose(position[500])[:3, 3] - goal[:3, 3])
    assert lag_m < 0.25  # it kept up, and did not wait for the goal to stop


def test_a_follower_stops_short_of_an_obstacle_that_appears_on_its_way(robot, urdf):
    planner = Planner(robot, velocity_share=0.3)
    follower = Follower(planner, LEFT)
    follower.update(0.0, RIGHT)
    planner.scene = WALLED
    with pytest.raises(PlanningError, match=r"path blocked: .* touches 'wall', so the arm stops"):
        follower.update(0.3, {"shoulder_pan_joint": -0.2})
    positions = np.array([follower.state(0.3 + 0.005 * k)[0] for k in range(300)])
    Judge(urdf, boxes=[WALL]).approve(positions, at_rest=False)


def test_a_follower_that_cannot_stop_short_brakes_all_the_same(robot):
    planner = Planner(robot, velocity_share=0.3)
    follower = Follower(planner, LEFT)
    middle_s = follower.update(0.0, RIGHT).time[-1] / 2
    planner.scene = WALLED
    for time in middle_s + 0.02 * np.arange(3):
        with pytest.raises(PlanningError, match="no safe stop exists"):
            follower.update(time, RIGHT)
    position, velocity, _ = follower.state(middle_s + 0.5)
    assert (position[0] < 0.2, np.abs(velocity).max() < 1e-9) == (True, True)
    assert planner.scene is WALLED


def test_a_stop_does_not_go_where_another_call_of_the_planner_held_a_joint(robot):
    planner = Planner(robot, velocity_share=0.3)
    follower = Follower(planner, start := [*LEFT[:5], 2.0])
    middle_s = follower.update(0.0, {"shoulder_pan_joint": 0.9}).time[-1] / 2
    planner.inverse_kinematics({"forearm": (0.2, 0.2, 0.4)})  # with the wrist at home
    planner.scene = WALLED
    with pytest.raises(PlanningError, match="no safe stop exists"):
        follower.update(middle_s, RIGHT)
    assert_allclose(follower.state(middle_s + 60)[0, 1:], start[1:])


def test_a_follower_refuses_times_that_it_cannot_keep(robot):
    (follower := Follower(Planner(robot), LEFT)).update(1.0, RIGHT)
    for time, limit_s in ((0.5, 0.1), (np.nan, 0.1), (np.inf, 0.1), (2.0, np.nan)):
        with pytest.raises(InputError, match="the time"):
            follower.update(time, RIGHT, time_limit_s=limit_s)


def test_the_replanner_watches_the_plan_before_the_one_that_it_last_sent(robot, urdf):
    replanner, now = Replanner(Planner(robot)), ReferenceState(10.0, np.array(LEFT), np.zeros(6))
    knots = replanner.release(replanner.propose(RIGHT, now, 1.0), now)
    k = np.searchsorted(knots.position[:, 0], -0.4)
    now = ReferenceState(knots.time[k], knots.position[k], knots.velocity[k])
    later = replanner.release(replanner.propose([1.5, *RIGHT[1:]], now, 1.0), now)
    replanner.planner.scene = Scene().with_sphere("ball", 0.01, Judge(urdf).pose(now.position))
    assert replanner.planner.collision_model.clearance(later.position).min() > 0
    assert "touches 'ball'" in replanner.obstruction(now)


def test_the_reference_follows_the_replanner_through_a_change_of_goal(urdf, robot):
    reference, replanner = (
        ReferenceGenerator(load_robot("ur5e_reference")),
        Replanner(Planner(robot, WALLED)),
    )
    reference.answer(WindowRequest(10.0, np.array(LEFT)))
    goals, positions = {4: RIGHT, 60: [1.2, *RIGHT[1:]], 70: LEFT}, []
    for step in range(600):
        reference.answer(WindowRequest(stamp := 10 + 0.005 * step, None))
        setpoint = reference.setpoint(stamp)
        now = ReferenceState(stamp, setpoint.position, setpoint.velocity)
        positions.append(now.position)
        if step in goals:
            knots = replanner.release(replanner.propose(goals[step], now, 1.0), now)
            opening = reference.splice_point(knots.time[0])
            points = Waypoints(
                knots.time - knots.time[0], knots.position, knots.velocity, knots.acceleration
            )
            assert reference.adopt(opening, opening.plan(points, 1e-6)) == knots.time[0]
        if step == 120:
            with pytest.raises(ArmtrimError, match="on another trajectory"):
                replanner.propose(RIGHT, replace(now, position=now.position + 0.01), 1.0)
            with pytest.raises(PlanningError, match="passed the point at which the new"):
                replanner.release(
                    replanner.propose(LEFT, now, 1.0), replace(now, stamp=stamp + 0.11)
                )
    assert np.ptp(positions, axis=0)[0] > 0.3
    assert_allclose(positions[-1], LEFT, atol=1e-9)
    judge = Judge(urdf, boxes=[WALL])
    assert judge.clearance(positions) > 0
    assert judge.peaks(np.array(positions)[::2], 0.01).max() <= 1.002
