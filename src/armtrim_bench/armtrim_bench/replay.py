"""How much faster than real time a log replays."""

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

ROBOT, MODEL = "ur5e_reference", "ur5e"
LOG_S, ROUNDS = 20.0, 3
METHOD = (
    f"{LOG_S:g} s of the simulated UR5e at 500 Hz, with the shipped model, over the processor time "
    f"that a replay takes; the median of {ROUNDS}. 'loop' is the control loop alone. 'whole' also "
    "loads the robot and the model, reads the CSV, writes the run and compares it with another."
)


def measure() -> dict:
    log = simulated_log(load_robot(ROBOT), MODEL, LOG_S, seed=0)
    loop_s, whole_s = [], []
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "log.csv"), Path(folder, "run.csv")
        write_log(path, log.joints, log.time, {k: getattr(log, k) for k in SIGNALS}, simulated=True)
        for _ in range(ROUNDS):
            began = time.process_time()
            script = load_replay_inputs(ROBOT, MODEL, path)
            loaded = time.process_time()
            run = replay(*script)
            loop_s.append(time.process_time() - loaded)
            run.write(out)
            compare(run, read_stored(out))
            whole_s.append(time.process_time() - began)
    spent = {"loop": loop_s, "whole": whole_s}
    ratios = {f"{k}_over_real_time": LOG_S / statistics.median(v) for k, v in spent.items()}
    return {"ratios": ratios, "method": METHOD}
