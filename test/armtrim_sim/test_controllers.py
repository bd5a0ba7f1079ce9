"""The imitations of ros2_control's controllers keep their faults."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.control.streaming import ShortTrajectory
from armtrim.robot.profile import Gains
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.controllers import ForwardController, SimControllerManager, TrajectoryController

ZERO, GAINS = np.zeros(2), Gains(kp=(100, 100), kd=(0, 0), ki=(0, 0))


def trajectory(times, final_velocity=0.0, effort=5.0):
    return ShortTrajectory(
        np.array(times),
        np.full((2, 2), 0.1),
        np.c_[[0, final_velocity], [0, 0]],
        np.full((2, 2), effort),
    )


def test_a_forward_controller_starts_at_zero_torque_and_never_times_out(arm):
    controller = ForwardController(arm, "effort")
    controller.receive(np.ones(2), 0.0)
    assert_allclose(controller.update(1e6, 0.002, ZERO, ZERO), 1.0)
    controller.activate(np.ones(2))
    assert_allclose(controller.update(1e6, 0.002, ZERO, ZERO), 0.0)


@pytest.mark.parametrize(("first_s", "torque"), [(0.98, 19.0), (1.018, 15.8)])
def test_a_first_point_in_the_future_is_reached_from_the_last_feedforward(arm, first_s, torque):
    """That runs from 5 to 9 in the 20 ms after the last update, and is read 2 ms ahead."""
    controller = TrajectoryController(arm, "effort", GAINS)
    controller.receive(trajectory([-0.02, 0.1]), 0.0)
    assert_allclose(controller.update(0.998, 0.002, ZERO, ZERO), 15.0)  # the last effort stays on
    controller.receive(trajectory([first_s, 1.1], effort=9.0), 1.0)
    assert_allclose(controller.update(1.0, 0.002, ZERO, ZERO), torque)


@pytest.mark.parametrize(
    ("interface", "sent", "cause"),
    [
        ("position", trajectory([0, 2]), "holds effort"),
        ("effort", trajectory([0, 2], final_velocity=1e-9), "not zero"),
        ("effort", trajectory([0, 0.5]), "ends in the past"),
    ],
)
def test_what_the_trajectory_controller_rejects(arm, interface, sent, cause):
    with pytest.raises(InputError, match=cause):
        TrajectoryController(arm, interface, GAINS).receive(sent, 1.0)


def line(times, positions):
    """Return a trajectory through two rows of positions, with no velocity at either."""
    positions = np.array(positions, dtype=float)
    return ShortTrajectory(np.array(times), positions, np.zeros_like(positions), None)


def test_a_continuous_joint_is_unwrapped_before_the_first_point_but_not_between_points():
    robot = load_robot("gen3")
    near_pi = np.full(7, 3.1) * robot.limits.continuous
    controller = TrajectoryController(robot, "position", robot.drive.gains)
    controller.receive(line([0.0, 1.0], [near_pi, -near_pi]), 0.0)
    assert_allclose(controller.update(0.499, 0.001, near_pi, near_pi), 0.0, atol=1e-9)

    controller.activate(near_pi)
    controller.receive(line([1.0, 2.0], [-near_pi, -near_pi]), 0.0)
    assert_allclose(controller.update(0.499, 0.001, near_pi, near_pi)[0], -np.pi)


def test_a_scaled_controller_slows_its_clock_and_restarts_it_at_each_message(arm):
    controller = TrajectoryController(arm, "position", GAINS)
    controller.speed_scaling = 0.5
    times = np.array([0.0, 1.0, 2.0])
    velocities = np.c_[[1.0, 1.0, 0.0], [1.0, 1.0, 0.0]]
    ramp = ShortTrajectory(times, np.c_[times, times], velocities, None)
    commands = []
    for cycle in range(30):
        if cycle % 10 == 0:
            controller.receive(ramp, 0.002 * cycle)
        commands.append(controller.update(0.002 * cycle, 0.002, ZERO, ZERO)[0])
    assert_allclose(np.diff(commands)[:20] / 0.002, 2 * ([0.5] * 9 + [5.5]))


class Bench:
    """A built-in arm under its stock controller alone."""

    def __init__(self, name):
        self.robot = load_robot(name)
        self.arm = SimulatedArms(self.robot)
        self.manager = SimControllerManager(self.robot, self.arm)
        self.time = 0.0

    def move_first_joint(self, to_rad, duration_s):
        start = self.manager.ours.commanded.position
        goal = np.append(to_rad, start[1:])
        times = [self.time, self.time + duration_s]
        self.manager.ours.receive(line(times, [start, goal]), self.time)

    def run(self, duration_s):
        """Return the first joint's true position afterwards."""
        for _ in range(round(duration_s / self.arm.period_s)):
            self.manager.advance(self.time)
            self.time += self.arm.period_s
        return self.arm.true_position[0, 0]


