"""Draws the curves of `armtrim bench ddpg --json`: ddpg_curves.py RESULT.json PICTURE.png"""

import json
import sys
from pathlib import Path

import numpy as np

from armtrim_cli.reports.page import BLUE, GREEN, RED, legend_above, panels

LINES = {
    "armtrim": ("armtrim DDPG", BLUE),
    "sb3_ddpg": ("Stable-Baselines3 DDPG", RED),
    "sb3_td3": ("Stable-Baselines3 TD3", GREEN),
}

result = json.loads(Path(sys.argv[1]).read_text())
figure, ((plot,),) = panels(1, 1, 3.0)
for name, (label, colour) in LINES.items():
    runs = 1e3 * np.array(result["rms_rad"][name])
    plot.plot(result["seconds"], runs.mean(0), "o-", color=colour, label=label)
    plot.fill_between(result["seconds"], runs.min(0), runs.max(0), color=colour, alpha=0.15, lw=0)
plot.set(xlabel="CPU time, s", ylabel="RMS error on unseen twins, mrad", ylim=(0, None))
legend_above(figure)
figure.savefig(sys.argv[2], dpi=90)
