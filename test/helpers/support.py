"""What tests of several packages share."""

import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
from rosbags.highlevel import AnyReader

from warm_command import HANG_S, JOIN_ROS, run_warm

ROOT = Path(__file__).resolve().parents[2]

TWO_LINK_URDF = """\
<robot name="two_link">
  <link name="base"/>
  <link name="upper">
    <inertial>
      <origin xyz="0.2 0 0"/>
      <mass value="4"/>
      <inertia ixx="0.01" ixy="0" ixz="0" iyy="0.06" iyz="0" izz="0.06"/>
    </inertial>
  </link>
  <link name="fore">
    <inertial>
      <origin xyz="0.15 0 0"/>
      <mass value="2"/>
      <inertia ixx="0.005" ixy="0" ixz="0" iyy="0.02" iyz="0" izz="0.02"/>
    </inertial>
  </link>
  <joint name="shoulder" type="revolute">
    <parent link="base"/>
    <child link="upper"/>
    <axis xyz="0 1 0"/>
    <limit lower="-3" upper="3" effort="150" velocity="3"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper"/>
    <child link="fore"/>
    <origin xyz="0.4 0 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-3" upper="3" effort="150" velocity="3"/>
  </joint>
</robot>
"""

TWO_LINK_PROFILE = """\
urdf: robot.urdf
joints: [shoulder, elbow]
rate_hz: 500
command: {kind: effort, topic: /forward_effort_controller/commands, robot_adds_gravity: false}
effort: {scale: 1.0, includes_gravity: true}
limits: {torque: [150, 150]}
safety: {on_fault: hold, allow_effort: true}
gains: {kp: [1300, 900], kd: [108, 75], ki: [5200, 3600]}
"""


def write_two_link(folder):
    (folder / "robot.urdf").write_text(TWO_LINK_URDF)
    (folder / "robot.yaml").write_text(TWO_LINK_PROFILE)
    return folder / "robot.yaml"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def armtrim(*arguments, status=0, cwd=None, **options):
    """Run the command in a process of its own: given `options`, the installed program itself."""
    words = list(map(str, arguments))
    if options or JOIN_ROS.intersection(words[:1]):
        command = [str(Path(sys.executable).with_name("armtrim")), *words]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=HANG_S, cwd=cwd, **options
        )
    else:
        done = run_warm(words, cwd=cwd)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def read_topic(bag, topic, *fields):
    """Stamps and fields of a JointState topic, read without any of armtrim's code."""
    with AnyReader([bag]) as reader:
        rows = reader.messages([c for c in reader.connections if c.topic == topic])
        messages = [reader.deserialize(content, c.msgtype) for c, _, content in rows]
    stamps = [m.header.stamp.sec + m.header.stamp.nanosec / 1e9 for m in messages]
    return np.array(stamps), *(np.array([attrgetter(f)(m) for m in messages]) for f in fields)


def alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def use_path(profile, command, gains="gains: {kp: [20, 20], kd: [0, 0], ki: [0, 0]}"):
    """Put the two-link arm on another command path."""
    lines = profile.read_text().splitlines()
    kept = [line for line in lines if not line.startswith(("command", "gains"))]
    profile.write_text("\n".join([*kept, f"command: {{topic: arm/input, {command}}}", gains]))
    if "kind: velocity" in command:
        edit(profile, "safety: {", "safety: {allow_velocity: true, ")
    return profile


def request(reference, points, stamp):
    """Plan a trajectory and adopt it at once. Returns when it starts."""
    opening = reference.splice_point(stamp)
    return reference.adopt(opening, opening.plan(points))
