"""Measures how much faster than real time a log replays."""

import statistics
import tempfile
import time
from pathlib import Path

from armtrim.logs.log import SIGNALS
from armtrim.logs.read import write_log
from armtrim.replay.compare import compare, read_stored
from armtrim.replay.run import load_replay_inputs, replay
from armtrim.robot.load import load_robot
from armtrim_cli.commands.simulate import simulated_log

ROBOT = "ur5e_reference"
MODEL = "ur5e"
LOG_S = 20.0
ROUNDS = 3
METHOD = (
    f"{LOG_S:g} s of the simulated UR5e at 500 Hz, with the shipped model, over the processor time "
    f"that a replay takes; the median of {ROUNDS}. 'loop' is the control loop alone. 'whole' also "
    "loads the robot and the model, reads the CSV, writes the run and compares it with another."
)


def measure() -> dict:
    """Replay a simulated log several times, and return its duration over the CPU time."""
    simulated = simulated_log(load_robot(ROBOT), MODEL, LOG_S, seed=0)
    signals = {name: getattr(simulated, name) for name in SIGNALS}
    loop_s = []
    whole_s = []
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "log.csv")
        run_path = Path(folder, "run.csv")
        write_log(log_path, simulated.joints, simulated.time, signals, simulated=True)
        for _ in range(ROUNDS):
            started = time.process_time()
            robot, version, log = load_replay_inputs(ROBOT, MODEL, log_path)
            loaded = time.process_time()
            run = replay(robot, version, log)
            loop_s.append(time.process_time() - loaded)
            run.write(run_path)
            compare(run, read_stored(run_path))
            whole_s.append(time.process_time() - started)
    ratios = {
        "loop_over_real_time": LOG_S / statistics.median(loop_s),
        "whole_over_real_time": LOG_S / statistics.median(whole_s),
    }
    return {"ratios": ratios, "method": METHOD}
