"""The order of a switch, with a stand-in for the controller manager and for the clock."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from rclpy.task import Future

from armtrim import load_robot
from armtrim.control.supervisor import Event
from armtrim_ros.cdr import NameOrder
from armtrim_ros.nodes import controller_switch
from armtrim_ros.nodes.controller_switch import HeldArm, SwitchResult

HELD = HeldArm(1.0, np.zeros(6), np.ones(6))


class Bench:
    """`events` has each request to the manager, and "sent" for each repeated message."""

    def __init__(self, monkeypatch, name="ur5e_effort"):
        self.results = []
        self.lister = Mock(service_is_ready=lambda: False)
        monkeypatch.setattr(controller_switch, "wall", self)
        monkeypatch.setattr(controller_switch, "list_client", lambda _: self.lister)
        self.now, self.events, self.answer = 0.0, [], Future()
        robot = load_robot(name)
        node = Mock(robot=robot, drive=robot.drive, joints=NameOrder(robot.joints))
        node.executor = None
        node.publisher().publish = lambda _: self.events.append("sent")
        timer, client = node.every(), node.create_client()
        timer.cancel = lambda: timer.configure_mock(is_canceled=lambda: True)
        timer.reset = lambda: timer.configure_mock(is_canceled=lambda: False)
        client.srv_type.Request = lambda: SimpleNamespace(STRICT=2)
        client.call_async = lambda request: self.events.append(request) or self.answer
        self.client, self.timer = client, timer
        self.switch = controller_switch.ControllerSwitch(node)
        self.tick = node.every.call_args.args[1]

    def manage(self, **states):
        """From now on the manager lists these controllers, and switches when it is asked to."""
        self.states = states

        def answer(result):
            future = Future()
            future.set_result(result)
            return future

        def list_controllers(_):
            listed = [SimpleNamespace(name=name, state=state) for name, state in states.items()]
            return answer(SimpleNamespace(controller=listed))

        def switch(request):
            (start,), (stop,) = request.activate_controllers, request.deactivate_controllers
            ok = (states.get(start), states.get(stop)) == ("inactive", "active")
            if ok:
                states.update({start: "active", stop: "inactive"})
            return answer(SimpleNamespace(ok=ok))

        self.lister.configure_mock(call_async=list_controllers, service_is_ready=lambda: True)
        self.client.call_async = switch

    def acquire(self, resend=None):
        self.switch.acquire(resend or self.resend, self.results.append)

    def release(self, held):
        self.switch.release(lambda: held, self.results.append)

    def settle(self):
        """Run a switch to its end, and return the controllers that are then active."""
        while not self.timer.is_canceled():
            self.tick()
            self.sleep(0.01)
        return [name for name, state in self.states.items() if state == "active"]

    def monotonic(self):
        return self.now

    def sleep(self, duration_s):
        self.now += duration_s

    def resend(self):
        self.events.append("sent")
        return True


@pytest.fixture
def bench(monkeypatch):
    return Bench(monkeypatch)


@pytest.mark.parametrize("taking", [True, False])
def test_messages_follow_the_request_without_a_break_for_several_cycles(bench, taking):
    if taking:
        bench.acquire()
    else:
        bench.release(HELD)
    bench.tick()
    _, request, *after = bench.events
    assert set(after) == {"sent"}
    assert bench.now > 5 * 0.002
    assert len(after) / bench.now > 4 * 500
    # Stopped inside the loop, a trajectory controller would have its zero torque written.
    assert request.activate_asap is not taking


def test_the_arm_is_not_taken_before_there_is_a_command_for_it(bench):
    bench.acquire(lambda: False)
    bench.tick()
    assert not bench.results
    bench.sleep(controller_switch.ANSWER_WITHIN_S + 0.1)
    bench.tick()
    assert not bench.events
    assert bench.results == [SwitchResult(Event.RELEASED, "no joint state came to answer")]


def test_an_arm_that_cannot_be_seen_is_handed_back_at_once(bench):
    bench.release(None)
    bench.tick()
    assert [event.deactivate_controllers for event in bench.events] == [
        ["forward_effort_controller"]
    ]
    bench.answer.set_result(SimpleNamespace(ok=True))
    bench.tick()
    bench.sleep(0.1)
    bench.tick()
    assert bench.results == [SwitchResult(Event.RELEASED)]


SCALED, PLAIN = "scaled_joint_trajectory_controller", "joint_trajectory_controller"
FORWARD = "forward_effort_controller"


@pytest.mark.parametrize(
    ("robot", "ours", "states"),
    [
        ("ur5e", PLAIN, {SCALED: "active", PLAIN: "inactive"}),
        ("ur5e", PLAIN, {SCALED: "inactive", PLAIN: "active"}),
        ("ur5e", PLAIN, {PLAIN: "active"}),
        ("ur5e_effort", FORWARD, {SCALED: "active", PLAIN: "inactive", FORWARD: "inactive"}),
        ("ur5e_effort", FORWARD, {SCALED: "inactive", PLAIN: "active", FORWARD: "inactive"}),
        ("ur5e_effort", FORWARD, {PLAIN: "active", FORWARD: "inactive"}),
    ],
)
def test_each_ur_release_gets_back_the_controller_that_it_had(monkeypatch, robot, ours, states):
    bench = Bench(monkeypatch, robot)
    bench.manage(**states)
    before = bench.settle()
    bench.acquire()
    assert bench.settle() == [ours]
    bench.release(HELD)
    assert bench.settle() == before
    assert bench.results == [SwitchResult(Event.ACQUIRED), SwitchResult(Event.RELEASED)]


def test_a_guard_hands_back_to_the_stock_controller_that_this_release_has(bench):
    bench.manage(**{PLAIN: "inactive", FORWARD: "active"})
    bench.release(None)
    assert bench.settle() == [PLAIN]


@pytest.mark.parametrize("other", ["inactive", "active"])
def test_a_stream_is_refused_where_no_named_controller_has_the_arm(monkeypatch, other):
    bench = Bench(monkeypatch, "ur5e")
    bench.manage(**{SCALED: "inactive", PLAIN: "inactive", "freedrive_mode_controller": other})
    before = bench.settle()
    bench.acquire()
    assert bench.settle() == before
    (result,) = bench.results
    assert f"{PLAIN} is inactive" in result.error
    assert result.event is Event.RELEASED
