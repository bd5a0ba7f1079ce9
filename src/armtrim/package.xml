<?xml version="1.0"?>
<package format="3">
  <name>armtrim</name>
  <version>0.1.0</version>
  <description>The ROS-free core: robot, model, reference, control and online learning.</description>
  <maintainer email="maintainers@armtrim.example">armtrim maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>pinocchio</exec_depend>
  <exec_depend>xacro</exec_depend>
  <exec_depend>python3-h5py</exec_depend>
  <exec_depend>python3-lxml</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-onnxruntime-pip</exec_depend>
  <exec_depend>python3-openpyxl</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-rosbags-pip</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <!-- Without a rosdep key: backports.zstd, lz4, onnx, pyarrow -->
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
