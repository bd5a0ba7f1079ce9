from dataclasses import replace

import pytest

from armtrim import InputError, load_robot
from armtrim.robot.load import with_description, with_joints
from support import TWO_LINK_URDF, edit


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ur5", "neither a file nor a built-in robot; did you mean 'ur5e'"),
        ("x" * 300, "neither a file nor a built-in robot; valid: "),
        ("absent.yaml", "absent.yaml: cannot be read"),
        ("~absent.urdf", "absent.urdf: cannot be read"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unknown_robot_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_robot(name)


def test_a_folder_does_not_hide_a_built_in_robot(tmp_path, monkeypatch, ur5e):
    (tmp_path / "ur5e").mkdir()
    monkeypatch.chdir(tmp_path)
    assert load_robot("ur5e").joints == ur5e.joints


def test_limits_follow_the_profile_and_its_joint_order(profile):
    edit(profile.with_name("robot.urdf"), 'lower="-3"', 'lower="1"')
    edit(profile, "shoulder, elbow", "elbow, shoulder")
    edit(profile, "150, 150", "10, 20")
    robot = load_robot(profile)
    assert robot.joints == ("elbow", "shoulder")
    assert robot.limits.lower.tolist() == [-3, 1]
    assert robot.limits.torque.tolist() == [10, 20]
    assert robot.home.tolist() == [0, 2]


def test_without_a_list_of_joints_the_unlocked_ones_are_controlled(profile):
    profile.write_text("urdf: robot.urdf\nlocked: {elbow: 1}")
    assert load_robot(profile).joints == ("shoulder",)


@pytest.mark.parametrize(
    ("locked", "message"),
    [
        ("elbow: 90", "'elbow' is locked at 90, outside its limits of -3 to 3"),
        ("elbo: 0", "did you mean 'elbow'"),
        ("shoulder: 0", "'shoulder' appears twice"),
    ],
)
def test_a_wrong_lock_is_refused(profile, locked, message):
    profile.write_text(f"urdf: robot.urdf\njoints: [shoulder]\nlocked:\n  {locked}")
    with pytest.raises(InputError, match=f":4: .*{message}"):
        load_robot(profile)


@pytest.mark.parametrize(
    ("kind", "message"),
    [('"fixed">', "is fixed"), ('"revolute"><mimic joint="elbow"/>', "mimics 'elbow'")],
)
def test_a_fixed_or_mimic_joint_cannot_be_controlled(profile, kind, message):
    edit(profile.with_name("robot.urdf"), '"revolute">', kind)
    with pytest.raises(InputError, match=f":2: joint 'shoulder' {message}"):
        load_robot(profile)


def test_narrowing_an_arm_keeps_all_its_mass(profile):
    robot = with_joints(load_robot(profile.with_name("robot.urdf")), ("shoulder",))
    assert [body.inertia[0] for body in robot.bodies] == [6]


def test_a_published_description_never_changes_which_joints_are_meant(profile):
    edit(urdf := profile.with_name("robot.urdf"), '"revolute"', '"fixed"')
    assert with_description(load_robot(urdf), TWO_LINK_URDF, "topic").joints == ("elbow",)


def test_a_full_profile_can_drive(arm):
    assert arm.drive.period_s == 0.002


def test_a_bare_urdf_cannot_drive(profile):
    with pytest.raises(InputError, match="needs a profile with: joints, rate_hz, command"):
        _ = load_robot(profile.with_name("robot.urdf")).drive


def test_effort_commands_need_consent(profile):
    edit(profile, ", allow_effort: true", "")
    with pytest.raises(InputError, match="allow_effort: true"):
        _ = load_robot(profile).drive


def test_a_velocity_profile_loads_without_consent_but_does_not_drive(profile):
    edit(profile, "kind: effort", "kind: velocity")
    robot = load_robot(profile)
    with pytest.raises(InputError, match="allow_velocity: true"):
        _ = robot.drive


def test_stock_controller_is_one_name_or_several(profile, arm):
    assert arm.drive.stock_controllers == ()
    edit(
        profile, "on_fault: hold", "on_fault: hold, stock_interface: position, stock_controller: a"
    )
    assert load_robot(profile).drive.stock_controllers == ("a",)
    edit(profile, "controller: a", "controller: [a, b]")
    assert load_robot(profile).drive.stock_controllers == ("a", "b")
    for wrong in ("[]", "[a, b c]"):
        (other := profile.with_name("other.yaml")).write_text(profile.read_text())
        edit(other, "[a, b]", wrong)
        with pytest.raises(
            InputError, match=r"'safety\.stock_controller' (has too few|is not a valid)"
        ):
            load_robot(other)


def test_only_a_trajectory_controller_replaces_another(profile):
    edit(profile, "kind: effort", "kind: effort, replaces: [stock]")
    with pytest.raises(InputError, match=r"takes no 'command\.replaces'"):
        _ = load_robot(profile).drive


def test_a_changed_copy_derives_its_own_drive():
    robot = load_robot("ur5e")
    assert robot.drive is robot.drive
    slower = replace(robot, profile=robot.profile.model_copy(update={"rate_hz": 100}))
    assert slower.drive.period_s == 0.01 != robot.drive.period_s
