"""Bodies with many joints: inverse kinematics for several limbs, and retargeting."""
