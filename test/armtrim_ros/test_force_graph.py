"""A force task through the real nodes, by topics and services alone."""

import numpy as np
import pytest
from std_srvs.srv import Trigger

from armtrim import ArmtrimError
from armtrim_ros import topics
from armtrim_ros.cdr import stamp_at
from armtrim_ros.graph import Settings
from graph_support import simulation_in_one_process
from support import ROOT, edit, read_topic


def test_the_graph_presses_lets_go_without_a_sender_and_holds_when_the_sensor_falls_silent(
    tmp_path,
):
    profile = tmp_path / "robot.yaml"
    profile.write_text((ROOT / "config/ur5e_reference.yaml").read_text())
    edit(profile, "../urdf", str(ROOT / "urdf"))
    edit(profile, "  tool: tool0", "  tool: tool0\n  approach_m_s: 0.025")
    settings = Settings(str(profile), "ur5e", surface=True, namespace="left")
    with simulation_in_one_process(settings, tmp_path) as running:
        client, heard = running.client, {}
        for topic in (topics.CONTACT, topics.WRENCH, topics.POSE):
            client.listen(topic, heard.setdefault(topic, []).append, lockstep=False)

        wrenches, poses = (
            client.node.create_publisher(topic.kind, topic.name, 1)
            for topic in (topics.TARGET_WRENCH, topics.TARGET_POSE)
        )

        def await_refusal(publisher, message):
            """It also shows that the next target will not have to wait for discovery."""
            cause = f"should be 'base_link', not '{message.header.frame_id}'"
            client.wait(publisher.get_subscription_count, "the controller")
            publisher.publish(message)
            client.wait(lambda: cause in client.status("controller")["force_target_refused"], cause)

        def start():
            return client.call(Trigger, "armtrim/force/start")

        client.wait(lambda: not start().message.startswith("nothing publishes"), "the sensor")
        assert start().message == "the arm is not enabled"
        running.run_until(10.4)
        assert start().message.startswith(("zeroing", "a force task is already"))
        down = np.array([0, 0, -10.0, 0, 0, 0])
        client.wait(lambda: "force" in client.status("controller"), "the controller's status")
        await_refusal(wrenches, topics.write_wrench(stamp_at(0), "tool0", -down))
        await_refusal(poses, topics.write_pose(stamp_at(0), "flange", np.zeros(3), np.eye(4)[3]))

        def press_until(*times):
            for time in times:
                wrenches.publish(topics.write_wrench(stamp_at(0), "base_link", down))
                running.run_until(time)

        press_until(10.6, 10.8)
        position, orientation = map(np.array, topics.read_pose(heard[topics.POSE][0]))
        target = position + np.array([0.01, 0, 0])
        poses.publish(topics.write_pose(stamp_at(0), "base_link", target, orientation))
        press_until(11.0, 11.2, 11.4, 11.6, 11.8, 12.0)
        true, told = (
            np.mean([message.wrench.force.z for message in heard[topic][-count:]])
            for topic, count in ((topics.CONTACT, 100), (topics.WRENCH, 20))
        )
        assert true == pytest.approx(-10, abs=1.5)
        assert told == pytest.approx(true, abs=1)
        assert heard[topics.POSE][-1].pose.position.x == pytest.approx(target[0], abs=1e-3)
        running.run_until(14.4)
        client.wait(lambda: client.status("controller")["force"] == "off", "the task's end")
        assert "no target force came" in client.status("controller")["force_target_expired"]
        assert abs(heard[topics.CONTACT][-1].wrench.force.z) < 2
        assert start().success
        running.run_until(14.8)
        with pytest.raises(ArmtrimError, match="did you mean 'no_wrench'"):
            client.set("sim", "fault", "no_wrnch")
        with pytest.raises(ArmtrimError, match="authority should be 1 or 6 numbers"):
            client.set("controller", "authority", 1.5)
        client.set("sim", "fault", "no_wrench")
        with pytest.raises(
            ArmtrimError, match="holding after a fault: the sensor's wrench stopped"
        ):
            running.run_until(20.0)
    time, mode = read_topic(tmp_path / "bag", "/left/armtrim/command", "header.frame_id")
    assert set(mode[(time > 10.41) & (time < 12.0)]) == {"complying"}  # which no learner takes
    assert time[mode == "holding"][0] < 14.87
