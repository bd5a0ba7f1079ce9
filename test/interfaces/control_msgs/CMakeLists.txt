cmake_minimum_required(VERSION 3.21)
project(control_msgs C CXX)
set(NEEDED builtin_interfaces action_msgs std_msgs trajectory_msgs)
include(../interfaces.cmake)
