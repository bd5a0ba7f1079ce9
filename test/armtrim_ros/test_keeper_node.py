"""The keeper beside a live arm, with the test as the driver, the controller and the trainer."""

from dataclasses import replace

import numpy as np
import pytest
import rclpy
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from armtrim.model.version import encode, nominal_version
from armtrim.registry.bundle import Manifest, checksum
from armtrim.registry.store import ModelStore
from armtrim_ros import topics
from armtrim_ros.cdr import stamp_at
from armtrim_ros.client import Client
from armtrim_ros.network import spare_domain
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.keeper import KeeperNode
from armtrim_ros.nodes.model_topic import VersionFeed, write_bundle
from armtrim_ros.processes import ProcessGroup


class Graph:
    def __init__(self, first):
        self.keeper, self.node = KeeperNode(), ArmNode("policy")
        self.client, self.time, self.taken = Client(self.node, ProcessGroup([])), 100.0, []
        self.client.executor.add_node(self.keeper)
        VersionFeed(self.node, first, lambda _, version: self.taken.append(version.made_by))
        self.estimator = ArmNode("estimator")
        self.estimator.listen(topics.MODEL, print)
        self.beats = self.node.publisher(topics.HEARTBEAT)
        used = (topics.STATES, topics.REFERENCE, topics.CANDIDATE, topics.MODEL)
        self.states, self.targets, self.candidates, self.models = map(self.node.publisher, used)

    def move(self, duration_s, error_rad):
        write, one = self.node.joints.write, np.ones(2)
        self.client.wait(self.targets.get_subscription_count, "the keeper to listen")
        for _ in range(round(duration_s / 2)):
            for _ in range(25):
                self.time += 0.08
                stamp = stamp_at(self.time)
                self.states.publish(write(stamp, position=error_rad * one, velocity=one))
                self.targets.publish(write(stamp, "following", position=0 * one, velocity=one))
            self.client.wait(lambda: self.keeper.time > self.time - 0.01, "the keeper to read")

    def propose(self, files, base, mode="live"):
        self.candidates.publish(
            write_bundle(Manifest(effective_s=self.time, base=base, mode=mode), files)
        )

    def await_status(self, text):
        self.client.wait(lambda: text in self.client.status("keeper").get("message", ""), text)


@pytest.fixture
def first(arm):
    return replace(nominal_version(arm), arm="recorded", made_by="first")


@pytest.fixture
def graph(arm, first, tmp_path):
    ModelStore(tmp_path).add(first)
    values = {"robot": arm.source, "model": tmp_path, "mode": "live", "promotion": "automatic"}
    words = ["--ros-args", *(word for k, v in values.items() for word in ("-p", f"{k}:={v}"))]
    with spare_domain() as domain:
        rclpy.init(args=words, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        try:
            yield (graph := Graph(first))
            graph.client.close()
            graph.node.destroy_node()
            graph.keeper.destroy_node()
        finally:
            rclpy.shutdown()


def test_a_promotion_that_tracks_worse_is_undone_and_not_repeated(graph, first, tmp_path):
    base, files = checksum(encode(first)), encode(replace(first, made_by="second"))
    graph.propose({}, base)
    graph.move(8, 0.001)
    graph.propose(encode(replace(first, arm="simulated")), base)
    graph.await_status("learned on a simulated arm")
    graph.propose(files, base, mode="shadow")
    graph.await_status("with mode:=live")
    graph.propose(files, base)
    graph.client.wait(lambda: "second" in graph.taken, "the promotion")
    assert ModelStore(tmp_path).index().active == 2
    graph.move(4, 0.01)
    graph.client.wait(lambda: graph.taken[-1] == "first", "the rollback")
    index = ModelStore(tmp_path).index()
    assert (index.active, index.events[-1].action) == (1, "rolled back")
    assert "rose from at most 1.00 mrad to over 2.5 times" in index.events[-1].reason
    graph.move(8, 0.001)
    graph.propose(files, base)
    graph.await_status("candidate 3 waits for armtrim/promote")
    assert graph.taken[-1] == "first"


def test_a_promotion_before_any_motion_says_so_and_is_undone_by_a_fault(graph, first, tmp_path):
    ModelStore(tmp_path).add(replace(first, made_by="second"))
    graph.await_status("version 2 was made active")
    assert "only a fault will roll it back" in graph.client.call(Trigger, "armtrim/promote").message
    graph.client.wait(graph.beats.get_subscription_count, "the keeper to listen")
    for label in ("following", "faulted:following_error:elbow is 0.310 off its reference"):
        graph.beats.publish(graph.node.joints.write(stamp_at(1.0), label))
    graph.await_status("rolled back to 1 (elbow is 0.310 off")
    assert ModelStore(tmp_path).index().active == 1
    graph.estimator.destroy_node()
    graph.client.wait(graph.keeper.missing_node, "the estimator to go")
    assert "estimator node is not running" in graph.client.call(Trigger, "armtrim/promote").message


def test_a_version_that_bypasses_the_keeper_is_validated_too(graph, first, capfd):
    graph.client.wait(lambda: graph.taken, "the keeper's version")
    simulated = replace(first, arm="simulated", made_by="simulated")
    graph.models.publish(write_bundle(Manifest(effective_s=0), encode(simulated)))
    graph.client.wait(lambda: "cannot drive hardware" in capfd.readouterr().err, "a refusal")
    assert graph.taken == ["first"]


def test_a_refusal_on_a_shipped_model_names_no_scratch_folder():
    words = ["--ros-args", "-p", "robot:=ur5e_reference", "-p", "model:=ur5e"]
    with spare_domain() as domain:
        rclpy.init(args=words, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        try:
            keeper = KeeperNode()
            client = Client(keeper, ProcessGroup([]))
            answer = client.call(Trigger, "armtrim/rollback")
            client.close()
            keeper.destroy_node()
        finally:
            rclpy.shutdown()
    assert answer.message == "this run's unsaved copy of the model: no version was active before 1"
