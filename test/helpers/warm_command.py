"""Runs `armtrim`, or a script, in a fork of a process that has already imported its libraries.

Importing them takes longer than most commands do. None of armtrim's own code is preloaded.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

# The ROS wheels restart Python as they are imported, which a fork cannot do.
JOIN_ROS = {"bench", "check", "demo", "drill", "excite", "move", "record", "run", "status"}
HANG_S = 3600  # only ends a hang: on a busy computer the demo has taken over ten minutes
LIBRARIES = [
    "jinja2",
    "lxml.etree",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "numba",
    "onnx",
    "onnxruntime",
    "pinocchio",
    "pydantic.main",
    "rich.progress",
    "rich.table",
    "rosbags.highlevel",
    "scipy.integrate",
    "scipy.interpolate",
    "scipy.signal",
    "torch",
    "typer",
    "yaml",
    "pytest",
]

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(LIBRARIES)


def run_warm(arguments, timeout_s=HANG_S, cwd=None):
    """Run `armtrim` with these arguments, or the script that they name, like `subprocess.run`."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("out", "err")]
        child = _CONTEXT.Process(target=_run, args=(arguments, dict(os.environ), outputs, cwd))
        child.start()
        child.join(timeout_s)
        if child.is_alive():
            child.kill()
            child.join()
            raise subprocess.TimeoutExpired(arguments, timeout_s)
        return subprocess.CompletedProcess(arguments, child.exitcode, *map(Path.read_text, outputs))


def _run(arguments, environment, outputs, cwd):
    os.chdir(cwd or os.curdir)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    if arguments and arguments[0].endswith(".py"):
        runpy.run_path(arguments[0], run_name="__main__")
        return
    sys.argv = ["armtrim", *arguments]
    from armtrim_cli.main import main

    main()
