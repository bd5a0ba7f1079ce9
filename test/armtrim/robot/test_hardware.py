"""What a robot learns from its description's <ros2_control> tags."""

import pytest

from armtrim import load_robot
from armtrim.robot.load import with_description
from armtrim.robot.profile import Effort
from support import TWO_LINK_URDF, edit

PLUGIN = "ur_robot_driver/URPositionHardwareInterface"
AMPERES = Effort(scale=10.0, includes_gravity=True)
TORQUE = Effort(scale=1.0, includes_gravity=False)


def described(currents, joint="elbow"):
    tag = f"""<ros2_control name="arm" type="system">
      <hardware>
        <plugin> {PLUGIN} </plugin>
        <param name="use_currents_as_efforts">{currents}</param>
      </hardware>
      <joint name="{joint}"/>
    </ros2_control>"""
    return TWO_LINK_URDF.replace("</robot>", f"{tag}</robot>")


@pytest.mark.parametrize(
    ("value", "effort"), [("True", AMPERES), ("true", AMPERES), ("False", TORQUE), ("0", TORQUE)]
)
def test_the_ur_parameter_is_read_as_the_driver_reads_it(profile, value, effort):
    edit(profile, "scale: 1.0", "scale: 10.0")
    robot = with_description(load_robot(profile), described(value), "/robot_description")
    assert robot.hardware == {PLUGIN: {"use_currents_as_efforts": value}}
    assert robot.profile.effort == effort


def test_the_hardware_of_another_arm_does_not_count(arm):
    robot = with_description(arm, described("false", "other_elbow"), "/robot_description")
    assert robot.hardware == {}
    assert robot.profile.effort == arm.profile.effort


def test_the_drivers_description_overrules_the_file(profile):
    edit(profile, "scale: 1.0", "scale: 10.0")
    edit(profile, "joints:", "prefix: left_\njoints:")
    profile.with_name("robot.urdf").write_text(described("false"))
    assert load_robot(profile).profile.effort == TORQUE
    edit(profile, "prefix: left_\n", "")
    robot = with_description(load_robot(profile), described("true"), "/robot_description")
    assert robot.profile.effort == AMPERES
