"""A healthy two-link arm's snapshot, spoilt in one way at a time."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armtrim import load_robot
from armtrim.commissioning.check_system import check_command_topic, check_system
from armtrim.commissioning.findings import (
    Endpoint,
    LoadedController,
    Middleware,
    Snapshot,
    State,
    TopicSeen,
)
from armtrim.model.friction import COULOMB, ROTOR
from armtrim.model.version import nominal_version
from support import TWO_LINK_URDF, edit

GRAVITY = -9.81 * np.array([1.9, 0.3])  # stretched out level
DRIVER = Endpoint("/broadcaster", "JointState")
STREAMING = """\
urdf: robot.urdf
joints: [shoulder, elbow]
rate_hz: 500
topics: {description: robot_description, speed_scaling: speed, full_speed: 100, running: running}
command: {kind: trajectory, interface: effort, topic: arm/joint_trajectory, robot_adds_gravity: no}
effort: {scale: 1.0, includes_gravity: true}
limits: {torque: [40, 15]}
safety: {on_fault: hold}
gains: {kp: [400, 150], kd: [40, 12], ki: [0, 0]}
"""
SETTINGS = {
    "joints": ["elbow", "shoulder"],
    "command_interfaces": ["effort"],
    "interpolate_from_desired_state": True,
    "gains.shoulder.p": 400.0,
    "gains.elbow.p": 150.0,
}
TOPICS = {
    "states": TopicSeen("/joint_states", (DRIVER,)),
    "command": TopicSeen("/arm/joint_trajectory", (), (Endpoint("/arm", "JointTrajectory"),)),
    "description": TopicSeen("/robot_description", last=TWO_LINK_URDF),
    "speed_scaling": TopicSeen("/speed", last=100.0),
    "running": TopicSeen("/running", last=True),
}


def states(effort=GRAVITY, age_s=0.001, period_s=0.002, **fields):
    state = State(0, 0, ("finger", "elbow", "shoulder"), (0,) * 3, (0,) * 3, (0, *effort[::-1]))
    times = 1.7e9 + period_s * np.arange(200)
    return tuple(replace(state, **{"received_s": t + age_s, "stamp_s": t, **fields}) for t in times)


def snapshot(**changes):
    topics = {key: replace(topic, **changes.pop(key + "_", {})) for key, topic in TOPICS.items()}
    loaded = {"arm": LoadedController("active", "JointTrajectoryController")}
    healthy = Snapshot(states(), topics, controllers=loaded, settings=SETTINGS, release="jazzy")
    return replace(healthy, **changes)


def setting(name, value):
    return {"settings": {**SETTINGS, name: value}}


def problems(robot, seen, version=None):
    findings = check_system(robot, version or nominal_version(robot), seen)
    findings = [finding for finding in findings if finding.level != "ok"]
    assert all(finding.fix for finding in findings)
    return "\n".join(f"{f.level} {f.subject}: {f.message} | {f.fix}" for f in findings)


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    (folder / "robot.urdf").write_text(TWO_LINK_URDF)
    (folder / "robot.yaml").write_text(STREAMING)
    return load_robot(folder / "robot.yaml")


def interleaved(first, second):
    return tuple(state for pair in zip(first, second, strict=True) for state in pair)


def only(name, torque):
    return tuple(
        replace(s, names=(name,), position=(0,), velocity=(0,), effort=(torque,)) for s in states()
    )


def with_plugin(plugin, parameters=""):
    hardware = f"<hardware><plugin>{plugin}</plugin>{parameters}</hardware>"
    tag = f'<ros2_control name="arm" type="system">{hardware}<joint name="elbow"/></ros2_control>'
    return TWO_LINK_URDF.replace("</robot>", f"{tag}</robot>")


def moveit(**controllers):
    manager = "moveit_simple_controller_manager"
    settings = {f"{manager}.{name}.joints": joints for name, joints in controllers.items()}
    settings[f"{manager}.controller_names"] = list(controllers)
    return {"move_groups": {"/move_group": settings}}


JTC = "joint_trajectory_controller/JointTrajectoryController"
SCALED = "ur_controllers/ScaledJointTrajectoryController"
UR_WITH_TORQUE = with_plugin(
    "ur_robot_driver/URPositionHardwareInterface",
    '<param name="use_currents_as_efforts">false</param>',
)
TWO = {"publishers": (DRIVER, Endpoint("/stray", "JointState"))}
ONE_KG = -9.81 * np.array([0.5, 0.1])
CASES = {
    "healthy": ({}, "^$"),
    "one message a joint": (
        {"states": interleaved(only("elbow", GRAVITY[1]), only("shoulder", GRAVITY[0]))},
        "^$",
    ),
    "a gripper's publisher": (
        {"states": interleaved(states(), only("finger", 0)), "states_": TWO},
        "^$",
    ),
    "other namespace": (
        {"states": (), "states_": {"publishers": ()}, "state_topics": ("/left/joint_states",)},
        "^error joints: nothing publishes.*--namespace left.*/left/joint_states",
    ),
    "mute": ({"states": ()}, "^error joints: /broadcaster offers"),
    "suffix": (
        {"states": states(names=("finger", "elbow", "shoulder_joint"))},
        "^error joints: .*lacks shoulder.*did you mean 'shoulder_joint'",
    ),
    "prefix and suffix": (
        {"states": states(names=("finger", "l_elbow_j", "l_shoulder_j"))},
        '^error joints: .*set prefix: "l_" and suffix: "_j"',
    ),
    "no velocity": ({"states": states(velocity=())}, "^error joints: the velocity of"),
    "degrees": ({"states": states(position=(0, 0, 360))}, "^error joints: shoulder is at 360"),
    "twin": ({"states_": TWO}, "^warning publishers: .*/stray"),
    "conflicting poses": (
        {"states": interleaved(states(), states(position=(0, 1, 0))), "states_": TWO},
        "^error publishers: elbow jumps by up to 1 rad.*/stray",
    ),
    "slow copy": (
        {"states": states(period_s=1 / 30), "state_topics": ("/joint_states", "/fast")},
        "^error rate: states come at 30 Hz.*one of /fast$",
    ),
    "the broadcaster's topic": (
        {
            "states": states(period_s=1 / 30),
            "state_topics": ("/joint_states", "/hand/joint_states", "/franka/joint_states"),
            "source_topics": ("/franka/joint_states",),
        },
        "^error rate: .*slow copy.*own topic, /franka/joint_states$",
    ),
    "our own stall": (
        {"states": states()[:50] + states()[150:], "stalls": ((1.7e9 + 0.09, 1.7e9 + 0.3),)},
        "^$",
    ),
    "a gap beside our own stall": (
        {"states": states()[:50] + states()[150:], "stalls": ((1.7e9 + 0.32, 1.7e9 + 0.38),)},
        "^error rate: .*paused for 202 ms",
    ),
    "gap": ({"states": states()[:50] + states()[150:]}, "^error rate: .*paused for 202 ms"),
    "no stamps": ({"states": states(stamp_s=0.0)}, "^error clock: .*zero"),
    "stuck stamps": ({"states": states(stamp_s=1.7e9)}, "^warning clock: 199 of 200 stamps"),
    "ahead": ({"states": states(age_s=0.05)}, "^warning clock: .*0.05 s ahead[^\n]*$"),
    "behind": ({"states": states(age_s=-0.05)}, "^warning clock: .*0.05 s behind"),
    "amperes": ({"states": states(GRAVITY / 11)}, "^error effort: .*amperes.*about 11"),
    "counts": ({"states": states(GRAVITY / 0.0048)}, "^error effort: .*counts.*about 0.0048"),
    "sign": ({"states": states(-GRAVITY)}, "^error effort: .*opposite sign.*about -1"),
    "no gravity": ({"states": states([0.1, -0.3])}, "^error effort: .*includes_gravity: false"),
    "no effort": ({"states": states([np.nan] * 2)}, "^warning effort: no effort is reported"),
    "brakes on": ({"states": states([0, 0])}, "^warning effort: it is exactly zero"),
    "friction": ({"states": states(GRAVITY + np.array([3, -1]))}, "^$"),
    "payload": ({"states": states(GRAVITY + 2 * ONE_KG)}, "^warning payload: .* 2 kg more"),
    "one joint": ({"states": states(GRAVITY * [1, -1])}, "^warning effort: elbow is"),
    "upright": (
        {"states": states([0.1, 0.1], position=(0, 0, -1.5708))},
        "^skipped effort: gravity is too small",
    ),
    "moving": (
        {"states": states()[:99] + states(position=(0, 0, 0.04))[99:]},
        "^skipped effort: the arm did not stand still",
    ),
    "volatile URDF": (
        {"description_": {"last": None, "publishers": (Endpoint("/x", "String"),)}},
        "^error description: .*transient-local",
    ),
    "other joints": (
        {"description_": {"last": TWO_LINK_URDF.replace('"elbow"', '"l_elbow"')}},
        "^error description: .*'elbow' is not in /robot_description",
    ),
    "other mass": (
        {"description_": {"last": TWO_LINK_URDF.replace('"4"', '"5"')}},
        "^warning description: .*differ by",
    ),
    "slider": ({"speed_scaling_": {"last": 30.0}}, "^warning robot: /speed is 30"),
    "full speed": ({"speed_scaling_": {"last": 250.0}}, "^error robot: .*full_speed"),
    "paused": ({"running_": {"last": False}}, "^warning robot: .*ignores commands"),
    "before Play": (
        {"running_": {"last": None, "publishers": (Endpoint("/io", "Bool"),)}},
        "^warning robot: .*has not been started.*Play",
    ),
    "inactive before Play": (
        {
            "running_": {"last": None, "publishers": (Endpoint("/io", "Bool"),)},
            "controllers": {"arm": LoadedController("inactive", JTC)},
        },
        "error controller: .*start the robot's program",
    ),
    "safeguard stop": ({"speed_scaling_": {"last": 0.0}}, "^warning robot: .*paused or stopped"),
    "deaf": ({"command_": {"subscribers": ()}}, "^error command: nothing subscribes"),
    "type": (
        {"command_": {"subscribers": (Endpoint("/arm", "Float64MultiArray"),)}},
        "^error command: /arm takes Float64MultiArray",
    ),
    "QoS": (
        {"command_": {"subscribers": (Endpoint("/arm", "JointTrajectory", latched=True),)}},
        "^error command: .*transient-local",
    ),
    "second controller": (
        {"command_": {"publishers": (Endpoint("/servo", ""), Endpoint("/armtrim_guard", ""))}},
        "^warning command: /servo can also",
    ),
    "no messages": ({"can_ask_manager": False, "controllers": None}, "^skipped controller"),
    "no manager": ({"controllers": None}, "^warning controller: .*does not answer"),
    "not loaded": (
        {"controllers": {"arm1": LoadedController("active", "")}},
        "^error controller: arm is not loaded.*did you mean 'arm1'",
    ),
    "inactive": (
        {"controllers": {"arm": LoadedController("inactive", "")}},
        "^error controller: .*--activate arm",
    ),
    "more joints": (setting("joints", ["elbow", "shoulder", "x"]), "^error settings: .*rejects"),
    "a gripper with partial goals": (
        {
            "settings": SETTINGS
            | {"joints": ["elbow", "shoulder", "jaw"], "allow_partial_joints_goal": True}
        },
        "^warning settings: arm also holds jaw.*of its own$",
    ),
    "an active second controller": (
        {
            "controllers": {
                "arm": LoadedController("inactive", JTC),
                "other": LoadedController("active", JTC),
            }
        },
        "^error controller: .*other holds this arm, name it in 'command.replaces'",
    ),
    "scaled type": (
        {"controllers": {"arm": LoadedController("active", SCALED)}},
        "^error settings: arm scales its speed",
    ),
    "scaling interface": (
        setting("speed_scaling.state_interface", "speed_scaling/speed_scaling_factor"),
        "^error settings: arm scales its speed",
    ),
    "no scaling interface": (setting("speed_scaling.state_interface", ""), "^$"),
    "replacement": (
        setting("allow_trajectory_replacement", True),
        "^error settings: .*allow_trajectory_replacement: false",
    ),
    "enforced limits": (
        {"manager_settings": {"enforce_command_limits": True}},
        "^warning settings: .*enforce_command_limits",
    ),
    "lyrical": ({"release": "lyrical"}, "^$"),
    "Humble's bags": (
        {"release": "humble", "controllers_version": (4, 22), "reads_mcap": False},
        "^warning release: .*MCAP",
    ),
    "Kinova's plugin": (
        {"description_": {"last": with_plugin("kortex_driver/KortexMultiInterfaceHardware")}},
        "^error profile: Kinova's driver .*ignores effort commands",
    ),
    "Feetech's sign": (
        {
            "description_": {"last": with_plugin("feetech_ros2_driver/FeetechHardwareInterface")},
            "states": states(velocity=(0, 50.4, 0)),
        },
        "warning joints: elbow .*without its sign",
    ),
    "UR's torque": (
        {"description_": {"last": UR_WITH_TORQUE}, "states": states([0.4, 0.1])},
        "^$",
    ),
    "UR's old PolyScope": (
        {"description_": {"last": UR_WITH_TORQUE}, "states": states(GRAVITY / 11)},
        "^warning effort: .*falls back to amperes",
    ),
    "MoveIt through the manager": (
        {
            "move_groups": {
                "/move_group": {
                    "moveit_controller_manager": "moveit_ros_control_interface/Ros2ControlManager"
                }
            }
        },
        "^warning moveit: .*silently overwrites",
    ),
    "MoveIt past armtrim": (moveit(arm=["elbow"]), "^warning moveit: .*goals to arm,"),
    "MoveIt with a choice": (
        moveit(arm=["elbow"], armtrim=["elbow"]),
        "^warning moveit: .*goals to arm,",
    ),
    "MoveIt through armtrim": (moveit(armtrim=["elbow"], hand=["finger"]), "^$"),
    "another arm's MoveIt": (moveit(left=["l_elbow"]), "^$"),
    "shared memory": (
        {"middleware": Middleware("rmw_fastrtps_cpp", shared_memory_users=("rviz2 (pid 7)",))},
        "^warning middleware: .*rviz2.*source the armtrim workspace",
    ),
    "Zenoh's range": (
        {
            "middleware": Middleware("rmw_zenoh_cpp", limits_discovery=True),
            "state_topics": ("/joint_states",),
        },
        "^warning middleware: Zenoh ignores",
    ),
    "Zenoh's router": (
        {
            "middleware": Middleware("rmw_zenoh_cpp"),
            "states": (),
            "controllers": None,
            "settings": None,
        },
        "warning middleware: .*rmw_zenohd",
    ),
    "paused simulation": (
        {"states": (), "ticks": ((1.7e9, 4.0), (1.7e9 + 1, 4.0))},
        "^error clock: the simulation is paused[^\n]*$",
    ),
    "an unrelated /clock": ({"ticks": ((1.7e9, 4.0), (1.7e9 + 1, 5.0))}, "^$"),
    "an unrelated, paused /clock": ({"ticks": ()}, "^$"),
    "interface": (setting("command_interfaces", ["position"]), "^error settings: .*position"),
    "restarts": (setting("interpolate_from_desired_state", False), "^error settings: .*jumps"),
    "timeout": (setting("cmd_timeout", 0.5), "^error settings: .*cmd_timeout"),
    "tolerance": (setting("constraints.elbow.trajectory", 0.05), "^warning settings: .*gives up"),
    "gains": (setting("gains.elbow.p", 100.0), r"^warning settings: .*\[400.0, 100.0\]"),
    "humble": ({"release": "humble"}, "^error release: .*too old"),
    "early jazzy": ({"controllers_version": (4, 9)}, "^error release: .*too old"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_fault_is_the_first_finding(streaming, case):
    changes, expected = CASES[case]
    assert re.search(expected, problems(streaming, snapshot(**changes)))


@pytest.mark.parametrize(
    ("factor", "named"), [(1, "in real time"), (0.25, "factor of 0.25"), (3, "factor of 3")]
)
def test_a_simulator_is_judged_on_its_own_clock(streaming, factor, named):
    simulated_s = 12 + 0.002 * np.arange(200)
    wall_s = 1.7e9 + simulated_s / factor
    heard = [
        replace(state, stamp_s=stamp_s, received_s=at_s + 0.001)
        for state, stamp_s, at_s in zip(states(), simulated_s, wall_s, strict=True)
    ]
    ticks = tuple(zip(wall_s[::5], simulated_s[::5], strict=True))
    found = problems(streaming, snapshot(states=tuple(heard), ticks=ticks))
    assert re.fullmatch(f"warning clock: .*{named}.*use_sim_time:=true.*", found)


def test_states_that_waited_for_our_own_stall_are_not_late(streaming):
    end_s = 1.7e9 + 0.35
    heard = tuple(replace(state, received_s=max(state.received_s, end_s)) for state in states())
    assert "warning delay" in problems(streaming, snapshot(states=heard))
    found = problems(streaming, snapshot(states=heard, stalls=((1.7e9, end_s),)))
    assert re.fullmatch("skipped delay: .*too busy.*", found)


def test_ours_may_be_inactive_while_one_that_it_replaces_is_active(tmp_path):
    (tmp_path / "robot.urdf").write_text(TWO_LINK_URDF)
    text = STREAMING.replace("kind: trajectory", "kind: trajectory, replaces: [absent, scaled]")
    (tmp_path / "robot.yaml").write_text(text)
    loaded = {
        "arm": LoadedController("inactive", JTC),
        "scaled": LoadedController("active", SCALED),
    }
    assert problems(load_robot(tmp_path / "robot.yaml"), snapshot(controllers=loaded)) == ""


def test_a_controller_that_lyrical_dropped_is_named(tmp_path):
    (tmp_path / "robot.urdf").write_text(TWO_LINK_URDF)
    text = STREAMING.replace("topic: arm/", "topic: scaled_joint_trajectory_controller/")
    (tmp_path / "robot.yaml").write_text(text)
    seen = snapshot(controllers={"joint_trajectory_controller": LoadedController("active", JTC)})
    found = problems(load_robot(tmp_path / "robot.yaml"), seen)
    assert re.search("^error controller: .*Lyrical.*one of joint_trajectory_controller", found)


FORWARD = {
    "command_": {"subscribers": (Endpoint("/forward_effort_controller", "Float64MultiArray"),)},
    "controllers": {"forward_effort_controller": LoadedController("active", "")},
}


def test_a_forward_controller_needs_the_same_order_and_interface(arm):
    settings = {"joints": ["elbow", "shoulder"], "interface_name": "position"}
    found = problems(arm, snapshot(**FORWARD, settings=settings))
    assert "error settings: forward_effort_controller takes its values in the order elbow" in found
    assert "commands position, and armtrim would send effort" in found


@pytest.mark.parametrize(
    ("stock", "interface", "expected"),
    [
        ("active", "position", ""),
        ("inactive", "position", "error controller: .*--activate stock"),
        ("unconfigured", "position", "error controller: .*set_controller_state stock"),
        ("active", "effort", "error settings: stock commands effort"),
    ],
)
def test_the_stock_controller_may_hold_the_arm_until_the_hand_over(
    profile, stock, interface, expected
):
    edit(
        profile,
        "fault: hold",
        "fault: hand_back, stock_controller: [absent, stock], stock_interface: position",
    )
    states = {"forward_effort_controller": "inactive", "stock": stock}
    seen = snapshot(
        command_=FORWARD["command_"],
        controllers={name: LoadedController(state, "") for name, state in states.items()},
        settings={"joints": ["shoulder", "elbow"]},
        stock_settings={**SETTINGS, "command_interfaces": [interface]},
    )
    errors = re.findall("error (?:controller|settings).*", problems(load_robot(profile), seen))
    assert [bool(re.match(expected, error)) for error in errors] == [True] * bool(expected)


@pytest.mark.parametrize(("delay_s", "expected"), [(0.004, False), (0.03, True)])
def test_an_identified_delay_is_held_against_the_gains(arm, delay_s, expected):
    version = nominal_version(arm)
    version.physics.actuators.coefficients[:, ROTOR] = 1.9
    actuators = replace(version.physics.actuators, delay_s=np.full(2, delay_s))
    version = replace(version, physics=replace(version.physics, actuators=actuators))
    assert ("error delay" in problems(arm, snapshot(**FORWARD), version)) == expected


def test_identified_friction_shows_a_payload_that_the_guess_would_hide(streaming):
    seen, version = snapshot(states=states(GRAVITY + ONE_KG / 2)), nominal_version(streaming)
    assert problems(streaming, seen, version) == ""
    version.physics.actuators.coefficients[:, COULOMB] = 0.2
    assert "0.5 kg more" in problems(streaming, seen, version)


def test_gravity_that_the_profile_denies_is_found(profile):
    edit(profile, "includes_gravity: true", "includes_gravity: false")
    assert "includes_gravity: true" in problems(load_robot(profile), snapshot(**FORWARD))


@pytest.mark.parametrize(
    ("factor", "expected"), [(1, "ok"), (0.1, "amperes"), (-1, "opposite sign")]
)
def test_units_are_told_on_a_real_standing_ur10e(data, factor, expected):
    robot = load_robot(data / "arms/ur10e/robot.urdf")
    rows = np.loadtxt(data / "arms/ur10e/pushed.csv", delimiter=",", skiprows=1, max_rows=20)
    heard = [State(r[0], r[0], robot.joints, r[1:7], r[7:13], factor * r[13:19]) for r in rows]
    seen = Snapshot(tuple(heard), {"states": TOPICS["states"]})
    findings = check_system(robot, nominal_version(robot), seen)
    (effort,) = (finding for finding in findings if finding.subject == "effort")
    assert expected in f"{effort.level} {effort.message}"


values = st.lists(st.floats(-1e9, 1e9) | st.sampled_from([np.nan, np.inf]), min_size=2, max_size=3)
names = st.permutations(["shoulder", "elbow"]) | st.just(["elbow", "elbow", ""])
times = st.floats(0, 2e9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.lists(st.builds(State, times, times, names, values, values, values), max_size=5))
def test_any_states_get_findings_with_fixes(streaming, heard):
    assert problems(streaming, snapshot(states=tuple(heard))) or len(heard) > 1


def test_the_controller_node_does_not_count_as_taking_its_own_commands():
    overhearing = Endpoint("/left/armtrim_controller", "JointTrajectory", False)
    topic = TopicSeen("/left/arm/joint_trajectory", subscribers=(overhearing,))
    (finding,) = check_command_topic(load_robot("ur5e").drive, topic)
    assert finding.message == "nothing subscribes to /left/arm/joint_trajectory"
