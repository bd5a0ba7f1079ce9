"""A bag through the real nodes, as replay.launch.py starts them."""

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from armtrim import ArmtrimError, InputError
from armtrim.logs.read import read_recording
from armtrim.replay.run import load_replay_inputs, replay
from armtrim_ros import topics
from armtrim_ros.cdr import seconds
from armtrim_ros.client import connected
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup

COMMANDS = "/forward_effort_controller/commands"
# The trim is on from 18 to 21 s. A gap of a minute comes at 22.2 s.
TIME = 19.6 + np.arange(280) / 100 + 60 * (np.arange(280) >= 260)
TARGET = 0.4 * np.cos(TIME[:, None] * [2, 3])


def write_bag(path):
    store, none = get_typestore(Stores.ROS2_JAZZY), np.empty(0)
    types, state = store.types, "sensor_msgs/msg/JointState"
    array = types["std_msgs/msg/Float64MultiArray"]
    torque = array(types["std_msgs/msg/MultiArrayLayout"]([], 0), np.array([99.0, 99.0]))
    kinds = {"/joint_states": state, "/armtrim/reference": state, COMMANDS: array.__msgtype__}
    with Writer(path, version=8) as writer:
        channels = [writer.add_connection(k, v, typestore=store) for k, v in kinds.items()]
        for time, q in zip(TIME, TARGET, strict=True):
            stamp = types["builtin_interfaces/msg/Time"](*divmod(round(time * 1e9), 10**9))
            header, names = types["std_msgs/msg/Header"](stamp, ""), ["shoulder", "elbow"]
            states = [types[state](header, names, p, none, none) for p in (0.99 * q, q)]
            for channel, message in zip(channels, [*states, torque], strict=True):
                content = store.serialize_cdr(message, channel.msgtype)
                writer.write(channel, round(time * 1e9), content)
    return path


@pytest.fixture(scope="module")
def played(arm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("played")
    bag, heard, shares, seen = write_bag(folder / "bag"), [], [], set()
    files = {"bag": str(bag), "out": str(folder / "out.csv")}
    settings = Settings(
        str(arm.source), mode="live", replay=True, composed=True, alternate_s=3.0, **files
    )
    with (
        spare_domain() as domain,
        ProcessGroup(processes(settings), simulation_environment(domain)) as nodes,
        connected(nodes, domain) as client,
    ):

        def watch():
            seen.update(
                k for k in (COMMANDS, "/armtrim/command") if client.node.count_publishers(k)
            )

        client.listen(topics.hardware_command(arm), heard.append, lockstep=False)
        client.listen(topics.AUTHORITY, shares.append, lockstep=True)
        with pytest.raises(ArmtrimError, match="player node exited with status 0"):
            client.wait(watch, "the end of the bag")
    commands = read_recording(folder / "out.csv").signals["command"]
    offline = replay(*load_replay_inputs(arm.source, None, bag)).signals["command"]
    return commands, offline, shares, (heard, seen)


def trim_of(arm):
    """The torque that the target's motion takes beyond gravity."""
    model = pin.buildModelFromUrdf(str(arm.source.with_suffix(".urdf")))
    rates, data = np.array([2, 3]), model.createData()
    rows = zip(TARGET, -0.4 * rates * np.sin(TIME[:, None] * rates), strict=True)
    return [
        pin.rnea(model, data, q, v, -(rates**2) * q) - pin.rnea(model, data, q, 0 * v, 0 * v)
        for q, v in rows
    ]


def test_nothing_is_published_on_the_command_topic_even_if_live_is_asked_for(played):
    assert played[-1] == ([], {"/armtrim/command"})


def test_the_nodes_give_the_commands_of_the_offline_replay(played, arm):
    commands, offline, _, _ = played
    assert_allclose(commands[TIME < 21], offline[TIME < 21], atol=1e-4)
    # After the gap the feedback starts afresh, and the trim is still off.
    # The row is clear of the segment's ends, where accelerations cannot be recovered from a log.
    assert_allclose(commands[270], offline[270] - trim_of(arm)[270], atol=0.05)


def test_the_trim_fades_out_when_its_turn_ends(played, arm):
    commands, offline, shares, _ = played
    time = np.array([seconds(message.header.stamp) for message in shares])
    share = np.array([message.position[0] for message in shares])[time < 22.2]
    assert np.ptp(share) > 0.5
    assert_allclose(share, np.interp(time[time < 22.2], [21, 22], [1, 0]), atol=0.011)
    # With the trim off, gravity is still fed forward, and the rest is left to feedback.
    moving, off = trim_of(arm), slice(241, 255)
    assert np.abs(moving[off]).max() > 0.3
    assert_allclose((offline - commands)[off], moving[off], atol=0.05)


def test_a_replay_does_not_write_over_its_bag(profile):
    profile.with_name("log.csv").touch()
    log = str(profile.with_name("log.csv"))
    with pytest.raises(InputError, match="is also an input"):
        processes(Settings(str(profile), replay=True, bag=log, out=log))
