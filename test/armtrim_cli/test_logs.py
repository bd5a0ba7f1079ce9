import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from armtrim.logs.read import write_log
from armtrim_ros.network import simulation_environment, spare_domain
from page_support import HOSTILE, page_text, rename
from support import armtrim, read_topic
from warm_command import HANG_S

DRIVER = """
import time, rclpy
from sensor_msgs.msg import JointState
rclpy.init()
node = rclpy.create_node("driver")
publisher = node.create_publisher(JointState, "/left/joint_states", 10)
heard = 0
while True:
    heard += bool(publisher.get_subscription_count())
    if heard == 20:
        heard += 1
        print("heard", flush=True)
    state = JointState(name=["elbow", "shoulder"], position=[0.5, -0.25])
    state.header.stamp = node.get_clock().now().to_msg()
    publisher.publish(state)
    time.sleep(0.01)
"""


@pytest.fixture
def log(tmp_path):
    """One joint lags by 30 ms, one has 4 mrad of backlash, and one stands still."""
    time = np.arange(5000) / 500
    target = np.c_[np.sin(2 * time), np.sin(3 * time), 0 * time]
    position = np.c_[np.sin(2 * (time - 0.03)), target[:, 1:]]
    for row in range(1, len(time)):
        position[row, 1] = np.clip(position[row - 1, 1], *(target[row, 1] + [-0.002, 0.002]))
    signals = {"position": position, "target": target}
    write_log(tmp_path / "log.csv", ("Late", HOSTILE, "still"), time, signals, simulated=False)
    return tmp_path / "log.csv"


def test_inspect_describes_a_log(log):
    result = json.loads(armtrim("inspect", log, "--json").stdout)
    assert (result["joints"], result["samples"]) == (["Late", HOSTILE, "still"], 5000)
    assert result["duration_s"] == pytest.approx(9.998)
    assert "Never moves: still." in result["warnings"]


def test_report_finds_lag_and_reversal_error(log, tmp_path):
    done = armtrim("report", log, "--out", tmp_path / "page.html", "--json")
    late, loose, still = json.loads(done.stdout)["joints"].values()
    assert late["lag_s"] == pytest.approx(0.03, abs=5e-4)
    assert late["rms_rad"] == pytest.approx(0.06 / 2**0.5, rel=0.03)
    assert late["reversal_rad"] < 1e-4
    assert (loose["reversals"], loose["reversal_rad"]) == (10, pytest.approx(0.002, rel=0.1))
    assert (still["lag_s"], still["reversal_rad"]) == (None, None)
    assert HOSTILE in page_text(tmp_path / "page.html", plots=1)


def test_report_says_when_there_are_no_targets(log, tmp_path):
    log.write_text(log.read_text().replace(".target", ".other"))
    assert "holds no targets" in armtrim("report", log, status=2, cwd=tmp_path).stderr


def test_record_and_excite_listen_to_a_running_arm(profile, tmp_path):
    pytest.importorskip("rclpy")
    rename(profile.with_suffix(".urdf"), "two_link")
    with spare_domain() as domain:
        env, left = simulation_environment(domain), ("--namespace", "left")
        driver = subprocess.Popen([sys.executable, "-c", DRIVER], env=env, stdout=subprocess.PIPE)
        command = [Path(sys.executable).with_name("armtrim"), "record", *left, "--out"]
        endless = subprocess.Popen([*command, tmp_path / "stopped"], env=env)
        try:
            while not select.select([driver.stdout], [], [], 0.1)[0]:  # until it is recorded
                assert endless.poll() is None
            armtrim("record", *left, "--out", tmp_path / "bag", "--seconds", 1, env=env)
            options = ("--robot", profile, "--pose", "current", "--out", tmp_path / "m.csv")
            done = armtrim("excite", *left, *options, "--seconds", 10, "--json", env=env)
            os.kill(endless.pid, signal.SIGINT)
            assert endless.wait(HANG_S) == 0
        finally:
            for process in (driver, endless):
                process.kill()
                process.communicate()
    assert json.loads(done.stdout)["pose"] == [-0.25, 0.5]
    assert HOSTILE in page_text(tmp_path / "m.html", plots=2)
    for name in ("bag", "stopped"):
        stamps, position = read_topic(tmp_path / name, "/left/joint_states", "position")
        assert len(stamps) > (10 if name == "stopped" else 0)  # the other ends by the clock
        assert (position == [0.5, -0.25]).all()
    assert "exists already" in armtrim("record", "--out", tmp_path / "bag", status=2).stderr
