"""Draw the learning curves in the output of `armtrim bench ddpg --json`."""

import argparse
import json
from pathlib import Path

import numpy as np

from armtrim_cli.reports.page import BLUE, GREEN, RED, legend_above, single_panel

# The label and the colour of each learner.
LINES = {
    "armtrim": ("armtrim DDPG", BLUE),
    "sb3_ddpg": ("Stable-Baselines3 DDPG", RED),
    "sb3_td3": ("Stable-Baselines3 TD3", GREEN),
}


def main() -> None:
    """Plot each learner's mean error over the seeds, in a band from the best seed to the worst."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="the JSON file to read")
    parser.add_argument("picture", type=Path, help="the PNG file to write")
    arguments = parser.parse_args()
    result = json.loads(arguments.result.read_text())

    seconds = result["seconds"]
    figure, plot = single_panel(height_in=3.0)
    for name, (label, colour) in LINES.items():
        errors_mrad = 1e3 * np.array(result["rms_rad"][name])
        plot.plot(seconds, errors_mrad.mean(axis=0), "o-", color=colour, label=label)
        best = errors_mrad.min(axis=0)
        worst = errors_mrad.max(axis=0)
        plot.fill_between(seconds, best, worst, color=colour, alpha=0.15, linewidth=0)
    plot.set(xlabel="CPU time, s", ylabel="RMS error on unseen twins, mrad", ylim=(0, None))
    legend_above(figure)
    figure.savefig(arguments.picture, dpi=90)


if __name__ == "__main__":
    main()
