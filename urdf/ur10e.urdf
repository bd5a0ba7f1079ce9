<?xml version="1.0"?>
<!--
  A UR10e for dynamics: no geometry. Lengths, masses, centres of mass and inertias are Universal
  Robots' published figures. Joint names, zeros and directions are those of the UR driver.
-->
<robot name="ur10e">
  <link name="base_link"/>

  <joint name="shoulder_pan_joint" type="revolute">
    <parent link="base_link"/>
    <child link="shoulder"/>
    <origin xyz="0 0 0.1807" rpy="0 0 3.14159265359"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="2.094395" effort="330"/>
  </joint>
  <link name="shoulder">
    <inertial>
      <origin xyz="0.021 -0.027 0"/>
      <mass value="7.369"/>
      <inertia ixx="0.03408" iyy="0.02156" izz="0.03529"
               ixy="0.00425" ixz="0.00002" iyz="-0.00008"/>
    </inertial>
  </link>

  <joint name="shoulder_lift_joint" type="revolute">
    <parent link="shoulder"/>
    <child link="upper_arm"/>
    <origin rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="2.094395" effort="330"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="-0.2327 0 0.158"/>
      <mass value="13.051"/>
      <inertia ixx="0.02814" iyy="0.7707" izz="0.7694"
               ixy="0.00005" ixz="-0.01561" iyz="0.00002"/>
    </inertial>
  </link>

  <joint name="elbow_joint" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="-0.6127 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.141593" upper="3.141593" velocity="3.141593" effort="150"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="-0.3316 0 0.068"/>
      <mass value="3.989"/>
      <inertia ixx="0.01014" iyy="0.3093" izz="0.3065"
               ixy="0.00008" ixz="0.00916" iyz="0"/>
    </inertial>
  </link>

  <joint name="wrist_1_joint" type="revolute">
    <parent link="forearm"/>
    <child link="wrist_1"/>
    <origin xyz="-0.57155 0 0.17415"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="54"/>
  </joint>
  <link name="wrist_1">
    <inertial>
      <origin xyz="0 -0.018 0.007"/>
      <mass value="2.1"/>
      <inertia ixx="0.00296" iyy="0.00258" izz="0.00222"
               ixy="0" ixz="-0.00001" iyz="0.00024"/>
    </inertial>
  </link>

  <joint name="wrist_2_joint" type="revolute">
    <parent link="wrist_1"/>
    <child link="wrist_2"/>
    <origin xyz="0 -0.11985 0" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="54"/>
  </joint>
  <link name="wrist_2">
    <inertial>
      <origin xyz="0 0.018 -0.007"/>
      <mass value="1.98"/>
      <inertia ixx="0.00296" iyy="0.00258" izz="0.00222"
               ixy="0" ixz="0.00001" iyz="0.00024"/>
    </inertial>
  </link>

  <joint name="wrist_3_joint" type="revolute">
    <parent link="wrist_2"/>
    <child link="tool0"/>
    <origin xyz="0 0.11655 0" rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="54"/>
  </joint>
  <link name="tool0">
    <inertial>
      <origin xyz="0 0 -0.026"/>
      <mass value="0.615"/>
      <inertia ixx="0.0004" iyy="0.00041" izz="0.00034"
               ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
</robot>
