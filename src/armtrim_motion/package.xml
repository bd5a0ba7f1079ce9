<?xml version="1.0"?>
<package format="3">
  <name>armtrim_motion</name>
  <version>0.1.0</version>
  <description>Torque-limited motion planning and inverse kinematics.</description>
  <maintainer email="maintainers@armtrim.example">armtrim maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>armtrim</exec_depend>
  <exec_depend>coal</exec_depend>
  <exec_depend>pinocchio</exec_depend>
  <exec_depend>python3-lxml</exec_depend>
  <exec_depend>python3-numba</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <!-- Without a rosdep key: llvmlite, pycollada, trimesh -->
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
