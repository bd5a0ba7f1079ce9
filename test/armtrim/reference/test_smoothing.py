"""Plans shaped as MoveIt's are: sampled every 0.1 s, at full acceleration or at full speed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.waypoints import Waypoints, spliced, widened

ARMS = ("ur5e", "ur10e", "fr3", "gen3", "open_manipulator_x", "so101")
NOW_S = 1.8e9 + 0.35
LATENCY_S = 0.21  # from MoveIt's goal to the start of the motion, and from its end to the result


def trapezoid(start, goal, speed, acceleration):
    """The fastest straight move, as a function of time, and how long it takes."""
    span = goal - start
    rate = acceleration / np.abs(span).max()
    top = min(1 / (np.abs(span) / speed).max(), np.sqrt(rate))
    ramp_s = top / rate
    end_s = 1 / top + ramp_s

    def state(time):
        rising = np.minimum(time, ramp_s)
        falling = np.maximum(time - end_s + ramp_s, 0)
        along = rate * (rising**2 - falling**2) / 2 + top * (time - rising)
        push = rate * (1.0 * (time < ramp_s) - (falling > 0))
        return (
            start + np.outer(along, span),
            np.outer(rate * (rising - falling), span),
            np.outer(push, span),
        )

    return state, end_s


def sampled(planner, state, end_s):
    time = np.append(np.arange(0, end_s, 0.1), end_s)
    position, velocity, acceleration = state(time)
    if planner in (
        "totg",
        "ruckig",
    ):  # TOTG reports the velocity at the end of its 1 ms integration step
        velocity = state(np.minimum(time + 0.001, end_s))[1]
    if planner == "lin":  # backward differences
        velocity[1:-1] = np.diff(position, axis=0)[:-1] / 0.1
        acceleration[1:-1] = np.diff(velocity, axis=0)[:-1] / 0.1
    if planner == "ruckig" and len(time) > 2:  # it gives the last segment more time
        time[-1] += 0.6
    if planner in ("ptp", "lin"):
        acceleration[[0, -1]] = 0.0
    return Waypoints(time, position, velocity, acceleration)


def followed(robot, points, start):
    return spliced(Trajectory.resting(start, NOW_S - 1), NOW_S - 0.05, NOW_S, points, robot, 0.05)


def random_move(robot, random):
    """Some go far, some hardly anywhere, and many end exactly at a limit."""
    limits = robot.limits
    lower = np.maximum(limits.lower, -7.0)
    upper = np.minimum(limits.upper, 7.0)
    goal = np.clip(random.uniform(lower - 1, upper + 1), lower, upper)
    start = goal + random.choice([1, 1, 0.3, 0.02, 0.001]) * (random.uniform(lower, upper) - goal)
    return start, goal


@pytest.mark.parametrize("planner", ["totg", "ruckig", "ptp", "lin"])
@pytest.mark.parametrize("name", ARMS)
def test_a_plan_is_followed_in_time_on_its_path_and_no_faster_than_planned(name, planner):
    robot = load_robot(name)
    random = np.random.default_rng(0)
    for _ in range(25):
        start, goal = random_move(robot, random)
        speed = random.choice([1.0, 1.0, 0.3]) * robot.limits.velocity
        acceleration = random.choice([2.0, 5.0, 15.0])
        state, end_s = trapezoid(start, goal, speed, acceleration)
        trajectory = followed(robot, sampled(planner, state, end_s), start)
        motion = trajectory.sample(np.arange(NOW_S, trajectory.end_s + 0.01, 0.004))

        peak = np.abs(state(np.array([end_s / 2]))[1][0])
        assert (np.abs(motion.velocity) <= np.maximum(peak, 1e-3) + 1e-6).all()
        assert np.abs(motion.acceleration).max() <= 1.05 * acceleration
        assert trajectory.end_s - NOW_S + LATENCY_S < 1.1 * end_s + 0.5
        span = goal - start
        along = np.clip((motion.position - start) @ span / (span @ span), 0, 1)
        assert_allclose(motion.position, start + np.outer(along, span), atol=1e-3)
        assert_allclose(motion.position[-1], goal, atol=1e-12)


@pytest.mark.parametrize("name", ARMS)
def test_a_plan_that_starts_beside_the_reference_passes_no_limit(name):
    robot = load_robot(name)
    limits = robot.limits
    random = np.random.default_rng(1)
    for _ in range(25):
        start, goal = random_move(robot, random)
        state, end_s = trapezoid(start, goal, limits.velocity, 5.0)
        held = np.clip(start + random.uniform(-0.05, 0.05, len(start)), limits.lower, limits.upper)
        trajectory = followed(robot, sampled("totg", state, end_s), held)
        motion = trajectory.evenly(0.004)
        assert_allclose(motion.position[0], held, atol=1e-12)
        assert (np.abs(motion.velocity) <= limits.velocity + 1e-6).all()
        assert (motion.position >= limits.lower - 1e-9).all()
        assert (motion.position <= limits.upper + 1e-9).all()
        assert trajectory.end_s - NOW_S + LATENCY_S < 1.1 * end_s + 0.5


@pytest.mark.parametrize("last_s", [1e-9, 2e-6, 1e-4])
def test_a_very_short_last_segment_adds_no_acceleration(arm, last_s):
    goal = np.array([(0.5 + last_s / 2) ** 2 * 4.0, 0.0])
    state, end_s = trapezoid(np.zeros(2), goal, arm.limits.velocity, 4.0)
    assert end_s == pytest.approx(1 + last_s, abs=1e-12)
    motion = followed(arm, sampled("totg", state, end_s), np.zeros(2)).evenly(0.001)
    assert np.abs(motion.acceleration).max() < 4.2


def test_a_slow_way_back_after_a_fast_plan_keeps_its_time(arm):
    state, end_s = trapezoid(np.zeros(2), np.array([1.0, 0.0]), arm.limits.velocity, 4.0)
    fast = sampled("totg", state, end_s)
    rest = np.zeros((1, 2))
    points = Waypoints(
        np.append(fast.time, end_s + 0.4),
        np.vstack([fast.position, [0.99, 0.0]]),
        np.vstack([fast.velocity, rest]),
        np.vstack([fast.acceleration, rest]),
    )
    assert followed(arm, points, np.zeros(2)).end_s > NOW_S + end_s + 0.4


def test_a_single_point_is_reached_within_moveits_margin(arm):
    point = Waypoints(np.zeros(1), np.array([[0.04, 0.0]]), np.zeros((1, 2)), np.zeros((1, 2)))
    trajectory = followed(arm, point, np.zeros(2))
    assert trajectory.end_s - NOW_S + LATENCY_S < 0.5
    assert_allclose(trajectory.knots.position[-1], [0.04, 0.0], atol=1e-12)


@pytest.mark.parametrize(
    ("share", "goal", "cause"), [(1.03, 2.5, "velocity"), (0.5, 3.5, "position")]
)
def test_a_plan_that_passes_a_limit_is_refused(arm, share, goal, cause):
    state, end_s = trapezoid(np.zeros(2), np.array([0.0, goal]), share * arm.limits.velocity, 9.0)
    with pytest.raises(InputError, match=f"elbow would pass its {cause} limit"):
        followed(arm, sampled("totg", state, end_s), np.zeros(2))


def test_a_plan_that_starts_smoothly_is_followed_as_it_is(arm):
    move = Trajectory.through(np.array([0.0, 2.0]), np.array([[0.0, 0.0], [1.0, -0.5]]))
    points = Waypoints(*vars(move.evenly(0.1)).values())
    time = np.linspace(0, 2.5, 200)
    position = followed(arm, points, np.zeros(2)).sample(NOW_S + time).position
    assert_allclose(position, move.sample(time).position, atol=1e-6)


@pytest.mark.parametrize("since_s", [0.3, 1.0, 3.0])
@pytest.mark.parametrize("duration_s", [0.15, 2.0])
def test_a_joint_that_a_goal_leaves_out_brakes_and_holds(arm, since_s, duration_s):
    times = NOW_S - since_s + np.array([0.0, 2.0])
    before = Trajectory.through(times, np.array([[0.0, 0.4], [2.5, 0.4]]))
    points = widened(Waypoints(np.array([duration_s]), np.array([[0.45]])), ["elbow"], arm)
    trajectory = spliced(before, NOW_S - 0.05, NOW_S, points, arm, 0.05)
    motion = trajectory.sample(NOW_S + np.arange(-0.04, 3, 0.001))
    now = before.sample(np.array([NOW_S]))
    assert motion.velocity[:, 0].min() > -1e-6
    assert np.abs(np.diff(motion.velocity[:, 0])).max() / 0.001 <= 10.0
    assert 0 <= motion.position[-1, 0] - now.position[0, 0] < 0.6
    alone = Trajectory.through(NOW_S + np.array([0, duration_s]), np.array([[0.4], [0.45]]))
    assert_allclose(motion.position[:, 1:], alone.sample(motion.time).position, atol=1e-6)
