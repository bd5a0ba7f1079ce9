<?xml version="1.0"?>
<package format="3">
  <name>armtrim_dynamics</name>
  <version>0.1.0</version>
  <description>Batched, differentiable rigid-body dynamics for PyTorch.</description>
  <maintainer email="maintainers@armtrim.example">armtrim maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>armtrim</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pytorch-pip</exec_depend>
  <!-- Without a rosdep key: llvmlite -->
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
