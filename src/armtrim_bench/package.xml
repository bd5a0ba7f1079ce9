<?xml version="1.0"?>
<package format="3">
  <name>armtrim_bench</name>
  <version>0.1.0</version>
  <description>The benchmarks that armtrim bench runs, and their baselines.</description>
  <maintainer email="maintainers@armtrim.example">armtrim maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>armtrim</exec_depend>
  <exec_depend>armtrim_cli</exec_depend>
  <exec_depend>armtrim_dynamics</exec_depend>
  <exec_depend>armtrim_elastic</exec_depend>
  <exec_depend>armtrim_learn</exec_depend>
  <exec_depend>armtrim_motion</exec_depend>
  <exec_depend>armtrim_ros</exec_depend>
  <exec_depend>armtrim_sim</exec_depend>
  <exec_depend>pinocchio</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>python3-gymnasium-pip</exec_depend>
  <exec_depend>python3-lxml</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pytorch-pip</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
