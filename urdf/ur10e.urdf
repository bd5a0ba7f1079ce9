<?xml version="1.0"?>
<!--
  A UR10e. Lengths, masses, centres of mass and inertias are Universal Robots' published figures.
  Joint names, zeros and directions are those of the UR driver. The collision shapes are rough,
  and for simulation: on an arm, use the maker's description.
-->
<robot name="ur10e">
  <link name="base_link">
    <collision>
      <origin xyz="0 0 0.0125"/>
      <geometry><cylinder radius="0.095" length="0.025"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 0.0625"/>
      <geometry><cylinder radius="0.078" length="0.075"/></geometry>
    </collision>
  </link>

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
    <collision>
      <origin xyz="0 0 0.0075"/>
      <geometry><cylinder radius="0.08" length="0.175"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.0475 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.08" length="0.095"/></geometry>
    </collision>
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
    <collision>
      <origin xyz="0 0 0.1825"/>
      <geometry><cylinder radius="0.08" length="0.175"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.3064 0 0.176" rpy="0 1.5708 0"/>
      <geometry><cylinder radius="0.06" length="0.6127"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.6127 0 0.18"/>
      <geometry><cylinder radius="0.065" length="0.14"/></geometry>
    </collision>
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
    <collision>
      <origin xyz="0 0 0.04"/>
      <geometry><cylinder radius="0.062" length="0.14"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.2858 0 0.039" rpy="0 1.5708 0"/>
      <geometry><cylinder radius="0.048" length="0.5716"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.5716 0 0.0475"/>
      <geometry><cylinder radius="0.048" length="0.135"/></geometry>
    </collision>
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
    <collision>
      <origin xyz="0 0 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.048" length="0.124"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 -0.0295"/>
      <geometry><cylinder radius="0.048" length="0.059"/></geometry>
    </collision>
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
    <collision>
      <origin xyz="0 0 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.048" length="0.124"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 -0.029"/>
      <geometry><cylinder radius="0.048" length="0.058"/></geometry>
    </collision>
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
    <collision>
      <origin xyz="0 0 -0.0272"/>
      <geometry><cylinder radius="0.048" length="0.0545"/></geometry>
    </collision>
  </link>
</robot>
