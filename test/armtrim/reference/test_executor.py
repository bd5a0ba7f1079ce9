"""Goals from start to result, with an arm that follows the windows but for a set error."""

from concurrent.futures import Future

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim.reference.executor import TrajectoryExecutor, TrajectoryRequest
from armtrim.reference.generator import WindowRequest
from armtrim.reference.goals import ResultCode, default_tolerances
from armtrim.reference.waypoints import Waypoints


def tolerances_of(robot, **stated):
    return default_tolerances(robot, 0.0, 0.05, 0.05, 2.0).overridden(robot, **stated)


class Sender:
    def __init__(self, bench):
        self.cancelled, self.start_s, self.outcome, self.progress = False, None, None, []
        self._bench = bench

    def started(self, time):
        self.start_s = time

    def progressed(self, progress):
        self.progress.append(progress)

    def ended(self, outcome):
        assert self.outcome is None
        self.outcome, self.end_s = outcome, self._bench.time


class Bench:
    """The controller, the arm, the clock and the worker."""

    def __init__(self, robot):
        self.robot, self.error, self.work = robot, np.zeros((2, 2)), []
        self.window_requests = self.states = self.following = True
        self.executor = TrajectoryExecutor(robot, self, lambda: self.time, timeout_s=1.0)
        self._cycle, self._issued = 1000, {}
        self._request_windows(np.zeros(2))
        self.run(0.05)

    @property
    def time(self):
        return self._cycle / 100

    @property
    def state(self):
        return self._issued[self._cycle]

    def submit(self, work):
        self.work.append((work, future := Future()))
        return future

    def finish_work(self):
        work, future = self.work.pop(0)
        future.set_result(work())

    def send(self, request):
        self.executor.submit(sender := Sender(self), request)
        self.executor.poll()
        return sender

    def goal(self, position=(2.0, -1.0), stamp=0.0, **tolerances):
        points = Waypoints(np.array([2.0]), np.array([position]))
        return self.send(TrajectoryRequest(points, stamp, tolerances_of(self.robot, **tolerances)))

    def run(self, duration_s):
        for _ in range(round(duration_s * 100)):
            self._cycle += 1
            if self.window_requests and self._cycle % 5 == 0:
                self._request_windows(None if self.following else self.state[0])
            if self.states and self._cycle in self._issued:
                self.executor.observe(self.time, *(self.state - self.error))
            self.executor.poll()

    def _request_windows(self, rest_at):
        for window in self.executor.answer(WindowRequest(self.time, rest_at)):
            for row in range(0, 25, 5):
                state = np.array([window.position[row], window.velocity[row]])
                self._issued[round(window.time[row] * 100)] = state


@pytest.fixture
def bench(arm):
    return Bench(arm)


@pytest.mark.parametrize("scale", [1.0, 0.25])
def test_a_goal_succeeds_when_the_scaled_reference_ends(bench, scale):
    bench.executor.reference.scale_speed(scale)
    bench.error[0] = [0.004, 0.0]
    goal = bench.goal(path=[("shoulder", 0.005, 0.1)], time_s=0.1)
    bench.run(9.0)
    assert goal.outcome.code is ResultCode.SUCCESSFUL
    assert goal.end_s - goal.start_s == pytest.approx(2.0 / scale)
    for progress in goal.progress:
        assert progress.elapsed_s == pytest.approx(max(progress.time - goal.start_s, 0) * scale)
        assert_allclose(progress.error, bench.error, atol=1e-9)
    assert not bench.executor.has_goal


@pytest.mark.parametrize(("row", "quantity"), [(0, "position"), (1, "velocity")])
def test_leaving_the_path_aborts_and_brakes(bench, row, quantity):
    goal = bench.goal(path=[("elbow", 0.02, 0.02)])
    bench.error[row] = [0.2, 0.0]  # the shoulder has no tolerance
    bench.run(0.65)
    bench.error[row] = [0.0, -0.03]
    bench.run(3.0)
    assert goal.outcome.code is ResultCode.PATH_TOLERANCE_VIOLATED
    assert f"the {quantity} of elbow is off by 0.03 (at most 0.02)" in goal.outcome.text
    assert 0.2 < bench.state[0, 0] < 1.0


@pytest.mark.parametrize(
    ("error", "tolerances", "code", "late_s"),
    [
        (0.1, {}, ResultCode.GOAL_TOLERANCE_VIOLATED, 2.0),
        (0.1, {"goal": [("elbow", -1, 0)]}, ResultCode.SUCCESSFUL, 0.0),
        (
            0.01,
            {"goal": [("elbow", 0.005, 0)], "time_s": 0.3},
            ResultCode.GOAL_TOLERANCE_VIOLATED,
            0.3,
        ),
        (0.1, {"time_s": -1}, ResultCode.SUCCESSFUL, 2.81),
    ],
)
def test_the_arm_has_the_goal_time_in_which_to_settle(bench, error, tolerances, code, late_s):
    bench.error[0, 1] = error
    goal = bench.goal(**tolerances)
    bench.run(5.0)
    bench.error[0, 1] = 0.0
    bench.run(0.1)
    assert goal.outcome.code is code
    assert goal.end_s - goal.start_s - 2.0 == pytest.approx(late_s, abs=0.011)


