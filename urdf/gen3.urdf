<?xml version="1.0"?>
<!--
  A seven-joint Kinova Gen3, with no camera or gripper. Lengths, masses, centres of mass and
  inertias are Kinova's published figures. Joint names, zeros and directions are those of the
  Kinova driver. The collision shapes are rough, and for simulation: on an arm, use the maker's
  description.
-->
<robot name="gen3">
  <link name="base">
    <collision>
      <origin xyz="0 0 0.078"/>
      <geometry><cylinder radius="0.047" length="0.156"/></geometry>
    </collision>
  </link>

  <joint name="joint_1" type="continuous">
    <parent link="base"/>
    <child link="shoulder"/>
    <origin xyz="0 0 0.15643" rpy="3.14159265359 0 0"/>
    <axis xyz="0 0 1"/>
    <limit velocity="1.3963" effort="39"/>
  </joint>
  <link name="shoulder">
    <inertial>
      <origin xyz="-0.000023 -0.01036 -0.07336"/>
      <mass value="1.3773"/>
      <inertia ixx="0.00457" iyy="0.004831" izz="0.001409"
               ixy="0.000001" ixz="0.000002" iyz="0.000448"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.064"/>
      <geometry><cylinder radius="0.047" length="0.128"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.0325 -0.1284" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.047" length="0.075"/></geometry>
    </collision>
  </link>

  <joint name="joint_2" type="revolute">
    <parent link="shoulder"/>
    <child link="upper_arm"/>
    <origin xyz="0 0.005375 -0.12838" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.24" upper="2.24" velocity="1.3963" effort="39"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="-0.000044 -0.09958 -0.01328"/>
      <mass value="1.1636"/>
      <inertia ixx="0.01109" iyy="0.001072" izz="0.01125"
               ixy="0.000005" ixz="0" iyz="-0.000691"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.0375"/>
      <geometry><cylinder radius="0.047" length="0.075"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.105 -0.006" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.047" length="0.21"/></geometry>
    </collision>
  </link>

  <joint name="joint_3" type="continuous">
    <parent link="upper_arm"/>
    <child link="elbow"/>
    <origin xyz="0 -0.21038 -0.006375" rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit velocity="1.3963" effort="39"/>
  </joint>
  <link name="elbow">
    <inertial>
      <origin xyz="-0.000044 -0.006641 -0.1179"/>
      <mass value="1.1636"/>
      <inertia ixx="0.01093" iyy="0.01113" izz="0.001043"
               ixy="0" ixz="-0.000007" iyz="0.000606"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.105"/>
      <geometry><cylinder radius="0.047" length="0.21"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.032 -0.2104" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.047" length="0.076"/></geometry>
    </collision>
  </link>

  <joint name="joint_4" type="revolute">
    <parent link="elbow"/>
    <child link="forearm"/>
    <origin xyz="0 0.006375 -0.21038" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.57" upper="2.57" velocity="1.3963" effort="39"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="-0.000018 -0.07548 -0.01501"/>
      <mass value="0.9302"/>
      <inertia ixx="0.008147" iyy="0.000631" izz="0.008316"
               ixy="-0.000001" ixz="0" iyz="-0.0005"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.0375"/>
      <geometry><cylinder radius="0.047" length="0.075"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.104 -0.006" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.042" length="0.208"/></geometry>
    </collision>
  </link>

  <joint name="joint_5" type="continuous">
    <parent link="forearm"/>
    <child link="wrist_1"/>
    <origin xyz="0 -0.20843 -0.006375" rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit velocity="1.2218" effort="9"/>
  </joint>
  <link name="wrist_1">
    <inertial>
      <origin xyz="0.000001 -0.009432 -0.06388"/>
      <mass value="0.6781"/>
      <inertia ixx="0.001596" iyy="0.001607" izz="0.000399"
               ixy="0" ixz="0" iyz="0.000256"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.053"/>
      <geometry><cylinder radius="0.036" length="0.106"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.035 -0.1059" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.036" length="0.07"/></geometry>
    </collision>
  </link>

  <joint name="joint_6" type="revolute">
    <parent link="wrist_1"/>
    <child link="wrist_2"/>
    <origin xyz="0 0.000175 -0.10593" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.09" upper="2.09" velocity="1.2218" effort="9"/>
  </joint>
  <link name="wrist_2">
    <inertial>
      <origin xyz="0.000001 -0.04548 -0.00965"/>
      <mass value="0.6781"/>
      <inertia ixx="0.001641" iyy="0.00041" izz="0.001641"
               ixy="0" ixz="0" iyz="-0.000278"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.035"/>
      <geometry><cylinder radius="0.036" length="0.07"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.053 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.036" length="0.106"/></geometry>
    </collision>
  </link>

  <joint name="joint_7" type="continuous">
    <parent link="wrist_2"/>
    <child link="flange"/>
    <origin xyz="0 -0.10593 -0.000175" rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit velocity="1.2218" effort="9"/>
  </joint>
  <link name="flange">
    <inertial>
      <origin xyz="-0.000093 0.000132 -0.0229"/>
      <mass value="0.364"/>
      <inertia ixx="0.000214" iyy="0.000223" izz="0.00024"
               ixy="0" ixz="0.000001" iyz="-0.000002"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.0307"/>
      <geometry><cylinder radius="0.038" length="0.0615"/></geometry>
    </collision>
  </link>
</robot>
