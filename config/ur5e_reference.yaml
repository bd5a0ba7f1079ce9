# The reference arm: a simulated UR5e that takes raw joint torque and adds nothing to it.
# A real UR adds gravity and most of its friction itself, so this profile may not drive one.
format: 1
urdf: ../urdf/ur5e.urdf
simulation_only: true
joints:
  - shoulder_pan_joint
  - shoulder_lift_joint
  - elbow_joint
  - wrist_1_joint
  - wrist_2_joint
  - wrist_3_joint
home: [0.0, -1.5708, 1.5708, -1.5708, -1.5708, 0.0]
rate_hz: 500
command: {kind: effort, topic: forward_effort_controller/commands, robot_adds_gravity: false}
effort: {scale: 1.0, includes_gravity: true}
limits:
  torque: [150, 150, 150, 28, 28, 28]
safety: {on_fault: hold, allow_effort: true}
# kd = 36 J, kp = 12 kd, ki = 4 kp, where J is the joint's inertia at home, rotor included.
gains:
  kp: [1259, 1836, 1182, 102, 94, 91]
  kd: [104.9, 153.0, 98.5, 8.5, 7.8, 7.6]
  ki: [5035, 7344, 4728, 408, 374, 365]
# A probe of 12 cm on a wrist sensor. Nothing here acts until a force task is started.
force:
  tool: tool0
  tip_m: [0.0, 0.0, 0.12]
  sensor_topic: force_torque_sensor_broadcaster/wrench
  sensed_mass_kg: 1.9
  sensed_centre_m: [0.0, 0.0, 0.047]
