"""Runs nodes as `python -m armtrim_ros NODE... [--ros-args ...]`."""

import sys
from itertools import takewhile

from armtrim_ros.node_process import main

names = takewhile(lambda word: not word.startswith("-"), sys.argv[1:])
sys.exit(main(list(names)))
