cmake_minimum_required(VERSION 3.21)
project(controller_manager_msgs C CXX)
set(NEEDED builtin_interfaces)
include(../interfaces.cmake)
