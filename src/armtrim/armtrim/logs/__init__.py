"""Recordings of an arm."""

SIMULATOR_FRAME = "armtrim_sim"  # the frame_id of the simulated arm's joint states
