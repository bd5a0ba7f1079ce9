"""The graph as it runs beside a real arm. The test is the driver, and its arm is clamped."""

import contextlib
import os
import signal
import time

import numpy as np
from numpy.testing import assert_allclose
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger

from armtrim_ros.cdr import stamp_at
from armtrim_ros.client import connected
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from graph_support import in_one_process
from support import alive, edit, use_path

TOPIC = "/forward_effort_controller/commands"
HOLDING = -9.81 * np.array([1.6 * np.cos(0.5) + 0.3 * np.cos(0.3), 0.3 * np.cos(0.3)])


class Driver:
    """Its clock runs ten times slow, so that a busy computer misses no deadline."""

    def __init__(self, client, pids):
        self.client, self.pids, self.commands, self.time = client, pids, [], 1.7e9
        self.names = ["finger", "elbow", "shoulder"]
        self._states = client.node.create_publisher(JointState, "joint_states", 1)
        client.node.create_subscription(Float64MultiArray, TOPIC, self.commands.append, 1000)
        self._clocks = client.node.create_publisher(Clock, "/clock", 1)
        self.paused, self.publishes_clock, self.publishes_states = False, False, True
        client.node.create_timer(0.02, self._publish)

    def _publish(self):
        if self.paused:
            return
        self.time += 0.002
        if self.publishes_clock:
            self._clocks.publish(Clock(clock=stamp_at(self.time)))
        if not self.publishes_states:
            return
        state = JointState(name=self.names, position=[0.0, -0.2, 0.5], velocity=[0.0] * 3)
        state.header.stamp = stamp_at(self.time)
        self._states.publish(state)

    def await_status(self, text):
        self.client.wait(lambda: text in self.client.status("controller").get("message", ""), text)

    def run_for(self, duration_s):
        end = self.time + duration_s
        self.client.wait(lambda: self.time > end, "the driver")

    def call(self, service):
        return self.client.call(Trigger, f"armtrim/{service}")


@contextlib.contextmanager
def driving(profile, mode, together=True, timeout_s=5, **settings):
    edit(profile, "allow_effort: true", f"allow_effort: true, state_timeout_s: {timeout_s}")
    graph = processes(Settings(str(profile), mode=mode, faults_dir=str(profile.parent), **settings))
    graph = in_one_process(graph) if together else graph
    with (
        spare_domain() as domain,
        ProcessGroup(graph, simulation_environment(domain)) as nodes,
        connected(nodes, domain) as client,
    ):
        yield Driver(client, nodes.pids)


def test_in_shadow_no_command_publisher_exists(profile):
    with driving(profile, "shadow") as driver:
        driver.await_status("shadow")
        assert "shadow" in driver.call("enable").message
        assert driver.client.node.count_publishers("/armtrim/command") == 1
        assert driver.client.node.count_publishers(TOPIC) == 0


def test_a_position_arm_may_start_before_its_driver(profile):
    with driving(use_path(profile, "kind: position", ""), "live") as driver:
        driver.names = ["finger", "thumb", "palm"]
        driver.await_status("joint")
        driver.run_for(0.05)
        driver.names = ["finger", "elbow", "shoulder"]
        driver.await_status("waits for armtrim/enable")


def test_live_is_silent_until_enabled_and_then_always_holds_the_arm_up(profile):
    with driving(profile, "live", together=False) as driver:
        driver.names = ["finger", "elbow", "sholder"]
        driver.await_status("lacks 'shoulder'; did you mean 'sholder'?")
        assert not driver.call("enable").success
        driver.names = ["finger", "elbow", "shoulder"]
        driver.await_status("waits for armtrim/enable")
        driver.run_for(0.3)
        assert driver.commands == []

        driver.client.wait(lambda: driver.call("enable").success, "enable")
        driver.await_status("following")
        os.kill(driver.pids["dynamics"], signal.SIGKILL)
        driver.await_status("following without the model torque")
        os.kill(driver.pids["reference"], signal.SIGKILL)
        driver.await_status("holding after a fault: the reference stopped coming")
        assert not driver.call("enable").success
    assert len(driver.commands) > 50
    assert_allclose([c.data for c in driver.commands], [HOLDING] * len(driver.commands), atol=1e-6)
    assert not any(map(alive, driver.pids.values()))


def test_on_simulated_time_a_pause_is_no_fault_but_a_silent_driver_is(profile):
    with driving(profile, "live", timeout_s=0.2, use_sim_time=True) as driver:
        driver.await_status("/clock does not keep up")
        assert "/clock does not keep up" in driver.call("enable").message
        driver.publishes_clock = True
        driver.client.wait(lambda: driver.call("enable").success, "enable")

        driver.paused, resume_at = True, time.monotonic() + 1.5
        driver.client.forget(["controller"])
        driver.client.wait(lambda: time.monotonic() > resume_at, "the pause to end")
        driver.await_status("following")  # it goes on reporting while the clock stands still
        driver.paused = False
        driver.run_for(0.1)
        assert driver.client.status("controller")["message"] == "following"

        driver.publishes_states = False
        driver.await_status("after a fault: the joint states stopped coming")
