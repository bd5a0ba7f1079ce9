"""One module for each command, with its options and its call, and a few shared helpers.

A module imports ROS and the optional extras only inside its functions. So its `--help` works
without them, and `prepare_ros()` can run before rclpy is loaded.
"""
