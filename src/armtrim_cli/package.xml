<?xml version="1.0"?>
<package format="3">
  <name>armtrim_cli</name>
  <version>0.1.0</version>
  <description>The armtrim command and its reports.</description>
  <maintainer email="maintainers@armtrim.example">armtrim maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>armtrim</exec_depend>
  <exec_depend>armtrim_bringup</exec_depend>
  <exec_depend>armtrim_elastic</exec_depend>
  <exec_depend>armtrim_learn</exec_depend>
  <exec_depend>armtrim_motion</exec_depend>
  <exec_depend>armtrim_ros</exec_depend>
  <exec_depend>armtrim_sim</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-rich</exec_depend>
  <exec_depend>python3-rosbags-pip</exec_depend>
  <exec_depend>python3-typer</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
