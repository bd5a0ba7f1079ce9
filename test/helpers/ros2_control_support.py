"""A real controller manager on mock hardware, with armtrim beside it."""

import contextlib
import subprocess
import time
from pathlib import Path

import numpy as np
import pinocchio
import yaml
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String
from std_srvs.srv import Trigger

from armtrim_ros.cdr import seconds
from armtrim_ros.client import connected
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from support import TWO_LINK_URDF

JOINTS, RATE_HZ = ["shoulder", "elbow"], 100
INTERFACES = ("position", "velocity", "effort")
KP, KD = [120.0, 40.0], [12.0, 4.0]  # soft, since the plant answers two cycles late
ROTOR_KG_M2, VISCOUS_NM_S = 0.3, 1.0  # armtrim is not told of these


def manager_program():
    try:
        from ament_index_python.packages import get_package_prefix

        for package in ("forward_command_controller", "joint_trajectory_controller"):
            get_package_prefix(package)
        prefix = Path(get_package_prefix("controller_manager"))
    except (ImportError, KeyError, OSError):
        return None
    return prefix / "lib" / "controller_manager" / "ros2_control_node"


def description(stock_interface):
    """Mock hardware integrates positions and velocities itself, but only echoes an effort."""
    tags = "".join(f'<command_interface name="{name}"/>' for name in INTERFACES) + "".join(
        f'<state_interface name="{name}"><param name="initial_value">0</param></state_interface>'
        for name in INTERFACES
    )
    joints = "".join(f'<joint name="{joint}">{tags}</joint>' for joint in JOINTS)
    control = f"""<ros2_control name="arm" type="system"><hardware>
        <plugin>mock_components/GenericSystem</plugin>
        <param name="calculate_dynamics">{stock_interface != "effort"}</param>
        </hardware>{joints}</ros2_control></robot>"""
    return TWO_LINK_URDF.replace("</robot>", control)


def controllers(kind, stock_interface):
    types = {
        "broadcaster": "joint_state_broadcaster/JointStateBroadcaster",
        "stock": "joint_trajectory_controller/JointTrajectoryController",
        **dict.fromkeys(INTERFACES, "forward_command_controller/ForwardCommandController"),
    }
    nodes = {
        "controller_manager": {"update_rate": RATE_HZ, **{n: {"type": types[n]} for n in types}},
        "stock": {
            "joints": [*JOINTS],
            "command_interfaces": [stock_interface],
            "state_interfaces": ["position", "velocity"],
            "interpolate_from_desired_state": True,
            # Mock hardware keeps its old position command while it is driven by velocity.
            "set_last_command_interface_value_as_state_on_activation": kind != "velocity",
            "gains": {j: {"p": p, "d": d} for j, p, d in zip(JOINTS, KP, KD, strict=True)},
        },
        **{name: {"joints": [*JOINTS], "interface_name": name} for name in INTERFACES},
    }
    return {name: {"ros__parameters": values} for name, values in nodes.items()}


def profile_for(kind, stock_interface):
    command = {"kind": kind, "topic": f"/{kind}/commands", "robot_adds_gravity": False}
    safety = {"on_fault": "hand_back", "allow_effort": True, "state_timeout_s": 2}
    if kind == "velocity":
        safety["allow_velocity"] = True
    if kind == "trajectory":
        command.update(topic="/stock/joint_trajectory", interface=stock_interface)
        command.update(robot_stops_itself=True)
    else:
        safety.update(stock_controller="stock", stock_interface=stock_interface)
    return {
        "urdf": "robot.urdf",
        "joints": JOINTS,
        "rate_hz": RATE_HZ,
        "command": command,
        "effort": {"scale": 1.0, "includes_gravity": True},
        "limits": {"torque": [150, 150]},
        "safety": safety,
        "gains": {"kp": [5, 5] if kind == "velocity" else KP, "kd": KD, "ki": [0, 0]},
    }


