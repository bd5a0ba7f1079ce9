"""From a URDF and a profile to one immutable `Robot`."""