def test_a_velocity_that_is_not_measured_is_not_checked(bench):
    bench.error[1] = np.nan
    goal = bench.goal(path=[("elbow", 0, 0.01)])
    bench.run(3.0)
    assert goal.outcome.code is ResultCode.SUCCESSFUL


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        (("elbwo", 0, 0), "names 'elbwo'; did you mean 'elbow'"),
        (("elbow", -0.5, 0), "position of elbow is -0.5"),
        (("elbow", 0, np.nan), "velocity of elbow is nan"),
    ],
)
def test_a_bad_tolerance_is_named(arm, stated, cause):
    with pytest.raises(InputError, match=cause):
        tolerances_of(arm, goal=[stated])


def test_a_goal_overrides_only_the_defaults_that_it_states(arm):
    defaults = default_tolerances(arm, [0.1, 0], 0.02, 0, 0)
    stated = defaults.overridden(arm, path=[("elbow", 0.3, 0)], goal=[("shoulder", -1, 0.2)])
    assert defaults.path.tolist() == [[0.1, np.inf], [np.inf, np.inf]]
    assert stated.path.tolist() == [[0.1, 0.3], [np.inf, np.inf]]
    assert stated.goal.tolist() == [[np.inf, 0.02], [0.2, np.inf]]
    assert stated.goal_time_s == np.inf


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((-0.1, 0, 0, 0), "path_tolerance should be positive"),
        ((0, [0.1, np.nan], 0, 0), "goal_tolerance should be positive"),
        ((0, 0, [0.1] * 3, 0), "stopped_velocity_tolerance should be a number, or a list of 2"),
        ((True, 0, 0, 0), "path_tolerance should be a number"),
        ((0, 0, 0, "soon"), "goal_time_tolerance should be a number, not 'soon'"),
    ],
)
def test_a_bad_default_tolerance_is_named(arm, values, cause):
    with pytest.raises(InputError, match=cause):
        default_tolerances(arm, *values)


def test_a_cancel_is_reported_once_the_reference_rests(bench):
    goal = bench.goal()
    bench.run(1.0)
    goal.cancelled = True
    while goal.outcome is None:
        assert bench.state[1].any()
        bench.run(0.01)
    assert goal.outcome.cancelled
    rest = bench.state
    bench.run(2.0)
    assert_allclose(bench.state, [rest[0], [0, 0]], atol=1e-9)
    assert rest[0, 0] < 1.7


def test_only_a_good_request_preempts_a_goal(bench):
    first = bench.goal()
    bench.run(0.5)
    assert bench.goal((0.0, 3.5)).outcome.code is ResultCode.INVALID_GOAL
    assert bench.goal(stamp=7.0).outcome.code is ResultCode.OLD_HEADER_TIMESTAMP
    assert first.outcome is None
    second = bench.goal((0.5, 0.5))
    assert first.outcome.text == "pre-empted by another goal"
    bench.send(TrajectoryRequest(Waypoints(np.array([2.0]), np.array([[0.1, 0.1]]))))
    assert second.outcome.text == "pre-empted by a trajectory on the topic"
    third = bench.goal()
    bench.send(TrajectoryRequest(None))
    assert (third.outcome.code, third.outcome.text) == (
        ResultCode.INVALID_GOAL,
        "pre-empted by a stop",
    )


@pytest.mark.parametrize(
    ("lost", "cause", "refusal"),
    [
        ("following", "stopped following", "not enabled"),
        ("window_requests", "requests stopped coming", "requests stopped coming"),
        ("states", "joint states stopped coming", None),
    ],
)
def test_a_goal_is_aborted_when_it_cannot_be_followed(bench, lost, cause, refusal):
    goal = bench.goal()
    bench.run(0.1)
    setattr(bench, lost, False)
    bench.run(1.1)
    assert goal.outcome.code is ResultCode.PATH_TOLERANCE_VIOLATED
    assert cause in goal.outcome.text
    if refusal:
        assert refusal in bench.goal().outcome.text
    setattr(bench, lost, True)
    bench.run(3.0)
    assert bench.state[0, 0] < 1.9


def long_request(robot):
    time = np.linspace(0, 2, 500)
    points = Waypoints(time, np.outer(1 - np.cos(np.pi * time / 2), [0.5, 0.1]))
    return TrajectoryRequest(points, 0.0, tolerances_of(robot))


@pytest.mark.parametrize(("moving", "attempts"), [(False, 1), (True, 2)])
def test_a_late_plan_starts_late_from_rest_and_is_made_again_in_motion(bench, moving, attempts):
    if moving:
        bench.goal((0.02, 0.0))
    goal = bench.send(long_request(bench.robot))
    for _ in range(attempts):
        assert goal.start_s is None
        bench.run(0.15)
        bench.finish_work()
        bench.run(0.01)
    assert goal.start_s > bench.time + 0.1
    bench.run(3.0)
    assert goal.outcome.code is ResultCode.SUCCESSFUL
    assert goal.end_s - goal.start_s == pytest.approx(2.0)


def test_a_stop_does_not_wait_for_a_plan(bench):
    goal = bench.send(long_request(bench.robot))
    assert bench.send(TrajectoryRequest(None)).start_s is not None
    bench.finish_work()
    bench.run(1.0)
    assert goal.outcome.text == "a stop came after it"
    assert not bench.state.any()


def test_closing_aborts_brakes_and_refuses(bench):
    goal = bench.goal()
    bench.run(1.0)
    bench.executor.close()
    assert "exiting" in goal.outcome.text
    assert "exiting" in bench.goal().outcome.text
    while not bench.executor.resting:
        bench.run(0.01)
    assert not bench.state[1].any()
    assert 1.0 < bench.state[0, 0] < 1.7