class Cell:
    """`states` has rows of time, positions and efforts. On an effort interface this is the plant
    too: it integrates the echoed effort, and writes the motion through two forward controllers."""

    def __init__(self, client, nodes, stock_interface):
        self.client, self.nodes, self.states = client, nodes, []
        self.frozen = False  # the plant's readings stay as they are
        self.braked = False
        node, self._is_plant = client.node, stock_interface == "effort"
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        urdf = String(data=description(stock_interface))
        node.create_publisher(String, "robot_description", latched).publish(urdf)
        node.create_subscription(
            JointState, "joint_states", self._on_state, qos_profile_sensor_data
        )
        self._model = pinocchio.buildModelFromXML(TWO_LINK_URDF)
        self._model.armature = np.full(2, ROTOR_KG_M2)
        self._data, self._motion = self._model.createData(), np.zeros((2, 2))
        self._writers = [
            node.create_publisher(Float64MultiArray, f"{name}/commands", 1)
            for name in INTERFACES[: 2 * self._is_plant]
        ]
        for name in ("broadcaster", "stock", *INTERFACES):
            self.load(name)
        self.switch(["broadcaster", "stock", *INTERFACES[: 2 * self._is_plant]], [])

    def ask(self, verb, **request):
        from controller_manager_msgs import srv

        kind = getattr(srv, verb.title().replace("_", ""))
        return self.client.call(kind, f"controller_manager/{verb}", **request)

    def load(self, name):
        self.ask("load_controller", name=name)
        assert self.ask("configure_controller", name=name).ok

    def switch(self, start, stop):
        names = {"activate_controllers": start, "deactivate_controllers": stop}
        assert self.ask("switch_controller", strictness=2, **names).ok

    def active(self):
        return {c.name for c in self.ask("list_controllers").controller if c.state == "active"}

    def call(self, service):
        return self.client.call(Trigger, f"armtrim/{service}")

    def await_status(self, text, node="controller"):
        self.client.wait(lambda: text in self.client.status(node).get("message", ""), text)

    def await_rest(self):
        def resting():
            recent = np.array(self.states[-RATE_HZ:])
            return len(recent) == RATE_HZ and np.ptp(recent[:, 1:3], axis=0).max() < 1e-3

        self.run_until(time.time() + 0.5)
        self.client.wait(resting, "the arm to rest")

    def run_until(self, end):
        self.client.wait(lambda: self.states and self.states[-1][0] > end, "joint states")

    def nudge(self, by):
        self._motion[0] += by

    def since(self, start):
        return np.array([row for row in self.states if row[0] >= start])

    def _on_state(self, message):
        order = [message.name.index(joint) for joint in JOINTS]
        position, effort = np.array(message.position)[order], np.array(message.effort)[order]
        self.states.append((seconds(message.header.stamp), *position, *effort))
        if self._is_plant and not self.frozen:
            position, velocity = self._motion
            torque = effort - VISCOUS_NM_S * velocity
            velocity += pinocchio.aba(self._model, self._data, position, velocity, torque) / RATE_HZ
            velocity *= not self.braked
            position += velocity / RATE_HZ
            for writer, values in zip(self._writers, self._motion, strict=True):
                writer.publish(Float64MultiArray(data=values.tolist()))


@contextlib.contextmanager
def running(folder, kind, stock_interface):
    (folder / "robot.urdf").write_text(TWO_LINK_URDF)
    (robot := folder / "robot.yaml").write_text(yaml.safe_dump(profile_for(kind, stock_interface)))
    parameters = folder / "manager.yaml"
    parameters.write_text(yaml.safe_dump(controllers(kind, stock_interface)))
    settings = Settings(str(robot), mode="live", composed=True, faults_dir=str(folder))
    graph = [p for p in processes(settings) if p.name not in ("estimator", "trainer")]
    command = [manager_program(), "--ros-args", "--params-file", parameters]
    # Humble's manager listens on a private topic.
    command += ["-r", "~/robot_description:=/robot_description"]
    with spare_domain() as domain:
        environment = simulation_environment(domain)
        with subprocess.Popen(command, env=environment) as manager:
            try:
                with ProcessGroup(graph, environment) as nodes, connected(nodes, domain) as client:
                    cell = Cell(client, nodes, stock_interface)
                    cell.await_status("waits for armtrim/enable")
                    cell.await_rest()
                    yield cell
            finally:
                manager.kill()
