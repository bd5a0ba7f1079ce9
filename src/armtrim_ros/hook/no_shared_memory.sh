# Gives armtrim's Fast DDS profile to every process that starts from a shell with this workspace.
# Fast DDS can sleep for 0.33 s when it opens a newcomer's shared-memory port, which stalls the
# driver. A user's own Fast DDS settings are left alone.

if [ -z "${FASTRTPS_DEFAULT_PROFILES_FILE:-}${FASTDDS_DEFAULT_PROFILES_FILE:-}${FASTDDS_BUILTIN_TRANSPORTS:-}" ]; then
  _armtrim_profile="$COLCON_CURRENT_PREFIX/share/armtrim_ros/no_shared_memory.xml"
  case "${ROS_DISTRO:-}" in
    # Without a ROS installation there is no driver or tool to serve. armtrim's nodes set their own.
    "") ;;
    # Kilted renamed the variable, and warns of the old name.
    humble | iron | jazzy) export FASTRTPS_DEFAULT_PROFILES_FILE="$_armtrim_profile" ;;
    *) export FASTDDS_DEFAULT_PROFILES_FILE="$_armtrim_profile" ;;
  esac
  unset _armtrim_profile
  # The profile keeps peers from writing to this process by shared memory, and this keeps the
  # process from writing to theirs.
  if [ -n "${ROS_DISTRO:-}" ]; then
    export FASTDDS_BUILTIN_TRANSPORTS=UDPv4
  fi
fi
