<?xml version="1.0"?>
<!--
  A UR5e for dynamics: no geometry. Lengths, masses and centres of mass are Universal Robots'
  published Denavit-Hartenberg and dynamics figures. Each link's inertia is that of a solid
  cylinder of its size. Joint names, zeros and directions are those of the UR driver.
-->
<robot name="ur5e">
  <link name="base_link"/>

  <joint name="shoulder_pan_joint" type="revolute">
    <parent link="base_link"/>
    <child link="shoulder"/>
    <origin xyz="0 0 0.1625" rpy="0 0 3.14159265359"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="150"/>
  </joint>
  <link name="shoulder">
    <inertial>
      <origin xyz="0 -0.00193 -0.02561"/>
      <mass value="3.761"/>
      <inertia ixx="0.01027" iyy="0.01027" izz="0.00666" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>

  <joint name="shoulder_lift_joint" type="revolute">
    <parent link="shoulder"/>
    <child link="upper_arm"/>
    <origin rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="150"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="-0.2125 0 0.11336"/>
      <mass value="8.058"/>
      <inertia ixx="0.01511" iyy="0.1339" izz="0.1339" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>

  <joint name="elbow_joint" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="-0.425 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.141593" upper="3.141593" velocity="3.141593" effort="150"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="-0.2422 0 0.0265"/>
      <mass value="2.846"/>
      <inertia ixx="0.004095" iyy="0.03121" izz="0.03121" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>

  <joint name="wrist_1_joint" type="revolute">
    <parent link="forearm"/>
    <child link="wrist_1"/>
    <origin xyz="-0.3922 0 0.1333"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="28"/>
  </joint>
  <link name="wrist_1">
    <inertial>
      <origin xyz="0 -0.01634 -0.0018"/>
      <mass value="1.37"/>
      <inertia ixx="0.00256" iyy="0.00256" izz="0.002194" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>

  <joint name="wrist_2_joint" type="revolute">
    <parent link="wrist_1"/>
    <child link="wrist_2"/>
    <origin xyz="0 -0.0997 0" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="28"/>
  </joint>
  <link name="wrist_2">
    <inertial>
      <origin xyz="0 0.01634 -0.0018"/>
      <mass value="1.3"/>
      <inertia ixx="0.00256" iyy="0.00256" izz="0.002194" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>

  <joint name="wrist_3_joint" type="revolute">
    <parent link="wrist_2"/>
    <child link="tool0"/>
    <origin xyz="0 0.0996 0" rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-6.283185" upper="6.283185" velocity="3.141593" effort="28"/>
  </joint>
  <link name="tool0">
    <inertial>
      <origin xyz="0 0 -0.001159"/>
      <mass value="0.365"/>
      <inertia ixx="0.0000989" iyy="0.0000989" izz="0.0001321" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
</robot>
