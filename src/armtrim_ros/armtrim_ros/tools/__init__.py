"""The ROS side of the commands that watch, record or drive a running graph."""
