# ros2_control settings for ../ur5e_effort.yaml. Merge them into the driver's controller file.
# Start a trajectory controller active and the forward one inactive.
/**/controller_manager:
  ros__parameters:
    update_rate: 500
    joint_trajectory_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    forward_effort_controller:
      type: forward_command_controller/ForwardCommandController

/**/joint_trajectory_controller:
  ros__parameters:
    joints:
      - shoulder_pan_joint
      - shoulder_lift_joint
      - elbow_joint
      - wrist_1_joint
      - wrist_2_joint
      - wrist_3_joint
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    cmd_timeout: 0.0  # when the stream stops, it runs the braking tail and holds
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
    # Else, when it gets the arm back, it starts from the position command of before the hand-over.
    set_last_command_interface_value_as_state_on_activation: false

# The driver's default before Lyrical. Where it does not exist, this entry has no effect.
/**/scaled_joint_trajectory_controller:
  ros__parameters:
    set_last_command_interface_value_as_state_on_activation: false

/**/forward_effort_controller:
  ros__parameters:
    joints:
      - shoulder_pan_joint
      - shoulder_lift_joint
      - elbow_joint
      - wrist_1_joint
      - wrist_2_joint
      - wrist_3_joint
    interface_name: effort
