import json
import re

import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from armtrim import InputError, load_robot
from armtrim.model.dynamics import Physics
from armtrim.model.friction import ROTOR
from armtrim.model.version import new_version
from armtrim.registry.store import ModelStore
from armtrim_cli.main import app
from support import edit

COMMON = "--rate 500 --command-topic arm/commands --torque-limit 60,30 --on-fault hold"
TORQUE = "--no-robot-adds-gravity --effort-scale 1 --effort-includes-gravity"
EFFORT = f"{COMMON} {TORQUE} --kind effort --allow-effort"


def init(profile, options="", name="drafts/new.yaml"):
    out, urdf = profile.parent / name, profile.with_suffix(".urdf")
    arguments = ["init", "--robot", str(urdf), "--out", str(out), "--json", *options.split()]
    return out, json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def test_a_draft_names_each_blank_in_turn_and_drives_only_after_the_last(profile):
    out, result = init(profile)
    answers = {
        "rate_hz": "500",
        "command.topic": "arm/joint_trajectory",
        "command.interface": "effort",
        "command.robot_adds_gravity": "true",
        "command.robot_adds_coulomb": "0.8",
        "command.robot_adds_viscous": "0.9",
        "effort.scale": "1",
        "effort.includes_gravity": "true",
        "limits.torque": "[60, 30]",
        "safety.on_fault": "hold",
        "gains": "".join(f"\n{line}" for line in re.findall("# (  k.: .*)", out.read_text())),
    }
    assert result["unstated"] == list(answers)
    for key, answer in answers.items():
        with pytest.raises(InputError, match=rf"new.yaml:\d+: '{key}' is still \?\?\?"):
            load_robot(out)
        edit(out, ": ???", f": {answer}")
    assert min(load_robot(out).drive.gains.kp) > 0


@pytest.mark.parametrize(
    ("options", "interface"),
    [
        (EFFORT, "effort"),
        (f"{COMMON} {TORQUE} --interface effort", "effort"),
        (f"{COMMON} --interface position", "position"),
        (f"{COMMON} --kind position", "position"),
        (f"{COMMON} --kind velocity --delay 0.03 --allow-velocity", "velocity"),
    ],
)
def test_options_can_state_everything(profile, options, interface):
    out, result = init(profile, options)
    assert result["unstated"] == []
    assert load_robot(out).drive.interface == interface


def test_consent_to_a_forward_effort_controller_is_never_assumed(profile):
    _, result = init(profile, EFFORT.removesuffix("--allow-effort"))
    assert result["unstated"] == ["safety.allow_effort"]


def test_consent_to_a_forward_velocity_controller_is_never_assumed(profile):
    _, result = init(profile, f"{COMMON} --kind velocity --delay 0.03 --allow-effort")
    assert result["unstated"] == ["safety.allow_velocity"]


def test_a_model_replaces_the_guess_of_rotor_inertia(profile, arm):
    physics = Physics.nominal(arm)
    physics.actuators.coefficients[:, ROTOR] = 3.0
    ModelStore(profile.parent / "model").add(new_version(arm, physics, "recorded", "test"))
    out, result = init(profile, f"{EFFORT} --delay 0.007 --model {profile.parent / 'model'}")
    assert result["assumptions"] == []
    assert_allclose(load_robot(out).profile.gains.kd[1], 36 * (3 + 0.02 + 2 * 0.15**2), rtol=0.01)


@pytest.mark.parametrize(("name", "kept"), [("no", True), ("a: #b", True), ("finger", False)])
def test_odd_joint_names_survive_and_grippers_are_left_out(profile, name, kept):
    edit(profile.with_suffix(".urdf"), '"elbow"', f'"{name}"')
    out, _ = init(profile, COMMON.replace("60,30", "60") + " --kind position")
    assert load_robot(out).joints == ("shoulder", *[name] * kept)


@pytest.mark.parametrize(
    ("mimic", "kept"), [('<mimic joint="left"/>', ()), ("", ("left", "right"))]
)
def test_a_last_sliding_joint_with_a_mimic_twin_is_a_gripper(profile, mimic, kept):
    def carriage(name, extra):
        return (
            f'<link name="{name}_pad"/><joint name="{name}" type="prismatic"><parent link="fore"/>'
            f'<child link="{name}_pad"/><limit upper="0.04" effort="9" velocity="1"/>'
            f"{extra}</joint>"
        )

    hand = carriage("left", "") + carriage("right", mimic)
    edit(profile.with_suffix(".urdf"), "</robot>", f"{hand}</robot>")
    _, result = init(profile)
    assert result["joints"] == ["shoulder", "elbow", *kept]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kind torque", "'command.kind' should be 'trajectory'"),
        ("--rate nan", "--rate should be a finite number"),
        ("--command-topic a//b", "not a valid ROS topic name"),
        ("--torque-limit 1,2,3", "has 3 values for 2 joints"),
        ("--torque-limit 5Nm", "--torque-limit should be one number or a list"),
        ("--robot-adds-coulomb 80", "less than or equal to 1"),
        ("--effort-scale 0", "must not be zero"),
        ("--controller arm", "need --running or --controllers"),
        ("--running --controllers a.yaml", "not both"),
        ("--delay 7", "from 0 to 0.5 seconds"),
        ("--rotor-inertia -1", "from 0"),
        ("--joints shoulder,elbo", "did you mean 'elbow'"),
        ("--kind effort --interface effort", "only command.kind 'trajectory'"),
    ],
)
def test_a_bad_option_writes_nothing(profile, options, message):
    with pytest.raises(InputError, match=message):
        init(profile, options)
    assert not (profile.parent / "drafts").exists()


def test_an_existing_profile_is_kept(profile):
    before = profile.read_text()
    with pytest.raises(InputError, match="exists already"):
        init(profile, name=profile.name)
    assert profile.read_text() == before