@pytest.mark.parametrize(("lead_rad", "executed_rad"), [(0.03, 0.03), (0.05, 0.0)])
def test_a_paused_ur_stands_and_then_executes_only_a_small_step(lead_rad, executed_rad):
    bench = Bench("ur5e")
    bench.manager.fault = "pause"
    bench.move_first_joint(lead_rad, 0.1)
    assert abs(bench.run(0.3)) < 1e-3
    assert bench.manager.running
    assert bench.manager.speed_scaling == 0
    bench.manager.fault = ""
    assert bench.run(0.4) == pytest.approx(executed_rad, abs=1e-3)
    assert bench.manager.speed_scaling == 1


def test_a_ur_whose_program_stops_brakes_and_forgets_its_trajectory_at_play():
    bench = Bench("ur5e")
    bench.move_first_joint(0.5, 0.8)
    at_stop = bench.run(0.4)
    bench.manager.fault = "program_stop"
    at_rest = bench.run(0.5)
    assert 0.05 < at_rest - at_stop < 0.2
    assert not bench.manager.running
    with pytest.raises(InputError, match="program is stopped"):
        bench.manager.switch([], ["joint_trajectory_controller"])
    bench.manager.fault = ""
    assert bench.run(0.2) == pytest.approx(at_rest, abs=1e-3)


def test_a_blocked_joint_stands_until_it_is_freed():
    bench = Bench("open_manipulator_x")
    bench.manager.fault = "blocked"
    bench.move_first_joint(0.1, 0.1)
    assert abs(bench.run(0.3)) < 0.005
    bench.manager.fault = ""
    assert bench.run(0.3) > 0.08


def test_a_feetech_servo_that_moves_backward_reads_over_50_rad_s():
    bench = Bench("so101")
    bench.move_first_joint(-0.5, 0.8)
    bench.run(0.5)
    speed = -bench.arm.velocity[0, 0]
    assert speed > 0.5
    assert bench.manager.read().velocity[0] == pytest.approx(16 * np.pi + speed)


def test_a_feetech_servo_answers_a_step_at_its_drivers_acceleration():
    bench = Bench("so101")
    bench.run(0.1)
    bench.move_first_joint(1.0, 0.01)
    lag_s = 0.015 + 0.002 + 0.8 / 13  # the delay, the drive's lag, and damping over stiffness
    assert bench.run(0.3) == pytest.approx(7.67 * (0.3 - lag_s) ** 2 / 2, rel=0.1)
    assert bench.run(1.0) == pytest.approx(1.0, abs=0.02)


@pytest.mark.parametrize(
    "stock", ["scaled_joint_trajectory_controller", "joint_trajectory_controller"]
)
def test_the_stock_controller_answers_to_each_name_in_the_profile(stock):
    robot = load_robot("ur5e_effort")
    manager = SimControllerManager(robot, SimulatedArms(robot), stock_first=True)
    manager.switch(["forward_effort_controller"], [stock])
    assert manager.active is manager.ours
