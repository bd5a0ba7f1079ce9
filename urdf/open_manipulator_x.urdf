<?xml version="1.0"?>
<!--
  An OpenManipulator-X. Lengths, masses, centres of mass and inertias are ROBOTIS' published
  figures. The last link includes the gripper. The torque limit is the servos' stall torque. Joint
  names, zeros and directions are those of the ROBOTIS driver. The collision shapes are rough, and
  for simulation: on an arm, use the maker's description.
-->
<robot name="open_manipulator_x">
  <link name="base">
    <collision>
      <origin xyz="0 0 0.018"/>
      <geometry><box size="0.048 0.04 0.036"/></geometry>
    </collision>
  </link>

  <joint name="joint1" type="revolute">
    <parent link="base"/>
    <child link="shoulder"/>
    <origin xyz="0.012 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.141593" upper="3.141593" velocity="4.8" effort="4.1"/>
  </joint>
  <link name="shoulder">
    <inertial>
      <origin xyz="-0.000302 0.00054 0.04743"/>
      <mass value="0.098407"/>
      <inertia ixx="0.00003454" iyy="0.00003269" izz="0.00001885"
               ixy="-0.00000002" ixz="-0.00000038" iyz="0.00000003"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.054"/>
      <geometry><box size="0.03 0.04 0.036"/></geometry>
    </collision>
  </link>

  <joint name="joint2" type="revolute">
    <parent link="shoulder"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.0595"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.5" velocity="4.8" effort="4.1"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0.01031 0.000377 0.1017"/>
      <mass value="0.13851"/>
      <inertia ixx="0.0003305" iyy="0.0003429" izz="0.00006035"
               ixy="-0.0000001" ixz="-0.00003851" iyz="-0.00000157"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.051"/>
      <geometry><box size="0.028 0.044 0.126"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.011 0 0.1285"/>
      <geometry><box size="0.05 0.04 0.029"/></geometry>
    </collision>
  </link>

  <joint name="joint3" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0.024 0 0.128"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.4" velocity="4.8" effort="4.1"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="0.09091 0.000389 0.000224"/>
      <mass value="0.13275"/>
      <inertia ixx="0.00003065" iyy="0.0002423" izz="0.0002516"
               ixy="-0.00000128" ixz="-0.00000027" iyz="0.00000001"/>
    </inertial>
    <collision>
      <origin xyz="0.062 0 0"/>
      <geometry><box size="0.148 0.044 0.03"/></geometry>
    </collision>
  </link>

  <joint name="joint4" type="revolute">
    <parent link="forearm"/>
    <child link="hand"/>
    <origin xyz="0.124 0 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.7" upper="1.97" velocity="4.8" effort="4.1"/>
  </joint>
  <link name="hand">
    <inertial>
      <origin xyz="0.04472 0 0.008792"/>
      <mass value="0.14528"/>
      <inertia ixx="0.00008391" iyy="0.00008091" izz="0.00009878"
               ixy="0" ixz="-0.00000036" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0.024 0 0.012"/>
      <geometry><box size="0.072 0.044 0.056"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.071 0 0.0025"/>
      <geometry><box size="0.022 0.12 0.045"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.1135 0 0"/>
      <geometry><box size="0.063 0.08 0.03"/></geometry>
    </collision>
  </link>
</robot>
