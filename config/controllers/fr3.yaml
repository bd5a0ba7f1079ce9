# ros2_control settings for ../fr3.yaml. Merge them into the driver's controller file.
# Needs ros2_controllers 4.22 or later. The forward controller is only for command.kind 'effort'.
/**/controller_manager:
  ros__parameters:
    update_rate: 1000
    fr3_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    forward_effort_controller:
      type: forward_command_controller/ForwardCommandController

/**/fr3_arm_controller:
  ros__parameters:
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    command_interfaces: [effort]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    interpolate_from_desired_state: true  # or the torque jumps with each new trajectory
    cmd_timeout: 0.0  # a timeout would drop the feedforward
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
    gains:  # keep them equal to the profile's
      fr3_joint1: {p: 600.0, d: 30.0, i: 0.0}
      fr3_joint2: {p: 600.0, d: 30.0, i: 0.0}
      fr3_joint3: {p: 600.0, d: 30.0, i: 0.0}
      fr3_joint4: {p: 600.0, d: 30.0, i: 0.0}
      fr3_joint5: {p: 250.0, d: 10.0, i: 0.0}
      fr3_joint6: {p: 150.0, d: 10.0, i: 0.0}
      fr3_joint7: {p: 50.0, d: 5.0, i: 0.0}

/**/forward_effort_controller:
  ros__parameters:
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    interface_name: effort
