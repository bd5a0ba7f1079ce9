<?xml version="1.0"?>
<!--
  A Franka FR3. Lengths, masses, centres of mass and inertias are Franka Robotics' published
  figures. The last link includes the Franka Hand, closed. Joint names, zeros and directions are
  those of the Franka driver. The collision shapes are rough, and for simulation: on an arm, use
  the maker's description.
-->
<robot name="fr3">
  <link name="base">
    <collision>
      <origin xyz="-0.04 0 0.045"/>
      <geometry><box size="0.23 0.19 0.09"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.0225 0 0.115"/>
      <geometry><box size="0.175 0.14 0.05"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint1" type="revolute">
    <parent link="base"/>
    <child link="shoulder"/>
    <origin xyz="0 0 0.333"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.7437" upper="2.7437" velocity="2.62" effort="87"/>
  </joint>
  <link name="shoulder">
    <inertial>
      <origin xyz="0 -0.01812 -0.0386"/>
      <mass value="2.9275"/>
      <inertia ixx="0.02393" iyy="0.02248" izz="0.00635"
               ixy="0.00001332" ixz="-0.000114" iyz="-0.001995"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.146"/>
      <geometry><cylinder radius="0.06" length="0.092"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.0425 -0.075" rpy="0.4089 0 0"/>
      <geometry><cylinder radius="0.062" length="0.1635"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.065 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.058" length="0.13"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint2" type="revolute">
    <parent link="shoulder"/>
    <child link="upper_arm"/>
    <origin rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-1.7837" upper="1.7837" velocity="2.62" effort="87"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0.003183 -0.07432 0.008815"/>
      <mass value="2.9355"/>
      <inertia ixx="0.04194" iyy="0.02515" izz="0.0617"
               ixy="0.0002026" ixz="0.004078" iyz="-0.004225"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.065"/>
      <geometry><cylinder radius="0.058" length="0.13"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.075 0.0425" rpy="-1.1619 0 0"/>
      <geometry><cylinder radius="0.062" length="0.1635"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 -0.147 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.06" length="0.094"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint3" type="revolute">
    <parent link="upper_arm"/>
    <child link="elbow"/>
    <origin xyz="0 -0.316 0" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.9007" upper="2.9007" velocity="2.62" effort="87"/>
  </joint>
  <link name="elbow">
    <inertial>
      <origin xyz="0.0407 -0.00482 -0.02897"/>
      <mass value="2.2449"/>
      <inertia ixx="0.0241" iyy="0.01974" izz="0.01904"
               ixy="0.002405" ixz="-0.002856" iyz="-0.002104"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.0855"/>
      <geometry><cylinder radius="0.06" length="0.071"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.0413 0.0275 -0.04" rpy="-0.4464 0.8008 0"/>
      <geometry><cylinder radius="0.06" length="0.1274"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.0825 0.056 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.058" length="0.112"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint4" type="revolute">
    <parent link="elbow"/>
    <child link="forearm"/>
    <origin xyz="0.0825 0 0" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.0421" upper="-0.1518" velocity="2.62" effort="87"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="-0.04591 0.06305 -0.008519"/>
      <mass value="2.6156"/>
      <inertia ixx="0.03453" iyy="0.02888" izz="0.04125"
               ixy="0.01323" ixz="0.01015" iyz="-0.0009763"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.056"/>
      <geometry><cylinder radius="0.058" length="0.112"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.0413 0.04 0.0275" rpy="0.6789 0.9828 0"/>
      <geometry><cylinder radius="0.06" length="0.1274"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.0825 0.087 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.06" length="0.074"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint5" type="revolute">
    <parent link="forearm"/>
    <child link="wrist_1"/>
    <origin xyz="-0.0825 0.384 0" rpy="-1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8065" upper="2.8065" velocity="5.26" effort="12"/>
  </joint>
  <link name="wrist_1">
    <inertial>
      <origin xyz="-0.001604 0.02925 -0.0973"/>
      <mass value="2.3271"/>
      <inertia ixx="0.05161" iyy="0.04788" izz="0.01642"
               ixy="-0.005715" ixz="-0.003567" iyz="0.01067"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.2275"/>
      <geometry><cylinder radius="0.058" length="0.075"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0.07 -0.13" rpy="-0.1974 0 0"/>
      <geometry><cylinder radius="0.04" length="0.204"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0.0725 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.055" length="0.115"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint6" type="revolute">
    <parent link="wrist_1"/>
    <child link="wrist_2"/>
    <origin rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="0.5445" upper="4.5169" velocity="4.18" effort="12"/>
  </joint>
  <link name="wrist_2">
    <inertial>
      <origin xyz="0.05971 -0.04103 -0.01017"/>
      <mass value="1.817"/>
      <inertia ixx="0.005412" iyy="0.01406" izz="0.01608"
               ixy="0.006193" ixz="0.001422" iyz="-0.001314"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.01"/>
      <geometry><cylinder radius="0.052" length="0.07"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.044 0.005 0"/>
      <geometry><box size="0.088 0.11 0.088"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.088 0.015 0" rpy="-1.5708 0 0"/>
      <geometry><cylinder radius="0.048" length="0.134"/></geometry>
    </collision>
  </link>

  <joint name="fr3_joint7" type="revolute">
    <parent link="wrist_2"/>
    <child link="hand"/>
    <origin xyz="0.088 0 0" rpy="1.57079632679 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.0159" upper="3.0159" velocity="5.26" effort="12"/>
  </joint>
  <link name="hand">
    <inertial>
      <origin xyz="0.006219 0.008166 0.06296"/>
      <mass value="1.3397"/>
      <inertia ixx="0.008891" iyy="0.00886" izz="0.001828"
               ixy="-0.000814" ixz="-0.00009996" iyz="0.0001432"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.0795"/>
      <geometry><cylinder radius="0.046" length="0.055"/></geometry>
    </collision>
    <collision>
      <origin xyz="0.035 0.035 0.085" rpy="0 0 0.7854"/>
      <geometry><box size="0.09 0.06 0.04"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 0.14" rpy="0 0 -0.7854"/>
      <geometry><box size="0.064 0.208 0.066"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 0.1965" rpy="0 0 -0.7854"/>
      <geometry><box size="0.022 0.054 0.047"/></geometry>
    </collision>
  </link>
</robot>
