"""`armtrim init --controllers`, on files in the forms that drivers save them in."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from armtrim import InputError, load_robot
from armtrim.commissioning.controller_files import read_controller_files
from armtrim_cli.main import app
from support import ROOT, TWO_LINK_URDF

JTC = "joint_trajectory_controller/JointTrajectoryController"
SCALED = "ur_controllers/ScaledJointTrajectoryController"
FORWARD = "forward_command_controller/ForwardCommandController"
UR_JOINTS = load_robot("ur5e").joints
TWO_LINK_OPTIONS = ("--torque-limit", "60,30", "--on-fault", "hold")


def node(name, **parameters):
    """One line, so that joining several can repeat a key."""
    return f"{name}: {{ros__parameters: {json.dumps(parameters)}}}\n"


def manager(rate=None, **types):
    parameters = {name: {"type": kind} for name, kind in types.items()}
    if rate:
        parameters["update_rate"] = rate
    return node("controller_manager", **parameters)


def trajectory(name, joints=("shoulder", "elbow"), interface="position", **more):
    return node(name, joints=joints, command_interfaces=[interface], **more)


def shipped_urdf(name, prefix=""):
    text = (ROOT / "urdf" / f"{name}.urdf").read_text()
    return re.sub(r'(<joint name="|<mimic joint=")', rf"\g<1>{prefix}", text)


@pytest.fixture
def init(tmp_path):
    def run(urdf, files, *options):
        (tmp_path / "arm.urdf").write_text(urdf)
        arguments = ["--robot", str(tmp_path / "arm.urdf"), "--out", str(tmp_path / "arm.yaml")]
        for index, text in enumerate(files):
            (tmp_path / f"{index}.yaml").write_text(text)
            arguments += ["--controllers", str(tmp_path / f"{index}.yaml")]
        arguments = ["init", *arguments, "--json", *options]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    return run


def ur_files(**types):
    joints = "".join(f"\n      - $(var tf_prefix){name}" for name in UR_JOINTS)
    text = manager(io="ur_controllers/GPIOController", **types)
    for name in types:
        text += f"{name}:\n  ros__parameters:\n    joints:{joints}\n"
        text += "    command_interfaces: [position]\n    interface_name: effort\n"
    return [text, manager(500)]


def test_a_prefixed_ur_needs_nothing_more_and_avoids_the_scaled_controller(init):
    result = init(shipped_urdf("ur5e", "left_"), ur_files(scaled=SCALED, plain=JTC))
    assert (result["unstated"], result["built_in"]) == ([], "ur5e")
    robot = load_robot(result["out"])
    drive = robot.drive
    assert robot.joints == tuple(f"left_{name}" for name in UR_JOINTS)
    assert (drive.controller, drive.command.replaces) == ("plain", ("scaled",))
    assert drive.period_s == 0.002
    assert drive.topics.running == "io/robot_program_running"
    assert drive.topics.speed_scaling == "speed_scaling_state_broadcaster/speed_scaling"
    assert robot.profile.effort == load_robot("ur5e").profile.effort


@pytest.mark.parametrize(
    ("options", "unstated"), [((), ["command.topic"]), (("--controller", "scaled"), [])]
)
def test_a_controller_that_scales_is_taken_only_by_name(init, options, unstated):
    result = init(shipped_urdf("ur5e"), ur_files(scaled=SCALED), *options)
    assert result["unstated"] == unstated
    assert "scales its speed" in result["notes"][0]


def test_a_built_in_profile_never_gives_consent_to_raw_torque(init):
    result = init(shipped_urdf("ur5e"), ur_files(raw=FORWARD, plain=JTC), "--kind", "effort")
    assert result["unstated"] == ["safety.allow_effort"]


@pytest.mark.parametrize(("urdf", "name"), [("ur10e", "ur5e"), ("ur5e", "cell"), ("ur5e", "ur7e")])
def test_an_arm_that_only_resembles_a_built_in_one_gets_no_data_sheet(init, urdf, name):
    text = shipped_urdf(urdf).replace(f'<robot name="{urdf}"', f'<robot name="{name}"')
    result = init(text, ur_files(plain=JTC))
    assert result["built_in"] is None
    assert result["unstated"] == ["limits.torque", "safety.on_fault"]


def test_gains_and_limits_follow_the_joints_order_under_repeated_wildcards(init):
    joints = [f"fr3_joint{number}" for number in range(7, 0, -1)]
    gains = {name: {"p": 100.0 * int(name[-1]), "d": 5.0} for name in joints}
    text = "/**:\n  " + manager(1000, arm=JTC)
    text += "/**:\n  " + trajectory("arm", joints, "effort", gains=gains)
    robot = load_robot(init(shipped_urdf("fr3"), [text])["out"])
    assert robot.profile.gains.kp == (700, 600, 500, 400, 300, 200, 100)
    assert robot.profile.gains.ki == (0,) * 7
    assert robot.profile.limits.torque == (12, 12, 12, 87, 87, 87, 87)
    assert robot.profile.topics.states == "franka/joint_states"


def test_a_gripper_among_the_controllers_joints_is_left_out_and_named(init):
    joints = [f"<robot_namespace>{name}" for name in (*load_robot("so101").joints, "gripper")]
    text = "follower:\n  " + manager(100, arm=JTC) + "  " + trajectory("arm", joints)
    result = init(shipped_urdf("so101"), [text])
    assert result["joints"] == list(load_robot("so101").joints)
    assert "also holds gripper" in result["notes"][0]


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/controllers/*")), ids=lambda p: p.stem)
def test_our_own_controller_files_give_back_their_profiles(path, tmp_path):
    known = load_robot(path.stem).drive
    out = tmp_path / "arm.yaml"
    arguments = ["init", "--robot", path.stem, "--out", str(out), "--controllers", str(path)]
    arguments += ["--controller", known.controller, "--allow-effort", "--allow-velocity"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    drafted = load_robot(out).drive
    assert load_robot(out).joints == load_robot(path.stem).joints
    assert (drafted.controller, drafted.interface) == (known.controller, known.interface)
    assert drafted.period_s == known.period_s
    assert drafted.gains == known.gains or not known.streams


def test_options_win_over_files(init):
    text = manager(100, arm=JTC) + trajectory("arm")
    result = init(TWO_LINK_URDF, [text], "--rate", "250", *TWO_LINK_OPTIONS)
    assert load_robot(result["out"]).profile.rate_hz == 250


def test_a_forward_controller_in_another_order_is_not_commanded(init):
    text = manager(100, raw=FORWARD)
    text += node("raw", joints=["elbow", "shoulder"], interface_name="position")
    options = ("--kind", "position", "--joints", "shoulder,elbow", *TWO_LINK_OPTIONS)
    assert init(TWO_LINK_URDF, [text], *options)["unstated"] == ["command.topic"]


TWO = manager(100, one=JTC, two=JTC) + trajectory("one")
SPACES = "".join(f"{space}:\n  {manager(100)}" for space in ("left", "right"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TWO + trajectory("two"), (), "give --controller with one of one, two"),
        (TWO + trajectory("two", ["elbow"]), (), "several arms"),
        (TWO, ("--controller", "on"), "did you mean 'one'"),
        (TWO, ("--controller", "one", "--kind", "effort"), "needs --kind trajectory"),
        (SPACES, (), "left, right: give --namespace"),
        (SPACES, ("--namespace", "middle"), "no namespace 'middle'"),
        ("controller_names: [arm]", (), "0.yaml: is not a ros2_control parameter file"),
        ("", (), "0.yaml: is not a ros2_control parameter file"),
        ("a: [", (), "0.yaml:.* is not valid YAML"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(init, tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        init(TWO_LINK_URDF, [text], *options)
    assert not (tmp_path / "arm.yaml").exists()


KEYS = st.sampled_from(
    ["/**", "controller_manager", "ros__parameters", "arm", "type", "joints", "update_rate", ""]
)
LEAVES = st.sampled_from([None, True, 5, JTC, FORWARD, "$(var p)elbow", ["<a>elbow<b>", 1], [[]]])


@given(st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner), max_leaves=12))
def test_any_tree_is_read_or_refused(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree.yaml"
    path.write_text(json.dumps({"arm": {"ros__parameters": tree}, "/**": tree}))
    try:
        system = read_controller_files([path], "", ("shoulder", "l_elbow"))
    except InputError:
        return
    assert {c.interface for c in system.controllers} <= {None, "position", "velocity", "effort"}
    assert system.rate_hz in (None, 5)
