"""Recordings of an arm.

Start with `read.py`. `formats.py` hands a file to its reader, which gives a `Recording`, or a long
file's in pieces. `repair.py` removes what cannot be right, and the result is a `Log`.
"""

SIMULATOR_FRAME = "armtrim_sim"  # the frame_id of the simulated arm's joint states
FAULT_FILE = "fault.txt"  # in the folder of a bag that was written after a fault, with its cause
