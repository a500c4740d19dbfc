<?xml version="1.0"?>
<!-- A quadruped of 4 kg, with legs of 0.22 m, that no training has seen. At zero they are straight. -->
<robot name="demo">
  <material name="shell"><color rgba="0.93 0.93 0.9 1"/></material>
  <material name="trim"><color rgba="0.95 0.5 0.12 1"/></material>
  <material name="motor"><color rgba="0.17 0.18 0.21 1"/></material>
  <material name="lens"><color rgba="0.25 0.75 0.95 1"/></material>

  <link name="trunk">
    <inertial>
      <origin xyz="0.004 0 0.005"/> <mass value="2.04"/>
      <inertia ixx="0.0031" iyy="0.0125" izz="0.0141" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.003"/> <material name="shell"/>
      <geometry><box size="0.17 0.116 0.066"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 0"/> <material name="motor"/>
      <geometry><box size="0.29 0.05 0.05"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 0.037"/> <material name="shell"/>
      <geometry><box size="0.27 0.1 0.014"/></geometry>
    </visual>
    <visual>
      <origin xyz="-0.015 0 0.048"/> <material name="trim"/>
      <geometry><box size="0.15 0.06 0.012"/></geometry>
    </visual>
    <visual>
      <origin xyz="0.158 0 0.034"/> <material name="shell"/>
      <geometry><box size="0.055 0.082 0.046"/></geometry>
    </visual>
    <visual>
      <origin xyz="0.185 0 0.035"/> <material name="motor"/>
      <geometry><box size="0.006 0.068 0.028"/></geometry>
    </visual>
    <visual>
      <origin xyz="0.189 0.018 0.035" rpy="0 1.5708 0"/> <material name="lens"/>
      <geometry><cylinder radius="0.008" length="0.004"/></geometry>
    </visual>
    <visual>
      <origin xyz="0.189 -0.018 0.035" rpy="0 1.5708 0"/> <material name="lens"/>
      <geometry><cylinder radius="0.008" length="0.004"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 0.005"/> <geometry><box size="0.27 0.1 0.07"/></geometry>
    </collision>
  </link>

  <!-- The front left leg -->
  <joint name="front_left_roll" type="revolute">
    <parent link="trunk"/> <child link="front_left_hip"/> <origin xyz="0.118 0.04 0"/> <axis xyz="1 0 0"/>
    <limit lower="-0.7" upper="0.7" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="front_left_hip">
    <inertial>
      <origin xyz="0 0.01 0"/> <mass value="0.2"/>
      <inertia ixx="7e-05" iyy="8e-05" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0.008 0" rpy="1.5708 0 0"/> <material name="motor"/>
      <geometry><cylinder radius="0.028" length="0.04"/></geometry>
    </visual>
  </link>
  <joint name="front_left_pitch" type="revolute">
    <parent link="front_left_hip"/> <child link="front_left_thigh"/> <origin xyz="0 0.042 0"/> <axis xyz="0 1 0"/>
    <limit lower="-1.2" upper="2.6" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="front_left_thigh">
    <inertial>
      <origin xyz="0 0 -0.018"/> <mass value="0.24"/>
      <inertia ixx="0.00034" iyy="0.00036" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="shell"/>
      <geometry><cylinder radius="0.029" length="0.024"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.018" length="0.028"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="shell"/>
      <geometry><box size="0.03 0.02 0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.016" length="0.024"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.055"/> <geometry><box size="0.03 0.02 0.11"/></geometry>
    </collision>
  </link>
  <joint name="front_left_knee" type="revolute">
    <parent link="front_left_thigh"/> <child link="front_left_shin"/> <origin xyz="0 0 -0.11"/> <axis xyz="0 1 0"/>
    <limit lower="-2.6" upper="0" effort="5" velocity="16"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="front_left_shin">
    <inertial>
      <origin xyz="0 0 -0.06"/> <mass value="0.05"/>
      <inertia ixx="7e-05" iyy="7e-05" izz="3e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="motor"/>
      <geometry><cylinder radius="0.007" length="0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11"/> <material name="motor"/>
      <geometry><sphere radius="0.014"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.045"/> <geometry><cylinder radius="0.007" length="0.08"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 -0.11"/> <geometry><sphere radius="0.014"/></geometry>
    </collision>
  </link>

  <!-- The front right leg -->
  <joint name="front_right_roll" type="revolute">
    <parent link="trunk"/> <child link="front_right_hip"/> <origin xyz="0.118 -0.04 0"/> <axis xyz="1 0 0"/>
    <limit lower="-0.7" upper="0.7" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="front_right_hip">
    <inertial>
      <origin xyz="0 -0.01 0"/> <mass value="0.2"/>
      <inertia ixx="7e-05" iyy="8e-05" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.008 0" rpy="1.5708 0 0"/> <material name="motor"/>
      <geometry><cylinder radius="0.028" length="0.04"/></geometry>
    </visual>
  </link>
  <joint name="front_right_pitch" type="revolute">
    <parent link="front_right_hip"/> <child link="front_right_thigh"/> <origin xyz="0 -0.042 0"/> <axis xyz="0 1 0"/>
    <limit lower="-1.2" upper="2.6" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="front_right_thigh">
    <inertial>
      <origin xyz="0 0 -0.018"/> <mass value="0.24"/>
      <inertia ixx="0.00034" iyy="0.00036" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="shell"/>
      <geometry><cylinder radius="0.029" length="0.024"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.018" length="0.028"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="shell"/>
      <geometry><box size="0.03 0.02 0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.016" length="0.024"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.055"/> <geometry><box size="0.03 0.02 0.11"/></geometry>
    </collision>
  </link>
  <joint name="front_right_knee" type="revolute">
    <parent link="front_right_thigh"/> <child link="front_right_shin"/> <origin xyz="0 0 -0.11"/> <axis xyz="0 1 0"/>
    <limit lower="-2.6" upper="0" effort="5" velocity="16"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="front_right_shin">
    <inertial>
      <origin xyz="0 0 -0.06"/> <mass value="0.05"/>
      <inertia ixx="7e-05" iyy="7e-05" izz="3e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="motor"/>
      <geometry><cylinder radius="0.007" length="0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11"/> <material name="motor"/>
      <geometry><sphere radius="0.014"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.045"/> <geometry><cylinder radius="0.007" length="0.08"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 -0.11"/> <geometry><sphere radius="0.014"/></geometry>
    </collision>
  </link>

  <!-- The hind left leg -->
  <joint name="hind_left_roll" type="revolute">
    <parent link="trunk"/> <child link="hind_left_hip"/> <origin xyz="-0.118 0.04 0"/> <axis xyz="1 0 0"/>
    <limit lower="-0.7" upper="0.7" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="hind_left_hip">
    <inertial>
      <origin xyz="0 0.01 0"/> <mass value="0.2"/>
      <inertia ixx="7e-05" iyy="8e-05" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0.008 0" rpy="1.5708 0 0"/> <material name="motor"/>
      <geometry><cylinder radius="0.028" length="0.04"/></geometry>
    </visual>
  </link>
  <joint name="hind_left_pitch" type="revolute">
    <parent link="hind_left_hip"/> <child link="hind_left_thigh"/> <origin xyz="0 0.042 0"/> <axis xyz="0 1 0"/>
    <limit lower="-1.2" upper="2.6" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="hind_left_thigh">
    <inertial>
      <origin xyz="0 0 -0.018"/> <mass value="0.24"/>
      <inertia ixx="0.00034" iyy="0.00036" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="shell"/>
      <geometry><cylinder radius="0.029" length="0.024"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.018" length="0.028"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="shell"/>
      <geometry><box size="0.03 0.02 0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.016" length="0.024"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.055"/> <geometry><box size="0.03 0.02 0.11"/></geometry>
    </collision>
  </link>
  <joint name="hind_left_knee" type="revolute">
    <parent link="hind_left_thigh"/> <child link="hind_left_shin"/> <origin xyz="0 0 -0.11"/> <axis xyz="0 1 0"/>
    <limit lower="-2.6" upper="0" effort="5" velocity="16"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="hind_left_shin">
    <inertial>
      <origin xyz="0 0 -0.06"/> <mass value="0.05"/>
      <inertia ixx="7e-05" iyy="7e-05" izz="3e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="motor"/>
      <geometry><cylinder radius="0.007" length="0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11"/> <material name="motor"/>
      <geometry><sphere radius="0.014"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.045"/> <geometry><cylinder radius="0.007" length="0.08"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 -0.11"/> <geometry><sphere radius="0.014"/></geometry>
    </collision>
  </link>

  <!-- The hind right leg -->
  <joint name="hind_right_roll" type="revolute">
    <parent link="trunk"/> <child link="hind_right_hip"/> <origin xyz="-0.118 -0.04 0"/> <axis xyz="1 0 0"/>
    <limit lower="-0.7" upper="0.7" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="hind_right_hip">
    <inertial>
      <origin xyz="0 -0.01 0"/> <mass value="0.2"/>
      <inertia ixx="7e-05" iyy="8e-05" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.008 0" rpy="1.5708 0 0"/> <material name="motor"/>
      <geometry><cylinder radius="0.028" length="0.04"/></geometry>
    </visual>
  </link>
  <joint name="hind_right_pitch" type="revolute">
    <parent link="hind_right_hip"/> <child link="hind_right_thigh"/> <origin xyz="0 -0.042 0"/> <axis xyz="0 1 0"/>
    <limit lower="-1.2" upper="2.6" effort="4" velocity="20"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="hind_right_thigh">
    <inertial>
      <origin xyz="0 0 -0.018"/> <mass value="0.24"/>
      <inertia ixx="0.00034" iyy="0.00036" izz="7e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="shell"/>
      <geometry><cylinder radius="0.029" length="0.024"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.018" length="0.028"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="shell"/>
      <geometry><box size="0.03 0.02 0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11" rpy="1.5708 0 0"/> <material name="trim"/>
      <geometry><cylinder radius="0.016" length="0.024"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.055"/> <geometry><box size="0.03 0.02 0.11"/></geometry>
    </collision>
  </link>
  <joint name="hind_right_knee" type="revolute">
    <parent link="hind_right_thigh"/> <child link="hind_right_shin"/> <origin xyz="0 0 -0.11"/> <axis xyz="0 1 0"/>
    <limit lower="-2.6" upper="0" effort="5" velocity="16"/>
    <dynamics damping="0.02" friction="0.02"/>
  </joint>
  <link name="hind_right_shin">
    <inertial>
      <origin xyz="0 0 -0.06"/> <mass value="0.05"/>
      <inertia ixx="7e-05" iyy="7e-05" izz="3e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.055"/> <material name="motor"/>
      <geometry><cylinder radius="0.007" length="0.11"/></geometry>
    </visual>
    <visual>
      <origin xyz="0 0 -0.11"/> <material name="motor"/>
      <geometry><sphere radius="0.014"/></geometry>
    </visual>
    <collision>
      <origin xyz="0 0 -0.045"/> <geometry><cylinder radius="0.007" length="0.08"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0 -0.11"/> <geometry><sphere radius="0.014"/></geometry>
    </collision>
  </link>
</robot>
