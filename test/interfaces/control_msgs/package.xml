<?xml version="1.0"?>
<package format="3">
  <name>control_msgs</name>
  <version>0.0.0</version>
  <description>For armtrim's tests only: the few types of control_msgs that they need, laid out as on Jazzy.</description>
  <maintainer email="maintainers@armtrim.example">armtrim maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
