"""The layout of a report, and the look of its plots."""

import base64
import io
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from armtrim_cli.console import Grid
from armtrim_cli.reports.templates import fill

GREY = "#8a929b"
BLUE = "#1f6fb2"
RED = "#d1603d"
GREEN = "#2a9065"
INK = "#22272e"

AXIS_LABELS = ("x, m", "y, m", "z, m")
# The coordinates that run across and up in each view of the workspace.
PROJECTIONS = {"From the side": (0, 2), "From the front": (1, 2), "From above": (0, 1)}

_WIDTH_IN = 10.0
_LEGEND_WIDTH_LETTERS = 150  # what fits across a figure
_LEGEND_KEY_LETTERS = 7  # what the sample of a line takes

matplotlib.rcdefaults()  # a user's matplotlibrc may send all text through TeX
matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a joint's name may hold a dollar sign
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "lines.linewidth": 1.0,
        "legend.frameon": False,
    }
)


@dataclass(frozen=True)
class Section:
    """One part of a report: a heading and a paragraph, then a table and a figure if it has them."""

    title: str
    text: str
    grid: Grid | None = None
    figure: Figure | None = None


@dataclass(frozen=True)
class Quantity:
    """How a report shows a quantity: its title, and the factor from SI to the title's unit."""

    title: str
    scale: float = 1.0


def panels(
    rows: int,
    columns: int,
    row_height_in: float,
    *,
    sharex: bool | Literal["col"] = False,
    sharey: bool | Literal["row"] = False,
    width_ratios: list[float] | None = None,
) -> tuple[Figure, np.ndarray]:
    """Return a figure as wide as the page, and its axes as an array of (rows, columns)."""
    figure = Figure((_WIDTH_IN, 0.7 + rows * row_height_in), layout="constrained")
    axes = figure.subplots(
        rows, columns, sharex=sharex, sharey=sharey, squeeze=False, width_ratios=width_ratios
    )
    return figure, axes


def single_panel(height_in: float) -> tuple[Figure, Axes]:
    """Return a figure with one plot, and that plot's axes."""
    figure, axes = panels(1, 1, height_in)
    return figure, axes[0, 0]


def stacked_panels(
    rows: int, row_height_in: float, xlabel: str = "time, s"
) -> tuple[Figure, list[Axes]]:
    """Return a figure of plots one above the other, over one labelled x axis, and their axes."""
    figure, axes = panels(rows, 1, row_height_in, sharex=True)
    figure.supxlabel(xlabel, fontsize="medium")
    return figure, list(axes[:, 0])


def legend_above(figure: Figure) -> int:
    """Put a legend of the first plot's lines above the figure, and return its number of rows."""
    # Unlabelled lines are called "_child0" and so on. matplotlib leaves out every label that
    # starts with an underscore, as a joint's name may, so each gets a space in front.
    lines = [
        line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_child")
    ]
    labels = [f" {line.get_label()}" for line in lines]
    entry_letters = max(len(label) for label in labels) + _LEGEND_KEY_LETTERS
    most_columns = max(_LEGEND_WIDTH_LETTERS // entry_letters, 1)
    rows = math.ceil(len(labels) / most_columns)
    figure.legend(lines, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows))
    return rows


def source_line(log: Path, simulated: bool) -> str:
    """Return the line that says which log a report is about, and whether that was simulated."""
    kind = "Simulated" if simulated else "Recorded"
    return f"{kind}: {log.name}"


def render(title: str, source: str, summary: list[str], sections: list[Section]) -> str:
    """Return a report's HTML: the title and `source`, the summary in a box, and the sections."""
    return fill(
        "report.html", title, source, summary=summary, sections=sections, picture=_png_data_url
    )


def _png_data_url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.align_ylabels()
    with warnings.catch_warnings():
        # The font may lack a letter of some name. The tables still show that name in full.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
